# SPDX-License-Identifier: MIT
"""ResNet-18's last stage on CIFAR-100: beside PyTorch, with fewer bytes, and as planned."""

import json
import os
import shutil
import statistics
import tarfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from .cluster import measure, quiet_cluster
from .common import Report, ndpipe, require

RESNET = "timm/resnet18.a1_in1k"
SEEDS = range(3)
RECIPE = ("--split", "layer4", "--epochs", "2", "--force")
LINKS = (None, 100, 10)
PLANNED = ("--split", "auto", "--epochs", 1, "--batch", 128)

Figures = dict[str, list[float]]


def unpack(work: Path) -> Path | None:
    data = os.environ.get("NDPIPE_TEST_DATA")
    if not data:
        print("  NDPIPE_TEST_DATA is not set: there are no labelled photos to train on")
        return None
    with tarfile.open(Path(data) / "cifar100.tar.gz") as archive:
        archive.extractall(work)
    return work / "cifar100"


def deal(photos: list[Path], stores: list[Any]) -> None:
    """In turn, so that each store has some of every class."""
    for index, photo in enumerate(photos):
        folder = stores[index % len(stores)].library / "taught" / photo.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        photo.rename(folder / photo.name)


class Peer:
    """PyTorch. It runs the front once, and is handed our warm start for nothing."""

    def __init__(self, taught: list[Path], tests: list[Path]) -> None:
        from support import recipes

        self.recipes, self.tests = recipes, tests
        model = self.load()
        start = time.perf_counter()
        front = recipes.divide(model, "layer4")[0]
        self.activations = recipes.run_front(model, front, taught + tests)
        self.front_seconds = time.perf_counter() - start

    @staticmethod
    def load() -> Any:
        import timm
        import torch

        model: Any = timm.create_model(f"hf-hub:{RESNET}", pretrained=True).eval()
        return model.to(memory_format=torch.channels_last)

    def train(self, start: Any, stats: dict[str, Any]) -> tuple[float, float, float]:
        """Its accuracy, the seconds of the steps, and those from the files to the tests' labels."""
        rest = self.recipes.divide(self.load(), "layer4")[1]
        began = time.perf_counter()
        rate, steps = stats["learning_rate"], stats["steps"]
        head = self.recipes.fine_tune(rest, self.activations, start, "adamw", rate, steps)
        stepping = time.perf_counter() - began
        best = self.recipes.predict(rest, head, self.activations, self.tests).argmax(1)
        classes = sorted({path.parent.name for path in self.tests})
        hits = [classes[i] == path.parent.name for i, path in zip(best, self.tests, strict=True)]
        return statistics.mean(hits), stepping, self.front_seconds + time.perf_counter() - began


def race(state: Path, folders: list[Path], tests: Path, report: Report) -> Figures:
    def accuracy() -> float:
        return float(json.loads(ndpipe(state, "eval", str(tests)).output)["accuracy"])

    teaching = sum(
        ndpipe(state, "teach", "--folders", str(folder), "--model", RESNET).seconds
        for folder in folders
    )
    peer = Peer([x for folder in folders for x in folder.glob("*/*")], sorted(tests.glob("*/*")))
    right: Figures = defaultdict(list)
    seconds: Figures = defaultdict(list)
    for seed in SEEDS:
        deep = ndpipe(state, "train", *RECIPE, "--seed", str(seed))
        labelling = ndpipe(state, "label", str(tests)).seconds
        right["layer4"].append(accuracy())
        ndpipe(state, "train", "--force", "--seed", str(seed))
        right["the head alone"].append(accuracy())
        share, stepping, whole = peer.train(peer.recipes.Start.read(state), deep.stats)
        right["layer4 in PyTorch"].append(share)
        seconds["ours"].append(deep.stats["stepping_seconds"])
        seconds["PyTorch"].append(stepping)
        if not seed:
            report.figure("teach, which also fits the warm start's features", teaching, "s")
            report.figure("from the files to the tests' labels: PyTorch", whole, "s")
            ours = deep.seconds + labelling
            report.at_least(f"  train and label, {ours:.0f} s", whole / ours, "x", 1)
            report.figure("  the same with teach", whole / (ours + teaching), "x")
    warm = {name: statistics.mean(times[1:]) for name, times in seconds.items()}
    report.figure("the steps, on cached activations: PyTorch", warm["PyTorch"], "s")
    report.at_least(f"  ours, {warm['ours']:.0f} s", warm["PyTorch"] / warm["ours"], "x", 1)
    return right


