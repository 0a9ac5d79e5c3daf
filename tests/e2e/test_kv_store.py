"""Conversations come back from the head's disk, with the bits that computing them gives.

BATON_KV_STORE_FULL runs 32 conversations of 3,000 tokens, and kills the head 200 times.
"""

import contextlib
import os
import random
import shutil
import signal
import stat
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from harness import BATON, Server, Worker, known, make_model, refusal, wait_until, zoo

IS_FULL = "BATON_KV_STORE_FULL" in os.environ
GREEDY = {"temperature": 0, "max_tokens": 6, "ignore_eos": True, "logprobs": 5}
dice = random.Random(1)


@pytest.fixture(autouse=True)
def same_dice():
    """A test's lengths must not depend on which others have run in its process."""
    dice.seed(1)


def fresh(count):
    return [dice.randrange(261, 512) for _ in range(count)]


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def bits(reply):
    return reply["choices"][0]["logprobs"]


def computed(server, **body):
    return bits(server.complete(**GREEDY | body, cache_prompt=False))


def blocks_in(folder):
    return sorted((folder / "kv" / "v1").glob("*-*-*"))


def settle(server):
    """Waits until what has ended is on the disk."""
    server.wait_for_requests(0)
    wait_until(lambda: not server.cluster()["kv_store"]["saving"])


def serve(folder, model, *flags, **options):
    model = known(model) if isinstance(model, str) else model
    flags = ["-m", model, "-c", 2048, "-np", 4, "--checkpoint-memory", "100M", *flags]
    return Server(*flags, "--kv-store-dir", folder / "kv", **options)


def split(*cuts):
    return ["--local-workers", len(cuts), "--split", ",".join(map(str, cuts))] if cuts else []


@pytest.mark.parametrize(
    "name, flags",
    [
        ("llama", []),
        ("llama", ["-ctk", "f32", "-ctv", "f32", "-np", 1]),
        ("gemma3", ["-ctk", "q8_0", "-ctv", "q4_0"]),
        ("qwen35+mtp", ["--speculate", "mtp", "--speculate-window", 2]),
        ("mamba2", ["-ub", 50]),
        ("deepseek4", []),
        ("glm-dsa+mtp", []),
        ("qwen4exp", []),
    ],
    ids=str,
)
def test_a_conversation_goes_on_after_each_restart_with_another_split(tmp_path, name, flags):
    prompt = []
    for cuts in [(4,), (), (2, 9)]:
        earlier, prompt = len(prompt), prompt + fresh(dice.randint(100, 300))
        with serve(tmp_path, name, *flags, *split(*cuts)) as server:
            reply = server.complete(**GREEDY, prompt=prompt)
            assert cached(reply) == server.cluster()["tokens_restored"] == max(0, earlier - 1)
            expected = computed(server, prompt=prompt)
        # These two add cells up as they lie, or choose among them so.
        if "f32" in flags or name in ("deepseek4", "glm-dsa+mtp", "qwen4exp"):
            own, other = (one["token_logprobs"][0] for one in (bits(reply), expected))
            assert own == pytest.approx(other, abs=0.01)
        else:
            assert bits(reply) == expected


@pytest.mark.parametrize("name", ["llama", "gemma3", "qwen35"])
def test_32_conversations_take_turns_in_a_pool_that_holds_eight(tmp_path, name):
    length = 3000 if IS_FULL else 250
    model = make_model(name, tmp_path / "model.gguf", "--layers", 12 if IS_FULL else 8)
    prompts = [fresh(length) for _ in range(32)]
    with serve(tmp_path, model, *split(4), "-c", 8 * (length + 50), "-np", 16) as server:
        for turn in range(3):
            for prompt in prompts:
                reply = server.complete(**GREEDY, prompt=prompt)
                assert turn == 0 or cached(reply) >= len(prompt) - 21
                prompt += fresh(20)
        assert bits(reply) == computed(server, prompt=prompts[-1][:-20])


def damage(path):
    data = bytearray(path.read_bytes())
    place = dice.randrange(len(data) or 1)
    if dice.random() < 0.5:
        data[place : place + 8] = dice.randbytes(8)
    else:
        del data[place:]
    path.write_bytes(data)


def until_killed(server, body, headers):
    with contextlib.suppress(httpx.TransportError):
        reply = server.http.post("/v1/completions", json=GREEDY | body, headers=headers)
        return reply.raise_for_status().json()


