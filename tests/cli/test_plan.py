"""ndpipe plan without a cluster. Hosts' speeds are measured, so only clear cases are asserted."""

import pytest
from support.models import resnet_tensors, write_model
from support.worlds import World


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("wide"), resnet_tensors(features=2048, classes=3))


def plan(ndpipe, model, **cluster):
    words = [word for name, value in cluster.items() for word in (f"--{name}", value)]
    result = ndpipe("plan", "--model", model, *words)
    assert "this is a prediction" in result.err and result.stats["prediction"]
    assert [row["method"] for row in result.rows if row["chosen"]] == [result.stats["method"]]
    return {row["method"]: row for row in result.rows}


def test_one_machine_sends_nothing(ndpipe):
    world = World(ndpipe)
    world.add("cat", 1)
    assert "has no examples" in ndpipe("plan", code=1).err
    world.teach({"cat": 20, "dog": 20})
    result = ndpipe("plan")
    assert [(row["bytes"], row["cluster"]) for row in result.rows] == [(0, "measured")] * 4
    assert result.stats["method"] == ndpipe("train").stats["method"] == "features"


def test_bytes_follow_the_examples_only_where_those_travel(ndpipe, wide):
    few, many = (plan(ndpipe, wide, stores=4, examples=count) for count in ("100K", "1M"))
    assert many["statistics"]["bytes"] == few["statistics"]["bytes"]
    for method in ("features", "central"):
        assert many[method]["bytes"] == pytest.approx(10 * few[method]["bytes"], rel=0.01)
    assert few["central"]["bytes"] == pytest.approx(4 * 100_000 * 3e6, rel=0.01)


def test_the_choice_follows_the_link_and_the_examples(ndpipe, wide):
    assert plan(ndpipe, wide, stores=3, examples=20)["features"]["chosen"]
    assert plan(ndpipe, wide, stores=3, examples="100K", link="1M")["gradients"]["chosen"]
    assert plan(ndpipe, wide, stores=50, examples=10, link="1K", classes=1000)["features"]["chosen"]


def test_a_slower_link_makes_the_tuner_the_bottleneck_sooner(ndpipe, wide):
    slow, fast = (plan(ndpipe, wide, examples="2M", link=link) for link in ("100M", "10G"))
    assert (
        1
        < slow["statistics"]["bottleneck_stores"]
        < (fast["statistics"]["bottleneck_stores"] or 10_001)
    )
    assert slow["central"]["bottleneck_stores"] == 1


def test_ten_thousand_stores_is_the_limit(ndpipe, wide):
    assert plan(ndpipe, wide, stores=10_000)["features"]["bytes"] > 1e11
    assert "10,000" in ndpipe("plan", "--stores", 10_001, code=2).err
