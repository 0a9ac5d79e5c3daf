"""Heads and workers as separate processes."""

import signal
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest
from harness import (
    LlamaServer,
    Server,
    Worker,
    free_port,
    make_model,
    refusal,
    wait_until,
    weighs_memory,
    zoo,
)

ENDLESS = {"model": "x", "prompt": "a", "extra_body": {"ignore_eos": True}}


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_a_split_writes_what_llama_server_does(name):
    # Printable tokens only, since llama-server fails on output that is not UTF-8.
    request = {
        "prompt": "the quick brown fox",
        "max_tokens": 24,
        "temperature": 0,
        "ignore_eos": True,
    }
    request["logit_bias"] = {str(token): -100 for token in range(261)}
    with LlamaServer("-m", zoo(name), "-c", 256) as peer:
        reply = peer.post("/v1/completions", **request)
    with Worker() as first, Worker() as second:
        workers = f"{first.address},{second.address}"
        with Server("-m", zoo(name), "--workers", workers, "--split", "2,7") as server:
            assert server.text(**request) == reply["choices"][0]["text"]
            stages = [(s["address"], s["layers"], s["state"]) for s in server.cluster()["stages"]]
        assert stages == [
            (first.address, [0, 2], "ready"),
            (second.address, [2, 7], "ready"),
            ("head", [7, 12], "ready"),
        ]


@weighs_memory
def test_each_process_holds_only_its_own_layers(tmp_path):
    model = make_model("llama", tmp_path / "deep.gguf", "--layers", 180)
    flags = ["--local-workers", 2, "--split", "60,120", "--cache-dir", tmp_path]
    third = model.stat().st_size / 3
    with Worker() as idle, Server("-m", model, *flags, "-c", 64, "-ub", 32) as server:
        server.complete(prompt="a", max_tokens=2)
        baseline = psutil.Process(idle.process.pid).memory_info().rss
        head = psutil.Process(server.process.pid)
        held = [process.memory_info().rss - baseline for process in [head, *head.children()]]
        assert len(held) == 3 and all(third < size < 1.6 * third for size in held), held
        received = [stage["bytes_received"] for stage in server.cluster()["stages"]]
        assert received == pytest.approx([third, third, 0], rel=0.01)


def test_a_worker_may_start_after_the_head_which_says_what_it_waits_for():
    port = free_port()
    with Server("-m", zoo("llama"), "--workers", f"127.0.0.1:{port}", wait=False) as server:
        server.wait_for_log("Waiting for the worker")
        wait_until(lambda: f"127.0.0.1:{port}" in server.http.get("/health").text)
        assert server.http.get("/health").status_code == 503
        with Worker(port=port):
            server.wait_for_log("serving ")
            assert server.complete(prompt="a", max_tokens=1)["usage"]["completion_tokens"] == 1


def test_a_worker_serves_one_head_at_a_time_and_then_the_next():
    with Worker() as worker:
        flags = ["--workers", worker.address, "-c", 256]
        with Server("-m", zoo("llama"), *flags) as first:
            assert "in use by another head" in refusal(
                "serve", "-m", zoo("llama"), *flags, "--port", 0, "--worker-wait", 30
            )
            assert first.complete(prompt="a", max_tokens=1)["usage"]["completion_tokens"] == 1
            first.kill()
        with Server("-m", zoo("qwen3"), *flags) as second:
            assert second.complete(prompt="a", max_tokens=1)["usage"]["completion_tokens"] == 1


def test_stopping_the_head_answers_its_requests():
    with Server("-m", zoo("llama"), "--local-workers", 1) as server, ThreadPoolExecutor() as pool:
        waiting = pool.submit(server.openai.completions.create, **ENDLESS)
        server.wait_for_requests(1)
        server.kill(signal.SIGINT)
        with pytest.raises(openai.InternalServerError, match="shutting down"):
            waiting.result(timeout=20)
        assert server.process.wait(20) == 0


def test_local_workers_end_with_a_head_that_is_killed():
    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    with Server("-m", zoo("llama"), "--local-workers", 2) as server:
        workers = psutil.Process(server.process.pid).children()
        assert len(workers) == 2
        server.kill()
        wait_until(lambda: all(map(has_ended, workers)))
