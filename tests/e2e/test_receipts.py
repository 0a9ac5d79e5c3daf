"""`--receipts`."""

import hashlib
import json
import os
import struct

import pytest
from harness import Server, refusal, wait_until, zoo

MODEL = ["-m", zoo("llama+quick"), "-c", 4096]
LONG = {"prompt": [7, 8], "ignore_eos": True, "cache_prompt": False}


def lines(file, count):
    def whole():
        found = file.read_text().split("\n")[:-1] if file.exists() else []
        return len(found) >= count and found

    return wait_until(whole)


def test_a_receipt_has_what_a_split_model_generated(tmp_path):
    file = tmp_path / "receipts.jsonl"
    flags = ["--local-workers", 1, "--receipts", file, "--agent-session-header", "X-Run"]
    with Server(*MODEL, *flags) as server:
        body = {"prompt": [1, 70, 300], "n_predict": 5, "temperature": 0, "ignore_eos": True}
        headers = {"x-session-id": "s1", "x-run": 'a "run"'}
        reply = server.http.post(
            "/completion", json=body | {"return_tokens": True}, headers=headers
        )
        server.post("/completion", **body)
        assert "too long" in server.refusal("/completion", prompt=[7] * 5000)
    first, again = map(json.loads, file.read_text().splitlines())
    expected = {
        "version": 1,
        "request_id": reply.headers["x-request-id"],
        "session_id": "s1",
        "agent_session_id": 'a "run"',
        "outcome": "length",
        "prompt_token_ids": [1, 70, 300],
        "prompt_digest": hashlib.sha256(struct.pack("<3i", 1, 70, 300)).hexdigest(),
        "generated_token_ids": reply.json()["tokens"],
        "final_position": 8,
        "cache_hit": "none",
    }
    assert {key: first[key] for key in expected} == expected
    times = [first["queue_us"], *first["token_us"], first["elapsed_us"]]
    assert times == sorted(times) and len(times) == 7 and times[1] == first["first_token_us"]
    assert 0 < first["model_us"] < first["elapsed_us"]
    assert (again["cache_hit"], again["cached_tokens"], again["model_us"]) == ("replay", 3, 0)
    assert again["generated_token_ids"] == first["generated_token_ids"]
    assert file.stat().st_mode & 0o077 == 0


def test_a_hang_up_is_a_receipt_and_a_timeout_or_a_shutdown_is_an_abort(tmp_path):
    file = tmp_path / "receipts.jsonl"
    flags = ["--local-workers", 1, "--link-delay-ms", 20, "--speculate", "off", "--receipts", file]
    with Server(*MODEL, *flags, "--request-timeout", 3, "--drain-timeout", 0) as server:
        with server.send(**LONG):
            server.wait_for_requests(1)
        assert server.http.post("/v1/completions", json=LONG).status_code == 504
        server.wait_for_requests(0)
        with server.send(**LONG):
            server.wait_for_requests(1)
            server.kill(15)
            server.process.wait(60)
    receipts = [json.loads(line) for line in lines(file, 3)]
    ends = [(one["outcome"], one.get("error", {}).get("kind")) for one in receipts]
    assert ends[:2] == [("cancelled", None), ("aborted", "timeout")]
    assert ends[2:] == [("aborted", "unavailable")]


def test_a_torn_line_spoils_no_other_and_the_file_can_be_rotated(tmp_path):
    file = tmp_path / "receipts.jsonl"
    file.write_text('{"torn')
    with Server(*MODEL, "--receipts", file) as server:
        server.complete(prompt=[7], max_tokens=1)
        assert json.loads(lines(file, 2)[1])["prompt_token_ids"] == [7]
        file.rename(tmp_path / "old")
        server.complete(prompt=[8], max_tokens=1)
        assert json.loads(lines(file, 1)[0])["prompt_token_ids"] == [8]


@pytest.mark.parametrize("kind", ["full", "unread"])
def test_a_full_disk_or_a_pipe_that_nobody_reads_only_loses_receipts(tmp_path, kind):
    file = "/dev/full" if kind == "full" else tmp_path / "pipe"
    if kind == "unread":
        os.mkfifo(file)
    with Server(*MODEL, "--receipts", file) as server:
        for _ in range(18):
            server.complete(prompt=[300] * 1000, max_tokens=1)
        wait_until(lambda: server.metrics()["baton_receipts_dropped_total"] > 0)
        server.wait_for_log("cannot write receipts")


def test_a_file_that_cannot_be_made_stops_the_start(tmp_path):
    file = tmp_path / "none" / "receipts.jsonl"
    assert f"receipts to {file}" in refusal("serve", "--port", 0, *MODEL, "--receipts", file)
