"""The fields that each command prints with --cluster, and that each HTTP route replies with."""

import base64
import json
from collections import defaultdict

import pytest
from support.agents import wait_for
from support.clusters import UNWATCHED, Cluster
from support.copies import design_and_build, write_grainy
from support.golden import COLOURS, FORMS, assert_golden, command_of, describe, fields, write_sure
from support.hub import Hub
from support.pictures import encode, picture, write, write_photo, write_tints
from support.web import NO_TOKEN, Client, serving

# Each runs once in each format, on one cluster. {n} counts those three runs.
STEPS = """status
    search goldfish
    search --like a/photos/blue/0.jpg
    search --like a/photos/blue/0.jpg --host b
    teach --folders a/photos
    teach --folders b/photos
    teach red b/photos/red/0.jpg
    plan
    plan --split layer1
    train --force --method features
    train --force --method statistics
    train --force --method gradients
    train --force --method central
    status
    search red
    labels list
    eval a/photos
    eval a/photos --rows
    suggest --wrong
    relabel
    relabel --method central
    model history
    model rollback {n}
    model export head.safetensors
    model pull owner/tiny
    model list
    export --labels
    export --labels --since 0
    export --features features.npy
    export --taught
    train --force --split layer1 --steps 2 --method features
    train --force --split layer1 --steps 2 --method gradients
    train --force --split stem --steps 2 --method pipeline --stages 2
    forget b/photos/red/{n}.jpg --dry-run
    forget b/photos/red/{n}.jpg
    teach cat{n} a/photos/blue/0.jpg --head trial --kind tags
    labels rename cat{n} kitten{n} --head trial
    labels merge kitten{n} pet{n} --head trial
    labels remove pet{n} --head trial
    teach --undo
    teach --history --limit 3
    teach --history a/photos/blue/0.jpg
    model remove --head trial
    model use --fit pad""".splitlines()
MEASURED = ("plan",)


def fill(cluster):
    a, b = cluster.populate(2)
    write_tints(a.library, COLOURS[:2], 12)
    write_tints(b.library, COLOURS[2:], 12, first=100)
    write_photo(a.library / "untaught.jpg")
    write(b.library / "empty.jpg", b"")
    for host in cluster.hosts.values():
        host.ndpipe("model", "use", cluster.model)
        host.ndpipe("label", host.library, code=None)


def catch_up(cluster):
    """Wait until every member reports the version that serves, and is idle."""
    rows = cluster.ndpipe("model", "history").rows
    serving_versions = {row["head"]: row["version"] for row in rows if row["serving"]}

    def has_caught_up(node):
        versions = {name: head["version"] for name, head in node["heads"].items()}
        return versions == serving_versions

    wait_for(lambda: all(map(has_caught_up, cluster.nodes().values())))


@pytest.fixture(scope="module")
def described(tmp_path_factory):
    folder, texts = tmp_path_factory.mktemp("cluster"), defaultdict(list)
    model = write_sure(folder / "model")
    hub = Hub(model, folder / "cache")
    with Cluster(folder, model, (*UNWATCHED, "--no-scan"), lease=10) as cluster:
        fill(cluster)
        cluster.start(model=False, env=hub.env)
        for step in STEPS:
            if command_of(step) in ("status", "search", "eval", "export", "labels-list"):
                catch_up(cluster)
            text = f"$ ndpipe {step.strip()} --cluster DIR\n"
            for n, form in enumerate(FORMS, 1):
                words = step.format(n=n).split()
                result = cluster.ndpipe(*words, "--format", form, code=None, cwd=folder)
                text += describe(form, result, command_of(step) in MEASURED)
            texts[command_of(step)].append(text)
    hub.close()
    return texts


@pytest.mark.parametrize("command", dict.fromkeys(map(command_of, STEPS)))
def test_output(command, described):
    assert_golden(f"cluster/{command}.txt", "\n".join(described[command]))


def describe_reply(reply):
    kind = reply.headers["Content-Type"]
    text = f"{reply.status} {kind}\n"
    if kind == "application/json":
        text += fields([reply.json()])
    elif kind == "application/octet-stream":
        end = 8 + int.from_bytes(reply.body[:8], "little")
        text += fields([json.loads(reply.body[8:end])])
    elif kind.startswith("text/plain"):
        lines = reply.body.decode().splitlines()
        text += "".join(f"  {line}\n" for line in lines if line.startswith("# TYPE"))
    return text


def describe_routes(web, before_reading=lambda: None):
    photos = sorted(web.photos(limit=100), key=lambda photo: photo["path"])
    by_colour = {c: [photo for photo in photos if f"/{c}/" in photo["path"]] for c in COLOURS}
    first = by_colour["blue"][0]
    host = {"host": first["host"]} if "host" in first else {}
    image = f"data:image/jpeg;base64,{base64.b64encode(encode(picture())).decode()}"
    texts = []

    def note(method, path, body=None, **query):
        where = path.replace("{id}", str(first["id"]))
        reply = web.request(method, where, body, status=None, **query)
        texts.append(f"{' '.join([method, path, *query])}\n{describe_reply(reply)}")

    for colour in COLOURS:
        web.teach(colour, by_colour[colour][1:], kind="classes")
    note("POST", "teach", {"label": "blue", "photos": [first, {"id": 9999} | host]})
    note("POST", "train", {"method": "features"})
    before_reading()
    note("POST", "label", encode(picture()))
    note("POST", "vision/labels", {"id": "a", "images": [image]})
    for path in ("search", "suggest", "labels", "versions", "status", "model", "model/tensors"):
        note("GET", path)
    note("GET", "suggest", wrong=1)
    note("GET", "search", label="blue")
    note("GET", "search", like=first["id"], **host)
    for path in ("photos/{id}", "photos/{id}/thumbnail", "photos/{id}/copy"):
        note("GET", path, **host)
    note("GET", "examples", head="custom")
    note("GET", "batch", ids=f"{first['id']},9999")
    note("GET", "batch", ids=first["id"], form="activations", after="stem")
    for path in ("openapi.yaml", "/metrics", "/healthz", "/", "/sign-in", "nothing"):
        note("GET", path)
    web.teach("cat", [first], head="trial")
    note("POST", "labels/rename", {"label": "cat", "to": "kitten", "head": "trial"})
    note("POST", "labels/merge", {"labels": ["kitten"], "into": "pet", "head": "trial"})
    note("POST", "labels/remove", {"labels": ["pet"], "head": "trial"})
    note("POST", "teach/undo", {})
    note("GET", "teach/history")
    note("POST", "model/remove", {"head": "trial"})
    note("GET", "search", limit="x")
    note("GET", "photos/9999", **host)
    note("GET", "status", headers=NO_TOKEN)
    note("POST", "label", b"not a photo")
    return "\n".join(texts)


def test_an_agents_routes(ndpipe, tmp_path):
    write_tints(tmp_path / "photos", COLOURS, 12)
    write_grainy(tmp_path / "photos", 8)
    design_and_build(ndpipe, tmp_path / "photos")
    with serving(ndpipe, tmp_path / "photos") as web:
        assert_golden("http/agent.txt", describe_routes(web))


def test_a_tuners_routes(tmp_path, tiny):
    with Cluster(tmp_path, tiny, (*UNWATCHED, "--no-scan"), lease=10) as cluster:
        fill(cluster)
        tuner = cluster.start("--http", "0")["tuner"]
        web = Client(tuner.log, tuner.ndpipe.state / "http-token")
        wait_for(lambda: web.get("status").json()["photos"] == 37)
        assert_golden("http/tuner.txt", describe_routes(web, lambda: catch_up(cluster)))
