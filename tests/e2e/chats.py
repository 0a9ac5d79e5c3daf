"""What the tests of the chat APIs share."""

import json

import anthropic
import httpx2
import pytest
import scripted_model
from harness import Server, byte_token, zoo
from jinja_reference import TEMPLATE_DIR, TEMPLATES

ASK = [{"role": "user", "content": "What is the weather in Oslo?"}]
# Every value is bounded, so that a model of random weights finishes its call.
WEATHER_SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "enum": ["Oslo", "Zürich"], "description": "Where"},
        "days": {"type": "integer", "minimum": 1, "maximum": 9, "description": "How long"},
    },
    "required": ["city", "days"],
    "additionalProperties": False,
}
WEATHER = {"name": "get_weather", "description": "The weather.", "parameters": WEATHER_SCHEMA}
CLOCK = {
    "name": "clock",
    "description": "The time.",
    "parameters": {"type": "object", "properties": {}, "additionalProperties": False},
}
TOOLS = [{"type": "function", "function": tool} for tool in (WEATHER, CLOCK)]
# A zoo model that may end does, and writes no white space that it need not.
BRISK = {"logit_bias": {"4": 100, "261": -100} | {str(byte_token(c)): -100 for c in " \t\n"}}


def saying(text):
    """Request fields that make any model write this text."""
    return {"grammar": f"root ::= {json.dumps(text, ensure_ascii=False)}", "cache_prompt": False}


def hermes(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def template_file(name):
    """One of our own or a public one. Ours stand in for two of those where they are absent."""
    stand_ins = {"Qwen-Qwen3-0.6B": "json-calls", "Qwen3.5-4B": "tagged-calls"}
    files = {path.stem: path for path in TEMPLATES}
    return (
        files.get(name)
        or files.get(stand_ins.get(name))
        or pytest.skip(f"the public chat templates are not in {TEMPLATE_DIR}")
    )


def with_template(name, *flags, model="llama+quick"):
    return Server("-m", zoo(model), "-c", 8192, "--chat-template-file", template_file(name), *flags)


def scripted(folder, *pieces, template=None, flags=(), **options):
    """A server whose model wants to say the pieces, and skips any that its grammar forbids."""
    model = scripted_model.write(folder / "scripted.gguf", *pieces, **options)
    own = ["--chat-template-file", template_file(template)] if template else []
    return Server("-m", model, "-c", 8192, "-t", 1, *own, *flags)


def claude(server):
    return anthropic.Anthropic(
        base_url=server.url,
        api_key="unused",
        max_retries=0,
        http_client=httpx2.Client(trust_env=False),
        _strict_response_validation=True,
    )


def chat(server, messages=ASK, **body):
    return server.post("/v1/chat/completions", messages=messages, **body)["choices"][0]


def prompt_of(server, messages, **body):
    return server.post("/apply-template", messages=messages, **body)["prompt"]


def calls_in(message):
    functions = [call["function"] for call in message.get("tool_calls", [])]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def refused(server, path, **body):
    reply = server.http.post(path, json=body)
    assert reply.status_code == 400, reply.text
    return reply.json()["error"]["message"]


def typed_events(server, path, **body):
    """The events of a stream in which each is named for its type."""
    reply = server.http.post(path, json=body | {"stream": True})
    assert reply.status_code == 200, reply.text
    events = []
    for block in reply.content.decode().removesuffix("\n\n").split("\n\n"):
        name, data = block.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    return events
