"""What is excluded, or outside the libraries, stays out of all that an agent shows."""

import http.client
import json
import os
import re
import signal
import sqlite3
import subprocess
import time
import unicodedata
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from support.agents import Agent, children, wait_for
from support.clusters import Cluster
from support.pictures import write, write_photo, write_tints
from support.programs import BUILD
from support.web import Client, serving


def names(rows, folder):
    return sorted(os.path.relpath(row["path"], folder) for row in rows)


def test_no_route_shows_what_is_excluded_or_outside(ndpipe, tmp_path):
    library, outside = tmp_path / "photos", tmp_path / "outside"
    write_tints(library, ("red", "blue"), 4)
    write_tints(library / "private", ("lime",), 4, first=10)
    write_tints(outside, ("yellow",), 4, first=20)
    write_photo(library / "red/secret.jpg", 30)
    write_photo(library / "@eaDir/small.jpg", 31)
    write(library / "private/twin.jpg", (library / "red/0.jpg").read_bytes())
    rows = ndpipe("label", library, outside, "--include", "@eaDir").rows
    for label, folder in (("lime", library / "private/lime"), ("yellow", outside / "yellow")):
        ndpipe("teach", label, *sorted(folder.iterdir())[:3])
    ndpipe("teach", "red", *[library / f"red/{n}.jpg" for n in range(3)])
    taught = ndpipe("export", "--taught").rows
    shown = [f"{colour}/{n}.jpg" for colour in ("blue", "red") for n in range(4)]
    hidden = [row for row in rows if os.path.relpath(row["path"], library) not in shown]
    assert len(hidden) == 11

    with serving(ndpipe, library, "--exclude", "private", "--exclude", "secret.*") as web:
        late = ndpipe("label", write_photo(outside / "late.jpg", 32)).rows
        assert names(web.photos(), library) == shown
        assert names(web.photos(like=web.photos()[0]["id"], min_score=0), library) == shown
        assert web.photos(label="lime") == web.photos(label="yellow") == []
        assert names(web.photos("suggest", limit=5), library) == [*shown[:4], "red/3.jpg"]
        page = web.get("examples", limit=8).json()
        assert names(page["examples"], library) == shown
        for number in (row["id"] for row in hidden + late):
            for route in ("", "/thumbnail", "/copy"):
                web.get(f"photos/{number}{route}", status=404)
            web.get("search", like=number, status=404)
            body = web.get("batch", ids=number).body
            header = json.loads(body[8:])  # nothing follows it
            assert "no photo" in header["items"][0]["error"]
            assert web.teach("found", [{"id": number}])["taught"] == 0

        # Their labels are kept, and still count.
        assert web.post("train").json()["examples"] == 9
    ndpipe("gc")
    assert ndpipe("export", "--taught").rows == taught
    assert len(ndpipe("export", "--labels").rows) == 20
    with serving(ndpipe, library) as web:
        assert len(web.photos(label="lime")) >= 3
        assert web.agent.status()["computed"] == 0


def test_a_link_does_not_lead_to_an_excluded_photo(ndpipe, library):
    (library / "link.jpg").symlink_to(write_photo(library / "private/a.jpg", 10))
    (library / "annexed.jpg").symlink_to(write_photo(library / ".git/annex/a.jpg", 11))
    rows = ndpipe("label", library).by_name
    with serving(ndpipe, library, "--exclude", "private") as web:
        web.get(f"photos/{rows['link.jpg']['id']}/thumbnail", status=404)
        web.get(f"photos/{rows['annexed.jpg']['id']}/thumbnail")


def test_links_to_what_is_excluded_and_caches_are_not_listed(ndpipe, tmp_path):
    library = tmp_path / "photos"
    for seed, name in enumerate(["a/public.jpg", "cache/deep/a.jpg", "later/a.jpg"]):
        write_photo(library / name, seed)
    (library / "a/link.jpg").symlink_to(write_photo(library / "private/p.jpg", 10))
    (library / "a/out.jpg").symlink_to(write_photo(tmp_path / "outside.jpg", 11))
    (library / "a/folder").symlink_to("../private")
    (library / "a/twin.jpg").symlink_to("public.jpg")
    rows = ndpipe("label", library / "a", library / "cache", library / "later").by_name
    assert "p.jpg" in rows
    ndpipe("teach", "secret", library / "a/link.jpg", library / "cache/deep/a.jpg")
    taught = ndpipe("export", "--taught").rows
    write(library / "cache/CACHEDIR.TAG", b"")
    shown = ["a/public.jpg", "a/twin.jpg"]

    with serving(ndpipe, library, "--exclude", "private", "--rescan", 1) as web:
        assert names(web.photos(), library) == [*shown, "later/a.jpg"]
        web.get(f"photos/{rows['link.jpg']['id']}", status=404)
        marker = write(library / "later/CACHEDIR.TAG", b"")
        wait_for(lambda: names(web.photos(), library) == shown, 20)
        marker.unlink()
        wait_for(lambda: len(web.photos()) == 3, 20)
    assert ndpipe("export", "--taught").rows == taught


