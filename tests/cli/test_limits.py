"""Input past each limit is refused by name, with memory capped. `make bench` times the same."""

import json
import struct
import zlib

import pytest
from support.models import resnet_tensors, write_model
from support.pictures import encode, picture, write, write_photo
from support.programs import preload
from support.worlds import World

CAPPED = ["prlimit", f"--data={256 << 20}"]


def jpeg_claiming(width, height, **options):
    small = encode(picture(size=(16, 16)), subsampling=0, **options)
    return small.replace(b"\x08\0\x10\0\x10", struct.pack(">BHH", 8, height, width), 1)


def png_claiming(width, height, interlaced=False):
    small = encode(picture(), "PNG")
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, interlaced)
    return small[:12] + header + zlib.crc32(header).to_bytes(4) + small[33:]


def gif_claiming(width, height):
    return encode(picture(), "GIF").replace(
        struct.pack("<HH", 64, 48), struct.pack("<HH", width, height)
    )


PIXELS = "1,400 megapixels is over the limit of 1,000 (see --max-pixels)"
MEMORY = "limit of 512 MiB of memory"


@pytest.mark.parametrize(
    ("content", "refusal"),
    [
        pytest.param(jpeg_claiming(40000, 35000), PIXELS, id="jpeg pixels"),
        pytest.param(png_claiming(40000, 35000), PIXELS, id="png pixels"),
        pytest.param(jpeg_claiming(65000, 2000, progressive=True), MEMORY, id="progressive jpeg"),
        pytest.param(png_claiming(20000, 20000, interlaced=True), MEMORY, id="interlaced png"),
        pytest.param(gif_claiming(16000, 16000), MEMORY, id="gif"),
    ],
)
def test_pictures(content, refusal, ndpipe, tmp_path):
    ndpipe.model = write_model(tmp_path / "model", side=256)
    (row,) = ndpipe(
        "label", write(tmp_path / "a", content), "--threads", 2, code=3, wrapper=CAPPED
    ).rows
    assert refusal in row["error"]


def test_a_file_over_the_limit_is_not_read_until_the_limit_is_raised(ndpipe, tmp_path):
    path = write_photo(tmp_path / "a.jpg")
    with path.open("ab") as file:
        file.truncate(513 << 20)
    result = ndpipe("label", path, "--threads", 2, code=3, wrapper=CAPPED)
    assert result.rows[0]["error"] == "513 MiB is over the limit of 512 MiB (see --max-file-size)"
    assert result.stats["bytes_read"] == 0
    assert ndpipe("label", path, "--max-file-size", "1G").stats["computed"] == 1


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_raising_the_pixel_limit_tries_again(kind, ndpipe, tmp_path):
    path = write(tmp_path / "a", encode(picture(), kind))
    refused = ndpipe("label", path, "--max-pixels", "3k", code=3)
    assert refused.rows[0]["error"] == "3,072 pixels is over the limit of 3,000 (see --max-pixels)"
    assert ndpipe("label", path, "--max-pixels", "3k", code=3).stats["bytes_read"] == 0
    assert ndpipe("label", path).stats["computed"] == 1
    assert ndpipe.status()["skipped"] == 0


def test_a_slow_jpeg_costs_one_photo(ndpipe, library):
    write_photo(library / "0003-slow.jpg", size=(65, 48))
    result = ndpipe(
        "label", library, "--max-seconds", 1, code=3, env=preload("obstacles", SLOW_AT_WIDTH=65)
    )
    assert "longer than the limit of 1 s" in result.by_name["0003-slow.jpg"]["error"]
    assert result.stats["computed"] == 6


@pytest.mark.parametrize(
    ("config", "refusal"),
    [
        ({"label_names": ["x"] * 100_001}, "100,001 classes is over the limit of 100,000"),
        ({"label_names": ["x" * 1025]}, "over the limit of 1,024 bytes"),
    ],
    ids=["classes", "label length"],
)
def test_class_names(config, refusal, ndpipe, tmp_path):
    model = write_model(tmp_path / "model", **config)
    assert refusal in ndpipe("model", "inspect", model, code=1, wrapper=CAPPED).err


def test_a_classifier_with_too_many_classes(ndpipe, tmp_path):
    model = write_model(tmp_path / "model", resnet_tensors(features=1, classes=100_001))
    assert "over the limit of 100,000" in ndpipe("model", "inspect", model, code=1).err


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_model_headers(name, ndpipe, tmp_path):
    with (write_model(tmp_path / "model") / name).open("r+b") as file:
        file.write((101 << 20).to_bytes(8, "little"))
        file.truncate(102 << 20)
    error = ndpipe("model", "inspect", tmp_path / "model", code=1, wrapper=CAPPED).err
    assert name in error
    assert "over the limit of 100 MiB" in error


def test_graph_nodes(ndpipe, tmp_path):
    tensors = resnet_tensors(width=1, features=1, classes=0)
    entries = {}
    for name, values in tensors.items():
        repeated = name.startswith("layer1.0") and "downsample" not in name
        for block in range(14300 if repeated else 1):
            entry = {"dtype": "F32", "shape": values.shape, "data_offsets": [0, values.nbytes]}
            entries[name.replace("layer1.0", f"layer1.{block}")] = entry
    header = json.dumps(entries).encode()
    write(
        write_model(tmp_path / "model") / "model.safetensors",
        len(header).to_bytes(8, "little") + header + bytes(200),
    )
    error = ndpipe(
        "model", "inspect", tmp_path / "model", code=1, wrapper=["prlimit", f"--data={512 << 20}"]
    ).err
    assert "over the limit of 100,000 nodes" in error


def test_training_without_room_for_openblas_is_refused_and_does_not_hang(ndpipe):
    World(ndpipe).teach({"cat": 5, "dog": 5})
    assert "ulimit -v" in ndpipe("train", "--threads", 1, code=1, wrapper=CAPPED).err
    assert ndpipe("train").rows[0]["version"] == 1
