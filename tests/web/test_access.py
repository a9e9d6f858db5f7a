"""Who gets in, and that nobody can keep others out."""

import re
import resource
import socket
import ssl
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from support.agents import wait_for
from support.pictures import encode, picture, write
from support.programs import BUILD
from support.web import NO_TOKEN, ROUTES, serving, sign_in

UPLOAD = "POST /api/v1/label HTTP/1.1\r\n{token}"


def refusal(ndpipe, library, *options, code=2):
    command = [BUILD / "bin/ndpiped", "--no-module", "--state", ndpipe.state, "--library", library]
    done = subprocess.run([*command, *options], capture_output=True, text=True, timeout=60)
    assert done.returncode == code, done.stderr
    return done.stderr


def test_with_no_token_only_health_and_signing_in_answer(web):
    assert len(ROUTES) >= 20
    cookie = sign_in(web).partition(";")[0]
    forged = re.sub(r"\.\d", ".9", cookie, count=1)
    strangers = [NO_TOKEN, NO_TOKEN | {"Cookie": forged}, NO_TOKEN | {"Cookie": cookie[:-1]}]
    strangers += [
        {"Authorization": f"Bearer {token}"} for token in ("", web.token[:-1], "x" * 9000)
    ]
    for headers in strangers:
        statuses = {
            (method, path): web.request(method, path, headers=headers, status=None).status
            for method, path in [*ROUTES, ("GET", "/nothing"), ("DELETE", "/api/v1/teach")]
        }
        answered = {route: status for route, status in statuses.items() if status != 401}
        assert answered == {("GET", "/healthz"): 200, ("GET", "/sign-in"): 200}
    assert web.get("/healthz", headers=NO_TOKEN).body == b"ok\n"
    web.get("status", headers=NO_TOKEN, token=web.token, status=401)


def test_a_session_lasts_until_the_token_changes(ndpipe, library, tmp_path):
    token = write(tmp_path / "token", b"a+b&c=%41/" * 3)
    with serving(ndpipe, library, token_file=token) as web:
        assert not sign_in(web, "wrong", status=401)
        cookie, port = sign_in(web), web.port
        assert "HttpOnly; SameSite=Strict" in cookie and web.token not in cookie
    headers = NO_TOKEN | {"Cookie": cookie.partition(";")[0]}
    for status in (200, 401):
        with serving(ndpipe, library, "--http", port, token_file=token) as web:
            web.get("status", headers=headers, status=status)
        token.write_text("another-token" * 2)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://example.org"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
    ids=str,
)
def test_other_sites_are_refused_even_with_the_token(web, headers):
    for method, path in [*ROUTES, ("OPTIONS", "/api/v1/teach")]:
        reply = web.request(method, path, headers=headers, status=403)
        assert "Access-Control-Allow-Origin" not in reply.headers


def test_other_sites_may_only_link_to_the_page(web):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert "frame-ancestors 'none'" in web.get("/", headers=link).headers["Content-Security-Policy"]
    web.get("status", headers=link, status=403)
    web.get("status", headers={"Origin": web.url})


def test_it_listens_on_loopback_and_keeps_its_token_private(web):
    listeners = subprocess.check_output(["ss", "-ltnH", f"sport = {web.port}"], text=True)
    assert listeners.split()[3] == f"127.0.0.1:{web.port}"
    assert (web.agent.ndpipe.state / "http-token").stat().st_mode & 0o777 == 0o600
    assert len(web.token) == 64 and web.token not in web.agent.log.read_text()


def test_a_tokens_file_as_editors_save_it(ndpipe, library, tmp_path):
    token = write(tmp_path / "token", b"\xef\xbb\xbf  0123456789abcdef \r\n\r\n")
    with serving(ndpipe, library, token_file=write(tmp_path / "plain", b"0123456789abcdef")) as web:
        port = web.port
        assert "already in use" in refusal(ndpipe, library, "--http", str(port), code=1)
    with serving(ndpipe, library, token_file=token) as web:
        assert web.token == "0123456789abcdef"
    for content, cause in {b"\n": "no token", b"a b": "one word", b"a\0b\0": "UTF-16"}.items():
        assert cause in refusal(ndpipe, library, "--token-file", write(token, content))


