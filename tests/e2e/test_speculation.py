"""Speculation as a client sees it: the same reply, and counts of the guesses."""

import pytest
from harness import Server, byte_token, pull, refusal, zoo

FEW_LETTERS = {str(byte_token(letter)): 30 for letter in "abc"}
SETTINGS = [
    {"temperature": 0},
    {"temperature": 1.5, "seed": 1},
    {"temperature": 1, "seed": 2, "repeat_penalty": 1.02, "frequency_penalty": 0.1},
    {"temperature": 1, "seed": 3, "grammar": 'root ::= ([a-c]{2} ", ")+'},
]


def two_turns(server, settings):
    prompt, replies = "abcabc" * 8, []
    for _ in range(2):
        body = {"prompt": prompt, "max_tokens": 40, "logit_bias": FEW_LETTERS, "logprobs": 2}
        replies.append(server.complete(**body, **settings, cache_salt=str(settings)))
        prompt += replies[-1]["choices"][0]["text"]
    return replies


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("llama", ["--speculate", "lookup"]),
        ("gemma3", ["-md", zoo("gemma3+draft")]),
        ("qwen35+mtp", ["--speculate", "mtp"]),
    ],
)
def test_temperature_penalties_a_grammar_and_the_cache_give_the_same_reply(model, flags):
    common = ["-m", zoo(model), "-c", 2048, "--local-workers", 2, "--checkpoint-memory", "100M"]
    with (
        Server(*common, "--speculate", "off", "--prefix-cache", "off") as plain,
        Server(*common, *flags, "--speculate-window", 3, "--link-delay-ms", 1) as guessing,
    ):
        timings = []
        for settings in SETTINGS:
            pairs = zip(two_turns(guessing, settings), two_turns(plain, settings), strict=True)
            for reply, expected in pairs:
                ours, theirs = reply["choices"][0]["logprobs"], expected["choices"][0]["logprobs"]
                assert ours["tokens"] == theirs["tokens"]
                assert ours["token_logprobs"] == pytest.approx(theirs["token_logprobs"], abs=0.02)
                assert expected["timings"]["draft_n"] == 0
                timings.append(reply["timings"])
            assert timings[-1]["cache_n"] > 0
        drafted = sum(timing["draft_n"] for timing in timings)
        accepted = sum(timing["draft_n_accepted"] for timing in timings)
        assert 20 < accepted < drafted
        guessing.wait_for_requests(0)
        metrics = guessing.metrics()
        assert metrics["baton_tokens_drafted_total"] == drafted
        assert metrics["baton_tokens_accepted_total"] == accepted


def test_by_default_guesses_are_sent_only_while_they_are_right():
    with Server("-m", zoo("llama"), "--local-workers", 1, "--link-delay-ms", 5) as server:
        common = {"prompt": "a" * 40, "max_tokens": 200, "ignore_eos": True}
        same = server.complete(**common, logit_bias={str(byte_token("a")): 100})["timings"]
        assert same["draft_n_accepted"] > 150
        noise = server.complete(**common, temperature=50, top_k=0, top_p=1, min_p=0, seed=1)
        assert noise["timings"]["draft_n"] < 100


def test_a_draft_with_another_vocabulary_is_refused(tmp_path):
    renamed = tmp_path / "renamed.gguf"
    renamed.write_bytes(zoo("llama+draft").read_bytes().replace(b"<unk>", b"<unq>", 1))
    for draft, cause in (pull(), "49152 tokens instead of 512"), (renamed, "token 0 is '<unq>'"):
        message = refusal("serve", "--port", 0, "-m", zoo("llama"), "-md", draft)
        assert cause in message and str(draft) in message
