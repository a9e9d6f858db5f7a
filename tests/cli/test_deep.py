"""Training the blocks past a split, on one machine."""

import re
import shutil
import time

import numpy as np
import pytest
from gpu.test_scheduling import Double
from safetensors import safe_open
from safetensors.numpy import load_file
from support.programs import BUILD, Ndpipe
from support.tuning import furthest, teach_striped, tensors_of, write_staged, write_striped
from support.worlds import World

DEEP = ("train", "--split", "layer2", "--learning-rate", 0.003)
BRIEF = (*DEEP, "--steps", 6, "--force")


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    folder = tmp_path_factory.mktemp("striped")
    ndpipe = Ndpipe(folder / "state", write_staged(folder / "model"))
    teach_striped(ndpipe, folder / "taught", range(300))
    write_striped(folder / "tests", range(1000, 1150))
    ndpipe("train")
    return ndpipe


@pytest.fixture
def ndpipe(taught, tmp_path):
    return Ndpipe(shutil.copytree(taught.state, tmp_path / "state"), taught.model)


@pytest.fixture
def tests(taught):
    return taught.state.parent / "tests"


def accuracy(ndpipe, tests):
    return ndpipe("eval", tests).rows[0]["accuracy"]


@pytest.mark.parametrize(
    "options",
    [
        (),
        ("--optimizer", "sgd", "--learning-rate", 0.0003, "--epochs", 100),
        ("--activations", "int8"),
        ("--activations", "bottleneck"),
        ("--method", "gradients", "--compress", "topk"),
        ("--method", "gradients", "--compress", "powersgd"),
        ("--method", "gradients", "--compress", "sign", "--learning-rate", 0.001, "--epochs", 100),
    ],
    ids=str,
)
def test_blocks_learn_what_the_head_cannot(ndpipe, tests, options):
    shallow, base = accuracy(ndpipe, tests), World(ndpipe).scores("base")
    result = ndpipe(*DEEP, "--epochs", 20, *options)
    assert (result.stats["split"], result.stats["published"]) == ("layer2.0", True)
    assert accuracy(ndpipe, tests) > shallow + 0.1
    assert World(ndpipe).scores("base") == base
    assert [row["split"] for row in ndpipe("model", "history").rows] == ["head", "layer2.0"]
    ndpipe("check")


def test_eval_runs_the_blocks_of_a_version_that_does_not_serve(ndpipe, tests):
    ndpipe(*DEEP, "--steps", 6, "--no-publish")
    rows = ndpipe("eval", tests, "--version", 2, "--rows").rows
    assert len(rows) == 150 and rows != ndpipe("eval", tests, "--rows").rows
    ndpipe("check")
    ndpipe("model", "rollback", 2)
    assert rows == ndpipe("eval", tests, "--rows").rows


def test_the_front_runs_once_for_each_photo(ndpipe, tests):
    assert ndpipe(*BRIEF).stats["computed"] == 300
    assert ndpipe("label", tests).stats["computed"] == 150
    again = ndpipe(*BRIEF, "--seed", 1).stats
    assert (again["photos"], again["computed"], again["bytes_read"]) == (450, 0, 0)
    smaller = ndpipe(*BRIEF, "--activations", "bottleneck").stats
    assert (smaller["photos"], smaller["bytes_read"]) == (450, 0)
    assert ndpipe("model", "rollback", 2).stats["bytes_read"] == 0


@pytest.mark.parametrize("activations", ["fp16", "int8", "bottleneck"])
def test_new_photos_get_the_labels_that_relabelling_gives(ndpipe, tests, tmp_path, activations):
    early = Ndpipe(shutil.copytree(ndpipe.state, tmp_path / "early"), ndpipe.model)
    early("label", tests)
    for catalog in early, ndpipe:
        catalog(*BRIEF, "--activations", activations)
    ndpipe("label", tests)
    ours, theirs = World(ndpipe).scores(), World(early).scores()
    assert len(ours) == 450
    for path, scores in ours.items():
        assert scores == pytest.approx(theirs[path], abs=0.01)


