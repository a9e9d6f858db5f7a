"""Running the agent without the module."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager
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
