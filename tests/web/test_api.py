"""The routes, beside the commands that do the same."""

import base64
import hashlib
import io
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from unittest.mock import ANY

import numpy as np
import pytest
import yaml
from PIL import Image, ImageOps
from support.agents import wait_for
from support.models import resnet_tensors, write_model, write_opinionated
from support.pictures import SAMPLES, encode, exif, picture, upright_srgb, write, write_photo
from support.programs import ROOT
from support.web import serving
from support.worlds import World

DESCRIPTION = ROOT / "agent/http/page/openapi.yaml"


def of_colour(web, colour):
    return [photo for photo in web.photos(limit=100) if f"/{colour}/" in photo["path"]]


def data_url(content):
    return "data:image/jpeg;base64," + base64.b64encode(content).decode()


def test_an_upload_gets_the_labels_of_its_file_and_is_not_stored(web, tmp_path):
    before = web.get("status").json()["cursor"]
    for kind in ("JPEG", "PNG"):
        content = encode(picture(5, (900, 700)), kind, exif=exif(6, "2024:04:27 09:30:00"))
        alone = replace(web.agent.ndpipe, state=tmp_path / "state")
        row = alone("label", write(tmp_path / f"a.{kind}", content), "--top", 3).rows[0]
        del row["path"], row["id"]
        assert web.post("label", content, head="base", top=3).json() == row
    assert web.get("status").json()["cursor"] == before


def test_uploads_at_once_each_get_their_own_labels(web):
    contents = [encode(picture(seed)) for seed in range(24)]
    expected = [web.post("label", content).json() for content in contents]
    with ThreadPoolExecutor(24) as pool:
        assert [r.json() for r in pool.map(lambda c: web.post("label", c), contents)] == expected


