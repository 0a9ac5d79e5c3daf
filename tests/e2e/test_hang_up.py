"""A client that hangs up stops its work and frees its memory, in any phase."""

import pytest
from harness import Server, wait_until, zoo

CHUNK = 16
CONTEXT = 8192
ENDLESS = {"prompt": "a", "ignore_eos": True}
# The server looks at the socket every 20 ms, in which this tiny model gets through a few steps.
SLACK_STEPS = 40

pytestmark = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def server():
    flags = ["--local-workers", 1, "-np", 1, "-ub", CHUNK, "-c", CONTEXT]
    with Server("-m", zoo("llama"), *flags) as running:
        yield running


def computed(server):
    return server.cluster()["tokens_computed"]


def tokens_after_hanging_up(server, connection):
    """Hangs up mid-way, and returns how many tokens were computed after that."""
    start = computed(server)
    wait_until(lambda: computed(server) > start + 2 * CHUNK)
    connection.close()
    at_close = computed(server)
    server.wait_for_requests(0)
    assert server.cluster()["kv_tokens"]["used"] == 0
    return computed(server) - at_close


def test_in_prefill(server, stream):
    connection = server.send(prompt=[9 + stream] * 8000, max_tokens=1, stream=stream)
    assert tokens_after_hanging_up(server, connection) <= SLACK_STEPS * CHUNK


def test_in_decode(server, stream):
    connection = server.send(**ENDLESS, stream=stream)
    assert tokens_after_hanging_up(server, connection) <= SLACK_STEPS


def test_while_queued(server, stream):
    running = server.send(**ENDLESS)
    server.wait_for_requests(1)
    with server.send(prompt=[9] * 4000, stream=stream):
        server.wait_for_requests(1, 1)
    server.wait_for_requests(1, 0)
    assert tokens_after_hanging_up(server, running) <= SLACK_STEPS


def test_every_stage_has_its_cells_back(stream):
    # A cell left behind on any stage would leave no room for a prompt that fills the pool.
    with Server("-m", zoo("llama"), "--local-workers", 2, "-c", 1024, "-np", 4) as server:
        connections = [server.send(**ENDLESS, stream=stream) for _ in range(3)]
        wait_until(lambda: computed(server) > 60)
        for connection in connections:
            connection.close()
        server.wait_for_requests(0)
        assert server.complete(prompt=[9] * 1024)["usage"]["prompt_tokens"] == 1024
