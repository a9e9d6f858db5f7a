# SPDX-License-Identifier: MIT
"""Fine-tuning in PyTorch over a link: through offload(), and by pulling the originals."""

import json
import math
import os
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from support.agents import wait_for
from support.networks import Network

from .common import BUILD, Report, ndpipe, require
from .compact import SEEDS, find_data
from .deep import RESNET

TOKEN = "a-token-for-this-benchmark-alone"
LINK, EPOCHS = 100, 3
SITUATIONS = [(None, 0), (100, 0), (10, 0), (None, 7)]  # Mbit/s, and rivals for the store's core

Client = Callable[..., dict[str, Any]]


@contextmanager
def running(command: Sequence[object], **options: Any) -> Iterator[Any]:
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def on(core: int | None) -> list[str]:
    return [] if core is None else ["taskset", "-c", str(sorted(os.sched_getaffinity(0))[core])]


@contextmanager
def store(work: Path, data: Path, core: int | None = None) -> Iterator[Any]:
    """The network of an agent that holds the flowers, with their labels."""
    library, log = shutil.copytree(data / "flowers", work / "flowers"), work / "log"
    for part in ("train", "test"):
        ndpipe(work / "state", "teach", "--folders", str(library / part), "--model", RESNET)
    (work / "token").write_text(TOKEN)
    with closing(Network()) as network, log.open("w") as file:
        host = network.add("store")
        command = [*host.prefix, *on(core), BUILD / "bin/ndpiped", "--state", work / "state"]
        command += ["--library", library, "--http", f"{host.address}:7434", "--device", "cpu"]
        command += ["--token-file", work / "token", "--no-module", "--no-auto-train", "--no-scan"]
        with running(command, stderr=file):
            wait_for(lambda: "watching through" in log.read_text())
            yield network


@contextmanager
def client(work: Path, network: Any, core: int | None = None) -> Iterator[Client]:
    """Each job finds the store's cache empty."""
    here = Path(__file__).parent
    env = os.environ | {"PYTHONPATH": str(here.parent / "python"), "NDPIPE_TOKEN": TOKEN}
    command = [*network.hub.prefix, *on(core), sys.executable, "-P", here / "client.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with running(command, env=env | {"HF_HUB_OFFLINE": "1"}, **pipes) as process:

        def ask(**job: object) -> dict[str, Any]:
            ndpipe(work / "state", "gc")
            job["url"] = f"http://{network.hosts['store'].address}:7434"
            print(json.dumps(job), file=process.stdin, flush=True)
            answer = process.stdout.readline()
            require(bool(answer), job)
            return dict(json.loads(answer))

        yield ask


def run(work: Path, report: Report) -> None:
    if not (data := find_data()):
        return
    runs: dict[bool, list[dict[str, Any]]] = {False: [], True: []}
    with store(work, data) as network:
        network.throttle("store", LINK)
        for seed in SEEDS:
            for offloads, all in runs.items():
                with client(work, network) as ask:
                    all.append(ask(seed=seed, epochs=EPOCHS, offloads=offloads, examines=True))
    report.figure("PyTorch's floor", runs[True][0]["floor"], "MB")
    print("  the store sends:", ", ".join(run["cut"] for run in runs[True]))
    for field, unit, target in (("megabytes", "MB above it", 60), ("seconds", "s", 30)):
        pulled, ours = (statistics.median(run[field] for run in all) for all in runs.values())
        name = f"saved, of {pulled:.0f} {unit} by pulling: {ours:.0f} are left"
        report.at_least(name, 100 * (1 - ours / pulled), "%", target)
    pulled, ours = (100 * statistics.mean(run["accuracy"] for run in all) for all in runs.values())
    report.at_most(f"accuracy: {pulled:.2f}% and {ours:.2f}%", abs(pulled - ours), "points", 1)


def try_cuts(
    ask: Client, photo_bytes: dict[str, float], link: int | None, name: str, report: Report
) -> None:
    """One whose bytes alone would take longer than the best is not run; near ones run thrice."""
    job = {"seed": 0, "epochs": 1, "offloads": True, "every": 3}
    plan = ask(**job, plans_only=True)
    times: dict[str, list[float]] = defaultdict(list)
    for turn in range(3):
        for cut in sorted(plan["forecasts"], key=lambda cut: cut != plan["cut"]):
            best = min((min(all) for all in times.values() if all), default=1e9)
            least = plan["photos"] * photo_bytes[cut] * 8e-6 / link if link else 0
            if min(times[cut], default=least) <= (1.15 if turn else 1) * best:
                times[cut].append(ask(**job, cut=cut)["training"])
    seconds = {cut: statistics.median(all) for cut, all in times.items() if all}
    for cut, taken in seconds.items():
        report.figure(f"{name}, {cut}", taken, "s", f"predicted {plan['forecasts'][cut][0]:.1f} s")
    ratio = seconds[plan["cut"]] / min(seconds.values())
    report.at_most(f"{name}: {plan['cut']} over the best", ratio, "x", 1.1)


def run_costs(work: Path, report: Report) -> None:
    """The store has one core, and the client the other."""
    if not (data := find_data()):
        return
    with store(work, data, 0) as network, client(work, network, -1) as ask:
        blocks = json.loads(ndpipe(work / "state", "model", "inspect").output)["blocks"]
        sizes = {x["block"]: 2.0 * math.prod(map(int, x["output"].split("x"))) for x in blocks}
        sizes |= {"originals": 0, "pixels": 224 * 224 * 3}
        ask(seed=0, epochs=1, offloads=True, every=3, cut="originals")  # to warm PyTorch up
        for link, rivals in SITUATIONS:
            network.throttle("store", link)
            name = "a busy store" if rivals else f"at {link} Mbit/s" if link else "unthrottled"
            with ExitStack() as stack:
                for _ in range(rivals):
                    stack.enter_context(running([*on(0), "sha256sum", "/dev/zero"]))
                try_cuts(ask, sizes, link, name, report)
