# SPDX-License-Identifier: MIT
"""A tuner and three stores in network namespaces, beside shipping the photos to the tuner."""

import os
import shutil
import statistics
import sys
import tarfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .common import BUILD, MODEL, Report, make_copies, photo_sets, require
from .training import EXAMPLES, generate

sys.path.append(str(BUILD.parent / "tests"))
from support.clusters import Cluster
from support.models import write_model
from support.programs import Ndpipe
from support.spreads import deal_unevenly

TIMED_PHOTOS, COUNTED_PHOTOS = 402, 2004
SLOW_LINK, PIPELINED_LINK = 100, 200
LINKS = (None, 100, 10)
METHODS = ("features", "statistics", "gradients")


@dataclass
class Cost:
    seconds: float
    tuner_cpu: float
    stores_cpu: float
    carried: int
    stats: dict[str, Any]

    def __str__(self) -> str:
        cpu = f"CPU {self.tuner_cpu:.1f} s on the tuner, {self.stores_cpu:.1f} s on the stores"
        return f"{cpu}; {self.carried / 1e6:.1f} MB"


def cpu_seconds(host: Any) -> float:
    """Of the watcher and the worker."""
    watcher = host.process.pid
    children = Path(f"/proc/{watcher}/task/{watcher}/children").read_text().split()
    stats = (Path(f"/proc/{pid}/stat").read_text().split() for pid in (watcher, *children))
    return sum(int(fields[13]) + int(fields[14]) for fields in stats) / os.sysconf("SC_CLK_TCK")


def measure(cluster: Any, *arguments: object) -> Cost:
    def read() -> list[float]:
        stores = sum(map(cpu_seconds, cluster.stores))
        carried = sum(cluster.network.traffic("tuner"))
        return [time.perf_counter(), cpu_seconds(cluster["tuner"]), stores, carried]

    before = read()
    stats = cluster.ndpipe(*arguments).stats
    seconds, tuner, stores, carried = np.subtract(read(), before)
    return Cost(seconds, tuner, stores, int(carried), stats)


@contextmanager
def quiet_cluster(folder: Path, model: str = MODEL, stores: int = 3) -> Iterator[Any]:
    options = ("--no-auto-train", "--no-scan", "--no-fanotify")
    cluster = Cluster(folder, model, options, namespaces=True, lease=10).__enter__()
    try:
        cluster.populate(stores)
        yield cluster
    finally:
        with redirect_stdout(None):  # the agents' logs
            cluster.__exit__(*sys.exc_info())


