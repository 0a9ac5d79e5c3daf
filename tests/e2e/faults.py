"""What the tests of recovery share: streaming clients, a tunnel that can be cut, tight budgets."""

import json
import random
import socket
import threading
from contextlib import suppress
from functools import cache

from harness import Server, plan, wait_until, zoo

MODEL = ["-m", zoo("llama"), "-c", 8192, "-ub", 64, "-np", 8, "-t", 1]


def request(number, prompt_tokens=40, tokens=60):
    """Seeded, with penalties, and every other one with a grammar. Nothing comes from memory."""
    dice = random.Random(number)
    return {
        "prompt": [dice.randrange(5, 500) for _ in range(prompt_tokens)],
        "max_tokens": tokens,
        "seed": number,
        "repeat_penalty": 1.1,
        "ignore_eos": True,
        "cache_prompt": False,
        "grammar": 'root ::= ([a-z]{3} "-")+' if number % 2 else "root ::= [ -~]+",
    }


def undisturbed(requests):
    """Their texts from the whole model in one process, one after another."""
    with Server(*MODEL, "--speculate", "off") as server:
        return [server.text(**body) for body in requests]


class Stream(threading.Thread):
    """A client that is reading a streamed completion."""

    def __init__(self, server, body):
        super().__init__(daemon=True)
        self.server, self.body = server, body | {"stream": True}
        self.parts, self.logprobs, self.error = [], [], "the stream did not end"
        self.start()

    def run(self):
        with self.server.http.stream("POST", "/v1/completions", json=self.body) as reply:
            if reply.status_code != 200:
                self.error = f"{reply.status_code} {reply.read().decode()}"
                return
            for line in reply.iter_lines():
                if line == "data: [DONE]":
                    self.error = None
                elif line.startswith("data: "):
                    event = json.loads(line.removeprefix("data: "))
                    if "error" in event:
                        self.error = event["error"]["message"]
                        return
                    self.parts += filter(None, [event["choices"][0]["text"]])
                    scored = event["choices"][0].get("logprobs") or {}
                    self.logprobs += scored.get("token_logprobs", [])

    def wait_for_parts(self, count):
        wait_until(lambda: len(self.parts) >= count or not self.is_alive())
        assert self.is_alive(), f"it ended too soon: {self.error}\n{self.server.log}"

    def outcome(self):
        """Its text, or else why it failed."""
        self.join(120)
        return self.error or "".join(self.parts)


def stages(server):
    return [stage["address"] for stage in server.cluster()["stages"]]


def wait_for_ring(server, *addresses):
    def is_that():
        cluster = server.cluster()
        found = [stage["address"] for stage in cluster["stages"]]
        return found == [*addresses, "head"] and not cluster["problem"]

    try:
        wait_until(is_that)
    except AssertionError:
        raise AssertionError(f"{server.cluster()}\n{server.log}") from None


@cache
def budgets(worker_layers, head_layers):
    """The `--memory` flags with which a worker and the head hold that many layers at most."""
    planned = plan(*MODEL, "--local-workers", 2, "--split", "3,7")["stages"]
    three, four, five = (stage["memory_bytes"] for stage in planned)
    layer = four - three
    sizes = three + (worker_layers - 2.5) * layer, five + (head_layers - 4.5) * layer
    return [("--memory", int(size)) for size in sizes]


class Tunnel:
    """Forwards connections to a worker on loopback, and keeps what the worker is sent."""

    def __init__(self, worker):
        self.target = ("127.0.0.1", int(worker.address.split(":")[1]))
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.sockets, self.seen = [], bytearray()
        self.alter = lambda data: data
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError):
            while near := self.listener.accept()[0]:
                far = socket.create_connection(self.target)
                self.sockets += [near, far]
                for ends in (near, far, self.seen), (far, near, bytearray()):
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, target, seen):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                seen += data
                target.sendall(self.alter(data))
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def cut(self):
        """Breaks the connections that there are, with whatever is on its way."""
        for end in list(self.sockets):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.sockets.append(self.listener)
        self.cut()
        for end in self.sockets:
            end.close()
