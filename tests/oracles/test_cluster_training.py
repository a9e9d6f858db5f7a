"""Real photos' features on a tuner and three stores, with bytes counted at the interface."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from support.clusters import UNWATCHED, Cluster
from support.networks import can_make_networks
from support.programs import Ndpipe
from support.spreads import accuracy, converge, deal_unevenly, teach_features, weights_of

pytestmark = pytest.mark.long

MODEL = "microsoft/resnet-50"
SEEDS = range(3)
COMPRESSIONS = {"none": 1, "sign": 30, "topk": 100, "powersgd": 20}


@pytest.fixture(scope="module")
def features(sets):
    if not can_make_networks():
        pytest.skip("network namespaces are not allowed here")
    return Ndpipe(sets[0]).features()


def part(features, folder):
    paths = sorted(map(str, folder.glob("*/*")))
    labels = np.array([Path(path).parent.name for path in paths])
    return np.array([features[path] for path in paths]), labels


@contextmanager
def taught_cluster(folder, rows, labels):
    with Cluster(folder, MODEL, UNWATCHED, namespaces=True, lease=10) as cluster:
        deal_unevenly(cluster.populate(), rows, labels)
        yield cluster.start()


def train(cluster, *options):
    before = sum(cluster.network.traffic("tuner"))
    stats = cluster.ndpipe("train", "--force", "--method", *options).stats
    return stats | {"carried": sum(cluster.network.traffic("tuner")) - before}


@pytest.mark.parametrize("name", ["flowers", "cifar100"])
def test_each_method_is_within_a_point_of_one_machine(name, sets, features, tmp_path, figure):
    taught, (tests, answers) = (part(features, sets[1][name] / p) for p in ("train", "test"))
    classes = np.searchsorted(np.unique(answers), answers)
    alone, file, shares, payloads = Ndpipe(tmp_path / "alone", MODEL), tmp_path / "w", {}, {}
    teach_features(alone, 0, *taught)
    methods = [("features",), ("statistics",)]
    methods += [("gradients", "--compress", compression) for compression in COMPRESSIONS]

    with taught_cluster(tmp_path, *taught) as cluster:
        for method in methods:
            pairs, differences = [], []
            for seed in SEEDS:
                stats = train(cluster, *method, "--seed", seed)
                alone("train", "--force", "--method", *method, "--seed", seed)
                ours, theirs = weights_of(cluster.ndpipe, file), weights_of(alone, file)
                pairs.append([accuracy(weights, tests, classes) for weights in (ours, theirs)])
                differences.append(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
            shares[method[-1]], one = np.mean(pairs, axis=0)
            payloads[method[-1]] = stats.get("gradient_bytes")
            figure(
                f"{name}, {method[-1]}: {shares[method[-1]]:.2%}, one machine {one:.2%}; weights "
                f"differ by {max(differences):.1e}; {stats['carried'] / 1e6:.1f} MB"
            )
            assert abs(shares[method[-1]] - one) < 0.01
            assert method != ("statistics",) or max(differences) < 1e-3
        converge(cluster)

    for compression, least in COMPRESSIONS.items() if name == "cifar100" else ():
        ratio = payloads["none"] / payloads[compression]
        figure(f"{compression}: a gradient is {payloads[compression]:,} bytes, {ratio:.1f}x less")
        assert ratio >= least
        assert abs(shares[compression] - shares["none"]) < 0.01


def test_bytes_of_features_statistics_and_updates(sets, features, tmp_path, figure):
    from huggingface_hub import hf_hub_download

    rows, labels = part(features, sets[1]["cifar100"] / "test")
    with taught_cluster(tmp_path, rows, labels) as cluster:
        first = train(cluster, "features")
        few = train(cluster, "statistics")
        # Nine noisy copies of each stand in for more photos.
        noise = np.random.default_rng(0).uniform(0.5, 1.5, (9 * len(rows), rows.shape[1]))
        more = np.tile(rows, (9, 1)) * noise
        deal_unevenly(cluster.stores, more, np.tile(labels, 9), first=len(rows))
        many = train(cluster, "statistics")

    each = first["carried"] / first["examples"]
    update = max(store["update_bytes"] for store in first["stores"])
    model = Path(hf_hub_download(MODEL, "model.safetensors")).stat().st_size
    figure(f"features: {each:,.0f} bytes a photo over {first['examples']:,}, the update included")
    figure(f"a whole 100-class update: {update:,} bytes, {model / update:.0f}x less than the model")
    for stats in (few, many):
        figure(f"statistics: {stats['carried'] / 1e6:.2f} MB for {stats['examples']:,} examples")
    assert (first["examples"], many["examples"]) == (2000, 20_000)
    assert each <= 4600
    assert model / update >= 200
    assert many["carried"] == pytest.approx(few["carried"], rel=0.02)
