"""The README's first command, with the real default model."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import BATON, ROOT, SANITIZED, Server, pull
from hf_models import DEFAULT_MODEL, PROSE, hub_folder, logits_of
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
        # Under its template's own system prompt, the model often talks about itself instead, in
        # llama-server too.
        system = {"role": "system", "content": "You answer questions about geography."}
        stream = server.openai.chat.completions.create(
            model="any", messages=[system, question], stream=True, seed=1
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


def perplexity(logits, tokens):
    logits = logits[:-1] - logits[:-1].max(axis=1, keepdims=True)
    chosen = logits[np.arange(len(tokens) - 1), tokens[1:]]
    return np.exp(np.mean(np.log(np.exp(logits).sum(axis=1)) - chosen))


def test_the_kernels_keep_its_perplexity_within_half_a_percent_of_llama_cpps():
    tokenizer = Tokenizer.from_file(str(hub_folder(DEFAULT_MODEL) / "tokenizer.json"))
    tokens = tokenizer.encode(PROSE).ids
    ours, stock = (perplexity(logits_of(pull(), tokens, use), tokens) for use in ("on", "off"))
    print(
        f"perplexity over {len(tokens)} tokens: {ours:.4f}, and {stock:.4f} on llama.cpp's kernels"
    )
    assert stock < 20
    assert ours == pytest.approx(stock, rel=0.005)
