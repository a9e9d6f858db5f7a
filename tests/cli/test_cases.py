"""Situations that break photo tools, as Documentation/libraries.md lists them."""

import base64
import csv
import io
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image
from support.models import resnet_tensors, write_model
from support.pictures import encode, exif, picture, write, write_photo
from support.programs import in_mount_namespace, preload


def test_a_dangling_link_between_good_photos(ndpipe, tmp_path):
    write_photo(tmp_path / "p/1.JPG", 1)
    write_photo(tmp_path / "p/3.JPG", 3)
    (tmp_path / "p/2.JPG").symlink_to("gone")
    rows = ndpipe("label", tmp_path / "p", code=3).rows
    assert [row.get("error", "")[:13] for row in rows] == ["", "dangling link", ""]


def test_photos_that_are_links_as_in_git_annex(ndpipe, tmp_path):
    target = write_photo(tmp_path / "p/.git/annex/objects/xy/SHA256-1.jpg")
    (tmp_path / "p/a.jpg").symlink_to(target)
    assert ndpipe("label", tmp_path / "p").paths == [f"{tmp_path}/p/a.jpg"]

    target.rename(tmp_path / "dropped")
    ndpipe("label", tmp_path / "p", code=3)
    ndpipe("gc")
    (tmp_path / "dropped").rename(target)
    assert ndpipe("label", tmp_path / "p").stats["computed"] == 0


def test_links_to_folders_are_followed_once_and_the_scan_ends(ndpipe, tmp_path):
    for seed, name in enumerate(
        ("p/b/1.jpg", "other/deep/2.jpg", "unrelated/3.jpg", "p/.store/4.jpg")
    ):
        write_photo(tmp_path / name, seed)
    links = {
        "p/a": "b",  # a second name for a folder of the library
        "p/b/up": "..",
        "p/b/self": ".",
        "p/out": "..",
        "p/root": "/",
        "p/loop": "loop",
        "p/x": "../other/deep",
        "p/y": "../other",
        "p/z": "../other",
        "other/back": "../p",
        "p/shown": ".store",
    }
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    names = ["b/1.jpg", "shown/4.jpg", "x/2.jpg"]
    assert ndpipe("label", tmp_path / "p").paths == [f"{tmp_path}/p/{name}" for name in names]


CLUTTER = [
    "@eaDir/p.jpg/THUMB.jpg",
    "._p.jpg",
    "#recycle/p.jpg",
    ".zfs/snapshot/daily/p.jpg",
    ".snapshots/1/snapshot/p.jpg",
    "$RECYCLE.BIN/p.jpg",
    "immich/thumbs/user/p-preview.jpeg",
    "storage/cache/thumbnails/p.jpg",
    "appdata_oc123/preview/p.jpg",
    "Lightroom Previews.lrdata/p.jpg",
    "tagged/p.jpg",
]


def test_thumbnails_snapshots_and_bins_are_left_out(ndpipe, tmp_path):
    folder = write_photo(tmp_path / "p/p.jpg").parent
    for name in CLUTTER:
        write_photo(folder / name)
    write(folder / "tagged/CACHEDIR.TAG", b"")
    result = ndpipe("label", folder)
    assert (result.paths, result.stats["excluded"]) == ([f"{folder}/p.jpg"], len(CLUTTER))
    assert ndpipe("label", folder, "--include", "@eaDir").paths == [
        f"{folder}/{CLUTTER[0]}",
        f"{folder}/p.jpg",
    ]
    assert ndpipe("label", folder, "--exclude", "P.*").paths == []
    assert ndpipe("label", folder / "#recycle").paths == [f"{folder}/#recycle/p.jpg"]
    assert ndpipe.status()["photos"] == 3  # leaving a photo out is not deleting it


def test_sidecars_videos_and_documents_are_passed_over_with_a_count(ndpipe, library):
    others = {
        "a.xmp": b"<x:xmpmeta/>",
        "a.mp4": b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom" + bytes(99),
        "a.THM": encode(picture()),
        "BMW.txt": b"BMW service history",
        "a.pdf": b"%PDF-1.4",
        "empty": b"",
    }
    for name, content in others.items():
        write(library / name, content)
    write_photo(library / "no extension", 9)
    result = ndpipe("label", library)
    assert (result.stats["photos"], result.stats["other_files"]) == (7, 6)
    assert "passed over 6 files" in result.err


NAMES = [
    b"caf\xe9",
    b"two\nlines",
    b'say "hi", ok',
    b"=1+1",
    b"-rf",
    b"\x1b]0;x\x07\x1b[2J",
    b"cr\rlf",
    b"a;=1+1",
]
NAMES += ["\u009b2J\u202e\x7f".encode(), "犬 🐕".encode(), b"%s%n", b"'; DROP TABLE photos; --"]


def exact_path(row):
    return base64.b64decode(row["path_base64"]) if row.get("path_base64") else row["path"].encode()


