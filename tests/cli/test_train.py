"""Training, versions, relabelling and the agent's loop, on generated features."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from safetensors.numpy import load_file
from support.agents import Agent, wait_for
from support.models import resnet_tensors, write_model
from support.pictures import write_library, write_tints
from support.programs import BUILD, Ndpipe
from support.tuning import teach_striped, write_staged
from support.worlds import World

THREE = {"cat": 30, "dog": 30, "fox": 30}


@pytest.fixture
def world(ndpipe):
    return World(ndpipe)


def train(ndpipe, *options):
    return ndpipe("train", *options).rows[0]


def exported(ndpipe, *options):
    file = ndpipe.state.with_suffix(".safetensors")
    ndpipe("model", "export", file, *options)
    return file


def best(scores):
    return max(scores, key=scores.get, default=None)


def standing(ndpipe):
    return ndpipe.status()["heads"][0]


@pytest.mark.parametrize("flavour", ["", "asan", "tsan"])
def test_five_examples_a_class_label_the_rest(flavour, world, ndpipe):
    world.teach(dict.fromkeys(THREE, 5))
    rest = world.rows(dict.fromkeys(THREE, 200))
    built = Ndpipe(ndpipe.state, program=BUILD / flavour / "bin/ndpipe")
    result = built("train", wrapper=("setarch", "-R"))
    assert (result.rows[0]["accuracy"], result.rows[0]["held_out"]) == (1, 15)
    assert (result.stats["reused"], result.stats["bytes_read"]) == (615, 0)
    scores = world.scores()
    assert np.mean([best(scores[path]) == kind for path, kind in rest]) > 0.95
    found = ndpipe("search", "fox", "--head", "custom", "--min-score", 0.5, "--limit", 0).paths
    assert {path for path, _ in rest[:400]}.isdisjoint(found)
    assert len(found) > 190


def test_a_rare_class_is_not_drowned_and_confusions_are_named(ndpipe):
    world = World(ndpipe, spread=2.2)
    world.teach({"cat": 1000, "dog": 25})
    report = train(ndpipe)
    assert [(each["name"], each["photos"]) for each in report["classes"]] == [
        ("cat", 1000),
        ("dog", 25),
    ]
    wrong = {
        each["name"]: round(each["photos"] * (1 - each["accuracy"])) for each in report["classes"]
    }
    assert {each["name"]: each["photos"] for each in report["confusions"]} == wrong
    assert all(
        each["accuracy"] > 0.8 for each in world.evaluate({"cat": 300, "dog": 300})["classes"]
    )


def test_a_single_class(world, ndpipe):
    others = [path for kind in "abcdefgh" for path in world.add(kind, 20)]
    world.teach({"our dog": 6})
    ours = world.add("our dog", 20)
    assert train(ndpipe)["activation"] == "sigmoid"
    found = set(ndpipe("search", "our dog", "--min-score", 0.5, "--limit", 0).paths)
    assert len(found & set(ours)) >= 18
    assert found.isdisjoint(others)


def test_labels_are_scored_apart_only_when_photos_commonly_have_several(world, ndpipe):
    world.teach(THREE | {"cat+dog": 2})
    ndpipe("teach", "--kind", "classes")
    assert train(ndpipe)["activation"] == "softmax"
    world.teach({"cat+dog": 30, "dog+fox": 30})
    both = world.add("cat+dog", 50)
    assert train(ndpipe, "--force")["activation"] == "sigmoid"
    scores = world.scores()
    said = [{name for name, score in scores[path].items() if score > 0.5} for path in both]
    assert said.count({"cat", "dog"}) >= 45


def test_a_negative_example_pushes_its_like_away(world, ndpipe):
    world.teach({"cat": 30, "dog": 30})
    lookalikes = world.add("dog+statue", 40)
    train(ndpipe)
    before = world.scores()
    ndpipe("teach", "--not", "dog", *lookalikes[:20])
    train(ndpipe, "--force")
    after = world.scores()
    assert sum(after[p].get("dog", 0) for p in lookalikes[20:]) < 0.5 * sum(
        before[p].get("dog", 1) for p in lookalikes[20:]
    )


@pytest.mark.parametrize("kept_together_by", ["group", "features"])
def test_bursts_and_duplicates_do_not_flatter_the_accuracy(kept_together_by, world, ndpipe):
    """The labels are arbitrary, so only a leak between folds could make them predictable."""
    rows = []
    for burst in range(24):
        features = world.draw(f"burst {burst}", 6)
        grouped = kept_together_by == "group"
        paths = world.store(features if grouped else features[[0] * 6])
        rows += [(path, "ab"[burst % 2], f"{burst}" * grouped) for path in paths]
    ndpipe("teach", "--csv", world.table(rows))
    assert train(ndpipe)["accuracy"] < 0.8


def test_the_same_seed_gives_the_same_head_whatever_the_threads_or_memory(ndpipe):
    World(ndpipe, spread=2).teach(dict.fromkeys("abcdef", 800))

    def weights(*options):
        train(ndpipe, "--force", *options)
        return load_file(exported(ndpipe))["weight"].tobytes()

    first = weights("--seed", 7)
    assert weights("--seed", 7, "--threads", 1) == first
    assert weights("--seed", 7, "--threads", 3, "--memory", "64K") == first
    assert weights("--seed", 8) != first


def test_statistics_gives_exact_ridge_regression(ndpipe):
    """The normal equations hold, for some penalty and up to the calibration's gain."""
    world = World(ndpipe, spread=3)
    world.teach(THREE)
    train(ndpipe, "--method", "statistics")
    weights = np.float64(load_file(exported(ndpipe))["weight"]).T
    features = np.float64(list(ndpipe.features().values()))
    features -= features.mean(axis=0)
    right = (features.T @ np.eye(3).repeat(30, axis=0)).ravel()
    left = np.stack([(features.T @ features @ weights).ravel(), weights.ravel()], axis=1)
    factors = np.linalg.lstsq(left, right)[0]
    assert (factors > 0).all()
    assert np.abs(left @ factors - right).max() < 1e-4 * np.abs(right).max()


