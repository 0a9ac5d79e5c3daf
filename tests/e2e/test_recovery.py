"""Workers and heads that die, freeze, stop and come back, on loopback."""

import re
import signal
import socket
from contextlib import ExitStack

import psutil
import pytest
from faults import MODEL, Stream, Tunnel, budgets, request, stages, undisturbed, wait_for_ring
from harness import (
    BATON,
    Process,
    Server,
    Worker,
    free_port,
    make_model,
    refusal,
    wait_until,
    weighs_memory,
)

REQUESTS = [request(0), request(1)]
# So that a stream lasts long enough to be disturbed.
SLOW = [*MODEL, "--link-delay-ms", 4, "--speculate", "off"]


@pytest.fixture(scope="module")
def expected():
    return undisturbed(REQUESTS)


def start_streams(server):
    streams = [Stream(server, body) for body in REQUESTS]
    streams[0].wait_for_parts(3)
    return streams


def outcomes(streams):
    return [stream.outcome() for stream in streams]


def received(server):
    return {stage["address"]: stage["bytes_received"] for stage in server.cluster()["stages"]}


def test_a_split_is_given_up_with_a_worker_and_followed_again_when_it_returns(expected, tmp_path):
    port, cache = free_port(), ("--cache-dir", tmp_path / "first")
    with Worker(*cache, port=port) as first, Worker("--cache-dir", tmp_path / "second") as second:
        flags = ["--workers", f"{first.address},{second.address}", "--split", "2,7"]
        with Server(*SLOW, *flags) as server:
            layer = received(server)[first.address] / 2
            streams = start_streams(server)
            first.kill()
            assert outcomes(streams) == expected
            cluster = server.cluster()
            assert [stage["layers"] for stage in cluster["stages"]] == [[0, 6], [6, 12]]
            assert [worker["state"] for worker in cluster["workers"]] == ["serving", "missing"]
            # It had five layers, and lacked two.
            assert received(server)[second.address] / layer == pytest.approx(7, rel=0.01)

            before = received(server)[second.address]
            with Worker(*cache, port=port):
                wait_for_ring(server, first.address, second.address)
                assert [s["layers"][1] for s in server.cluster()["stages"]] == [2, 7, 12]
                assert list(received(server).values()) == [2 * layer, before, 0]


def test_a_worker_that_returns_waits_until_the_ring_is_idle():
    port = free_port()
    with Worker(port=port) as worker, Server(*SLOW, "--workers", worker.address) as server:
        with server.send(prompt="a", ignore_eos=True, max_tokens=8000):
            server.wait_for_requests(1)
            worker.kill()
            wait_for_ring(server)
            again = Worker(port=port)
            wait_until(lambda: server.cluster()["workers"][0]["state"] == "spare")
            computed = server.cluster()["tokens_computed"]
            wait_until(lambda: server.cluster()["tokens_computed"] > computed + 100)
            assert server.cluster()["epoch"] == 2
        with again:
            wait_for_ring(server, worker.address)


def test_requests_wait_for_a_worker_that_is_needed_but_not_for_ever(expected):
    port, (lent, own) = free_port(), budgets(8, 8)
    with (
        Worker(*lent, port=port) as worker,
        Server(*SLOW, *own, "--workers", worker.address, "--recovery-wait", 2) as server,
    ):
        missing = f"the worker {worker.address} is missing"
        streams = start_streams(server)
        worker.kill()
        wait_until(lambda: missing in server.http.get("/health").text)
        with Worker(*lent, port=port) as again:
            assert outcomes(streams) == expected
            streams = start_streams(server)
            again.kill()

        reply = server.http.post("/v1/completions", json=REQUESTS[0])
        assert reply.status_code == 503 and missing in reply.text
        assert all(missing in outcome for outcome in outcomes(streams))
        assert server.http.get("/health").status_code == 503
        assert [s["state"] for s in server.cluster()["stages"]] == ["lost", "stopped"]
        with Worker("--memory", "20M", port=port):
            wait_until(lambda: "more memory is needed" in server.http.get("/health").text)
            assert "lost the worker" not in server.http.get("/health").text
        with Worker(*lent, port=port):
            wait_until(lambda: server.http.get("/health").status_code == 200)
            assert server.text(**REQUESTS[0]) == expected[0]


@pytest.mark.parametrize("victim", [0, 1])
def test_links_that_break_for_a_moment_cost_no_replay(expected, victim):
    with (
        Worker() as first,
        Worker() as second,
        Tunnel(first) as one,
        Tunnel(second) as two,
        Server(*SLOW, "--workers", f"{one.address},{two.address}", "--split", "4,8") as server,
    ):
        streams = start_streams(server)
        for count in 1, 2, 3:
            (one, two)[victim].cut()
            wait_until(lambda n=count: server.metrics()["baton_links_mended_total"] >= n)
            streams[0].wait_for_parts(len(streams[0].parts) + 2)
        assert outcomes(streams) == expected
        assert server.cluster()["epoch"] == 1
        # No token was computed twice, and the last not at all.
        assert server.cluster()["tokens_computed"] == 2 * (40 + 60 - 1)


def test_requests_outlive_a_worker_that_fails_a_step(expected):
    with (
        Worker() as worker,
        Tunnel(worker) as tunnel,
        Server(*MODEL, "--workers", tunnel.address, "--split", 6, "--chunk", 32) as server,
    ):
        # The positions of a prompt's first rows, which then skip one.
        tunnel.alter = lambda data: data.replace(bytes(range(8)), bytes([*range(7), 9]))
        assert server.text(**REQUESTS[0]) == expected[0]
        assert re.search(f"lost the worker {tunnel.address}: .*position", server.log), server.log
        assert stages(server) == ["head"]


