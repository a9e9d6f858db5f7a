"""The everyday commands with --cluster, beside the same commands on one machine."""

import base64
import csv
import fcntl
import io
import json
import os
import shutil
import signal
import struct
from pathlib import Path

import numpy as np
import pytest
from support.agents import wait_for
from support.clusters import UNWATCHED, Cluster
from support.models import resnet_tensors, write_model
from support.nats import Raw
from support.pictures import write, write_library, write_photo, write_tints
from support.worlds import World

STORES = ("a", "b", "c")
ODD_NAMES = ["caf\udce9.jpg", 'a\n"b",c;.jpg', "=1+1.jpg", "\x1b[2J\r.jpg", " spaced .jpg "]
SIDECAR = """<x:xmpmeta xmlns:x="adobe:ns:meta/" xmlns:dc="http://purl.org/dc/elements/1.1/">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description rdf:about="">
 <dc:subject><rdf:Bag><rdf:li>{}</rdf:li></rdf:Bag></dc:subject>
 </rdf:Description></rdf:RDF></x:xmpmeta>"""
LASTING = "lasting"


def start(cluster, libraries):
    """Without --model, so that they follow `model use`."""
    for host in cluster.hosts.values():
        more = [word for path in libraries.get(host.name, ()) for word in ("--library", path)]
        host.ndpipe("model", "use", cluster.model)
        host.ndpipe("label", host.library, *more[1::2], code=None)
        host.start(*more, model=False)
    cluster.settle()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, tiny):
    """The class folders are libraries of a and b. Tests that share it teach heads of their own."""
    root = tmp_path_factory.mktemp("cluster")
    with Cluster(root, tiny, UNWATCHED) as cluster:
        for index, store in enumerate(cluster.populate()):
            write_library(store.library, 4 + 3 * index, first=20 * index)
        for seed, name in enumerate(ODD_NAMES, 60):
            write_photo(cluster["b"].library / "odd" / name, seed)
        write(cluster["c"].library / "empty.jpg", b"")
        write_tints(root / "classes", ("blue", "lime", "red"), 6)
        classes = sorted((root / "classes").iterdir())
        start(cluster, {"a": classes[:2], "b": classes[2:]})
        yield cluster


@pytest.fixture
def alone(cluster, ndpipe):
    """One machine with all of the photos."""
    ndpipe("label", cluster.folder / "classes", *(s.library for s in cluster.stores), code=3)
    return ndpipe


@pytest.fixture
def pair(tmp_path, tiny):
    """A tuner, and the stores a and b, which both have the library `shared`."""
    with Cluster(tmp_path / "cluster", tiny, UNWATCHED, lease=2) as cluster:
        for index, store in enumerate(cluster.populate(2)):
            store.photos = write_library(store.library, 4, first=20 * index)
        cluster.shared = write_photo(tmp_path / "shared/both.jpg", 50)
        start(cluster, {name: [cluster.shared.parent] for name in "ab"})
        yield cluster


def come_back(cluster, name):
    cluster[name].start("--library", cluster.shared.parent, model=False)


def plain(rows):
    return [{key: row[key] for key in row.keys() - {"id", "host"}} for row in rows]


def exact_path(row):
    exact = row.get("path_base64")
    return os.fsdecode(base64.b64decode(exact)) if exact else row["path"]


def taught(ndpipe, *options):
    rows = plain(ndpipe("export", "--taught", *options).rows)
    return sorted(rows, key=lambda row: (exact_path(row), row["label"]))


def labels(ndpipe):
    return [(Path(row["path"]).name, row["label"]) for row in taught(ndpipe)]