def test_scores_are_calibrated(ndpipe):
    world = World(ndpipe, spread=3.5)
    world.teach(dict.fromkeys("abcde", 150))
    rest = world.rows(dict.fromkeys("abcde", 1000))
    train(ndpipe)
    scores = world.scores()
    pairs = np.array(
        [(max(scores[p].values()), best(scores[p]) == kind) for p, kind in rest if scores[p]]
    )
    for part in np.array_split(pairs[pairs[:, 0].argsort()], 4):
        assert part[:, 0].mean() == pytest.approx(part[:, 1].mean(), abs=0.06)


def test_a_head_abstains_on_strangers_and_asks_about_them(world, ndpipe):
    world.teach(THREE)
    known, strangers = world.add("dog", 100), world.add("teapot", 20)
    train(ndpipe)
    scores = world.scores()
    assert not any(scores[path] for path in strangers)
    assert sum(bool(scores[path]) for path in known) >= 90
    suggested = ndpipe("suggest", "--limit", 10).paths
    assert set(suggested) <= {*known, *strangers}
    assert set(suggested) & set(strangers)


@pytest.mark.heavy
def test_an_exported_head_gives_the_same_scores_in_pytorch(ndpipe):
    import safetensors.torch
    import torch

    world = World(ndpipe, spread=2)
    world.teach(THREE)
    rest = world.add("dog", 20)
    train(ndpipe)
    file, layer = exported(ndpipe), torch.nn.Linear(32, 3)
    layer.load_state_dict(safetensors.torch.load_file(file))
    with safetensors.safe_open(file, "pt") as opened:
        names = json.loads(opened.metadata()["classes"])
    features, scores = ndpipe.features(), world.scores()
    labelled = [path for path in rest if scores[path]]
    assert len(labelled) > 15
    for path in labelled:
        expected = layer(torch.from_numpy(features[path])).softmax(0).tolist()
        assert [scores[path][name] for name in names] == pytest.approx(expected, abs=1e-3)


def test_versions_roll_back_and_heads_live_side_by_side(world, ndpipe):
    world.teach({"cat": 30, "dog": 30})
    foxes = world.add("fox", 10)
    train(ndpipe)
    first = world.scores()
    world.teach({"fox": 30})
    assert train(ndpipe)["published"]
    assert [best(world.scores()[path]) for path in foxes].count("fox") >= 9
    ndpipe("model", "rollback")
    assert all(world.scores()[path] == first[path] for path in foxes)
    assert [(row["version"], row["serving"]) for row in ndpipe("model", "history").rows] == [
        (1, True),
        (2, False),
    ]
    assert "no earlier version" in ndpipe("model", "rollback", code=1).err
    assert "no such version" in ndpipe("model", "rollback", 9, code=1).err

    world.teach({"fox": 10, "owl": 10}, "--head", "wild")
    assert train(ndpipe, "--head", "wild")["version"] == 1
    assert "--head" in ndpipe("model", "rollback", code=2).err
    heads = {label["head"] for row in ndpipe("export", "--labels").rows for label in row["labels"]}
    assert heads == {"base", "custom", "wild"}


