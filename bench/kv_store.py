"""Measure what the KV store gains and costs on two stages, and what sliding windows take.

restart: the first token of a conversation's next turn, once every process has been restarted with
another split, against the same turn computed there. cost: speed with the store against without.
windows: Gemma 3 27B's layout at 131,072 tokens, against llama-server.
"""

import argparse
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from models import model_path
from report import Result, table_head, table_row
from servers import BATON, HIGH_BYTES, Server, find_peer, fresh_tokens, plan, take_turns

NEW_TOKENS = 16


def two_stages(model: str, *flags: str | Path | int) -> Server:
    own: list[str | Path | int] = ["-t", 1, "-ngl", 0, "--speculate", "off", "--local-workers", 1]
    return Server([BATON, "serve", "-m", model_path(model), *own, *flags])


def ask(server: Server, prompt: list[int], tokens: int, **more: Any) -> dict[str, Any]:
    body = {"prompt": prompt, "n_predict": tokens, "temperature": 0, "ignore_eos": True}
    body |= {"n_probs": 5, "return_tokens": True, "logit_bias": HIGH_BYTES}
    return server.post("/completion", body | more)


def restart(model: str, args: argparse.Namespace) -> None:
    prompt = fresh_tokens(args.tokens - 32)
    with TemporaryDirectory(dir=BATON.parent) as store:
        flags: list[str | Path | int] = ["-c", args.tokens + 256, "--kv-store-dir", store]
        with two_stages(model, *flags) as server:
            prompt += ask(server, prompt, 32)["tokens"]
            cut = server.get("/v1/cluster")["stages"][0]["layers"][1]
        result = Result(model, f"first token after {args.tokens:,}, ms", note="same logprobs")
        for repeat in range(args.repeats):
            turn = prompt + fresh_tokens(NEW_TOKENS)
            with two_stages(model, *flags, "--split", cut - 1) as server:
                start = time.perf_counter()
                restored = ask(server, turn, 1)
                result.theirs.append(1000 * (time.perf_counter() - start))
                # Computing is too slow to repeat, and varies little.
                if repeat > 0:
                    continue
                start = time.perf_counter()
                computed = ask(server, turn, 1, cache_prompt=False)
                result.ours = [1000 * (time.perf_counter() - start)] * args.repeats
                if restored["completion_probabilities"] != computed["completion_probabilities"]:
                    sys.exit("error: the restored conversation has other logprobs")
        print(table_row(result), flush=True)


def cost(model: str, args: argparse.Namespace) -> None:
    prefill, decode = Result(model, "prefill, 1,024 tokens"), Result(model, "decode, 256 tokens")

    def until_saved(server: Server, prompt: list[int], tokens: int) -> float:
        """What is still written after a reply would slow the next one down."""
        start = time.perf_counter()
        server.complete(prompt, tokens, cache=True)
        while server.get("/v1/cluster")["kv_store"]["saving"]:
            time.sleep(0.002)
        return time.perf_counter() - start

    with (
        two_stages(model, "-c", 4096) as stored,
        two_stages(model, "-c", 4096, "--kv-store", "off") as plain,
    ):
        for _ in range(args.repeats):
            take_turns(
                prefill, stored, plain, lambda s: 1024 / until_saved(s, fresh_tokens(1024), 1)
            )
            take_turns(decode, stored, plain, lambda s: 256 / until_saved(s, fresh_tokens(2), 256))
    print(table_row(prefill), table_row(decode), sep="\n", flush=True)


def windows(args: argparse.Namespace) -> None:
    flags: list[str | Path | int] = ["-m", model_path("Windows"), "-c", 131072, "-t", 2, "-ngl", 0]
    peaks = []
    for program in [BATON, "serve"], [find_peer(args.peer), "--cache-ram", "0"]:
        with Server([*program, *flags]) as server:
            server.complete([token % 200 + 300 for token in fresh_tokens(2048)], 8, cache=True)
        peaks.append(server.peak_bytes / 2**20)
    note = f"planned: {plan(flags)['stages'][0]['memory_bytes'] >> 20}"
    print(table_row(Result("Gemma 3", "peak memory, MiB", peaks[:1], peaks[1:], note)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench kv_store", description=__doc__)
    parts = ["restart", "cost", "windows"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--models", nargs="+", default=["Q4_0", "hybrid-Q4_0"])
    parser.add_argument("--tokens", type=int, default=8192, help="in the conversation")
    parser.add_argument("--repeats", type=int, default=3, help="restarts, and pairs of turns")
    parser.add_argument("--peer", help="a llama-server (default: Debian testing's)")
    args = parser.parse_args()
    if args.repeats < 1 or args.tokens < 128:
        parser.error("--repeats must be at least 1, and --tokens at least 128")
    for name, measure, columns in (
        ("restart", restart, ("Computed", "Restored")),
        ("cost", cost, ("With the store", "Without")),
    ):
        if name in args.parts:
            print("\n" + table_head(*columns), flush=True)
            for model in args.models:
                measure(model, args)
    if "windows" in args.parts:
        print("\n" + table_head("Baton", "llama-server"), flush=True)
        windows(args)


if __name__ == "__main__":
    main()
