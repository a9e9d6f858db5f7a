"""Catalogs of the tiny image-text model, with a vocabulary of the colours that it knows."""

import itertools

from .programs import preload

PRIMARIES = "* colour, hue\nred, scarlet < colour\ngreen < colour\nblue < colour\n"
SECONDARIES = "yellow\nmagenta\ncyan\n"


def write_vocabulary(ndpipe, text):
    file = ndpipe.state.with_suffix(".txt")
    file.parent.mkdir(exist_ok=True)
    file.write_text(text)
    return file


def use_vocabulary(ndpipe, text, *options, **how):
    return ndpipe("vocabulary", "use", write_vocabulary(ndpipe, text), *options, **how)


def label_colours(ndpipe, model, photos, text=PRIMARIES):
    ndpipe.model = model
    use_vocabulary(ndpipe, text, "--model", model)
    return ndpipe("label", photos)


def names_by_photo(ndpipe, head="base"):
    rows = ndpipe("export", "--labels", "--head", head).by_name
    return {name: [label["name"] for label in row["labels"]] for name, row in rows.items()}


def cut_short(ndpipe, text):
    """Kill `vocabulary use` at one write after another, until it has stored the vocabulary."""
    for call in itertools.count(1):
        faults = preload("faults", FAULT_FOLDER=ndpipe.state, FAULT_MODE="kill", FAULT_AT=call)
        use_vocabulary(ndpipe, text, code=-9, env=faults)
        if ndpipe("vocabulary", "show").out == text:
            return
