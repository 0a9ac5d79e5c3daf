"""Machines that join with a token."""

import base64
import hashlib
import json
import os
import random
import signal
import socket
import ssl
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
from faults import MODEL, Stream, budgets, request, stages, undisturbed, wait_for_ring
from harness import BUILD, ROOT, Process, baton, refusal, wait_until, zoo
from joining import Cluster
from namespaces import HEAD, Network, host

REQUEST = request(1)
PREAMBLE = b"baton join 1\n"


@pytest.fixture(scope="module")
def expected():
    return undisturbed([REQUEST])[0]


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as made:
        yield made


def machines(head):
    return {one["name"]: one["connected"] for one in head.http.get("/v1/machines").json()["data"]}


def resealed(token, place):
    """With one bit changed, and a checksum to match, as only someone who meant it could."""
    body = bytearray(base64.urlsafe_b64decode(token.removeprefix("baton1_") + "==")[4:])
    body[place] ^= 1
    sealed = hashlib.sha256(body).digest()[:4] + body
    return "baton1_" + base64.urlsafe_b64encode(sealed).decode().rstrip("=")


@pytest.mark.skipif(BUILD != ROOT / "build", reason="a package takes the usual build")
def test_an_archive_and_a_token_make_a_stage_while_clients_stream(tmp_path, expected):
    """The second machine's firewall drops all that is not an answer to it."""
    archive = tmp_path / "baton.tar.gz"
    subprocess.run([ROOT / "run", "package", archive], check=True, capture_output=True)
    with Network(tmp_path, workers=2) as network:
        network.ip("router", f"rule add to {host(2)} ipproto tcp dport 1-32767 blackhole")
        slow = ["--link-delay-ms", 2, "--speculate", "off"]
        head = network.head(*MODEL, *slow, "--cluster-listen", "0.0.0.0:9339")
        assert f"`baton invite {host(HEAD)}:9339 " in head.log
        streams = []

        def is_stage_under_load(count):
            if sum(stream.is_alive() for stream in streams) < 3:
                streams.append(Stream(head, REQUEST))
            return len(stages(head)) == count + 1

        for machine in 1, 2:
            token = baton("invite", f"{host(HEAD)}:9339", "--cluster-key", network.key).stdout
            home = tmp_path / f"home-{machine}"
            home.mkdir()
            script = 'mount -t tmpfs none "$0" && cd && tar xf "$1" && '
            script += 'exec baton/bin/baton worker -t 1 --join "$2"'
            command = [*network.on(machine), "unshare", "--mount", "sh", "-c", script]
            bare = {"HOME": str(home), "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
            network.enter_context(Process([*command, ROOT, archive, token.strip()], bare))
            wait_until(lambda count=machine: is_stage_under_load(count))
        assert {stream.outcome() for stream in streams} == {expected}
        assert head.text(**REQUEST) == expected
        assert [stage["relayed"] for stage in head.cluster()["stages"]] == [True, False, False]
        report = baton(
            "doctor", "--cluster-key", network.key, "--cache-dir", tmp_path / "cache-head"
        )
        assert report.returncode == 0 and f"cannot be dialled at {host(2)}:9338" in report.stdout


def test_a_bad_token_is_turned_away_with_the_reason_and_gets_nothing(cluster, tmp_path):
    short_lived, used, good = cluster.token("--expires", 1), cluster.token(), cluster.token()
    expires_by = time.time() + 2
    head = cluster.head()
    cluster.worker("first", "--join", used).wait_for_log("connected to the head")
    # What has been used is remembered through a restart.
    head.kill()
    head.process.wait()
    head = cluster.head()
    baton("key", tmp_path / "other")
    foreign = baton("invite", cluster.address, "--cluster-key", tmp_path / "other").stdout
    wait_until(lambda: time.time() > expires_by)
    slip = "A" if good[40] != "A" else "B"
    for token, reason in [
        (used, "has been used already"),
        (short_lived, "expired"),
        (foreign, "another cluster's"),
        (good[:40] + slip + good[41:], "altered or cut short"),
        (good[:-3], "altered or cut short"),
        ("hello", "no token"),
        ("", "needs a token"),
        # Its secret, its fingerprint, its id, and its time.
        (resealed(good, 0), "has been altered"),
        (resealed(good, 16), "another cluster's"),
        (resealed(used, 36), "has been altered"),
        (resealed(short_lived, 45), "has been altered"),
    ]:
        assert reason in refusal("worker", "--join", token, "--cache-dir", tmp_path / "second")
    assert not any(path.read_bytes() for path in tmp_path.glob("second/*/*/*"))
    assert "use --join" in refusal("worker", "--rejoin", "--cache-dir", tmp_path / "second")
    assert "needs its own" in refusal("worker", "--join", good, "--cache-dir", tmp_path / "first")
    assert len(machines(head)) == 1

    # Copied from a chat, with white space round it.
    cluster.worker("second", "--join", f" {good}\r\n").wait_for_log("connected to the head")
    assert (tmp_path / "second/joined/v1/head.json").stat().st_mode & 0o777 == 0o600
    assert "needs --cluster-key" in refusal("serve", *MODEL, "--cluster-listen", "127.0.0.1:0")


def http2_call(method, message):
    """The frames of one gRPC call, from a client's first byte."""

    def frame(kind, flags, stream, body):
        return len(body).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + body

    fields = {":method": "POST", ":scheme": "https", ":path": method, ":authority": "a"}
    fields |= {"content-type": "application/grpc", "te": "trailers"}
    headers = "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in fields.items()).encode()
    data = b"\0" + len(message).to_bytes(4) + message
    start = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, b"")
    return start + frame(1, 4, 1, headers) + frame(0, 1, 1, data)


