"""A stand-in for the Hub on loopback, with the one repository owner/tiny."""

import hashlib
import json
import os
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append((self.path, self.headers["Range"], self.headers["Authorization"]))
        name = unquote(self.path).removeprefix("/owner/tiny/resolve/abc123/")
        if hub.busy_turns:
            hub.busy_turns -= 1
            self.reply(429, b"", headers={"Retry-After": "1"})
        elif self.path == "/api/models/owner/tiny/revision/main":
            self.reply(200, b'{"sha": "abc123"}')
        elif self.path == "/api/models/owner/tiny/tree/abc123?recursive=true":
            link = f'<http://127.0.0.1:1{self.path}&cursor=2>; rel="next"'
            self.reply(200, json.dumps(hub.listing[:2]).encode(), headers={"Link": link})
        elif self.path.endswith("/tree/abc123?recursive=true&cursor=2"):
            self.reply(200, json.dumps(hub.listing[2:]).encode())
        elif name in hub.files:
            self.send_file(name)
        else:
            self.reply(401, b"")

    def send_file(self, name):
        """A file that is listed as larger than it is goes on in zeros."""
        hub, asked = self.server, self.headers["Range"]
        breaks = name == "model.safetensors" and hub.breaks and hub.breaks.pop()
        if not asked or not hub.honours_ranges:
            return self.reply(200, hub.files[name], breaks)
        size = next(one["size"] for one in hub.listing if one["path"] == name)
        first, last = (int(end or size - 1) for end in asked.removeprefix("bytes=").split("-"))
        if last - first > 64 << 20:
            return self.reply(403, b"")
        self.reply(206, hub.files[name][first : last + 1].ljust(last + 1 - first, b"\0"), breaks)

    def reply(self, status, body, breaks=False, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.server.bytes_sent += len(body)
        with suppress(ConnectionError):
            self.wfile.write(body[:1000] if breaks else body)

    def log_message(self, *_):
        pass


def listing(files):
    return [
        {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha256(data).hexdigest()}
        for name, data in files.items()
    ]


@contextmanager
def serving(files, home):
    """Its `env` has a program use it, and keep everything under `home`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.files, hub.listing = files, listing(files)
        hub.requests, hub.breaks, hub.honours_ranges = [], [], True
        hub.busy_turns = hub.bytes_sent = 0
        hub.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_TOKEN": "secret",
        }
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        try:
            yield hub
        finally:
            hub.shutdown()
