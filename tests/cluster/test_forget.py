"""Forgetting in a cluster outlasts full disks, restored backups and orders that must wait."""

import base64
import json
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest
from support.agents import wait_for
from support.clusters import Cluster
from support.models import resnet_tensors, write_model
from support.nats import Raw
from support.pictures import write_library, write_photo
from support.programs import in_mount_namespace
from support.spreads import Spread, converge
from support.web import Client
from support.worlds import World


@pytest.fixture
def cluster(tmp_path, tiny):
    """The one store, a, has four photos and a taught secret one."""
    with Cluster(tmp_path / "cluster", tiny, lease=2) as cluster:
        (store,) = cluster.populate(1)
        store.photos = write_library(store.library, 4)
        store.secret = write_photo(store.library / "hush-hush.jpg", 77)
        store.ndpipe("label", store.library)
        store.ndpipe("teach", "private", store.secret)
        yield cluster


def start(cluster):
    """Returns once the store has scanned its library."""
    store = cluster["a"]
    store.start(model=False)
    cluster.start()
    wait_for(lambda: (store.ndpipe.status().get("agent") or {}).get("scans"))


def pending(cluster):
    return cluster.nodes()["a"]["pending"]


def holds(folder, text=b"hush-hush"):
    for path in folder.rglob("*"):
        with suppress(OSError):
            if text in path.read_bytes():
                return True
    return False


def check_forgotten(cluster, *others):
    store = cluster["a"]
    assert cluster.ndpipe("export", "--labels").paths == list(map(str, [*store.photos, *others]))
    assert cluster.ndpipe("export", "--taught").rows == []
    assert not holds(store.ndpipe.state)


def restore(store, backup):
    store.stop()
    shutil.rmtree(store.ndpipe.state)
    shutil.copytree(backup, store.ndpipe.state)


def on_the_board(cluster):
    """The lasting values, by subject."""
    with Raw(cluster.nats) as raw:
        state = raw.ask("$JS.API.STREAM.INFO.lasting", '{"subjects_filter": ">"}')["state"]
        replies = {
            subject: raw.ask(
                "$JS.API.STREAM.MSG.GET.lasting", json.dumps({"last_by_subj": subject})
            )
            for subject in state["subjects"]
        }
    values = {key: reply.get("message", {}).get("data", "") for key, reply in replies.items()}
    return {key: base64.b64decode(value) for key, value in values.items() if value}


def test_a_store_with_a_full_disk_forgets_once_it_has_room(cluster, tmp_path):
    store, state = cluster["a"], cluster["a"].ndpipe.state
    kept = shutil.copytree(state, tmp_path / "kept")
    store.prefix = in_mount_namespace(
        f"mount -t tmpfs -o size=8m none {state}; cp -a {kept}/. {state}"
    )
    store.start("--no-scan", model=False)
    cluster.start()
    disk = Path(f"/proc/{store.process.pid}/root{state}")
    with suppress(OSError):
        (disk / "filler").write_bytes(bytes(8 << 20))

    assert "left as an order" in cluster.ndpipe("forget", store.secret, code=4).err
    assert pending(cluster) == {"forget": 1}
    wait_for(lambda: "No space left" in cluster.ndpipe("status", code=None).err)
    assert "forget 1" in cluster.ndpipe("status", "--format", "table", code=None).out
    (disk / "filler").unlink()
    wait_for(lambda: pending(cluster) == {})
    assert cluster.ndpipe("export", "--labels").paths == list(map(str, store.photos))
    assert not holds(disk)


