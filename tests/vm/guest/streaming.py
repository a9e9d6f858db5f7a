import errno
import mmap
import os
import threading
import time
from pathlib import Path

from . import machine as m


def bytes_equal_the_files(undo, fs):
    m.filesystem(undo, fs)
    contents = {m.MOUNT / f"fragmented{i}": m.photo(i, 50001 + i) for i in range(6)}
    m.write_interleaved(contents)
    first = m.MOUNT / "fragmented0"
    if fs != "ext4":
        m.run("cp", "--reflink=always", first, m.MOUNT / "reflinked")
        with (m.MOUNT / "reflinked").open("r+b") as file:
            os.pwrite(file.fileno(), b"its own", 20000)
        contents[m.MOUNT / "reflinked"] = (
            contents[first][:20000] + b"its own" + contents[first][20007:]
        )
    for name, content in {"unsynced": m.photo(9, 2_000_003), "tiny": b"x", "empty": b""}.items():
        contents[m.MOUNT / name] = content
        (m.MOUNT / name).write_bytes(content)
    os.truncate(m.MOUNT / "tiny", 100000)
    contents[m.MOUNT / "tiny"] += bytes(99999)

    got = m.finish_stream(m.start_stream([m.opened(undo, path) for path in contents]))
    assert got == list(contents.values())
    counters = m.counters()
    assert counters["bytes_direct"] + counters["bytes_buffered"] == sum(map(len, got))
    assert fs == "btrfs" or counters["bytes_buffered"] == 0
    assert sum(int(line.split()[1]) for line in (m.DEBUGFS / "read_latency").open()) == len(got)


def only_what_was_opened_can_be_read(undo):
    device, path = m.filesystem(undo), m.MOUNT / "private.jpg"
    path.write_bytes(m.photo(1))
    path.chmod(0o600)
    assert b"Permission denied" in m.run(*m.AS_NOBODY, "head", "-c0", "/dev/ndpipe", code=1).stderr
    assert m.run(*m.AS_NOBODY, "cat", m.DEBUGFS / Path(device).name / "tags", code=1).stdout == b""

    expected = {
        m.opened(undo, path, os.O_PATH): -errno.EBADF,
        m.opened(undo, path, os.O_WRONLY): -errno.EBADF,
        999: -errno.EBADF,
        m.opened(undo, m.MOUNT): -errno.EINVAL,
        m.opened(undo, "/dev/null"): -errno.EINVAL,
        m.opened(undo, path): m.photo(1),
    }
    assert m.finish_stream(m.start_stream(expected)) == list(expected.values())


def a_write_during_a_read(undo):
    m.run("modprobe", "dm_delay")
    table = f"0 {m.SECTORS} delay /dev/vda 0 {{}} /dev/vda 0 {{}}"
    m.filesystem(undo, device=m.mapped(undo, "slow", table.format(0, 0)))
    path, versions = m.MOUNT / "a.jpg", [m.photo(seed, 1 << 20) for seed in range(4)]
    path.write_bytes(versions[0])
    os.sync()
    fd = m.opened(undo, path)

    # The write overtakes a slow read. A buffered write() could not: it waits for the inode's lock.
    mapping = undo.enter_context(mmap.mmap(m.opened(undo, path, os.O_RDWR), 0))
    m.remap("slow", table.format(3000, 0))
    for write, version in (
        (lambda _, data: mapping.write(data), versions[1]),
        (m.write_directly, versions[2]),
    ):
        stream = m.start_stream([fd])
        m.wait_for(lambda: m.delayed("slow")[0], "the read to start")
        write(path, version)
        assert m.finish_stream(stream) == [-errno.ESTALE]
        assert m.finish_stream(m.start_stream([fd])) == [version]

    # The write is queued already, and the read would overtake it.
    m.remap("slow", table.format(0, 4000))
    before = m.counters()["writes"]
    writer = threading.Thread(target=m.write_directly, args=(path, versions[3]))
    writer.start()
    m.wait_for(
        lambda: m.counters()["writes"] > before and m.delayed("slow")[1], "the write to start"
    )
    time.sleep(0.5)
    assert m.finish_stream(m.start_stream([fd]))[0] in (versions[3], -errno.ESTALE)
    writer.join()
    m.remap("slow", table.format(0, 0))
