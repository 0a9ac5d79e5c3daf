"""A request's logprobs are those of a lone run on the whole model, whatever else goes on.

BATON_SAME_BITS_REQUESTS makes the run longer.
"""

import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from harness import Server, Worker, pull, wait_until, zoo
from hf_models import DEFAULT_MODEL

REQUESTS = int(os.environ.get("BATON_SAME_BITS_REQUESTS", "40"))
PER_ROUND = 20


def random_requests(dice, longest):
    """Many share a start, for the prefix cache; and they repeat themselves, for the lookup."""
    words = [[dice.randrange(5, 500) for _ in range(dice.randint(1, 6))] for _ in range(8)]

    def phrase(most):
        return [token for _ in range(most) for token in dice.choice(words)][: dice.randint(1, most)]

    starts = [phrase(longest) for _ in range(4)]
    return [
        {
            "prompt": dice.choice(starts) + phrase(longest // 4),
            "max_tokens": dice.randint(4, 24),
            # At the last, the noise decides, so even a random prediction layer is often right.
            "temperature": dice.choice([0, 0.8, 50]),
            "top_k": 0,
            "seed": dice.randrange(2**31),
            "ignore_eos": True,
            "logprobs": 5,
        }
        for _ in range(PER_ROUND)
    ]


def outcome(reply):
    return reply["choices"][0]["logprobs"]


def disturbed(model, drafting, requests, dice, number, seen):
    """The replies from another split, with other threads, chunks and clients, and a kill."""
    flags = ["-m", model, "-c", dice.choice([768, 2048]), "-np", 8, "-t", dice.randint(1, 3)]
    flags += ["-ub", dice.choice([32, 48, 512]), "--checkpoint-memory", "100M"]
    flags += ["--link-delay-ms", 1, *(drafting if number % 2 else ["--speculate", "lookup"])]
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker()) for _ in range([2, 1, 3, 0][number % 4])]
        if workers:
            flags += ["--workers", ",".join(worker.address for worker in workers)]
        server = stack.enter_context(Server(*flags))
        with ThreadPoolExecutor(dice.randint(2, 10)) as pool:
            replies = [pool.submit(server.complete, **body) for body in requests]
            if workers:
                done = dice.randint(1, PER_ROUND // 2)
                wait_until(lambda: sum(reply.done() for reply in replies) >= done, 300)
                dice.choice(workers).kill()
        seen["kills"] += server.cluster()["epoch"] > 1
    for reply in replies:
        for key in "cache_n", "draft_n_accepted":
            seen[key] += reply.result()["timings"][key]
    return [outcome(reply.result()) for reply in replies]


@pytest.mark.parametrize("name", ["default", "gemma3", "qwen35moe+mtp", "deepseek2"])
def test_no_load_split_cache_hit_speculation_or_kill_changes_a_bit(name):
    model = pull(f"hf:{DEFAULT_MODEL}") if name == "default" else zoo(name)
    drafting = {
        "default": ["--speculate", "lookup"],
        "qwen35moe+mtp": ["--speculate", "mtp", "--speculate-window", 2],
    }.get(name, ["-md", zoo(f"{name}+draft")])
    dice, seen = random.Random(name), Counter()
    plain = ["-c", 512, "-np", 1, "--prefix-cache", "off", "--speculate", "off"]
    with Server("-m", model, *plain) as lone:
        for number in range(REQUESTS // PER_ROUND):
            requests = random_requests(dice, 80 if name == "default" else 200)
            expected = [outcome(lone.complete(**body)) for body in requests]
            assert disturbed(model, drafting, requests, dice, number, seen) == expected, number
    print(f"\n{name}: {REQUESTS} requests, {dict(seen)}")
    assert len(+seen) == 3, seen
