"""A cluster with an image-text model: any words, and one vocabulary."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from support.agents import wait_for
from support.clusters import UNWATCHED, Cluster
from support.programs import preload
from support.siglip import siglip_tensors, write_siglip
from support.vocabularies import use_vocabulary
from support.web import Client
from support.words import VOCABULARY, start_catalog, stems, tokenizer_held


def add_store(cluster, name, colours, *photos, model=None):
    store = cluster.add(name, model=model)
    for photo in photos:
        shutil.copy(colours / f"{photo}.jpg", store.library)
    return store


def labels_of(ndpipe):
    rows = ndpipe("export", "--labels", code=None).rows
    return {stems([row])[0]: [label["name"] for label in row["labels"]] for row in rows}


def test_every_member_comes_to_have_the_vocabulary(tmp_path, tiny, tiny_siglip, colours):
    with Cluster(tmp_path / "cluster", tiny, UNWATCHED) as cluster:
        ndpipe, tuner = cluster.ndpipe, cluster.add("tuner", "tuner")
        a = add_store(cluster, "a", colours, "red", "cyan")
        b = add_store(cluster, "b", colours, "blue", "magenta")
        for host in tuner, a, b:
            host.ndpipe("model", "use", tiny)
        cluster.start(model=False)
        assert "model use" in use_vocabulary(ndpipe, "green\n", code=1).err
        assert " --cluster DIR'" in ndpipe("search", "rouge").err

        ndpipe("model", "use", tiny_siglip)
        built_in = ndpipe("vocabulary", "show").out
        assert len(built_in.splitlines()) > 1000
        use_vocabulary(ndpipe, VOCABULARY)
        expected = {"red": ["red"], "cyan": [], "blue": ["blue"], "magenta": []}
        wait_for(lambda: labels_of(ndpipe) == expected)
        assert "--host" in ndpipe("vocabulary", "reset", "--host", "a", code=2).err
        assert "too long" in ndpipe("vocabulary", "add", "z" * 100, code=1).err

        # One is away. The other joins later, and with a model that reads no text.
        b.stop()
        assert "b will take up" in ndpipe("vocabulary", "add", "cyan", "magenta", code=4).err
        assert labels_of(ndpipe)["cyan"] == ["cyan"]
        c = add_store(cluster, "c", colours, "corner")
        c.ndpipe("model", "use", tiny)
        cluster.start(model=False)
        assert "c has another vocabulary" in ndpipe("vocabulary", "show").err
        ndpipe("model", "use", tiny_siglip, "--host", "c")
        expected |= {"cyan": ["cyan"], "magenta": ["magenta"], "corner": ["red"]}
        wait_for(lambda: labels_of(ndpipe) == expected)
        shown = ndpipe("vocabulary", "show")
        assert (shown.out, shown.err) == (VOCABULARY + "cyan\nmagenta\n", "")

        # A store's own change holds, even over a restart, until the cluster's next.
        use_vocabulary(a.ndpipe, "blue\n")
        a.stop()
        cluster.start(model=False)
        assert "a has another vocabulary" in ndpipe("vocabulary", "show").err
        ndpipe("vocabulary", "reset")
        shown = ndpipe("vocabulary", "show")
        assert (shown.out, shown.err) == (built_in, "")


def test_one_store_reads_the_words_for_all(tmp_path, tiny_siglip, colours):
    other = write_siglip(tmp_path / "other", siglip_tensors())
    with Cluster(tmp_path / "cluster", tiny_siglip, UNWATCHED) as cluster:
        ndpipe, tuner = cluster.ndpipe, cluster.add("tuner", "tuner")
        add_store(cluster, "a", colours, "yellow", model=other)
        b = add_store(cluster, "b", colours, "green")
        c = add_store(cluster, "c", colours, "red", "blue")
        d = add_store(cluster, "d", colours, "corner", "cyan")
        for host in cluster.hosts.values():
            start_catalog(host.ndpipe)
            if host.role == "store":
                host.ndpipe("label", host.library)
            host.start("--http", 0, env=preload("obstacles", HOLD_TOKENIZER=host.folder / "hold"))
        cluster.settle()

        # The first store with the model that most have is asked, and dies at it.
        with tokenizer_held(d.folder / "hold"), ThreadPoolExecutor() as pool:
            with tokenizer_held(b.folder / "hold") as await_held:
                search = pool.submit(ndpipe, "search", "rouge", code=4)
                await_held()
                b.kill()
            result = search.result()
            assert (d.folder / "hold").read_text() == "", "only c was to read the words"
        assert [(row["host"], *stems([row])) for row in result.rows] == [
            ("c", "red"),
            ("d", "corner"),
        ]
        assert "b is missing" in result.err and "a: only labels were searched" in result.err

        web = Client(tuner.log, tuner.ndpipe.state / "http-token")
        reply = web.get("search", label="rouge").json()
        assert reply["photos"] == result.rows and reply["missing"][0]["name"] == "b"
        assert "1 store with another model" in reply["notice"]
        assert "not valid UTF-8" in web.get("search", label=b"\xff", status=400).json()["error"]
        assert "too long" in ndpipe("search", "red " * 100, code=2).err
        assert c.running()


def test_regions_come_back_from_the_tuner(tmp_path, tiny_siglip, colours):
    with Cluster(tmp_path / "cluster", tiny_siglip, UNWATCHED) as cluster:
        (store,) = cluster.populate(1)
        for host in cluster.hosts.values():
            start_catalog(host.ndpipe)
        cluster.start()
        wait_for(lambda: store.ndpipe.status()["agent"]["scans"])
        shutil.copy(colours / "corner.jpg", store.library)
        stats = cluster.ndpipe("relabel", "--method", "central").stats
        assert stats["computed"] == 1 and stats["network_bytes"]
        assert labels_of(cluster.ndpipe) == {"corner": ["red"]}
        assert stems(cluster.ndpipe("search", "rouge").rows) == ["corner"]
