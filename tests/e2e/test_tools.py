"""Tool calls and structured output in the chat API."""

import json
import os
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest
from chats import (
    ASK,
    BRISK,
    CLOCK,
    TOOLS,
    WEATHER_SCHEMA,
    calls_in,
    chat,
    hermes,
    prompt_of,
    refused,
    saying,
    template_file,
    with_template,
)
from harness import byte_token
from jinja_reference import SEARCH, WEATHER, call, render, said

CHAT = "/v1/chat/completions"
TWO_CALLS = "Looking.\n" + hermes("get_weather", city="Oslo", days=2) + "\n" + hermes("clock")
# Each template, the text that ends a turn of calls in it, and whether a turn may have several.
NATIVE = [
    ("json-calls", "<|im_end|>", True),
    ("tagged-calls", "<|im_end|>", True),
    ("listed-calls", "</s>", True),
    ("Qwen-Qwen2.5-7B-Instruct", "<|im_end|>", True),
    ("Qwen3-Coder", "<|im_end|>", True),
    ("meta-llama-Llama-3.1-8B-Instruct", "<|eot_id|>", False),
    ("mistralai-Mistral-Nemo-Instruct-2407", "</s>", True),
    ("unsloth-mistral-Devstral-Small-2507", "</s>", True),
    ("deepseek-ai-DeepSeek-V3.1", "<｜end▁of▁sentence｜>", True),
    ("deepseek-ai-DeepSeek-V3.2", "<｜end▁of▁sentence｜>", True),
    ("GLM-4.6", "<|observation|>", True),
    ("openai-gpt-oss-120b", "<|call|>", False),
    ("moonshotai-Kimi-K2", "<|im_end|>", True),
    ("google-gemma-4-31B-it", "<|tool_response>", True),
]


@pytest.mark.parametrize(("name", "end", "is_parallel"), NATIVE, ids=[row[0] for row in NATIVE])
def test_calls_as_a_models_own_template_writes_them_are_parsed(name, end, is_parallel):
    search = {"exact": True, "limit": 3, "terms": ["a", 'b "c"'], "place": {"path": "/"}}
    calls = [("get_weather", {"city": '12\n "Zü" <b>'}), ("search", search)][: 1 + is_parallel]
    with with_template(name) as server:
        tools = [WEATHER, SEARCH]
        turn = said("assistant", "", tool_calls=[call(i, *one) for i, one in enumerate(calls)])
        source = template_file(name).read_text()
        variables = {"tools": tools, "bos_token": "<s>", "eos_token": "</s>"}
        before = render(source, messages=ASK, add_generation_prompt=True, **variables)
        after = render(source, messages=[*ASK, turn], **variables)
        # Where the prompt has an empty think block, the history has none.
        start = len(os.path.commonprefix([before, after]))
        start = start if start == len(before) else after.rfind("<", 0, start + 1)
        text = after[start:].split(end)[0].removeprefix("</think>")

        options = {"tools": tools} | saying(text)
        choice = chat(server, **options)
        assert calls_in(choice["message"]) == calls, text
        assert (choice["message"]["content"], choice["finish_reason"]) == (None, "tool_calls")
        deltas = [
            event["choices"][0]["delta"] for event in server.events(CHAT, messages=ASK, **options)
        ]
        pieces = [piece for delta in deltas for piece in delta.get("tool_calls", [])]
        for index, whole in enumerate(choice["message"]["tool_calls"]):
            streamed = [
                piece["function"]["arguments"] for piece in pieces if piece["index"] == index
            ]
            assert "".join(streamed) == whole["function"]["arguments"]


def test_two_calls_in_one_stream_and_their_way_back(server):
    options = {"model": "", "messages": ASK, "tools": TOOLS, "extra_body": saying(TWO_CALLS)}
    chunks = list(server.openai.chat.completions.create(stream=True, **options))
    assert chunks[-1].choices[0].finish_reason == "tool_calls"
    pieces = [piece for chunk in chunks for piece in chunk.choices[0].delta.tool_calls or []]
    assert [piece.index for piece in pieces] == sorted(piece.index for piece in pieces)
    for index, name in enumerate(["get_weather", "clock"]):
        first, *rest = (piece for piece in pieces if piece.index == index)
        assert first.id and (first.type, first.function.name) == ("function", name)
        assert rest and all(piece.id is None and piece.function.name is None for piece in rest)
        assert json.loads("".join(piece.function.arguments for piece in rest)) is not None

    message = server.openai.chat.completions.create(**options).choices[0].message
    assert message.content == "Looking."
    assert len({one.id for one in message.tool_calls}) == 2
    history = [*ASK, message.model_dump() | {"content": None}]
    history += [
        said("tool", f"to {one.function.name}", tool_call_id=one.id) for one in message.tool_calls
    ]
    reply = server.openai.chat.completions.create(
        model="", messages=history, tools=TOOLS, max_tokens=2, extra_body={"ignore_eos": True}
    )
    assert reply.choices[0].finish_reason == "length"
    # The zoo's template knows nothing of tools.
    prompt = prompt_of(server, history, tools=TOOLS)
    assert json.dumps(WEATHER_SCHEMA, separators=(",", ":"), ensure_ascii=False) in prompt
    assert (
        hermes("clock") + "<|im_end|>\n<|im_start|>user\n<tool_response>\nto get_weather" in prompt
    )


