"""Machines that are really apart, each in a network namespace, with a key."""

import signal

import pytest
from faults import MODEL, Stream, budgets, request, stages, undisturbed, wait_for_ring
from harness import Server, baton, refusal, wait_until
from namespaces import HEAD, NAME, PORT, Network, address

REQUEST = request(1)
SLOW = [*MODEL, "--link-delay-ms", 4, "--speculate", "off", "--stage-timeout", 1]
TWO = ["--workers", f"{address(1)},{address(2)}", "--split", "4,8"]
# What it takes to compute REQUEST once.
ONCE = 40 + 60 - 1


@pytest.fixture(scope="module")
def expected():
    return undisturbed([REQUEST])[0]


@pytest.fixture
def network(expected, tmp_path):
    with Network(tmp_path) as made:
        yield made


def in_mid_stream(head):
    stream = Stream(head, REQUEST)
    stream.wait_for_parts(3)
    return stream


def problem(head):
    health = head.http.get("/health")
    return health.text if health.status_code == 503 else ""


@pytest.mark.parametrize(("how", "victim"), [(signal.SIGKILL, 2), (signal.SIGSTOP, 1)])
def test_a_stream_goes_on_without_a_worker_that_is_killed_or_frozen(network, expected, how, victim):
    workers = {machine: network.worker(machine) for machine in (1, 2)}
    head = network.head(*SLOW, *TWO)
    stream = in_mid_stream(head)
    workers[victim].kill(how)
    assert stream.outcome() == expected
    assert f"lost the worker {address(victim)}" in head.log
    assert stages(head) == [address(3 - victim), "head"] and not problem(head)


def test_a_worker_that_restarts_at_once_appears_once(network, expected):
    first, _ = network.worker(1), network.worker(2)
    head = network.head(*SLOW, *TWO)
    stream = in_mid_stream(head)
    first.kill()
    first.process.wait()
    network.worker(1)
    assert stream.outcome() == expected
    wait_for_ring(head, address(1), address(2))
    known = [(worker["address"], worker["state"]) for worker in head.cluster()["workers"]]
    assert known == [(address(1), "serving"), (address(2), "serving")]


def test_a_stage_that_does_not_attach_is_named_and_requests_do_not_hang(network, expected):
    network.worker(1), network.worker(2)
    network.cut(HEAD, 2)
    head = network.head(*SLOW, *TWO, wait=False)
    head.wait_for_log(f"Waiting for the worker {address(2)}")
    wait_until(lambda: address(2) in problem(head))
    reply = head.http.post("/v1/completions", json=REQUEST)
    assert reply.status_code == 503 and address(2) in reply.text
    network.heal()
    head.wait_for_log("info serving")
    assert head.text(**REQUEST) == expected


def test_strangers_are_turned_away_and_the_head_is_still_served(network, expected, tmp_path):
    worker = network.worker(1)
    stranger = ["serve", *MODEL, "--port", 0, "--workers", address(1)]
    assert baton("key", tmp_path / "other").returncode == 0

    def try_strangers():
        assert "it has a cluster key" in refusal(*stranger)
        assert "it has another cluster key" in refusal(
            *stranger, "--cluster-key", tmp_path / "other"
        )

    try_strangers()
    assert "holding" not in worker.log and not (tmp_path / "cache-1").exists()
    head = network.head(*SLOW, "--workers", address(1))
    stream = in_mid_stream(head)
    try_strangers()
    assert stream.outcome() == expected and head.cluster()["tokens_computed"] == ONCE


def test_without_a_key_a_worker_must_be_told_that_it_is_insecure(network, expected):
    message = refusal("worker", "--listen", "0.0.0.0:0")
    assert "--cluster-key" in message and "--insecure" in message
    worker = network.worker(1, "--insecure", key=False)
    assert "this worker is insecure" in worker.log
    assert network.head(*MODEL, "--workers", address(1), key=False).text(**REQUEST) == expected


def test_the_head_relays_between_workers_that_cannot_reach_each_other(network, expected):
    for machine in 1, 2, 3:
        network.worker(machine)
    network.cut(1, 2)
    workers = ",".join(map(address, (1, 2, 3)))
    head = network.head(*SLOW, "--workers", workers, "--split", "3,6,9")
    assert [stage["relayed"] for stage in head.cluster()["stages"]] == [True, False, False, False]
    stream = in_mid_stream(head)
    network.cut(2, 3)
    assert stream.outcome() == expected
    cluster = head.cluster()
    assert [stage["relayed"] for stage in cluster["stages"]] == [True, True, False, False]
    assert (cluster["epoch"], cluster["tokens_computed"]) == (1, ONCE)


def test_the_workers_are_whoever_a_name_stands_for(network, expected):
    lent, own = budgets(5, 3)
    head = network.head(*SLOW, *own, "--workers", f"{NAME}:{PORT}", wait=False)
    head.wait_for_log(f"Waiting for the worker {NAME}.*cannot resolve")
    workers = {machine: network.worker(machine, *lent) for machine in (1, 2, 3)}
    network.listed = [1]
    head.wait_for_log("Waiting for more workers, since the model does not fit")
    network.listed = [2, 1]
    head.wait_for_log("info serving")
    assert stages(head) == [address(1), address(2), "head"]

    # One is replaced at another address, and is needed at once.
    stream = in_mid_stream(head)
    workers[1].kill()
    wait_until(lambda: f"the worker {address(1)} is missing" in problem(head))
    network.listed = [2, 3]
    assert stream.outcome() == expected
    wait_until(lambda: len(head.cluster()["workers"]) == 2)

    network.worker(1, *lent)
    network.listed = [1, 2, 3]
    wait_for_ring(head, address(1), address(2), address(3))
    network.listed = [1, 3]
    wait_for_ring(head, address(1), address(3))
    workers[2].wait_for_log("the head has gone")
    assert head.text(**REQUEST) == expected
    with Server(*MODEL, "--workers", address(2), "--cluster-key", network.key):
        pass
