"""A start that cannot work ends with one message that names the cause."""

import socket
import struct

import pytest
from harness import Server, free_port, refusal, zoo


def serve(*flags):
    return refusal("serve", "--port", 0, *flags)


def with_integer(data, key, value):
    at = data.index(key) + len(key) + 4
    return data[:at] + struct.pack("<I", value) + data[at + 4 :]


CLIP = struct.pack("<Q", 4) + b"clip"
DAMAGE = {
    "empty": lambda data: b"",
    "not a GGUF file": lambda data: b"hello" * 100,
    "Git LFS pointer": lambda data: b"version https://git-lfs.github.com/spec/v1\n",
    "web page": lambda data: b"\n<!DOCTYPE html><html>",
    "header is damaged or truncated": lambda data: data[:3000],
    "file is truncated": lambda data: data[:-5000],
    "unknown model architecture: 'llamb'": lambda data: data.replace(b"llama", b"llamb", 1000),
    "it is a projector": lambda data: data.replace(b"\5\0\0\0\0\0\0\0llama", CLIP, 1) + b" ",
    "block_count": lambda data: with_integer(data, b"llama.block_count", 9999),
    "blk.12.attn_norm.weight": lambda data: with_integer(data, b"llama.block_count", 13),
    "no key and value heads": lambda data: with_integer(data, b"head_count_kv", 0),
    "a check in llama.cpp failed": lambda data: data.replace(b"<0x41>", b"<0x42>", 1),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_broken_model(tmp_path, cause):
    model = tmp_path / "model.gguf"
    model.write_bytes(DAMAGE[cause](zoo("llama").read_bytes()))
    message = serve("-m", model)
    assert cause in message.replace(str(model), "") and str(model) in message


def test_a_model_that_makes_llama_cpp_divide_by_zero(tmp_path):
    model = tmp_path / "model.gguf"
    model.write_bytes(with_integer(zoo("qwen35").read_bytes(), b"full_attention_interval", 0))
    assert "cannot use the model" in serve("-m", model)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-m", "no-such.gguf"], "no-such.gguf does not exist"),
        (["-m", "/"], "no config.json"),
        (["-m", "hf:nobody"], "hf:owner/name"),
        (["-m", zoo("t5"), "--local-workers", 1], "a split is unsupported for an encoder-decoder"),
        (["-m", zoo("gemma4"), "--local-workers", 1, "--split", 13], "--split 10"),
        (["-m", zoo("llama"), "--memory", "100M"], "more memory is needed"),
        (["--memory", "0"], "must be above 0"),
        (["--placement", "best"], "--placement"),
        (["--checkpoint-memory", "lots"], "must be a size"),
        (["--chunk", "64,0"], "a chunk's size"),
        (["-m", zoo("llama"), "--local-workers", 1, "--split", 12], "at most 11"),
        (["-m", zoo("llama"), "--split", 4], "one cut for each worker"),
        (["--speculate", "maybe"], "off, auto, lookup, draft or mtp"),
        (["--speculate", "draft"], "give one with -md"),
        (["-m", zoo("llama"), "--speculate", "mtp"], "multi-token-prediction layer"),
        (["-m", zoo("llama"), "-md", "no-such.gguf"], "no-such.gguf does not exist"),
        (["--speculate-window", 64], "window must be between 0 and 63"),
        (["--workers", "desk"], "host:port"),
        (["-np", 0], "parallel requests must be between 1 and 256"),
        (["-c", "lots"], "--ctx-size"),
        (["-ctk", "q3"], "'q3' is not a KV cache type"),
        (["--rpc", "desk:50052"], "--workers"),
        (["--no-such-flag"], "--no-such-flag"),
    ],
)
def test_a_mistaken_flag(flags, cause):
    assert cause in serve(*flags)


def test_unreachable_workers():
    first, second = (f"127.0.0.{host}:{free_port()}" for host in (1, 2))
    message = serve("-m", zoo("llama"), "--workers", f"{first},{second}", "--worker-wait", 0.2)
    assert f"cannot reach the worker {first}" in message and f"also missing: {second}" in message


def test_a_port_in_use():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = taken.getsockname()[1]
        cause = f"127.0.0.1:{port}: Address already in use"
        assert cause in refusal("serve", "-m", zoo("llama"), "--port", port)
        assert cause in refusal("worker", "--listen", f"127.0.0.1:{port}")


def test_a_flag_beats_its_variable(monkeypatch):
    monkeypatch.setenv("BATON_ALIAS", "from-variable")
    monkeypatch.setenv("BATON_CTX_SIZE", "300")
    with Server("-m", zoo("llama"), "-c", 200) as server:
        model = server.http.get("/v1/models").json()["data"][0]
        assert (model["id"], model["meta"]["n_ctx"]) == ("from-variable", 200)
