# SPDX-License-Identifier: MIT
"""Search in everyday words beside transformers' plain cosine, and how soon a query is answered."""

import csv
import json
import os
import shutil
import statistics
from collections import defaultdict
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image
from sklearn.metrics import average_precision_score

from .common import Report, ndpipe, require
from .web import Server, serve

MODEL = "google/siglip2-base-patch16-224"
FEWEST_PHOTOS = 5  # of a class that counts
BATCH = 16

# No caption or label of the measured photos names one of these.
ABSENT = (
    "penguin, volcano, violin, submarine, harp, peacock, waterfall, kangaroo, pyramid, "
    "fireworks, octopus, tractor, saxophone, hot air balloon, dolphin, sushi, butterfly, windmill, "
    "receipt, tiger, sewing machine, northern lights, igloo, crocodile, microscope, pumpkin, "
    "roller coaster, owl, astronaut, coral reef"
)

Scores = NDArray[np.float64]  # a row for each text, and a column for each photo


def read_rows(path: Path, photos: list[Path]) -> list[tuple[int, dict[str, str]]]:
    """The rows that are about one of `photos`, each with its index."""
    indices = {photo.name: index for index, photo in enumerate(photos)}
    with path.open(newline="") as file:
        rows = [(indices.get(Path(row["path"]).name), row) for row in csv.DictReader(file)]
    return [(index, row) for index, row in rows if index is not None]


class Reference:
    def __init__(self, photos: list[Path]) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.model = transformers.AutoModel.from_pretrained(MODEL).eval()
        self.processor = transformers.AutoProcessor.from_pretrained(MODEL)
        features = []
        for first in range(0, len(photos), BATCH):
            images = [Image.open(photo).convert("RGB") for photo in photos[first : first + BATCH]]
            inputs = self.processor(images=images, return_tensors="pt")
            features.append(self.model.vision_model(**inputs).pooler_output)
        self.photos = torch.nn.functional.normalize(torch.cat(features))

    def scores(self, texts: list[str]) -> Scores:
        ids = self.processor(
            text=[text.lower() for text in texts],
            padding="max_length",
            max_length=64,
            return_tensors="pt",
        ).input_ids
        features = [self.model.text_model(part).pooler_output for part in ids.split(BATCH)]
        cosines = torch.nn.functional.normalize(torch.cat(features)) @ self.photos.T
        return np.asarray(cosines, np.float64)


def search(server: Server, photos: list[Path], texts: list[str], **options: int) -> Scores:
    """A photo that is not found scores 0."""
    indices = {photo.name: index for index, photo in enumerate(photos)}
    scores = np.zeros((len(texts), len(photos)))
    for row, text in zip(scores, texts, strict=True):
        status, reply = server.call("search?" + urlencode({"label": text, "limit": 500} | options))
        require(status == 200 and not json.loads(reply)["more"], reply[:200])
        for photo in json.loads(reply)["photos"]:
            row[indices[Path(photo["path"]).name]] = photo["match"]
    return scores


def mean_precision(truth: NDArray[np.bool_], scores: Scores) -> float:
    return 100 * float(average_precision_score(truth.T, scores.T))


def mean_f1(truth: NDArray[np.bool_], found: NDArray[np.bool_]) -> float:
    return 100 * float(np.mean(2 * (truth & found).sum(1) / (truth.sum(1) + found.sum(1))))


def share_first(scores: Scores, own: list[int]) -> float:
    """A tie does not count."""
    as_good = scores >= scores[np.arange(len(own)), own][:, None]
    return 100 * float(np.mean(as_good.sum(1) == 1))


def measure_words(
    data: Path, photos: list[Path], server: Server, reference: Reference, report: Report
) -> None:
    shown: dict[str, set[int]] = defaultdict(set)
    for index, row in read_rows(data / "everyday-labels.csv", photos):
        shown[row["label"]].add(index)
    words = [word for word in shown if word != "person" and len(shown[word]) >= FEWEST_PHOTOS]
    truth = np.array([[index in shown[word] for index in range(len(photos))] for word in words])
    cosines = reference.scores(words)

    theirs = mean_precision(truth, cosines)
    report.figure(f"mAP over {len(words)} words, the reference", theirs, "%")
    ours = mean_precision(truth, search(server, photos, words, min_score=0))
    report.at_least("mAP", ours, "%", round(theirs + 5, 2))
    theirs = max(mean_f1(truth, cosines >= cut) for cut in np.unique(cosines[truth]))
    report.figure("F1 at its best cut-off, the reference", theirs, "%")
    ours = mean_f1(truth, search(server, photos, words) > 0)
    report.at_least("F1 at the default cut-off", ours, "%", round(theirs + 3, 2))

    absent = ABSENT.split(", ")
    found = (search(server, photos, absent) > 0).sum(1)
    report.at_least(f"of {len(absent)} absent things, find 2 or fewer", sum(found <= 2), "", 25)
    for word, count in zip(absent, found, strict=True):
        if count > 2:
            report.figure(f"  {word}", count, "photos")


def measure_captions(
    data: Path, photos: list[Path], server: Server, reference: Reference, report: Report
) -> None:
    rows = read_rows(data / "everyday-captions.csv", photos)
    sets = {"English": {index: row["caption"].strip() for index, row in reversed(rows)}}
    if (data / "everyday-translations.csv").exists():
        for index, row in read_rows(data / "everyday-translations.csv", photos):
            sets.setdefault(row["language"], {})[index] = row["caption"]
    for language, captions in sets.items():
        own, texts = list(captions), list(captions.values())
        name = f"own photo first, {len(own)} captions in {language}"
        theirs = share_first(reference.scores(texts), own)
        ours = share_first(search(server, photos, texts, min_score=0), own)
        report.figure(f"{name}, the reference", theirs, "%")
        if language == "English":
            report.at_least(name, ours, "%", round(theirs - 2, 2))
        else:
            report.figure(name, ours, "%")


def query_seconds(state: Path, place: str) -> float:
    texts = [f"a {colour} bicycle {place}" for colour in ("red", "blue", "green", "pink", "black")]
    return statistics.median(ndpipe(state, "search", text).seconds for text in texts)


def run(work: Path, report: Report) -> None:
    if not os.environ.get("NDPIPE_TEST_DATA"):
        print("  skipped: NDPIPE_TEST_DATA is not set")
        return
    data, library, state = Path(os.environ["NDPIPE_TEST_DATA"]), work / "photos", work / "state"
    library.mkdir()
    # The constants in agent/head/words.c were chosen on the photos whose numbers are even.
    photos = [Path(shutil.copy(p, library)) for p in sorted(data.glob("everyday/*[13579].jpg"))]
    labelling = ndpipe(state, "label", str(library), "--model", MODEL)
    require(labelling.stats["computed"] == len(photos), labelling.stats)
    report.figure(f"labelling {len(photos)} photos", len(photos) / labelling.seconds, "photos/s")
    report.at_most("its peak memory", labelling.peak_megabytes, "MB", 900)
    report.at_most("a new query, with no agent", query_seconds(state, "by a wall"), "s", 2)

    with serve(state, library, "--model", MODEL) as server, torch.inference_mode():
        report.figure("an agent's first query", ndpipe(state, "search", "a wet cat").seconds, "s")
        report.at_most(
            "a new query, with an agent", 1000 * query_seconds(state, "at night"), "ms", 200
        )
        reference = Reference(photos)
        measure_words(data, photos, server, reference, report)
        measure_captions(data, photos, server, reference, report)
