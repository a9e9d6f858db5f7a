"""A photo has the same features, bit for bit, whichever part of NDPipe computes them."""

import shutil

import numpy as np
import pytest
from support.pictures import encode, exif, grainy, picture, write
from support.programs import Ndpipe
from support.web import serving


@pytest.fixture
def photos(tmp_path):
    contents = {
        "small.jpg": encode(picture(1)),
        "large.jpg": encode(grainy(2, (1200, 900)), quality=90),
        "turned.jpg": encode(picture(3, (300, 200)), exif=exif(6)),
        "progressive.jpg": encode(picture(4, (200, 300)), progressive=True),
        "helper.png": encode(picture(5, (90, 70)), "PNG"),
    }
    return [write(tmp_path / "photos" / name, content) for name, content in contents.items()]


def bits(features):
    return {path: values.tobytes() for path, values in features.items()}


def test_the_agent_computes_what_the_command_does(ndpipe, photos, tmp_path):
    rows = ndpipe("label", *photos).by_name
    features = ndpipe.features()
    assert len({*bits(features).values()}) == len(photos)

    singly = Ndpipe(tmp_path / "singly", ndpipe.model)
    for photo in photos:
        singly("label", photo, "--threads", 1)
    assert bits(singly.features()) == bits(features)

    watched = Ndpipe(tmp_path / "watched", ndpipe.model)
    with serving(watched, tmp_path / "photos") as web:
        web.agent.expect(*rows)
        assert bits(watched.features()) == bits(features)
        for photo in photos:
            uploaded = web.post("label", photo.read_bytes()).json()
            assert uploaded["labels"] == rows[photo.name]["labels"]
        for example in web.get("examples").json()["examples"]:
            query = {"form": "activations", "after": "global_pool", "afresh": 1}
            body = web.get("batch", ids=example["id"], **query).body
            values = body[8 + int.from_bytes(body[:8], "little") :]
            assert values == np.float16(features[example["path"]]).tobytes()


def test_a_new_file_is_as_like_the_others_as_once_it_is_labelled(ndpipe, photos, library, tmp_path):
    def matches(path):
        rows = ndpipe("search", "--like", path).rows
        return {row["path"]: row["match"] for row in rows if row["path"] in others}

    others = ndpipe("label", *library.glob("0*.jpg")).paths
    for photo in photos:
        new = shutil.copy(photo, tmp_path)
        before = matches(new)
        ndpipe("label", new)
        assert len(before) == len(others) and matches(new) == before
