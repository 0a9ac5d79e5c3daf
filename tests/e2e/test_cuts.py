"""Every cut is exact or refused. `./run sweep` shows that for the whole zoo; this is a sample."""

import sys

import pytest
from harness import ROOT, Server, baton, make_model, refusal, zoo

sys.path.append(str(ROOT / "tests" / "zoo"))
from sweep import sweep


@pytest.mark.parametrize(
    "name",
    [
        *("apertus", "bloom", "deepseek2", "ernie4_5-moe", "gpt-oss", "jamba", "llama4"),
        *("mimo2", "minicpm", "nemotron_h", "olmo2", "phi2", "plamo3", "qwen3vl", "smollm3"),
    ],
)
def test_a_layout_splits_exactly_in_two_and_three(name):
    result = sweep(name)
    assert not result.faults and result.splits(2) and result.splits(3)
    assert len(result.splits(2)) + len(result.refused) == 11


def test_layers_that_add_deepstack_inputs_stay_together():
    result = sweep("qwen3vl", "--set", "n_deepstack_layers=3")
    assert not result.faults and list(result.refused) == [1, 2]


# Case 6, and a model whose attention scale follows its depth.
@pytest.mark.parametrize("name", ["qwen35", "gemma3+27b"])
def test_the_planners_split_writes_what_the_whole_model_does(name):
    with Server("-m", zoo(name), "-c", 256) as whole:
        expected = whole.fingerprint()
    with Server("-m", zoo(name), "-c", 256, "--local-workers", 2) as split:
        assert len(split.cluster()["stages"]) == 3
        assert split.fingerprint() == expected


def test_a_cut_inside_a_hybrids_pattern_is_refused_at_load():
    message = refusal("serve", "-m", zoo("qwen35"), "--local-workers", 1, "--split", 5, "--port", 0)
    assert "layers [5, 12)" in message and "--split 4 or --split 6" in message


def test_a_model_with_no_legal_cut_runs_whole(tmp_path):
    model = make_model("gemma3n", tmp_path / "model.gguf")
    assert "more than one tensor" in refusal("verify", "-m", model, "--split", 10)
    with Server("-m", model, "-c", 256, "--local-workers", 1) as server:
        assert "is left out" in server.log
        assert [stage["layers"] for stage in server.cluster()["stages"]] == [[0, 22]]
        assert server.complete(prompt="a", max_tokens=1)["usage"]["completion_tokens"] == 1


def test_verify_succeeds_only_if_the_logits_agree(tmp_path):
    result = baton("verify", "-m", zoo("gemma3"), "--split", "4,8", "--tokens", 150)
    assert result.returncode == 0 and "Split at 4,8, all 3584 logits equal" in result.stdout
    assert "Split at 6," in baton("verify", "-m", zoo("llama")).stdout
    assert "nearest legal" in refusal("verify", "-m", zoo("gemma3"), "--split", 5)
    broken = tmp_path / "broken.gguf"
    broken.write_bytes(zoo("llama").read_bytes()[:-4096] + b"\xff" * 4096)
    assert "not numbers" in refusal("verify", "-m", broken)
