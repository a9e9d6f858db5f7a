# SPDX-License-Identifier: MIT
"""How soon input past each limit is refused, with memory capped."""

import io
import json
import struct
import subprocess
import time
import zlib
from pathlib import Path

from PIL import Image

from .common import BUILD, MODEL, SAMPLES, Report, require

CAP = ("prlimit", f"--data={512 << 20}")


def jpeg_claiming(width: int, height: int, progressive: bool) -> bytes:
    out = io.BytesIO()
    Image.new("RGB", (16, 16)).save(out, "JPEG", progressive=progressive, subsampling=0)
    return out.getvalue().replace(b"\x08\0\x10\0\x10", struct.pack(">BHH", 8, height, width), 1)


def png_claiming(width: int, height: int, interlaced: bool) -> bytes:
    out = io.BytesIO()
    Image.new("RGB", (16, 16)).save(out, "PNG")
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, interlaced)
    return out.getvalue()[:12] + header + zlib.crc32(header).to_bytes(4) + out.getvalue()[33:]


def write(path: Path, content: bytes, size: int = 0) -> str:
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        file.write(content)
        file.truncate(max(size, len(content)))
    return str(path)


def model_case(
    folder: Path, config: dict[str, object], weights: bytes = b"", size: int = 0
) -> list[str]:
    write(folder / "config.json", json.dumps(config).encode(), size)
    write(folder / "preprocessor_config.json", b"{}")
    write(folder / "model.safetensors", weights)
    return [str(SAMPLES), "--model", str(folder)]


def endless_resnet(blocks: int) -> bytes:
    """The cheapest graph that has seven nodes a block: every tensor is the same single number."""
    shapes = {"conv1.weight": [1, 3, 1, 1]}
    norms = ["bn1"]
    for name in (f"layer1.{block}.{{}}{layer}" for block in range(blocks) for layer in (1, 2)):
        shapes[name.format("conv") + ".weight"] = [1, 1, 1, 1]
        norms.append(name.format("bn"))
    for part in ("weight", "bias", "running_mean", "running_var"):
        shapes |= {f"{norm}.{part}": [1] for norm in norms}
    entries = {
        name: {"dtype": "F32", "shape": shape, "data_offsets": [0, 4 * max(shape)]}
        for name, shape in shapes.items()
    }
    header = json.dumps(entries).encode()
    return len(header).to_bytes(8, "little") + header + bytes(12)


def run(work: Path, report: Report) -> None:
    resnet: dict[str, object] = {"architecture": "resnet18", "input_size": [3, 32, 32]}
    cases = {
        "file size": [write(work / "large.jpg", b"\xff\xd8\xff", 513 << 20)],
        "pixels, JPEG": [write(work / "a.jpg", jpeg_claiming(40000, 35000, False))],
        "pixels, PNG": [write(work / "a.png", png_claiming(40000, 35000, False))],
        "memory, JPEG": [write(work / "b.jpg", jpeg_claiming(65000, 2000, True))],
        "memory, PNG": [write(work / "b.png", png_claiming(20000, 20000, True))],
        "model header": model_case(work / "header", resnet, (101 << 20).to_bytes(8, "little")),
        "model configuration": model_case(work / "config", resnet, size=101 << 20),
        "graph nodes": model_case(work / "nodes", resnet, endless_resnet(14300)),
        "classes": model_case(work / "classes", resnet | {"label_names": ["x"] * 100_001}),
        "label length": model_case(work / "name", resnet | {"label_names": ["x" * 1025]}),
    }
    subprocess.run([BUILD / "bin/ndpipe", "model", "pull", MODEL], capture_output=True, check=True)
    for index, (name, arguments) in enumerate(cases.items()):
        command = [*CAP, str(BUILD / "bin/ndpipe"), "label", "--state", str(work / f"state{index}")]
        command += ["--model", MODEL]
        start = time.perf_counter()
        done = subprocess.run(command + arguments, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        require(done.returncode in (1, 3) and "the limit of" in done.stdout + done.stderr, done)
        report.at_most(f"refusal: {name}", seconds, "s", 1)
