"""Layers on GPUs: their results, their memory, and the flags that place them."""

import re
import subprocess
from collections import Counter

import pytest
from gpus import CACHE, gpu, only_lavapipe
from harness import BATON, Server, Worker, known, make_model, refusal, weighs_memory, zoo

SMALL = ["-c", 256, "-np", 2, "-ub", 32, "-t", 1, "--speculate", "off"]
UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
# For more than eight rows, lavapipe gets the product with the zoo's two-row router wrong. It does
# in llama-server too.
SOUND_ROUTER = ["-ot", "ffn_gate_inp=CPU"]


@pytest.fixture(scope="module")
def experts(tmp_path_factory):
    path = tmp_path_factory.mktemp("experts") / "model.gguf"
    return make_model("qwen3moe", path, "--set", "expert_used_count=2")


def logprobs(head, prompt="the quick fox"):
    reply = head.complete(prompt=prompt, max_tokens=1, logprobs=5, temperature=0, ignore_eos=True)
    return reply["choices"][0]["logprobs"]["top_logprobs"][0]


def layers_on_gpu(process, name="(?!CPU)"):
    """What llama.cpp says that it did."""
    return set(map(int, re.findall(rf"layer +(\d+) assigned to device {name}", process.log)))


def allocated(process):
    """The bytes that ggml's Vulkan back end says it holds on each device."""
    held = {}
    pattern = r"(Vulkan\d): ([+-])([\d.]+) (\w+) device at (\w+)"
    for device, sign, size, unit, place in re.findall(pattern, process.log):
        held[device, place] = float(size) * UNITS[unit] * (sign == "+")
    totals = Counter()
    for (device, _), size in held.items():
        totals[device] += size
    return totals


@pytest.mark.parametrize("name", ["qwen35", "gemma4", "kimi-k3", "glm-dsa"])
def test_a_split_on_a_gpu_agrees_with_the_whole_model_on_the_cpu(name):
    flags = ["-m", known(name), *SMALL, "--chunk", 4, *(CACHE if name != "glm-dsa" else [])]
    with Server(*flags, "-ngl", 0) as head:
        expected = logprobs(head)
    # Each cut has a GPU on one side or on both.
    with Worker("-ngl", 2, env=gpu()) as first, Worker("-v", env=gpu()) as second:
        flags += ["--workers", f"{first.address},{second.address}", "--split", "4,7", "-ngl", 2]
        with Server(*flags, env=gpu()) as head:
            found = logprobs(head)
        assert found == pytest.approx(expected, abs=0.05) and layers_on_gpu(second) == {4, 5, 6}


def test_experts_spill_from_a_gpu_to_ram_unless_flags_say_otherwise(experts):
    flags = ["-m", experts, *SMALL]
    with Server(*flags, "-ngl", 0) as head:
        expected = logprobs(head, "the quick brown fox")
    flags += ["--split", 6, "--chunk", 4, "-v"]
    for own, on_gpu, spills in [
        (["--gpu-memory", "16M"], 6, range(1, 6)),
        (["-ngl", 2, "--cpu-moe"], 2, [6]),
    ]:
        with (
            Worker(*own, "-v", env=gpu()) as worker,
            Server(*flags, "--workers", worker.address, "--n-cpu-moe", 1, env=gpu()) as head,
        ):
            assert logprobs(head, "the quick brown fox") == pytest.approx(expected, abs=0.01)
            assert layers_on_gpu(worker) == set(range(6 - on_gpu, 6))
            assert (
                worker.log.count("ffn_up_exps.weight (0 MiB f32) buffer type overridden") in spills
            )
            # The last is the output layer.
            assert layers_on_gpu(head) == set(range(6, 13))
            assert head.log.count("ffn_up_exps.weight (0 MiB f32) buffer type overridden") == 1


