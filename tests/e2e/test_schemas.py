"""Output under a JSON Schema, against Python's jsonschema and pydantic."""

import json
import os
import random
import subprocess

import pytest
import random_schemas
from gbnf import Grammar
from harness import BUILD, byte_token
from jsonschema import Draft202012Validator, validators
from schemas import ADAPTERS, EXAMPLES, SCHEMAS


def compile_all(schemas):
    lines = "".join(json.dumps(schema) + "\n" for schema in schemas)
    output = subprocess.check_output([BUILD / "baton_schema"], input=lines.encode())
    return map(json.loads, output.splitlines())


@pytest.fixture(scope="module")
def compiled():
    return dict(zip(SCHEMAS, compile_all(SCHEMAS.values()), strict=True))


def check(name, text):
    schema = SCHEMAS[name]
    validator = validators.validator_for(schema)
    value = json.loads(text)
    validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER).validate(value)
    # This fails for a lone surrogate or an infinite number.
    json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    # jsonschema checks few formats unless it has further packages.
    if name in ADAPTERS:
        ADAPTERS[name].validate_json(text)


@pytest.mark.parametrize("name", SCHEMAS)
def test_whatever_the_grammar_derives_is_valid(compiled, name):
    assert compiled[name]["unenforced"] == []
    grammar, dice = Grammar(compiled[name]["grammar"]), random.Random(1)
    for _ in range(3 if name.startswith("long-") else 40):
        check(name, grammar.derive(dice))


@pytest.mark.parametrize("name", [name for name in SCHEMAS if EXAMPLES[name]])
def test_valid_values_can_be_written_in_the_usual_styles(compiled, name):
    grammar = Grammar(compiled[name]["grammar"])
    styles = [{}, {"separators": (",", ":")}, {"indent": 4}, {"indent": "\t"}]
    for value in EXAMPLES[name]:
        for style in styles:
            text = json.dumps(value, ensure_ascii=False, **style)
            check(name, text)
            assert grammar.accepts(text), text


def test_a_string_may_escape_any_character(compiled):
    grammar = Grammar(compiled["string"]["grammar"])
    assert grammar.accepts(r'"\u0041\/\u00e9\uD83D\ude00"')
    assert not any(map(grammar.accepts, [r'"\ud83d"', r'"\ude00"', '"\n"', r'"\x41"']))


def test_under_random_schemas_only_named_keywords_are_broken():
    dice = random.Random(1)
    rounds = int(os.environ.get("BATON_FUZZ_ROUNDS", 500))
    schemas = [random_schemas.schema(dice, dice.randint(0, 3)) for _ in range(rounds)]
    enforced = 0
    for schema, answer in zip(schemas, compile_all(schemas), strict=True):
        if "error" in answer:
            assert "cannot be met" in answer["error"] or "alternatives" in answer["error"], schema
            continue
        named = {entry.split()[0] for entry in answer["unenforced"]}
        enforced += not named
        grammar, validator = Grammar(answer["grammar"]), Draft202012Validator(schema)
        for text in {grammar.derive(dice, 40) for _ in range(10)}:
            for error in validator.iter_errors(json.loads(text)):
                assert named & keywords_in(error), (schema, text)
    assert enforced > rounds / 2


def keywords_in(error):
    return set(error.schema_path).union(*map(keywords_in, error.context))


# A model with random weights walks through the grammar at random. This makes its walks end.
CLOSING = {str(byte_token(closer)): 5 for closer in '"]}@\\'}


@pytest.mark.parametrize("name", SCHEMAS)
def test_a_models_output_is_valid(server, name):
    for seed in range(2):
        request = {"prompt": "a", "max_tokens": 1500, "temperature": 1, "logit_bias": CLOSING}
        choice = server.complete(json_schema=SCHEMAS[name], seed=seed, **request)["choices"][0]
        assert choice["finish_reason"] == "stop"
        check(name, choice["text"])
