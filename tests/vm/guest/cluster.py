"""Cases for two guests, a tuner and a store. Both run the same function, and meet between steps."""

import importlib.util
import json
import select
import shutil
import socket
import subprocess
import time
from errno import ECONNREFUSED, ENODEV, EPIPE, ETIMEDOUT
from pathlib import Path

from . import machine as m
from .agent import LIBRARY, Agent

ADDRESSES = {"tuner": "10.77.0.1", "store": "10.77.0.2"}
SPARE_ADDRESS = "10.77.0.3"  # the store has it too, and never announces it
PORT, MEETING_PORT = 7433, 7000
CREDENTIALS = m.SHARED / "credentials"
LEASE = 10


def reach_tuner():
    try:
        return socket.create_connection((ADDRESSES["tuner"], MEETING_PORT))
    except OSError:
        return None


def join(undo, side):
    """Bring up the network, and NATS on the tuner. Returns a function that awaits the other."""
    m.run("modprobe", "virtio_net")
    m.run("ip", "link", "set", "lo", "up")
    m.run("ip", "link", "set", "eth0", "up")
    for address in [ADDRESSES[side]] + [SPARE_ADDRESS] * (side == "store"):
        m.run("ip", "address", "add", f"{address}/24", "dev", "eth0")
    if side == "tuner":
        command = ["nats-server", "-c", (m.SHARED / "nats").read_text(), "--pid", "/mnt/nats.pid"]
        undo.callback(undo.enter_context(subprocess.Popen(command)).kill)
        with socket.create_server((ADDRESSES[side], MEETING_PORT)) as listener:
            line = listener.accept()[0]
    else:
        line = m.wait_for(reach_tuner, "the tuner", 500)
    undo.enter_context(line)

    def meet(meanwhile=lambda: None):
        line.sendall(b".")
        while not select.select([line], [], [], 2)[0]:
            meanwhile()
        assert line.recv(1), "the other guest gave up"

    return meet


def add_rdma_device(interface="eth0"):
    m.run("modprobe", "-a", "crc32_generic", "rdma_rxe", "rdma_ucm")
    m.run("rdma", "link", "add", "rxe0", "type", "rxe", "netdev", interface)


def rdma_packets():
    counters = Path("/sys/class/infiniband/rxe0/ports/1/hw_counters")
    (counters / "lifespan").write_text("0")
    return int((counters / "rcvd_pkts").read_text())


def set_peer(transport, address=ADDRESSES["store"], port=PORT):
    m.ndpctl("peer", "add", "store", f"{address}:{port}", "--transport", transport)


def start_agent(undo, side):
    m.filesystem(undo)
    shutil.copytree(CREDENTIALS, "/mnt/credentials")
    m.run("chown", "-R", "nobody", "/mnt/credentials")
    if side == "store":
        shutil.copytree(m.SHARED / "photos", LIBRARY)
    m.ndpctl("set", "--role", side)
    return Agent(undo, "--cluster", "/mnt/credentials", "--no-auto-train")


def ask_cluster(*words):
    done = m.run(m.BUILD / "bin/ndpipe", *words, "--cluster", CREDENTIALS, "--format", "jsonl")
    return json.loads(done.stdout)


def train():
    """Run a round, and return the transport that reached the store."""
    ask_cluster("train", "--method", "features", "--force", "--stats", "/mnt/stats")
    stats = json.loads(Path("/mnt/stats").read_text())
    assert stats["examples"] == 12
    return stats["stores"][0]["transport"]


def transports_of_status():
    return {node["name"]: node["transport"] for node in ask_cluster("status")["nodes"]}


def roles_of_status():
    return {node["name"]: node["role"] for node in ask_cluster("status")["nodes"]}


