"""The guest's devices, filesystems and module. `undo` is the ExitStack of the running case."""

import fcntl
import json
import mmap
import os
import random
import struct
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

BUILD, MODULE = Path(sys.argv[1]), sys.argv[2]
SHARED, MOUNT = Path("/mnt/shared"), Path("/mnt/disk")
DEBUGFS, PARAMETERS = Path("/sys/kernel/debug/ndpipe"), Path("/sys/module/ndpipe/parameters")
AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
SECTORS = 800 << 11
JPEG = (SHARED / "photo.jpg").read_bytes()

# From include/uapi/ndpipe.h.
REGISTER, ACKNOWLEDGE, QUERY, LIST_STALE = 0x4018BD01, 0x4018BD02, 0xC018BD03, 0xC018BD04
COUNTERS = 0xC010BD05
WRITTEN, SIGHTED, LOST = 1, 2, 3

figures = []


def run(*words, code=0, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, **options)
    assert code is None or done.returncode == code, (words, done.returncode, done.stderr)
    return done


def ndpctl(*words, wrapper=(), code=0):
    done = run(*wrapper, BUILD / "bin/ndpctl", *words, "--format", "json", code=code, text=True)
    return json.loads(done.stdout) if done.stdout else done.stderr


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what}"
        time.sleep(0.2)
    return result


def counters():
    return {name: int(value) for name, value in map(str.split, (DEBUGFS / "counters").open())}


def load():
    run("insmod", MODULE)


def unload():
    """The slab allocator complains of any object that is left."""
    wait_for(lambda: not run("rmmod", "ndpipe", code=None).returncode, "the module to be idle", 30)


def mapped(undo, name, table):
    run("dmsetup", "--noudevsync", "create", name, "--table", table)
    undo.callback(run, "dmsetup", "--noudevsync", "remove", "--retry", name, code=None)
    return (
        "/dev/dm-"
        + run(
            "dmsetup", "info", "-c", "--noheadings", "-o", "minor", name, text=True
        ).stdout.strip()
    )


def remap(name, table):
    run("dmsetup", "--noudevsync", "reload", name, input=table.encode())
    run("dmsetup", "--noudevsync", "resume", "--nolockfs", name)


def delayed(name):
    """The reads and the writes that a dm-delay device is holding back."""
    return [int(count) for count in run("dmsetup", "status", name).stdout.split()[3:5]]


