"""Traces, metrics and the log."""

import fcntl
import json
import os
import re
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from harness import BATON, Server, free_port, refusal, wait_until, zoo
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from prometheus_client.parser import text_string_to_metric_families

MODEL = ["-m", zoo("llama+quick"), "-c", 1024, "-a", "tiny"]
SECRET = "the secret word"
CHAT = {"messages": [{"role": "user", "content": SECRET}], "max_tokens": 4, "ignore_eos": True}
TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


class Receiver:
    """What has come, as OpenTelemetry's own definitions read it."""

    def __init__(self):
        self.exports = []

    @property
    def spans(self):
        groups = [group for export in self.exports for group in export.resource_spans]
        return [span for group in groups for scope in group.scope_spans for span in scope.spans]


@contextmanager
def receiving(**variables):
    """Gives a receiver, and the environment in which a server sends to it."""
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.requestline.startswith("POST /v1/traces ")
            body = self.rfile.read(int(self.headers["Content-Length"]))
            receiver.exports.append(otlp.ExportTraceServiceRequest.FromString(body))
            self.send_response(200)
            self.end_headers()

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    variables["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}/"
    try:
        yield receiver, os.environ | variables | {"no_proxy": "127.0.0.1"}
    finally:
        server.shutdown()


def attributes(holder):
    values = ((pair.key, pair.value) for pair in holder.attributes)
    return {key: getattr(value, value.WhichOneof("value")) for key, value in values}


def chat(server, flags="01"):
    headers = {"traceparent": f"00-{TRACE}-{CALLER}-{flags}", "x-session-id": "s1"}
    return server.http.post("/v1/chat/completions", json=CHAT, headers=headers).raise_for_status()


def assert_well_nested(spans):
    by_id = {span.span_id: span for span in spans}
    for span in spans:
        parent = by_id.get(span.parent_span_id, span)
        assert parent is not span or span.kind == span.SPAN_KIND_SERVER
        assert parent.trace_id == span.trace_id
        times = [parent.start_time_unix_nano, span.start_time_unix_nano]
        times += [span.end_time_unix_nano, parent.end_time_unix_nano]
        assert times == sorted(times), span.name


def test_a_chat_is_a_well_nested_trace_under_its_callers():
    with receiving() as (receiver, env), Server(*MODEL, env=env) as server:
        reply = chat(server)
        chat(server, flags="00")
        # What is left is sent at the shutdown.
        server.kill(15)
        assert server.process.wait(60) == 0
    spans = {span.name: span for span in receiver.spans}
    assert len(spans) == len(receiver.spans)
    assert_well_nested(receiver.spans)
    root = spans.pop("chat llama+quick")
    assert (root.trace_id.hex(), root.parent_span_id.hex()) == (TRACE, CALLER)
    assert spans.pop("cache_lookup").parent_span_id == spans["queue"].span_id
    order = ["template", "tokenize", "queue", "admit", "prefill", "decode", "summary"]
    assert sorted(spans, key=lambda name: spans[name].start_time_unix_nano) == order
    for earlier, later in zip(order, order[1:], strict=False):
        assert spans[earlier].end_time_unix_nano <= spans[later].start_time_unix_nano

    own, summary = attributes(root), attributes(spans["summary"])
    assert own["gen_ai.usage.input_tokens"] == reply.json()["usage"]["prompt_tokens"]
    assert (own["gen_ai.operation.name"], own["gen_ai.conversation.id"]) == ("chat", "s1")
    assert own["baton.request.id"] == reply.headers["x-request-id"]
    assert (summary["baton.tokens.generated"], summary["baton.cache.hit"]) == (4, "none")
    assert summary["baton.detokenize.seconds"] > 0 and summary["baton.emit.seconds"] > 0
    assert attributes(receiver.exports[0].resource_spans[0].resource)["service.name"] == "baton"
    assert SECRET not in str(receiver.exports)


def test_at_debug_level_each_stage_has_its_wait_and_its_compute():
    variables = {"OTEL_SERVICE_NAME": "mine", "OTEL_BSP_SCHEDULE_DELAY": "50ms"}
    flags = ["--local-workers", 1, "--telemetry", "debug", "--speculate", "off", "--chunk", 512]
    with receiving(**variables) as (receiver, env), Server(*MODEL, *flags, env=env) as server:
        server.complete(prompt="hello", max_tokens=3, ignore_eos=True)
        wait_until(lambda: "text_completion llama+quick" in [span.name for span in receiver.spans])
    assert_well_nested(receiver.spans)
    names = {span.span_id: span.name for span in receiver.spans}
    for name in "stage 0 wait", "stage 0 compute", "stage 1 wait", "stage 1 compute":
        parents = [names[span.parent_span_id] for span in receiver.spans if span.name == name]
        assert parents == ["prefill", "decode", "decode"]
    assert attributes(receiver.exports[0].resource_spans[0].resource)["service.name"] == "mine"


@pytest.mark.parametrize(
    "variables",
    [
        {"OTEL_SDK_DISABLED": "true"},
        {"OTEL_TRACES_EXPORTER": "none"},
        {"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0"},
        {"BATON_TELEMETRY": "off"},
    ],
    ids=range(4),
)
def test_traces_can_be_turned_off(variables):
    with receiving(**variables) as (receiver, env), Server(*MODEL, env=env) as one:
        chat(one)
    assert not receiver.exports


def test_a_collector_that_is_down_harms_nothing_and_a_wrong_setting_is_named():
    env = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    with Server(*MODEL, env=env | {"OTEL_BSP_SCHEDULE_DELAY": "50ms"}) as server:
        chat(server)
        server.wait_for_log("warning OpenTelemetry")
        chat(server)
    env["OTEL_TRACES_SAMPLER"] = "sometimes"
    assert "OTEL_TRACES_SAMPLER" in refusal("serve", "--port", 0, *MODEL, env=env)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_collector_that_never_answers_does_not_keep_the_server_from_ending(protocol):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = os.environ | {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            # Trying all 320 spans would take as many seconds.
            "OTEL_EXPORTER_OTLP_TIMEOUT": "1s",
            "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "1",
            "no_proxy": "127.0.0.1",
        }
        with Server(*MODEL, env=env) as server:
            for _ in range(40):
                chat(server)
            server.kill(15)
            assert server.process.wait(60) == 0
            server.wait_for_log(r"warning \d+ spans are lost")


def test_prometheus_reads_the_metrics():
    with Server(*MODEL, "--local-workers", 1, "--link-delay-ms", 5) as server:
        for _ in range(2):
            server.post("/v1/chat/completions", **CHAT, temperature=0)
        wait_until(lambda: server.metrics()["baton_tokens_generated_total"] == 8)
        text = server.http.get("/metrics").text
        recent = server.http.get("/v1/requests").json()["data"]
    samples = [one for family in text_string_to_metric_families(text) for one in family.samples]

    def value(name, **labels):
        (found,) = (s for s in samples if s.name == name and labels.items() <= s.labels.items())
        return found.value

    assert value("baton_request_outcomes_total", outcome="length") == 2
    assert value("baton_cache_hits_total", kind="replay") == 1
    assert value("baton_first_token_seconds_bucket", le="+Inf") == 2
    assert value("baton_token_seconds_count") == 2 and value("baton_request_seconds_sum") > 0.01
    assert 0 < value("baton_stage_busy_share", stage="1", address="head") <= 1
    assert value("baton_stage_link_seconds", stage="0") > 0.005
    assert [(one["number"], one["generated_tokens"]) for one in recent] == [(1, 4), (0, 4)]
    assert SECRET not in text + str(recent)


def test_the_log_in_json_has_a_line_for_each_request_and_none_of_its_text():
    with Server(*MODEL[:-1], 'a "name"\\\n', "--log-format", "json", "-v", wait=False) as server:
        server.wait_for_log('"serving ')
        reply = chat(server)
        server.wait_for_log("request ended")
        log = server.log
    (line,) = (one for one in map(json.loads, log.splitlines()) if "outcome" in one)
    assert (line["id"], line["level"]) == (reply.headers["x-request-id"], "info")
    assert line["generated_tokens"] == 4 and re.fullmatch(r"[-\d]{10}T[:.\d]{12}Z", line["time"])
    assert "secret" not in log


@pytest.mark.skipif(not hasattr(fcntl, "F_SETPIPE_SZ"), reason="it needs Linux's pipes")
def test_a_log_that_nobody_reads_stops_nothing():
    port = free_port()
    command = map(str, [BATON, "serve", *MODEL, "--port", port])
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)

    def is_serving():
        with suppress(httpx.TransportError):
            return client.get("/health").is_success

    with subprocess.Popen(list(command), stderr=subprocess.PIPE) as process:
        try:
            fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 4096)
            wait_until(is_serving)
            for _ in range(40):
                client.post("/v1/chat/completions", json=CHAT).raise_for_status()
            wait_until(lambda: "log_lines_dropped_total 0" not in client.get("/metrics").text)
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()
