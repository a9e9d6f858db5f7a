# SPDX-License-Identifier: MIT
"""The time and memory of scanning a large library that the catalog already knows."""

import io
import os
import random
import shutil
import statistics
from pathlib import Path

from PIL import Image

from .common import Report, label, require

# Running a million photos through the network would take hours and measure nothing new.
DISTINCT = 500


def make_library(folder: Path, count: int, per_folder: int) -> None:
    picture = io.BytesIO()
    Image.linear_gradient("L").resize((16, 16)).save(picture, "JPEG")
    names = random.Random(0)
    for index in range(count):
        album = folder / f"album-{index // per_folder:04}"
        if index % per_folder == 0:
            album.mkdir(parents=True)
        content = picture.getvalue() + (index % DISTINCT).to_bytes(2)
        (album / f"IMG_{names.getrandbits(64):016x}.jpg").write_bytes(content)
    os.sync()


def measure(work: Path, count: int, per_folder: int) -> dict[str, float]:
    make_library(work / "photos", count, per_folder)
    first = label(work / "photos", work / "state")
    again = [label(work / "photos", work / "state", fresh=False) for _ in range(3)]
    shutil.rmtree(work / "photos")
    for done in again:
        require(done.stats["reused"] == count and done.stats["bytes_read"] == 0, done.stats)
    return {
        "first scan's time": first.seconds,
        "first scan's memory": first.peak_megabytes,
        "rescan's time": statistics.median(done.seconds for done in again),
        "rescan's memory": max(done.peak_megabytes for done in again),
    }


def run(work: Path, report: Report) -> None:
    for layout, per_folder in (("albums of 1,000", 1000), ("one folder", 10**9)):
        small, large = (measure(work, count, per_folder) for count in (10**5, 10**6))
        report.at_most(
            f"{layout}: rescan of 100,000, reading none", small["rescan's time"], "s", 10
        )
        for what in small:
            unit, target = ("s", 12) if "time" in what else ("MB", 1.1)
            name = f"{layout}: {what}, {small[what]:.1f} to {large[what]:.1f} {unit}"
            report.at_most(name, large[what] / small[what], "x", target)
