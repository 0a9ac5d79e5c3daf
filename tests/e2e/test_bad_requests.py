"""A bad request gets OpenAI's error envelope with the cause, and the server goes on."""

import json
import random

import pytest

TEXT = "/v1/completions"
CHAT = "/v1/chat/completions"
USER = {"role": "user", "content": "a"}


def error_of(reply, status=400):
    assert reply.status_code == status, reply.text
    assert set(reply.json()["error"]) == {"message", "type", "param", "code"}
    return reply.json()["error"]["message"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"prompt": "a",}', "line 1, column 16"),
        (b'{"prompt": "\xff"}', "UTF-8"),
        (b'{"prompt": 1e999}', "not valid JSON"),
        (b"[]", "JSON object"),
        pytest.param(b"[" * 100_000, "nested", id="deep"),
    ],
)
def test_malformed_json(server, body, cause):
    assert cause in error_of(server.http.post(TEXT, content=body))


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        (TEXT, {}, "'prompt' is required"),
        (TEXT, {"prompt": []}, "yields no tokens"),
        (TEXT, {"prompt": [1, 512]}, "token id 512 in the prompt is out of range"),
        (TEXT, {"prompt": [-1]}, "token id -1"),
        (TEXT, {"prompt": [2**32 + 1]}, "out of range"),
        (TEXT, {"prompt": [1, 1.5]}, "'prompt[1]' must be a token id"),
        (TEXT, {"prompt": ["a"] * 2049}, "at most 2048 prompts"),
        (TEXT, {"prompt": "a", "logit_bias": {"512": 1}}, "token id 512 in logit_bias"),
        (TEXT, {"prompt": "a", "logit_bias": [[1.5, 1]]}, "token ids"),
        (TEXT, {"prompt": "a", "logit_bias": [[i, False] for i in range(512)]}, "every token"),
        (TEXT, {"prompt": "a", "top_p": "high"}, "'top_p' must be a number"),
        (TEXT, {"prompt": "a", "max_tokens": -5}, "'max_tokens' must not be negative"),
        (TEXT, {"prompt": "a", "stop": [1]}, "'stop[0]' must be a string"),
        (TEXT, {"prompt": "a", "stop": "x" * 2000}, "1024 bytes"),
        (TEXT, {"prompt": "a", "n": 129}, "n must be between 1 and 128"),
        (TEXT, {"prompt": "a", "suffix": "b"}, "'suffix' is not supported"),
        (CHAT, {"messages": []}, "at least one message"),
        (CHAT, {"messages": [{"role": "user"}]}, "'messages[0].content' is required"),
        (CHAT, {"messages": [USER | {"role": "wizard"}]}, "'wizard'"),
        (CHAT, {"messages": [USER | {"content": [{"type": "input_audio"}]}]}, "only text"),
        (
            CHAT,
            {"messages": [USER | {"content": [{"type": "image_url"}]}]},
            "image_url' is required",
        ),
        (CHAT, {"messages": [USER], "tools": [{}]}, "'tools[0].function.name' is required"),
        ("/detokenize", {"tokens": [512]}, "token id 512"),
        ("/tokenize", {}, "'content' is required"),
    ],
)
def test_a_bad_field_is_named(server, path, body, cause):
    assert cause in error_of(server.http.post(path, json=body))


def test_megabytes_of_prompt_are_refused_without_being_tokenized(server):
    message = error_of(server.http.post(TEXT, json={"prompt": "a" * 20_000_000}))
    assert message.startswith("prompt is too long: ") and "at the least" in message


def test_a_body_past_the_limit_and_an_unknown_route(server):
    assert "32.0 MiB" in error_of(server.http.post(TEXT, content=b" " * (33 << 20)), 413)
    assert "GET /v2/models" in error_of(server.http.get("/v2/models"), 404)


def test_no_mix_of_odd_values_is_a_server_error(server):
    values = [None, True, 0, -1, 0.5, 1e30, 2**64, "", "a", [], [[]], [1], {}, {"1": {}}, [USER]]
    fields = (
        "prompt messages temperature top_k top_p min_p seed stop logit_bias stream stream_options "
        "repeat_penalty repeat_last_n presence_penalty ignore_eos n model response_format "
        "grammar logprobs top_logprobs"
    )
    dice = random.Random(1)
    for _ in range(400):
        body = {"prompt": "a", "messages": [USER], "max_tokens": 2}
        body |= {field: dice.choice(values) for field in dice.sample(fields.split(), 2)}
        reply = server.http.post(dice.choice([TEXT, CHAT]), content=json.dumps(body))
        assert reply.status_code in (200, 400), (body, reply.text)
