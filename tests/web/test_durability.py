"""What the agent stores for HTTP, failed and killed at each of its writes; and its threads."""

import http.client
import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from support.agents import Agent, wait_for
from support.crashes import MODES
from support.pictures import encode, picture, write_library, write_tints
from support.programs import preload
from support.web import Client, serving


def teach_and_train(agent, photos):
    """Returns how many of the three requests were answered with 200."""
    done = 0
    wait_for(lambda: "watching" in agent.log.read_text() or agent.process.poll() is not None)
    if agent.process.poll() is not None:
        return done
    web = Client(agent.log, agent.ndpipe.state / "http-token")
    lessons = [{"label": str(half), "photos": photos[4 * half :][:4]} for half in (0, 1)]
    with suppress(ConnectionError, http.client.HTTPException):
        for route, body in zip(("teach", "teach", "train"), (*lessons, {}), strict=True):
            reply = web.post(route, body, status=None)
            if reply.status != 200:
                assert reply.status >= 500 and str(agent.ndpipe.state) in reply.json()["error"]
                break
            done += 1
    return done


@pytest.mark.parametrize(
    ("mode", "stride"),
    [("kill", 9), *(pytest.param(mode, 1, marks=pytest.mark.long) for mode in MODES)],
)
def test_what_was_acknowledged_survives(ndpipe, tmp_path, mode, stride):
    library, pristine, calls = tmp_path / "photos", tmp_path / "pristine", tmp_path / "calls"
    write_tints(library, ("red", "blue"), 4)
    photos = ndpipe("label", library).rows
    shutil.copytree(ndpipe.state, pristine)

    def attempt(**fault):
        shutil.rmtree(ndpipe.state)
        shutil.copytree(pristine, ndpipe.state)
        env = preload("faults", FAULT_FOLDER=ndpipe.state, **fault)
        agent = Agent(ndpipe, library, "--http", 0, "--no-auto-train", "--no-scan", env=env)
        try:
            return teach_and_train(agent, photos)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(agent.process.pid, signal.SIGKILL)
            agent.process.wait()
            wait_for(lambda: not agent.status())

    assert attempt(FAULT_LOG=calls) == 3
    outcomes = set()
    for number in range(1, len(calls.read_text().splitlines()) + 1, stride):
        outcomes.add(done := attempt(FAULT_MODE=mode, FAULT_AT=number))
        ndpipe("check")
        status, token = ndpipe.status(), ndpipe.state / "http-token"
        assert status["taught"] in (4 * min(done, 2), 4 * min(done + 1, 2))
        assert done < 3 or status["heads"][0]["version"] == 1
        assert not token.exists() or re.fullmatch("[0-9a-f]{64}\n", token.read_text())
    assert {0, 2} <= outcomes


def test_all_routes_at_once_under_tsan(ndpipe, tmp_path):
    library = tmp_path / "photos"
    write_tints(library, ("red", "blue"), 6)
    with serving(ndpipe, library, "--rescan", 1, flavour="tsan") as web:
        photos = web.photos()
        web.teach("a", photos[:6])
        web.teach("b", photos[6:])
        work = [
            lambda n: web.post("label", encode(picture(n))),
            lambda n: web.get(f"photos/{n % 12 + 1}/thumbnail"),
            lambda n: web.photos(like=n % 12 + 1),
            lambda n: web.teach("c", [photos[n % 12]], head="other"),
            lambda n: web.post("train", status=None),
            lambda n: [web.get(route) for route in ("status", "labels", "/metrics", "suggest")],
            lambda n: write_library(library, 1, first=n),
        ]
        with ThreadPoolExecutor(len(work)) as pool:
            list(pool.map(lambda n: work[n % len(work)](n), range(70)))
        assert web.get("versions").json()["versions"]
