"""Count the instructions that telemetry adds, with valgrind's callgrind.

One server after another answers the same streamed chats, and only the instructions of that time
count, over all its threads. A tiny model makes telemetry's share as large as it gets.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from models import ROOT
from servers import BATON, DIRECT, Server

REQUESTS, TOKENS = 8, 32


class Collector(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200)
        self.end_headers()


def chat(server: Server, number: int) -> None:
    body = {"messages": [{"role": "user", "content": f"{number}: tell me a story"}], "seed": 1}
    body |= {"max_tokens": TOKENS, "ignore_eos": True, "stream": True}
    with DIRECT.open(server.url + "/v1/chat/completions", json.dumps(body).encode()) as reply:
        reply.read()


def instructions(model: Path, level: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        valgrind = ["valgrind", "--tool=callgrind", "--instr-atstart=no"]
        valgrind += [f"--callgrind-out-file={folder}/counts"]
        flags = ["-m", str(model), "-t", "1", "-c", "1024", "-ngl", "0", "--speculate", "off"]
        with Server([*valgrind, BATON, "serve", *flags, "--telemetry", level]) as server:

            def control(*words: str) -> None:
                command = ["callgrind_control", *words, str(server.process.pid)]
                subprocess.run(command, check=True, capture_output=True)

            chat(server, 0)
            control("--instr=on")
            for number in range(1, REQUESTS + 1):
                chat(server, number)
            control("--dump")
            control("--instr=off")
        counts = re.findall(r"^totals: (\d+)", Path(folder, "counts.1").read_text(), re.M)
    return int(counts[0])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench telemetry", description=__doc__)
    parser.add_argument("--model", type=Path, help="a GGUF file (default: 2 layers, 256 wide)")
    model = parser.parse_args().model
    if not shutil.which("valgrind"):
        sys.exit("error: install valgrind")
    if not model:
        model = BATON.parent / "tiny.gguf"
        maker = [sys.executable, ROOT / "tests/zoo/make_model.py", "llama", model, "--layers", "2"]
        subprocess.run(list(map(str, maker)), check=True)
    counts = {"off": instructions(model, "off"), "default": instructions(model, "on")}
    collector = HTTPServer(("127.0.0.1", 0), Collector)
    threading.Thread(target=collector.serve_forever, daemon=True).start()
    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{collector.server_port}"
    os.environ["OTEL_BSP_SCHEDULE_DELAY"] = "200ms"
    counts["default, sending traces"] = instructions(model, "on")
    print("| Telemetry | Instructions | Added |\n" + "| --- " * 3 + "|")
    for name, count in counts.items():
        print(f"| {name} | {count:,} | {count / counts['off'] - 1:.2%} |")


if __name__ == "__main__":
    main()
