"""Moving a catalog to a new model: `model use`, and then `label` with no path."""

import shutil

import pytest
from support.agents import Agent, wait_for
from support.pictures import write_photo
from support.programs import in_mount_namespace
from support.vocabularies import PRIMARIES, names_by_photo, use_vocabulary

PATHS_AT_ONCE = 1000  # as in agent/ingest/scanner.c


@pytest.fixture
def taught(ndpipe, colours):
    """With a trained head, and no longer told which model to use."""
    ndpipe("label", colours)
    ndpipe("teach", "warm", *(colours / f"{name}.jpg" for name in ("red", "corner")))
    ndpipe("teach", "cold", *(colours / f"{name}.jpg" for name in ("blue", "cyan")))
    ndpipe("train")
    ndpipe.model = None
    return ndpipe


def move(ndpipe, model):
    use_vocabulary(ndpipe, PRIMARIES, "--model", model)
    return ndpipe("model", "use", model)


def versions_of(ndpipe):
    rows = ndpipe("export", "--labels", "--head", "custom").rows
    return {label["version"] for row in rows for label in row["labels"]}


def test_one_command_labels_and_trains_again(taught, tiny, tiny_siglip):
    lessons = taught("export", "--taught").rows
    status = taught("status")
    assert status.rows[0]["model"] == str(tiny)
    assert "'ndpipe model use google/siglip2-base-patch16-224' and then 'ndpipe l" in status.err

    assert "'ndpipe label' with no path" in move(taught, tiny_siglip).err
    assert "7 photos lack features" in taught("status").err
    done = taught("label")
    assert (done.stats["photos"], done.stats["computed"]) == (7, 7)
    assert done.by_name["red.jpg"]["labels"][0]["name"] == "red"
    assert (versions_of(taught), taught("status").err) == ({2}, "")
    assert taught("export", "--taught").rows == lessons

    assert taught("label").stats["bytes_read"] == 0
    assert taught("gc").rows[0]["models_removed"] == 1
    assert versions_of(taught) == {2}


def test_half_way_each_photo_has_its_old_labels_or_its_new(taught, tiny_siglip, colours):
    before = taught("export", "--labels").by_name
    old_word = before["green.jpg"]["labels"][0]["name"]
    move(taught, tiny_siglip)
    assert taught("export", "--labels").by_name == before

    taught("label", colours / "red.jpg", colours / "blue.jpg")
    taught("gc")
    rows = taught("export", "--labels").by_name
    assert {name for name in before if rows[name] != before[name]} == {"red.jpg", "blue.jpg"}
    assert (names_by_photo(taught)["blue.jpg"], versions_of(taught)) == (["blue"], {1})
    assert "green.jpg" in taught("search", old_word, "--min-score", 0).by_name
    assert "blue.jpg" in taught("search", "blue").by_name
    assert {"blue.jpg", "cyan.jpg"} <= taught("search", "cold").by_name.keys()


def test_a_running_agent_does_the_same(taught, tiny_siglip, colours):
    with Agent(taught, colours, model=False):
        move(taught, tiny_siglip)
        wait_for(lambda: versions_of(taught) == {2} and not taught.status()["stale"])
    assert names_by_photo(taught)["green.jpg"] == ["green"]


def test_a_model_for_one_run_names_the_next_step(taught, tiny, tiny_siglip):
    done = taught("label", "--model", tiny_siglip)
    assert f"the default is still {tiny}: run 'ndpipe model use'" in done.err
    taught("model", "use", tiny_siglip)
    assert taught("label").stats["computed"] == 0
    assert versions_of(taught) == {2}


@pytest.mark.parametrize("leaves_folder", [False, True])
def test_a_missing_library_loses_nothing(leaves_folder, taught, tiny_siglip, colours, tmp_path):
    before, lessons = taught("export", "--labels").rows, taught("export", "--taught").rows
    move(taught, tiny_siglip)
    colours.rename(tmp_path / "away")
    if leaves_folder:
        colours.mkdir()
    done = taught("label", code=4)
    assert (done.stats["unreachable"], done.stats["deleted"]) == (7, 0)
    assert done.err.count("cannot reach") == done.err.count("keeps its old labels") == 1
    taught("gc")
    assert taught("export", "--labels").rows == before
    assert taught("export", "--taught").rows == lessons

    (tmp_path / "away").rename(colours)
    assert taught("label").stats["computed"] == 7
    assert versions_of(taught) == {2}


def test_a_missing_mount_that_hid_other_files(ndpipe, library, tmp_path, can_mount):
    write_photo(tmp_path / "disk/a.jpg", 9)
    write_photo(library / "nas/hidden.jpg", 10)
    ndpipe("label", library, wrapper=in_mount_namespace(f"mount -B {tmp_path}/disk {library}/nas"))
    done = ndpipe("label", code=4)
    assert (done.stats["photos"], done.stats["unreachable"], done.stats["deleted"]) == (6, 1, 0)


def test_it_takes_no_photo_that_the_catalog_lacks(ndpipe, library):
    ndpipe("label", library, "--exclude", "0001.jpg")
    ndpipe("forget", library / "0002.jpg")
    shutil.copy(library / "0002.jpg", library / "0003.jpg")
    (library / "0004.jpg").unlink()
    write_photo(library / "0005.jpg", 50)
    write_photo(library / "new.jpg", 51)
    done = ndpipe("label")
    assert list(done.by_name) == ["0000.jpg", "0005.jpg"]
    assert done.stats["deleted"] == 1
    assert ndpipe("export", "--labels").paths == done.paths


def test_more_photos_than_one_batch_come_once_and_in_order(ndpipe, library):
    for number in range(PATHS_AT_ONCE):
        (library / f"link{number:04}.jpg").hardlink_to(library / "0000.jpg")
    paths = ndpipe("label", library).paths
    assert ndpipe("label").paths == paths


def test_wrong_usage(ndpipe, library):
    assert "label needs PATH..., as the catalog" in ndpipe("label", code=2).err
    assert not ndpipe.state.exists()
    ndpipe("label", library)
    assert "go with a PATH" in ndpipe("label", "--exclude", "0001.jpg", code=2).err
