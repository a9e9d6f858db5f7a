"""Teaching labels, reading them back, and measuring a head against them."""

import os
import shutil

import pytest
from PIL import Image
from support.models import write_opinionated
from support.pictures import encode, exif, picture, write, write_library, write_photo
from support.programs import Ndpipe


@pytest.fixture
def photos(ndpipe, library):
    ndpipe("label", library)
    return sorted(library.iterdir())


def taught(ndpipe, *columns):
    """Each taught label as its photo's name, the label, and any further columns."""
    return sorted(
        (os.path.basename(row["path"]), row["label"], *map(row.get, columns))
        for row in ndpipe("export", "--taught").rows
    )


def teach_csv(ndpipe, folder, content, *options, code=0):
    file = write(folder / "labels.csv", content.encode() if isinstance(content, str) else content)
    return ndpipe("teach", "--csv", file, *options, code=code)


def test_single_photos(ndpipe, photos):
    first = ndpipe("teach", " cat ", *photos[:2], "--group", "burst")
    assert first.rows == [{"taught": 2, "removed": 0, "unchanged": 0, "refused": 0}]
    assert first.stats["computed"] == 0
    assert ndpipe("teach", "cat", photos[0]).rows[0]["unchanged"] == 1
    assert taught(ndpipe, "group") == [("0000.jpg", "cat", "burst"), ("0001.jpg", "cat", "burst")]
    assert set(ndpipe("search", "cat", "--head", "custom").paths) == set(map(str, photos[:2]))
    assert ndpipe.status()["taught"] == 2


def test_replace_not_and_remove_keep_to_their_photo_and_head(ndpipe, photos):
    ndpipe("teach", "cat", *photos[:2])
    ndpipe("teach", "sofa", photos[0], "--head", "rooms")
    assert ndpipe("teach", "dog", photos[0], "--replace").rows[0]["removed"] == 1
    ndpipe("teach", "cat", photos[1], "--not")
    others = [("0000.jpg", "sofa", "rooms", False), ("0001.jpg", "cat", "custom", True)]
    assert taught(ndpipe, "head", "negative") == [("0000.jpg", "dog", "custom", False), *others]
    counts = ndpipe("teach", "DOG", *photos[:2], "--remove").rows[0]
    assert (counts["removed"], counts["unchanged"]) == (1, 1)
    assert taught(ndpipe, "head", "negative") == others


def test_replace_keeps_every_label_of_the_same_run(ndpipe, library, photos):
    teach_csv(ndpipe, library, "path,label\n0000.jpg,a\n0000.jpg,b\n")
    teach_csv(ndpipe, library, "path,label\n0000.jpg,b\n0000.jpg,c\n", "--replace")
    assert taught(ndpipe) == [("0000.jpg", "b"), ("0000.jpg", "c")]


def test_a_label_keeps_its_first_spelling(ndpipe, library, photos):
    teach_csv(ndpipe, library, "path,label\n0000.jpg,Été indien\n0001.jpg,éTÉ_INDIEN\n")
    ndpipe("teach", "été-indien", *photos[2:4])
    ndpipe("teach", "ÉTÉ INDIEN", photos[3], "--remove")
    assert taught(ndpipe) == [(photo.name, "Été indien") for photo in photos[:3]]


def test_wrong_usage_teaches_nothing(ndpipe, library, photos):
    for words, message in (
        (["cat"], "needs one of"),
        (["cat", photos[0], "--folders", library], "needs one of"),
        (photos, "is a photo: give the label first"),
        ([" ", photos[0]], "the label is empty"),
        (["a\x1b[2J", photos[0]], "control character"),
        (["a\uffff", photos[0]], "not UTF-8 text"),
        (["cat", photos[0], "--head", "base"], "cannot be taught"),
        (["cat", photos[0], "--remove", "--not"], "--remove goes with neither"),
    ):
        assert message in ndpipe("teach", *words, code=2).err
    assert taught(ndpipe) == []


def test_class_folders(ndpipe, tiny, tmp_path):
    root = tmp_path / "classes"
    for seed, name in enumerate(["cat/a.jpg", "cat/2019/b.jpg", "dog/c.jpg", "loose.jpg"]):
        write_photo(root / name, seed)
    write(root / "dog/broken.jpg", b"")
    write(root / "owl/notes.txt", b"none yet")
    result = ndpipe("teach", "--folders", root, "--model", tiny, code=3)
    assert taught(ndpipe) == [("a.jpg", "cat"), ("b.jpg", "cat"), ("c.jpg", "dog")]
    assert f"{root}/owl has no photos, and makes no class" in result.err
    assert f"{root}/dog/broken.jpg: empty file" in result.err
    assert "left out 1 photo" in result.err
    assert "each subfolder is a class" in ndpipe("teach", "--folders", root / "owl", code=1).err


