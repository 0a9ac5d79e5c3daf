#!/usr/bin/env python3
"""Write a projector for images, with seeded random weights, that suits a zoo model.

make_projector.py gemma3 out.gguf     16 rows an image, which all see each other
make_projector.py qwen2vl out.gguf    a grid of rows that follows the image's size
"""

import argparse
from pathlib import Path

from make_model import Shapes, write_gguf

WIDTH, HIDDEN, PATCH, SIDE, LAYERS, TEXT_WIDTH = 64, 96, 4, 32, 2, 256
PATCHES = [PATCH, PATCH, 3, WIDTH]
LAYOUTS: dict[str, tuple[dict[str, object], Shapes]] = {
    "gemma3": (
        {"clip.projector_type": "gemma3", "clip.vision.projector.scale_factor": 2},
        {
            "v.patch_embd.bias": [WIDTH],
            "v.position_embd.weight": [WIDTH, (SIDE // PATCH) ** 2],
            "mm.soft_emb_norm.weight": [WIDTH],
            "mm.input_projection.weight": [TEXT_WIDTH, WIDTH],
        },
    ),
    "qwen2vl": (
        {"clip.projector_type": "qwen2vl_merger"},
        {
            "v.patch_embd.weight.1": PATCHES,
            "mm.0.weight": [4 * WIDTH, 4 * WIDTH],
            "mm.0.bias": [4 * WIDTH],
            "mm.2.weight": [4 * WIDTH, TEXT_WIDTH],
            "mm.2.bias": [TEXT_WIDTH],
        },
    ),
}


def encoder_shapes() -> Shapes:
    layer = {f"attn_{part}": [WIDTH, WIDTH] for part in ("q", "k", "v", "out")}
    layer |= {
        "ffn_up": [WIDTH, HIDDEN],
        "ffn_down": [HIDDEN, WIDTH],
        "ln1": [WIDTH],
        "ln2": [WIDTH],
    }
    modules = {f"v.blk.{i}.{name}": shape for i in range(LAYERS) for name, shape in layer.items()}
    shapes = {"v.patch_embd.weight": PATCHES}
    for name, shape in (modules | {"v.post_ln": [WIDTH]}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return shapes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=LAYOUTS)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    vision = {
        "embedding_length": WIDTH,
        "feed_forward_length": HIDDEN,
        "block_count": LAYERS,
        "projection_dim": TEXT_WIDTH,
        "attention.head_count": 2,
        "attention.layer_norm_epsilon": 1e-6,
        "image_size": SIDE,
        "patch_size": PATCH,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    own_metadata, own_shapes = LAYOUTS[args.name]
    metadata = {"general.architecture": "clip", "clip.has_vision_encoder": True} | own_metadata
    metadata |= {f"clip.vision.{key}": value for key, value in vision.items()}
    write_gguf(args.out, metadata, encoder_shapes() | own_shapes, quantize=False)


if __name__ == "__main__":
    main()