def test_with_experts_in_ram_prompts_use_the_gpu_and_give_the_cpus_text(experts, tmp_path):
    model = tmp_path / "model.gguf"
    quantize = ["llama-quantize", "--tensor-type", "exps=q4_0", experts, model, "q8_0"]
    subprocess.run(quantize, check=True, capture_output=True)
    flags = ["-m", model, *SMALL, *CACHE, "--chunk", 32]
    # No token of this reply is near a tie, which rounding could decide.
    request = {"prompt": list(range(15, 85)), "max_tokens": 4, "temperature": 0, "ignore_eos": True}
    with Server(*flags, "-ngl", 0) as head:
        expected = head.text(**request)
    own = ["--cpu-moe", *SOUND_ROUTER, "-v"]
    with (
        Worker(*own, "--op-offload", env=gpu()) as worker,
        Server(*flags, *own, "--workers", worker.address, "--split", 6, env=gpu()) as head,
    ):
        assert head.text(**request) == expected
        # The worker was told to use its GPU, and the head has found out whether to.
        assert re.search(r"for 32 rows, experts in RAM take \S+ ms on the GPU$", worker.log, re.M)
        assert re.search(r"for 32 rows, .* on the GPU, and \S+ ms on the CPU", head.log)


@only_lavapipe
@pytest.mark.parametrize(
    ("name", "devices", "flags"),
    [
        ("experts", 1, ["--gpu-memory", "75M"]),
        ("experts", 2, ["--gpu-memory", "80M"]),
        ("llama", 2, ["-ts", "1,3", "-ot", "ffn_up=CPU,ffn_down=Vulkan0", "-ub", 256]),
    ],
)
def test_each_devices_plan_is_what_llama_cpp_allocates(experts, name, devices, flags):
    model = experts if name == "experts" else zoo(name)
    env = gpu(devices) | {"GGML_VK_MEMORY_LOGGER": "1"}
    with Server("-m", model, *SMALL, *CACHE, "-c", 2048, *flags, "-v", env=env) as head:
        logprobs(head, "a")
        planned = {
            device: float(size) * UNITS[unit]
            for size, unit, device in re.findall(r"([\d.]+) (\w+) on (Vulkan\d)", head.log)
        }
        assert len(planned) == devices and planned == pytest.approx(allocated(head), rel=0.15)
        if name == "experts":
            assert "--n-cpu-moe 0" not in head.log
        if "-ts" in flags:
            assert layers_on_gpu(head, "Vulkan0") == {0, 1, 2}


@only_lavapipe
def test_devices_are_chosen_by_name_and_local_workers_get_one_each():
    flags = ["-m", zoo("llama"), *SMALL, *CACHE]
    assert "only be Vulkan0 or Vulkan1" in refusal("serve", *flags, "-dev", "CUDA0", env=gpu(2))
    assert "only be Vulkan0" in refusal("serve", *flags, "-ot", "exps=Vulkan1", env=gpu())
    assert "no regular expression" in refusal("serve", *flags, "-ot", "(=CPU")
    for own, expected in [
        (["-dev", "Vulkan1"], [["Vulkan1"]]),
        (["-dev", "none"], [[]]),
        (["--local-workers", 1, "--split", 6], [["Vulkan0"], ["Vulkan1"]]),
    ]:
        with Server(*flags, *own, env=gpu(2)) as head:
            devices = [stage["device"] for stage in head.cluster()["stages"]]
            assert [re.findall(r"Vulkan\d", text) for text in devices] == expected


@only_lavapipe
@weighs_memory
@pytest.mark.parametrize("has_gpu", [False, True])
def test_a_stage_that_cannot_allocate_its_share_is_planned_again_with_less(tmp_path, has_gpu):
    """The worker offers 3 GB, and the system gives it less than one."""
    model = make_model("llama", tmp_path / "model.gguf", "--set", "context_length=131072")
    flags = ["-m", model, "-np", 2, "-ub", 4, "-t", 1, "-ngl", 0, *CACHE]
    with Server(*flags, "-c", 256) as head:
        expected = logprobs(head)
    limited = tmp_path / "limited"
    limited.write_text(f'#!/bin/sh\nulimit -d 900000\nexec "{BATON}" "$@"\n')
    limited.chmod(0o700)
    env = gpu() | {"GGML_VK_FORCE_MAX_BUFFER_SIZE": "30000000"}
    own = ["--gpu-memory", "3G"] if has_gpu else ["-ngl", 0]
    with (
        Worker("--memory", "3G", *own, program=limited, env=env) as worker,
        Server(*flags, "--workers", worker.address, "--split", 11, "--worker-wait", 5) as head,
    ):
        assert f"the worker {worker.address} cannot hold its share" in head.log
        assert ("on Vulkan0" in head.log) == has_gpu
        assert logprobs(head) == pytest.approx(expected, abs=0.01)
