# SPDX-License-Identifier: MIT
"""Which photos the stores have."""

import base64
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from .store import Store

PAGE = 1000


@dataclass(frozen=True, slots=True)
class Example:
    """One photo. `store` is a position among the dataset's stores, and `size` the file's bytes."""

    store: int
    id: int
    path: str
    sha256: str
    size: int
    labels: tuple[str, ...]


def list_store(index: int, store: Store, head: str | None) -> Iterator[Example]:
    cursor = 0
    while cursor is not None:
        page = store.get("examples", head=head, cursor=cursor, limit=PAGE)
        for row in page["examples"]:
            exact = row.get("path_base64")
            path = os.fsdecode(base64.b64decode(exact)) if exact else row["path"]
            labels = tuple(sorted(row["labels"]))
            yield Example(index, row["id"], path, row["sha256"], row["size"], labels)
        cursor = page["next"]


def list_examples(
    stores: Sequence[Store], head: str | None, where: Callable[[Example], bool] | None
) -> tuple[list[Example], list[str]]:
    """Each content once, in an order that does not depend on where it lies; and the classes.

    Labels that differ only in case are one class, as they are to the stores. The classes are those
    of all of the head's photos, so that they are the same whatever `where` leaves out.
    """
    found: dict[str, Example] = {}
    spellings: dict[str, str] = {}
    for index, store in enumerate(stores):
        for example in list_store(index, store, head):
            labels = {spellings.setdefault(label.lower(), label) for label in example.labels}
            if (labels or head is None) and (where is None or where(example)):
                first = found.setdefault(example.sha256, replace(example, labels=()))
                found[first.sha256] = replace(first, labels=tuple(sorted({*first.labels, *labels})))
    return [found[digest] for digest in sorted(found)], sorted(spellings.values())
