"""A cluster on loopback whose workers join with tokens."""

from contextlib import ExitStack

from faults import MODEL
from harness import BATON, Process, Server, baton, free_port


class Cluster(ExitStack):
    """A head's settings, and workers that are known by their cache folders."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.key, self.port = folder, folder / "key", free_port()
        self.address = f"127.0.0.1:{self.port}"
        baton("key", self.key)

    def head(self, *flags, wait=True, model=MODEL):
        own = ["--cluster-key", self.key, "--cluster-listen", self.address]
        own += ["--cache-dir", self.folder / "head"]
        return self.enter_context(Server(*model, *own, *flags, wait=wait))

    def token(self, *flags):
        made = baton("invite", self.address, "--cluster-key", self.key, *flags)
        assert made.returncode == 0 and len(made.stdout.split()) == 1, made.stderr
        return made.stdout.strip()

    def worker(self, name, *flags):
        command = [BATON, "worker", "-t", 1, "--cache-dir", self.folder / name, *flags]
        return self.enter_context(Process(command))

    def join(self, name, *flags):
        worker = self.worker(name, "--join", self.token(), *flags)
        worker.wait_for_log("connected to the head")
        return worker
