"""Forgotten photos stay out of the catalog, and deleted ones leave no compact copy."""

import hashlib
import os
import shutil
import subprocess

import pytest
from support.agents import Agent, wait_for
from support.clusters import Cluster
from support.copies import design_and_build, read_copies, write_grainy
from support.pictures import write, write_library, write_photo

SIX = [f"{index:04}.jpg" for index in range(6)]
SCANS = ("--no-fanotify", "--rescan", 1)


def stored_bytes(ndpipe):
    files = [file for file in ndpipe.state.rglob("*") if file.is_file()]
    try:
        return b"".join(file.read_bytes() for file in files)
    except FileNotFoundError:  # an agent has just replaced it
        return stored_bytes(ndpipe)


def scanned(ndpipe, library):
    """What the catalog has once an agent has scanned the library."""
    with Agent(ndpipe, library) as agent:
        wait_for(lambda: agent.status()["scans"])
        return sorted(agent.rows())


def test_a_forgotten_photo_stays_out_until_a_command_names_it(ndpipe, library, tmp_path):
    secret = write_library(library / "secret", 4, first=10)
    twin = write(library / "secret/twin.jpg", (library / SIX[0]).read_bytes())
    ndpipe("label", library)
    ndpipe("forget", library / "secret")
    ndpipe("gc")
    assert scanned(ndpipe, library) == SIX

    # Neither a new name nor new metadata makes it another photo, but its folder is open to others.
    os.utime(twin)
    secret[0] = secret[0].rename(library / "secret-renamed.jpg")
    for target in ([secret[1]], ["-o", library / "secret-edit.jpg", secret[2]]):
        subprocess.run(["exiftool", "-q", "-Rating=5", *target], check=True)
    write_photo(library / "public/new.jpg", 20)
    assert scanned(ndpipe, library) == [*SIX, "public/new.jpg"]
    stored = stored_bytes(ndpipe)
    digest = hashlib.sha256(secret[3].read_bytes())
    assert not any(x in stored for x in (b"secret", digest.digest(), digest.hexdigest().encode()))

    ndpipe("backup", tmp_path / "backup")
    ndpipe.state = tmp_path / "backup"
    table = write(tmp_path / "test.csv", f"path,label\n{secret[3]},a\n".encode())
    ndpipe("eval", "--csv", table, "--head", "base", code=None)
    ndpipe("label", secret[0])
    ndpipe("teach", "cat", secret[2])
    secret[0].rename(library / "back.jpg")
    write_photo(library / "secret/new.jpg", 21)
    back = ["back.jpg", "public/new.jpg", "secret/0012.jpg", "secret/new.jpg"]
    assert scanned(ndpipe, library) == SIX + back
    ndpipe("label", library / "secret")
    assert {"secret/0011.jpg", "secret/0013.jpg", "secret/twin.jpg"} < set(scanned(ndpipe, library))


def test_it_stays_out_after_a_turn_and_a_change_of_fit(ndpipe, library):
    def turn(source, target):
        subprocess.run(["exiftool", "-q", "-Orientation#=6", "-o", target, source], check=True)
        source.unlink()

    rated = library / "rated.jpg"
    subprocess.run(["exiftool", "-q", "-Rating=5", "-o", rated, library / SIX[1]], check=True)
    ndpipe("label", library)
    ndpipe("forget", library / SIX[0], library / SIX[1])
    ndpipe("model", "use", ndpipe.model, "--fit", "pad")
    turn(library / SIX[0], library / "secret.jpg")
    turn(rated, library / "kept.jpg")
    assert scanned(ndpipe, library) == [*SIX[2:], "kept.jpg"]


@pytest.mark.parametrize("labelled, named", [("real", "link"), ("link", "real"), ("link", "other")])
def test_a_folder_is_forgotten_by_any_link_to_it(labelled, named, ndpipe, tmp_path):
    write_library(tmp_path / "real/party", 2)
    write_photo(tmp_path / "real/party-hat.jpg", 9)
    for name in ("link", "other"):
        (tmp_path / name).symlink_to("real")
    ndpipe("label", tmp_path / labelled)
    result = ndpipe("forget", tmp_path / named / "party", tmp_path / "mistyped")
    assert ndpipe("export", "--labels").paths == [str(tmp_path / labelled / "party-hat.jpg")]
    assert result.err.count("has no photo there") == 1 and "mistyped: " in result.err
    assert "sidecars" in result.err


