"""A library in which each tag of interest is on a few of the photos."""

from pathlib import Path

import numpy as np
from PIL import Image

from .pictures import picture
from .siglip import COLOURS


def paint(colour, seed):
    """A colour, with faint blotches."""
    return Image.blend(Image.new("RGB", (64, 48), colour), picture(seed), 0.15)


def write_tag_library(folder, each=8):
    """The paths of the photos of each colour."""
    folder.mkdir(parents=True, exist_ok=True)
    photos = {name: [folder / f"{name}{n}.jpg" for n in range(each)] for name in COLOURS}
    for seed, path in enumerate(np.ravel(list(photos.values()))):
        paint(COLOURS[path.stem.rstrip("0123456789")], seed).save(path, quality=95)
    return photos


def given(ndpipe, tag):
    return set(map(Path, ndpipe("search", tag, "--head", "custom", "--limit", 0).paths))
