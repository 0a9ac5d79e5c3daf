"""Downloads, from a stand-in for the Hub on loopback."""

import hashlib
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
from harness import Server, baton, pull, refusal, shards_of, zoo
from hf_models import write_tiny_llama


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append((self.path, self.headers["Range"], self.headers["Authorization"]))
        name = unquote(self.path).removeprefix("/owner/tiny/resolve/abc123/")
        if self.path == "/api/models/owner/tiny/revision/main":
            self.reply(200, b'{"sha": "abc123"}')
        elif self.path == "/api/models/owner/tiny/tree/abc123?recursive=true":
            link = f'<http://127.0.0.1:1{self.path}&cursor=2>; rel="next"'
            self.reply(200, json.dumps(hub.listing[:2]).encode(), link=link)
        elif self.path.endswith("/tree/abc123?recursive=true&cursor=2"):
            self.reply(200, json.dumps(hub.listing[2:]).encode())
        elif name in hub.files:
            start = int((self.headers["Range"] or "bytes=0-")[6:-1]) if hub.honours_ranges else 0
            breaks = name == "model.safetensors" and hub.breaks and hub.breaks.pop()
            self.reply(206 if start else 200, hub.files[name][start:], breaks)
        else:
            self.reply(401, b"")

    def reply(self, status, body, breaks=False, link=None):
        self.send_response(status)
        if link:
            self.send_header("Link", link)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:1000] if breaks else body)

    def log_message(self, *_):
        pass


def listing(files):
    return [
        {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha256(data).hexdigest()}
        for name, data in files.items()
    ]


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.files = {f.name: f.read_bytes() for f in write_tiny_llama(tmp_path / "tiny").iterdir()}
        hub.listing = listing(hub.files)
        hub.requests, hub.breaks, hub.honours_ranges = [], [], True
        hub.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(tmp_path),
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_TOKEN": "secret",
        }
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        yield hub
        hub.shutdown()


def test_a_download_shows_progress_and_is_never_repeated(hub):
    first = baton("pull", "hf:owner/tiny", env=hub.env)
    assert "100% of" in first.stderr and "Downloading model.safetensors" in first.stderr
    assert {token for _, _, token in hub.requests} == {"Bearer secret"}
    hub.requests.clear()
    assert str(pull("hf:owner/tiny", env=hub.env)) == first.stdout.strip()
    assert "f16" in pull("hf:owner/tiny:F16", env=hub.env).name
    assert hub.requests == []


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_broken_download_goes_on(hub, tmp_path, honours_ranges):
    hub.breaks, hub.honours_ranges = [True], honours_ranges
    downloaded = pull("hf:owner/tiny", env=hub.env)
    assert hub.requests[-1][1] == "bytes=1000-"
    assert downloaded.read_bytes() == pull(tmp_path / "tiny", env=hub.env).read_bytes()


def test_a_corrupt_download_is_refused_and_not_kept(hub):
    good = hub.files["model.safetensors"]
    hub.files["model.safetensors"] = good[:-1] + b"?"
    assert "checksum" in refusal("pull", "hf:owner/tiny", env=hub.env)
    hub.files["model.safetensors"] = good
    assert pull("hf:owner/tiny", env=hub.env).exists()


def test_a_gated_or_missing_repository_and_offline_use(hub):
    assert "HF_TOKEN" in refusal("pull", "hf:owner/other", env=hub.env)
    offline = hub.env | {"HF_HUB_OFFLINE": "1"}
    assert "HF_HUB_OFFLINE" in refusal("pull", "hf:owner/tiny", env=offline)


@pytest.fixture
def gguf_hub(hub, tmp_path):
    small = zoo("llama+draft").read_bytes()
    names = ["mmproj-F16", "tiny-BF16", "tiny-UD-Q4_K_M", "tiny-Q4_K_M", "my tiny.f16", "../x-Q2_K"]
    hub.files = {f"{name}.gguf": small for name in names}
    for shard in shards_of("llama+draft", tmp_path / "tiny-Q8_0"):
        hub.files[f"Q8_0/{shard.name}"] = shard.read_bytes()
    hub.listing = listing(hub.files)
    return hub


def test_a_gguf_file_is_chosen_by_its_quantization_and_then_works_offline(gguf_hub):
    chosen = {"": "tiny-Q4_K_M", ":F16": "my tiny.f16", ":q8_0": "tiny-Q8_0-00001-of-00003"}
    for env in gguf_hub.env, gguf_hub.env | {"HF_HUB_OFFLINE": "1"}:
        for quant, name in chosen.items():
            assert pull("hf:owner/tiny" + quant, env=env).stem == name
    assert not any("BF16" in path or "mmproj" in path for path, _, _ in gguf_hub.requests)


def test_a_projector_is_fetched_from_its_models_repository(gguf_hub):
    gguf_hub.files["mmproj-F16.gguf"] = zoo("gemma3+mmproj").read_bytes()
    gguf_hub.files["mmproj-Q8_0.gguf"] = b"not this one"
    gguf_hub.listing = listing(gguf_hub.files)
    flags = ["-hf", "owner/tiny", "--mmproj", "hf:owner/tiny", "-c", 256]
    for env in gguf_hub.env, gguf_hub.env | {"HF_HUB_OFFLINE": "1"}:
        with Server(*flags, env=env) as server:
            assert server.http.get("/props").json()["modalities"]["vision"]


def test_a_missing_quantization_lists_the_others_and_a_bad_name_is_not_written(gguf_hub):
    assert "tiny-BF16.gguf, tiny-Q4_K_M" in refusal("pull", "hf:owner/tiny:Q4_K", env=gguf_hub.env)
    assert "no usable file" in refusal("pull", "hf:owner/tiny:Q2_K", env=gguf_hub.env)


def test_pulls_at_once_share_one_download_and_a_file_cut_short_is_fetched_again(gguf_hub):
    with ThreadPoolExecutor(4) as pool:
        (model,) = set(pool.map(lambda _: pull("hf:owner/tiny", env=gguf_hub.env), range(4)))
    assert sum("resolve" in path for path, _, _ in gguf_hub.requests) == 1
    whole = model.read_bytes()
    model.write_bytes(whole[:-5000])
    assert pull("hf:owner/tiny", env=gguf_hub.env).read_bytes() == whole
