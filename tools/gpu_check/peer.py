# SPDX-License-Identifier: MIT
"""Files to labels in PyTorch: torchvision's JPEG decoding on the GPU, and fp16 channels-last."""

import time
from pathlib import Path
from typing import Any

import torch
import torchvision
from torchvision.transforms.v2 import functional

MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def read(paths: list[Path]) -> list[bytes]:
    return [path.read_bytes() for path in paths]


def fit(pictures: list[Any]) -> Any:
    """Together if they are of one size, which is much faster."""
    alike = len({picture.shape for picture in pictures}) == 1
    groups = [torch.stack(pictures)] if alike else [picture[None] for picture in pictures]
    resized = (functional.resize(group, [256], antialias=True) for group in groups)
    return torch.cat([functional.center_crop(group, [224, 224]) for group in resized])


def photos_per_second(paths: list[Path], batch: int, device: str, seconds: float) -> float:
    """Its first three batches, in which it chooses its kernels, are left out."""
    kind = torch.float16 if device == "cuda" else torch.float32
    model = torchvision.models.resnet50().eval().to(device, kind, memory_format=torch.channels_last)
    torch.backends.cudnn.benchmark = True
    loader = torch.utils.data.DataLoader(
        paths, batch, num_workers=4, collate_fn=read, drop_last=True
    )
    done, start, labels = 0, 0.0, []
    with torch.inference_mode():
        for number, files in enumerate(loader):
            data = [torch.frombuffer(bytearray(file), dtype=torch.uint8) for file in files]
            pixels = fit(torchvision.io.decode_jpeg(data, device=device)).to(kind) / 255
            pixels = functional.normalize(pixels, MEAN, DEVIATION)
            scores = model(pixels.contiguous(memory_format=torch.channels_last)).softmax(1)
            labels.append(scores.topk(10).indices)
            done += batch
            if number == 2:
                labels[-1].cpu()
                done, start = 0, time.perf_counter()
            elif start and time.perf_counter() - start > seconds:
                break
    torch.cat(labels).cpu()
    return done / (time.perf_counter() - start)
