"""Hosts in network namespaces of our own, on one bridge. It needs no privileges."""

import os
import subprocess
from pathlib import Path

from .agents import wait_for

SUBNET = "10.77.0"
TOOLS = os.environ | {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}


def can_make_networks():
    trial = ["unshare", "--map-root-user", "--net", "ip", "link", "add", "br0", "type", "bridge"]
    return subprocess.run(trial, capture_output=True, env=TOOLS).returncode == 0


class Namespace:
    """It lasts as long as its holder, which ends with this process at the latest."""

    def __init__(self, prefix, *options):
        command = [*prefix, "unshare", *options, "--net", "cat"]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE)
        self.pid = self.holder.pid
        wait_for(lambda: Path(f"/proc/{self.pid}/comm").read_text() == "cat\n")
        self.prefix = ["nsenter", "-t", str(self.pid), "-U", "-n", "--preserve-credentials"]
        self.run("ip link set lo up")

    def run(self, script):
        subprocess.run([*self.prefix, "sh", "-ec", script], check=True, env=TOOLS)

    def close(self):
        self.holder.communicate()


class Network:
    """NATS and the commands belong on the `hub`, which has the bridge."""

    address = f"{SUBNET}.1"

    def __init__(self):
        self.hub = Namespace((), "--map-root-user")
        # Else it takes its ports' lowest address, and cutting that one cuts all the others off too.
        self.hub.run("ip link add br0 address 02:00:00:00:00:01 up type bridge")
        self.hub.run(f"ip addr add {self.address}/24 dev br0")
        self.hosts = {}

    def add(self, name):
        """Frames have Ethernet's usual size, so that the counters see every header."""
        host = self.hosts[name] = Namespace(self.hub.prefix)
        host.port, host.address = f"port{len(self.hosts)}", f"{SUBNET}.{len(self.hosts) + 1}"
        self.hub.run(
            f"ip link add {host.port} type veth peer name eth0 netns {host.pid}\n"
            f"ip link set {host.port} master br0 up"
        )
        host.run(f"ip addr add {host.address}/24 dev eth0; ip link set eth0 gso_max_segs 1 up")
        return host

    def close(self):
        for namespace in (*self.hosts.values(), self.hub):
            namespace.close()

    def traffic(self, name):
        """The bytes that its interface has received and sent."""
        lines = Path(f"/proc/{self.hosts[name].pid}/net/dev").read_text().splitlines()
        counters = next(line for line in lines if "eth0:" in line).split(":")[1].split()
        return int(counters[0]), int(counters[8])

    def cut(self, name):
        """Its link stays up, and what it sends goes nowhere."""
        self.hub.run(f"ip link set {self.hosts[name].port} nomaster")

    def mend(self, name):
        self.hub.run(f"ip link set {self.hosts[name].port} master br0")
        self.hosts[name].run("ip neigh flush dev eth0")
        self.hub.run("ip neigh flush dev br0")

    def throttle(self, name, megabits):
        """Both ways. None lifts the limit."""
        host = self.hosts[name]
        for namespace, device in ((host, "eth0"), (self.hub, host.port)):
            namespace.run(f"tc qdisc del dev {device} root 2>/dev/null || true")
            if megabits:
                shape = f"rate {megabits}mbit burst {max(16000, 125 * megabits)} latency 50ms"
                namespace.run(f"tc qdisc add dev {device} root tbf {shape}")
