"""Adapters, control vectors, RoPE scaling and infill on a split, against llama-server."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ROOT, LlamaServer, Server, Worker, pull, refusal, wait_until, zoo
from hf_models import DEFAULT_MODEL
from make_model import write_gguf

EXACT = ["-c", 1024, "-ctk", "f32", "-ctv", "f32"]
PROMPT = random.Random(1).choices(range(262, 512), k=150)
# Printable tokens only, since llama-server fails on output that is not UTF-8.
BODY = {"prompt": PROMPT, "n_predict": 6, "temperature": 0, "n_probs": 1}
BODY["logit_bias"] = [[token, False] for token in range(261)]


def shapes_of(name):
    model = json.loads((ROOT / "tests/zoo/architectures.json").read_text())["models"][name]
    layers = enumerate(model["layers"])
    return model["tensors"] | {
        f"blk.{index}.{part}": shape
        for index, kind in layers
        for part, shape in model["layer_kinds"][kind].items()
    }


def write_adapter(path, parts, rank=4, name="llama", architecture=None):
    factors = {}
    for weight, shape in shapes_of(name).items():
        if not any(weight.startswith(part) or f".{part}." in weight for part in parts):
            continue
        is_table = weight == "token_embd.weight"
        factors[f"{weight}.lora_a"] = [rank, shape[1]] if is_table else [shape[0], rank, *shape[2:]]
        factors[f"{weight}.lora_b"] = [rank, shape[0]] if is_table else [rank, *shape[1:]]
    metadata = {"general.architecture": architecture or name, "general.type": "adapter"}
    metadata |= {"adapter.type": "lora", "adapter.lora.alpha": 0.5}
    write_gguf(path, metadata, factors, quantize=False)
    return path


def steps_of(server, path="/completion", **body):
    steps = server.post(path, **BODY | body)["completion_probabilities"]
    return [step["id"] for step in steps], [step["logprob"] for step in steps]


def assert_alike(ours, theirs, **body):
    own, other = (steps_of(server, **body) for server in (ours, theirs))
    assert own[0] == other[0] and own[1] == pytest.approx(other[1], abs=0.003)
    return own


def compared(model, *flags):
    flags = ["-m", model, *EXACT, *flags]
    return Server(*flags, "--local-workers", 2, "-t", 1), LlamaServer(
        *flags, "-fa", "off", "-np", 1
    )


@pytest.fixture(scope="module")
def adapters(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    wide = write_adapter(folder / "wide.gguf", ["attn_q", "attn_v", "ffn_down", "output.weight"])
    # The later stages have no part of this one.
    early = write_adapter(folder / "early.gguf", ["blk.0.attn_k.weight", "token_embd.weight"], 8)
    return ["--lora", f"{wide},{early}"]


def scales(*values):
    return [{"id": number, "scale": value} for number, value in enumerate(values)]


def test_adapters_agree_at_each_requests_own_scales_and_never_share_cached_work(adapters):
    choices = [scales(1, 1), scales(0.5, 0), scales(0, -2), scales(0, 0)]
    ours, theirs = compared(zoo("llama"), *adapters)
    with ours, theirs:
        alone = [assert_alike(ours, theirs, lora=lora) for lora in choices]
        assert len(set(map(str, alone))) == len(choices)
        # An F32 cache is outside the promise of the same bits.
        tokens, logprobs = steps_of(ours)
        assert tokens == alone[0][0] and logprobs == pytest.approx(alone[0][1], abs=1e-3)
        with ThreadPoolExecutor(8) as pool:
            mixed = pool.map(
                lambda lora: steps_of(ours, lora=lora, cache_prompt=False), choices * 2
            )
            for (tokens, logprobs), expected in zip(mixed, alone * 2, strict=True):
                assert tokens == expected[0] and logprobs == pytest.approx(expected[1], abs=1e-3)

        for server in ours, theirs:
            server.http.post("/lora-adapters", json=choices[1]).raise_for_status()
        # llama-server would go on from the prompt that it cached at the earlier scales.
        assert steps_of(ours)[1] == pytest.approx(alone[1][1], abs=1e-3)
        assert assert_alike(ours, theirs, cache_prompt=False)[0] == alone[1][0]
        own, other = (server.http.get("/lora-adapters").json() for server in (ours, theirs))
        assert own == [{key: entry[key] for key in own[0]} for entry in other]
        assert "names no adapter" in ours.refusal("/completion", prompt="a", lora=scales(1, 1, 1))


@pytest.mark.parametrize(
    ("name", "part"), [("qwen35", "ffn_up"), ("gpt-oss", "ffn_up_exps.weight")]
)
def test_an_adapter_gives_the_same_bits_whole_split_and_after_a_lost_worker(tmp_path, name, part):
    parts = [weight for weight in shapes_of(name) if part in weight and weight.endswith("weight")]
    flags = [
        "-m",
        zoo(name),
        "-c",
        1024,
        "--lora",
        write_adapter(tmp_path / "a.gguf", parts, 4, name),
    ]
    with Server(*flags, "--lora-init-without-apply") as whole:
        expected = steps_of(whole, lora=scales(1))
        assert steps_of(whole) != expected
    with (
        Worker() as one,
        Worker() as two,
        Server(*flags, "--workers", f"{one.address},{two.address}") as split,
    ):
        assert steps_of(split) == expected
        two.kill()
        wait_until(lambda: len(split.cluster()["stages"]) == 2)
        assert steps_of(split) == expected


def test_stored_kv_serves_only_the_same_adapters_at_the_same_scales(tmp_path, adapters):
    def cached(flags, lora):
        with Server("-m", zoo("llama"), "-c", 256, "--kv-store-dir", tmp_path, *flags) as server:
            return server.complete(prompt=[9] * 100, max_tokens=1, lora=lora)["timings"]["cache_n"]

    swapped = ["--lora", ",".join(adapters[1].split(",")[::-1])]
    assert cached(adapters, scales(1, 0.5)) == 0
    assert cached(adapters, scales(1, 1)) == cached(swapped, scales(1, 0.5)) == 0
    assert cached(adapters, scales(1, 0.5)) == 99


def test_a_file_that_is_no_adapter_of_the_model_is_named(tmp_path):
    def problem(adapter):
        return refusal("plan", "-m", zoo("llama"), "--lora", adapter)

    assert "not a LoRA adapter" in problem(zoo("qwen2"))
    assert "adapts a gpt2" in problem(
        write_adapter(tmp_path / "a", ["attn_q"], architecture="gpt2")
    )
    foreign = write_adapter(tmp_path / "b", ["ssm_out"], name="qwen35", architecture="llama")
    assert "made for another model" in problem(foreign)
    assert "give it to --lora" in refusal("plan", "-m", foreign)


@pytest.mark.parametrize(
    "flags",
    [
        "--rope-scaling yarn --rope-scale 2 --yarn-orig-ctx 4096",
        "--rope-scaling yarn --rope-scale 4 --yarn-beta-fast 8 --yarn-ext-factor 0.5",
        "--rope-freq-scale 0.5 --rope-freq-base 500",
        "--override-kv llama.attention.layer_norm_rms_epsilon=float:0.01",
        "--control-vector-scaled VECTOR:0.5 --control-vector-layer-range 2 9",
    ],
)
def test_a_changed_model_agrees(server, tmp_path, flags):
    width = shapes_of("llama")["token_embd.weight"][0]
    directions = {f"direction.{layer}": [width] for layer in range(1, 12)}
    write_gguf(tmp_path / "v.gguf", {"general.architecture": "controlvector"}, directions, False)
    ours, theirs = compared(
        zoo("llama"), *flags.replace("VECTOR", str(tmp_path / "v.gguf")).split()
    )
    with ours, theirs:
        assert assert_alike(ours, theirs)[1] != pytest.approx(steps_of(server)[1], abs=0.006)


def test_stretching_lengthens_the_context():
    with Server(
        "-m", zoo("llama"), "-c", 20000, "--rope-scaling", "yarn", "--rope-scale", 2
    ) as one:
        assert one.http.get("/v1/models").json()["data"][0]["meta"]["n_ctx"] == 16384


def test_the_default_model_fills_a_gap_as_under_llama_server():
    flags = ["-m", pull(f"hf:{DEFAULT_MODEL}"), "-c", 4096, "-np", 1]
    gap = {"input_prefix": "def add(a, b):\n    ", "input_suffix": "\n\nprint(add(1, 2))\n"}
    greedy = {"n_predict": 5, "temperature": 0}
    extra = {"input_extra": [{"filename": "a.py", "text": "import os\n"}], "prompt": "return"}
    with Server(*flags, "--local-workers", 1) as ours, LlamaServer(*flags) as theirs:
        for body in gap | extra | greedy, gap | greedy:
            own, other = (server.post("/infill", **body) for server in (ours, theirs))
            for key in "prompt", "tokens_evaluated", "content":
                assert own[key] == other[key]
        assert own["content"].strip() == "return a + b"
        text = ours.text(prompt=gap["input_prefix"], suffix=gap["input_suffix"], **greedy)
        assert text == own["content"]
        # On the whole vocabulary, this sampler would take minutes for a token.
        body = gap | greedy | {"ignore_eos": True, "top_k": 256}
        own = ours.post("/infill", samplers=["infill", "temperature"], **body)
        other = theirs.post("/infill", samplers=["top_k", "infill", "temperature"], **body)
        assert own["content"] == other["content"] != ""