@pytest.mark.parametrize("seed", range(4))
def test_tool_choice_is_enforced(server, seed):
    def names(**options):
        choice = chat(server, tools=TOOLS, seed=seed, max_tokens=1000, **options)
        assert choice["finish_reason"] == "tool_calls"
        for name, arguments in calls_in(choice["message"]):
            jsonschema.validate(
                arguments, CLOCK["parameters"] if name == "clock" else WEATHER_SCHEMA
            )
            yield name

    assert list(names(tool_choice="required", **BRISK))
    assert len(list(names(tool_choice="required", parallel_tool_calls=False))) == 1
    for tool in TOOLS:
        assert list(names(tool_choice=tool)) == [tool["function"]["name"]]
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": TOOLS[1:]}}
    assert set(names(tool_choice=allowed, **BRISK)) == {"clock"}


def test_parallel_tool_calls_and_none_hold_whatever_the_model_writes(server):
    one = chat(server, tools=TOOLS, parallel_tool_calls=False, **saying(TWO_CALLS))
    assert [name for name, _ in calls_in(one["message"])] == ["get_weather"]
    none = chat(server, tools=TOOLS, tool_choice="none", **saying(TWO_CALLS))
    assert (none["message"]["content"], none["finish_reason"]) == (TWO_CALLS, "stop")


def test_a_call_that_was_cut_short_says_so_and_may_be_sent_back(server):
    fields = {
        "grammar": 'root ::= "<tool_call>{\\"name\\": \\"clock\\", \\"arguments\\": {\\"" "1"{99}'
    }
    choice = chat(server, tools=TOOLS, max_tokens=70, **fields)
    assert choice["finish_reason"] == "length"
    assert choice["message"]["tool_calls"][0]["function"]["arguments"].startswith('{"1')
    assert chat(server, [*ASK, choice["message"], *ASK], tools=TOOLS, max_tokens=1)
    whole = chat(server, tools=TOOLS, stop="11", **fields)
    assert whole["finish_reason"] == "stop"
    assert whole["message"]["tool_calls"][0]["function"]["arguments"].endswith("1" * 99)


def test_the_older_functions_make_the_round_trip(server):
    options = {"model": "", "functions": [CLOCK]}
    create = server.openai.chat.completions.create
    choice = create(messages=ASK, function_call={"name": "clock"}, **options).choices[0]
    assert (choice.finish_reason, choice.message.function_call.name) == ("function_call", "clock")
    history = [*ASK, choice.message.model_dump(), said("function", "noon", name="clock")]
    assert "noon" in prompt_of(server, history, functions=[CLOCK])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "nope"}}}, "'nope'"),
        ({"tool_choice": "required"}, "no tools"),
        ({"tools": TOOLS, "tool_choice": "often"}, "'tool_choice'"),
        ({"tools": TOOLS * 2}, "two tools are named 'get_weather'"),
        ({"tools": [{"function": {"name": 'a"b'}}]}, "cannot be a tool's name"),
        ({"tools": [{"function": {"name": "a", "parameters": []}}]}, "must be an object"),
        ({"tools": [{"type": "function"}]}, "'tools[0].function.name'"),
        ({"response_format": {"type": "json_schema"}}, "'response_format.schema'"),
        ({"response_format": {"type": "yaml"}}, "'response_format.type'"),
        ({"json_schema": {}, "grammar": 'root ::= "a"'}, "cannot be combined"),
    ],
)
def test_a_mistake_is_named(server, fields, cause):
    assert cause in refused(server, CHAT, messages=ASK, **fields)


class Forecast(pydantic.BaseModel):
    sky: Literal["clear", "grey"]
    degrees: int = pydantic.Field(ge=-40, le=40)
    next_day: "Forecast | None"


def test_the_sdk_parses_structured_output(server):
    reply = server.openai.chat.completions.parse(
        model="", messages=ASK, response_format=Forecast, seed=1, n=3, **BRISK
    )
    assert [type(choice.message.parsed) for choice in reply.choices] == [Forecast] * 3
    closing = {"logit_bias": {str(byte_token("}")): 100}}
    text = chat(server, response_format={"type": "json_object"}, **closing)["message"]["content"]
    assert json.loads(text) == {}


def test_a_keyword_that_is_not_enforced_is_named(server):
    schema = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}
    options = {"model": "", "messages": ASK, "max_tokens": 1}
    create = server.openai.chat.completions.with_raw_response.create
    output = {"name": "numbers", "schema": schema}
    with pytest.raises(openai.BadRequestError, match="uniqueItems"):
        create(response_format={"type": "json_schema", "json_schema": output}, **options)
    lenient = {"type": "json_schema", "json_schema": output | {"strict": False}}
    assert "uniqueItems" in create(response_format=lenient, **options).headers["x-baton-warning"]

    for parameter, named in ((schema, "uniqueItems"), ({"$ref": "#/nowhere"}, "nowhere")):
        tool = {"name": "odd", "parameters": {"properties": {"p": parameter}, "required": ["p"]}}
        warning = create(tools=[{"function": tool}], **options).headers["x-baton-warning"]
        assert named in warning and "of the tool odd" in warning
