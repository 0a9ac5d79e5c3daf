"""/v1/responses, through the official SDK."""

import json
from typing import Literal

import openai
import pydantic
import pytest
from chats import BRISK, CLOCK, WEATHER, hermes, refused, saying, typed_events, with_template
from harness import Server, zoo

FUNCTION = {"type": "function", "strict": False, **WEATHER}


def without_ids(response):
    ids = {"id", "call_id", "parsed_arguments"}
    items = [item.model_dump(exclude=ids, exclude_none=True) for item in response.output]
    return response.status, items


@pytest.fixture(scope="module")
def thinker():
    with with_template("Qwen-Qwen3-0.6B", "--local-workers", 1) as running:
        yield running


@pytest.mark.parametrize("summary", [None, "auto"])
def test_a_stream_adds_up_to_the_response(thinker, summary):
    text = "<think>\nhm é\n</think>\n\nLooking.\n" + hermes("get_weather", city="Oslo", days=1)
    options = {"model": "", "input": "Oslo?", "tools": [FUNCTION], "extra_body": saying(text)}
    options["reasoning"] = {"summary": summary}
    whole = thinker.openai.responses.create(**options)
    reasoning, message, call = whole.output
    assert (reasoning.content[0].text, whole.output_text) == ("hm é", "Looking.")
    assert [part.text for part in reasoning.summary] == (["hm é"] if summary else [])
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Oslo", "days": 1})
    assert 0 < whole.usage.output_tokens_details.reasoning_tokens < whole.usage.output_tokens

    with thinker.openai.responses.stream(**options) as stream:
        events = list(stream)
        assert without_ids(stream.get_final_response()) == without_ids(whole)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (events[0].type, events[-1].type) == ("response.created", "response.completed")
    for index, expected in enumerate(["hm é", message.content[0].text, call.arguments]):
        own = [event for event in events if getattr(event, "output_index", None) == index]
        assert (own[0].type, own[-1].type) == (
            "response.output_item.added",
            "response.output_item.done",
        )
        assert "".join(event.delta for event in own if event.type.endswith(".delta")) == expected


def test_a_conversation_goes_on_by_id_by_reference_or_in_full(thinker):
    create = thinker.openai.responses.create
    ask = {"role": "user", "content": "The time?"}
    options = {"model": "", "tools": [{"type": "function", **CLOCK}]}
    forced = {"grammar": saying("<think>hm</think>" + hermes("clock"))["grammar"]}
    first = create(
        input=[ask], include=["reasoning.encrypted_content"], extra_body=forced, **options
    )
    reasoning, call = (item.model_dump(exclude_none=True) for item in first.output)
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "noon"}
    options |= {"max_output_tokens": 1, "extra_body": {"ignore_eos": True}}

    second = create(input=[result], previous_response_id=first.id, **options)
    assert (second.status, second.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens - 2
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    for middle in (references, [reasoning, call], [reasoning | {"content": None}, call]):
        usage = create(input=[ask, *middle, result], store=False, **options).usage
        assert usage.input_tokens == second.usage.input_tokens
        assert usage.input_tokens_details.cached_tokens >= usage.input_tokens - 1
    counted = thinker.openai.responses.input_tokens.count(input=[ask], tools=options["tools"])
    assert counted.input_tokens == first.usage.input_tokens


def test_a_response_is_kept_for_its_own_key_until_it_is_deleted(server):
    responses = server.openai.responses
    kept = responses.create(model="", input="hi", max_output_tokens=2)
    assert responses.retrieve(kept.id) == kept
    with pytest.raises(openai.NotFoundError):
        server.openai.with_options(api_key="another").responses.retrieve(kept.id)
    responses.delete(kept.id)
    for gone in (kept, responses.create(model="", input="hi", max_output_tokens=2, store=False)):
        with pytest.raises(openai.BadRequestError, match=gone.id):
            responses.create(model="", input="more", previous_response_id=gone.id)


def test_custom_and_namespaced_tools_make_the_round_trip_and_hosted_ones_are_skipped(server):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    inner = {"type": "function", **CLOCK}
    tools = [
        {"type": "web_search"},
        {"type": "custom", "name": "apply_patch", "format": grammar},
        {"type": "namespace", "name": "home", "description": "At home", "tools": [inner]},
    ]
    patch = '*** Begin\n+ "é"\n*** End'
    options = {"model": "", "tools": tools, "input": "Do it."}
    text = hermes("apply_patch", input=patch) + hermes("home__clock")
    with server.openai.responses.stream(extra_body=saying(text), **options) as stream:
        response = stream.until_done().get_final_response()
    custom, function = response.output
    assert (custom.type, custom.name, custom.input) == ("custom_tool_call", "apply_patch", patch)
    assert (function.type, function.namespace, function.name) == ("function_call", "home", "clock")
    assert [tool.type for tool in response.tools] == ["custom", "namespace"]

    results = [
        {"type": "custom_tool_call_output", "call_id": custom.call_id, "output": "done"},
        {"type": "function_call_output", "call_id": function.call_id, "output": "noon"},
        {"type": "web_search_call", "id": "ws", "status": "completed"},
    ]
    options |= {"input": results, "previous_response_id": response.id}
    again = server.openai.responses.create(
        tool_choice={"type": "function", "name": "clock"}, **options
    )
    assert [(item.namespace, item.name) for item in again.output] == [("home", "clock")]
    assert again.usage.input_tokens > response.usage.input_tokens + len(patch)


class Verdict(pydantic.BaseModel):
    answer: Literal["yes", "no"]


def test_structured_output_and_logprobs(server):
    response = server.openai.responses.parse(
        model="", input="?", text_format=Verdict, top_logprobs=2, extra_body=BRISK
    )
    assert isinstance(response.output_parsed, Verdict)
    logprobs = response.output[0].content[0].logprobs
    assert "".join(token.token for token in logprobs) == response.output_text
    assert {len(token.top_logprobs) for token in logprobs} == {2}


def test_mistakes_are_named(server):
    for fields, cause in [
        ({}, "'input' is required"),
        ({"input": "a", "background": True}, "'background'"),
        ({"input": [{"type": "function_call_output"}]}, "'input[0].output'"),
        ({"input": "a", "tool_choice": {"type": "web_search"}}, "hosts no tools"),
        ({"input": "a " * 3000, "stream": True}, "prompt is too long"),
    ]:
        assert cause in refused(server, "/v1/responses", **fields)


def test_waiting_overload_and_failure_come_in_each_apis_own_form():
    flags = ["--local-workers", 1, "--link-delay-ms", 100, "--speculate", "off"]
    flags += ["-np", 1, "--queue", 0, "--keep-alive", 0.02, "--request-timeout", 0.7]
    endless = {"input": "a", "messages": [{"role": "user", "content": "a"}], "ignore_eos": True}
    with Server("-m", zoo("llama"), *flags) as server:
        events = typed_events(server, "/v1/responses", **endless)
        assert sum(event["type"] == "response.in_progress" for event in events) > 1
        assert "deadline" in events[-1]["response"]["error"]["message"]
        events = typed_events(server, "/v1/messages", **endless)
        assert {"type": "ping"} in events and events[-1]["error"]["type"] == "timeout_error"

    with (
        Server("-m", zoo("llama"), *flags[:-2]) as server,
        server.send(prompt="a", ignore_eos=True),
    ):
        server.wait_for_requests(1)
        for path, status in (("/v1/responses", 503), ("/v1/messages", 429)):
            reply = server.http.post(path, json=endless)
            assert (reply.status_code, "retry-after" in reply.headers) == (status, True)
