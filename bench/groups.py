"""Measure what a group of two one-thread processes gains for one client, over simulated links.

cable    against one process, on links of 0.15 ms and 1 Gbit/s
delays   one machine, a pipeline, a group and the planner's choice, by the links' delay
beyond   the planner's predictions for more machines
drift    how far a group's logprobs are from the whole model's, on the default model
"""

import argparse
import math
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean, median, mode
from typing import Any

from models import ROOT, model_path
from report import Result, line_chart, table_head, table_row
from servers import BATON, PAUSE_SECONDS, Server, fresh_tokens, plan, take_turns
from workloads import decode, prefill

DELAYS = [0, 0.15, 0.3, 0.5, 1, 5, 20]
# The length of conversation for which the planner predicts.
DEPTH = 2048
LATENCY = ["--placement", "latency"]
Flags = list[Any]


def flags_for(model: str, threads: int = 1) -> Flags:
    flags = ["-m", model_path(model), "-ngl", 0, "-c", 4096, "-np", 2, "-t", threads]
    return [*flags, "--checkpoint-memory", "100M", "--speculate", "off"]


def linked(folder: Path, delay: float, workers: int = 1) -> Flags:
    flags = ["--local-workers", workers, "--cluster-key", folder / "key"]
    return [*flags, "--link-delay-ms", delay, "--link-mbps", 1000]


def serve(flags: Flags, store: Path | None = None) -> Server:
    return Server([BATON, "serve", *flags], store)


def on_a_cable(model: str, folder: Path, repeats: int) -> None:
    with (
        serve([*flags_for(model), *linked(folder, 0.15), *LATENCY]) as group,
        serve(flags_for(model)) as one,
        serve(flags_for(model, threads=2)) as two,
    ):
        layers = [stage["layers"] for stage in group.get("/v1/cluster")["stages"]]
        note = "" if layers[1:] == layers[:1] else "the planner chose no group"
        for server in group, one:
            # The first large step is slowed by the page faults of its buffers.
            prefill(server, 512)
        work: list[tuple[str, Server, Callable[[Server], float], int]] = [
            ("decode, against two threads", two, partial(decode, after=8), 3),
            ("decode, against one thread", one, partial(decode, after=8), 1),
            ("prefill, 1,024 tokens, against one thread", one, partial(prefill, tokens=1024), 1),
        ]
        for title, other, measure, weight in work:
            result = Result(model, title, note=note)
            for _ in range(repeats * weight):
                take_turns(result, group, other, measure)
            print(table_row(result), flush=True)


def decode_deep(server: Server, prompt: list[int], tokens: int) -> float:
    time.sleep(PAUSE_SECONDS)
    timings = server.complete(prompt + fresh_tokens(1), tokens + 1, cache=True)
    return tokens * 1000 / float(timings["predicted_ms"])


def choices_for(flags: Flags) -> tuple[dict[str, float], str]:
    """The predicted speed of each layout, and the name of the chosen one."""
    choices = plan([*flags, *LATENCY])["choices"]
    (chosen,) = (choice["name"] for choice in choices if choice["chosen"])
    return {choice["name"]: choice["tokens_per_second"] for choice in choices}, chosen


