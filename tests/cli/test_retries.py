"""A failure is held against a photo only if it is the photo's own, and only with those codecs."""

import hashlib
import os
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from support.agents import Agent, children, wait_for
from support.pictures import encode, grainy, make_dng, picture, write, write_photo
from support.programs import AS_NOBODY, BUILD, ROOT, Ndpipe, preload

LARGE = (3000, 2000)
MAKERS = {
    "webp": lambda: encode(picture(1, LARGE), "WEBP", method=0),
    "gif": lambda: encode(picture(1, LARGE).convert("L"), "GIF"),
    "tiff": lambda: encode(picture(1, LARGE), "TIFF", compression="tiff_lzw", strip_size=1 << 30),
    "dng": lambda: make_dng(picture(1, LARGE), None),
}


def leave_room(helper, megabytes):
    status = Path(f"/proc/{helper}/status").read_text()
    used = int(status.split("VmData:")[1].split()[0]) << 10
    command = ["prlimit", "--pid", str(helper), f"--data={used + (megabytes << 20)}"]
    subprocess.run([*(() if os.geteuid() else AS_NOBODY), *command], check=True)


QUICK = [("webp", 8), ("gif", 24), ("tiff", 16), ("dng", 8)]
ALL = [(kind, room) for kind in MAKERS for room in (0, 1, 2, 4, 8, 12, 16, 20, 24, 32, 48)]


@pytest.mark.parametrize(
    ("kind", "room"),
    [*QUICK, *(pytest.param(*case, marks=pytest.mark.long) for case in ALL if case not in QUICK)],
)
def test_a_shortage_of_memory_is_not_held_against_a_photo(kind, room, ndpipe, tmp_path):
    """The first photo starts the helper, and holds the run up until the limit is lowered."""
    library = tmp_path / "photos"
    write(library / "0.png", encode(picture(), "PNG"))
    write_photo(library / "1.jpg", size=(65, 48))
    photo = write(library / f"2.{kind}", MAKERS[kind]())
    env = preload("obstacles", NO_IO_URING="1", STOP_AT_WIDTH="65")
    with ndpipe.start("label", library, "--threads", 1, env=os.environ | env) as process:
        os.waitpid(process.pid, os.WUNTRACED)
        (helper,) = children(process.pid)
        leave_room(helper, room)
        process.send_signal(signal.SIGCONT)
        process.communicate()
    assert process.returncode == 3 or room > 8
    expected = Ndpipe(tmp_path / "fresh", ndpipe.model)("label", photo).rows[0]
    assert ndpipe("label", photo).rows[0] | {"id": 1} == expected


def test_a_frozen_decoder_is_not_held_against_a_jpeg_and_keeps_its_labels(ndpipe, tmp_path):
    photo = write_photo(tmp_path / "a.jpg", size=(65, 48))
    frozen = {"code": 3, "env": preload("obstacles", SLOW_AT_WIDTH=65)}
    assert "longer than" in ndpipe("label", photo, "--max-seconds", 1, **frozen).out
    ndpipe("teach", "cat", photo)
    write(photo, photo.read_bytes() + b"edited")
    ndpipe("label", photo, "--max-seconds", 1, **frozen)
    (row,) = ndpipe("label", photo, "--head", "custom").rows
    assert [label["name"] for label in row["labels"]] == ["cat"]


def test_a_jpeg_that_uses_up_its_time_is_not_tried_again(ndpipe, tmp_path):
    photo = write_photo(tmp_path / "a.jpg", size=(65, 48))
    ndpipe("label", photo, "--max-seconds", 1, code=3, env=preload("obstacles", BUSY_AT_WIDTH=65))
    assert ndpipe("label", photo, code=3).stats["bytes_read"] == 0


def test_the_agent_tries_again_without_waiting_for_a_scan(ndpipe, library, tmp_path):
    write_photo(library / "a.jpg", size=(65, 48))
    shortage = write(tmp_path / "shortage", b"")
    env = preload("obstacles", NO_MEMORY_AT_WIDTH=65, NO_MEMORY_WHILE=shortage)
    with Agent(ndpipe, library, "--rescan", 86400, env=env) as agent:
        wait_for(lambda: "out of memory" in agent.rows().get("a.jpg", {}).get("error", ""))
        shortage.unlink()
        wait_for(lambda: "labels" in agent.rows()["a.jpg"], 30)
        assert agent.status()["scans"] == 1


def test_every_failure_is_tried_once_more_when_a_codec_changes(ndpipe, tmp_path):
    photo = write(tmp_path / "a.jpg", encode(grainy(0, (64, 48)))[:100])
    maps = subprocess.check_output(["ldd", BUILD / "libexec/ndpipe/ndpipe-decode"], text=True)
    codec = next(
        Path(word) for word in maps.split() if word.startswith("/") and "libwebp.so" in word
    )
    (tmp_path / "newer").mkdir()
    with open(shutil.copy(codec, tmp_path / "newer"), "ab") as newer:
        newer.write(b"another build")
    upgraded = {"LD_LIBRARY_PATH": tmp_path / "newer"}
    runs = [ndpipe("label", photo, code=3, env=env) for env in ({}, {}, upgraded, upgraded)]
    assert [run.stats["bytes_read"] for run in runs] == [100, 0, 100, 0]


def test_a_failure_that_format_1_recorded_is_tried_again(tmp_path):
    """That catalog's tables are given a sound photo, with the error that a freeze left."""
    kept = ROOT / "tests/catalogs/format-1"
    ndpipe = Ndpipe(shutil.copytree(kept / "state", tmp_path / "state"), kept / "model")
    photo = write_photo(tmp_path / "a.jpg", 77)
    with closing(sqlite3.connect(ndpipe.state / "catalog.db")) as db, db:
        db.execute(
            "INSERT INTO contents VALUES (NULL, ?, 0, 0, NULL, NULL, ?, 0)",
            (hashlib.sha256(photo.read_bytes()).digest(), "longer than the limit of 60 s"),
        )
    assert ndpipe("label", photo).stats["computed"] == 1
