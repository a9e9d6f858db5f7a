"""Tags in a cluster, which are learned from the stores' sums."""

import shutil

import pytest
from support.agents import wait_for
from support.clusters import UNWATCHED, Cluster
from support.programs import Ndpipe
from support.tags import write_tag_library


def scores(ndpipe):
    rows = ndpipe("search", "rouge", "--head", "custom", "--min-score", 0, "--limit", 0).rows
    return {row["path"].rpartition("/")[2]: row["match"] for row in rows}


def test_stores_give_the_tags_of_one_machine_by_any_method(tmp_path, tiny_siglip):
    photos = write_tag_library(tmp_path / "photos")
    alone = Ndpipe(tmp_path / "alone", tiny_siglip)
    alone("label", tmp_path / "photos")
    alone("teach", "rouge", *photos["red"][:4])
    alone("train")
    expected = scores(alone)

    with Cluster(tmp_path / "cluster", tiny_siglip, UNWATCHED) as cluster:
        cluster.add("tuner", "tuner")
        stores = [cluster.add(name) for name in "abc"]
        copies = {}
        for number, path in enumerate(sorted((tmp_path / "photos").iterdir())):
            # The last store has no example, and still counts in the library.
            store = stores[number % (2 if "red" in path.name else 3)]
            copies[path] = shutil.copy(path, store.library)
        cluster.start()
        ndpipe = cluster.ndpipe
        wait_for(lambda: len(ndpipe("export", "--labels").rows) == len(copies))
        ndpipe("teach", "rouge", *(copies[path] for path in photos["red"][:4]))
        for method in "features", "statistics", "gradients", "central":
            summary = ndpipe("train", "--method", method).rows[0]
            assert (summary["kind"], summary["published"]) == ("tags", True)
            assert scores(ndpipe) == pytest.approx(expected, abs=0.05)
        found = ndpipe("search", "rouge", "--head", "custom").paths
        assert sorted(found) == sorted(copies[path] for path in photos["red"])
