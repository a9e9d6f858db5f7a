"""Labelling: its rows, what it reuses, and how it falls back."""

import csv
import hashlib
import io
import os
import pty
import re
import shutil
import signal
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file
from support.models import resnet_tensors, write_model
from support.pictures import SAMPLES, encode, exif, picture, write, write_library, write_photo
from support.programs import BUILD, Ndpipe, in_mount_namespace, preload


def counts(result):
    return tuple(result.stats[key] for key in ("photos", "computed", "reused", "skipped"))


def test_a_row_has_the_fixed_fields(ndpipe, tmp_path):
    block = exif(6, "2024:04:27 09:30:00", "+09:00")
    path = write(tmp_path / "a.jpg", encode(picture(), exif=block))
    result = ndpipe("label", "a.jpg", cwd=tmp_path, env={"PWD": tmp_path})
    (row,) = result.rows
    labels = row.pop("labels")
    assert row == {
        "path": str(path),
        "sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
        "width": 48,
        "height": 64,
        "model": str(ndpipe.model),
        "taken": "2024-04-27T09:30:00+09:00",
        "id": 1,
    }
    assert [list(label) for label in labels] == [
        ["head", "version", "index", "name", "score", "source"]
    ] * 5
    assert {(label["head"], label["version"], label["source"]) for label in labels} == {
        ("base", 0, "predicted")
    }
    assert result.stats["bytes_read"] == path.stat().st_size
    assert (result.stats["device"], result.stats["precision"]) == ("cpu", "fp32")


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF", "AVIF"])
def test_other_formats_have_their_date_too(kind, ndpipe, tmp_path):
    path = write(
        tmp_path / "a", encode(picture(), kind, exif=exif(1, "2001:02:03 04:05:06").tobytes())
    )
    assert ndpipe("label", path).rows[0]["taken"] == "2001-02-03T04:05:06"


@pytest.mark.parametrize(
    "taken", ["0000:00:00 00:00:00", "2023:02:30 10:00:00", "    :  :     :  :  "]
)
def test_an_impossible_date_is_left_out(taken, ndpipe, tmp_path):
    path = write(tmp_path / "a.jpg", encode(picture(), exif=exif(1, taken)))
    assert "taken" not in ndpipe("label", path).rows[0]


@pytest.mark.parametrize("top", [1, 10, 25, 5000])
def test_labels_are_the_softmax_of_the_stored_features(top, ndpipe, library):
    ndpipe("label", library)
    result = ndpipe("label", library, "--top", top)
    assert result.stats["bytes_read"] == 0
    weights, features = load_file(ndpipe.model / "model.safetensors"), ndpipe.features()
    for row in result.rows:
        scores = np.exp(weights["fc.weight"].astype(float) @ features[row["path"]])
        scores /= scores.sum()
        assert np.allclose(
            [label["score"] for label in row["labels"]], np.sort(scores)[::-1][:top], atol=1e-5
        )
        assert row["labels"][0]["index"] == scores.argmax()


def test_csv_has_a_line_for_each_label(ndpipe, library):
    write(library / "empty.jpg", b"")
    rows = ndpipe("label", library, "--top", 2, code=3).rows
    lines = list(
        csv.DictReader(
            io.StringIO(ndpipe("label", library, "--top", 2, "--format", "csv", code=3).out)
        )
    )
    expected = [
        (row["path"], label["name"], label["score"]) for row in rows[:-1] for label in row["labels"]
    ]
    assert [(line["path"], line["name"], float(line["score"])) for line in lines[:-1]] == expected
    assert (lines[-1]["path"], lines[-1]["error"]) == (rows[-1]["path"], "empty file")


def test_unchanged_photos_are_not_even_opened(ndpipe, library):
    first = ndpipe("label", library)
    second = ndpipe("label", library)
    assert (counts(first), counts(second)) == ((6, 6, 0, 0), (6, 0, 6, 0))
    assert second.stats["bytes_read"] == 0
    assert first.rows == second.rows
    assert first.paths == sorted(first.paths)


