"""Nothing that a request or a model's files say is dropped without a word."""

import json

import pytest
from chats import ASK, chat, prompt_of, scripted, with_template
from harness import Server, forcing, pull
from hf_models import write_tiny_llama

CHAT = "/v1/chat/completions"


def settings_of(server, **body):
    return server.post("/completion", prompt="a", n_predict=1, **body)["generation_settings"]


def test_a_request_beats_a_flag_which_beats_the_file_which_beats_the_default(tmp_path):
    own = {"general.sampling.temp": 0.25, "general.sampling.top_k": 7}
    own |= {"general.sampling.min_p": 0.5, "general.sampling.sequence": "top_k;temperature"}
    # This flag has the default's value.
    with scripted(tmp_path, metadata=own, flags=["--top-k", 40, "--min-p", 0.75]) as server:
        used = settings_of(server, min_p=0.125)
        assert (used["temperature"], used["top_k"], used["min_p"]) == (0.25, 40, 0.125)
        assert (used["top_p"], used["samplers"]) == (pytest.approx(0.95), ["top_k", "temperature"])
        shown = server.http.get("/props").json()["default_generation_settings"]["params"]
        assert (shown["temperature"], shown["min_p"]) == (0.25, 0.75)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"temperature": 0.5, "top_k": 20, "repetition_penalty": 1.25}, (0.5, 20, 1.25)),
        ({"do_sample": False, "temperature": 0.5}, (0, 40, 1)),
    ],
)
def test_generation_config_is_followed(tmp_path, given, expected):
    folder = write_tiny_llama(tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps(given))
    with Server("-m", pull(folder, "--cache-dir", tmp_path)) as server:
        used = settings_of(server)
        assert (used["temperature"], used["top_k"], used["repeat_penalty"]) == expected


def test_a_recommendation_that_is_not_followed_is_named(tmp_path):
    folder = write_tiny_llama(tmp_path / "model")
    given = {"no_repeat_ngram_size": 3, "eta_cutoff": 0.0, "suppress_tokens": []}
    (folder / "generation_config.json").write_text(json.dumps(given))
    with Server("-m", folder, "--cache-dir", tmp_path) as server:
        assert [key for key in given if key in server.log] == ["no_repeat_ngram_size"]


def test_templates_are_found_wherever_transformers_looks(tmp_path):
    folder = write_tiny_llama(tmp_path / "model")
    with Server("-m", folder, "--cache-dir", tmp_path) as server:
        assert "--chat-template-file" in server.log

    text = "{{ messages[-1].content }}"
    (folder / "processor_config.json").write_text(json.dumps({"chat_template": "older " + text}))
    with Server("-m", folder, "--cache-dir", tmp_path) as server:
        assert prompt_of(server, ASK).startswith("older ")

    (folder / "chat_template.json").write_text(json.dumps({"chat_template": "plain " + text}))
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("tools " + text)
    with Server("-m", folder, "--cache-dir", tmp_path) as server:
        assert prompt_of(server, ASK).startswith("plain ")
        assert prompt_of(server, ASK, tools=[{"function": {"name": "f"}}]).startswith("tools ")
        assert "--chat-template-file" not in server.log


def test_a_clients_stops_apply_to_the_answer_only(tmp_path):
    pieces = ["I must say END.", "</think>", "Done. EN", "D and", " more", " still"]
    with scripted(tmp_path, *pieces, template="tagged-calls") as server:
        options = {"messages": ASK, "temperature": 0, "max_tokens": 20}
        reply = server.post(CHAT, stop=["END"], **options)
        message = reply["choices"][0]["message"]
        assert (message["reasoning_content"], message["content"]) == ("I must say END.", "Done. ")
        assert reply["usage"]["completion_tokens"] == 4
        deltas = [
            event["choices"][0]["delta"] for event in server.events(CHAT, stop="END", **options)
        ]
        assert "".join(delta.get("content", "") for delta in deltas) == "Done. "

        thinking = {"type": "enabled", "budget_tokens": 10}
        reply = server.post("/v1/messages", stop_sequences=["END"], thinking=thinking, **options)
        assert (reply["stop_sequence"], reply["content"][-1]["text"]) == ("END", "Done. ")


def test_reasoning_is_steered_however_clients_spell_it():
    off = [{"think": False}, {"enable_thinking": False}, {"thinking": {"type": "disabled"}}]
    off += [{"reasoning": {"effort": "none"}}, {"reasoning": {"enabled": False}}]
    off += [{"chat_template_kwargs": {"thinking": False}}]
    with with_template("tagged-calls") as server:
        for fields in off:
            assert prompt_of(server, ASK, **fields).endswith("</think>\n\n"), fields
        for fields in {"reasoning": {"max_tokens": 3}}, {"reasoning_budget_tokens": 3}:
            # A character that has been begun is finished first.
            for thought, tokens in ("abcd", 3), ("abéd", 4):
                forced = forcing(thought.encode()) | {"max_tokens": 9}
                del forced["prompt"]
                reply = server.post(CHAT, messages=ASK, **forced, **fields)
                assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] == tokens
        spent = {"reasoning_budget": 0, "reasoning_budget_message": "Enough.", "max_tokens": 30}
        assert chat(server, **spent)["message"]["reasoning_content"] == "Enough."

    source = "{{ reasoning_effort }} {{ messages[0].content }}"
    with with_template(
        "json-calls", "--chat-template", source, "--reasoning-effort", "low"
    ) as server:
        assert prompt_of(server, ASK).startswith("low ")
        for fields in {"reasoning": {"effort": "high"}}, {"think": "high"}:
            assert prompt_of(server, ASK, **fields).startswith("high ")
