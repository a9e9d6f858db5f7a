# SPDX-License-Identifier: MIT
"""The agent without the module: how soon a new photo can be found, and what idling costs."""

import json
import os
import statistics
import subprocess
import time
from pathlib import Path

from .common import BUILD, MODEL, Report, make_copies, photo_sets, require

TRIES = 10
IDLE_SECONDS = 30


def ask(state: Path, *words: str) -> str:
    command = [str(BUILD / "bin/ndpipe"), *words, "--state", str(state), "--format", "jsonl"]
    return subprocess.run(command, capture_output=True, text=True).stdout


def cpu_seconds(pid: int) -> float:
    """Of the process and its children."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    own = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    return own + sum(cpu_seconds(int(child)) for child in children)


def seconds_until_found(state: Path, photo: bytes, path: Path, word: str) -> float:
    path.write_bytes(photo)
    start = time.perf_counter()
    while str(path) not in ask(state, "search", word, "--min-score", "0.001", "--limit", "0"):
        require(time.perf_counter() < start + 120, f"{path} was never found")
        time.sleep(0.01)
    return time.perf_counter() - start


def run(work: Path, report: Report) -> None:
    if os.geteuid():
        print("  skipped: fanotify needs root")
        return
    *_, (name, photos) = photo_sets().items()
    library, state = make_copies(photos, TRIES, work / "photos"), work / "state"
    rows = ask(state, "label", str(library), "--model", MODEL).splitlines()
    command = [str(BUILD / "bin/ndpiped"), "--no-module", "--http", "0", "--state", str(state)]
    with subprocess.Popen(
        [*command, "--library", str(library)], stderr=subprocess.DEVNULL
    ) as agent:
        try:
            while not (json.loads(ask(state, "status"))["agent"] or {}).get("scans"):
                require(agent.poll() is None, "the agent did not start")
                time.sleep(0.1)
            waits = []
            for row in map(json.loads, rows):
                photo, path = Path(row["path"]).read_bytes() + b"new", Path(row["path"] + ".jpg")
                waits.append(seconds_until_found(state, photo, path, row["labels"][0]["name"]))
                time.sleep(0.5)
            report.figure(f"{name}: closed until searchable, median", statistics.median(waits), "s")
            report.at_most(f"{name}: closed until searchable, slowest", max(waits), "s", 1)
            before = cpu_seconds(agent.pid)
            time.sleep(IDLE_SECONDS)
            used = cpu_seconds(agent.pid) - before
            report.at_most("idle", 100 * used / IDLE_SECONDS, "% of a core", 1)
        finally:
            agent.terminate()
