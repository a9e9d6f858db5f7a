"""Training across a tuner and three stores, each in a network namespace."""

import os
import shutil

import numpy as np
import pytest
from gpu.test_scheduling import Double
from support.agents import wait_for
from support.clusters import UNWATCHED, Cluster
from support.models import resnet_tensors, write_model
from support.networks import can_make_networks
from support.pictures import write_photo
from support.programs import BUILD, Ndpipe
from support.spreads import (
    UNEVEN,
    Spread,
    accuracy,
    converge,
    serving,
    teach_cold,
    teach_features,
    weights_of,
)

CLASSES = sorted({kind for counts in UNEVEN for kind in counts})
EXAMPLES = sum(sum(counts.values()) for counts in UNEVEN)


@pytest.fixture(scope="module")
def taught(tmp_path_factory, tiny):
    """Tests that share it train with --force, and assume no version's number."""
    if not can_make_networks():
        pytest.skip("network namespaces are not allowed here")
    folder = tmp_path_factory.mktemp("taught")
    with Cluster(folder, tiny, UNWATCHED, namespaces=True) as cluster:
        cluster.populate()
        cluster.spread = Spread(cluster, Ndpipe(folder / "alone", tiny)).teach_all()
        yield cluster.start()


@pytest.fixture
def cluster(tmp_path, tiny):
    with Cluster(tmp_path, tiny, UNWATCHED) as cluster:
        cluster.populate()
        yield cluster


def train_both(cluster, file, *options):
    result = cluster.ndpipe("train", "--force", *options)
    alone = cluster.spread.alone("train", "--force", *options)
    return result, alone, weights_of(cluster.ndpipe, file), weights_of(cluster.spread.alone, file)


@pytest.mark.parametrize(
    "options",
    [("features",), ("statistics",)]
    + [("gradients", "--compress", kind) for kind in ("none", "sign", "topk", "powersgd")],
    ids="-".join,
)
def test_a_method_is_as_good_as_on_one_machine(taught, tmp_path, options):
    result, _, ours, theirs = train_both(taught, tmp_path / "w", "--method", *options)
    features, labels = taught.spread.draw(dict.fromkeys(CLASSES, 2000))
    classes = np.searchsorted(CLASSES, labels)
    assert accuracy(theirs, features, classes) > 0.7
    assert abs(accuracy(ours, features, classes) - accuracy(theirs, features, classes)) < 0.01

    assert (result.stats["method"], result.stats["examples"]) == (options[0], EXAMPLES)
    assert [store["examples"] for store in result.stats["stores"]] == [345, 240, 95]
    assert result.stats["photos"] == EXAMPLES
    assert converge(taught) == result.stats["version"]


@pytest.mark.parametrize("method", ["statistics", "features"])
def test_exact_methods_give_one_machines_weights_and_report(taught, tmp_path, method):
    result, alone, ours, theirs = train_both(
        taught, tmp_path / "w", "--method", method, "--seed", 5
    )
    assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(theirs)
    for field in ("held_out", "accuracy", "classes"):
        assert result.rows[0][field] == alone.rows[0][field]


def test_network_bytes_are_what_the_interface_carries(taught):
    before = sum(taught.network.traffic("tuner"))
    result = taught.ndpipe("train", "--force", "--method", "gradients", "--compress", "none")
    carried = sum(taught.network.traffic("tuner")) - before
    assert result.stats["gradient_bytes"] >= len(CLASSES) * 32 * 4
    assert result.stats["network_bytes"] < carried < 2 * result.stats["network_bytes"]


def test_the_default_method_is_the_planners(taught):
    plan = taught.ndpipe("plan")
    assert [row["method"] for row in plan.rows] == [
        "features",
        "statistics",
        "gradients",
        "central",
    ]
    assert {row["cluster"] for row in plan.rows} == {"measured"}
    assert [store["examples"] for store in plan.stats["facts"]["stores"]] == [345, 240, 95]
    assert plan.stats["facts"]["classes"] == len(CLASSES)
    result = taught.ndpipe("train", "--force")
    assert f"the planner chose {result.stats['method']}" in result.err
    assert result.stats["method"] != "central"

    grown = taught.ndpipe("plan", "--stores", 10_000)
    assert {row["cluster"] for row in grown.rows} == {"described"}
    assert grown.rows[0]["bytes"] == pytest.approx(plan.rows[0]["bytes"] * 10_000 / 3, rel=0.01)


