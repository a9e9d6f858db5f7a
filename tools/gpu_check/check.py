# SPDX-License-Identifier: MIT
"""Check NDPipe's CUDA path against its CPU path, and time it beside PyTorch.

Each step runs in a process of its own under a time limit, and the rest go on if it fails.
"""

import argparse
import importlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

HERE = Path(__file__).resolve().parent
LEAST_COSINE = 0.999


@dataclass
class Comparison:
    least_cosine: float
    strays: int  # photos whose nearest CPU result is another photo's

    @property
    def good(self) -> bool:
        return self.least_cosine >= LEAST_COSINE and not self.strays

    def __str__(self) -> str:
        return f"least cosine {self.least_cosine:.5f}, {self.strays} nearer to another photo"


def compare(got: Any, expected: Any) -> Comparison:
    """Row i of `got` is a copy of photo i modulo the number in `expected`."""
    got, expected = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (got, expected))
    cosines, own = got @ expected.T, np.arange(len(got)) % len(expected)
    least = float(cosines[np.arange(len(got)), own].min())
    return Comparison(least, int((cosines.argmax(axis=1) != own).sum()))


class Check:
    """The steps. They share models and photos through the folder `work`."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.work, self.failed = options, Path(options.work), False

    def judge(self, good: bool, text: str) -> None:
        print(f"{'ok    ' if good else 'FAILED'}  {text}", flush=True)
        self.failed |= not good

    def ndpipe(self, *words: object, wrapper: tuple[str, ...] = (), **options: Any) -> Any:
        """The toolkit may be elsewhere than where this was built; PyTorch brings one too."""
        wheels = [folder for path in sys.path for folder in Path(path).glob("nvidia/*/lib")]
        folders = [HERE / "lib", HERE / "libexec/ndpipe", os.environ.get("LD_LIBRARY_PATH")]
        folders += [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "lib64", *wheels]
        settings = [f"LD_LIBRARY_PATH={':'.join(map(str, filter(None, folders)))}"]
        settings += [f"XDG_CACHE_HOME={self.work}/cache", f"NDPIPE_STATE={self.work}/state"]
        command = ["env", *settings, *wrapper, HERE / "bin/ndpipe", *words, "--format", "jsonl"]
        return subprocess.run(list(map(str, command)), text=True, **options)

    def model(self, name: str) -> Path:
        folder = self.work / "models" / name
        if not folder.exists():
            importlib.import_module("models").write_model(name, HERE, folder)
        return folder

    def label(self, photos: Path, model: str, device: str, *wrapper: str) -> Any:
        shutil.rmtree(self.work / "state", ignore_errors=True)
        stats = self.work / "stats.json"
        options = ["--model", self.model(model), "--device", device, "--stats", stats]
        with open(self.work / "rows.jsonl", "w") as rows:
            self.ndpipe("label", photos, *options, wrapper=wrapper, stdout=rows, check=True)
        return json.loads(stats.read_text())

    def features(self) -> Any:
        file = self.work / "features.npy"
        self.ndpipe("export", "--features", file, stdout=subprocess.DEVNULL, check=True)
        return np.load(file)

    def make_photos(self, name: str, write: Callable[[Any, int, Path], None]) -> Path:
        folder = self.work / name
        if not folder.exists():
            folder.mkdir()
            samples = sorted((HERE / "photos").iterdir())[: 2 if self.options.rehearse else None]
            for index, path in enumerate(samples):
                write(Image.open(path).convert("RGB"), index, folder / path.name)
        return folder

    def check_model(self, name: str) -> None:
        words = ("doctor", "--device", "cuda", "--model", self.model(name))
        rows = list(
            map(json.loads, self.ndpipe(*words, stdout=subprocess.PIPE).stdout.splitlines())
        )
        if self.options.layers:
            print(*(row["detail"] for row in rows if row["test"] == "gpu layer"), sep="\n")
        (row,) = (row for row in rows if row["test"] == "gpu")
        self.judge(row["result"] == "ok", f"{name}, layer by layer: {row['detail']}")
        if row["result"] == "failed":
            return
        photos = self.make_photos("mixed", write_mixed)
        self.label(photos, name, "cpu")
        expected = self.features()
        stats = self.label(photos, name, "cuda")
        comparison = compare(self.features(), expected)
        self.judge(
            comparison.good
            and stats["gpu_computed"] == stats["photos"] <= stats["gpu_decoded"] + 1,
            f"{name}, from files: {comparison}; of {stats['photos']} photos the device decoded "
            f"{stats['gpu_decoded']} and computed {stats['gpu_computed']}",
        )

    def sanitize(self) -> None:
        """Only our own kernels are instrumented: the libraries' would take many minutes."""
        if self.options.rehearse:
            print("        compute-sanitizer is not run, since it needs a card")
            return
        wrapper = ["compute-sanitizer", "--error-exitcode=9", "--report-api-errors=no"]
        wrapper += ["--log-file", "/dev/stderr", "--kernel-name", "kernel_substring=cuda_call"]
        for name in ("resnet50", "dinov2-small"):
            self.label(self.make_photos("mixed", write_mixed), name, "cuda", *wrapper)
            self.judge(True, f"compute-sanitizer finds nothing with {name}")

    def timed_label(self, photos: Path) -> tuple[Any, float]:
        """The statistics, and the percentage of the labelling time in which the card was busy."""
        if self.options.rehearse:
            return self.label(photos, "resnet50", "cuda"), 0
        query = ["nvidia-smi", "-i", "0", "--query-gpu=utilization.gpu", "-lms", "100"]
        query += ["--format=csv,noheader,nounits"]
        with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as monitor:
            try:
                stats = self.label(photos, "resnet50", "cuda")
            finally:
                monitor.terminate()
            samples = [int(x) for x in monitor.communicate()[0].split() if x.isdigit()]
        return stats, statistics.mean(samples[-int(stats["labelling_seconds"] * 10) :] or [0])

    def race(self, name: str, originals: Path, count: int, batch: int, ratio: int) -> None:
        """Start-up is left out on both sides, and neither finds the files in the page cache."""
        rehearsal, folder = self.options.rehearse, self.work / "timed"
        self.label(originals, "resnet50", "cpu")
        expected = self.features()
        paths = copy_photos(originals, 4 if rehearsal else count, folder)
        evict(paths)
        stats, busy = self.timed_label(folder)
        # Full batches from several threads at once take other paths than a few photos do.
        comparison = compare(self.features(), expected)
        self.judge(
            comparison.good and stats["gpu_computed"] == len(paths),
            f"{name} photos: {comparison}; of {len(paths)} the device decoded "
            f"{stats['gpu_decoded']} and computed {stats['gpu_computed']}",
        )
        evict(paths)
        weights = importlib.import_module("models").real_weights(HERE / "models/resnet50")
        peer = importlib.import_module("peer").photos_per_second
        if rehearsal:
            self.judge(peer(weights, paths, 1, "cpu", 1) > 0, f"{name} photos: the peer runs")
            return
        ours = stats["gpu_computed"] / stats["labelling_seconds"]
        theirs = peer(weights, paths, batch, "cuda", 4)
        self.judge(
            ours >= ratio * theirs,
            f"{name} photos on {stats['card']}: {ours:.0f} photos/s after "
            f"{stats['seconds'] - stats['labelling_seconds']:.1f} s to start, PyTorch "
            f"{theirs:.0f}: {ours / theirs:.2f}x (at least {ratio} passes), {busy:.0f}% busy, "
            f"{stats.get('gpu_joules_per_photo', float('nan')):.3f} J a photo",
        )

    def race_small(self) -> None:
        originals = self.options.small or self.make_photos("small", write_small)
        self.race("small", originals, count=50_000, batch=256, ratio=2)

    def race_camera(self) -> None:
        originals = self.options.camera or self.make_photos("camera", write_camera)
        self.race("camera", originals, count=4_000, batch=32, ratio=3)


