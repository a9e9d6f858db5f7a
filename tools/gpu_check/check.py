# SPDX-License-Identifier: MIT
"""Check NDPipe's CUDA path against its CPU path, and time it beside PyTorch.

With --rehearse it takes every step briefly, on whatever NDPIPE_GPU_PLUGIN names, and reports no
speed: that tests this script on a machine with no card.
"""

import importlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

HERE = Path(__file__).resolve().parent
REHEARSAL = "--rehearse" in sys.argv
START = time.monotonic()
failures: list[str] = []


def judge(good: bool, text: str) -> None:
    print(
        f"{time.monotonic() - START:4.0f} s  {'ok    ' if good else 'FAILED'}  {text}", flush=True
    )
    if not good:
        failures.append(text)


def ndpipe(work: Path, *words: object, wrapper: tuple[str, ...] = ()) -> Any:
    """The toolkit may be elsewhere than on the machine that built this; PyTorch brings one too."""
    wheels = [folder for path in sys.path for folder in Path(path).glob("nvidia/*/lib")]
    folders = [HERE / "lib", HERE / "libexec/ndpipe", os.environ.get("LD_LIBRARY_PATH")]
    folders += [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "lib64", *wheels]
    settings = [f"LD_LIBRARY_PATH={':'.join(map(str, filter(None, folders)))}"]
    settings += [f"XDG_CACHE_HOME={work}/cache", f"NDPIPE_STATE={work}/state"]
    command = ["env", *settings, *wrapper, HERE / "bin/ndpipe", *words, "--format", "jsonl"]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True)


def label(work: Path, photos: Path, model: Path, device: str, *wrapper: str) -> Any:
    shutil.rmtree(work / "state", ignore_errors=True)
    options = ["--model", model, "--device", device, "--stats", work / "stats.json"]
    done = ndpipe(work, "label", photos, *options, wrapper=wrapper)
    if done.returncode:
        raise RuntimeError(f"label failed on {device}: {done.stderr}{done.stdout[-3000:]}")
    return json.loads((work / "stats.json").read_text())


def features(work: Path) -> Any:
    ndpipe(work, "export", "--features", work / "features.npy").check_returncode()
    values = np.load(work / "features.npy")
    return values / np.linalg.norm(values, axis=1, keepdims=True)


def make_photos(work: Path) -> None:
    """Small ones of every orientation and sampling, and one of each size to time."""
    for name in ("mixed", "small", "large"):
        (work / name).mkdir()
    for index, path in enumerate(sorted((HERE / "photos").iterdir())[: 2 if REHEARSAL else None]):
        photo, exif = Image.open(path).convert("RGB"), Image.Exif()
        exif[0x0112] = 1 + index % 8
        mixed = ImageOps.fit(photo, (401 + index, 333)).convert("L" if index == 9 else "RGB")
        options: dict[str, Any] = {
            "quality": 92,
            "subsampling": index % 3,
            "progressive": index == 10,
        }
        mixed.save(work / "mixed" / path.name, exif=exif, **options)
        ImageOps.fit(photo, (500, 375)).save(work / "small" / path.name, quality=90)
        ImageOps.fit(photo, (4032, 3024)).save(work / "large" / path.name, quality=92)


def check_model(work: Path, model: Path) -> None:
    done = ndpipe(work, "doctor", "--device", "cuda", "--model", model)
    rows = [row for row in map(json.loads, done.stdout.splitlines()) if row["test"] == "gpu"]
    row = rows[0] if rows else {"result": "failed", "detail": done.stderr}
    judge(row["result"] == "ok", f"{model.name}, layer by layer: {row['detail']}")
    if row["result"] == "failed":
        return
    label(work, work / "mixed", model, "cpu")
    expected = features(work)
    stats = label(work, work / "mixed", model, "cuda")
    cosine = (features(work) * expected).sum(axis=1).min()
    whole = stats["gpu_computed"] == stats["photos"] <= stats["gpu_decoded"] + 1
    judge(
        cosine >= 0.999 and whole,
        f"{model.name}, from files: least cosine {cosine:.5f}; of {stats['photos']} photos the "
        f"device decoded {stats['gpu_decoded']} and computed {stats['gpu_computed']}",
    )


