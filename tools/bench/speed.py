# SPDX-License-Identifier: MIT
"""Photos a second from files to labels, beside the peers, on the same cores."""

import csv
import json
import os
import shutil
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .chart import bar_chart
from .common import BUILD, MODEL, Report, Run, label, make_copies, ndpipe, photo_sets, require

ROUNDS = 3
CORES = min(len(os.sched_getaffinity(0)), 2)
PEERS = ("onnxruntime", "openvino")
HOPELESS = 1.15  # a peer that takes so much longer than the other is timed only once
MEMORY_LIMIT, INT8_POINTS = 700, 1.5
DATALOADER_TARGETS = {"scenes": 1.3, "camera": 2.0, "samples": 1.3}

Rates = dict[str, float]


def pinned(cores: int) -> tuple[str, ...]:
    return ("taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores])))


def run_peer(*words: object) -> Any:
    command = [*pinned(CORES), sys.executable, "-m", "bench.peers", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    require(done.returncode == 0, done.stderr)
    return json.loads(done.stdout.splitlines()[-1]) if words[0] in (*PEERS, "dataloader") else None


def core_peak(precision: str) -> float:
    """Operations a second; NaN where there is no loop to measure it with."""
    peaks = subprocess.check_output([BUILD / "tests/peak"], text=True).split() or ["nan"] * 2
    return float(peaks[precision == "int8"]) * 1e9


def best_classes(done: Run) -> list[int]:
    return [json.loads(line)["labels"][0]["index"] for line in done.output.splitlines()]


def scenes_accuracy(best: list[int]) -> float:
    """In points, for copies that go round the photos in order of name."""
    with (Path(os.environ["NDPIPE_TEST_DATA"]) / "scenes.csv").open() as file:
        truth = sorted((row["file"], int(row["class_index"])) for row in csv.DictReader(file))
    return 100 * statistics.mean(x == truth[i % len(truth)][1] for i, x in enumerate(best))


@dataclass
class Row:
    name: str
    model: str
    precision: str
    targets: dict[str, float]
    photos: int = 400

    def prepare(self, work: Path) -> float:
        """Export the model for the peers. Returns its operations for one photo, done directly."""
        facts = ndpipe(work / "state", "model", "inspect", self.model).output
        (work / "inspect.json").write_text(facts)
        run_peer("export", work, self.model)
        return float(json.loads(facts)["operations"])

    def calibrate(self, work: Path, photos: list[Path], report: Report) -> None:
        """Beforehand, as the peers do. The catalog is left with the calibration and no photo."""
        sample = make_copies(photos[:128], len(photos[:128]), work / "sample")
        done = label(sample, work / "empty", "--precision", "int8")
        ndpipe(work / "empty", "forget", str(sample))
        report.figure("calibrating", done.seconds, "s", str(done.stats["int8"]))
        report.at_most("peak memory while calibrating", done.peak_megabytes, "MB", MEMORY_LIMIT)
        run_peer("quantise", work, sample)

    def time_ours(self, work: Path, folder: Path) -> Run:
        shutil.rmtree(work / "state", ignore_errors=True)
        if self.precision == "int8":
            shutil.copytree(work / "empty", work / "state")
        options = ("--model", self.model, "--precision", self.precision)
        done = ndpipe(work / "state", "label", str(folder), *options, wrapper=pinned(CORES))
        require(done.stats["computed"] == self.photos, done.stats)
        return done

    def race(self, work: Path, name: str, folder: Path, report: Report) -> Rates:
        times: dict[str, list[float]] = {who: [] for who in ("ndpipe", *PEERS)}
        best = {}
        for turn in range(ROUNDS):
            done = self.time_ours(work, folder)
            times["ndpipe"].append(done.seconds)
            best["ndpipe"] = best_classes(done)
            for peer in PEERS:
                if not turn or times[peer][0] < HOPELESS * min(times[p][0] for p in PEERS):
                    outcome = run_peer(peer, work, self.precision, folder, CORES)
                    times[peer].append(outcome["seconds"])
                    best[peer] = outcome["best"]
        report.at_most(f"{name}: peak memory", done.peak_megabytes, "MB", MEMORY_LIMIT)
        for who in times if name == "scenes" else ():
            report.figure(f"{name}: {who}'s accuracy", scenes_accuracy(best[who]), "%")
        if name == "scenes" and self.precision == "int8":
            exact = best_classes(label(Path(os.environ["NDPIPE_TEST_DATA"]) / name, work / "exact"))
            lost = scenes_accuracy(exact) - scenes_accuracy(best["ndpipe"])
            report.at_most(f"{name}: accuracy lost beside fp32", lost, "points", INT8_POINTS)
        return {who: self.photos / statistics.median(each) for who, each in times.items()}

    def measure(self, work: Path, report: Report) -> dict[str, Rates]:
        print(f"  {self.model} in {self.precision}", flush=True)
        operations, peak, sets, all_rates = (
            self.prepare(work),
            core_peak(self.precision),
            photo_sets(),
            {},
        )
        report.figure("one core's peak", peak / 1e9, "Gop/s")
        if self.precision == "int8":
            self.calibrate(work, next(iter(sets.values())), report)
        for name, photos in sets.items():
            rates = self.race(work, name, make_copies(photos, self.photos, work / name), report)
            shutil.rmtree(work / name)
            for who, rate in rates.items():
                share = f"{rate * operations / (CORES * peak):.0%} of the peak"
                report.figure(f"{name}: {who}", rate, "photos/s", share)
            ratio = rates["ndpipe"] / max(rates[peer] for peer in PEERS)
            report.at_least(f"{name}: over the faster peer", ratio, "x", self.targets.get(name, 1))
            all_rates[f"{self.name}, {name}"] = rates
        return all_rates

    def run(self, work: Path, report: Report) -> None:
        self.measure(work, report)


# The quick ones get more photos, so that every run takes some seconds.
ROWS = (
    Row("resnet50", MODEL, "fp32", {"scenes": 1.3, "camera": 1.4}),
    Row("resnet18", "timm/resnet18.a1_in1k", "fp32", {"scenes": 1.7, "camera": 1.8}, 800),
    Row("vit", "google/vit-base-patch16-224", "fp32", {"scenes": 1.15, "camera": 1.15}),
    Row("int8", MODEL, "int8", {"scenes": 1.05, "camera": 1.3}, 800),
)


def run(work: Path, report: Report) -> None:
    rates: dict[str, Rates] = {}
    for row in ROWS:
        (work / row.name).mkdir()
        rates |= row.measure(work / row.name, report)
    (BUILD / "speed.svg").write_text(bar_chart("Photos a second, from files to labels", rates))


def run_scaling(work: Path, report: Report) -> None:
    """Beside one core, and beside PyTorch's usual recipe."""
    for name, photos in photo_sets().items():
        folder = make_copies(photos, 400, work / name / "photos")
        ours, one = (label(folder, work / "state", wrapper=pinned(n)).seconds for n in (CORES, 1))
        usual = run_peer("dataloader", work, "fp32", folder, CORES)["seconds"]
        report.at_least(f"{name}: over the DataLoader", usual / ours, "x", DATALOADER_TARGETS[name])
        if CORES == 2:
            report.at_least(f"{name}: two cores over one", one / ours, "x", 1.8)