def by_delay(model: str, folder: Path, repeats: int) -> dict[str, list[float]]:
    """Every server restores the conversation from one KV store. The planner takes its turn with
    them, since a shared host's speed drifts, and its choice is the one that it makes most often."""
    prompt, store = fresh_tokens(DEPTH), folder / "kv"
    lines: dict[str, list[float]] = {name: [] for name in ("one machine", "pipeline", "groups")}
    with serve(flags_for(model), store) as alone:
        decode_deep(alone, prompt, 1)
        for delay in DELAYS:
            flags = [*flags_for(model), *linked(folder, delay)]
            grouping = LATENCY if choices_for(flags)[1] == "groups" else ["--groups", "1:1"]
            with (
                serve(flags, store) as pipeline,
                serve([*flags, *grouping], store) as group,
            ):
                servers = dict(zip(lines, (alone, pipeline, group), strict=True))
                rates = {name: Result(model, name) for name in servers}
                picks = []
                for _ in range(repeats):
                    predictions, pick = choices_for(flags)
                    picks.append(pick)
                    for name, prediction in predictions.items():
                        # About a second's worth.
                        tokens = max(2, round(prediction))
                        rates[name].ours.append(decode_deep(servers[name], prompt, tokens))
                        rates[name].theirs.append(prediction)
            speeds = {name: median(rate.ours) for name, rate in rates.items()}
            predicted = {name: median(rate.theirs) for name, rate in rates.items()}
            chosen = mode(picks)
            cells = [f"{speeds[name]:.1f} ({predicted[name]:.1f})" for name in servers]
            cells += [chosen, f"{speeds[chosen] / max(speeds.values()):.2f}"]
            cells += [f"{predicted[chosen] / speeds[chosen] - 1:+.0%}"]
            print(f"| {model} | {delay:g} | " + " | ".join(cells) + " |", flush=True)
            for name, line in lines.items():
                line.append(speeds[name])
    return lines


def beyond_two(model: str, folder: Path) -> None:
    for delay in 0.02, 0.15:
        cells = []
        for workers in 1, 2, 3, 7:
            planned = plan([*flags_for(model), *linked(folder, delay, workers), *LATENCY])
            speed = planned["tokens_per_second"]["one_client"]
            cells.append(f"{speed:.0f} on {len(planned['stages'])}")
        print(f"| {model} | {delay:g} | " + " | ".join(cells) + " |", flush=True)


def drift(folder: Path) -> None:
    text = (ROOT / "docs" / "architecture.md").read_text()[:4000]
    body = {"prompt": text, "max_tokens": 0, "echo": True, "logprobs": 1}
    scores = {}
    for name, flags in [
        ("whole", []),
        ("a group of two", [*linked(folder, 0), "--groups", "1:1"]),
        ("whole, with --kernels off", ["--kernels", "off"]),
    ]:
        with serve(["-ngl", 0, "-c", 4096, *flags]) as server:
            reply = server.post("/v1/completions", body)
        scores[name] = own = reply["choices"][0]["logprobs"]["token_logprobs"][1:]
        gaps = [abs(a - b) for a, b in zip(own, scores["whole"], strict=True)]
        print(
            f"| {name} | {len(own)} | {math.exp(-mean(own)):.3f} | {mean(gaps):.4f} |", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="./run bench groups",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parts = ["cable", "delays", "beyond", "drift"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--models", nargs="+", default=["Q4_0", "hybrid-Q4_0"])
    parser.add_argument("--repeats", type=int, default=3, help="turns of each (default: 3)")
    parser.add_argument("--chart", type=Path, help="where to draw the first model's delays")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")

    with tempfile.TemporaryDirectory(dir=BATON.parent) as name:
        folder = Path(name)
        subprocess.run([BATON, "key", folder / "key"], check=True, capture_output=True)
        if "cable" in args.parts:
            print(table_head("Group", "One process"))
            for model in args.models:
                on_a_cable(model, folder, args.repeats)
        if "delays" in args.parts:
            print("\n| Model | Delay, ms | One machine | Pipeline | Group | Chosen ", end="")
            print("| Of the best | Predicted |\n" + "| --- " * 8 + "|")
            lines = [by_delay(model, folder, args.repeats) for model in args.models]
            if args.chart:
                title = "One client's tokens a second, by each link's delay in ms"
                args.chart.write_text(line_chart([f"{d:g}" for d in DELAYS], lines[0], title))
        if "beyond" in args.parts:
            print("\n| Model | Delay, ms | 2 machines | 3 | 4 | 8 |\n" + "| --- " * 6 + "|")
            for model in args.models:
                beyond_two(model, folder)
        if "drift" in args.parts:
            print("\n| Layout | Tokens | Perplexity | Mean change of a logprob |")
            print("| --- " * 4 + "|")
            drift(folder)


if __name__ == "__main__":
    main()
