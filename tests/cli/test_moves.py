"""Taught labels follow a photo whose metadata and name change together."""

import csv
import shutil
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import pytest
from PIL import Image
from support.agents import Agent, wait_for
from support.pictures import (
    encode,
    exif,
    make_dng,
    picture,
    write,
    write_library,
    write_photo,
    write_tints,
)


def taught(ndpipe, folder):
    rows = ndpipe("export", "--taught").rows
    return sorted((x["path"].removeprefix(f"{folder}/"), x["label"], x["flagged"]) for x in rows)


def edit(photo, name, change="-AllDates=2024:04:27 09:30:00"):
    subprocess.run(["exiftool", "-q", "-overwrite_original", change, photo], check=True)
    name.parent.mkdir(exist_ok=True)
    return photo.rename(name)


@pytest.fixture
def pets(ndpipe, library):
    ndpipe("label", library)
    ndpipe("teach", "cat", library / "0000.jpg")
    ndpipe("teach", "Fido", library / "0001.jpg")
    return library / "0000.jpg", library / "0001.jpg"


def test_the_labels_are_there_in_the_same_run(ndpipe, library, pets):
    cat = edit(pets[0], library / "2024/cat.jpg")
    row = ndpipe("label", cat.parent, "--head", "custom").by_name["cat.jpg"]
    assert [(x["name"], x["source"]) for x in row["labels"]] == [("cat", "taught")]
    assert taught(ndpipe, library) == [("0001.jpg", "Fido", False), ("2024/cat.jpg", "cat", False)]

    # A label that was taken off stays off, and forgetting the photo finds its earlier edits.
    ndpipe("teach", "--remove", "cat", cat)
    cat = edit(cat, library / "again.jpg", "-Rating=5")
    ndpipe("label", library)
    assert taught(ndpipe, library) == [("0001.jpg", "Fido", False)]
    dog = edit(pets[1], library / "dog.jpg")
    ndpipe("label", library)
    ndpipe("label", edit(dog, dog, "-Rating=5"))
    assert taught(ndpipe, library) == [("dog.jpg", "Fido", False)]
    ndpipe("forget", dog)
    stored = (ndpipe.state / "catalog.db").read_bytes()
    assert b"0001.jpg" not in stored and b"Fido" not in stored


@pytest.mark.parametrize("first", ["deletion", "arrival"])
def test_the_two_may_be_noticed_in_either_order(first, ndpipe, library, pets, tmp_path):
    edited = edit(write(tmp_path / "copy.jpg", pets[0].read_bytes()), tmp_path / "edited.jpg")
    steps = [pets[0].unlink, lambda: edited.rename(library / "cat.jpg")]
    for step in steps if first == "deletion" else reversed(steps):
        assert [name for name, _, _ in taught(ndpipe, library)] == ["0000.jpg", "0001.jpg"]
        step()
        ndpipe("label", library)
    assert taught(ndpipe, library) == [("0001.jpg", "Fido", False), ("cat.jpg", "cat", False)]


def test_photos_may_swap_names(ndpipe, library, pets):
    cat = edit(pets[0], library / "spare.jpg")
    edit(pets[1], pets[0])
    cat.rename(pets[1])
    ndpipe("label", library)
    assert taught(ndpipe, library) == [("0000.jpg", "Fido", False), ("0001.jpg", "cat", False)]


def test_they_follow_a_turn_under_another_fit(ndpipe, library, full_size):
    kinds = {"jpg": "JPEG", "png": "PNG", "webp": "WEBP", "tif": "TIFF", "avif": "AVIF"}
    for seed, (suffix, kind) in enumerate(kinds.items(), 20):
        write(library / f"old/{kind}/a.{suffix}", encode(picture(seed), kind))
    kinds["dng"] = "DNG"
    write(library / "old/DNG/a.dng", make_dng(picture(30, (640, 480)), picture(30, (640, 480))))
    ndpipe("teach", "--folders", library / "old", "--model", full_size)
    ndpipe("model", "use", ndpipe.model, "--fit", "pad")
    turn = ["exiftool", "-q", "-r", "-Orientation#=3", "-o", library / "b.%e", library / "old"]
    subprocess.run(turn, check=True)
    shutil.rmtree(library / "old")
    ndpipe("label", library)
    assert taught(ndpipe, library) == sorted((f"b.{x}", kinds[x], False) for x in kinds)


def test_a_photo_taught_in_format_1_is_read_again_for_its_fingerprint(ndpipe, library, pets):
    with closing(sqlite3.connect(ndpipe.state / "catalog.db")) as db, db:
        db.execute("UPDATE contents SET fingerprint = 0")  # as the migration leaves it
    assert ndpipe("label", library).stats["bytes_read"] == sum(x.stat().st_size for x in pets)
    assert ndpipe("label", library).stats["bytes_read"] == 0
    ndpipe("model", "use", ndpipe.model, "--fit", "pad")
    edit(pets[0], library / "cat.jpg", "-Orientation#=6")
    ndpipe("label", library)
    assert taught(ndpipe, library) == [("0001.jpg", "Fido", False), ("cat.jpg", "cat", False)]


def test_labels_that_have_lost_their_photo_are_marked(ndpipe, library, pets, tmp_path):
    pets[0].unlink()
    ndpipe("label", library)
    rows = ndpipe("export", "--taught").rows
    assert {x["label"]: x.get("deleted") for x in rows} == {"cat": True, "Fido": None}
    assert ndpipe.status()["heads"][0]["deleted"] == 1
    table = ndpipe("export", "--taught", "--format", "csv").out
    assert [x["label"] for x in csv.DictReader(table.splitlines()) if x["deleted"]] == ["cat"]
    write_photo(pets[0], 0)
    ndpipe("label", library)
    assert ndpipe.status()["heads"][0]["deleted"] == 0


def test_a_photo_whose_pixels_were_turned_gets_them_flagged(ndpipe, library):
    stripes = Image.fromarray(np.uint8(np.indices((48, 64))[0] // 3 % 2 * 255))
    dated = write(library / "a.jpg", encode(stripes, exif=exif(taken="2024:04:27 09:30:00")))
    ndpipe("label", library)
    ndpipe("teach", "cat", dated)
    turned = stripes.transpose(Image.Transpose.ROTATE_90)
    write(library / "turned.jpg", encode(turned, exif=exif(taken="2024:04:27 09:30:00")))
    dated.unlink()
    assert "the picture has changed" in ndpipe("label", library).by_name["turned.jpg"]["warning"]
    assert taught(ndpipe, library) == [("turned.jpg", "cat", True)]


def test_no_other_photo_gets_a_deleted_ones_labels(ndpipe, library, pets):
    write_tints(library, ["red"], 1)
    ndpipe("teach", "red", library / "red/0.jpg")
    before = taught(ndpipe, library)
    for photo in (*pets, library / "red/0.jpg"):
        photo.unlink()
    write_library(library / "more", 100, first=10)
    write_tints(library / "more", ["red"], 100, first=200)  # all but the same
    ndpipe("label", library)
    assert taught(ndpipe, library) == before


def test_the_agent_follows_it_too(ndpipe, library, pets):
    with Agent(ndpipe, library, "--rescan", 1) as agent:
        wait_for(lambda: agent.status()["scans"])
        cat = write_photo(library.parent / "cat.jpg", 0)
        pets[0].unlink()
        edit(cat, library / "cat.jpg")
        wait_for(lambda: ("cat.jpg", "cat", False) in taught(ndpipe, library), 20)
    assert len(taught(ndpipe, library)) == 2
