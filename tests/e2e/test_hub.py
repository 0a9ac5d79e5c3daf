"""Downloads, from a stand-in for the Hub on loopback."""

import math
import shutil
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Server, Worker, baton, plan, pull, refusal, shards_of, zoo
from hf_models import write_tiny_llama
from make_model import Q4_0, encode, vocabulary
from stand_in_hub import listing, serving


@pytest.fixture
def hub(tmp_path):
    files = {f.name: f.read_bytes() for f in write_tiny_llama(tmp_path / "tiny").iterdir()}
    with serving(files, tmp_path) as running:
        yield running


def test_a_download_shows_progress_and_is_never_repeated(hub):
    first = baton("pull", "hf:owner/tiny", env=hub.env)
    assert "100% of" in first.stderr and "Downloading model.safetensors" in first.stderr
    assert {token for _, _, token in hub.requests} == {"Bearer secret"}
    hub.requests.clear()
    assert str(pull("hf:owner/tiny", env=hub.env)) == first.stdout.strip()
    assert "f16" in pull("hf:owner/tiny:F16", env=hub.env).name
    assert hub.requests == []


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_broken_download_goes_on(hub, tmp_path, honours_ranges):
    hub.breaks, hub.honours_ranges = [True], honours_ranges
    downloaded = pull("hf:owner/tiny", env=hub.env)
    assert hub.requests[-1][1] == "bytes=1000-"
    assert downloaded.read_bytes() == pull(tmp_path / "tiny", env=hub.env).read_bytes()


def test_a_corrupt_download_is_refused_and_not_kept(hub):
    good = hub.files["model.safetensors"]
    hub.files["model.safetensors"] = good[:-1] + b"?"
    assert "checksum" in refusal("pull", "hf:owner/tiny", env=hub.env)
    hub.files["model.safetensors"] = good
    assert pull("hf:owner/tiny", env=hub.env).exists()


def test_a_gated_or_missing_repository_and_offline_use(hub):
    assert "HF_TOKEN" in refusal("pull", "hf:owner/other", env=hub.env)
    offline = hub.env | {"HF_HUB_OFFLINE": "1"}
    assert "HF_HUB_OFFLINE" in refusal("pull", "hf:owner/tiny", env=offline)


@pytest.fixture
def gguf_hub(hub, tmp_path):
    small = zoo("llama+draft").read_bytes()
    names = ["mmproj-F16", "tiny-BF16", "tiny-UD-Q4_K_M", "tiny-Q4_K_M", "my tiny.f16", "../x-Q2_K"]
    hub.files = {f"{name}.gguf": small for name in names}
    for shard in shards_of("llama+draft", tmp_path / "tiny-Q8_0"):
        hub.files[f"Q8_0/{shard.name}"] = shard.read_bytes()
    hub.listing = listing(hub.files)
    return hub


def test_a_gguf_file_is_chosen_by_its_quantization_and_then_works_offline(gguf_hub):
    chosen = {"": "tiny-Q4_K_M", ":F16": "my tiny.f16", ":q8_0": "tiny-Q8_0-00001-of-00003"}
    for env in gguf_hub.env, gguf_hub.env | {"HF_HUB_OFFLINE": "1"}:
        for quant, name in chosen.items():
            assert pull("hf:owner/tiny" + quant, env=env).stem == name
    assert not any("BF16" in path or "mmproj" in path for path, _, _ in gguf_hub.requests)


def test_a_projector_is_fetched_from_its_models_repository(gguf_hub):
    gguf_hub.files["mmproj-F16.gguf"] = zoo("gemma3+mmproj").read_bytes()
    gguf_hub.files["mmproj-Q8_0.gguf"] = b"not this one"
    gguf_hub.listing = listing(gguf_hub.files)
    flags = ["-hf", "owner/tiny", "--mmproj", "hf:owner/tiny", "-c", 256]
    for env in gguf_hub.env, gguf_hub.env | {"HF_HUB_OFFLINE": "1"}:
        with Server(*flags, env=env) as server:
            assert server.http.get("/props").json()["modalities"]["vision"]