def write_mixed(photo: Any, index: int, path: Path) -> None:
    """Of every orientation and sampling, with one that is grey and one that is progressive."""
    exif = Image.Exif()
    exif[0x0112] = 1 + index % 8
    photo = ImageOps.fit(photo, (401 + index, 333)).convert("L" if index == 9 else "RGB")
    photo.save(path, exif=exif, quality=92, subsampling=index % 3, progressive=index == 10)


def write_small(photo: Any, index: int, path: Path) -> None:
    ImageOps.fit(photo, (500, 375)).save(path, quality=90)


def write_camera(photo: Any, index: int, path: Path) -> None:
    """With a sensor's noise, which is most of a camera file's 2 to 3 MB."""
    pixels = np.asarray(ImageOps.fit(photo, (4032, 3024)), np.int16)
    noise = np.random.default_rng(index).integers(-4, 5, (3024, 4032, 1), np.int16)
    Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(path, quality=92)


def copy_photos(source: Path, count: int, folder: Path) -> list[Path]:
    """Each with different bytes, so that none is reused."""
    originals = [path.read_bytes() for path in sorted(source.iterdir())]
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    paths = [folder / f"{index:06}.jpg" for index in range(count)]
    for index, path in enumerate(paths):
        path.write_bytes(originals[index % len(originals)] + index.to_bytes(4, "big"))
    return paths


