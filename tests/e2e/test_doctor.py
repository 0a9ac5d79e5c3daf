"""`baton doctor`."""

import json

from faults import MODEL, Tunnel
from gpus import CACHE, gpu
from harness import Server, Worker, baton, free_port
from joining import Cluster


def examine(*flags, env=None):
    """The findings by their subjects. The status must say whether any is a problem."""
    result = baton("doctor", "--json", "-t", 1, *flags, env=env)
    report = json.loads(result.stdout)
    is_well = all(one["verdict"] != "problem" for one in report["findings"])
    assert (result.returncode, report["ok"]) == (0 if is_well else 1, is_well)
    return {one["subject"]: one for one in report["findings"]}


def problems(findings):
    return {name: one["summary"] for name, one in findings.items() if one["verdict"] == "problem"}


def test_a_sound_cluster_is_well_even_while_it_serves():
    with Worker() as first, Worker() as second:
        flags = ["--workers", f"{first.address},{second.address}", "-ngl", 0]
        with Server(*MODEL, *flags) as head:
            findings = examine(*flags)
            assert head.cluster()["epoch"] == 1
    assert not problems(findings) and findings["RAM"]["figures"]["budget_bytes"] > 0
    assert 0 < findings["CPU, split with experts"]["figures"]["drift"] < 0.05
    assert findings["CPU, speed"]["figures"]["bytes_per_second"] > 0
    for start, end in ("here", first), (first.address, second), (second.address, first):
        link = findings[f"From {start} to {end.address}"]["figures"]
        assert link["sent_bytes_per_second"] > 0 and link["received_bytes_per_second"] > 0


def test_each_fault_is_named_with_what_to_do(tmp_path):
    baton("key", tmp_path / "key")
    (tmp_path / "file").touch()
    absent = f"127.0.0.1:{free_port()}"
    with (
        Worker("--cluster-key", tmp_path / "key") as keyed,
        Worker() as plain,
        Tunnel(plain) as way,
    ):
        way.alter = lambda data: data[::-1]
        flags = ["--workers", f"{absent},{keyed.address},{way.address}", "-ngl", 0]
        findings = examine(*flags, "--memory", "9T", "--cache-dir", tmp_path / "file")
    found = problems(findings)
    assert set(found) == {"RAM", "Cache", absent, keyed.address, way.address}
    assert "it has a cluster key" in found[keyed.address]
    assert all(findings[name]["remedy"] for name in found)
    assert f"`baton worker --listen {absent}`" in findings[absent]["remedy"]


def test_a_machine_that_has_joined_checks_its_link_to_the_head(tmp_path):
    flags = ["--cache-dir", tmp_path / "worker", "-ngl", 0]
    with Cluster(tmp_path) as cluster:
        cluster.head()
        cluster.join("worker")
        report = baton("doctor", *flags).stdout
        assert f"From here to the head at {cluster.address}: " in report and "All is well" in report
        assert "PRIVATE" not in report
    assert "cannot reach the head" in problems(examine(*flags))["The head"]


def test_each_gpu_runs_the_models_and_is_timed():
    findings = examine(*CACHE, env=gpu())
    assert not problems(findings)
    name = next(name.split(",")[0] for name in findings if name.endswith("experts in RAM"))
    assert findings[name]["figures"]["budget_bytes"] > 0
    assert findings[f"{name}, speed"]["figures"]["products_per_second"] > 0
