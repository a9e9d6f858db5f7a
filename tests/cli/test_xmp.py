"""Keywords in XMP sidecars, as exiftool writes and reads them."""

import os
import shutil
import struct

import pytest
from support.models import write_opinionated
from support.pictures import encode, picture, write, write_photo
from support.programs import preload
from support.sidecars import exiftool, make, ours, read, read_all, seen_by_managers, teach


@pytest.fixture(scope="module")
def sure_of_tabby(tmp_path_factory):
    return write_opinionated(tmp_path_factory.mktemp("sure"), {281: 0.8, 1: 0.2})


@pytest.fixture
def photo(ndpipe, sure_of_tabby, tmp_path):
    ndpipe.model = sure_of_tabby
    ndpipe("label", write_photo(tmp_path / "photos/a.jpg"))
    return tmp_path / "photos/a.jpg"


@pytest.fixture
def sidecar(photo):
    return photo.with_name("a.jpg.xmp")


def test_only_confident_labels_go_into_the_three_fields(ndpipe, photo, sidecar):
    row = {"path": str(photo), "sidecar": str(sidecar), "keywords": ["tabby"]}
    assert ndpipe("export", "--xmp", "--dry-run").rows == [row]
    assert ndpipe("export", "--xmp", "--min-score", 0.9).rows == []
    assert not sidecar.exists()
    assert ndpipe("export", "--xmp").rows == [row]
    assert read(sidecar) == (ours("tabby"), {"SourceFile": str(sidecar)})
    written = sidecar.stat()
    assert ndpipe("export", "--xmp").rows == [] and sidecar.stat().st_ino == written.st_ino
    ndpipe("teach", "<Tom> & 猫", photo)
    ndpipe("export", "--xmp", "--min-score", 0.1)
    assert read(sidecar)[0] == ours("tabby", "goldfish", "<Tom> & 猫")
    assert photo.read_bytes() == encode(picture())


@pytest.mark.parametrize("name", ["a.jpg.xmp", "a.jpg.XMP", "a.xmp", "a.XMP"])
def test_the_sidecar_that_exists_is_used(ndpipe, photo, name):
    existing = make(photo.with_name(name), ["mine"])
    ndpipe("export", "--xmp")
    assert read(existing)[0][0] == ["mine", "NDPipe/tabby"]
    assert set(photo.parent.iterdir()) == {photo, existing}
    assert teach(ndpipe, photo) == ["mine"]


def test_photos_that_share_a_sidecar_all_keep_their_keywords(ndpipe, photo):
    shared = make(photo.with_name("a.xmp"), ["mine"])
    ndpipe("teach", "cat", photo)
    ndpipe("teach", "dog", write(photo.with_name("a.png"), encode(picture(1), "PNG")))
    assert len(ndpipe("export", "--xmp").rows) == 1
    assert read(shared)[0] == [["mine", *words] for words in ours("tabby", "cat", "dog")]
    assert ndpipe("export", "--xmp").rows == []


def test_stale_keywords_go_and_all_else_stays(ndpipe, photo, sidecar):
    mine = [["cat", "NDPipeline"], ["Pets|cat"], ["Pets/cat"]]
    more = [
        "-XMP-xmp:Rating=4",
        "-XMP-dc:Title-fr=Été",
        "-XMP-exif:GPSLatitude=48.85",
        "-XMP-crs:Exposure2012=+0.50",
        "-XMP-mwg-rs:RegionInfo={RegionList=[{Name=Ann,Type=Face,Area={X=0.5,Y=0.25}}]}",
        # The XMP standard calls some of these aliases of the others.
        "-XMP-tiff:Artist=Ann",
        "-XMP-dc:Creator=Bob",
        "-XMP-tiff:Software=digiKam",
        "-XMP-tiff:ImageDescription=see http://ns.adobe.com/tiff/1.0/'s list",
        "-XMP-exif:DateTimeDigitized=2020:01:02 03:04:05",
        "-XMP-xmp:CreateDate=2021:01:02 03:04:05",
        "-XMP-pdf:Author=Cy",
    ]
    stale = [old + words for old, words in zip(ours("owl"), mine, strict=True)]
    real = make(photo.parent.with_name("real.xmp"), *stale, more=more)
    real.chmod(0o640)
    sidecar.symlink_to(real)
    rest = read(sidecar)[1]
    assert len(rest) == len(more) + 1
    ndpipe("export", "--xmp")
    assert read(sidecar) == ([a + b for a, b in zip(mine, ours("tabby"), strict=True)], rest)
    assert sidecar.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    ndpipe("export", "--xmp", "--min-score", 1)
    assert read(sidecar) == (mine, rest)


