"""The routes that supply photos for training, and those that show compact copies."""

import io
import json

from PIL import Image
from support.copies import design_and_build, read_copies, write_grainy
from support.pictures import write, write_library
from support.web import serving


def batch(web, ids, **query):
    body = web.get("batch", ids=",".join(map(str, ids)), **query).body
    end = 8 + int.from_bytes(body[:8], "little")
    return json.loads(body[8:end]), body[end:]


def test_examples_come_in_pages_with_their_positive_labels(web):
    photos = [x for x in web.photos(limit=100) if "/red/" in x["path"]]
    web.teach("red", photos[:5], head="supply")
    web.teach("blue", photos[3:], head="supply", negative=True)
    rows, cursor = [], 0
    while cursor is not None:
        page = web.get("examples", head="supply", limit=3, cursor=cursor).json()
        rows, cursor = rows + page["examples"], page["next"]
    assert sorted(row["labels"] for row in rows) == [[]] * 3 + [["red"]] * 5
    assert len(web.get("examples").json()["examples"]) == 26


def test_wrong_batches_are_refused(web):
    for query in (
        {},
        {"ids": "1,,2"},
        {"ids": ",".join("1" * 257)},
        {"ids": 1, "form": "code"},
        {"ids": 1, "form": "activations"},
        {"ids": 1, "after": "stem"},
        {"ids": 1, "form": "activations", "after": "head"},
    ):
        web.get("batch", status=400, **query)
    web.get("batch", status=409, ids=1, key="0a" * 32)
    web.get("batch", status=401, ids=1, headers={"Authorization": None})


def test_cached_activations_cost_no_work_and_no_write(web):
    ids = [row["id"] for row in web.get("examples").json()["examples"][:3]]
    query = {"form": "activations", "after": "stem"}
    fresh, values = batch(web, [*ids, ids[0], 9999], afresh=1, **query)
    assert ["error" in item for item in fresh["items"]] == [False] * 4 + [True]
    assert batch(web, ids, **query)[0]["computed"] == 3
    cursor = web.get("status").json()["cursor"]
    header, cached = batch(web, [*ids, ids[0]], **query)
    assert (header["computed"], cached) == (0, values)
    assert web.get("status").json()["cursor"] == cursor


def test_only_the_libraries_are_supplied_and_replies_are_bounded(ndpipe, library, tmp_path):
    for path in library.iterdir():
        write(path, path.read_bytes() + bytes(6 << 20))
    private = write_library(tmp_path / "private", 1, first=9)[0]
    outside = ndpipe("label", private).rows[0]["id"]
    design_and_build(ndpipe, private)
    with serving(ndpipe, library) as web:
        ids = [row["id"] for row in web.get("examples").json()["examples"]]
        assert len(ids) == 6
        assert len(batch(web, ids)[0]["items"]) == 3
        for query in ({}, {"form": "pixels"}, {"form": "activations", "after": "global_pool"}):
            header, data = batch(web, [outside], **query)
            assert ("no photo" in header["items"][0]["error"], data) == (True, b"")
        web.get(f"photos/{outside}/copy", status=404)


def test_copies_double_as_thumbnails(ndpipe, tmp_path):
    (path,) = write_grainy(tmp_path / "photos", 1)
    with serving(ndpipe, path.parent, flavour="asan") as web:
        assert "no compact copy" in web.get("photos/1/copy", status=404).json()["error"]
        before = [web.get("photos/1/thumbnail", size=size).body for size in (32, 64)]
        design_and_build(ndpipe, path.parent, "--bytes", "2K")
        copy = web.get("photos/1/copy")
        assert copy.headers["Content-Type"] == "image/jpeg"
        assert copy.body == read_copies(ndpipe.state)[str(path)]
        assert 32 <= Image.open(io.BytesIO(copy.body)).width < 64
        after = [web.get("photos/1/thumbnail", size=size).body for size in (32, 64)]
        assert [old == new for old, new in zip(before, after, strict=True)] == [False, True]
        assert Image.open(io.BytesIO(after[0])).size == (32, 24)
