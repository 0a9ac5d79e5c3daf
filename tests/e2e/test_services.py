"""`baton service`, with a stand-in for the service manager's command."""

import os
import plistlib
import shlex
import shutil
import subprocess

import pytest
from harness import BATON, Process, baton, refusal, zoo
from joining import Cluster

AWKWARD = "a 'b' \"c\" $HOME %h ; \\ <&> é\nd"


def setting(unit, name):
    return [line.split("=", 1)[1] for line in unit.splitlines() if line.startswith(f"{name}=")]


@pytest.mark.parametrize("scope", ["user", "system"])
@pytest.mark.parametrize("role", ["serve", "worker"])
def test_systemd_accepts_the_units_and_reads_their_words_as_given(tmp_path, scope, role):
    if not shutil.which("systemd-analyze"):
        pytest.skip("it needs systemd-analyze")
    flags = ["--cache-dir", AWKWARD, "--drain-timeout", 100]
    env = os.environ | {"BATON_THREADS": "3", "HF_HOME": AWKWARD, "UNRELATED": "1"}
    unit = baton("service", "install", role, *flags, "--print", "--scope", scope, env=env).stdout
    (path := tmp_path / f"baton-{role}.service").write_text(unit)
    command = ["systemd-analyze", "verify", f"--{scope}", path]
    env = os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)}
    verified = subprocess.run(command, capture_output=True, text=True, env=env)
    assert (verified.returncode, verified.stderr) == (0, "")
    assert "UNRELATED" not in unit and int(setting(unit, "TimeoutStopSec")[0]) > 100

    env["SYSTEMD_LOG_LEVEL"] = "debug"
    as_read = subprocess.run(command, capture_output=True, text=True, env=env).stdout
    assert "Environment: BATON_THREADS=3\n" in as_read and f"HF_HOME={AWKWARD}\n" in as_read
    assert r"""--cache-dir "a 'b' \"c\" \$HOME %h ; \\ <&> é\nd" --drain""" in as_read


def test_launchd_gets_the_same_words():
    flags = ["-m", str(zoo("llama")), "--alias", AWKWARD]
    text = baton("service", "install", "serve", *flags, "--print", "--manager", "launchd").stdout
    job = plistlib.loads(text.encode())
    assert job["ProgramArguments"] == [str(BATON), "serve", *flags]
    assert job["RunAtLoad"] and job["KeepAlive"] == {"SuccessfulExit": False}


def test_mistakes_show_before_anything_is_installed(tmp_path):
    for words, reason in [
        (["worker", "--listen", "0.0.0.0:9338"], "beyond loopback"),
        (["worker", "--rejoin"], "has joined no head"),
        (["serve", "--cluster-key", tmp_path / "absent"], "cannot use the cluster key"),
        (["serve", "--cluster-listen", "127.0.0.1:9339"], "needs --cluster-key"),
        (["serve", "-m", "absent.gguf"], "does not exist"),
    ]:
        env = {"PATH": str(tmp_path), "HOME": str(tmp_path)}
        assert reason in refusal("service", "install", *words, "--scope", "user", env=env)
    assert not (tmp_path / ".config").exists()
    assert "install|remove" in refusal("service", "start", "worker")
    assert "has no flag --prot" in refusal("service", "install", "serve", "--prot", 1, "--print")
    assert "KV cache type" in refusal("service", "install", "serve", "-ctk", "q9", "--print")
    assert "no token" in refusal("service", "install", "worker", "--join", "x", "--print")


def test_a_worker_joins_as_it_is_installed_and_its_unit_has_no_token(tmp_path):
    for name in "systemctl", "loginctl":
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@" >> {tmp_path}/calls\n')
        (tmp_path / name).chmod(0o700)
    env = {"PATH": str(tmp_path), "HOME": str(tmp_path)}
    path = tmp_path / ".config/systemd/user/baton-worker.service"
    with Cluster(tmp_path) as cluster:
        cluster.head()
        install = ["service", "install", "worker", "--scope", "user", "--join", cluster.token()]
        shown = baton(*install, "--print", env=env).stdout
        assert not (tmp_path / ".cache").exists() and not path.exists()
        assert baton(*install, env=env).returncode == 0
        assert path.read_text() == shown and "baton1_" not in shown
        command = shlex.split(setting(shown, "ExecStart")[0].removeprefix(":"))
        cluster.enter_context(Process(command, env)).wait_for_log("connected to the head")
    remove = ["service", "remove", "worker", "--scope", "user"]
    assert baton(*remove, env=env).returncode == 0 and not path.exists()
    assert "no such service" in refusal(*remove, env=env)
    assert (tmp_path / "calls").read_text().splitlines() == [
        "systemctl --user daemon-reload",
        "systemctl --user enable --now baton-worker.service",
        "loginctl enable-linger",
        "systemctl --user disable --now baton-worker.service",
    ]
