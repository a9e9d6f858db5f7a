"""Running the agent without the module."""

import os
import subprocess
import time

from .programs import BUILD


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


class Agent:
    def __init__(self, ndpipe, library, *options, flavour="", model=True):
        self.ndpipe, self.library, self.log = ndpipe, library, library.with_suffix(".log")
        command = [
            "setarch",
            "-R",
            BUILD / flavour / "bin/ndpiped",
            "--no-module",
            "--state",
            ndpipe.state,
        ]
        command += [
            "--library",
            library,
            *(["--model", ndpipe.model] if model else []),
            *map(str, options),
        ]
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

    def status(self):
        return self.ndpipe.status()["agent"]

    def rows(self):
        return {
            os.path.relpath(row["path"], self.library): row
            for row in self.ndpipe("export", "--labels").rows
        }

    def expect(self, *names):
        wait_for(lambda: sorted(self.rows()) == sorted(names) and not self.status()["busy"])
