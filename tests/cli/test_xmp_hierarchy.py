"""The vocabulary's labels go into sidecars under their parents."""

import pytest
from support.programs import Ndpipe
from support.sidecars import edit, export, make, read, read_all, teach
from support.vocabularies import use_vocabulary
from support.words import VOCABULARY, start_catalog


@pytest.fixture
def ndpipe(tmp_path, tiny_siglip, colours):
    ndpipe = Ndpipe(tmp_path / "state", tiny_siglip)
    start_catalog(ndpipe)
    ndpipe("label", colours)
    return ndpipe


def under_prefix(*paths):
    return [[separator.join(("NDPipe", *path)) for path in paths] for separator in "/|/"]


def test_every_label_is_written_with_its_top_group_first(ndpipe, colours):
    scores = [x["score"] for row in ndpipe("export", "--labels").rows for x in row["labels"]]
    assert min(scores) < 0.7, "which a classifier's label would need"
    rows = export(ndpipe).rows
    assert [row["keywords"] for row in rows if "/red" in row["path"]] == [["colour|warm|red"]]
    assert read_all(colours.glob("*.xmp")) == {
        "red.jpg.xmp": under_prefix(("colour", "warm", "red")),
        "corner.jpg.xmp": under_prefix(("colour", "warm", "red")),
        "yellow.jpg.xmp": under_prefix(("colour", "warm", "yellow")),
        "blue.jpg.xmp": under_prefix(("colour", "blue")),
        "green.jpg.xmp": under_prefix(("green",)),
    }
    assert len(export(ndpipe, "--min-score", 0.7).rows) == sum(score < 0.7 for score in scores)


def test_a_new_vocabulary_moves_them_and_one_head_leaves_them(ndpipe, colours, tmp_path):
    sidecar = colours / "red.jpg.xmp"
    export(ndpipe)
    use_vocabulary(ndpipe, "red < fire/ice|steam\n")
    export(ndpipe)
    moved = [
        ["NDPipe/fire\u2215ice\u2223steam/red"],
        ["NDPipe|fire/ice\u2223steam|red"],
        ["NDPipe/fire\u2215ice\u2223steam/red"],
    ]
    assert read(sidecar)[0] == moved
    use_vocabulary(ndpipe, VOCABULARY)
    ndpipe("teach", "rose", colours / "red.jpg")
    export(ndpipe, "--head", "custom")
    assert read(sidecar)[0] == [a + b for a, b in zip(moved, under_prefix(["rose"]), strict=True)]


def test_neither_they_nor_their_parents_are_taught_back(ndpipe, colours):
    photo, sidecar = colours / "red.jpg", make(colours / "red.jpg.xmp", ["mine"])
    export(ndpipe)
    assert teach(ndpipe, photo) == ["mine"]

    # A photo manager lists each parent, and puts each level in the flat field.
    levels = ["NDPipe", "colour", "warm", "red"]
    flat = [f"-XMP-dc:Subject={word}" for word in ("mine", *levels)]
    parents = [f"-XMP-lr:HierarchicalSubject+={'|'.join(levels[:end])}" for end in (1, 2, 3)]
    edit(sidecar, *flat, *parents)
    assert teach(ndpipe, photo) == ["mine"]
    export(ndpipe)
    assert read(sidecar)[0][0] == ["mine", "NDPipe/colour/warm/red", "NDPipe/mine"]
    assert teach(ndpipe, photo) == ["mine"]