def test_a_photo_in_two_classes_keeps_both(ndpipe, tiny, tmp_path):
    cats = write_library(tmp_path / "classes/cat", 8)
    write_library(tmp_path / "classes/dog", 8, first=8)
    shutil.copy(cats[0], tmp_path / "classes/dog")
    assert "has both" in ndpipe("teach", "--folders", tmp_path / "classes", "--model", tiny).err
    assert taught(ndpipe)[:2] == [("0000.jpg", "cat"), ("0000.jpg", "dog")]
    ndpipe("train")
    # Only a head with one class a photo has scores that add up to 1.
    rows = ndpipe("label", write_library(tmp_path / "new", 12, first=20)[0].parent).rows
    scores = [[x["score"] for x in row["labels"] if x["head"] == "custom"] for row in rows]
    sums = [sum(both) for both in scores if both]
    assert sums and sums == pytest.approx([1] * len(sums), abs=0.01)


PLAIN = 'path,label\n0000.jpg,café\n0001.jpg,"a, ""b"""\n'
SAVED = {
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "UTF-16 with tabs": 'path\tlabel\r\n0000.jpg\tcafé\r\n0001.jpg\ta, "b"\r\n'.encode("utf-16"),
    "big-endian UTF-16": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "semicolons": 'sep=;\npath;label\n0000.jpg;café\n0001.jpg;"a, ""b"""',
    "bars and spaces": ' LABEL | Path \ncafé | 0000.jpg\na, "b" | ./0001.jpg\n',
    "carriage returns": PLAIN.replace("\n", "\r"),
    "blank rows": PLAIN.replace("\n", "\n\n,\n \t\n\xa0,\n"),
    "title": '"Our 5" labels,\nby path,2024\n\n' + PLAIN,
    "unnamed notes": 'path,label,\n0000.jpg,café,blurred\n0001.jpg,"a, ""b""",\n',
}


def test_csv_as_people_save_it(ndpipe, library, photos):
    for head, (kind, content) in enumerate(SAVED.items()):
        teach_csv(ndpipe, library, content, "--head", head)
        rows = ndpipe("export", "--taught", "--head", head).rows
        found = {row["path"]: row["label"] for row in rows}
        assert found == {str(photos[0]): "café", str(photos[1]): 'a, "b"'}, kind


def test_each_refused_row_is_named(ndpipe, library, photos):
    write(library / "empty.jpg", b"")
    refused = {
        b"gone.jpg,cat": "No such file",
        b"empty.jpg,cat": "empty file",
        b".,cat": "it is a folder",
        b",cat": "it has no path",
        b"0001.jpg,": "the label is empty",
        b"0001.jpg,caf\xe9": "not UTF-8",
        b"0001.jpg,c\0t": "NUL byte",
        b"0001.jpg,cat,maybe": "takes true or false",
        b"0001.jpg,cat,,base": "cannot be taught",
        b"0001.jpg,cat,,,,more": "more cells than the header",
    }
    start = [b"Title", b"path,label,negative,head,note", b'0000.jpg,cat,,,"two', b'lines"', b""]
    result = teach_csv(ndpipe, library, b"\r\n".join([*start, *refused, b"0002.jpg,dog"]), code=3)
    for number, reason in enumerate(refused.values(), len(start) + 1):
        (line,) = (line for line in result.err.splitlines() if f"csv, line {number}: " in line)
        assert reason in line
    assert result.rows[0]["refused"] == result.stats["skipped"] == len(refused)
    assert taught(ndpipe) == [("0000.jpg", "cat"), ("0002.jpg", "dog")]


def test_a_csv_that_cannot_be_read_teaches_nothing(ndpipe, library, photos):
    for content, message in (
        ("file,class\n0000.jpg,cat\n", "no row names the columns 'path' and 'label'"),
        ("path,label,Label\n0000.jpg,cat,dog\n", "line 1 has the column 'label' twice"),
        ('path,label\n0000.jpg,cat\n0001.jpg,"dog\n0002.jpg,owl\n', "line 3 is never closed"),
        (PLAIN.encode("utf-16")[:-1], "it starts as UTF-16"),
    ):
        assert message in teach_csv(ndpipe, library, content, code=1).err
    assert "no rows below its header" in teach_csv(ndpipe, library, "path,label\n").err
    assert taught(ndpipe) == []