def test_a_slow_step_is_not_silence(tmp_path):
    model = make_model(
        "llama", tmp_path / "deep.gguf", "--layers", 60, "--set", "context_length=4096"
    )
    with Worker("--kernels", "off", "--cache-size", 0) as worker:
        flags = ["--workers", worker.address, "--split", 59, "--stage-timeout", 0.5]
        with Server("-m", model, *flags, "-c", 4096, "-ub", 4000, "--chunk", 4000) as server:

            def seconds_for(rows):
                before = server.cluster()["stages"][0]["busy_seconds"]
                server.complete(prompt=[9] * rows, max_tokens=1, cache_prompt=False)
                return server.cluster()["stages"][0]["busy_seconds"] - before

            assert any(seconds_for(rows) > 1 for rows in (500, 1000, 2000, 4000))
            assert server.cluster()["epoch"] == 1
            assert server.metrics()["baton_links_mended_total"] == 0


def test_the_head_takes_the_layers_of_a_local_worker_and_starts_it_again(expected):
    with Server(*SLOW, "--local-workers", 1) as server:
        (address, _), streams = stages(server), start_streams(server)
        psutil.Process(server.process.pid).children()[0].kill()
        assert outcomes(streams) == expected
        wait_for_ring(server, address)
        assert server.cluster()["epoch"] > 1


def test_a_worker_that_is_told_to_stop_sees_its_requests_out(expected):
    with Worker() as worker, Server(*SLOW, "--workers", worker.address) as server:
        streams = start_streams(server)
        worker.kill(signal.SIGTERM)
        assert outcomes(streams) == expected
        assert worker.process.wait(20) == 0
        assert server.cluster()["tokens_computed"] == 2 * (40 + 60 - 1)
        wait_for_ring(server)


def test_requests_outlive_a_worker_whose_drain_runs_out(expected):
    with (
        Worker("--drain-timeout", 0) as worker,
        Server(*SLOW, "--workers", worker.address) as server,
    ):
        streams = start_streams(server)
        worker.kill(signal.SIGTERM)
        assert worker.process.wait(20) == 0
        assert outcomes(streams) == expected


def test_a_head_that_is_told_to_stop_finishes_its_requests_and_takes_no_more(expected):
    with Worker() as worker, Server(*SLOW, "--workers", worker.address) as server:
        streams = start_streams(server)
        server.kill(signal.SIGTERM)
        wait_until(lambda: server.http.get("/health").status_code == 503)
        assert "shutting down" in server.http.post("/v1/completions", json=REQUESTS[0]).text
        assert outcomes(streams) == expected
        assert server.process.wait(20) == 0
        worker.wait_for_log("the head has gone")


def test_a_drain_waits_for_the_choices_that_have_not_begun():
    with Server(*SLOW, "--local-workers", 1) as server:
        body = {"prompt": "a", "max_tokens": 8, "ignore_eos": True, "n": 40, "stream": True}
        with server.http.stream("POST", "/v1/completions", json=body) as reply:
            server.kill(signal.SIGTERM)
            assert reply.read().count(b'"finish_reason":"length"') == 40
        assert server.process.wait(20) == 0


def test_a_head_whose_drain_runs_out_tells_its_clients():
    with Server(*SLOW, "--local-workers", 1, "--drain-timeout", 0.1) as server:
        stream = Stream(server, request(0, tokens=2000))
        stream.wait_for_parts(1)
        server.kill(signal.SIGTERM)
        assert "shutting down" in stream.outcome()
        assert server.process.wait(20) == 0


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
@weighs_memory
def test_a_worker_whose_head_vanishes_frees_its_memory(how):
    with (
        Worker("--grace", 0.5) as worker,
        Server(*MODEL, "--workers", worker.address, "--split", 10) as server,
    ):
        memory = psutil.Process(worker.process.pid).memory_info
        held = memory().rss
        server.kill(how)
        worker.wait_for_log("the head has not come back")
        assert memory().rss < held - 80e6


def test_a_worker_under_two_names_is_refused():
    with Worker() as worker:
        names = f"{worker.address},{worker.address.replace('127.0.0.1', 'localhost')}"
        assert "listed twice" in refusal("serve", *MODEL, "--port", 0, "--workers", names)


def test_a_request_that_is_lost_with_eight_rings_in_a_row_is_given_up():
    (lent, own), port = budgets(9, 5), free_port()
    ring = [*own, "--workers", f"127.0.0.1:{port}", "--split", 8, "--link-delay-ms", 3000]
    with ExitStack() as stack:
        worker = stack.enter_context(Worker(*lent, port=port))
        server = stack.enter_context(Server(*MODEL, *ring))
        stream = Stream(server, request(0))
        for epoch in range(1, 9):
            wait_until(lambda now=epoch: server.cluster()["epoch"] == now)
            server.wait_for_requests(1)
            worker.kill()
            worker.process.wait()
            worker = stack.enter_context(Worker(*lent, port=port))
        assert "the ring broke 8 times" in stream.outcome()


def test_a_ring_over_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("loopback has no IPv6 address")
    with Process([BATON, "worker", "-t", 1, "--listen", "[::1]:0"]) as worker:
        address = worker.wait_for_log(r"listening on (\S+),")[1]
        with Server(*MODEL, "--workers", address, "--split", 6) as server:
            assert [server.text(**request(0))] == undisturbed([request(0)])
