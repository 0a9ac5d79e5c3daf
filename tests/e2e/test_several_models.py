"""Several models on one set of workers."""

import itertools
import json
import random
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from chats import ASK, claude
from faults import MODEL, Stream, budgets, request
from harness import Server, Worker, baton, free_port, plan, refusal, wait_until, zoo

SMALL = ["-c", 1024, "-ub", 64, "-np", 4, "-t", 1]
GREEDY = {"temperature": 0, "max_tokens": 8, "ignore_eos": True}


def folder_of(tmp_path, **models):
    folder = tmp_path / "models"
    folder.mkdir()
    for name, source in models.items():
        (folder / f"{name}.gguf").symlink_to(zoo(source))
    return ["--models-dir", folder, "--no-find-models"]


def states(server):
    return {model["name"]: model["state"] for model in server.cluster()["models"]}


def loaded(server):
    return {name for name, state in states(server).items() if state == "loaded"}


def use(server, model):
    return server.text(model=model, prompt="the quick brown fox", **GREEDY)


def texts_alone(model, prompts):
    with Server("-m", zoo(model), *SMALL, "--speculate", "off") as server:
        return [server.text(prompt=prompt, **GREEDY) for prompt in prompts]


def test_two_split_models_take_turns_in_the_memory_for_one(tmp_path):
    names = "llama", "qwen3"
    dice = random.Random(1)
    prompts = [[dice.randrange(5, 500) for _ in range(300)] for _ in range(8)]
    expected = {name: texts_alone(name, prompts) for name in names}
    assert all(a != b for a, b in zip(*expected.values(), strict=True))
    stages = [
        plan("-m", zoo(name), *SMALL, "--local-workers", 2, "--split", "4,8") for name in names
    ]
    budget = int(1.05 * max(s["memory_bytes"] for planned in stages for s in planned["stages"]))
    own = [("--memory", budget, "--cache-dir", tmp_path / str(i)) for i in range(3)]
    flags = [*folder_of(tmp_path, llama="llama", qwen3="qwen3"), *SMALL, *own[2], "--split", "4,8"]
    with (
        Worker(*own[0]) as first,
        Worker(*own[1]) as second,
        Server(*flags, "--workers", f"{first.address},{second.address}") as server,
    ):
        ended = threading.Event()

        def watch():
            most = 0
            while not ended.wait(0.02):
                models = server.cluster()["models"]
                stages = [stage for model in models for stage in model.get("stages", [])]
                for address in {stage["address"] for stage in stages}:
                    most = max(
                        most, sum(s["memory_bytes"] for s in stages if s["address"] == address)
                    )
            return most

        def client(number):
            dice, most_passed = random.Random(number), 0
            for _ in range(25):
                name, before = dice.choice(names), server.log.count("info loading ")
                reply = server.complete(model=name, prompt=prompts[number], **GREEDY)
                assert (reply["model"], reply["choices"][0]["text"]) == (
                    name,
                    expected[name][number],
                )
                most_passed = max(most_passed, server.log.count("info loading ") - before)
            return most_passed

        with ThreadPoolExecutor(9) as pool:
            watcher = pool.submit(watch)
            try:
                # A request waits for the other model's turn at most, and then for its own.
                assert max(pool.map(client, range(8))) <= 3
            finally:
                ended.set()
        assert budget / 2 < watcher.result() <= budget
        assert server.log.count("info unloading ") > 10

        for name in names:
            use(server, name)
        reply = server.complete(model=names[0], prompt=[*prompts[0], 7], **GREEDY)
        cluster = server.cluster()
        assert loaded(server) == {names[0]} and cluster["model"] == names[0]
        assert [stage["bytes_received"] for stage in cluster["stages"]] == [0, 0, 0]
        assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] >= 256
        assert cluster["tokens_restored"] >= 256


