# SPDX-License-Identifier: MIT
"""The reply to a request for a batch of photos."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

# The cuts before any block. Every other is named for the last block that the store runs.
ORIGINALS, PIXELS = "originals", "pixels"


@dataclass(frozen=True)
class Item:
    id: int
    error: str = ""
    sha256: str = ""
    shape: tuple[int, ...] = ()
    data: bytes = b""


@dataclass(frozen=True)
class Batch:
    items: list[Item]
    store_seconds: float  # that the store took to make it
    link_seconds: float  # from the reply's headers to its end

    @property
    def size(self) -> int:
        return sum(len(item.data) for item in self.items)


def parse_batch(body: bytes, ids: Sequence[int], cut: str, link_seconds: float = 0) -> Batch:
    """It has the first of `ids`, and at least one. Raises ValueError if it is not such a reply."""
    at = 8 + int.from_bytes(body[:8], "little")
    items = []
    try:
        header = json.loads(body[8:at])
        for wanted, entry in zip(ids, header["items"], strict=False):
            if entry["id"] != wanted:
                raise ValueError("it has other photos")
            if "error" in entry:
                items.append(Item(wanted, error=str(entry["error"]) or "an unknown error"))
                continue
            size, shape = entry["size"], tuple(entry.get("shape", ()))
            if not all(type(number) is int and number > 0 for number in (size, *shape)):
                raise ValueError("a size is not a positive number")
            if cut != ORIGINALS and size != math.prod(shape) * (1 if cut == PIXELS else 2):
                raise ValueError("a size does not fit its shape")
            items.append(Item(wanted, "", str(entry["sha256"]), shape, body[at : at + size]))
            at += size
        seconds = float(header["seconds"])
    except (KeyError, TypeError, AttributeError, OverflowError, RecursionError) as problem:
        raise ValueError(f"its header is not sound: {problem!r}") from None
    if not items or at != len(body):
        raise ValueError("it is not as long as its header says")
    return Batch(items, seconds, link_seconds)
