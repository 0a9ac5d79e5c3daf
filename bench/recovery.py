"""Measure the pause that clients see when a worker is killed, on the zoo's 1B model.

Two workers and the head, of one thread each, stream to several clients, and one worker is killed.
The pause is compared with what cannot be avoided: a fresh server on the same two stages loads them
from warm caches, and then computes as many tokens as were live.
"""

import argparse
import json
import queue
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from models import ROOT, model_path
from servers import BATON, DIRECT, free_port, fresh_tokens

CACHE = ROOT / "build" / "models" / "recovery-cache"
BEFORE_KILL, GENERATED = 6, 16
# The zoo's token for "a", so that each token is one chunk of text.
LETTER = 5 + ord("a")


class Process:
    """A baton process, whose log is timed as it comes."""

    def __init__(self, stack: ExitStack, *arguments: object) -> None:
        command = [str(word) for word in (BATON, *arguments, "-t", 1, "-ngl", 0)]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        stack.callback(self.process.wait)
        stack.callback(self.process.terminate)
        self.lines: queue.Queue[tuple[float, str]] = queue.Queue()
        threading.Thread(target=self.read, daemon=True).start()

    def read(self) -> None:
        for line in self.process.stderr or []:
            self.lines.put((time.perf_counter(), line))
        self.lines.put((0, ""))

    def time_of(self, words: str) -> float:
        last = ""
        while (entry := self.lines.get())[1]:
            if words in entry[1]:
                return entry[0]
            last = entry[1]
        sys.exit(f"error: baton has ended: {last}")


def start_worker(stack: ExitStack, name: str) -> tuple[Process, str]:
    address = f"127.0.0.1:{free_port()}"
    worker = Process(stack, "worker", "--listen", address, "--cache-dir", CACHE / name)
    worker.time_of("listening")
    return worker, address


class Head:
    def __init__(self, stack: ExitStack, model: str, *flags: object) -> None:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        flags += ("--port", port, "--cache-dir", CACHE / "head", "--speculate", "off", "-c", 8192)
        head = Process(stack, "serve", "-m", model_path(model), *flags)
        start = head.time_of("Loading the model")
        self.load_seconds = head.time_of("has layers") - start
        head.time_of("serving")

    def cluster(self) -> dict[str, Any]:
        with DIRECT.open(self.url + "/v1/cluster") as reply:
            return dict(json.load(reply))

    def stream(self, prompt_tokens: int, tokens: int, times: list[float]) -> None:
        """Notes when each token comes."""
        body = {"prompt": fresh_tokens(prompt_tokens), "max_tokens": tokens, "stream": True}
        data = json.dumps(body | {"logit_bias": {str(LETTER): 100}}).encode()
        with DIRECT.open(urllib.request.Request(self.url + "/v1/completions", data)) as reply:
            for line in reply:
                if line.startswith(b"data: {"):
                    text = json.loads(line[6:])["choices"][0]["text"]
                    times += [time.perf_counter()] * len(text)
        if len(times) != tokens:
            sys.exit(f"error: a stream had {len(times)} of {tokens} tokens")


@dataclass
class Loss:
    pause_seconds: float
    live_tokens: list[int]
    cut: int
    bytes_sent: int


def kill_one(args: argparse.Namespace) -> Loss:
    with ExitStack() as stack, ThreadPoolExecutor(args.clients) as pool:
        (victim, first), (_, second) = start_worker(stack, "first"), start_worker(stack, "second")
        head = Head(stack, args.model, "--workers", f"{first},{second}")
        sent = head.cluster()["stages"][1]["bytes_received"]
        # Long enough that none ends while the last prompt is computed.
        tokens = GENERATED + args.clients * args.prompt // 16
        times: list[list[float]] = [[] for _ in range(args.clients)]
        streams = [pool.submit(head.stream, args.prompt, tokens, own) for own in times]
        while min(map(len, times)) < BEFORE_KILL and not any(one.done() for one in streams):
            time.sleep(0.002)
        victim.process.kill()
        counts = [len(own) for own in times]
        for stream in streams:
            stream.result()
        if max(counts) >= tokens:
            sys.exit("error: a stream ended before the kill")
        gaps = (
            b - a for own, n in zip(times, counts, strict=True) for a, b in pairwise(own[n - 1 :])
        )
        left = head.cluster()["stages"][0]
        live = [args.prompt + count for count in counts]
        return Loss(max(gaps), live, left["layers"][1], left["bytes_received"] - sent)


def start_afresh(model: str, loss: Loss) -> tuple[float, float]:
    """The seconds to load the stages that were left, and to compute the tokens that were live."""
    with ExitStack() as stack, ThreadPoolExecutor(len(loss.live_tokens)) as pool:
        head = Head(
            stack, model, "--workers", start_worker(stack, "second")[1], "--split", loss.cut
        )
        start = time.perf_counter()
        list(pool.map(lambda tokens: head.stream(tokens, 1, []), loss.live_tokens))
        return head.load_seconds, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench recovery", description=__doc__)
    parser.add_argument("--model", default="Q4_0", help="a type or a GGUF file (default: Q4_0)")
    parser.add_argument("--clients", type=int, default=4, help="streams at once (default: 4)")
    parser.add_argument("--prompt", type=int, default=256, help="tokens in each (default: 256)")
    parser.add_argument("--repeats", type=int, default=3, help="kills (default: 3)")
    args = parser.parse_args()
    if min(args.clients, args.prompt, args.repeats) < 1:
        parser.error("the counts must be at least 1")

    print("| Live tokens | Pause, s | Load, s | Prefill, s | Pause over both | Bound, s |")
    print("| --- " * 6 + "|")
    for _ in range(args.repeats):
        # The first kill may only warm the caches.
        if (loss := kill_one(args)).bytes_sent > 0 and (loss := kill_one(args)).bytes_sent > 0:
            sys.exit("error: the worker's layer cache does not keep its layers")
        load, prefill = start_afresh(args.model, loss)
        pause, least = loss.pause_seconds, load + prefill
        cells = [f"{value:.2f}" for value in (pause, load, prefill, pause / least, 1.3 * least + 1)]
        print(f"| {sum(loss.live_tokens):,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