def evict(paths: list[Path]) -> None:
    subprocess.run(["sync", "--file-system", paths[0]], check=True)
    for path in paths:
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


# Each with its limit in seconds.
STEPS: dict[str, tuple[Callable[[Check], None], int]] = {
    "resnet50": (lambda check: check.check_model("resnet50"), 60),
    "dinov2": (lambda check: check.check_model("dinov2-small"), 60),
    "vit": (lambda check: check.check_model("seeded-vit-base"), 60),
    "resnext": (lambda check: check.check_model("seeded-resnext50"), 60),
    "small": (Check.race_small, 120),
    "camera": (Check.race_camera, 120),
    "sanitizer": (Check.sanitize, 120),
}


def run_steps(options: argparse.Namespace, work: str) -> int:
    failed = []
    for name in options.steps or STEPS:
        start, limit = time.monotonic(), STEPS[name][1] * (20 if options.rehearse else 1)
        command = ["timeout", "--kill-after=5", str(limit), sys.executable, *sys.argv]
        code = subprocess.run([*command, "--work", work, "--step", name]).returncode
        outcome = {0: "passed", 124: "ran out of time"}.get(code, "failed")
        print(f"{name} {outcome} after {time.monotonic() - start:.0f} s", flush=True)
        failed += [name] if code else []
    print(f"{len(failed)} failed", *failed)
    return int(bool(failed))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("steps", nargs="*", help=f"some of: {', '.join(STEPS)} (default: all)")
    add("--small", type=Path, metavar="DIR", help="time copies of these JPEGs, all different")
    add("--camera", type=Path, metavar="DIR", help="likewise, for camera originals")
    add("--folder", default=HERE, metavar="DIR", help="where to write up to 12 GB of copies")
    add("--layers", action="store_true", help="print each layer's routine and time")
    add("--rehearse", action="store_true", help="brief steps on NDPIPE_GPU_PLUGIN, with no speeds")
    add("--work", help=argparse.SUPPRESS)
    add("--step", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.steps) - set(STEPS):
        parser.error(f"there is no step named {', '.join(unknown)}")
    if options.step:
        check = Check(options)
        STEPS[options.step][0](check)
        return int(check.failed)
    if options.rehearse:
        print("This is a rehearsal: nothing below is a result from a GPU.", flush=True)
    with tempfile.TemporaryDirectory(dir=options.folder) as work:
        return run_steps(options, work)


if __name__ == "__main__":
    sys.exit(main())
