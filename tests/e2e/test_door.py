"""Keys, HTTPS, CORS, request ids and limits."""

import http.client
import json
import socket
import ssl
import subprocess
from contextlib import contextmanager

import anthropic
import httpx
import openai
import pytest
from harness import BATON, Server, refusal, wait_until, zoo

TEXT = "/v1/completions"
SMALL = {"prompt": "a", "max_tokens": 2}
KEY = {"Authorization": "Bearer one"}
MODEL = ["-m", zoo("llama"), "-c", 256]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    keys = tmp_path_factory.mktemp("door") / "keys.txt"
    keys.write_bytes("# the team\r\nfirst-in-file\r\n\r\n last%41 \r\n".encode("utf-16"))
    flags = ["--api-key", "one,two", "--api-key", "three", "--api-key-file", keys]
    flags += ["--cors-origins", "https://App.example:443/,http://localhost:*"]
    flags += ["--max-body-size", "1M", "--idle-timeout", 1, "--timeout", 1]
    with Server(*MODEL, *flags) as running:
        yield running


def message_of(reply, status):
    assert reply.status_code == status, reply.text
    assert reply.headers["x-request-id"] == reply.headers["request-id"]
    return reply.json()["error"]["message"]


def raw_reply(server, data):
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        connection.sendall(data.encode())
        reply = http.client.HTTPResponse(connection)
        reply.begin()
        assert reply.headers["x-request-id"]
        return reply.status, json.loads(reply.read())["error"]["message"]


@pytest.mark.parametrize("key", ["one", "two", "three", "first-in-file", "last%41"])
def test_each_key_opens_the_door_in_either_header(guarded, key):
    client = guarded.openai.with_options(api_key=key)
    assert client.completions.create(model="any", **SMALL).usage.prompt_tokens > 0
    for headers in (
        {"x-api-key": key},
        {"x-api-key": key, "Authorization": "Bearer stale"},
        {"x-api-key": "stale", "Authorization": f"bearer {key}"},
    ):
        assert guarded.http.get("/v1/models", headers=headers).status_code == 200
    assert key not in guarded.log.split()


@pytest.mark.parametrize("key", ["on", "one1", "ONE", "one,two", "# the team"])
def test_a_wrong_key_is_refused_as_each_sdk_expects(guarded, key):
    with pytest.raises(openai.AuthenticationError) as refused:
        guarded.openai.with_options(api_key=key).models.list()
    assert refused.value.code == "invalid_api_key" and refused.value.request_id
    client = anthropic.Anthropic(base_url=guarded.url, api_key=key, max_retries=0)
    with pytest.raises(anthropic.AuthenticationError) as refused:
        client.messages.create(model="any", max_tokens=1, messages=[])
    assert refused.value.body["error"]["type"] == "authentication_error"
    assert refused.value.request_id


def test_only_health_needs_no_key(guarded):
    for path in ("/health", "/v1/health?probe=1"):
        assert guarded.http.get(path).status_code == 200
    for path in ("/v1/models", "/metrics", "/v1/cluster", "/props", "/nowhere"):
        assert "key is needed" in message_of(guarded.http.get(path), 401)


@pytest.mark.parametrize("expect", ["", "Expect: 100-continue\r\n"])
def test_a_refusal_does_not_wait_for_the_body(guarded, expect):
    head = f"POST {TEXT} HTTP/1.1\r\nHost: x\r\n{expect}Content-Length: 2000000\r\n"
    assert raw_reply(guarded, head + "\r\n")[0] == 401
    status, message = raw_reply(guarded, head + "x-api-key: one\r\n\r\n")
    assert status == 413 and "1.0 MiB" in message and "--max-body-size" in message


def test_a_starting_server_says_when_to_retry_and_tells_only_key_holders_why():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        worker = f"127.0.0.1:{silent.getsockname()[1]}"
        with Server(*MODEL, "--workers", worker, "--api-key", "one", wait=False) as server:

            def listens():
                with socket.socket() as probe:
                    return probe.connect_ex(("127.0.0.1", server.port)) == 0

            wait_until(listens)
            reply = server.http.get("/health")
            assert "send an API key" in message_of(reply, 503)
            assert reply.headers["retry-after"] == "1"
            assert "is starting" in message_of(server.http.get("/health", headers=KEY), 503)
            server.kill()


def test_request_ids_are_echoed_if_sane_and_else_made(server):
    def id_of(sent=None, **body):
        headers = {"x-request-id": sent} if sent else {}
        reply = server.http.post(TEXT + "?beta=true", json=SMALL | body, headers=headers)
        assert reply.headers["x-request-id"] == reply.headers["request-id"]
        return reply.headers["x-request-id"]

    for body in ({}, {"stream": True}, {"prompt": 5}):
        assert id_of("trace-1.a", **body) == "trace-1.a"
    made = [id_of(sent) for sent in (None, None, "a b", "x" * 129, "a%0d%0aSet-Cookie:b")]
    assert len(set(made)) == 5 and all(name.startswith("req_") for name in made)