def test_a_missing_quantization_lists_the_others_and_a_bad_name_is_not_written(gguf_hub):
    assert "tiny-BF16.gguf, tiny-Q4_K_M" in refusal("pull", "hf:owner/tiny:Q4_K", env=gguf_hub.env)
    assert "no usable file" in refusal("pull", "hf:owner/tiny:Q2_K", env=gguf_hub.env)


def test_pulls_at_once_share_one_download_and_a_file_cut_short_is_fetched_again(gguf_hub):
    with ThreadPoolExecutor(4) as pool:
        (model,) = set(pool.map(lambda _: pull("hf:owner/tiny", env=gguf_hub.env), range(4)))
    assert sum("resolve" in path for path, _, _ in gguf_hub.requests) == 1
    whole = model.read_bytes()
    model.write_bytes(whole[:-5000])
    assert pull("hf:owner/tiny", env=gguf_hub.env).read_bytes() == whole


def test_a_download_outlasts_many_breaks_and_obeys_a_busy_hub(hub):
    hub.breaks, hub.busy_turns = [True] * 7, 1
    began = time.monotonic()
    result = baton("pull", "hf:owner/tiny", env=hub.env)
    assert result.returncode == 0 and "trying again in 1 s" in result.stderr
    assert not hub.breaks and time.monotonic() - began >= 1


def test_a_huge_file_is_asked_for_in_bounded_ranges(gguf_hub):
    gguf_hub.listing = [one | {"size": 10**10} for one in gguf_hub.listing]
    assert "HTTP 403" in refusal("pull", "hf:owner/tiny", env=gguf_hub.env)
    assert 0 < int(gguf_hub.requests[-1][1].removeprefix("bytes=0-")) < 5e9


def test_a_sidecar_is_never_the_model(gguf_hub):
    names = ["eagle3-big-Q8_0", "mtp-big-Q4_K_M", "dflash-big-Q4_0", "MTP/big-Q8_0", "big-MXFP4"]
    gguf_hub.files = {f"{name}.gguf": zoo("llama+draft").read_bytes() for name in names}
    gguf_hub.listing = listing(gguf_hub.files)
    assert pull("hf:owner/tiny", env=gguf_hub.env).name == "big-MXFP4.gguf"


def test_a_repository_may_be_named_as_people_paste_it(gguf_hub):
    for source, name in {
        "owner/tiny": "tiny-Q4_K_M",
        "hf.co/owner/tiny:BF16": "tiny-BF16",
        "https://huggingface.co/owner/tiny/": "tiny-Q4_K_M",
        "https://huggingface.co/owner/tiny/blob/main/tiny-BF16.gguf": "tiny-BF16",
        "https://huggingface.co/owner/tiny/resolve/main/tiny-BF16.gguf?download=true": "tiny-BF16",
    }.items():
        assert pull(source, env=gguf_hub.env).stem == name


@pytest.mark.parametrize("variable", ["LLAMA_CACHE", "HUGGINGFACE_HUB_CACHE"])
def test_other_tools_variables_are_followed(gguf_hub, tmp_path, variable):
    (tmp_path / "token").write_text("from-a-file\n")
    env = gguf_hub.env | {variable: str(tmp_path / "own"), "HF_TOKEN_PATH": str(tmp_path / "token")}
    del env["HF_TOKEN"]
    assert pull("hf:owner/tiny", env=env).is_relative_to(tmp_path / "own")
    assert {token for _, _, token in gguf_hub.requests} == {"Bearer from-a-file"}


def test_a_conversion_serves_without_its_download(hub, tmp_path):
    converted = pull("hf:owner/tiny", env=hub.env)
    shutil.rmtree(tmp_path / ".cache/huggingface")
    hub.requests.clear()
    assert pull("hf:owner/tiny", env=hub.env) == converted and not hub.requests


