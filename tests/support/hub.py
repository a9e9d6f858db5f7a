"""A model hub on loopback that answers as huggingface.co does, and misbehaves on request."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "1234567890abcdef1234567890abcdef12345678"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, status, headers=(), length=0):
        self.send_response(status)
        for name, value in (*headers, ("Content-Length", length)):
            self.send_header(name, str(value))
        self.end_headers()

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub, name = self.server.hub, self.path.rsplit("/", 1)[1]
        hub.requests.append((self.command, self.path, dict(self.headers)))
        if failures := hub.failures.get(self.command):
            status, headers = failures.pop(0)
            return status and self.reply(status, headers.items())
        revision = self.path.split("/")[-2]
        revision = revision if revision in hub.earlier else hub.commit
        files = hub.earlier.get(revision, hub.files)
        if self.server is hub.storage:
            return self.send_weights(hub, files[name])
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.reply(401)
        if not self.path.startswith("/owner/tiny/resolve/") or name not in files:
            return self.reply(404)
        data, commit = files[name], ("X-Repo-Commit", revision)
        if name.endswith(".safetensors"):
            folder = f"/{revision}" if revision in hub.earlier else ""
            location = f"http://127.0.0.1:{hub.storage.server_port}{folder}/{name}"
            checksum = f'"{hashlib.sha256(data).hexdigest()}"'
            linked = [("X-Linked-ETag", checksum), ("X-Linked-Size", len(data))]
            return self.reply(302, [commit, ("Location", location), *linked])
        checksum = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
        self.reply(200, [commit, ("ETag", f'W/"{checksum}"')], len(data))
        if self.command == "GET":
            self.wfile.write(data)

    def send_weights(self, hub, data):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.ranges else 0
        part = [("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")] if start else []
        self.reply(206 if start else 200, [("ETag", '"opaque"'), *part], len(data) - start)
        if self.command == "GET":
            self.wfile.write((data[:-1] + b"!" if hub.corrupt else data)[start : hub.cut_at])


class Hub:
    """Serves `folder` as the model "owner/tiny", with its weights on a second server."""

    def __init__(self, folder, home):
        self.files = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.requests, self.earlier = [], {}
        # By method, the next answers: a status and headers. With no status, it hangs up.
        self.failures = {}
        self.commit, self.token, self.cut_at, self.corrupt, self.ranges = (
            COMMIT,
            None,
            None,
            False,
            True,
        )
        self.front, self.storage = (
            ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)
        )
        self.env = {"HF_HOME": home, "HF_ENDPOINT": f"http://127.0.0.1:{self.front.server_port}/"}
        self.env |= {"HF_HUB_CACHE": "", "HF_HUB_OFFLINE": "", "HF_TOKEN": "", "no_proxy": "*"}
        self.env |= {"HF_TOKEN_PATH": "", "HF_HUB_DISABLE_IMPLICIT_TOKEN": ""}
        for server in (self.front, self.storage):
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()

    def publish(self, folder, commit):
        """Make `folder` the newest revision."""
        self.earlier[self.commit] = self.files
        self.files, self.commit = (
            {path.name: path.read_bytes() for path in folder.iterdir()},
            commit,
        )

    def close(self):
        for server in (self.front, self.storage):
            server.shutdown()
            server.server_close()