def certify(folder, name):
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    return certificate, key


def test_tls(ndpipe, library, tmp_path):
    certificate, key = certify(tmp_path, "own")
    options = ("--tls-cert", certificate, "--tls-key", key)
    context = ssl.create_default_context(cafile=certificate)
    with serving(ndpipe, library, *options, tls=context) as web, web.connect("\x16\x03"):
        assert web.url.startswith("https:")
        assert web.post("label", encode(picture(1, (3000, 2000)), quality=98)).json()["labels"]
        assert sign_in(web).endswith("; Secure")
        with web.connect("GET /healthz HTTP/1.1\r\n{token}\r\n") as plain:
            assert b"ok" not in read_all(plain)
    assert "go together" in refusal(ndpipe, library, *options[:2])
    assert "is not the key of" in refusal(ndpipe, library, *options[:3], certify(tmp_path, "b")[1])


def read_all(connection):
    try:
        return connection.makefile("rb").read()
    except ConnectionResetError:
        return b""


def test_slow_clients_hold_up_nobody(web):
    """There are more of them than the agent has room for."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    starts = [
        "",
        "GET /api/v1/sta",
        "POST /sign-in HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\ntoken=",
        UPLOAD + "Content-Length: 9000000\r\n\r\n" + "x" * 40000,
        "GET /review.js HTTP/1.1\r\n{token}\r\n" * 20,  # and it reads no reply
    ]
    with ExitStack() as slow:
        for number in range(1500):
            slow.enter_context(web.connect(starts[number % len(starts)]))
        assert web.post("label", encode(picture())).json()["labels"]
        assert web.photos()
        assert 800 < web.metrics()["http_connections"] <= 1024
    wait_for(lambda: web.metrics()["http_connections"] == 1)


def test_oversized_bodies_are_refused_unread(web):
    with web.connect(UPLOAD + f"Content-Length: {(128 << 20) + 1}\r\n\r\n") as connection:
        assert b" 413 " in (reply := read_all(connection)) and b"limit of 128 MiB" in reply

    def endless():
        for _ in range(129):
            yield bytes(1 << 20)
            web.get("/healthz")

    assert "limit of 128 MiB" in web.post("label", endless(), status=413).json()["error"]
    with web.connect("GET /" + "a" * 100000) as connection:
        assert b" 200 " not in read_all(connection)
    assert web.post("label", encode(picture())).json()["labels"]


def test_overload_is_refused_and_leaves_other_routes_free(ndpipe, library):
    """A decoder that is frozen keeps the uploads waiting for as long as this needs."""
    content = encode(picture(), "PNG")
    with serving(ndpipe, library, "--threads", 1) as web, ThreadPoolExecutor(200) as pool:
        web.post("label", content)
        with web.agent.decoders_frozen():
            futures = [pool.submit(web.post, "label", content, status=None) for _ in range(200)]
            wait_for(lambda: sum(future.done() for future in futures) == 136)
            assert web.photos() and web.get("status").json()["photos"] == 6
        replies = [future.result() for future in futures]
    assert Counter(reply.status for reply in replies) == {200: 64, 429: 136}
    assert all(reply.headers["Retry-After"] for reply in replies if reply.status == 429)


def test_a_client_may_leave_at_any_point(web):
    content = encode(picture(1, (1500, 1000)))
    request = UPLOAD + f"Content-Length: {len(content)}\r\n\r\n"
    for size in (0, 100, len(content) - 1, *[len(content)] * 5):
        with web.connect(request) as connection:
            connection.sendall(content[:size])
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1" + bytes(7))
    wait_for(lambda: web.metrics()["http_connections"] == 1)
    assert web.post("label", content).json()["labels"]