def test_threads_budget_and_micro_batches_do_not_change_the_result(ndpipe, tmp_path):
    def trained(*options):
        stats = ndpipe(*BRIEF, *options).stats
        return stats["micro_batch"], tensors_of(ndpipe, tmp_path / "w")

    (least,) = ndpipe("plan", *DEEP[1:3], "--micro-batch", 32).rows
    _, usual = trained()
    assert furthest(trained("--threads", 1)[1], usual) == 0
    size, tight = trained("--memory", least["memory"])
    assert (size, furthest(tight, usual)) == (32, 0)
    size, tighter = trained("--memory", least["memory"] - 1)
    assert size < 32 and furthest(tighter, usual) < 1e-4
    assert furthest(trained("--seed", 1)[1], usual) > 1e-3
    assert "raise --memory" in ndpipe(*BRIEF, "--memory", "10K", code=1).err


def test_the_export_has_the_trained_blocks_under_their_names(ndpipe, tmp_path):
    ndpipe(*BRIEF, "--activations", "bottleneck")
    ours, base = tensors_of(ndpipe, tmp_path / "w"), load_file(ndpipe.model / "model.safetensors")
    trained = {name for name in base if re.match("layer[234]", name) and "running" not in name}
    assert {name for name in ours if "bottleneck" not in name} == trained | {"weight", "bias"}
    for name in trained:
        assert 0 < np.abs(ours[name] - base[name]).max() < 0.1
    assert ours["bottleneck.0.encoder"].shape[1] == 8
    with safe_open(tmp_path / "w", "np") as file:
        assert file.metadata().items() >= {"split": "layer2.0", "activations": "bottleneck"}.items()
    assert tensors_of(ndpipe, tmp_path / "w", "--version", 1).keys() == {"weight", "bias"}


def test_the_gate_judges_heads_of_either_depth(ndpipe):
    assert ndpipe(*DEEP, "--epochs", 20).stats["published"]
    served = World(ndpipe).scores()
    for command in ("train",), (*DEEP, "--steps", 1):
        assert "is not published" in ndpipe(*command).err
    assert World(ndpipe).scores() == served


def test_a_killed_training_resumes_and_ends_the_same(ndpipe, tmp_path):
    command = (*DEEP, "--steps", 300, "--checkpoint-every", 10, "--force")
    whole = Ndpipe(shutil.copytree(ndpipe.state, tmp_path / "whole"))
    whole(*command)
    (ndpipe.state / "catalog.db").chmod(0o640)
    with ndpipe.start(*command, umask=0) as process:
        while not any(ndpipe.state.rglob("*+checkpoint")):
            assert process.poll() is None
            time.sleep(0.001)
        process.kill()
    assert next(ndpipe.state.rglob("*+checkpoint")).stat().st_mode & 0o777 == 0o640
    other, damaged = (Ndpipe(shutil.copytree(ndpipe.state, tmp_path / name)) for name in "ab")

    assert 0 < ndpipe(*command).stats["resumed_steps"] < 300
    assert furthest(tensors_of(ndpipe, tmp_path / "w"), tensors_of(whole, tmp_path / "w")) == 0
    assert not any(ndpipe.state.rglob("*+checkpoint"))

    assert "another recipe" in other(*BRIEF).err
    file = next(damaged.state.rglob("*+checkpoint"))
    file.write_bytes(file.read_bytes()[:-1] + b"x")
    result = damaged(*command)
    assert "it is damaged" in result.err and not result.stats["resumed_steps"]


def test_forgetting_erases_the_activations_and_gc_the_unused_ones(ndpipe):
    def size():
        return sum(path.stat().st_size for path in ndpipe.state.glob("features/*"))

    before = size()
    ndpipe(*BRIEF)
    assert size() > before + 300 * 8 * 8 * 8 * 2
    stored = ndpipe("check").rows[0]["features"]
    photo = ndpipe("export", "--taught").paths[0]
    assert [head["version"] for head in ndpipe("forget", photo).stats["heads"]] == [1, 2]
    assert (stored, ndpipe("check").rows[0]["features"]) == (3 * 300, 3 * 299)
    ndpipe("gc")
    assert ndpipe("check").rows[0]["features"] == 3 * 299
    ndpipe("train", "--force")
    ndpipe("gc")
    assert size() <= before


