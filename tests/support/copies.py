"""Reading a catalog's compact copies by the documented format, with none of our own code."""

import sqlite3
import struct
from contextlib import closing

from .pictures import encode, grainy, write


def write_grainy(folder, count, first=0, size=(320, 240)):
    """Photos that are much larger than their copies for a tiny model."""
    seeds = range(first, first + count)
    return [
        write(folder / f"{seed:04}.jpg", encode(grainy(seed, size), quality=95)) for seed in seeds
    ]


def read_copies(state):
    """The newest design's JPEGs, by their photos' paths."""
    with closing(sqlite3.connect(state / "catalog.db")) as db:
        rows = db.execute(
            "SELECT path, content, pack, start, c.size FROM copies c JOIN photos USING (content)"
            " WHERE design = (SELECT id FROM designs ORDER BY chosen DESC) AND NOT deleted"
        ).fetchall()
    packs = {int(path.stem): path.read_bytes() for path in state.glob("copies/*.pack")}
    copies = {}
    for path, content, pack, start, size in rows:
        assert packs[pack].startswith(b"NDPCOPY\0\1\0\0\0")
        assert struct.unpack_from("<qq", packs[pack], start + 8) == (content, size)
        copies[path.decode(errors="surrogateescape")] = packs[pack][start + 24 : start + 24 + size]
    return copies


def design_and_build(ndpipe, library, *options):
    ndpipe("compact", "design", library, "--model", ndpipe.model, "--sample", 8, *options)
    return ndpipe("compact", "build", library)