@pytest.mark.parametrize("command", ["label", "export", "search", "forget"])
def test_odd_names_stay_text_and_lead_back_to_the_file(command, ndpipe, tmp_path):
    paths = [write_photo(tmp_path / "p" / os.fsdecode(name + b".jpg")) for name in NAMES]
    ndpipe("label", tmp_path / "p")
    arguments = {
        "label": ["--top", 1, "--", *(path.name for path in paths)],
        "export": ["--labels", "--top", 1],
        "search": ["--like", paths[0], "--top", 1],
        "forget": ["--dry-run", tmp_path],
    }[command]
    shown = {
        kind: ndpipe(command, "--format", kind, *arguments, cwd=tmp_path / "p")
        for kind in ("jsonl", "csv", "table")
    }
    for rows in (shown["jsonl"].rows, csv.DictReader(io.StringIO(shown["csv"].out))):
        assert sorted(map(exact_path, rows)) == sorted(map(os.fsencode, paths))
    for result in shown.values():
        assert not set(result.out + result.err) & set("\x1b\x07\r\x7f\u009b\u202e")


def test_labels_and_messages_stay_text(ndpipe, library, tmp_path):
    names = ["=cmd|' /C calc'!A0", " +1", "@SUM(A1)", "-2\x1b[2J"]
    ndpipe.model = write_model(tmp_path / "model", resnet_tensors(classes=4), label_names=names)
    lines = csv.DictReader(io.StringIO(ndpipe("label", library, "--format", "csv").out))
    assert {line["name"] for line in lines} == {
        "'" + name.replace("\x1b", "\ufffd") for name in names
    }
    assert {label["name"] for label in ndpipe("label", library).rows[0]["labels"]} == set(names)
    assert "\\x1b[2J" in ndpipe("label", "/nowhere\x1b[2J", code=1).err


@pytest.mark.parametrize("leaves_folder", [True, False])
def test_the_library_is_missing_and_then_returns(leaves_folder, ndpipe, library, tmp_path):
    first = ndpipe("label", library)
    library.rename(tmp_path / "away")
    if leaves_folder:
        library.mkdir()
    assert "cannot reach 6 photos" in ndpipe("label", library, code=4).err
    ndpipe("gc")
    assert ndpipe("export", "--labels").rows == first.rows
    (tmp_path / "away").replace(library)
    assert ndpipe("label", library).stats["bytes_read"] == 0


def test_a_mount_inside_the_library_is_missing_and_then_returns(
    ndpipe, library, tmp_path, can_mount
):
    write_photo(tmp_path / "disk/album/a.jpg", 9)
    (library / "nas").mkdir()
    mounted = in_mount_namespace(f"mount --bind {tmp_path}/disk {library}/nas")
    assert ndpipe("label", library, wrapper=mounted).stats["photos"] == 7
    (library / "0000.jpg").unlink()
    missing = ndpipe("label", library, code=4)
    assert (missing.stats["unreachable"], missing.stats["deleted"]) == (1, 1)
    ndpipe("gc")
    assert ndpipe("label", library, wrapper=mounted).stats["bytes_read"] == 0


def test_a_linked_folder_is_missing(ndpipe, library, tmp_path):
    (library / "nas").symlink_to(write_photo(tmp_path / "disk/a.jpg", 9).parent)
    ndpipe("label", library)
    (tmp_path / "disk").rename(tmp_path / "away")
    assert ndpipe("label", library, code=4).stats["deleted"] == 0


def test_the_library_moves(ndpipe, library, tmp_path):
    shutil.copy(library / "0000.jpg", library / "copy.jpg")
    ndpipe("label", library)
    shutil.copytree(library, tmp_path / "moved")
    shutil.rmtree(library)
    moved = ndpipe("label", tmp_path / "moved")
    assert moved.stats["computed"] == 0
    assert ndpipe("export", "--labels").paths == moved.paths


def test_edited_metadata_leaves_the_features_and_any_taught_label(ndpipe, tmp_path):
    path = write(tmp_path / "a.jpg", encode(picture(), exif=exif(1, "2020:01:01 00:00:00")))
    ndpipe("label", path)
    before = ndpipe.features()[str(path)]
    ndpipe("teach", "ours", path)
    path.write_bytes(encode(picture(), exif=exif(1, "2021:01:01 00:00:00")))
    assert ndpipe("label", path).rows[0]["taken"].startswith("2021")
    ndpipe("gc")
    assert (ndpipe.features()[str(path)] == before).all()
    assert ndpipe.status()["taught"] == 1


def test_many_folders_need_no_watches_and_few_descriptors(ndpipe, tmp_path):
    for index in range(300):
        write_photo(tmp_path / f"p/{index}/a.jpg")
    write_photo(tmp_path / "p" / "/".join(["d"] * 200) / "a.jpg")
    result = ndpipe("label", tmp_path / "p", "--threads", 2, wrapper=["prlimit", "--nofile=64"])
    assert result.stats["photos"] == 301