def test_a_body_may_come_in_chunks(web):
    content = encode(picture(1, (2000, 1500)), quality=98)
    chunks = (content[start : start + 5000] for start in range(0, len(content), 5000))
    assert web.post("label", chunks).json()["sha256"] == hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("POST", "label", b"", 422, "empty"),
        ("POST", "label", b"\xff\xd8\xff nonsense", 422, ""),
        ("POST", "label?head=nobody", encode(picture()), 404, "no head named 'nobody'"),
        ("GET", "label", None, 405, "only POST"),
        ("GET", "nothing", None, 404, "no such route"),
        ("GET", "search?lable=dog", None, 400, "no parameter 'lable'"),
        ("GET", "search?limit=0", None, 400, "from 1 to 1000"),
        ("GET", "search?limit=1&limit=2", None, 400, "twice"),
        ("GET", "search?label=a%00b", None, 400, "NUL"),
        ("GET", "search?label=a&like=1", None, 400, "not both"),
        ("GET", "search?min_score=nan", None, 400, "from -1 to 1"),
        ("GET", "search?like=999", None, 404, "no labelled photo 999"),
        ("GET", "search?label=a&head=nobody", None, 404, "no head named 'nobody'"),
        ("GET", "suggest?head=base", None, 400, "model's own"),
        ("GET", "photos/999", None, 404, "no photo 999"),
        ("GET", "photos/1/thumbnail?host=attic", None, 404, "no store named 'attic'"),
        ("POST", "teach", b"{", 400, "not JSON"),
        ("POST", "teach", b"[" * 50000, 400, "not JSON"),
        ("POST", "teach", {"label": " ", "photos": [{"id": 1}]}, 400, "empty"),
        ("POST", "teach", {"label": "a\nb", "photos": [{"id": 1}]}, 400, "control character"),
        ("POST", "teach", {"label": "a", "photos": [{"path": "/a.jpg"}]}, 400, "'id' is missing"),
        ("POST", "teach", {"label": "a", "photos": [], "not": True}, 400, "no field 'not'"),
        ("POST", "train", {"head": "untaught"}, 409, "untaught"),
        ("POST", "train", {"method": "magic"}, 400, "features|statistics"),
        ("POST", "vision/labels", {"images": ["data:,x"]}, 400, "base64"),
        ("POST", "vision/labels", {"images": ["data:;base64,!"]}, 400, "images[0]: it is not"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_request_is_told_why(web, method, path, body, status, cause):
    reply = web.request(method, path, body, status=status).json()
    assert reply["code"] == status
    assert cause in reply["error"]


def test_photoprisms_request(ndpipe, library, tmp_path):
    tensors = resnet_tensors()
    tensors["fc.weight"] *= 3  # so that some scores are over the threshold, and some under
    ndpipe.model = write_model(tmp_path / "model", tensors)
    crops = [encode(picture(seed, (224, 224))) for seed in (1, 2, 3)]
    request = {"id": "3487da77", "model": "ndpipe", "images": [*map(data_url, crops)]}
    best = {}
    with serving(ndpipe, library, flavour="asan") as web:
        reply = web.post("vision/labels", request, head="base").json()
        for crop in crops:
            for label in web.post("label", crop, head="base").json()["labels"]:
                best[label["name"]] = max(best.get(label["name"], 0), label["score"])
    wanted = sorted(best.items(), key=lambda pair: -pair[1])
    assert (reply["id"], reply["code"], reply["model"]["type"]) == ("3487da77", 200, "labels")
    assert reply["result"]["labels"] == [
        {"name": name, "source": "image", "confidence": score, "categories": ANY}
        for name, score in wanted
        if score >= 0.1
    ]
    assert 0 < len(reply["result"]["labels"]) < len(wanted)


def test_photoprism_gets_categories_and_no_guesses(ndpipe, library, tmp_path):
    def labels(name, scores):
        model = write_opinionated(tmp_path / name, scores)
        with serving(replace(ndpipe, state=model / "state", model=model), library) as web:
            reply = web.post("vision/labels", {"images": [data_url(encode(picture()))]}).json()
        return [(label["name"], label.get("categories")) for label in reply["result"]["labels"]]

    assert labels("unsure", dict.fromkeys(range(111), 0.009)) == []
    assert labels("sure", {162: 0.4, 281: 0.25, 817: 0.15, 134: 0.11, 517: 0.09}) == [
        ("beagle", ["dog", "animal"]),
        ("tabby", ["cat", "animal"]),
        ("sports car", ["car", "vehicle"]),
        ("crane", ["bird", "animal"]),
    ]


def test_the_manuals_vision_yml_keeps_photoprisms_other_models():
    manual = (ROOT / "Documentation/http.md").read_text().partition("\n## PhotoPrism")[2]
    models = yaml.safe_load(manual.partition("```yaml")[2].partition("```")[0])["Models"]
    kept = {model["Type"] for model in models if model.get("Default")}
    assert kept == {"face", "nsfw", "caption"}


def test_no_url_is_fetched(web):
    with socket.create_server(("127.0.0.1", 0)) as bait:
        url = f"http://127.0.0.1:{bait.getsockname()[1]}/a.jpg"
        local = f"file://{web.agent.library}/red/0.jpg"
        for request in ({"images": [url]}, {"url": url}, {"images": [local]}):
            reply = web.post("vision/labels", request | {"id": "a"}, status=400).json()
            assert reply["id"] == "a" and "fetches nothing" in reply["error"]
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()


def test_searches_give_the_commands_rows(web):
    ndpipe, photo = web.agent.ndpipe, of_colour(web, "red")[0]
    name = photo["labels"][0]["name"]
    assert web.photos(label=name, min_score=0) == ndpipe("search", name, "--min-score", 0).rows
    assert web.photos(like=photo["id"]) == ndpipe("search", "--like", photo["path"]).rows
    assert web.photos("suggest", limit=5)[0] == ndpipe("suggest", "--limit", 6).rows[0]
    assert web.get(f"photos/{photo['id']}").json() == photo
    assert name in web.get("search", label=name + "x").json()["hints"]


def test_wrong_labels_are_the_commands(web):
    ndpipe, head = web.agent.ndpipe, ("--head", "doubted")
    reds, blues = ([photo["path"] for photo in of_colour(web, name)] for name in ("red", "blue"))
    assert web.photos("suggest", wrong=1, head="doubted") == []
    ndpipe("teach", "red", *reds[1:], *head)
    ndpipe("teach", "blue", *blues, reds[0], *head)
    rows = ndpipe("suggest", "--wrong", *head).rows
    assert (rows[0]["path"], rows[0]["label"], rows[0]["suggested"]) == (reds[0], "blue", "red")
    page = web.get("suggest", wrong=1, head="doubted", limit=2, offset=1).json()
    assert (page["photos"], page["more"]) == (rows[1:3], True)


def test_pages_add_up_to_the_whole(web):
    rows = [row for row in web.agent.ndpipe("export", "--labels").rows if "labels" in row]
    pages = [web.get("search", limit=10, offset=offset).json() for offset in (0, 10, 20)]
    assert [page["more"] for page in pages] == [True, True, False]
    listed = [photo for page in pages for photo in page["photos"]]
    assert listed == sorted(rows, key=lambda row: -row["id"])


def test_teach_and_train(web):
    colours = {colour: of_colour(web, colour) for colour in ("blue", "lime", "red")}
    for colour, photos in colours.items():
        reply = web.teach(colour, [*photos[:6], {"id": 999}], head="tints")
        assert (reply["taught"], reply["refused"], reply["refusals"][0]["id"]) == (6, 1, 999)
        assert {photo["labels"][-1]["name"] for photo in reply["photos"]} == {colour}
    assert web.teach("red", colours["red"][:2], head="tints")["unchanged"] == 2
    assert web.teach("red", colours["red"][:1], head="tints", remove=True)["removed"] == 1
    changed = colours["red"][7] | {"sha256": "1" * 64}
    assert "has changed" in web.teach("x", [changed], head="tints")["refusals"][0]["error"]

    outcome = web.post("train", {"head": "tints"}).json()
    assert (outcome["version"], outcome["published"], outcome["examples"]) == (1, True, 17)
    history = web.agent.ndpipe("model", "history", "--head", "tints").rows
    assert web.get("versions", head="tints").json()["versions"] == history
    inventory = web.get("labels").json()
    assert inventory["labels"] == web.agent.ndpipe("labels", "list").rows
    for label in inventory["labels"]:
        found = web.photos(
            label=label["name"], head=label["head"], min_score=inventory["min_score"], labels_only=1
        )
        assert len(found) == label["photos"]
    for colour, photos in colours.items():
        upload = web.post("label", Path(photos[7]["path"]).read_bytes(), head="tints").json()
        stored = web.get(f"photos/{photos[7]['id']}").json()["labels"]
        assert upload["labels"][0]["name"] == colour
        assert upload["labels"][0] in stored


def test_a_thumbnail_is_upright_in_srgb_and_bare(ndpipe, tmp_path):
    library = tmp_path / "photos"
    for turn in range(1, 9):
        write(library / f"{turn}.jpg", encode(picture(turn, (1000, 600)), exif=exif(turn)))
    write(library / "clear.png", encode(picture(9, (500, 500)).convert("LA"), "PNG"))
    write(library / "real.jpg", (SAMPLES / "LadyBird.jpg").read_bytes())
    write_photo(library / "small.jpg")
    with serving(ndpipe, library, flavour="asan") as web:
        for photo in web.photos():
            reply = web.get(f"photos/{photo['id']}/thumbnail", size=200, sha256=photo["sha256"])
            ours, theirs = Image.open(io.BytesIO(reply.body)), Image.open(photo["path"])
            theirs = ImageOps.contain(upright_srgb(theirs), (200, 200))
            assert (ours.format, ours.size, dict(ours.getexif())) == ("JPEG", theirs.size, {})
            assert np.abs(np.int16(ours) - np.int16(theirs)).mean() < 4, photo["path"]
            assert "max-age" in reply.headers["Cache-Control"]


def test_thumbnails_of_real_formats(ndpipe, data, tmp_path):
    library = tmp_path / "photos"
    subprocess.run(["cp", "-r", data / "formats", library], check=True)
    with serving(ndpipe, library) as web:
        photos = web.photos(limit=100)
        assert len(photos) > 30
        for photo in photos:
            size = Image.open(io.BytesIO(web.get(f"photos/{photo['id']}/thumbnail").body)).size
            shape = photo["width"] / photo["height"]
            assert size[0] / size[1] == pytest.approx(shape, rel=0.03), photo["path"]


def test_only_photos_in_the_libraries_are_shown(ndpipe, library, tmp_path):
    outside = write_photo(tmp_path / "elsewhere/a.jpg", 50)
    ids = {name: row["id"] for name, row in ndpipe("label", library, outside).by_name.items()}
    with serving(ndpipe, library, "--no-fanotify") as web:
        assert {Path(photo["path"]).name for photo in web.photos()} == set(ids) - {"a.jpg"}
        (library / "0000.jpg").unlink()
        (library / "0000.jpg").symlink_to(outside)
        for name in ("a.jpg", "0000.jpg"):
            web.get(f"photos/{ids[name]}/thumbnail", status=404)
        for path in (f"photos/{outside}/thumbnail", "photos/../../../etc/passwd", "/page/main.js"):
            web.get(path, status=404)


def test_a_large_catalog_is_searched_by_sketches(ndpipe, library, figure):
    world = World(ndpipe)
    features = np.float16(np.concatenate([world.draw(f"kind{n}", 600) for n in range(100)]))
    paths = np.array(world.store(features))
    directions = features / np.linalg.norm(np.float32(features), axis=1, keepdims=True)
    with serving(ndpipe, library, "--library", "/generated") as web:
        found = 0
        for number in range(1, 60000, 6000):
            quick = web.photos(like=number, approximate=1)
            exact = paths[np.argsort(directions @ directions[number - 1])[-50:]]
            assert quick[0]["id"] == number
            found += sum(row["path"] in exact for row in quick)
        figure(f"sketches find {found / 5:.1f}% of the 50 closest among 60,000")
        assert found >= 495
        # No generated photo is close to a real one, so this is where sketches would miss some.
        stray = wait_for(lambda: [p for p in web.photos(limit=1) if str(library) in p["path"]], 90)
        own = ndpipe("search", "--like", stray[0]["path"], "--limit", 500).paths
        assert [row["path"] for row in web.photos(like=stray[0]["id"], limit=500)] == own
        late = write_photo(library / "late.jpg", 77)
        newest = wait_for(lambda: [p for p in web.photos(limit=1) if p["path"] == str(late)], 90)
        assert web.photos(like=newest[0]["id"], approximate=1)[0]["path"] == str(late)


def test_the_description_has_every_route_of_the_api(web):
    served = yaml.safe_load(web.get("openapi.yaml").body)
    table = (ROOT / "agent/http/routes.c").read_text()
    assert served == yaml.safe_load(DESCRIPTION.read_text())
    assert table.count('", API "') == sum(path.startswith("/api") for path in served["paths"])


@pytest.mark.parametrize("examples", [5, pytest.param(200, marks=pytest.mark.long)])
def test_the_routes_conform_to_the_description(ndpipe, library, tmp_path, examples, figure):
    """A request that fits the schema may still be refused, such as one whose bytes are no photo."""
    with serving(ndpipe, library, flavour="asan") as web:
        web.teach("a", web.photos()[:3])
        web.teach("b", web.photos()[3:])
        web.post("train")
        command = [Path(sys.executable).with_name("schemathesis"), "run", DESCRIPTION]
        command += ["--url", web.url, "--header", f"Authorization: Bearer {web.token}"]
        command += ["--checks", "all", "--exclude-checks", "positive_data_acceptance"]
        command += ["--seed", "1", "--max-examples", str(examples), "--no-color"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-8000:]
        figure("schemathesis: " + done.stdout.split("Test cases:")[1].strip().splitlines()[0])