def test_photos_that_cannot_be_read_are_left_out(tmp_path, taught):
    ndpipe = Ndpipe(tmp_path / "state", taught.model)
    teach_striped(ndpipe, tmp_path / "p", range(30))
    (tmp_path / "p/level/0000.jpg").unlink()
    (tmp_path / "p/level/0003.jpg").write_bytes(b"other")
    result = ndpipe(*BRIEF, code=3)
    assert "cannot be read" in result.err and result.stats["examples"] == 28
    shutil.rmtree(tmp_path / "p")
    assert "cannot be read" in ndpipe("train", "--split", "layer1", code=1).err


def test_the_planner_chooses_a_split(ndpipe):
    plan = ndpipe("plan", "--split", "auto")
    assert [row["split"] for row in plan.rows if row["chosen"]] == [plan.stats["split"]]
    assert ndpipe("train", "--split", "auto", "--steps", 2).stats["split"].startswith("layer")

    rows = ndpipe("plan", "--split", "layer2", "--stores", 4, "--link", "10M").rows
    assert [row["method"] for row in rows] == ["features", "gradients", "pipeline"]
    assert min(rows, key=lambda row: row["seconds"])["chosen"]
    tight = ndpipe("plan", "--split", "layer2", "--memory", "10K", code=1)
    assert "raise --memory" in tight.err and not tight.rows[0]["fits"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--split layer9", "from stem to layer4.0"),
        ("--split global_pool", "no block 'global_pool' with weights"),
        ("--epochs 2", "go with --split"),
        ("--split layer2 --method statistics", "trains only the head"),
        ("--method pipeline", "needs --split"),
        ("--split layer2 --method pipeline", "add --cluster"),
        ("--split layer2 --stages 2", "--method pipeline"),
        ("--split layer2 --learning-rate 0", "above 0"),
        ("--split layer2 --weight-decay nan", "from 0 to 1"),
    ],
)
def test_wrong_usage(ndpipe, options, message):
    assert message in ndpipe("train", *options.split(), code=2).err


def test_a_training_that_diverges_stores_nothing(ndpipe):
    result = ndpipe("train", "--split", "stem", "--optimizer", "sgd", "--learning-rate", 1, code=1)
    assert "diverged: try a lower --learning-rate" in result.err
    assert len(ndpipe("model", "history").rows) == 1


def test_the_front_may_run_on_a_gpu(ndpipe, tmp_path):
    """On the test double of one."""
    cpu = Ndpipe(shutil.copytree(ndpipe.state, tmp_path / "cpu"))
    recipe = (*BRIEF, "--optimizer", "sgd", "--learning-rate", 1e-4)
    cpu(*recipe)
    Double(tmp_path, ndpipe.model)(*recipe)
    ours, theirs = (tensors_of(x, tmp_path / "w")["layer2.0.conv1.weight"] for x in (ndpipe, cpu))
    moved = theirs - load_file(ndpipe.model / "model.safetensors")["layer2.0.conv1.weight"]
    assert 0 < np.linalg.norm(ours - theirs) < 0.2 * np.linalg.norm(moved)


@pytest.mark.parametrize("flavour", ["asan", "tsan"])
def test_under_a_sanitizer(ndpipe, tmp_path, flavour):
    ndpipe.program = BUILD / flavour / "bin/ndpipe"
    if not ndpipe.program.exists():
        pytest.skip(f"the {flavour} programs are not built")
    for command in (
        (*BRIEF, "--activations", "bottleneck", "--checkpoint-every", 4),
        (*BRIEF, "--activations", "int8", "--method", "gradients"),
        ("label", write_striped(tmp_path / "new", range(500, 505))),
        ("model", "export", tmp_path / "w"),
    ):
        ndpipe(*command, "--threads", 2, wrapper=("setarch", "-R"))
    assert len(World(ndpipe).scores()) == 305