def test_a_bad_file_is_reported_again_but_not_decoded_until_it_changes(ndpipe, tmp_path):
    whole = encode(picture(1, (640, 480)))
    path = write(tmp_path / "a.jpg", whole[: whole.index(b"\xff\xda") + 16])
    env = preload("obstacles", DECODE_LOG=tmp_path / "log")
    first, second = (ndpipe("label", path, code=3, env=env) for _ in range(2))
    assert first.rows == second.rows
    assert second.stats["bytes_read"] == 0
    ndpipe("label", shutil.copy(path, tmp_path / "b.jpg"), code=3, env=env)
    assert (tmp_path / "log").read_text().split() == ["640"]
    ndpipe("label", path, "--retry", code=3, env=env)
    assert (tmp_path / "log").read_text().split() == ["640"] * 2
    path.write_bytes(whole)
    assert ndpipe("label", path).stats["computed"] == 1


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_500_megapixel_panorama_in_a_small_file(kind, ndpipe, tmp_path):
    image = Image.new("L" if kind == "JPEG" else "1", (50000, 10000), "white")
    path = write(tmp_path / "a", encode(image, kind, progressive=True))
    assert path.stat().st_size < 10e6
    (row,) = ndpipe("label", path, "--threads", 1, wrapper=["prlimit", f"--data={300 << 20}"]).rows
    assert (row["width"], row["height"]) == (50000, 10000)


@pytest.mark.parametrize("progressive", [False, True])
def test_no_end_marker_is_fine_and_a_cut_gets_a_warning(progressive, ndpipe, tmp_path):
    whole = encode(picture(1, (400, 1600)), progressive=progressive)
    last_scan = whole.rindex(b"\xff\xc4") if progressive else len(whole) // 2
    cuts = {
        "whole": len(whole),
        "no end": -2,
        "below the crop": len(whole) * 95 // 100,
        "cut": last_scan,
    }
    for name, length in cuts.items():
        write(tmp_path / f"p/{name}", whole[:length])
    rows = ndpipe("label", tmp_path / "p").by_name
    assert {name for name, row in rows.items() if "warning" in row} == {"below the crop", "cut"}
    assert rows["no end"]["labels"] == rows["whole"]["labels"]
    assert ndpipe("label", tmp_path / "p").by_name == rows


@pytest.mark.parametrize("kind", ["PNG", "GIF", "WEBP", "TIFF", "AVIF"])
def test_a_cut_file_of_another_format_is_never_passed_off_as_whole(kind, ndpipe, tmp_path):
    whole = encode(picture(1, (400, 300)), kind)
    (row,) = ndpipe("label", write(tmp_path / "a", whole[: len(whole) * 2 // 3]), code=None).rows
    assert "warning" in row or kind.replace("AVIF", "HEIF").lower() in row["error"].lower()


def test_content_decides_the_format(ndpipe, tmp_path):
    write(tmp_path / "p/jpeg.heic", encode(picture(1, (30, 20))))
    write(tmp_path / "p/png.jpg", encode(picture(1, (31, 20)), "PNG"))
    write(tmp_path / "p/webp.txt", encode(picture(1, (32, 20)), "WEBP"))
    assert [row["width"] for row in ndpipe("label", tmp_path / "p").rows] == [30, 31, 32]


def test_a_heic_is_labelled(ndpipe, tmp_path):
    plain = write(tmp_path / "a.png", encode(picture(1, (128, 96)), "PNG"))
    subprocess.run(["heif-enc", plain, "-o", tmp_path / "a.heic"], check=True, capture_output=True)
    assert ndpipe("label", tmp_path / "a.heic").rows[0]["width"] == 128


@pytest.mark.parametrize("change", ["weights", "preprocessing", "fit"])
def test_a_changed_model_of_the_same_width_never_mixes_features(change, ndpipe, library, tmp_path):
    ndpipe.model = write_model(tmp_path / "model")
    ndpipe("label", library)
    old = ndpipe.features()
    options = ["--fit", "pad"] if change == "fit" else []
    write_model(
        ndpipe.model,
        resnet_tensors(seed=int(change == "weights")),
        side=40 if change == "preprocessing" else 32,
    )
    result = ndpipe("label", library / "0000.jpg", *options)
    assert result.stats["computed"] == 1
    assert "6 photos without features" in result.err
    assert "will recompute" in result.err
    ((path, new),) = ndpipe.features(*options, code=3).items()
    assert Path(path).name == "0000.jpg"
    assert (new != old[path]).any()


@pytest.mark.parametrize("device", ["cuda", "cuda:1"])
def test_a_gpu_that_cannot_run_is_an_error(device, ndpipe, library):
    result = ndpipe("label", library, "--device", device, code=1, env={"CUDA_VISIBLE_DEVICES": ""})
    assert f"cannot use {device}: " in result.err
    assert not result.out
