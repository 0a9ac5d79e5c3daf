"""Ten thousand mixed requests leave nothing behind."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import psutil
from harness import Server, wait_until, weighs_memory, zoo

POOL = 1024
STEMS = [random.Random(i).choices(range(5, 512), k=150) for i in range(30)]


def one_request(server, seed):
    dice = random.Random(seed)
    body = {
        "prompt": dice.choice(STEMS)[: dice.randrange(1, 150)] + [dice.randrange(5, 512)],
        "max_tokens": dice.randrange(12),
        "stream": dice.random() < 0.5,
        "temperature": dice.choice([0, 1]),
        "cache_prompt": dice.random() < 0.9,
        "cache_salt": dice.choice(["", "", "", f"tenant {seed}"]),
    }
    fate = dice.random()
    if fate < 0.15:
        with server.send(**body | {"max_tokens": 500, "stream": True}) as connection:
            if fate < 0.1:
                connection.recv(1)
    elif fate < 0.2:
        assert server.http.post("/v1/completions", json=body | {"prompt": [999]}).status_code == 400
    else:
        reply = server.http.post("/v1/completions", content=json.dumps(body))
        assert reply.status_code == 200 and '"finish_reason":"' in reply.text, reply.text


@weighs_memory
def test_memory_stays_flat_and_no_sequence_is_left():
    flags = ["--local-workers", 1, "-c", POOL, "-np", 8, "--queue", 256]
    with Server("-m", zoo("llama+quick"), *flags) as server, ThreadPoolExecutor(12) as pool:
        head = psutil.Process(server.process.pid)

        def memory_after(seeds):
            list(pool.map(lambda seed: one_request(server, seed), seeds))
            server.wait_for_requests(0)
            wait_until(lambda: server.metrics()["baton_sequences_busy"] == 0)
            return [process.memory_info().rss / 2**20 for process in [head, *head.children()]]

        half, whole = memory_after(range(5000)), memory_after(range(5000, 10000))
        print(f"MiB after 5,000 requests: {half}, and after 10,000: {whole}")
        assert all(after < before + 4 for before, after in zip(half, whole, strict=True))
        assert server.metrics()["baton_kv_tokens_used"] == 0
        # Only possible if no stage has kept a cell that the head does not know of.
        assert server.complete(prompt=[9] * POOL)["usage"]["prompt_tokens"] == POOL
