"""What a model means to call arrives, though a grammar stands in between."""

import pytest
from chats import ASK, calls_in, chat, scripted, template_file, with_template
from jinja_reference import call, render, said

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
HEADERS = {"properties": {"headers": {"type": "object", "additionalProperties": STRING}}}
SPAN = {"type": "object", "properties": {"end": INTEGER, "start": INTEGER}, "required": ["start"]}
EITHER = {
    "oneOf": [
        {"properties": {"by": {"const": by}, "value": kind}, "required": ["by", "value"]}
        for by, kind in (("number", INTEGER), ("name", STRING))
    ]
}
# Each template, and what its calls start with and are followed by.
FORMATS = [
    ("json-calls", "<tool_call>", "<|im_end|>"),
    ("tagged-calls", "<tool_call>", "<|im_end|>"),
    ("Qwen3-Coder", "<tool_call>", "<|im_end|>"),
    ("google-gemma-4-31B-it", "<|tool_call>", "<|tool_response>"),
    ("deepseek-ai-DeepSeek-V4", "<｜DSML｜tool_calls>", "<｜end▁of▁sentence｜>"),
    ("Kimi-K3", "<|close|>response", "<|close|>message"),
    ("MiniMax-M1", "<tool_calls>", "<end_of_sentence>"),
    ("MiniMax-M3", "]<]minimax[>[<tool_call>", "[e~["),
    ("LFM2.5-8B-A1B", "<|tool_call_start|>", "<|im_end|>"),
]


@pytest.mark.parametrize(("name", "start", "end"), FORMATS, ids=[row[0] for row in FORMATS])
def test_odd_keys_unions_and_any_order_arrive(tmp_path, name, start, end):
    meant = [
        ("fetch", HEADERS, {"headers": {"Content-Type": "text/plain"}}),
        ("find", EITHER, {"value": "42", "by": "name"}),
        ("read", SPAN, {"start": 3, "end": 9}),
    ]
    tools = [
        {"type": "function", "function": {"name": tool, "description": "-", "parameters": schema}}
        for tool, schema, _ in meant
    ]
    calls = [(tool, arguments) for tool, _, arguments in meant]
    turn = said("assistant", "", tool_calls=[call(i, *one) for i, one in enumerate(calls)])
    prompt = render(
        template_file(name).read_text(), messages=[*ASK, turn], tools=None, eos_token=""
    )
    text = prompt[prompt.index(start, prompt.index(ASK[0]["content"])) :].split(end)[0]
    pieces = text[: len(text) // 2], text[len(text) // 2 :]

    with scripted(tmp_path, *pieces, template=name) as server:
        choice = chat(server, tools=tools, temperature=0, reasoning_effort="none", max_tokens=40)
        assert (calls_in(choice["message"]), choice["finish_reason"]) == (calls, "tool_calls")
        assert not choice["message"]["content"]
        assert "emulated" not in server.log


@pytest.mark.parametrize(
    ("name", "pieces"),
    [
        ("MiniMax-M3", ["<mm:think>", "Let me see.", "</mm:think>", "Mild."]),
        (
            "Kimi-K3",
            ["Let me see.", "<|close|>think<|sep|>", "<|open|>response<|sep|>", "Mild."]
            + ["<|close|>response<|sep|>", "<|close|>message<|sep|>", "and on"],
        ),
    ],
)
def test_markers_of_reasoning_are_taken_from_the_template(tmp_path, name, pieces):
    with scripted(tmp_path, *pieces, template=name) as server:
        message = chat(server, temperature=0)["message"]
        assert (message["reasoning_content"], message["content"]) == ("Let me see.", "Mild.")


def test_a_template_whose_tools_are_emulated_is_pointed_out():
    with with_template("LFM2.5-Instruct") as server:
        assert "tools are emulated" in server.log
