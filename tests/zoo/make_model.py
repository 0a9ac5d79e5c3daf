#!/usr/bin/env python3
"""Write a GGUF model with seeded random weights, a byte vocabulary and a ChatML template.

    make_model.py --list
    make_model.py qwen35 out.gguf              a 12-layer F32 model of that architecture
    make_model.py gemma3 out.gguf --layers 62  the same, deeper
    make_model.py qwen35 out.gguf --mtp        with a multi-token-prediction layer after them
    make_model.py bench out.gguf               1B parameters, Q4_0, Llama shape: for timing
    make_model.py bench-moe out.gguf           the same with 16 experts, of which 2 are used
    make_model.py quick out.gguf               a tiny Llama, for where the answer does not matter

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
F32, Q4_0 = 0, 2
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


def weights(name: str, shape: list[int], kind: int) -> bytes:
    """Values large enough that every layer changes the output."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    count = math.prod(shape)
    if kind == Q4_0:
        blocks = rng.integers(0, 256, (count // 32, 18), dtype=np.uint8)
        scales = rng.choice([-1, 1], (count // 32, 1)) * 0.2 / math.sqrt(shape[0])
        blocks[:, :2] = scales.astype(np.float16).view(np.uint8)
        return blocks.tobytes()
    noise = rng.standard_normal(count, dtype=np.float32)
    if name.endswith("ssm_a"):
        values = -0.5 - np.abs(noise)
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
    }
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
            out.write(weights(name, shape, kinds[name]))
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


OWN_MODELS = {"bench": bench_model, "bench-moe": bench_moe_model, "quick": quick_model}


def resized(per_layer: list, count: int) -> list:
    """Extend by repeating the last six entries, which keeps periods of two and three."""
    values = list(per_layer)
    while len(values) < count:
        values.append(values[-6])
    return values[:count]


def prediction_layer(attention_layer: Shapes, width: int) -> Shapes:
    norms = {f"nextn.{name}.weight": [width] for name in ("enorm", "hnorm", "shared_head_norm")}
    return attention_layer | norms | {"nextn.eh_proj.weight": [2 * width, width]}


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
    parser.add_argument("--mtp", action="store_true", help="for qwen35 and qwen35moe")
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

    if args.mtp:
        hparams |= {"block_count": depth + 1, "nextn_predict_layers": 1}

    architecture = model["architecture"]
    metadata = {"general.architecture": architecture, "general.name": "random"}
    metadata |= {f"{architecture}.{key}": value for key, value in hparams.items()}
    metadata |= model.get("extra", {}) | vocabulary(hparams["vocab_size"])
    shapes = dict(model["tensors"])
    if "position_embd.weight" in shapes:
        shapes["position_embd.weight"] = [hparams["embedding_length"], hparams["context_length"]]
    for index, kind in enumerate(resized(model["layers"], depth)):
        shapes |= {f"blk.{index}.{name}": s for name, s in model["layer_kinds"][kind].items()}
    if args.mtp:
        layer = prediction_layer(model["layer_kinds"][-1], hparams["embedding_length"])
        shapes |= {f"blk.{depth}.{name}": shape for name, shape in layer.items()}
    write_gguf(args.out, metadata, shapes, quantize=args.name.startswith("bench"))


if __name__ == "__main__":
    main()
