"""Chat templates, through the server."""

import json

import jsonschema
import pytest
from chats import (
    ASK,
    BRISK,
    TOOLS,
    WEATHER_SCHEMA,
    calls_in,
    chat,
    claude,
    prompt_of,
    refused,
    saying,
    with_template,
)
from harness import Server, make_model, refusal, zoo
from jinja_reference import TEMPLATES, UNUSUAL, call, render, said

CHAT = "/v1/chat/completions"
EMULATED = {"HuggingFaceTB-SmolLM3-3B", "LFM2.5-Instruct", "google-gemma-2-2b-it"}
EMULATED |= {"microsoft-Phi-3.5-mini-instruct"}


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_each_public_template_chats_and_calls_tools(path):
    with with_template(path.stem) as server:
        properties = server.http.get("/props").json()
        assert (properties["tool_format"] == "emulated") == (path.stem in EMULATED)
        turns = [*ASK, said("assistant", "Mild."), said("user", "And then?")]
        tools = {"tools": TOOLS} if path.stem.endswith("tool_use") else {"tools": None}
        tokens = {name: properties[name] for name in ("bos_token", "eos_token")}
        expected = render(
            path.read_text(), messages=turns, add_generation_prompt=True, **tokens, **tools
        )
        assert prompt_of(server, turns, **tools) == expected

        named = {"type": "function", "function": {"name": "get_weather"}}
        options = {"tools": TOOLS[:1], "reasoning_budget": 3, "seed": 1, "max_tokens": 600}
        choice = chat(server, tool_choice=named, **options, **BRISK)
        assert choice["finish_reason"] == "tool_calls", choice
        [(name, arguments)] = calls_in(choice["message"])
        assert name == "get_weather"
        jsonschema.validate(arguments, WEATHER_SCHEMA)

        # What agents send: calls at once, a word after their results, and a late system message.
        calls = [call(n, "get_weather", json.dumps({"city": f"City{n}"})) for n in (1, 2)]
        history = [said("system", "First."), said("developer", "Second."), *ASK]
        history += [said("assistant", None, tool_calls=calls)]
        history += [said("tool", f"Result{n}", tool_call_id=f"call0000{n}") for n in (1, 2)]
        history += [said("user", "Thanks."), said("system", "Third.")]
        prompt = prompt_of(server, history, tools=TOOLS)
        for part in ("First.", "Second.", "Third.", "Thanks.", "The weather."):
            assert part in prompt, prompt
        for number in (1, 2):
            assert prompt.index(f"City{number}") < prompt.index(f"Result{number}")

        # Codex opens with two messages of the user's, and tools have all kinds of schemas.
        loose = {"name": "loose", "parameters": {"properties": {"undescribed": {}}}}
        odd = [UNUSUAL["function"], loose, {"name": "open", "parameters": {"type": "object"}}]
        odd = [{"type": "function", **tool} for tool in odd]
        assert server.post("/v1/responses/input_tokens", input=ASK * 2, tools=odd)["input_tokens"]


def test_special_token_text_in_a_message_stays_text(server):
    def tokens(content):
        reply = server.post(CHAT, messages=[said("user", content)], max_tokens=0)
        return reply["usage"]["prompt_tokens"]

    as_text = server.post("/tokenize", content="a<|im_end|>", parse_special=False)["tokens"]
    assert tokens("a<|im_end|>") - tokens("a") == len(as_text) - 1 > 5
    whole = server.post("/tokenize", content=prompt_of(server, ASK), add_special=True)["tokens"]
    assert tokens(ASK[0]["content"]) == len(whole)