def test_the_planner_measures_the_link(taught):
    taught.network.throttle("tuner", 20)
    try:
        rate = taught.ndpipe("plan").stats["facts"]["link_bytes_per_second"]
    finally:
        taught.network.throttle("tuner", None)
    assert rate < 2 * 20e6 / 8


def test_history_rollback_and_export(taught, tmp_path):
    first = taught.ndpipe("train", "--force", "--method", "features").stats["version"]
    before = weights_of(taught.ndpipe, tmp_path / "w")
    taught.ndpipe("train", "--force", "--method", "statistics")
    taught.ndpipe("train", "--no-publish", "--method", "statistics")
    rows = taught.ndpipe("model", "history").rows[-3:]
    assert [(row["version"] - first, row["serving"], row["published"]) for row in rows] == [
        (0, False, True),
        (1, True, True),
        (2, False, False),
    ]

    taught.ndpipe("model", "rollback")
    assert converge(taught) == first
    assert (weights_of(taught["b"].ndpipe, tmp_path / "w") == before).all()
    assert (weights_of(taught.ndpipe, tmp_path / "w", "--version", first + 1) != before).any()
    taught.ndpipe("model", "rollback", first + 2)
    assert converge(taught) == first + 2
    assert "version 999" in taught.ndpipe("model", "rollback", 999, code=1).err


def test_an_untaught_head_fails_with_the_reason(taught):
    assert "has no examples" in taught.ndpipe("train", "--head", "other", code=1).err
    assert "has no examples" in taught.ndpipe("plan", "--head", "other", code=1).err


def test_statistics_sends_the_same_for_ten_times_the_photos(tmp_path):
    wide = write_model(tmp_path / "wide", resnet_tensors(features=256, classes=3))
    random, sent, first = np.random.default_rng(0), [], 0
    with Cluster(tmp_path, wide, UNWATCHED) as cluster:
        stores = cluster.populate()
        for count in (700, 6300):
            for store in stores:
                classes = random.integers(5, size=count)
                features = random.normal(size=(count, 256)) + np.eye(5, 256)[classes]
                teach_features(store.ndpipe, first, features, [f"c{n}" for n in classes])
                first += count
            stats = cluster.start().ndpipe("train", "--force", "--method", "statistics").stats
            sent.append(stats["network_bytes"])
    assert stats["examples"] == 21_000
    assert sent[1] == pytest.approx(sent[0], rel=0.03)


@pytest.mark.parametrize("method", ["features", "statistics", "gradients"])
def test_the_gate_holds_wrong_labels_back(cluster, method):
    spread = Spread(cluster, spread=1).teach_all()
    cluster.start().ndpipe("train", "--method", method)
    features, _ = spread.draw({"bee": 600, "cat": 600})
    teach_features(cluster["a"].ndpipe, 10_000, features, ["cat"] * 600 + ["bee"] * 600)
    cluster["a"].ndpipe("relabel")
    result = cluster.ndpipe("train", "--method", method)
    assert "version 2 is not published" in result.err
    assert converge(cluster) == 1


@pytest.mark.parametrize("method", ["features", "statistics", "gradients"])
def test_copies_count_once_and_spellings_are_one_class(cluster, method):
    spread = Spread(cluster, spread=1)
    dogs, cats = spread.draw({"dog": 40})[0], spread.draw({"cat": 40})[0]
    teach_features(cluster["a"].ndpipe, 0, dogs[:30], ["Our dog"] * 30)
    teach_features(cluster["b"].ndpipe, 20, dogs[20:], ["our_dog"] * 20)
    teach_features(cluster["b"].ndpipe, 100, cats, ["cat"] * 40)
    result = cluster.start().ndpipe("train", "--method", method)
    assert [line["name"] for line in result.rows[0]["classes"]] == ["cat", "Our dog"]
    assert result.stats["examples"] == 80
    assert "10 taught photos are also on another store" in result.err
    assert converge(cluster) == 1


@pytest.mark.parametrize("method", ["features", "statistics", "gradients"])
def test_a_single_class_gets_its_contrast_from_every_store(cluster, method):
    spread = Spread(cluster, spread=0.5)
    spread.teach(cluster["a"], {"dog": 40})
    teach_features(cluster["b"].ndpipe, 100, spread.draw({"cat": 60})[0], [None] * 60)
    teach_features(cluster["c"].ndpipe, 200, spread.draw({"dog": 20})[0], [None] * 20)
    cluster["c"].start()
    result = cluster.start().ndpipe("train", "--method", method)
    assert result.rows[0]["activation"] == "sigmoid"
    found = cluster.ndpipe("search", "dog", "--head", "custom", "--min-score", 0.5, "--limit", 0)
    assert "b" not in {row["host"] for row in found.rows}


