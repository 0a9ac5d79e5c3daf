"""Downloads, from a stand-in for the Hub on loopback."""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import baton, pull, refusal
from hf_models import write_tiny_llama


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append((self.path, self.headers["Range"], self.headers["Authorization"]))
        name = self.path.removeprefix("/owner/tiny/resolve/abc123/")
        if self.path == "/api/models/owner/tiny/revision/main":
            self.reply(200, b'{"sha": "abc123"}')
        elif self.path == "/api/models/owner/tiny/tree/abc123":
            self.reply(200, hub.listing)
        elif name in hub.files:
            start = int((self.headers["Range"] or "bytes=0-")[6:-1]) if hub.honours_ranges else 0
            breaks = name == "model.safetensors" and hub.breaks and hub.breaks.pop()
            self.reply(206 if start else 200, hub.files[name][start:], breaks)
        else:
            self.reply(401, b"")

    def reply(self, status, body, breaks=False):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:1000] if breaks else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.files = {f.name: f.read_bytes() for f in write_tiny_llama(tmp_path / "tiny").iterdir()}
        entries = [
            {
                "type": "file",
                "path": name,
                "size": len(data),
                "oid": hashlib.sha256(data).hexdigest(),
            }
            for name, data in hub.files.items()
        ]
        hub.listing = json.dumps(entries).encode()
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
