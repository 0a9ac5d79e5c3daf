"""Imported models' F32 logits against transformers'. Opt-in, since PyTorch is large.

Set BATON_TRANSFORMERS_PYTHON to a Python that has torch and transformers.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import pull
from hf_models import DEFAULT_MODEL, EARLIER_DEFAULT, PROSE, hub_folder, logits_of, train_tokenizer
from tokenizers import Tokenizer

PYTHON = os.environ.get("BATON_TRANSFORMERS_PYTHON")
REFERENCE = Path(__file__).parent / "transformers_reference.py"
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
GEMMA = {"num_hidden_layers": 7, "head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 24}
GRANITE = {"attention_multiplier": 0.1, "embedding_multiplier": 3.0, "residual_multiplier": 0.5}
GRANITE |= {"logits_scaling": 2.0}
GRANITE_4 = {"layer_types": ["attention"] * 2, "num_local_experts": 0, "num_experts_per_tok": 0}
GRANITE_4 |= {"shared_intermediate_size": 128}

pytestmark = pytest.mark.skipif(not PYTHON, reason="BATON_TRANSFORMERS_PYTHON is not set")


def check_logits(folder, scratch):
    tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(PROSE).ids[:96]
    saved = scratch / "logits.npy"
    subprocess.run([PYTHON, REFERENCE, "logits", folder, saved, json.dumps(tokens)], check=True)
    expected = np.load(saved)
    actual = logits_of(pull(folder, "--quant", "F32", "--cache-dir", scratch), tokens)
    # What is left comes from the F16 KV cache, and from ggml's table for GELU.
    assert np.abs(actual - expected).max() < 0.003 * np.abs(expected).max()


@pytest.mark.parametrize("repository", [DEFAULT_MODEL, EARLIER_DEFAULT, "openai-community/gpt2"])
def test_a_real_model(tmp_path, repository):
    check_logits(hub_folder(repository), tmp_path)


@pytest.mark.parametrize(
    "settings",
    [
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
    ],
)
def test_a_tiny_sharded_model_that_transformers_saved(tmp_path, settings):
    folder = tmp_path / "model"
    subprocess.run([PYTHON, REFERENCE, "save", folder, json.dumps(settings)], check=True)
    assert (folder / "model.safetensors.index.json").exists()
    (folder / "tokenizer.json").write_text(train_tokenizer("llama3"))
    check_logits(folder, tmp_path)
