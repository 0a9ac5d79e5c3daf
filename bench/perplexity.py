"""Compare the kernels' perplexity with llama-perplexity's, on the default model in low-bit types.

The text is the prose of Python's language reference. Its end gives the importance matrix, and its
start is scored as llama-perplexity does it: the second half of each chunk. Both round a product's
inputs, so a third figure has the same weights as F32, where nothing is rounded.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory

import numpy as np
from models import ROOT
from servers import BATON, Server, find_peer

MODEL = "hf:ibm-granite/granite-4.0-350m"
FOLDER = ROOT / "build" / "models" / "perplexity"
CHUNK = 512


def output_of(*command: str | Path | int) -> str:
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        sys.exit(f"error: {command[0]} failed: {done.stderr[-500:].strip()}")
    return done.stdout + done.stderr


def prose() -> list[str]:
    paragraphs = (part for topic in topics.values() for part in topic.split("\n\n"))
    long_ones = (" ".join(p.split()) for p in paragraphs if len(p) > 200 and p[0].isalpha())
    return list(dict.fromkeys(long_ones))


def quantized(tools: Path, kind: str) -> Path:
    path, matrix = FOLDER / f"{kind}.gguf", FOLDER / "importance.gguf"
    if path.exists():
        return path
    print(f"Making {path}", file=sys.stderr)
    source = subprocess.check_output([BATON, "pull", MODEL], text=True).strip()
    if not matrix.exists():
        text = FOLDER / "calibration.txt"
        text.write_text("\n\n".join(prose()[-100:]))
        output_of(tools / "llama-imatrix", "-m", source, "-f", text, "-o", matrix, "--chunks", 8)
    partial = path.with_suffix(".partial")
    output_of(
        tools / "llama-quantize", "--allow-requantize", "--imatrix", matrix, source, partial, kind
    )
    return partial.rename(path)


def their_perplexity(tools: Path, model: Path, text: Path, chunks: int) -> float:
    flags: list[str | Path | int] = ["-m", model, "-f", text, "-c", CHUNK, "-b", CHUNK]
    report = output_of(tools / "llama-perplexity", *flags, "-ngl", 0, "--chunks", chunks)
    return float(re.findall(r"Final estimate: PPL = ([\d.]+)", report)[0])


def unrounded_perplexity(tools: Path, model: Path, text: Path, chunks: int) -> float:
    with TemporaryDirectory(dir=FOLDER) as folder:
        floats = Path(folder) / "F32.gguf"
        output_of(tools / "llama-quantize", "--allow-requantize", model, floats, "F32")
        return their_perplexity(tools, floats, text, chunks)


def our_perplexity(model: Path, text: str, chunks: int) -> float:
    with Server([BATON, "serve", "-m", model, "-c", CHUNK, "-ngl", 0]) as server:
        tokens = server.post("/tokenize", {"content": text})["tokens"]
    losses = []
    for chunk in np.reshape(tokens[: chunks * CHUNK], (chunks, CHUNK)):
        output = subprocess.check_output(
            [BATON.with_name("baton_logits"), model, "on"], input=" ".join(map(str, chunk)).encode()
        )
        logits = np.frombuffer(output, np.float32).reshape(CHUNK, -1)[CHUNK // 2 : -1]
        logits = logits - logits.max(axis=1, keepdims=True)
        chosen = logits[np.arange(len(logits)), chunk[CHUNK // 2 + 1 :]]
        losses.append(np.log(np.exp(logits).sum(axis=1)) - chosen)
    return float(np.exp(np.mean(losses)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench perplexity", description=__doc__)
    parser.add_argument("--peer", help="a llama-server, with llama.cpp's other programs beside it")
    parser.add_argument("--types", nargs="+", default=["IQ3_XXS", "IQ2_XXS"])
    parser.add_argument("--chunks", type=int, default=16, choices=range(1, 65), metavar="1..64")
    args = parser.parse_args()
    tools = Path(find_peer(args.peer)).parent
    FOLDER.mkdir(parents=True, exist_ok=True)
    text = FOLDER / "scored.txt"
    text.write_text("\n\n".join(prose()[:-100]))
    print(
        "| Type | Baton | llama-perplexity | Difference | As F32 |\n" + "| --- " * 5 + "|",
        flush=True,
    )
    for kind in args.types:
        model = quantized(tools, kind)
        theirs = their_perplexity(tools, model, text, args.chunks)
        exact = unrounded_perplexity(tools, model, text, args.chunks)
        ours = our_perplexity(model, text.read_text(), args.chunks)
        cells = f"{ours:.2f} | {theirs:.2f} | {ours / theirs - 1:+.2%} | {exact:.2f}"
        print(f"| {kind} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