def economise(cluster: Any, tests: Path, right: Figures, report: Report) -> None:
    def train(*options: object) -> dict[str, Any]:
        cost = measure(cluster, "train", *RECIPE, *options)
        return cost.stats | {"carried": cost.carried}

    def compare(name: str, field: str, plain: dict[str, Any], target: int, *options: str) -> None:
        for seed in SEEDS:
            small = train(*options, "--seed", seed)
            right[name].append(cluster["a"].ndpipe("eval", tests).rows[0]["accuracy"])
            if not seed:
                note = f"{small[field]:,} bytes, and not {plain[field]:,}"
                report.at_least(f"{name}: {note}", plain[field] / small[field], "x", target)
                report.figure("  the whole job, at the interface", small["carried"] / 1e6, "MB")

    features, gradients = ("--method", "features"), ("--method", "gradients", "--compress")
    fp16 = train(*features, "--epochs", 1)
    report.figure("fp16: the whole job, at the interface", fp16["carried"] / 1e6, "MB")
    compare("bottleneck", "activation_bytes", fp16, 8, *features, "--activations", "bottleneck")
    plain = train(*gradients, "none", "--steps", 1)
    compare("PowerSGD", "gradient_bytes", plain, 100, *gradients, "powersgd")


def run(work: Path, report: Report) -> None:
    if not (cifar := unpack(work)):
        return
    with quiet_cluster(work / "cluster", RESNET, 2) as cluster:
        deal(sorted(cifar.glob("train/*/*")), cluster.stores)
        tests = (cifar / "test").rename(cluster["a"].library / "tests")
        right = race(work / "state", [x.library / "taught" for x in cluster.stores], tests, report)
        # Each store starts from a copy, to save running the front again.
        for store, other in zip(cluster.stores, cluster.stores[::-1], strict=True):
            shutil.copytree(work / "state", store.ndpipe.state)
            store.ndpipe("forget", other.library)
        economise(cluster.start(), tests, right, report)

    points = {name: 100 * statistics.mean(shares) for name, shares in right.items()}
    for name, shares in right.items():
        report.figure(f"right: {name}", points[name], "%", " ".join(f"{x:.2%}" for x in shares))
    ours = points["layer4"]
    report.at_least("layer4 above the head alone", ours - points["the head alone"], "points", 0.01)
    report.at_most("layer4 from PyTorch", abs(ours - points["layer4 in PyTorch"]), "points", 1)
    for name in ("bottleneck", "PowerSGD"):
        report.at_most(f"{name} below layer4", ours - points[name], "points", 1)


def try_plans(cluster: Any, link: int | None, carried: dict[str, int], report: Report) -> None:
    """One whose bytes alone would take twice the best time is not run."""
    speed = f"at {link} Mbit/s" if link else "unthrottled"
    cluster.network.throttle("tuner", link)
    rows = sorted(cluster.ndpipe("plan", *PLANNED).rows, key=lambda row: not row["chosen"])
    times: Figures = defaultdict(list)
    for turn in range(3):
        for row in rows:
            name = f"{row['method']} from {row['split']}"
            best = min((min(all) for all in times.values() if all), default=1e9)
            least = carried.get(name, 0) / 2 * 8e-6 / link if link else 0
            if min(times[name], default=least) > (1.3 if turn else 2) * best:
                continue
            options = ("--split", row["split"], "--method", row["method"], "--force")
            cost = measure(cluster, "train", *PLANNED, *options)
            require(not cost.stats["computed"], cost.stats)
            times[name].append(cost.seconds)
            carried[name] = cost.carried
    seconds = {name: statistics.median(all) for name, all in times.items() if all}
    for row, name in zip(rows, times, strict=True):
        note = f"predicted {row['seconds']:.1f} s, {row['bytes'] / 1e6:.0f} MB"
        note += f"; {carried[name] / 1e6:.0f} MB" + ("" if name in seconds else ", so not run")
        report.figure(f"{speed}, {name}", seconds.get(name, float("nan")), "s", note)
    chosen = next(iter(seconds))
    ratio = seconds[chosen] / min(seconds.values())
    report.at_most(f"{speed}, the choice over the best", ratio, "x", 1.1)


def run_planner(work: Path, report: Report) -> None:
    if not (cifar := unpack(work)):
        return
    with quiet_cluster(work / "cluster", RESNET) as cluster:
        deal(sorted(cifar.glob("test/*/*"))[::2], cluster.stores)
        for store in cluster.stores:
            store.ndpipe("teach", "--folders", store.library / "taught", "--model", RESNET)
        cluster.start()
        for split in ("layer3.1", "layer4.0", "layer4.1"):  # to have them cached
            cluster.ndpipe("train", "--split", split, "--steps", 1, "--no-publish")
        carried: dict[str, int] = {}
        for link in LINKS:
            try_plans(cluster, link, carried, report)