def sanitize(work: Path, model: Path) -> None:
    """Only our own kernels are instrumented: the libraries' would take many minutes."""
    if REHEARSAL:
        print("        compute-sanitizer is not run, since it needs a card")
        return
    sanitizer = ("timeout", "100", "compute-sanitizer", "--error-exitcode=9")
    wrapper = (*sanitizer, "--report-api-errors=no", "--kernel-name", "kernel_substring=cuda_call")
    try:
        label(work, work / "mixed", model, "cuda", *wrapper)
        judge(True, f"compute-sanitizer finds nothing with {model.name}")
    except RuntimeError as problem:
        found = "Invalid" in str(problem) or "Misaligned" in str(problem)
        outcome = "finds errors" if found else "did not run to the end"
        judge(False, f"compute-sanitizer {outcome} with {model.name}: {problem}")


def copy_photos(source: Path, count: int, folder: Path) -> list[Path]:
    """Each with different bytes, so that none is reused."""
    originals = [path.read_bytes() for path in sorted(source.iterdir())]
    folder.mkdir()
    for index in range(count):
        content = originals[index % len(originals)] + index.to_bytes(4, "big")
        (folder / f"{index:06}.jpg").write_bytes(content)
    return sorted(folder.iterdir())


def check_copies(work: Path, name: str, count: int) -> None:
    """Full batches from several threads at once take other paths than a few photos do."""
    got = features(work)
    label(work, work / name, work / "models/resnet50", "cpu")
    expected = features(work)
    cosine = (got * expected[np.arange(count) % len(expected)]).sum(axis=1).min()
    # The CPU shrinks a large JPEG while decoding it, so there the pixels differ.
    least = 0.999 if name == "small" else 0.98
    judge(cosine >= least, f"{name} photos: least cosine {cosine:.5f} over {count} copies")


def race(work: Path, name: str, count: int, batch: int) -> None:
    """Start-up is left out on both sides."""
    peer, model = importlib.import_module("peer"), work / "models/resnet50"
    paths = copy_photos(work / name, 4 if REHEARSAL else count, work / "timed")
    if REHEARSAL:
        stats = label(work, work / "timed", model, "cuda")
        check_copies(work, name, len(paths))
        ran = peer.photos_per_second(paths, 1, "cpu", 1) > 0
        judge(ran and stats["gpu_computed"] == len(paths), f"{name} photos: both sides run")
        shutil.rmtree(work / "timed")
        return
    query = [
        "nvidia-smi",
        "-i",
        "0",
        "--query-gpu=utilization.gpu",
        "--format=csv,noheader,nounits",
    ]
    with subprocess.Popen([*query, "-lms", "100"], stdout=subprocess.PIPE, text=True) as monitor:
        try:
            stats = label(work, work / "timed", model, "cuda")
        finally:
            monitor.terminate()
        samples = [int(x) for x in monitor.communicate()[0].split() if x.isdigit()]
    start_up = stats["seconds"] - stats["labelling_seconds"]
    busy = statistics.mean(samples[int(start_up * 10) : int(stats["seconds"] * 10)] or [0])
    ours = stats["gpu_computed"] / stats["labelling_seconds"]
    check_copies(work, name, len(paths))
    theirs = peer.photos_per_second(paths, batch, "cuda", 8)
    judge(
        ours >= 2 * theirs and busy > 90,
        f"{name} photos on {stats['card']}: {ours:.0f} photos/s after {start_up:.1f} s to start, "
        f"PyTorch {theirs:.0f}: {ours / theirs:.2f}x (target 2), {busy:.0f}% busy (target 90), "
        f"{stats.get('joules_per_photo', float('nan')):.3f} J a photo",
    )
    shutil.rmtree(work / "timed")


def main() -> int:
    if REHEARSAL:
        print("This is a rehearsal: nothing below is a result from a GPU.")
    with tempfile.TemporaryDirectory(dir=HERE) as name:
        work = Path(name)
        make_photos(work)
        importlib.import_module("seeded").write_models(work / "models")
        for model in (HERE / "models/resnet18", *sorted((work / "models").iterdir())):
            check_model(work, model)
        for model in (HERE / "models/resnet18", work / "models/dinov2-small"):
            sanitize(work, model)
        if not any("resnet50" in failure for failure in failures):
            race(work, "small", 50_000, 256)
            race(work, "large", 2_000, 32)
    print(f"{len(failures)} failed")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