def mirror(undo):
    run("modprobe", "raid1")
    Path("/sys/module/md_mod/parameters/new_array").write_text("md0")
    md = Path("/sys/block/md0/md")
    settings = [("level", "raid1"), ("metadata_version", "none"), ("raid_disks", 2)]
    for slot, disk in enumerate(("vdb", "vdc")):
        settings += [
            ("new_dev", Path(f"/sys/block/{disk}/dev").read_text()),
            (f"dev-{disk}/slot", slot),
        ]
        settings += [(f"dev-{disk}/size", SECTORS // 2)]
    for name, value in (
        *settings,
        ("component_size", SECTORS // 2),
        ("resync_start", "none"),
        ("array_state", "active"),
    ):
        (md / name).write_text(str(value))
    undo.callback((md / "array_state").write_text, "clear")
    return "/dev/md0"


def stack(undo, kind):
    if kind == "partition":
        run(
            "sfdisk",
            "-q",
            "--wipe=always",
            "/dev/vda",
            input=f"2048,9999\n20480,{SECTORS}\n".encode(),
        )
        undo.callback(run, "sfdisk", "-q", "--delete", "/dev/vda")
        return "/dev/vda2"
    if kind == "raid1":
        return mirror(undo)
    if kind == "crypt":
        run("modprobe", "-a", "dm_crypt", "xts", "ecb")
        return mapped(
            undo,
            kind,
            f"0 {SECTORS} crypt aes-xts-plain64 {bytes(range(32)).hex()} 0 /dev/vda 4096",
        )
    return "/dev/vda" if kind == "disk" else mapped(undo, kind, f"0 {SECTORS} linear /dev/vda 4096")


MKFS = {
    "ext4": ("mkfs.ext4", "-qF", "-b4096", "-Jsize=4", "-Elazy_itable_init=1,lazy_journal_init=1"),
    "xfs": ("mkfs.xfs", "-qf"),
    "btrfs": ("mkfs.btrfs", "-qf"),
}


def filesystem(undo, fs="ext4", kind="disk", device=None, make=True, attach=True):
    """Mount a new filesystem at MOUNT, and only then attach its device."""
    device = device or stack(undo, kind)
    if make:
        run(*MKFS[fs], device)
    MOUNT.mkdir(exist_ok=True)
    run("mount", "-t", fs, *(["-onoinit_itable"] if fs == "ext4" else []), device, MOUNT)
    undo.callback(run, "umount", MOUNT, code=None)
    if attach:
        ndpctl("attach", device)
    return device


def photo(seed, size=20000):
    """A real JPEG, and after it bytes that no other seed has."""
    return JPEG + random.Random(seed).randbytes(size - len(JPEG))


def write_interleaved(contents, chunk=8192):
    """Write files a piece at a time, and flush each piece, so that they come out fragmented."""
    files = {path: path.open("wb", buffering=0) for path in contents}
    for at in range(0, max(map(len, contents.values())), chunk):
        for path, file in files.items():
            file.write(contents[path][at : at + chunk])
            os.fdatasync(file.fileno())
    for file in files.values():
        file.close()


def write_directly(path, data, offset=0):
    with mmap.mmap(-1, len(data)) as aligned:
        aligned[:] = data
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
        os.pwrite(fd, aligned, offset)
        os.close(fd)


def extents(path):
    """What FIEMAP reports within the file's length, as (sector, count)."""
    request = bytearray(struct.pack("QQIIII", 0, 2**63, 1, 0, 256, 0) + bytes(56 * 256))
    with open(path, "rb") as file:
        fcntl.ioctl(file, 0xC020660B, request)
    end = -(-os.stat(path).st_size // 4096) * 4096
    found = (
        struct.unpack_from("QQQ", request, 32 + 56 * i)
        for i in range(struct.unpack_from("I", request, 20)[0])
    )
    return [
        (at // 512, min(size, end - offset) // 512) for offset, at, size in found if offset < end
    ]


def sectors(ranges):
    return {sector for start, count in ranges for sector in range(start, start + count)}


def tags(device):
    found = {}
    for line in (DEBUGFS / Path(device).name / "tags").read_text().splitlines():
        inode, generation, sequence, kind, state, *ranges = line.split()
        version = struct.pack(
            "QQII", int(sequence), int(inode), int(generation), os.stat(device).st_rdev
        )
        pairs = [tuple(map(int, text.split("+"))) for text in ranges]
        found[int(inode)] = {
            "format": kind,
            "stale": state == "stale",
            "extents": pairs,
            "version": version,
        }
    return found


def events():
    """Those that are waiting, as (type, inode)."""
    fd, data = os.open("/dev/ndpipe", os.O_RDONLY | os.O_NONBLOCK), b""
    with suppress(BlockingIOError):
        data = os.read(fd, 1 << 21)
    os.close(fd)
    return [(kind, inode) for _, inode, _, _, kind, _, _ in struct.iter_unpack("QQIIHHI", data)]


def ioctl(request, argument):
    with open("/dev/ndpipe", "rb", buffering=0) as module:
        return fcntl.ioctl(module, request, bytearray(argument))


def start_stream(descriptors, wrapper=()):
    command = [*wrapper, BUILD / "tests/stream", "read", *map(str, descriptors)]
    inherited = [fd for fd in descriptors if os.path.lexists(f"/proc/self/fd/{fd}")]
    return subprocess.Popen(command, stdout=subprocess.PIPE, pass_fds=inherited)


def finish_stream(process):
    """For each descriptor its bytes, or a negative errno."""
    header, _, data = process.communicate()[0].partition(b"\n")
    assert process.returncode == 0
    results = []
    for size in (int(field.split(b",")[0]) for field in header.split()):
        results.append(data[:size] if size >= 0 else size)
        data = data[max(size, 0) :]
    return results


def opened(undo, path, flags=os.O_RDONLY):
    fd = os.open(path, flags)
    undo.callback(os.close, fd)
    return fd
