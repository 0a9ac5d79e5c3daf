#!/usr/bin/env python3
"""Write a GGUF model with seeded random weights, a byte vocabulary and a ChatML template.

    make_model.py --list
    make_model.py qwen35 out.gguf              a 12-layer F32 model of that architecture
    make_model.py gemma3 out.gguf --layers 62  the same, deeper
    make_model.py qwen35 out.gguf --mtp        with a multi-token-prediction layer after them
    make_model.py qwen35 out.gguf --sidecar mtp.gguf   with that layer in a file of its own
    make_model.py qwen3 out.gguf --kv-heads 2  with eight heads, for a group to divide
    make_model.py bench out.gguf               1B parameters, Q4_0, Llama shape: for timing
    make_model.py bench-moe out.gguf           the same with 16 experts, of which 2 are used
    make_model.py quick out.gguf               a tiny Llama, for where the answer does not matter
    make_model.py wordy out.gguf               the same with as many tokens as Qwen has

The text that these models write is noise, but it is the same noise for every correct
engine, so they test equality and speed. They say nothing about quality. Needs numpy.
"""

import argparse
import json
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

ALIGNMENT = 32
F32, Q4_0, I32 = 0, 2, 26
# libllama reads these as 64-bit numbers.
WIDE_KEYS = ("ple.layer_multipliers", "ple.head_offsets", "ple.head_vocab_sizes")
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
Shapes = dict[str, list[int]]


def encode(value: object) -> tuple[int, bytes]:
    """Return the GGUF type number and the bytes of a metadata value."""
    if isinstance(value, bool):
        return 7, struct.pack("<?", value)
    if isinstance(value, np.int32):
        return 5, struct.pack("<i", value)
    if isinstance(value, np.uint64):
        return 10, struct.pack("<Q", value)
    if isinstance(value, int):
        return 4, struct.pack("<I", value)
    if isinstance(value, float):
        return 6, struct.pack("<f", value)
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    assert isinstance(value, list)
    items = [encode(item) for item in value]
    return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(b for _, b in items)


def vocabulary(size: int) -> dict[str, object]:
    """Five special tokens, the 256 bytes, a space, then letters and letter groups."""
    tokens = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
    tokens += [f"<0x{byte:02X}>" for byte in range(256)] + ["\u2581"]
    kinds = [2, 3, 3, 3, 3] + [6] * 256 + [1] * (size - 261)
    letters = "etaoinshrdlucmfwypvbgkqjxz"
    groups = [""]
    while len(tokens) < size:
        groups = [group + letter for group in groups for letter in letters]
        tokens += [piece for group in groups for piece in (group, "\u2581" + group)]
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens[:size],
        "tokenizer.ggml.scores": [-float(rank) for rank in range(size)],
        "tokenizer.ggml.token_type": [np.int32(kind) for kind in kinds],
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 4,
        "tokenizer.chat_template": CHATML,
    }


