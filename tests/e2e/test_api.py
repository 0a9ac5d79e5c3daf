"""The routes, as the official client and plain HTTP see them."""

import openai
import pytest
from harness import Server, byte_token, forcing, zoo

HELLO = [{"role": "user", "content": "hello"}]


def test_a_chat_stream_adds_up_to_the_unstreamed_reply(server):
    request = {"model": "any", "messages": HELLO, "max_tokens": 30, "seed": 3}
    request["extra_body"] = {"ignore_eos": True, "cache_prompt": False}
    whole = server.openai.chat.completions.create(**request)
    chunks = list(server.openai.chat.completions.create(**request, stream=True))
    assert whole.choices[0].message.content
    assert whole.choices[0].message.content == "".join(
        chunk.choices[0].delta.content or "" for chunk in chunks
    )
    assert chunks[0].choices[0].delta.role == "assistant"
    assert [chunk.choices[0].finish_reason for chunk in chunks[-2:]] == [None, "length"]
    assert (whole.model, whole.usage.completion_tokens) == ("tiny", 30)


def test_a_chat_is_the_completion_of_its_template(server):
    messages = [
        {"role": "developer", "content": "be brief"},
        {"role": "user", "content": [{"type": "text", "text": "hi"}]},
    ]
    prompt = (
        "<|im_start|>system\nbe brief<|im_end|>\n"
        "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"
    )
    chat = server.post("/v1/chat/completions", messages=messages, max_completion_tokens=9, seed=1)
    text = server.openai.completions.create(model="x", prompt=prompt, max_tokens=9, seed=1)
    assert chat["choices"][0]["message"]["content"] == text.choices[0].text
    assert chat["usage"]["prompt_tokens"] == text.usage.prompt_tokens


def test_seeds_repeat_and_differ(server):
    request = {"prompt": "a", "max_tokens": 20, "ignore_eos": True, "cache_prompt": False}
    assert server.text(**request, seed=1) == server.text(**request, seed=1)
    assert server.text(**request, seed=1) != server.text(**request, seed=2)
    assert server.text(**request) != server.text(**request)


def test_the_end_token_stops_unless_it_is_ignored(server):
    request = {"prompt": "a", "max_tokens": 5, "logit_bias": {"4": 100, "102": 50}}
    stopped = server.complete(**request)["choices"][0]
    assert (stopped["text"], stopped["finish_reason"]) == ("", "stop")
    assert server.text(**request, ignore_eos=True) == "aaaaa"
    assert server.text(prompt="a", max_tokens=2, logit_bias=[[4, False], [102, 50]]) == "aa"


def test_the_templates_stop_text_ends_a_chat_even_when_it_is_spelled_in_bytes(tmp_path):
    # The same number of bytes, so the file stays valid.
    data = zoo("llama").read_bytes()
    start, end = data.index(b"{% for m in"), data.index(b"{% endif %}") + len("{% endif %}")
    vicuna = b"{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}"
    model = tmp_path / "vicuna.gguf"
    model.write_bytes(data[:start] + vicuna.ljust(end - start) + data[end:])
    with Server("-m", model, "-c", 256) as server:
        request = forcing(b"XY</s>Z") | {"messages": [{"role": "user", "content": "a"}]}
        choice = server.post("/v1/chat/completions", **request)["choices"][0]
        assert (choice["message"]["content"], choice["finish_reason"]) == ("XY", "stop")


def test_max_tokens_is_clamped_to_the_context_and_may_be_zero(server):
    reply = server.complete(prompt=[9] * 2045, max_tokens=64000, ignore_eos=True)
    assert reply["usage"]["completion_tokens"] == 3
    reply = server.complete(prompt=[8] * 7, max_tokens=0)
    assert (reply["choices"][0]["text"], reply["usage"]["total_tokens"]) == ("", 7)


def test_timings_are_llama_servers(server):
    timings = server.complete(prompt=[77] * 10, max_tokens=6, ignore_eos=True)["timings"]
    assert (timings["prompt_n"], timings["predicted_n"]) == (10, 6)
    assert timings["draft_n_accepted"] <= timings["draft_n"]
    assert timings["prompt_per_second"] == pytest.approx(10_000 / timings["prompt_ms"])
    assert timings["predicted_ms"] > 0


def test_tokenize_and_detokenize_make_the_round_trip(server):
    tokens = server.post("/tokenize", content="<|im_start|>é\0!")["tokens"]
    assert tokens[0] == 3 and tokens[-1] == byte_token("!")
    assert server.post("/detokenize", tokens=tokens)["content"] == "<|im_start|> é\0!"
    assert server.post("/v1/tokenize", content="", add_special=True)["tokens"] == [1]
    assert 3 not in server.post("/tokenize", content="<|im_start|>", parse_special=False)["tokens"]


def test_models_and_health(server):
    assert [model.id for model in server.openai.models.list()] == ["tiny"]
    assert server.openai.models.retrieve("owner/name").id == "tiny"
    assert server.http.get("/health").json() == {"status": "ok"}


def test_a_long_body_that_curl_calls_a_form_is_read_as_json(server):
    body = '{"content": "' + "a" * 20000 + '"}'
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    assert len(server.http.post("/tokenize", content=body, headers=headers).json()["tokens"]) > 9000


def test_a_request_past_its_deadline_is_a_504():
    with Server("-m", zoo("llama"), "--request-timeout", 0.05) as server:
        with pytest.raises(openai.InternalServerError) as caught:
            server.openai.completions.create(model="x", prompt=[9] * 8000)
        assert caught.value.status_code == 504
        server.wait_for_requests(0)


def test_a_full_queue_is_a_429_with_retry_after():
    endless = {"prompt": "a", "ignore_eos": True}
    with (
        Server("-m", zoo("llama"), "-np", 1, "--queue", 1) as server,
        server.send(**endless),
        server.send(**endless),
    ):
        server.wait_for_requests(1, 1)
        reply = server.http.post("/v1/completions", json=endless)
        assert (reply.status_code, reply.headers["retry-after"]) == (429, "1")
