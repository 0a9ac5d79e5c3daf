"""Machines that divide each layer among them."""

import random
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from chaos import FAULTS, Chaos
from faults import MODEL, Stream, request, wait_for_ring
from gpus import CACHE, IS_REAL, gpu
from harness import Server, Worker, baton, free_port, plan, pull, refusal, zoo
from hf_models import DEFAULT_MODEL
from namespaces import Network, address

SMALL = ["-c", 2048, "-np", 4, "-ub", 128, "-t", 1]
LLAMA = ["-m", zoo("llama+heads"), *SMALL]
# At this heat the noise picks the tokens, so no rounding does. The logprobs show the model's part.
HOT = {"temperature": 1000, "top_k": 0, "top_p": 1, "min_p": 0, "logprobs": 1}
NAMES = ["llama", "qwen3", "qwen3moe", "qwen35moe", "gemma3", "gpt-oss", "deepseek2"]


@pytest.fixture(scope="module")
def workers():
    with Worker() as first, Worker() as second, Worker() as third:
        yield [first, second, third]


def grouped(workers, groups):
    count = groups.count(":") + groups.count(",")
    return ["--workers", ",".join(worker.address for worker in workers[:count]), "--groups", groups]


def layers_of(server):
    return [stage["layers"] for stage in server.cluster()["stages"]]


def conversations():
    """They share a start, and repeat themselves. Even a random prediction layer is often right."""
    dice = random.Random(1)
    start = [dice.randrange(5, 500) for _ in range(14)] * 10
    body = HOT | {"max_tokens": 12, "ignore_eos": True}
    bias = {"logit_bias": {str(token): 1e4 for token in start[:2]}}
    return [body | bias | {"prompt": [*start, 7 + i] + start[:2] * 4, "seed": i} for i in range(4)]


def scores(reply):
    logprobs = reply["choices"][0]["logprobs"]
    return logprobs["tokens"], logprobs["token_logprobs"]


def assert_agree(replies, expected):
    for reply, (tokens, logprobs) in zip(replies, map(scores, expected), strict=True):
        assert scores(reply) == (tokens, pytest.approx(logprobs, abs=0.02))


def assert_streamed(stream, expected):
    assert stream.outcome() == expected["choices"][0]["text"], stream.server.log
    logprobs = scores(expected)[1]
    assert stream.logprobs == pytest.approx(logprobs, abs=0.02)
    assert max(logprobs) - min(logprobs) > 1


@pytest.mark.parametrize("name", NAMES)
def test_groups_of_two_three_and_four_agree_with_the_whole_model(name, workers):
    flags = ["-m", zoo(f"{name}+heads"), *SMALL]
    with Server(*flags, "--speculate", "off", "--prefix-cache", "off") as whole:
        expected = [whole.complete(**body) for body in conversations()]
    flags += ["--speculate", "mtp" if name == "qwen35moe" else "lookup", "--speculate-window", 2]
    for groups in "1:3", "2:1:2", "1:2:4:3":
        with Server(*flags, *grouped(workers, groups)) as server:
            assert layers_of(server) == layers_of(server)[:1] * (groups.count(":") + 1)
            replies = [server.complete(**body) for body in conversations()]
        assert_agree(replies, expected)
        for key in "cache_n", "draft_n_accepted":
            assert sum(reply["timings"][key] for reply in replies) > 0, (groups, key)


@pytest.mark.parametrize("groups", ["1:2,2:1", "1,1:1,1", "1:1:1,1"])
def test_in_a_mixed_ring_no_load_changes_a_bit(groups, workers):
    flags = ["-m", zoo("qwen35moe+heads"), *SMALL, *grouped(workers, groups)]
    flags += ["--split", "1,3" if groups.count(",") == 2 else "2"]
    with Server(*flags, "--speculate", "off", "--prefix-cache", "off") as server:
        alone = [scores(server.complete(**body)) for body in conversations()]
    with Server(*flags, "--chunk", 50, "-t", 2) as server, ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda body: server.complete(**body), conversations())
        assert list(map(scores, replies)) == alone


@pytest.mark.parametrize("name", NAMES)
def test_long_steps_whose_rows_travel_in_parts_give_the_bits_of_short_ones(name, workers):
    flags = ["-m", zoo(f"{name}+heads"), *SMALL, *grouped(workers, "2:1:2"), "--speculate", "off"]
    body = conversations()[0] | {"cache_prompt": False}
    results = []
    for chunk, threads in (32, 1), (128, 2):
        with Server(*flags, "--chunk", chunk, "-t", threads) as server:
            # The second time, libllama may use its graphs again.
            results += [scores(server.complete(**body)) for _ in range(2)]
    assert results == results[:1] * 4


