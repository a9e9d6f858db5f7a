"""Heads of tags: each is learned against the library, and by itself."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from support.programs import Ndpipe
from support.tags import given, paint, write_tag_library
from support.vocabularies import use_vocabulary


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_tag_library(tmp_path_factory.mktemp("tags"))


@pytest.fixture(params=["features", "regions"])
def labelled(request, tmp_path, tiny, tiny_siglip, photos):
    ndpipe = Ndpipe(tmp_path / "state", tiny if request.param == "features" else tiny_siglip)
    ndpipe("label", photos["red"][0].parent)
    return ndpipe


@pytest.fixture
def reader(tmp_path, tiny_siglip, photos):
    ndpipe = Ndpipe(tmp_path / "state", tiny_siglip)
    ndpipe("label", photos["red"][0].parent)
    return ndpipe


def scores(ndpipe, tag):
    rows = ndpipe("search", tag, "--head", "custom", "--min-score", 0, "--limit", 0).rows
    return {Path(row["path"]): row["match"] for row in rows}


def test_two_tags_leave_the_rest_of_the_library_alone(labelled, photos):
    labelled("teach", "first", *photos["red"][:4])
    labelled("teach", "second", *photos["blue"][:4])
    done = labelled("train")
    summary = done.rows[0]
    assert (summary["kind"], summary["activation"]) == ("tags", "sigmoid")
    assert given(labelled, "first") == set(photos["red"])
    assert given(labelled, "second") == set(photos["blue"])
    others = sum(map(len, photos.values())) - 4
    assert [tag["coverage"] for tag in summary["classes"]] == pytest.approx([4 / others] * 2)

    row = labelled("label", photos["green"][0], "--head", "custom").rows[0]
    assert row["labels"] == []


def test_teaching_one_tag_changes_no_others_scores(labelled, photos):
    labelled("teach", "first", *photos["red"][:4])
    labelled("train")
    before = scores(labelled, "first")
    assert len(before) == sum(map(len, photos.values()))
    labelled("teach", "another", *photos["red"][2:6], *photos["green"][:3])
    labelled("teach", "--not", "another", photos["blue"][0])
    assert labelled("train").rows[0]["published"]
    assert scores(labelled, "first") == pytest.approx(before, abs=1e-4)


def test_new_photos_get_what_relabelling_gives(labelled, photos, tmp_path):
    labelled("teach", "first", *photos["red"][:4])
    labelled("train")
    copy = tmp_path / "copy.jpg"
    copy.write_bytes(photos["red"][-1].read_bytes() + b"other bytes")
    (label,) = labelled("label", copy, "--head", "custom").rows[0]["labels"]
    assert label["score"] == pytest.approx(scores(labelled, "first")[photos["red"][-1]], abs=1e-3)


def test_a_negative_example_pushes_its_like_down(labelled, photos):
    labelled("teach", "warm", *photos["red"][:3], photos["yellow"][0])
    labelled("train")
    before = scores(labelled, "warm")
    labelled("teach", "--not", "warm", *photos["yellow"][1:4])
    labelled("train", "--force")
    after = scores(labelled, "warm")
    assert all(after[photo] < before[photo] for photo in photos["yellow"][4:])
    assert set(photos["red"]) <= given(labelled, "warm")


def test_shots_of_one_scene_are_not_tested_on_each_other(labelled, photos, tmp_path):
    for number in range(5):
        shot = tmp_path / f"shot{number}.jpg"
        paint((255, 128, 128), seed=1).save(shot, quality=90 + number)
        labelled("teach", "tag1", shot)
    done = labelled("train")
    assert (done.rows[0]["held_out"], done.rows[0]["accuracy"]) == (0, None)
    assert "the accuracy is unknown" in done.err


def test_a_few_examples_give_a_wide_interval_and_say_so(labelled, photos):
    labelled("teach", "first", *photos["red"][:3], *photos["yellow"][:3], *photos["green"][:2])
    done = labelled("train")
    summary = done.rows[0]
    assert summary["accuracy_low"] <= summary["accuracy"] <= summary["accuracy_high"]
    assert summary["accuracy_high"] - summary["accuracy_low"] > 0.3
    assert "too few examples" in done.err


def test_with_no_other_photos_a_tag_is_given_to_none(tmp_path, tiny, photos):
    ndpipe = Ndpipe(tmp_path / "state", tiny)
    ndpipe("label", *photos["red"][:4])
    ndpipe("teach", "first", *photos["red"][:4])
    assert "every photo is an example of 'first'" in ndpipe("train").err
    ndpipe("label", photos["red"][0].parent)
    assert given(ndpipe, "first") == set(photos["red"][:4])
    ndpipe("train")
    assert given(ndpipe, "first") == set(photos["red"])


def test_a_version_that_loses_the_earlier_examples_is_held_back(reader, photos, tmp_path):
    reader("teach", "first", *photos["red"])
    reader("train")
    reader("teach", "first", *write_tag_library(tmp_path / "more", 24)["cyan"])
    done = reader("train")
    assert not done.rows[0]["published"] and "it finds 8 fewer" in done.err


def test_a_name_finds_what_its_one_example_does_not_show(reader, photos, tmp_path):
    example = tmp_path / "orange.jpg"
    paint((255, 100, 0), seed=1).save(example)
    for name in "rouge", "tag1":
        reader("teach", name, example)
    reader("train")

    def lead(found):
        return min(found[x] for x in photos["red"]) - max(found[x] for x in photos["yellow"])

    assert lead(scores(reader, "rouge")) > max(lead(scores(reader, "tag1")), 0)


def test_a_name_that_the_examples_contradict_counts_for_nothing(reader, photos):
    reader("teach", "red", *photos["blue"][:5])
    reader("teach", "é" * 200, *photos["green"][:5])
    reader("train")
    assert given(reader, "red") == set(photos["blue"])
    assert given(reader, "é" * 200) == set(photos["green"])


def test_correcting_a_built_in_label_removes_it(reader, photos):
    use_vocabulary(reader, "red\nblue\n")
    photo = photos["red"][0]
    assert [label["name"] for label in reader("label", photo).rows[0]["labels"]] == ["red"]
    reader("teach", "--not", "red", photo)
    assert reader("label", photo).rows[0]["labels"] == []


def test_names_need_the_tokenizer_unless_the_vocabulary_has_them(tmp_path, tiny_siglip, photos):
    ndpipe = Ndpipe(tmp_path / "state", shutil.copytree(tiny_siglip, tmp_path / "model"))
    ndpipe("label", photos["red"][0].parent)
    ndpipe("teach", "sunset", *photos["red"][:4])
    (ndpipe.model / "tokenizer.model").write_bytes(b"damaged")
    ndpipe("train")
    ndpipe("teach", "tag1", *photos["blue"][:4])
    assert "cannot read the labels' names" in ndpipe("train", code=1).err


def test_only_tags_without_regions_are_a_linear_layer(labelled, photos, tmp_path, tiny):
    labelled("teach", "first", *photos["red"][:4])
    labelled("train")
    file = tmp_path / "head.safetensors"
    if labelled.model != tiny:
        assert "score regions too" in labelled("model", "export", file, code=1).err
        return
    labelled("model", "export", file)
    layer, photo = load_file(file), photos["red"][-1]
    logit = layer["weight"][0] @ labelled.features()[str(photo)] + layer["bias"][0]
    assert 1 / (1 + np.exp(-logit)) == pytest.approx(scores(labelled, "first")[photo], abs=1e-3)
