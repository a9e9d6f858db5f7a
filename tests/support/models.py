"""Tiny models with seeded weights, in timm's layout, that need no PyTorch to make."""

import json

import numpy as np
from safetensors.numpy import save_file


def resnet_tensors(seed=0, width=8, features=32, classes=1000):
    random = np.random.default_rng(seed)
    tensors = {}

    def add(convolution, norm, outputs, inputs, size):
        spread = (2 / (inputs * size * size)) ** 0.5
        tensors[f"{convolution}.weight"] = random.normal(0, spread, (outputs, inputs, size, size))
        for part in ("weight", "running_var"):
            tensors[f"{norm}.{part}"] = random.uniform(0.5, 1.5, outputs)
        for part in ("bias", "running_mean"):
            tensors[f"{norm}.{part}"] = random.normal(0, 0.1, outputs)

    add("conv1", "bn1", width, 3, 3)
    add("layer1.0.conv1", "layer1.0.bn1", width, width, 3)
    add("layer1.0.conv2", "layer1.0.bn2", features, width, 3)
    add("layer1.0.downsample.0", "layer1.0.downsample.1", features, width, 1)
    if classes:
        tensors["fc.weight"] = random.normal(0, 0.5, (classes, features))
        tensors["fc.bias"] = np.zeros(classes)
    return {name: values.astype(np.float32) for name, values in tensors.items()}


def write_model(folder, tensors=None, side=32, **config):
    """Its input is the pixels from 0 to 1, with nothing cropped but to make them square."""
    settings = {"input_size": [3, side, side], "crop_pct": 1, "mean": [0] * 3, "std": [1] * 3}
    folder.mkdir(parents=True, exist_ok=True)
    config = {"architecture": "resnet18", "pretrained_cfg": settings} | config
    (folder / "config.json").write_text(json.dumps(config))
    save_file(resnet_tensors() if tensors is None else tensors, folder / "model.safetensors")
    return folder


def write_opinionated(folder, scores, seed=0):
    """A model that gives every photo these scores, by index of ImageNet's classes."""
    tensors = resnet_tensors(seed)
    tensors["fc.weight"][:] = 0
    tensors["fc.bias"][:] = -30
    tensors["fc.bias"][list(scores)] = np.log(list(scores.values()))
    return write_model(folder, tensors)
