"""For tests of searching in any words, with the tiny model that knows colours."""

from contextlib import contextmanager
from pathlib import Path

from .agents import wait_for
from .vocabularies import use_vocabulary

VOCABULARY = """\
* colour, hue
* warm, fiery < colour
red, scarlet < warm
yellow < warm
blue < colour
green
"""


def start_catalog(ndpipe):
    use_vocabulary(ndpipe, VOCABULARY, "--model", ndpipe.model)
    return ndpipe


def stems(rows):
    return [Path(row["path"]).stem for row in rows]


@contextmanager
def tokenizer_held(hold):
    """For programs with HOLD_TOKENIZER=`hold`: yields a function that waits until one is held."""
    hold.touch()
    try:
        yield lambda: wait_for(hold.read_text)
    finally:
        hold.unlink()
