"""The GPU backend against the double in double.h. Nothing here is a result from a GPU."""

import re
import subprocess

import numpy as np
import pytest
from oracles.test_models import MODELS
from support.copies import design_and_build, write_grainy
from support.models import write_model
from support.pictures import PROFILES, encode, exif, picture, write, write_library, write_photo
from support.programs import BUILD, Ndpipe

ARENA = 64 << 20  # for two threads


class Double:
    def __init__(self, folder, model):
        self.folder, self.ndpipe = folder, Ndpipe(folder / "state", model)
        self.cpu = Ndpipe(folder / "cpu/state", model)

    def environment(self, flavour="", **faults):
        settings = {"memory": 100_000_000, "log": self.folder / "log"} | faults
        return {f"DOUBLE_{name.upper()}": value for name, value in settings.items()} | {
            "NDPIPE_GPU_PLUGIN": BUILD / flavour / "tests/gpu-double.so",
            "XDG_CACHE_HOME": self.folder / "cache",
        }

    def __call__(self, *words, code=0, flavour="", device="cuda", **faults):
        self.ndpipe.program = BUILD / flavour / "bin/ndpipe"
        words += ("--device", device, "--threads", 2)
        env = self.environment(flavour, **faults)
        result = self.ndpipe(*words, code=code, env=env, wrapper=("setarch", "-R"))
        self.ndpipe.program = BUILD / "bin/ndpipe"
        return result

    def log(self, kind):
        """The number on each line of that kind."""
        lines = map(str.split, (self.folder / "log").read_text().splitlines())
        return [int(rest[0]) if rest else 0 for word, *rest in lines if word == kind]

    def pass_the_guard(self, **faults):
        self("doctor", "--model", self.ndpipe.model, code=None, **faults)

    def assert_agrees(self, result, library, *options):
        expected = self.cpu("label", library, "--device", "cpu", *options, code=result.code)
        for got, row in zip(result.rows, expected.rows, strict=True):
            scores = [{x["index"]: x["score"] for x in r.pop("labels", [])} for r in (got, row)]
            assert got | {"id": 0} == row | {"id": 0}
            for index in list(scores[1])[:1]:
                assert scores[0][index] == pytest.approx(scores[1][index], rel=0.15)
        ours = self.ndpipe.features()
        for path, features in self.cpu.features().items():
            assert np.linalg.norm(ours[path] - features) < 0.02 * np.linalg.norm(features), path


@pytest.fixture
def double(tmp_path, tiny):
    return Double(tmp_path, tiny)


@pytest.fixture
def many(tmp_path):
    write_library(tmp_path / "photos", 40)
    write_photo(tmp_path / "photos/0020 odd.jpg", 99, (61, 48))
    return tmp_path / "photos"


@pytest.mark.parametrize(("flavour", "fit"), [("", "crop"), ("asan", "pad"), ("tsan", "squash")])
def test_what_the_device_cannot_decode_falls_back_alone(flavour, fit, double, many):
    adobe = (PROFILES / "AdobeRGB1998.icc").read_bytes()
    whole, size = encode(picture(50)), (50, 37)
    on_device = {f"turned{n}.jpg": encode(picture(n, size), exif=exif(n)) for n in range(1, 9)}
    on_device["grey.jpg"] = encode(picture(51, size).convert("L"))
    on_device["profile.jpg"] = encode(picture(52, size), icc_profile=adobe)
    on_device["motion.jpg"] = encode(picture(53, size)) + b"\0\0\0\x18ftypmp42" + bytes(9000)
    arithmetic = subprocess.check_output(["jpegtran", "-arithmetic"], input=encode(picture(54)))
    on_host = {
        "cmyk.jpg": encode(picture(55).convert("CMYK")),
        "arithmetic.jpg": arithmetic,
        "progressive.jpg": encode(picture(56), progressive=True),
        "cut.jpg": whole[:-100],
        "narrow.jpg": encode(picture(57, (2, 40))),
        "large.jpg": encode(picture(58, (1200, 900))),
        "panorama.jpg": encode(picture(60, (6000, 120))),
        "other.png": encode(picture(59), "PNG"),
    }
    bad = {"empty.jpg": b"", "12-bit.jpg": whole.replace(b"\xc0\x00\x11\x08", b"\xc1\x00\x11\x0c")}
    for name, content in (on_device | on_host | bad).items():
        write(many / f"0010 {name}", content)
    write(many / "twin.jpg", (many / "0001.jpg").read_bytes())

    result = double("label", many, "--fit", fit, flavour=flavour, code=3)
    assert (result.stats["device"], result.stats["precision"]) == ("double", "fp16")
    assert result.stats["gpu_decoded"] == 41 + len(on_device)
    assert result.stats["gpu_computed"] == result.stats["computed"] == 41 + len(on_device | on_host)
    assert "warning" in result.by_name["0010 cut.jpg"]
    double.assert_agrees(result, many, "--fit", fit)


