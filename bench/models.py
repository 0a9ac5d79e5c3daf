"""The random-weight models that benchmarks run, made once into build/models."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FROM_ZOO = {"Q4_0": ["bench"], "MoE": ["bench-moe"], "Deep": ["bench", "--layers", "120"]}
FROM_ZOO["Wordy"] = ["wordy"]
FROM_ZOO["Windows"] = ["gemma3+27b", "--set", "attention.sliding_window=1024"]
FROM_ZOO["Windows"] += ["--set", "context_length=131072"]


def model_path(name: str) -> Path:
    """A GGUF file's path, a name in `FROM_ZOO`, or a type such as `Q4_K_M` for the 1B model.

    In `dense-TYPE` and `hybrid-TYPE`, only the feed-forward weights have the type.
    """
    if Path(name).is_file():
        return Path(name)
    if name.endswith(".gguf") or "/" in name:
        sys.exit(f"error: the model {name} does not exist")
    path = ROOT / "build" / "models" / f"bench-{name}.gguf"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    command: list[str | Path]
    if name in FROM_ZOO:
        command = [sys.executable, ROOT / "tests/zoo/make_model.py", FROM_ZOO[name][0], partial]
        command += FROM_ZOO[name][1:]
    elif name.startswith(("dense-", "hybrid-")):
        layout, kind = name.split("-", 1)
        command = [sys.executable, ROOT / "tests/zoo/make_timing_model.py", layout, partial]
        command += ["--type", kind]
    else:
        command = ["llama-quantize", "--allow-requantize", model_path("Q4_0"), partial, name]
    print(f"Making {path}", file=sys.stderr)
    made = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if made.returncode != 0:
        sys.exit(f"error: cannot make the model {name}: {made.stderr[-300:].strip()}")
    return partial.rename(path)
