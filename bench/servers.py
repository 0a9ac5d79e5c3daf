"""Starts Baton or llama-server on loopback, and asks it for completions."""

import json
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from models import ROOT
from report import Result

BATON = Path(os.environ.get("TESTED_BUILD", ROOT / "build")) / "baton"
# llama-server fails a request whose output is not UTF-8, so the zoo's high bytes are banned.
HIGH_BYTES = {str(5 + byte): -100 for byte in range(128, 256)}
# Longer than the 200 ms for which an idle OpenMP thread spins.
PAUSE_SECONDS = 0.3
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def find_peer(given: str | None) -> str:
    """The program that `--peer` names, or else Debian's llama-server, which is fetched once."""
    if given:
        return shutil.which(given) or sys.exit(f"error: {given} is not a program")
    packages = ROOT / "build-debian" / "packages"
    if subprocess.run(
        [ROOT / "scripts/fetch-debian-llama", packages], stdout=sys.stderr
    ).returncode:
        sys.exit("error: without Debian's llama-server, name another with --peer")
    return str(packages / "bin" / "llama-server")


def plan(flags: Sequence[object]) -> dict[str, Any]:
    """What `baton plan` says for the flags of `serve`."""
    return dict(json.loads(subprocess.check_output([BATON, "plan", "--json", *map(str, flags)])))


def fresh_tokens(count: int) -> list[int]:
    return [random.randrange(300, 30000) for _ in range(count)]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def stop_and_weigh(process: subprocess.Popen[bytes]) -> int:
    """Returns the most memory that it ever held."""
    process.terminate()
    process.returncode, usage = os.wait4(process.pid, 0)[1:]
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class Server:
    """A running server. Its peak memory is known once it has stopped."""

    def __init__(self, command: Sequence[str | Path | int], store: Path | None = None) -> None:
        self.shared_store = store
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.command = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
        self.peak_bytes = 0

    def __enter__(self) -> Self:
        # Random tokens must not push the user's conversations out of the KV store.
        self.store = tempfile.TemporaryDirectory(dir=BATON.parent)
        env = os.environ | {"BATON_KV_STORE_DIR": str(self.shared_store or self.store.name)}
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=env)
            while not self.is_ready():
                if self.process.poll() is not None:
                    log.seek(0)
                    sys.exit(f"error: {self.command[0]} did not start:\n{log.read()[-2000:]}")
                time.sleep(0.1)
        return self

    def __exit__(self, *_: object) -> None:
        self.peak_bytes = stop_and_weigh(self.process)
        self.store.cleanup()

    def is_ready(self) -> bool:
        try:
            DIRECT.open(self.url + "/health", timeout=5).close()
        except OSError:
            return False
        return True

    def get(self, path: str) -> dict[str, Any]:
        with DIRECT.open(self.url + path) as reply:
            return dict(json.load(reply))

    def post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        request = urllib.request.Request(
            self.url + path, json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with DIRECT.open(request) as reply:
            return dict(json.load(reply))

    def complete(
        self,
        prompt: list[int],
        tokens: int,
        cache: bool = False,
        temperature: float = 0,
        force: int = 0,
    ) -> dict[str, Any]:
        """Generates exactly `tokens`, all of them `force` if that is given. Returns the timings."""
        body = {
            "prompt": prompt,
            "max_tokens": tokens,
            "temperature": temperature,
            "ignore_eos": True,
            "cache_prompt": cache,
            "logit_bias": HIGH_BYTES | ({str(force): 100} if force else {}),
        }
        timings: dict[str, Any] = self.post("/v1/completions", body)["timings"]
        if timings["predicted_n"] != tokens or not (cache or timings["prompt_n"] == len(prompt)):
            sys.exit(f"error: {self.command[0]} did not do the work asked of it: {timings}")
        return timings


def take_turns(
    result: Result, ours: Server, theirs: Server, measure: Callable[[Server], float]
) -> None:
    """Adds one measurement of each. Who goes first alternates."""
    turns = [(ours, result.ours), (theirs, result.theirs)]
    for server, values in turns[:: -1 if len(result.ours) % 2 else 1]:
        time.sleep(PAUSE_SECONDS)
        values.append(measure(server))
