# SPDX-License-Identifier: MIT
"""Photos a second from files to labels, beside the peers, on the same cores."""

import os
import statistics
import subprocess
import sys
from pathlib import Path

from .common import Report, label, make_copies, photo_sets, require

PHOTOS, ROUNDS = 400, 3
DATALOADER_TARGETS = {"scenes": 1.3, "camera": 2.0, "samples": 1.3}
PEERS = ("onnxruntime", "openvino", "dataloader")


def pinned(cores: int) -> tuple[str, ...]:
    return ("taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores])))


def run_peer(peer: str, work: Path, folder: Path, cores: int) -> str:
    command = [*pinned(cores), sys.executable, "-m", "bench.peers", peer]
    command += [str(work / "model.onnx"), str(folder), str(cores)]
    done = subprocess.run(command, capture_output=True, text=True)
    require(done.returncode == 0, done.stderr)
    return done.stdout


def time_ours(work: Path, folder: Path, cores: int) -> float:
    done = label(folder, work / "state", wrapper=pinned(cores))
    require(done.stats["computed"] == PHOTOS, done.stats)
    return done.seconds


def run(work: Path, report: Report) -> None:
    cores = min(len(os.sched_getaffinity(0)), 2)
    run_peer("export", work, work, cores)
    for name, photos in photo_sets().items():
        folder = make_copies(photos, PHOTOS, work / name / "photos")
        seconds: dict[str, list[float]] = {
            who: [] for who in ("ndpipe", "ndpipe, one core", *PEERS)
        }
        for _ in range(ROUNDS):
            seconds["ndpipe"].append(time_ours(work, folder, cores))
            for peer in PEERS:
                seconds[peer].append(float(run_peer(peer, work, folder, cores).split()[-1]))
            seconds["ndpipe, one core"].append(time_ours(work, folder, 1))

        rates = {who: PHOTOS / statistics.median(times) for who, times in seconds.items()}
        for who, rate in rates.items():
            spread = f"({PHOTOS / max(seconds[who]):.1f} to {PHOTOS / min(seconds[who]):.1f})"
            report.figure(f"{name}: {who}", rate, "photos/s", spread)
        ours, tuned = rates["ndpipe"], max(rates["onnxruntime"], rates["openvino"])
        report.at_least(f"{name}: against the faster tuned peer", ours / tuned, "x", 0.95)
        report.at_least(
            f"{name}: against the DataLoader",
            ours / rates["dataloader"],
            "x",
            DATALOADER_TARGETS[name],
        )
        if cores == 2:
            report.at_least(
                f"{name}: two cores against one", ours / rates["ndpipe, one core"], "x", 1.8
            )
