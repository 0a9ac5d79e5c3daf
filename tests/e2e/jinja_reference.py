"""Python's jinja2, set up as transformers does, and conversations to render with it."""

import copy
import functools
import json
from datetime import datetime

import jinja2
import jinja2.ext
import jinja2.sandbox
from harness import ROOT

TEMPLATE_DIR = ROOT.parent / "shared" / "templates"
OWN_TEMPLATE_DIR = ROOT / "tests" / "e2e" / "templates"
TEMPLATES = sorted([*OWN_TEMPLATE_DIR.glob("*.jinja"), *TEMPLATE_DIR.glob("*.jinja")])
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


class Raised(Exception):
    """From a template's own raise_exception."""


class GenerationTag(jinja2.ext.Extension):
    tags = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("unchanged"), [], [], body)

    def unchanged(self, caller):
        return caller()


def raise_exception(message):
    raise Raised(message)


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    options = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@functools.cache
def compiled(source, sandbox):
    extensions = [GenerationTag, jinja2.ext.loopcontrols]
    environment = sandbox(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    environment.filters["tojson"] = tojson
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    return environment.from_string(source)


def render(source, **variables):
    """As transformers would, but a template may change a list or a dict, as Baton allows."""
    try:
        return compiled(source, jinja2.sandbox.ImmutableSandboxedEnvironment).render(variables)
    except jinja2.exceptions.SecurityError:
        lenient = compiled(source, jinja2.sandbox.SandboxedEnvironment)
        return lenient.render(copy.deepcopy(variables))


def tool(name, description, properties, required=(), **more):
    parameters = {"type": "object", "properties": properties, "required": list(required), **more}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def field(kind, description, **more):
    return {"type": kind, "description": description, **more}


WEATHER = tool(
    "get_weather",
    'Gives a city\'s weather, <now> & "later".',
    {
        "city": field("string", "Such as Zürich or 東京"),
        "unit": field("string", "The scale", enum=["celsius", "kelvin"], default="celsius"),
    },
    ["city"],
)
SEARCH = tool(
    "search",
    "Searches files.\nSlowly.",
    {
        "terms": field("array", "Words", items={"type": "string"}),
        "limit": field("integer", "At most", minimum=1, maximum=2**64 - 1),
        "ratio": field("number", "A share", minimum=1e-7, maximum=1.0),
        "exact": field("boolean", "Whole words"),
        "place": field("object", "Where", properties={"path": field("string", "A folder")}),
        "edits": field(
            "array",
            "Changes",
            items={"type": "object", "properties": {"old": field("string", "Before")}},
        ),
    },
    ["terms", "limit"],
    additionalProperties=False,
)
UNUSUAL = tool(
    "unusual",
    "",
    {
        "either": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
        "one": {"oneOf": [field("string", "Text"), field("integer", "A count")]},
        "maybe": field(["string", "null"], "Optional", nullable=True),
        "items": {"$ref": "#/$defs/Item"},
        "anything": {"type": "array"},
    },
    **{"$defs": {"Item": {"type": "object", "title": "Item"}}},
)
CLOCK = tool("clock", "Tells the time.", {})
BARE = {"type": "function", "function": {"name": "bare"}}


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def call(number, name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def result(number, name, content):
    return said("tool", content, tool_call_id=f"call0000{number}", name=name)


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


SYSTEM = said("system", "Be brief.")
ASK = said("user", "What's the weather?")
ANSWER = said("assistant", "It is mild.")
AGAIN = said("user", "  And tomorrow?\n")
UNICODE = "\u3000naïve 日本語 🙂 \u200d\u2028 'a' \"b\" \\ \t\x01\x7f <b>&\r\n\u00a0"
CALL = call(1, "get_weather", {"city": "Zürich", "unit": "kelvin"})
OTHER_CALL = call(
    2,
    "search",
    {"terms": ["a", "it's"], "limit": 3, "ratio": 0.5, "exact": True, "place": {"path": None}},
)
RESULT = result(1, "get_weather", '{"degrees": 290}')
OTHER_RESULT = result(2, "search", "Nothing.\n")
CALLING = said("assistant", "", tool_calls=[CALL])
THOUGHT = "\nLet me see.\n"

MESSAGES = {
    "user": [ASK],
    "system": [SYSTEM, ASK],
    "turns": [ASK, ANSWER, AGAIN],
    "system and turns": [SYSTEM, ASK, ANSWER, AGAIN, ANSWER],
    "developer": [said("developer", "Be kind."), ASK],
    "late system": [ASK, ANSWER, SYSTEM, AGAIN],
    "two users": [ASK, AGAIN],
    "empty": [said("system", ""), said("user", ""), said("assistant", ""), ASK],
    "no messages": [],
    "unicode": [said(role, UNICODE) for role in ("system", "user", "assistant", "user")],
    "parts": [said("system", parts("Be brief.")), said("user", parts("One", "two"))],
    "image": [said("user", [{"type": "image"}, *parts("What?")]), said("assistant", parts("A"))],
    "switch": [said("system", "Be brief. /no_think"), said("user", "Why? /think")],
    "reasoning": [ASK, ANSWER | {"reasoning_content": THOUGHT}] * 2,
    "thinking": [ASK, ANSWER | {"thinking": THOUGHT}] * 2,
    "think tags": [ASK, said("assistant", f"<think>{THOUGHT}</think>\n\nMild."), AGAIN],
    "call": [ASK, CALLING],
    "result": [SYSTEM, ASK, CALLING, RESULT],
    "round trip": [ASK, CALLING | {"content": "Wait."}, RESULT, ANSWER, AGAIN],
    "null content": [ASK, CALLING | {"content": None}, RESULT],
    "no content": [ASK, {"role": "assistant", "tool_calls": [CALL]}, RESULT],
    "parallel": [ASK, CALLING | {"tool_calls": [CALL, OTHER_CALL]}, RESULT, OTHER_RESULT],
    "no arguments": [ASK, CALLING | {"tool_calls": [call(1, "clock", {})]}, RESULT],
    "text arguments": [
        ASK,
        CALLING | {"tool_calls": [call(1, "get_weather", '{"city": "Oslo"}')]},
        RESULT,
    ],
    "reasoned calls": [
        ASK,
        CALLING | {"reasoning_content": THOUGHT, "thinking": THOUGHT},
        result(1, "get_weather", UNICODE),
        CALLING | {"tool_calls": [OTHER_CALL], "reasoning_content": UNICODE},
        OTHER_RESULT,
    ],
    "result in parts": [ASK, CALLING, result(1, "get_weather", parts("Mild", "dry"))],
}
TOOLS = {
    "no tools": {},
    "null tools": {"tools": None},
    "one tool": {"tools": [WEATHER]},
    "tools": {"tools": [WEATHER, SEARCH, CLOCK]},
}
OPTIONS = [
    {"enable_thinking": True, "thinking": True},
    {"enable_thinking": False, "thinking": False},
    {"reasoning_effort": "low", "thinking_budget": 1024},
    {"tools": []},
    {"tools": [UNUSUAL]},
    {"tools": [BARE]},
    {"tools": [WEATHER], "tools_in_user_message": False, "date_string": "1 May 2030"},
    {"tools": [WEATHER], "builtin_tools": ["browser", "python", "code_interpreter"]},
    {"documents": [{"doc_id": 1, "title": "Rain", "text": "It falls."}]},
]


def conversations():
    """Each one's name, and the variables that a client would give."""
    for name, messages in MESSAGES.items():
        for prompt in (True, False):
            basis = {"messages": messages, "add_generation_prompt": prompt}
            for offered, tools in TOOLS.items():
                yield f"{name}, {offered}, prompt {prompt}", basis | tools
    for name in ("system", "reasoning", "reasoned calls"):
        for number, options in enumerate(OPTIONS):
            basis = {"messages": MESSAGES[name], "add_generation_prompt": True}
            yield f"{name}, options {number}", basis | options


CONVERSATIONS = dict(conversations())
