"""Ollama's API with its own client, and the models that other tools have downloaded."""

import json
import os
import shutil

import jsonschema
import numpy as np
import ollama
import pytest
import scripted_model
from chats import ASK, TOOLS, WEATHER_SCHEMA, hermes, template_file
from harness import Server, Worker, baton, pull, refusal, wait_until, zoo
from stand_in_hub import serving
from test_default_model import DEFAULT_MODEL
from test_embeddings import EMBEDDER, RANKER
from test_images import PRINTABLE, noise, user

GREEDY = {"temperature": 0, "num_predict": 8}
ENDLESS = GREEDY | {"ignore_eos": True}


def client_of(server):
    return ollama.Client(server.url, trust_env=False)


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    call = hermes("get_weather", city="Oslo", days=2)
    scripted_model.write(folder / "caller.gguf", "<think>", "Let me see.", "</think>", call)
    scripted_model.write(folder / "thinker.gguf", "<think>", "Let me see.", "</think>", "Mild.")
    (folder / "plain.gguf").symlink_to(zoo("llama+quick"))
    (folder / "vectors.gguf").symlink_to(zoo("qwen3"))
    (folder / "seer").mkdir()
    (folder / "seer/model.gguf").symlink_to(zoo("gemma3"))
    (folder / "seer/mmproj-F16.gguf").symlink_to(zoo("gemma3+mmproj"))
    template = f'chat-template-file = "{template_file("Qwen-Qwen3-0.6B")}"'
    config = folder / "baton.toml"
    config.write_text(
        f"[models.caller]\n{template}\n[models.thinker]\n{template}\n"
        '[models.vectors]\npooling = "last"'
    )
    with Server(
        "--config", config, "--models-dir", folder, "--no-find-models", "-c", 4096, "-t", 1
    ) as server:
        server.ollama = client_of(server)
        yield server


def test_models_are_listed_and_shown_without_being_loaded(several):
    models = {model.model: model for model in several.ollama.list().models}
    assert list(models) == ["caller", "plain", "seer", "thinker", "vectors"]
    assert models["plain"].size == zoo("llama+quick").stat().st_size
    assert (models["seer"].details.family, len(models["seer"].digest)) == ("gemma3", 64)
    shown = several.ollama.show("seer:latest")
    assert shown.capabilities == ["completion", "tools", "vision"]
    assert shown.modelinfo["gemma3.block_count"] == 12 and shown.template
    assert several.ollama.show("vectors").capabilities == ["embedding"]
    with pytest.raises(ollama.ResponseError, match="caller, plain") as error:
        several.ollama.show("other")
    assert error.value.status_code == 404
    assert several.http.get("/api/version").json()["version"]


def test_a_chat_and_a_generation_are_those_of_the_other_api(several):
    options = {"seed": 7, "temperature": 0.9, "top_k": 30, "repeat_penalty": 1.3}
    messages = [{"role": "system", "content": "Be brief."}, *ASK]
    other = several.post(
        "/v1/chat/completions", model="plain", messages=messages, max_tokens=20, **options
    )
    expected = other["choices"][0]["message"]["content"]
    options |= {"num_predict": 20, "num_gpu": 99}
    whole = several.ollama.chat("plain", messages, options=options)
    assert (whole.message.content, whole.done_reason, whole.eval_count) == (expected, "length", 20)
    assert whole.prompt_eval_count == other["usage"]["prompt_tokens"] and whole.total_duration > 0
    parts = list(several.ollama.chat("plain", messages, options=options, stream=True))
    assert "".join(part.message.content for part in parts) == expected
    assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]

    first = several.ollama.generate("plain", ASK[0]["content"], system="Be brief.", options=options)
    assert first.response == expected and len(first.context) == first.prompt_eval_count + 20
    second = several.ollama.generate("plain", "And then?", context=first.context, options=options)
    assert second.context[: len(first.context)] == first.context
    raw = several.ollama.generate("plain", "the fox", raw=True, options=GREEDY)
    assert raw.response == several.text(
        model="plain", prompt="the fox", temperature=0, max_tokens=8
    )


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_is_called_after_thinking(several, stream):
    reply = several.ollama.chat(
        "caller", ASK, tools=TOOLS, think=True, stream=stream, options={"temperature": 0}
    )
    said = [part.message for part in (reply if stream else [reply])]
    assert "".join(part.thinking or "" for part in said) == "Let me see."
    (call,) = [call.function for part in said for call in part.tool_calls or []]
    assert (call.name, call.arguments) == ("get_weather", {"city": "Oslo", "days": 2})

    past = [*ASK, {"role": "assistant", "tool_calls": [{"function": call}]}]
    past.append({"role": "tool", "tool_name": "get_weather", "content": "Mild."})
    answer = several.ollama.chat("thinker", past, tools=TOOLS, options={"temperature": 0})
    assert answer.message.content == "Mild."