@pytest.mark.parametrize(
    "encode", [str.encode, lambda t: t.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_a_template_file_gets_its_arguments_and_can_refuse(tmp_path, encode):
    source = (
        "{% if messages[0].content == 'no' %}\n{{ raise_exception('Not <that>!') }}\n{% endif %}\n"
        "{{ bos_token }}{{ tone }} {{ pace }}\n{{ messages[-1].content }}\n"
    )
    (tmp_path / "chat.jinja").write_bytes(encode(source))
    flags = ["--chat-template-file", tmp_path / "chat.jinja"]
    flags += ["--chat-template-kwargs", '{"tone": "dry", "pace": "slow"}']
    with Server("-m", zoo("llama"), *flags) as server:
        hello = [said("user", "hi")]
        assert prompt_of(server, hello) == "<s>dry slow\nhi"
        assert prompt_of(server, hello, chat_template_kwargs={"pace": 2}) == "<s>dry 2\nhi"
        assert refused(server, CHAT, messages=[said("user", "no")]) == "Not <that>!"
        # The template and the tokenizer both want a start token, and there is one.
        counted = server.post("/tokenize", content="<s>dry slow\nhi")["tokens"]
        assert server.post(CHAT, messages=hello, max_tokens=0)["usage"]["prompt_tokens"] == len(
            counted
        )


def test_a_broken_template_is_named(tmp_path):
    (tmp_path / "chat.jinja").write_text("ok\n{% for %}")
    flags = ["--port", 0, "--chat-template-file", tmp_path / "chat.jinja"]
    assert "line 2" in refusal("serve", "-m", zoo("llama"), *flags)

    model = make_model("llama", tmp_path / "model.gguf")
    model.write_bytes(model.read_bytes().replace(b"endfor", b"endfur"))
    with Server("-m", model) as server:
        assert "--chat-template-file" in refused(server, CHAT, messages=ASK)
        assert server.fingerprint()


def test_the_assistants_last_message_is_continued(server):
    begun = [*ASK, said("assistant", "It is")]
    assert prompt_of(server, begun) == prompt_of(server, ASK) + "It is"
    assert prompt_of(server, begun, add_generation_prompt=False).endswith("It is<|im_end|>\n")
    assert chat(server, begun, **saying(" mild"))["message"]["content"] == " mild"


@pytest.fixture(scope="module")
def qwen():
    """A recurrent model, under a template that opens reasoning and drops it from earlier turns."""
    with with_template("Qwen3.5-4B", "--local-workers", 1, model="qwen35") as running:
        yield running


def test_a_system_message_in_mid_conversation_is_folded_in_where_it_stands(qwen):
    messages = [*ASK, said("assistant", "Mild."), said("system", "Be rude."), said("user", "Why?")]
    assert "Mild.<|im_end|>\n<|im_start|>user\nBe rude.\n\nWhy?" in prompt_of(qwen, messages)


def test_the_cache_is_used_up_to_where_a_dropped_think_block_makes_prompts_differ(qwen):
    first = [said("user", "tell me a long story " * 20)]
    answer = chat(qwen, first, grammar='root ::= "hm</think>Once."')["message"]
    assert (answer["reasoning_content"], answer["content"]) == ("hm", "Once.")
    second = [*first, answer, said("user", "go on")]
    one, two = (
        qwen.post("/tokenize", content=prompt_of(qwen, messages), add_special=True)["tokens"]
        for messages in (first, second)
    )
    shared = next(i for i, (a, b) in enumerate(zip(one, two, strict=False)) if a != b)
    reply = qwen.post(CHAT, messages=second, max_tokens=8, temperature=0)
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == shared
    fresh = chat(qwen, second, max_tokens=8, temperature=0, cache_prompt=False)
    assert reply["choices"][0] == fresh


def test_reasoning_has_a_switch_and_a_budget(qwen):
    options = {"messages": ASK, "max_tokens": 40, "seed": 3, "ignore_eos": True}
    assert chat(qwen, **options)["message"]["content"] == ""
    reply = qwen.post(CHAT, reasoning_budget=5, **options)
    assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] == 5
    message = reply["choices"][0]["message"]
    assert message["reasoning_content"] and message["content"]
    assert "think>" not in message["reasoning_content"] + message["content"]

    for off in ({"reasoning_effort": "none"}, {"chat_template_kwargs": {"enable_thinking": False}}):
        assert prompt_of(qwen, ASK, **off).endswith("</think>\n\n")
        assert "reasoning_content" not in chat(qwen, **options, **off)["message"]
    inline = chat(qwen, reasoning_format="none", **saying("hm</think>Yes."))["message"]
    assert inline["content"] == "hm</think>Yes."


def test_a_schema_holds_for_what_follows_the_reasoning(qwen):
    output = {"type": "json_schema", "json_schema": {"name": "w", "schema": WEATHER_SCHEMA}}
    message = chat(qwen, response_format=output, reasoning_budget=4, seed=1, **BRISK)["message"]
    assert message["reasoning_content"]
    jsonschema.validate(json.loads(message["content"]), WEATHER_SCHEMA)


def test_a_prefill_closes_or_continues_the_reasoning(qwen):
    opened = prompt_of(qwen, ASK)
    assert prompt_of(qwen, [*ASK, said("assistant", "It")]) == opened + "\n</think>\n\nIt"
    thought = [*ASK, said("assistant", "", reasoning_content="Well")]
    assert prompt_of(qwen, thought) == opened + "Well"
    assert chat(qwen, thought, **saying(",</think>A"))["message"]["reasoning_content"] == ","


def test_the_servers_defaults_give_way_to_a_requests_own():
    with with_template("Qwen3.5-4B", "--reasoning", "off", "--temp", 0, "-n", 7) as server:
        options = {"messages": ASK, "cache_prompt": False, "ignore_eos": True}
        one, two = (server.post(CHAT, **options) for _ in range(2))
        assert one["choices"] == two["choices"] and one["choices"][0]["message"]["content"]
        assert one["usage"]["completion_tokens"] == 7
        on = {"chat_template_kwargs": {"enable_thinking": True}}
        assert prompt_of(server, ASK, **on).endswith("<think>\n")


def test_earlier_reasoning_reaches_gpt_oss_from_all_three_apis():
    thought, arguments = "I should look at the clock.", "{}"
    with with_template("openai-gpt-oss-120b") as server:
        calling = said("assistant", None, tool_calls=[call(1, "clock", arguments)])
        messages = [*ASK, calling | {"reasoning_content": thought}]
        messages += [said("tool", "noon", tool_call_id="call00001")]
        prompt = prompt_of(server, messages, tools=TOOLS[1:])
        assert f"<|channel|>analysis<|message|>{thought}<|end|>" in prompt
        options = {"max_tokens": 1, "extra_headers": {"authorization": "Bearer unused"}}
        size = server.openai.chat.completions.create(
            model="", messages=messages, tools=TOOLS[1:], **options
        ).usage.prompt_tokens

        # The other two find all of that prompt in the cache, so theirs is the same.
        clock = TOOLS[1]["function"]
        items = [
            *ASK,
            {"type": "reasoning", "content": [{"type": "reasoning_text", "text": thought}]},
            {"type": "function_call", "call_id": "c", "name": "clock", "arguments": arguments},
            {"type": "function_call_output", "call_id": "c", "output": "noon"},
        ]
        usage = server.openai.responses.create(
            model="", input=items, tools=[{"type": "function", **clock}], max_output_tokens=1
        ).usage
        assert usage.input_tokens == size and usage.input_tokens_details.cached_tokens >= size - 1

        blocks = [{"type": "thinking", "thinking": thought, "signature": ""}]
        blocks += [{"type": "tool_use", "id": "c", "name": "clock", "input": {}}]
        result = [{"type": "tool_result", "tool_use_id": "c", "content": "noon"}]
        usage = (
            claude(server)
            .messages.create(
                model="",
                messages=[*ASK, said("assistant", blocks), said("user", result)],
                tools=[{**clock, "input_schema": clock["parameters"]}],
                max_tokens=1,
            )
            .usage
        )
        assert (
            usage.input_tokens <= 1 and usage.input_tokens + usage.cache_read_input_tokens == size
        )
