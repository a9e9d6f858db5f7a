# SPDX-License-Identifier: MIT
"""Which of a training's processes this one is, and which epoch it is in.

Lightning and mp.spawn start the processes after a dataset is made, so nothing is looked up before
it is needed.
"""

import os
import warnings
from typing import Any, NamedTuple

import torch

EPOCH_SLOTS = 1024  # more than one machine has ranks


class Place(NamedTuple):
    rank: int
    world_size: int


def check_place(rank: int, world_size: int) -> Place:
    if not 0 <= rank < world_size:
        raise ValueError(f"rank {rank} is not one of a world of {world_size}")
    return Place(rank, world_size)


def place_in_group() -> Place | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return Place(torch.distributed.get_rank(), torch.distributed.get_world_size())
    return None


def place_in_environment() -> Place:
    return check_place(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))


class Ranks:
    def __init__(self, rank: int | None, world_size: int | None) -> None:
        if (rank is None) != (world_size is None):
            raise ValueError("rank and world_size go together")
        self._given = None if rank is None or world_size is None else check_place(rank, world_size)
        self._parent: Place | None = None
        # Shared, so that it reaches a DataLoader's persistent workers. mp.spawn shares it among the
        # ranks too, so each has a slot of its own.
        self._epochs = torch.zeros(EPOCH_SLOTS, dtype=torch.int64).share_memory_()

    def __getstate__(self) -> dict[str, Any]:
        """A DataLoader's worker that is not forked has no process group to ask."""
        return self.__dict__ | {"_parent": place_in_group()}

    def _find_certain(self) -> Place | None:
        parent = self._parent if torch.utils.data.get_worker_info() else None
        return self._given or place_in_group() or parent

    def find(self) -> Place:
        return self._find_certain() or place_in_environment()

    def find_for_epoch(self) -> Place:
        place = self.find()
        if place.world_size > 1 and not self._find_certain() and "RANK" not in os.environ:
            warnings.warn(
                f"$WORLD_SIZE is {place.world_size}, but there is no process group and no $RANK,"
                " so this process takes the share of rank 0: see rank=",
                stacklevel=2,
            )
        return place

    def set_epoch(self, epoch: int) -> None:
        if place := self._given or place_in_group():
            self._epochs[place.rank % EPOCH_SLOTS] = epoch
        else:
            self._epochs.fill_(epoch)

    def epoch(self, rank: int) -> int:
        return int(self._epochs[rank % EPOCH_SLOTS])
