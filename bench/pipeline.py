"""Measure what a second stage and the prefix cache gain, on the zoo's 1B model.

Two stages of one thread each take turns with one stage of one thread, on fresh prompts. With
--peer, an agent loop on those two stages is also compared with that llama-server on two threads.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from models import model_path
from report import Result, table_head, table_row
from servers import BATON, Server, fresh_tokens, take_turns
from workloads import decode, decode_together, prefill

PROMPT_TOKENS = 2048
CONVERSATIONS, TURNS, ADDED, GENERATED = 8, 6, 128, 32
# Room for each conversation at its longest, as llama-server needs.
AGENT_CONTEXT = CONVERSATIONS * 3072


def compare_stages(one: Server, two: Server, repeats: int) -> None:
    for server in one, two:
        # The first large step is slowed by the page faults of its buffers.
        prefill(server, 512)
    print(table_head("Two stages", "One stage"))
    for title, measure, weight in [
        ("prefill, 2,048 tokens", partial(prefill, tokens=PROMPT_TOKENS), 1),
        ("decode, 32 clients", partial(decode_together, clients=32), 2),
        ("decode", partial(decode, after=8), 15),
    ]:
        result = Result("Q4_0", title)
        for _ in range(repeats * weight):
            take_turns(result, two, one, measure)
        print(table_row(result), flush=True)


def first_token_ms(server: Server, prompt: list[int], temperature: float) -> float:
    start = time.perf_counter()
    server.complete(prompt, 1, cache=True, temperature=temperature)
    return 1000 * (time.perf_counter() - start)


def compare_first_tokens(server: Server, repeats: int) -> None:
    print("\n" + table_head("Fresh, ms", "Cached, ms"))
    again = Result("Q4_0", "first token, the same 2,048 tokens")
    tail = Result("Q4_0", "first token, with 32 more")
    for _ in range(repeats):
        prompt = fresh_tokens(PROMPT_TOKENS)
        # Sampled, so that the second is not simply replayed.
        fresh = first_token_ms(server, prompt, 1)
        for result, extra in (again, 0), (tail, 32):
            result.ours.append(fresh)
            result.theirs.append(first_token_ms(server, prompt + fresh_tokens(extra), 1))
    print(table_row(again), table_row(tail), sep="\n", flush=True)


def agent_loop(server: Server, computed: list[float]) -> float:
    """Returns turns a minute, and notes the tokens computed for each distinct one."""
    system = fresh_tokens(PROMPT_TOKENS)

    def converse(_: int) -> int:
        # Each reply is forced, so that the next prompt can hold exactly its tokens.
        prompt, tokens = list(system), 0
        for _ in range(TURNS):
            prompt += fresh_tokens(ADDED)
            reply = fresh_tokens(1)
            tokens += server.complete(prompt, GENERATED, cache=True, force=reply[0])["prompt_n"]
            prompt += reply * GENERATED
        return tokens

    with ThreadPoolExecutor(CONVERSATIONS) as pool:
        start = time.perf_counter()
        tokens = sum(pool.map(converse, range(CONVERSATIONS)))
        seconds = time.perf_counter() - start
    computed.append(tokens / (PROMPT_TOKENS + CONVERSATIONS * TURNS * ADDED))
    return 60 * CONVERSATIONS * TURNS / seconds


def compare_agents(ours: Server, theirs: Server, repeats: int) -> None:
    print("\n" + table_head("Two stages", "llama-server"))
    result = Result("Q4_0", "agent loop, turns a minute")
    computed: dict[Server, list[float]] = {ours: [], theirs: []}
    for _ in range(repeats):
        take_turns(result, ours, theirs, lambda server: agent_loop(server, computed[server]))
    result.note = (
        f"computed {max(computed[ours]):.3f} and {min(computed[theirs]):.3f}"
        " times the distinct tokens"
    )
    print(table_row(result), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench pipeline", description=__doc__)
    parser.add_argument("--peer", help="a natively compiled llama-server")
    parser.add_argument("--repeats", type=int, default=3, help="pairs of turns (default: 3)")
    parser.add_argument("--only", choices=["stages", "cache", "agent"], help="run just one part")
    args = parser.parse_args()
    if args.repeats < 1 or (args.only == "agent" and not args.peer):
        parser.error("--repeats must be at least 1, and the agent loop needs --peer")

    model = ["-m", str(model_path("Q4_0")), "-ngl", "0", "-c", str(AGENT_CONTEXT)]
    serve = [str(BATON), "serve", *model, "-t", "1", "-np", "32", "--speculate", "off"]
    with Server([*serve, "--local-workers", 1]) as two:
        if args.only in (None, "stages"):
            with Server(serve) as one:
                compare_stages(one, two, args.repeats)
        if args.only in (None, "cache"):
            compare_first_tokens(two, args.repeats)
        if args.only in (None, "agent") and args.peer:
            with Server([args.peer, *model, "-t", 2, "-np", CONVERSATIONS]) as theirs:
                compare_agents(two, theirs, args.repeats)


if __name__ == "__main__":
    main()
