"""A plain reading of GBNF, to derive random texts from a grammar and to match texts with it."""

import math
import re

TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|\[(?:\\.|[^\]\\])*\]|[\w-]+|\{[\d,]+\}|\S')
CHARACTER = re.compile(r"\\x..|\\u....|\\U.{8}|\\.|.", re.DOTALL)
REPEATS = {"?": (0, 1), "*": (0, math.inf), "+": (1, math.inf)}


def code(written):
    if len(written) > 2:
        return int(written[2:], 16)
    return ord({r"\n": "\n", r"\t": "\t", r"\r": "\r"}.get(written, written[-1]))


def character_class(text):
    ranges, parts = [], CHARACTER.findall(text)
    while parts:
        first = last = code(parts.pop(0))
        if len(parts) > 1 and parts[0] == "-":
            last, parts = code(parts[1]), parts[2:]
        ranges.append((first, last))
    return tuple(ranges)


class Grammar:
    """A rule is a list of sequences of (symbol, least, most); a symbol is a name or ranges."""

    def __init__(self, text):
        self.rules = {}
        for line in text.split("\n")[:-1]:
            name, body = line.split(" ::= ", 1)
            self.define(name, iter(TOKEN.findall(body)))
        # The length of the shortest text of each rule.
        self.shortest = dict.fromkeys(self.rules, math.inf)
        before = None
        while before != self.shortest:
            before = dict(self.shortest)
            for name, options in self.rules.items():
                self.shortest[name] = min(map(self.cost, options))
        assert math.inf not in self.shortest.values(), "a rule can never end"

    def define(self, name, tokens):
        options = [[]]
        for token in tokens:
            items = options[-1]
            if token == ")":
                break
            if token == "|":
                options.append([])
            elif token == "(":
                items.append((self.define(f"{name} {len(options)} {len(items)}", tokens), 1, 1))
            elif token in REPEATS:
                items[-1] = (items[-1][0], *REPEATS[token])
            elif token[0] == "{":
                counts = token[1:-1].split(",")
                items[-1] = (items[-1][0], int(counts[0]), int(counts[-1]))
            elif token[0] == '"':
                text = [(((code(c),) * 2,), 1, 1) for c in CHARACTER.findall(token[1:-1])]
                self.rules[token] = [text]
                items.append((token, 1, 1))
            else:
                items.append((character_class(token[1:-1]) if token[0] == "[" else token, 1, 1))
        self.rules[name] = options
        return name

    def cost(self, items):
        return sum(least * self.shortest.get(symbol, 1) for symbol, least, _ in items if least)

    def derive(self, dice, length=200):
        """It favours the ends of ranges and counts, and heads for the end after `length`."""
        text, waiting = [], ["root"]
        while waiting:
            symbol = waiting.pop()
            if isinstance(symbol, tuple):
                first, last = dice.choice(symbol)
                text.append(chr(dice.choice([first, last, dice.randint(first, last)])))
                continue
            options, is_long = self.rules[symbol], len(text) > length
            items = min(options, key=self.cost) if is_long else dice.choice(options)
            for part, least, most in reversed(items):
                more = 0 if is_long else dice.choice([0, 0, 1, 1, 2, 3, 20])
                waiting += [part] * min(least + more, most)
        return "".join(text)

    def readings(self, stacks):
        """Expands stacks, as nested pairs, until each is empty or waits for a character."""
        seen, waiting = set(), list(stacks)
        while waiting:
            stack = waiting.pop()
            if stack in seen:
                continue
            seen.add(stack)
            if stack is None:
                yield None, None
                continue
            (symbol, least, most), rest = stack
            if least == 0:
                waiting.append(rest)
            if most > 1:
                rest = ((symbol, max(0, least - 1), most - 1), rest)
            if isinstance(symbol, tuple):
                yield symbol, rest
                continue
            for items in self.rules[symbol]:
                expanded = rest
                for item in reversed(items):
                    expanded = (item, expanded)
                waiting.append(expanded)

    def accepts(self, text):
        stacks = [(("root", 1, 1), None)]
        for point in map(ord, text):
            stacks = [
                rest
                for ranges, rest in self.readings(stacks)
                if ranges and any(first <= point <= last for first, last in ranges)
            ]
        return (None, None) in self.readings(stacks)
