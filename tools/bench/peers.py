# SPDX-License-Identifier: MIT
"""The pipelines that NDPipe is measured against, from files to the five best classes.

Each runs in a process of its own, prints its seconds, and leaves its start-up out of them.
"""

import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from .common import MODEL

Array = NDArray[np.float32]
Network = Callable[[Array], Array]

SIDE, RESIZED = 224, 256
MEAN = np.array([0.485, 0.456, 0.406], dtype=np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], dtype=np.float32)


def torch_model(name: str = MODEL) -> Any:
    import timm
    import transformers

    if name.startswith("timm/"):
        return timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    return transformers.AutoModelForImageClassification.from_pretrained(name).eval()


def export_onnx(name: str, path: Path) -> None:
    import torch

    model = torch_model(name)
    torch.onnx.export(model, (torch.zeros(1, 3, SIDE, SIDE),), path, dynamo=False)


def draft_input(path: Path) -> Array:
    """Pillow at its best: shrunk while decoding, and only the crop resized."""
    with Image.open(path) as image:
        image.draft("RGB", (RESIZED, RESIZED))
        ImageOps.exif_transpose(image, in_place=True)
        side = min(image.size) * SIDE / RESIZED
        left, top = (image.width - side) / 2, (image.height - side) / 2
        box = (left, top, left + side, top + side)
        pixels = np.asarray(
            image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, box).convert("RGB")
        )
    scaled = (pixels.astype(np.float32) - MEAN * 255) / (DEVIATION * 255)
    return np.ascontiguousarray(scaled.transpose(2, 0, 1)[None], dtype=np.float32)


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


def time_tuned(network: Network, paths: list[Path], cores: int) -> float:
    """One photo in flight for each core, which beats dividing each layer among them."""

    def label(path: Path) -> object:
        return np.argsort(network(draft_input(path))[0])[-5:]

    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(label, paths[: 4 * cores]))
        start = time.perf_counter()
        list(pool.map(label, paths))
        return time.perf_counter() - start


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


def main(peer: str, model: Path, folder: Path, cores: int) -> None:
    networks = {"onnxruntime": onnxruntime_network, "openvino": openvino_network}
    if peer == "dataloader":
        print(time_dataloader(folder, cores))
    else:
        print(time_tuned(networks[peer](model, cores), sorted(folder.iterdir()), cores))


if __name__ == "__main__":
    if sys.argv[1] == "export":
        export_onnx(sys.argv[2], Path(sys.argv[3]))
    else:
        main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]))
