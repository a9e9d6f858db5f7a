"""Searching in people's words, and by example."""

import csv
import shutil
import subprocess

import numpy as np
import pytest
from support.models import resnet_tensors, write_model, write_opinionated
from support.pictures import encode, picture, write
from support.programs import Ndpipe
from support.worlds import World

PUG, BEAGLE, TABBY, HOTDOG, ROBIN, CAB, FREIGHT_CAR, SEASHORE = (
    254,
    162,
    281,
    934,
    15,
    468,
    565,
    978,
)
CRANE_BIRD, CRANE_MACHINE, GOLDEN_RETRIEVER, DOGSLED, DAISY, GOOSE = 134, 517, 207, 537, 985, 99


@pytest.fixture
def scored(ndpipe, library, tmp_path):
    def label(scores):
        ndpipe.model = write_opinionated(tmp_path / "model", scores)
        ndpipe("label", library / "0000.jpg")
        return lambda *words, **how: [row["match"] for row in ndpipe("search", *words, **how).rows]

    return label


def test_scores_are_summed_over_the_kinds_of_a_thing(scored):
    search = scored({PUG: 0.3, BEAGLE: 0.25, TABBY: 0.4, HOTDOG: 0.05})
    for word, score in {
        "dog": 0.55,
        "DOGS": 0.55,
        "hound": 0.25,
        "animal": 0.95,
        "pug-dog": 0.3,
    }.items():
        assert search(word) == [pytest.approx(score, abs=1e-4)], word
    assert search("dog", "--min-score", 0.6) == []
    assert search("hot dog") == []
    assert search("hot", "dog", "--min-score", 0.01) == [pytest.approx(0.05, abs=1e-4)]


@pytest.mark.parametrize(
    ("word", "found", "not_found"),
    [
        ("dog", GOLDEN_RETRIEVER, HOTDOG),
        ("dog", PUG, DOGSLED),
        ("bird", ROBIN, CRANE_MACHINE),
        ("bird", CRANE_BIRD, PUG),
        ("car", CAB, FREIGHT_CAR),
        ("coast", SEASHORE, CAB),
        ("Golden_Retriever", GOLDEN_RETRIEVER, BEAGLE),
        ("taxi", CAB, FREIGHT_CAR),
        ("geese", GOOSE, ROBIN),
        ("plant", DAISY, PUG),
    ],
)
def test_a_word_means_what_people_mean(word, found, not_found, scored):
    assert scored({found: 0.3, not_found: 0.7})(word) == [pytest.approx(0.3, abs=1e-4)]


def test_dog_means_all_118_breeds_and_nothing_else(ndpipe, library, tmp_path):
    # A photo keeps ten labels, so each model tries ten classes, with scores that are bits.
    found = []
    for start in range(140, 280, 10):
        ndpipe.model = write_opinionated(
            tmp_path / "model", {start + i: 2**i / 1023 for i in range(10)}
        )
        ndpipe("label", library / "0000.jpg")
        bits = sum(
            round(row["match"] * 1023) for row in ndpipe("search", "dog", "--min-score", 0).rows
        )
        found += [start + i for i in range(10) if bits >> i & 1]
    assert found == list(range(151, 269))


@pytest.mark.parametrize(
    ("word", "suggestion"),
    [
        ("dgo", "dog"),
        ("retreiver", "retriever"),
        ("golden", "golden retriever"),
        ("giraffe", "ruminant"),
    ],
)
def test_an_unknown_word_gets_suggestions(word, suggestion, ndpipe, library):
    ndpipe("label", library)
    result = ndpipe("search", word)
    assert result.rows == []
    assert suggestion in result.err.partition("Did you mean:")[2]


def test_without_wordnet_names_still_match(scored, ndpipe, tmp_path):
    search, env = scored({PUG: 1}), {"WNSEARCHDIR": tmp_path}
    assert (search("pug", env=env), search("dog", env=env)) == ([1], [])
    assert "install wordnet-base" in ndpipe("search", "dog", env=env).err


def test_a_models_own_names_match_whole_and_in_any_case(ndpipe, library, tmp_path):
    names = ["Écureuil roux", "Paris, France"]
    ndpipe.model = write_model(tmp_path / "model", resnet_tensors(classes=2), label_names=names)
    ndpipe("label", library)
    for word, count in {"éCUREUIL ROUX": 6, "paris, france": 6, "écureuil": 0, "%": 0}.items():
        assert len(ndpipe("search", word, "--min-score", 0).rows) == count