def test_duplicates_are_computed_once_and_all_listed(ndpipe, tmp_path):
    for index in range(3000):  # more than the pipeline's window
        write_photo(tmp_path / f"photos/{index:04}.jpg", seed=index % 3)
    result = ndpipe("label", tmp_path / "photos", "--threads", 4)
    assert counts(result) == (3000, 3, 2997, 0)
    assert result.paths == sorted(result.paths)
    assert all(
        row["labels"] == result.rows[index % 3]["labels"] for index, row in enumerate(result.rows)
    )


def test_a_photo_changed_behind_its_modification_time_is_computed_again(ndpipe, tmp_path):
    contents = [encode(picture(seed)).ljust(5000, b"\0") for seed in (1, 2)]
    path = write(tmp_path / "a.jpg", contents[0])
    before, first = path.stat(), ndpipe("label", path)
    path.write_bytes(contents[1])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    second = ndpipe("label", path)
    assert second.stats["computed"] == 1
    assert second.rows[0]["sha256"] != first.rows[0]["sha256"]


def test_overlapping_arguments_give_one_row_a_path(ndpipe, library):
    inner, hidden = (
        write_photo(library / "inner/a.jpg", 7),
        write_photo(library / ".hidden/b.jpg", 8),
    )
    result = ndpipe(
        "label", inner, library, f"{library}/", inner.parent, hidden.parent, library / "0001.jpg"
    )
    assert sorted(result.paths) == sorted(map(str, library.rglob("*.jpg")))


def test_paths_are_as_the_user_reached_them(ndpipe, library, tmp_path):
    (tmp_path / "link").symlink_to(library)
    assert ndpipe("label", tmp_path / "link").paths[0] == f"{tmp_path}/link/0000.jpg"


def test_bad_photos_get_error_rows_and_the_rest_are_labelled(ndpipe, library):
    whole = encode(picture(1, (640, 480)))
    causes = {
        "text.jpg": (b"<html>not found</html>", "not a picture"),
        "header.jpg": (whole[:100], "ends before its picture starts"),
        "stub.jpg": (whole[: whole.index(b"\xff\xda") + 16], "ends where its picture starts"),
        "header.png": (encode(picture(), "PNG")[:30], "cannot decode this PNG"),
        "scan.bmp": (encode(picture(), "BMP"), "BMP format is not supported"),
    }
    for name, (content, _) in causes.items():
        write(library / name, content)
    os.mkfifo(library / "pipe.jpg")
    result = ndpipe("label", library, library.parent / "typo.jpg", code=3)
    assert counts(result) == (13, 6, 0, 7)
    for name, (_, cause) in causes.items():
        assert cause in result.by_name[name]["error"]
    assert result.by_name["pipe.jpg"]["error"] == "not a regular file"
    assert result.by_name["typo.jpg"]["error"] == "No such file or directory"


def test_a_mistyped_path_fails_before_anything_is_made(ndpipe, tmp_path):
    assert "nowhere: No such file" in ndpipe("label", tmp_path / "nowhere", code=1).err
    assert not ndpipe.state.exists()


def test_the_number_of_threads_changes_nothing(ndpipe, library, tmp_path):
    other = Ndpipe(tmp_path / "other", ndpipe.model)
    one, many = ndpipe("label", library, "--threads", 1), other("label", library, "--threads", 7)
    assert [row["labels"] for row in one.rows] == [row["labels"] for row in many.rows]
    assert (
        "with 1 thread,"
        in ndpipe("label", library, wrapper=["taskset", "-c", min(os.sched_getaffinity(0))]).err
    )


def test_photos_are_left_as_they_were(ndpipe, library):
    def stamps():
        return [(path, path.stat().st_ctime_ns) for path in sorted([library, *library.iterdir()])]

    before = stamps()
    ndpipe("label", library)
    assert stamps() == before


def test_a_model_without_a_classifier_gives_features(ndpipe, library, tmp_path):
    ndpipe.model = write_model(tmp_path / "model", resnet_tensors(classes=0))
    assert [row["labels"] for row in ndpipe("label", library).rows] == [[]] * 6
    assert len(ndpipe("search", "--like", library / "0001.jpg").rows) == 6
    assert "features but no labels" in ndpipe("search", "dog").err


