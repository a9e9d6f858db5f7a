# SPDX-License-Identifier: MIT
"""The models to check: real ones from the bundle, and seeded ones that would not fit in it."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

PREPROCESSING = {
    "input_size": [3, 224, 224],
    "crop_pct": 0.875,
    "interpolation": "bilinear",
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
}


def save(folder: Path, tensors: dict[str, Any]) -> None:
    header, data = {}, bytearray()
    for name, tensor in tensors.items():
        start = len(data)
        data += tensor.astype(np.float32).tobytes()
        place = [start, len(data)]
        header[name] = {"dtype": "F32", "shape": list(tensor.shape), "data_offsets": place}
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)


def real_weights(packed: Path) -> dict[str, Any]:
    tensors = dict(np.load(packed / "rounded.npz"))
    for key in [key for key in tensors if key.endswith(".scales")]:
        scales, name = tensors.pop(key), key.removesuffix(".scales")
        rows = tensors[name].reshape(len(scales), -1) * scales
        tensors[name] = rows.reshape(tensors[name].shape)
    return tensors


def resnext() -> dict[str, Any]:
    """Each block adds only a little, as in a trained one, so that the values fit fp16."""
    import torch
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.resnext50_32x4d().eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bn3.weight"):
            torch.nn.init.constant_(parameter, 0.2)
    return {name: tensor.numpy() for name, tensor in model.state_dict().items()}


def vit(width: int = 768, patch: int = 16) -> dict[str, Any]:
    noise = np.random.default_rng(0).standard_normal
    tensors = {
        "cls_token": noise((1, 1, width)),
        "pos_embed": noise((1, (224 // patch) ** 2 + 1, width)),
    }
    layers: dict[str, tuple[int, ...]] = {"patch_embed.proj": (width, 3, patch, patch)}
    layers |= {"norm": (width,), "head": (1000, width)}
    for block in (f"blocks.{index}." for index in range(12)):
        layers |= {block + "norm1": (width,), block + "norm2": (width,)}
        layers |= {block + "attn.qkv": (3 * width, width), block + "attn.proj": (width, width)}
        layers |= {block + "mlp.fc1": (4 * width, width), block + "mlp.fc2": (width, 4 * width)}
    for name, shape in layers.items():
        weight = noise(shape, np.float32)
        is_norm = len(shape) == 1
        tensors[f"{name}.weight"] = 1 + weight / 10 if is_norm else weight / weight[0].size ** 0.5
        tensors[f"{name}.bias"] = noise(shape[0]) / 10
    return tensors


SEEDED = {
    "seeded-resnext50": ("resnext50_32x4d", resnext),
    "seeded-vit-base": ("vit_base_patch16_224", vit),
}


def write_model(name: str, bundle: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    if name in SEEDED:
        architecture, make = SEEDED[name]
        config = {"architecture": architecture, "pretrained_cfg": PREPROCESSING}
        (folder / "config.json").write_text(json.dumps(config))
        save(folder, make())
        return
    for path in (bundle / "models" / name).glob("*.json"):
        shutil.copy(path, folder)
    save(folder, real_weights(bundle / "models" / name))