def test_a_command_follows_no_link_to_what_is_excluded(ndpipe, tmp_path):
    library = tmp_path / "private/photos"
    public = write_photo(library / "pub/a.jpg", 0)
    write_photo(library / "private/x.jpg", 1)
    write_photo(library / "2019/scans/y.jpg", 2)
    write_photo(library / "2019/z.jpg", 3)
    (library / "private/annexed.jpg").symlink_to(write_photo(library / ".git/b.jpg", 4))
    links = {"folder": "../private", "x.jpg": "../private/x.jpg", "year": "../2019"}
    links |= {"twice.jpg": "../private/annexed.jpg", "annexed.jpg": "../.git/b.jpg"}
    for name, target in (links | {"twin.jpg": public}).items():
        (library / "pub" / name).symlink_to(target)
    options = ["--exclude", "private", "--exclude", "2019/scans"]
    shown = ["pub/a.jpg", "pub/annexed.jpg", "pub/twin.jpg"]

    assert names(ndpipe("label", library, *options).rows, library) == ["2019/z.jpg", *shown]
    rows = ndpipe("label", library / "pub", *options).rows
    assert names(rows, library) == [*shown, "pub/year/z.jpg"]
    (tmp_path / "alias").symlink_to(library)
    rows = ndpipe("label", tmp_path / "alias", "--exclude", "/private", "--exclude", "/2019").rows
    assert names(rows, tmp_path / "alias") == shown
    ndpipe("teach", "--folders", library, *options)
    taught = names(ndpipe("export", "--taught").rows, library)
    assert "2019/z.jpg" in taught and not any("x.jpg" in name for name in taught)


@pytest.fixture
def with_hidden(ndpipe, tmp_path):
    """A library whose catalog also has a photo in a cache, and one behind a link that leads out."""
    library = tmp_path / "photos"
    write_photo(library / "public.jpg", 0)
    write_photo(library / "cache/a.jpg", 1)
    (library / "out.jpg").symlink_to(write_photo(tmp_path / "outside/a.jpg", 2))
    ndpipe("label", library)
    write(library / "cache/CACHEDIR.TAG", b"")
    return library


def test_what_is_hidden_stays_so_while_it_cannot_be_seen(ndpipe, with_hidden, tmp_path):
    library = with_hidden

    def after_a_scan(web):
        scans = web.agent.status()["scans"]
        wait_for(lambda: web.agent.status()["scans"] >= scans + 2)
        return names(web.photos(), library)

    with serving(ndpipe, library, "--rescan", 1) as web:
        (tmp_path / "outside").rename(tmp_path / "unplugged")
        assert after_a_scan(web) == ["public.jpg"]
    library.rename(tmp_path / "away")
    library.mkdir()
    with serving(ndpipe, library, "--rescan", 1, "--no-fanotify") as web:
        assert after_a_scan(web) == ["public.jpg"]
        (tmp_path / "away/cache/CACHEDIR.TAG").unlink()
        (tmp_path / "away").rename(library)
        assert after_a_scan(web) == ["cache/a.jpg", "public.jpg"]


@pytest.mark.long
@pytest.mark.parametrize("listed_before", [False, True])
def test_a_slow_first_listing_shows_nothing_that_is_hidden(listed_before, ndpipe, with_hidden):
    if listed_before:
        with serving(ndpipe, with_hidden):
            pass
    with closing(sqlite3.connect(ndpipe.state / "catalog.db")) as database:
        database.execute("BEGIN IMMEDIATE")  # the worker waits for this before it lists
        agent = Agent(ndpipe, with_hidden, "--http", "0", "--no-auto-train")
        wait_for(lambda: children(agent.process.pid))
        agent.process.send_signal(signal.SIGSTOP)
    try:
        time.sleep(35)
        port = re.findall(r"API are at \S+:(\d+)/", agent.log.read_text())[-1]
        token = (ndpipe.state / "http-token").read_text().strip()
        with closing(http.client.HTTPConnection("127.0.0.1", int(port))) as connection:
            connection.request("GET", "/api/v1/search", None, {"Authorization": f"Bearer {token}"})
            reply = connection.getresponse()
            body = reply.read().decode()
        assert (reply.status, "public.jpg" in body) == (
            (200, True) if listed_before else (503, False)
        )
        assert "out.jpg" not in body and "cache/" not in body
    finally:
        agent.process.send_signal(signal.SIGCONT)
        with agent:
            web = Client(agent.log, ndpipe.state / "http-token", None)
            assert names(web.photos(), with_hidden) == ["public.jpg"]


