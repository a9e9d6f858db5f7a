# SPDX-License-Identifier: MIT
"""Handing a model's frozen front to the stores."""

import copy
import math
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import nn

from .batches import ORIGINALS, PIXELS, Item
from .checks import check_results, check_weights
from .costs import Plan, choose_by_cost, choose_by_threshold
from .dataset import Arrival, Dataset
from .errors import MismatchError, PhotoError
from .examples import Example
from .measures import FRONT_BATCH, available_memory, measure_client, measure_store, stack
from .pixels import activations_of
from .stages import Stages, count_frozen, divide
from .store import Stores, printable

SPECIMEN_TRIES = 16


class Offloaded(Dataset):
    """Yields the activations after the last frozen block, wherever they were computed.

    Frozen blocks that `plan` leaves to the client run in here, on the device that they were on.
    """

    plan: Plan

    def __init__(self, front: Stages, stores: Stores, **options: Any) -> None:
        super().__init__(stores, "tensors", **options)
        self._names = [name for name, _ in front]
        parameter = next(front[0][1].parameters())
        self._place = {"device": parameter.device, "dtype": parameter.dtype}
        check_weights(self.stores[0], self._models[0], front)
        # Copies, since model.train() must not reach their batch norms.
        self._front: list[nn.Module | None] = [copy.deepcopy(x).eval() for _, x in front]

    def _start_of(self, cut: str) -> int:
        return 0 if cut in (ORIGINALS, PIXELS) else self._names.index(cut) + 1

    def _finish(self, tensors: list[torch.Tensor], start: int) -> list[torch.Tensor]:
        blocks = [block for block in self._front[start:] if block is not None]
        if not blocks:
            return tensors
        results: list[torch.Tensor] = []
        with torch.no_grad():
            for first in range(0, len(tensors), FRONT_BATCH):
                values = stack(tensors[first : first + FRONT_BATCH]).to(**self._place)
                for block in blocks:
                    values = block(values)
                results += values.to("cpu", torch.float32)
        return results

    def _fetch_pixels(self, example: Example) -> Item:
        store = example.store
        return self.stores[store].fetch([example.id], PIXELS, self._models[store]["key"])[0]

    def _read(self, example: Example, item: Item) -> torch.Tensor | None:
        cut = self._cuts[example.store]
        if cut not in (ORIGINALS, PIXELS):
            return activations_of(item)
        if cut == ORIGINALS:
            if (picture := self._preprocess.from_original(item.data)) is not None:
                return picture
            if not self._accepts(example, item := self._fetch_pixels(example)):
                return None
        return self._preprocess.from_pixels(item)

    def _convert(self, arrivals: list[Arrival]) -> list[Any]:
        tensors: list[Any] = [self._read(example, item) for example, item in arrivals]
        starts = [self._start_of(self._cuts[example.store]) for example, _ in arrivals]
        for start in set(starts):
            places = [at for at, x in enumerate(starts) if x == start and tensors[at] is not None]
            finished = self._finish([tensors[at] for at in places], start)
            for at, tensor in zip(places, finished, strict=True):
                tensors[at] = tensor
        return tensors

    def _verify(self) -> torch.Tensor:
        """Run one photo on both sides. Returns its input."""
        for example in self.examples[:SPECIMEN_TRIES]:
            store, model = self.stores[example.store], self._models[example.store]
            pixels = self._fetch_pixels(example)
            theirs = store.fetch([example.id], self._names[-1], model["key"])[0]
            if problem := pixels.error or theirs.error:
                continue
            picture = self._preprocess.from_pixels(pixels)
            try:
                ours = self._finish([picture], 0)[0]
            except (RuntimeError, ValueError, AssertionError) as refusal:
                size = "x".join(map(str, self._preprocess.input))
                raise MismatchError(
                    f"the model fails on the stores' {size}: {refusal}"
                ) from refusal
            rough = model["precision"] == "int8" and len(self._names) == len(model["blocks"])
            check_results(store, ours, activations_of(theirs), rough)
            return picture
        raise PhotoError(f"the stores cannot supply their photos: {printable(problem)}")

    def _by_store(self) -> dict[int, list[Example]]:
        groups: dict[int, list[Example]] = {}
        for example in self.examples:
            groups.setdefault(example.store, []).append(example)
        return dict(sorted(groups.items()))

    def _plan_by_cost(
        self, rest: nn.Module, picture: torch.Tensor, epochs: int, memory: float
    ) -> Plan:
        front: Any = list(zip(self._names, self._front, strict=True))
        client = measure_client(front, rest, picture.to(**self._place))
        facts = [
            measure_store(self.stores[store], self._models[store], examples, client)
            for store, examples in self._by_store().items()
        ]
        # If one store's token may not download originals, that cut is left out for all.
        fewest = min(len(store.cuts) for store in facts)
        facts = [replace(store, cuts=store.cuts[-fewest:]) for store in facts]
        return choose_by_cost(facts, epochs, self.world_size, memory)

    def _plan_by_threshold(self, threshold: float | None) -> Plan:
        sizes = {
            self.stores[store].url: sum(example.size for example in examples) / len(examples)
            for store, examples in self._by_store().items()
        }
        if threshold is None:
            threshold = 2 * math.prod(self._models[0]["blocks"][len(self._names) - 1]["shape"])
        return choose_by_threshold(sizes, self._names[-1], threshold)

    def _plan_as_told(self, cut: str | Mapping[str, str]) -> Plan:
        cuts = {}
        for store in self.stores:
            name = cut if isinstance(cut, str) else cut.get(store.url)
            if name is None:
                raise ValueError(f"cut= says nothing of {store.url}")
            cuts[store.url] = name if name in (ORIGINALS, PIXELS) else self._find_block(name)
            if cuts[store.url] not in (ORIGINALS, PIXELS, *self._names):
                raise ValueError(f"{name} is not frozen, so the stores cannot run it")
        return Plan(cuts, "cut= says so")

    def _follow(self, plan: Plan) -> None:
        self.plan = plan
        self._cuts = [plan.cuts.get(store.url, self._names[-1]) for store in self.stores]
        unneeded = min(map(self._start_of, self._cuts))
        self._front[:unneeded] = [None] * unneeded