def weights(name: str, shape: list[int], kind: int, architecture: object) -> bytes:
    """Values large enough that every layer changes the output."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    count = math.prod(shape)
    if kind == Q4_0:
        blocks = rng.integers(0, 256, (count // 32, 18), dtype=np.uint8)
        scales = rng.choice([-1, 1], (count // 32, 1)) * 0.2 / math.sqrt(shape[0])
        blocks[:, :2] = scales.astype(np.float16).view(np.uint8)
        return blocks.tobytes()
    if kind == I32:
        # Each token's experts, of which the zoo's models have four.
        return rng.random((shape[1], 4)).argsort()[:, : shape[0]].astype(np.int32).tobytes()
    noise = rng.standard_normal(count, dtype=np.float32)
    if name.endswith("ssm_a"):
        values = -0.5 - np.abs(noise)
    elif "attn_k_norm" in name and architecture in ("gemma3n", "gemma4"):
        # Their attention has no scale of its own, and would magnify every rounding.
        values = (1 + 0.05 * noise) / math.sqrt(shape[0])
    elif name.endswith(".bias"):
        values = 0.05 * noise
    elif "norm" in name or re.search(r"[._]ln\d?\.", name) or "rope_f" in name or "scale" in name:
        values = 1 + 0.05 * noise
    elif name == "token_embd.weight":
        values = 0.2 * noise
    else:
        values = noise / math.sqrt(shape[0])
    return values.astype(np.float32).tobytes()


def write_gguf(path: Path, metadata: dict[str, object], shapes: Shapes, quantize: bool) -> None:
    kinds = {
        name: Q4_0 if quantize and len(shape) > 1 and "ffn_gate_inp" not in name else F32
        for name, shape in shapes.items()
    } | {name: I32 for name in shapes if "tid2eid" in name}
    with path.open("wb") as out:
        out.write(b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(metadata)))
        for key, value in metadata.items():
            type_number, data = encode(value)
            out.write(encode(key)[1] + struct.pack("<I", type_number) + data)
        offset = 0
        for name, shape in shapes.items():
            out.write(encode(name)[1])
            out.write(struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kinds[name], offset))
            count = math.prod(shape)
            size = count // 32 * 18 if kinds[name] == Q4_0 else count * 4
            offset += size + -size % ALIGNMENT
        for name, shape in shapes.items():
            out.write(bytes(-out.tell() % ALIGNMENT))
            out.write(weights(name, shape, kinds[name], metadata["general.architecture"]))
        out.write(bytes(-out.tell() % ALIGNMENT))


def llama_model(width: int, hidden: int, heads: int, vocab: int, layers: int) -> dict:
    kv_heads = max(heads // 4, 1)
    kv_width = width // heads * kv_heads
    layer = {
        "attn_norm.weight": [width],
        "attn_q.weight": [width, width],
        "attn_k.weight": [width, kv_width],
        "attn_v.weight": [width, kv_width],
        "attn_output.weight": [width, width],
        "ffn_norm.weight": [width],
        "ffn_gate.weight": [width, hidden],
        "ffn_up.weight": [width, hidden],
        "ffn_down.weight": [hidden, width],
    }
    return {
        "architecture": "llama",
        "metadata": {
            "vocab_size": vocab,
            "context_length": 32768,
            "embedding_length": width,
            "feed_forward_length": hidden,
            "attention.head_count": heads,
            "attention.head_count_kv": kv_heads,
            "attention.layer_norm_rms_epsilon": 1e-5,
        },
        "tensors": {
            "token_embd.weight": [width, vocab],
            "output_norm.weight": [width],
            "output.weight": [width, vocab],
        },
        "layer_kinds": [layer],
        "layers": [0] * layers,
    }


def bench_model() -> dict:
    return llama_model(width=2048, hidden=8192, heads=32, vocab=32000, layers=16)


def quick_model() -> dict:
    return llama_model(width=64, hidden=128, heads=1, vocab=512, layers=2)


def bench_moe_model() -> dict:
    width, hidden, experts = 2048, 1024, 16
    model = bench_model()
    model["metadata"] |= {
        "feed_forward_length": hidden,
        "expert_count": experts,
        "expert_used_count": 2,
    }
    layer = model["layer_kinds"][0]
    for name, shape in (
        ("gate", [width, hidden]),
        ("up", [width, hidden]),
        ("down", [hidden, width]),
    ):
        del layer[f"ffn_{name}.weight"]
        layer[f"ffn_{name}_exps.weight"] = [*shape, experts]
    layer["ffn_gate_inp.weight"] = [width, experts]
    return model


def wordy_model() -> dict:
    return llama_model(width=64, hidden=128, heads=1, vocab=151936, layers=2)


OWN_MODELS = {
    "bench": bench_model,
    "bench-moe": bench_moe_model,
    "quick": quick_model,
    "wordy": wordy_model,
}


def resized(per_layer: list, count: int) -> list:
    """Extend by repeating the last six entries, which keeps periods of two and three."""
    values = list(per_layer)
    while len(values) < count:
        values.append(values[-6])
    return values[:count]


def with_prediction_layer(hparams: dict, model: dict) -> dict:
    longer = {key: [*hparams[key], value] for key, value in model["mtp"]["metadata"].items()}
    return hparams | longer | {"block_count": hparams["block_count"] + 1, "nextn_predict_layers": 1}


def with_eight_heads(hparams: dict, shapes: Shapes, kv_heads: int) -> tuple[dict, Shapes]:
    """The zoo's layouts have one head or two. Linear attention gets eight, on four key heads."""
    width, heads, size = hparams["embedding_length"], 8, 64
    hparams = hparams | {"attention.head_count": heads}
    if "attention.key_length_mla" in hparams:
        new = {"attn_q_b": [512, 192 * heads], "attn_output": [128 * heads, width]}
        new |= {"attn_k_b": [128, 512, heads], "attn_v_b": [512, 128, heads]}
    else:
        hparams |= {"attention.head_count_kv": kv_heads, "rope.dimension_sections": [8] * 4}
        hparams |= {"attention.key_length": size, "attention.value_length": size}
        hparams |= {"ssm.state_size": 32, "ssm.group_count": 4, "ssm.time_step_rank": heads}
        has_gate = any("ssm_out" in name for name in shapes)
        new = {"attn_q": [width, heads * size * (1 + has_gate)], "attn_sinks": [heads]}
        new |= {name: [width, kv_heads * size] for name in ("attn_k", "attn_v")}
        new |= {"attn_output": [heads * size, width], "attn_q_norm": [size], "attn_k_norm": [size]}
        new |= {"attn_qkv": [width, 512], "ssm_conv1d": [4, 512], "ssm_norm": [32]}
        new |= {name: [width, heads] for name in ("ssm_alpha", "ssm_beta")}
        new |= {"ssm_dt": [heads], "ssm_a": [heads], "rope_freqs": [size // 2]}

    def shape_of(name: str) -> list[int]:
        shape = new.get(re.sub(r"blk\.\d+\.", "", name).split(".")[0], shapes[name])
        return shape[-1:] if len(shapes[name]) == 1 else shape

    return hparams, {name: shape_of(name) for name in shapes}


def write_assistant(path: Path, hparams: dict) -> None:
    """Gemma 4's sidecar: narrow layers that attend to the main model's last two caches."""
    width, outer, windows = 64, hparams["embedding_length"], [1, 1, 1, 0]
    own = hparams | {
        "block_count": len(windows),
        "nextn_predict_layers": len(windows),
        "embedding_length": width,
        "embedding_length_out": outer,
        "attention.sliding_window_pattern": windows,
    }
    shapes = {
        "token_embd.weight": [width, hparams["vocab_size"]],
        "output_norm.weight": [width],
        "rope_freqs.weight": [hparams["attention.key_length"] // 2],
        "nextn.pre_projection.weight": [2 * outer, width],
        "nextn.post_projection.weight": [width, outer],
    }
    for index, has_window in enumerate(windows):
        head = hparams["attention.key_length_swa" if has_window else "attention.key_length"]
        heads, hidden = head * hparams["attention.head_count"], hparams["feed_forward_length"]
        layer = {f"{name}_norm": [width] for name in ("attn", "post_attention", "ffn", "post_ffw")}
        layer |= {"attn_q": [width, heads], "attn_q_norm": [head], "attn_output": [heads, width]}
        layer |= {
            "ffn_gate": [width, hidden],
            "ffn_up": [width, hidden],
            "ffn_down": [hidden, width],
        }
        layer["layer_output_scale"] = [1]
        shapes |= {f"blk.{index}.{name}.weight": shape for name, shape in layer.items()}
    write_gguf(path, metadata_of({"architecture": "gemma4-assistant"}, own), shapes, quantize=False)


def metadata_of(model: dict, hparams: dict) -> dict[str, object]:
    architecture = model["architecture"]
    wide = {key: list(np.array(hparams[key], np.uint64)) for key in WIDE_KEYS if key in hparams}
    metadata = {"general.architecture": architecture, "general.name": "random"}
    for key, value in (hparams | wide).items():
        if key.startswith("tokenizer."):
            metadata[key] = list(np.array(value, np.int32))
        else:
            metadata[f"{architecture}.{key}"] = value
    return metadata | model.get("extra", {}) | vocabulary(hparams["vocab_size"])


def main() -> None:
    zoo = json.loads(Path(__file__).with_name("architectures.json").read_text())
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("name", nargs="?", choices=[*zoo["models"], *OWN_MODELS], metavar="NAME")
    parser.add_argument("out", nargs="?", type=Path)
    parser.add_argument("--layers", type=int)
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=JSON",
        help="change a hyperparameter, such as attention.sliding_window_pattern=6",
    )
    parser.add_argument("--mtp", action="store_true", help="for a layout that has such a layer")
    parser.add_argument("--kv-heads", type=int, help="give it eight heads, on so many KV heads")
    parser.add_argument("--sidecar", type=Path)
    parser.add_argument("--assistant", type=Path, help="also write Gemma 4's sidecar there")
    parser.add_argument("--list", action="store_true")
    args = parser.parse_args()
    if args.list:
        print("\n".join(zoo["models"]))
        return
    if args.out is None:
        parser.error("give a name and an output file")

    is_own = args.name in OWN_MODELS
    model = OWN_MODELS[args.name]() if is_own else zoo["models"][args.name]
    defaults = {} if is_own else zoo["defaults"] | {"context_length": 8192}
    depth = args.layers or len(model["layers"])
    hparams = defaults | model["metadata"] | {"block_count": depth}
    for key, value in hparams.items():
        if isinstance(value, list) and len(value) == len(model["layers"]):
            hparams[key] = resized(value, depth)
    hparams |= {key: json.loads(text) for key, text in (s.split("=", 1) for s in args.set)}

    shapes = dict(model["tensors"])
    if "position_embd.weight" in shapes:
        shapes["position_embd.weight"] = [hparams["embedding_length"], hparams["context_length"]]
    for index, kind in enumerate(resized(model["layers"], depth)):
        shapes |= {f"blk.{index}.{name}": s for name, s in model["layer_kinds"][kind].items()}
    if args.assistant:
        write_assistant(args.assistant, hparams)
    if args.mtp or args.sidecar:
        layer = {f"blk.{depth}.{name}": s for name, s in model["mtp"]["tensors"].items()}
        longer = with_prediction_layer(hparams, model)
    if args.sidecar:
        shared = {name: shapes[name] for name in ("token_embd.weight", "output.weight")}
        write_gguf(args.sidecar, metadata_of(model, longer), shared | layer, quantize=False)
    if args.mtp:
        hparams, shapes = longer, shapes | layer
    if args.kv_heads:
        hparams, shapes = with_eight_heads(hparams, shapes, args.kv_heads)
    metadata = metadata_of(model, hparams)
    write_gguf(args.out, metadata, shapes, quantize=args.name.startswith("bench"))


if __name__ == "__main__":
    main()
