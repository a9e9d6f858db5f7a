"""The package's parts that need no store: the cost model, and the reader of batches."""

import json
import math
import random

import pytest
from ndpipe.batches import parse_batch
from ndpipe.costs import Cut, StoreFacts, choose_by_cost, choose_by_threshold
from ndpipe.measures import fit_rates


def store(url="a", link=1e9, slowness=1, original=50e3, cached=True):
    def cut(name, size, work, client, memory):
        return Cut(name, size, work * slowness, work * slowness * (not cached), client, memory)

    cuts = [
        cut("originals", original, 0, 0.024, 90e6),
        cut("layer1", 400e3, 0.004, 0.016, 20e6),
        cut("layer3", 100e3, 0.008, 0.010, 0),
    ]
    return StoreFacts(url, 1000, link, cuts)


def choice(*stores, epochs=1, ranks=1, memory=1e9):
    return list(choose_by_cost(stores, epochs, ranks, memory).cuts.values())


def test_each_fact_moves_the_choice():
    assert choice(store()) == ["layer3"]
    assert choice(store(link=1e6)) == ["originals"]
    assert choice(store(link=1e6, original=3e6)) == ["layer3"]
    assert choice(store(link=1e6), memory=50e6) == ["layer3"]
    assert choice(store(slowness=4)) == ["layer1"]
    assert choice(store(slowness=10)) == ["originals"]
    assert choice(store(slowness=10), epochs=20) == ["layer3"]
    assert choice(store(slowness=10, cached=False), epochs=20) == ["originals"]
    assert choice(store(), ranks=8) == ["originals"]


def test_only_a_busy_store_is_spared():
    plan = choose_by_cost([store("idle"), store("busy", slowness=20)], 1, 1, 1e9)
    assert plan.cuts == {"idle": "layer3", "busy": "originals"}
    assert plan.chosen.seconds < min(other.seconds for other in plan.others)
    assert "busy sends originals\nbecause that is quickest over 1 epoch;" in plan.explain()
    assert "set by the client" in plan.explain()


def test_a_stores_time_is_divided_between_operations_and_bytes():
    assert fit_rates([1, 10], [400, 100], [2 + 40, 20 + 10]) == pytest.approx((2, 0.1))
    assert fit_rates([5, 5], [100, 100], [11, 10]) == (2, 0)  # one frozen block
    assert fit_rates([1, 10], [400, 100], [1, 20]) == (2, 0)  # noise makes neither negative
    assert fit_rates([1, 10], [400, 100], [900, 20]) == (0, 0.2)


def test_the_threshold_goes_by_each_stores_mean_original():
    plan = choose_by_threshold({"a": 99, "b": 100}, "layer3", 100)
    assert plan.cuts == {"a": "originals", "b": "layer3"}


def test_a_spoilt_batch_is_refused_or_consistent():
    def pack(header, data=bytes(18)):
        text = json.dumps(header).encode()
        return len(text).to_bytes(8, "little") + text + data

    def sound():
        items = [{"id": n, "sha256": "0", "size": 6 * n, "shape": [n, 3]} for n in (1, 2)]
        return {"seconds": 0.5, "items": [*items, {"id": 3, "error": "gone"}]}

    assert [len(x.data) for x in parse_batch(pack(sound()), [1, 2, 3], "stem").items] == [6, 12, 0]
    chance, refused = random.Random(0), 0
    oddities = [None, -6, 0, 1.5, 10**400, "a", [], {}, [-1, -3], [[1]], True]
    for _ in range(20000):
        header = sound()
        holder = chance.choice([header, *header["items"]])
        if chance.random() < 0.6:
            holder[chance.choice(list(holder))] = chance.choice(oddities)
        body = bytearray(pack(header))
        for _ in range(chance.choice([0, 0, 1, 3])):
            at = chance.randrange(len(body))
            body[at : at + chance.randrange(3)] = chance.randbytes(chance.randrange(3))
        try:
            items = parse_batch(bytes(body), [1, 2, 3], "stem").items
        except ValueError:
            refused += 1
            continue
        assert [item.id for item in items] == [1, 2, 3][: len(items)]
        assert all(x.error or len(x.data) == 2 * math.prod(x.shape) for x in items)
    assert 5000 < refused < 19000
