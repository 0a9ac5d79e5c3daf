"""Real baton processes on loopback."""

import errno
import functools
import itertools
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import openai
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TESTED_BUILD", ROOT / "build"))
BATON = BUILD / "baton"
SANITIZED = "ASAN_OPTIONS" in os.environ
weighs_memory = pytest.mark.skipif(SANITIZED, reason="a sanitizer's own memory would be weighed")


@functools.cache
def llama_build(program=BATON):
    """The name of the llama.cpp that the program is built on."""
    version = subprocess.check_output([program, "--version"], text=True)
    return re.search(r"llama\.cpp (.*)\)", version)[1]


def known(name):
    """A zoo model, unless this llama.cpp is too old for it."""
    if "unknown model architecture" in baton("plan", "-m", zoo(name), "-c", 256).stderr:
        pytest.skip(f"llama.cpp {llama_build()} is too old for {name}")
    return zoo(name)


def zoo(name):
    return BUILD / "zoo" / f"{name}.gguf"


def installed(*packages):
    """A prefix with these packages of conda-forge, which only a few tests need."""
    prefix = ROOT / "build" / packages[0]
    solver = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)
    if sys.platform != "linux" or not solver:
        pytest.skip(f"{packages[0]} needs Linux, and micromamba, mamba or conda")
    if not list(prefix.glob(f"conda-meta/{packages[0]}-*")):
        command = [solver, "create", "--yes", "--quiet", "--prefix", prefix, "--override-channels"]
        subprocess.run([*command, "--channel", "conda-forge", *packages], check=True)
    return prefix


def make_model(name, path, *options):
    command = [sys.executable, ROOT / "tests/zoo/make_model.py", name, path, *options]
    subprocess.run(list(map(str, command)), check=True)
    return path


def shards_of(name, stem):
    """A zoo model in shards, by llama.cpp's own tool. The first holds no tensors."""
    split = ["llama-gguf-split", "--split-max-tensors", "80", "--no-tensor-first-split"]
    subprocess.run([*split, zoo(name), stem], check=True, capture_output=True)
    return sorted(stem.parent.glob(f"{stem.name}-*.gguf"))


def byte_token(byte):
    """The zoo's token for a byte, or for a one-byte character."""
    return 5 + (ord(byte) if isinstance(byte, str) else byte)


def forcing(data):
    """Request fields that make a zoo model write these bytes, which must all differ.

    Each has a lower bias than the one before, and a penalty puts it last once it is used.
    """
    assert len(set(data)) == len(data)
    return {
        "logit_bias": {str(byte_token(byte)): 1000 - 10 * i for i, byte in enumerate(data)},
        "presence_penalty": 100,
        "temperature": 0,
        "max_tokens": len(data),
        "prompt": [1],
        # A replay would bring all the tokens at once.
        "cache_prompt": False,
    }


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def unused_ports():
    """Below those that the system hands out, and apart from those of pytest's other processes.

    A port that the system chose could go to another socket before the test's process binds it.
    """
    index = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(20000 + index, 32768, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
    for port in itertools.cycle(random.Random(os.getpid()).sample(ports, len(ports))):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            yield port


free_port = functools.partial(next, unused_ports())


def with_sanitizers(env):
    """Their settings go into even the barest environment, or reports would be lost."""
    names = [name for name in os.environ if name.endswith(("SAN_OPTIONS", "OMP_TOOL_LIBRARIES"))]
    return env and {name: os.environ[name] for name in names} | env


def baton(*arguments, env=None):
    command = [BATON, *map(str, arguments)]
    env = with_sanitizers(env)
    return subprocess.run(command, capture_output=True, text=True, timeout=900, env=env)


def refusal(*arguments, env=None):
    """The one error message of a command that must fail cleanly."""
    result = baton(*arguments, env=env)
    assert result.returncode in (1, 2), result.stderr
    errors = [
        line for line in result.stderr.splitlines() if not re.match(r"\S+ (info|warning) ", line)
    ]
    assert len(errors) == 1 and errors[0].startswith("error: "), result.stderr
    return errors[0]


def pull(*arguments, env=None):
    result = baton("pull", *arguments, env=env)
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.strip())


def plan(*arguments, env=None):
    result = baton("plan", "--json", *arguments, env=env)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


