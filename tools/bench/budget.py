# SPDX-License-Identifier: MIT
"""Training steps: what a memory budget saves and costs, and their speed beside PyTorch's."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from .common import BUILD, MODEL, Report, require

THREADS = 2
BATCH = 32
VIT_BATCH = 8

Step = Callable[[], dict[str, Any]]


@contextmanager
def engine(
    model: str, blocks: tuple[str, str], batch: int, share: float = 1, folder: Path | None = None
) -> Iterator[Step]:
    """Steps of our engine, whose activations get `share` of the memory that all would take."""
    command = [str(BUILD / "tests/gradients"), "steps", model, *blocks, str(batch), str(THREADS)]
    command += [str(share), *([str(folder)] if folder else [])]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:

        def step() -> dict[str, Any]:
            assert process.stdin and process.stdout
            print(file=process.stdin, flush=True)
            answer = process.stdout.readline()
            require(bool(answer), command)
            status = Path(f"/proc/{process.pid}/status").read_text()
            kibibytes = int(status.partition("VmHWM:")[2].split()[0])
            return {**json.loads(answer), "resident_bytes": kibibytes * 1024}

        yield step


def quickest(steps: dict[str, Step], rounds: int) -> dict[str, dict[str, Any]]:
    """They take turns, so that a busy spell slows them alike."""
    results: dict[str, list[dict[str, Any]]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            time.sleep(0.05)  # PyTorch's idle threads spin for a while
            results[name].append(step())
    return {name: min(all, key=lambda one: one["seconds"]) for name, all in results.items()}


def measure_budgets(work: Path, report: Report) -> None:
    ways = {"no budget": (1, None), "half": (0.5, work), "a third": (1 / 3, work)}
    ways["55%, with no disk"] = (0.55, None)
    with ExitStack() as stack:
        steps = {
            name: stack.enter_context(engine(MODEL, ("stem", "end"), BATCH, share, folder))
            for name, (share, folder) in ways.items()
        }
        results = quickest(steps, 5)
    free = results["no budget"]
    for name, result in results.items():
        require(result["gradients"] == free["gradients"], results)
        fates = ", ".join(f"{result[fate]} {fate}" for fate in ("kept", "recomputed", "spilled"))
        report.figure(f"ResNet-50, {name}: a step", result["seconds"], "s", fates)
        report.figure("  activations", result["activation_bytes"] / 1e6, "MB")
        report.figure("  peak of the whole process", result["resident_bytes"] / 1e6, "MB")
        if name.startswith("half"):
            memory = result["activation_bytes"] / free["activation_bytes"]
            report.at_most("  activations, beside no budget", memory, "x", 0.5)
            report.at_most(
                "  time, beside no budget", result["seconds"] / free["seconds"], "x", 1.4
            )


def pytorch(blocks: Any, inputs: Any) -> Step:
    import torch

    with torch.no_grad():
        gradient = torch.rand_like(blocks.eval()(inputs)) - 0.5

    def step() -> dict[str, Any]:
        start = time.perf_counter()
        blocks.zero_grad()
        blocks(inputs).backward(gradient)
        return {"seconds": time.perf_counter() - start}

    return step


def race(name: str, ours: Step, theirs: dict[str, Step], target: float, report: Report) -> None:
    seconds = {key: one["seconds"] for key, one in quickest({"": ours, **theirs}, 12).items()}
    for key in theirs:
        report.figure(f"{name}: {key}", seconds[key] * 1e3, "ms")
    best = min(seconds[key] for key in theirs)
    report.at_least(f"{name}: ours, {seconds[''] * 1e3:.0f} ms", best / seconds[""], "x", target)


def measure_speed(work: Path, report: Report) -> None:
    import timm
    import torch

    torch.set_num_threads(THREADS)
    name = "timm/resnet18.a1_in1k"
    layouts = {"NCHW": torch.contiguous_format, "channels last": torch.channels_last}
    theirs = {}
    for layout, order in layouts.items():
        resnet: Any = timm.create_model(f"hf-hub:{name}", pretrained=True)
        inputs = torch.rand(BATCH, 256, 14, 14).contiguous(memory_format=order)
        theirs[f"PyTorch, {layout}"] = pytorch(resnet.layer4.to(memory_format=order), inputs)
    with engine(name, ("layer4", "global_pool"), BATCH) as ours:
        race("ResNet-18's layer4", ours, theirs, 1.25, report)

    vit: Any = timm.create_model("vit_base_patch16_224", depth=2)
    timm.models._hub.save_for_hf(vit, str(work), model_args={"depth": 2}, safe_serialization=True)
    theirs = {"PyTorch": pytorch(vit.blocks, torch.rand(VIT_BATCH, 197, 768))}
    with engine(str(work), ("blocks.0", "norm"), VIT_BATCH) as ours:
        race("two blocks of ViT-B/16", ours, theirs, 0.9, report)


def run(work: Path, report: Report) -> None:
    measure_speed(work, report)
    measure_budgets(work, report)