def test_headers_have_stated_limits(server):
    assert server.http.get("/health", headers={"Cookie": "c" * 30_000}).status_code == 200
    many = "".join(f"h{i}: 1\r\n" for i in range(101))
    status, message = raw_reply(server, f"GET /health HTTP/1.1\r\n{many}\r\n")
    assert status == 400 and "100 headers" in message
    assert "8 KiB" in message_of(server.http.get("/" + "a" * 9000), 414)


def test_a_connection_outlives_streams_and_requests_without_a_body(server):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
    connection.connect()
    first = connection.sock
    for _ in range(2):
        connection.request("POST", TEXT, json.dumps(SMALL | {"stream": True}))
        assert connection.getresponse().read().endswith(b"data: [DONE]\n\n")
    for request, status in (("DELETE /v1/responses/none", 404), ("GET /v1/models/a%2Fb", 200)):
        first.sendall(f"{request} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        reply = http.client.HTTPResponse(first)
        reply.begin()
        assert reply.status == status and reply.read()
    connection.close()


@pytest.mark.parametrize("sent", [b"", b"GET /health HTTP/1.1\r\n"])
def test_an_idle_or_stalled_connection_is_closed(guarded, sent):
    with socket.create_connection(("127.0.0.1", guarded.port), timeout=30) as connection:
        connection.sendall(sent)
        assert b" 200 " not in connection.makefile("rb").read()


def test_connections_past_the_limit_are_closed():
    with Server(*MODEL, "--max-connections", 2) as server:
        held = [socket.create_connection(("127.0.0.1", server.port), 30) for _ in range(3)]
        assert held[2].recv(1) == b""
        held[1].sendall(b"GET /health HTTP/1.1\r\n\r\n")
        assert held[1].recv(12) == b"HTTP/1.1 200"
        for connection in held:
            connection.close()


def test_zstd_bodies_are_read_within_the_limit(guarded):
    def post(data, encoding="zstd"):
        return guarded.http.post(TEXT, content=data, headers=KEY | {"Content-Encoding": encoding})

    def padded(size):
        body = json.dumps(SMALL | {"padding": "x" * size}).encode()
        return subprocess.run(["zstd"], input=body, capture_output=True, check=True).stdout

    assert post(padded(900_000)).status_code == 200
    assert post(json.dumps(SMALL), "identity").status_code == 200
    assert "1.0 MiB" in message_of(post(padded(50_000_000)), 413)
    assert "not valid zstd" in message_of(post(b"plain text"), 400)
    assert "'gzip'" in message_of(post(b"anything", "gzip"), 415)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://site.example"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
        # The site's name has been pointed at this machine.
        {"Origin": "http://site.example:9337", "Host": "site.example:9337"},
    ],
)
def test_a_foreign_page_cannot_make_a_keyless_server_work(server, headers):
    before = server.cluster()["tokens_computed"]
    plain = headers | {"Content-Type": "text/plain"}
    body = json.dumps(SMALL | {"cache_prompt": False})
    for reply in (
        server.http.post(TEXT, content=body, headers=plain),
        server.http.options(TEXT, headers=headers),
    ):
        assert "--cors-origins" in message_of(reply, 403)
        assert "access-control-allow-origin" not in reply.headers
    assert server.cluster()["tokens_computed"] == before


def test_the_servers_own_page_and_desktop_apps_need_no_flag(server):
    for origin in (server.url, "app://obsidian.md", "file://", "vscode-webview://1a2b"):
        reply = server.http.post(TEXT, json=SMALL, headers={"Origin": origin})
        assert reply.status_code == 200
        assert reply.headers.get("access-control-allow-origin", server.url) == origin


@pytest.mark.parametrize("origin", ["https://app.example", "http://localhost:5173"])
def test_an_allowed_page_gets_its_preflight_and_can_read_errors(guarded, origin):
    asked = "authorization,content-type,x-stainless-os"
    preflight = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": asked}
    reply = guarded.http.options(TEXT, headers=preflight | {"Origin": origin})
    assert reply.status_code == 204 and reply.headers["access-control-allow-headers"] == asked
    assert reply.headers["access-control-allow-origin"] == origin
    for headers, status in ((KEY, 200), ({}, 401)):
        body = SMALL | {"stream": True}
        reply = guarded.http.post(TEXT, json=body, headers=headers | {"Origin": origin})
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (status, origin)
        assert "Origin" in reply.headers["vary"]
        assert "x-request-id" in reply.headers["access-control-expose-headers"]


