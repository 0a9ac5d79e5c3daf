"""llama-server's flags, fields and routes, with llama-server as the reference."""

import random

import pytest
from chats import ASK, chat, prompt_of, saying, scripted, with_template
from harness import LlamaServer, Server, zoo

# Printable tokens only, since llama-server fails on output that is not UTF-8.
PRINTABLE = [[token, False] for token in range(261)]
UNFILTERED = {"top_k": 0, "top_p": 1, "min_p": 0, "temperature": 1}


@pytest.fixture(scope="module")
def pair():
    model = ["-m", zoo("llama"), "-c", 512, "-ctk", "f32", "-ctv", "f32"]
    with Server(*model, "--local-workers", 1) as ours, LlamaServer(*model, "-fa", "off") as theirs:
        yield ours, theirs


@pytest.mark.parametrize(
    "fields",
    [
        {"typical_p": 0.05},
        {"top_n_sigma": 0.5, "logit_bias": [[300, 1.5], ["tea", 1]]},
        {"xtc_probability": 1, "xtc_threshold": 0.2, "top_k": 3},
        {"dynatemp_range": 0.5, "dynatemp_exponent": 2, "top_k": 6},
        {"dry_multiplier": 2, "dry_allowed_length": 1, "dry_penalty_last_n": 64, "top_k": 8},
        {"samplers": ["temperature", "min_p"], "temperature": 0.25, "min_p": 0.3},
        {"samplers": "mt", "temperature": 2, "min_p": 0.5},
        {"top_p": 0.001, "min_keep": 4},
        {"top_p": 7, "min_p": -1, "top_k": 5},
    ],
    ids=str,
)
def test_the_samplers_leave_llama_servers_probabilities(pair, fields):
    dice = random.Random(1)
    prompt = [dice.randrange(262, 512) for _ in range(30)]
    body = {"prompt": prompt + prompt[:9], "n_predict": 1, "logit_bias": PRINTABLE} | UNFILTERED
    body |= {"n_probs": 10, "post_sampling_probs": True, "cache_prompt": False, "seed": 1} | fields
    ours, theirs = (
        {top["id"]: top["prob"] for top in step["top_probs"] if top["prob"] > 0}
        for server in pair
        for step in server.post("/completion", **body)["completion_probabilities"]
    )
    assert ours == pytest.approx(theirs, abs=0.002)


@pytest.mark.parametrize(
    "fields",
    [{"mirostat": 1}, {"mirostat": 2}, {"samplers": ["adaptive_p"], "adaptive_target": 0.01}],
    ids=str,
)
def test_a_sampler_with_a_state_repeats_with_its_seed(server, fields):
    def text(tokens, **more):
        return server.text(prompt="a", max_tokens=tokens, seed=5, ignore_eos=True, **more)

    assert text(8, **fields)[:4] == text(30, **fields)[:4]
    assert text(30, **fields) == text(30, cache_prompt=False, **fields) != text(30)


def test_its_other_fields_are_honoured(server):
    greedy = {"prompt": "a", "max_tokens": 8, "ignore_eos": True}
    assert server.text(temperature=-1, **greedy) == server.text(temperature=0, **greedy)
    fields = ["content", "generation_settings/n_predict", "absent"]
    body = {"prompt": {"prompt_string": "a"}, "n_predict": 9, "response_fields": fields}
    assert server.post("/completion", **body, **saying("b")) == {"content": "b", fields[1]: 9}
    code = server.post("/completion", prompt="a", n_indent=2, **saying("a\n  b\n\n   c\n d"))
    assert (code["content"], code["stop_type"]) == ("a\n  b\n\n   c\n ", "limit")
    slow = {"t_max_predict_ms": 1, **saying("a" * 200 + "\nb")}
    assert server.post("/completion", prompt="a", **slow)["content"] == "a" * 200 + "\n"


def test_slots_show_what_runs_and_doubled_slashes_lead_to_the_route(server):
    def busy():
        return [slot["is_processing"] for slot in server.http.get("/slots").json()]

    server.wait_for_requests(0)
    assert busy() == [False] * 16
    with server.send(prompt="a", ignore_eos=True):
        server.wait_for_requests(1)
        assert sum(busy()) == 1
    for path in "/v1//chat/completions", "//v1/chat/completions/":
        assert server.post(server.url + path, messages=ASK, max_tokens=1)["choices"]


def test_its_flags_give_every_request_their_fields():
    flags = ["--samplers", "penalties;top-k;temperature", "--dry-multiplier", 0.5, "-ub", 8192]
    flags += ["--dry-sequence-breaker", ",", "--dry-sequence-breaker", r"\n", "--timeout", 0]
    flags += ["--grammar", 'root ::= "one, two"', "-r", ",", "--api-prefix", "/llm"]
    with Server("-m", zoo("llama+quick"), "-c", 512, "--chat-template", "llama3", *flags) as server:
        reply = server.post("/llm/completion", prompt="a")
        used = reply["generation_settings"]
        assert used["samplers"] == ["penalties", "top_k", "temperature"]
        assert (used["dry_multiplier"], used["dry_sequence_breakers"]) == (0.5, [",", "\n"])
        assert reply["content"] == "one"
        assert server.text(prompt="a", json_schema={"const": 7}) == "7"
        assert prompt_of(server, ASK).endswith("<|start_header_id|>assistant<|end_header_id|>\n\n")


def test_the_legacy_format_of_reasoning_leaves_it_in_a_streams_content():
    with with_template("tagged-calls", "--reasoning-format", "deepseek-legacy") as server:
        options = saying("hm</think>Yes.")
        assert chat(server, **options)["message"]["reasoning_content"] == "hm"
        events = server.events("/v1/chat/completions", messages=ASK, **options)
        text = "".join(event["choices"][0]["delta"].get("content", "") for event in events)
        assert text == "hm</think>Yes."


def test_overrides_reach_the_tokenizer_and_the_model(tmp_path):
    changes = "tokenizer.ggml.add_bos_token=bool:false,llama.context_length=int:256"
    with scripted(tmp_path, flags=["--override-kv", changes]) as server:
        assert 1 not in server.post("/tokenize", content="a", add_special=True)["tokens"]
        assert server.http.get("/props").json()["default_generation_settings"]["n_ctx"] == 256


@pytest.mark.parametrize("kind", ["q5_1", "q5_0", "q4_1", "iq4_nl"])
def test_each_of_its_cache_types_stays_near_the_usual_one(server, kind):
    body = {"prompt": "the quick brown fox " * 4, "n_predict": 1, "n_probs": 1, "temperature": 0}
    body["ignore_eos"] = True
    with Server("-m", zoo("llama"), "-c", 256, "-ctk", kind, "-ctv", kind) as rounded:
        ours, usual = (
            one.post("/completion", **body)["completion_probabilities"][0]["logprob"]
            for one in (rounded, server)
        )
    assert ours != usual and ours == pytest.approx(usual, abs=0.3)
