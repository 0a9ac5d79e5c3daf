"""Sharing the pool, the queue and the links."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from harness import Server, baton, free_port, refusal, zoo

ENDLESS = {"prompt": "a", "ignore_eos": True}


def test_two_prompts_that_fit_only_one_at_a_time_both_finish(server):
    def generated(token):
        reply = server.complete(prompt=[token] * 1500, max_tokens=20, ignore_eos=True)
        return reply["usage"]["completion_tokens"]

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(generated, [300, 301])) == [20, 20]


def test_asking_for_64000_tokens_does_not_shut_others_out():
    with Server("-m", zoo("llama")) as server, ExitStack() as connections:
        for _ in range(8):
            connections.enter_context(server.send(**ENDLESS, max_tokens=64000))
        server.wait_for_requests(8)
        assert server.complete(prompt="b", max_tokens=1)["usage"]["completion_tokens"] == 1


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_that_waits_too_long_is_a_429_while_health_and_metrics_answer(stream):
    with Server("-m", zoo("llama"), "-np", 1, "--admission-timeout", 4, "--queue", 200) as server:
        # With the prompt's logits remembered, a request must still give up in the queue.
        server.complete(**ENDLESS, max_tokens=1)
        with ExitStack() as connections:
            for _ in range(150):
                connections.enter_context(server.send(**ENDLESS))
            server.wait_for_requests(1, 149)
            assert server.http.get("/health").status_code == 200
            assert server.metrics()["baton_requests_queued"] == 149
            reply = server.http.post("/v1/completions", json=ENDLESS | {"stream": stream})
        assert (reply.status_code, reply.headers["retry-after"]) == (429, "1")
        assert "waited too long" in reply.text


@pytest.mark.parametrize("path", ["/v1/completions", "/v1/chat/completions"])
def test_a_stream_gets_real_events_while_it_is_queued_and_in_prefill(path):
    request = {"prompt": "b" * 2000, "messages": [{"role": "user", "content": "b" * 2000}]}
    request |= {"max_tokens": 1, "stream": True}
    with Server("-m", zoo("llama"), "-np", 1, "--keep-alive", 0.02) as server:
        running = server.send(**ENDLESS)
        server.wait_for_requests(1)
        with server.http.stream("POST", path, json=request) as reply:
            events = (line for line in reply.iter_lines() if line)
            queued = [json.loads(next(events).removeprefix("data: ")) for _ in range(4)]
            assert server.cluster()["requests"]["queued"] == 1
            running.close()
            later = list(events)
        for event in queued:
            choice = event["choices"][0]
            assert choice.get("text", choice.get("delta", {}).get("content")) == ""
        assert len(later) > 6 and later[-1] == "data: [DONE]"


def test_calls_with_many_choices_leave_the_queue_to_others():
    with Server("-m", zoo("llama"), "-np", 2, "--queue", 8) as server, ExitStack() as connections:
        # The first may have as many waiting as running, and each later one has a single place.
        for queued in range(2, 9):
            connections.enter_context(server.send(**ENDLESS, n=16))
            server.wait_for_requests(2, queued)
        assert server.http.post("/v1/completions", json=ENDLESS).status_code == 429


def test_a_full_queue_does_not_cut_short_a_call_that_has_begun():
    def status(body):
        return server.http.post("/v1/completions", json=ENDLESS | body).status_code

    with Server("-m", zoo("llama"), "-np", 1, "--queue", 0) as server:
        body = ENDLESS | {"n": 40, "max_tokens": 2, "stream": True}
        with server.http.stream("POST", "/v1/completions", json=body) as reply:
            with ThreadPoolExecutor(4) as pool:
                assert set(pool.map(status, [{"max_tokens": 8}] * 100)) <= {200, 429}
            assert reply.read().count(b'"finish_reason":"length"') == 40


def test_a_step_size_below_the_number_of_requests_starves_none():
    with Server("-m", zoo("llama"), "-ub", 2, "-np", 4) as server, ExitStack() as connections:
        for _ in range(3):
            connections.enter_context(server.send(**ENDLESS))
        server.wait_for_requests(3)
        server.complete(prompt="the rain in Spain", max_tokens=3)
        server.wait_for_requests(3)


def test_a_slowed_link_cannot_be_faster_than_its_limits():
    flags = ["--local-workers", 1, "--link-delay-ms", 25, "--link-mbps", 8, "--speculate", "off"]
    with Server("-m", zoo("llama"), *flags) as server:
        start = time.monotonic()
        server.complete(**ENDLESS, max_tokens=6)
        assert time.monotonic() - start >= 6 * 2 * 0.025
        # A row is 1,024 bytes.
        assert server.complete(prompt=[9] * 500, max_tokens=1)["timings"]["prompt_ms"] >= 500 + 50


def test_any_chunk_schedule_gives_the_same_text():
    texts = set()
    for chunks in [], ["--chunk", 7], ["--chunk", "1,2,300"]:
        with Server("-m", zoo("llama"), "--local-workers", 1, "-c", 512, *chunks) as server:
            texts.add(server.text(prompt=list(range(5, 405)), max_tokens=8, seed=1))
    assert len(texts) == 1


def test_the_load_generator_reports_what_the_server_did():
    with Server("-m", zoo("llama"), "--local-workers", 1) as server:
        result = json.loads(baton("bench", server.url, "--clients", 3, "--json").stdout)
        server.wait_for_requests(0)
        metrics = server.metrics()
        assert result["requests"] == metrics["baton_requests_ended_total"] == 9
        assert result["generated_tokens"] == metrics["baton_tokens_generated_total"] == 9 * 64
        assert result["cached_tokens"] == metrics["baton_tokens_cached_total"] > 0
        for times in result["first_token_ms"], result["inter_token_ms"]:
            assert 0 <= times["p50"] <= times["p90"] <= times["p99"] < 1000 * result["seconds"]
        flags = ["--workload", "long-prompt", "--clients", 1]
        assert "time to first token  p50" in baton("bench", server.url + "/v1/", *flags).stdout


def test_the_load_generator_names_a_refusal_or_a_missing_server(server):
    assert "prompt is too long" in refusal("bench", server.url, "--workload", "agent")
    assert "cannot get" in refusal("bench", f"127.0.0.1:{free_port()}")
