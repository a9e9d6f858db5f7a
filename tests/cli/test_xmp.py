"""Exporting labels to XMP sidecars and teaching from them, as exiftool writes and reads them."""

import pytest
from support.pictures import encode, picture, write, write_photo
from support.sidecars import edit, export, make, names_beside, ours, read, seen_by_managers, teach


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
