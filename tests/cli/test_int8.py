# SPDX-License-Identifier: MIT
"""--precision int8: its calibration, and what the catalog makes of it."""

import sqlite3

import numpy as np
import pytest
from gpu.test_scheduling import Double
from support.agents import Agent, wait_for
from support.models import resnet_tensors, write_model
from support.pictures import write, write_library
from support.programs import Ndpipe

INT8 = ("--precision", "int8")


@pytest.fixture
def ndpipe(tmp_path):
    return Ndpipe(tmp_path / "state", write_model(tmp_path / "model", resnet_tensors(width=16)))


@pytest.fixture
def library(tmp_path):
    write_library(tmp_path / "photos", 40)
    return tmp_path / "photos"


def models(ndpipe):
    rows = ndpipe("model", "list").rows
    return [(row["int8"], row["default"], row["photos"]) for row in rows if row["photos"]]


def test_the_reported_agreement_is_that_of_the_features(ndpipe, library):
    ndpipe("label", library)
    result = ndpipe("label", library, *INT8)
    agreement = result.stats["int8"]
    assert (result.stats["precision"], result.stats["computed"]) == ("int8", 40)
    assert (agreement["photos"], agreement["compared"], agreement["int8_layers"]) == (20, 20, 4)
    assert f"mean cosine of {agreement['cosine']:.4f}" in result.err

    exact, narrow = (np.array(list(ndpipe.features(*how).values())) for how in ((), INT8))
    cosines = (
        (exact * narrow).sum(1) / np.linalg.norm(exact, axis=1) / np.linalg.norm(narrow, axis=1)
    )
    assert (exact != narrow).any()
    assert cosines.mean() == pytest.approx(agreement["cosine"], abs=1e-3)
    assert models(ndpipe) == [(False, True, 40), (True, False, 40)]


def test_the_first_run_sets_the_default_and_its_calibration_lasts(ndpipe, library, tmp_path):
    ndpipe("label", library, *INT8)
    before = ndpipe.features()
    write_library(library, 30, first=100)
    later = ndpipe("label", library)
    assert (later.stats["precision"], later.stats["computed"]) == ("int8", 30)
    assert "calibrating" not in later.err

    query = write(tmp_path / "query.jpg", (library / "0003.jpg").read_bytes() + b"x")
    best = ndpipe("search", "--like", query).rows[0]
    assert best["path"].endswith("0003.jpg") and best["match"] > 0.99999

    ndpipe("backup", tmp_path / "copy")
    copy = Ndpipe(tmp_path / "copy")
    assert copy("label", query).stats["computed"] == 1
    assert (copy.features()[str(query)] == before[str(library / "0003.jpg")]).all()

    assert ndpipe("label", query, "--precision", "fp32").stats["precision"] == "fp32"
    assert models(ndpipe) == [(True, True, 70), (False, False, 1)]


def test_model_use_switches_and_recalibrates(ndpipe, library):
    assert "label FOLDER" in ndpipe("model", "use", *INT8, code=1).err
    assert not ndpipe.state.exists()
    few = ndpipe("label", library / "0000.jpg", *INT8)
    assert "--recalibrate" in few.err and few.stats["int8"]["photos"] == 1
    ndpipe("label", library)
    assert "calibrating" not in ndpipe("model", "use", *INT8).err

    assert "40 photos without features" in ndpipe("model", "use", "--recalibrate").err
    assert ndpipe("model", "inspect").rows[0]["int8"]["photos"] == 20
    assert len(ndpipe("export", "--labels").rows) == 40
    assert ndpipe("label", library).stats["computed"] == 40
    ndpipe("gc")
    assert models(ndpipe) == [(True, True, 40)]

    ndpipe("model", "use", "--recalibrate", "--precision", "fp32", code=2)
    ndpipe("model", "use", "--precision", "fp32")
    assert ndpipe("label", library).stats["precision"] == "fp32"


def test_heads_are_trained_on_int8_features(ndpipe, tmp_path):
    for index, name in enumerate(("cats", "dogs")):
        write_library(tmp_path / "taught" / name, 10, first=10 * index)
    options = ("--head", "base", "--model", ndpipe.model, *INT8)
    assert ndpipe("eval", tmp_path / "taught", *options, code=None).stats["int8"]
    ndpipe("teach", "--folders", tmp_path / "taught")
    assert ndpipe("train").stats["examples"] == 20
    assert ndpipe("eval", tmp_path / "taught").rows[0]["photos"] == 20
    assert "precision" in ndpipe("train", "--precision", "fp32", code=1).err


def test_copies_and_broken_files_are_no_part_of_the_sample(ndpipe, tmp_path):
    photo = write_library(tmp_path / "photos", 2)[0]
    for index in range(20):
        write(photo.with_name(f"copy{index}.jpg"), photo.read_bytes())
        write(tmp_path / f"broken/{index}.jpg", b"no photo")
    assert "none that can be read" in ndpipe("label", tmp_path / "broken", *INT8, code=1).err
    result = ndpipe("label", photo.parent, tmp_path / "broken", *INT8, code=3)
    assert result.stats["int8"]["photos"] == 2


def test_a_damaged_calibration_is_refused_and_can_be_made_again(ndpipe, library):
    ndpipe("label", library, *INT8)
    with sqlite3.connect(ndpipe.state / "catalog.db") as database:
        database.execute("UPDATE calibrations SET data = substr(data, 2)")
    database.close()
    for command in (("label", library), ("check",)):
        assert "calibration in" in ndpipe(*command, code=1).err
    assert len(ndpipe("export", "--labels").rows) == 40
    ndpipe("model", "use", "--recalibrate")
    assert ndpipe("label", library).stats["computed"] == 0
    ndpipe("check")


def test_int8_keeps_off_the_gpu(ndpipe, library, tmp_path):
    env = Double(tmp_path, ndpipe.model).environment()
    ndpipe("label", library, *INT8, env=env)
    assert ndpipe("label", library, env=env).stats["device"] == "cpu"
    refused = ndpipe("label", library, "--device", "cuda", env=env, code=1)
    assert "--precision fp16" in refused.err
    assert ndpipe("label", library, "--precision", "fp16", env=env).stats["gpu_computed"] == 40


def test_an_agent_calibrates_on_its_library(ndpipe, library):
    with Agent(ndpipe, library, *INT8):
        wait_for(lambda: models(ndpipe) == [(True, True, 40)])


def test_an_agent_uses_fp32_until_it_has_photos(ndpipe, tmp_path):
    write_library(tmp_path / "photos", 2)
    with Agent(ndpipe, tmp_path / "photos", *INT8, "--rescan", 1) as agent:
        wait_for(lambda: models(ndpipe) == [(False, True, 2)])
        write_library(agent.library, 20, first=10)
        wait_for(lambda: models(ndpipe)[0] == (True, True, 22))
    assert "using fp32 meanwhile" in agent.log.read_text()
