"""Image-text models with the features that any model has, and their damaged files."""

import json
import shutil

import numpy as np
import pytest
from gpu.test_scheduling import Double
from PIL import Image
from safetensors.numpy import load_file
from support.copies import design_and_build, write_grainy
from support.programs import Ndpipe
from support.siglip import (
    WIDTH,
    siglip_tensors,
    split_into_shards,
    tokenizer_file,
    write_siglip,
)
from support.tuning import teach_striped, tensors_of, write_striped
from support.worlds import World

INDEX = "model.safetensors.index.json"


@pytest.fixture
def ndpipe(tmp_path):
    """Each test has its own model, so that it can damage it."""
    return Ndpipe(tmp_path / "state", write_siglip(tmp_path / "model"))


def found(ndpipe, *words):
    return set(ndpipe("search", *words).by_name)


def assert_knows_colours(ndpipe):
    """The first is no label, and the corner is found only by its regions."""
    assert {"red.jpg", "corner.jpg"} <= found(ndpipe, "rouge")
    assert not {"green.jpg", "blue.jpg", "cyan.jpg"} & found(ndpipe, "rouge")
    assert "blue.jpg" in found(ndpipe, "青")


def test_int8_keeps_regions_and_text(ndpipe, colours):
    stats = ndpipe("label", colours, "--precision", "int8").stats
    assert stats["precision"] == "int8"
    assert stats["int8"]["int8_layers"] > 5 and stats["int8"]["cosine"] >= 0.99
    assert_knows_colours(ndpipe)
    ndpipe("check")


def test_the_fit_decides_how_much_of_the_edge_is_seen(ndpipe, tmp_path):
    wide, scores = Image.new("RGB", (128, 64), (128, 128, 128)), {}
    wide.paste((255, 0, 0), (0, 0, 30, 64))
    wide.save(tmp_path / "wide.jpg", quality=95)
    for fit in "squash", "pad", "crop":
        catalog = Ndpipe(tmp_path / fit, ndpipe.model)
        catalog("label", tmp_path / "wide.jpg", "--fit", fit)
        (row,) = catalog("search", "rouge", "--min-score", 0).rows
        scores[fit] = row["match"]
    assert scores["squash"] > scores["pad"] > scores["crop"]


def test_compact_copies_keep_regions_and_text(ndpipe, colours):
    write_grainy(colours, 9)
    design_and_build(ndpipe, colours)
    result = ndpipe("label", colours)
    assert "it reads compact copies" in result.err
    assert_knows_colours(ndpipe)
    ndpipe("check")


def test_a_gpu_is_refused_or_passed_over(ndpipe, colours, tmp_path):
    double, reason = Double(tmp_path, ndpipe.model), "image-text models run on the CPU only"
    assert reason in double("label", colours, code=1).err
    result = double("label", colours, device="auto")
    assert reason in result.err
    assert (result.stats["computed"], result.stats["device"]) == (7, "cpu")
    assert_knows_colours(double.ndpipe)
    assert reason in double("doctor", "--model", ndpipe.model, device="auto").out
    assert reason in double("doctor", "--model", ndpipe.model, code=1).out


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught")
    ndpipe = Ndpipe(folder / "state", write_siglip(folder / "model", siglip_tensors()))
    teach_striped(ndpipe, folder / "photos", range(60))
    return ndpipe


@pytest.mark.parametrize(
    "options",
    [
        ("--split", "blocks.1"),
        ("--split", "attn_pool", "--activations", "bottleneck"),
        ("--split", "patch_embed", "--activations", "int8"),
        ("--split", "auto"),
    ],
    ids=str,
)
def test_a_deep_head_labels_new_photos_as_it_relabels_old_ones(taught, tmp_path, options):
    early, late = (
        Ndpipe(shutil.copytree(taught.state, tmp_path / name), taught.model) for name in "ab"
    )
    photos = write_striped(tmp_path / "new", range(100, 106))
    early("label", photos)
    for catalog in early, late:
        catalog("train", *options, "--steps", 4, "--force")
    late("label", photos)
    for head in "custom", "base":
        expected = World(early).scores(head)
        assert len(expected) == 66
        for path, scores in World(late).scores(head).items():
            assert scores == pytest.approx(expected[path], abs=0.01)
    late("check")


