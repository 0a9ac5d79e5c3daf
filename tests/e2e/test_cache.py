"""The prefix cache and the fast hits, on split models."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Server, wait_until, zoo

GREEDY = {"temperature": 0, "max_tokens": 8, "ignore_eos": True}
dice = random.Random(1)


def fresh(count):
    return [dice.randrange(261, 512) for _ in range(count)]


def hit(reply):
    timings, usage = reply["timings"], reply["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == timings["cache_n"]
    assert timings["cache_n"] + timings["prompt_n"] == usage["prompt_tokens"]
    return timings["cache_hit"], timings["cache_n"]


def text(reply):
    return reply["choices"][0]["text"]


@pytest.fixture(scope="module", params=["llama", "gemma3", "qwen35", "mamba2"])
def any_model(request):
    flags = ["--local-workers", 1, "-c", 4096, "-np", 8, "--checkpoint-memory", "200 MB"]
    with Server("-m", zoo(request.param), *flags) as running:
        yield running


def test_the_same_long_prompt_again_is_nearly_all_cached_and_gives_the_same_output(any_model):
    request = {"prompt": fresh(900), "max_tokens": 8, "ignore_eos": True}
    assert hit(any_model.complete(**request, seed=1)) == ("none", 0)
    again = any_model.complete(**request, seed=2)
    assert hit(again)[0] == "first_token" and hit(again)[1] >= 899
    assert again["timings"]["restore_ms"] > 0
    uncached = any_model.complete(**request, seed=2, cache_prompt=False)
    assert hit(uncached) == ("none", 0) and text(uncached) == text(again)


def test_a_prompt_that_was_cancelled_half_way_goes_on_from_there(any_model):
    request = GREEDY | {"prompt": fresh(3000)}
    start = any_model.cluster()["tokens_computed"]
    with any_model.send(**request):
        wait_until(lambda: any_model.cluster()["tokens_computed"] > start + 1200)
    any_model.wait_for_requests(0)
    sent = any_model.cluster()["tokens_computed"] - start
    assert sent < 3000
    assert hit(any_model.complete(**request)) == ("prefix", sent)


def test_a_new_question_reuses_the_system_prompt(any_model):
    system = {"role": "system", "content": "".join(dice.choices("abcdefgh ", k=150))}
    rendered = f"<|im_start|>system\n{system['content']}<|im_end|>\n"
    length = len(any_model.post("/tokenize", content=rendered, add_special=True)["tokens"])
    for question in "one " * 30, "two " * 30:
        messages = [system, {"role": "user", "content": question}]
        reply = any_model.post("/v1/chat/completions", messages=messages, max_tokens=1)
    assert hit(reply)[1] >= length


def test_requests_that_arrive_together_compute_their_shared_prefix_once(any_model):
    shared, start = fresh(1500), any_model.cluster()["tokens_computed"]
    prompts = [shared + [5 + i] * 20 for i in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda prompt: any_model.complete(prompt=prompt, max_tokens=1), prompts))
    # One that is late finds only the checkpoint of the last interval.
    assert any_model.cluster()["tokens_computed"] - start <= 1500 + 8 * 20 + 256


def test_a_known_prompts_first_token_needs_no_trip_round_the_ring(server):
    prompt = fresh(50)
    server.complete(prompt=prompt, max_tokens=1)
    before = server.cluster()["tokens_computed"]
    assert hit(server.complete(prompt=prompt, max_tokens=1)) == ("first_token", 50)
    assert server.cluster()["tokens_computed"] == before


def test_a_deterministic_request_is_replayed_and_can_go_further(server):
    request = GREEDY | {"prompt": fresh(50), "repeat_penalty": 1.5}
    first = server.complete(**request)
    before = server.cluster()["tokens_computed"]
    second = server.complete(**request)
    assert (hit(second), text(second)) == (("replay", 50), text(first))
    assert server.cluster()["tokens_computed"] == before
    longer = request | {"max_tokens": 30}
    assert server.text(**longer) == server.text(**longer, cache_prompt=False)


@pytest.mark.parametrize(
    "change",
    [
        {"temperature": 0.5},
        {"seed": 2},
        {"seed": None},
        {"top_k": 3},
        {"top_p": 0.5},
        {"min_p": 0.5},
        {"repeat_penalty": 2},
        {"repeat_last_n": 5},
        {"presence_penalty": 1},
        {"frequency_penalty": 1},
        {"logit_bias": {"9": 1}},
        {"ignore_eos": True},
    ],
    ids=str,
)
def test_any_other_sampling_setting_is_not_a_replay(server, change):
    request = {"prompt": fresh(20), "max_tokens": 2, "seed": 1}
    server.complete(**request)
    assert hit(server.complete(**request | change))[0] == "first_token"


def test_tenants_are_kept_apart_by_key_and_salt_but_not_by_prompt_cache_key(server):
    request = GREEDY | {"prompt": fresh(50)}

    def cached(headers=None, **fields):
        return hit(
            server.http.post("/v1/completions", json=request | fields, headers=headers).json()
        )[1]

    assert cached() == 0
    assert cached({"Authorization": "Bearer one"}) == 0
    assert cached({"Authorization": "Bearer two"}) == 0
    assert cached({"x-api-key": "one"}) == 50
    assert cached({"x-api-key": "one"}, cache_salt="s") == 0
    assert cached(cache_salt="s") == 0
    assert cached(cache_salt="s", prompt_cache_key="a new thread") == 50


def test_with_the_cache_off_nothing_is_kept():
    with Server("-m", zoo("llama"), "--prefix-cache", "off", "-c", 256) as server:
        for _ in range(2):
            assert hit(server.complete(**GREEDY, prompt=[9] * 50)) == ("none", 0)
        wait_until(lambda: server.cluster()["kv_tokens"] == {"total": 256, "used": 0, "cached": 0})


def test_agent_loops_that_fill_the_pool_evict_old_prefixes_and_never_fail(server):
    def converse(turns):
        prompt = []
        for turn in turns:
            reply = server.complete(**GREEDY, prompt=prompt + turn)
            assert hit(reply)[1] >= len(prompt)
            prompt += turn

    # Together they come to six times the pool.
    for _ in range(10):
        converse([fresh(150) for _ in range(8)])
    server.wait_for_requests(0)
    assert 1200 <= server.cluster()["kv_tokens"]["cached"] <= 2048
