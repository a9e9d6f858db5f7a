"""Scoped tokens, and the cookies that they are traded for."""

import hashlib
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from http.cookiejar import CookieJar
from types import SimpleNamespace
from urllib.request import Request

import pytest
import yaml
from support.crashes import MODES, Scenario, fail_each_call
from support.pictures import encode, picture
from support.programs import ROOT
from support.web import NO_TOKEN, ROUTES, add_token, serving, sign_in

DATASET = {"model", "model/tensors", "examples"}
BROWSING = {"search", "suggest", "labels", "versions", "status", "/", "/review.js", "/review.css"}
BROWSING |= {"photos/1", "photos/1/thumbnail", "photos/1/copy"}
MENDING = {"teach/history", "teach/undo", "labels/rename", "labels/merge", "labels/remove"}
EVERYBODY = {"openapi.yaml", "/healthz", "/sign-in", "/sign-out"}
ALLOWED = {
    "metrics": {"/metrics"},
    "label": {"label", "vision/labels"},
    "view": BROWSING | DATASET,
    "teach": {"teach", "train"} | MENDING,
    "originals": DATASET | {"batch"},
}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def cookie_of(web, token=None):
    return NO_TOKEN | {"Cookie": sign_in(web, token).partition(";")[0]}


def allowed_routes(web, token):
    """Each POST has a body that is refused later, so nothing is taught or trained."""
    return {
        path.removeprefix("/api/v1/")
        for method, path in ROUTES
        if web.request(method, path, "[" * (method == "POST"), bearer(token), None).status != 403
    }


@pytest.mark.parametrize("scope", ALLOWED)
def test_a_scope_allows_its_routes_and_no_others(web, scope):
    token = add_token(web.agent.ndpipe, scope, scope)
    assert allowed_routes(web, token) == ALLOWED[scope] | EVERYBODY

    paths = yaml.safe_load(web.get("openapi.yaml", headers=bearer(token)).body)["paths"]
    described = {
        path.removeprefix("/api/v1/").replace("{id}", "1")
        for path, methods in paths.items()
        for operation in methods.values()
        if scope in operation.get("x-scopes", ())
    }
    expected = ALLOWED[scope] | {"openapi.yaml"} | ({"batch"} if scope == "view" else set())
    assert described == expected - {"/", "/review.js", "/review.css"}


def test_scopes_add_up_and_admin_has_them_all(web):
    both = add_token(web.agent.ndpipe, "both", "Metrics, label")
    assert allowed_routes(web, both) == ALLOWED["metrics"] | ALLOWED["label"] | EVERYBODY
    for token in (web.token, add_token(web.agent.ndpipe, "root", "admin")):
        assert allowed_routes(web, token) == EVERYBODY.union(*ALLOWED.values(), {"model/remove"})


def test_only_originals_gets_files_and_only_view_gets_rows(web):
    photo = next(photo for photo in web.photos() if "/red/" in photo["path"])
    with open(photo["path"], "rb") as file:
        content = file.read()
    view, originals, teach = (
        bearer(add_token(web.agent.ndpipe, f"only {scope}", scope))
        for scope in ("view", "originals", "teach")
    )
    assert content in web.get("batch", headers=originals, ids=photo["id"]).body
    web.get("batch", headers=view, ids=photo["id"], form="pixels")
    refusal = web.get("batch", headers=view, ids=photo["id"], form="originals", status=403)
    assert "scope 'originals'" in refusal.json()["error"]

    lesson = {"label": "a", "head": "scopes", "photos": [{"id": photo["id"]}]}
    reply = web.post("teach", lesson, headers=teach).json()
    assert (reply["taught"], reply["photos"]) == (1, [])
    assert web.post("teach", lesson | {"remove": True}).json()["photos"]


@pytest.mark.parametrize(
    ("page", "name", "route"),
    [("monitoring.md", "prometheus", "/metrics"), ("http.md", "photoprism", "label")],
)
def test_the_manual_gives_each_program_the_least(web, page, name, route):
    manual = (ROOT / "Documentation" / page).read_text()
    (scopes,) = set(re.findall(rf"token add {name} --scope ([\w,]+)", manual))
    token = bearer(add_token(web.agent.ndpipe, name, scopes))
    body = encode(picture()) if route == "label" else None
    web.request("POST" if body else "GET", route, body, token)
    for private in ("search", "photos/1/thumbnail", "batch"):
        web.get(private, headers=token, status=403)