def test_export_reads_back_whole(ndpipe, tiny, tmp_path):
    names = [
        "caf\udce9.jpg",
        'a\n"b",c;.jpg',
        "=1+1.jpg",
        "\x1b[2J\r.jpg",
        " spaced .jpg ",
        "e.jpg",
    ]
    labels = ["=SUM(A1)", "'=quoted", "-1", 'a, "b"; c', "'tis", "猫"]
    options = [["--not"], ["--group=@site, 1"], ["--head", "pets"], [], ["--group=+1"], []]
    for seed, (name, label, more) in enumerate(zip(names, labels, options, strict=True)):
        photo = write_photo(tmp_path / "odd" / name, seed)
        ndpipe("teach", "--model", tiny, *more, "--", label, photo)
    ndpipe("label", write(photo, encode(Image.new("RGB", (64, 48), "blue"))))
    rows = ndpipe("export", "--taught").rows
    assert {row["label"] for row in rows} == set(labels) and rows[-1]["flagged"]
    text = ndpipe("export", "--taught", "--format", "csv").out
    assert ",=" not in text and ',"=' not in text and "\x1b" not in text
    empty = Ndpipe(tmp_path / "empty")
    teach_csv(empty, tmp_path, text, "--model", tiny)
    after, before = (
        sorted(found, key=lambda row: (row["label"], row["flagged"]))
        for found in (empty("export", "--taught").rows, rows)
    )
    assert after == before


def test_an_export_finds_moved_photos_and_doubts_changed_ones(ndpipe, tiny, library, photos):
    ndpipe("teach", "cat", *photos[:2])
    text = ndpipe("export", "--taught", "--format", "csv").out
    photos[0].rename(library / "moved.jpg")
    write_photo(photos[1], 99)
    other = Ndpipe(library.parent / "other", tiny)
    other("label", library)
    assert "0001.jpg has another sha256" in teach_csv(other, library, text).err
    assert taught(other) == [("0001.jpg", "cat"), ("moved.jpg", "cat")]


def test_labels_follow_a_move_and_a_metadata_edit(ndpipe, library, photos):
    ndpipe("teach", "cat", photos[0])
    moved = library.rename(library.with_name("moved"))
    assert ndpipe("label", moved).stats["computed"] == 0
    assert str(moved / "0000.jpg") in ndpipe("search", "cat", "--head", "custom").paths
    write(moved / "0000.jpg", encode(picture(0), exif=exif(taken="2024:04:27 09:30:00")))
    row = ndpipe("label", moved, "--head", "custom").by_name["0000.jpg"]
    assert [(x["name"], x["source"]) for x in row["labels"]] == [("cat", "taught")]
    assert "taken" in row and "warning" not in row


def test_labels_are_flagged_when_the_picture_changes(ndpipe, photos):
    ndpipe("teach", "cat", photos[0])
    write_photo(photos[0], 99)
    (row,) = ndpipe("label", photos[0], "--head", "custom").rows
    assert row["labels"] == [] and "the picture has changed" in row["warning"]
    assert ndpipe("search", "cat", "--head", "custom").rows == []
    ndpipe("teach", "cat", photos[0])
    assert ndpipe("search", "cat", "--head", "custom").paths == [str(photos[0])]


def test_forget_erases_taught_labels(ndpipe, library, photos):
    ndpipe("teach", "a secret", photos[0], "--group", "hidden place")
    ndpipe("teach", "cat", photos[1])
    ndpipe("label", write_photo(photos[0], 99))
    ndpipe("forget", photos[0])
    stored = b"".join(file.read_bytes() for file in ndpipe.state.rglob("*") if file.is_file())
    assert b"a secret" not in stored and b"hidden place" not in stored
    ndpipe("label", write_photo(photos[0], 0))
    assert taught(ndpipe) == [("0001.jpg", "cat")]


def test_eval_matches_classes_by_name(ndpipe, tiny, tmp_path):
    for index, name in enumerate(["blue", "lime", "red"]):
        for seed in range(6):
            tinted = Image.blend(picture(6 * index + seed), Image.new("RGB", (64, 48), name), 0.9)
            write(tmp_path / f"train/{name}/{seed}.jpg", encode(tinted))
    ndpipe("teach", "--folders", tmp_path / "train", "--model", tiny)
    assert "run 'ndpipe train'" in ndpipe("eval", tmp_path / "train", code=1).err
    ndpipe("train")
    shutil.copytree(tmp_path / "train/lime", tmp_path / "test/Lime")
    shutil.copytree(tmp_path / "train/red", tmp_path / "test/red")
    (result,) = ndpipe("eval", tmp_path / "test").rows
    assert (result["photos"], result["accuracy"], len(result["classes"])) == (12, 1, 2)
    assert ndpipe.status()["taught"] == 18


def test_eval_counts_every_photo(ndpipe, library, tmp_path):
    ndpipe("label", library, "--model", write_opinionated(tmp_path / "model", {281: 0.9, 1: 0.1}))
    rows = b"path,label\n0000.jpg,Tabby\n0001.jpg,goldfish\n0002.jpg,yeti\n0003.jpg,tabby\nno,tabby"
    result = ndpipe("eval", "--csv", write(library / "test.csv", rows), "--head", "base", code=3)
    assert (result.rows[0]["photos"], result.rows[0]["accuracy"]) == (4, 0.5)
    assert "no class 'yeti'" in result.err and "line 6" in result.err
