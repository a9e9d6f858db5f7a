"""Heads trained on real photos' features, beside scikit-learn's."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support.agents import Agent, wait_for
from support.plots import line_chart
from support.programs import BUILD, Ndpipe
from support.worlds import World

pytestmark = pytest.mark.long


@pytest.fixture
def ndpipe(sets, tmp_path):
    return Ndpipe(shutil.copytree(sets[0], tmp_path / "state"))


def examples(folder):
    return [(str(path), path.parent.name) for path in sorted(folder.glob("*/*"))]


@pytest.mark.parametrize("name", ["flowers", "cifar100"])
def test_accuracy_is_within_a_point_of_tuned_logistic_regression(name, sets, ndpipe, figure):
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV

    folder, features = sets[1][name], ndpipe.features()
    taught, tests = (
        ([features[path] for path, _ in rows], [label for _, label in rows])
        for rows in (examples(folder / "train"), examples(folder / "test"))
    )
    grid = GridSearchCV(LogisticRegression(max_iter=500), {"C": np.logspace(-2, 2, 5)}, cv=3)
    theirs = grid.fit(*taught).score(*tests)
    ndpipe("teach", "--folders", folder / "train")
    ours = []
    for seed in range(3):
        ndpipe("train", "--seed", seed, "--force")
        ours.append(ndpipe("eval", folder / "test").rows[0]["accuracy"])
    shown = ", ".join(f"{share:.2%}" for share in ours)
    figure(f"{name}: {shown} by seed; scikit-learn {theirs:.2%} with {grid.best_params_}")
    assert np.mean(ours) >= theirs - 0.01


@pytest.mark.parametrize("seed", range(5))
def test_the_flowers_head_keeps_flowers_and_abstains_on_scenes(seed, sets, ndpipe, figure):
    ndpipe("teach", "--folders", sets[1]["flowers"] / "train")
    ndpipe("train", "--seed", seed)
    scores = World(ndpipe).scores()
    kept, strays = (
        np.mean([bool(scores[path]) for path in scores if Path(path).is_relative_to(folder)])
        for folder in (sets[1]["flowers"] / "test", sets[1]["scenes"])
    )
    figure(
        f"the flowers head labels {kept:.1%} of flowers, and abstains on {1 - strays:.1%} of scenes"
    )
    assert kept >= 0.95
    assert 1 - strays >= 0.85


def test_a_replay_in_which_classes_arrive(sets, ndpipe, tmp_path, figure):
    taught, tests = (examples(sets[1]["cifar100"] / part) for part in ("train", "test"))
    classes = list(np.random.default_rng(0).permutation(sorted({label for _, label in taught})))
    steps, world = range(20, 101, 20), World(ndpipe)
    lines = {"from scratch": [], "the agent's loop": [], "a frozen head": []}

    def table(rows, count):
        return world.table([row for row in rows if row[1] in classes[:count]])

    def accuracy(catalog, count):
        return catalog("eval", "--csv", table(tests, count)).rows[0]["accuracy"]

    def settles_at(version):
        """On a busy machine the agent, which yields to everything, may take minutes."""
        wait_for(lambda: ndpipe.status()["heads"][0]["latest"] == version, 1800)
        return ndpipe.status()["heads"][0]["version"]

    (tmp_path / "empty").mkdir()
    with Agent(ndpipe, tmp_path / "empty", model=False):
        for version, count in enumerate(steps, 1):
            scratch = Ndpipe(shutil.copytree(sets[0], tmp_path / f"scratch{count}"))
            for catalog in (ndpipe, scratch):
                catalog("teach", "--csv", table(taught, count))
            scratch("train")
            settles_at(version)
            for shares, catalog in zip(
                lines.values(), (scratch, ndpipe, Ndpipe(tmp_path / "scratch20")), strict=True
            ):
                shares.append(accuracy(catalog, count))

        wrong = [(path, classes[classes.index(label) - 1]) for path, label in taught[::3]]
        ndpipe("teach", "--replace", "--csv", world.table(wrong))
        assert settles_at(6) == 5
    ndpipe("model", "rollback", 6)
    spoiled = accuracy(ndpipe, 100)

    title = "CIFAR-100: test accuracy on the classes so far"
    (BUILD / "replay.svg").write_text(line_chart(title, "classes that have arrived", steps, lines))
    for name, shares in lines.items():
        figure(f"replay, {name}: " + ", ".join(f"{share:.1%}" for share in shares))
    figure(f"replay: the version with {len(wrong)} wrong labels, held back, has {spoiled:.1%}")
    scratch, loop, frozen = map(np.array, lines.values())
    assert (loop >= scratch - 0.01).all()
    assert (np.diff(frozen) < 0).all()
    assert spoiled < loop[-1]