def a_round_over_rdma(undo, side):
    meet, agent = join(undo, side), start_agent(undo, side)
    if side == "store":
        agent.catch_up()
        agent.ask("teach", "--folders", LIBRARY)
    meet()
    if side == "tuner":
        set_peer("auto", SPARE_ADDRESS)
        assert train() == "tcp"
    meet()

    add_rdma_device()
    meet()
    if side == "tuner":
        m.wait_for(lambda: transports_of_status()["store"] == "rdma", "RDMA")
    meet()
    before = rdma_packets()
    meet()
    if side == "tuner":
        set_peer("rdma", SPARE_ADDRESS)
        assert train() == "rdma"
    meet()
    assert rdma_packets() - before > 10
    m.figures.append(f"the {side} took in {rdma_packets() - before} RDMA packets in a round")

    if side == "tuner":
        set_peer("tcp")
        assert train() == "tcp"
    meet()
    if side == "store":
        assert [row["version"] for row in agent.ask("model", "history")] == [1, 2, 3]
        assert roles_of_status()["store"] == "store"
        m.ndpctl("set", "--role", "both")
        m.wait_for(lambda: roles_of_status()["store"] == "both", "the new role")
        agent.stop()
    meet()


def start_member(undo, **options):
    spec = importlib.util.spec_from_file_location(
        "members", m.BUILD.parent / "tests/support/members.py"
    )
    members = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(members)
    member = members.Member(CREDENTIALS, **options)
    undo.callback(lambda: print(member.log()))
    undo.callback(member.close)
    m.wait_for(lambda: member.works("get", "ledger"), "NATS")
    return member


def echo_over_rdma(undo, meet):
    store = start_member(undo, agent=True)
    store("listen", address=f"0.0.0.0:{PORT}")

    def stay_until_met():
        store("announce", role="store")
        meet(lambda: store.works("announce", role="store"))

    stay_until_met()
    stay_until_met()
    add_rdma_device()
    m.wait_for(lambda: "over RDMA too" in store.log(), "the listener")
    stay_until_met()
    stay_until_met()


def links_over_rdma(undo, side):
    meet = join(undo, side)
    if side == "store":
        echo_over_rdma(undo, meet)
        return
    tuner = start_member(undo, agent=True)
    meet()
    assert tuner.call("store")["transport"] == "tcp"
    set_peer("rdma")
    assert "no RDMA device" in tuner.refusal(ENODEV, "call", name="store", role="store")

    add_rdma_device()
    assert "over RDMA" in tuner.refusal(ETIMEDOUT, "call", name="store", role="store")
    set_peer("auto")
    assert tuner.call("store")["transport"] == "tcp"
    meet()
    meet()

    set_peer("rdma", port=PORT + 1)
    assert "over RDMA" in tuner.refusal(ECONNREFUSED, "call", name="store", role="store")
    set_peer("auto", port=PORT + 1)
    assert "over TCP" in tuner.refusal(ECONNREFUSED, "call", name="store", role="store")
    set_peer("tcp")
    assert tuner.call("store")["transport"] == "tcp"
    m.ndpctl("peer", "remove", "store")
    before = rdma_packets()
    assert tuner.call("store", size=3 << 20)["transport"] == "rdma"
    assert rdma_packets() - before > (3 << 20) // 4096
    set_peer("rdma", SPARE_ADDRESS)
    for _ in range(10):
        tuner.call("store", size=20_000, times=5, links=6)
    tuner.call("store", pause=LEASE + 2)

    tuner.tell("call", name="store", role="store", times=1, pause=LEASE)
    time.sleep(LEASE / 2)
    m.run("tc", "qdisc", "add", "dev", "eth0", "root", "netem", "loss", "100%")
    assert json.loads(tuner.process.stdout.readline())["code"] in (EPIPE, ETIMEDOUT)
    m.run("tc", "qdisc", "delete", "dev", "eth0", "root")
    set_peer("rdma")
    m.wait_for(lambda: tuner.works("call", name="store", role="store", times=1), "a new link")
    meet()
