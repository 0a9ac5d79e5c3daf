"""Measure what one client's costly requests take from another, and what a schema costs a token.

The default model is tiny but has 151,936 tokens, so the head's own work on logits, grammars and
templates is most of the cost. That is the worst case for the other client.
"""

import argparse
import json
import os
import random
import socket
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import psutil
from models import ROOT, model_path
from servers import BATON, DIRECT, Server, fresh_tokens

Body = dict[str, Any]
SECONDS = 3
ARITHMETIC = """root ::= e
e ::= t "+" e | t "-" e | t
t ::= f "*" t | f "/" t | f
f ::= "(" e ")" | [0-9]+"""
TREE = {"anyOf": [{"properties": {"left": {"$ref": "#"}, op: {"type": "null"}}} for op in "abcd"]}
PERSON = {"name": {"type": "string", "maxLength": 30}, "age": {"type": "integer"}}
PERSON |= {"role": {"enum": ["admin", "user"]}, "active": {"type": "boolean"}}
PEOPLE = {"items": {"properties": PERSON, "required": list(PERSON)}, "minItems": 500}
PLAIN = {"prompt": "a", "ignore_eos": True, "cache_prompt": False}
SORTING = {"samplers": ["typ_p", "top_p"] * 16, "typical_p": 0.999, "top_p": 0.9999}


def favouring(server: Server, text: str) -> Body:
    tokens = [server.post("/tokenize", {"content": "\n" + c})["tokens"][-1] for c in text]
    return {"logit_bias": [[token, 100 - 10 * i] for i, token in enumerate(tokens)]}


def stalls(server: Server) -> dict[str, Body]:
    long = PLAIN | {"max_tokens": 400}
    words = [f"{random.getrandbits(40):x}" for _ in range(4000)]
    return {
        "a textbook grammar": long | {"grammar": ARITHMETIC} | favouring(server, "("),
        "a recursive schema": long | {"json_schema": TREE} | favouring(server, 'left{":'),
        "an enum of 4,000": long | {"json_schema": {"items": {"enum": words}, "minItems": 400}},
        "a scored prompt": {
            "prompt": fresh_tokens(1000),
            "echo": True,
            "logprobs": 5,
            "max_tokens": 0,
        },
        "n: 16": PLAIN | {"n": 16, "max_tokens": 60},
        "the infill sampler": long | {"samplers": ["infill"]},
        "32 samplers that sort, n: 16": PLAIN | SORTING | {"n": 16, "max_tokens": 4},
    }


def history(count: int) -> Body:
    """An agent's: a question, and then calls and their results."""
    call = {"id": "a", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    turn = [{"role": "assistant", "tool_calls": [call]}]
    turn += [{"role": "tool", "tool_call_id": "a", "content": "nothing"}]
    return {"messages": [{"role": "user", "content": "Search."}, *turn * (count // 2)]}


@contextmanager
def repeating(work: Callable[[], object]) -> Iterator[None]:
    ending = threading.Event()
    failures: list[OSError] = []

    def repeat() -> None:
        try:
            while not ending.is_set():
                work()
        except OSError as error:
            failures.append(error)

    thread = threading.Thread(target=repeat)
    thread.start()
    time.sleep(0.2)
    yield
    ending.set()
    thread.join()
    if failures:
        raise failures[0]


def stream(server: Server) -> tuple[float, float]:
    """A plain client's tokens a second, and its longest wait, which may be for the first."""
    body = json.dumps(PLAIN | {"stream": True}).encode()
    times, tokens = [time.perf_counter()], 0
    with DIRECT.open(urllib.request.Request(server.url + "/completion", body)) as reply:
        for line in reply:
            if line.startswith(b"data: "):
                tokens += len(json.loads(line[6:])["tokens"])
                times.append(time.perf_counter())
            if times[-1] - times[0] > SECONDS:
                break
    return tokens / (times[-1] - times[0]), max(b - a for a, b in pairwise(times))


def report_beside(server: Server, name: str, path: str, body: Body) -> None:
    before, _ = stream(server)
    with repeating(lambda: server.post(path, body)):
        rate, wait = stream(server)
    alone = (before + stream(server)[0]) / 2
    print(f"| {name} | {alone:.0f} | {rate:.0f} | {rate / alone:.0%} | {wait:.2f} |", flush=True)


def cpu_seconds(server: Server, work: Callable[[], object]) -> float:
    process = psutil.Process(server.process.pid)
    before = sum(process.cpu_times()[:2])
    work()
    return float(sum(process.cpu_times()[:2]) - before)


def schema_cost(server: Server) -> list[float]:
    def cost(body: Body) -> float:
        return cpu_seconds(server, lambda: server.post("/completion", body | {"n_predict": 600}))

    return [cost(PLAIN | {"json_schema": PEOPLE}) / cost(PLAIN) for _ in range(5)]


def idle_share(server: Server) -> float:
    address = ("127.0.0.1", int(server.url.rsplit(":", 1)[1]))
    with ExitStack() as connections:
        for _ in range(2000):
            connections.enter_context(socket.create_connection(address))
        time.sleep(1)
        return cpu_seconds(server, lambda: time.sleep(10)) / 10


def render_seconds(server: Server, count: int) -> float:
    start = time.perf_counter()
    server.post("/apply-template", history(count))
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench stalls", description=__doc__)
    parser.add_argument(
        "--model", default="Wordy", help="a GGUF file, or a name as for ./run bench"
    )
    parser.add_argument(
        "--templates", type=Path, nargs="*", help="default: gpt-oss's and Gemma 4's"
    )
    args = parser.parse_args()
    public = ROOT.parent / "shared" / "templates"
    templates = args.templates or [*public.glob("*gpt-oss*"), *public.glob("*gemma-4-31B-it.*")]
    # One core is left to the clients, and to the threads of their connections.
    threads = max(1, (os.cpu_count() or 1) - 1)
    command: list[str | Path | int] = [BATON, "serve", "-m", model_path(args.model), "-c", 16384]
    command += ["-t", threads, "--speculate", "off"]

    print("| Beside | Alone | Tokens a second | Share | Longest wait, s |\n" + "| --- " * 5 + "|")
    notes = []
    with Server(command) as server:
        for name, body in stalls(server).items():
            report_beside(server, name, "/v1/completions", body)
        ratios = schema_cost(server)
        notes.append(
            f"A token under a schema takes {median(ratios):.2f} times the CPU time of a plain one"
            f" ({min(ratios):.2f}-{max(ratios):.2f})."
        )
        notes.append(f"2,000 idle connections take {idle_share(server):.1%} of a core.")
    for path in templates:
        with Server([*command, "--chat-template-file", path]) as server:
            report_beside(server, f"5,000 messages, {path.stem}", "/apply-template", history(5000))
            few, many = (median(render_seconds(server, n) for _ in range(5)) for n in (500, 5000))
            notes.append(f"{path.stem}: 5,000 messages take {many / few:.1f} times as long as 500.")
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