def orders(cluster):
    """What is on the board, by subject."""
    with Raw(cluster.nats) as raw:
        wanted = json.dumps({"subjects_filter": f"{LASTING}.order.>"})
        found = {}
        for subject in raw.ask(f"$JS.API.STREAM.INFO.{LASTING}", wanted)["state"].get(
            "subjects", ()
        ):
            reply = raw.ask(
                f"$JS.API.STREAM.MSG.GET.{LASTING}", json.dumps({"last_by_subj": subject})
            )
            found[subject] = base64.b64decode(reply.get("message", {}).get("data", "")).decode()
    return {subject: value for subject, value in sorted(found.items()) if value}


def test_status_adds_up_the_stores(cluster, alone):
    result = cluster["c"].across("status")
    (status,), own = result.rows, alone.status()
    assert [status[key] for key in ("photos", "skipped")] == [own["photos"], 1]
    assert (result.stats["photos"], result.stats["missing"]) == (own["photos"], [])
    assert status["leader"] == "tuner"
    for node in status["nodes"]:
        host = cluster[node["name"]]
        assert (node["role"], node["present"], node["transport"]) == (host.role, True, "tcp")
        assert node["address"].startswith("127.0.0.1:") and node["model"] == str(cluster.model)
        assert node["photos"] == host.ndpipe.status()["photos"]
    assert [node["name"] for node in status["nodes"]] == [*STORES, "tuner"]
    assert len(cluster.ndpipe("status", "--host", "a", "--host=c").rows[0]["nodes"]) == 2
    assert "127.0.0.1:" in cluster.ndpipe("status", "--format", "table").out


def test_export_is_that_of_one_machine(cluster, alone):
    options = ("--head", "base", "--top", 3)
    across, own = (ndpipe("export", "--labels", *options) for ndpipe in (cluster.ndpipe, alone))
    assert plain(across.rows) == plain(own.rows)
    assert across.stats["photos"] == own.stats["photos"]
    assert across.by_name["empty.jpg"]["host"] == "c"
    features, expected = cluster.ndpipe.features(), alone.features()
    assert list(features) == list(expected)
    assert all(np.array_equal(features[path], expected[path]) for path in expected)


def test_search_is_merged_under_one_limit(cluster, alone, tmp_path):
    held = cluster["c"].library / "0040.jpg"
    label = alone("export", "--labels").by_name["0040.jpg"]["labels"][0]["name"]
    for query in (
        [label, "--min-score", 0],
        ["--like", shutil.copy(held, tmp_path)],
        ["--like", write_photo(tmp_path / "new.jpg", 99)],
    ):
        for limit in (7, 0):
            across, own = (
                ndpipe("search", *query, "--limit", limit, "--head", "base").rows
                for ndpipe in (cluster.ndpipe, alone)
            )
            assert own and [row["match"] for row in across] == [row["match"] for row in own]
        assert sorted(plain(across), key=exact_path) == sorted(plain(own), key=exact_path)
    assert {row["host"] for row in across} == set(STORES)
    narrowed = cluster.ndpipe("search", "--like", held, "--host", "a").rows
    assert {row["host"] for row in narrowed} == {"a"}
    assert "Did you mean: tabby" in cluster.ndpipe("search", "tabbi").err
    assert "no head named" in cluster.ndpipe("search", "cat", "--head", "none", code=1).err


def test_labels_list_adds_up_the_stores(cluster, alone):
    photos = [cluster["a"].library / "0000.jpg", cluster["c"].library / "0040.jpg"]
    for ndpipe in (cluster.ndpipe, alone):
        ndpipe("teach", "Owl", photos[0], "--head", "listed")
        ndpipe("teach", "owl", photos[1], "--head", "listed")
    for head in ("base", "listed"):
        across, own = (n("labels", "list", "--head", head).rows for n in (cluster.ndpipe, alone))
        assert sorted(across, key=str) == sorted(own, key=str)
    assert across == [{"head": "listed", "name": "Owl", "photos": 2, "taught": 2}]
    narrowed = cluster.ndpipe("labels", "list", "--head", "listed", "--host", "c").rows
    assert [(row["name"], row["photos"]) for row in narrowed] == [("owl", 1)]
    assert "no head named" in cluster.ndpipe("labels", "list", "--head", "none", code=1).err
    assert "may not call" in cluster["a"].across("labels", "list", code=1).err


