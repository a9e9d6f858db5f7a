"""A cluster's folder, and its NATS servers."""

import json
import os
import random
import shutil
import signal
import socket
import ssl
import subprocess
from pathlib import Path

from .agents import wait_for
from .programs import BUILD

ROUTE_PORT_OFFSET = 2000
SERVER = shutil.which("nats-server") or "/usr/sbin/nats-server"


def is_free(port):
    with socket.socket() as trial:
        try:
            trial.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def free_ports(count):
    """Below the ephemeral range, so that nothing takes one while its server is down."""
    ports: set[int] = set()
    while len(ports) < count:
        port = random.SystemRandom().randrange(10_000, 30_000)
        taken = {port - ROUTE_PORT_OFFSET, port + ROUTE_PORT_OFFSET} & ports
        if not taken and is_free(port) and is_free(port + ROUTE_PORT_OFFSET):
            ports.add(port)
    return sorted(ports)


class Nats:
    """Runs `ndpipe cluster init`. As a context manager, it also runs the servers.

    `prefix`, such as an nsenter command, goes before the servers and before `ndpipe cluster`.
    The methods that take indexes act on every server when given none.
    """

    def __init__(self, folder, servers=1, lease=2, host="127.0.0.1", prefix=()):
        self.folder, self.lease, self.prefix = Path(folder), lease, [*map(str, prefix)]
        self.addresses = [f"{host}:{port}" for port in free_ports(servers)]
        self.stems = ["nats-server"] if servers == 1 else [f"nats-server-{i}" for i in (1, 2, 3)]
        self.processes = {}
        self.run("init", "--nats", ",".join(self.addresses), "--lease", lease)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *problem):
        self.kill()

    def run(self, verb, *arguments, code=0):
        command = [BUILD / "bin/ndpipe", "cluster", verb, self.folder, *arguments]
        done = subprocess.run([*self.prefix, *map(str, command)], capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done.stderr

    def add(self, name, role):
        """Returns the host's folder, for --cluster."""
        self.run("add", name, "--role", role)
        return self.folder / name

    def remove(self, name, code=0):
        return self.run("remove", name, code=code)

    def log(self, index=0):
        return self.folder.with_name(f"{self.folder.name}.{self.stems[index]}.log")

    def start(self, *indexes):
        indexes = indexes or tuple(range(len(self.stems)))
        for index in indexes:
            command = [*self.prefix, SERVER, "-c", self.folder / f"{self.stems[index]}.conf"]
            with self.log(index).open("w") as log:
                self.processes[index] = subprocess.Popen(
                    command, stderr=log, start_new_session=True
                )
        wait_for(lambda: all(self.has_logged(index, "Server is ready") for index in indexes))
        if len(indexes) > 1:
            wait_for(lambda: any(self.has_logged(index, "metadata leader") for index in indexes))

    def has_logged(self, index, text):
        assert self.processes[index].poll() is None, self.log(index).read_text()
        return text in self.log(index).read_text()

    def kill(self, *indexes):
        for index in indexes or list(self.processes):
            process = self.processes.pop(index)
            process.kill()
            process.wait()

    def restart(self, wipe=False):
        self.kill()
        for stem in self.stems if wipe else ():
            shutil.rmtree(self.folder / f"{stem}.store")
        self.start()

    def freeze(self, *indexes, how=signal.SIGSTOP):
        for index in indexes or self.processes:
            self.processes[index].send_signal(how)
            if how == signal.SIGSTOP:  # Its threads run on until one of them has seen the signal.
                os.waitid(os.P_PID, self.processes[index].pid, os.WSTOPPED | os.WNOWAIT)

    def thaw(self, *indexes):
        self.freeze(*indexes, how=signal.SIGCONT)


class Raw:
    """NATS's own protocol, spoken to the first server with the folder's certificate."""

    def __init__(self, nats):
        host, port = nats.addresses[0].rsplit(":", 1)
        context = ssl.create_default_context(cafile=nats.folder / "nats.pem")
        context.load_cert_chain(nats.folder / "host.pem", nats.folder / "host.key")
        plain = socket.create_connection((host, int(port)), timeout=60)
        with plain.makefile("rb", buffering=0) as greeting:
            greeting.readline()
        self.socket = context.wrap_socket(plain, server_hostname="nats.ndpipe")
        self.replies = self.socket.makefile("rb")
        self.socket.sendall(b'CONNECT {"verbose": false}\r\nSUB inbox.authority.raw 1\r\n')

    def __enter__(self):
        return self

    def __exit__(self, *problem):
        self.replies.close()
        self.socket.close()

    def ask(self, subject, body):
        self.socket.sendall(f"PUB {subject} inbox.authority.raw {len(body)}\r\n{body}\r\n".encode())
        while not (line := self.replies.readline()).startswith(b"MSG"):
            assert line
        return json.loads(self.replies.readline())
