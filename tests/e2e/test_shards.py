"""GGUF models in several files."""

import shutil

import pytest
from harness import Server, refusal, shards_of


@pytest.fixture
def shards(tmp_path):
    return shards_of("llama", tmp_path / "tiny")


def test_any_shard_gives_the_whole_files_output_split_or_not(server, shards):
    for shard, workers in (shards[0], 2), (shards[-1], 0):
        with Server("-m", shard, "--local-workers", workers, "-c", 256) as sharded:
            assert sharded.fingerprint() == server.fingerprint()
            assert sharded.complete(prompt="a", max_tokens=1)["model"] == "tiny"


def test_a_shard_that_is_renamed_swapped_cut_short_or_missing_is_named(shards):
    renamed = shutil.copy(shards[1], shards[1].with_name("other.gguf"))
    assert "must keep names such as" in refusal("pull", renamed)
    shutil.copy(shards[1], shards[2])
    assert f"{shards[2]}: it is not shard 3" in refusal("pull", shards[0])
    shards[1].write_bytes(shards[1].read_bytes()[:-5000])
    assert f"{shards[1]}: the file is truncated" in refusal("pull", shards[0])
    shards[0].unlink()
    assert f"{shards[0]} is missing" in refusal("pull", shards[2])
