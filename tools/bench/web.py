# SPDX-License-Identifier: MIT
"""The HTTP server: an upload's latency, overload, and the review page's requests at a million."""

import http.client
import json
import random
import re
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from . import training
from .common import BUILD, MODEL, Report, make_copies, photo_sets, require

UPLOADS = 400
CLIENTS = 200
OVERLOAD_SECONDS = 40


class Server:
    def __init__(self, port: int, token: str, worker: int) -> None:
        self.port, self.token, self.worker = port, token, worker

    def call(self, route: str, body: bytes | None = None) -> tuple[int, bytes]:
        path = route if route.startswith("/") else f"/api/v1/{route}"
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            headers = {"Authorization": f"Bearer {self.token}"}
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()

    def milliseconds(self, route: str, body: bytes | None = None) -> float:
        start = time.perf_counter()
        status, reply = self.call(route, body)
        require(status == 200, reply)
        return 1000 * (time.perf_counter() - start)

    def activity(self) -> Any:
        return json.loads(self.call("status")[1])["agent"]

    def megabytes(self) -> float:
        return int(Path(f"/proc/{self.worker}/statm").read_text().split()[1]) * 4096 / 1e6


@contextmanager
def serve(state: Path, library: Path, *options: str) -> Iterator[Server]:
    command = [str(BUILD / "bin/ndpiped"), "--no-module", "--no-auto-train", "--http", "0"]
    command += ["--state", str(state), "--library", str(library), "--model", MODEL, *options]
    log = state.with_suffix(".log")
    library.mkdir(exist_ok=True)
    with (
        log.open("w") as file,
        subprocess.Popen([*command, "--device", "cpu"], stderr=file) as agent,
    ):
        try:
            while "watching through" not in log.read_text():
                require(agent.poll() is None, log.read_text())
                time.sleep(0.1)
            port = int(re.findall(r"API are at \S+:(\d+)/", log.read_text())[0])
            worker = int(Path(f"/proc/{agent.pid}/task/{agent.pid}/children").read_text())
            yield Server(port, (state / "http-token").read_text().strip(), worker)
        finally:
            agent.terminate()


def upload_latencies(server: Server, photos: list[bytes]) -> list[float]:
    """One client, whose pauses let it meet the background work at any point."""
    chance, latencies = random.Random(0), []
    for number in range(-5, UPLOADS // 2):
        latencies.append(server.milliseconds("label", photos[number % len(photos)]))
        time.sleep(chance.uniform(0, 0.05))
    return latencies[5:]


def percentile(values: list[float], rank: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[rank - 1]


def measure_latency(work: Path, report: Report, name: str, photos: list[bytes]) -> None:
    idle: list[float] = []
    busy: list[float] = []
    for turn in range(2):
        with serve(work / f"{name}-idle", work / "empty") as server:
            idle += upload_latencies(server, photos)
        with serve(work / f"{name}-busy-{turn}", work / "photos") as server:
            busy += upload_latencies(server, photos)
            activity = server.activity()
            require(activity["busy"] and activity["computed"] > 100, activity)
    for rank in (50, 99):
        report.figure(f"{name}: idle, percentile {rank}", percentile(idle, rank), "ms")
        report.figure(f"{name}: while labelling, percentile {rank}", percentile(busy, rank), "ms")
    ratio = percentile(busy, 99) / percentile(idle, 99)
    report.at_most(f"{name}: percentile 99 while labelling", ratio, "x idle", 3)
    report.figure(f"{name}: the same", percentile(busy, 99) / percentile(idle, 50), "x median")


def measure_overload(work: Path, report: Report, name: str, photos: list[bytes]) -> None:
    def client(number: int) -> Counter[int]:
        statuses: Counter[int] = Counter()
        while time.perf_counter() < end:
            status = server.call("label", photos[number % len(photos)])[0]
            statuses[status] += 1
            time.sleep(0 if status == 200 else 1)  # as Retry-After says
        return statuses

    with (
        serve(work / f"{name}-idle", work / "empty") as server,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        end, sizes, waits = time.perf_counter() + OVERLOAD_SECONDS, [], []
        clients = pool.map(client, range(CLIENTS))
        while time.perf_counter() < end:
            time.sleep(0.2)
            sizes.append(server.megabytes())
            waits.append(server.milliseconds("/healthz"))
        statuses = sum(clients, Counter[int]())
    require(set(statuses) - {429, 503} == {200} and len(statuses) > 1, statuses)
    early, late = max(sizes[: len(sizes) // 4]), max(sizes[-len(sizes) // 4 :])
    note = f"{statuses[200]} answered, {statuses.total() - statuses[200]} refused"
    report.figure(f"{name}: {CLIENTS} clients, peak memory", max(sizes), "MB", note)
    report.figure(f"{name}: {CLIENTS} clients, /healthz, median", statistics.median(waits), "ms")
    report.at_most(f"{name}: memory in the last quarter", late / early, "x first", 1.1)


def run(work: Path, report: Report) -> None:
    sets = photo_sets()
    make_copies(next(iter(sets.values())), 4000, work / "photos")
    for name, paths in sets.items():
        photos = [path.read_bytes() for path in paths]
        measure_latency(work, report, name, photos)
        measure_overload(work, report, name, photos)


def run_million(work: Path, report: Report) -> None:
    state = training.fill_million(work)
    routes = {
        "newest": "search?limit=60",
        "by label": "search?limit=60&head=custom&label=kind{}",
        "similar": "search?limit=60&approximate=1&like={}",
        "worth teaching": "suggest?limit=60",
        "labels": "labels",
        "status": "status",
    }
    with serve(state, work / "empty", "--library", "/generated") as server:
        for name, route in routes.items():
            times = [server.milliseconds(route.format(number)) for number in range(1, 11)]
            report.figure(f"{name}, first", times[0], "ms")
            report.at_most(f"{name}, median", statistics.median(times), "ms", 500)
        lessons = (json.dumps({"label": "new", "photos": [{"id": 900000 + n}]}) for n in range(10))
        times = [server.milliseconds("teach", lesson.encode()) for lesson in lessons]
        report.at_most("teach, median", statistics.median(times), "ms", 500)
        report.figure("similar, after that", server.milliseconds(routes["similar"].format(1)), "ms")
        report.figure("memory", server.megabytes(), "MB")
