"""Imported decoders' F32 logits against those that transformers_reference.py has recorded."""

import json
from pathlib import Path

import numpy as np
import pytest
from harness import pull
from hf_models import hub_folder, logits_of, train_tokenizer
from seeded_weights import write_seeded_model

LINES = (Path(__file__).parent / "decoder_reference.jsonl").read_text().splitlines()


@pytest.mark.parametrize("record", list(map(json.loads, LINES)), ids=lambda record: record["name"])
def test_an_imported_model_gives_the_logits_of_transformers(tmp_path, record):
    if "config" in record:
        folder = tmp_path / "model"
        write_seeded_model(folder, record["config"], record["shapes"])
        (folder / "tokenizer.json").write_text(train_tokenizer("llama3"))
    else:
        folder = hub_folder(record["name"])
    actual = logits_of(pull(folder, "--quant", "F32", "--cache-dir", tmp_path), record["tokens"])
    errors = [actual[position, token] - logit for position, token, logit in record["logits"]]
    # What is left comes from the F16 KV cache, and from ggml's table for GELU.
    assert np.abs(errors).max() < 0.003 * record["largest"]
