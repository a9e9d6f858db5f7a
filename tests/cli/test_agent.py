"""The agent on this machine, where there is no module: fanotify and scans."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support.agents import Agent, wait_for
from support.pictures import encode, picture, write, write_library, write_photo
from support.programs import BUILD, Ndpipe

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="fanotify and changing user need root")


SIX = [f"{index:04}.jpg" for index in range(6)]


@needs_root
@pytest.mark.parametrize("flavour", ["", "asan", "tsan"])
def test_it_follows_every_kind_of_change_and_computes_each_photo_once(
    flavour, ndpipe, library, tmp_path
):
    with Agent(ndpipe, library, "--exclude", "private", flavour=flavour) as agent:
        agent.expect(*SIX)
        assert agent.status()["watching"] == "fanotify, scan"
        write_photo(library / "new/deep/a.jpg", 10)
        write(library / "no extension", encode(picture(11), "PNG"))
        for ignored in ("private/a.jpg", "@eaDir/a.jpg", "../outside.jpg"):
            write_photo(library / ignored, 12)
        write(library / "notes.txt", b"hello")
        agent.expect(*SIX, "new/deep/a.jpg", "no extension")

        (library / "new").rename(library / "renamed")
        (library / "0000.jpg").unlink()
        (library / "0001.jpg").rename(library / "moved.jpg")
        write_photo(tmp_path / "incoming/b.jpg", 13).parent.rename(library / "incoming")
        agent.expect(*SIX[2:], "moved.jpg", "renamed/deep/a.jpg", "no extension", "incoming/b.jpg")
        (library / "renamed").rename(tmp_path / "gone")
        shutil.rmtree(library / "incoming")
        agent.expect(*SIX[2:], "moved.jpg", "no extension")
        assert (agent.status()["computed"], agent.status()["scans"]) == (9, 1)
    assert ndpipe.status()["agent"] is None
    ndpipe("check")


@needs_root
def test_it_waits_for_a_file_that_is_still_being_written(ndpipe, library):
    whole = encode(picture(9, (640, 480)))
    with (library / "upload.jpg").open("wb", buffering=0) as upload:
        upload.write(whole[:5000])
        with Agent(ndpipe, library, "--settle", 600) as agent:
            agent.expect(*SIX)
            write_photo(library / "later.jpg", 10)
            agent.expect(*SIX, "later.jpg")
            upload.write(whole[5000:])
            upload.close()
            agent.expect(*SIX, "later.jpg", "upload.jpg")
            assert "warning" not in agent.rows()["upload.jpg"]
            assert agent.status()["computed"] == 8


def test_without_fanotify_it_rescans(ndpipe, library):
    with Agent(ndpipe, library, "--no-fanotify", "--rescan", 1) as agent:
        agent.expect(*SIX)
        assert agent.status()["watching"] == "scan"
        agent.process.send_signal(signal.SIGSTOP)  # as by Ctrl-Z, which must not end it
        write_photo(library / "new.jpg", 10)
        time.sleep(0.1)
        agent.process.send_signal(signal.SIGCONT)
        (library / "0000.jpg").unlink()
        agent.expect(*SIX[1:], "new.jpg")


def test_it_follows_a_change_of_the_default_model(ndpipe, library):
    ndpipe("label", library)
    with Agent(ndpipe, library, model=False) as agent:
        ndpipe("model", "use", "--fit", "pad")
        wait_for(lambda: agent.status()["computed"] == 6)
    assert ndpipe.status()["stale"] == 0


@pytest.fixture
def public():
    """A folder that another user can reach, unlike pytest's own."""
    folder = Path(subprocess.check_output(["mktemp", "-d"], text=True).strip())
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@needs_root
def test_the_worker_has_no_privileges_and_sees_only_the_libraries(
    ndpipe, library, public, tmp_path
):
    ndpipe.state, ndpipe.model = public / "state", shutil.copytree(ndpipe.model, public / "model")
    subprocess.run(["chmod", "-R", "a+rX", public], check=True)
    library.chmod(0o700)
    (library / "leak.jpg").symlink_to(write_photo(tmp_path / "secret/a.jpg", 9))
    (library / "folder").symlink_to(tmp_path / "secret")
    (library / "inside.jpg").symlink_to("0000.jpg")
    ndpipe.state.mkdir()
    shutil.chown(ndpipe.state, "nobody")
    ndpipe("label", library / "0000.jpg")  # root's own use must leave the catalog the worker's
    with Agent(ndpipe, library, "--user", "nobody") as agent:
        agent.expect(*SIX, "leak.jpg", "inside.jpg")
        (library / "second").symlink_to(tmp_path / "secret")
        write_photo(library / "new.jpg", 10)
        agent.expect(*SIX, "leak.jpg", "inside.jpg", "new.jpg")
        assert [name for name, row in agent.rows().items() if "error" in row] == ["leak.jpg"]

        pid = agent.process.pid
        (worker,) = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        status = dict(
            line.split(":\t") for line in Path(f"/proc/{worker}/status").read_text().splitlines()
        )
        assert (set(status["Uid"].split()), int(status["CapPrm"], 16), status["NoNewPrivs"]) == (
            {"65534"},
            0,
            "1",
        )
        assert subprocess.check_output(["ionice", "-p", worker], text=True) == "idle\n"
        assert os.getpriority(os.PRIO_PROCESS, int(worker)) == 19


