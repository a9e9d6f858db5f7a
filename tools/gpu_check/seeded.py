# SPDX-License-Identifier: MIT
"""Models of the real shapes with seeded weights, in timm's layout, made with torchvision alone."""

import json
from pathlib import Path
from typing import Any

import torch
import torchvision

PREPROCESSING = {
    "input_size": [3, 224, 224],
    "crop_pct": 0.875,
    "interpolation": "bilinear",
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
}


def save(folder: Path, architecture: str, tensors: dict[str, Any]) -> None:
    header, data = {}, bytearray()
    for name, tensor in tensors.items():
        if tensor.is_floating_point():
            start = len(data)
            data += tensor.float().numpy().tobytes()
            place = [start, len(data)]
            header[name] = {"dtype": "F32", "shape": list(tensor.shape), "data_offsets": place}
    text = json.dumps(header).encode()
    folder.mkdir(parents=True)
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    config = {"architecture": architecture, "pretrained_cfg": PREPROCESSING}
    (folder / "config.json").write_text(json.dumps(config))


def resnet(architecture: str) -> Any:
    """Each block adds only a little, as in a trained one, so that the values fit fp16."""
    model = torchvision.models.get_model(architecture).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bn3.weight"):
            torch.nn.init.constant_(parameter, 0.2)
        elif name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.1)
    return model


def transformer(width: int, patch: int, scales: bool) -> dict[str, Any]:
    tensors = {
        "cls_token": torch.randn(1, 1, width),
        "pos_embed": torch.randn(1, (224 // patch) ** 2 + 1, width),
    }
    layers: dict[str, tuple[int, ...]] = {"patch_embed.proj": (width, 3, patch, patch)}
    layers |= {"norm": (width,)} | ({} if scales else {"head": (1000, width)})
    for block in (f"blocks.{index}." for index in range(12)):
        layers |= {block + "norm1": (width,), block + "norm2": (width,)}
        layers |= {block + "attn.qkv": (3 * width, width), block + "attn.proj": (width, width)}
        layers |= {block + "mlp.fc1": (4 * width, width), block + "mlp.fc2": (width, 4 * width)}
        if scales:
            tensors |= {f"{block}ls{n}.gamma": torch.rand(width) for n in (1, 2)}
    for name, shape in layers.items():
        weight = torch.randn(shape)
        is_norm = len(shape) == 1
        tensors[f"{name}.weight"] = (
            1 + weight / 10 if is_norm else weight / weight[0].numel() ** 0.5
        )
        tensors[f"{name}.bias"] = torch.randn(shape[0]) / 10
    return tensors


def write_models(folder: Path) -> None:
    torch.manual_seed(0)
    for name in ("resnet50", "resnext50_32x4d"):
        save(folder / name, name, resnet(name).state_dict())
    save(folder / "vit-base", "vit_base_patch16_224", transformer(768, 16, scales=False))
    save(folder / "dinov2-small", "vit_small_patch14_dinov2", transformer(384, 14, scales=True))
