# SPDX-License-Identifier: MIT
"""One agent's HTTP API."""

import http.client
import json
import os
import ssl
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from .batches import ORIGINALS, PIXELS, Batch, Item, parse_batch
from .errors import MismatchError, ScopeError, StoreError

DEFAULT_PORT = 7434
BATCH_LIMIT = 256
PASSING = {429, 502, 503, 504}
REFUSALS = {403: ScopeError, 409: MismatchError}
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 5.0


@dataclass(frozen=True)
class Store:
    """An agent at `url`, such as "https://nas:7434" or just "nas".

    Its token is `token`, else in `token_file`, else `$NDPIPE_TOKEN`. `ca_file` replaces the
    system's authorities. A request is tried again for `patience` seconds while the agent is busy or
    away, and one try may be silent for `timeout` seconds.
    """

    url: str
    token: str | None = field(default=None, repr=False)
    _: KW_ONLY
    token_file: str | os.PathLike[str] | None = None
    ca_file: str | os.PathLike[str] | None = None
    patience: float = 60
    timeout: float = 300

    def __post_init__(self) -> None:
        url = self.url.rstrip("/") if "://" in self.url else f"http://{self.url}"
        parts = urlsplit(url)
        if parts.username or parts.query:
            raise ValueError("a store's address has no password or query: give its token as token=")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError(f"{self.url!r} is not a store's address, such as 'http://nas:7434'")
        if "://" not in self.url and parts.port is None:
            url = parts._replace(netloc=f"{parts.netloc}:{DEFAULT_PORT}").geturl()
        token = self.token
        if token is None and self.token_file is not None:
            token = Path(self.token_file).read_text("utf-8-sig")
        token = (os.environ.get("NDPIPE_TOKEN", "") if token is None else token).strip()
        if not (token and token.isascii() and token.isprintable()):
            raise ValueError(
                f"{url} needs its token: give token=, or set NDPIPE_TOKEN;"
                " 'ndpipe token add NAME --scope view' makes one"
            )
        object.__setattr__(self, "url", url)
        object.__setattr__(self, "token", token)

    def _connect(self) -> http.client.HTTPConnection:
        parts = urlsplit(self.url)
        if parts.scheme == "http":
            return http.client.HTTPConnection(parts.netloc, timeout=self.timeout)
        context = ssl.create_default_context(cafile=self.ca_file and os.fspath(self.ca_file))
        return http.client.HTTPSConnection(parts.netloc, timeout=self.timeout, context=context)

    def _try(self, target: str) -> tuple[int, bytes, float]:
        """It follows no redirect and uses no proxy, so the token goes to this address alone."""
        with closing(self._connect()) as connection:
            connection.request("GET", target, headers={"Authorization": f"Bearer {self.token}"})
            response = connection.getresponse()
            start = time.perf_counter()
            body = response.read()
            return response.status, body, time.perf_counter() - start

    def _get(self, route: str, query: dict[str, object]) -> tuple[bytes, float]:
        given = {name: value for name, value in query.items() if value is not None}
        target = f"{urlsplit(self.url).path}/api/v1/{route}?{urlencode(given, safe=',')}"
        pause, deadline = FIRST_PAUSE, None
        while True:
            try:
                status, body, seconds = self._try(target)
            except (ssl.SSLCertVerificationError, FileNotFoundError) as problem:
                raise StoreError(f"{self.url}: {problem} (see ca_file=)") from None
            except (OSError, http.client.HTTPException) as problem:
                if getattr(problem, "reason", None) == "WRONG_VERSION_NUMBER":
                    raise StoreError(f"{self.url} does not speak TLS: try http://") from None
                reason = printable(str(problem) or type(problem).__name__)
            else:
                if status == 200:
                    return body, seconds
                reason = explain_refusal(status, body)
                if status not in PASSING:
                    raise REFUSALS.get(status, StoreError)(f"{self.url}: {reason}")
            deadline = deadline or time.monotonic() + self.patience
            if time.monotonic() + pause > deadline:
                raise StoreError(f"{self.url}: {reason}; gave up after {self.patience:g} s")
            time.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)

    def get(self, route: str, **query: object) -> Any:
        """The JSON reply of a route under /api/v1/."""
        try:
            return json.loads(self._get(route, query)[0])
        except ValueError:
            raise StoreError(f"{self.url} does not answer as an NDPipe agent does") from None

    def batch(
        self, ids: Sequence[int], cut: str, key: str | None = None, afresh: bool = False
    ) -> Batch:
        """As many of the photos as one reply holds. `key` is that of the model that must run."""
        ids = ids[:BATCH_LIMIT]
        query: dict[str, object] = {"ids": ",".join(map(str, ids)), "form": cut}
        if cut not in (ORIGINALS, PIXELS):
            query |= {"form": "activations", "after": cut, "afresh": int(afresh)}
        body, seconds = self._get("batch", query | {"key": None if cut == ORIGINALS else key})
        try:
            return parse_batch(body, ids, cut, seconds)
        except ValueError as problem:
            raise StoreError(f"{self.url} sent a malformed batch: {problem}") from None

    def fetch(self, ids: Sequence[int], cut: str, key: str | None = None) -> list[Item]:
        """All of the photos, in order."""
        items: list[Item] = []
        while len(items) < len(ids):
            items += self.batch(ids[len(items) :], cut, key).items
        return items


Stores = str | Store | Iterable[str | Store]


def printable(text: str) -> str:
    """A file's name may hold anything, and messages end up in terminals."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def explain_refusal(status: int, body: bytes) -> str:
    try:
        return printable(str(json.loads(body)["error"]))
    except (ValueError, KeyError, TypeError):
        return f"the reply has the status {status}"


def list_stores(stores: Stores, token: str | None) -> list[Store]:
    given = [stores] if isinstance(stores, str | Store) else list(stores)
    if not given:
        raise ValueError("there are no stores: give at least one agent's address")
    made = (store if isinstance(store, Store) else Store(store, token) for store in given)
    return list({store.url: store for store in made}.values())
