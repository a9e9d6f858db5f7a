"""A tuner's HTTP server, which answers for all of the stores."""

import io

import numpy as np
from PIL import Image
from support.agents import wait_for
from support.browsers import Browser
from support.clusters import Cluster
from support.pictures import write_tints
from support.web import Client

COLOURS = {"a": "red", "b": "blue", "c": "lime"}


def client_of(host):
    return Client(host.log, host.ndpipe.state / "http-token")


def test_reviewing_a_cluster(tmp_path, tiny):
    with Cluster(tmp_path, tiny) as cluster, Browser() as browser:
        for index, store in enumerate(cluster.populate()):
            write_tints(store.library, [COLOURS[store.name]], 8, first=10 * index)
        cluster.start("--http", "0")
        web = client_of(cluster["tuner"])
        wait_for(lambda: web.get("status").json()["photos"] == 24)

        # The stores' ids are the same, and the tuner can read none of their photos itself.
        photos = web.photos()
        assert len(photos) == 24 and len({photo["id"] for photo in photos}) == 8
        assert "'host'" in web.get("photos/1/thumbnail", status=400).json()["error"]
        for name, colour in COLOURS.items():
            thumbnail = Image.open(io.BytesIO(web.get("photos/1/thumbnail", host=name).body))
            plain = Image.new("RGB", thumbnail.size, colour)
            assert np.abs(np.int16(thumbnail) - np.int16(plain)).mean() < 20
            assert {photo["host"] for photo in web.photos(like=1, host=name, limit=8)} == {name}
            own = [photo for photo in photos if photo["host"] == name]
            assert web.teach(colour, own[:6])["taught"] == 6
            assert cluster[name].ndpipe.status()["taught"] == 6

        outcome = web.post("train").json()
        assert (outcome["published"], outcome["examples"], outcome["missing"]) == (True, 18, [])
        assert web.get("versions").json()["versions"] == cluster.ndpipe("model", "history").rows
        assert web.photos(label="blue") == cluster.ndpipe("search", "blue").rows
        counts = {label["name"]: label["photos"] for label in web.get("labels").json()["labels"]}
        assert [counts[colour] for colour in COLOURS.values()] == [8, 8, 8]
        assert len(web.photos("suggest")) == 6
        assert web.metrics()['cluster_member_present{member="a",role="store"}'] == 1

        store = client_of(cluster["a"])
        assert len(store.photos()) == 8
        assert "through one of its tuners" in store.post("train", status=409).json()["error"]

        cluster["c"].stop()
        reply = web.get("search").json()
        assert (len(reply["photos"]), reply["missing"][0]["name"]) == (16, "c")
        web.get("photos/1/thumbnail", host="c", status=503)
        reply = web.teach("other", [{"id": 1, "host": name} for name in "ac"], head="late")
        assert (reply["taught"], reply["refusals"][0]["host"]) == (1, "c")

        browser.sign_in(web)
        browser.shows("#missing", "Photos on c are left out")
        browser.shows("#stores .trouble", "c away")
        browser.snap("cluster")
        assert len(browser.cards()) == 16 and not browser.complaints()

        cluster.nats.kill()
        web.get("search", status=503)
        web.get("/healthz")
        assert web.metrics()["cluster_connected"] == 0
        assert len(store.photos()) == 8