def test_a_multi_label_model_is_searched_past_the_ten_stored_labels(ndpipe, library, tmp_path):
    tensors, scores = resnet_tensors(classes=20), np.linspace(0.96, 0.01, 20)
    tensors["fc.weight"][:] = 0
    tensors["fc.bias"][:] = np.log(scores / (1 - scores))
    config = {
        "problem_type": "multi_label_classification",
        "label_names": list("abcdefghijklmnopqrst"),
    }
    ndpipe.model = write_model(tmp_path / "model", tensors, **config)
    ndpipe("label", library)
    for label, expected in {"a": [0.96] * 6, "p": [0.21] * 6, "t": []}.items():
        matches = [row["match"] for row in ndpipe("search", label).rows]
        assert matches == pytest.approx(expected, abs=1e-4)
    shutil.rmtree(ndpipe.model)
    assert "only the 10 best labels" in ndpipe("search", "p").err


def test_so_is_a_trained_head(ndpipe):
    world, labels = World(ndpipe), list("abcdefghijkl")
    world.teach({"+".join(labels): 30, "x+y": 30})
    ndpipe("train")
    (photo,) = world.add("+".join(labels), 1)
    ndpipe("relabel")
    assert len(world.scores()[photo]) <= 10
    for label in labels:
        assert photo in ndpipe("search", label, "--head", "custom").paths
    assert photo not in ndpipe("search", "x", "--head", "custom").paths


def test_like_ranks_by_cosine_and_lists_duplicates(ndpipe, library):
    shutil.copy(library / "0002.jpg", library / "copy.jpg")
    ndpipe("label", library)
    features = {path: row / np.linalg.norm(row) for path, row in ndpipe.features().items()}
    rows = ndpipe("search", "--like", library / "0002.jpg").rows
    expected = {path: row @ features[f"{library}/0002.jpg"] for path, row in features.items()}
    assert {row["path"]: row["match"] for row in rows} == pytest.approx(expected, abs=1e-5)
    assert [row["match"] for row in rows] == sorted((row["match"] for row in rows), reverse=True)
    assert ndpipe("search", "--like", library / "0002.jpg", "--limit", 3).rows == rows[:3]


def test_like_takes_a_photo_from_outside_and_stores_nothing(ndpipe, library, tmp_path):
    ndpipe("label", library)
    before = ndpipe.status()
    query = write(tmp_path / "query.png", encode(picture(4, (200, 150)), "PNG"))
    assert ndpipe("search", "--like", query).paths[0] == f"{library}/0004.jpg"
    assert ndpipe.status() == before
    assert "empty file" in ndpipe("search", "--like", write(query, b""), code=1).err


def test_the_default_limit_is_50(ndpipe, library):
    for index in range(60):
        shutil.copy(library / "0000.jpg", library / f"copy{index}.jpg")
    ndpipe("label", library)
    like = ("search", "--like", library / "0000.jpg")
    assert (len(ndpipe(*like).rows), len(ndpipe(*like, "--limit", 0).rows)) == (50, 66)


def kinds_of(word):
    """The synsets below a word's first sense, by WordNet's own links downwards."""
    index = subprocess.run(
        ["grep", f"^{word} n", "/usr/share/wordnet/index.noun"], capture_output=True, text=True
    ).stdout
    pending, found = [next(field for field in index.split() if len(field) == 8)], set()
    with open("/usr/share/wordnet/data.noun") as file:
        while pending:
            found.add(f"n{pending[-1]}")
            file.seek(int(pending.pop()))
            fields = file.readline().partition("|")[0].split()
            pending += [fields[i + 1] for i, field in enumerate(fields) if field == "~"]
    return found


@pytest.mark.heavy
def test_real_photos_are_found_by_everyday_words(data, tmp_path, figure):
    ndpipe = Ndpipe(tmp_path / "state", "timm/resnet18.a1_in1k")
    ndpipe("label", data / "scenes")
    with (data / "scenes.csv").open() as file:
        synsets = {line["file"]: line["wnid"] for line in csv.DictReader(file)}
    for word in ("dog", "bird", "car", "coast"):
        kinds = kinds_of(word)
        wanted = {name for name, synset in synsets.items() if synset in kinds}
        found = list(ndpipe("search", word, "--limit", 0).by_name)
        figure(
            f"search {word}: {len(wanted & set(found))} of {len(wanted)} in {len(found)} results"
        )
        assert len(wanted & set(found)) >= 0.8 * len(wanted)
        assert not wanted or found[0] in wanted
