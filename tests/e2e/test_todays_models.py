"""Models whose cuts carry more than one hidden state, against llama-server."""

import random

import pytest
from faults import Stream, stages
from harness import (
    LlamaServer,
    Server,
    Worker,
    baton,
    byte_token,
    known,
    llama_build,
    make_model,
    plan,
    refusal,
    wait_until,
    zoo,
)

CLIENTS = 8
# Rounding to F16 can change which cells a sparse attention picks.
EXACT_CACHE = ["-ctk", "f32", "-ctv", "f32"]


def requests():
    """They start alike, for longer than DeepSeek V4 takes to compress a block of 128 tokens."""
    dice = random.Random(1)
    shared = [dice.randrange(5, 500) for _ in range(140)]
    # Printable tokens only, since llama-server fails on output that is not UTF-8.
    common = {"temperature": 0, "logit_bias": {str(token): -100 for token in range(261)}}
    own = [[dice.randrange(5, 500) for _ in range(3 + 2 * i)] for i in range(CLIENTS)]
    first = common | {"prompt": shared, "max_tokens": 1}
    return first, [common | {"prompt": shared + tail, "max_tokens": 24} for tail in own]


def up_to_a_near_tie(peer, body):
    """llama-server's tokens, until rounding could pick another: ggml's GELU is a table in F16."""
    reply = peer.post("/v1/completions", **body, cache_prompt=False, logprobs=20)
    tokens = []
    for step in reply["choices"][0]["logprobs"]["content"]:
        best, second, *_ = (top["logprob"] for top in step["top_logprobs"] if top["id"] >= 261)
        if best - second < 0.005:
            break
        tokens.append(step["token"])
    return tokens


@pytest.mark.parametrize(
    "name",
    [
        *("deepseek4", "qwen4exp", "glm5-next", "glm-dsa", "kimi-k3", "hy_v4", "minimax-m3"),
        *("gemma3n", "gemma4", "rwkv7"),
    ],
)
def test_interleaved_requests_with_a_cached_prefix_and_a_killed_worker_get_llama_servers_text(name):
    model = known(name)
    first, bodies = requests()
    # MiniMax M3 needs flash attention, which rounds to F16. Only llama.cpp's own kernel rounds as
    # llama-server does, and only in batches of like size.
    is_rounded = name == "minimax-m3"
    own = ["--kernels", "off"] if is_rounded else []
    theirs = ["-ub", 16] if is_rounded else ["-fa", "off"]
    with LlamaServer("-m", model, "-c", 512, "-np", 1, *EXACT_CACHE, *theirs) as peer:
        texts = [up_to_a_near_tie(peer, body) for body in bodies]
    bodies = [body | {"max_tokens": len(text)} for body, text in zip(bodies, texts, strict=True)]
    expected = ["".join(text) for text in texts]
    assert len(set(expected)) > CLIENTS // 2 and sum(map(len, texts)) > 12 * CLIENTS

    with Worker(*own) as one, Worker(*own) as two:
        # The first cut comes before the last lookup by token, and the second between layers that
        # share a choice of cells.
        flags = ["--workers", f"{one.address},{two.address}", "--split", "1,8"]
        flags += ["-c", 2048, "-np", CLIENTS, "-t", 1, "--link-delay-ms", 5, *EXACT_CACHE]
        with Server("-m", model, *flags, *own, "--chunk", 8) as head:
            head.complete(**first)
            streams = [Stream(head, body) for body in bodies]
            wait_until(lambda: all(stream.parts or not stream.is_alive() for stream in streams))
            assert stages(head) == [one.address, two.address, "head"]
            # Without the cache, the eight prompts alone would be twice that.
            assert head.cluster()["tokens_computed"] < 4 * len(first["prompt"])
            two.kill()
            assert [stream.outcome() for stream in streams] == expected
            assert f"lost the worker {two.address}" in head.log


def test_the_tokens_that_a_model_suppresses_are_never_sampled(tmp_path):
    banned = f"tokenizer.ggml.suppress_tokens=[{byte_token('a')}]"
    model = make_model("quick", tmp_path / "model.gguf", "--set", banned)
    bias = {str(byte_token("a")): 100, str(byte_token("b")): 50}
    with Server("-m", model, "-c", 256) as server:
        assert server.text(prompt="a", max_tokens=4, logit_bias=bias) == "bbbb"


def test_a_model_with_a_cache_for_each_request_runs_few_at_once_and_plans_for_them():
    def planned(*flags):
        return plan("-m", known("minimax-m3"), "--checkpoint-memory", "1M", *flags)

    def cache_bytes(requests):
        sizes = [
            planned("-np", requests, "-c", c)["stages"][0]["memory_bytes"] for c in (4096, 8192)
        ]
        return sizes[1] - sizes[0]

    assert cache_bytes(24) > 2 * cache_bytes(4)
    assert "lower -np" in refusal("plan", "-m", zoo("minimax-m3"), "-np", 200, "-c", 256)
    few, many = planned("--memory", "2G"), planned("--memory", "2G", "-np", 17)
    assert few["context_tokens"] > many["context_tokens"]


def test_such_a_model_can_be_a_draft():
    with Server("-m", zoo("llama"), "-md", known("minimax-m3"), "-c", 512) as server:
        assert server.fingerprint()


@pytest.mark.parametrize("name", ["glm-dsa", "deepseek4", "glm5-next", "minimax-m3", "llama"])
def test_a_llama_cpp_that_leaves_a_sparse_attention_out_is_pointed_out(name):
    log = baton("plan", "-m", known(name), "-c", 256).stderr
    assert ("attend to every token" in log) == ((name, llama_build()) == ("glm-dsa", "b9222"))
