# SPDX-License-Identifier: MIT
"""Measuring the client, the links and the stores for the cost model, on a few of the photos."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .batches import ORIGINALS, PIXELS, Batch
from .costs import Cut, StoreFacts
from .errors import ScopeError
from .examples import Example
from .pixels import Preprocess
from .stages import Stages
from .store import Store

# The frozen blocks that are left to the client take this many photos at a time.
FRONT_BATCH = 8
TRAINED_BATCH = 16

# A probe grows until it takes this long, on the store or on the link.
PROBE_SECONDS = 0.15
PROBE_SIZES = (4, 12, 32)


@dataclass(frozen=True)
class ClientFacts:
    """By photo, for each frozen block, and for all that is trained."""

    seconds: list[float]
    memories: list[float]
    training: float


def available_memory() -> float:
    """Half of what is free, leaving the rest to training. Unlimited where that is unknown."""
    try:
        text = Path("/proc/meminfo").read_text()
        return int(text.partition("MemAvailable:")[2].split()[0]) * 1024 / 2
    except (OSError, IndexError):
        return math.inf


def timed(work: Callable[[], torch.Tensor | None]) -> tuple[float, Any]:
    """The second run, since the first makes its kernels. Reading a value waits for a GPU."""
    for _ in range(2):
        start = time.perf_counter()
        result = work()
        if result is not None:
            float(result[(0,) * result.ndim])
    return time.perf_counter() - start, result


def measure_block(block: nn.Module, inputs: torch.Tensor) -> tuple[float, float, torch.Tensor]:
    """Its seconds, the bytes of its largest tensor, and its output."""
    sizes = [inputs.nbytes]

    def note(_: nn.Module, __: object, output: object) -> None:
        sizes.append(getattr(output, "nbytes", 0))

    hooks = [module.register_forward_hook(note) for module in block.modules()]
    try:
        with torch.no_grad():
            seconds, outputs = timed(lambda: block(inputs))
    finally:
        for hook in hooks:
            hook.remove()
    return seconds, max(sizes), outputs


def measure_training(rest: nn.Module, inputs: torch.Tensor) -> float:
    """It leaves no gradient behind, and moves no statistics."""
    trained = [parameter for parameter in rest.parameters() if parameter.requires_grad]
    modes = [(module, module.training) for module in rest.modules()]

    def step() -> torch.Tensor:
        total = rest(inputs).sum()
        if trained:
            torch.autograd.grad(total, trained, allow_unused=True)
        return total.detach()

    rest.eval()
    try:
        with torch.enable_grad():
            return timed(step)[0] / len(inputs)
    finally:
        for module, training in modes:
            module.training = training


def measure_client(front: Stages, rest: nn.Module, picture: torch.Tensor) -> ClientFacts:
    values = stack([picture] * FRONT_BATCH)
    seconds, memories = [], []
    for _, block in front:
        taken, largest, values = measure_block(block, values)
        seconds.append(taken / FRONT_BATCH)
        memories.append(3 * largest)  # a layer's input and output, and a residual
    inputs = torch.stack([values[0]] * TRAINED_BATCH)
    weights = [sum(x.nbytes for x in block.parameters()) for _, block in front]
    needs = [max(memories[at:]) + sum(weights[at:]) for at in range(len(front))]
    return ClientFacts(seconds, needs, measure_training(rest, inputs))


def stack(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """Maps come with their channels last in memory, which is also how convolutions run best."""
    if tensors[0].ndim != 3:
        return torch.stack(list(tensors))
    return torch.stack([x.permute(1, 2, 0) for x in tensors]).permute(0, 3, 1, 2)


def probe(store: Store, key: str, ids: list[int], cut: str) -> Batch:
    """The first, of one photo, only has the store make its engine."""
    batch = store.batch(ids[:1], cut, key, afresh=True)
    for size in PROBE_SIZES:
        batch = store.batch(ids[:size], cut, key, afresh=True)
        if max(batch.store_seconds, batch.link_seconds) >= PROBE_SECONDS or size >= len(ids):
            break
    return batch


def fetch_original(store: Store, photo: int) -> Batch | None:
    """None if the store's token may not download files."""
    try:
        return store.batch([photo], ORIGINALS)
    except ScopeError:
        return None


def each(batch: Batch) -> float:
    return batch.store_seconds / len(batch.items)


def fit_rates(
    operations: Sequence[float], sizes: Sequence[float], seconds: Sequence[float]
) -> tuple[float, float]:
    """Seconds for an operation and for a byte, from those up to an early cut and to a late one."""
    spread = operations[1] * sizes[0] - operations[0] * sizes[1]
    by_byte = (
        (operations[1] * seconds[0] - operations[0] * seconds[1]) / spread if spread > 0 else 0
    )
    by_byte = min(max(by_byte, 0), seconds[1] / sizes[1])
    return (seconds[1] - by_byte * sizes[1]) / max(operations[1], 1), by_byte


def measure_store(
    store: Store,
    model: dict[str, Any],
    examples: Sequence[Example],
    client: ClientFacts,
) -> StoreFacts:
    """The store really runs its blocks, so whatever else it is doing is in the time."""
    frozen, count = len(client.seconds), len(examples)
    mean_size = sum(example.size for example in examples) / count
    typical = sorted(examples, key=lambda example: abs(example.size - mean_size))
    ids = [example.id for example in typical[: PROBE_SIZES[-1]]]
    preprocess, blocks = Preprocess.read(model["preprocess"]), model["blocks"]

    original, pixels = fetch_original(store, ids[0]), probe(store, model["key"], ids, PIXELS)
    start = time.perf_counter()
    decodes = original and preprocess.from_original(original.items[0].data) is not None
    decoding = time.perf_counter() - start if decodes else math.inf

    # After the last block come the features, which a store has already.
    computed = min(frozen, len(blocks) - 1)
    ends = (0, computed - 1)
    fronts = [probe(store, model["key"], ids, blocks[index]["name"]) for index in ends]
    largest = max((original or pixels, pixels, *fronts), key=lambda batch: batch.size)
    link = max(largest.size, 1) / max(largest.link_seconds, 1e-6)
    store_decoding = min(each(pixels), *(each(front) * 0.9 for front in fronts))
    operations = list(accumulate(block["operations"] for block in blocks))
    sizes = [2 * math.prod(block["shape"]) for block in blocks]
    by_operation, by_byte = fit_rates(
        [operations[index] for index in ends],
        [sizes[index] for index in ends],
        [each(front) - store_decoding for front in fronts],
    )

    whole = sum(client.seconds) + client.training
    pixel_size = 3 * math.prod(preprocess.input)
    cuts = []
    if original:
        reading, rest = each(original), whole + min(decoding, 1e3)
        cuts.append(Cut(ORIGINALS, mean_size, reading, reading, rest, client.memories[0]))
    cuts.append(Cut(PIXELS, pixel_size, store_decoding, store_decoding, whole, client.memories[0]))
    for index, block in enumerate(blocks[:frozen]):
        # A probe's time has neither the cache nor the sending, which handle each byte once more.
        size, handling = sizes[index], by_byte * sizes[index]
        making = store_decoding + by_operation * operations[index] + handling
        making = making if index < computed else 0
        cached = min(block["cached"] / count, 1)
        kept = min(max(model["cache_bytes"] / (size * count), cached), 1)
        left = sum(client.seconds[index + 1 :]) + client.training
        memory = client.memories[index + 1] if index + 1 < frozen else 0
        first, later = (handling + making * (1 - share) for share in (cached, kept))
        cuts.append(Cut(block["name"], size, first, later, left, memory))
    return StoreFacts(store.url, count, link, cuts)