def shard_header(metadata, shapes):
    """The header of a GGUF file in Q4_0, and the size of the whole file."""
    header = b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(metadata))
    for key, value in metadata.items():
        number, data = value if isinstance(value, tuple) else encode(value)
        header += encode(key)[1] + struct.pack("<I", number) + data
    offset = 0
    for name, shape in shapes.items():
        kind = Q4_0 if len(shape) > 1 else 0
        header += encode(name)[1]
        header += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)
        offset += math.prod(shape) // 32 * 18 if kind else 4 * shape[0]
    return header, len(header) + -len(header) % 32 + offset


def test_a_plan_for_30_gb_reads_only_headers_and_says_which_quantizations_fit(hub, tmp_path):
    width, hidden, layers, words = 8192, 28672, 63, 150_000
    layer = {"attn_norm": [width], "attn_q": [width, width], "attn_output": [width, width]}
    layer |= {"attn_k": [width, 1024], "attn_v": [width, 1024], "ffn_norm": [width]}
    layer |= {"ffn_gate": [width, hidden], "ffn_up": [width, hidden], "ffn_down": [hidden, width]}
    tensors = [("token_embd.weight", [width, words]), ("output_norm.weight", [width])]
    tensors += [(f"blk.{i}.{n}.weight", shape) for i in range(layers) for n, shape in layer.items()]
    keys = {"block_count": layers, "embedding_length": width, "feed_forward_length": hidden}
    keys |= {"attention.head_count": 64, "attention.head_count_kv": 8, "context_length": 32768}
    keys |= {"attention.layer_norm_rms_epsilon": 1e-6}
    first = {"general.architecture": "llama"} | {f"llama.{key}": one for key, one in keys.items()}
    hub.files, hub.listing = {}, []
    for i in range(3):
        split = {"split.no": (2, struct.pack("<H", i)), "split.count": (2, struct.pack("<H", 3))}
        split["split.tensors.count"] = (5, struct.pack("<i", len(tensors)))
        metadata = split | (first | vocabulary(words) if i == 0 else {})
        header, size = shard_header(metadata, dict(tensors[190 * i : 190 * (i + 1)]))
        for kind, factor in ("Q4_0", 1), ("IQ2_XXS", 0.46), ("Q8_0", 1.89):
            path = f"{kind}/big-{kind}-0000{i + 1}-of-00003.gguf"
            hub.files[path] = header
            hub.listing.append(
                {"type": "file", "path": path, "size": int(size * factor), "oid": "a"}
            )

    with Worker("--memory", "24G") as worker:
        flags = ["-m", "hf:owner/tiny:Q4_0", "--workers", worker.address, "--memory", "20G"]
        planned = plan(*flags, env=hub.env)
    small, middle, large = planned["quantizations"]
    assert middle["bytes"] > 30e9 and hub.bytes_sent < 50e6
    assert [one["quantization"] for one in (small, middle, large)] == ["IQ2_XXS", "Q4_0", "Q8_0"]
    assert (middle["stages"], large["fits"]) == (2, False)
    assert middle["tokens_per_second"] == planned["tokens_per_second"]["one_client"]
    assert small["tokens_per_second"] > middle["tokens_per_second"] > 0
    assert sum(file.stat().st_size for file in tmp_path.glob(".cache/**/*")) < 1e6

    alone = baton("plan", "hf:owner/tiny:Q4_0", "--memory", "20G", env=hub.env)
    assert alone.returncode == 1 and "more memory" in alone.stderr
    rows = [line.split() for line in alone.stdout.splitlines()[-3:]]
    assert [(row[0], row[3]) for row in rows] == [
        ("IQ2_XXS", "yes"),
        ("Q4_0", "no"),
        ("Q8_0", "no"),
    ]