def test_wrong_labels_are_not_published_unless_forced(world, ndpipe):
    world.teach(dict.fromkeys(THREE, 100))
    rest = world.add("cat", 50)
    train(ndpipe)
    before = world.scores()
    ndpipe("teach", "dog", *world.add("cat", 300))
    result = ndpipe("train")
    assert not result.rows[0]["published"]
    assert "not published" in result.err
    assert all(world.scores()[path] == before[path] for path in rest[:3])
    assert train(ndpipe, "--force")["published"]
    assert (standing(ndpipe)["version"], standing(ndpipe)["latest"]) == (3, 3)


def test_relabelling_resumes_and_searches_work_meanwhile(world, ndpipe):
    world.teach(THREE)
    train(ndpipe)
    dogs = world.add("dog", 100_000)
    assert standing(ndpipe)["stale"] == len(dogs)
    with ndpipe.start("relabel", "--threads", 1) as process:
        while process.poll() is None:
            assert len(ndpipe("search", "dog", "--head", "custom", "--limit", 30).rows) == 30
            if standing(ndpipe)["stale"] < len(dogs):
                process.kill()
    left = standing(ndpipe)["stale"]
    assert left < len(dogs)
    assert ndpipe("relabel").stats["reused"] == left
    assert standing(ndpipe)["stale"] == 0


def test_new_photos_get_the_trained_heads_labels_as_they_are_labelled(ndpipe, library):
    ndpipe("label", library)
    photos = sorted(library.iterdir())
    ndpipe("teach", "one", *photos[:3])
    ndpipe("teach", "two", *photos[3:])
    train(ndpipe)
    write_library(library, 5, first=50)
    rows = ndpipe("label", library).rows[6:]
    assert "custom" in {label["head"] for row in rows for label in row["labels"]}
    assert standing(ndpipe)["stale"] == 0


def test_training_with_nothing_taught_says_what_to_do(world, ndpipe):
    world.add("cat", 3)
    assert "ndpipe teach" in ndpipe("train", code=1).err


def test_forgetting_an_example_names_the_heads_that_learned_from_it(world, ndpipe):
    rows = world.teach(THREE)
    train(ndpipe)
    assert "custom" in ndpipe("forget", rows[0][0]).err
    train(ndpipe, "--force")
    assert "version 1 learned from photos that" in ndpipe("model", "rollback", 1).err
    assert "forgotten" not in ndpipe("model", "rollback", 2).err
    ndpipe("gc")
    assert "ndpipe gc" in ndpipe("model", "rollback", 1, code=1).err
    ndpipe("model", "rollback", 2)