def test_keywords_are_taught_once_by_their_last_part(ndpipe, photo, sidecar):
    make(sidecar, ["Pets", "cat", "AC/DC", "café"], ["Pets", "Pets|cat"], ["Pets/cat", "In/Rome"])
    counts = ndpipe("teach", "--xmp", photo.parent).rows
    assert counts == [{"taught": 4, "removed": 0, "unchanged": 0, "refused": 0}]
    assert teach(ndpipe, photo) == ["AC/DC", "Rome", "café", "cat"]
    text = make(sidecar, ["owl", "blank"], [], ["In/Oslo"]).read_text()
    bare = text.replace("blank", " ").replace("<rdf:Seq>\n    <rdf:li>In/Oslo", "In/Oslo")
    sidecar.write_text(bare.replace("Oslo</rdf:li>\n   </rdf:Seq>", "Oslo"))
    assert "rdf:Seq" not in sidecar.read_text()
    assert teach(ndpipe, photo, "--replace") == ["Oslo", "owl"]


# What photo managers make of our keyword when they save the sidecar again.
RESAVED = {
    "untouched": ours("tabby"),
    "leaves": [["tabby"], ["NDPipe|tabby"], ["NDPipe/tabby"]],
    "all parts": [["NDPipe", "tabby"], ["NDPipe", "NDPipe|tabby"]],
    "parts beside ours": [["NDPipe", "NDPipe/tabby", "tabby"], ["NDPipe/tabby", "NDPipe|tabby"]],
    "filed elsewhere": [["tabby"], ["Auto|NDPipe|tabby"], ["Auto/NDPipe/tabby"]],
}


@pytest.mark.parametrize("kind", RESAVED)
def test_predictions_never_come_back(ndpipe, photo, sidecar, kind):
    flat, *others = RESAVED[kind]
    make(sidecar, ["mine", *flat], *others)
    assert teach(ndpipe, photo) == ["mine"]
    for least in (0.7, 1):
        ndpipe("export", "--xmp", "--min-score", least)
        assert teach(ndpipe, photo) == ["mine"]


def test_a_keyword_that_agrees_with_a_prediction_stays_the_users(ndpipe, photo, sidecar):
    make(sidecar, ["tabby"])
    ndpipe("export", "--xmp")
    assert ndpipe("export", "--xmp").rows == []
    assert teach(ndpipe, photo) == ["tabby"]


def test_broken_sidecars_are_left_alone(ndpipe, photo, sidecar):
    good = make(sidecar, ["mine"], more=["-XMP-xmp:Rating=4"]).read_bytes()
    contents = [
        good[: good.index(b"<xmp:Rating")],
        good.replace(b"</dc:subject>", b"</dc:other>"),
        good.replace(b"mine", b"Tom & Jerry"),
        good.replace(b"<xmp:Rating>4", b"<xmp:Rating>3</xmp:Rating><xmp:Rating>4"),
        good.replace(b"<xmp:Rating>4", b"stray <xmp:Rating>4"),
        b"<notes>no XMP</notes>",
        bytes(100),
    ]
    broken = {photo.with_name(f"{n}.jpg.xmp"): content for n, content in enumerate(contents)}
    for seed, (file, content) in enumerate(broken.items(), 1):
        write_photo(write(file, content).with_suffix(""), seed)
    teaching = ndpipe("teach", "--xmp", photo.parent, code=3)
    writing = ndpipe("export", "--xmp", code=3)
    assert teaching.rows[0]["taught"] == 1 and writing.paths == [str(photo)]
    for file, content in broken.items():
        assert f"{file}: it is not " in teaching.err
        assert f"left {file} alone: it is not " in writing.err
        assert file.read_bytes() == content


def test_a_utf16_sidecar_is_read_but_not_rewritten(ndpipe, photo, sidecar):
    content = make(sidecar, ["café"]).read_text().encode("utf-16")
    sidecar.write_bytes(content)
    assert teach(ndpipe, photo) == ["café"]
    assert "not in UTF-8" in ndpipe("export", "--xmp", code=3).err
    assert sidecar.read_bytes() == content


def test_teaching_says_when_there_is_no_sidecar(ndpipe, photo):
    assert f"no photo in {photo.parent} has a sidecar" in ndpipe("teach", "--xmp", photo.parent).err