def test_a_small_model_runs_whole_beside_a_split_one_and_a_table_has_its_own_settings(tmp_path):
    config = tmp_path / "baton.toml"
    config.write_text(f"""
        temp = 0
        [models.big]
        model = "{zoo("llama")}"
        split = [6]
        [models."small.1"]
        model = "{zoo("llama+quick")}"
        n-predict = 3
        ctx-size = 512
        [models.vectors]
        model = "{zoo("qwen3")}"
        pooling = "last"
    """)
    receipts = tmp_path / "receipts"
    flags = ["--config", config, "--no-find-models", "--local-workers", 1, "--receipts", receipts]
    with Server(*flags, *SMALL, "-n", 5) as server:
        assert not loaded(server)
        for name, tokens in ("big", 5), ("small.1", 3):
            reply = server.complete(model=name, prompt="a", ignore_eos=True)
            assert reply["usage"]["completion_tokens"] == tokens
        assert server.post("/v1/embeddings", model="vectors", input="a")["model"] == "vectors"
        models = server.cluster()["models"]
        shapes = [(len(model["stages"]), model["context_tokens"]) for model in models]
        assert shapes == [(2, 1024), (1, 512), (1, 1024)]
        assert server.metrics()['baton_requests_ended_total{model="big"}'] == 1
        recent = server.http.get("/v1/requests").json()["data"]
        assert [one["model"] for one in recent] == ["vectors", "small.1", "big"]
        assert server.http.get("/props?model=small.1").json()["model_path"].endswith("quick.gguf")
        listed = baton("ps", server.url).stdout.splitlines()
        assert listed[1].split()[:2] == ["big", "loaded"] and "[0, 6), head [6, 12)" in listed[1]
    names = {json.loads(line)["model"] for line in receipts.read_text().splitlines()}
    assert names == {"big", "small.1", "vectors"}

    printed = baton("serve", "--config", config, "--print-config").stdout
    config.write_text(printed)
    assert (
        '[models."small.1"]' in printed
        and len(json.loads(baton("list", "--json", "--config", config, "--no-find-models").stdout))
        == 3
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[models.a]\nport = 1", "line 2: port cannot be set for one model"),
        ("[models.qwen3.5]\ntemp = 1", 'needs quotes, as in [models."qwen3.5"]'),
        ("[models]\na = 1", "each model needs a table"),
        ("[models.a]\ntemprature = 1", "did you mean temperature?"),
        ("[models.a]\nctx-size = 'x'", "line 2: ctx-size must be a whole number"),
        ("mmproj = 'p'\n[models.a]", "line 1: mmproj is for one model"),
        ("[models.a]\ncache-type-k = 'q9'", "the model a: "),
        ("models-dir = '/no/such'", "/no/such does not exist"),
    ],
)
def test_a_mistake_in_the_tables_is_named(tmp_path, text, words):
    (tmp_path / "baton.toml").write_text(text)
    assert words in refusal("serve", "--port", 0, "--config", tmp_path / "baton.toml")


def test_an_unknown_name_lists_the_others_and_a_broken_model_harms_none(tmp_path):
    flags = folder_of(tmp_path, Good="llama+quick")
    broken = tmp_path / "models/broken.gguf"
    broken.write_bytes(zoo("llama+draft").read_bytes()[:50000])
    with Server(*flags, *SMALL, "--models-max", 1) as server:
        text = use(server, "good:latest")
        with pytest.raises(openai.NotFoundError, match="qwen3-coder:30b.*Good, broken") as error:
            server.openai.chat.completions.create(model="qwen3-coder:30b", messages=ASK)
        assert error.value.code == "model_not_found"
        assert "Good, broken" in server.refusal("/v1/completions", prompt="a")
        reply = server.http.post("/v1/completions", json={"model": "broken", "prompt": "a"})
        assert reply.status_code == 500 and "broken.gguf" in reply.text
        assert server.http.get("/v1/models/broken").json()["status"]["failed"]
        assert loaded(server) == {"Good"} and use(server, "Good") == text
        assert server.http.get("/health").status_code == 200

        shutil.copy(zoo("llama+quick"), broken)
        shutil.copy(zoo("llama+quick"), broken.with_stem("new"))
        assert use(server, "broken") == use(server, "new") == text


def test_the_least_recently_used_goes_first_and_none_under_a_live_request(tmp_path):
    flags = folder_of(tmp_path, a="llama", b="llama+quick", c="llama+quick")
    with Server(*flags, *SMALL, "--models-max", 2) as server:
        for name in "abac":
            use(server, name)
        assert loaded(server) == {"a", "c"}
        body = request(0, tokens=400) | {"model": "a"}
        stream = Stream(server, body)
        stream.wait_for_parts(1)
        server.post("/models/unload", model="a")
        stream.join()
        assert stream.error is None
        wait_until(lambda: states(server)["a"] == "unloaded")
        server.post("/models/load", model="a")
        wait_until(lambda: loaded(server) == {"a", "c"})
        assert "".join(stream.parts) == server.text(**body)


@pytest.mark.parametrize("is_single", [True, False])
def test_an_idle_model_sleeps_and_wakes(tmp_path, is_single):
    flags = ["-m", zoo("llama")] if is_single else folder_of(tmp_path, llama="llama")
    with Server(
        *flags, *SMALL, "--sleep-idle-seconds", 0.2, "--local-workers", 1, "--split", 5
    ) as server:
        text = use(server, "llama")
        # Looking at the server does not keep it awake.
        wait_until(lambda: states(server) == {"llama": "unloaded"})
        assert server.http.get("/health").status_code == 200
        assert use(server, "llama") == text


