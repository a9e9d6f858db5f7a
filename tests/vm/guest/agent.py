import hashlib
import json
import mmap
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

from . import machine as m

LIBRARY = m.MOUNT / "photos"
MODULE_ALONE = ("--no-fanotify", "--no-scan")


class Agent:
    def __init__(self, undo, *options, state=Path("/mnt/state")):
        self.options, self.state, self.process = options, state, None
        LIBRARY.mkdir(exist_ok=True)
        m.run("ip", "link", "set", "lo", "up")
        if not Path("/mnt/model").exists():
            shutil.copytree(m.SHARED / "model", "/mnt/model")
            m.run("chmod", "-R", "a+rX", "/mnt/model")
        undo.callback(shutil.rmtree, state)
        undo.callback(self.stop)
        self.start()

    def start(self):
        command = [
            m.BUILD / "bin/ndpiped",
            "--state",
            self.state,
            "--library",
            LIBRARY,
            "--user",
            "nobody",
        ]
        command += ["--model", "/mnt/model", "--threads", "1", "--settle", "1", *self.options]
        self.process = subprocess.Popen(command, start_new_session=True)
        m.wait_for(
            lambda: (self.status() or {"watching": "nothing"})["watching"] != "nothing", "the agent"
        )

    def stop(self):
        self.process.terminate()
        assert self.process.wait() == 0

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        m.wait_for(lambda: not self.status(), "the worker to die")

    def ask(self, *words):
        done = m.run(m.BUILD / "bin/ndpipe", *words, "--state", self.state, "--format", "jsonl")
        return [json.loads(line) for line in done.stdout.splitlines()]

    def status(self):
        return self.ask("status")[0]["agent"]

    def catch_up(self):
        """Wait until the catalog has labels for just the bytes that the library holds now."""
        files = (path for path in LIBRARY.rglob("*") if path.is_file())
        wanted = {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}

        def labelled():
            return {
                row["path"]: row.get("labels") and row["sha256"]
                for row in self.ask("export", "--labels")
            }

        try:
            m.wait_for(lambda: labelled() == wanted, "the catalog to match the library")
        except AssertionError as problem:
            wrong = {path for path, _ in labelled().items() ^ wanted.items()}
            rows = [row for row in self.ask("export", "--labels") if row["path"] in wrong]
            problem.add_note(f"{sorted(wrong)[:5]}\n{rows[:3]}\n{self.status()}\n{m.counters()}")
            raise
        m.wait_for(lambda: not self.status()["busy"], "the agent to be idle")


def read_metrics(state):
    token = (state / "http-token").read_text().strip()
    with socket.create_connection(("127.0.0.1", 7434)) as link:
        link.sendall(f"GET /metrics HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n".encode())
        lines = [line.split() for line in link.makefile() if line.startswith("ndpipe_")]
    return {words[0]: float(words[-1]) for words in lines}


def write_photos(first, count, size=20000):
    for seed in range(first, first + count):
        (LIBRARY / f"{seed}.jpg").write_bytes(m.photo(seed, size))


def the_module_alone_is_enough(undo, fs):
    m.filesystem(undo, fs)
    agent, path = Agent(undo, *MODULE_ALONE), LIBRARY / "0.jpg"
    assert agent.status()["watching"] == "module"
    write_photos(0, 3, 32768)
    (m.MOUNT / "outside.jpg").write_bytes(m.photo(9))
    os.sync()
    agent.catch_up()
    assert m.counters()["bytes_direct"] == 3 * 32768

    # The hard case: the catalog already has the very times that the file keeps after the store.
    with mmap.mmap(m.opened(undo, path, os.O_RDWR), 0) as mapping:
        mapping[-1] ^= 1
        info = path.stat()
        update = "UPDATE photos SET modified_ns = ?, changed_ns = ? WHERE inode = ?"
        with closing(sqlite3.connect(agent.state / "catalog.db")) as db, db:
            db.execute(update, (info.st_mtime_ns, info.st_ctime_ns, info.st_ino))
        mapping[-2] ^= 1
        mapping.flush()
    assert (path.stat().st_mtime_ns, path.stat().st_ctime_ns) == (
        info.st_mtime_ns,
        info.st_ctime_ns,
    )
    agent.catch_up()

    m.write_directly(LIBRARY / "1.jpg", b"z" * 4096, 8192)
    agent.catch_up()
    assert agent.status()["computed"] == 5
    m.wait_for(lambda: m.ndpctl()["devices"][0]["stale"] == 0, "every tag to be acknowledged")


