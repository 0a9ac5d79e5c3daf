"""`baton chat`, against a real server and against one that says what a test needs."""

import json
import os
import pty
import select
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import BATON, Server, free_port, refusal, wait_until, zoo

REPLIES = {
    "think": [{"reasoning_content": "hmm"}, {"content": "so"}],
    "controls": [{"content": "a\x1b]0;title\x07\x9b2J\r\n\tb\x08"}],
}


class Script(BaseHTTPRequestHandler):
    def do_GET(self):
        self.begin(200)
        self.wfile.write(b'{"data": [{"id": "scripted"}]}')

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        self.server.heard.append([message["content"] for message in messages])
        said = messages[-1]["content"]
        if said == "fail":
            self.begin(400)
            self.wfile.write(b'{"error": {"message": "too long"}}')
            return
        self.begin(200)
        for delta in REPLIES.get(said, [{"content": "re "}, {"content": said}]):
            self.wfile.write(f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n".encode())
        if said == "stall":
            self.rfile.read()
            self.server.hung_up.set()

    def begin(self, status):
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def scripted():
    with ThreadingHTTPServer(("127.0.0.1", 0), Script) as mock:
        mock.heard, mock.hung_up = [], threading.Event()
        mock.url = f"http://127.0.0.1:{mock.server_port}"
        threading.Thread(target=mock.serve_forever, args=(0.01,)).start()
        yield mock
        mock.shutdown()


def piped(text, *arguments):
    command = [BATON, "chat", *arguments]
    return subprocess.run(command, input=text.encode(), capture_output=True, timeout=60, env={})


@contextmanager
def terminal(*arguments):
    """Yields a function that types, and returns what is shown up to the text that it waits for."""
    ours, theirs = pty.openpty()
    # Ctrl-C is a signal only on a process's controlling terminal.
    launch = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", launch, BATON, "chat", *arguments]
    process = subprocess.Popen(command, stdin=theirs, env={})

    def enter(keys, until="\n> "):
        os.write(ours, keys.encode())
        shown = b""
        while until.encode() not in shown:
            assert select.select([ours], [], [], 30)[0], shown
            shown += os.read(ours, 4096)
        return shown.decode()

    try:
        assert "Talking to" in enter("")
        yield enter
        os.write(ours, b"/exit\n")
        wait_until(lambda: process.poll() is not None)
        assert process.returncode == 0
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


def test_a_chat_with_a_real_server():
    with Server("-m", zoo("llama"), "-c", 64, "--api-key", "k") as server:
        assert b"give a key with --api-key" in piped("hi\n", server.url).stderr
        result = piped("hi", server.url, "--api-key", "k")
        assert result.returncode == 0, result.stderr
        assert server.http.get("/v1/cluster", headers={"x-api-key": "k"}).json()["tokens_computed"]
        with terminal(server.url, "--api-key", "k") as enter:
            assert "prompt is too long" in enter("hi " * 100 + "\n")
            assert "error" not in enter("hi\n")


def test_piped_lines_are_turns_of_one_conversation(scripted):
    lines = 'one\r\n\nthink\n/clear\n"""a\n\n  b"""\n/exit\nunheard\n'
    result = piped(lines, scripted.url, "--system", "S")
    assert (result.stdout, result.stderr) == (b"re one\nso\nre a\n\n  b\n", b"")
    assert scripted.heard == [["S", "one"], ["S", "one", "re one", "think"], ["S", "a\n\n  b"]]


def test_a_failure_ends_a_piped_chat_but_not_one_in_a_terminal(scripted):
    result = piped("fail\nunheard\n", scripted.url)
    assert result.returncode == 1 and result.stderr.endswith(b"answered 400: too long\n")
    with terminal(scripted.url) as enter:
        assert "too long" in enter("fail\n")
        enter("next\n")
    assert scripted.heard == [["fail"], ["fail"], ["next"]]


def test_reasoning_is_dim_and_control_characters_are_spelled_out(scripted):
    with terminal(scripted.url) as enter:
        assert "\x1b[2mhmm\x1b[0m\r\n\r\nso\r\n" in enter("think\n")
        assert "a\\x1B]0;title\\x07\\x9B2J\r\n\tb\\x08\r\n" in enter("controls\n")


def test_ctrl_c_stops_a_reply_or_a_line_without_leaving(scripted):
    with terminal(scripted.url) as enter:
        enter("stall\n", until="re stall")
        assert "(stopped)" in enter("\x03")
        assert scripted.hung_up.wait(30)
        enter("half a li", until="half a li")
        assert "/exit leaves" in enter("\x03")
        enter("again\n")
    assert scripted.heard[-1] == ["stall", "re stall", "again"]


def test_no_server():
    address = f"127.0.0.1:{free_port()}"
    message = refusal("chat", address)
    assert "no server answers" in message and address in message and "baton serve" in message