def test_think_and_format_are_followed(several):
    counts = {}
    for think in False, True:
        body = {
            "model": "thinker",
            "messages": ASK,
            "chat_template_kwargs": {"enable_thinking": think},
        }
        counts[think] = several.post("/v1/chat/completions/input_tokens", **body)["input_tokens"]
        assert (
            several.ollama.chat("thinker", ASK, think=think, options=GREEDY).prompt_eval_count
            == counts[think]
        )
    assert counts[False] != counts[True]
    options = {"seed": 1, "num_predict": 300}
    reply = several.ollama.generate("plain", "Weather?", format=WEATHER_SCHEMA, options=options)
    jsonschema.validate(json.loads(reply.response), WEATHER_SCHEMA)
    assert (
        several.ollama.generate("plain", "a", format="json", options=GREEDY).response.lstrip()[0]
        == "{"
    )


def test_an_image_is_read(several):
    def described(image):
        body = {"model": "seer", "temperature": 0, "max_tokens": 8, "logprobs": True} | PRINTABLE
        return several.post("/v1/chat/completions", messages=[user(image, "what")], **body)[
            "choices"
        ][0]

    message = ollama.Message(role="user", content="what", images=[ollama.Image(value=noise(1))])
    reply = several.ollama.chat("seer", [message], options=GREEDY | PRINTABLE, logprobs=True)
    same, other = (
        [token["logprob"] for token in described(noise(seed))["logprobs"]["content"]]
        for seed in (1, 2)
    )
    assert [token.logprob for token in reply.logprobs] == same != other


def test_embeddings_are_those_of_the_other_api(several):
    texts = ["one text", "another"]
    expected = [
        one["embedding"]
        for one in several.post("/v1/embeddings", model="vectors", input=texts)["data"]
    ]
    assert np.allclose(several.ollama.embed("vectors", texts).embeddings, expected, atol=1e-5)
    older = np.array(several.ollama.embeddings("vectors", texts[0]).embedding)
    assert np.allclose(older / np.linalg.norm(older), expected[0], atol=1e-5)
    assert len(several.ollama.embed("vectors", "a " * 9000, dimensions=8).embeddings[0]) == 8
    with pytest.raises(ollama.ResponseError, match="tokens"):
        several.ollama.embed("vectors", "a " * 9000, truncate=False)


def test_keep_alive_loads_keeps_and_unloads(several):
    def running():
        return {model.model: model for model in several.ollama.ps().models}.get("plain")

    assert several.ollama.generate("plain", keep_alive="1h30m").done_reason == "load"
    now = several.ollama.generate("plain").created_at
    left = running().expires_at.replace(tzinfo=None) - np.datetime64(now.removesuffix("Z")).item()
    assert abs(left.total_seconds() - 5400) < 60 and running().context_length == 4096
    assert several.ollama.chat("plain", keep_alive=0).done_reason == "unload"
    wait_until(lambda: not running())
    assert several.ollama.chat("plain", ASK, options=ENDLESS, keep_alive=0).eval_count == 8
    wait_until(lambda: not running())


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"keep_alive": "soon"}, "keep_alive"),
        ({"format": "xml"}, "format"),
        ({"options": []}, "options"),
        ({"options": {"temperature": "hot"}}, "temperature"),
        ({"template": "{{ .Prompt }}"}, "template"),
        ({"images": ["!"]}, "base64"),
        ({"context": [10**6]}, "token"),
        ({"prompt": ["a"], "raw": True}, "prompt"),
    ],
)
def test_a_bad_request_gets_ollamas_envelope(several, body, words):
    reply = several.http.post("/api/generate", json={"model": "plain", "prompt": "a"} | body)
    assert reply.status_code == 400 and words in reply.json()["error"]


def test_pulling_and_deleting_are_off_unless_asked_for(several):
    for attempt in several.ollama.pull, several.ollama.delete:
        with pytest.raises(ollama.ResponseError, match="--allow-pull"):
            attempt("plain")


def test_real_models_retrieve_rerank_and_call_a_tool_side_by_side(tmp_path):
    (tmp_path / "baton.toml").write_text(f"""
        models.chat = {{ model = "hf:{DEFAULT_MODEL}", split = [10, 20], ctx-size = 2048 }}
        models.embed.model = "hf:{EMBEDDER}"
        models.rank.model = "hf:{RANKER}"
    """)
    notes = ["Bread needs yeast.", "Our cabin is in Oslo.", "The train leaves at noon."]
    with Server("--config", tmp_path / "baton.toml", "--local-workers", 2) as server:
        client, question = client_of(server), "Where is our cabin?"
        asked, *vectors = client.embed("embed", [question, *notes]).embeddings
        ranked = server.post("/v1/rerank", model="rank", query=question, documents=notes)
        assert np.argmax(np.dot(vectors, asked)) == ranked["results"][0]["index"] == 1
        messages = [{"role": "user", "content": f"{notes[1]} Get the weather there for 2 days."}]
        reply = client.chat("chat", messages, tools=TOOLS, options={"temperature": 0})
        assert reply.message.tool_calls[0].function.arguments == {"city": "Oslo", "days": 2}
        assert [model.model for model in client.ps().models] == ["chat", "embed", "rank"]