def test_a_stream_gets_keep_alives_while_it_waits_and_a_stop_ends_the_wait(tmp_path):
    port = free_port()
    flags = [*folder_of(tmp_path, a="llama", b="llama"), *SMALL, "--split", 5, "--keep-alive", 0.05]
    with Server(
        *flags, "--workers", f"127.0.0.1:{port}", "--worker-wait", 600, "--ignore-eos"
    ) as server:
        body = {"model": "a", "messages": ASK, "max_tokens": 4, "stream": True}
        with (
            server.http.stream("POST", "/v1/chat/completions", json=body) as chat,
            server.http.stream(
                "POST", "/api/chat", json=body | {"options": {"num_predict": 4}}
            ) as other,
            server.http.stream("POST", "/v1/chat/completions", json=body | {"n": -1}) as bad,
            server.http.stream("POST", "/api/generate", json={"model": "a"}) as load,
            claude(server).messages.stream(model="a", messages=ASK, max_tokens=4) as message,
        ):
            lines = chat.iter_lines()
            assert list(itertools.islice(filter(None, lines), 3)) == [": loading"] * 3
            assert states(server)["a"] == "loading"
            with Worker(port=port):
                assert list(filter(None, lines))[-1] == "data: [DONE]"
                assert [json.loads(line) for line in other.iter_lines()][-1]["eval_count"] == 4
                assert [json.loads(line)["done_reason"] for line in load.iter_lines()] == ["load"]
                assert message.get_final_message().usage.output_tokens == 4
                assert '"error"' in list(filter(None, bad.iter_lines()))[-1]
                server.post("/models/unload", model="a")
                wait_until(lambda: states(server)["a"] == "unloaded")
        with server.http.stream("POST", "/v1/chat/completions", json=body | {"model": "b"}) as last:
            server.kill(signal.SIGTERM)
            assert "shutting down" in last.read().decode()
        assert server.process.wait(30) == 0


def test_each_model_recovers_when_a_worker_that_they_share_returns(tmp_path):
    port = free_port()
    flags = [*folder_of(tmp_path, a="llama", b="qwen3"), *SMALL, "--split", 5]
    with Server(*flags, "--workers", f"127.0.0.1:{port}") as server:
        with Worker(port=port) as worker:
            texts = [use(server, name) for name in "ab"]
            worker.kill()
        assert [use(server, name) for name in "ab"] == texts
        with Worker(port=port):
            wait_until(lambda: all(len(m["stages"]) == 2 for m in server.cluster()["models"]))
            assert [use(server, name) for name in "ab"] == texts


def test_a_sleeping_worker_keeps_no_model_from_loading_that_fits_without_it(tmp_path):
    lent, own = budgets(9, 5)
    flags = [*folder_of(tmp_path, big="llama", thin="llama+quick"), *MODEL[2:], *own]
    with Worker(*lent) as worker:
        flags += ["--workers", f"{worker.address},127.0.0.1:{free_port()}"]
        with Server(*flags) as server:
            assert use(server, "big") and len(server.cluster()["stages"]) == 2
            assert use(server, "thin")


def test_plan_takes_the_names_of_several_models(tmp_path):
    config = tmp_path / "baton.toml"
    config.write_text("[models.short]\nmodel = 'a'\nctx-size = 512")
    flags = [*folder_of(tmp_path, a="llama+quick"), "--config", config, "-c", 1024]
    assert [plan(name, *flags)["context_tokens"] for name in ("a", "short")] == [1024, 512]
    assert "a, short" in refusal("plan", *flags)


def test_a_single_model_answers_to_any_name_with_a_warning(server):
    def warning(**body):
        reply = server.http.post("/v1/completions", json=body | {"prompt": "a", "max_tokens": 1})
        assert reply.json()["model"] == "tiny"
        return reply.headers.get("x-baton-warning")

    assert (
        warning(model="qwen3-coder:30b")
        == "answered by tiny, the only model here, and not by qwen3-coder:30b"
    )
    assert warning() is warning(model="tiny") is warning(model="llama:latest") is None


@pytest.mark.parametrize("change", ["overwritten", "truncated"])
def test_a_file_that_changes_under_a_split_gives_an_error_that_names_it(tmp_path, change):
    served = shutil.copy(zoo("llama"), tmp_path / "served.gguf")
    flags = ["--local-workers", 1, "--split", 5, "--recovery-wait", 1]
    with Server("-m", served, *SMALL, *flags) as server:
        use(server, "served")
        time.sleep(0.02)
        with open(served, "r+b") as file:
            if change == "truncated":
                file.truncate(1000)
            else:
                file.seek(100_000)
                file.write(bytes(1000))
        reply = server.http.post("/v1/completions", json={"prompt": "other words", "max_tokens": 4})
        assert reply.status_code >= 500 and "served.gguf" in reply.text
        assert "lost the worker" not in server.log


def test_an_embedding_model_among_several_is_planned_whole(tmp_path):
    (tmp_path / "baton.toml").write_text(
        f'[models.vectors]\nmodel = "{zoo("llama+quick")}"\npooling = "mean"\n'
    )
    planned = plan("vectors", "--config", tmp_path / "baton.toml", "--local-workers", 1)
    assert [stage["address"] for stage in planned["stages"]] == ["head"]
