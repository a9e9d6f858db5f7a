"""Kinds, batches and edits of taught labels, on several stores."""

import pytest
from support.agents import wait_for
from support.clusters import UNWATCHED, Cluster
from support.pictures import write, write_library
from support.web import Client


@pytest.fixture
def cluster(tmp_path, tiny):
    with Cluster(tmp_path, tiny, UNWATCHED, lease=2) as cluster:
        for index, store in enumerate(cluster.populate(2)):
            store.photos = write_library(store.library, 3, first=20 * index)
            store.ndpipe("label", store.library)
        yield cluster.start("--http", "0")


def labels_in(ndpipe):
    return sorted(row["label"] for row in ndpipe("export", "--taught").rows)


def history(ndpipe, *columns):
    return [tuple(row[column] for column in columns) for row in ndpipe("teach", "--history").rows]


def kinds(ndpipe):
    return {head["head"]: head["kind"] for head in ndpipe.status()["heads"]}


def test_a_batch_has_one_number_on_all_stores(cluster):
    a, b, ndpipe = cluster["a"], cluster["b"], cluster.ndpipe
    ndpipe("teach", "cat", a.photos[0], "--host", "a")
    ndpipe("teach", "dog", b.photos[0], "--host", "b")
    assert ndpipe("teach", "owl", a.photos[0], b.photos[0], "--replace").stats["batch"] == 3
    assert history(ndpipe, "batch", "taught", "removed") == [(3, 2, 2), (2, 1, 0), (1, 1, 0)]
    assert history(b.ndpipe, "batch") == [(3,), (2,)]
    (origin,) = ndpipe("teach", "--history", b.photos[0]).rows
    assert (origin["label"], origin["batch"], origin["host"]) == ("owl", 3, "b")
    assert ndpipe("teach", "--undo").rows[0]["undoes"] == 3
    assert labels_in(ndpipe) == ["cat", "dog"]

    assert "already" in ndpipe("labels", "rename", "cat", "dog", code=1).err
    web = Client(cluster["tuner"].log, cluster["tuner"].ndpipe.state / "http-token")
    merged = web.post("labels/merge", {"labels": ["cat", "dog"], "into": "pet"}).json()
    assert (merged["batch"], merged["taught"], labels_in(ndpipe)) == (5, 2, ["pet", "pet"])
    assert history(a.ndpipe, "batch", "by")[0] == (5, "token http-token")

    web.post("model/remove", {"head": "custom"}, status=409)
    assert "cannot be removed" in ndpipe("model", "remove", "--head", "custom", code=1).err
    # The store has this answer once it has seen the registry, and until then lacks the head.
    wait_for(lambda: "cannot be removed" in a.ndpipe("model", "remove", "--head", "x", code=1).err)


def test_every_store_has_the_same_kind(cluster, tmp_path):
    a, b, ndpipe = cluster["a"], cluster["b"], cluster.ndpipe
    table = write(tmp_path / "t.csv", f"path,label\n{a.photos[0]},x\n{b.photos[0]},y\n".encode())
    assert ndpipe("teach", "--csv", table, "--head", "whole").err.count("has classes") == 1
    table.write_text(f"path,label\n{a.photos[0]},x\n{a.photos[1]},y\n")
    ndpipe("teach", "--csv", table, "--head", "later")
    assert "new head" not in ndpipe("teach", "x", b.photos[0], "--head", "later").err
    ndpipe("teach", "--kind", "classes", "--head", "empty")
    ndpipe("teach", "x", a.photos[0], "--kind", "tags", "--head", "chosen")
    expected = {"whole": "classes", "later": "classes", "empty": "classes", "chosen": "tags"}
    assert kinds(a.ndpipe) == kinds(b.ndpipe) == kinds(ndpipe) == expected


def test_a_store_that_was_away_gets_every_batch_in_order(cluster):
    a, b, ndpipe = cluster["a"], cluster["b"], cluster.ndpipe
    ndpipe("teach", "cat", a.photos[0], *b.photos[:2])
    ndpipe("teach", "owl", b.photos[2])
    b.stop()
    assert ndpipe("teach", "dog", a.photos[0], b.photos[0], "--replace", code=4).stats["batch"] == 3
    assert "give a batch's number" in ndpipe("teach", "--undo", code=1).err
    ndpipe("teach", "--undo", 3, code=4)
    ndpipe("labels", "rename", "cat", "kitten", code=4)
    ndpipe("labels", "remove", "owl", code=4)
    ndpipe("teach", "--kind", "classes", code=4)
    assert cluster.nodes()["b"]["pending"] == {"teach": 2, "label edit": 3}

    cluster.start()
    assert history(ndpipe, "batch", "undone") == [(n, n == 3) for n in range(7, 0, -1)]
    assert (labels_in(ndpipe), kinds(b.ndpipe)) == (["kitten"] * 3, {"custom": "classes"})
