# SPDX-License-Identifier: MIT
"""The stores' photos as a PyTorch dataset."""

import random
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import Any, Literal

import torch

from .batches import ORIGINALS, PIXELS, Item
from .errors import MismatchError, PhotoError
from .examples import Example, list_examples
from .heap import map_large_blocks
from .pixels import Preprocess, activations_of
from .ranks import Ranks
from .store import Stores, list_stores, printable

CHUNK = 16
PREFETCH_BYTES = 64 << 20
REQUESTS_EACH = 3  # so that a store computes one while another is on its way

Arrival = tuple[Example, Item]


class Dataset(torch.utils.data.IterableDataset):
    """Yields (photo, target) for the photos that were taught to `head` on any of `stores`.

    `form` is "originals" (the files' bytes), "tensors" (as the stores' model takes them) or
    "activations" (after its block or stage `after`). Giving `after` is enough to choose the last.

    A target is a position in `classes`; with `multi_label`, a vector of zeros and ones; and with
    `head=None`, which takes every photo, its position in `examples`. `where` chooses among the
    photos, and `transform` is applied to each as it is yielded.

    As with DistributedSampler, call `set_epoch` for a new order, and ranks get equal shares by
    repeating a few photos. The rank is looked up at each epoch, so the dataset may be made before
    the processes are. A photo that cannot be had raises PhotoError, or with `errors="skip"` is left
    out with a warning. Up to `prefetch` photos are fetched ahead in each worker.

    `lean` has glibc hand large blocks back as they are freed, in the whole process.
    """

    def __init__(
        self,
        stores: Stores,
        form: Literal["originals", "tensors", "activations"] | None = None,
        *,
        after: str | None = None,
        token: str | None = None,
        head: str | None = "custom",
        where: Callable[[Example], bool] | None = None,
        classes: Sequence[str] | None = None,
        multi_label: bool = False,
        transform: Callable[[Any], Any] | None = None,
        shuffle: bool = True,
        seed: int = 0,
        prefetch: int = 128,
        rank: int | None = None,
        world_size: int | None = None,
        errors: Literal["raise", "skip"] = "raise",
        lean: bool = True,
    ) -> None:
        form = form or ("activations" if after else "tensors")
        if form not in ("originals", "tensors", "activations"):
            raise ValueError(f"form takes 'originals', 'tensors' or 'activations', not {form!r}")
        if (form == "activations") != bool(after):
            raise ValueError("after= and the form 'activations' go together")
        if errors not in ("raise", "skip"):
            raise ValueError(f"errors takes 'raise' or 'skip', not {errors!r}")
        if lean:
            map_large_blocks()
        self._ranks = Ranks(rank, world_size)
        self.stores = list_stores(stores, token)
        self.head, self.multi_label, self.transform = head, multi_label, transform
        self.shuffle, self.seed, self.prefetch, self.errors = shuffle, seed, prefetch, errors

        self._models = [store.get("model") for store in self.stores]
        if form != "originals":
            self._check_models()
        cut = self._find_block(after) if after else ORIGINALS if form == "originals" else PIXELS
        self._cuts = [cut] * len(self.stores)

        self.examples, found = list_examples(self.stores, head, where)
        self.classes = list(found if classes is None else classes)
        self._positions = {name.lower(): index for index, name in enumerate(self.classes)}
        self._check_examples(where is not None)

    def _check_models(self) -> None:
        first = self._models[0]
        for store, model in zip(self.stores, self._models, strict=True):
            if model["key"] != first["key"]:
                raise MismatchError(
                    f"{store.url} has {model['model']!r} and {self.stores[0].url} has"
                    f" {first['model']!r}, with other weights or preprocessing:"
                    " see 'ndpipe model use'"
                )

    def _find_block(self, name: str) -> str:
        names: list[str] = [block["name"] for block in self._models[0]["blocks"]]
        within = [x for x in names if x == name or x.startswith(f"{name}.")]
        if not within:
            raise ValueError(f"the stores' model has no block {name!r}, but {', '.join(names)}")
        return within[-1]

    def _check_examples(self, chosen: bool) -> None:
        if not self.examples:
            taught = f" taught to the head {self.head!r}" if self.head else ""
            hint = "where= takes none" if chosen else "see 'ndpipe teach', or head="
            raise PhotoError(f"the stores' libraries have no photos{taught}: {hint}")
        for example in self.examples:
            for label in example.labels:
                if label.lower() not in self._positions:
                    raise ValueError(f"{example.path!r} is a {label!r}, which classes= lacks")
        several = [example for example in self.examples if len(example.labels) > 1]
        if several and not self.multi_label:
            warnings.warn(
                f"{len(several)} photos have several labels and get the first, such as"
                f" {several[0].path!r}: see multi_label=",
                stacklevel=3,
            )

    @cached_property
    def _preprocess(self) -> Preprocess:
        return Preprocess.read(self._models[0]["preprocess"])

    @property
    def rank(self) -> int:
        return self._ranks.find().rank

    @property
    def world_size(self) -> int:
        return self._ranks.find().world_size

    def set_epoch(self, epoch: int) -> None:
        self._ranks.set_epoch(epoch)

    def __len__(self) -> int:
        return -(-len(self.examples) // self.world_size)

    def _share(self) -> list[int]:
        rank, world_size = self._ranks.find_for_epoch()
        order = list(range(len(self.examples)))
        if self.shuffle:
            random.Random(f"{self.seed} {self._ranks.epoch(rank)}").shuffle(order)
        places = range(rank, len(self) * world_size, world_size)
        if worker := torch.utils.data.get_worker_info():
            places = places[worker.id :: worker.num_workers]
        return [order[place % len(order)] for place in places]

    def _target(self, index: int) -> Any:
        positions = [self._positions[label.lower()] for label in self.examples[index].labels]
        if self.head is None or not self.multi_label:
            return index if self.head is None else positions[0]
        target = torch.zeros(len(self.classes))
        target[positions] = 1
        return target

    def _fetch(self, store: int, ids: list[int]) -> list[Item]:
        return self.stores[store].fetch(ids, self._cuts[store], self._models[store]["key"])

    def _arrivals(self) -> Iterator[list[tuple[int, Item]]]:
        """Chunks in their order, while later ones are fetched. Only originals can be large."""
        share = self._share()
        chunks = deque(share[first : first + CHUNK] for first in range(0, len(share), CHUNK))
        ahead: deque[tuple[list[int], dict[int, Future[list[Item]]], int]] = deque()
        pool = ThreadPoolExecutor(REQUESTS_EACH * len(self.stores), "ndpipe")

        def top_up(least: int) -> None:
            while chunks and (
                len(ahead) < least
                or (
                    len(ahead) * CHUNK < self.prefetch
                    and sum(size for *_, size in ahead) < PREFETCH_BYTES
                )
            ):
                chunk, size = chunks.popleft(), 0
                ids: dict[int, list[int]] = {}
                for example in (self.examples[index] for index in chunk):
                    ids.setdefault(example.store, []).append(example.id)
                    size += example.size if self._cuts[example.store] == ORIGINALS else 0
                ahead.append((chunk, {x: pool.submit(self._fetch, x, ids[x]) for x in ids}, size))

        try:
            while chunks or ahead:
                top_up(1)
                chunk, futures, _ = ahead.popleft()
                top_up(0)
                items = {store: iter(future.result()) for store, future in futures.items()}
                yield [(index, next(items[self.examples[index].store])) for index in chunk]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _accepts(self, example: Example, item: Item) -> bool:
        if not item.error and item.sha256 == example.sha256:
            return True
        reason = item.error or f"{example.path} has changed since the dataset was made"
        message = f"{self.stores[example.store].url}: {printable(reason)}"
        if self.errors == "raise":
            raise PhotoError(f"{message} (errors='skip' leaves such photos out)")
        warnings.warn(message, stacklevel=2)
        return False

    def _convert(self, arrivals: list[Arrival]) -> list[Any]:
        """None stands for one that turns out to be lost."""
        if self._cuts[0] == ORIGINALS:
            return [item.data for _, item in arrivals]
        convert = self._preprocess.from_pixels if self._cuts[0] == PIXELS else activations_of
        return [convert(item) for _, item in arrivals]

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        for chunk in self._arrivals():
            good = [(x, item) for x, item in chunk if self._accepts(self.examples[x], item)]
            photos = self._convert([(self.examples[index], item) for index, item in good])
            for (index, _), photo in zip(good, photos, strict=True):
                if photo is not None:
                    yield self.transform(photo) if self.transform else photo, self._target(index)
