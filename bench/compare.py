"""Compare Baton with llama-server on this machine, in tokens a second.

The two take turns on fresh prompts, with prompt caches and speculation off. Each cell is a
median with its range; a ratio is taken within each pair of turns. For what a second
stage and the prefix cache gain, see `./run bench pipeline --help`.
"""

import argparse
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from models import model_path
from report import Result, chart, table_head, table_row
from servers import BATON, PAUSE_SECONDS, Server, find_peer, fresh_tokens, take_turns
from workloads import WORKLOADS


@contextmanager
def memory_limits(model: Path, threads: int) -> Iterator[Iterator[tuple[float, float]]]:
    """Gives measurements of the memory's bandwidth, each with the decode rate that it allows."""
    command = [str(BATON.with_name("baton_bandwidth")), str(model), str(threads)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as meter:

        def measurements() -> Iterator[tuple[float, float]]:
            assert meter.stdin and meter.stdout
            bytes_per_token = float(meter.stdout.readline())
            while True:
                print(file=meter.stdin, flush=True)
                bandwidth = float(meter.stdout.readline())
                yield bandwidth, bandwidth / bytes_per_token

        yield measurements()


def command_for(program: str | Path, flags: list[Any], is_cached: bool = False) -> list[Any]:
    if Path(program).name == "baton":
        cache = "on" if is_cached else "off"
        return [program, "serve", *flags, "--prefix-cache", cache, "--speculate", "off"]
    return [program, *flags, "--cache-ram", 0]


def compare(model: str, name: str, args: argparse.Namespace) -> tuple[Result, int, int]:
    """Runs one workload on new servers. Also returns the two servers' peak memory."""
    workload, path = WORKLOADS[name], model_path(model)
    flags = ["-m", path, "-t", args.threads, "-c", workload.context, "-np", workload.clients]
    flags += [] if args.gpu else ["-ngl", 0]
    result = Result(Path(model).stem, workload.title)
    repeats = args.repeats * workload.weight
    with (
        Server(command_for(BATON, flags, workload.is_cached)) as ours,
        Server(command_for(args.peer, flags)) as theirs,
    ):
        for server in ours, theirs:
            server.complete(fresh_tokens(8), 4)
        if name != "decode":
            for _ in range(repeats):
                take_turns(result, ours, theirs, workload.measure)
        else:
            with memory_limits(path, args.threads) as meter:
                limits = []
                for _ in range(repeats):
                    time.sleep(PAUSE_SECONDS)
                    limits.append(next(meter))
                    take_turns(result, ours, theirs, workload.measure)
            bandwidth, most = (median(values) for values in zip(*limits, strict=True))
            result.note = (
                f"{median(result.ours) / most:.0%} and {median(result.theirs) / most:.0%}"
                f" of {bandwidth / 1e9:.0f} GB/s"
            )
    return result, ours.peak_bytes, theirs.peak_bytes


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument(
        "--peer", help="a llama-server or a baton (default: Debian testing's llama-server)"
    )
    parser.add_argument(
        "--models",
        nargs="+",
        default=["Q4_0"],
        help="GGUF files, MoE, types of the 1B model such as Q4_K_M, or names such as dense-IQ3_XXS"
        " and hybrid-IQ2_XXS (default: Q4_0)",
    )
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=list(WORKLOADS),
        default=["prefill", "decode", "clients", "long"],
        help="default: all but longest",
    )
    parser.add_argument("--threads", type=int, default=2, help="for each server (default: 2)")
    parser.add_argument("--repeats", type=int, default=3, help="pairs of turns (default: 3)")
    parser.add_argument("--gpu", action="store_true", help="let both use this machine's GPUs")
    parser.add_argument("--chart", type=Path, help="write the ratios to this SVG file")
    args = parser.parse_args()
    if args.repeats < 1 or args.threads < 1:
        parser.error("--repeats and --threads must be at least 1")
    args.peer = find_peer(args.peer)
    return args


def main() -> None:
    args = parse_arguments()
    for model in args.models:
        model_path(model)
    print(table_head("Baton", Path(args.peer).name), flush=True)
    speeds = []
    for model in args.models:
        ours = theirs = 0
        for name in args.workloads:
            result, our_peak, their_peak = compare(model, name, args)
            ours, theirs = max(ours, our_peak), max(theirs, their_peak)
            speeds.append(result)
            print(table_row(result), flush=True)
        memory = Result(Path(model).stem, "peak memory, MiB", [ours / 2**20], [theirs / 2**20])
        print(table_row(memory), flush=True)
    if args.chart:
        args.chart.write_text(chart(speeds, "Baton's speed as a multiple of llama-server's"))


if __name__ == "__main__":
    main()