def test_a_missing_photo_gets_no_sidecar(ndpipe, photo, sidecar):
    photo.unlink()
    assert f"{photo}: No such file" in ndpipe("export", "--xmp", code=3).err
    assert not sidecar.exists()


def export(ndpipe, *options):
    """Export, and see that doing so again changes nothing."""
    done = ndpipe("export", "--xmp", *options)
    again = ndpipe("export", "--xmp", *options)
    assert again.rows == [] and "removed" not in again.err
    return done


def edit(file, *changes):
    exiftool("-m", "-overwrite_original", *changes, file)


def names_beside(photo):
    return sorted(path.name for path in photo.parent.iterdir())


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


def test_ours_makes_way_for_a_later_sidecar_of_the_users(ndpipe, photo, sidecar):
    ndpipe("teach", "Rex", photo)
    export(ndpipe)
    theirs = make(photo.with_name("a.xmp"), ["cat"], more=["-XMP-xmp:Rating=4"])
    assert teach(ndpipe, photo) == ["Rex", "cat"]
    assert f"would remove {sidecar}" in ndpipe("export", "--xmp", "--dry-run").err
    assert sidecar.exists()
    assert f"removed {sidecar}" in export(ndpipe, "--head", "base").err
    assert names_beside(photo) == ["a.jpg", "a.xmp"] and seen_by_managers(photo) == ["cat"]
    keywords, rest = read(theirs)
    assert keywords[2] == ["cat", "NDPipe/tabby", "NDPipe/Rex"] and rest["XMP-xmp:Rating"] == 4


def test_ours_stays_while_the_other_cannot_be_written(ndpipe, photo, sidecar):
    export(ndpipe)
    theirs = make(photo.with_name("a.xmp"), ["cat"])
    theirs.write_bytes(theirs.read_text().encode("utf-16"))
    ndpipe("export", "--xmp", code=3)
    assert read(sidecar)[0] == ours("tabby")


def test_two_sidecars_of_the_users_are_both_read_and_written(ndpipe, photo, sidecar):
    make(sidecar, *ours("tabby"), more=["-XMP-dc:Description=from Immich"])
    theirs = make(photo.with_name("a.xmp"), ["cat"])
    assert [row["sidecar"] for row in export(ndpipe).rows] == [str(sidecar), str(theirs)]
    assert seen_by_managers(photo) == ["cat"] and "NDPipe/tabby" in read(theirs)[0][0]
    edit(sidecar, "-TagsList+=sea")
    assert teach(ndpipe, photo) == ["cat", "sea"]


def test_a_raw_file_gets_the_sidecar_that_lightroom_extends(ndpipe, photo):
    """Only the name makes these RAW files."""
    starred = write_photo(photo.with_name("b.jpg"), 1)
    edit(starred, "-XMP-xmp:Rating=3")
    starred.rename(photo.with_name("b.NEF"))
    ndpipe("label", write_photo(photo.with_name("a.CR2"), 2).parent)
    export(ndpipe)
    assert names_beside(photo) == ["a.CR2", "a.jpg", "a.jpg.xmp", "a.xmp", "b.NEF", "b.xmp"]
    assert read(photo.with_name("b.xmp"))[1]["XMP-xmp:Rating"] == 3


def test_the_user_chooses_the_name(ndpipe, photo, sidecar):
    export(ndpipe)
    export(ndpipe, "--sidecar-name", "photo.xmp")
    export(ndpipe)
    assert names_beside(photo) == ["a.jpg", "a.xmp"]
    edit(photo.with_name("a.xmp"), "-Subject+=cat")
    export(ndpipe, "--sidecar-name", "photo.jpg.xmp")
    assert read(sidecar)[0] == [["cat", *words] for words in ours("tabby")]


def test_one_photos_sidecar_is_not_anothers_short_name(ndpipe, photo, sidecar):
    make(sidecar, ["mine"])
    ndpipe("teach", "dog", write(photo.with_name("a.jpg.png"), encode(picture(1), "PNG")))
    export(ndpipe)
    assert read(photo.with_name("a.jpg.png.xmp"))[0] == ours("tabby", "dog")


