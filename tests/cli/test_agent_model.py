"""An agent whose settings name another model than the catalog's default."""

import pytest
from support.agents import Agent, wait_for
from support.models import resnet_tensors, write_model
from support.pictures import write_photo


@pytest.fixture
def other(tmp_path):
    return write_model(tmp_path / "other", resnet_tensors(seed=1))


def found(ndpipe, photo):
    """Whether a search for its best label gives it."""
    rows = ndpipe("export", "--labels").rows
    labels = next((row["labels"] for row in rows if row["path"] == str(photo)), [])
    options = ("--min-score", 0, "--limit", 0)
    return labels and str(photo) in ndpipe("search", labels[0]["name"], *options).paths


@pytest.mark.parametrize("setting", ["model", "fit"])
def test_what_it_computes_is_found(setting, ndpipe, library, other, tmp_path):
    ndpipe("label", library)
    value = {"model": str(other), "fit": "pad"}[setting]
    (tmp_path / "agent.conf").write_text(f"{setting} = {value}\n")
    photo = write_photo(library / "new.jpg", 70)
    with Agent(ndpipe, library, "--config", tmp_path / "agent.conf", model=False) as agent:
        wait_for(lambda: agent.status()["computed"] == 7 and not agent.status()["busy"])
        assert found(ndpipe, photo)
        assert str(photo) in ndpipe("search", "--like", library / "0000.jpg").paths
        assert (ndpipe.status()[setting], ndpipe.status()["stale"]) == (value, 0)
    assert "the catalog's default is now" in agent.log.read_text()


def test_the_default_model_is_not_adopted_again(ndpipe, library):
    ndpipe("label", library)
    cursor = ndpipe("export", "--labels", "--since", 0).stats["cursor"]
    with Agent(ndpipe, library) as agent:
        wait_for(lambda: agent.status()["scans"])
    assert ndpipe("export", "--labels", "--since", cursor).rows == []


def test_a_setting_combines_with_a_later_model_use(ndpipe, library, other):
    ndpipe("label", library, "--fit", "pad")
    with Agent(ndpipe, library, "--fit", "pad", model=False) as agent:
        ndpipe("model", "use", other, "--fit", "crop")
        wait_for(lambda: agent.status()["computed"] == 6 and not agent.status()["busy"])
        assert {row["model"] for row in agent.rows().values()} == {str(other)}


def test_the_log_says_how_its_settings_differ_from_a_later_model_use(ndpipe, library):
    with Agent(ndpipe, library, "--fit", "pad") as agent:
        ndpipe("model", "use", ndpipe.model, "--fit", "crop")
        wait_for(lambda: "settings keep" in agent.log.read_text())
    assert "(fit crop, fp32), but" in agent.log.read_text()
    assert f"keep the agent on {ndpipe.model} (fit pad, fp32)\n" in agent.log.read_text()
