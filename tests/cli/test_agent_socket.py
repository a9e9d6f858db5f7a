"""A command uses the model that the running agent has loaded, and does without it if need be."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from support.agents import Agent
from support.pictures import write, write_library, write_photo
from support.programs import AS_NOBODY, BUILD, Ndpipe
from support.siglip import write_colour_photos
from support.words import start_catalog, stems


@pytest.fixture
def place(tiny):
    """In a folder that any user can reach. The catalog also has photos outside the library."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        root.chmod(0o755)
        ndpipe = Ndpipe(root / "state", shutil.copytree(tiny, root / "model"))
        write_library(root / "photos", 4)
        write_library(root / "hidden", 2, first=10)
        ndpipe("label", root / "photos", root / "hidden")
        ndpipe.root, ndpipe.photo = root, write_photo(root / "new.jpg", 99)
        with ndpipe.photo.open("ab") as file:
            file.write(bytes(1_000_000))  # more than the socket's buffers hold
        ndpipe.alone = like(ndpipe)
        yield ndpipe


def like(ndpipe, *options, **choices):
    return ndpipe("search", "--like", ndpipe.photo, *options, **choices)


def take_model_away(ndpipe):
    """From then on, only an agent that has loaded it can compute."""
    ndpipe.model.rename(ndpipe.root / "gone")


def test_the_agent_computes_what_the_command_would(place):
    with Agent(place, place.root / "photos"):
        broken = write(place.root / "broken.jpg", b"\xff\xd8\xff no photo")
        assert f"{broken}: " in place("search", "--like", broken, code=1).err
        take_model_away(place)
        result = like(place)
        assert (result.out, result.err) == (place.alone.out, place.alone.err)
        assert sum("/hidden/" in path for path in result.paths) == 2
        like(place, "--max-pixels", 100, code=1)
        assert place.status()["photos"] == 6
    like(place, code=1)


def test_a_stuck_agent_is_done_without(place):
    with Agent(place, place.root / "photos") as agent, agent.worker_frozen():
        assert like(place).out == place.alone.out


def test_an_agent_with_another_backbone_is_done_without(place):
    with Agent(place, place.root / "photos", "--fit", "pad") as agent:
        agent.expect(*agent.rows())
        assert like(place, "--fit", "crop").out == place.alone.out


@pytest.mark.parametrize("manner", ["closes", "babbles", "is silent"])
def test_an_agent_of_another_version_is_done_without(place, manner):
    def pretend():
        with listener.accept()[0] as caller, suppress(OSError):
            caller.send(json.dumps({"pid": 1}).encode())
            while manner != "closes" and caller.recv(1 << 16):
                pass
            if manner == "babbles":
                caller.send(b"\x07" * 100)
            if manner == "is silent":
                done.wait()

    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(place.state / "agent.socket"))
        listener.listen()
        listener.settimeout(60)
        done, thread = threading.Event(), threading.Thread(target=pretend)
        thread.start()
        try:
            assert like(place).out == place.alone.out
        finally:
            done.set()
            thread.join()


@pytest.mark.skipif(os.geteuid(), reason="it takes root to be another user")
def test_another_user_gets_nothing_from_the_agent(place):
    place.program = shutil.copy(BUILD / "bin/ndpipe", place.root)
    with Agent(place, place.root / "photos"):
        for path in (place.state, *place.state.rglob("*"), place.model, *place.model.iterdir()):
            path.chmod(0o777)

        def as_nobody(*words):
            command = [*AS_NOBODY, *place.command(*words)]
            return subprocess.run(command, capture_output=True, text=True, timeout=120)

        assert json.loads(as_nobody("status").stdout)["agent"], "it reaches the socket"
        assert as_nobody("search", "--like", place.photo).stdout == place.alone.out
        take_model_away(place)
        refused = as_nobody("search", "--like", place.photo)
        assert (refused.returncode, refused.stdout) == (1, "")
        assert like(place).out == place.alone.out


@pytest.fixture
def reader(tiny_siglip):
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        root.chmod(0o755)
        ndpipe = Ndpipe(root / "state", shutil.copytree(tiny_siglip, root / "model"))
        ndpipe.root = root
        start_catalog(ndpipe)
        ndpipe("label", write_colour_photos(root / "photos"))
        ndpipe.alone = ndpipe("search", "rouge")
        assert stems(ndpipe.alone.rows) == ["red", "corner"]
        yield ndpipe


def test_the_agent_reads_the_words_of_a_search(reader):
    with Agent(reader, reader.root / "photos"):
        assert "too long" in reader("search", "red " * 100, code=2).err
        take_model_away(reader)
        assert reader("search", "rouge").out == reader.alone.out
    assert "need the catalog's model" in reader("search", "rouge", code=1).err


@pytest.mark.skipif(os.geteuid(), reason="it takes root to be another user")
@pytest.mark.parametrize("may_read", [True, False])
def test_the_catalogs_group_has_words_read_but_no_photo_decoded(reader, may_read):
    def as_member(*words):
        command = [*AS_NOBODY[:-1], f"--groups={group}", *reader.command(*words)]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    group, socket_path = 4321, reader.state / "agent.socket"
    reader.program = shutil.copy(BUILD / "bin/ndpipe", reader.root)
    reader.model.chmod(0o700)
    for path in (reader.state, *reader.state.rglob("*")):
        os.chown(path, -1, group)
        path.chmod(0o750 if path.is_dir() else 0o640 if may_read else 0o600)
    with Agent(reader, reader.root / "photos"):
        assert socket_path.stat().st_mode & 0o777 == (0o660 if may_read else 0o600)
        assert as_member("search", "rouge").stdout == (reader.alone.out if may_read else "")
        photo = write_photo(reader.root / "new.jpg", 99)
        photo.chmod(0o644)
        assert as_member("search", "--like", photo).returncode == 1
