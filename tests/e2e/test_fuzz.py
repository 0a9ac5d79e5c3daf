"""Damaged model files end in a message or in a working plan, never in a crash or a hang.

It is seeded. BATON_FUZZ_ROUNDS makes it longer.
"""

import json
import os
import random
import struct
import subprocess

import pytest
from harness import BATON, make_model
from hf_models import write_tiny_llama

ROUNDS = int(os.environ.get("BATON_FUZZ_ROUNDS", "30"))
ODD_NUMBERS = [0, 1, 2, 3, 7, 255, 513, 65536, 2**31 - 1, 2**31, 2**32 - 1]
ODD_VALUES = [*ODD_NUMBERS, -1, 2**63, 0.5, 1e300, "", "x", "\0", None, True, [], [[]], {}]


def survives(*arguments):
    """Returns whether the command succeeded."""
    run = subprocess.run([BATON, *map(str, arguments)], capture_output=True, timeout=120)
    last = run.stderr.decode().splitlines()[-1:]
    assert run.returncode == 0 or (run.returncode in (1, 2) and last[0].startswith("error: ")), run
    return run.returncode == 0


def mutated(value, dice):
    """With one value, at any depth, replaced or removed."""
    if not value or not isinstance(value, dict | list) or dice.random() < 0.08:
        return dice.choice(ODD_VALUES)
    value = value.copy()
    key = dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if dice.random() < 0.1:
        del value[key]
    else:
        value[key] = mutated(value[key], dice)
    return value


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_safetensors_folder(tmp_path, name):
    dice, outcomes = random.Random(1), set()
    file = (
        write_tiny_llama(tmp_path / "model", rope_scaling={"type": "llama3"}, rms_norm_eps=0.1)
        / name
    )
    text, weights = file.read_bytes(), None
    if name.endswith("safetensors"):
        end = 8 + struct.unpack_from("<Q", text)[0]
        text, weights = text[8:end], text[end:]
    for _ in range(ROUNDS):
        data = json.dumps(mutated(json.loads(text), dice)).encode()
        file.write_bytes(struct.pack("<Q", len(data)) + data + weights if weights else data)
        flags = ["-m", file.parent, "--cache-dir", tmp_path, "--tokens", 2, "-t", 1]
        outcomes.add(survives("verify", *flags))
    assert False in outcomes


@pytest.mark.parametrize("name", ["gemma3", "qwen35moe", "jamba"])
def test_a_gguf_header(tmp_path, name):
    dice, outcomes = random.Random(1), set()
    model = make_model(name, tmp_path / "model.gguf", "--layers", 6)
    data = model.read_bytes()
    tensors = data.index(b"token_embd.weight")
    # The 32-bit parameters, which follow their key and their type.
    numbers = [
        at + 4 for at in range(data.index(b"tokenizer.")) if data[at : at + 4] == b"\4\0\0\0"
    ]
    with model.open("r+b", buffering=0) as file:
        for _ in range(ROUNDS):
            at = dice.choice([dice.choice(numbers)] * 2 + [dice.randrange(tensors + 3000)])
            os.pwrite(file.fileno(), struct.pack("<I", dice.choice(ODD_NUMBERS)), at)
            outcomes.add(survives("verify", "-m", model, "--tokens", 2, "-t", 1))
            os.pwrite(file.fileno(), data[at : at + 4], at)
    assert outcomes == {True, False}
