"""Model folders as Hugging Face's libraries write them."""

import json
import os
import struct
import subprocess
from pathlib import Path

import numpy as np
import tokenizers
from harness import BUILD, pull
from tokenizers import normalizers, pre_tokenizers, processors

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"
EARLIER_DEFAULT = "HuggingFaceTB/SmolLM2-360M-Instruct"
PROSE = (Path(__file__).parent / "prose.txt").read_text()
REFERENCE = json.loads((Path(__file__).parent / "encoder_reference.json").read_text())
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def hub_folder(repository):
    """Has Baton download the model, and finds it where Hugging Face's own tools would."""
    pull(f"hf:{repository}")
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "huggingface"
    hub = Path(os.environ.get("HF_HUB_CACHE", Path(os.environ.get("HF_HOME", cache)) / "hub"))
    root = hub / f"models--{repository.replace('/', '--')}"
    return root / "snapshots" / (root / "refs" / "main").read_text()


def logits_of(model, tokens, kernels="on"):
    command = [BUILD / "baton_logits", model, kernels]
    output = subprocess.check_output(command, input=" ".join(map(str, tokens)).encode())
    return np.frombuffer(output, np.float32).reshape(len(tokens), -1)


def train_tokenizer(kind):
    """A small tokenizer built as those of Llama 3, Qwen, Llama 2 or Gemma are."""
    specials = ["<unk>", "<s>", "</s>"]
    if kind in ("llama3", "qwen"):
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=kind == "llama3"))
        pattern = LLAMA3_WORDS if kind == "llama3" else LLAMA3_WORDS.replace("{1,3}", "")
        tokenizer.normalizer = normalizers.NFC() if kind == "qwen" else None
        words = pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")
        byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, byte_level])
        options = {"initial_alphabet": byte_level.alphabet(), "special_tokens": specials}
    else:
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=True))
        spaces = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(spaces) if kind == "llama2" else spaces[1]
        if kind == "gemma":
            tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
        options = {"special_tokens": specials + [f"<0x{byte:02X}>" for byte in range(256)]}
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=700, show_progress=False, **options)
    tokenizer.train_from_iterator(PROSE.split("\n"), trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    description = json.loads(tokenizer.to_str())
    description["added_tokens"] = description["added_tokens"][: len(specials)]
    if kind == "gemma":
        image = {"id": 704, "content": "<image_soft_token>"}
        description["added_tokens"].append(description["added_tokens"][0] | image)
    return json.dumps(description)


def write_tiny_llama(folder, tokenizer_kind="llama3", **settings):
    """A two-layer Llama with random weights, and more embeddings than tokens."""
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(train_tokenizer(tokenizer_kind))
    (folder / "tokenizer_config.json").write_text('{"eos_token": {"content": "</s>"}}')
    config = {
        "model_type": "llama",
        "vocab_size": 704,
        "hidden_size": 64,
        "intermediate_size": 80,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "max_position_embeddings": 512,
    }
    (folder / "config.json").write_text(json.dumps(config | settings, indent=2))

    shapes = {"model.embed_tokens": [704, 64], "model.norm": [64], "lm_head": [704, 64]}
    for layer in "model.layers.0.", "model.layers.1.":
        shapes |= {f"{layer}self_attn.{name}_proj": [64, 64] for name in "qkvo"}
        shapes |= {f"{layer}mlp.{name}_proj": [80, 64] for name in ("gate", "up")}
        shapes |= {f"{layer}{name}_layernorm": [64] for name in ("input", "post_attention")}
        shapes[f"{layer}mlp.down_proj"] = [64, 80]
    dice, header, data = np.random.default_rng(1), {}, b""
    for name, shape in shapes.items():
        values = (dice.normal(size=shape) / 8 + (len(shape) == 1)).astype(np.float16).tobytes()
        offsets = [len(data), len(data) + len(values)]
        header[f"{name}.weight"] = {"dtype": "F16", "shape": shape, "data_offsets": offsets}
        data += values
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    return folder