def test_jpegs_stay_in_the_arena_and_only_results_come_back(double, many):
    double.pass_the_guard()
    result = double("label", many)
    assert "comparing" not in result.err
    assert double.log("jpeg") == [ARENA] * 41
    assert max(double.log("decode")) > 1
    tuning, each = 6 * len(double.log("fused") + double.log("unfused")), 32 * 2 + 10 * 8 + 128
    assert sum(double.log("download")) <= tuning + 41 * each
    assert result.stats["gpu_joules_per_photo"] == pytest.approx(len(double.log("pass")) / 41, 1e-3)
    assert double("label", many, device="cpu").stats["reused"] == 41


@pytest.mark.parametrize("fault", ["refused_width", "skipped_width", "overflow_width"])
def test_a_photo_that_the_device_fails_is_done_on_the_host(fault, double, many):
    result = double("label", many, wrong=6, **{fault: 61})
    assert result.stats["gpu_decoded"] == 40
    assert result.stats["gpu_computed"] == (40 if fault == "overflow_width" else 41)
    double.assert_agrees(result, many)


def test_a_refused_photo_is_found_by_halving_its_group(double, many):
    double.pass_the_guard()
    assert double("label", many, refused_width=61).stats["gpu_decoded"] == 40
    assert max(double.log("decode")) > 2 and double.log("decode").count(1) <= 6


@pytest.mark.parametrize("shrinks", [0, 1])
def test_large_photos_are_shrunk_as_on_the_cpu(shrinks, double, tmp_path):
    """The input is 32 pixels a side. One batch finds a core free, so the host takes its largest."""
    for seed, size in enumerate([(101, 75), (203, 141), (403, 301)]):
        write(tmp_path / f"photos/{seed}.jpg", encode(picture(seed, size), exif=exif(6)))
    result = double("label", tmp_path / "photos", shrinks=shrinks, flavour="asan")
    assert (result.stats["gpu_decoded"], result.stats["gpu_computed"]) == (2, 3)
    double.assert_agrees(result, tmp_path / "photos")


def test_the_choices_of_routines_are_kept(double, library):
    double("label", library)
    searched = len(double.log("time"))
    assert "comparing" not in double("label", library).err
    assert 0 < len(double.log("time")) <= searched / 2

    (kept,) = (double.folder / "cache/ndpipe/gpu-checked").iterdir()
    whole = kept.read_bytes()
    for damaged in (b"", whole[:5], whole[:1] + b"\xff" * len(whole), whole[:1] + b"\x08" * 99):
        kept.write_bytes(damaged)
        assert "comparing" in double("label", library).err
        assert kept.read_bytes() == whole
    assert "comparing" in double("label", library, wrong=1).err


def test_doctor_tells_each_layers_choice_and_rejections(double):
    rows = double("doctor", "--model", double.ndpipe.model, code=None, wrong=1).rows
    layers = [row["detail"] for row in rows if row["test"] == "gpu layer"]
    assert layers[0].startswith("stem, convolution 1: 1 x 1 us as fused convolution")
    assert "it gives wrong results" in layers[0]
    assert layers[1] == "stem, max pooling 1: 1 x 1 us in a kernel of ours"
    assert layers[-1].startswith("head: ")


def test_a_multi_label_model_gets_no_softmax(tmp_path, library):
    model = write_model(tmp_path / "model", problem_type="multi_label_classification")
    double = Double(tmp_path, model)
    result = double("label", library)
    assert all(sum(label["score"] for label in row["labels"]) > 1.5 for row in result.rows)
    double.assert_agrees(result, library)


def test_the_batch_fits_the_memory_and_shrinks_when_that_runs_out(double, many):
    def batch(**faults):
        rows = double("doctor", "--model", double.ndpipe.model, code=None, **faults).rows
        (detail,) = (row["detail"] for row in rows if row["test"] == "gpu")
        return int(re.search(r"batches of (\d+)", detail)[1])

    assert batch(memory=30_000_000) < batch() and not double.log("full")
    assert batch(memory=12_000_000, claimed=400_000_000) == 4 and double.log("full")
    double.assert_agrees(double("label", many, memory=12_000_000, claimed=400_000_000), many)
    assert "out of device memory" in double("label", many, memory=500_000, code=1).err


