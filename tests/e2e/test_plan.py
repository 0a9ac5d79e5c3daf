"""`baton plan`, and servers that follow it."""

import os
import re

import pytest
from harness import Server, Worker, baton, installed, known, make_model, plan, refusal, zoo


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


@pytest.fixture(scope="module")
def lavapipe():
    """Variables that make Mesa's software Vulkan driver this machine's GPU."""
    (driver,) = installed("mesa-lavapipe").glob("share/vulkan/icd.d/lvp*")
    variables = {"VK_DRIVER_FILES": str(driver), "GGML_VK_VISIBLE_DEVICES": "0"}
    # Optimizing the shaders would take minutes.
    return os.environ | variables | {"GALLIVM_PERF": "nopt"}


def layers_on_gpu(process):
    """What llama.cpp says that it did."""
    return set(map(int, re.findall(r"layer +(\d+) assigned to device Vulkan", process.log)))


@pytest.mark.parametrize("name", ["qwen35", "gemma4", "kimi-k3", "glm-dsa"])
def test_a_split_on_a_gpu_agrees_with_the_whole_model_on_the_cpu(lavapipe, name):
    flags = ["-m", known(name), "-c", 256, "-np", 2, "-ub", 32, "--chunk", 4, "-t", 1]
    if name != "glm-dsa":
        # That turns flash attention off, whose shaders take a minute to compile for each head size.
        flags += ["-ctk", "f32", "-ctv", "f32"]
    request = {"prompt": "the quick fox", "max_tokens": 1, "logprobs": 5, "temperature": 0}
    with Server(*flags, "-ngl", 0) as head:
        (expected,) = head.complete(**request)["choices"][0]["logprobs"]["top_logprobs"]
    # Each cut has a GPU on one side or on both.
    with Worker("-ngl", 2, env=lavapipe) as first, Worker("-v", env=lavapipe) as second:
        flags += ["--workers", f"{first.address},{second.address}", "--split", "4,7", "-ngl", 2]
        with Server(*flags, env=lavapipe) as head:
            (found,) = head.complete(**request)["choices"][0]["logprobs"]["top_logprobs"]
        assert found == pytest.approx(expected, abs=0.05) and layers_on_gpu(second) == {4, 5, 6}


def test_experts_spill_from_a_gpu_to_ram_unless_flags_say_otherwise(lavapipe, tmp_path):
    model = make_model("qwen3moe", tmp_path / "model.gguf", "--set", "expert_used_count=2")
    flags = ["-m", model, "-c", 256, "-ub", 32, "--speculate", "off", "-t", 1]
    request = {"prompt": "the quick brown fox", "max_tokens": 1, "logprobs": 5}
    request |= {"temperature": 0, "ignore_eos": True}

    def logprobs(head):
        return head.complete(**request)["choices"][0]["logprobs"]["top_logprobs"][0]

    with Server(*flags, "-ngl", 0) as head:
        expected = logprobs(head)
    # For more than eight rows, llama.cpp's product with experts is wrong on lavapipe.
    flags += ["--split", 6, "--chunk", 4, "-v"]
    for own, on_gpu, spills in [
        (["--gpu-memory", "16M"], 6, range(1, 6)),
        (["-ngl", 2, "--cpu-moe"], 2, [6]),
    ]:
        with (
            Worker(*own, "-v", env=lavapipe) as worker,
            Server(*flags, "--workers", worker.address, "--n-cpu-moe", 1, env=lavapipe) as head,
        ):
            assert logprobs(head) == pytest.approx(expected, abs=0.01)
            assert layers_on_gpu(worker) == set(range(6 - on_gpu, 6))
            assert (
                worker.log.count("ffn_up_exps.weight (0 MiB f32) buffer type overridden") in spills
            )
            # The last is the output layer.
            assert layers_on_gpu(head) == set(range(6, 13))
            assert head.log.count("ffn_up_exps.weight (0 MiB f32) buffer type overridden") == 1