@pytest.mark.parametrize(
    ("name", "cache"), [("qwen35moe", "f16"), ("gemma3", "q8_0"), ("llama", "f32")]
)
def test_the_kv_store_serves_the_whole_model_and_any_group(name, cache, workers, tmp_path):
    flags = ["-m", zoo(f"{name}+heads"), *SMALL, "-ctk", cache, "-ctv", cache]
    flags += ["--kv-store-dir", tmp_path, "--speculate", "off"]
    body = conversations()[0] | {"max_tokens": 1}
    dice, prompt, replies, prompts = random.Random(2), [], [], []
    for layout in grouped(workers, "1:2:1"), [], grouped(workers, "3:1"):
        known, prompt = len(prompt), prompt + [dice.randrange(5, 500) for _ in range(400)]
        with Server(*flags, *layout) as server:
            replies.append(server.complete(**body | {"prompt": prompt}))
        prompts.append(prompt)
        assert replies[-1]["timings"]["cache_n"] >= known - 256 * (known > 0)
    with Server(*flags, "--prefix-cache", "off") as whole:
        assert_agree(replies, [whole.complete(**body | {"prompt": one}) for one in prompts])


def test_a_real_model_answers_in_a_group_as_it_does_whole(workers):
    flags = ["-m", pull(f"hf:{DEFAULT_MODEL}"), "-c", 512, "-t", 1]
    body = {"messages": [{"role": "user", "content": "What is the capital of France?"}]}
    answers = []
    for layout in [], grouped(workers, "1:1"):
        with Server(*flags, *layout) as server:
            reply = server.post("/v1/chat/completions", **body, temperature=0, max_tokens=12)
        answers.append(reply["choices"][0]["message"]["content"])
    assert "Paris" in answers[0] and answers[1] == answers[0]


def cpu_ticks(process):
    fields = Path(f"/proc/{process.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return int(fields[11]) + int(fields[12])


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize(("groups", "lost"), [("1:1:1", 0), ("1:1,1", 0), ("1:1,1", 1)])
def test_a_lost_member_is_a_lost_stage_and_its_kv_comes_from_the_store(groups, lost, how):
    body = request(2, prompt_tokens=600, tokens=40) | HOT | {"cache_prompt": True}
    with ExitStack() as stack:
        own = [stack.enter_context(Worker()) for _ in range(2)]
        flags = [*LLAMA, *grouped(own, groups), "--link-delay-ms", 2, "--stage-timeout", 1]
        server = stack.enter_context(Server(*flags, "--speculate", "off"))
        stream = Stream(server, body)
        stream.wait_for_parts(10)
        own[lost].kill(how)
        stream.outcome()
        wait_for_ring(server, own[1 - lost].address)
        assert f"lost the worker {own[lost].address}" in server.log
        assert server.metrics()["baton_tokens_restored_total"] >= 256
        assert_streamed(stream, server.complete(**body | {"cache_prompt": False}))


def test_members_that_cannot_reach_each_other_become_a_pipeline(tmp_path):
    body = request(2, tokens=40) | HOT
    with Network(tmp_path, workers=2) as network:
        for machine in 1, 2:
            network.worker(machine)
        flags = ["--workers", f"{address(1)},{address(2)}", "--groups", "1:1:1"]
        head = network.head(*LLAMA, *flags, "--link-delay-ms", 2, "--stage-timeout", 1)
        stream = Stream(head, body)
        stream.wait_for_parts(5)
        network.cut(1, 2)
        assert_streamed(stream, head.complete(**body))
        assert "cannot connect with its group" in head.log
        assert len({tuple(layers) for layers in layers_of(head)}) == 3


def test_no_fault_among_groups_loses_a_request(tmp_path):
    requests = [request(number, prompt_tokens=100, tokens=24) | HOT for number in range(4)]
    with Server(*MODEL) as whole:
        expected = [whole.complete(**body) for body in requests]
    with Network(tmp_path) as network:
        chaos = Chaos(network, requests, "--groups", "1:1,2:1", "--link-delay-ms", 0.5)
        for _ in chaos.rounds(FAULTS // 2):
            for stream, reply in zip(chaos.streams, expected, strict=True):
                assert_streamed(stream, reply)
        assert chaos.head.log.count("head has a share of layers") > 1


def test_a_group_on_a_gpu_agrees_with_the_whole_model_on_the_cpu():
    flags = [
        "-m",
        zoo("qwen3+heads"),
        "-c",
        256,
        "-np",
        2,
        "-ub",
        32,
        "-t",
        1,
        "--chunk",
        4,
        *CACHE,
    ]
    body = HOT | {"prompt": "the quick fox", "max_tokens": 3, "seed": 1, "ignore_eos": True}
    with Server(*flags, "-ngl", 0) as whole:
        expected = whole.complete(**body)
    with Worker(env=gpu()) as worker, Server(*flags, *grouped([worker], "1:1"), "-ngl", 0) as head:
        assert "on Vulkan" in head.log or IS_REAL
        assert_agree([head.complete(**body)], [expected])


def test_an_idle_group_sleeps_with_its_port_closed():
    port = free_port()
    with Worker("--group-port", port) as worker, Server(*LLAMA, *grouped([worker], "1:1")) as head:
        head.fingerprint()
        time.sleep(0.1)
        before = cpu_ticks(worker) + cpu_ticks(head)
        time.sleep(1)
        # Spinning would take a hundred.
        assert cpu_ticks(worker) + cpu_ticks(head) - before < 20
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))