def everything_together(undo, fs):
    device = m.filesystem(undo, fs, attach=False)
    LIBRARY.mkdir()
    write_photos(0, 3)
    os.sync()
    m.ndpctl("attach", device)
    agent = Agent(undo)
    assert agent.status()["watching"] == "module, fanotify, scan"
    agent.catch_up()
    for path in LIBRARY.iterdir():
        assert m.sectors(m.tags(device)[path.stat().st_ino]["extents"]) >= m.sectors(
            m.extents(path)
        )

    write_photos(3, 5)
    agent.catch_up()
    (LIBRARY / "album").mkdir()
    (LIBRARY / "3.jpg").rename(LIBRARY / "album/renamed.jpg")
    (LIBRARY / "4.jpg").unlink()
    os.sync()
    time.sleep(3)
    agent.catch_up()
    assert agent.status()["computed"] == 8

    before, metrics, after = m.counters(), read_metrics(agent.state), m.counters()
    renamed = {"reads_stale": "stale_reads", "reads_failed": "failed_reads"}
    renamed |= {"bytes_direct": "direct_bytes", "bytes_buffered": "buffered_bytes"}
    for name, least in before.items():
        assert least <= metrics[f"ndpipe_module_{renamed.get(name, name)}_total"] <= after[name]
    assert metrics['ndpipe_module_tags{device="vda",state="fresh"}'] >= 7


def overflows_miss_no_photo(undo):
    m.filesystem(undo)
    agent = Agent(undo, "--no-fanotify", "--rescan", "100000")
    agent.catch_up()
    for first, limits in ((0, {"ring_events": 2}), (100, {"ring_events": 999, "table_kib": 1})):
        for name, value in limits.items():
            (m.PARAMETERS / name).write_text(str(value))
        lost = m.counters()["events_lost"]
        agent.process.send_signal(signal.SIGSTOP)
        write_photos(first, 30)
        os.sync()
        agent.process.send_signal(signal.SIGCONT)
        assert m.counters()["events_lost"] > lost
        agent.catch_up()
    assert m.counters()["tags_evicted"]
    assert m.ndpctl()["devices"][0]["table_kib"] <= 1


def kills_errors_and_detaching_miss_no_photo(undo):
    m.run("modprobe", "dm_delay")
    plain = f"0 {m.SECTORS} linear /dev/vda 0"
    device = m.filesystem(undo, device=m.mapped(undo, "faulty", plain))
    agent = Agent(undo, "--no-fanotify", "--rescan", "5")

    m.remap("faulty", f"0 {m.SECTORS} delay /dev/vda 0 1500 /dev/vda 0 0")
    write_photos(0, 4)
    os.sync()
    m.wait_for(lambda: m.delayed("faulty")[0], "a read")
    agent.kill()
    m.remap("faulty", plain)

    # Only the sectors of one photo fail.
    start, length = m.extents(LIBRARY / "0.jpg")[0]
    rest = start + length
    broken = f"0 {start} linear /dev/vda 0\n{start} {length} error\n"
    broken += f"{rest} {m.SECTORS - rest} linear /dev/vda {rest}"
    m.remap("faulty", broken)
    (LIBRARY / "0.jpg").touch()
    agent.start()
    m.wait_for(lambda: m.counters()["reads_failed"], "a failed read")
    m.remap("faulty", plain)
    agent.catch_up()

    for first in (10, 20, 30):
        write_photos(first, 5)
        os.sync()
        m.ndpctl("detach", device)
        write_photos(first + 5, 5)
        os.sync()
        m.ndpctl("attach", device)
    agent.catch_up()
    agent.ask("check")


def before_a_power_cut(undo):
    m.filesystem(undo)
    agent = Agent(undo, state=m.MOUNT / "state")
    write_photos(0, 10)
    agent.catch_up()
    write_photos(10, 150)
    os.sync()
    write_photos(200, 50)
    (m.SHARED / "cut").touch()
    time.sleep(60)


def after_a_power_cut(undo):
    m.filesystem(undo, make=False)
    for path in LIBRARY.iterdir():
        if not path.read_bytes().startswith(m.JPEG):  # never reached the disk
            path.unlink()
    assert len(list(LIBRARY.iterdir())) >= 160
    agent = Agent(undo, state=m.MOUNT / "state")
    agent.catch_up()
    agent.ask("check")
