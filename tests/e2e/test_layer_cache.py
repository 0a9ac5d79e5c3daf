"""What workers keep of a model between starts."""

import resource
import shutil

import psutil
import pytest
from harness import Server, Worker, zoo

LAYER_BYTES = 4 * 256 * (4 * 256 + 3 * 384)


@pytest.fixture
def start(server, tmp_path):
    """Serves the model on these workers, and gives the layers' worth that each was sent."""

    def serve(workers, split, model=zoo("llama"), expected=server):  # noqa: B008
        flags = ["--workers", ",".join(worker.address for worker in workers), "--split", split]
        with Server("-m", model, *flags, "-c", 256, "--cache-dir", tmp_path / "head") as head:
            assert (head.fingerprint() == server.fingerprint()) == bool(expected)
            serve.hashed = "Hashing" in head.log
            return [stage["bytes_received"] / LAYER_BYTES for stage in head.cluster()["stages"]]

    return serve


def layers(*counts):
    return pytest.approx([*counts, 0], rel=0.01)


def entries(folder):
    return sorted((folder / "layers" / "v1").glob("?" * 64), key=lambda path: -path.stat().st_size)


def test_a_second_start_sends_and_hashes_nothing_and_a_new_split_only_what_is_missing(
    start, tmp_path
):
    flags = [("--cache-dir", tmp_path / name) for name in "ab"]
    with Worker(*flags[0]) as first, Worker(*flags[1]) as second:
        assert start([first, second], "3,8") == layers(3, 5) and start.hashed
    with Worker(*flags[0]) as first, Worker(*flags[1]) as second:
        assert start([first, second], "3,8") == [0, 0, 0] and not start.hashed
        assert start([first, second], "5,9") == layers(2, 1)


def test_the_cache_stays_under_its_cap_and_keeps_the_layers_in_use(start, tmp_path):
    cap, folder = int(6.1 * LAYER_BYTES), tmp_path / "small"
    with Worker("--cache-dir", folder, "--cache-size", cap) as small, Worker() as other:
        for workers, split in (
            ([small, other], "4,6"),
            ([other, small], "4,8"),
            ([other, small], "7,11"),
        ):
            start(workers, split)
            assert sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) <= cap
            assert start(workers, split) == [0, 0, 0]


def test_what_the_cache_has_no_room_for_is_sent_once_at_each_start(start, tmp_path):
    with Worker("--cache-dir", tmp_path, "--cache-size", 0) as worker:
        assert start([worker], 6) == start([worker], 6) == layers(6)


def test_a_damaged_entry_is_fetched_again(start, tmp_path):
    with Worker("--cache-dir", tmp_path) as worker:
        start([worker], 4)
        flipped, short = entries(tmp_path)[:2]
        data = flipped.read_bytes()
        flipped.write_bytes(data[:999] + bytes([data[999] ^ 1]) + data[1000:])
        short.write_bytes(short.read_bytes()[:5000])
        assert start([worker], 4) == layers(2 * len(data) / LAYER_BYTES)
        assert start([worker], 4) == [0, 0]


def test_a_changed_model_or_a_damaged_list_of_digests_is_hashed_again(start, tmp_path):
    model = shutil.copy(zoo("llama"), tmp_path / "model.gguf")
    with Worker("--cache-dir", tmp_path) as worker:
        start([worker], 4, model)
        (digests,) = (tmp_path / "head" / "digests" / "v1").iterdir()
        digests.write_text(digests.read_text().replace("a", "b")[:-20])
        assert start([worker], 4, model) == [0, 0] and start.hashed
        with model.open("r+b") as file:
            weights = file.read(2 * LAYER_BYTES)[LAYER_BYTES:]
            file.seek(LAYER_BYTES + 4)
            file.write(weights)
        assert 1 <= start([worker], 4, model, expected=None)[0] < 2


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux")
def test_a_worker_that_cannot_write_to_its_disk_still_serves(start, tmp_path):
    with Worker("--cache-dir", tmp_path) as worker:
        psutil.Process(worker.process.pid).rlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        assert 4 <= start([worker], 4)[0] < 8.1
        assert "going on without storing layers" in worker.log
        assert not list(tmp_path.rglob("*.part"))
