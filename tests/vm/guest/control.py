import ctypes
import fcntl
import json
import os
import random
import socket
import struct
import subprocess
from contextlib import suppress
from pathlib import Path

from . import machine as m


def ndpctl_changes_and_shows(undo):
    command = [m.BUILD / "bin/ndpctl", "monitor", "--format", "json"]
    monitor = undo.enter_context(
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    )
    undo.callback(monitor.kill)
    monitor.stderr.readline()

    m.filesystem(undo)
    (m.MOUNT / "a.jpg").write_bytes(m.photo(1))
    os.sync()
    m.ndpctl("set", "--name", "store-1", "--role", "both")
    m.ndpctl("peer", "add", "tuner", "127.0.0.1:7000")
    m.ndpctl("peer", "add", "other", "[::1]:7001", "--transport", "rdma")
    m.ndpctl("peer", "add", "tuner", "127.0.0.2:7002", "--transport", "tcp")
    number = Path("/sys/block/vda/dev").read_text().strip()
    assert m.ndpctl() == {
        "node": {"name": "store-1", "role": "both"},
        "devices": [{"name": "vda", "number": number, "tags": 1, "stale": 1, "table_kib": 1}],
        "peers": [
            {"name": "tuner", "address": "127.0.0.2:7002", "transport": "tcp"},
            {"name": "other", "address": "[::1]:7001", "transport": "rdma"},
        ],
    }
    assert b"name vda" in m.run(m.BUILD / "bin/ndpctl").stdout
    m.ndpctl("peer", "remove", "other")
    m.ndpctl("detach", "/dev/vda")
    changes = ["attach", "set", "peer add", "peer add", "peer add", "peer remove", "detach"]
    assert [json.loads(monitor.stdout.readline())["change"] for _ in changes] == changes

    m.ndpctl("attach", "/dev/vda")
    assert "attached already" in m.ndpctl("attach", "/dev/vda", code=1)
    assert "not attached" in m.ndpctl("detach", "/dev/vdb", code=1)
    assert "no peer of that name" in m.ndpctl("peer", "remove", "other", code=1)
    assert "letters, digits" in m.ndpctl("set", "--name", "a\x1bb", code=1)
    with suppress(OSError):
        (m.PARAMETERS / "ring_events").write_text("0")
    assert (m.PARAMETERS / "ring_events").read_text() == "16384\n"


def only_an_administrator_changes_anything(undo):
    # The checkout may be out of any other user's reach, so this is root with all its other powers.
    lesser = ("setpriv", "--bounding-set=-sys_admin")
    for words in (
        ["attach", "/dev/vda"],
        ["detach", "/dev/vda"],
        ["set", "--name", "x"],
        ["peer", "add", "x", "127.0.0.1:1"],
        ["peer", "remove", "x"],
    ):
        assert "CAP_SYS_ADMIN" in m.ndpctl(*words, wrapper=lesser, code=1)
    assert m.ndpctl(wrapper=lesser) == {
        "node": {"name": "", "role": "unset"},
        "devices": [],
        "peers": [],
    }


def attribute(kind, payload):
    return struct.pack("HH", 4 + len(payload), kind) + payload + bytes(-len(payload) % 4)


def exchange(link, family, command, attributes, flags=0):
    """The replies, up to the acknowledgement or the end of a dump."""
    body = struct.pack("BBH", command, 1, 0) + attributes
    link.send(struct.pack("IHHII", 16 + len(body), family, 1 | 4 | flags, 0, 0) + body)
    replies = []
    with suppress(BlockingIOError):
        while True:
            replies.append(link.recv(1 << 16, socket.MSG_DONTWAIT))
    return replies


