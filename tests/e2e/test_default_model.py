"""The README's first command, with the real default model."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import BATON, ROOT, SANITIZED, Server, baton, free_port, plan, pull
from hf_models import DEFAULT_MODEL, EARLIER_DEFAULT, PROSE, hub_folder, logits_of
from tokenizers import Tokenizer

CAPITALS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Italy": "Rome",
    "Germany": "Berlin",
    "Spain": "Madrid",
    "Russia": "Moscow",
    "Egypt": "Cairo",
    "Greece": "Athens",
}


def test_eight_streaming_clients_get_sensible_answers_from_three_processes():
    def ask(country):
        question = {"role": "user", "content": f"What is the capital of {country}?"}
        stream = server.openai.chat.completions.create(
            model="any", messages=[question], stream=True, seed=1
        )
        choices = [chunk.choices[0] for chunk in stream]
        assert choices[-1].finish_reason == "stop"
        return "".join(choice.delta.content or "" for choice in choices)

    with Server("--local-workers", 2, program=[BATON if SANITIZED else ROOT / "run"]) as server:
        with ThreadPoolExecutor(len(CAPITALS)) as pool:
            answers = list(pool.map(ask, CAPITALS))
        for answer, capital in zip(answers, CAPITALS.values(), strict=True):
            assert capital in answer
        assert len(server.cluster()["stages"]) == 3
        assert server.cluster()["stages"][-1]["device"] in server.log


def test_it_calls_a_tool_of_its_own_accord_and_uses_the_result():
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools = [
        {"type": "function", "function": {"name": name, "description": text, "parameters": city}}
        for name, text in [("get_time", "The time in a city"), ("get_weather", "A city's weather")]
    ]
    messages = [{"role": "user", "content": "What is the weather in Oslo right now?"}]
    with Server("--local-workers", 1, "-c", 2048) as server:
        common = {"model": "any", "tools": tools, "temperature": 0, "max_tokens": 80}
        (choice,) = server.openai.chat.completions.create(messages=messages, **common).choices
        (call,) = choice.message.tool_calls
        assert choice.finish_reason == "tool_calls" and call.function.name == "get_weather"
        assert json.loads(call.function.arguments) == {"city": "Oslo"}
        messages += [
            choice.message.to_dict(),
            {"role": "tool", "tool_call_id": call.id, "content": '{"celsius": 17, "sky": "clear"}'},
        ]
        (choice,) = server.openai.chat.completions.create(messages=messages, **common).choices
        assert choice.finish_reason == "stop" and "17" in choice.message.content


def test_a_draft_with_no_main_model_still_drafts_for_the_earlier_default():
    assert plan("-md", f"hf:{EARLIER_DEFAULT}", "-c", 256)["model"] == EARLIER_DEFAULT


@pytest.mark.parametrize("is_declared", [True, False])
def test_offline_the_earlier_default_serves_if_only_it_is_cached(tmp_path, is_declared):
    env = os.environ | {
        "HF_HUB_CACHE": str(tmp_path),
        "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}",
    }
    # The usual cache has a conversion of the default model, which would serve.
    env["BATON_CACHE_DIR"] = str(tmp_path / "cache")
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/models").symlink_to(pull(f"hf:{EARLIER_DEFAULT}").parents[1])
    env["HF_HUB_OFFLINE"] = str(int(is_declared))
    assert DEFAULT_MODEL in baton("plan", env=env).stderr
    cached = hub_folder(EARLIER_DEFAULT).parents[1]
    (tmp_path / cached.name).symlink_to(cached)
    assert plan("-c", 256, env=env)["model"] == EARLIER_DEFAULT


def perplexity(logits, tokens):
    logits = logits[:-1] - logits[:-1].max(axis=1, keepdims=True)
    chosen = logits[np.arange(len(tokens) - 1), tokens[1:]]
    return np.exp(np.mean(np.log(np.exp(logits).sum(axis=1)) - chosen))


def test_the_kernels_keep_smollm2s_perplexity_within_half_a_percent_of_llama_cpps():
    tokenizer = Tokenizer.from_file(str(hub_folder(EARLIER_DEFAULT) / "tokenizer.json"))
    tokens = tokenizer.encode(PROSE).ids
    model = pull(f"hf:{EARLIER_DEFAULT}")
    ours, stock = (perplexity(logits_of(model, tokens, use), tokens) for use in ("on", "off"))
    print(
        f"perplexity over {len(tokens)} tokens: {ours:.4f}, and {stock:.4f} on llama.cpp's kernels"
    )
    assert stock < 20
    assert ours == pytest.approx(stock, rel=0.005)
