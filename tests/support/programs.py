"""Running the programs under test."""

import json
import os
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")


@dataclass
class Result:
    code: int
    out: str
    err: str
    stats: dict

    @cached_property
    def rows(self):
        return [json.loads(line) for line in self.out.split("\n") if line]

    @property
    def by_name(self):
        return {Path(row["path"]).name: row for row in self.rows}

    @property
    def paths(self):
        return [row["path"] for row in self.rows]


@dataclass
class Ndpipe:
    """The ndpipe command, tied to one catalog. Only `label` is given the model."""

    state: Path
    model: Path | None = None
    program: Path = BUILD / "bin/ndpipe"

    def command(self, *arguments):
        words = [os.fsdecode(word) if isinstance(word, bytes) else str(word) for word in arguments]
        name = (
            2 if words[0] in ("model", "cluster", "compact", "token", "labels", "vocabulary") else 1
        )
        options = ["--state", str(self.state), "--format", "jsonl"]
        if words[0] == "label" and self.model:
            options += ["--model", str(self.model)]
        return [str(self.program), *words[:name], *options, *words[name:]]

    def __call__(self, *arguments, code=0, env=None, wrapper=(), cwd=None):
        """Run it, and check that it exits with `code`, unless that is None."""
        with open(os.memfd_create("stats"), "rb") as stats:
            command = self.command(*arguments)
            at = command.index("--format")
            command[at:at] = ["--stats", f"/dev/fd/{stats.fileno()}"]
            done = subprocess.run(
                [*map(str, wrapper), *command],
                capture_output=True,
                env=os.environ | {key: str(value) for key, value in (env or {}).items()},
                cwd=cwd,
                pass_fds=[stats.fileno()],
                timeout=600,
            )
            summary = json.loads(stats.read() or "{}")
        result = Result(done.returncode, done.stdout.decode(), done.stderr.decode(), summary)
        assert code is None or result.code == code, result.err + result.out[-2000:]
        return result

    def start(self, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A shell makes its background jobs, and so their children, ignore Ctrl-C.
        command = ["env", "--default-signal=INT", *self.command(*arguments)]
        return subprocess.Popen(command, **(pipes | options))

    def features(self, *options, code=0):
        """The stored features of each path."""
        file = self.state.with_suffix(".npy")
        paths = self("export", "--features", file, *options, code=code).paths
        return dict(zip(paths, np.load(file), strict=True))

    def status(self):
        return self("status").rows[0]


def make(*words, **options):
    env = {
        key: value for key, value in os.environ.items() if not key.startswith(("MAKE", "MFLAGS"))
    }
    return subprocess.run(
        ["make", "-C", ROOT, *words], capture_output=True, text=True, env=env | options
    )


def preload(name, **variables):
    return {"LD_PRELOAD": str(BUILD / f"tests/{name}.so"), **variables}


def probe(*arguments, data=None):
    command = [BUILD / "tests/probe", *arguments]
    if data is not None and not isinstance(data, bytes):
        data = np.ascontiguousarray(data, dtype=np.float32).tobytes()
    done = subprocess.run(command, input=data, capture_output=True)
    assert done.returncode == 0, done.stderr
    return np.frombuffer(done.stdout, dtype=np.float32)


def in_mount_namespace(script):
    """A wrapper that runs shell commands first, with mounts that nobody else sees."""
    return ("unshare", "--map-root-user", "--mount", "sh", "-ec", f'{script}\nexec "$@"', "sh")
