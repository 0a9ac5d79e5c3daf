"""The `grammar` and `logprobs` fields."""

import math
import random
import re

import pytest
from harness import LlamaServer, byte_token, forcing, zoo

LIST = r"""
# Comments, escapes and lines of every kind.
root ::= "[" (
    item ("," item){1,3}   # two to four
) "]"
item ::= [0-9] [0-9]? | "\"" [a-c\u00e9]{2} "\"" |
    "\x21"
"""


@pytest.mark.parametrize("grammar", [LIST, LIST.replace("\n", "\r\n")], ids=["LF", "CRLF"])
def test_the_output_matches_the_grammar_and_then_ends(server, grammar):
    item = r'([0-9]{1,2}|"[a-cé]{2}"|!)'
    for seed in range(8):
        choice = server.complete(prompt="a", grammar=grammar, seed=seed)["choices"][0]
        assert re.fullmatch(rf"\[{item}(,{item}){{1,3}}\]", choice["text"])
        assert choice["finish_reason"] == "stop"


def test_a_replay_is_keyed_by_the_grammar(server):
    for word in "yes", "no":
        assert server.text(prompt="b", temperature=0, grammar=f'root ::= "{word}"') == word


def test_a_grammar_with_exponentially_many_stacks_is_followed(server):
    doubling = "".join(f'r{i} ::= r{i + 1} "a" | r{i + 1} "b"\n' for i in range(40))
    text = server.text(prompt="a", grammar=f'root ::= r0\n{doubling}r40 ::= "c"')
    assert re.fullmatch("c[ab]{40}", text)


@pytest.mark.parametrize(
    ("grammar", "cause"),
    [
        ('start ::= "a"', "no rule named root"),
        ("root ::= word", "'word' is not defined"),
        ('\nroot ::= "a', 'line 2: expected a closing "'),
        ('root ::= "a"{3,2}', "a range"),
        ('root ::= "a"{6000000}', "fewer repetitions"),
        ('root ::= ""*', "something to repeat"),
        ('root ::= a root "x" | "y"\na ::= b\nb ::= ""', "'root' is left-recursive"),
        pytest.param("root ::= " + "(" * 100_000, "nested", id="deep"),
        pytest.param("#" * 3_000_000, "the limit is 2", id="large"),
    ],
)
def test_a_bad_grammar_is_refused_with_its_place(server, grammar, cause):
    reply = server.http.post("/v1/completions", json={"prompt": "a", "grammar": grammar})
    assert reply.status_code == 400 and cause in reply.json()["error"]["message"]


def test_no_damaged_grammar_harms_the_server_or_reaches_its_log(server):
    dice = random.Random(1)
    statuses = set()
    for _ in range(600):
        text = list(LIST)
        for _ in range(dice.randrange(1, 4)):
            text[dice.randrange(len(text))] = dice.choice(["", *'()[]{}<>!|*+?"\\-,.0#\n é'])
        body = {"prompt": "a", "max_tokens": 2, "grammar": "".join(text)}
        statuses.add(server.http.post("/v1/completions", json=body).status_code)
    assert statuses == {200, 400}
    assert "::=" not in server.log


def test_logprobs_are_those_of_llama_server(server):
    request = {"messages": [{"role": "user", "content": "hello"}], "max_tokens": 6}
    request |= {"temperature": 0, "logprobs": True, "top_logprobs": 3}
    request["logit_bias"] = {str(token): -100 for token in range(261)}
    with LlamaServer("-m", zoo("llama"), "-c", 256) as peer:
        expected = peer.post("/v1/chat/completions", **request)["choices"][0]["logprobs"]
    whole = server.openai.chat.completions.create(model="x", **request).choices[0].logprobs.content
    chunks = server.openai.chat.completions.create(model="x", stream=True, **request)
    parts = [chunk.choices[0].logprobs for chunk in chunks]
    for tokens in whole, [token for part in parts if part for token in part.content]:
        for ours, theirs in zip(tokens, expected["content"], strict=True):
            assert ours.token == theirs["token"]
            assert [top.logprob for top in ours.top_logprobs] == pytest.approx(
                [top["logprob"] for top in theirs["top_logprobs"]], abs=0.02
            )


def test_the_text_api_gives_logprobs_as_lists(server):
    lists = server.complete(**forcing("aéb".encode()), logprobs=2)["choices"][0]["logprobs"]
    assert lists["tokens"] == ["a", "\ufffd", "\ufffd", "b"]
    assert lists["text_offset"] == [0, 1, 2, 2]
    assert lists["top_logprobs"][0]["a"] == lists["token_logprobs"][0]
    # The bias that forces them is no part of the model's own probability.
    assert math.exp(lists["token_logprobs"][0]) < 0.5
    body = {"prompt": [byte_token("a")], "logprobs": 21}
    reply = server.http.post("/v1/completions", json=body | {"max_tokens": 1, "ignore_eos": True})
    assert "more than 20" in reply.headers["x-baton-warning"]


def test_an_overlong_form_does_not_pass_for_a_character(server):
    request = forcing(b"\xe0\x82\xa9") | {"grammar": "root ::= [^a]", "max_tokens": 4}
    text = server.text(**request)
    assert len(text) == 1 and text.encode().startswith(b"\xe0")
