"""Catalogs of photos that exist only as features, drawn around one point for each kind."""

import subprocess
import zlib

import numpy as np

from .programs import BUILD

WIDTH = 32  # the tiny model's


def centre(kind):
    """A kind such as "dog+beach" has something of both."""
    seeds = (zlib.crc32(part.encode()) for part in kind.split("+"))
    return sum(np.random.default_rng(seed).normal(size=WIDTH) for seed in seeds)


class World:
    def __init__(self, ndpipe, spread=0.5):
        self.ndpipe, self.spread = ndpipe, spread
        self.random, self.count = np.random.default_rng(0), 0

    def draw(self, kind, count):
        return centre(kind) + self.random.normal(0, self.spread, (count, WIDTH))

    def store(self, features):
        command = [BUILD / "tests/populate", self.ndpipe.state, self.ndpipe.model, str(self.count)]
        subprocess.run(command, input=np.float16(features).tobytes(), check=True)
        self.count += len(features)
        return [f"/generated/{n:07}.jpg" for n in range(self.count - len(features), self.count)]

    def add(self, kind, count):
        return self.store(self.draw(kind, count))

    def table(self, rows):
        """A CSV of (path, label) or (path, label, group)."""
        file = self.ndpipe.state.with_suffix(".csv")
        file.write_text("".join(",".join(row) + "\n" for row in [("path,label,group",), *rows]))
        return file

    def rows(self, counts):
        pairs = ((path, kind) for kind, count in counts.items() for path in self.add(kind, count))
        return [(path, label) for path, kind in pairs for label in kind.split("+")]

    def teach(self, counts, *options):
        rows = self.rows(counts)
        self.ndpipe("teach", "--csv", self.table(rows), *options)
        return rows

    def evaluate(self, counts, *options):
        return self.ndpipe("eval", "--csv", self.table(self.rows(counts)), *options).rows[0]

    def scores(self, head="custom"):
        rows = self.ndpipe("export", "--labels", "--head", head).rows
        return {
            row["path"]: {label["name"]: label["score"] for label in row["labels"]} for row in rows
        }
