"""Sidecars as files: who may read them, which photos share them, their links, and failed writes."""

import os
import struct

import pytest
from support.pictures import encode, picture, write, write_photo
from support.programs import preload
from support.sidecars import edit, exiftool, export, make, names_beside, ours, read

ACL = "system.posix_acl_access"


def acl(reader):
    """The owner may read and write, the user `reader` may read, and nobody else may."""
    entries = [(1, 6, -1), (2, 4, reader), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def attributes(file):
    return {name: os.getxattr(file, name) for name in os.listxattr(file)}


def set_attribute(file, name, value):
    try:
        os.setxattr(file, name, value)
    except OSError as error:
        pytest.skip(f"no {name} here: {error}")


@pytest.mark.parametrize("linked", [False, True])
def test_a_rewrite_keeps_attributes_acls_and_links(linked, ndpipe, photo, sidecar, tmp_path):
    make(sidecar, ["mine"])
    set_attribute(sidecar, "user.xdg.comment", b"\0kept")
    set_attribute(sidecar, ACL, acl(1234))
    set_attribute(photo.parent, "system.posix_acl_default", acl(4321))
    if os.geteuid() == 0:
        os.chown(sidecar, 1000, 1001)
    other = tmp_path / "link.xmp" if linked else sidecar
    if linked:
        os.link(sidecar, other)
    before = attributes(sidecar), sidecar.stat()[0], sidecar.stat()[3:6]
    for least, words in ((0.7, ["mine", "NDPipe/tabby"]), (1, ["mine"])):
        ndpipe("export", "--xmp", "--min-score", least)
        assert read(other)[0][0] == words and other.samefile(sidecar)
        assert (attributes(sidecar), sidecar.stat()[0], sidecar.stat()[3:6]) == before
    assert names_beside(photo) == ["a.jpg", "a.jpg.xmp"]


def test_a_rewrite_by_another_user_keeps_the_owner(ndpipe, photo, sidecar):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    os.chown(make(sidecar, ["mine"]), 1000, 1001)
    ndpipe("export", "--xmp", wrapper=("setpriv", "--bounding-set=-chown"))
    assert sidecar.stat()[4:6] == (1000, 1001) and "NDPipe/tabby" in read(sidecar)[0][0]


def test_a_new_sidecar_is_as_private_as_its_photo(ndpipe, photo):
    modes = {0o600: 0o600, 0o640: 0o640, 0o444: 0o644, 0o775: 0o664}
    for mode in modes:
        write_photo(photo.with_name(f"{mode}.jpg"), mode).chmod(mode)
    set_attribute(photo, ACL, acl(1234))
    set_attribute(photo.parent, "system.posix_acl_default", acl(4321))
    if os.geteuid() == 0:
        os.chown(photo, 1000, 1001)
    ndpipe("label", photo.parent)
    ndpipe("export", "--xmp")
    for mode, expected in modes.items():
        file = photo.with_name(f"{mode}.jpg.xmp")
        assert (file.stat().st_mode & 0o777, attributes(file).get(ACL)) == (expected, None)
    file = photo.with_name("a.jpg.xmp")
    assert (attributes(file)[ACL], file.stat()[4:6]) == (acl(1234), photo.stat()[4:6])


@pytest.fixture
def sibling(ndpipe, photo):
    """Another picture that shares a.xmp with `photo`, with a keyword inside and a taught label."""
    file = write(photo.with_name("a.png"), encode(picture(1), "PNG"))
    edit(file, "-XMP-dc:Subject=inside")
    ndpipe("teach", "secret", file)
    make(photo.with_name("a.xmp"), ["mine"]).chmod(0o644)
    photo.chmod(0o644)
    file.chmod(0o644)
    return file


def taught_from_sidecars(ndpipe, folder):
    ndpipe("teach", "--xmp", folder, "--head", "read", "--replace")
    rows = ndpipe("export", "--taught", "--head", "read").rows
    return sorted((row["path"][-3:], row["label"]) for row in rows)


EACH_ITS_OWN = [("jpg", "mine"), ("png", "inside"), ("png", "mine")]


@pytest.mark.parametrize("case", ["mode", "later", "named", "acl", "both"])
def test_a_private_photo_stays_out_of_a_shared_sidecar(case, ndpipe, photo, sibling):
    shared, own = photo.with_name("a.xmp"), photo.with_name("a.png.xmp")
    if case == "later":
        export(ndpipe)
        assert "secret" in shared.read_text() and "inside" in shared.read_text()
    sibling.chmod(0o600)
    if case == "acl":
        shared.chmod(0o640)
        set_attribute(sibling, ACL, acl(1234))
    if case == "both":
        photo.chmod(0o600)
    export(ndpipe, *["--sidecar-name", "photo.xmp"] * (case == "named"))
    assert "secret" not in shared.read_text() and "inside" not in shared.read_text()
    assert read(shared)[0][0] == ["mine", "NDPipe/tabby"][: 1 if case == "both" else 2]
    assert sorted(read(own)[0][0]) == ["NDPipe/secret", "NDPipe/tabby", "inside", "mine"]
    assert own.stat().st_mode == sibling.stat().st_mode
    assert taught_from_sidecars(ndpipe, photo.parent) == EACH_ITS_OWN


@pytest.mark.parametrize("exported_before", [False, True])
@pytest.mark.parametrize("name", ["a.xmp", "a.jpg.xmp"])
def test_a_private_photo_stays_out_of_its_open_sidecar(name, exported_before, ndpipe, photo):
    theirs, own = make(photo.with_name(name), ["mine"]), photo.with_name("a.jpg.xmp")
    theirs.chmod(0o644)
    edit(photo, "-XMP-dc:Subject=inside")
    if exported_before:
        photo.chmod(0o644)
        ndpipe("export", "--xmp")
        assert "tabby" in theirs.read_text() and "inside" in theirs.read_text()
    photo.chmod(0o600)
    done = ndpipe("export", "--xmp", code=3 if theirs == own else 0)
    assert "tabby" not in theirs.read_text() and "inside" not in theirs.read_text()
    assert (read(theirs)[0][0], theirs.stat().st_mode & 0o777) == (["mine"], 0o644)
    if theirs == own:
        assert "give it the photo's owner and permissions" in done.err
        theirs.chmod(0o600)
        ndpipe("export", "--xmp")
    assert "tabby" in own.read_text() and own.stat().st_mode & 0o777 == 0o600


def test_a_link_into_a_closed_folder_gets_a_private_sidecar(ndpipe, photo, tmp_path):
    hidden, link = write_photo(tmp_path / "vault/b.jpg", 1), photo.with_name("link.jpg")
    hidden.chmod(0o644)
    hidden.parent.chmod(0o700)
    link.symlink_to(hidden)
    ndpipe("label", link)
    ndpipe("export", "--xmp")
    assert link.with_name("link.jpg.xmp").stat().st_mode & 0o777 == 0o600


def test_a_photo_keeps_its_own_sidecar_beside_a_private_shared_one(ndpipe, photo, sidecar):
    photo.chmod(0o644)
    raw, shared = write_photo(photo.with_name("a.NEF"), 1), photo.with_name("a.xmp")
    raw.chmod(0o600)
    ndpipe("label", raw)
    ndpipe("export", "--xmp")
    edit(shared, "-XMP-dc:Subject+=private")
    shared.chmod(0o600)
    ndpipe("export", "--xmp")
    assert read(sidecar)[0] == ours("tabby") and sidecar.stat().st_mode & 0o777 == 0o644


def test_a_sidecar_is_not_taught_to_a_photo_with_a_longer_name(ndpipe, photo, sidecar):
    make(sidecar, ["mine"])
    write(photo.with_name("a.jpg.png"), encode(picture(1), "PNG"))
    assert taught_from_sidecars(ndpipe, photo.parent) == [("jpg", "mine")]


def test_copies_in_a_shared_sidecar_are_taught_only_to_their_photo(ndpipe, photo, sibling):
    export(ndpipe)
    assert "inside" in read(photo.with_name("a.xmp"))[0][2]
    assert taught_from_sidecars(ndpipe, photo.parent) == EACH_ITS_OWN
    edit(sibling, "-all=")
    export(ndpipe, "--head", "base")
    assert taught_from_sidecars(ndpipe, photo.parent) == EACH_ITS_OWN


@pytest.mark.parametrize("mode", ["once", "from", "kill"])
def test_failing_each_write_of_a_linked_sidecar(mode, ndpipe, photo, sidecar, tmp_path):
    """The harness of test_crashes.py copies folders, which parts hard links."""
    old = make(sidecar, ["mine"], more=["-XMP-xmp:Rating=4"]).read_bytes()
    os.link(sidecar, tmp_path / "link.xmp")
    ndpipe("export", "--xmp")
    new, torn = sidecar.read_bytes(), 0
    for call in range(1, 100):
        sidecar.write_bytes(old)
        faults = preload("faults", FAULT_FOLDER=photo.parent, FAULT_MODE=mode, FAULT_AT=call)
        if ndpipe("export", "--xmp", code=None, env=faults).code == 0:
            break
        torn += sidecar.read_bytes().rstrip() not in (old.rstrip(), new.rstrip())
        ndpipe("export", "--xmp")
        assert (tmp_path / "link.xmp").read_bytes() == new
        assert not list(photo.parent.glob("*journal"))
    assert call > 5 and torn == (mode == "kill")


def test_a_journal_does_not_undo_a_later_edit(ndpipe, photo, sidecar, tmp_path):
    os.link(make(sidecar, ["mine"]), tmp_path / "link.xmp")
    faults = preload("faults", FAULT_FOLDER=photo.parent, FAULT_MODE="kill", FAULT_AT=3)
    ndpipe("export", "--xmp", code=-9, env=faults)
    assert list(photo.parent.glob("*journal"))
    exiftool("-overwrite_original_in_place", "-Subject+=later", sidecar)
    ndpipe("export", "--xmp")
    assert read(sidecar)[0][0] == ["mine", "later", "NDPipe/tabby"]
