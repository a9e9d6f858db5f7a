# SPDX-License-Identifier: MIT
"""Tags from a few examples: taught on `everyday`'s even photos, and judged on its odd ones."""

import csv
import json
import os
import random
import shutil
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from sklearn.metrics import average_precision_score

from .common import MODEL as RESNET
from .common import Report, ndpipe
from .words import MODEL

DRAWS = 3
TAGS_AT_ONCE = 10

# Each is on about two photos in five.
COMMON_TAGS = {
    "sport": "tennis racket,surfboard,skis,snowboard,skateboard,baseball bat,baseball glove,"
    "frisbee,sports ball,kite,horse,bicycle",
    "indoors": "chair,dining table,cup,bottle,bowl,couch,bed,tv,laptop,sink,oven,toilet,pizza,cake,"
    "cell phone",
}


@dataclass
class Photos:
    """By label: the paths that may be taught, and those that are judged."""

    even: dict[str, set[str]]
    odd: dict[str, set[str]]
    judged: list[str]

    def labels(self, examples: int) -> list[str]:
        """Those with photos to spare."""
        return [
            label
            for label in sorted(self.even)
            if label != "person"
            and len(self.even[label]) >= max(examples, 10)
            and len(self.odd[label]) >= 5
        ]


def read_photos(data: Path) -> Photos:
    sides: list[dict[str, set[str]]] = [defaultdict(set), defaultdict(set)]
    with (data / "everyday-labels.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            sides[int(Path(row["path"]).stem) % 2][row["label"]].add(str(data / row["path"]))
    judged = [str(path) for path in sorted(data.glob("everyday/*[13579].jpg"))]
    return Photos(sides[0], sides[1], judged)


def train(labelled: Path, examples: dict[str, list[str]]) -> tuple[Path, float]:
    """A copy of the catalog with these tags, and the seconds that training and relabelling took."""
    state, table = labelled.with_name("taught"), labelled.with_name("examples.csv")
    shutil.rmtree(state, ignore_errors=True)
    shutil.copytree(labelled, state)
    with table.open("w", newline="") as file:
        rows = [(path, name) for name, paths in examples.items() for path in paths]
        csv.writer(file).writerows([("path", "label"), *rows])
    ndpipe(state, "teach", "--csv", str(table), "--kind", "tags")
    return state, ndpipe(state, "train").seconds


def matches(state: Path, name: str, *options: str) -> dict[str, float]:
    rows = ndpipe(state, "search", name, "--limit", "0", *options).output.splitlines()
    return {row["path"]: row["match"] for row in map(json.loads, rows)}


def judge(state: Path, name: str, truth: set[str], photos: Photos) -> tuple[float, float, float]:
    """F1, precision and recall at the default cut-off. Finding nothing has a precision of 0."""
    found = set(matches(state, name, "--head", "custom")) & set(photos.judged)
    hits = len(found & truth)
    return 2 * hits / (len(found) + len(truth)), hits / max(len(found), 1), hits / len(truth)


def average_precision(state: Path, label: str, photos: Photos, *options: str) -> float:
    scores = matches(state, label, "--min-score", "0", *options)
    truth = [path in photos.odd[label] for path in photos.judged]
    return 100 * float(average_precision_score(truth, [scores[path] for path in photos.judged]))


def measure_five(
    labelled: Path, photos: Photos, report: Report, title: str, bars: tuple[float, float]
) -> None:
    labels, results, seconds = photos.labels(5), [], []
    for draw in range(DRAWS):
        chance = random.Random(draw)
        chance.shuffle(labels)
        for first in range(0, len(labels), TAGS_AT_ONCE):
            examples: dict[str, list[str]] = {}
            names = {}
            for number, label in enumerate(labels[first : first + TAGS_AT_ONCE]):
                names[label] = f"tag{number}" if "meaningless" in title else label
                free = sorted(photos.even[label].difference(*examples.values()))
                examples[names[label]] = chance.sample(free, 5)
            state, taken = train(labelled, examples)
            seconds.append(taken)
            results += [judge(state, names[x], photos.odd[x], photos) for x in names]
    f1, precision, _ = map(statistics.mean, zip(*results, strict=True))
    report.at_least(f"{title}: F1 over {len(labels)} tags of 5 examples", 100 * f1, "%", bars[0])
    report.at_least(f"{title}: precision", precision, "", bars[1])
    report.at_most(f"{title}: train and relabel", statistics.median(seconds), "s", 1)


def measure_common(labelled: Path, photos: Photos, report: Report) -> None:
    results = []
    for draw in range(DRAWS):
        chance, examples, truths = random.Random(draw), {}, {}
        for name, labels in COMMON_TAGS.items():
            even = set().union(*(photos.even[label] for label in labels.split(",")))
            truths[name] = set().union(*(photos.odd[label] for label in labels.split(",")))
            examples[name] = chance.sample(sorted(even), 15)
        state, _ = train(labelled, examples)
        results += [judge(state, name, truth, photos) for name, truth in truths.items()]
    _, precision, recall = map(statistics.mean, zip(*results, strict=True))
    share = statistics.mean(map(len, truths.values())) / len(photos.judged)
    report.at_least(f"tags on {share:.0%} of the photos, 15 examples: recall", recall, "", 0.7)
    report.figure("their precision", precision, "")


def measure_gain(labelled: Path, photos: Photos, report: Report) -> None:
    alone = {label: average_precision(labelled, label, photos) for label in photos.labels(1)}
    for count in 1, 2, 5, 20:
        labels, gains = photos.labels(count), []
        for chance in map(random.Random, range(DRAWS)):
            examples = {x: chance.sample(sorted(photos.even[x]), count) for x in labels}
            state, _ = train(labelled, examples)
            gains += [
                average_precision(state, x, photos, "--head", "custom") - alone[x] for x in labels
            ]
        name = f"mAP over the name's alone, {len(labels)} tags of {count}"
        report.at_least(name, statistics.mean(gains), "points", 5 if count == 20 else -1)


def measure_half(labelled: Path, photos: Photos, report: Report) -> None:
    def mean_f1(examples: dict[str, list[str]]) -> float:
        state, _ = train(labelled, examples)
        return 100 * statistics.mean(judge(state, x, photos.odd[x], photos)[0] for x in examples)

    labels = photos.labels(5)
    whole = mean_f1({x: sorted(photos.even[x]) for x in labels})
    halves = [
        mean_f1({x: [p for p in sorted(photos.even[x]) if chance.random() < 0.5] for x in labels})
        for chance in map(random.Random, range(DRAWS))
    ]
    report.figure("F1 with all labels taught", whole, "%")
    report.at_least("F1 with half of them", statistics.mean(halves), "%", round(whole - 5, 2))


def measure(default: Path, resnet: Path, photos: Photos, report: Report) -> None:
    measure_five(default, photos, report, "SigLIP 2", (56, 0.65))
    measure_five(default, photos, report, "meaningless names", (44, 0.5))
    measure_five(resnet, photos, report, "ResNet-50", (37, 0.4))
    measure_common(default, photos, report)
    measure_gain(default, photos, report)
    measure_half(default, photos, report)


def run(work: Path, report: Report) -> None:
    if not os.environ.get("NDPIPE_TEST_DATA"):
        print("  skipped: NDPIPE_TEST_DATA is not set")
        return
    data = Path(os.environ["NDPIPE_TEST_DATA"]).resolve()
    for name, model in ("default", MODEL), ("resnet", RESNET):
        ndpipe(work / name, "label", str(data / "everyday"), "--model", model)
    measure(work / "default", work / "resnet", read_photos(data), report)
