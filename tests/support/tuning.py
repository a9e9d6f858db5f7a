"""A tiny model of several blocks, and photos of stripes for it to learn."""

from itertools import pairwise

import numpy as np
from PIL import Image
from safetensors.numpy import load_file

from .models import resnet_tensors, write_model
from .pictures import encode, picture, write

KINDS = {"level": 0, "rising": 45, "upright": 90}


def write_staged(folder, widths=(8, 16, 16, 32), side=32):
    """A ResNet with one block in each of its four stages."""
    tensors = resnet_tensors(features=widths[0], classes=0)
    for stage, (inputs, outputs) in enumerate(pairwise(widths), 2):
        block = resnet_tensors(stage, inputs, outputs, classes=0)
        tensors |= {
            name.replace("layer1", f"layer{stage}"): values
            for name, values in block.items()
            if name.startswith("layer1")
        }
    last = resnet_tensors(features=widths[-1], classes=10)
    return write_model(
        folder, tensors | {name: last[name] for name in ("fc.weight", "fc.bias")}, side
    )


def striped(number):
    """Its kind, and stripes over faint blotches of colour."""
    kind, random = list(KINDS)[number % len(KINDS)], np.random.default_rng(number)
    angle = np.radians(KINDS[kind] + random.normal(0, 8))
    y, x = np.mgrid[:32, :32]
    waves = np.sin((y * np.cos(angle) + x * np.sin(angle)) * random.uniform(0.5, 0.7) + number)
    pixels = 96 + np.asarray(picture(number, (32, 32))) / 4 + 40 * waves[..., None]
    return kind, encode(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), quality=95)


def write_striped(folder, numbers):
    """One subfolder a class."""
    for number in numbers:
        kind, content = striped(number)
        write(folder / kind / f"{number:04}.jpg", content)
    return folder


def teach_striped(ndpipe, folder, numbers):
    ndpipe("teach", "--folders", write_striped(folder, numbers), "--model", ndpipe.model)


def tensors_of(ndpipe, file, *options):
    ndpipe("model", "export", file, *options)
    return load_file(file)


def furthest(ours, theirs):
    """The largest difference between two sets of tensors; a head's is relative to its size."""
    assert ours.keys() == theirs.keys()
    return max(
        np.abs(ours[name] - theirs[name]).max()
        / (np.abs(theirs[name]).max() if name in ("weight", "bias") else 1)
        for name in ours
        if ours[name].size
    )