def put_others_downloads(home):
    """One model each for Ollama, LM Studio and llama.cpp. Returns their files."""
    blob = home / ".ollama/models/blobs/sha256-abc"
    manifest = home / ".ollama/models/manifests/registry.ollama.ai/library/tiny/1b"
    files = [
        home / ".lmstudio/models/owner/repo/studio-Q8_0.gguf",
        home / ".cache/llama.cpp/older.gguf",
    ]
    for file in blob, manifest, *files:
        file.parent.mkdir(parents=True)
    # Ollama keeps some models' vision tensors in the same file.
    scripted_model.write(
        blob,
        "from",
        " Ollama",
        tensors={name: ([4], [0.0] * 4) for name in ("v.patch.weight", "mm.0.weight")},
    )
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:abc"}
    manifest.write_text(json.dumps({"layers": [layer]}))
    manifest.with_name("damaged").write_text('{"layers": [1')
    return [blob, *(shutil.copy(zoo("llama+quick"), file) for file in files)]


def test_downloads_are_found_in_place_and_only_batons_own_are_deleted(tmp_path):
    others = put_others_downloads(tmp_path)
    with (
        serving({"tiny-Q4_K_M.gguf": zoo("llama").read_bytes()}, tmp_path) as hub,
        Server("--allow-pull", "-c", 512, env=hub.env) as server,
    ):
        client = client_of(server)
        assert [model.model for model in client.list().models] == [
            "older",
            "studio-Q8_0",
            "tiny:1b",
        ]
        assert client.chat("tiny", ASK, options=GREEDY).message.content == "from Ollama"
        assert client.pull("tiny:1b").status == "success" and not hub.requests
        for name, words in (
            ("llama9", "owner/name"),
            ("owner/other", "check the name"),
            ("../../x", "owner/name"),
        ):
            with pytest.raises(ollama.ResponseError, match=words):
                list(client.pull(name, stream=True))

        name = "hf.co/owner/tiny:Q4_K_M"
        *steps, last = client.pull(name, stream=True)
        assert last.status == "success" and steps[-1].completed == zoo("llama").stat().st_size
        assert client.generate(name, "a", options=ENDLESS).eval_count == 8
        with pytest.raises(ollama.ResponseError, match="leaves it alone"):
            client.delete("tiny:1b")
        assert client.delete(name).status == "success"
        assert len(client.list().models) == 3 and len(client.ps().models) == 1
    assert all(map(os.path.exists, others)) and not (tmp_path / ".cache/huggingface").exists()
    assert sum(file.stat().st_size for file in tmp_path.glob(".cache/baton/**/*")) < 200_000


def test_list_counts_the_workers_layers_and_rm_deletes_them(tmp_path):
    others = put_others_downloads(tmp_path)
    files = {
        f"tiny-{kind}.gguf": zoo(name).read_bytes()
        for kind, name in (("Q8_0", "llama"), ("F16", "qwen3"))
    }
    with serving(files, tmp_path) as hub, Worker("--cache-dir", tmp_path / "worker") as worker:
        file = pull("owner/tiny:Q8_0", "--own-cache", env=hub.env)
        shared = pull("owner/tiny:F16", env=hub.env)
        cluster = ["--workers", worker.address]

        def on_worker():
            return sum(piece.stat().st_size for piece in tmp_path.glob("worker/layers/v1/*"))

        def run(*words):
            result = baton(*words, *cluster, env=hub.env)
            assert result.returncode == 0, result.stderr
            return result.stdout

        with Server("owner/tiny:Q8_0", *cluster, "--split", 6, "-c", 256, env=hub.env):
            listed = {model["name"]: model for model in json.loads(run("list", "--json"))}
        own = listed["owner/tiny:Q8_0"]
        assert (own["origin"], own["bytes"]) == ("baton", file.stat().st_size)
        assert own["layer_bytes"][worker.address] == on_worker() > own["bytes"] / 3
        assert {model["origin"] for model in listed.values()} == {
            "baton",
            "huggingface",
            "ollama",
            "lm-studio",
            "llama.cpp",
        }
        assert worker.address in run("list").splitlines()[0]
        assert json.loads(run("show", "tiny:1b", "--json"))["path"] == str(others[0])
        assert "architecture" in run("show", "older")

        assert "give the whole name" in refusal("rm", "owner/tiny", env=hub.env)
        for name in "tiny:1b", "owner/tiny:F16":
            assert "left alone" in refusal("rm", name, env=hub.env)
        assert f"of layers on {worker.address}" in run("rm", "owner/tiny:q8_0")
        assert on_worker() == 0 and not file.exists() and shared.exists() and others[0].exists()
        assert "was not found" in refusal("show", "owner/tiny:Q8_0", env=hub.env)