@pytest.fixture
def cold(cluster):
    teach_cold(cluster)
    return cluster.start("--no-scan")


def computed(cluster):
    return [store.ndpipe.status()["agent"]["computed"] for store in cluster.stores]


@pytest.mark.parametrize("options", [("features",), ("features", "--slices", 1), ("statistics",)])
def test_stores_extract_what_they_lack(cold, options):
    assert cold.ndpipe("train", "--method", *options).stats["examples"] == 36
    assert computed(cold) == [12, 12, 12]


def test_central_ships_the_photos_and_learns_the_same(cold, tmp_path):
    central = cold.ndpipe("train", "--method", "central")
    size = sum(photo.stat().st_size for photo in cold.folder.glob("*/photos/classes/*/*"))
    assert central.stats["network_bytes"] > size
    assert computed(cold) == [0, 0, 0]
    first = weights_of(cold.ndpipe, tmp_path / "w")
    cold.ndpipe("train", "--method", "features", "--force")
    assert (weights_of(cold.ndpipe, tmp_path / "w") == first).all()


@pytest.mark.parametrize("method", ["features", "central"])
def test_a_photo_that_is_gone_or_changed_is_left_out(cold, method):
    gone, changed = sorted(cold["b"].library.glob("classes/odd/*"))[:2]
    gone.unlink()
    changed.write_bytes(b"\xff\xd8 no picture")
    result = cold.ndpipe("train", "--method", method, code=3)
    assert (result.stats["examples"], result.stats["skipped"]) == (34, 2)


def test_relabelling_centrally_gives_the_same_rows(cold, tmp_path):
    (cold["a"].library / "broken.jpg").write_bytes(b"\xff\xd8\xff nothing")
    result = cold.ndpipe("relabel", "--method", "central", "--host", "a", code=3)
    assert (result.stats["computed"], result.stats["skipped"]) == (12, 1)
    assert result.stats["network_bytes"] > result.stats["bytes_read"] > 0
    alone = Ndpipe(tmp_path / "alone", cold.model)("label", cold["a"].library, code=3)
    rows = cold["a"].ndpipe("export", "--labels", "--head", "base").rows
    assert [row | {"id": 0} for row in rows] == [row | {"id": 0} for row in alone.rows]

    result = cold.ndpipe("relabel", code=3)
    assert (result.stats["computed"], result.stats["network_bytes"]) == (24, 0)


def test_a_store_with_another_backbone_is_refused(tmp_path, tiny):
    other = write_model(tmp_path / "other", resnet_tensors(seed=1))
    with Cluster(tmp_path, tiny) as cluster:
        cluster.populate(2)
        cluster.add("c", model=other)
        Spread(cluster).teach_all()
        result = cluster.start().ndpipe("train", code=4)
        assert f"c is missing: its backbone is {other}" in result.err
        assert f"the tuner's is {tiny}" in result.err
        assert (result.stats["missing"], result.stats["examples"]) == (["c"], 585)
        wait_for(lambda: "its backbone is" in (cluster.nodes()["c"]["problem"] or ""))


def test_a_store_that_was_away_catches_up_from_its_peers(cluster):
    Spread(cluster, spread=1).teach_all([{"ant": 50, "bee": 50}] * 3)
    cluster.start().ndpipe("train")
    cluster["c"].stop()
    for _ in range(2):
        assert cluster.ndpipe("train", "--force", code=4).stats["missing"] == ["c"]
    cluster["tuner"].stop()
    cluster["c"].start()
    assert converge(cluster, 3)


def test_classes_of_a_missing_store_are_not_dropped(cluster):
    Spread(cluster, spread=1).teach_all()
    cluster.start().ndpipe("train")
    cluster["c"].stop()
    result = cluster.ndpipe("train", code=4)
    assert "it lacks 1 of version 1's classes, and c is missing" in result.err
    assert serving(cluster["a"]) == 1


@pytest.mark.parametrize("fate", ["restored", "wiped"])
def test_classes_that_a_store_has_lost_are_not_dropped(cluster, tmp_path, fate):
    spread, store = Spread(cluster, spread=1), cluster["c"]
    for name in "abc":
        spread.teach(cluster[name], {"ant": 20, "bee": 20})
    store.ndpipe("backup", tmp_path / "backup")
    spread.teach(store, {"cat": 20, "dog": 20})
    cluster.start().ndpipe("train")
    store.stop()
    shutil.rmtree(store.ndpipe.state)
    if fate == "restored":
        shutil.copytree(tmp_path / "backup", store.ndpipe.state)
    store.start()
    cluster.settle()
    for _ in range(2):
        result = cluster.ndpipe("train")
        assert "it lacks 2 of version 1's classes, and c has been restored" in result.err
        assert converge(cluster) == 1
    assert cluster.ndpipe("train", "--force").stats["published"]


