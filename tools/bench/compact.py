# SPDX-License-Identifier: MIT
"""Compact copies beside their originals, and beside ordinary small JPEGs."""

import csv
import json
import math
import os
import shutil
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .common import BUILD, MODEL, Report, ndpipe, require

SEARCHED = 128
ORDINARY = [(256, "4:4:4"), (256, "4:2:0"), (299, "4:2:0")]
QUICK_MODEL, QUICK_TIME = MODEL, "0.44"
SEEDS = range(3)


def find_data() -> Path | None:
    if data := os.environ.get("NDPIPE_TEST_DATA"):
        return Path(data).resolve()
    print("  skipped: it needs the photos of NDPIPE_TEST_DATA")
    return None


def design(state: Path, folder: Path, report: Report, *options: str) -> None:
    run = ndpipe(state, "compact", "design", str(folder), "--model", MODEL, *options)
    chosen: Any = run.stats["design"]
    note = f"{chosen['side']} pixels, {chosen['chroma']}, into an input of {chosen['input']}"
    note += f"; agreement {chosen['agreement']:.3f}"
    report.figure(f"{folder.name}: the search", run.seconds, "s", note)


@dataclass
class Labelled:
    """By the photos' names."""

    features: Any
    classes: Any
    mean_bytes: float

    @classmethod
    def of(cls, state: Path, folder: Path, *options: str) -> "Labelled":
        run = ndpipe(state, "label", str(folder), *options)
        require(run.stats["computed"] == run.stats["photos"], run.stats)
        file = state.with_suffix(".npy")
        export = ndpipe(state, "export", "--features", str(file), *options)
        rows = [json.loads(line) for line in export.output.splitlines()]
        within = [index for index, row in enumerate(rows) if Path(row["path"]).parent == folder]
        features = np.load(file)[within]
        return cls(
            features / np.linalg.norm(features, axis=1, keepdims=True),
            np.array([rows[index]["labels"][0]["index"] for index in within]),
            run.stats["bytes_read"] / run.stats["photos"],
        )

    def loss(self, other: "Labelled") -> float:
        return 1 - float((self.features * other.features).sum(1).mean())

    def describe(self, exact: "Labelled") -> str:
        same = (self.classes == exact.classes).mean()
        return f"agreement {1 - self.loss(exact):.4f}, the same best class {same:.1%}"


def label_ordinary(work: Path, folder: Path, side: int, sampling: str, quality: int) -> Labelled:
    """By Pillow, with Huffman tables fitted to each file."""
    small = work / "ordinary"
    shutil.rmtree(small, ignore_errors=True)
    (small / "photos").mkdir(parents=True)
    for path in folder.iterdir():
        image = Image.open(path).resize((side, side), Image.Resampling.BICUBIC)
        image.save(
            small / "photos" / path.name, quality=quality, subsampling=sampling, optimize=True
        )
    return Labelled.of(small / "state", small / "photos")


def match_ordinary(
    work: Path, folder: Path, kind: tuple[int, str], exact: Labelled, ours: Labelled
) -> tuple[float, str]:
    """Its bytes at our agreement, between the qualities on either side of that."""
    tried: dict[int, Labelled] = {}
    quality, wanted = 92, ours.loss(exact)
    while 0 < quality <= 100:
        tried[quality] = label_ordinary(work, folder, *kind, quality)
        better = [x for x in tried if tried[x].loss(exact) <= wanted]
        worse = [x for x in tried if x not in better]
        if better and worse:
            high, low = tried[min(better)], tried[max(worse)]
            share = math.log(wanted / low.loss(exact)) / math.log(
                high.loss(exact) / low.loss(exact)
            )
            size = low.mean_bytes * (high.mean_bytes / low.mean_bytes) ** share
            return size, f"quality {max(worse)} to {min(better)}; there {high.describe(exact)}"
        quality += -4 if better else 4
    return math.inf, "no quality reaches it"


