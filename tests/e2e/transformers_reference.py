"""Runs under the Python that has transformers: `save FOLDER CONFIG` or `logits FOLDER OUT IDS`."""

import json
import sys

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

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

torch.manual_seed(1)
torch.set_grad_enabled(False)
command, folder, *rest = sys.argv[1:]
if command == "save":
    settings = TINY | json.loads(rest[0])
    if settings["model_type"] == "gemma3":
        text = settings | {"model_type": "gemma3_text"}
        settings = {"model_type": "gemma3", "text_config": text, "vision_config": VISION}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**settings))
    for name, weights in model.named_parameters():
        weights.normal_(weights.mean().item() if "norm" in name else 0, 0.15)
    model.save_pretrained(folder, max_shard_size="200KB")
else:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    np.save(rest[0], model(torch.tensor([json.loads(rest[1])])).logits[0].numpy())