def test_a_forgotten_class_goes_and_a_rollback_to_it_warns(cluster):
    spread = Spread(cluster, spread=1).teach_all([{"ant": 20, "bee": 20}] * 3)
    spread.teach(cluster["c"], {"cat": 20})
    cluster.start().ndpipe("train")
    taught = cluster["c"].ndpipe("export", "--taught").rows
    cluster.ndpipe("forget", *(row["path"] for row in taught if row["label"] == "cat"))
    assert cluster.ndpipe("train").stats["published"]
    assert "version 1 learned from photos that" in cluster.ndpipe("model", "rollback", 1).err
    assert "forgotten" not in cluster.ndpipe("model", "rollback", 2).err


def test_a_version_without_a_store_does_not_replace_one_with_it(cluster):
    spread = Spread(cluster, spread=1)
    for name in "ab":
        spread.teach(cluster[name], {"ant": 20, "bee": 20})
    cluster.start().ndpipe("train")
    cluster["c"].stop()  # which had no examples
    assert cluster.ndpipe("train", code=4).stats["published"]
    cluster["b"].stop()
    result = cluster.ndpipe("train", code=4)
    assert "version 2 learned from b, which is missing" in result.err
    assert serving(cluster["a"]) == 2


def test_a_published_version_is_trained_again_when_a_store_returns(tmp_path, tiny):
    with Cluster(tmp_path, tiny, options=("--retrain-after", 1000)) as cluster:
        a, b = cluster.populate(2)
        Spread(cluster, spread=1).teach_all([{"ant": 20, "bee": 20}] * 2)
        cluster.start().ndpipe("train")
        b.stop()
        assert cluster.ndpipe("train", "--force", code=4).stats["examples"] == 40
        b.start()
        wait_for(lambda: serving(a) == 3, 20)
        row = cluster.ndpipe("model", "history").rows[-1]
        assert (row["examples"], row["note"]) == (80, "a store that has returned")


def test_no_version_lacks_a_class_that_a_store_cannot_read(tmp_path, tiny):
    with Cluster(tmp_path, tiny, options=("--no-auto-train", "--no-scan")) as cluster:
        (store,) = cluster.populate(1)
        teach_cold(cluster, 8)
        write_photo(store.library / "rare.jpg", 99)
        store.ndpipe("teach", "rare", store.library / "rare.jpg", "--model", tmp_path / "other")
        elsewhere = write_photo(tmp_path / "outside/bat.jpg", 98)
        store.ndpipe("teach", "bat", elsewhere, "--model", tmp_path / "other")
        cluster.start("--no-fanotify")
        for seed, method in enumerate(("central", "features", "statistics")):
            owl = write_photo(store.library / f"owl-{seed}.jpg", 90 + seed)
            store.ndpipe("teach", "owl", owl, "--model", tmp_path / "other")
            owl.unlink()
            os.mkfifo(owl)
            result = cluster.ndpipe("train", "--method", method, code=1)
            assert "would lack 1 taught class, such as 'owl'" in result.err
        # A photo outside the libraries is not waited for.
        store.ndpipe("forget", *store.library.glob("owl-*"))
        classes = cluster.ndpipe("train", code=3).rows[0]["classes"]
        assert [row["name"] for row in classes] == ["even", "odd", "rare"]


def test_versions_from_before_joining_keep_their_numbers_apart(cluster):
    Spread(cluster, spread=1).teach_all([{"ant": 20, "bee": 20}] * 3)
    for store, times in (("a", 2), ("c", 3)):
        for _ in range(times):
            cluster[store].ndpipe("train", "--force")
    for name in ("tuner", "a", "b"):
        cluster[name].start()
    cluster.settle()
    assert cluster.ndpipe("train").stats["version"] == 3
    cluster["c"].start()
    wait_for(lambda: cluster["c"].logged("replaces the one that was here"))
    assert converge(cluster, 3)


def test_forgetting_names_the_versions_that_the_cluster_trained(cluster):
    Spread(cluster, spread=1).teach_all()
    cluster.start().ndpipe("train", "--method", "features")
    cluster.ndpipe("train", "--method", "statistics", "--force")
    heads = cluster.ndpipe("forget", "/generated/0000400.jpg").stats["heads"]
    assert [head["version"] for head in heads] == [1, 2]


