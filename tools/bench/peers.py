# SPDX-License-Identifier: MIT
"""The pipelines that NDPipe is measured against, from files to the five best classes.

Each runs in a process of its own, prints its outcome, and leaves its start-up out of its seconds.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from .common import MODEL

Array = NDArray[np.float32]
Network = Callable[[Array], Array]
Reader = Callable[[Path], Array]
Outcome = dict[str, Any]

SIDE, RESIZED = 224, 256
MEAN = np.array([0.485, 0.456, 0.406], dtype=np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], dtype=np.float32)


def torch_model(name: str = MODEL) -> Any:
    import timm
    import transformers

    if name.startswith("timm/"):
        return timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    return transformers.AutoModelForImageClassification.from_pretrained(name).eval()


def draft_reader(folder: Path) -> Reader:
    """Pillow at its best: shrunk while decoding, and only the crop resized."""
    facts = json.loads((folder / "inspect.json").read_text())
    resized = int(facts["resize"].split("x")[0])
    resampling = Image.Resampling[facts["interpolation"].upper()]
    gain = 1 / (255 * np.array(facts["deviation"], dtype=np.float32))[:, None, None]
    shift = np.array(facts["mean"], dtype=np.float32)[:, None, None] * 255 * gain

    def read(path: Path) -> Array:
        with Image.open(path) as image:
            image.draft("RGB", (resized, resized))
            ImageOps.exif_transpose(image, in_place=True)
            side = min(image.size) * SIDE / resized
            left, top = (image.width - side) / 2, (image.height - side) / 2
            box = (left, top, left + side, top + side) if facts["fit"] == "crop" else None
            pixels = np.asarray(image.resize((SIDE, SIDE), resampling, box).convert("RGB"))
        planes = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
        planes *= gain
        planes -= shift
        return planes[None]

    return read


def export_onnx(name: str, folder: Path) -> None:
    import torch

    model = torch_model(name)
    torch.onnx.export(model, (torch.zeros(1, 3, SIDE, SIDE),), folder / "fp32.onnx", dynamo=False)


def quantise(folder: Path, photos: Path) -> None:
    """Each peer with its own tool, per channel."""
    import nncf
    import onnxruntime
    import openvino
    from onnxruntime import quantization

    inputs = list(map(draft_reader(folder), sorted(photos.iterdir())[:64]))
    model = nncf.quantize(openvino.convert_model(folder / "fp32.onnx"), nncf.Dataset(inputs))
    openvino.save_model(model, folder / "int8.xml", compress_to_fp16=False)

    name = onnxruntime.InferenceSession(folder / "fp32.onnx").get_inputs()[0].name
    feeds = iter([{name: pixels} for pixels in inputs])
    quantization.quant_pre_process(folder / "fp32.onnx", folder / "prepared.onnx")
    quantization.quantize_static(
        folder / "prepared.onnx",
        folder / "int8.onnx",
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def onnxruntime_network(model: Path, cores: int) -> Network:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda pixels: np.asarray(session.run(None, {name: pixels})[0])


def openvino_network(model: Path, cores: int) -> Network:
    import openvino

    # Left alone, it would choose bfloat16 on a processor that has it.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "NUM_STREAMS": cores}
    compiled = openvino.Core().compile_model(
        model, "CPU", settings | {"INFERENCE_NUM_THREADS": cores}
    )
    local = threading.local()

    def run(pixels: Array) -> Array:
        if not hasattr(local, "request"):
            local.request = compiled.create_infer_request()
        return np.asarray(local.request.infer([pixels], share_inputs=True)[0])

    return run


def time_tuned(network: Network, read: Reader, paths: list[Path], cores: int) -> Outcome:
    """One photo in flight for each core, which beats dividing each layer among them."""

    def label(path: Path) -> int:
        return int(np.argsort(network(read(path))[0])[-5:][-1])

    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(label, paths[: 4 * cores]))
        start = time.perf_counter()
        best = list(pool.map(label, paths))
        return {"seconds": time.perf_counter() - start, "best": best}


def time_dataloader(folder: Path, cores: int) -> float:
    """The usual recipe: ImageFolder, worker processes and batches, with channels last."""
    import torch
    from torchvision import datasets, transforms

    steps = [
        transforms.Resize(RESIZED, transforms.InterpolationMode.BICUBIC),
        transforms.CenterCrop(SIDE),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, DEVIATION),
    ]
    photos = datasets.ImageFolder(folder.parent, transforms.Compose(steps))
    loader = torch.utils.data.DataLoader(photos, batch_size=4, num_workers=cores)
    model = torch_model().to(memory_format=torch.channels_last)
    torch.set_num_threads(cores)
    with torch.inference_mode():
        model(torch.zeros(4, 3, SIDE, SIDE).to(memory_format=torch.channels_last))
        batches = iter(loader)
        start = time.perf_counter()
        for pixels, _ in batches:
            model(pixels.to(memory_format=torch.channels_last)).logits.topk(5)
        return time.perf_counter() - start


def race(peer: str, folder: Path, precision: str, photos: Path, cores: int) -> Outcome:
    if peer == "dataloader":
        return {"seconds": time_dataloader(photos, cores)}
    suffix = "xml" if (peer, precision) == ("openvino", "int8") else "onnx"
    load = {"onnxruntime": onnxruntime_network, "openvino": openvino_network}[peer]
    network = load(folder / f"{precision}.{suffix}", cores)
    return time_tuned(network, draft_reader(folder), sorted(photos.iterdir()), cores)


def main(command: str, folder: str, *rest: str) -> None:
    # Both keep OpenVINO and its tools from reporting their use.
    os.environ.update(CI="true", NNCF_CI="1")
    if command == "export":
        export_onnx(rest[0], Path(folder))
    elif command == "quantise":
        quantise(Path(folder), Path(rest[0]))
    else:
        print(json.dumps(race(command, Path(folder), rest[0], Path(rest[1]), int(rest[2]))))


if __name__ == "__main__":
    main(*sys.argv[1:])
