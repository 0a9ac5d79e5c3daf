"""Records transformers' logits in decoder_reference.jsonl. It needs torch and transformers."""

import json
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors import safe_open
from seeded_weights import write_seeded_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

HERE = Path(__file__).parent
REAL = [
    "ibm-granite/granite-4.0-350m",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "openai-community/gpt2",
]
TINY = {
    "vocab_size": 704,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "eos_token_id": 2,
}
VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
GEMMA = {"num_hidden_layers": 7, "head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 24}
GRANITE = {"attention_multiplier": 0.1, "embedding_multiplier": 3.0, "residual_multiplier": 0.5}
GRANITE |= {"logits_scaling": 2.0}
GRANITE_4 = {"layer_types": ["attention"] * 2, "num_local_experts": 0, "num_experts_per_tok": 0}
GRANITE_4 |= {"shared_intermediate_size": 128}
LAYOUTS = [
    {"model_type": "llama", "rope_scaling": LLAMA3_ROPE, "tie_word_embeddings": True},
    {"model_type": "llama", "rope_scaling": {"rope_type": "linear", "factor": 4.0}},
    {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "head_dim": 32},
    {"model_type": "mistral", "sliding_window": None},
    {"model_type": "mistral", "sliding_window": 96},
    {"model_type": "smollm3", "num_hidden_layers": 5, "pad_token_id": 0, "bos_token_id": 1},
    {"model_type": "granite", **GRANITE},
    {
        "model_type": "granitemoehybrid",
        **GRANITE,
        **GRANITE_4,
        "position_embedding_type": "rope",
    },
    {"model_type": "granitemoehybrid", **GRANITE, **GRANITE_4, "position_embedding_type": None},
    {"model_type": "qwen2", "rope_theta": 1e6},
    {"model_type": "qwen3", "head_dim": 32, "tie_word_embeddings": True},
    {"model_type": "gemma3_text", **GEMMA},
    {"model_type": "gemma3", **GEMMA, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    {"model_type": "qwen2", "rope_scaling": YARN},
]


def results(source, tokens):
    """At every sixth position, the logits of the likeliest tokens and of some others."""
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    logits = model(torch.tensor([tokens])).logits[0]
    samples = [
        [position, token, round(logits[position, token].item(), 4)]
        for position in range(5, len(tokens), 6)
        for token in logits[position].topk(3).indices.tolist() + list(range(position, 704, 150))
    ]
    largest = round(logits.abs().max().item(), 4)
    return {
        "transformers": transformers.__version__,
        "tokens": tokens,
        "largest": largest,
        "logits": samples,
    }


def real(repository):
    tokens = AutoTokenizer.from_pretrained(repository).encode((HERE / "prose.txt").read_text())
    return {"name": repository} | results(repository, tokens[:96])


def tiny(layout, folder):
    """transformers gives the settings and the tensors' names as it saves them."""
    settings = TINY | layout
    if settings["model_type"] == "gemma3":
        text = settings | {"model_type": "gemma3_text"}
        settings = {"model_type": "gemma3", "text_config": text, "vision_config": VISION}
    saved = folder / "saved"
    AutoModelForCausalLM.from_config(AutoConfig.for_model(**settings)).save_pretrained(saved)
    config = json.loads((saved / "config.json").read_text())
    with safe_open(saved / "model.safetensors", "pt") as file:
        shapes = {name: file.get_slice(name).get_shape() for name in file.offset_keys()}
    write_seeded_model(folder / "seeded", config, shapes)
    tokens = [3 + number * number % 700 for number in range(96)]
    described = {"name": layout["model_type"], "config": config, "shapes": shapes}
    return described | results(folder / "seeded", tokens)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    records = [real(repository) for repository in REAL]
    for layout in LAYOUTS:
        with tempfile.TemporaryDirectory() as scratch:
            records.append(tiny(layout, Path(scratch)))
    lines = [json.dumps(record, separators=(",", ":")) + "\n" for record in records]
    (HERE / "decoder_reference.jsonl").write_text("".join(lines))
