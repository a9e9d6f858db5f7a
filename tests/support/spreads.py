"""Generated examples, spread over a cluster's stores."""

import numpy as np
from safetensors.numpy import load_file

from .agents import wait_for
from .models import resnet_tensors, write_model
from .pictures import encode, picture, write
from .worlds import World

# Each store lacks some classes, and has very different amounts of the others.
UNEVEN = [
    {"ant": 300, "bee": 40, "cat": 5},
    {"bee": 100, "cat": 120, "dog": 20},
    {"dog": 60, "eel": 35},
]


def teach_features(ndpipe, first, features, labels, *options):
    """Photos that are numbered from `first`. Those whose label is None stay untaught."""
    world = World(ndpipe)
    world.count = first
    rows = [row for row in zip(world.store(features), labels, strict=True) if row[1] is not None]
    if rows:
        ndpipe("teach", "--csv", world.table(rows), *options)


def deal_unevenly(stores, features, labels, first=0):
    """Three stores get about 5, 3 and 2 tenths. Half of the classes are each on one store alone."""
    random, shares = np.random.default_rng(0), [0.5, 0.3, 0.2]
    classes = np.unique(labels, return_inverse=True)[1]
    homes = random.choice(3, classes.max() + 1, p=shares)[classes]
    strays = (classes % 2 == 1) & (random.random(len(labels)) < 0.4)
    homes[strays] = random.choice(3, strays.sum(), p=shares)
    for index, store in enumerate(stores):
        own = homes == index
        teach_features(store.ndpipe, first, features[own], labels[own])
        first += own.sum()


class Spread:
    """Whatever a store is taught, `alone` is too: one machine with every example."""

    def __init__(self, cluster, alone=None, spread=3.0):
        self.cluster, self.alone, self.count = cluster, alone, 0
        self.world = World(None, spread)

    def draw(self, counts):
        features = np.concatenate([self.world.draw(kind, n) for kind, n in counts.items()])
        return features, [kind for kind, n in counts.items() for _ in range(n)]

    def teach(self, store, counts, *options):
        features, labels = self.draw(counts)
        for ndpipe in filter(None, (store.ndpipe, self.alone)):
            teach_features(ndpipe, self.count, features, labels, *options)
        self.count += len(labels)

    def teach_all(self, shares=UNEVEN, times=1):
        for store, counts in zip(self.cluster.stores, shares, strict=True):
            self.teach(store, {kind: n * times for kind, n in counts.items()})
        return self


def teach_cold(cluster, each=12):
    """Real files, taught under another model, so that no catalog has the cluster's features."""
    other = write_model(cluster.folder / "other", resnet_tensors(seed=1))
    for index, store in enumerate(cluster.stores):
        for number in range(index * each, (index + 1) * each):
            name = f"classes/{('odd', 'even')[number % 2]}/{number}.jpg"
            write(store.library / name, encode(picture(number)))
        store.ndpipe("teach", "--folders", store.library / "classes", "--model", other)
        store.ndpipe("model", "use", cluster.model)


def weights_of(ndpipe, file, *options):
    ndpipe("model", "export", file, *options)
    tensors = load_file(file)
    return np.column_stack([tensors["weight"], tensors["bias"]])


def accuracy(weights, features, classes):
    scores = features @ weights[:, :-1].T + weights[:, -1]
    return float(np.mean(scores.argmax(axis=1) == classes))


def serving(host, head="custom"):
    """The version that its own catalog serves, once every photo has that one's labels."""
    found = [line for line in host.ndpipe.status()["heads"] if line["head"] == head]
    return found[0]["version"] if found and not found[0]["stale"] else None


def converge(cluster, version=None):
    """Wait until every host serves one version, and check that they have the same bits."""

    def agreed():
        versions = {serving(host) for host in cluster.hosts.values()}
        return len(versions) == 1 and version in (None, *versions) and versions.pop()

    version = wait_for(agreed)
    files = [host.folder / "head.safetensors" for host in cluster.hosts.values()]
    heads = map(weights_of, (host.ndpipe for host in cluster.hosts.values()), files)
    assert len({weights.tobytes() for weights in heads}) == 1
    return version
