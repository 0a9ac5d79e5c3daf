"""Faults that users of similar servers have met in streamed text."""

import pytest
from harness import forcing

EMOJI = "\N{GRINNING FACE}"


def pieces(events):
    return [event["choices"][0]["text"] for event in events if event["choices"][0]["text"]]


def test_an_emoji_whose_bytes_span_tokens_arrives_whole(server):
    events = server.events(**forcing(f"a{EMOJI}".encode()))
    assert "".join(pieces(events)) == f"a{EMOJI}"


def test_max_tokens_inside_a_character_is_a_valid_reply(server):
    request = forcing(f"a{EMOJI}".encode()) | {"max_tokens": 3}
    choice = server.complete(**request)["choices"][0]
    assert (choice["text"], choice["finish_reason"]) == ("a", "length")
    events = server.events(**request)
    assert (pieces(events), events[-1]["choices"][0]["finish_reason"]) == (["a"], "length")


def test_no_part_of_a_stop_text_is_streamed(server):
    events = server.events(**forcing(b"A\nUser:B"), stop=["\nUser:"])
    assert (pieces(events), events[-1]["choices"][0]["finish_reason"]) == (["A"], "stop")


@pytest.mark.parametrize("text", ["A\nUse!", "A\nUse"])
def test_held_text_is_released_when_the_stop_text_does_not_come(server, text):
    assert "".join(pieces(server.events(**forcing(text.encode()), stop="\nUser:"))) == text


@pytest.mark.parametrize("path", ["/v1/completions", "/v1/chat/completions"])
def test_the_usage_chunk_comes_last_and_only_when_asked_for(server, path):
    request = forcing(b"AB") | {"messages": [{"role": "user", "content": "a"}]}
    assert not any("usage" in event for event in server.events(path, **request))
    *others, last = server.events(path, **request, stream_options={"include_usage": True})
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 2)
    assert all(event["usage"] is None and event["choices"] for event in others)


def test_a_streamed_prompt_that_is_too_long_is_a_400_before_any_event(server):
    reply = server.http.post("/v1/completions", json={"prompt": [9] * 2049, "stream": True})
    assert (reply.status_code, reply.headers["content-type"]) == (400, "application/json")
    assert reply.json()["error"]["message"] == "prompt is too long: 2049 tokens > 2048 maximum"
    assert reply.json()["error"]["code"] == "context_length_exceeded"