def test_the_joining_port_bears_noise_and_bounds_strangers(cluster, expected):
    head = cluster.head()
    cluster.join("first")
    process, dice = psutil.Process(head.process.pid), random.Random(1)
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    tls.set_alpn_protocols(["h2"])

    def connect(opening=b"", source="127.0.0.1"):
        connection = socket.create_connection(("127.0.0.1", cluster.port), 30, (source, 0))
        connection.sendall(opening)
        return connection

    def call(data, until=None):
        with tls.wrap_socket(connect(PREAMBLE + b"C" + dice.randbytes(8))) as connection:
            connection.sendall(data)
            answer = b""
            while until and until not in answer:
                answer += connection.recv(4096) or pytest.fail(repr(answer))
            return answer

    # Without the key, nothing but a token is looked at.
    for method in "/baton.wire.Head/Attend", "/baton.wire.Worker/Echo":
        call(http2_call(method, b""), until=b"the cluster key is needed")
    call(http2_call("/baton.wire.Head/Enroll", b""), until=b"another release")
    for _ in range(int(os.environ.get("BATON_FUZZ_ROUNDS", 300))):
        opening = (PREAMBLE + bytes([dice.choice(b"ECBX")]))[: dice.randrange(20)]
        with suppress(OSError):
            connect(opening + dice.randbytes(dice.choice([0, 3, 8, 5000]))).close()
        token = b"baton1_" + base64.urlsafe_b64encode(dice.randbytes(dice.randrange(80)))
        message = b"\x0a\x02\x08" + bytes([dice.randrange(10, 16), 0x12, len(token)]) + token
        data = bytearray(http2_call("/baton.wire.Head/Enroll", message))
        for _ in range(dice.randrange(4)):
            data[dice.randrange(len(data))] = dice.randrange(256)
        call(data)

    files = process.num_fds()
    idlers = [
        cluster.enter_context(connect(dice.choice([b"", PREAMBLE + b"C" + bytes(8)]), "127.0.0.2"))
        for _ in range(400)
    ]
    cluster.join("second")
    assert process.num_fds() < files + 2 * 64 + 30
    for idler in idlers:
        with suppress(ConnectionResetError):
            assert idler.recv(1) == b""
    assert list(machines(head).values()) == [True, True]
    wait_for_ring(head, *machines(head))
    assert head.text(**REQUEST) == expected


def test_head_and_workers_come_back_by_themselves_in_any_order(cluster, expected):
    """The model needs all three. BATON_RESTARTS=50 is the full run."""
    lent, own = budgets(5, 3)
    dice = random.Random(int(os.environ.get("BATON_FAULT_SEED", 1)))
    running = {"head": cluster.head(*own, wait=False)}
    running |= {name: cluster.join(name, *lent) for name in ("a", "b")}
    running["head"].wait_for_log("info serving ")
    names = list(machines(running["head"]))
    for _ in range(int(os.environ.get("BATON_RESTARTS", 8))):
        stopped = dice.sample(sorted(running), dice.randint(1, 3))
        for name in stopped:
            running[name].kill(dice.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
            running[name].process.wait(60)
        for name in dice.sample(stopped, len(stopped)):
            time.sleep(dice.random() / 5)
            is_head = name == "head"
            running[name] = (
                cluster.head(*own, wait=False)
                if is_head
                else cluster.worker(name, "--rejoin", *lent)
            )
        running["head"].wait_for_log("info serving ")
        assert running["head"].text(**REQUEST) == expected
        assert stages(running["head"]) == [*names, "head"]


def test_a_removed_machine_stops_and_forgets_even_if_it_was_away(cluster, expected, tmp_path):
    head = cluster.head("--allow-invite")
    workers = [cluster.join("here"), cluster.join("away")]
    here, away = machines(head)
    wait_for_ring(head, here, away)
    assert not any(stage["relayed"] for stage in head.cluster()["stages"])
    workers[1].kill()
    wait_until(lambda: machines(head) == {here: True, away: False})
    stream = Stream(head, REQUEST)
    for name in here, away:
        assert head.http.delete(f"/v1/machines/{name}").status_code == 200
    assert head.http.delete(f"/v1/machines/{away}").status_code == 404
    assert stream.outcome() == expected
    workers[1] = cluster.worker("away", "--rejoin")
    for worker in workers:
        worker.killed = True
        assert worker.process.wait(60) == 0 and "has removed this machine" in worker.log
    assert not list(tmp_path.glob("*/joined/v1/head.json"))
    wait_until(lambda: head.cluster()["workers"] == [] and stages(head) == ["head"])

    cluster.worker("here", "--join", head.post("/v1/machines")["token"])
    wait_for_ring(head, here)


def test_several_models_use_the_machines_that_join(cluster, expected, tmp_path):
    (tmp_path / "baton.toml").write_text(f"[models.one]\nmodel = {json.dumps(str(zoo('llama')))}\n")
    head = cluster.head("--config", tmp_path / "baton.toml", "--split", 6, model=MODEL[2:])
    assert head.http.post("/v1/machines").status_code == 403
    cluster.join("worker")
    assert head.text(model="one", **REQUEST) == expected
    assert stages(head) == [*machines(head), "head"]


def test_workers_that_start_at_once_on_one_machine_each_find_a_port(cluster):
    head = cluster.head()
    workers = [cluster.join(name) for name in "abcd"]
    for _ in range(4):
        for worker in workers:
            worker.kill()
            worker.process.wait()
        workers = [cluster.worker(name, "--rejoin") for name in "abcd"]
        for worker in workers:
            worker.wait_for_log("connected to the head")
    assert list(machines(head).values()) == [True] * 4
