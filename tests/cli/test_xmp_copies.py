"""The user's keywords, in sidecars and inside photos, are copied into the fields that we make."""

import shutil
import struct

from support.pictures import encode, picture, write, write_photo
from support.sidecars import (
    edit,
    exiftool,
    export,
    make,
    ours,
    read,
    read_all,
    seen_by_managers,
    teach,
)

CATEGORIES = '<Category Assigned="0">Pets<Category Assigned="1">cat</Category></Category>'
OTHER_FIELDS = {
    "subject": (["-XMP-dc:Subject=cat"], ["cat"]),
    "lightroom": (
        ["-Subject=Pets", "-Subject=cat", "-Subject=sea", "-HierarchicalSubject=Pets|cat"],
        ["Pets/cat", "sea"],
    ),
    "microsoft": (["-XMP-microsoft:LastKeywordXMP=Pets/cat"], ["Pets/cat"]),
    "mediapro": (["-XMP-mediapro:CatalogSets=Pets|cat"], ["Pets/cat"]),
    "acdsee": ([f"-XMP-acdsee:Categories=<Categories>{CATEGORIES}</Categories>"], ["Pets/cat"]),
    "pdf": (["-XMP-pdf:Keywords=cat, sea"], ["cat", "sea"]),
}


def test_fields_that_we_make_carry_the_sidecars_other_keywords(ndpipe, photo):
    for seed, (name, (tags, _)) in enumerate(OTHER_FIELDS.items(), 1):
        make(photo.with_name(f"{name}.jpg.xmp"), more=tags)
        write_photo(photo.with_name(f"{name}.jpg"), seed)
    ndpipe("label", photo.parent)
    export(ndpipe)
    found = read_all(photo.parent.glob("*.xmp"))
    for name, (_, paths) in OTHER_FIELDS.items():
        flat, _, digikam = found[f"{name}.jpg.xmp"]
        assert "cat" in flat and sorted(digikam) == sorted(["NDPipe/tabby", *paths]), name
    assert teach(ndpipe, photo) == ["cat"] * 6 + ["sea"] * 2


INSIDE = {
    "xmp.jpg": ("JPEG", "-XMP-lr:HierarchicalSubject=Pets|café"),
    "long.jpg": (
        "JPEG",
        *(f"-XMP-dc:Subject={n:02}{'x' * 1000}" for n in range(70)),
        "-Subject=café",
    ),
    "latin.jpg": ("JPEG", "-IPTC:Keywords=café"),
    "utf8.jpg": ("JPEG", "-IPTC:CodedCharacterSet=UTF8", "-IPTC:Keywords=café"),
    "windows.jpg": ("JPEG", "-XPKeywords=sea;café"),
    "xmp.png": ("PNG", "-XMP-dc:Subject=café"),
    "zipped.png": ("PNG", "-z", "-XMP-dc:Subject=café"),
    "iptc.png": ("PNG", "-IPTC:Keywords=café"),
    "xmp.tif": ("TIFF", "-XMP-dc:Subject=café"),
    "iptc.tif": ("TIFF", "-IPTC:Keywords=café"),
    "xmp.webp": ("WEBP", "-XMP-dc:Subject=café"),
    "xmp.gif": ("GIF", "-XMP-dc:Subject=café"),
    "xmp.avif": ("AVIF", "-XMP-dc:Subject=café"),
    "windows.avif": ("AVIF", "-XPKeywords=café"),
}


def test_fields_that_we_make_carry_the_keywords_inside_the_photo(ndpipe, sure_of_tabby, tmp_path):
    for name, (kind, *tags) in INSIDE.items():
        file = write(tmp_path / "photos" / name, encode(picture(), kind))
        exiftool("-overwrite_original", *tags, file)
    ndpipe("label", file.parent, "--model", sure_of_tabby)
    export(ndpipe)
    found = read_all(file.parent.glob("*.xmp"))
    for name in INSIDE:
        parent = "Pets" * (name == "xmp.jpg")
        expected = ["café", f"{parent}|café".strip("|"), f"{parent}/café".strip("/")]
        assert all(map(list.__contains__, found[f"{name}.xmp"], expected)), name
    assert found["windows.jpg.xmp"][2] == ["sea", "café", "NDPipe/tabby"]