def test_a_photo_that_is_named_through_a_link_counts_as_scanned(ndpipe, library, tmp_path):
    ndpipe("label", library)
    (tmp_path / "link").symlink_to(library)
    result = ndpipe("forget", tmp_path / "link", "--dry-run")
    assert len(result.rows) == 6 and "not scanned" not in result.err


def test_photos_that_are_not_scanned_yet_stay_out_too(ndpipe, library):
    ndpipe("label", library)
    write_library(library / "secret", 2, first=10)[0].rename(library / "secret/no-extension")
    assert "would stay out" in ndpipe("forget", library / "secret", "--dry-run").err
    result = ndpipe("forget", library / "secret")
    assert "will stay out" in result.err and "has no photo there" not in result.err
    write_photo(library / "secret/later.jpg", 20)
    assert scanned(ndpipe, library) == [*SIX, "secret/later.jpg"]


def test_a_command_says_how_many_it_brought_back(ndpipe, library):
    ndpipe("label", library)
    ndpipe("forget", library / SIX[0], library / SIX[1])
    assert "brought back 2 forgotten photos" in ndpipe("label", library).err
    assert "brought back" not in ndpipe("label", library).err


def test_teaching_a_folder_brings_back_only_photos_that_get_a_label(ndpipe, library):
    cats = write_library(library / "cat", 2, first=10)
    ndpipe("label", library)
    ndpipe("forget", library)
    assert "brought back" not in ndpipe("teach", "--xmp", library).err
    assert ndpipe("export", "--labels").paths == []

    keyword, empty = (library / name for name in SIX[:2])
    for photo, tag in ((keyword, "-XMP:Subject=owl"), (empty, "-XMP:Rating=5")):
        subprocess.run(["exiftool", "-q", tag, "-o", f"{photo}.xmp", photo], check=True)
    assert "brought back 1 forgotten photo" in ndpipe("teach", "--xmp", library).err
    assert "brought back 2 forgotten photos" in ndpipe("teach", "--folders", library).err
    assert ndpipe("export", "--labels").paths == list(map(str, [keyword, *cats]))


@pytest.mark.parametrize("options", [(), SCANS], ids=["events", "scans"])
def test_a_new_photo_may_take_a_forgotten_ones_name(options, ndpipe, library):
    if not options and os.geteuid():
        pytest.skip("fanotify needs root")
    with Agent(ndpipe, library, *options) as agent:

        def catch_up(seed):
            agent.expect(*agent.rows(), write_photo(library / f"{seed}.jpg", seed).name)

        agent.expect(*SIX)
        photo = library / SIX[0]
        ndpipe("forget", photo)
        write(photo, photo.read_bytes())
        catch_up(10)
        photo.unlink()
        catch_up(11)
        catch_up(12)
        write_photo(photo, 99)
        agent.expect(*SIX, "10.jpg", "11.jpg", "12.jpg")


def test_on_a_store_only_teaching_brings_it_back(tmp_path, tiny):
    with Cluster(tmp_path, tiny) as cluster:
        (store,) = cluster.populate(1)
        photos = [str(path) for path in write_library(store.library, 3)]
        store.ndpipe("label", store.library)
        cluster.start()
        cluster.ndpipe("forget", photos[0])
        cluster.ndpipe("relabel")
        assert cluster.ndpipe("export", "--labels").paths == photos[1:]
        cluster.ndpipe("teach", "cat", photos[0])
        assert cluster.ndpipe("export", "--labels").paths == photos


def test_the_copy_of_a_deleted_or_edited_photo_is_erased_at_once(ndpipe, tmp_path):
    library = tmp_path / "photos"
    photos = write_grainy(library, 8)
    design_and_build(ndpipe, library, "--bytes", "2K")
    ndpipe("teach", "cat", photos[0])
    copies = [read_copies(ndpipe.state)[str(photo)][-40:] for photo in photos]

    def kept():
        stored = stored_bytes(ndpipe)
        return [index for index, copy in enumerate(copies) if copy in stored]

    photos[0].unlink()
    shutil.copy(write_grainy(tmp_path / "other", 1, first=50)[0], photos[1])
    photos[2].rename(library / "moved.jpg")
    ndpipe("label", library)
    assert kept() == [2, 3, 4, 5, 6, 7]
    with Agent(ndpipe, library, *(SCANS if os.geteuid() else ())) as agent:
        wait_for(lambda: agent.status()["scans"])
        photos[3].unlink()
        wait_for(lambda: kept() == [2, 4, 5, 6, 7])
    assert ndpipe("check").rows[0]["copies"] == 6
    assert len(ndpipe("export", "--taught").rows) == 1
