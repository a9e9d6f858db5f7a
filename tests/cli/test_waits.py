"""A command that is paused or blocked holds the others up only until a deadline, and is named."""

import os
import select
import signal
import sqlite3
from contextlib import closing, contextmanager

import pytest
from support.agents import Agent, wait_for
from support.pictures import write_library, write_photo
from support.programs import preload


@contextmanager
def running(ndpipe, *arguments, **options):
    with ndpipe.start(*arguments, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def paused(ndpipe, *arguments, at_write_to="catalog.db-wal"):
    """The command, stopped just before it first writes to that file of the catalog."""
    file = str(ndpipe.state / at_write_to)
    fault = preload("faults", FAULT_FOLDER=file, FAULT_MODE="stop", FAULT_AT="1")
    with running(ndpipe, *arguments, env=os.environ | fault) as process:
        assert os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED).si_code == os.CLD_STOPPED
        yield process


def await_remark(process, text):
    lines = ""
    while text not in lines:
        assert select.select([process.stderr], [], [], 20)[0], f"it says only: {lines}"
        more = os.read(process.stderr.fileno(), 4096).decode()
        assert more, f"it ended with: {lines}"
        lines += more


def taught(ndpipe):
    return sorted(row["label"] for row in ndpipe("export", "--taught").rows)


def test_a_paused_writer_is_named_and_readers_go_on(ndpipe, library):
    ndpipe("label", library)
    with (
        paused(ndpipe, "teach", "first", library / "0000.jpg") as first,
        running(ndpipe, "teach", "second", library / "0001.jpg") as second,
    ):
        await_remark(second, f"waiting for process {first.pid} (ndpipe teach)")
        assert taught(ndpipe) == []
        first.send_signal(signal.SIGCONT)
        assert (first.wait(), second.wait()) == (0, 0)
    assert taught(ndpipe) == ["first", "second"]


@pytest.mark.long
def test_a_wait_for_a_paused_writer_ends(ndpipe, library):
    ndpipe("label", library)
    with (
        paused(ndpipe, "teach", "first", library / "0000.jpg") as first,
        running(ndpipe, "gc") as second,
    ):
        assert second.wait(90) == 1
        assert f"s of waiting for process {first.pid} (ndpipe teach)" in second.stderr.read()


def test_the_agent_stops_while_it_waits(ndpipe, library):
    with Agent(ndpipe, library, "--rescan", 1) as agent:
        agent.expect(*os.listdir(library))
        with closing(sqlite3.connect(ndpipe.state / "catalog.db", timeout=20)) as other:
            other.execute("BEGIN IMMEDIATE")
            write_photo(library / "new.jpg", 50)
            wait_for(lambda: "waiting for another program" in agent.log.read_text(), 20)
            agent.process.terminate()
            assert agent.process.wait(20) == 0


def test_ctrl_c_ends_a_wait(ndpipe, library):
    ndpipe("label", library / "0000.jpg")
    with closing(sqlite3.connect(ndpipe.state / "catalog.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        with running(ndpipe, "label", library) as command:
            await_remark(command, "waiting for another program")
            command.send_signal(signal.SIGINT)
            assert command.wait(20) == -signal.SIGINT


def test_an_unread_pipe_is_named_and_stalls_no_writer(ndpipe, tmp_path):
    photos = write_library(tmp_path / "p", 60)
    ndpipe("label", tmp_path / "p")
    with running(ndpipe, "export", "--labels", pipesize=4096) as reader:
        assert select.select([reader.stdout], [], [], 20)[0]
        with running(ndpipe, "forget", photos[0]) as forgetter:
            await_remark(forgetter, f"waiting for process {reader.pid} (ndpipe export)")
            assert "waiting" not in ndpipe("teach", "meanwhile", photos[1]).err
            assert len(reader.stdout.readlines()) == 60
            assert forgetter.wait() == 0


def test_another_programs_snapshot_stalls_no_writer_behind_gc(ndpipe, library):
    ndpipe("label", library)
    with closing(sqlite3.connect(ndpipe.state / "catalog.db")) as other:
        other.execute("BEGIN")
        other.execute("SELECT * FROM photos").fetchall()
        with running(ndpipe, "gc") as collector:
            await_remark(collector, "waiting for another program")
            assert "waiting" not in ndpipe("teach", "meanwhile", library / "0000.jpg").err
            other.rollback()
            assert collector.wait() == 0


def test_nothing_is_written_during_a_checkpoint(ndpipe, library):
    """That is what SQLite's WAL-reset bug needs."""
    ndpipe("label", library)
    database, log = ndpipe.state / "catalog.db", ndpipe.state / "catalog.db-wal"
    with closing(sqlite3.connect(database)) as other:
        other.executescript(
            "PRAGMA wal_autocheckpoint = 0; INSERT INTO notes (name, value)"
            " VALUES ('so that the next commit starts a checkpoint', zeroblob(5000000))"
        )
        with paused(ndpipe, "teach", "first", library / "0000.jpg", at_write_to=database) as first:
            before = log.read_bytes()
            with running(ndpipe, "teach", "second", library / "0001.jpg") as second:
                await_remark(second, f"waiting for process {first.pid}")
                assert log.read_bytes() == before
                first.send_signal(signal.SIGCONT)
                assert (first.wait(), second.wait()) == (0, 0)
    assert taught(ndpipe) == ["first", "second"]


def test_forget_holds_nothing_while_its_rows_wait_to_be_read(ndpipe, tmp_path):
    photos = write_library(tmp_path / "p", 120)
    ndpipe("label", tmp_path / "p")
    with running(ndpipe, "forget", "--dry-run", tmp_path / "p", pipesize=4096) as forgetter:
        assert select.select([forgetter.stdout], [], [], 20)[0]
        assert "waiting" not in ndpipe("teach", "meanwhile", photos[0]).err
        assert len(forgetter.stdout.readlines()) == 120
