"""Searching in any words, with a tiny image-text model that knows colours."""

import shutil
from pathlib import Path

import pytest
from PIL import Image
from support.programs import Ndpipe
from support.siglip import COLOURS, colour_tensors, write_siglip


@pytest.fixture
def ndpipe(tmp_path, tiny_siglip, colours):
    ndpipe = Ndpipe(tmp_path / "state", tiny_siglip)
    ndpipe("label", colours)
    return ndpipe


def found(result):
    return [Path(path).stem for path in result.paths]


def use_vocabulary(ndpipe, tmp_path, text):
    (tmp_path / "words.txt").write_text(text)
    ndpipe("vocabulary", "use", tmp_path / "words.txt")


def labels_of(ndpipe, photo):
    return [label["name"] for label in ndpipe("label", photo).rows[0]["labels"]]


def write_halves(path, left, right):
    photo = Image.new("RGB", (64, 64), left)
    photo.paste(right, (32, 0, 64, 64))
    photo.save(path, quality=95)
    return path


@pytest.mark.parametrize(
    ("text", "photos"),
    [
        ("yellow", ["yellow"]),
        ("YELLOW", ["yellow"]),
        ("rouge", ["red", "corner"]),
        ("grün", ["green"]),
        ("gru\u0308n", ["green"]),
        ("青", ["blue"]),
    ],
)
def test_words_that_are_no_labels_find_their_photos_and_no_others(ndpipe, text, photos):
    result = ndpipe("search", text)
    assert found(result) == photos
    assert all(0.4 <= row["match"] <= 1 for row in result.rows)


def test_something_absent_finds_nothing_and_says_why(ndpipe):
    result = ndpipe("search", "a", "lazy", "fox")
    assert not result.rows
    assert "no photo matches 'a lazy fox'" in result.err and "--min-score" in result.err


def test_with_no_cut_off_every_photo_is_ranked(ndpipe):
    rows = ndpipe("search", "red", "--min-score", "0", "--limit", "0").rows
    matches = [row["match"] for row in rows]
    assert len(rows) == len(COLOURS) + 1 and matches == sorted(matches, reverse=True)
    assert Path(rows[-1]["path"]).stem == "cyan" and matches[-1] >= 0
    assert found(ndpipe("search", "red", "--min-score", "0.9")) == ["red"]


def test_a_small_thing_is_found_by_its_region(ndpipe, colours):
    """Both have the same mean colour, and so the same features."""
    spread = Image.new("RGB", (64, 64), (128, 128, 128))
    for x, y in (0, 0), (48, 0), (0, 48), (48, 48):
        spread.paste(COLOURS["red"], (x, y, x + 16, y + 16))
    spread.save(colours / "spread.jpg", quality=95)
    ndpipe("label", colours)
    alike = ndpipe("search", "--like", colours / "corner.jpg").by_name
    assert alike["spread.jpg"]["match"] > 0.95
    assert found(ndpipe("search", "red")) == ["red", "corner"]


def test_a_match_does_not_depend_on_the_rest_of_the_library(ndpipe, tmp_path, colours):
    alone = Ndpipe(tmp_path / "alone", ndpipe.model)
    alone("label", colours / "corner.jpg")
    among = ndpipe("search", "red").by_name["corner.jpg"]["match"]
    assert alone("search", "red").rows[0]["match"] == among


def test_a_group_finds_the_photos_of_its_labels(ndpipe, tmp_path):
    use_vocabulary(ndpipe, tmp_path, "* warm, hot\nyellow, amber < warm\nmagenta < warm\nblue\n")
    assert sorted(found(ndpipe("search", "hot"))) == ["magenta", "yellow"]
    assert found(ndpipe("search", "amber")) == ["yellow"]


def test_taught_labels_win_over_the_words(ndpipe, colours):
    ndpipe("teach", "red", colours / "blue.jpg")
    ndpipe("teach", "--not", "red", colours / "red.jpg")
    result = ndpipe("search", "red")
    assert found(result) == ["blue", "corner"] and result.rows[0]["match"] == 1


def test_two_things_of_one_kind_are_both_labels_if_each_has_a_region(ndpipe, tmp_path):
    use_vocabulary(ndpipe, tmp_path, "red < colour\nyellow < colour\nblue < colour\n")
    both = write_halves(tmp_path / "both.jpg", COLOURS["red"], COLOURS["yellow"])
    assert sorted(labels_of(ndpipe, both)) == ["red", "yellow"]


@pytest.mark.parametrize(
    ("vocabulary", "labels"),
    [
        ("red < colour\nyellow < colour", ["red"]),
        ("red < warm\nyellow < bright\n* warm < colour\n* bright < colour", ["red"]),
        ("red < colour\nyellow < mood", ["red", "yellow"]),
        ("red < colour\nyellow < red", ["red", "yellow"]),
        ("red\nyellow", ["red", "yellow"]),
    ],
)
def test_a_label_that_only_echoes_a_better_one_of_its_kind_is_left_out(
    ndpipe, tmp_path, vocabulary, labels
):
    use_vocabulary(ndpipe, tmp_path, vocabulary)
    orange = write_halves(tmp_path / "orange.jpg", (255, 120, 0), (255, 120, 0))
    assert labels_of(ndpipe, orange) == labels


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs some words"),
        (" \t\xa0", "has no words"),
        ("é" * 100, "too long"),
        ("red " * 10_000, "over the limit"),
        (b"r\xe9d", "not valid UTF-8"),
    ],
    ids=["empty", "blank", "many tokens", "many bytes", "Latin-1"],
)
def test_text_that_cannot_be_read_is_refused_with_the_cause(ndpipe, text, cause):
    before = ndpipe.status()["cursor"]
    result = ndpipe("search", text, code=2)
    assert cause in result.err and not result.out
    assert ndpipe.status()["cursor"] == before


def test_a_model_that_reads_no_text_names_the_remedy(tmp_path, tiny, library):
    ndpipe = Ndpipe(tmp_path / "classifier", tiny)
    ndpipe("label", library)
    result = ndpipe("search", "a walk on the beach")
    assert not result.rows and "ndpipe model use google/siglip2" in result.err
    assert "model use" not in ndpipe("search", "dog").err


def test_only_new_words_need_the_models_files(tmp_path, tiny_siglip, colours):
    model = shutil.copytree(tiny_siglip, tmp_path / "model")
    ndpipe = Ndpipe(tmp_path / "own", model)
    ndpipe("label", colours)
    use_vocabulary(ndpipe, tmp_path, "red\n")
    shutil.rmtree(model)
    assert found(ndpipe("search", "red")) == ["red", "corner"]
    assert "need the catalog's model" in ndpipe("search", "blue", code=1).err
    write_siglip(model, colour_tensors(seed=1))
    assert "has changed" in ndpipe("search", "blue", code=1).err


def test_photos_that_await_the_new_model_are_counted(tmp_path, tiny, tiny_siglip, colours):
    ndpipe = Ndpipe(tmp_path / "moving")
    ndpipe("label", colours, "--model", tiny)
    ndpipe("model", "use", tiny_siglip)
    ndpipe("label", colours / "red.jpg")
    result = ndpipe("search", "rouge")
    assert found(result) == ["red"]
    assert "6 photos are searched by label only, until 'ndpipe label'" in result.err
    ndpipe("label")
    assert ndpipe("search", "rouge").err == ""
