"""Training the blocks past a split, across a tuner and its stores."""

from contextlib import contextmanager

import pytest
from support.agents import wait_for
from support.clusters import UNWATCHED, Cluster
from support.programs import BUILD, Ndpipe
from support.spreads import converge
from support.tuning import furthest, teach_striped, tensors_of, write_staged, write_striped
from support.worlds import World

PHOTOS = 120
DEEP = ("train", "--split", "layer1", "--force")
BRIEF = (*DEEP, "--steps", 8)
PLACEMENTS = [
    ("features",),
    ("gradients", "--compress", "none"),
    ("pipeline", "--schedule", "1f1b"),
    ("pipeline", "--schedule", "gpipe"),
]


@contextmanager
def striped_cluster(folder, stores, widths=(8, 16, 16, 32), **choices):
    """Its `alone` is one machine with every store's photos."""
    model = write_staged(folder / "model", widths)
    with Cluster(folder, model, (*UNWATCHED, "--no-scan"), **choices) as cluster:
        cluster.alone = Ndpipe(folder / "alone", model)
        for index, store in enumerate(cluster.populate(stores)):
            numbers = range(PHOTOS * index**2 // stores**2, PHOTOS * (index + 1) ** 2 // stores**2)
            for ndpipe in store.ndpipe, cluster.alone:
                teach_striped(ndpipe, store.library, numbers)
        yield cluster.start()


@pytest.fixture(scope="module", params=[2, 4], ids="{} hosts".format)
def cluster(request, tmp_path_factory):
    with striped_cluster(tmp_path_factory.mktemp("striped"), request.param - 1) as cluster:
        yield cluster


def placed(cluster, placement):
    stages = ("--stages", len(cluster.hosts)) if placement[0] == "pipeline" else ()
    return ("--method", *placement, *stages)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
@pytest.mark.parametrize("placement", PLACEMENTS, ids="-".join)
def test_a_placement_gives_one_processes_weights(cluster, placement, optimizer, tmp_path, figure):
    recipe = (*BRIEF, "--optimizer", optimizer)
    stats = cluster.ndpipe(*recipe, *placed(cluster, placement)).stats
    cluster.alone(*recipe)
    ours, theirs = (tensors_of(x, tmp_path / "w") for x in (cluster.ndpipe, cluster.alone))
    figure(f"{len(cluster.hosts)} hosts, {placement}, {optimizer}: {furthest(ours, theirs):.1e}")
    assert furthest(ours, theirs) < 1e-4
    assert (stats["method"], stats["examples"], stats["steps"]) == (placement[0], PHOTOS, 8)
    assert len(stats["stages"]) == (len(cluster.hosts) if placement[0] == "pipeline" else 1)

    cluster.alone(*recipe, "--steps", 7)
    assert furthest(ours, tensors_of(cluster.alone, tmp_path / "w")) > 1e-4
    assert converge(cluster) == stats["version"]
    assert furthest(tensors_of(cluster["a"].ndpipe, tmp_path / "w"), ours) == 0


def test_smaller_forms_send_fewer_bytes(cluster):
    sent = {
        form: cluster.ndpipe(*BRIEF, "--method", "features", "--activations", form).stats
        for form in ("fp16", "int8", "bottleneck")
    }
    fp16, int8, bottleneck = (stats["activation_bytes"] for stats in sent.values())
    assert fp16 > 1.3 * int8 and int8 > 3 * bottleneck
    assert all(stats["network_bytes"] > stats["activation_bytes"] for stats in sent.values())
    plain, small = (
        cluster.ndpipe(*BRIEF, "--method", "gradients", *options).stats
        for options in (("--compress", "none"), ())
    )
    assert (small["compression"], small["activation_bytes"]) == ("powersgd", 0)
    assert plain["gradient_bytes"] > 5 * small["gradient_bytes"]


def test_the_planner_predicts_each_placement_and_chooses_one(cluster):
    plan = cluster.ndpipe("plan", "--split", "layer2")
    assert [row["method"] for row in plan.rows] == ["features", "gradients", "pipeline"]
    assert [row["method"] for row in plan.rows if row["chosen"]] == [plan.stats["method"]]
    slow = cluster.ndpipe("plan", "--split", "layer2", "--link", "10K")
    assert all(a["seconds"] > 10 * b["seconds"] for a, b in zip(slow.rows, plan.rows, strict=True))
    result = cluster.ndpipe("train", "--split", "auto", "--steps", 2, "--force")
    assert "the planner chose {method} from {split}".format(**result.stats) in result.err
    assert cluster.ndpipe("model", "history").rows[-1]["split"] == result.stats["split"]


def test_what_cannot_be_trained_fails_with_the_reason(cluster):
    for options, message in (
        (("--split", "layer9"), "no block 'layer9'"),
        (("--method", "pipeline", "--stages", 5), "too few hosts"),
        (("--head", "other"), "has no examples"),
        (("--method", "gradients", "--optimizer", "sgd", "--learning-rate", 1), "diverged"),
    ):
        assert message in cluster.ndpipe(*DEEP, *options, code=1).err


def test_a_store_that_was_away_gets_the_blocks_and_labels_new_photos(cluster, tmp_path):
    late = cluster.add("late")
    version = cluster.ndpipe(*BRIEF, "--activations", "bottleneck").stats["version"]
    late.ndpipe("label", write_striped(late.library, range(500, 503)))
    late.start()
    assert converge(cluster, version)
    cluster["a"].ndpipe("label", late.library)
    ours, theirs = World(late.ndpipe).scores(), World(cluster["a"].ndpipe).scores()
    assert len(ours) == 3 and any(ours.values())
    assert all(scores == pytest.approx(theirs[path], abs=0.01) for path, scores in ours.items())


def test_a_model_too_large_for_one_host_trains_across_two(tmp_path, figure):
    with striped_cluster(tmp_path, 1, (128, 128, 128, 128)) as cluster:
        recipe = (*BRIEF, "--optimizer", "sgd")
        needs = cluster.ndpipe("plan", *DEEP[1:3], "--optimizer", "sgd", "--memory", 1, code=1).rows
        whole, _, divided = (row["memory"] for row in needs)
        budget = ("--memory", int(0.8 * whole))
        assert "raise --memory" in cluster.alone(*recipe, *budget, code=1).err
        assert (
            "raise --memory" in cluster.ndpipe(*recipe, *budget, "--method", "features", code=1).err
        )
        stats = cluster.ndpipe(*recipe, *budget).stats
        assert (stats["method"], len(stats["stages"])) == ("pipeline", 2)
        cluster.alone(*recipe)
        ours, theirs = (tensors_of(x, tmp_path / "w") for x in (cluster.ndpipe, cluster.alone))
        assert furthest(ours, theirs) < 1e-4
    figure(f"one host needs {whole / 1e6:.1f} MB, and each of two {divided / 1e6:.1f} MB")


@pytest.mark.parametrize(
    ("placement", "victim"),
    [
        (PLACEMENTS[2], "b"),
        (PLACEMENTS[1], "tuner"),
        pytest.param(PLACEMENTS[1], "a", marks=pytest.mark.long),
        pytest.param(PLACEMENTS[0], "tuner", marks=pytest.mark.long),
        pytest.param(PLACEMENTS[3], "tuner", marks=pytest.mark.long),
    ],
    ids=str,
)
def test_a_job_resumes_after_a_host_is_killed(tmp_path, placement, victim):
    recipe = (*DEEP, "--steps", 200, "--optimizer", "sgd", "--learning-rate", 1e-4)
    with striped_cluster(tmp_path, 2) as cluster:
        command = (*recipe, *placed(cluster, placement), "--checkpoint-every", 10)
        with cluster.ndpipe.start(*command) as process:
            wait_for(lambda: any(cluster["tuner"].ndpipe.state.rglob("*+checkpoint")))
            cluster[victim].kill()
            cluster[victim].start()
            problems = process.communicate(timeout=120)[1]
        assert process.returncode == 0, problems
        assert cluster["tuner"].logged("resuming from the checkpoint") == 1
        assert converge(cluster) == 1
        assert not any(cluster["tuner"].ndpipe.state.rglob("*+checkpoint"))
        # Over so many steps another order of sums tips some ReLU, so the placement is the same.
        resumed = tensors_of(cluster.ndpipe, tmp_path / "w")
        cluster.ndpipe(*command)
        assert furthest(resumed, tensors_of(cluster.ndpipe, tmp_path / "w")) < 1e-6


def test_a_job_goes_on_without_a_store_that_stays_away(tmp_path):
    with striped_cluster(tmp_path, 2, lease=2) as cluster:
        command = (*DEEP, "--steps", 200, "--method", "gradients", "--checkpoint-every", 10)
        with cluster.ndpipe.start(*command) as process:
            wait_for(lambda: any(cluster["tuner"].ndpipe.state.rglob("*+checkpoint")))
            cluster["a"].kill()
            problems = process.communicate(timeout=120)[1]
        assert (process.returncode, "a is missing" in problems) == (4, True), problems
        assert cluster["tuner"].logged("resuming from the checkpoint") == 1
        assert converge(cluster.start()) == 1
        photo = next(cluster["a"].library.glob("*/*"))
        assert cluster.ndpipe("forget", photo).stats["heads"][0]["version"] == 1


@pytest.mark.parametrize("flavour", ["asan", pytest.param("tsan", marks=pytest.mark.long)])
def test_every_placement_under_a_sanitizer(tmp_path, flavour):
    if not (BUILD / flavour / "bin/ndpiped").exists():
        pytest.skip(f"the {flavour} programs are not built")
    with striped_cluster(tmp_path, 2, flavour=flavour, lease=10) as cluster:
        for placement in PLACEMENTS[:3]:
            options = ("--activations", "bottleneck", "--checkpoint-every", 5)
            cluster.ndpipe(*BRIEF, *placed(cluster, placement), *options)
        cluster.ndpipe("plan", "--split", "auto")
        assert converge(cluster) == 3
