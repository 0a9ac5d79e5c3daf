"""Random schemas over few names and values, so that their keywords meet one another."""

NAMES = ["a", "b", "ab", "x1", "é", ""]
NUMBERS = [0, 1, -1, 2, 10, 99, 100, 0.5, -0.25, 0.1, 1e-7, 3.0, 2**53, -(2**53) - 1, 1e22, 1234.5]
VALUES = [None, True, False, *NAMES, "a\n", '"', *NUMBERS, [], [1], {}, {"a": 1}, {"a": "a"}]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
ESCAPES = [r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", r"\\", r"\n", r"\."]
ATOMS = [*'abx1é😀."^$', *ESCAPES, "[a-c]", "[^a]", r"[^\w]", r"[\s\S]", r"[\x00-/]"]
COUNTS = ["", "", "", "*", "+", "?", "{2}", "{1,3}", "{2,}", "+?"]


def pattern(dice, depth=2):
    def item():
        if depth and dice.random() < 0.25:
            options = [pattern(dice, depth - 1) for _ in range(dice.randint(1, 2))]
            return f"({'|'.join(options)}){dice.choice(COUNTS)}"
        atom = dice.choice(ATOMS)
        return atom if atom in "^$" else atom + dice.choice(COUNTS)

    body = "".join(item() for _ in range(dice.randint(1, 3)))
    if depth < 2:
        return body
    start = dice.choice(["", "^", "^", f"^(?{dice.choice('=!')}{pattern(dice, 0)})"])
    return start + body + dice.choice(["", "$", "$"])


def schema(dice, depth, may_refer=False):
    if dice.random() < 0.06:
        return dice.random() < 0.7

    def some(items, most=3):
        return dice.sample(items, dice.randint(1, most))

    def part():
        return schema(dice, depth - 1, True)

    def branches():
        return [schema(dice, depth - 1, may_refer) for _ in range(dice.randint(1, 3))]

    def count():
        return dice.randint(0, 4)

    bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    keywords = {
        "number": dict.fromkeys(bounds, lambda: dice.choice(NUMBERS))
        | {"multipleOf": lambda: dice.choice([1, 2, 3, 10, 0.5, 2.5, 4.0, 0.1])},
        "string": {"minLength": count, "maxLength": count, "pattern": lambda: pattern(dice)},
        "array": {"minItems": count, "maxItems": count, "uniqueItems": lambda: True},
        "object": {"minProperties": count, "maxProperties": count}
        | {"required": lambda: some(NAMES, 2)},
    }
    general = {"enum": lambda: some(VALUES, 6), "const": lambda: dice.choice(VALUES)}
    if depth:
        keywords["array"] |= {"items": part, "prefixItems": lambda: [part(), part()]}
        keywords["object"] |= {
            "properties": lambda: {name: part() for name in some(NAMES, 4)},
            "patternProperties": lambda: {pattern(dice): part() for _ in range(dice.randint(1, 2))},
            "additionalProperties": lambda: dice.choice([False, part()]),
            "propertyNames": part,
        }
        general |= dict.fromkeys(["allOf", "anyOf", "oneOf"], branches)
        general["not"] = lambda: schema(dice, depth - 1, may_refer)
    if may_refer:
        general["$ref"] = lambda: "#"
    kind = dice.choice([*keywords, "object"])
    result = {name: make() for name, make in keywords[kind].items() if dice.random() < 0.3}
    result |= {name: make() for name, make in general.items() if dice.random() < 0.1}
    if dice.random() < 0.7:
        result["type"] = dice.choice([kind, kind, some(TYPES)])
    return result
