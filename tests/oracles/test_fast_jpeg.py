"""Our own JPEG decoder for 1/8 scale, beside libjpeg-turbo."""

import re
import subprocess

import pytest
from PIL import Image
from support.pictures import (
    SIDE,
    assert_shows,
    cjpeg,
    encode,
    exif,
    grainy,
    model_input,
    picture,
    upright_srgb,
    write,
)
from support.programs import BUILD

SAME, DECLINED = ["0"] * 4, ["declined"] * 4
SAMPLINGS = ["-sample 1x1", "-sample 2x1", "-sample 1x2", "-sample 2x2", "-grayscale"]
SAMPLINGS += ["-grayscale -sample 2x2"]
CODINGS = ["-quality 90", "-quality 100", "-quality 30 -optimize", "-restart 1", "-restart 5B"]
LARGE = (8 * SIDE + 5, 16 * SIDE + 3)


def compare(*paths, how="compare"):
    """For each file, the difference in the whole picture and in three parts of it."""
    command = [BUILD / "tests/fast_jpeg", how, *paths]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return [line.split() for line in done.stdout.splitlines()]


def compare_made(folder, *contents):
    return compare(*(write(folder / f"{i}.jpg", content) for i, content in enumerate(contents)))


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("kind", ["-baseline", "-progressive"])
def test_the_pixels_are_libjpegs(kind, sampling, tmp_path):
    images = [grainy(0, size) for size in ((1, 1), (16, 16), (17, 130), (201, 7), (407, 297))]
    images.append(picture(1, (600, 440)))
    files = [cjpeg(image, f"{kind} {sampling} {coding}") for image in images for coding in CODINGS]
    assert compare_made(tmp_path, *files) == [SAME] * len(files)


def test_an_unusual_order_of_scans(tmp_path):
    script = "0: 0 0 0 2; 1 2: 0 0 0 1; 2: 1 9 0 3; 2: 10 63 0 3; 1: 1 63 0 0; 2: 1 63 3 2;"
    script += "0: 0 0 2 1; 0: 1 63 0 0; 2: 1 63 2 1; 2: 1 2 1 0; 2: 3 63 1 0; 0 1 2: 0 0 1 0;"
    scans = write(tmp_path / "scans", script.encode())
    files = [cjpeg(grainy(2, (200, 104)), f"-scans {scans} {coding}") for coding in CODINGS]
    assert compare_made(tmp_path, *files) == [SAME] * len(files)


def test_real_photos(data, tmp_path):
    photos = sorted((data / "camera").glob("*.jpg"))
    for photo in photos[::3]:
        photos.append(tmp_path / photo.name)
        subprocess.run(["jpegtran", "-progressive", "-outfile", photos[-1], photo], check=True)
    assert photos and compare(*photos) == [SAME] * len(photos)


def test_unusual_files_are_left_to_libjpeg(tmp_path):
    image = grainy(3, (120, 90))
    separate = write(tmp_path / "separate", b"0; 1; 2;")
    unfinished = write(tmp_path / "unfinished", b"0 1 2: 0 0 0 0; 0: 1 5 0 0;")
    options = ["-arithmetic", "-rgb", "-sample 4x1", "-sample 2x2,1x2,1x2"]
    options += [f"-scans {separate}", f"-scans {unfinished}"]
    files = [encode(image.convert("CMYK")), *(cjpeg(image, option) for option in options)]
    assert compare_made(tmp_path, *files) == [DECLINED] * len(files)


def test_damaged_files_are_left_to_libjpeg(tmp_path):
    image = grainy(4, (320, 240))
    plain, restarts = cjpeg(image, ""), cjpeg(image, "-restart 1")
    start = plain.index(b"\xff\xda") + 14
    files = [
        plain[: start + 50],
        plain[: start + 50] + b"\xff\xd9",
        plain[: start + 50] + b"\xff\0" * 8 + plain[start + 50 :],
        restarts.replace(b"\xff\xd1", b"\xff\xd2", 1),
        re.sub(b"(?s).{9}\xff\xd4", b"\xff\xd4", restarts, count=1),
        cjpeg(image, "-progressive")[:-40],
    ]
    results = compare_made(tmp_path, *files)
    assert [whole for whole, *_ in results] == ["declined"] * len(files)


@pytest.mark.parametrize("kind", ["-baseline", "-progressive"])
def test_it_stops_at_the_deadline(kind, tmp_path):
    assert compare(write(tmp_path / "a.jpg", cjpeg(picture(), kind)), how="late") == [DECLINED]


@pytest.mark.parametrize("options", ["", "-restart 1", "-progressive"])
def test_a_cut_below_the_crop_gets_its_warning(options, ndpipe, tmp_path):
    whole = cjpeg(picture(5, LARGE), options)
    files = {"whole": whole, "unmarked": whole[:-2], "trailer": whole + bytes(9000)}
    files |= {"cut": whole[: len(whole) * 19 // 20], "nearly": whole[:-12]}
    for name, content in files.items():
        write(tmp_path / "photos" / name, content)
    rows = ndpipe("label", tmp_path / "photos", "--fit", "crop").by_name
    assert {name for name in files if "warning" in rows[name]} == {"cut", "nearly"}


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_crop_follows_the_orientation(orientation, full_size, tmp_path):
    options = {"exif": exif(orientation), "restart_marker_blocks": 7 * (orientation % 2)}
    path = write(tmp_path / "a.jpg", encode(picture(6, LARGE), **options))
    upright = upright_srgb(Image.open(path))
    left, top = ((side - min(LARGE)) // 2 for side in upright.size)
    middle = upright.crop((left, top, left + min(LARGE), top + min(LARGE)))
    assert_shows(model_input(full_size, path, "crop"), middle)
    assert_shows(model_input(full_size, path), upright)
