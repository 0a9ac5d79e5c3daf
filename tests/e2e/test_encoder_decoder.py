"""T5, against what transformers writes."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Server, refusal, wait_until, zoo
from hf_models import REFERENCE

FLAN = "google/flan-t5-small"
CASES = REFERENCE[FLAN]
GREEDY = {"temperature": 0, "max_tokens": 32}
NEAR_TIE = 0.03


@pytest.fixture(scope="module")
def flan():
    with Server("-m", f"hf:{FLAN}", "--quant", "F32") as server:
        yield server


def check(server, case):
    reply = server.post("/completion", prompt=case["prompt"], return_tokens=True, **GREEDY)
    for ours, theirs, lead in zip(reply["tokens"], case["tokens"], case["leads"], strict=True):
        if ours != theirs:
            assert lead < NEAR_TIE, (case, reply["content"])
            return False
    assert reply["content"].strip() == case["text"].strip()
    return True


def test_greedy_output_is_that_of_transformers_also_for_prompts_sent_at_once(flan):
    with ThreadPoolExecutor(len(CASES)) as pool:
        assert sum(pool.map(lambda case: check(flan, case), CASES)) >= 18 and len(CASES) == 20


def test_prompts_are_tokenized_as_transformers_does(flan):
    for case in CASES:
        ours = flan.post("/tokenize", content=case["prompt"], add_special=True)["tokens"]
        assert ours == case["prompt_tokens"], case["prompt"]


def test_the_first_t5_has_transformers_probabilities_too():
    with Server("-m", "hf:google-t5/t5-small") as server:
        for case in REFERENCE["google-t5/t5-small"]:
            assert check(server, case)
            first = server.complete(prompt=case["prompt"], logprobs=0, temperature=0, max_tokens=1)
            logprob = first["choices"][0]["logprobs"]["token_logprobs"][0]
            assert logprob == pytest.approx(case["first_logprob"], abs=0.02)


def test_a_chat_is_streamed_and_is_its_plain_text(flan):
    case = CASES[0]
    messages = [{"role": "user", "content": case["prompt"]}]
    chunks = flan.openai.chat.completions.create(
        model="x", messages=messages, stream=True, **GREEDY
    )
    parts = [chunk.choices[0].delta.content or "" for chunk in chunks]
    assert "".join(parts) == case["text"] and len(parts) > 2


def test_a_request_that_is_abandoned_leaves_nothing_to_the_next(flan):
    long = {"prompt": CASES[8]["prompt"], "ignore_eos": True, "stream": True}
    before = flan.cluster()["tokens_computed"]
    with flan.send(**long), flan.send(**long):
        flan.wait_for_requests(1, 1)
        wait_until(lambda: flan.cluster()["tokens_computed"] > before + 3)
    flan.wait_for_requests(0)
    assert flan.cluster()["tokens_computed"] < before + 400
    assert check(flan, CASES[0])
    wait_until(lambda: flan.metrics()["baton_sequences_busy"] == 0)


def test_what_it_cannot_do_is_refused(flan):
    messages = [{"role": "user", "content": "hi"}]
    tools = [{"type": "function", "function": {"name": "f"}}]
    assert "unsupported" in flan.refusal("/v1/chat/completions", messages=messages, tools=tools)
    assert "unsupported" in flan.refusal("/v1/completions", prompt="hi", echo=True, logprobs=1)
    json_object = {"prompt": "hi", "response_format": {"type": "json_object"}}
    assert "no token for what must come next" in flan.refusal("/v1/completions", **json_object)
    assert "can generate text" in flan.refusal("/v1/embeddings", input="hi")
    assert "601 tokens > 512" in flan.refusal("/v1/completions", prompt="word " * 600)
    for command in ["serve", "--workers", "127.0.0.1:1"], ["plan", "--split", 4], ["verify"]:
        assert "a split is unsupported" in refusal(*command, "-m", zoo("t5"))


def test_prompt_and_output_may_each_fill_the_context():
    with Server("-m", zoo("t5"), "-c", 64, "-ub", 16) as server:
        usage = server.complete(prompt=[7] * 64, ignore_eos=True)["usage"]
        assert (usage["prompt_tokens"], usage["completion_tokens"]) == (64, 63)
