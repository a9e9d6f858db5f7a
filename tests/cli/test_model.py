"""Downloading models, and refusing those that are damaged or unsupported."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from support.hub import COMMIT
from support.models import resnet_tensors, write_model
from support.pictures import write_library
from support.programs import preload

NAME = "owner/tiny"


def weights_in(hub):
    return hub.env["HF_HOME"] / f"hub/models--owner--tiny/snapshots/{COMMIT}/model.safetensors"


def weight_requests(hub):
    return [
        headers
        for method, path, headers in hub.requests
        if (method, path) == ("GET", "/model.safetensors")
    ]


@pytest.mark.heavy
def test_a_model_is_fetched_once_into_the_shared_cache(ndpipe, library, hub):
    from huggingface_hub import scan_cache_dir, try_to_load_from_cache

    ndpipe.model = NAME
    assert ndpipe("label", library, env=hub.env).rows[0]["model"] == NAME
    hub.requests.clear()
    ndpipe("label", library, env=hub.env)
    assert hub.requests == []
    cache = hub.env["HF_HOME"] / "hub"
    assert try_to_load_from_cache(NAME, "model.safetensors", cache) == str(weights_in(hub))
    assert scan_cache_dir(cache).warnings == []
    assert [row["model"] for row in ndpipe("model", "list", env=hub.env).rows] == [NAME]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_resumes(ranges, ndpipe, hub):
    hub.cut_at, hub.ranges = 50000, ranges
    sleepless = hub.env | preload("obstacles", SLEEP_LOG="/dev/null")
    error = ndpipe("model", "pull", NAME, code=1, env=sleepless).err
    assert "cannot download" in error.splitlines()[-1]
    assert not weights_in(hub).exists()
    hub.cut_at = None
    hub.requests.clear()
    ndpipe("model", "pull", NAME, env=hub.env)
    assert weights_in(hub).read_bytes() == hub.files["model.safetensors"]
    assert weight_requests(hub)[0]["Range"] == "bytes=50000-"


def test_a_corrupt_download_never_enters_the_cache(ndpipe, library, hub):
    hub.corrupt, ndpipe.model = True, NAME
    assert "does not match its checksum" in ndpipe("label", library, code=1, env=hub.env).err
    assert not weights_in(hub).exists()
    assert not ndpipe.state.exists()
    hub.corrupt = False
    ndpipe("label", library, env=hub.env)


@pytest.mark.parametrize("damage", ["bit", "cut", "config"])
def test_a_damaged_cached_file_is_named_and_pull_mends_it(damage, ndpipe, library, hub):
    ndpipe.model = NAME
    rows = ndpipe("label", library, env=hub.env).rows
    path = weights_in(hub).with_name("config.json") if damage == "config" else weights_in(hub)
    content = path.read_bytes()
    path.write_bytes(
        {"bit": content[:-1] + b"\1", "cut": content[:-9], "config": content.replace(b"32", b"64")}[
            damage
        ]
    )
    error = ndpipe("label", library, code=1, env=hub.env).err
    assert f"{path}: the file is damaged" in error
    assert "model pull" in error
    assert ndpipe("export", "--labels").rows == rows
    ndpipe("model", "pull", env=hub.env)
    assert ndpipe("label", library, env=hub.env).stats["reused"] == 6


def test_the_token_goes_to_the_hub_and_not_to_its_storage(ndpipe, hub):
    hub.token = "secret"
    assert "HF_TOKEN" in ndpipe("model", "pull", NAME, code=1, env=hub.env).err
    ndpipe("model", "pull", NAME, env=hub.env | {"HF_TOKEN": "secret"})
    assert ["Authorization" in headers for headers in weight_requests(hub)] == [False]


def test_offline_nothing_is_asked_of_the_hub(ndpipe, hub):
    assert (
        "HF_HUB_OFFLINE"
        in ndpipe("model", "pull", NAME, code=1, env=hub.env | {"HF_HUB_OFFLINE": "1"}).err
    )
    assert hub.requests == []


def test_failures_of_the_hub_are_explained(ndpipe, hub):
    def error(name=NAME):
        return ndpipe("model", "pull", name, code=1, env=hub.env).err

    assert "not found" in error("owner/typo")
    assert "neither a folder nor a Hugging Face name" in error("../../etc/x")
    hub.commit = "../../../escape"
    assert "no commit" in error()
    hub.commit = COMMIT
    del hub.files["model.safetensors"]
    assert "only weights in safetensors files" in error()
    hub.close()
    assert "cannot download" in error()


def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(ndpipe, hub):
    hub.files["config.json"] = json.dumps({"model_type": "detr"}).encode()
    assert "'detr' is not supported" in ndpipe("model", "pull", NAME, code=1, env=hub.env).err
    assert weight_requests(hub) == []


def changed(**tensors):
    merged = resnet_tensors() | {name.replace("_", "."): values for name, values in tensors.items()}
    return {name: values for name, values in merged.items() if values is not None}


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        (changed(bn1_bias=None), "the tensor bn1.bias is missing"),
        (changed(layer1_0_se_weight=np.ones(2, "f")), "layer1.0.se.weight is not supported"),
        (changed(bn1_bias=np.ones(9, "f")), "bn1.bias has 9 values where 8 belong"),
        (changed(bn1_bias=np.ones(8, "i1")), "bn1.bias is not of a supported type"),
        (changed(bn1_bias=np.full(8, np.nan, "f")), "bn1.bias holds NaN"),
        (changed(conv1_weight=np.ones((8, 2, 3, 3), "f")), "conv1.weight does not fit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_model_is_explained_and_does_not_become_the_default(
    tensors, message, ndpipe, library, tmp_path
):
    assert (
        message
        in ndpipe("label", library, "--model", write_model(tmp_path / "bad", tensors), code=1).err
    )
    ndpipe("label", library)
    assert ndpipe.status()["model"] == str(ndpipe.model)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.safetensors", lambda content: content[:-1], "it ends before the tensor"),
        ("model.safetensors", lambda content: content[:50], "it ends inside its header"),
        ("model.safetensors", lambda content: b"", "too short"),
        ("model.safetensors", lambda content: b"version https://git-lfs", "git lfs pull"),
        ("config.json", lambda content: content[:-1], "not valid UTF-8 JSON: line 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_in_a_model_folder(name, change, message, ndpipe, tmp_path):
    path = write_model(tmp_path / "model") / name
    path.write_bytes(change(path.read_bytes()))
    error = ndpipe("model", "inspect", path.parent, code=1).err
    assert str(path) in error
    assert message in error


def test_a_configuration_saved_on_windows(ndpipe, tmp_path):
    path = write_model(tmp_path / "model") / "config.json"
    path.write_bytes(
        json.dumps(json.loads(path.read_text()), indent=2).replace("\n", "\r\n").encode("utf-8-sig")
    )
    assert ndpipe("model", "inspect", path.parent).rows[0]["input"] == "32x32x3"


@pytest.mark.heavy
def test_inspect_gives_the_published_size_of_resnet_50(ndpipe):
    (model,) = ndpipe("model", "inspect", "microsoft/resnet-50").rows
    assert (model["parameters"], model["features"], model["classes"]) == (25_557_032, 2048, 1000)
    assert model["operations"] == pytest.approx(2 * 4.09e9, rel=0.01)
    assert [block["block"] for block in model["blocks"]][-3:] == ["layer4.2", "global_pool", "head"]


@pytest.mark.parametrize(
    ("key", "value"), [("crop_pct", "0.95"), ("interpolation", 3), ("crop_mode", 5)]
)
def test_a_value_of_the_wrong_type_is_not_replaced_by_the_default(key, value, ndpipe, tmp_path):
    model = write_model(tmp_path / "model", pretrained_cfg={"input_size": [3, 32, 32], key: value})
    assert f"{key} must be" in ndpipe("model", "inspect", model, code=1).err


NEWER = "0" * 40  # which sorts before COMMIT


def move_main(hub, folder):
    """Another program downloads a newer revision into the shared cache."""
    from huggingface_hub import hf_hub_download

    hub.publish(folder, NEWER)
    where = {"cache_dir": hub.env["HF_HOME"] / "hub", "endpoint": hub.env["HF_ENDPOINT"][:-1]}
    for file in hub.files:
        hf_hub_download(NAME, file, token=False, **where)
    assert (weights_in(hub).parents[2] / "refs/main").read_text() == NEWER
    hub.requests.clear()


def drop_commits(ndpipe):
    """Release 0.1.0 stored none."""
    with closing(sqlite3.connect(ndpipe.state / "catalog.db")) as database, database:
        database.execute("DELETE FROM notes")


REVISIONS = {
    "weights": lambda folder: write_model(folder, resnet_tensors(1)),
    "names": lambda folder: write_model(folder, label_names=[f"new {n}" for n in range(1000)]),
}


@pytest.mark.heavy
@pytest.mark.parametrize("change", REVISIONS)
@pytest.mark.parametrize("catalog", ["new", "from 0.1.0"])
def test_only_pull_changes_the_commit(catalog, change, ndpipe, library, hub, tmp_path):
    ndpipe.model = NAME
    rows = ndpipe("label", library, env=hub.env).rows
    if catalog != "new":
        drop_commits(ndpipe)
    move_main(hub, REVISIONS[change](tmp_path / "newer"))
    assert ndpipe("model", "inspect", env=hub.env).rows[0]["folder"].endswith(COMMIT)
    ndpipe("model", "use", NAME, env=hub.env)
    again = ndpipe("label", library, env=hub.env)
    assert (again.rows, again.stats["reused"], hub.requests) == (rows, 6, [])
    assert ndpipe("model", "pull", env=hub.env).rows[0]["commit"] == NEWER
    newer = ndpipe("label", library, env=hub.env).rows
    assert newer[0]["labels"] != rows[0]["labels"]
    (weights_in(hub).parents[2] / "refs/main").write_text(COMMIT)
    assert ndpipe("label", library, env=hub.env).rows == newer


@pytest.mark.heavy
def test_an_emptied_cache_gets_the_catalogs_commit_again(ndpipe, library, hub, tmp_path):
    ndpipe.model = NAME
    rows = ndpipe("label", library, env=hub.env).rows
    move_main(hub, REVISIONS["weights"](tmp_path / "newer"))
    shutil.rmtree(weights_in(hub).parent)
    offline = ndpipe("label", library, code=1, env=hub.env | {"HF_HUB_OFFLINE": "1"})
    assert f"at the commit {COMMIT}" in offline.err
    assert ndpipe("label", library, env=hub.env).rows == rows
    assert (weights_in(hub).parents[2] / "refs/main").read_text() == NEWER
    drop_commits(ndpipe)
    shutil.rmtree(weights_in(hub).parent)
    assert f"'ndpipe model pull {NAME}'" in ndpipe("label", library, code=1, env=hub.env).err
    ndpipe("model", "pull", env=hub.env)
    assert ndpipe("label", library, env=hub.env).stats["computed"] == 6


MULTI_LABEL = {"problem_type": "multi_label_classification"}


def check_sigmoids(ndpipe, tensors, rows):
    features = ndpipe.features()
    assert rows
    for row in rows:
        logits = tensors["fc.weight"] @ features[row["path"]] + tensors["fc.bias"]
        scores = np.sort(1 / (1 + np.exp(-logits)))[::-1][: len(row["labels"])]
        assert row["labels"]
        assert [label["score"] for label in row["labels"]] == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize(("classes", "config"), [(20, MULTI_LABEL), (1, {})])
def test_independent_classes_each_get_a_sigmoid(classes, config, ndpipe, library, tmp_path):
    from safetensors import safe_open

    tensors = resnet_tensors(classes=classes)
    ndpipe.model = write_model(tmp_path / "model", tensors, **config)
    check_sigmoids(ndpipe, tensors, ndpipe("label", library).rows)
    check_sigmoids(ndpipe, tensors, ndpipe("label", library, "--top", 15).rows)
    ndpipe("model", "export", tmp_path / "head.safetensors", "--head", "base")
    assert safe_open(tmp_path / "head.safetensors", "np").metadata()["activation"] == "sigmoid"


@pytest.mark.parametrize("first", ["label", "export"])
def test_scores_stored_with_a_softmax_are_computed_again(first, ndpipe, tmp_path):
    """Release 0.1.0 labelled as if the model had no problem_type."""
    tensors = resnet_tensors(classes=20)
    ndpipe.model = write_model(tmp_path / "model", tensors)
    write_library(tmp_path / "photos", 260)
    ndpipe("label", tmp_path / "photos")
    cursor = ndpipe("export", "--labels").stats["cursor"]
    write_model(ndpipe.model, tensors, **MULTI_LABEL)
    done = ndpipe(first, tmp_path / "photos" if first == "label" else "--labels")
    assert done.stats["computed"] == 0
    check_sigmoids(ndpipe, tensors, done.rows)
    changes = ndpipe("export", "--labels", "--since", cursor)
    assert len(changes.rows) == 260 and "again" not in changes.err


def test_a_search_does_not_add_up_independent_scores(ndpipe, library, tmp_path):
    tensors = resnet_tensors()
    tensors["fc.weight"][:], tensors["fc.bias"][:] = 0, -30
    tensors["fc.bias"][[281, 282, 283]] = np.log([1 / 4, 1 / 9, 1 / 9])  # three kinds of cat
    ndpipe.model = write_model(tmp_path / "model", tensors, **MULTI_LABEL)
    ndpipe("label", library)
    assert [row["match"] for row in ndpipe("search", "cat").rows] == pytest.approx([0.2] * 6)


def test_an_unknown_problem_type_is_refused(ndpipe, tmp_path):
    model = write_model(tmp_path / "model", problem_type="multilabel")
    assert "problem_type 'multilabel' is none of" in ndpipe("model", "inspect", model, code=1).err
