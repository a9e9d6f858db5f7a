# SPDX-License-Identifier: MIT
"""Pack the programs, the libraries that they need, a real model and real photos."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from bench.common import BUILD, SAMPLES
from safetensors.numpy import load_file, save_file

LIMIT = 60e6
MODEL = "timm/resnet18.a1_in1k"
# The other machine's own must be used, since its driver and cuDNN were built against those.
ITS_OWN = re.compile(r"lib(c|m|dl|rt|pthread|resolv|stdc\+\+|gcc_s)\.so")


def copy_libraries(program: Path, folder: Path) -> None:
    folder.mkdir()
    listing = subprocess.check_output(["ldd", program], text=True)
    for name, path in re.findall(r"(\S+) => (/\S+)", listing):
        if not ITS_OWN.match(name):
            shutil.copy(path, folder / name)


def copy_model(folder: Path) -> None:
    """In fp16, to fit."""
    command = [str(BUILD / "bin/ndpipe"), "model", "pull", MODEL, "--format", "jsonl"]
    source = Path(json.loads(subprocess.check_output(command))["folder"])
    folder.mkdir(parents=True)
    shutil.copy(source / "config.json", folder)
    tensors = load_file(source / "model.safetensors")
    halved = {name: x.astype(np.float16) for name, x in tensors.items() if x.dtype == np.float32}
    save_file(halved, folder / "model.safetensors")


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
    copy_model(folder / "models/resnet18")
    shutil.copytree(SAMPLES, folder / "photos")
    shutil.copy("/usr/share/doc/mate-backgrounds/copyright", folder / "photos-copyright")
    for name in ("check.py", "seeded.py", "peer.py"):
        shutil.copy(Path(__file__).with_name(name), folder)
    subprocess.run(["tar", "-I", "xz -3 -T0", "-cf", archive, folder.name], cwd=BUILD, check=True)
    size = archive.stat().st_size
    print(f"{archive}: {size / 1e6:.1f} MB. On the machine with the card, run:")
    print("  tar -xf gpu-check.tar.xz && python3 gpu-check/check.py")
    return int(size > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
