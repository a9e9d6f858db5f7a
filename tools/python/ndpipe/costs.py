# SPDX-License-Identifier: MIT
"""The cost model: where each store's photos leave it. It measures nothing itself."""

from collections.abc import Sequence
from dataclasses import dataclass

from .batches import ORIGINALS

# Stores, link and client work at once, but never quite without waiting for each other.
FRICTION = 0.1
# In each epoch they take turns for about a batch: it must arrive whole before it is trained on.
USUAL_BATCH = 32


@dataclass(frozen=True)
class Cut:
    """What one photo costs if its store stops at `name`."""

    name: str
    size: float  # bytes on the link
    store_first: float  # seconds in the first epoch
    store_later: float  # and in each other, by when activations are cached
    client: float  # seconds, training included
    memory: float  # bytes that the client needs for the frozen blocks that are left to it


@dataclass(frozen=True)
class StoreFacts:
    url: str
    photos: int
    link: float  # bytes a second
    cuts: Sequence[Cut]  # from the originals to the last frozen block


@dataclass(frozen=True)
class Forecast:
    """Seconds over all epochs: the whole, and what each part would take alone."""

    cuts: tuple[str, ...]
    seconds: float
    stores: float
    link: float
    client: float
    memory: float


@dataclass(frozen=True)
class Plan:
    """`cuts` says by address what each store sends: "originals", "pixels", or a block's output."""

    cuts: dict[str, str]
    reason: str
    chosen: Forecast | None = None
    others: Sequence[Forecast] = ()
    facts: Sequence[StoreFacts] = ()

    def explain(self) -> str:
        lines = [f"{url} sends {describe(cut)}" for url, cut in self.cuts.items()]
        lines.append(f"because {self.reason}")
        for store in self.facts:
            rate = f"{store.link * 8e-6:,.0f} Mbit/s"
            pace = f"{max(cut.store_first for cut in store.cuts) * 1e3:.1f} ms a photo at most"
            lines.append(f"{store.url}: {store.photos:,} photos, {rate}, {pace} under its load")
        if self.chosen:
            heading = "".join(f"{x:>9}" for x in ("all", "stores", "link", "client"))
            lines.append(f"{'seconds for':<20}{heading}  MB of memory for the front")
            for name, row in (("the choice", self.chosen), *((x.cuts[0], x) for x in self.others)):
                numbers = (row.seconds, row.stores, row.link, row.client, row.memory / 1e6)
                lines.append(f"{name:<20}" + "".join(f"{x:>9.1f}" for x in numbers))
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.explain()


def describe(cut: str) -> str:
    return cut if cut in (ORIGINALS, "pixels") else f"the activations after {cut}"


def forecast(
    stores: Sequence[StoreFacts], choice: Sequence[int], epochs: int, ranks: int
) -> Forecast:
    """A store serves every rank, while a rank's link and client have only its share."""
    pairs = [(store, store.cuts[index]) for store, index in zip(stores, choice, strict=True)]
    link = sum(store.photos * cut.size / store.link for store, cut in pairs) / ranks
    client = sum(store.photos * cut.client for store, cut in pairs) / ranks
    first = max(store.photos * cut.store_first for store, cut in pairs)
    later = max(store.photos * cut.store_later for store, cut in pairs)
    friction = min(FRICTION + USUAL_BATCH * ranks / sum(store.photos for store in stores), 1)

    def epoch(*parts: float) -> float:
        return max(parts) + friction * (sum(parts) - max(parts))

    return Forecast(
        tuple(cut.name for _, cut in pairs),
        epoch(first, link, client) + (epochs - 1) * epoch(later, link, client),
        first + (epochs - 1) * later,
        epochs * link,
        epochs * client,
        max(cut.memory for _, cut in pairs),
    )


def choose_by_cost(stores: Sequence[StoreFacts], epochs: int, ranks: int, memory: float) -> Plan:
    """From each cut for all stores alike, move one store's at a time while that helps."""
    indices = range(len(stores[0].cuts))
    fitting = [x for x in indices if stores[0].cuts[x].memory <= memory] or [indices[-1]]

    def cost(choice: list[int]) -> float:
        return forecast(stores, choice, epochs, ranks).seconds

    def improve(choice: list[int]) -> list[int]:
        while True:
            before = cost(choice)
            for place in range(len(stores)):
                moves = ([*choice[:place], x, *choice[place + 1 :]] for x in reversed(fitting))
                choice = min(moves, key=cost)
            if not cost(choice) < before:
                return choice

    best = min((improve([index] * len(stores)) for index in reversed(fitting)), key=cost)
    chosen = forecast(stores, best, epochs, ranks)
    parts = {"the stores": chosen.stores, "the link": chosen.link, "the client": chosen.client}
    reason = f"that is quickest over {epochs} epoch{'s' * (epochs != 1)}"
    if len(fitting) < len(indices):
        reason += f" within {memory / 1e6:,.0f} MB"
    reason += f"; the pace is then set by {max(parts, key=parts.__getitem__)}"
    others = [forecast(stores, [index] * len(stores), epochs, ranks) for index in indices]
    cuts = {store.url: cut for store, cut in zip(stores, chosen.cuts, strict=True)}
    return Plan(cuts, reason, chosen, others, stores)


def choose_by_threshold(sizes: dict[str, float], last: str, threshold: float) -> Plan:
    """`sizes` has each store's mean original."""
    cuts = {url: last if size >= threshold else ORIGINALS for url, size in sizes.items()}
    means = ", ".join(f"{size:,.0f}" for size in sizes.values())
    reason = f"only originals of under {threshold:,.0f} bytes are sent, and the means are {means}"
    return Plan(cuts, reason)
