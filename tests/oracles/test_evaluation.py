"""The figures of `eval` beside scikit-learn's, and `suggest --wrong` on real photos."""

import shutil
from collections import Counter

import numpy as np
import pytest
from support.programs import Ndpipe
from support.worlds import World

KINDS = {
    "classes": ["cat", "cow", "dog", "owl"],
    "tags": ["cat", "cow", "dog", "owl", "cat+dog", "cow+dog", "cat+cow+owl"],
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_figures_are_scikit_learns(kind, tiny, tmp_path):
    from sklearn import calibration, metrics

    ndpipe = Ndpipe(tmp_path / "state", tiny)
    world, names = World(ndpipe, spread=2.5), KINDS["classes"]
    world.teach(dict.fromkeys(KINDS[kind], 30), "--kind", kind)
    ndpipe("train")

    # Photos with equal features tie, and every third is there again under another label.
    kinds = [name for name in KINDS[kind] for _ in range(30)]
    features = np.concatenate([world.draw(name, 1) for name in kinds])
    paths = world.store(np.concatenate([features, features[::3], features[::5]]))
    kinds += kinds[::-1][::3] + kinds[::5]
    pairs = zip(paths, kinds, strict=True)
    table = world.table([(path, name) for path, both in pairs for name in both.split("+")])
    (ours,) = ndpipe("eval", "--csv", table).rows
    rows = ndpipe("eval", "--csv", table, "--rows").rows
    assert [row["path"] for row in rows] == paths

    truth = np.array([[name in both.split("+") for name in names] for both in kinds])
    found = [{label["name"]: label["score"] for label in row["predicted"]} for row in rows]
    scores = np.array([[photo[name] for name in names] for photo in found])
    served = world.scores()
    for path, photo in zip(paths, found, strict=True):
        assert served[path] == pytest.approx({name: photo[name] for name in served[path]}, abs=2e-3)
    assert all(set(column[truth[:, 0]]) & set(column[~truth[:, 0]]) for column in scores.T)

    best = scores.argmax(axis=1)
    right = truth[np.arange(len(best)), best]
    predicted = scores >= 0.5 if kind == "tags" else np.eye(len(names), dtype=bool)[best]
    precision, recall, _, photos = metrics.precision_recall_fscore_support(truth, predicted)
    average = metrics.average_precision_score(truth, scores, average=None)
    assert 0.3 < average.mean() < 0.9
    assert [entry["name"] for entry in ours["classes"]] == names
    wanted = {"precision": precision, "recall": recall, "average_precision": average}
    for key, theirs in wanted.items():
        assert [entry[key] for entry in ours["classes"]] == pytest.approx(theirs, abs=1e-5)
        assert ours[f"mean_{key}"] == pytest.approx(theirs.mean(), abs=1e-5)
    assert [entry["photos"] for entry in ours["classes"]] == list(photos)
    assert [row["right"] for row in rows] == list(right)
    assert ours["accuracy"] == pytest.approx(right.mean(), abs=1e-5)

    outcomes, chances = (
        (truth.ravel(), scores.ravel()) if kind == "tags" else (right, scores.max(axis=1))
    )
    shares, means = calibration.calibration_curve(outcomes, chances, n_bins=10)
    bins = ours["reliability"]
    assert [entry["right"] for entry in bins] == pytest.approx(shares, abs=1e-5)
    assert [entry["mean_score"] for entry in bins] == pytest.approx(means, abs=1e-5)
    counts = [count for count in np.histogram(chances, 10, (0, 1))[0] if count]
    error = np.average(abs(shares - means), weights=counts)
    assert ours["calibration_error"] == pytest.approx(error, abs=1e-5)

    if kind == "classes":
        matrix = np.diag([entry["found"] for entry in ours["classes"]])
        for cell in ours["confusions"]:
            matrix[names.index(cell["name"]), names.index(cell["taken_for"])] = cell["photos"]
        assert len(ours["confusions"]) > 10
        assert (matrix == metrics.confusion_matrix(truth.argmax(axis=1), best)).all()


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
def test_wrong_flowers_come_first(kind, sets, tmp_path, figure):
    paths = sorted(map(str, (sets[1]["flowers"] / "train").glob("*/*")))
    truth = {path: path.split("/")[-2] for path in paths}
    names, shares, mended = set(truth.values()), [], Counter()
    for seed in range(3):
        ndpipe = Ndpipe(shutil.copytree(sets[0], tmp_path / f"state{seed}"))
        random = np.random.default_rng(seed)
        wrong = {
            path: random.choice(sorted(names - {truth[path]}))
            for path in random.choice(paths, len(paths) // 10, replace=False)
        }
        ndpipe("teach", "--csv", World(ndpipe).table((truth | wrong).items()), "--kind", kind)
        rows = ndpipe("suggest", "--wrong", "--limit", len(paths) * 15 // 100).rows
        found = [row for row in rows if row["path"] in wrong]
        shares.append(len(found) / len(wrong))
        mended.update(row["suggested"] == truth[row["path"]] for row in found)
    figure(f"{kind}: {np.mean(shares):.1%} of wrong flowers are in the first 15% of the list")
    assert np.mean(shares) >= 0.8
    assert mended[True] >= 0.7 * mended.total()
