"""The cluster key, and who may listen where."""

import pytest
from faults import MODEL, Tunnel
from harness import Server, Worker, baton, refusal, zoo


def make_key(path):
    assert baton("key", path).returncode == 0
    return path


def test_a_key_is_private_unique_and_never_overwritten(tmp_path):
    key = make_key(tmp_path / "key")
    text = key.read_text()
    assert key.stat().st_mode & 0o777 == 0o600 and text.startswith("baton cluster key 1\n")
    assert "never overwritten" in refusal("key", key) and key.read_text() == text
    assert make_key(tmp_path / "other").read_text() != text
    assert "No such file or directory" in refusal("key", tmp_path / "no" / "key")
    assert "baton key FILE" in refusal("key")


@pytest.mark.parametrize(
    ("cause", "damage"),
    [
        ("not such a key", lambda text: ""),
        ("another release", lambda text: text.replace("key 1", "key 2")),
        ("damaged or incomplete", lambda text: text[:-100]),
        ("damaged or incomplete", lambda text: text[:100] + text[100:110].swapcase() + text[110:]),
    ],
)
def test_a_damaged_key_is_named(tmp_path, cause, damage):
    key = make_key(tmp_path / "key")
    key.write_text(damage(key.read_text()))
    for command in ["worker", "--listen", "127.0.0.1:0"], ["serve", *MODEL, "--port", 0]:
        message = refusal(*command, "--cluster-key", key)
        assert cause in message and str(key) in message


def test_with_a_key_no_link_shows_what_it_carries(tmp_path, server):
    key, windows = make_key(tmp_path / "key"), tmp_path / "windows"
    windows.write_bytes(b"\xef\xbb\xbf" + key.read_bytes().replace(b"\n", b"\r\n"))
    windows.chmod(0o400)
    weights = zoo("llama").read_bytes()
    sample = weights[len(weights) // 2 :][:32]

    def what_is_seen(head_flags, worker_flags, cache):
        flags = [*worker_flags, "--cache-dir", tmp_path / cache]
        with Worker(*flags) as first, Worker(*flags) as second, Tunnel(second) as tunnel:
            ring = ["--workers", f"{first.address},{tunnel.address}", "--split", "1,11"]
            with Server(*MODEL, *ring, *head_flags) as head:
                assert head.fingerprint() == server.fingerprint()
                assert not head.cluster()["stages"][0]["relayed"]
            return [words in tunnel.seen for words in (sample, b"/baton.wire.Worker/Feed")]

    assert what_is_seen([], [], "plain") == [True, True]
    assert what_is_seen(["--cluster-key", key], ["--cluster-key", windows], "tls") == [False, False]


def test_local_workers_get_the_key(tmp_path, server):
    with Server(*MODEL, "--local-workers", 1, "--cluster-key", make_key(tmp_path / "key")) as head:
        assert head.fingerprint() == server.fingerprint()


def test_a_head_with_a_key_does_not_use_a_worker_without(tmp_path):
    with Worker() as worker:
        flags = ["--workers", worker.address, "--cluster-key", make_key(tmp_path / "key")]
        assert "it has no cluster key" in refusal("serve", *MODEL, "--port", 0, *flags)
