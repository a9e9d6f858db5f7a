import os
import random
import subprocess

from . import machine as m

SIGNATURES = {
    "jpeg": m.JPEG,
    "png": b"\x89PNG\r\n\x1a\n",
    "webp": b"RIFF\0\0\1\0WEBPVP8 ",
    "heif": b"\0\0\0\x18ftypheic",
    "tiff": b"MM\0*",
}
OTHERS = [
    b"RIFF\0\0\1\0WAVEfmt ",
    b"\0\0\0\x18ftypmp42",
    b"%PDF-1.7",
    bytes(4096) + m.JPEG,
    bytes(8192) + m.JPEG,
]


def every_extent_is_tagged(undo, fs, kind):
    device, chance = m.filesystem(undo, fs, kind), random.Random(0)
    photos, contents = {}, {}
    for index in range(250):
        path, name = m.MOUNT / f"{index}.jpg", list(SIGNATURES)[index % 5]
        start = SIGNATURES[name] if index % 25 < 20 else OTHERS[index % 5]
        contents[path] = start + chance.randbytes(
            chance.randrange(17000, 40000 if index % 50 else 1500000)
        )
        if index % 25 < 20:
            photos[path] = name
    slowly = {path: contents.pop(path) for path in list(contents)[1:26]}
    m.write_interleaved(slowly)
    for path, content in contents.items():
        path.write_bytes(content)
    os.sync()

    tags, fragmented = m.tags(device), 0
    assert len(photos) == 200
    assert set(tags) == {path.stat().st_ino for path in photos}
    for path, name in photos.items():
        tag, extents = tags[path.stat().st_ino], m.extents(path)
        assert (tag["format"], m.sectors(tag["extents"])) == (name, m.sectors(extents)), path
        fragmented += len(extents) > 1
    assert fragmented >= 5
    assert {inode for kind, inode in m.events() if kind == m.WRITTEN} == set(tags)

    m.ndpctl("detach", device)
    counters = m.counters()
    assert counters["tags_made"] == counters["tags_freed"] == 200
    assert counters["extents_made"] == counters["extents_freed"]


def writes_make_a_tag_stale(undo, fs):
    device, path = m.filesystem(undo, fs), m.MOUNT / "a.jpg"
    path.write_bytes(m.photo(1, 65536))
    inode = path.stat().st_ino

    def buffered(data, offset):
        with path.open("r+b") as file:
            os.pwrite(file.fileno(), data, offset)

    def zero_sectors():
        start = m.extents(path)[0][0] + 16
        m.run("blkdiscard", "-f", "--zeroout", f"--offset={start * 512}", "--length=4096", device)

    os.sync()
    for change in (
        lambda: buffered(b"x", 9000),
        lambda: m.write_directly(path, bytes(4096), 8192),
        zero_sectors,
    ):
        before = m.tags(device)[inode]["version"]
        assert m.ioctl(m.ACKNOWLEDGE, before) == 0
        m.events()
        (m.MOUNT / "other").write_bytes(os.urandom(50000))
        os.sync()
        assert (m.tags(device)[inode]["stale"], m.events()) == (False, [])
        change()
        os.sync()
        assert m.events() == [(m.WRITTEN, inode)]
        assert m.ioctl(m.ACKNOWLEDGE, before) == 1  # that version is no longer the newest
        assert m.sectors(m.tags(device)[inode]["extents"]) == m.sectors(m.extents(path))

    buffered(b"no longer a photo", 0)
    m.write_directly(m.MOUNT / "direct.jpg", m.photo(2, 8192))
    os.sync()
    assert m.tags(device) == {}
    assert (m.SIGHTED, 0) in m.events()

    path.write_bytes(m.photo(3, 1 << 20))
    os.sync()
    assert inode in m.tags(device)
    path.unlink()

    def trimmed():
        os.sync()
        subprocess.run(["fstrim", m.MOUNT], check=True)
        return m.tags(device) == {}

    m.wait_for(trimmed, "a discard to drop the tag", 60)
