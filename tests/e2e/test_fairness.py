"""No client can stall another. bench/stalls.py measures how well."""

import json
import socket
from contextlib import ExitStack

import psutil
from faults import Stream
from harness import Server, byte_token, wait_until, zoo

ARITHMETIC = """root ::= e
e ::= t "+" e | t "-" e | t
t ::= f "*" t | f "/" t | f
f ::= "(" e ")" | [0-9]+"""
ENDLESS = {"prompt": "a", "ignore_eos": True, "max_tokens": 100_000}
SHORT = {"prompt": "b", "ignore_eos": True, "max_tokens": 4}


def favouring(text):
    return {"logit_bias": {str(byte_token(c)): 100 - 10 * i for i, c in enumerate(text)}}


def test_brackets_under_a_textbook_grammar_go_as_deep_as_they_like(server):
    text = server.text(prompt="a", grammar=ARITHMETIC, max_tokens=200, **favouring("("))
    assert text == "(" * 200


def test_a_recursive_schema_goes_as_deep_as_it_likes(server):
    left = {"left": {"$ref": "#"}}
    schema = {"anyOf": [{"properties": left | {op: {"type": "null"}}} for op in "abcd"]}
    text = server.text(prompt="a", json_schema=schema, max_tokens=400, **favouring('left{":'))
    assert text == '{"left":' * 50


def test_an_enum_of_thousands_is_followed(server):
    values = [f"{number * 7919:x}" for number in range(4000)]
    assert json.loads(server.text(prompt="a", json_schema={"enum": values})) in values


def test_a_samplers_second_turn_gets_only_the_likeliest_tokens(server):
    def drawn(samplers):
        body = {"prompt": "a", "n_predict": 1, "ignore_eos": True, "samplers": samplers, "seed": 1}
        body |= {"temperature": 1000, "top_k": 256, "n_probs": 5, "post_sampling_probs": True}
        (step,) = server.post("/completion", **body)["completion_probabilities"]
        return step["top_probs"]

    assert drawn(["typ_p", "typ_p", "temperature"]) == drawn(["top_k", "temperature"])
    assert drawn(["temperature"]) != drawn(["top_k", "temperature"])


def slow_server(*flags):
    """Its endless requests outlast any test."""
    return Server("-m", zoo("llama+quick"), "--local-workers", 1, "--link-delay-ms", 20, *flags)


def test_a_short_request_runs_at_once_beside_a_call_that_has_every_place():
    with slow_server() as server, server.send(n=16, **ENDLESS):
        server.wait_for_requests(16)
        assert server.complete(**SHORT)["usage"]["completion_tokens"] == 4
        server.wait_for_requests(16)


def test_a_second_key_gets_a_place_and_the_first_loses_nothing():
    with slow_server("-np", 2, "--api-key", "one,two", "--speculate", "off") as server:
        server.http.headers["authorization"] = "Bearer one"
        bodies = [ENDLESS | {"seed": n, "max_tokens": 60, "cache_prompt": False} for n in (1, 2)]
        streams = [Stream(server, body) for body in bodies]
        server.wait_for_requests(2)
        other = server.http.post("/v1/completions", json=SHORT, headers={"authorization": "two"})
        assert other.status_code == 200 and server.metrics()["baton_preemptions_total"] == 1
        assert [stream.outcome() for stream in streams] == [server.text(**one) for one in bodies]


def test_idle_connections_never_wake_and_do_not_delay_the_end():
    with ExitStack() as connections, Server("-m", zoo("llama+quick"), "-c", 256) as server:
        process = psutil.Process(server.process.pid)
        before = {thread.id for thread in process.threads()}
        for _ in range(50):
            connections.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        wait_until(lambda: len({thread.id for thread in process.threads()} - before) >= 50)
        idle = [
            psutil.Process(thread.id) for thread in process.threads() if thread.id not in before
        ]
        server.complete(**ENDLESS | {"max_tokens": 250, "n": 8})
        assert sum(thread.num_ctx_switches().voluntary for thread in idle) < 5 * len(idle)
