"""Anthropic's /v1/messages, through the official SDK."""

from typing import Literal

import anthropic
import jsonschema
import pydantic
import pytest
from chats import ASK, BRISK, WEATHER_SCHEMA, claude, hermes, saying, with_template

TOOL = {"name": "get_weather", "description": "The weather.", "input_schema": WEATHER_SCHEMA}
BASE = {"model": "any", "max_tokens": 500, "messages": ASK}


def blocks_of(message):
    return [block.model_dump(exclude={"id"}, exclude_none=True) for block in message.content]


def test_a_stream_adds_up_to_the_message_and_its_blocks_go_back():
    text = "<think>\nhm\n</think>\n\nLooking.\n" + hermes("get_weather", city="Zürich", days=1)
    options = BASE | {"tools": [TOOL], "thinking": {"type": "adaptive"}}
    with with_template("Qwen-Qwen3-0.6B", "--local-workers", 1) as server:
        messages = claude(server).messages
        whole = messages.create(extra_body={"grammar": saying(text)["grammar"]}, **options)
        thinking, said, use = whole.content
        assert (thinking.thinking, said.text) == ("hm", "Looking.")
        assert (whole.stop_reason, use.input) == ("tool_use", {"city": "Zürich", "days": 1})
        with messages.stream(extra_body=saying(text), **options) as stream:
            streamed = stream.get_final_message()
        assert (blocks_of(streamed), streamed.stop_reason) == (blocks_of(whole), "tool_use")

        picture = {
            "type": "image",
            "source": {"type": "base64", "media_type": "image/png", "data": ""},
        }
        result = {"type": "tool_result", "tool_use_id": use.id, "content": [picture]}
        history = [*ASK, {"role": "assistant", "content": whole.content}]
        history += [{"role": "user", "content": [result, {"type": "text", "text": "Well?"}]}]
        usage = messages.create(**options | {"messages": history, "max_tokens": 1}).usage
        assert usage.cache_read_input_tokens >= whole.usage.input_tokens - 2
        counted = messages.count_tokens(
            model="", messages=history, tools=[TOOL], thinking=options["thinking"]
        )
        assert counted.input_tokens == usage.input_tokens + usage.cache_read_input_tokens


def test_a_model_thinks_only_when_asked_and_within_its_budget():
    options = BASE | {"max_tokens": 30, "extra_body": {"ignore_eos": True, "seed": 1}}
    with with_template("Qwen3.5-4B") as server:
        create = claude(server).messages.create
        assert [block.type for block in create(**options).content] == ["text"]
        thought = create(thinking={"type": "enabled", "budget_tokens": 5}, **options)
        assert [block.type for block in thought.content] == ["thinking", "text"]
        assert (thought.stop_reason, thought.usage.output_tokens) == ("max_tokens", 30)


def test_claude_codes_changing_first_line_does_not_spoil_the_cache(server):
    def usage(checksum):
        billing = f"x-anthropic-billing-header: cc_version=2.1; cc_entrypoint=cli; cch={checksum};"
        rules = {"type": "text", "text": "be good " * 50, "cache_control": {"type": "ephemeral"}}
        with claude(server).beta.messages.stream(
            system=[{"type": "text", "text": billing}, rules],
            tools=[TOOL, {"type": "web_search_20250305", "name": "web_search"}],
            metadata={"user_id": checksum},
            **BASE | {"max_tokens": 1},
        ) as stream:
            return stream.get_final_message().usage

    first, second = usage("aaaaa"), usage("bbbbb")
    assert first.input_tokens > 100 and second.input_tokens <= 1
    assert second.cache_read_input_tokens >= first.input_tokens


def test_stop_reasons(server):
    create = claude(server).messages.create
    ended = create(extra_body=saying("a;b"), **BASE)
    assert (ended.content[0].text, ended.stop_reason, ended.stop_sequence) == (
        "a;b",
        "end_turn",
        None,
    )
    cut = create(extra_body=saying("a;b"), stop_sequences=["!", ";"], **BASE)
    assert (cut.content[0].text, cut.stop_reason, cut.stop_sequence) == ("a", "stop_sequence", ";")


class Verdict(pydantic.BaseModel):
    answer: Literal["yes", "no"]


def test_tool_choice_and_structured_output(server):
    messages = claude(server).messages
    for choice in (
        {"type": "any", "disable_parallel_tool_use": True},
        {"type": "tool", "name": "get_weather"},
    ):
        [use] = messages.create(tools=[TOOL], tool_choice=choice, **BASE).content
        jsonschema.validate(use.input, WEATHER_SCHEMA)
    parsed = messages.parse(output_format=Verdict, extra_body=BRISK, **BASE).parsed_output
    assert isinstance(parsed, Verdict)


def test_errors_have_anthropics_form(server):
    client = claude(server)
    for fields, cause in [
        ({"messages": []}, "at least one"),
        ({"messages": [{"role": "user", "content": [{"type": "audio"}]}]}, "reads only text"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "source.data"),
        ({"messages": [{"role": "user", "content": "a " * 3000}]}, "prompt is too long"),
        ({"tools": [TOOL], "tool_choice": {"type": "tool", "name": "nope"}}, "'nope'"),
    ]:
        with pytest.raises(anthropic.BadRequestError, match=cause) as caught:
            client.messages.create(stream=True, **BASE | fields)
        assert caught.value.body["type"] == "error" and caught.value.request_id
        assert caught.value.body["error"]["type"] == "invalid_request_error"
    assert [model.id for model in client.models.list()] == ["tiny"]
