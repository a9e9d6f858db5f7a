"""The pixels that a model is handed, beside those of independent decoders."""

import csv
import io
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFile
from support.models import write_model
from support.pictures import (
    PROFILES,
    SAMPLES,
    SIDE,
    assert_shows,
    encode,
    exif,
    make_dng,
    model_input,
    picture,
    upright_srgb,
    write,
)

Image.MAX_IMAGE_PIXELS = None


def listed_formats():
    if not os.environ.get("NDPIPE_TEST_DATA"):
        return [{"file": "formats.tsv"}]
    with (Path(os.environ["NDPIPE_TEST_DATA"]) / "formats.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def decode_independently(path, kind, monkeypatch):
    if kind == "HEIC":
        # ImageMagick turns it upright, but overlooks the profile in its "colr" box.
        command, content = ["convert", f"heic:{path}", "ppm:-"], path.read_bytes()
        image = Image.open(
            io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout)
        )
        if (at := content.find(b"colrprof")) > 0:
            image.info["icc_profile"] = content[
                at + 8 : at - 4 + int.from_bytes(content[at - 4 : at])
            ]
        return upright_srgb(image)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    return upright_srgb(Image.open(path))


@pytest.mark.parametrize("listed", listed_formats(), ids=lambda listed: listed["file"])
def test_real_files(listed, data, ndpipe, full_size, monkeypatch):
    path = data / "formats" / listed["file"]
    result = ndpipe("label", path, code=None)
    (row,) = result.rows
    outcome = "skipped" if "error" in row else "warning" if "warning" in row else "labelled"
    assert outcome in (
        ("labelled", "skipped") if listed["outcome"] == "either" else (listed["outcome"],)
    )
    assert result.code == (3 if outcome == "skipped" else 0)
    if outcome == "skipped":
        assert row["error"]
        return
    assert (row["width"], row["height"]) == (int(listed["width"]), int(listed["height"]))
    # Shrinking inside the JPEG decoder aliases fine detail a little differently.
    tolerance = 4 if listed["format"] == "JPEG" else 2
    assert_shows(
        model_input(full_size, path),
        decode_independently(path, listed["format"], monkeypatch),
        tolerance,
    )