def test_hostile_names_travel_both_ways(cluster, alone, tmp_path):
    photos = [cluster["b"].library / "odd" / name for name in ODD_NAMES]
    for ndpipe in (cluster.ndpipe, alone):
        ndpipe("teach", "--head", "odd", "--group", "=g", "--", "=SUM(A1)", *photos)
    before = taught(cluster.ndpipe, "--head", "odd")
    assert before == taught(alone) and {*map(exact_path, before)} == {*map(str, photos)}
    for form in ("table", "csv"):
        shown = cluster.ndpipe("export", "--labels", "--format", form).out
        assert "\x1b" not in shown and ",=" not in shown
    assert f"b:{photos[2]}" in cluster.ndpipe("export", "--labels", "--format", "table").out
    header, *cells = csv.reader(io.StringIO(shown, newline=""))
    assert header[-2:] == ["id", "host"] and {row[-1] for row in cells} == set(STORES)

    text = cluster.ndpipe("export", "--taught", "--head", "odd", "--format", "csv").out
    table = write(tmp_path / "taught.csv", text.encode())
    assert cluster.ndpipe("teach", "--csv", table, "--remove").rows[0]["removed"] == len(photos)
    assert cluster.ndpipe("teach", "--csv", table).rows[0]["taught"] == len(photos)
    assert taught(cluster.ndpipe, "--head", "odd") == before
    listed = cluster.ndpipe("forget", *photos, "--dry-run").rows
    assert {(exact_path(row), row["host"]) for row in listed} == {(str(p), "b") for p in photos}


def test_teaching_is_that_of_one_machine(cluster, alone, tmp_path):
    a, c = cluster["a"].library, cluster["c"].library
    write(a / "0001.jpg.xmp", SIDECAR.format("owl").encode())
    write(c / "0041.XMP", SIDECAR.format("fox").encode())
    rows = [f"{a}/0002.jpg,dog", f"{c}/empty.jpg,dog", f"{c},dog", f"{a}/gone.jpg,dog", "x,"]
    table = write(tmp_path / "rows.csv", "\n".join(["path,label", *rows]).encode())
    for words, code in (
        (["cat", a / "0000.jpg", c / "0040.jpg", c / "0041.jpg"], 0),
        (["dog", a / "0000.jpg", "--replace"], 0),
        (["cat", c / "0040.jpg", a / "0003.jpg", "--not"], 0),
        (["cat", c / "0041.jpg", a / "0002.jpg", "--remove"], 0),
        (["--folders", cluster.folder / "classes"], 0),
        (["--xmp", a], 0),
        (["--xmp", c], 0),
        (["--csv", table], 3),
    ):
        across, own = (
            ndpipe("teach", *words, "--head", "same", code=code)
            for ndpipe in (cluster.ndpipe, alone)
        )
        assert across.rows == own.rows, words
        assert all(across.stats[key] == own.stats[key] for key in ("photos", "reused", "skipped"))
    assert taught(cluster.ndpipe, "--head", "same") == taught(alone)
    for line, reason in ((3, "empty file"), (4, "it is a folder"), (5, "No such file")):
        (message,) = (text for text in across.err.splitlines() if f"line {line}: " in text)
        assert reason in message
    heads = {head["head"]: head for head in cluster.ndpipe.status()["heads"]}
    assert heads["same"]["taught"] == alone.status()["heads"][0]["taught"]
    for word in ("owl", "fox"):
        assert len(cluster.ndpipe("search", word, "--head", "same").rows) == 1
    assert "no store has" in cluster.ndpipe("teach", "--folders", tmp_path, code=1).err