def test_the_user_chooses_the_prefix(ndpipe, photo, sidecar):
    make(sidecar, ["Ann"], ["People|Ann"])
    export(ndpipe)
    before = sidecar.read_bytes()
    assert (
        "keyword 'people' of its own" in ndpipe("export", "--xmp", "--prefix", "people", code=3).err
    )
    assert ndpipe("export", "--xmp").rows == [] and sidecar.read_bytes() == before
    export(ndpipe, "--prefix", "Künstlich")
    assert ndpipe("export", "--xmp").rows == []
    assert read(sidecar)[0][2] == ["People/Ann", "Künstlich/tabby"]
    make(photo.with_name("a.xmp"), ["tabby"], ["Künstlich|tabby"])  # another program's import
    assert teach(ndpipe, photo) == ["Ann"]
    export(ndpipe, "--prefix", "NDPipe", "--head", "base")
    assert read(sidecar)[0][2] == ["People/Ann", "NDPipe/tabby"]
    for prefix in ("", "a/b", "a|b", " a", "a\nb", b"\xff"):
        assert "error: --prefix" in ndpipe("export", "--xmp", "--prefix", prefix, code=2).err


def test_the_catalog_remembers_the_prefix_and_the_name(ndpipe, photo):
    def export_another(stem):
        ndpipe("label", write_photo(photo.with_stem(stem), ord(stem)))
        ndpipe("export", "--xmp")
        (file,) = photo.parent.glob(f"{stem}*.xmp")
        return file.name, read(file)[0][2]

    ndpipe("export", "--xmp", "--prefix", "Auto", "--sidecar-name", "photo.xmp")
    ndpipe("export", "--xmp", "--prefix", "Tried", "--sidecar-name", "auto", "--dry-run")
    assert export_another("b") == ("b.xmp", ["Auto/tabby"])
    ndpipe("export", "--xmp", "--sidecar-name", "auto")
    assert export_another("c") == ("c.jpg.xmp", ["Auto/tabby"])
    ndpipe("export", "--xmp", "--prefix", "NDPipe")
    assert export_another("d") == ("d.jpg.xmp", ["NDPipe/tabby"])


def test_one_head_leaves_the_others_keywords(ndpipe, photo, sidecar):
    ndpipe("teach", "--head", "pets", "Rex", photo)
    ndpipe("teach", "--head", "places", "Rome", photo)
    export(ndpipe, "--min-score", 0.1)
    ndpipe("teach", "--head", "places", "--replace", "Oslo", photo)
    ndpipe("teach", "--head", "pets", "Tom", photo)
    export(ndpipe, "--head", "places")
    assert read(sidecar)[0] == ours("tabby", "goldfish", "Rex", "Oslo")
    export(ndpipe, "--head", "base")
    assert read(sidecar)[0] == ours("tabby", "Rex", "Oslo")


def test_a_separator_in_a_name_makes_no_level(ndpipe, photo, sidecar):
    make(sidecar, ["AC", "24/7"])
    for label in ("AC/DC", "this|that"):
        ndpipe("teach", "--head", "music", label, photo)
    export(ndpipe, "--head", "music")
    flat, lightroom, digikam = read(sidecar)[0]
    assert lightroom == ["AC", "24/7", "NDPipe|AC/DC", "NDPipe|this\u2223that"]
    assert digikam == ["AC", "24\u22157", "NDPipe/AC\u2215DC", "NDPipe/this\u2223that"]
    assert flat == ["AC", "24/7", *digikam[2:]]
    make(sidecar, [word.split("/")[-1] for word in digikam], [], digikam)  # as digiKam saves it
    assert teach(ndpipe, photo) == ["24/7", "AC", "AC/DC", "this|that"]


ACL = "system.posix_acl_access"