def test_strangers_at_the_port_learn_nothing_and_keep_no_member_out(tmp_path):
    port, key, heard = free_port(), tmp_path / "key", []
    assert baton("key", key).returncode == 0
    with Worker("--group-port", port, "--cluster-key", key) as worker, ThreadPoolExecutor() as pool:
        with Server(*LLAMA, *grouped([worker], "1:1"), "--cluster-key", key, wait=False) as head:

            def knock():
                while "info serving" not in head.log and head.process.poll() is None:
                    with socket.socket() as stranger:
                        if stranger.connect_ex(("127.0.0.1", port)) != 0:
                            continue
                        try:
                            stranger.sendall(bytes(64))
                            heard.append(stranger.recv(100))
                        except ConnectionError:
                            heard.append(b"")

            knocking = pool.submit(knock)
            head.wait_for_log("info serving")
            knocking.result()
            assert layers_of(head) == [[0, 4], [0, 4]] and head.fingerprint()
        assert not any(heard)


def test_the_groups_of_several_models_share_one_port(tmp_path):
    names = ["llama", "qwen3", "gemma3"]
    for name in names:
        (tmp_path / f"{name}.gguf").symlink_to(zoo(f"{name}+heads"))
    with Worker("--group-port", free_port()) as worker:
        with Server("--models-dir", tmp_path, *SMALL, *grouped([worker], "1:1")) as head:
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda name: head.text(model=name, prompt="a", max_tokens=1), names))
            assert head.log.count("head has a share of layers") == len(names)
        assert "cannot listen" not in worker.log


def test_a_worker_whose_port_is_taken_is_in_no_group(workers):
    with (
        socket.create_server(("127.0.0.1", port := free_port())),
        Worker("--group-port", port) as one,
    ):
        message = refusal("serve", *LLAMA, *grouped([one, workers[0]], "1:1:1"), "--port", 0)
        assert f"{one.address} cannot be in a group" in message and "--group-port" in message
        notes = plan(*LLAMA, "--workers", one.address, "--placement", "latency")["notes"]
        assert any("cannot be in a group" in note for note in notes)


def test_the_plan_shows_each_choice_and_each_members_share():
    flags = [*LLAMA, "--local-workers", 1]
    choices = plan(*flags, "--placement", "latency", "--link-delay-ms", 20)["choices"]
    assert [(one["name"], one["chosen"]) for one in choices] == [
        ("one machine", True),
        ("pipeline", False),
        ("groups", False),
    ]
    # Two links against ten.
    assert choices[1]["tokens_per_second"] > 4 * choices[2]["tokens_per_second"]
    stages = plan(*flags, "--groups", "1:3")["stages"]
    assert [stage["share"] for stage in stages] == pytest.approx([0.25, 0.75], abs=0.03)
    assert "% of [0, 4)" in baton("plan", *flags, "--groups", "1:3").stdout


def test_verify_covers_groups_and_says_what_is_repeated():
    result = baton("verify", "-m", zoo("gpt-oss+heads"), "--groups", "1:2,1", "--restore")
    assert "2 members divide attention, the experts and the output layer" in result.stdout
    assert "Saving and restoring the KV cache changes none" in result.stdout
    result = baton("verify", "-m", zoo("gpt2"), "--groups", "1:1")
    assert "and repeat attention" in result.stdout and "to within" in result.stdout
    notes = plan("-m", zoo("gpt2"), "-c", 256, "--local-workers", 1, "--groups", "1:1")["notes"]
    assert notes == ["in layers [0, 12), every member repeats attention"]
    assert "no part of its layers" in refusal("verify", "-m", zoo("mamba2"), "--groups", "1:1")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--groups", "1:1:1"], "a share for each of the 1 workers and for the head, but has 3"),
        (["--groups", "1:0"], "share of a group must be between"),
        (["--groups", "1:x"], "--groups"),
        (["--groups", "1:1", "--split", 2], "a cut between each two"),
    ],
)
def test_groups_that_cannot_be_are_refused(flags, words):
    assert words in refusal("plan", *LLAMA, "--workers", "127.0.0.1:1", *flags)
