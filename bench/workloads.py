"""What is timed. Each measure uses fresh prompts, and gives tokens a second."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from servers import Server, fresh_tokens

DECODED_TOKENS = 48


def prefill(server: Server, tokens: int) -> float:
    start = time.perf_counter()
    server.complete(fresh_tokens(tokens), 1)
    return tokens / (time.perf_counter() - start)


def decode(server: Server, after: int) -> float:
    # Both servers time from the first token to the last.
    timings = server.complete(fresh_tokens(after), DECODED_TOKENS + 1)
    return DECODED_TOKENS * 1000 / float(timings["predicted_ms"])


def decode_again(server: Server, prompt: list[int]) -> float:
    """The prompt is computed only the first time, so the server's cache must be on."""
    # Another last token each time, or Baton would remember the whole reply.
    timings = server.complete(prompt + fresh_tokens(1), DECODED_TOKENS + 1, cache=True)
    return DECODED_TOKENS * 1000 / float(timings["predicted_ms"])


def decode_together(server: Server, clients: int) -> float:
    with ThreadPoolExecutor(clients) as pool:
        start = time.perf_counter()
        list(pool.map(lambda _: server.complete(fresh_tokens(2), DECODED_TOKENS), range(clients)))
        return clients * DECODED_TOKENS / (time.perf_counter() - start)


@dataclass(frozen=True)
class Workload:
    title: str
    measure: Callable[[Server], float]
    clients: int = 1
    # Short, noisy measures are repeated this many times more often.
    weight: int = 1
    context: int = 8192
    is_cached: bool = False


WORKLOADS = {
    "prefill": Workload("prefill, 1,024 tokens", partial(prefill, tokens=1024), weight=2),
    "decode": Workload("decode", partial(decode, after=8), weight=5),
    "clients": Workload(
        "decode, 8 clients", partial(decode_together, clients=8), clients=8, weight=2
    ),
    "long": Workload("decode after 4,096 tokens", partial(decode, after=4096)),
    "longest": Workload(
        "decode after 32,768 tokens",
        partial(decode_again, prompt=fresh_tokens(32768)),
        weight=5,
        context=33024,
        is_cached=True,
    ),
}