class Process:
    def __init__(self, command, env=None):
        self.log_file = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115
        env = with_sanitizers(env)
        self.process = subprocess.Popen(list(map(str, command)), stderr=self.log_file, env=env)
        self.killed = False

    @property
    def log(self):
        return Path(self.log_file.name).read_text()

    def wait_for_log(self, pattern, seconds=60):
        def found():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.log)
            assert match or not ended, self.log
            return match

        return wait_until(found, seconds)

    def kill(self, how=signal.SIGKILL):
        self.killed = True
        self.process.send_signal(how)

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        """Unless the test killed it, the process must still live, and must stop cleanly."""
        try:
            if not self.killed and not error:
                assert self.process.poll() is None, self.log
                self.process.terminate()
                assert self.process.wait(60) == 0, self.log
        finally:
            self.process.kill()
            self.process.wait()
            self.log_file.close()


class Worker(Process):
    def __init__(self, *flags, port=0, env=None, program=BATON):
        super().__init__([program, "worker", "-t", 1, "--listen", f"127.0.0.1:{port}", *flags], env)
        self.address = self.wait_for_log(r"listening on (\S+),")[1]


class LlamaServer(Process):
    """llama.cpp's own server, as a reference."""

    def __init__(self, *flags):
        port = free_port()
        super().__init__(["llama-server", "-t", 1, "-ngl", 0, "--port", port, *flags])
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False)
        self.wait_for_log(r"listening on http", 300)
        wait_until(lambda: self.http.get("/health").status_code == 200, 300)
        self.killed = True

    def post(self, path, **body):
        return self.http.post(path, json=body).raise_for_status().json()


class Server(Process):
    def __init__(self, *flags, wait=True, program=(BATON,), env=None):
        self.port = free_port()
        # Or a server would restore what another had computed, and be compared with itself.
        self.store = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        env = (env or dict(os.environ)) | {"BATON_KV_STORE_DIR": self.store.name}
        super().__init__([*program, "serve", "--port", self.port, *flags], env)
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=300, trust_env=False)
        self.openai = openai.OpenAI(
            base_url=self.url + "/v1",
            api_key="unused",
            max_retries=0,
            http_client=self.http,
            _strict_response_validation=True,
        )
        if wait:
            self.wait_for_log("info serving ", 900)

    def __exit__(self, *error):
        with self.store:
            super().__exit__(*error)

    def post(self, path, **body):
        reply = self.http.post(path, json=body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def refusal(self, path, **body):
        """The message of a request that must get a 400."""
        reply = self.http.post(path, json=body)
        assert reply.status_code == 400, reply.text
        return reply.json()["error"]["message"]

    def complete(self, **body):
        return self.post("/v1/completions", **body)

    def text(self, **body):
        return self.complete(**body)["choices"][0]["text"]

    def fingerprint(self):
        """Greedy text that any change in the model's weights or its layers' order would alter."""
        text = self.text(
            prompt="the quick brown fox", max_tokens=16, temperature=0, ignore_eos=True
        )
        assert len(text) >= 8
        return text

    def events(self, path="/v1/completions", **body):
        """A stream's events, each of which must be valid UTF-8 and JSON, less its `[DONE]`."""
        reply = self.http.post(path, json=body | {"stream": True})
        assert reply.status_code == 200, reply.text
        assert reply.headers["content-type"] == "text/event-stream"
        *events, done, rest = reply.content.split(b"\n\n")
        assert (done, rest) == (b"data: [DONE]", b"")
        data = [event for event in events if not event.startswith(b":")]
        return [json.loads(event.decode().removeprefix("data: ")) for event in data]

    def send(self, **body):
        """Sends a completion request, and returns its socket without reading from it."""
        data = json.dumps(body).encode()
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=120)
        head = f"POST /v1/completions HTTP/1.1\r\nHost: x\r\nContent-Length: {len(data)}\r\n\r\n"
        connection.sendall(head.encode() + data)
        return connection

    def cluster(self):
        return self.http.get("/v1/cluster").json()

    def metrics(self):
        lines = self.http.get("/metrics").text.splitlines()
        return {line.split()[0]: float(line.split()[1]) for line in lines if line[0] != "#"}

    def wait_for_requests(self, running, queued=0):
        wait_until(lambda: self.cluster()["requests"] == {"running": running, "queued": queued})