@pytest.mark.parametrize(
    "limit", [("--read-limit", "100K"), ("--cpu-limit", "1")], ids=lambda limit: limit[0]
)
def test_a_limit_holds_the_work_back_but_not_a_stop(limit, ndpipe, library):
    photo = encode(picture(100, (1200, 900)))
    for number in range(100, 400):
        write(library / f"{number}.jpg", photo + b"%d" % number)
    with Agent(ndpipe, library, *limit) as agent:
        wait_for(lambda: ndpipe.status()["photos"])
        time.sleep(2)  # with no limit, the whole job takes less
        assert agent.status()["busy"]
    assert ndpipe.status()["photos"] < 150


def test_a_killed_agent_carries_on(ndpipe, library):
    names = [path.name for path in write_library(library, 400)]
    for pause in (0, 0.05, 0.1, 0.2):
        agent = Agent(ndpipe, library).__enter__()
        time.sleep(pause)
        pid = agent.process.pid
        os.kill(int(Path(f"/proc/{pid}/task/{pid}/children").read_text()), signal.SIGKILL)
        assert agent.process.wait() == 1
        ndpipe("check")
    with Agent(ndpipe, library) as agent:
        agent.expect(*names)
        second = Agent(ndpipe, library)
        assert second.process.wait() == 1
        assert "another agent" in second.log.read_text()


def test_the_configuration_file_as_people_write_it(ndpipe, library, tmp_path):
    text = f"""\ufeff; photos
        [agent]
        Exclude = "0001.jpg"   # not this one
            exclude: 0002.*
        no_fanotify = Yes
        library = {tmp_path}/overridden
    """
    config = write(tmp_path / "ndpiped.conf", text.replace("\n", "\r\n").encode())
    with Agent(ndpipe, library, "--config", config) as agent:
        agent.expect(SIX[0], *SIX[3:])
        assert agent.status()["watching"] == "scan"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"\n\nthreds = 2", "3: unknown key 'threds'"),
        (b"threads = many", "1: --threads takes a whole number"),
        (b"no-scan = maybe", "takes yes or no"),
        (b"no-http =", "takes yes or no"),
        (b"/photos", "1: expected 'key = value'"),
        ("library = /a".encode("utf-16"), "not as UTF-16"),
        (b"", "no library to watch"),
    ],
)
def test_a_bad_configuration_is_explained(text, message, tmp_path):
    done = subprocess.run(
        [BUILD / "bin/ndpiped", "--config", write(tmp_path / "c", text)],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert message in done.stderr


@needs_root
def test_a_catalog_inside_the_library_stays_whole(library, tiny):
    """Closing any descriptor of the database would drop SQLite's locks on it."""
    ndpipe = Ndpipe(library / "state", tiny)
    with Agent(ndpipe, library) as agent:
        names = list(SIX)
        for seed in range(10, 14):
            names.append(write_photo(library / f"{seed}.jpg", seed).name)
            agent.expect(*names)
    assert ndpipe("check").rows[0]["photos"] == 10


def test_a_library_that_is_missing_is_named_and_found_later(ndpipe, tmp_path):
    with Agent(ndpipe, tmp_path / "later", "--rescan", 1) as agent:
        wait_for(lambda: f"{agent.library}: No such file" in agent.log.read_text())
        write_library(agent.library, 6)
        agent.expect(*SIX)


def test_a_hang_up_stops_it_cleanly(ndpipe, library):
    with Agent(ndpipe, library) as agent:
        agent.expect(*SIX)
        agent.process.send_signal(signal.SIGHUP)
        assert agent.process.wait(60) == 0


def test_two_names_for_one_library_are_refused(ndpipe, library, tmp_path):
    (tmp_path / "link").symlink_to(library)
    command = [BUILD / "bin/ndpiped", "--no-module", "--no-http", "--state", ndpipe.state]
    command += ["--library", library, "--library", tmp_path / "link"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert str(tmp_path / "link") in done.stderr
