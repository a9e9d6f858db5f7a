# SPDX-License-Identifier: MIT
"""Files to labels in PyTorch: torchvision's JPEG decoding on the GPU, and fp16 channels-last."""

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import torchvision
from torchvision.transforms.v2 import functional

MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
READERS = 8
WARM_UP = 3


def read(paths: list[Path]) -> list[Any]:
    return [torchvision.io.read_file(str(path)) for path in paths]


def read_ahead(paths: list[Path], batch: int) -> Iterator[list[Any]]:
    """In threads, since a DataLoader's processes would copy every file through a pipe."""
    with ThreadPoolExecutor(READERS) as pool:
        pending: deque[Future[list[Any]]] = deque()
        for first in range(0, len(paths) - batch + 1, batch):
            pending.append(pool.submit(read, paths[first : first + batch]))
            if len(pending) > READERS:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()


def fit(pictures: list[Any]) -> Any:
    """Together if they are of one size, which is much faster."""
    alike = len({picture.shape for picture in pictures}) == 1
    groups = [torch.stack(pictures)] if alike else [picture[None] for picture in pictures]
    resized = (functional.resize(group, [256], antialias=True) for group in groups)
    return torch.cat([functional.center_crop(group, [224, 224]) for group in resized])


def photos_per_second(
    weights: dict[str, Any], paths: list[Path], batch: int, device: str, seconds: float
) -> float:
    """Its first batches, in which it chooses its kernels, are left out."""
    kind = torch.float16 if device == "cuda" else torch.float32
    model = torchvision.models.resnet50().eval()
    model.load_state_dict({name: torch.as_tensor(values) for name, values in weights.items()})
    model.to(device, kind, memory_format=torch.channels_last)
    torch.backends.cudnn.benchmark = True
    done, start, labels = 0, 0.0, []
    with torch.inference_mode():
        for number, files in enumerate(read_ahead(paths, batch), 1):
            decoded = torchvision.io.decode_jpeg(files, mode="RGB", device=device)
            pixels = functional.normalize(fit(decoded).to(kind) / 255, MEAN, DEVIATION)
            scores = model(pixels.contiguous(memory_format=torch.channels_last)).softmax(1)
            labels.append(scores.topk(10).indices)
            done += batch
            if number == WARM_UP:
                labels[-1].cpu()
                done, start = 0, time.perf_counter()
            elif start and time.perf_counter() - start > seconds:
                break
    torch.cat(labels).cpu()
    return done / (time.perf_counter() - start)