def test_the_decoders_batch_shrinks_too(double, many):
    result = double("label", many, decode_most=2)
    assert result.stats["gpu_decoded"] == 41
    assert max(double.log("decode")) > 2 == max(double.log("decode")[-5:])


@pytest.mark.parametrize("faults", [{"unfused": 1}, {"wrong": 1}], ids=str)
def test_a_missing_or_wrong_routine_is_passed_over(faults, double, library):
    double.assert_agrees(double("label", library, **faults), library)
    assert bool(double.log("fused")) != ("unfused" in faults)


@pytest.mark.parametrize(
    ("wrong", "blamed"),
    [
        (2, "stem, convolution 1: the libraries have no routine"),
        (3, "stem, max pooling 1: it differs from the CPU's"),
        (4, "JPEG decoding: it differs"),
        (5, "head: its labels differ"),
        (7, "4 times the input's size: JPEG decoding: it differs"),
        (9, "the libraries have no routine for it that gives right results (product"),
    ],
)
def test_the_guard_names_the_first_layer_that_differs(wrong, blamed, double, library):
    refused = double("label", library, wrong=wrong, code=1)
    assert blamed in refused.err and not refused.out
    result = double("label", library, wrong=wrong, device="auto")
    assert blamed in result.err and "using the CPU instead" in result.err
    assert (result.stats["device"], result.stats["gpu_computed"]) == ("cpu", 0)


def test_the_guard_runs_again_for_another_version_or_model(double, library):
    runs = [{}, {}, {"version": 2}, {"version": 2}]
    checked = ["comparing" in double("label", library, **faults).err for faults in runs]
    assert checked == [True, False, True, False]
    assert "comparing" in double("label", library, "--fit", "pad").err


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_a_lost_device_loses_no_finished_work(device, double, tmp_path):
    library = write_library(tmp_path / "photos", 120)[0].parent
    double.pass_the_guard()
    result = double("label", library, lost_after=6, device=device, code=int(device == "cuda"))
    assert "the device is lost" in result.err
    kept = double.ndpipe.status()["photos"]
    assert kept == len(result.rows) and (kept == 120 if device == "auto" else 16 <= kept < 120)
    result = double("label", library)
    assert result.stats["computed"] == 120 - kept
    double.assert_agrees(result, library)


def test_the_agent_uses_the_device_and_exits_if_it_is_lost(double, tmp_path):
    """It is lost after more passes than can be in flight, so that some have finished."""
    many = write_library(tmp_path / "photos", 120)[0].parent
    double.pass_the_guard()
    command = [BUILD / "bin/ndpiped", "--no-module", "--no-http", "--device", "cuda"]
    command += ["--library", many]
    command += ["--state", double.ndpipe.state, "--model", double.ndpipe.model, "--threads", "1"]
    env = {name: str(value) for name, value in double.environment(lost_after=6).items()}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "the GPU is lost" in done.stderr
    assert double.ndpipe.status()["photos"]


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--device cuda:1", 1, "cannot use cuda:1: there is no card 1"),
        ("--device cuda --precision fp32", 1, "a GPU in fp16 only"),
        ("--device cpu --precision fp16", 1, "the CPU computes in fp32 or int8"),
        ("--precision fp32", 0, "threads, as fp32 was asked for"),
        ("--precision fp16", 0, "on double (a test double, not a GPU) in fp16"),
    ],
)
def test_choosing_a_device(options, code, message, double, library):
    words = ("label", library, "--threads", 2, *options.split())
    assert message in double.ndpipe(*words, code=code, env=double.environment()).err


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if "18" in n else [pytest.mark.long]) for n in MODELS]
)
def test_real_weights_stay_within_the_guards_tolerance_in_fp16(name, double, figure):
    env = double.environment(memory=400_000_000, claimed=1) | {"XDG_CACHE_HOME": ""}
    double.ndpipe("model", "pull", name)
    rows = double.ndpipe("doctor", "--model", name, "--device", "cuda", env=env, code=None).rows
    (row,) = (row for row in rows if row["test"] == "gpu")
    assert row["result"] == "ok", row
    figure(f"{name} on {row['detail']}")


def test_compact_copies_are_decoded_on_the_device(double, tmp_path):
    photos = write_grainy(tmp_path / "p", 5)[0].parent
    for ndpipe in (double.ndpipe, double.cpu):
        design_and_build(ndpipe, photos)
    write_grainy(photos, 1, first=5)
    result = double("label", photos, flavour="asan")
    assert [result.stats[key] for key in ("copies_read", "gpu_decoded", "gpu_computed")] == [
        5,
        5,
        6,
    ]
    double.assert_agrees(result, photos)
