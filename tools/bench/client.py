# SPDX-License-Identifier: MIT
"""A PyTorch user's program, for offload.py: it reads jobs and writes figures, in JSON lines."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import ndpipe
import timm
import torch

BATCH = 64


def peak_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def reach_floor() -> float:
    """What PyTorch takes once it has trained anything at all."""
    layers = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3), torch.nn.BatchNorm2d(16))
    optimizer = torch.optim.SGD(layers.parameters(), 0.1, momentum=0.9)
    layers(torch.rand(2, 3, 8, 8)).sum().backward()
    optimizer.step()
    return peak_megabytes()


def load_model(seed: int) -> Any:
    torch.manual_seed(seed)
    model: Any = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=5)
    model.requires_grad_(False)
    model.layer4.requires_grad_(True)
    model.fc.requires_grad_(True)
    return model.eval().to(memory_format=torch.channels_last)


def connect(model: Any, job: dict[str, Any], part: str) -> tuple[Any, Any]:
    def where(example: ndpipe.Example) -> bool:
        return f"/{part}/" in example.path and int(example.sha256, 16) % job.get("every", 1) == 0

    options = {"where": where, "seed": job["seed"]}
    if job["offloads"]:
        return ndpipe.offload(
            model, job["url"], epochs=job["epochs"], cut=job.get("cut"), **options
        )
    data: Any = timm.data
    prepare = data.create_transform(**data.resolve_model_data_config(model))
    options["transform"] = lambda original: prepare(ndpipe.open_image(original))
    return ndpipe.Dataset(job["url"], "originals", **options), model


def train(dataset: Any, module: Any, epochs: int) -> None:
    module.train()
    for layer in module.children():
        if not any(parameter.requires_grad for parameter in layer.parameters()):
            layer.eval()
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    optimizer = torch.optim.SGD(trained, 0.03, momentum=0.9)
    for epoch in range(epochs):
        dataset.set_epoch(epoch)
        for inputs, targets in torch.utils.data.DataLoader(dataset, BATCH):
            logits = module(inputs.contiguous(memory_format=torch.channels_last))
            torch.nn.functional.cross_entropy(logits, targets).backward()
            optimizer.step()
            optimizer.zero_grad()


def examine(dataset: Any, module: Any) -> float:
    module.eval()
    with torch.no_grad():
        batches = torch.utils.data.DataLoader(dataset, BATCH)
        hits = sum(int((module(inputs).argmax(1) == targets).sum()) for inputs, targets in batches)
    return hits / len(dataset)


def work(job: dict[str, Any], floor: float) -> dict[str, Any]:
    model = load_model(job["seed"])
    start = time.perf_counter()
    dataset, module = connect(model, job, "train")
    ready = time.perf_counter()
    if not job.get("plans_only"):
        train(dataset, module, job["epochs"])
    end = time.perf_counter()
    figures: dict[str, Any] = {
        "seconds": end - start,
        "training": end - ready,
        "photos": len(dataset),
    }
    figures |= {"floor": floor, "megabytes": peak_megabytes() - floor}
    if job["offloads"]:
        figures |= {"cut": dataset.plan.cuts[job["url"]], "why": dataset.plan.explain()}
        figures["forecasts"] = {x.cuts[0]: (x.seconds, x.link) for x in dataset.plan.others}
    if job.get("examines"):
        figures["accuracy"] = examine(*connect(model, job | {"cut": figures.get("cut")}, "test"))
    return figures


def main() -> None:
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    floor = reach_floor()
    for line in sys.stdin:
        print(json.dumps(work(json.loads(line), floor)), flush=True)


if __name__ == "__main__":
    main()
