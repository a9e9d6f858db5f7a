"""A cluster of agents around a NATS server: on loopback, or in network namespaces."""

import os
import select
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .agents import children, wait_for
from .nats import Nats
from .networks import Network
from .programs import BUILD, Ndpipe

# For stores whose libraries do not change under them. With fanotify, each would hear of every file
# that any test writes, which takes more of the cores than its own work does.
UNWATCHED = ("--no-auto-train", "--no-fanotify", "--rescan", 86400)


@dataclass
class Across(Ndpipe):
    """The ndpipe command with --cluster. Its `state` is the folder of credentials."""

    prefix: tuple = ()

    def command(self, *arguments):
        words = super().command(*arguments)
        words[words.index("--state")] = "--cluster"
        return [*self.prefix, *words]


class Host:
    """One agent. `ndpipe` acts on its catalog alone, and `across` with its credentials."""

    def __init__(self, cluster, name, role, model):
        self.cluster, self.name, self.role, self.process = cluster, name, role, None
        self.folder = cluster.folder / name
        self.library, self.log = self.folder / "photos", self.folder / "log"
        self.library.mkdir(parents=True)
        self.log.touch()
        self.ndpipe = Ndpipe(self.folder / "state", model)
        self.credentials = cluster.nats.add(name, role)
        place = cluster.network and cluster.network.add(name)
        self.prefix, self.address = (place.prefix, place.address) if place else ((), "127.0.0.1")
        self.across = Across(self.credentials, prefix=self.prefix)

    def start(self, *options, model=True, env=None):
        command = ["setarch", "-R", BUILD / self.cluster.flavour / "bin/ndpiped", "--no-module"]
        command += ["--state", self.ndpipe.state, "--cluster", self.credentials]
        command += ["--listen", f"{self.address}:0", *self.cluster.options, *options]
        command += [] if "--http" in command else ["--no-http"]
        command += ["--model", self.ndpipe.model] if model else []
        command += ["--library", self.library] if self.role != "tuner" else []
        command[:0] = ["env", *(f"{key}={value}" for key, value in (env or {}).items())]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*self.prefix, *map(str, command)], stderr=log, start_new_session=True
            )
        return self

    def signal(self, number):
        """To both of its processes."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log.read_text()

    def kill(self):
        """On a busy machine the worker outlasts the watcher, and still has the catalog's lock."""
        workers = []
        with suppress(OSError):  # either may have ended already
            workers += map(os.pidfd_open, children(self.process.pid))
        self.signal(signal.SIGKILL)
        self.process.wait()
        for worker in workers:
            select.select([worker], [], [], 60)
            os.close(worker)

    def running(self):
        return self.process is not None and self.process.poll() is None

    def logged(self, text):
        return self.log.read_text(errors="replace").count(text)


class Cluster:
    """A context manager. Add hosts, fill their libraries, and then `start` them.

    `ndpipe` is the command with an admin's credentials. Every agent gets `options`.
    """

    def __init__(
        self, folder, model, options=("--no-auto-train",), namespaces=False, flavour="", **nats
    ):
        self.folder, self.model, self.options, self.flavour = Path(folder), model, options, flavour
        self.folder.mkdir(parents=True, exist_ok=True)
        self.network = Network() if namespaces else None
        prefix = self.network.hub.prefix if namespaces else ()
        place = {"host": Network.address, "prefix": prefix} if namespaces else {}
        self.nats = Nats(self.folder / "authority", **place, **({"lease": 3} | nats))
        self.ndpipe = Across(self.nats.folder, prefix=prefix)
        self.hosts = {}

    def __enter__(self):
        self.nats.__enter__()
        return self

    def __exit__(self, problem, *details):
        running = [host for host in self.hosts.values() if host.running()]
        try:
            for host in () if problem else running:
                host.signal(signal.SIGCONT)
                host.process.terminate()
            for host in () if problem else running:
                assert host.process.wait(60) == 0, host.log.read_text()
        finally:
            for host in running:
                host.kill()
            self.nats.kill()
            if self.network:
                self.network.close()
            for host in self.hosts.values():
                print(f"--- {host.name}\n{host.log.read_text(errors='replace')[-4000:]}")

    def __getitem__(self, name):
        return self.hosts[name]

    @property
    def stores(self):
        return [host for host in self.hosts.values() if host.role != "tuner"]

    def add(self, name, role="store", model=None):
        self.hosts[name] = Host(self, name, role, model or self.model)
        return self.hosts[name]

    def populate(self, stores=3):
        """A tuner, and stores named a, b, c..."""
        self.add("tuner", "tuner")
        return [self.add(name) for name in "abcdefgh"[:stores]]

    def start(self, *options, **choices):
        """Start those that are not running, and wait until all have joined and one leads."""
        for host in self.hosts.values():
            if not host.running():
                host.start(*options, **choices)
        self.settle()
        return self

    def nodes(self):
        return {node["name"]: node for node in self.ndpipe("status", code=None).rows[0]["nodes"]}

    def settle(self):
        def ready():
            result = self.ndpipe("status", code=None)
            nodes = {node["name"]: node for row in result.rows for node in row["nodes"]}
            hosts = [host for host in self.hosts.values() if host.process and host.running()]
            leads = any(node.get("leader") for node in nodes.values())
            return all(nodes.get(host.name, {}).get("transport") for host in hosts) and (
                leads or all(host.role == "store" for host in hosts)
            )

        wait_for(ready)