@pytest.mark.parametrize("present", [True, False], ids=["present", "away"])
def test_a_restored_store_forgets_again(present, cluster, tmp_path):
    store = cluster["a"]
    store.ndpipe("backup", tmp_path / "backup")
    later = write_photo(store.library / "hush-hush-too.jpg", 78)  # which the backup lacks
    start(cluster)
    if present:
        cluster["tuner"].stop()
        del cluster.hosts["tuner"]
        cluster.ndpipe("forget", store.secret, later)
    else:
        store.stop()
        cluster.ndpipe("forget", store.secret, later, code=4)
        start(cluster)
        wait_for(lambda: not any(".order." in subject for subject in on_the_board(cluster)))
    board = on_the_board(cluster)

    restore(store, tmp_path / "backup")
    new = write_photo(store.library / "new.jpg", 79)
    start(cluster)
    check_forgotten(cluster, new)
    wait_for(lambda: pending(cluster) == {})

    assert not any(".order." in subject for subject in board)
    page = base64.b64decode(json.loads(board["lasting.forgotten.a.1.0"]))
    with closing(sqlite3.connect(store.ndpipe.state / "catalog.db")) as db:
        marks = [mark for (mark,) in db.execute("SELECT digest FROM forgotten")]
    assert marks and b"hush" not in page and not any(mark in page for mark in marks)


def test_a_restored_store_shows_nothing_until_it_knows_what_was_forgotten(cluster, tmp_path):
    def serve(health):
        store.log.write_text("")
        store.start("--http", "0", model=False)
        wait_for(lambda: store.logged("cannot reach NATS"))
        web = Client(store.log, store.ndpipe.state / "http-token", wait=False)
        wait_for(lambda: web.get("status", status=None).status == 200)
        wait_for(lambda: web.get("/healthz", status=None).status == health)
        return web

    store = cluster["a"]
    store.ndpipe("backup", tmp_path / "backup")
    start(cluster)
    cluster.ndpipe("forget", store.secret)
    store.stop()
    cluster.nats.kill()
    assert len(serve(200).photos()) == 4

    restore(store, tmp_path / "backup")
    serve(503)
    store.stop()  # A restart does not make it forget that it was restored.
    web = serve(503)
    for route in ("search", "photos/5", "photos/5/thumbnail", "examples", "labels"):
        web.get(route, status=503)
    cluster.nats.start()
    wait_for(lambda: web.get("search", status=None).status == 200)
    assert sorted(row["path"] for row in web.photos()) == list(map(str, store.photos))

    store.stop()
    cluster.nats.kill()
    assert len(serve(200).photos()) == 4


def test_an_order_follows_links_and_keeps_unscanned_photos_out(cluster, tmp_path):
    store = cluster["a"]
    start(cluster)
    store.stop()
    (tmp_path / "link").symlink_to(store.library)
    write_photo(store.library / "party/unscanned.jpg", 78)
    named = (store.secret.name, "party", "mistyped")
    cluster.ndpipe("forget", *(tmp_path / "link" / name for name in named), code=4)
    store.start("--no-scan", model=False)
    wait_for(lambda: store.logged("applied the order 'forget'"))
    assert store.logged("found no photo here at 1 of its 3 paths")
    store.stop()
    start(cluster)
    check_forgotten(cluster)


def test_another_store_that_keeps_the_photo_is_named(cluster):
    a, b = cluster["a"], cluster.add("b")
    twin = write_photo(b.library / "twin.jpg", 77)
    b.ndpipe("label", b.library)
    start(cluster)
    both = cluster.ndpipe("forget", a.secret, twin, "--dry-run").rows
    assert [row["shared"] for row in both] == [False, False]
    lines = cluster.ndpipe("forget", a.photos[0], a.secret, "--format", "table").out.splitlines()
    assert lines == [f"a:{a.photos[0]}", f"a:{a.secret}  (b has the same photo, and keeps it)"]


def test_an_applied_order_stays_until_a_restore_cannot_undo_it(cluster, tmp_path):
    store = cluster["a"]
    store.ndpipe("backup", tmp_path / "backup")
    start(cluster)
    store.stop()
    cluster.hosts.pop("tuner").stop()
    cluster.ndpipe("forget", store.secret, code=4)
    start(cluster)
    wait_for(lambda: store.logged("applied the order 'forget'"))
    cluster.ndpipe("teach", "cat", store.photos[0])
    assert pending(cluster) == {"forget": 1}
    restore(store, tmp_path / "backup")
    start(cluster)
    check_forgotten(cluster)


