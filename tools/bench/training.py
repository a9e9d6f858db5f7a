# SPDX-License-Identifier: MIT
"""Training beside the NDPipe authors' recipe, and relabelling and searching a million photos."""

import json
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .common import BUILD, MODEL, Report, Run, label, make_copies, ndpipe, photo_sets, require

CLASSES, WIDTH, EXAMPLES, TESTS, MILLION = 100, 2048, 50_000, 10_000, 1_000_000
Features = NDArray[np.float16]
Classes = NDArray[np.int64]


def generate() -> tuple[Features, Classes]:
    """Like a network's: non-negative, correlated, and with classes that overlap."""
    random, causes = np.random.default_rng(0), 256
    classes = random.permutation(EXAMPLES + TESTS) % CLASSES
    hidden = random.normal(0, 0.22, (CLASSES, causes))[classes]
    hidden += random.normal(size=hidden.shape)
    mixing = random.normal(size=(causes, WIDTH)) / np.sqrt(np.arange(1, causes + 1))[:, None]
    features = hidden.astype(np.float32) @ (0.2 * mixing).astype(np.float32)
    features += 0.1 * random.standard_normal(features.shape, dtype=np.float32)
    return np.maximum(features, 0).astype(np.float16), classes


def populate(state: Path, features: Features, first: int) -> None:
    command = [str(BUILD / "tests/populate"), str(state), MODEL, str(first)]
    subprocess.run(command, input=features.tobytes(), check=True)


def table(path: Path, classes: Classes, numbers: range) -> str:
    rows = "".join(f"/generated/{number:07}.jpg,kind{classes[number]}\n" for number in numbers)
    path.write_text("path,label\n" + rows)
    return str(path)


def recipe(features: Features, classes: Classes) -> tuple[float, float]:
    """Its seconds and accuracy. The clock starts with PyTorch loaded and the features in memory."""
    import torch

    torch.manual_seed(0)
    inputs, targets = torch.from_numpy(features).float(), torch.from_numpy(classes)
    layer = torch.nn.Linear(WIDTH, CLASSES)
    optimiser = torch.optim.Adam(layer.parameters())
    start = time.perf_counter()
    for _ in range(30):
        for batch in torch.randperm(EXAMPLES).split(1024):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(layer(inputs[batch]), targets[batch]).backward()
            optimiser.step()
    seconds = time.perf_counter() - start
    return seconds, float((layer(inputs[EXAMPLES:]).argmax(1) == targets[EXAMPLES:]).float().mean())


def fill(work: Path) -> tuple[Path, Features, Classes]:
    state, (features, classes) = work / "state", generate()
    populate(state, features, 0)
    ndpipe(state, "teach", "--csv", table(work / "taught.csv", classes, range(EXAMPLES)))
    return state, features, classes


def run(work: Path, report: Report) -> None:
    state, features, classes = fill(work)
    ours, theirs = [], []
    for _ in range(3):
        ours.append(ndpipe(state, "train", "--no-publish").seconds)
        theirs.append(recipe(features, classes))
    ndpipe(state, "model", "rollback", "1")
    tests = table(work / "tests.csv", classes, range(EXAMPLES, EXAMPLES + TESTS))
    accuracy = json.loads(ndpipe(state, "eval", "--csv", tests).output)["accuracy"]
    seconds, peer = statistics.median(ours), statistics.median(taken for taken, _ in theirs)
    report.figure("Adam, 30 epochs", peer, "s", f"{theirs[0][1]:.2%} right")
    report.figure("ndpipe train", seconds, "s", f"{accuracy:.2%} right")
    report.at_least("training speed", peer / seconds, "x Adam", 3)
    report.at_least("accuracy above Adam's", 100 * (accuracy - theirs[0][1]), "points", 0)
    for method in ("statistics", "gradients"):
        seconds = ndpipe(state, "train", "--force", "--method", method).seconds
        accuracy = json.loads(ndpipe(state, "eval", "--csv", tests).output)["accuracy"]
        report.figure(f"--method {method}, with relabelling", seconds, "s", f"{accuracy:.2%} right")


def run_teach(work: Path, report: Report) -> None:
    """Each of 100,000 photos gets a label of its own."""
    state, count = work / "state", 100_000
    features = np.random.default_rng(0).random((count // 10, WIDTH)).astype(np.float16)
    for first in range(0, count, len(features)):
        populate(state, features, first)
    labels = table(work / "taught.csv", np.arange(count, dtype=np.int64), range(count))
    teaching = ndpipe(state, "teach", "--csv", labels)
    require(json.loads(teaching.output)["taught"] == count, teaching)
    report.at_most("teach 100,000 distinct labels", teaching.seconds, "s", 30)
    undoing = ndpipe(state, "teach", "--undo")
    require(json.loads(undoing.output)["removed"] == count, undoing)
    report.figure("undo them", undoing.seconds, "s")
    report.figure("undo the undoing", ndpipe(state, "teach", "--undo", "2").seconds, "s")


def search(state: Path, word: str) -> Run:
    done = ndpipe(state, "search", word)
    require(done.output.count("\n") == 50, done)
    return done


def fill_million(work: Path) -> Path:
    state, features, _ = fill(work)
    ndpipe(state, "train")
    for first in range(len(features), MILLION, len(features)):
        populate(state, features[: MILLION - first], first)
    ndpipe(state, "relabel")
    return state


def run_million(work: Path, report: Report) -> None:
    state = fill_million(work)
    ndpipe(state, "train", "--no-publish", "--seed", "1")
    relabelling = ndpipe(state, "model", "rollback", "2")
    require(
        relabelling.stats["reused"] == MILLION and not relabelling.stats["bytes_read"], relabelling
    )
    searches = [search(state, f"kind{number}").seconds for number in range(15)]
    copies = make_copies(next(iter(photo_sets().values())), 300, work / "photos")
    rate = 300 / label(copies, work / "labelled").seconds
    report.figure("label", rate, "photos/s")
    report.figure("relabel", MILLION / relabelling.seconds, "photos/s")
    report.at_least("relabelling speed", MILLION / relabelling.seconds / rate, "x label", 1000)
    report.at_most("relabelling memory", relabelling.peak_megabytes, "MB", 1000)
    report.at_most("search by label, median", 1000 * statistics.median(searches), "ms", 50)
