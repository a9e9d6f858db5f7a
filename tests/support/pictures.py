"""Pictures to test with, and comparing what a model is handed with what it should be."""

import io
import struct
import subprocess
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps

from .programs import probe

SAMPLES = Path("/usr/share/backgrounds/mate/nature")
PROFILES = Path("/usr/share/color/icc/colord")
SIDE = 224


def picture(seed=0, size=(64, 48)):
    """Smooth blotches of colour, unlike any other seed's and unlike their own reflections."""
    colours = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize(size, Image.Resampling.BICUBIC)


def encode(image, kind="JPEG", **options):
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()


def grainy(seed, size):
    """Noise that grows from none at the left to harsh at the right, for blocks of every length."""
    noise = np.random.default_rng(seed).normal(size=(size[1], size[0], 3))
    pixels = np.asarray(picture(seed, size)) + noise * np.linspace(0, 10, size[0])[:, None] ** 2
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def cjpeg(image, options):
    command, content = ["cjpeg", *options.split()], encode(image, "PPM")
    return subprocess.run(command, input=content, capture_output=True, check=True).stdout


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def write_photo(path, seed=0, size=(64, 48)):
    return write(path, encode(picture(seed, size)))


def write_library(folder, count, first=0):
    return [write_photo(folder / f"{seed:04}.jpg", seed) for seed in range(first, first + count)]


def exif(orientation=1, taken=None, zone=None):
    block = Image.Exif()
    block[0x0112] = orientation
    block.get_ifd(0x8769).update({k: v for k, v in ((0x9003, taken), (0x9011, zone)) if v})
    return block


def upright_srgb(image):
    """What Pillow and its own copy of Little CMS make of a photo."""
    profile = image.info.get("icc_profile")
    if not profile and image.getexif().get_ifd(0x8769).get(0xA005):
        marked = image.getexif().get_ifd(0xA005).get(1) == "R03"
        profile = (PROFILES / "AdobeRGB1998.icc").read_bytes() if marked else None
    image = ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(
            Image.new("RGBA", image.size, "white"), image.convert("RGBA")
        ).convert("RGB")
    if profile:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = {"GRAY": "L", "CMYK": "CMYK"}.get(source.profile.xcolor_space.strip(), "RGB")
        target = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image.convert(mode), source, target, outputMode="RGB")
    return image.convert("RGB")


def model_input(model, path, fit="squash"):
    """The pixels that a model from write_model(side=SIDE) is handed, from 0 to 255."""
    return probe("pixels", model, fit, path).reshape(SIDE, SIDE, 3) * 255


def assert_shows(got, image, tolerance=2.0):
    """Close to `image`, and closer to it than to any mirrored, turned or inverted copy."""
    expected = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC), dtype=np.float32)
    error = np.abs(got - expected).mean()
    assert error <= tolerance
    turns = [np.rot90(side, turn) for side in (expected, expected[::-1]) for turn in range(4)]
    for wrong in (*turns[1:], 255 - expected):
        if np.abs(wrong - expected).mean() > 0:  # a plain colour is its own reflection
            assert error < np.abs(got - wrong).mean() / 2


def tiff_directory(entries, start):
    """A little-endian directory of {tag: (type, values)} at `start`, and its long values."""
    codes = {1: "B", 2: "B", 3: "H", 4: "I", 5: "I", 10: "i"}
    table, extra = b"", b""
    for tag, (kind, values) in sorted(entries.items()):
        data = struct.pack(f"<{len(values)}{codes[kind]}", *values)
        if len(data) > 4:
            offset = start + 6 + 12 * len(entries) + len(extra)
            data, extra = offset.to_bytes(4, "little"), extra + data + bytes(len(data) % 2)
        count = len(values) // 2 if kind in (5, 10) else len(values)
        table += struct.pack("<HHI4s", tag, kind, count, data)
    return struct.pack("<H", len(entries)) + table + bytes(4) + extra


def make_dng(sensor, preview, orientation=1):
    """As cameras write it: a tiny thumbnail first, with the sensor data and a preview below it."""
    scene = np.asarray(sensor, dtype=np.float32) / 255
    mosaic = scene[..., 1].copy()
    mosaic[0::2, 0::2], mosaic[1::2, 1::2] = scene[0::2, 0::2, 0], scene[1::2, 1::2, 2]
    body = bytearray(8)

    def describe(size, data, kind, bits, compression, photometric):
        body.extend(bytes(len(body) % 2))
        numbers = {
            254: kind,
            256: size[0],
            257: size[1],
            273: len(body),
            278: size[1],
            279: len(data),
        }
        shorts = {258: bits, 259: [compression], 262: [photometric], 277: [len(bits)], 284: [1]}
        body.extend(data)
        return {t: (4, [v]) for t, v in numbers.items()} | {t: (3, v) for t, v in shorts.items()}

    def place(entries):
        body.extend(bytes(len(body) % 2))
        start = len(body)
        body.extend(tiff_directory(entries, start))
        return start

    raw = describe(sensor.size, (mosaic**2.2 * 65535).astype("<u2").tobytes(), 0, [16], 1, 32803)
    below = [place(raw | {33421: (3, [2, 2]), 33422: (1, [0, 1, 1, 2]), 50717: (4, [65535])})]
    if preview:
        below.append(place(describe(preview.size, encode(preview, quality=95), 1, [8] * 3, 7, 6)))
    xyz_to_srgb = [32406, -15372, -4986, -9689, 18758, 415, 557, -2040, 10570]
    first = describe(
        (16, 12), Image.new("RGB", (16, 12), "magenta").tobytes(), 1, [8] * 3, 1, 2
    ) | {
        271: (2, b"Test\0"),
        272: (2, b"Camera\0"),
        274: (3, [orientation]),
        330: (4, below),
        50706: (1, [1, 4, 0, 0]),
        50708: (2, b"Test Camera\0"),
        50721: (10, [part for value in xyz_to_srgb for part in (value, 10000)]),
        50728: (5, [1, 1] * 3),
    }
    body[:8] = b"II*\0" + place(first).to_bytes(4, "little")
    return bytes(body)


def write_tints(folder, colours, count, first=70):
    """A folder for each colour, of photos that even a tiny model tells apart."""
    for index, name in enumerate(colours):
        for seed in range(count):
            plain = Image.new("RGB", (64, 48), name)
            tinted = Image.blend(picture(first + count * index + seed), plain, 0.9)
            write(folder / f"{name}/{seed}.jpg", encode(tinted))
