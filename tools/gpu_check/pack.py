# SPDX-License-Identifier: MIT
"""Pack the programs, the libraries that they need, real models and real photos."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from bench.common import BUILD, SAMPLES
from PIL import Image
from safetensors.numpy import load_file

LIMIT = 55e6
# Each with the largest integer that a weight is rounded to, so that the bundle is small enough.
MODELS = {"resnet50": ("timm/resnet50.a1_in1k", 47), "dinov2-small": ("facebook/dinov2-small", 23)}
# The other machine's own must be used, since its driver and cuDNN were built against those.
ITS_OWN = re.compile(r"lib(c|m|dl|rt|pthread|resolv|stdc\+\+|gcc_s)\.so")


def copy_libraries(program: Path, folder: Path) -> None:
    folder.mkdir()
    listing = subprocess.check_output(["ldd", program], text=True)
    for name, path in re.findall(r"(\S+) => (/\S+)", listing):
        if not ITS_OWN.match(name):
            shutil.copy(path, folder / name)


def copy_model(name: str, levels: int, folder: Path) -> None:
    """Each row of a filter becomes bytes and a scale, which models.py multiplies out again."""
    command = [str(BUILD / "bin/ndpipe"), "model", "pull", name, "--format", "jsonl"]
    source = Path(json.loads(subprocess.check_output(command))["folder"])
    folder.mkdir(parents=True)
    for path in source.glob("*config.json"):
        shutil.copy(path, folder)
    tensors: dict[str, Any] = {}
    for key, values in load_file(source / "model.safetensors").items():
        tensors[key] = values
        if values.ndim > 1 and values.size > 10_000:
            rows = values.reshape(-1, values.shape[-1] if values.ndim == 3 else values[0].size)
            scales = np.abs(rows).max(axis=1, keepdims=True).clip(1e-12) / levels
            tensors[key] = np.rint(rows / scales).astype(np.int8).reshape(values.shape)
            tensors[f"{key}.scales"] = scales
    np.savez(folder / "rounded.npz", **tensors)


def copy_photos(folder: Path) -> None:
    folder.mkdir()
    for path in SAMPLES.iterdir():
        photo = Image.open(path)
        photo.thumbnail((1280, 1280))
        photo.save(folder / path.name, quality=88)


def main() -> int:
    folder, archive = BUILD / "gpu-check", BUILD / "gpu-check.tar.xz"
    if not (BUILD / "libexec/ndpipe/ndpipe-cuda.so").exists():
        print("the CUDA plug-in was not built: it needs nvcc and cuDNN 9", file=sys.stderr)
        return 1
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "bin").mkdir(parents=True)
    shutil.copy(BUILD / "bin/ndpipe", folder / "bin")
    shutil.copytree(BUILD / "libexec", folder / "libexec")
    (folder / "libexec/ndpipe/ndpipe-decode").unlink()  # libvips would not fit
    copy_libraries(BUILD / "bin/ndpipe", folder / "lib")
    listing = subprocess.check_output(["ldd", BUILD / "libexec/ndpipe/ndpipe-cuda.so"], text=True)
    for name, path in re.findall(r"(libnvjpeg\S+) => (/\S+)", listing):
        shutil.copy(path, folder / "libexec/ndpipe" / name)
    subprocess.run(["strip", "-g", folder / "bin/ndpipe"], check=True)
    for name, (model, levels) in MODELS.items():
        copy_model(model, levels, folder / "models" / name)
    copy_photos(folder / "photos")
    shutil.copy("/usr/share/doc/mate-backgrounds/copyright", folder / "photos-copyright")
    for name in ("check.py", "models.py", "peer.py"):
        shutil.copy(Path(__file__).with_name(name), folder)
    compress = "xz --x86 --lzma2=preset=3 -T0"  # the first filter saves a twentieth of the code
    subprocess.run(["tar", "-I", compress, "-cf", archive, folder.name], cwd=BUILD, check=True)
    size = archive.stat().st_size
    print(f"{archive}: {size / 1e6:.1f} MB. On the machine with the card, run:")
    print("  tar -xf gpu-check.tar.xz && python3 gpu-check/check.py")
    return int(size > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
