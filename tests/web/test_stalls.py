"""A part that has stalled is named, and holds up no other."""

import os
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from support.agents import children, wait_for
from support.browsers import Browser
from support.clusters import Cluster
from support.pictures import write, write_tints
from support.web import Client, serving

THUMBNAIL = "GET /api/v1/photos/1/thumbnail?host=a HTTP/1.1\r\n{token}\r\n"


@contextmanager
def watcher_frozen(process):
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)  # until then some of its threads still answer
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def await_health(web, status):
    wait_for(lambda: web.get("/healthz", status=None).status == status, 30)


def test_it_is_not_healthy_without_its_database(ndpipe, library, tmp_path):
    database, aside = ndpipe.state / "catalog.db", tmp_path / "aside"
    with serving(ndpipe, library) as web:
        database.rename(aside)
        await_health(web, 503)
        assert web.metrics()["healthy"] == 0
        assert f"{database} is gone" in web.agent.log.read_text()
        write(database, aside.read_bytes())
        wait_for(lambda: "was replaced" in web.agent.log.read_text())
        web.get("/healthz", status=503)
        aside.rename(database)
        await_health(web, 200)


def test_it_is_not_healthy_without_its_features(ndpipe, library):
    ndpipe("label", library)
    with serving(ndpipe, library) as web:
        shutil.rmtree(ndpipe.state / "features")
        await_health(web, 503)
        assert f"{ndpipe.state}/features/" in web.agent.status()["error"]


def test_it_is_not_healthy_with_a_catalog_that_it_cannot_write(ndpipe, library):
    with serving(ndpipe, library) as web:
        (ndpipe.state / "lock").unlink()
        (ndpipe.state / "lock").mkdir()
        await_health(web, 503)
        assert "Is a directory" in web.agent.log.read_text()


def test_a_frozen_watcher_is_named_and_systemd_is_not_reassured(ndpipe, library, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, ExitStack() as stack:
        systemd.bind("")
        monkeypatch.setenv("NOTIFY_SOCKET", "@" + systemd.getsockname()[1:].decode())
        monkeypatch.setenv("WATCHDOG_USEC", "1000000")
        web = stack.enter_context(serving(ndpipe, library))
        stack.callback(systemd.close)
        with watcher_frozen(web.agent.process):
            systemd.settimeout(1.5)
            with pytest.raises(TimeoutError):
                wait_for(lambda: not systemd.recv(99), 30)
            await_health(web, 503)
            assert "waiting for the watcher" in ndpipe.status()["agent"]["error"]
        await_health(web, 200)
        assert "error" not in web.get("status").json()["agent"]


def test_the_worker_stops_while_a_request_waits_for_the_watcher(ndpipe, library):
    with serving(ndpipe, library) as web, watcher_frozen(web.agent.process):
        (worker,) = children(web.agent.process.pid)
        with web.connect(THUMBNAIL.replace("?host=a", "")) as waiting:
            web.get("status")
            os.kill(worker, signal.SIGTERM)
            waiting.settimeout(20)
            assert b" 503 " in waiting.recv(99)


@pytest.fixture
def stalled(tmp_path, tiny):
    """A tuner's client, and its store 'a', which stays present but can open no photo."""
    with Cluster(tmp_path, tiny) as cluster:
        for index, store in enumerate(cluster.populate(2)):
            write_tints(store.library, ["red"], 12, first=20 * index)
        cluster["tuner"].start("--http", "0")
        cluster.start()
        web = Client(cluster["tuner"].log, cluster["tuner"].ndpipe.state / "http-token")
        wait_for(lambda: web.get("status").json()["photos"] == 24)
        with watcher_frozen(cluster["a"].process):
            yield web


def test_a_stalled_store_holds_up_no_others_thumbnails(stalled):
    with ExitStack() as stack:
        for _ in range(130):
            stack.enter_context(stalled.connect(THUMBNAIL))
        refused = 'http_requests_total{route="thumbnail",code="429"}'
        wait_for(lambda: stalled.metrics().get(refused) == 2)
        assert stalled.get("photos/1/thumbnail", host="b").body.startswith(b"\xff\xd8")
        assert not any('code="503"' in name and "thumbnail" in name for name in stalled.metrics())


def test_the_page_shows_the_other_stores_photos(stalled):
    script = """return [...document.querySelectorAll(".card")].filter(card =>
        card.title.startsWith("b: ") && card.querySelector("img")?.naturalWidth).length"""
    with Browser() as browser:
        browser.sign_in(stalled)
        wait_for(lambda: browser.run(script) == 12, 20)


@pytest.mark.long
def test_overdue_thumbnails_name_their_store(stalled):
    with ThreadPoolExecutor(20) as pool:
        options = {"host": "a", "status": 503}
        replies = [pool.submit(stalled.get, "photos/1/thumbnail", **options) for _ in range(20)]
    for reply in (*(reply.result() for reply in replies), stalled.get("photos/2/copy", **options)):
        assert reply.json()["error"] == "the store 'a' has not answered for 30 s"


@pytest.mark.long
def test_it_serves_again_after_overdue_requests(ndpipe, library):
    with serving(ndpipe, library, flavour="asan") as web:
        with watcher_frozen(web.agent.process), ThreadPoolExecutor(20) as pool:
            web.connect(THUMBNAIL.replace("?host=a", "")).close()
            replies = list(pool.map(lambda _: web.get("photos/1/thumbnail", status=503), range(20)))
        assert all("library or the decoder" in reply.json()["error"] for reply in replies)
        wait_for(lambda: web.get("photos/1/thumbnail", status=None).status == 200)


@pytest.mark.long
def test_stopping_has_a_deadline(tmp_path, tiny):
    """The tuner's request for a thumbnail never ends, and its link stays alive."""
    with Cluster(tmp_path, tiny) as cluster:
        write_tints(cluster.populate(1)[0].library, ["red"], 1)
        tuner = cluster["tuner"].start("--http", "0")
        cluster.start()
        web = Client(tuner.log, tuner.ndpipe.state / "http-token")
        wait_for(web.photos)
        with watcher_frozen(cluster["a"].process), web.connect(THUMBNAIL):
            web.get("status")
            tuner.process.terminate()
            assert tuner.process.wait(120) == 1
    assert tuner.logged("stopping: waiting for the HTTP requests in hand")
    assert tuner.logged("stopping without the HTTP requests in hand")
