"""Reading a catalog that cannot be written: on a read-only or full disk, or another user's."""

import os
import select
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from support.catalogs import KEPT
from support.pictures import write_library
from support.programs import Ndpipe, in_mount_namespace

READS = [
    ("export", "--taught"),
    ("search", "ours", "--min-score", 0),
    ("export", "--labels"),
]
GROUP = 4242


def present_format(ndpipe, library, tmp_path):
    ndpipe("label", library)
    ndpipe("teach", "ours", library / "0000.jpg", library / "0001.jpg")
    return ndpipe.state


def format_1(ndpipe, library, tmp_path):
    return shutil.copytree(KEPT / "format-1/state", tmp_path / "old")


def after_a_crash(ndpipe, library, tmp_path):
    """The taught labels are in the log alone."""
    ndpipe("label", library)
    with closing(sqlite3.connect(ndpipe.state / "catalog.db")) as other:
        other.execute("SELECT * FROM counters").fetchall()
        ndpipe("teach", "ours", library / "0000.jpg")
        return shutil.copytree(ndpipe.state, tmp_path / "crashed")


def assert_readable(original, reader, wrapper, backups):
    writable = Ndpipe(shutil.copytree(original, backups.with_name("writable")))
    reads = [*READS, ("forget", "--dry-run", *writable("export", "--taught").paths)]
    expected = [writable(*arguments).rows for arguments in reads]
    assert all(expected)
    assert [reader(*arguments, wrapper=wrapper).rows for arguments in reads] == expected
    backup = Ndpipe(backups / "one")
    reader("backup", backup.state, wrapper=wrapper)
    assert [backup(*arguments).rows for arguments in reads] == expected
    backup("check")


OBSTACLES = {
    "read-only": ("mount -o remount,ro {state}", "Read-only file system"),
    "full": ("cat /dev/zero >{state}/filler 2>/dev/null || true", "No space left"),
    "out of inodes": ("i=0; while touch {state}/$i 2>/dev/null; do i=$((i+1)); done", None),
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
@pytest.mark.parametrize("make", [present_format, format_1, after_a_crash])
def test_a_filesystem_that_takes_no_writes(make, obstacle, ndpipe, library, tmp_path, can_mount):
    original, reader = make(ndpipe, library, tmp_path), Ndpipe(tmp_path / "m%41?#", ndpipe.model)
    reader.state.mkdir()
    block, cause = OBSTACLES[obstacle]
    state = f"'{reader.state}'"
    wrapper = in_mount_namespace(
        f"mount -t tmpfs -o size=2m,nr_inodes=30 none {state}; cp -r {original}/* {state}\n"
        + block.format(state=state)
    )
    assert_readable(original, reader, wrapper, tmp_path / "backups")
    assert not cause or cause in reader("gc", wrapper=wrapper, code=1).err


def test_search_by_likeness_on_a_read_only_filesystem(ndpipe, library, can_mount):
    ndpipe("label", library)
    search, state = ("search", "--like", library / "0002.jpg"), ndpipe.state
    wrapper = in_mount_namespace(f"mount --bind {state} {state}; mount -o remount,bind,ro {state}")
    assert ndpipe(*search, wrapper=wrapper).rows == ndpipe(*search).rows != []


@pytest.fixture
def group(ndpipe):
    """A folder as the package makes the service's, and how to run as a member of its group."""
    if os.geteuid():
        pytest.skip("only root can act as two users")
    with tempfile.TemporaryDirectory(prefix="ndpipe-") as name:
        work = Path(name)
        work.chmod(0o755)
        (work / "backups").mkdir()
        os.chown(work / "backups", 65534, 65534)
        member = Ndpipe(work / "state", program=shutil.copy(ndpipe.program, work))
        yield member, ("setpriv", "--reuid=65534", "--regid=65534", f"--groups={GROUP}")


def hand_to_service(original, state):
    shutil.copytree(original, state)
    subprocess.run(["chown", "-R", f"{GROUP}:{GROUP}", state], check=True)
    subprocess.run(["chmod", "-R", "u=rwX,g=rX,o=", state], check=True)


@pytest.mark.parametrize("make", [present_format, format_1, after_a_crash])
def test_a_member_of_the_group(make, group, ndpipe, library, tmp_path):
    (member, wrapper), original = group, make(ndpipe, library, tmp_path)
    hand_to_service(original, member.state)
    before = {path: path.stat().st_mtime_ns for path in member.state.rglob("*")}
    assert_readable(original, member, wrapper, member.state.with_name("backups"))
    assert "for writing: Permission denied" in member("gc", wrapper=wrapper, code=1).err
    assert {path: path.stat().st_mtime_ns for path in member.state.rglob("*")} == before


def test_a_member_of_the_group_beside_writers(group, ndpipe, tmp_path):
    member, wrapper = group
    photos = write_library(tmp_path / "p", 200)
    rows = ndpipe("label", tmp_path / "p").out
    hand_to_service(ndpipe.state, member.state)
    owner, database = Ndpipe(member.state), member.state / "catalog.db"
    before, command = database.read_bytes(), [*wrapper, *member.command("export", "--labels")]

    # SQLite cannot see a reader that came first, so it must not move anything under it.
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, pipesize=4096) as first:
        assert select.select([first.stdout], [], [], 20)[0]
        owner("teach", "later", *photos)
        assert database.read_bytes() == before
        assert first.stdout.read() == rows

    with owner.start("export", "--labels", pipesize=4096) as holder:
        holder.stdout.read(1)
        owner("teach", "latest", photos[0])
        assert len(member("export", "--taught", wrapper=wrapper).rows) == 201
        holder.stdout.read()