def test_a_photo_that_was_brought_back_stays_and_a_removed_store_leaves_nothing(cluster, tmp_path):
    store = cluster["a"]
    start(cluster)
    cluster.ndpipe("forget", store.secret)
    cluster.ndpipe("teach", "public", store.secret)
    store.ndpipe("backup", tmp_path / "backup")
    wait_for(lambda: "lasting.forgotten.a.1.0" not in on_the_board(cluster))
    restore(store, tmp_path / "backup")
    start(cluster)
    assert [row["label"] for row in cluster.ndpipe("export", "--taught").rows] == ["public"]
    store.stop()
    cluster.nats.remove("a")
    assert not [subject for subject in on_the_board(cluster) if "forgotten" in subject]


def test_forgetting_does_not_wait_behind_an_order_to_teach(cluster, tmp_path):
    store = cluster["a"]
    start(cluster)
    store.stop()
    write_photo(store.library / "cat/c.jpg", 80)
    store.ndpipe("label", store.library)
    unmounted = store.library.rename(tmp_path / "unmounted")
    cluster.ndpipe("teach", "--folders", store.library, code=4)
    cluster.ndpipe("forget", store.secret, store.library / "cat", code=4)
    store.start(model=False)
    wait_for(lambda: not holds(store.ndpipe.state), 20)
    assert pending(cluster) == {"forget": 1, "teach": 1}
    unmounted.rename(store.library)
    wait_for(lambda: pending(cluster) == {})
    check_forgotten(cluster)


@pytest.mark.parametrize("reachable", [True, False])
def test_a_failing_change_of_model_holds_nothing_back(reachable, cluster, hub, tmp_path):
    store = cluster["a"]
    start(cluster)
    store.stop()
    cluster.ndpipe("model", "use", "owner/tiny", "--host", "a", code=4)
    cluster.ndpipe("forget", store.secret, code=4)
    hub.failures["GET"] = [(400, {})] * 1000
    if not reachable:
        hub.close()
    store.start(model=False, env=hub.env)
    wait_for(lambda: "cannot download" in store.log.read_text())
    wait_for(lambda: not holds(store.ndpipe.state), 20)
    wait_for(lambda: pending(cluster) == {"model use": 1})
    cluster.ndpipe("teach", "cat", store.photos[0])

    other = write_model(tmp_path / "other", resnet_tensors(seed=1))
    cluster.ndpipe("model", "use", other, "--host", "a")
    assert (pending(cluster), cluster.nodes()["a"]["model"]) == ({}, str(other))


def test_gc_on_any_member_drops_weights_that_learned_from_a_forgotten_photo(tmp_path, tiny):
    with Cluster(tmp_path, tiny, lease=2) as cluster:
        cluster.populate(2)
        Spread(cluster, spread=1).teach_all([{"ant": 20, "bee": 20}] * 2)
        cluster.start().ndpipe("train")
        cluster.ndpipe("forget", "/generated/0000000.jpg")
        for _ in range(2):
            cluster.ndpipe("train", "--force")
        converge(cluster, 3)

        def kept(host):
            host.ndpipe("gc")
            export = ("model", "export", tmp_path / "head.safetensors", "--version")
            return [n for n in (1, 2, 3) if host.ndpipe(*export, n, code=None).code == 0]

        assert [kept(host) for host in cluster.hosts.values()] == [[2, 3]] * 3
        cluster.ndpipe("train", "--force")
        assert 1 not in kept(cluster["tuner"])


def test_many_forgotten_photos_outlast_the_loss_of_nats_and_then_a_restore(cluster, tmp_path):
    store = cluster["a"]
    World(store.ndpipe).add("cat", 17000)  # their hashes fill more than one value
    store.ndpipe("backup", tmp_path / "backup")
    start(cluster)
    cluster.ndpipe("forget", "/generated", store.secret)
    assert "lasting.forgotten.a.1.1" in on_the_board(cluster)
    cluster.nats.kill()
    cluster.nats.restart(wipe=True)
    cluster.settle()
    wait_for(lambda: "lasting.forgotten.a" in on_the_board(cluster))
    restore(store, tmp_path / "backup")
    start(cluster)
    check_forgotten(cluster)
    assert not holds(store.ndpipe.state, b"/generated/")
