"""Seeded faults among three workers, in network namespaces, under streaming clients.

Any two of the workers can hold the model with the head, and one cannot. BATON_FAULTS and
BATON_FAULT_SEED make a run longer, or another.
"""

import os
import random
import shutil
import signal
from collections import Counter

from faults import MODEL, Stream, budgets, wait_for_ring
from harness import wait_until
from namespaces import address

FAULTS = int(os.environ.get("BATON_FAULTS", "8"))
SEED = int(os.environ.get("BATON_FAULT_SEED", "1"))
WORKERS = (1, 2, 3)
KINDS = ["kill", "freeze", "partition", "restart"]


class Chaos:
    def __init__(self, network, requests, *layout):
        self.network, self.requests, self.dice = network, requests, random.Random(SEED)
        self.lent, own = budgets(5, 3)
        self.workers = {machine: network.worker(machine, *self.lent) for machine in WORKERS}
        self.epoch = 1
        self.down, self.kinds, self.struck, self.streams = {}, [], Counter(), []
        flags = ["--workers", ",".join(map(address, WORKERS)), *layout]
        self.head = network.head(*MODEL, *own, *flags, "--stage-timeout", 1, wait=False)
        self.head.wait_for_log("Loading the model")

    def phase(self):
        """What the head is really doing."""
        reply = self.head.http.get("/v1/cluster")
        if reply.status_code == 503 or "being assembled" in reply.json()["problem"]:
            return "loading"
        if not any(stream.is_alive() for stream in self.streams):
            return "idle"
        if self.down or reply.json()["problem"] or reply.json()["epoch"] > self.epoch:
            return "recovery"
        return "decode" if all(stream.parts for stream in self.streams) else "prefill"

    def strike(self):
        self.kinds = self.kinds or self.dice.sample(KINDS, len(KINDS))
        kind = self.kinds.pop()
        machine = self.dice.choice([one for one in WORKERS if one not in self.down])
        self.struck[kind, self.phase()] += 1
        self.down[machine] = kind
        if kind == "partition":
            # From everyone, or from one machine, which may be the head.
            others = [one for one in (0, *WORKERS) if one != machine]
            self.network.cut(machine, *self.dice.choice([others, [self.dice.choice(others)]]))
        else:
            self.workers[machine].kill(signal.SIGSTOP if kind == "freeze" else signal.SIGKILL)
        if kind == "restart":
            self.revive(machine)

    def revive(self, machine):
        kind, worker = self.down.pop(machine), self.workers[machine]
        if kind == "freeze":
            worker.kill(signal.SIGCONT)
        elif kind != "partition":
            worker.process.wait()
            if self.dice.random() < 0.5:
                shutil.rmtree(self.network.folder / f"cache-{machine}" / "layers", True)
            self.workers[machine] = self.network.worker(machine, *self.lent, wait=False)

    def heal(self):
        self.network.heal()
        for machine in list(self.down):
            self.revive(machine)

    def wait_while_streaming(self, condition):
        wait_until(lambda: condition() or not any(stream.is_alive() for stream in self.streams))

    def round(self, faults):
        """Returns the clients' texts."""
        wait_for_ring(self.head, *map(address, WORKERS))
        self.epoch = self.head.cluster()["epoch"]
        self.streams = [Stream(self.head, body) for body in self.requests]
        parts = self.dice.choice([0, self.dice.randint(1, 8)])
        self.wait_while_streaming(lambda: self.head.cluster()["requests"]["running"])
        self.wait_while_streaming(lambda: all(len(s.parts) >= parts for s in self.streams))
        for _ in range(faults):
            epoch = self.head.cluster()["epoch"]
            self.strike()
            # The next comes, or all is healed, while the ring loads or else while it replays.
            waits_for_replay = self.dice.random() < 0.5

            def has_come(epoch=epoch, waits_for_replay=waits_for_replay):
                cluster = self.head.cluster()
                is_loading = "being assembled" in cluster["problem"] and not waits_for_replay
                return is_loading or "missing" in cluster["problem"] or cluster["epoch"] > epoch

            self.wait_while_streaming(has_come)
            if "missing" in self.head.cluster()["problem"]:
                self.heal()
                self.wait_while_streaming(lambda: "missing" not in self.head.cluster()["problem"])
        # The requests may have to finish without it.
        if self.dice.random() < 0.5:
            self.wait_while_streaming(lambda: "missing" in self.head.cluster()["problem"])
        self.heal()
        return [stream.outcome() for stream in self.streams]

    def rounds(self, faults):
        """Yields each round's texts. Only those faults count that met a request or a loading."""
        self.head.wait_for_log("info serving")
        while (count := sum(n for (_, when), n in self.struck.items() if when != "idle")) < faults:
            yield self.round(min(faults - count, self.dice.randint(1, 3)))
        wait_for_ring(self.head, *map(address, WORKERS))
        print(f"\n{count} faults, {self.head.cluster()['epoch']} epochs")
        print(*sorted(self.struck.items()), sep="\n")
