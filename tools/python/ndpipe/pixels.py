# SPDX-License-Identifier: MIT
"""From what a store sends to tensors."""

import io
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from PIL import ExifTags, Image, ImageCms, ImageOps

from .batches import Item


def open_image(original: bytes) -> Image.Image:
    """An original as an upright sRGB picture. Raises OSError if Pillow cannot read it."""
    image = Image.open(io.BytesIO(original))
    return to_srgb(ImageOps.exif_transpose(image), image.info.get("icc_profile"))


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        try:
            target = ImageCms.createProfile("sRGB")
            converted = ImageCms.profileToProfile(
                image, io.BytesIO(profile), target, outputMode="RGB"
            )
            return converted or image
        except (ImageCms.PyCMSError, OSError):
            pass  # a damaged profile counts as none, as on the stores
    return image.convert("RGB")


def activations_of(item: Item) -> torch.Tensor:
    """A map has its channels first, as PyTorch wants them."""
    values = torch.from_numpy(np.frombuffer(item.data, "<f2").reshape(item.shape).copy()).float()
    return values.permute(2, 0, 1) if values.ndim == 3 else values


@dataclass(frozen=True)
class Preprocess:
    """How the stores' model takes its pictures. Sizes are (height, width)."""

    input: tuple[int, ...]
    resize: tuple[int, ...]
    fit: str
    interpolation: str
    centre_to_even: bool
    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @classmethod
    def read(cls, fields: dict[str, Any]) -> Self:
        values: Any = (fields[name] for name in cls.__dataclass_fields__)
        plain: Any = [tuple(x) if isinstance(x, list) else x for x in values]
        return cls(*plain)

    def normalise(self, pixels: Any) -> torch.Tensor:
        """A picture that is smaller than the input lies in the middle of the mean colour."""
        values = torch.from_numpy(np.array(pixels)).float().div_(255)
        values = values.sub_(torch.tensor(self.mean)).div_(torch.tensor(self.deviation))
        down, across = (self.input[axis] - values.shape[axis] for axis in (0, 1))
        if down or across:
            margins = (0, 0, across // 2, across - across // 2, down // 2, down - down // 2)
            values = torch.nn.functional.pad(values, margins)
        return values.permute(2, 0, 1)

    def from_pixels(self, item: Item) -> torch.Tensor:
        return self.normalise(np.frombuffer(item.data, np.uint8).reshape(item.shape))

    def resized_size(self, width: int, height: int) -> tuple[int, int]:
        down, across = self.resize
        wider = width * down > height * across
        if self.fit == "crop":
            return (down * width // height, down) if wider else (across, across * height // width)
        if self.fit == "pad" and wider:
            return across, max((across * height + width // 2) // width, 1)
        if self.fit == "pad":
            return max((down * width + height // 2) // height, 1), down
        return across, down

    def from_original(self, original: bytes) -> torch.Tensor | None:
        """As a store would. None for all but a plain JPEG, which is then the store's to decode."""
        try:
            image: Image.Image = Image.open(io.BytesIO(original), formats=["JPEG"])
            turned = image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
            order = -1 if turned else 1
            width, height = image.size[::order]
            size = self.resized_size(width, height)
            if image.mode not in ("RGB", "L") or max(size) > 16 * max(self.input):
                return None
            stored, profile = (size[::order][0], size[::order][1]), image.info.get("icc_profile")
            _, whole = image.draft(None, stored) or (None, None)
            image = image.resize(stored, Image.Resampling[self.interpolation.upper()], whole)
            image = ImageOps.exif_transpose(image)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            return None
        spares = [max(size[0] - self.input[1], 0), max(size[1] - self.input[0], 0)]
        left, top = (x // 2 + (self.centre_to_even and x % 4 == 3) for x in spares)
        box = (left, top, left + size[0] - spares[0], top + size[1] - spares[1])
        return self.normalise(to_srgb(image.crop(box), profile))