def test_one_host_can_be_store_and_tuner(tmp_path, tiny):
    with Cluster(tmp_path, tiny) as cluster:
        both = cluster.add("both", "both")
        Spread(cluster).teach_all([UNEVEN[0]])
        assert both.start() and cluster.start().ndpipe("train").stats["examples"] == 345
        assert both.ndpipe.status()["heads"][0]["pending"] == 0

        cluster.add("second").start()
        assert converge(cluster, 1)
        cluster["second"].stop()
        assert "no second host" in cluster.ndpipe("train", "--force", code=1).err
        assert serving(both) == 1


def test_the_loop_adds_up_the_stores_changes(tmp_path, tiny):
    with Cluster(tmp_path, tiny, options=("--retrain-after", 30)) as cluster:
        a, b, c = cluster.populate()
        spread = Spread(cluster.start(), spread=1)
        spread.teach(a, {"ant": 12})
        spread.teach(b, {"bee": 12})
        spread.teach(c, {"cat": 12})
        assert converge(cluster, 1)
        assert cluster["tuner"].logged("on 36 examples for new taught labels")

        c.stop()
        spread.teach(a, {"dog": 30})
        wait_for(lambda: cluster["tuner"].logged("version 2 of the head 'custom' is not published"))
        c.start()
        assert converge(cluster, 3)
        row = cluster.ndpipe("model", "history").rows[-1]
        assert (row["examples"], row["note"]) == (66, "a store that has returned")
        assert len(a.ndpipe("model", "history").rows) == 3


def test_hosts_may_have_different_devices(cluster, tmp_path):
    """The tuner and one store compute on the test double of a GPU."""
    teach_cold(cluster)
    double = Double(tmp_path, cluster.model)
    for name in ("tuner", "a"):
        cluster[name].start("--device", "cuda", "--no-scan", env=double.environment())
    cluster.start("--no-scan")
    assert [node["device"] for node in cluster.nodes().values()] == [
        "double",
        "cpu",
        "cpu",
        "double",
    ]
    assert cluster.ndpipe("relabel", "--method", "central", "--host", "b").stats["computed"] == 12
    for method in ("central", "features"):
        assert cluster.ndpipe("train", "--force", "--method", method).stats["examples"] == 36
    assert converge(cluster) == 2

    alone = Ndpipe(tmp_path / "alone", cluster.model)
    alone("label", cluster["a"].library, cluster["b"].library)
    expected = alone.features()
    for path, row in (cluster["a"].ndpipe.features() | cluster["b"].ndpipe.features()).items():
        assert 0 < np.linalg.norm(row - expected[path]) < 0.03 * np.linalg.norm(row)


@pytest.mark.parametrize("flavour", ["asan", "tsan"])
def test_every_kind_of_job_under_a_sanitizer(tmp_path, tiny, flavour):
    if not (BUILD / flavour / "bin/ndpiped").exists():
        pytest.skip(f"the {flavour} programs are not built")
    with Cluster(
        tmp_path, tiny, ("--no-scan", "--threads", 2), flavour=flavour, lease=10
    ) as cluster:
        cluster.add("both", "both"), cluster.add("a"), cluster.add("b")
        teach_cold(cluster, 6)
        cluster.start().add("standby", "tuner")
        cluster.start().ndpipe("relabel", "--method", "central", "--host", "b")
        for method in ("central", "features", "statistics", "gradients"):
            cluster.ndpipe("train", "--force", "--method", method)
        cluster.ndpipe("plan")
        cluster["b"].stop()
        cluster.ndpipe("model", "rollback", code=4)
        cluster["both"].stop()
        cluster.start().ndpipe("train", "--force")
        assert converge(cluster) == 5


def test_two_agents_with_one_certificate_are_warned(cluster):
    twin = cluster.add("twin")
    twin.credentials = cluster["a"].credentials
    for host in cluster["a"], twin:
        host.start()
    wait_for(lambda: twin.logged("also runs as a") and cluster["a"].logged("also runs as a"))


def test_training_on_a_member_alone_points_to_the_cluster(taught):
    taught.ndpipe("train", "--force")
    converge(taught)
    assert "add --cluster DIR" in taught["a"].ndpipe("train", "--no-publish", code=None).err
    assert "add --cluster DIR" not in taught.spread.alone("train", "--no-publish").err
    assert not any(host.logged("also runs as") for host in taught.hosts.values())
