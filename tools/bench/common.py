# SPDX-License-Identifier: MIT
"""Making libraries to measure on, running ndpipe, and holding figures against targets."""

import json
import os
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"
MODEL = "microsoft/resnet-50"
SAMPLES = Path("/usr/share/backgrounds/mate/nature")


@dataclass
class Report:
    met: int = 0
    missed: int = 0

    def figure(self, name: str, value: float, unit: str, note: str = "") -> None:
        print(f"  {name:<58} {value:>9.2f} {unit:<9} {note}".rstrip(), flush=True)

    def at_least(self, name: str, value: float, unit: str, target: float) -> None:
        self._judge(name, value, unit, value >= target, f"at least {target:g}")

    def at_most(self, name: str, value: float, unit: str, target: float) -> None:
        self._judge(name, value, unit, value <= target, f"at most {target:g}")

    def _judge(self, name: str, value: float, unit: str, good: bool, target: str) -> None:
        self.met += good
        self.missed += not good
        self.figure(name, value, unit, f"{'ok' if good else 'MISSED'}: {target}")


def photo_sets() -> dict[str, list[Path]]:
    data = os.environ.get("NDPIPE_TEST_DATA")
    if not data:
        print("  NDPIPE_TEST_DATA is not set: measuring on the sample photos")
        return {"samples": sorted(SAMPLES.glob("*.jpg"))}
    return {name: sorted((Path(data) / name).glob("*.jpg")) for name in ("scenes", "camera")}


def make_copies(photos: list[Path], count: int, folder: Path) -> Path:
    """Copies whose bytes all differ, so that none can be reused for another."""
    folder.mkdir(parents=True)
    for index in range(count):
        original = photos[index % len(photos)].read_bytes()
        (folder / f"{index:06}.jpg").write_bytes(original + index.to_bytes(4))
    os.sync()
    return folder


@dataclass
class Run:
    seconds: float
    peak_megabytes: float
    stats: dict[str, int]
    output: str


def ndpipe(state: Path, *arguments: str, wrapper: tuple[str, ...] = ()) -> Run:
    """Time the whole process, from before it starts until it has exited."""
    stats, peak, output = (state.with_suffix(suffix) for suffix in (".json", ".peak", ".out"))
    # GNU time, because a child of this process would start out with this process's peak.
    command = [*wrapper, "/usr/bin/time", "-q", "-f", "%M", "-o", str(peak)]
    command += [str(BUILD / "bin/ndpipe"), *arguments, "--state", str(state), "--device", "cpu"]
    command += ["--format", "jsonl", "--stats", str(stats)]
    with output.open("w") as file:
        start = time.perf_counter()
        done = subprocess.run(command, stdout=file, stderr=subprocess.PIPE, text=True)
        seconds = time.perf_counter() - start
    if done.returncode not in (0, 3):
        raise RuntimeError(done.stderr)
    megabytes = int(peak.read_text()) * 1024 / 1e6
    return Run(seconds, megabytes, json.loads(stats.read_text()), output.read_text())


def label(
    path: Path, state: Path, *options: str, fresh: bool = True, wrapper: tuple[str, ...] = ()
) -> Run:
    if fresh:
        shutil.rmtree(state, ignore_errors=True)
    return ndpipe(state, "label", str(path), "--model", MODEL, *options, wrapper=wrapper)


def require(condition: bool, what: object) -> None:
    if not condition:
        raise RuntimeError(f"the run did not do what is being measured: {what}")
