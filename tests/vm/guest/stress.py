import ctypes
import fcntl
import os
import struct
import subprocess
import threading
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

from . import machine as m


def keep_writing(undo):
    """Write and overwrite photos in the background until the case ends."""
    stop = threading.Event()

    def write():
        for seed in count():
            if stop.wait(0.01):
                return
            with suppress(OSError), (m.MOUNT / f"{seed % 40}.jpg").open("wb", buffering=0) as file:
                file.write(m.photo(seed))
                os.fsync(file.fileno())

    writer = threading.Thread(target=write)
    writer.start()
    undo.callback(writer.join)
    undo.callback(stop.set)


def load_and_unload_under_writes(undo):
    device = m.filesystem(undo)
    keep_writing(undo)
    for _ in range(50):
        m.wait_for(lambda: m.counters()["tags_made"], "a tag")
        m.unload()
        m.load()
        m.ndpctl("attach", device)


def removal_under_load(undo):
    m.filesystem(undo, device="/dev/vdc")
    keep_writing(undo)
    m.wait_for(lambda: m.counters()["tags_made"] > 5, "some tags")
    virtio, driver = (
        Path("/sys/block/vdc/device").resolve().name,
        Path("/sys/bus/virtio/drivers/virtio_blk"),
    )
    (driver / "unbind").write_text(virtio)
    undo.callback((driver / "bind").write_text, virtio)
    m.wait_for(lambda: not m.ndpctl()["devices"], "the device to be detached")
    counters = m.counters()
    assert (counters["tags_made"], counters["extents_made"]) == (
        counters["tags_freed"],
        counters["extents_freed"],
    )

    # Being attached does not hold a device open.
    m.ndpctl("attach", m.mapped(undo, "brief", "0 4096 linear /dev/vdb 0"))
    m.run("dmsetup", "--noudevsync", "remove", "brief")
    m.wait_for(lambda: not m.ndpctl()["devices"], "the mapping to be detached")


def fio_finds_its_data_unchanged(undo):
    m.filesystem(undo)
    job = [
        "fio",
        f"--directory={m.MOUNT}",
        "--size=8m",
        "--nrfiles=8",
        "--rw=randwrite",
        "--bsrange=4k-128k",
    ]
    job += [
        "--verify=pattern",
        "--verify_pattern=0xffd8ffe0%o",
        "--verify_fatal=1",
        "--verify_state_save=0",
    ]
    job += ["--name=buffered", "--fsync=8", "--end_fsync=1", "--name=direct", "--direct=1"]
    subprocess.run(job, check=True, stdout=subprocess.DEVNULL, cwd="/mnt")
    assert m.counters()["tags_made"] >= 8


def hold_tags(undo, device, wanted):
    """Tags of empty files, with extents in the second half of the device, which is unused."""
    module, extent = m.opened(undo, "/dev/ndpipe"), ctypes.create_string_buffer(16)
    for index in range(wanted):
        fd = os.open(f"{m.MOUNT}/{index}", os.O_RDONLY | os.O_CREAT)
        struct.pack_into("QQ", extent, 0, m.SECTORS // 2 + 8 * index, 4)
        fcntl.ioctl(module, m.REGISTER, struct.pack("QIiII", ctypes.addressof(extent), 1, fd, 1, 0))
        os.close(fd)
    os.sync()
    assert m.ndpctl()["devices"][0]["tags"] >= wanted


def overhead(undo):
    m.run("modprobe", "null_blk", "memory_backed=1", "irqmode=0", "gb=1", "max_sectors=2048")
    m.run(*m.MKFS["ext4"], "-N110000", "/dev/nullb0")
    device = m.filesystem(undo, device="/dev/nullb0", make=False)
    files = {"another file": bytes(1 << 17), "a photo": m.photo(1, 1 << 17)}
    for name, content in files.items():
        (m.MOUNT / name).write_bytes(content)
    os.sync()
    with ExitStack() as briefly:
        hold_tags(briefly, device, 100_000)
    kinds = [
        (name, pages, way) for name in files for way in ("buffered", "direct") for pages in (1, 32)
    ]

    kinds += [("a photo", pages, "first") for pages in (1, 8, 32)]

    def measure():
        return [
            int(m.run(m.BUILD / "tests/stream", "time", m.MOUNT / name, pages, way).stdout)
            for name, pages, way in kinds
        ]

    tapped = measure()
    m.unload()
    plain = measure()
    m.load()
    added = [(kind, more - less) for kind, more, less in zip(kinds, tapped, plain, strict=True)]
    m.figures += [
        f"the tap adds {cost} instructions to a {way} write of {pages} pages of {name}"
        for (name, pages, way), cost in added
    ]
    # Making a tag for a photo of one page is known to be over the budget: see performance.md.
    over = [kind for kind, cost in added if cost > 600 + 150 * kind[1]]
    assert over in ([], [("a photo", 1, "first")])