@pytest.fixture
def refitted(ndpipe, tmp_path):
    """Four taught classes, none of which has features since the model changed."""
    library = tmp_path / "photos"
    write_tints(library, ("red", "blue", "lime"), 6)
    write_tints(tmp_path / "outside", ("yellow",), 6, first=20)
    ndpipe("teach", "--folders", library, "--model", ndpipe.model)
    ndpipe("teach", "yellow", *(tmp_path / "outside/yellow").iterdir())
    ndpipe("train")
    ndpipe("model", "use", ndpipe.model, "--fit", "pad")
    return library


@contextmanager
def serving_and_training(ndpipe, library, *options):
    with Agent(ndpipe, library, "--http", "0", *options, model=False) as agent:
        web = Client(agent.log, ndpipe.state / "http-token", None)
        web.agent = agent
        wait_for(lambda: web.get("/healthz", status=None).status == 200)
        yield web


def test_training_does_not_wait_for_what_the_agent_will_not_read(ndpipe, refitted):
    with serving_and_training(ndpipe, refitted, "--exclude", "lime") as web:
        wait_for(lambda: "published version 2" in web.agent.log.read_text(), 20)
        wait_for(lambda: "waiting" not in web.agent.status())
        assert web.post("train").json()["examples"] == 12
    assert len(ndpipe("export", "--taught").rows) == 24


def test_the_status_says_what_training_waits_for(ndpipe, refitted):
    def waits_for(count):
        wait_for(lambda: f"'custom': {count} taught" in web.agent.status().get("waiting", ""), 20)

    with serving_and_training(ndpipe, refitted, "--no-scan") as web:
        waits_for(18)
        assert "have no features" in web.post("train", status=409).json()["error"]
        ndpipe("label", refitted / "red")
        waits_for(12)
        ndpipe("label", refitted)
        wait_for(lambda: "waiting" not in web.agent.status(), 20)


def test_a_store_leaves_them_out_and_tells_its_followers(tmp_path, tiny):
    with Cluster(tmp_path, tiny) as cluster:
        store = cluster.add("a")
        public = write_photo(store.library / "public.jpg", 1)
        private = write_photo(store.library / "private/a.jpg", 2)
        number = store.ndpipe("label", store.library).by_name["a.jpg"]["id"]
        store.ndpipe("teach", "secret", private)

        def changes(cursor):
            return cluster.ndpipe("export", "--labels", "--since", cursor)

        cluster.start()
        cursor = cluster.ndpipe("export", "--labels").stats["cursor"]
        store.stop()
        store.ndpipe("label", write_photo(tmp_path / "outside.jpg", 3))
        cluster.start("--exclude", "private")
        assert cluster.ndpipe("export", "--labels").paths == [str(public)]
        assert cluster.ndpipe("search", "secret").rows == []
        assert cluster.ndpipe("search", "--like", public, "--min-score", 0).paths == [str(public)]
        assert cluster.ndpipe("export", "--taught").paths == [str(private)]
        wait_for(lambda: {"deleted": True, "id": number, "host": "a"} in changes(cursor).rows)
        last = changes(cursor)
        assert "private" not in last.out and "outside" not in last.out

        store.stop()
        cluster.start()
        wait_for(lambda: str(private) in changes(last.stats["cursor"]).out)


FOLDERS = ["private", "scans", "Trip [2019]", "Paris, 2019", "Paris", "2019/private", "Old Work"]
FOLDERS += [unicodedata.normalize("NFD", "Privé")]
PRIVATE = ["private", "2019/private"]


@pytest.fixture(scope="module")
def albums(tmp_path_factory):
    folder = tmp_path_factory.mktemp("albums") / "photos [all]"
    for seed, name in enumerate(FOLDERS):
        write_photo(folder / name / "a.jpg", seed)
    folder.with_name("link").symlink_to(folder)
    return folder