def test_a_class_may_go_with_its_labels_but_not_with_a_repair(world, ndpipe):
    rows = world.teach(THREE | {"owl": 30})
    train(ndpipe)
    ndpipe("forget", *(path for path, kind in rows if kind == "owl"))
    assert train(ndpipe)["published"]

    with closing(sqlite3.connect(ndpipe.state / "catalog.db")) as db, db:
        db.execute("DELETE FROM taught WHERE label = 'fox'")
        (page,) = db.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'peaks'").fetchone()
    with (ndpipe.state / "catalog.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))
    ndpipe("repair", code=None)
    result = ndpipe("train")
    assert "it lacks 1 of version 2's classes, and the catalog has been repaired" in result.err
    assert "Teach those classes again" in result.err
    assert standing(ndpipe)["version"] == 2
    assert train(ndpipe, "--force")["published"]


def test_a_backup_has_the_heads(world, ndpipe, tmp_path):
    world.teach(THREE)
    train(ndpipe)
    ndpipe("backup", tmp_path / "copy")
    whole = exported(ndpipe).read_bytes()
    shutil.rmtree(ndpipe.state)
    assert exported(Ndpipe(tmp_path / "copy")).read_bytes() == whole


@pytest.mark.parametrize("flavour", ["", "tsan"])
def test_the_agent_retrains_for_enough_labels_and_for_drift(flavour, world, ndpipe, tmp_path):
    def serves(version):
        wait_for(lambda: (standing(ndpipe)["version"], standing(ndpipe)["stale"]) == (version, 0))
        return ndpipe("model", "history").rows[-1]["note"]

    (tmp_path / "empty").mkdir()
    world.teach(THREE)
    with Agent(ndpipe, tmp_path / "empty", "--retrain-after", 50, flavour=flavour):
        assert serves(1) == "new taught labels"
        corrections = world.rows({"owl": 20})
        ndpipe("relabel")
        ndpipe("teach", "--csv", world.table(corrections))
        assert serves(2) == "a rising error on corrections"
        world.add("seal", 200)
        assert standing(ndpipe)["drift"] == "features"
        world.teach({"seal": 3})
        assert serves(3) == "a shift in new photos"
        assert standing(ndpipe)["drift"] == "none"


def test_a_search_ranks_as_the_stored_scores_do(ndpipe):
    """With more classes than a page has peaks, and after pages have lost records."""
    world = World(ndpipe, spread=2)
    kinds = [f"kind{number}" for number in range(140)]
    taught = {path for path, _ in world.teach(dict.fromkeys(kinds, 3))}
    rest = world.store(np.concatenate([world.draw(kind, 1) for kind in kinds * 15]))
    train(ndpipe)
    ndpipe("forget", *rest[::7])
    rows = ndpipe("export", "--labels", "--head", "custom", "--top", 10).rows
    for kind in ("kind3", "kind131"):
        labels = ((row["path"], label) for row in rows for label in row["labels"])
        expected = {
            path: label["score"]
            for path, label in labels
            if label["name"] == kind and path not in taught
        }
        found = ndpipe("search", kind, "--head", "custom", "--min-score", 0, "--limit", 0).rows
        assert len(expected) > 20
        assert {row["path"]: row["match"] for row in found[3:]} == pytest.approx(expected, abs=1e-4)
        assert [row["match"] for row in found] == sorted(
            (row["match"] for row in found), reverse=True
        )


def test_one_example_claims_no_accuracy(world, ndpipe):
    world.rows(THREE)
    world.teach({"our dog": 1})
    result = ndpipe("train")
    assert (result.rows[0]["accuracy"], result.rows[0]["held_out"]) == (None, 0)
    assert "accuracy is unknown" in result.err
    assert "no head 'custon'" in ndpipe("suggest", "--head", "custon").err


@pytest.fixture
def half_labelled(ndpipe, tmp_path):
    """After a change of model, only the two photos of the class red have no features."""
    folder = tmp_path / "classes"
    write_tints(folder, ("blue", "lime", "red"), 12)
    for photo in sorted((folder / "red").iterdir())[2:]:
        photo.unlink()
    other = write_model(tmp_path / "other", resnet_tensors(seed=1))
    ndpipe("teach", "--folders", folder, "--model", other)
    ndpipe("model", "use", ndpipe.model)
    ndpipe("label", folder / "blue", folder / "lime")
    return folder


@pytest.mark.parametrize("method", ["features", "statistics", "gradients"])
def test_no_version_lacks_a_class_that_awaits_its_features(method, half_labelled, ndpipe):
    result = ndpipe("train", "--method", method, code=1)
    assert "would lack 1 taught class, such as 'red'" in result.err
    assert standing(ndpipe)["latest"] is None
    assert len(ndpipe("train", "--method", method, "--force", code=3).rows[0]["classes"]) == 2
    ndpipe("label", half_labelled)
    assert len(train(ndpipe, "--method", method)["classes"]) == 3


def test_a_class_whose_photos_are_all_deleted_is_not_waited_for(half_labelled, ndpipe):
    shutil.rmtree(half_labelled / "red")
    ndpipe("label", half_labelled)
    summary = ndpipe("train", code=3).rows[0]
    assert (summary["published"], len(summary["classes"])) == (True, 2)


def test_the_agent_waits_for_the_features_of_a_small_class(half_labelled, ndpipe):
    with Agent(ndpipe, half_labelled, "--no-scan") as agent:
        wait_for(lambda: "the head 'custom'" in agent.log.read_text())
        assert standing(ndpipe)["latest"] is None
        ndpipe("label", half_labelled)
        wait_for(lambda: standing(ndpipe)["version"])
    assert (standing(ndpipe)["version"], standing(ndpipe)["classes"]) == (1, 3)


def test_no_deep_version_lacks_a_class_that_cannot_be_read(ndpipe, tmp_path):
    ndpipe.model = write_staged(tmp_path / "staged")
    teach_striped(ndpipe, tmp_path / "taught", range(18))
    (tmp_path / "taught/level").rename(tmp_path / "away")
    assert "such as 'level'" in ndpipe("train", "--split", "layer4", "--steps", 2, code=1).err
    assert standing(ndpipe)["latest"] is None