@pytest.mark.parametrize("filter_name", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("size", [(299, 299), (500, 375), (333, 479), (32, 32), (231, 700)])
def test_resizing_equals_timms_to_the_last_bit(filter_name, size, tmp_path):
    import timm

    settings = {"input_size": (3, SIDE, SIDE), "crop_pct": 0.9, "interpolation": filter_name}
    settings |= {"mean": (0, 0, 0), "std": (1, 1, 1)}
    model = write_model(tmp_path / "model", pretrained_cfg=settings)
    path = write(
        tmp_path / "a.jpg",
        encode(Image.open(SAMPLES / "LadyBird.jpg").resize(size), icc_profile=None),
    )
    expected = timm.data.create_transform(**settings)(Image.open(path)).numpy().transpose(1, 2, 0)
    assert np.array_equal(model_input(model, path, "default").round(), (expected * 255).round())


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(kind, orientation, ndpipe, full_size, tmp_path):
    path = write(tmp_path / "a", encode(picture(1, (900, 500)), kind, exif=exif(orientation)))
    expected = upright_srgb(Image.open(path))
    (row,) = ndpipe("label", path).rows
    assert (row["width"], row["height"]) == ((500, 900) if orientation > 4 else (900, 500))
    assert_shows(model_input(full_size, path), expected)


def with_hole(mode):
    image = picture(2, (300, 200)).convert("RGBA")
    image.paste((0, 0, 0, 0), (20, 20, 150, 120))
    return image.convert(mode)


FRAMES = "followed by another picture"
MADE = {
    "progressive": (picture(2, (2500, 1900)), "JPEG", {"progressive": True}),
    "cmyk jpeg": (picture(2, (300, 200)).convert("CMYK"), "JPEG", {}),
    "cmyk tiff": (picture(2, (300, 200)).convert("CMYK"), "TIFF", {}),
    "mpo": (picture(2, (300, 200)), "MPO", FRAMES),
    "animated gif": (picture(2, (300, 200)), "GIF", FRAMES),
    "animated webp": (picture(2, (300, 200)), "WEBP", FRAMES),
    "animated png": (picture(2, (300, 200)), "PNG", FRAMES),
    "pages of tiff": (picture(2, (300, 200)), "TIFF", FRAMES),
    "large png": (picture(2, (4000, 2100)), "PNG", {"compress_level": 1}),
    "lzw tiff": (picture(2, (2000, 3000)), "TIFF", {"compression": "tiff_lzw"}),
    "one-bit png": (picture(2, (300, 200)).convert("1"), "PNG", {}),
    "avif": (picture(2, (300, 200)), "AVIF", {}),
    "clear png": (with_hole("RGBA"), "PNG", {}),
    "clear grey png": (with_hole("LA"), "PNG", {}),
    "clear gif": (with_hole("RGBA"), "GIF", {}),
    "clear webp": (with_hole("RGBA"), "WEBP", {}),
    "clear tiff": (with_hole("RGBA"), "TIFF", {}),
}


@pytest.mark.parametrize("name", MADE)
def test_made_files(name, full_size, tmp_path):
    image, kind, options = MADE[name]
    path = tmp_path / "a"
    more = {"save_all": True, "append_images": [picture(9, image.size)]}
    image.save(path, kind, **(more if options is FRAMES else options))
    assert_shows(model_input(full_size, path), upright_srgb(Image.open(path)))


@pytest.mark.parametrize(
    "options",
    [["-depth", "16"], ["-depth", "16", "-colorspace", "Gray"], ["-interlace", "PNG"]],
    ids=" ".join,
)
@pytest.mark.parametrize("kind", ["png", "tiff"])
def test_deep_and_interlaced_files(options, kind, full_size, tmp_path):
    plain, path = (
        write(tmp_path / "a.png", encode(picture(3, (300, 200)), "PNG")),
        tmp_path / f"b.{kind}",
    )
    subprocess.run(["convert", plain, "-blur", "0x1", *options, path], check=True)
    subprocess.run(["convert", path, "-strip", f"png24:{plain}"], check=True)
    assert_shows(model_input(full_size, path), Image.open(plain).convert("RGB"))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_colour_profiles_become_srgb(kind, full_size, tmp_path):
    image, profile = picture(4, (300, 200)), (PROFILES / "ProPhotoRGB.icc").read_bytes()
    path = write(tmp_path / "a", encode(image, kind, icc_profile=profile))
    got = model_input(full_size, path)
    assert_shows(got, upright_srgb(Image.open(path)))
    assert np.abs(got - np.asarray(image.resize((SIDE, SIDE)))).mean() > 10


def test_a_damaged_profile_is_ignored(full_size, tmp_path):
    path = write(tmp_path / "a.jpg", encode(picture(4, (300, 200)), icc_profile=b"junk" * 100))
    assert_shows(model_input(full_size, path), Image.open(path))


@pytest.mark.parametrize("option", ["-arithmetic", "-grayscale", "-progressive"])
def test_other_kinds_of_jpeg(option, full_size, tmp_path):
    plain = write(tmp_path / "a.jpg", encode(picture(5, (700, 500))))
    subprocess.run(["jpegtran", option, "-outfile", tmp_path / "b.jpg", plain], check=True)
    expected = Image.open(plain).convert("L" if option == "-grayscale" else "RGB").convert("RGB")
    assert_shows(model_input(full_size, tmp_path / "b.jpg"), expected)


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_raw_file_shows_its_preview_and_not_its_thumbnail(
    orientation, ndpipe, full_size, tmp_path
):
    preview = picture(7, (480, 360))
    path = write(tmp_path / "a.dng", make_dng(picture(6, (640, 480)), preview, orientation))
    (row,) = ndpipe("label", path).rows
    assert (row["width"], row["height"]) == ((640, 480) if orientation == 1 else (480, 640))
    assert_shows(
        model_input(full_size, path), preview.rotate(0 if orientation == 1 else -90, expand=True)
    )


def test_a_raw_file_with_no_preview_is_developed(full_size, tmp_path):
    scene = picture(6, (640, 480))
    path = write(tmp_path / "a.dng", make_dng(scene, None, 8))
    assert_shows(model_input(full_size, path), scene.rotate(90, expand=True), tolerance=15)


def test_pad_keeps_the_edges_and_crop_does_not(full_size, tmp_path):
    image = picture(8, (800, 400))
    path = write(tmp_path / "a.png", encode(image, "PNG"))
    padded = Image.new("RGB", (800, 800))  # black is this model's mean
    padded.paste(image, (0, 200))
    assert_shows(model_input(full_size, path, "pad"), padded)
    assert_shows(model_input(full_size, path, "crop"), image.crop((200, 0, 600, 400)))


@pytest.mark.parametrize(("progressive", "subsampling"), [(False, 2), (True, 2), (True, 0)])
def test_a_panorama_is_labelled_in_little_memory(
    progressive, subsampling, ndpipe, full_size, tmp_path
):
    small = picture(10, (3000, 400))
    large = small.resize((30000, 4000), Image.Resampling.NEAREST)
    path = write(
        tmp_path / "a.jpg", encode(large, progressive=progressive, subsampling=subsampling)
    )
    (row,) = ndpipe("label", path, "--threads", 1, wrapper=["prlimit", f"--data={200 << 20}"]).rows
    assert (row["width"], row["height"], "warning" in row) == (30000, 4000, False)
    assert_shows(model_input(full_size, path), small)
    assert_shows(model_input(full_size, path, "crop"), small.crop((1300, 0, 1700, 400)))
