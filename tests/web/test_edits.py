"""The routes that mend taught labels, beside the commands that do the same."""

import pytest
from support.web import add_token, serving


@pytest.fixture
def web(ndpipe, library):
    with serving(ndpipe, library) as client:
        yield client


def labels_in(ndpipe):
    return sorted(row["label"] for row in ndpipe("export", "--taught").rows)


def test_each_request_is_a_batch_of_its_token(ndpipe, web):
    photos, admin = web.photos(), web.token
    assert web.teach("cat", photos[:2])["batch"] == 1
    assert web.teach("cat", photos[:2])["batch"] is None
    web.token = add_token(ndpipe, "phone", "teach")
    web.teach("dog", photos[2:3])
    for route, body, labels in (
        ("labels/rename", {"label": "cat", "to": " kitten "}, ["dog", "kitten", "kitten"]),
        ("labels/merge", {"labels": ["kitten", "dog"], "into": "pet"}, ["pet"] * 3),
        ("labels/remove", {"labels": ["pet"], "head": "custom"}, []),
        ("teach/undo", {}, ["pet"] * 3),
        ("teach/undo", {"batch": 4}, ["dog", "kitten", "kitten"]),
    ):
        assert web.post(route, body).json()["missing"] == []
        assert labels_in(ndpipe) == labels

    batches = web.get("teach/history").json()["batches"]
    assert batches == ndpipe("teach", "--history").rows
    assert [batch["by"] for batch in batches] == ["token phone"] * 6 + ["token http-token"]
    assert web.get("teach/history", offset=2, limit=3).json()["batches"] == batches[2:5]

    web.post("model/remove", {"head": "custom"}, status=403)
    web.token = admin
    assert web.post("model/remove", {"head": "custom"}).json()["removed"] == 3
    assert ndpipe.status()["heads"] == []


def test_kinds(ndpipe, web):
    photos = web.photos()
    web.teach("cat", photos[:1], head="a")
    web.teach("cat", photos[:1], head="b", kind="classes")
    web.post("teach", {"head": "c", "kind": "classes"})
    web.teach("cat", photos[:1], head="c")
    assert [head["kind"] for head in ndpipe.status()["heads"]] == ["tags", "classes", "classes"]


def test_wrong_requests_change_nothing(ndpipe, web):
    for label in ("cat", "dog"):
        web.teach(label, web.photos()[:1])
    for route, body, status, cause in (
        ("teach", {"kind": "both"}, 400, "tags or classes"),
        ("teach", {"kind": "tags", "label": "cat"}, 400, "'photos' is missing"),
        ("teach/undo", {"batch": 0}, 400, "1 or more"),
        ("teach/undo", {"batch": 9}, 404, "no batch 9"),
        ("labels/rename", {"label": "cat", "to": "dog"}, 409, "already"),
        ("labels/rename", {"label": "cat", "to": "a\x1b"}, 400, "control character"),
        ("labels/merge", {"labels": [], "into": "dog"}, 400, "1 to 1,000"),
        ("labels/remove", {"labels": [7]}, 400, "must be a string"),
        ("labels/remove", {"labels": ["cat", "owl"]}, 404, "no taught label 'owl'"),
        ("model/remove", {}, 400, "'head' is missing"),
        ("model/remove", {"head": "base"}, 400, "model's own"),
    ):
        assert cause in web.post(route, body, status=status).json()["error"]
    web.get("teach/history", head="base", status=400)
    assert labels_in(ndpipe) == ["cat", "dog"]
