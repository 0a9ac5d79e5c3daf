"""A sharded safetensors model whose weights follow from their names, with numpy alone."""

import json
import struct
import zlib

import numpy as np


def write_seeded_model(folder, config, shapes):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    # Gemma adds 1 to its norms' weights.
    norm_mean = 0 if config["model_type"].startswith("gemma") else 1
    places = {name: f"model-0000{1 + i % 2}-of-00002.safetensors" for i, name in enumerate(shapes)}
    for file in set(places.values()):
        header, data = {"__metadata__": {"format": "pt"}}, b""
        for name in (name for name in shapes if places[name] == file):
            # This generator's stream is frozen.
            dice = np.random.RandomState(zlib.crc32(name.encode()))
            values = dice.normal(norm_mean * ("norm" in name), 0.15, shapes[name]).astype("<f4")
            offsets = [len(data), len(data) + values.nbytes]
            header[name] = {"dtype": "F32", "shape": shapes[name], "data_offsets": offsets}
            data += values.tobytes()
        text = json.dumps(header).encode()
        (folder / file).write_bytes(struct.pack("<Q", len(text)) + text + data)
    index = {"metadata": {}, "weight_map": places}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
