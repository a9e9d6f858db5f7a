"""Running the agent without the module."""

import fcntl
import os
import signal
import struct
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from .programs import BUILD


def wait_for(condition, seconds=60):
    """A condition that runs a command is tried less often as time passes, to spare the cores."""
    start = tried = time.monotonic()
    while not (result := condition()):
        now = time.monotonic()
        assert now < start + seconds
        time.sleep(max(0.05, min(8 * (now - tried), (now - start) / 4, 0.3)))
        tried = time.monotonic()
    return result


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(word) for file in lists for word in file.read_text().split()]


def is_stopped(pid):
    """Its threads run on for a moment after SIGSTOP is sent."""
    with suppress(FileNotFoundError, ProcessLookupError):  # a thread has just ended
        threads = Path(f"/proc/{pid}/task").iterdir()
        return all("T (stopped)" in (thread / "status").read_text() for thread in threads)
    return False


def has_write_lock(path):
    """On any byte, by any process. Looking drops this process's own locks on the file."""
    with path.open("rb") as file:
        whole_file = struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, 0, 0, 0)
        conflict = fcntl.fcntl(file, fcntl.F_OFD_GETLK, whole_file)
    return struct.unpack_from("h", conflict) != (fcntl.F_UNLCK,)


class Agent:
    def __init__(self, ndpipe, library, *options, flavour="", model=True, env=None):
        self.ndpipe, self.library, self.log = ndpipe, library, library.with_suffix(".log")
        command = [
            "setarch",
            "-R",
            BUILD / flavour / "bin/ndpiped",
            "--no-module",
            *([] if "--http" in options else ["--no-http"]),
            "--state",
            ndpipe.state,
        ]
        command += [
            "--library",
            library,
            *(["--model", ndpipe.model] if model else []),
            *map(str, options),
        ]
        command[:0] = ["env", *(f"{key}={value}" for key, value in (env or {}).items())]
        with self.log.open("w") as log:
            # In its own scheduling group, so that a busy test run does not starve it.
            self.process = subprocess.Popen(command, stderr=log, start_new_session=True)

    def __enter__(self):
        wait_for(
            lambda: "watching through" in self.log.read_text() or self.process.poll() is not None
        )
        assert self.process.poll() is None, self.log.read_text()
        return self

    def __exit__(self, *problem):
        self.process.terminate()
        assert self.process.wait() == 0, self.log.read_text()

    @contextmanager
    def worker_frozen(self):
        """Stopped at a moment when it has no lock that keeps a reader out of the catalog.

        It has one whenever it opens a connection, and whenever it closes one: SQLite then locks
        the database to learn whether that was the last.
        """
        (worker,) = children(self.process.pid)
        files = [self.ndpipe.state / name for name in ("lock", "catalog.db", "catalog.db-shm")]

        def stop_without_locks():
            os.kill(worker, signal.SIGSTOP)
            wait_for(lambda: is_stopped(worker))
            locked = any(map(has_write_lock, files))
            if locked:
                os.kill(worker, signal.SIGCONT)
            return not locked

        try:
            wait_for(stop_without_locks)
            yield
        finally:
            os.kill(worker, signal.SIGCONT)

    @contextmanager
    def decoders_frozen(self):
        (worker,) = children(self.process.pid)
        decoders = children(worker)
        assert decoders
        try:
            for pid in decoders:
                os.kill(pid, signal.SIGSTOP)
            yield
        finally:
            for pid in decoders:
                os.kill(pid, signal.SIGCONT)

    def status(self):
        return self.ndpipe.status()["agent"]

    def rows(self):
        return {
            os.path.relpath(row["path"], self.library): row
            for row in self.ndpipe("export", "--labels").rows
        }

    def expect(self, *names):
        wait_for(lambda: sorted(self.rows()) == sorted(names) and not self.status()["busy"])
