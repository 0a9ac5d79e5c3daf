"""A head on one llama.cpp and a worker on another. OTHER_BUILD names the other's build folder."""

import os
from pathlib import Path

import pytest
from harness import Server, Worker, llama_build, refusal, zoo

OTHER = Path(os.environ.get("OTHER_BUILD", ""), "baton")
pytestmark = pytest.mark.skipif("OTHER_BUILD" not in os.environ, reason="OTHER_BUILD is not set")


@pytest.mark.parametrize("name", ["llama", "llama+experts", "gpt-oss"])
def test_a_worker_of_another_build_serves_layers_whose_graph_is_the_same(name):
    model = ["-m", zoo(name), "-c", 256]
    with Server(*model) as whole:
        expected = whole.fingerprint()
    with Worker(program=OTHER) as worker, Server(*model, "--workers", worker.address) as head:
        assert head.fingerprint() == expected
        assert "holding layers" in worker.log


def test_one_whose_graph_differs_is_refused_with_both_builds_before_anything_is_sent(tmp_path):
    builds = [llama_build(), llama_build(OTHER)]
    if "b9222" not in builds:
        pytest.skip("only b9222 leaves out this model's attention biases")
    with Worker("--cache-dir", tmp_path, program=OTHER) as worker:
        message = refusal("serve", "--port", 0, "-m", zoo("qwen35"), "--workers", worker.address)
    assert all(word in message for word in [worker.address, *builds])
    assert not list(tmp_path.glob("layers/*/*"))
