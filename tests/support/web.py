"""Calling an agent's HTTP server."""

import http.client
import json
import re
import socket
from contextlib import closing, contextmanager
from dataclasses import dataclass
from urllib.parse import urlencode

from .agents import Agent, wait_for
from .programs import ROOT

TABLE = (ROOT / "agent/http/routes.c").read_text().replace('API "', '"/api/v1')
ROUTES = [(a, b.replace("#", "1")) for a, b in re.findall(r'{ "(GET|POST)", "(.*?)"', TABLE)]
NO_TOKEN = {"Authorization": None}
SCRIPT_NAME = "<script>document.title=1<img src=x onerror=alert(1)>\"'.jpg"


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


class Client:
    """For the agent whose log is `log`. Paths that do not start with a slash are the API's."""

    def __init__(self, log, token_file, tls=None, wait=True):
        said = wait_for(lambda: re.findall(r"API are at (\S+:(\d+))/", log.read_text()))
        self.url, self.port, self.tls = said[-1][0], int(said[-1][1]), tls
        self.token = token_file.read_text("utf-8-sig").strip()
        wait_for(lambda: not wait or self.get("/healthz", status=None).status == 200)

    def request(self, method, path, body=None, headers=(), status=200, **query):
        """A header whose value is None is left out."""
        path = path if path.startswith("/") else f"/api/v1/{path}"
        path += f"?{urlencode(query)}" if query else ""
        headers = {"Authorization": f"Bearer {self.token}"} | dict(headers)
        if isinstance(body, dict | list):
            body = json.dumps(body).encode()
        if self.tls:
            connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self.tls)
        else:
            connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.timeout = 120
        with closing(connection):
            sent = {name: value for name, value in headers.items() if value is not None}
            connection.request(method, path, body, sent)
            response = connection.getresponse()
            reply = Reply(response.status, response.headers, response.read())
        assert status in (None, reply.status), (reply.status, reply.body[:500])
        return reply

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, body, **options)

    def photos(self, route="search", **query):
        return self.get(route, **query).json()["photos"]

    def teach(self, label, photos, **options):
        return self.post("teach", {"label": label, "photos": photos} | options).json()

    def metrics(self):
        lines = self.get("/metrics").body.decode().splitlines()
        samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
        return {name.removeprefix("ndpipe_"): float(value) for name, _, value in samples}

    def connect(self, start=""):
        """A bare socket that has sent `start`, in which {token} stands for the header."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        header = f"Host: x\r\nAuthorization: Bearer {self.token}\r\n"
        connection.sendall(start.replace("{token}", header).encode())
        return connection


def sign_in(web, token=None, status=303):
    form = urlencode({"token": token or web.token})
    return web.post("/sign-in", form, headers=NO_TOKEN, status=status).headers["Set-Cookie"]


def add_token(ndpipe, name, scopes):
    return ndpipe("token", "add", name, "--scope", scopes).out.removesuffix("\n")


@contextmanager
def serving(ndpipe, library, *options, token_file=None, tls=None, **choices):
    """A client of an agent that has scanned its library."""
    options += ("--token-file", token_file) if token_file else ()
    with Agent(ndpipe, library, "--http", "0", "--no-auto-train", *options, **choices) as agent:
        client = Client(agent.log, token_file or ndpipe.state / "http-token", tls)
        client.agent = agent
        wait_for(lambda: client.get("status").json()["agent"]["scans"], 600)
        yield client
