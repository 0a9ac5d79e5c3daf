#!/usr/bin/env python3
"""Split the zoo's layouts at every cut, and compare the logits with the whole model's.

With no names, it sweeps them all and rewrites the table in docs/models.md. It fails if a split
that Baton allows is not exact, or if a process dies.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ZOO = Path(__file__).resolve().parent
ROOT = ZOO.parents[1]
BUILD = Path(os.environ.get("TESTED_BUILD", ROOT / "build"))
MARKER = "<!-- `./run sweep` writes what follows. -->\n"


@dataclass
class Sweep:
    name: str
    # Why the model does not run at all.
    unsupported: str = ""
    exact: list[tuple[int, ...]] = field(default_factory=list)
    refused: dict[int, str] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)

    def splits(self, stages: int) -> list[tuple[int, ...]]:
        return [cuts for cuts in self.exact if len(cuts) == stages - 1]

    def verdict(self) -> str:
        if self.unsupported:
            return f"Not served: {self.unsupported}"
        if not self.exact:
            return "None: it runs whole"
        if not self.refused:
            return "Any"
        cuts = ", ".join(str(cuts[0]) for cuts in self.splits(2))
        layers = len(self.splits(2)) + len(self.refused) + 1
        return f"{cuts} of {layers}" + ("" if self.splits(3) else "; only in two")


def sweep(name: str, *options: str) -> Sweep:
    result = Sweep(name)
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.gguf"
        subprocess.run([sys.executable, ZOO / "make_model.py", name, model, *options], check=True)
        run = subprocess.run([BUILD / "baton_sweep", model], capture_output=True, text=True)
    for line in run.stdout.splitlines():
        split, outcome, detail = line.split(" ", 2)
        cuts = tuple(map(int, split.split(",")))
        if outcome == "refused":
            result.refused[cuts[0]] = detail
        elif float(detail) == 0:
            result.exact.append(cuts)
        else:
            result.faults.append(line)
    if run.returncode == 1 and not run.stdout and "not supported" in run.stderr:
        result.unsupported = run.stderr.strip().removeprefix("error: ")
    elif "unknown model architecture" in run.stderr:
        result.unsupported = "this llama.cpp is too old"
    elif run.returncode != 0:
        result.faults.append(f"status {run.returncode}: {run.stderr[-300:]}")
    return result


def table(results: list[Sweep]) -> str:
    groups: dict[str, list[str]] = {}
    for result in results:
        groups.setdefault(result.verdict(), []).append(f"`{result.name}`")
    two, three = (sum(bool(result.splits(n)) for result in results) for n in (2, 3))
    lines = [
        f"\nOf {len(results)} layouts, {two} split in two and {three} in three."
        f" All {sum(len(result.exact) for result in results):,} allowed splits that were run gave"
        " the whole model's logits bit for bit, and"
        f" {sum(len(result.refused) for result in results)} cuts were refused.\n",
        "| Cuts in two | Layouts |",
        "| --- | --- |",
    ]
    for verdict, names in sorted(groups.items(), key=lambda group: (-len(group[1]), group[0])):
        lines.append(f"| {verdict} | {', '.join(names)} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    layouts = list(json.loads((ZOO / "architectures.json").read_text())["models"])
    parser = argparse.ArgumentParser(prog="./run sweep", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    names = parser.parse_args().names
    if unknown := set(names) - set(layouts):
        parser.error(f"the zoo has no {', '.join(sorted(unknown))}")
    results = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for result in pool.map(sweep, names or layouts):
            print(
                f"{result.name}: {result.verdict()}", *result.faults, sep="\n  FAULT ", flush=True
            )
            results.append(result)
    if any(result.faults for result in results):
        sys.exit("error: a split was allowed that is not exact")
    if not names:
        page = ROOT / "docs" / "models.md"
        page.write_text(page.read_text().partition(MARKER)[0] + MARKER + table(results))


if __name__ == "__main__":
    main()
