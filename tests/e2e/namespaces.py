"""A small network of Linux namespaces, with no way out: the head and each worker on a machine of
its own, and a router between them that can drop packets. The test itself runs on the head's."""

import ctypes
import os
import socket
import struct
import subprocess
import threading
from contextlib import ExitStack, suppress

import pytest
from harness import BATON, Process, Server, baton

HEAD, PORT = 0, 9338
NAME = "workers.baton.test"


def host(machine):
    return f"10.77.{machine}.2"


def address(machine):
    return f"{host(machine)}:{PORT}"


def enter(file):
    if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0) != 0:
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")


class Network(ExitStack):
    def __init__(self, folder, workers=3):
        super().__init__()
        self.folder, self.machines = folder, range(workers + 1)
        self.key = folder / "key"
        # The machines that NAME stands for.
        self.listed = []
        self.cuts = set()

    def space(self, machine):
        return f"baton-{os.getpid()}-{machine}"

    def ip(self, machine, *commands):
        command = ["ip", "-n", self.space(machine), "-batch", "-"]
        subprocess.run(command, input="\n".join(commands).encode(), check=True, capture_output=True)

    def on(self, machine):
        return ["ip", "netns", "exec", self.space(machine)]

    def __enter__(self):
        assert baton("key", self.key).returncode == 0
        try:
            self.build()
        except (OSError, AttributeError, subprocess.CalledProcessError) as error:
            self.close()
            why = getattr(error, "stderr", None) or error
            pytest.skip(f"network namespaces need Linux, root and iproute2: {why}")
        return self

    def build(self):
        for machine in "router", *self.machines:
            name = self.space(machine)
            subprocess.run(["ip", "netns", "add", name], check=True, capture_output=True)
            self.callback(subprocess.run, ["ip", "netns", "delete", name])
        for machine in self.machines:
            gateway, link = f"10.77.{machine}.1", f"to{machine}"
            self.ip(
                "router",
                f"link add name {link} type veth peer name eth0 netns {self.space(machine)}",
                f"address add {gateway}/24 dev {link}",
                f"link set {link} up",
            )
            self.ip(
                machine,
                f"address add {host(machine)}/24 dev eth0",
                "link set eth0 up",
                "link set lo up",
                f"route add 10.77.0.0/16 via {gateway}",
            )
        forward = ["sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward"]
        subprocess.run([*self.on("router"), *forward], check=True, capture_output=True)
        self.cut(HEAD, 1)
        self.heal()
        # Threads and processes that this thread starts from now on are there too.
        home = self.enter_context(open("/proc/thread-self/ns/net"))  # noqa: SIM115
        with open(f"/var/run/netns/{self.space(HEAD)}") as head:
            enter(head)
        self.callback(enter, home)
        self.serve_names()

    def cut(self, one, *others):
        """Drops the packets between these machines in silence; with no others, all of `one`'s."""
        for other in others or set(self.machines) - {one}:
            for pair in {(one, other), (other, one)} - self.cuts:
                self.cuts.add(pair)
                self.ip("router", "rule add from {} to {} blackhole".format(*map(host, pair)))

    def heal(self):
        rules = ("rule delete from {} to {} blackhole".format(*map(host, p)) for p in self.cuts)
        self.ip("router", *rules)
        self.cuts.clear()

    def serve_names(self):
        """A name server on the head's machine, which knows only NAME."""
        door = self.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        door.bind(("127.0.0.1", 53))
        self.callback(door.sendto, b"", ("127.0.0.1", 53))

        def answer():
            with suppress(OSError):
                while (packet := door.recvfrom(512))[0]:
                    query, asker = packet
                    question = query[12 : query.index(0, 12) + 5]
                    is_ours = question.startswith(b"\7workers\5baton\4test\0") and self.listed
                    found = list(self.listed) if is_ours and question[-4:-2] == b"\0\1" else []
                    flags = 0x8180 if is_ours else 0x8183
                    reply = query[:2] + struct.pack(">5H", flags, 1, len(found), 0, 0) + question
                    for machine in found:
                        reply += struct.pack(">3HIH", 0xC00C, 1, 1, 0, 4)
                        reply += socket.inet_aton(host(machine))
                    door.sendto(reply, asker)

        threading.Thread(target=answer, daemon=True).start()
        (self.folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")

    def worker(self, machine, *flags, key=True, wait=True):
        command = [*self.on(machine), BATON, "worker", "-t", 1, "--listen", f"0.0.0.0:{PORT}"]
        command += ["--cache-dir", self.folder / f"cache-{machine}", *flags]
        worker = self.enter_context(Process(command + (["--cluster-key", self.key] if key else [])))
        if wait:
            worker.wait_for_log("listening on")
        return worker

    def head(self, *flags, key=True, wait=True):
        mount = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
        program = ["unshare", "--mount", "sh", "-c", mount, self.folder / "resolv.conf", BATON]
        flags = [*flags, "--cache-dir", self.folder / "cache-head"]
        flags += ["--cluster-key", self.key] if key else []
        return self.enter_context(Server(*flags, program=program, wait=wait))
