# SPDX-License-Identifier: MIT
"""Decoding large JPEGs on one core, beside libjpeg-turbo at 1/8 scale."""

import subprocess
from pathlib import Path

from .common import BUILD, Report, photo_sets, require

TARGET = 2


def drive(command: str, photos: list[Path]) -> list[list[str]]:
    output = subprocess.check_output([BUILD / "tests/fast_jpeg", command, *photos], text=True)
    return [line.split() for line in output.splitlines()]


def measure(photos: list[Path]) -> list[list[float]]:
    """Milliseconds for each photo: libjpeg-turbo's, ours for all of it, and ours for a crop."""
    differences = drive("compare", photos)
    require(all(set(line) == {"0"} for line in differences), differences)
    return [[float(word) for word in line] for line in drive("time", photos)]


def summarise(name: str, times: list[list[float]], report: Report) -> None:
    theirs, whole, cropped = (sum(column) / len(times) for column in zip(*times, strict=True))
    report.figure(f"{name}: libjpeg-turbo, decoding alone", theirs, "ms")
    for what, ours in (("whole", whole), ("cropped", cropped)):
        report.at_least(f"{name}: {what} and resized, {ours:.1f} ms", theirs / ours, "x", TARGET)


def run(work: Path, report: Report) -> None:
    photos = photo_sets().get("camera")
    if not photos:
        print("  skipped: it needs the large photos of NDPIPE_TEST_DATA")
        return
    times = measure(photos)
    for photo, (theirs, whole, cropped) in zip(photos, times, strict=True):
        note = f"{theirs:.1f} ms to {whole:.1f}; cropped, {cropped:.1f} ({theirs / cropped:.2f} x)"
        report.figure(photo.stem, theirs / whole, "x", note)
    summarise("camera", times, report)

    copies = [work / photo.name for photo in photos]
    for photo, copy in zip(photos, copies, strict=True):
        command = ["jpegtran", "-copy", "all", "-progressive", "-outfile", str(copy), str(photo)]
        subprocess.run(command, check=True)
    summarise("made progressive", measure(copies), report)
