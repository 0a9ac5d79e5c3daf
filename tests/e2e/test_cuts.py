"""Every cut is exact or refused. `./run sweep` shows that for the whole zoo; this is a sample."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ROOT, Server, baton, llama_build, make_model, refusal, zoo

sys.path.append(str(ROOT / "tests" / "zoo"))
from sweep import sweep


@pytest.mark.parametrize(
    "name",
    [
        *("apertus", "bloom", "deepseek2", "ernie4_5-moe", "gpt-oss", "jamba", "llama4"),
        *("mimo2", "minicpm", "nemotron_h", "olmo2", "phi2", "plamo3", "qwen3vl", "smollm3"),
        *("kimi-linear", "plamo2", "smallthinker"),
    ],
)
def test_a_layout_splits_exactly_in_two_and_three(name):
    result = sweep(name)
    assert not result.faults and len(result.splits(2)) == 11 and len(result.splits(3)) == 10


def test_a_model_that_libllama_cannot_batch_answers_several_prompts_as_each_alone(tmp_path):
    prompts = [list(range(start, start + 30)) for start in (10, 50, 90, 130)]
    body = {"max_tokens": 6, "temperature": 0, "logprobs": 1, "ignore_eos": True}
    with Server("-m", make_model("plamo2", tmp_path / "a.gguf"), "-c", 1024) as server:
        alone = [server.complete(prompt=one, **body)["choices"][0] for one in prompts]
        together = server.complete(prompt=prompts, cache_prompt=False, **body)["choices"]
    assert [one["logprobs"] for one in together] == [one["logprobs"] for one in alone]


def test_the_models_that_llama_cpp_generates_split_exactly_or_are_refused(tmp_path):
    if not shutil.which("test-llama-archs"):
        pytest.skip(f"llama.cpp {llama_build()} comes without test-llama-archs")
    subprocess.run(["test-llama-archs", "-s", "1", "-o", tmp_path], check=True, capture_output=True)
    models = sorted(tmp_path.glob("*.gguf"))
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda model: baton("verify", "-m", model, "-t", 1), models)
    exact = set()
    for model, result in zip(models, results, strict=True):
        if "bit for bit" in result.stdout:
            exact.add(model.stem)
        else:
            assert result.returncode == 2, f"{model.stem}: {result.stderr}"
    assert len(exact) >= 115
    wanted = ["deepseek4", "qwen4exp", "glm5-next", "glm-dsa", "kimi-k3", "hy_v4", "minimax-m3"]
    assert {f"{name}-moe" for name in wanted} <= exact


# A hybrid, and a model whose attention scale follows its depth.
@pytest.mark.parametrize("name", ["qwen35", "gemma3+27b"])
def test_the_planners_split_writes_what_the_whole_model_does(name):
    with Server("-m", zoo(name), "-c", 256) as whole:
        expected = whole.fingerprint()
    with Server("-m", zoo(name), "-c", 256, "--local-workers", 2) as split:
        assert len(split.cluster()["stages"]) == 3
        assert split.fingerprint() == expected


def test_a_cut_between_layers_that_share_a_cache_is_refused_at_load():
    flags = ["-m", zoo("gemma4"), "--local-workers", 1, "--port", 0]
    message = refusal("serve", *flags, "--split", 13)
    assert "share a KV cache" in message and message.endswith("--split 10")


def test_a_model_with_no_legal_cut_runs_whole(tmp_path):
    model = make_model("gemma4+shared", tmp_path / "model.gguf")
    assert "share a KV cache" in refusal("verify", "-m", model, "--split", 2)
    with Server("-m", model, "-c", 256, "--local-workers", 1) as server:
        assert "is left out" in server.log
        assert [stage["layers"] for stage in server.cluster()["stages"]] == [[0, 4]]
        assert server.complete(prompt="a", max_tokens=1)["usage"]["completion_tokens"] == 1


def test_verify_succeeds_only_if_the_logits_agree(tmp_path):
    result = baton("verify", "-m", zoo("gemma3"), "--split", "4,8", "--tokens", 150)
    assert result.returncode == 0 and "Split at 4,8, all 3584 logits equal" in result.stdout
    assert "Split at 6," in baton("verify", "-m", zoo("llama")).stdout
    assert "nearest legal" in refusal("verify", "-m", zoo("gemma4"), "--split", 15)
    broken = tmp_path / "broken.gguf"
    broken.write_bytes(zoo("llama").read_bytes()[:-4096] + b"\xff" * 4096)
    assert "not numbers" in refusal("verify", "-m", broken)