def test_similar_origins_are_not_allowed(guarded):
    for origin in ("http://app.example", "https://app.example.net", "http://localhost.example"):
        message_of(guarded.http.get("/v1/models", headers=KEY | {"Origin": origin}), 403)


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    """A root, an intermediate and a server's certificate, and an encrypted key."""
    folder = tmp_path_factory.mktemp("pems")
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={0} "
    new += "-keyout {0}.key -out {0}.crt "
    for command in (
        new.format("root"),
        new.format("middle") + "-CA root.crt -CAkey root.key",
        new.format("own") + "-CA middle.crt -CAkey middle.key -addext subjectAltName=IP:127.0.0.1",
        "pkey -in own.key -out locked.key -aes128 -passout pass:word",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    chain = (folder / "own.crt").read_text() + (folder / "middle.crt").read_text()
    (folder / "chain.crt").write_text(chain, encoding="utf-8-sig", newline="\r\n")
    (folder / "cut.crt").write_text(chain[:-100])
    (folder / "garbled.crt").write_text(chain[:-100] + "!" + chain[-99:])
    (folder / "both.pem").write_text(chain + (folder / "own.key").read_text() + "A remark.\n")
    return folder


@contextmanager
def https_server(pems, certificate, key):
    """With a client that trusts only the root, and that client's TLS context."""
    flags = ["--ssl-cert-file", pems / certificate, "--ssl-key-file", pems / key]
    trust = ssl.create_default_context(cafile=pems / "root.crt")
    with (
        Server("-m", zoo("llama"), "-c", 2048, *flags) as server,
        httpx.Client(verify=trust, trust_env=False) as secure,
    ):
        yield server, secure, trust


def test_https(pems):
    with https_server(pems, "chain.crt", "own.key") as (server, secure, trust):
        url = f"https://127.0.0.1:{server.port}"
        assert url in server.log
        with pytest.raises(httpx.TransportError):
            server.http.get("/health")
        client = openai.OpenAI(base_url=url + "/v1", api_key="unused", http_client=secure)
        asked = {"model": "any", "prompt": "a", "max_tokens": 20, "temperature": 0}
        asked["extra_body"] = {"ignore_eos": True}
        pieces = [
            event.choices[0].text for event in client.completions.create(**asked, stream=True)
        ]
        assert "".join(pieces) == client.completions.create(**asked).choices[0].text != ""

        variables = {"SSL_CERT_FILE": str(pems / "root.crt")}
        subprocess.run([BATON, "chat", url], input=b"", env=variables, check=True)

        # A client that says goodbye in TLS, and so leaves bytes on the socket, has still hung up.
        body = json.dumps({"prompt": "b", "max_tokens": 2000, "ignore_eos": True})
        plain = socket.create_connection(("127.0.0.1", server.port))
        with trust.wrap_socket(plain, server_hostname="127.0.0.1") as connection:
            head = f"POST {TEXT} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
            connection.sendall((head + body).encode())
            wait_until(lambda: secure.get(url + "/v1/cluster").json()["requests"]["running"])
            connection.setblocking(False)
            with pytest.raises(ssl.SSLWantReadError):
                connection.unwrap()
            wait_until(lambda: not secure.get(url + "/v1/cluster").json()["requests"]["running"])
        assert secure.get(url + "/v1/cluster").json()["tokens_computed"] < 2000


def test_one_file_may_hold_the_chain_and_the_key(pems):
    with https_server(pems, "both.pem", "both.pem") as (server, secure, _):
        assert secure.get(f"https://127.0.0.1:{server.port}/health").status_code == 200


@pytest.mark.parametrize(
    ("certificate", "key", "cause"),
    [
        ("own.crt", None, "needs both"),
        ("own.crt", "absent.key", "absent.key: No such file"),
        ("own.crt", "root.key", "does not belong"),
        ("own.crt", "locked.key", "is encrypted"),
        ("own.crt", "own.crt", "holds no private key"),
        ("own.key", "own.key", "holds no certificate"),
        ("cut.crt", "own.key", "cut.crt is damaged or incomplete"),
        ("garbled.crt", "own.key", "garbled.crt is damaged or incomplete"),
    ],
)
def test_a_bad_certificate_or_key_is_named(pems, certificate, key, cause):
    flags = ["--ssl-cert-file", pems / certificate]
    flags += ["--ssl-key-file", pems / key] if key else []
    assert cause in refusal("serve", "--port", 0, *MODEL, *flags)


def test_listening_beyond_loopback_without_a_key_is_warned_of():
    alone = ["unshare", "--user", "--map-root-user", "--net"]
    if subprocess.run(["env", *alone, "true"], capture_output=True).returncode != 0:
        pytest.skip("there are no network namespaces here")

    def log(*flags):
        command = [*alone, BATON, "serve", "--host", "0.0.0.0", "-m", "absent.gguf", *flags]
        return subprocess.run(command, capture_output=True, text=True, timeout=60).stderr

    assert "anyone who can reach" in log()
    assert "anyone who can reach" not in log("--api-key", "one")
