"""Machines that sleep, lose power or are set up wrongly."""

import signal

import pytest
from faults import MODEL, Stream, budgets, request, wait_for_ring
from harness import Server, Worker, baton, free_port, plan, refusal, wait_until, zoo


def test_the_head_starts_without_a_sleeping_worker_only_if_the_rest_can_hold_the_model():
    (lent, own), ports = budgets(9, 5), (free_port(), free_port())
    with (
        Server(*MODEL, *own, "--workers", f"127.0.0.1:{ports[0]}", wait=False) as too_small,
        Server(*MODEL, "--workers", f"127.0.0.1:{ports[1]}") as server,
    ):
        assert f"starting without the worker 127.0.0.1:{ports[1]}" in server.log
        text = server.fingerprint()
        too_small.wait_for_log("Waiting for the worker .*, since the model does not fit")
        assert too_small.http.get("/health").status_code == 503
        with Worker(*lent, port=ports[0]), Worker(port=ports[1]):
            too_small.wait_for_log("info serving ")
            wait_until(lambda: server.cluster()["workers"][0]["state"] != "missing")
            assert too_small.fingerprint() == server.fingerprint() == text


def test_a_head_waits_for_a_worker_that_its_former_self_still_holds():
    with Worker() as worker:
        flags = [*MODEL, "--workers", worker.address, "--split", 6]
        with Server(*flags) as former:
            former.kill(signal.SIGSTOP)
            with Server(*flags, wait=False) as server:
                server.wait_for_log("Waiting for the worker .* another head")
                former.kill()
                server.wait_for_log("info serving ")


@pytest.fixture
def without_nohup():
    """A child inherits an ignored signal, as when the tests run under nohup."""
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


def test_sighup_drains(without_nohup):
    with Server(*MODEL, "--local-workers", 1) as server:
        stream = Stream(server, request(0, tokens=300))
        stream.wait_for_parts(1)
        server.kill(signal.SIGHUP)
        stream.join()
        assert (stream.error, server.process.wait(60)) == (None, 0)


def test_plan_and_serve_tell_a_request_s_limit_from_the_pool():
    flags = ["-m", zoo("llama+quick"), "-c", 65536]
    with Server(*flags) as server:
        limit = server.http.get("/v1/models").json()["data"][0]["meta"]["n_ctx"]
        words = f"{limit} tokens for each request, and 65536 for all together"
        assert words in server.log and words in baton("plan", *flags).stdout
    planned = plan(*flags)
    assert (planned["request_tokens"], planned["context_tokens"]) == (limit, 65536)


def test_advice_names_the_key_and_print_config_finds_what_serve_would(tmp_path):
    baton("key", tmp_path / "key")
    flags = ["--workers", f"127.0.0.1:{free_port()}", "--cluster-key", tmp_path / "key"]
    assert "--cluster-key FILE`" in refusal("plan", *MODEL, *flags, "--worker-wait", 0.1)
    bad = ["serve", *MODEL, "--port", 0, "-ctk", "q9"]
    assert refusal(*bad, "--print-config") == refusal(*bad)


def test_a_worker_that_keeps_restarting_is_held_back_until_it_stays():
    port = free_port()
    flags = [*MODEL, "--workers", f"127.0.0.1:{port}", "--split", 6]
    with Worker(port=port) as first, Server(*flags) as server:
        first.kill()
        wait_for_ring(server)
        with Worker(port=port) as second:
            wait_for_ring(server, second.address)
            second.kill()
        wait_for_ring(server)
        for _ in range(2):
            with Worker(port=port) as flapping:
                wait_until(lambda: "must stay a while" in server.cluster()["workers"][0]["problem"])
                flapping.kill()
            wait_until(lambda: server.cluster()["workers"][0]["state"] == "missing")
            assert server.cluster()["epoch"] == 4
        with Worker(port=port) as steady:
            wait_for_ring(server, steady.address)