def test_only_the_hash_is_stored_and_no_backup_has_it(ndpipe, tmp_path):
    out = ndpipe("token", "add", "Zoë's <phone>", "--scope", "teach", "--scope", "view").out
    assert re.fullmatch(r"[0-9a-f]{64}\n", out)
    token = out.strip()
    for path in ndpipe.state.rglob("*"):
        assert token not in path.name and (path.is_dir() or token.encode() not in path.read_bytes())
    assert os.listdir(ndpipe.state / "tokens") == [hashlib.sha256(token.encode()).hexdigest()]
    assert (ndpipe.state / "tokens").stat().st_mode & 0o777 == 0o700
    (row,) = ndpipe("token", "list").rows
    assert (row["name"], row["scopes"]) == ("Zoë's <phone>", "view,teach")
    ndpipe("backup", tmp_path / "backup")
    assert not (tmp_path / "backup/tokens").exists()


def test_mistakes_are_named_and_add_nothing(ndpipe):
    add_token(ndpipe, "taken", "view")
    for arguments, code, cause in (
        (("add", "a"), 2, "needs --scope"),
        (("add", "a", "--scope", ","), 2, "needs --scope"),
        (("add", "a", "--scope", "view,veiw"), 2, "no scope 'veiw'"),
        (("add", "", "--scope", "view"), 2, "1 to 64 bytes"),
        (("add", "a" * 65, "--scope", "view"), 2, "1 to 64 bytes"),
        (("add", "a\x1b[2J", "--scope", "view"), 2, "control characters"),
        (("add", "taken", "--scope", "admin"), 1, "already"),
        (("remove", "other"), 1, "no token named 'other'"),
    ):
        result = ndpipe("token", *arguments, code=code)
        assert cause in result.err and not result.out
    with open("/dev/full", "w") as full:
        command = ndpipe.command("token", "add", "unseen", "--scope", "view")
        assert subprocess.run(command, stdout=full, stderr=subprocess.DEVNULL).returncode == 1
    assert [(row["name"], row["scopes"]) for row in ndpipe("token", "list").rows] == [
        ("taken", "view")
    ]


def test_no_two_tokens_get_one_name(ndpipe):
    add_token(ndpipe, "first", "view")
    with ThreadPoolExecutor(8) as pool:
        arguments = ("token", "add", "same", "--scope", "view")
        codes = list(pool.map(lambda _: ndpipe(*arguments, code=None).code, range(8)))
    assert len(ndpipe("token", "list").rows) - 1 == codes.count(0) <= 1


def test_a_damaged_file_grants_nothing_and_hides_no_other(web):
    ndpipe = web.agent.ndpipe
    damaged, sound = (add_token(ndpipe, name, "view") for name in ("damaged", "sound"))
    file = ndpipe.state / "tokens" / hashlib.sha256(damaged.encode()).hexdigest()
    for content, cause in ((b"", "damaged"), (b'{"version": 2}', "newer release")):
        file.write_bytes(content)
        assert cause in web.get("status", headers=bearer(damaged), status=500).json()["error"]
        web.get("status", headers=bearer(sound))
        listing = ndpipe("token", "list")
        assert cause in listing.err and "sound" in listing.out
    file.unlink()


@pytest.mark.skipif(os.geteuid(), reason="it needs root")
def test_what_root_adds_belongs_to_the_catalogs_owner(ndpipe):
    ndpipe.state.mkdir(parents=True)
    os.chown(ndpipe.state, 65534, 65534)
    add_token(ndpipe, "a", "view")
    folder = ndpipe.state / "tokens"
    assert [path.stat().st_uid for path in (folder, *folder.iterdir())] == [65534, 65534]