@pytest.mark.parametrize(
    ("pattern", "meant"),
    [
        ("private, scans", [*PRIVATE, "scans"]),
        ("private;scans", [*PRIVATE, "scans"]),
        ("private|scans", [*PRIVATE, "scans"]),
        ("private:scans", [*PRIVATE, "scans"]),
        ("private/.", PRIVATE),
        ("./2019/./private/", ["2019/private"]),
        ("Old%20Work", ["Old Work"]),
        ("file://ABOVE/photos%20%5Ball%5D/private", ["private"]),
        ("[[:digit:]]*", ["2019/private"]),
        ("(private|scans)", [*PRIVATE, "scans"]),
        ("private scans", [*PRIVATE, "scans"]),
        ('["private", "scans"]', [*PRIVATE, "scans"]),
        ("{private,scans}", [*PRIVATE, "scans"]),
        ("\u201cprivate\u201d", PRIVATE),
        ("\u2018Old Work\u2019", ["Old Work"]),
        ("private\u00a0", PRIVATE),
        ("/private", ["private"]),
        ("/private/, /scans/", ["private", "scans"]),
        ("2019\\private", ["2019/private"]),
        ("~/2019//private", ["2019/private"]),
        ("ABOVE/link/private", ["private"]),
        ("Trip [2019]", ["Trip [2019]"]),
        ("PRIVÉ", FOLDERS[-1:]),
        ("Paris, 2019", ["Paris, 2019"]),
        ("Paris\\, 2019", ["Paris, 2019"]),
    ],
)
def test_an_exclusion_is_taken_as_meant(pattern, meant, ndpipe, albums):
    result = ndpipe("label", albums, "--exclude", pattern.replace("ABOVE", str(albums.parent)))
    found = {os.path.relpath(Path(path).parent, albums) for path in result.paths}
    assert found == set(FOLDERS) - set(meant)
    assert "matches no" not in result.err


def test_an_exclusion_that_is_unclear_is_refused_and_one_without_a_match_named(ndpipe, albums):
    refusal = "cannot tell whether the exclusion 'Rome, 2019' is a list"
    assert refusal in ndpipe("label", albums, "--exclude", "Rome, 2019", code=2).err
    command = [BUILD / "bin/ndpiped", "--no-module", "--no-http", "--state", ndpipe.state]
    command += ["--library", albums, "--exclude", "Rome, 2019"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, refusal in done.stderr) == (2, True)
    assert not ndpipe.state.exists()
    for pattern in ("private tmp", "private *.png"):
        assert "cannot tell" in ndpipe("label", albums, "--exclude", pattern, code=2).err


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("scnas", "scans"),
        ("/Privates", "private"),
        ("2019/privat", "2019/private"),
        ("prive", FOLDERS[-1]),
        ("OldWork", "Old Work"),
        ("tmp, scan", "scans"),
    ],
)
def test_a_misspelled_exclusion_is_refused(pattern, name, ndpipe, albums):
    error = ndpipe("label", albums, "--exclude", pattern, code=2).err
    assert f"{albums / name} is spelled almost the same" in error and "to insist" in error


@pytest.mark.parametrize(
    ("pattern", "complaint"),
    [
        *((text, "regular expression") for text in (".*private.*", "^private$", r".*\.jpg$")),
        *((text, "regular expression") for text in ("private/.*", "tmp, .*(private|scans)")),
        *((text, "another machine") for text in ("smb://nas/private", r"\\nas\private", r"P:\x")),
        ("$HOME/photos/private", "variable"),
        ("private.*", "spelled almost the same"),
    ],
)
def test_an_exclusion_that_is_no_shell_pattern_is_refused(pattern, complaint, ndpipe, albums):
    assert complaint in ndpipe("label", albums, "--exclude", pattern, code=2).err


def test_an_exclusion_for_what_does_not_exist_yet_is_kept(ndpipe, albums):
    patterns = [
        "*.png",
        "tmp",
        "priva[t]",
        "Copy of *.jpg",
        "scan",
        ".*",
        ".*.swp",
        "[.]*rc",
        "secret.*",
    ]
    options = [word for pattern in [*patterns, "scans"] for word in ("--exclude", pattern)]
    result = ndpipe("label", albums, *options)
    assert len(result.paths) == len(FOLDERS) - 1
    for pattern in patterns:
        assert f"the exclusion '{pattern}' matches no file or folder" in result.err


def test_the_agent_takes_exclusions_as_meant_for_folders_yet_to_come(ndpipe, library, tmp_path):
    text = 'exclude = "private", "scans"\nexclude = \u201cwork\u201d\nexclude = /old\n'
    text += "exclude = letters bills\n"
    config = write(tmp_path / "ndpiped.conf", text.encode())
    with Agent(ndpipe, library, "--config", config, "--rescan", 1) as agent:
        for seed, name in enumerate(
            ["private", "scans", "work", "old", "letters", "bills", "x/old"]
        ):
            write_photo(library / name / "a.jpg", 10 + seed)
        wait_for(lambda: "x/old/a.jpg" in agent.rows())
        assert [name for name in agent.rows() if "/" in name] == ["x/old/a.jpg"]