def test_keywords_inside_big_tiff_cr3_and_raf_are_carried(ndpipe, photo, sidecar):
    """Bare containers, which exiftool reads alike, take the place of a labelled photo."""
    packet = make(photo.parent.with_name("packet.xmp"), ["cat"]).read_bytes()
    edit(photo, "-XMP-dc:Subject=cat")
    jpeg, uuid = photo.read_bytes(), bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
    for content in (
        b"II+\0" + struct.pack("<HHQQHHQQQ", 8, 0, 16, 1, 700, 1, len(packet), 52, 0) + packet,
        b"\0\0\0\x10ftypcrx \0\0\0\1"
        + struct.pack(">I4s", 24 + len(packet), b"uuid")
        + uuid
        + packet,
        b"FUJIFILMCCD-RAW ".ljust(84, b"\0")
        + struct.pack(">II", 148, len(jpeg))
        + bytes(56)
        + jpeg,
    ):
        assert (
            exiftool("-m", "-s3", "-Subject", write(photo.with_name("bare"), content)) == b"cat\n"
        )
        photo.write_bytes(content)
        sidecar.unlink(missing_ok=True)
        ndpipe("export", "--xmp")
        assert sidecar.read_text().count("<rdf:li>cat<") == 3


def test_keywords_inside_real_photos_are_carried(ndpipe, sure_of_tabby, data, tmp_path):
    (tmp_path / "photos").mkdir()
    names = ("iphone_grid.heic", "irot.avif", "motion_trailer.jpg", "animated.webp", "photo.tiff")
    for name in names:
        shutil.copyfile(data / "formats" / name, tmp_path / "photos" / name)
    edit(tmp_path / "photos", "-XMP-lr:HierarchicalSubject=Pets|cat")
    ndpipe("label", tmp_path / "photos", "--model", sure_of_tabby)
    ndpipe("export", "--xmp")
    found = read_all(tmp_path.glob("photos/*.xmp"))
    assert all("Pets/cat" in found[f"{name}.xmp"][2] for name in names)


def test_a_photo_whose_keywords_cannot_be_read_gets_no_sidecar(ndpipe, photo, sidecar):
    edit(photo, "-XMP-dc:Subject=cat", "-XMP-xmp:Rating=4")
    broken = photo.read_bytes().replace(b"</xmp:Rating>", b"</xmp:Ratinx>")
    photo.write_bytes(broken)
    assert f"would hide the keywords inside {photo}" in ndpipe("export", "--xmp", code=3).err
    assert not sidecar.exists()
    photo.write_bytes(broken.replace(b"dc:subject", b"dc:creator"))
    assert ndpipe("export", "--xmp").paths == [str(photo)]


def test_sidecars_of_release_0_1_0_are_mended(ndpipe, photo, sidecar):
    edit(photo, "-XMP-dc:Subject=cat", "-XMP-lr:HierarchicalSubject=Pets|cat")
    photo.chmod(0o600)
    make(sidecar, *ours("tabby", "AC/DC")).chmod(0o644)
    ndpipe("teach", "AC/DC", photo)
    export(ndpipe)
    assert seen_by_managers(photo) == ["Pets>cat"]
    assert sidecar.stat().st_mode & 0o777 == 0o600
    assert read(sidecar)[0][2] == ["NDPipe/tabby", "Pets/cat", "NDPipe/AC\u2215DC"]
    # It left empty lists behind when its last keyword went.
    text = make(sidecar, ["sea"], ["gone"], ["gone"]).read_text()
    sidecar.write_text(text.replace("<rdf:li>gone</rdf:li>", ""))
    ndpipe("teach", "--remove", "AC/DC", photo)
    export(ndpipe, "--min-score", 1)
    assert "TagsList" not in sidecar.read_text() and read(sidecar)[0] == [["sea"], [], []]


def test_copies_follow_what_the_user_changes(ndpipe, photo, sidecar):
    make(sidecar, ["cat", "sea"], ["Pets|cat", "sea"])
    export(ndpipe)
    edit(sidecar, "-Subject-=sea", "-HierarchicalSubject-=sea", "-HierarchicalSubject+=In|Rome")
    assert teach(ndpipe, photo) == ["Rome", "cat"]
    export(ndpipe, "--head", "base")
    assert seen_by_managers(photo) == ["In>Rome", "Pets>cat"]
    edit(sidecar, "-TagsList-=Pets/cat", "-TagsList+=sun")  # Immich writes this field alone
    export(ndpipe, "--head", "base")
    assert sorted(read(sidecar)[0][2]) == ["In/Rome", "NDPipe/tabby", "sun"]


def test_copies_follow_the_photo_until_the_user_keeps_the_sidecar(ndpipe, photo, sidecar):
    for word in ("cat", "dog"):
        edit(photo, f"-XMP-dc:Subject={word}")
        export(ndpipe)
        assert seen_by_managers(photo) == [word]
    edit(sidecar, "-XMP-xmp:Rating=4")
    edit(photo, "-all=")
    export(ndpipe)
    assert seen_by_managers(photo) == ["dog"]


def test_our_keywords_inside_a_photo_are_not_copied(ndpipe, photo, sidecar):
    edit(photo, "-TagsList=NDPipe/owl", "-Subject=owl", "-IPTC:Keywords=owl", "-IPTC:Keywords=sea")
    export(ndpipe)
    assert read(sidecar)[0] == [["sea", *words] for words in ours("tabby")]
