"""The template engine against Python's jinja2."""

import json
import re
import subprocess
from datetime import date

import jinja_reference as reference
import jinja_snippets as snippets
import pytest
from harness import BUILD
from jinja_reference import CONVERSATIONS, SPECIAL_TOKENS, TEMPLATES

each_template = pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
SENTINEL = "<|777|>"
# Gemma 2 refuses every conversation with a system message or a tool result, which is most of them.
MIN_SHARE = 0.25


def ours(cases):
    """The engine's answer to each pair of a template and a client's variables."""
    lines, last = [], None
    for source, variables in cases:
        request = {"trusted": SPECIAL_TOKENS, "foreign": variables}
        lines.append(json.dumps(request if source == last else request | {"template": source}))
        last = source
    command = [BUILD / "baton_render"]
    done = subprocess.run(command, input="\n".join(lines).encode(), capture_output=True, check=True)
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(answers) == len(cases)
    return answers


def theirs(source, variables):
    try:
        return {"text": reference.render(source, **SPECIAL_TOKENS, **variables)}
    except reference.Raised as raised:
        return {"raised": str(raised)}
    except Exception as error:
        return {"error": repr(error)}


def outcome(answer):
    return answer.get("text"), answer.get("raised")


def both(cases):
    """Our answers and theirs, from one day, since some templates print the date."""
    while True:
        today = date.today()
        pairs = list(zip(ours(cases), [theirs(*case) for case in cases], strict=True))
        if today == date.today():
            return pairs


def divided(answer):
    """The template's own text, with a NUL for each foreign span; and those spans."""
    data, own, foreign, done = answer["text"].encode(), [], [], 0
    for begin, end in answer["foreign"]:
        assert done <= begin < end <= len(data)
        own.append(data[done:begin].decode())
        foreign.append(data[begin:end].decode())
        done = end
    return "\0".join([*own, data[done:].decode()]), foreign


@each_template
def test_a_template_renders_as_in_jinja2(path):
    source = path.read_text()
    pairs = both([(source, variables) for variables in CONVERSATIONS.values()])
    for name, (got, wanted) in zip(CONVERSATIONS, pairs, strict=True):
        assert outcome(got) == outcome(wanted), (name, got.get("error"), wanted.get("error"))
    assert sum("text" in got for got, _ in pairs) > len(pairs) * MIN_SHARE


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("table", ["EXPRESSIONS", "TEMPLATES", "FAILURES"])
def test_the_language_is_that_of_jinja2(table):
    sources = getattr(snippets, table)
    pairs = both([(source, snippets.VARIABLES) for source in sources])
    wrong = [
        (source, got, wanted)
        for source, (got, wanted) in zip(sources, pairs, strict=True)
        if outcome(got) != outcome(wanted) or ("text" in wanted) == (table == "FAILURES")
    ]
    assert not wrong, "\n".join(map(str, wrong))


def with_sentinels(value, key=None):
    """In every string and key, but for those that templates choose their way by."""
    if isinstance(value, dict):
        inner = key in ("properties", "arguments")
        return {name + SENTINEL * inner: with_sentinels(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [with_sentinels(item, key) for item in value]
    if not isinstance(value, str) or key in ("role", "type") or not value:
        return value
    # Mistral's templates count the characters of an id.
    return value[-2:] + SENTINEL if key in ("id", "tool_call_id") else SENTINEL + value + SENTINEL


@each_template
def test_a_template_marks_what_the_client_wrote_and_nothing_else(path):
    source = path.read_text()
    inputs = [with_sentinels(variables) for variables in CONVERSATIONS.values()]
    seen = 0
    for variables, answer in zip(inputs, ours([(source, it) for it in inputs]), strict=True):
        if "text" not in answer:
            continue
        own, foreign = divided(answer)
        assert "777" not in own
        assert sum(span.count(SENTINEL) for span in foreign) == answer["text"].count(SENTINEL)
        seen += SENTINEL in answer["text"]
        given = json.dumps(variables, ensure_ascii=False)
        for marker in re.findall(r"<[^<>\s]+>|\[/?[A-Z_]+\]", "\0".join(foreign)):
            assert marker in given or "\0" in marker
    assert seen > len(inputs) * MIN_SHARE


def test_every_operation_keeps_the_marks():
    variables = {"s": " 7a7 \n7é7,7", "d": {"7k": ["7v", {"7": "7"}]}, "f": "7{}7%s7"}
    sources = snippets.MARK_KEEPERS
    for source, answer in zip(sources, ours([(it, variables) for it in sources]), strict=True):
        own, foreign = divided(answer)
        assert "7" in answer["text"] and "7" not in own, source
        assert "#" not in "".join(foreign), source