@pytest.mark.parametrize("name", ["gemma3", "qwen35", "llama"])
def test_no_kill_of_the_head_and_no_damaged_block_gives_a_wrong_token(tmp_path, name):
    starts = [fresh(500) for _ in range(4)]
    bodies = [{"prompt": start[:length]} for start in starts for length in (130, 300, 500)]
    with serve(tmp_path, name, "--kv-store", "off") as lone:
        expected = [computed(lone, **body) for body in bodies]
    answered = restored = damaged = 0
    for _ in range(70 if IS_FULL else 4):
        server = serve(tmp_path, name, *split(dice.randint(1, 11)), "--kv-store", "60M")
        with server, ThreadPoolExecutor(3) as pool:
            chosen = [dice.randrange(len(bodies)) for _ in range(12)]
            keys = [{"x-api-key": dice.choice("ab")} for _ in chosen]
            replies = [
                pool.submit(until_killed, server, bodies[i], key)
                for i, key in zip(chosen, keys, strict=True)
            ]
            replies[dice.randrange(1, 8)].result()
            time.sleep(dice.random() / 10)
            server.kill()
            server.process.wait()
            damaged += server.log.count("is computed again")
        for i, reply in zip(chosen, replies, strict=True):
            if reply.result():
                assert bits(reply.result()) == expected[i]
                answered += 1
                restored += cached(reply.result())
        blocks = blocks_in(tmp_path)
        for block in dice.sample(blocks, len(blocks) // 6):
            damage(block)
        assert sum(path.stat().st_size for path in (tmp_path / "kv/v1").iterdir()) < 61 * 2**20
    print(f"\n{name}: {answered} replies, {restored} tokens cached, {damaged} blocks damaged")
    assert restored > 0 and damaged > 0


@pytest.mark.parametrize("name, left", [("llama", 192), ("qwen35", 0)])
def test_a_damaged_block_is_not_counted_as_cached_and_is_saved_again(tmp_path, name, left):
    prompt = fresh(250)
    with serve(tmp_path, name) as server:
        expected = bits(server.complete(**GREEDY, prompt=prompt))
    for block in blocks_in(tmp_path):
        if "-64-" not in block.name:
            damage(block)
    for found in left, 249:
        with serve(tmp_path, name) as server:
            reply = server.complete(**GREEDY, prompt=prompt)
        assert (cached(reply), bits(reply)) == (found, expected)


def test_after_a_power_cut_one_turn_mends_all_the_empty_blocks(tmp_path):
    prompt = fresh(600)
    for turn in range(3):
        with serve(tmp_path, "qwen35") as server:
            assert cached(server.complete(**GREEDY, prompt=prompt)) == (599 if turn == 2 else 0)
        for block in blocks_in(tmp_path) if turn == 0 else []:
            block.write_bytes(b"")


@pytest.mark.parametrize("name", ["llama", "qwen35"])
def test_a_conversation_that_goes_on_after_its_files_were_removed_is_saved_again(tmp_path, name):
    prompt = fresh(600)
    with serve(tmp_path, name) as server:
        server.complete(**GREEDY, prompt=prompt[:570])
        settle(server)
        for block in blocks_in(tmp_path):
            block.unlink()
        server.complete(**GREEDY, prompt=prompt)
    with serve(tmp_path, name) as server:
        assert cached(server.complete(**GREEDY, prompt=prompt)) == 599


def test_tenants_share_nothing_and_the_files_are_private_and_hold_no_text(tmp_path):
    prompt = fresh(200)

    def found(server, key, **fields):
        body = GREEDY | fields | {"prompt": prompt}
        headers = {"x-api-key": key}
        return cached(server.http.post("/v1/completions", json=body, headers=headers).json())

    with serve(tmp_path, "llama", *split(6)) as server:
        assert found(server, "first-secret", cache_prompt=False) == 0
        settle(server)
        assert not list((tmp_path / "kv/v1").iterdir())
        assert found(server, "first-secret") == 0
    with serve(tmp_path, "llama") as server:
        assert found(server, "second-secret") == 0
        assert found(server, "first-secret", cache_salt="salt") == 0
        assert found(server, "first-secret", cache_prompt=False) == 0
        assert found(server, "first-secret") == 199
    assert stat.S_IMODE((tmp_path / "kv/v1").stat().st_mode) == 0o700
    for block in blocks_in(tmp_path):
        assert stat.S_IMODE(block.stat().st_mode) == 0o600
        data = block.read_bytes()
        assert b"secret" not in data
        assert not any(struct.pack("<3i", *prompt[i : i + 3]) in data for i in range(0, 190, 16))


def test_a_changed_model_or_setting_finds_nothing_and_harms_nothing(tmp_path):
    model, prompt = shutil.copy(zoo("llama"), tmp_path), fresh(100)

    def found(*flags):
        with serve(tmp_path, tmp_path / model, *flags) as server:
            return cached(server.complete(**GREEDY, prompt=prompt))

    assert found() == 0
    for flags in ["-ctk", "q8_0"], ["--rope-freq-base", 5000], ["--rope-scale", 2]:
        assert found(*flags) == 0
    assert found("--prefix-cache", "off") == found("--kv-store", "off") == 0
    assert found("-c", 512, "-ub", 32, "-t", 2) == 99
    with open(model, "r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(bytes(4))
    assert found() == 0


def test_the_store_is_in_the_cache_folder_and_can_be_erased_under_a_server(tmp_path):
    prompt = fresh(400)
    flags = ["-m", zoo("llama"), "-c", 512, "--cache-dir", tmp_path, "--kv-store-dir="]
    with Server(*flags) as server:
        for turn in range(4):
            prompt += fresh(5)
            reply = server.complete(**GREEDY, prompt=prompt)
            assert cached(reply) == (len(prompt) - 6 if turn in (1, 3) else 0)
            server.complete(**GREEDY, prompt=fresh(500))
            settle(server)
            if turn == 1:
                shutil.rmtree(tmp_path / "kv")
    assert blocks_in(tmp_path)


def test_a_store_that_cannot_be_written_costs_only_computing(tmp_path):
    (tmp_path / "kv").write_text("a file")
    with serve(tmp_path, "llama") as server:
        for prompt in fresh(200), fresh(200):
            assert bits(server.complete(**GREEDY, prompt=prompt)) == computed(server, prompt=prompt)
        assert server.log.count("KV store") == 1
    assert "or off" in refusal("serve", "--kv-store", "lots")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a small disk")
def test_a_small_disk_keeps_a_tenth_free(tmp_path):
    mount = 'mount -t tmpfs -o size=16M tmpfs "$0" && exec "$@"'
    program = ["unshare", "--mount", "sh", "-c", mount, tmp_path, BATON]
    if subprocess.run([*program, "--version"], capture_output=True).returncode != 0:
        pytest.skip("root cannot mount a disk here")
    with serve(tmp_path, "llama", "-c", 512, program=program) as server:
        for prompt in [fresh(400) for _ in range(8)]:
            server.complete(**GREEDY, prompt=prompt)
            settle(server)
            assert shutil.disk_usage(f"/proc/{server.process.pid}/root{tmp_path}").free > 1.5e6
        server.complete(**GREEDY, prompt=fresh(400))
        assert cached(server.complete(**GREEDY, prompt=[*prompt, 9])) == 399


def test_over_a_slow_link_the_store_falls_behind_and_computing_wins(tmp_path):
    prompt = fresh(1000)
    with serve(tmp_path, "llama", *split(11)) as server:
        server.complete(**GREEDY, prompt=prompt)
    with serve(tmp_path, "llama", *split(11), "--link-mbps", 10) as server:
        assert cached(server.complete(**GREEDY, prompt=prompt)) == 0
        server.complete(**GREEDY, prompt=fresh(1000))
        assert server.cluster()["kv_store"]["saving"]
        server.kill()


@pytest.mark.parametrize("name", ["llama", "gemma3", "qwen35+mtp"])
def test_a_lost_worker_costs_only_the_last_tokens(tmp_path, name):
    body = GREEDY | {"prompt": fresh(900), "max_tokens": 130}
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        first, second = stack.enter_context(Worker()), stack.enter_context(Worker())
        flags = ["--workers", f"{first.address},{second.address}", "--split", "4,8"]
        server = stack.enter_context(serve(tmp_path, name, *flags, "--link-delay-ms", 2))
        reply = pool.submit(server.complete, **body)
        wait_until(lambda: server.cluster()["tokens_generated"] > 20)
        # The head does not see the gap, so the other stages keep their layers.
        server.process.send_signal(signal.SIGSTOP)
        second.kill()
        second.process.wait()
        stack.enter_context(Worker(port=second.address.split(":")[1]))
        server.process.send_signal(signal.SIGCONT)
        generated = server.wait_for_log("2 of 3 stages have kept their KV") and server.cluster()
        wait_until(lambda: server.cluster()["tokens_generated"] > generated["tokens_generated"] + 5)
        first.kill()
        ours = reply.result()
        status = server.cluster()
        assert status["epoch"] >= 3 and status["tokens_restored"] >= 2 * 899
        assert status["tokens_computed"] - 2 * ours["timings"]["draft_n"] < 900 + 3 * 130
    with serve(tmp_path, name) as lone:
        assert bits(ours) == computed(lone, **body)


@pytest.mark.parametrize("name", ["llama", "gemma3", "qwen35"])
def test_a_request_that_was_preempted_is_restored(tmp_path, name):
    bodies = [GREEDY | {"prompt": fresh(200), "max_tokens": 200} for _ in range(3)]
    with serve(tmp_path, name, *split(5), "-c", 700, "--speculate", "off") as server:
        with ThreadPoolExecutor(3) as pool:
            replies = list(pool.map(lambda body: bits(server.complete(**body)), bodies))
        preemptions, cluster = server.metrics()["baton_preemptions_total"], server.cluster()
        assert preemptions > 0 and cluster["tokens_restored"] >= 192
        # A last block that is still on its way is computed where that is timed to be faster.
        assert cluster["tokens_computed"] <= 3 * 400 + 64 * preemptions
        assert replies == [computed(server, **body) for body in bodies]


def test_more_long_requests_than_there_are_windows_keep_their_bits(tmp_path):
    window = ["--set", "attention.sliding_window=200"]
    model = make_model("gemma3", tmp_path / "model.gguf", "--layers", 6, *window)
    starts = [fresh(300), fresh(150), []]
    bodies = [
        GREEDY | {"prompt": starts[i % 3] + fresh(10 + 20 * i), "max_tokens": 80} for i in range(16)
    ]
    flags = ["-np", 16, "-c", 8192, "--checkpoint-memory", "1K", "-ub", 64]
    with serve(tmp_path, model, *split(3), *flags) as server, ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda body: bits(server.complete(**body)), bodies))
        assert replies == [computed(server, **body) for body in bodies]
        assert server.cluster()["epoch"] == 1