def test_eval_merges_classes_by_name(cluster, alone, tmp_path):
    rows = [row for row in alone("export", "--labels").rows if row["path"][-5].isdigit()]
    names = [row["labels"][n % 3 // 2]["name"] for n, row in enumerate(rows)]
    lines = [f'{row["path"]},"{name}"' for row, name in zip(rows, names, strict=True)]
    table = write(tmp_path / "test.csv", "\n".join(["path,label", *lines, "/none,x"]).encode())
    for words, code in ((["--csv", table], 3), ([cluster.folder / "classes"], 0)):
        across, own = (
            ndpipe("eval", *words, "--head", "base", code=code).rows[0]
            for ndpipe in (cluster.ndpipe, alone)
        )
        assert across == own and own["confusions"]
    assert "no trained head" in cluster.ndpipe("eval", "--csv", table, code=1).err


def test_wrong_labels_are_judged_by_the_examples_of_all_stores(cluster, alone, tmp_path):
    """Only b has red photos, and only a has others that are taught to be blue."""
    photos = sorted((cluster.folder / "classes").glob("*/*"))
    labels = {photo: photo.parent.name for photo in photos} | {photos[-1]: "blue"}
    lines = ["path,label", *(f"{photo},{label}" for photo, label in labels.items())]
    table = write(tmp_path / "labels.csv", "\n".join(lines).encode())
    for ndpipe in (cluster.ndpipe, alone):
        ndpipe("teach", "--csv", table, "--head", "doubted")
    words = ("suggest", "--wrong", "--head", "doubted")
    across, own = (ndpipe(*words).rows for ndpipe in (cluster.ndpipe, alone))
    worst = [across[0][key] for key in ("path", "host", "label", "suggested")]
    assert worst == [str(photos[-1]), "b", "blue", "red"]
    assert {row["path"]: row["match"] for row in across} == pytest.approx(
        {row["path"]: row["match"] for row in own}, rel=1e-2
    )
    assert cluster.ndpipe(*words, "--limit", 3).rows == across[:3]


def test_a_trained_head_is_shown_measured_and_named_by_forget(cluster):
    across, classes = cluster.ndpipe, cluster.folder / "classes"
    across("teach", "--folders", classes, "--head", "colours")
    across("train", "--head", "colours")
    wait_for(lambda: all("colours" in node["heads"] for node in cluster.nodes().values()))
    served = {json.dumps(node["heads"]["colours"]) for node in cluster.nodes().values()}
    assert [json.loads(head)["version"] for head in served] == [1]
    (result,) = across("eval", classes, "--head", "colours").rows
    assert (result["version"], result["photos"], result["accuracy"]) == (1, 18, 1)
    assert [entry["name"] for entry in result["classes"]] == ["blue", "lime", "red"]
    rows = across("eval", classes, "--head", "colours", "--version", 1, "--rows").rows
    assert [(row["host"], row["taught"]) for row in rows] == [("a", True)] * 12 + [("b", True)] * 6
    pupils = across("forget", classes, "--dry-run").stats["heads"]
    assert pupils == [{"head": "colours", "version": 1}]


def test_a_stores_certificate_changes_and_reads_nothing(cluster, tiny):
    photo, store = cluster["a"].library / "0000.jpg", cluster["b"].across
    for words in (
        ["teach", "cat", photo, "--head", "intruder"],
        ["teach", "--folders", cluster.folder / "classes", "--head", "intruder"],
        ["forget", photo],
        ["model", "use", "--fit", "pad"],
        ["export", "--labels"],
    ):
        result = store(*words, code=1)
        assert "may not call" in result.err and set(result.stats["missing"]) >= set(STORES)
    assert str(photo) in cluster.ndpipe("export", "--labels").paths
    assert "intruder" not in {row["head"] for row in taught(cluster.ndpipe)}


def test_wrong_usage(cluster, ndpipe):
    for words, message in (
        ("export --xmp", "never write in a library"),
        ("export --labels --since 7", "the cursor that --stats gave"),
        ("export --labels --since a:1,b", "the cursor that --stats gave"),
        ("status --host nobody", "no member named 'nobody'"),
        ("search cat --host tuner", "no store named 'tuner'"),
        ("teach cat x.jpg --exclude y", "--exclude does not go"),
        ("teach a/b.jpg c.jpg", "give the label first"),
        ("suggest", "cannot act on a cluster"),
    ):
        assert message in cluster.ndpipe(*words.split(), code=2).err
    for option in ("--state", "--model"):
        assert f"warning: {option} does not go" in cluster.ndpipe("status", option, "x").err
    assert "--cluster only" in ndpipe("status", "--host", "a", code=2).err


def test_one_path_on_several_stores(pair, tmp_path):
    across, twin = pair.ndpipe, tmp_path / "twin.jpg"
    for seed, store in enumerate(pair.stores, 90):
        store.ndpipe("label", write_photo(twin, seed))
    itself, *like_bs = pair["b"].ndpipe("search", "--like", twin).rows
    assert itself["path"] == str(twin) and len(like_bs) == 5
    twin.unlink()
    assert across("teach", "cat", pair.shared).rows[0]["taught"] == 2
    table = write(tmp_path / "rows.csv", f"path,label\n{pair.shared},cat".encode())
    assert across("eval", "--csv", table, "--head", "base").rows[0]["photos"] == 1

    assert "a and b have different photos" in across("teach", "dog", twin, code=3).err
    assert "a and b have different photos" in across("search", "--like", twin, code=1).err
    assert "no such photo" in across("search", "--like", tmp_path / "none.jpg", code=1).err
    like = across("search", "--like", twin, "--host", "b").rows
    assert [(row["path"], row["match"]) for row in like if row["path"] != str(twin)] == [
        (row["path"], row["match"]) for row in like_bs
    ]
    across("teach", "dog", twin, "--host", "b")
    write(table, f"Host,path,label\na,{twin},owl\nnobody,{twin},fox".encode())
    assert "line 3" in across("teach", "--csv", table, code=3).err
    rows = [row for row in across("export", "--taught").rows if row["path"] == str(twin)]
    assert [(row["host"], row["label"]) for row in rows] == [("a", "owl"), ("b", "dog")]
    assert pair["a"].ndpipe("teach", "--csv", table).rows[0]["refused"] == 0

    pair["a"].ndpipe("teach", "dog", *pair["a"].photos)
    pair["a"].ndpipe("teach", "owl", *write_library(tmp_path / "owls", 4, first=95))
    pair["a"].ndpipe("train")
    result = across("forget", pair["a"].library, pair.shared)
    assert result.stats["photos"] == 6 and result.stats["heads"] == [
        {"head": "custom", "version": 1}
    ]
    assert str(pair.shared) not in {row["path"] for row in taught(across)}


def test_a_result_without_a_store_says_so(pair, tmp_path):
    across, a, b = pair.ndpipe, pair["a"], pair["b"]
    first = across("export", "--labels", "--since", 0)
    across("teach", "cat", a.photos[0], b.photos[0])
    b.signal(signal.SIGSTOP)
    second = across("export", "--labels", "--since", first.stats["cursor"], code=4)
    assert "b is missing" in second.err and second.stats["missing"] == ["b"]
    assert str(a.photos[0]) in second.paths and {row["host"] for row in second.rows} == {"a"}
    assert second.stats["cursor"].split(",")[1] == first.stats["cursor"].split(",")[1]

    wait_for(lambda: not pair.nodes()["b"]["present"])
    table = write(tmp_path / "rows.csv", f"path,label\n{a.photos[0]},x\n{b.photos[0]},x".encode())
    for words in (
        ["status"],
        ["search", "cat"],
        ["search", "--like", a.photos[0]],
        ["export", "--taught"],
        ["export", "--features", tmp_path / "features.npy"],
        ["eval", "--csv", table, "--head", "base"],
        ["forget", a.library, "--dry-run"],
        ["model", "list"],
    ):
        result = across(*words, code=4)
        assert result.rows and result.stats["missing"] == ["b"], words
        assert "b is missing: it is away" in result.err
    assert across("search", "cat", "--host", "a").stats["missing"] == []
    assert "may give no orders" in a.across("forget", b.library, "--host", "b", code=1).err
    assert not orders(pair)

    b.signal(signal.SIGCONT)
    pair.settle()
    third = across("export", "--labels", "--since", second.stats["cursor"])
    assert str(b.photos[0]) in third.paths and {row["host"] for row in third.rows} == {"b"}
    pair.nats.kill()
    assert "NATS" in across("status", code=1).err


def test_models_are_changed_everywhere_and_never_mixed(pair, tmp_path):
    across, a, b = pair.ndpipe, pair["a"], pair["b"]
    other = write_model(tmp_path / "other", resnet_tensors(seed=1))
    write_library(a.library / "more", 3, first=70)
    a.ndpipe("label", a.library)
    across("model", "use", other, "--host", "b")
    wait_for(lambda: not b.ndpipe.status()["stale"])
    assert across("search", "--like", b.photos[0]).stats["missing"] == []  # it has both kinds
    b.ndpipe("label", write_photo(b.library / "new.jpg", 75), "--model", other)
    for words in (["search", "--like", b.photos[0]], ["export", "--features", tmp_path / "f.npy"]):
        result = across(*words, code=4)
        assert {row["host"] for row in result.rows} == {"a"}
        assert f"b is missing: its features are from another model, {other}" in result.err

    a.stop()
    a.start()
    pair["tuner"].stop()
    wait_for(lambda: pair.nodes()["a"]["transport"])
    across("model", "use", tmp_path / "mistyped", code=4)
    assert not orders(pair)
    result = across("model", "use", other, code=4)
    assert "a: the agent was started with its own --model" in result.err
    assert result.stats["missing"] == ["tuner"]
    pair["tuner"].start(model=False)
    wait_for(lambda: pair.nodes()["tuner"]["model"] == str(other))
    pair.settle()
    defaults = {row["host"]: row["model"] for row in across("model", "list").rows if row["default"]}
    assert defaults == dict.fromkeys(pair.hosts, str(other))
    assert [row["host"] for row in across("model", "pull", other).rows] == ["a", "b", "tuner"]


def test_orders_are_applied_once_and_in_order_despite_a_kill(pair, tmp_path):
    across, a, b = pair.ndpipe, pair["a"], pair["b"]
    secret = write_photo(tmp_path / "elsewhere/secret.jpg", 77)
    b.ndpipe("label", secret)
    b.stop()
    result = across("teach", "cat", a.photos[0], pair.shared, *b.photos[:2], code=4)
    assert "left as an order" in result.err and result.rows[0]["refused"] == 0
    across("teach", "--folders", tmp_path / "nowhere", code=4)
    across("forget", secret, code=4)
    across("teach", "dog", b.photos[0], "--replace", code=4)
    across("teach", "cat", b.photos[1], "--remove", code=4)
    left = orders(pair)
    assert len(left) == 5

    # Forgetting waits for readers of the features, so the kill falls within the third order.
    with (b.ndpipe.state / "lock").open("rb") as lock:
        fcntl.fcntl(lock, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, 2, 1, 0))
        come_back(pair, "b")
        wait_for(lambda: b.logged("which holds the catalog"))
        b.kill()
    assert list(orders(pair)) == list(left)[2:] and b.logged("dropped order.b.") == 1
    come_back(pair, "b")
    wait_for(lambda: not orders(pair))
    expected = [("0020.jpg", "dog"), ("both.jpg", "cat")]
    assert labels(b.ndpipe) == expected
    assert all(b"secret" not in file.read_bytes() for file in b.ndpipe.state.glob("catalog.db*"))

    subject, first = next(iter(left.items()))
    with Raw(pair.nats) as raw:
        for place in (subject, subject + "0", subject.replace(".b.", ".a.")):
            raw.ask(place, first)
        raw.ask(subject + "1", "nonsense")
    wait_for(lambda: not orders(pair))
    assert labels(b.ndpipe) == expected and a.logged("its signature is false")


def test_large_orders_keep_a_photos_labels_together(pair, tmp_path):
    across, b = pair.ndpipe, pair["b"]
    b.stop()
    paths = World(b.ndpipe).add("cat", 2000)
    group = "g" * 300
    rows = [f"{path},{label},{group},b" for label in ("cat", "sofa") for path in paths]
    table = write(tmp_path / "rows.csv", "\n".join(["path,label,group,host", *rows]).encode())
    across("teach", "--csv", table, "--replace", code=4)
    assert len(orders(pair)) > 1
    come_back(pair, "b")
    wait_for(lambda: not orders(pair))
    pair.settle()
    assert len(across("export", "--taught").rows) == len(rows)
    assert b.ndpipe("export", "--labels").paths[: len(paths)] == paths

    b.stop()
    across("forget", b.library, code=4)
    pair.nats.remove("b")
    across("forget", pair.shared)
    assert not orders(pair)


def test_an_order_that_must_wait_holds_back_the_rest(pair, tmp_path):
    across, b = pair.ndpipe, pair["b"]
    photo = write_photo(b.library / "cat/c.jpg", 80)
    b.stop()
    b.ndpipe("label", b.library)
    unmounted = b.library.rename(tmp_path / "unmounted")
    across("teach", "--folders", b.library, code=4)
    come_back(pair, "b")
    pair.settle()
    result = across("teach", "dog", photo, "--replace", code=4)
    assert "cannot apply an earlier order yet" in result.err and len(orders(pair)) == 2
    unmounted.rename(b.library)
    wait_for(lambda: not orders(pair))
    assert labels(b.ndpipe) == [("c.jpg", "dog")]


def test_one_int8_calibration_serves_the_cluster(tmp_path):
    model = write_model(tmp_path / "model", resnet_tensors(width=16))
    with Cluster(tmp_path / "cluster", model) as cluster:
        first, second = cluster.populate(2)
        for index, store in enumerate(cluster.stores):
            write_library(store.library / "cats", 10, first=20 * index)
            write_library(store.library / "dogs", 10 - index, first=20 * index + 10)
        first.start("--precision", "int8")
        cluster.start()
        assert first.logged("no int8 calibration here yet")
        wait_for(lambda: cluster.ndpipe("status").rows[0]["photos"] == 39)
        before = cluster.nodes()["tuner"]["backbone"]
        assert "mean cosine" in cluster.ndpipe("model", "use", "--precision", "int8").err

        late = cluster.add("late")
        write_library(late.library / "cats", 3, first=70)
        cluster.start()

        def settled():
            nodes = cluster.nodes().values()
            keys = {node["backbone"] for node in nodes}
            done = sum(node["photos"] - node["stale"] for node in nodes) == 42
            return done and len(keys) == 1 and keys != {before} and keys.pop()

        key = wait_for(settled)
        assert first.logged("calibrating") + second.logged("calibrating") == 0
        for store in cluster.stores:
            cluster.ndpipe("teach", "--folders", store.library, "--host", store.name, code=None)
        assert cluster.ndpipe("train", "--force").stats["examples"] == 42

        # A photo that no store has is computed here, with their calibration.
        query = write(tmp_path / "query.jpg", (late.library / "cats/0070.jpg").read_bytes() + b"x")
        best = cluster.ndpipe("search", "--like", query).rows[0]
        assert best["host"] == "late" and best["match"] > 0.99999

        cluster.ndpipe("model", "use", "--precision", "int8")
        assert settled() == key
        cluster.ndpipe("model", "use", "--precision", "fp32", "--host", "tuner", "--host", "b")
        wait_for(lambda: cluster.nodes()["b"]["backbone"] == before)
