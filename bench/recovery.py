"""Measure the pause that clients see when a worker is killed.

Two workers and the head, of one thread each, stream to some clients, and one worker is killed. The
bound is the time until the head had noticed that and loaded the new slices, by its log; a twentieth
of what the prompts took to compute; and a second.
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
from tempfile import TemporaryDirectory

from models import ROOT, model_path
from servers import BATON, DIRECT, free_port, fresh_tokens

CACHE = ROOT / "build" / "models" / "recovery-cache"
# Just before a block and a checkpoint would be saved, which is the worst moment.
BEFORE_KILL, GENERATED = 124, 140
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
        flags += ("--port", port, "--cache-dir", CACHE / "head", "--speculate", "off")
        flags += ("--kv-store-dir", stack.enter_context(TemporaryDirectory(dir=BATON.parent)))
        self.log = Process(stack, "serve", "-m", model_path(model), *flags)
        self.log.time_of("serving")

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
    ring_seconds: float
    prefill_seconds: float
    live_tokens: int


def kill_one(model: str, clients: int, prompt: int) -> Loss:
    with ExitStack() as stack, ThreadPoolExecutor(clients) as pool:
        (victim, first), (_, second) = start_worker(stack, "first"), start_worker(stack, "second")
        # Long enough that none ends while the last prompt is computed.
        tokens = GENERATED + (clients - 1) * prompt // 16
        context = clients * (prompt + tokens + 16)
        head = Head(stack, model, "--workers", f"{first},{second}", "-c", context)
        times: list[list[float]] = [[] for _ in range(clients)]
        start = time.perf_counter()
        streams = [pool.submit(head.stream, prompt, tokens, own) for own in times]
        while min(map(len, times)) < BEFORE_KILL and not any(one.done() for one in streams):
            time.sleep(0.002)
        victim.process.kill()
        killed = time.perf_counter()
        counts = [len(own) for own in times]
        for stream in streams:
            stream.result()
        if max(counts) >= tokens:
            sys.exit("error: a stream ended before the kill")
        gaps = (
            b - a for own, n in zip(times, counts, strict=True) for a, b in pairwise(own[n - 1 :])
        )
        ring = head.log.time_of("the ring of epoch 2 is ready") - killed
        prefill = max(own[0] for own in times) - start
        return Loss(max(gaps), ring, prefill, clients * prompt + sum(counts))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench recovery", description=__doc__)
    parser.add_argument("--model", default="Q4_0", help="a type or a GGUF file (default: Q4_0)")
    parser.add_argument("--clients", type=int, default=1, help="streams at once (default: 1)")
    parser.add_argument("--prompt", type=int, default=8065, help="tokens in each (default: 8065)")
    parser.add_argument("--repeats", type=int, default=3, help="kills (default: 3)")
    args = parser.parse_args()
    if min(args.clients, args.prompt, args.repeats) < 1:
        parser.error("the counts must be at least 1")

    # This warms the workers' layer caches.
    kill_one(args.model, 1, 8)
    print("| Live tokens | Pause, s | New ring, s | Prefill, s | Bound, s |\n" + "| --- " * 5 + "|")
    for _ in range(args.repeats):
        loss = kill_one(args.model, args.clients, args.prompt)
        bound = loss.ring_seconds + loss.prefill_seconds / 20 + 1
        times = loss.pause_seconds, loss.ring_seconds, loss.prefill_seconds, bound
        print(f"| {loss.live_tokens:,} | {' | '.join(f'{one:.2f}' for one in times)} |", flush=True)


if __name__ == "__main__":
    main()
