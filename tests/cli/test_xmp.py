"""Keywords in XMP sidecars, as exiftool writes and reads them."""

import json
import subprocess

import pytest
from support.models import write_opinionated
from support.pictures import encode, picture, write, write_photo

FIELDS = ("XMP-dc:Subject", "XMP-lr:HierarchicalSubject", "XMP-digiKam:TagsList")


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


def exiftool(*words):
    return subprocess.run(["exiftool", "-q", *words], capture_output=True, check=True).stdout


def make(sidecar, *keywords, more=()):
    """A new sidecar with a list of keywords for each of the first few FIELDS."""
    sidecar.unlink(missing_ok=True)
    pairs = zip(FIELDS, keywords, strict=False)
    exiftool("-o", sidecar, *(f"-{key}={word}" for key, words in pairs for word in words), *more)
    return sidecar


def read(sidecar):
    """The keywords of each of the FIELDS, and all else."""
    (tags,) = json.loads(exiftool("-j", "-G1", "-struct", "-XMP:all", "-Warning", sidecar))
    del tags["XMP-x:XMPToolkit"]
    return [tags.pop(field, []) for field in FIELDS], tags


def ours(*labels):
    return [[f"NDPipe{separator}{label}" for label in labels] for separator in "/|/"]


def teach(ndpipe, photo, *options, code=0):
    ndpipe("teach", "--xmp", photo.parent, *options, code=code)
    return sorted(row["label"] for row in ndpipe("export", "--taught").rows)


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
    assert read(shared)[0][1:] == ours("tabby", "cat", "dog")[1:]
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
