"""A client cannot change its past, so the shape of that is never an error."""

import json

import pytest
from chats import ASK, BRISK, WEATHER_SCHEMA, chat, prompt_of, refused, with_template
from jinja_reference import said

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.mark.parametrize(
    "name", ["listed-calls", "google-gemma-2-2b-it", "mistralai-Mistral-Nemo-Instruct-2407"]
)
def test_roles_that_a_template_refuses_are_repaired(name):
    with with_template(name) as server:
        prompt = prompt_of(server, [said("user", "One."), said("user", "Two.")])
        assert prompt.index("One.") < prompt.index("Two.")
        greeted = [said("assistant", "Hello."), said("tool", "Late.", tool_call_id="gone"), *ASK]
        prompt = prompt_of(server, greeted)
        assert prompt.index("Hello.") < prompt.index("Late.") < prompt.index("Oslo")
        assert prompt_of(server, [said("assistant", "It is")]).endswith("It is")


def test_other_clients_spellings_of_a_past_are_read(server):
    call = {"id": "a", "type": "custom", "custom": {"name": "shell", "input": "ls"}}
    past = [said("human", "List."), said("model", "Well.", tool_calls=[call])]
    past += [said("tool", {"files": 2}, tool_call_id="a"), {"role": "user"}, *ASK]
    prompt = prompt_of(server, past)
    for part in "user\nList.", "assistant\nWell.", '"shell"', '"ls"', '"files"':
        assert part in prompt


def test_a_schema_after_the_assistants_message_begins_a_new_turn(server):
    output = {"type": "json_schema", "json_schema": {"name": "w", "schema": WEATHER_SCHEMA}}
    history = [*ASK, said("assistant", "Mild.")]
    prompt = prompt_of(server, history, response_format=output)
    assert prompt.endswith("Mild.<|im_end|>\n<|im_start|>assistant\n")
    message = chat(server, history, response_format=output, seed=1, **BRISK)["message"]
    assert set(json.loads(message["content"])) == {"city", "days"}


def test_an_image_in_an_earlier_turn_is_left_out_with_a_note(server):
    later = [said("assistant", "I see."), *ASK]
    assert "image_url left out" in prompt_of(server, [said("user", [IMAGE]), *later])
    assert "--mmproj" in refused(server, "/v1/chat/completions", messages=[said("user", [IMAGE])])

    block = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    assert server.post("/v1/messages", messages=[said("user", [block]), *later], max_tokens=1)
    part = {"type": "input_image", "image_url": IMAGE["image_url"]["url"]}
    assert server.post("/v1/responses", input=[said("user", [part]), *later], max_output_tokens=1)


@pytest.mark.parametrize(
    "part",
    [
        {"type": "reasoning", "reasoning": "Hm."},
        {"type": "reasoning", "text": "Hm."},
        {"type": "thinking", "thinking": "Hm.", "signature": "x"},
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
    ],
)
def test_a_part_that_is_reasoning_is_taken_as_that(part):
    with with_template("tagged-calls") as server:
        turn = said("assistant", [part, {"type": "text", "text": "Mild."}])
        prompt = prompt_of(server, [*ASK, turn], add_generation_prompt=False)
        assert "<think>\nHm.\n</think>\n\nMild." in prompt