def measure_scenes(work: Path, data: Path, report: Report) -> None:
    seen, unseen, state = work / "scenes", work / "unseen", work / "scenes-state"
    for index, photo in enumerate(sorted((data / "scenes").glob("*.jpg"))):
        folder = seen if index < SEARCHED else unseen
        folder.mkdir(exist_ok=True)
        shutil.copy(photo, folder)
    design(state, seen, report)
    ndpipe(state, "compact", "build", str(seen), str(unseen))
    exact, ours = (
        [Labelled.of(state, folder, "--copies", choice) for folder in (seen, unseen)]
        for choice in ("never", "always")
    )

    with (data / "scenes.csv").open() as file:
        truth = {Path(row["file"]).name: int(row["class_index"]) for row in csv.DictReader(file)}
    right = np.array([truth[name] for name in sorted(truth)])
    before, after = (
        100 * (np.concatenate([x.classes for x in all]) == right).mean() for all in (exact, ours)
    )
    report.at_most(f"top-1 lost: {before:.2f}% to {after:.2f}%", before - after, "points", 1)

    report.figure(
        "a copy of an unseen photo", ours[1].mean_bytes / 1e3, "KB", ours[1].describe(exact[1])
    )
    least = math.inf
    for kind in ORDINARY:
        size, note = match_ordinary(work, unseen, kind, exact[1], ours[1])
        report.figure(f"  ordinary, {kind[0]} pixels, {kind[1]}", size / 1e3, "KB", note)
        least = min(least, size)
    report.at_least(
        "fewer bytes than the best of those", 100 * (1 - ours[1].mean_bytes / least), "%", 25
    )


def measure_camera(work: Path, data: Path, report: Report) -> None:
    state = work / "camera-state"
    design(state, data / "camera", report)
    built = ndpipe(state, "compact", "build", str(data / "camera")).stats
    name = f"camera: {built['bytes_written'] / built['photos'] / 1e3:.1f} KB a copy"
    report.at_most(name, 100 * built["bytes_written"] / built["bytes_read"], "%", 1)
    lines = subprocess.check_output([BUILD / "tests/inputs", state], text=True).splitlines()
    original, copy = np.array([line.split() for line in lines], float).mean(0)
    require(math.isfinite(original + copy), lines)
    report.at_least(f"  to the input: {original:.1f} ms, and {copy:.2f}", original / copy, "x", 10)


def run(work: Path, report: Report) -> None:
    if data := find_data():
        measure_camera(work, data, report)
        measure_scenes(work, data, report)


def run_quick(work: Path, report: Report) -> None:
    if not (data := find_data()):
        return
    flowers, built = data / "flowers", work / "built"
    design(built, flowers / "train", report, "--model", QUICK_MODEL, "--time", QUICK_TIME)
    report.figure(
        "building the copies", ndpipe(built, "compact", "build", str(flowers)).seconds, "s"
    )
    rates: dict[str, list[float]] = {"never": [], "auto": []}
    for _ in range(3):
        for choice, all in rates.items():
            shutil.rmtree(work / choice, ignore_errors=True)
            run = ndpipe(
                shutil.copytree(built, work / choice), "label", str(flowers), "--copies", choice
            )
            require(run.stats["computed"] == run.stats["photos"], run.stats)
            require(bool(run.stats["copies_read"]) == (choice == "auto"), run.stats)
            all.append(run.stats["photos"] / run.seconds)
    slow, quick = map(statistics.median, rates.values())
    report.at_least(f"photos a second: {slow:.0f}, and {quick:.0f}", quick / slow, "x", 2)

    right: dict[str, list[float]] = {choice: [] for choice in rates}
    for choice, all in right.items():
        ndpipe(work / choice, "teach", "--folders", str(flowers / "train"))
        for seed in SEEDS:
            ndpipe(work / choice, "train", "--seed", str(seed), "--force")
            exam = ndpipe(work / choice, "eval", str(flowers / "test"))
            all.append(100 * json.loads(exam.output)["accuracy"])
    before, after = map(statistics.mean, right.values())
    report.at_most(f"accuracy lost: {before:.2f}% to {after:.2f}%", before - after, "points", 1)