def acl(reader):
    """The owner may read and write, the user `reader` may read, and nobody else may."""
    entries = [(1, 6, -1), (2, 4, reader), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def attributes(file):
    return {name: os.getxattr(file, name) for name in os.listxattr(file)}


def set_attribute(file, name, value):
    try:
        os.setxattr(file, name, value)
    except OSError as error:
        pytest.skip(f"no {name} here: {error}")


@pytest.mark.parametrize("linked", [False, True])
def test_a_rewrite_keeps_attributes_acls_and_links(linked, ndpipe, photo, sidecar, tmp_path):
    make(sidecar, ["mine"])
    set_attribute(sidecar, "user.xdg.comment", b"\0kept")
    set_attribute(sidecar, ACL, acl(1234))
    set_attribute(photo.parent, "system.posix_acl_default", acl(4321))
    if os.geteuid() == 0:
        os.chown(sidecar, 1000, 1001)
    other = tmp_path / "link.xmp" if linked else sidecar
    if linked:
        os.link(sidecar, other)
    before = attributes(sidecar), sidecar.stat()[0], sidecar.stat()[3:6]
    for least, words in ((0.7, ["mine", "NDPipe/tabby"]), (1, ["mine"])):
        ndpipe("export", "--xmp", "--min-score", least)
        assert read(other)[0][0] == words and other.samefile(sidecar)
        assert (attributes(sidecar), sidecar.stat()[0], sidecar.stat()[3:6]) == before
    assert names_beside(photo) == ["a.jpg", "a.jpg.xmp"]


def test_a_rewrite_by_another_user_keeps_the_owner(ndpipe, photo, sidecar):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    os.chown(make(sidecar, ["mine"]), 1000, 1001)
    ndpipe("export", "--xmp", wrapper=("setpriv", "--bounding-set=-chown"))
    assert sidecar.stat()[4:6] == (1000, 1001) and "NDPipe/tabby" in read(sidecar)[0][0]


def test_a_new_sidecar_is_as_private_as_its_photo(ndpipe, photo):
    modes = {0o600: 0o600, 0o640: 0o640, 0o444: 0o644, 0o775: 0o664}
    for mode in modes:
        write_photo(photo.with_name(f"{mode}.jpg"), mode).chmod(mode)
    set_attribute(photo, ACL, acl(1234))
    set_attribute(photo.parent, "system.posix_acl_default", acl(4321))
    if os.geteuid() == 0:
        os.chown(photo, 1000, 1001)
    ndpipe("label", photo.parent)
    ndpipe("export", "--xmp")
    for mode, expected in modes.items():
        file = photo.with_name(f"{mode}.jpg.xmp")
        assert (file.stat().st_mode & 0o777, attributes(file).get(ACL)) == (expected, None)
    file = photo.with_name("a.jpg.xmp")
    assert (attributes(file)[ACL], file.stat()[4:6]) == (acl(1234), photo.stat()[4:6])


@pytest.fixture
def sibling(ndpipe, photo):
    """Another picture that shares a.xmp with `photo`, with a keyword inside and a taught label."""
    file = write(photo.with_name("a.png"), encode(picture(1), "PNG"))
    edit(file, "-XMP-dc:Subject=inside")
    ndpipe("teach", "secret", file)
    make(photo.with_name("a.xmp"), ["mine"]).chmod(0o644)
    photo.chmod(0o644)
    file.chmod(0o644)
    return file


def taught_from_sidecars(ndpipe, folder):
    ndpipe("teach", "--xmp", folder, "--head", "read", "--replace")
    rows = ndpipe("export", "--taught", "--head", "read").rows
    return sorted((row["path"][-3:], row["label"]) for row in rows)


EACH_ITS_OWN = [("jpg", "mine"), ("png", "inside"), ("png", "mine")]


@pytest.mark.parametrize("case", ["mode", "later", "named", "acl", "both"])
def test_a_private_photo_stays_out_of_a_shared_sidecar(case, ndpipe, photo, sibling):
    shared, own = photo.with_name("a.xmp"), photo.with_name("a.png.xmp")
    if case == "later":
        export(ndpipe)
        assert "secret" in shared.read_text() and "inside" in shared.read_text()
    sibling.chmod(0o600)
    if case == "acl":
        shared.chmod(0o640)
        set_attribute(sibling, ACL, acl(1234))
    if case == "both":
        photo.chmod(0o600)
    export(ndpipe, *["--sidecar-name", "photo.xmp"] * (case == "named"))
    assert "secret" not in shared.read_text() and "inside" not in shared.read_text()
    assert read(shared)[0][0] == ["mine", "NDPipe/tabby"][: 1 if case == "both" else 2]
    assert sorted(read(own)[0][0]) == ["NDPipe/secret", "NDPipe/tabby", "inside", "mine"]
    assert own.stat().st_mode == sibling.stat().st_mode
    assert taught_from_sidecars(ndpipe, photo.parent) == EACH_ITS_OWN


@pytest.mark.parametrize("exported_before", [False, True])
@pytest.mark.parametrize("name", ["a.xmp", "a.jpg.xmp"])
def test_a_private_photo_stays_out_of_its_open_sidecar(name, exported_before, ndpipe, photo):
    theirs, own = make(photo.with_name(name), ["mine"]), photo.with_name("a.jpg.xmp")
    theirs.chmod(0o644)
    edit(photo, "-XMP-dc:Subject=inside")
    if exported_before:
        photo.chmod(0o644)
        ndpipe("export", "--xmp")
        assert "tabby" in theirs.read_text() and "inside" in theirs.read_text()
    photo.chmod(0o600)
    done = ndpipe("export", "--xmp", code=3 if theirs == own else 0)
    assert "tabby" not in theirs.read_text() and "inside" not in theirs.read_text()
    assert (read(theirs)[0][0], theirs.stat().st_mode & 0o777) == (["mine"], 0o644)
    if theirs == own:
        assert "give it the photo's owner and permissions" in done.err
        theirs.chmod(0o600)
        ndpipe("export", "--xmp")
    assert "tabby" in own.read_text() and own.stat().st_mode & 0o777 == 0o600


def test_a_link_into_a_closed_folder_gets_a_private_sidecar(ndpipe, photo, tmp_path):
    hidden, link = write_photo(tmp_path / "vault/b.jpg", 1), photo.with_name("link.jpg")
    hidden.chmod(0o644)
    hidden.parent.chmod(0o700)
    link.symlink_to(hidden)
    ndpipe("label", link)
    ndpipe("export", "--xmp")
    assert link.with_name("link.jpg.xmp").stat().st_mode & 0o777 == 0o600


def test_a_photo_keeps_its_own_sidecar_beside_a_private_shared_one(ndpipe, photo, sidecar):
    photo.chmod(0o644)
    raw, shared = write_photo(photo.with_name("a.NEF"), 1), photo.with_name("a.xmp")
    raw.chmod(0o600)
    ndpipe("label", raw)
    ndpipe("export", "--xmp")
    edit(shared, "-XMP-dc:Subject+=private")
    shared.chmod(0o600)
    ndpipe("export", "--xmp")
    assert read(sidecar)[0] == ours("tabby") and sidecar.stat().st_mode & 0o777 == 0o644


def test_a_sidecar_is_not_taught_to_a_photo_with_a_longer_name(ndpipe, photo, sidecar):
    make(sidecar, ["mine"])
    write(photo.with_name("a.jpg.png"), encode(picture(1), "PNG"))
    assert taught_from_sidecars(ndpipe, photo.parent) == [("jpg", "mine")]


def test_copies_in_a_shared_sidecar_are_taught_only_to_their_photo(ndpipe, photo, sibling):
    export(ndpipe)
    assert "inside" in read(photo.with_name("a.xmp"))[0][2]
    assert taught_from_sidecars(ndpipe, photo.parent) == EACH_ITS_OWN
    edit(sibling, "-all=")
    export(ndpipe, "--head", "base")
    assert taught_from_sidecars(ndpipe, photo.parent) == EACH_ITS_OWN


@pytest.mark.parametrize("mode", ["once", "from", "kill"])
def test_failing_each_write_of_a_linked_sidecar(mode, ndpipe, photo, sidecar, tmp_path):
    """The harness of test_crashes.py copies folders, which parts hard links."""
    old = make(sidecar, ["mine"], more=["-XMP-xmp:Rating=4"]).read_bytes()
    os.link(sidecar, tmp_path / "link.xmp")
    ndpipe("export", "--xmp")
    new, torn = sidecar.read_bytes(), 0
    for call in range(1, 100):
        sidecar.write_bytes(old)
        faults = preload("faults", FAULT_FOLDER=photo.parent, FAULT_MODE=mode, FAULT_AT=call)
        if ndpipe("export", "--xmp", code=None, env=faults).code == 0:
            break
        torn += sidecar.read_bytes().rstrip() not in (old.rstrip(), new.rstrip())
        ndpipe("export", "--xmp")
        assert (tmp_path / "link.xmp").read_bytes() == new
        assert not list(photo.parent.glob("*journal"))
    assert call > 5 and torn == (mode == "kill")


def test_a_journal_does_not_undo_a_later_edit(ndpipe, photo, sidecar, tmp_path):
    os.link(make(sidecar, ["mine"]), tmp_path / "link.xmp")
    faults = preload("faults", FAULT_FOLDER=photo.parent, FAULT_MODE="kill", FAULT_AT=3)
    ndpipe("export", "--xmp", code=-9, env=faults)
    assert list(photo.parent.glob("*journal"))
    exiftool("-overwrite_original_in_place", "-Subject+=later", sidecar)
    ndpipe("export", "--xmp")
    assert read(sidecar)[0][0] == ["mine", "later", "NDPipe/tabby"]