def teach_cold(cluster: Any, photos: list[Path], count: int) -> None:
    """Under a tiny model, and keep each catalog as it then is."""
    tiny = write_model(cluster.folder / "tiny")
    copies = sorted(make_copies(photos, count, cluster.folder / "copies").iterdir())
    for index, copy in enumerate(copies):
        store = cluster.stores[index * len(cluster.stores) // count]
        folder = store.library / f"kind{index % len(photos) % 4}"
        folder.mkdir(exist_ok=True)
        copy.rename(folder / copy.name)
    for store in cluster.stores:
        store.ndpipe("teach", "--folders", store.library, "--model", tiny)
        store.ndpipe("model", "use", MODEL)
        shutil.copytree(store.ndpipe.state, store.folder / "cold")


def measure_cold(cluster: Any, count: int, *arguments: object) -> Cost:
    for store in cluster.stores:
        if store.running():
            store.stop()
        shutil.rmtree(store.ndpipe.state)
        shutil.copytree(store.folder / "cold", store.ndpipe.state)
    cost = measure(cluster.start(), *arguments)
    require(cost.stats.get("examples", cost.stats["computed"]) == count, cost.stats)
    return cost


def run(work: Path, report: Report) -> None:
    *_, photos = photo_sets().values()
    with quiet_cluster(work) as cluster:
        teach_cold(cluster, photos, TIMED_PHOTOS)

        def timed(name: str, *arguments: object) -> float:
            cost = measure_cold(cluster, TIMED_PHOTOS, *arguments)
            report.figure(name, cost.seconds, "s", str(cost))
            return cost.seconds

        for link in (SLOW_LINK, None):
            cluster.network.throttle("tuner", link)
            speed = f"at {link} Mbit/s" if link else "unthrottled"
            for command, target in ((("train", "--force"), 2.64), (("relabel",), 1.39)):
                name = f"{command[0]} {speed}"
                ours = timed(f"{name}, on the stores", *command, "--method", "features")
                ratio = timed(f"{name}, central", *command, "--method", "central") / ours
                if link:
                    report.at_least(f"{name}, beside central", ratio, "x", target)
                else:
                    report.figure(f"{name}, beside central", ratio, "x")
                if link and command[0] == "train":
                    timed(f"{name}, in one slice", *command, "--method", "features", "--slices", 1)


def run_bytes(work: Path, report: Report) -> None:
    *_, photos = photo_sets().values()
    with quiet_cluster(work) as cluster:
        teach_cold(cluster, photos, COUNTED_PHOTOS)
        each = {}
        for method in ("features", "central"):
            cost = measure_cold(cluster, COUNTED_PHOTOS, "train", "--force", "--method", method)
            each[method] = cost.carried / COUNTED_PHOTOS / 1000
    report.at_most(f"features, for each of {COUNTED_PHOTOS:,} photos", each["features"], "KB", 4.6)
    report.figure("central, for each", each["central"], "KB")
    report.at_least("central over features", each["central"] / each["features"], "x", 400)


def compare_plans(
    work: Path, report: Report, rows: NDArray[np.float32], labels: NDArray[np.str_]
) -> None:
    """Central is never chosen, and these catalogs have no photos to ship."""
    name = f"{len(rows):,} examples"
    with quiet_cluster(work) as cluster:
        deal_unevenly(cluster.stores, rows, labels)
        cluster.start()
        for link in LINKS:
            cluster.network.throttle("tuner", link)
            speed = f"at {link} Mbit/s" if link else "unthrottled"
            predicted = {row["method"]: row["seconds"] for row in cluster.ndpipe("plan").rows}
            chosen = cluster.ndpipe("train", "--force").stats["method"]
            runs: dict[str, list[float]] = {method: [] for method in METHODS}
            for method in METHODS * 3:
                if not runs[method] or runs[method][0] < 2 * min(r[0] for r in runs.values() if r):
                    cost = measure(cluster, "train", "--force", "--method", method)
                    runs[method].append(cost.seconds)
            seconds = {method: statistics.median(times) for method, times in runs.items()}
            for method in METHODS:
                note = f"predicted {predicted[method]:.2f} s"
                report.figure(f"{name} {speed}, {method}", seconds[method], "s", note)
            ratio = seconds[chosen] / min(seconds.values())
            report.at_most(f"{name} {speed}, {chosen} over the best", ratio, "x", 1.1)


def run_pipelining(work: Path, report: Report) -> None:
    """Where the link and the tuner's sums take about as long, with the features already there."""
    features, classes = generate()
    with quiet_cluster(work) as cluster:
        deal_unevenly(cluster.stores, features[:EXAMPLES], classes[:EXAMPLES].astype(str))
        cluster.start().network.throttle("tuner", PIPELINED_LINK)
        command = ("train", "--force", "--method", "features")
        ways = {"pipelined": (), "in one slice": ("--slices", 1)}
        runs = [{how: measure(cluster, *command, *ways[how]) for how in ways} for _ in range(3)]
    for how in ways:
        median = statistics.median(run[how].seconds for run in runs)
        report.figure(f"{EXAMPLES:,} examples at {PIPELINED_LINK} Mbit/s, {how}", median, "s")


def run_planner(work: Path, report: Report) -> None:
    data = os.environ.get("NDPIPE_TEST_DATA")
    if not data:
        print("  NDPIPE_TEST_DATA is not set: there are no labelled photos to plan for")
        return
    with tarfile.open(Path(data) / "cifar100.tar.gz") as archive:
        archive.extractall(work)
    for folder in (Path(data) / "flowers/train", work / "cifar100/train"):
        ndpipe = Ndpipe(work / f"{folder.parent.name}-state", MODEL)
        ndpipe("label", folder)
        features = ndpipe.features()
        labels = np.array([Path(path).parent.name for path in features])
        place = work / f"{folder.parent.name}-cluster"
        compare_plans(place, report, np.array(list(features.values())), labels)