def assert_falls_back(ndpipe, library, tmp_path, saying, **how):
    expected = Ndpipe(tmp_path / "plain", ndpipe.model)("label", library)
    result = ndpipe("label", library, **how)
    assert result.err.count(saying) == 1
    assert [row["labels"] for row in result.rows] == [row["labels"] for row in expected.rows]


def test_without_io_uring(ndpipe, library, tmp_path):
    env = preload("obstacles", NO_IO_URING=1)
    assert_falls_back(ndpipe, library, tmp_path, "io_uring is not available", env=env)
    findings = {row["test"]: row for row in ndpipe("doctor", library, env=env).rows}
    assert findings["io_uring"]["result"] == "warning"


def test_without_locked_memory(ndpipe, library, tmp_path):
    powerless = ["setpriv", "--bounding-set=-ipc_lock"] if os.geteuid() == 0 else []
    wrapper = ["prlimit", "--memlock=1048576", *powerless]
    assert_falls_back(ndpipe, library, tmp_path, "locked-memory limit", wrapper=wrapper)


def test_without_o_direct(ndpipe, library, tmp_path, can_mount):
    copy = shutil.copytree(library, tmp_path / "copy")
    wrapper = in_mount_namespace(f"mount -t ramfs none {library}; cp {copy}/* {library}")
    assert_falls_back(ndpipe, library, tmp_path, "refuses O_DIRECT", wrapper=wrapper)


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    write_library(folder, 300)
    return folder


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_keeps_what_it_reported_and_resumes(number, ndpipe, many):
    slowly = os.environ | preload("obstacles", SLOW_AT_WIDTH="65")
    slow = [
        write_photo(ndpipe.state.parent / f"slow/{seed}.jpg", seed, (65, 48)) for seed in range(40)
    ]
    with ndpipe.start("label", many, slow[0].parent, "--threads", 2, env=slowly) as process:
        assert process.stdout.readline()
        process.send_signal(number)
        reported = 1 + process.stdout.read().count("\n")
        assert process.wait() == -number
        assert number == signal.SIGKILL or "interrupted" in process.stderr.read()
    ndpipe("check")
    again = ndpipe("label", many, slow[0].parent)
    assert again.stats["photos"] == 340
    assert 0 < again.stats["computed"] <= 340 - reported


def test_a_terminal_gets_a_bar_with_the_rate_and_the_time_left(ndpipe, many):
    slow = write_photo(ndpipe.state.parent / "slow.jpg", 1, (65, 48))
    env = os.environ | preload("obstacles", SLOW_AT_WIDTH="65", TERM="xterm")
    ours, theirs = pty.openpty()
    with ndpipe.start("label", many, slow, stdout=subprocess.DEVNULL, stderr=theirs, env=env):
        os.close(theirs)
        shown = b""
        while b"computed" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert re.search(rb"\[#+-*\] 300 of 301 photos, [\d.]+/s, \d+:\d\d left", shown)


@pytest.mark.parametrize("flavour", ["asan", "tsan"])
def test_every_command_under_the_sanitizers(flavour, ndpipe, many, library, tmp_path):
    ndpipe.program = BUILD / flavour / "bin/ndpipe"
    write(library / "empty.jpg", b"")
    write(library / "a.png", encode(picture(), "PNG"))
    for arguments, code in [
        (("label", many, library, SAMPLES, "--threads", 4, "--top", 20, "--exclude", "x"), 3),
        (("label", many, library, "--fit", "pad", "--format", "table"), 3),
        (("search", "animals", "--format", "csv"), 0),
        (("search", "dgo"), 0),
        (("search", "--like", write_photo(tmp_path / "new.jpg", 999)), 0),
        (("export", "--features", tmp_path / "features.npy"), 0),
        (("model", "use", "--fit", "squash"), 0),
        (("model", "list", "--format", "table"), 0),
        (("model", "inspect", "--format", "table"), 0),
        (("forget", library), 0),
        (("export", "--labels", "--since", 0), 0),
        (("gc",), 0),
        (("backup", tmp_path / "backup"), 0),
        (("check",), 0),
        (("status",), 0),
        (("doctor",), 0),
    ]:
        assert "Sanitizer" not in ndpipe(*arguments, code=code, wrapper=["setarch", "-R"]).err