def random_messages(chance, count):
    link = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 16)
    reply = exchange(link, 16, 3, attribute(2, b"ndpipe\0"))[0]
    family = struct.unpack_from("H", reply, reply.index(struct.pack("HH", 6, 1)) + 4)[0]
    address = struct.pack("H", socket.AF_INET) + b"\1\1\x7f\0\0\1" + bytes(8)
    disks = [os.stat(f"/dev/vd{letter}").st_rdev for letter in "bc"]
    accepted = 0
    for _ in range(count):
        sound = {
            1: b"p%d\0" % chance.randrange(300),
            2: struct.pack("I", chance.randrange(5)),
            7: address,
        }
        sound |= {
            3: struct.pack("I", chance.choice(disks)),
            8: struct.pack("I", chance.randrange(4)),
        }
        command = chance.randrange(10)
        kinds = {2: [1, 2], 4: [3], 5: [3], 7: [1, 7, 8], 8: [1]}.get(command, [])
        kinds = [
            kind
            for kind in (*kinds, chance.randrange(99))
            if chance.random() < (0.9 if kind in kinds else 0.1)
        ]
        junk = chance.randbytes(chance.choice([0, 1, 3, 4, 16, 28, 64, 65]))
        body = b"".join(
            attribute(kind, sound.get(kind, junk) if chance.random() < 0.8 else junk)
            for kind in kinds
        )
        body = body[: chance.randrange(len(body) + 1)] if chance.random() < 0.05 else body
        replies = exchange(link, family, command, body, 0x300 if chance.random() < 0.1 else 0)
        accepted += struct.unpack_from("4xH10xi", replies[-1]) == (2, 0)
    link.close()
    return accepted


def random_ioctls(undo, chance, count, device):
    module, accepted = m.opened(undo, "/dev/ndpipe"), 0
    files = [m.opened(undo, path) for path in m.MOUNT.glob("*.jpg")]
    versions = [tag["version"] for tag in m.tags(device).values()]
    memory = ctypes.create_string_buffer(1 << 17)

    for _ in range(count):
        struct.pack_into("8Q", memory, 0, *(chance.randrange(1, 300) for _ in range(8)))
        request, argument = chance.choice(
            [
                (
                    m.REGISTER,
                    struct.pack(
                        "QIiII",
                        ctypes.addressof(memory),
                        chance.randrange(5),
                        chance.choice(files),
                        1,
                        0,
                    ),
                ),
                (
                    m.LIST_STALE,
                    struct.pack(
                        "QQII",
                        ctypes.addressof(memory),
                        chance.randrange(30000, 33000),
                        os.stat(device).st_rdev,
                        chance.randrange(4),
                    ),
                ),
                (m.ACKNOWLEDGE, chance.choice(versions)),
                (m.QUERY, chance.choice(versions)),
                (
                    m.COUNTERS,
                    struct.pack("QII", ctypes.addressof(memory), chance.randrange(20), 0),
                ),
                (0x4018BD05 + chance.randrange(99), bytes(24)),
            ]
        )
        argument = bytearray(argument)
        if chance.random() < 0.4:
            # Not the address of a listing, which the kernel would write to.
            first = 8 if request in (m.LIST_STALE, m.COUNTERS) else 0
            argument[chance.randrange(first, len(argument))] = chance.randrange(256)
        with suppress(OSError):
            fcntl.ioctl(module, request, argument)
            accepted += 1
    return accepted


def random_commands_and_messages(undo):
    device, chance = m.filesystem(undo), random.Random(0)
    for seed in range(20):
        (m.MOUNT / f"{seed}.jpg").write_bytes(m.photo(seed))
    os.sync()
    with (m.MOUNT / "0.jpg").open("rb") as photo:
        reads = int(m.run(m.BUILD / "tests/stream", "random", 3400, stdin=photo).stdout)
    accepted = [reads, random_ioctls(undo, chance, 3300, device), random_messages(chance, 3300)]
    m.figures.append(f"10,000 random commands; reads, ioctls and messages accepted: {accepted}")
    assert min(accepted) > 100
    assert m.ndpctl()["peers"]
    assert m.finish_stream(m.start_stream([m.opened(undo, m.MOUNT / "1.jpg")])) == [m.photo(1)]
