"""Several choices, lists of prompts, echo, and llama-server's own routes."""

import json

from chats import ASK, prompt_of, refused, saying

GREEDY = {"temperature": 0, "max_tokens": 6, "ignore_eos": True}
PROMPT = "the quick <|im_start|>brown fox é"


def test_echo_scores_the_prompt_and_the_output(server):
    reply = server.complete(prompt=PROMPT, echo=True, logprobs=2, **saying(" jumps"))
    text, logprobs = reply["choices"][0]["text"], reply["choices"][0]["logprobs"]
    assert text == PROMPT + " jumps"
    # The end token has no entry.
    assert {len(column) for column in logprobs.values()} == {reply["usage"]["total_tokens"] - 1}
    assert logprobs["token_logprobs"][0] is None and logprobs["top_logprobs"][0] is None
    assert all(value < 0 for value in logprobs["token_logprobs"][1:])
    assert all(2 <= len(top) <= 3 for top in logprobs["top_logprobs"][1:])
    for token, offset in zip(logprobs["tokens"], logprobs["text_offset"], strict=True):
        assert token == "\ufffd" or text[offset:].startswith(token)


def test_a_prompts_scores_are_those_that_generating_it_gave(server):
    """Over several steps, with all of it in the cache already."""
    start = [1, 300, 301]
    written = server.post(
        "/completion", prompt=start, n_probs=1, return_tokens=True, **GREEDY | {"max_tokens": 150}
    )
    expected = [token["logprob"] for token in written["completion_probabilities"]]
    prompts = [start + written["tokens"], start + written["tokens"][:70]]
    choices = server.complete(prompt=prompts, echo=True, logprobs=1, max_tokens=0)["choices"]
    for choice, length in zip(choices, (150, 70), strict=True):
        scores = choice["logprobs"]["token_logprobs"][len(start) :]
        assert scores == expected[:length]


def test_each_prompt_gets_n_choices_streamed_or_not(server):
    prompts = ["one", [1, 300], "three"]
    options = {"prompt": prompts, "n": 7, "seed": 5, "max_tokens": 4, "ignore_eos": True}
    reply = server.complete(**options)
    texts = [choice["text"] for choice in reply["choices"]]
    assert [choice["index"] for choice in reply["choices"]] == list(range(21))
    assert len(set(texts)) > 15
    assert texts[7 + 2] == server.text(**options | {"prompt": prompts[1], "n": 1, "seed": 5 + 2})
    alone = [server.complete(prompt=one, max_tokens=0)["usage"]["prompt_tokens"] for one in prompts]
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (
        sum(alone),
        84,
    )

    chunks = [event["choices"][0] for event in server.events(**options)]
    for index, text in enumerate(texts):
        own = [chunk for chunk in chunks if chunk["index"] == index]
        assert "".join(chunk["text"] for chunk in own) == text
        assert [chunk["finish_reason"] for chunk in own] == [None] * (len(own) - 1) + ["length"]


def test_the_sdk_gathers_a_stream_of_several_chat_choices(server):
    options = {"model": "", "messages": ASK, "n": 3, "seed": 1, "extra_body": saying("Mild é")}
    with server.openai.chat.completions.stream(logprobs=True, **options) as stream:
        choices = stream.get_final_completion().choices
    assert [choice.message.content for choice in choices] == ["Mild é"] * 3
    for choice in choices:
        assert (
            b"".join(bytes(token.bytes) for token in choice.logprobs.content) == "Mild é".encode()
        )


def test_every_form_of_text_is_read_and_other_content_is_refused(server):
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "A"}], "name": "boss"},
        {"role": "user", "content": [{"type": "text", "text": "B"}, {"type": "text", "text": "C"}]},
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "D"}]},
        {"role": "assistant", "content": None, "refusal": "E"},
        {"role": "tool", "tool_call_id": "1", "content": [{"type": "image_url", "image_url": {}}]},
    ]
    prompt = prompt_of(server, messages)
    for part in ("system\nA<", "user\nB\nC<", "assistant\nD<", "assistant\nE<", "[image_url left"):
        assert part in prompt
    audio = [{"role": "user", "content": [{"type": "input_audio", "input_audio": {}}]}]
    assert "reads only text" in refused(server, "/v1/chat/completions", messages=audio)


def test_llama_servers_own_routes(server):
    properties = server.http.get("/props").json()
    assert properties["default_generation_settings"]["n_ctx"] == 2048
    assert "<|im_start|>" in properties["chat_template"] and properties["total_slots"] == 16

    options = {"prompt": "the fox", "temperature": 0, "n_predict": 6, "ignore_eos": True}
    reply = server.post("/completion", **options)
    assert reply["content"] == server.text(prompt="the fox", **GREEDY)
    assert (reply["stop"], reply["stop_type"], reply["tokens_predicted"]) == (True, "limit", 6)
    lines = server.http.post("/completion", json=options | {"stream": True}).text.split("\n\n")
    events = [json.loads(line.removeprefix("data: ")) for line in lines[:-1]]
    assert "".join(event["content"] for event in events) == reply["content"]
    assert [event["stop"] for event in events] == [False] * (len(events) - 1) + [True]

    both = server.post(
        "/completion", **options | {"prompt": ["a", "b"], "n_predict": 40, "return_tokens": True}
    )
    assert [(one["index"], len(one["tokens"])) for one in both] == [(0, 40), (1, 40)]

    stopped = server.post("/completion", prompt=[1, "a", 300], stop=["!"], **saying("so!no"))
    assert (stopped["content"], stopped["stop_type"], stopped["stopping_word"]) == (
        "so",
        "word",
        "!",
    )
    honoured = server.http.post("/completion", json=options | {"mirostat": 2, "typical_p": 1})
    assert honoured.is_success and "x-baton-warning" not in honoured.headers


def test_half_a_surrogate_pair_becomes_a_replacement_character(server):
    body = json.dumps({"messages": [{"role": "user", "content": "a\ud83d \ude00 😀 \\ud83d"}]})
    prompt = server.http.post("/apply-template", content=body).json()["prompt"]
    assert "a\ufffd \ufffd 😀 \\ud83d" in prompt