def test_signing_out_ends_every_copy_of_that_cookie_for_good(ndpipe, library):
    with serving(ndpipe, library) as web:
        leaving, staying, port = cookie_of(web), cookie_of(web), web.port
        web.get("status", headers=leaving)
        web.post("/sign-out", headers=leaving, status=303)
        web.get("status", headers=leaving, status=401)
    with serving(ndpipe, library, "--http", port) as web:
        web.get("status", headers=leaving, status=401)
        web.get("status", headers=staying)
        (stored,) = os.listdir(ndpipe.state / "sessions")
        web.get("status", headers=NO_TOKEN | {"Cookie": f"ndpipe-{port}={stored}"}, status=401)


def test_a_cookie_has_its_tokens_scopes_and_ends_with_it(web):
    ndpipe = web.agent.ndpipe
    token = add_token(ndpipe, "guest", "view")
    cookie, other = cookie_of(web, token), cookie_of(web)
    photo = web.get("search", headers=cookie).json()["photos"][0]
    kept = web.get(f"photos/{photo['id']}/thumbnail", headers=cookie, sha256=photo["sha256"])
    assert "Cookie" in kept.headers["Vary"]
    web.post("train", headers=cookie, status=403)
    promoted = re.sub(
        r"=\w+", "=" + hashlib.sha256(web.token.encode()).hexdigest(), cookie["Cookie"]
    )
    web.get("status", headers=NO_TOKEN | {"Cookie": promoted}, status=401)

    ndpipe("token", "remove", "guest")
    add_token(ndpipe, "guest", "view")
    for headers in (cookie, bearer(token)):
        web.get("status", headers=headers, status=401)
    web.get("status", headers=other)
    assert not sign_in(web, token, status=401)
    assert not sign_in(web, add_token(ndpipe, "blind", "metrics"), status=403)


def test_expired_and_surplus_sessions_are_deleted(web):
    token = add_token(web.agent.ndpipe, "many", "view")
    name, value = cookie_of(web, token)["Cookie"].split("=")
    owner, end, secret = value.split(".")
    folder, hashed = web.agent.ndpipe.state / "sessions", hashlib.sha256(bytes.fromhex(secret))
    for earlier in (1, *range(int(end) - 999, int(end))):
        (folder / f"{owner}.{earlier}.{hashed.hexdigest()}").touch()

    def status(end):
        headers = NO_TOKEN | {"Cookie": f"{name}={owner}.{end}.{secret}"}
        return web.get("status", headers=headers, status=None).status

    assert (status(1), status(int(end) - 999)) == (401, 200)
    sign_in(web, token)
    assert (status(int(end) - 999), status(int(end) - 998)) == (401, 200)
    assert len(list(folder.glob(f"{owner}.*"))) == 1000


def test_a_cookie_keeps_to_the_proxys_path(web):
    reply = web.post("/sign-in", f"token={web.token}", headers=NO_TOKEN, status=303)
    jar = CookieJar()
    response = SimpleNamespace(info=lambda: reply.headers)
    jar.extract_cookies(response, Request("http://nas.example/photos/sign-in"))
    for path, sent in (("/photos/", True), ("/photos/api/v1/status", True), ("/wiki/", False)):
        request = Request(f"http://nas.example{path}")
        jar.add_cookie_header(request)
        assert request.has_header("Cookie") == sent


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("command", ["add", "remove"])
def test_a_failure_at_any_write_leaves_the_tokens_whole(ndpipe, command, mode):
    add_token(ndpipe, "kept", "view")
    if command == "remove":
        add_token(ndpipe, "other", "label")

    def names():
        listing = ndpipe("token", "list")
        assert not listing.err
        return [row["name"] for row in listing.rows]

    def survived(result):
        assert names() in (["kept"], ["kept", "other"])
        if command == "add" and result.out:
            digest = hashlib.sha256(result.out.strip().encode()).hexdigest()
            assert (ndpipe.state / "tokens" / digest).exists()

    def finished():
        assert names() == (["kept", "other"] if command == "add" else ["kept"])

    arguments = ("token", command, "other", *(["--scope", "label"] if command == "add" else []))
    scenario = Scenario(ndpipe, arguments, ndpipe.state, survived, finished, repeatable=False)
    fail_each_call(scenario, mode)
