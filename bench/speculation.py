"""Measure what speculation gains, on SmolLM2-360M and two stages of one thread each.

A server that speculates takes turns with one that does not. Both get the same fresh prompts,
under a fresh tenant, and the rate is that of whole replies, their prompts' time left out.
"""

import argparse
import random
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from report import Result, table_head, table_row
from servers import BATON, Server, take_turns

MODEL = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
DRAFT = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
VERBS = ["archive", "publish", "validate", "export", "refresh", "merge", "sign", "close"]
NOUNS = ["order", "user", "invoice", "ticket", "parcel", "account", "report", "device", "lesson"]
QUESTIONS = [
    "Explain {} to a beginner.",
    "What are the most common misunderstandings about {}?",
    "Write a short story that involves {}.",
    "Why should anyone care about {}?",
    "Give me some advice about {}.",
]
TOPICS = [
    *("sourdough bread", "black holes", "compound interest", "learning the piano", "volcanoes"),
    *("the Roman Empire", "keeping bees", "sailing", "sleep", "chess", "electric cars", "tides"),
    *("growing tomatoes", "job interviews", "vaccines", "running a marathon", "photography"),
]
FUNCTION = '''def {verb}_{noun}(store, {noun}_id, limit={limit}):
    """{Verb} the {noun}, unless it has too many {other}s."""
    {noun} = store.find("{noun}", {noun}_id)
    if len({noun}.{other}s) > limit:
        raise ValueError("too many {other}s")
    return store.{verb}({noun}, retries={retries})
'''
Body = dict[str, Any]


def chat(text: str, **fields: object) -> Body:
    return {"messages": [{"role": "user", "content": text}], **fields}


def rewrite(change: str = "set TIMEOUT to 60") -> Body:
    """About 650 tokens of code, to be written again with a change."""
    functions = [
        FUNCTION.format(
            verb=verb,
            Verb=verb.title(),
            noun=noun,
            other=random.choice(NOUNS),
            limit=random.randrange(10, 99),
            retries=random.randrange(2, 9),
        )
        for verb, noun in zip(VERBS, random.sample(NOUNS, 8), strict=True)
    ]
    source = "\n".join(["TIMEOUT = 30\n", *functions])
    text = f"Here is a file:\n\n```python\n{source}```\n\n"
    text += f"Rewrite the whole file exactly as it is, but {change}."
    return chat(text, temperature=0, max_tokens=800, stop="```\n")


def question(**fields: object) -> Body:
    text = random.choice(QUESTIONS).format(random.choice(TOPICS))
    return chat(text, **{"max_tokens": 96, "seed": random.randrange(2**31)} | fields)


def random_text() -> Body:
    return question(temperature=5, top_k=0, top_p=1, min_p=0, ignore_eos=True, max_tokens=64)


@dataclass(frozen=True)
class Trial:
    title: str
    request: Callable[[], Body]
    delay_ms: int = 20
    clients: int = 1
    flags: tuple[str, ...] = ()
    baseline: tuple[str, ...] = ("--speculate", "off")


WITH_DRAFT = ("-md", DRAFT)
WINDOW = ("--speculate", "lookup", "--speculate-window", "8")
TRIALS = {
    "rewrite": Trial("rewriting a file, one change", rewrite),
    "windows": Trial(
        "the same, against one window of 8",
        rewrite,
        flags=WINDOW,
        baseline=(*WINDOW, "--speculate-depth", "1"),
    ),
    "changes": Trial(
        "rewriting a file, a change in each function",
        partial(rewrite, "change ValueError to KeyError"),
    ),
    "draft": Trial("chat, with a draft", question, flags=WITH_DRAFT),
    "chat": Trial("chat", question),
    "random": Trial("random text", random_text),
    "random-draft": Trial("random text, with a draft", random_text, flags=WITH_DRAFT),
    "near": Trial("chat, no delay", question, delay_ms=0),
    "near-draft": Trial("chat, no delay, with a draft", question, delay_ms=0, flags=WITH_DRAFT),
    "clients": Trial(
        "chat, 16 clients, with a draft",
        partial(question, max_tokens=48),
        clients=16,
        flags=WITH_DRAFT,
    ),
}


def generate(server: Server, bodies: list[Body], log: dict[Server, list[Body]]) -> float:
    """Tokens a second, over all clients."""
    with ThreadPoolExecutor(len(bodies)) as pool:
        replies = list(pool.map(partial(server.post, "/v1/chat/completions"), bodies))
    log[server] += replies
    timings = [reply["timings"] for reply in replies]
    tokens = sum(timing["predicted_n"] - 1 for timing in timings)
    mean_ms = sum(timing["predicted_ms"] for timing in timings) / len(timings)
    return float(1000 * tokens / mean_ms)


def run(trial: Trial, repeats: int) -> Result:
    serve = [str(BATON), "serve", "--local-workers", "1", "-t", "1", "-ngl", "0", "-c", "4096"]
    serve += ["-m", MODEL, "--link-delay-ms", str(trial.delay_ms)]
    result = Result(f"{trial.delay_ms} ms", trial.title)
    with Server([*serve, *trial.flags]) as ours, Server([*serve, *trial.baseline]) as theirs:
        log: dict[Server, list[Body]] = {ours: [], theirs: []}
        for server in log:
            server.post("/v1/chat/completions", question(max_tokens=8))
        for _ in range(repeats):
            bodies = [
                trial.request() | {"cache_salt": uuid.uuid4().hex} for _ in range(trial.clients)
            ]
            take_turns(result, ours, theirs, partial(generate, bodies=bodies, log=log))
    drafted = sum(reply["timings"]["draft_n"] for reply in log[ours])
    accepted = sum(reply["timings"]["draft_n_accepted"] for reply in log[ours])
    equal = sum(a["choices"] == b["choices"] for a, b in zip(*log.values(), strict=True))
    result.note = (
        f"{accepted} of {drafted} guesses right; {equal} of {len(log[ours])} replies equal"
    )
    return result


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench speculation", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(TRIALS), default=list(TRIALS))
    parser.add_argument("--repeats", type=int, default=5, help="pairs of turns (default: 5)")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    print(table_head("Speculating", "Not", first="Links"), flush=True)
    for name in args.only:
        print(table_row(run(TRIALS[name], args.repeats)), flush=True)


if __name__ == "__main__":
    main()
