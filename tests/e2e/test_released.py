"""What was written against a release, or stored by it, still works. See tests/released."""

import hashlib
import json
import os
import shutil
import subprocess
import tomllib

import pytest
from chats import ASK
from harness import BUILD, ROOT, Server, Worker, baton, pull, zoo
from hf_models import write_tiny_llama
from test_install import prefix, run  # noqa: F401
from test_install import pytestmark as needs_install

RELEASES = sorted(path for path in (ROOT / "tests/released").iterdir() if path.is_dir())
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def settings(*arguments):
    done = baton(*arguments, "--print-config", env={"HOME": "/nowhere"})
    assert done.returncode == 0, (arguments, done.stderr)
    return tomllib.loads(done.stdout)


@needs_install
def test_its_examples_compile_and_run(release, prefix, tmp_path):  # noqa: F811
    cache = (BUILD / "CMakeCache.txt").read_text().splitlines()
    known = {line.split(":")[0]: line.partition("=")[2] for line in cache}
    options = [
        f"-DCMAKE_PREFIX_PATH={prefix}",
        f"-DCMAKE_CXX_COMPILER={known['CMAKE_CXX_COMPILER']}",
    ]
    if known["BATON_SANITIZE"]:
        options += [f"-DCMAKE_CXX_FLAGS=-fsanitize={known['BATON_SANITIZE']}"]
    run("cmake", "-S", release / "examples", "-B", tmp_path, "-G", "Ninja", *options)
    run("cmake", "--build", tmp_path)
    assert "receipt" in run(tmp_path / "example_generate", zoo("llama+quick"), "hello").stderr
    served = run(tmp_path / "example_serve", zoo("llama+quick"), stdin=subprocess.DEVNULL)
    assert served.stdout.startswith("http://")


def test_its_flags_mean_what_they_did(release, monkeypatch):
    monkeypatch.chdir(release)
    for arguments, changed in lines_of(release / "flags.jsonl"):
        assert settings(*arguments).items() >= changed.items(), arguments


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("command", ["serve", "worker"])
def test_its_settings_open(release, command, encoding, tmp_path):
    text = (release / f"{command}.toml").read_text()
    (tmp_path / "saved.toml").write_text(text, encoding)
    assert (
        settings(command, "--config", tmp_path / "saved.toml").items()
        >= tomllib.loads(text).items()
    )


def test_its_conversion_is_found_and_not_made_again(release, tmp_path):
    folder = write_tiny_llama(tmp_path / "tiny")
    files = [
        folder / name
        for name in ("model.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json")
    ]
    # The name of a conversion has a digest of its sources' paths, sizes and times.
    clock = 6_437_664_000 * 10**9 if os.uname().sysname == "Linux" else 0
    listing = "".join(
        f"{file} {file.stat().st_size} {file.stat().st_mtime_ns - clock}\n" for file in files
    )
    stored = (
        tmp_path
        / "models/v1"
        / f"tiny-q8_0-{hashlib.sha256(listing.encode()).hexdigest()[:12]}.gguf"
    )
    stored.parent.mkdir(parents=True)
    shutil.copy(release / "converted.gguf", stored)
    assert pull(folder, "--cache-dir", tmp_path) == stored
    assert stored.read_bytes() == (release / "converted.gguf").read_bytes()


def test_its_key_layer_cache_and_receipts_serve_on(release, tmp_path):
    shutil.copytree(release / "layers", tmp_path / "layers")
    receipts = shutil.copy(release / "receipts.jsonl", tmp_path / "receipts.jsonl")
    [old] = lines_of(receipts)
    shared = ["--cluster-key", release / "cluster-key.pem", "--cache-dir", tmp_path]
    with Worker(*shared) as worker:
        flags = ["--workers", worker.address, "--split", 1, "--receipts", receipts, *shared]
        with Server("-m", release / "converted.gguf", *flags) as server:
            assert server.cluster()["stages"][0]["bytes_received"] == 0
            server.complete(prompt="the quick brown fox", max_tokens=8, temperature=0)
    kept, new = lines_of(receipts)
    assert kept == old
    assert {key: type(new[key]) for key in old} == {key: type(old[key]) for key in old}
    for key in ("version", "prompt_digest", "prompt_token_ids"):
        assert new[key] == old[key]


def test_its_encrypted_content_is_read(release):
    [item] = lines_of(release / "reasoning.jsonl")
    with Server("-m", zoo("llama"), "--chat-template-file", release / "template.jinja") as server:

        def tokens(*items):
            answer = {"role": "assistant", "content": "Mild."}
            return server.post("/v1/responses/input_tokens", input=[*ASK, *items, answer, *ASK])

        plain = {
            "type": "reasoning",
            "content": [{"type": "reasoning_text", "text": "Look outside."}],
        }
        assert tokens(item) == tokens(plain) != tokens()