def test_an_export_has_the_poolings_tensors_whole(taught, tmp_path):
    ndpipe = Ndpipe(shutil.copytree(taught.state, tmp_path / "state"), taught.model)
    assert any(row["fits"] for row in ndpipe("plan", "--split", "attn_pool").rows)
    assert "to attn_pool" in ndpipe("train", "--split", "whole", code=2).err
    ndpipe("train", "--split", "attn_pool", "--steps", 4, "--force")
    ours, base = tensors_of(ndpipe, tmp_path / "w"), load_file(ndpipe.model / "model.safetensors")
    trained = {name for name in base if "vision_model.head" in name and "probe" not in name}
    assert ours.keys() == trained | {"weight", "bias"}
    for name in trained:
        assert ours[name].shape == base[name].shape
        assert 0 < np.abs(ours[name] - base[name]).max() < 0.1
        if "in_proj" in name:
            assert (ours[name][:WIDTH] == base[name][:WIDTH]).all()


def test_shards_give_the_features_of_one_file(ndpipe, colours, tmp_path):
    sharded = Ndpipe(tmp_path / "other", write_siglip(tmp_path / "sharded"))
    split_into_shards(sharded.model)
    for catalog in ndpipe, sharded:
        catalog("label", colours)
    np.testing.assert_equal(sharded.features(), ndpipe.features())
    assert_knows_colours(sharded)


def set_index(folder, weight_map):
    (folder / INDEX).write_text(json.dumps({"weight_map": weight_map}))


SHARD_DAMAGE = {
    "00002-of-00003.safetensors: No such file": lambda shards: shards[1].unlink(),
    "another shard has the tensor": lambda shards: shutil.copy(shards[0], shards[2]),
    "it ends before the tensor": lambda shards: shards[1].write_bytes(shards[1].read_bytes()[:-1]),
    "is missing": lambda shards: set_index(shards[0].parent, {"a": shards[0].name}),
    "it has no weight_map": lambda shards: set_index(shards[0].parent, {}),
    "is not in a safetensors file beside it": lambda shards: set_index(
        shards[0].parent, {"a": f"../model/{shards[0].name}"}
    ),
    INDEX: lambda shards: shards[0].with_name(INDEX).write_text('{"weight_map": {"a": '),
}


@pytest.mark.parametrize("message", SHARD_DAMAGE)
def test_damaged_shards_are_named_and_change_nothing(ndpipe, colours, message):
    shards = split_into_shards(ndpipe.model)
    ndpipe("label", colours / "red.jpg")
    before = World(ndpipe).scores("base")
    SHARD_DAMAGE[message](shards)
    assert message in ndpipe("label", colours, code=1).err
    assert World(ndpipe).scores("base") == before


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: None, "the tokenizer is missing"),
        (lambda: b"", "the tokenizer is damaged"),
        (lambda: tokenizer_file()[:1001], "the tokenizer is damaged"),
        (lambda: b'{"version": "1.0"}', "the tokenizer is damaged"),
        (lambda: tokenizer_file(300), "another model's: it has 300 tokens, not 320"),
        (lambda: tokenizer_file(330), "another model's: it has 330 tokens, not 320"),
    ],
)
def test_a_damaged_tokenizer_is_named_and_changes_nothing(
    ndpipe, colours, tmp_path, content, message
):
    ndpipe("label", colours)
    before, path = World(ndpipe).scores("base"), ndpipe.model / "tokenizer.model"
    path.unlink()
    if content() is not None:
        path.write_bytes(content())
    assert message in ndpipe("search", "rouge", code=1).err
    assert message in ndpipe("vocabulary", "add", "grün", code=1).err
    assert message in Ndpipe(tmp_path / "new", ndpipe.model)("label", colours, code=1).err
    assert World(ndpipe).scores("base") == before
    path.write_bytes(tokenizer_file())
    assert_knows_colours(ndpipe)


def test_a_tokenizer_may_have_a_few_tokens_that_the_table_lacks(ndpipe, colours):
    """Here it is one more piece, at the end of the file."""
    piece = b"\n\x08\n\x04blau\x18\x04"
    (ndpipe.model / "tokenizer.model").write_bytes(tokenizer_file() + piece)
    ndpipe("label", colours)
    assert_knows_colours(ndpipe)
    assert "a token that the model does not know" in ndpipe("search", "blau", code=None).err
