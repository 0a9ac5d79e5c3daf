"""Speculation as a client sees it: the same reply, and counts of the guesses."""

import pytest
from harness import Server, byte_token, known, make_model, pull, refusal, zoo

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
        ("glm-dsa+mtp", ["--speculate", "mtp"]),
        ("deepseek4+mtp", ["--speculate", "mtp"]),
        ("qwen4exp+mtp", ["--speculate", "mtp"]),
    ],
)
def test_temperature_penalties_a_grammar_and_the_cache_give_the_same_reply(model, flags):
    if model == "glm-dsa+mtp":
        # b9222 knows the model, but cannot run its prediction layer.
        known("deepseek4")
    common = ["-m", known(model), "-c", 2048, "--local-workers", 2, "--checkpoint-memory", "100M"]
    # In F16, rounding can change which cells a sparse attention picks.
    is_sparse = model.startswith(("glm", "deep", "qwen4"))
    common += ["-ctk", "f32", "-ctv", "f32"] if is_sparse else []
    drift = 0.02 if is_sparse else 0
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
                assert ours["token_logprobs"] == pytest.approx(theirs["token_logprobs"], abs=drift)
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


@pytest.mark.parametrize("name", ["qwen35", "glm5-next"])
def test_a_prediction_layer_in_a_file_of_its_own_guesses_as_it_does_within_the_model(
    name, tmp_path
):
    sidecar = tmp_path / "mtp.gguf"
    model = make_model(name, tmp_path / "model.gguf", "--sidecar", sidecar)
    outcomes = []
    for flags in ["-m", known(f"{name}+mtp")], ["-m", model, "-md", sidecar]:
        flags += ["--speculate", "mtp", "--speculate-window", 2, "--speculate-depth", 1]
        with Server(*flags, "-c", 512, "-np", 2, "--local-workers", 1, "--split", 5) as server:
            reply = server.complete(
                prompt="abc", max_tokens=40, logit_bias=FEW_LETTERS, temperature=0
            )
            assert reply["timings"]["draft_n_accepted"] > 0
            outcomes.append((reply["choices"][0]["text"], reply["timings"]["draft_n_accepted"]))
    assert outcomes[0] == outcomes[1]
    assert "for another model" in refusal("plan", "-m", zoo("llama"), "-md", sidecar)
    with_own = ["-m", zoo("qwen35+mtp"), "--speculate", "mtp", "-md", zoo("gemma4+assistant")]
    assert "another model" in refusal("plan", *with_own)
    assert "give that to -md" in refusal("plan", "-m", model, "--speculate", "mtp")


def test_gemma_4s_assistant_guesses_without_changing_the_text():
    known("deepseek4")  # Assistants came just before it.
    model, assistant = ["-m", zoo("gemma4"), "-c", 512], ["-md", zoo("gemma4+assistant")]
    request = {"prompt": "abc", "max_tokens": 60, "logit_bias": FEW_LETTERS, "temperature": 0}
    with Server(*model, "--speculate", "off") as plain:
        expected = plain.text(**request)
    flags = ["--speculate", "mtp", "--speculate-window", 3, "--local-workers", 1]
    with Server(*model, *assistant, *flags) as server:
        reply = server.complete(**request)
    assert reply["choices"][0]["text"] == expected and reply["timings"]["draft_n_accepted"] > 0
    assert "assists another model" in refusal("plan", "-m", zoo("llama"), *assistant)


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
    for draft, cause in (pull(), "100352 tokens instead of 512"), (renamed, "token 0 is '<unq>'"):
        message = refusal("serve", "--port", 0, "-m", zoo("llama"), "-md", draft)
        assert cause in message and str(draft) in message
