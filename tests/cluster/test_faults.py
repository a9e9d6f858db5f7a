"""Hosts, links and NATS fail in the middle of a round."""

import json
import signal
import time
from contextlib import contextmanager

import pytest
from support.agents import wait_for
from support.clusters import UNWATCHED, Cluster
from support.networks import can_make_networks
from support.pictures import encode, picture, write
from support.programs import preload
from support.spreads import Spread, converge, teach_cold

EACH = 16

# Scans leave the taught photos to the round, which takes some seconds to read them.
SLOWLY = (*UNWATCHED, "--exclude", "classes", "--rescan", 1)
SLOWLY += ("--read-limit", len(encode(picture())) * EACH // 4)


@contextmanager
def cold_cluster(folder, model, standby=False, **options):
    if not can_make_networks():
        pytest.skip("network namespaces are not allowed here")
    with Cluster(folder, model, SLOWLY, namespaces=True, **options) as cluster:
        cluster.populate()
        teach_cold(cluster, EACH)
        cluster.start()
        if standby:
            cluster.add("standby", "tuner")
        yield cluster.start()


@pytest.fixture
def cluster(tmp_path, tiny):
    with cold_cluster(tmp_path, tiny) as cluster:
        yield cluster


@pytest.fixture
def doubled(tmp_path, tiny):
    with cold_cluster(tmp_path, tiny, standby=True) as cluster:
        yield cluster


def begin_round(cluster, method="features"):
    """Returns once store b has extracted some of its examples, and not all."""
    process = cluster.ndpipe.start("train", "--method", method, "--slices", EACH)
    wait_for(lambda: 0 < cluster["b"].ndpipe.status()["stale"] < EACH)
    return process


def end_round(process, code):
    out, err = process.communicate(timeout=120)
    assert process.returncode == code, err
    return json.loads(out), err


def keeps_labelling(store):
    path = store.library / f"new-{time.monotonic_ns()}.jpg"
    write(path, encode(picture(1000)) + path.name.encode())
    wait_for(lambda: str(path) in store.ndpipe("export", "--labels").paths)


def check_one_version(cluster, summary):
    assert converge(cluster) == summary["version"]
    rows = cluster.ndpipe("model", "history").rows
    assert [row["version"] for row in rows if row["published"]] == [summary["version"]]


STORE_FAULTS = {
    "killed": (lambda cluster: cluster["b"].kill(), lambda cluster: cluster["b"].start()),
    "cut": (lambda cluster: cluster.network.cut("b"), lambda cluster: cluster.network.mend("b")),
    "frozen": (
        lambda cluster: cluster["b"].signal(signal.SIGSTOP),
        lambda cluster: cluster["b"].signal(signal.SIGCONT),
    ),
}


@pytest.mark.parametrize(
    "method",
    ["features", *(pytest.param(m, marks=pytest.mark.long) for m in ("statistics", "gradients"))],
)
@pytest.mark.parametrize("fault", STORE_FAULTS)
def test_a_round_ends_without_a_store(cluster, fault, method):
    strike, mend = STORE_FAULTS[fault]
    process = begin_round(cluster, method)
    strike(cluster)
    keeps_labelling(cluster["b" if fault == "cut" else "a"])
    summary, err = end_round(process, code=4)
    assert summary["examples"] == 2 * EACH
    assert "b is missing" in err
    assert cluster["tuner"].logged("lost b")

    mend(cluster)
    check_one_version(cluster, summary)
    assert cluster.start().ndpipe("train", "--force").stats["examples"] == 3 * EACH


def test_a_store_that_is_back_in_time_counts_once(cluster):
    process = begin_round(cluster)
    cluster["tuner"].signal(signal.SIGSTOP)
    cluster["b"].kill()
    cluster["b"].start()
    wait_for(lambda: cluster["b"].logged("watching through") == 2)
    wait_for(lambda: cluster.ndpipe("status", "--host", "b", code=None).code == 0)
    cluster["tuner"].signal(signal.SIGCONT)
    summary, _ = end_round(process, code=0)
    assert summary["examples"] == 3 * EACH
    check_one_version(cluster, summary)


def test_a_restarted_tuner_takes_up_the_job(cluster):
    process = begin_round(cluster)
    cluster["tuner"].kill()
    keeps_labelling(cluster["a"])
    cluster["tuner"].start()
    summary, _ = end_round(process, code=0)
    assert summary["examples"] == 3 * EACH
    check_one_version(cluster, summary)


@pytest.mark.parametrize("fault", ["killed", "cut", "frozen"])
def test_a_standby_takes_over_and_the_deposed_tuner_publishes_nothing(doubled, fault):
    tuner, network = doubled["tuner"], doubled.network
    strike, mend = {
        "killed": (tuner.kill, tuner.start),
        "cut": (lambda: network.cut("tuner"), lambda: network.mend("tuner")),
        "frozen": (lambda: tuner.signal(signal.SIGSTOP), lambda: tuner.signal(signal.SIGCONT)),
    }[fault]
    process = begin_round(doubled)
    strike()
    keeps_labelling(doubled["a"])
    summary, _ = end_round(process, code=0)
    assert summary["examples"] == 3 * EACH

    mend()
    check_one_version(doubled, summary)
    wait_for(lambda: fault == "killed" or tuner.logged("no longer leads the cluster"))
    assert not tuner.logged("published version")
    wait_for(
        lambda: [name for name, node in doubled.nodes().items() if node["leader"]] == ["standby"]
    )

    # It has caught up with all that leading takes.
    doubled["standby"].stop()
    assert doubled.ndpipe("train").stats["tuner"] == "tuner"
    doubled.ndpipe("model", "rollback", summary["version"])


@pytest.mark.parametrize("wipe", [False, True])
def test_a_round_outlives_nats(cluster, wipe):
    process = begin_round(cluster)
    cluster.nats.kill()
    keeps_labelling(cluster["a"])
    time.sleep(cluster.nats.lease + 1)
    cluster.nats.restart(wipe)
    summary, _ = end_round(process, code=0)
    assert summary["examples"] == 3 * EACH
    check_one_version(cluster, summary)


def test_a_round_outlives_one_of_three_nats_servers(tmp_path, tiny):
    with cold_cluster(tmp_path, tiny, servers=3, lease=6) as cluster:
        process = begin_round(cluster)
        cluster.nats.kill(0)
        summary, _ = end_round(process, code=0)
        assert summary["examples"] == 3 * EACH
        assert converge(cluster) == summary["version"]


def test_a_lost_ledger_is_restored_from_a_store(tmp_path, tiny):
    with Cluster(tmp_path, tiny, UNWATCHED) as cluster:
        cluster.populate(2)
        Spread(cluster).teach_all([{"ant": 20, "bee": 20}] * 2)
        cluster.start().ndpipe("train")
        cluster.ndpipe("train", "--force")
        cluster["tuner"].kill()
        cluster.nats.restart(wipe=True)
        wait_for(lambda: len(cluster.ndpipe("status", code=None).rows[0]["nodes"]) == 2)

        del cluster.hosts["tuner"]
        cluster.add("successor", "tuner")
        assert converge(cluster.start()) == 2
        assert cluster.ndpipe("train", "--force").stats["version"] == 3


def test_a_job_with_no_tuner_fails_and_is_withdrawn(tmp_path, tiny):
    with cold_cluster(tmp_path, tiny, lease=2) as cluster:
        process = begin_round(cluster)
        cluster["tuner"].kill()
        assert "the job is withdrawn" in process.communicate(timeout=120)[1]
        assert process.returncode == 1
        assert "no tuner is running" in cluster.ndpipe("train", code=1).err
        assert cluster.start().ndpipe("train").stats["version"] == 1


def test_32_stores_finish_a_round(tmp_path, tiny):
    with Cluster(tmp_path, tiny, (*UNWATCHED, "--threads", 1), lease=10) as cluster:
        cluster.add("tuner", "tuner")
        spread = Spread(cluster, spread=1)
        for number in range(32):
            spread.teach(cluster.add(f"s{number}"), {f"k{number % 5}": 8, f"k{number % 3 + 5}": 4})
        cluster.start()
        for method in ("features", "statistics", "gradients"):
            result = cluster.ndpipe("train", "--force", "--method", method)
            assert (result.stats["examples"], len(result.stats["stores"])) == (32 * 12, 32)
            assert result.rows[0]["accuracy"] > 0.95
        assert converge(cluster) == 3


@pytest.mark.parametrize("stride", [29, pytest.param(1, marks=pytest.mark.long)])
@pytest.mark.parametrize("victim", ["b", "tuner"])
def test_an_agent_is_killed_at_each_write_of_a_round(tmp_path, tiny, victim, stride, figure):
    options = (*UNWATCHED, "--no-scan")
    with Cluster(tmp_path, tiny, options, lease=2) as cluster:
        cluster.populate(2)
        Spread(cluster).teach_all([{"ant": 20, "bee": 20}] * 2)
        host, calls = cluster[victim], tmp_path / "calls"
        cluster.start().ndpipe("train")

        def restart(**fault):
            host.stop()
            host.start(env=preload("faults", FAULT_FOLDER=host.ndpipe.state, **fault))

        restart(FAULT_LOG=calls)
        cluster.settle()
        first = calls.read_text().count("\n")
        cluster.ndpipe("train", "--force")
        last, kills = calls.read_text().count("\n"), 0

        for number in range(first + 1, last + 1, stride):
            restart(FAULT_MODE="kill", FAULT_AT=number)
            wait_for(lambda: not host.running() or cluster.nodes()[victim]["transport"])
            process = cluster.ndpipe.start("train", "--force")
            wait_for(lambda process=process: not host.running() or process.poll() is not None)
            kills += not host.running()
            host.kill()
            host.ndpipe("check")
            host.start()
            out, err = process.communicate(timeout=120)
            assert process.returncode in (0, 4) or "no tuner is running" in err, err
            assert not out or json.loads(out)["examples"] in (40, 80)
            converge(cluster, json.loads(out)["version"] if out else None)
        assert kills
        figure(f"a round: {victim} was killed at {kills} of its {last - first} writes")
