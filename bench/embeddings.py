"""Compare Baton's embedding throughput with llama-server's, in tokens a second.

Both serve the same GGUF file, and take turns on the same texts.
"""

import argparse
import random
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from models import ROOT
from report import Result, table_head, table_row
from servers import BATON, Server, find_peer, take_turns

WORDS = [word for word in (ROOT / "tests/e2e/prose.txt").read_text().split() if word.isascii()]
# Clients, requests, texts in each, and words in each.
WORKLOADS = {
    "64 sentences a request": (1, 3, 64, 12),
    "16 passages a request": (1, 2, 16, 120),
    "8 clients, one sentence a request": (8, 160, 1, 12),
    "1 client, one sentence a request": (1, 100, 1, 12),
}


def throughput(clients: int, requests: int, texts: int, words: int) -> Callable[[Server], float]:
    bodies = [
        {"input": [" ".join(random.choices(WORDS, k=words)) for _ in range(texts)]}
        for _ in range(requests)
    ]

    def measure(server: Server) -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            replies = list(pool.map(lambda body: server.post("/v1/embeddings", body), bodies))
        tokens = sum(reply["usage"]["prompt_tokens"] for reply in replies)
        return float(tokens / (time.perf_counter() - start))

    return measure


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench embeddings", description=__doc__)
    parser.add_argument("--peer", help="a llama-server (default: Debian testing's)")
    parser.add_argument("--model", default="hf:sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--quants", nargs="+", default=["F16", "Q8_0"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    print(table_head("Baton", "llama-server"))
    for quant in args.quants:
        model = subprocess.check_output([BATON, "pull", args.model, "--quant", quant], text=True)
        flags = ["-m", model.strip(), "-t", args.threads, "-ngl", 0, "-np", 16, "--embeddings"]
        with (
            Server([BATON, "serve", *flags]) as ours,
            Server([find_peer(args.peer), *flags, "-c", 16 * 512, "--cache-ram", 0]) as theirs,
        ):
            for server in ours, theirs:
                throughput(1, 1, 4, 120)(server)
            for title, shape in WORKLOADS.items():
                result = Result(quant, title)
                for _ in range(args.repeats):
                    take_turns(result, ours, theirs, throughput(*shape))
                print(table_row(result), flush=True)


if __name__ == "__main__":
    main()
