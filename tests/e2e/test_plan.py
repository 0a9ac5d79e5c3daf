"""`baton plan`, and servers that follow it."""

from harness import Server, Worker, baton, plan, refusal, zoo


def test_the_plan_keeps_within_each_budget_loads_nothing_and_is_what_is_served(server, tmp_path):
    flags = ["-m", zoo("llama"), "-c", 256, "-ub", 32]
    three = plan(*flags, "--local-workers", 1, "--split", 3)["stages"][0]["memory_bytes"] + 1
    with (
        Worker("--memory", three, "--cache-dir", tmp_path) as small,
        Worker("--memory", "24M") as tiny,
    ):
        flags += ["--workers", f"{small.address},{tiny.address}"]
        planned = plan(*flags)
        stages = [(stage["address"], stage["layers"]) for stage in planned["stages"]]
        assert stages == [(small.address, [0, 3]), ("head", [3, 12])]
        assert any(f"{tiny.address} is left out" in note for note in planned["notes"])
        assert not (tmp_path / "layers").exists()
        with Server(*flags) as head:
            assert [(s["address"], s["layers"]) for s in head.cluster()["stages"]] == stages
            assert head.fingerprint() == server.fingerprint()


def test_the_context_that_a_shortfall_names_does_fit():
    flags = ["-m", zoo("llama"), "--memory", "300M"]
    message = refusal("plan", *flags, "-c", 100_000)
    context = int(message.split("would fit with -c ")[1].split(",")[0])
    assert plan(*flags, "-c", context)["stages"][0]["memory_bytes"] <= 300 << 20
    assert "more memory is needed" in refusal("plan", *flags, "-c", context + 256)


def test_a_worker_behind_a_slow_link_is_pointed_out_and_left_out_for_latency():
    flags = ["-m", zoo("llama"), "--local-workers", 1, "--link-delay-ms", 50]
    table = baton("plan", *flags).stdout
    assert "[0, 6)" in table and "only slows a single client down" in table
    assert plan(*flags)["tokens_per_second"]["one_client"] < 10
    with Server(*flags, "--placement", "latency") as head:
        assert [stage["address"] for stage in head.cluster()["stages"]] == ["head"]
