"""The labels in use, with their counts."""

import shutil

from support.models import write_opinionated


def counts(result):
    return [(row["head"], row["name"], row["photos"], row["taught"]) for row in result.rows]


def test_it_counts_taught_labels_and_sure_predictions(ndpipe, library, tmp_path):
    ndpipe.model = write_opinionated(tmp_path / "model", {1: 0.55, 2: 0.35, 3: 0.1})
    photos = sorted(library.iterdir())
    shutil.copy(photos[0], library / "copy.jpg")
    ndpipe("label", library)
    ndpipe("teach", "owl", *photos[:2], "--head", "birds")
    ndpipe("teach", "owl", photos[2], "--not", "--head", "birds")

    base = [("base", "goldfish", 7, 0), ("base", "great white shark", 7, 0)]
    assert counts(ndpipe("labels", "list")) == [*base, ("birds", "owl", 3, 3)]
    assert counts(ndpipe("labels", "list", "--head", "base")) == base
    assert "no head named 'none'" in ndpipe("labels", "list", "--head", "none", code=1).err
    assert counts(ndpipe("labels", "list", "--fit", "pad")) == [("birds", "owl", 3, 3)]


def test_photos_count_once_while_they_move_to_another_model(ndpipe, library, tmp_path):
    ndpipe.model = write_opinionated(tmp_path / "old", {1: 0.9})
    ndpipe("label", library)
    ndpipe.model = None
    ndpipe("model", "use", write_opinionated(tmp_path / "new", {2: 0.9}))
    assert counts(ndpipe("labels", "list")) == [("base", "goldfish", 6, 0)]
    ndpipe("label", *sorted(library.iterdir())[:2])
    expected = [("base", "great white shark", 2, 0), ("base", "goldfish", 4, 0)]
    assert counts(ndpipe("labels", "list")) == expected


def test_it_makes_no_catalog(ndpipe):
    result = ndpipe("labels", "list", "--format", "csv")
    assert result.out == "head,name,photos,taught\n" and "is empty" in result.err
    assert not ndpipe.state.exists()