def offload(
    model: nn.Module,
    stores: Stores,
    *,
    policy: Literal["cost", "threshold"] = "cost",
    epochs: int = 1,
    memory: float | None = None,
    threshold: float | None = None,
    cut: str | Mapping[str, str] | None = None,
    **options: Any,
) -> tuple[Offloaded, nn.Module]:
    """Returns a dataset, and the rest of `model`, which takes what that yields and gives logits.

    The frozen front is the first blocks in which no parameter requires a gradient. It runs as in
    evaluation mode, and must have the stores' weights, or MismatchError is raised. The rest shares
    its parameters with `model`, so training it trains that.

    The policy "cost" measures client, link and stores, and has each store stop where `epochs`
    epochs take least time, within `memory` bytes for the frozen blocks that are left to the client.
    "threshold" has a store run them all if its mean original has `threshold` bytes or more, by
    default those of the activations. `cut` overrides both, for all stores or by address.
    `dataset.plan.explain()` gives the reasons. Other options are those of Dataset.
    """
    if policy not in ("cost", "threshold"):
        raise ValueError(f"policy takes 'cost' or 'threshold', not {policy!r}")
    if epochs < 1:
        raise ValueError("epochs is at least 1")
    for name, size in (("memory", memory), ("threshold", threshold)):
        if size is not None and not (isinstance(size, int | float) and size >= 0):
            raise ValueError(f"{name} takes a number of bytes, such as 1e9, not {size!r}")
    if threshold is not None and policy != "threshold":
        raise ValueError("threshold= goes with policy='threshold'")
    stages = divide(model)
    frozen = count_frozen(stages)
    if not frozen:
        raise ValueError(
            "nothing is frozen: call model.requires_grad_(False), and then requires_grad_(True)"
            " on what is to be trained"
        )
    rest = nn.Sequential(
        OrderedDict((x.replace(".", "_"), module) for x, module in stages[frozen:])
    )
    dataset = Offloaded(stages[:frozen], stores, **options)
    picture = dataset._verify()
    if cut is not None:
        plan = dataset._plan_as_told(cut)
    elif policy == "threshold":
        plan = dataset._plan_by_threshold(threshold)
    else:
        limit = available_memory() if memory is None else memory
        plan = dataset._plan_by_cost(rest, picture, epochs, limit)
    dataset._follow(plan)
    return dataset, rest
