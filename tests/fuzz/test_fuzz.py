"""Runs each fuzzer from seeds made here: briefly in `make test`, and at length in `make fuzz`."""

import io
import itertools
import json
import os
import re
import sqlite3
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save
from support.models import resnet_tensors
from support.peers import DATA, HEARTBEAT, HELLO, frame
from support.peers import message as link_message
from support.pictures import PROFILES, cjpeg, encode, exif, grainy, picture
from support.programs import BUILD
from support.siglip import siglip_tensors

TARGETS = sorted(source.stem for source in Path(__file__).parent.glob("*.c"))


def exif_seeds():
    for order in "<>":
        block = exif(6, "2024:04:27 09:30:00", "+09:00")
        block.endian = order
        block.get_ifd(0x8769)[0xA005] = {1: "R03"}
        yield block.tobytes()


def jpeg_seeds():
    profile = (PROFILES / "AdobeRGB1998.icc").read_bytes()
    yield encode(picture(), exif=next(exif_seeds()))
    yield encode(picture(size=(200, 150)), progressive=True, quality=20)
    yield encode(picture(size=(9, 70)), subsampling=1, restart_marker_blocks=2)
    yield encode(picture().convert("CMYK"))
    yield encode(picture().convert("L"))
    yield encode(picture(), icc_profile=profile)


def fingerprint_seeds():
    yield encode(picture(), progressive=True, exif=next(exif_seeds()))
    for kind in ("PNG", "WEBP", "TIFF", "AVIF"):
        yield encode(picture(size=(16, 12)), kind, exif=exif(6))


def fast_jpeg_seeds():
    """Five bytes after each file choose a part of the picture."""
    samplings = ("-sample 1x1", "-sample 2x1", "-sample 1x2", "-sample 2x2", "-grayscale")
    codings = ("-quality 98", "-optimize -restart 2B", "-progressive", "-progressive -restart 1")
    for options in itertools.product(samplings, codings):
        yield cjpeg(grainy(0, (35, 41)), " ".join(options)) + bytes([1, 1, 3, 1, 0])
    yield cjpeg(grainy(0, (128, 128)), "-quality 100") + bytes(5)  # more than a window of bits


def safetensors_seeds():
    yield save(resnet_tensors(width=1, features=2, classes=2))
    shapes = {"cls_token": (1, 1, 2), "pos_embed": (1, 10, 2), "blocks.0.ls1.gamma": (2,)}
    layers = {"patch_embed.proj": (2, 3, 4, 4), "norm": (2,), "blocks.0.attn.qkv": (6, 2)}
    layers |= {f"blocks.0.{name}": (2,) for name in ("norm1", "norm2")}
    layers |= {f"blocks.0.{name}": (2, 2) for name in ("attn.proj", "mlp.fc1", "mlp.fc2")}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    yield save({name: np.ones(shape, dtype=np.float16) for name, shape in shapes.items()})
    tensors = siglip_tensors(layers=1, width=8, side=8, patch=2, tokens=4, text_length=2)
    yield save({name: values.astype(np.float16) for name, values in tensors.items()})


def onnx_seeds():
    from support import exports

    for network in (exports.Convolutions(), exports.Tokens()):
        for opset in (14, 20):
            file = io.BytesIO()
            exports.save(exports.seed(network, 8), 8, file, opset=opset, dynamic=opset == 14)
            yield file.getvalue()


def config_seeds():
    timm = {"input_size": [3, 224, 224], "crop_pct": 0.9, "crop_mode": "squash", "mean": [1, 2, 3]}
    names = {"id2label": {"0": "tench, Tinca tinca", "1": "n02123045"}}
    for config in (
        {"architecture": "resnet18", "pretrained_cfg": timm, "label_names": ["a", "b"]},
        {"architecture": "vit_tiny_patch16_224", "model_args": {"num_heads": 2}} | timm,
        {"model_type": "resnet", "size": 224, "crop_pct": 0.875, "resample": 3} | names,
        {"model_type": "vit", "size": {"height": 9, "width": 7}, "image_std": 0.5},
        {"model_type": "dinov2", "size": {"shortest_edge": 256}, "crop_size": 224},
        {
            "model_type": "siglip",
            "vision_config": {"num_attention_heads": 16, "hidden_act": "gelu_pytorch_tanh"},
            "text_config": {"num_attention_heads": 16, "layer_norm_eps": 1e-6},
            "size": {"height": 384, "width": 384},
        },
    ):
        yield json.dumps(config).encode()
    yield b"cat\r\nn02123045 tabby\n\n"
    yield b"/a.onnx?input-size=8x9&mean=0.5&deviation=1,1,1&class-names=/b"


def wordnet_seeds():
    pug = " 00000001 05 n 01 pug 0 001 @ 00000060 n 0000 |".ljust(59) + "\n"
    files = ["dog n 1 1 @ 1 1 00000060\n", pug + "00000060 05 n 01 dog 0 000 |\n"]
    files += ["dogges dog\n", "dog%1:05:00:: 1 42\n"]
    for word in ("dogs", "dogges"):
        yield "\0".join([word, *files]).encode()


def label_csv_seeds():
    yield b"path,label,group,head,negative,flagged,sha256,path_base64\n"
    yield b'path,label,head,negative,sha256,path_base64\nx,"\'=a",b,yes,' + b"0a" * 32 + b",L2E=\n"
    text = 'Title\r\n\r\nLabel;Path;Group\r\n"a;""b""";../c.jpg;é\r\n;;\r\nd;"/e\nf.jpg"'
    yield from (text.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252"))


def xmp_seeds():
    spaces = {
        "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
        "dc": "http://purl.org/dc/elements/1.1/",
        "lr": "http://ns.adobe.com/lightroom/1.0/",
        "digiKam": "http://www.digikam.org/ns/1.0/",
        "acdsee": "http://ns.acdsee.com/iptc/1.0/",
        "ndpipe": "urn:ndpipe:xmp/1.0/",
    }
    declared = " ".join(f'xmlns:{prefix}="{space}"' for prefix, space in spaces.items())
    for fields in (
        {"dc:subject": ["cat", "NDPipe/dog"], "digiKam:TagsList": ["Pets/cat", "NDPipe/dog"]},
        {"dc:subject": ["NDPipe", "owl"], "lr:hierarchicalSubject": ["NDPipe|owl", "a", "a|b"]},
        {
            "dc:subject": ["a", "AI/b"],
            "ndpipe:Copies": ["subject outside a"],
            "ndpipe:Prefixes": ["AI"],
        },
        {"acdsee:categories": ['&lt;Category Assigned="1">a&lt;/Category>']},
    ):
        text = f'<rdf:RDF {declared}><rdf:Description dc:format="image/jpeg">'
        for name, words in fields.items():
            items = "".join(f"<rdf:li>{word}</rdf:li>" for word in words)
            text += f"<{name}><rdf:Bag>{items}</rdf:Bag></{name}>"
        text += "</rdf:Description></rdf:RDF>"
        yield from (text.encode(encoding) for encoding in ("utf-8", "utf-16"))


def embedded_seeds():
    def box(kind, data):
        return struct.pack(">I", 8 + len(data)) + kind + data

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + bytes(4)

    def segment(data):
        return b"\xff\xe1" + struct.pack(">H", 2 + len(data)) + data

    xmp, iptc = b"<x:xmpmeta>a</x:xmpmeta>", b"\x1c\x02\x19\x00\x04caf\xe9"
    resources = b"8BIM\x04\x04\0\0" + struct.pack(">I", len(iptc)) + iptc
    tiff = b"II*\0" + struct.pack("<IHHHI4sHHII", 8, 2, 40094, 1, 4, b"a\0;\0", 700, 1, 9, 34) + xmp
    names = (b"http://ns.adobe.com/xap/1.0/\0", b"Exif\0\0", b"Photoshop 3.0\0")
    jpeg = b"\xff\xd8" + b"".join(map(segment, map(bytes.__add__, names, (xmp, tiff, resources))))
    profile = zlib.compress(b"\niptc\n9\n" + iptc.hex().encode())
    item = box(b"infe", b"\2\0\0\0\0\1\0\0mime\0application/rdf+xml\0")
    places = box(b"iloc", b"\1\0\0\0\x44\0" + struct.pack(">5HII", 1, 1, 1, 0, 1, 0, len(xmp)))
    meta = bytes(4) + box(b"iinf", bytes(5) + b"\1" + item) + places + box(b"idat", xmp)
    yield from (tiff, jpeg, b"GIF89a" + xmp, box(b"ftyp", b"heic") + box(b"meta", meta))
    yield b"FUJIFILM".ljust(84) + struct.pack(">I", 88) + jpeg
    yield b"RIFF\0\0\0\0WEBPXMP " + struct.pack("<I", len(xmp)) + xmp
    yield (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"zTXt", b"Raw profile type iptc\0\0" + profile)
        + chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + xmp)
    )


def sqlite_pages_seeds():
    """Small pages, so that a short file has interior pages, overflow pages and every type."""
    db = sqlite3.connect(":memory:")
    db.executescript("PRAGMA page_size = 512; CREATE TABLE t (a, b); CREATE INDEX i ON t (a)")
    rows = [(None, 0), (1, -70000), (1.5, 1 << 60), ("text" * 200, b"blob")]
    db.executemany("INSERT INTO t VALUES (?, ?)", rows + [(f"{n:060}", n) for n in range(12)])
    db.commit()
    yield db.serialize()
    db.close()


def delta_seeds():
    frame = bytes.fromhex("28b52ffd2009") + bytes([9 << 3 | 3, 0, 0, 7])  # nine sevens, by zstd
    yield b"\x09" + bytes(8) + b"\x02" + frame + b"\x00" + bytes(range(9)) + b"\x01\x01"
    yield b"\x09\x02" + frame + b"\x02" + frame + b"\x01"
    yield b"\x40" + np.linspace(-3, 3, 128, dtype="<f4").tobytes()


def steps_seeds():
    """The settings, the turn, a change of length, a place, and then bits to flip."""
    for compression in range(4):
        for turn in range(6):
            yield bytes([compression + 4 * (turn % 2), turn, 0, 0, 0]) + bytes(64)


def frame_seeds():
    hello = frame(HELLO, bytes([1, 0, 0, 0, 2, 0, 0, 0]))
    messages = link_message("labels list", b"data") + link_message("done")
    yield hello + frame(DATA, messages)
    yield hello + frame(DATA, messages[:9]) + frame(HEARTBEAT) + frame(DATA, messages[9:])


# Bytes to overwrite a message's first value with, to replace the message with, and to flip in it.
SPOILERS = (b"\x02\x00\x06", bytes(48), bytes(8) + b"\x01")


def train_head_seeds():
    """The method, the message, the way to spoil it, and what with."""
    yield bytes.fromhex("010900f3f3f32ef3f3f3005d00f3f3f30000f3")  # overflows in calibration
    for method, message in itertools.product(range(3), [*range(16), 30, 34, 38, 42, 46]):
        for how, rest in enumerate(SPOILERS):
            yield bytes([method, message, how]) + rest


def train_deep_seeds():
    """As for a head, with the coding in the first byte too."""
    for choice, message in itertools.product((0, 2, 4, 6, 8), range(8, 72, 3)):
        for how, rest in enumerate(SPOILERS):
            if (message + choice) % 4 == how:
                yield bytes([choice, message, how]) + rest


def tuned_suffix_seeds():
    yield from (bytes([coding, 60, 0, 1]) for coding in range(3))
    header = struct.pack("<8sII96xQQQQQ", b"NDPCKPT", 1, 2, 1, 2, 1, 3, 2)
    yield header + bytes(8 + 2 * 2 * 4 + 3 + 8)


def update_seeds():
    yield from (b"\n" + bytes(size) for size in (200, 201))

    store = dict.fromkeys(("examples", "lacking", "photo_bytes", "seconds_per_photo", "speed"), 900)
    store |= {"memory": 900, "cached": 1}
    counts = "coding optimizer schedule epochs batch steps micro_batch stages checkpoint_steps"
    recipe = dict.fromkeys((*counts.split(), "memory", "weight_decay", "learning_rate"), 1)
    numbers = ("classes", "features", "threads", "link_bytes_per_second", "round_trip")
    job = {"head": "h", "planned": True, "publish": True, "force": False}
    for value in (
        store | {"stores": [store]} | dict.fromkeys(numbers, 2),
        job | dict.fromkeys(("method", "compression", "slices", "seed", "memory"), 1),
        job
        | dict.fromkeys(("method", "compression", "slices", "seed", "memory"), 2)
        | {"recipe": recipe | {"split": "auto"}},
        {"heads": {"0" * 64: {"h": {"serving": 2, "versions": [{"version": 2}]}}}, "jobs": ["a"]},
    ):
        yield json.dumps(value).encode()


def http_seeds():
    yield b'{"version": 1, "name": "a", "scopes": "view,teach", "created": 1}'
    yield b"/\n\n" + b"0a" * 32 + b".99." + b"1b" * 32
    photos = [{"id": 1, "host": "a", "sha256": "0a" * 32}]
    for body in (
        {"label": " cat ", "photos": photos, "head": "pets", "replace": True},
        {"head": "pets", "method": "statistics", "seed": 1, "publish": False},
        {"id": "a", "images": ["data:image/png;base64,AAAA"]},
    ):
        yield json.dumps(body).encode()
    yield b"/photos/7/thumbnail\nBearer a\n99.0a\na:1\nhttp://a:1\nlimit=5\nmin_score=.5\nhead=a"
    yield b"/\n\n\n\n\nids=1,22,3\nform=pixels\nafter=layer3\nafresh=1\ncursor=7"
    yield b"\xef\xbb\xbf a-token\r\n"


def copy_seeds():
    """A design, the picture's width, height and orientation, and its pixels."""
    for shrink, thrift, step in itertools.product((1, 2), (0, 40), (1, 20)):
        design = struct.pack("<H7Bx", 16, 1, shrink, thrift, 4, 7, 128, 80) + bytes([step]) * 128
        yield design + bytes([20, 17, shrink + 3]) + np.random.default_rng(step).bytes(600)


SEEDS = {
    "http": http_seeds,
    "int8": lambda: [bytes(8), b"\x2c\x00\x01", b"\x0c\x00\x01", b"\x30\x00\xff"],
    "train_head": train_head_seeds,
    "train_deep": train_deep_seeds,
    "tuned_suffix": tuned_suffix_seeds,
    "update": update_seeds,
    "sgd_coordinator": steps_seeds,
    "sgd_worker": steps_seeds,
    "operations": lambda: [bytes([n // 3, n % 3]) + bytes(300) for n in range(90)],
    "eval": lambda: [bytes(100)],
    "deferred": lambda: [
        b"\0\0\0\0\0\1/a\0\1cat\0" + bytes(45),
        b"\1\1/a\0",
        b"\2\1model\0" + bytes(20),
    ],
    "codec": lambda: [bytes(300), bytes(2) + b"\x01"],
    "frame": frame_seeds,
    "credentials": lambda: [
        b'{"format": 1, "nats": ["a:1", "[::1]:2"], "lease_seconds": 2.5}',
        b'{"text": "true", "signature": "AAA=", "certificate": "MAA="}',
        b"store-1 [fe80::1%1]:7433 rdma",
        b"10.0.0.1:7433",
    ],
    "sqlite_pages": sqlite_pages_seeds,
    "delta": delta_seeds,
    "label_csv": label_csv_seeds,
    "xmp": xmp_seeds,
    "embedded": embedded_seeds,
    "jpeg": jpeg_seeds,
    "fast_jpeg": fast_jpeg_seeds,
    "exif": exif_seeds,
    "fingerprint": fingerprint_seeds,
    "safetensors": safetensors_seeds,
    "onnx": onnx_seeds,
    "config": config_seeds,
    "shard_index": lambda: [
        b'{"weight_map": {"a": "m-2.safetensors", "b": "m-1.safetensors", "c": "m-2.safetensors"}}',
        b'{"metadata": {"total_size": 1}, "weight_map": {"a": "../m.safetensors"}}',
    ],
    "tokenizer": lambda: [
        text.encode() for text in ("A, a</s>!", "ΟΔΟΣ. Σ'Δ", "İȺ\u00a0\u2581猫🐈", "a " * 9)
    ],
    "vocabulary": lambda: [
        b"# pets\n*animal, beast\ndog, hound < animal\npug < dog\nDog < pet\n",
        '\ufeff"cafe\u0301, bar"\r\na < b\rb < c'.encode(),
    ],
    "wordnet": wordnet_seeds,
    "agent": lambda: [
        b"[a]\nlibrary = '/a b' # c\nthreads=2\nno_scan: yes",
        b"--read-limit 2M --fit=pad -- x",
        bytes(300),
    ],
    "segment": lambda: [b"\x00\x01" + bytes(256), b"1-000000.seg"],
    "pack": lambda: [b"\xff\x01" + bytes(400), b"000001.pack"],
    "copy": copy_seeds,
    "names": lambda: ['/a/../=b\n"\x1b[2J\u202e.jpg'.encode() + b"\xe9"],
}


@pytest.mark.parametrize(
    ("inputs", "most_seconds"), [(3000, 4), pytest.param(10_000, 15, marks=pytest.mark.long)]
)
@pytest.mark.parametrize("target", TARGETS)
def test_fuzzer(target, inputs, most_seconds, tmp_path, figure):
    for index, seed in enumerate(SEEDS[target]()):
        (tmp_path / str(index)).write_bytes(seed)
    # libFuzzer would count this process's peak memory as its own, unless something forks between.
    command = [
        "timeout",
        "1d",
        "setarch",
        "-R",
        BUILD / "fuzz" / target,
        "-timeout=25",
        f"-artifact_prefix={BUILD}/fuzz/{target}-",
    ]
    if seconds := os.environ.get("FUZZ_SECONDS"):
        corpus = BUILD / "fuzz/corpus" / target  # kept, so that runs build on each other
        corpus.mkdir(parents=True, exist_ok=True)
        command += [f"-max_total_time={seconds}", corpus]
    else:
        command += ["-seed=1", f"-runs={inputs}", f"-max_total_time={most_seconds}"]
    done = subprocess.run([*command, tmp_path], capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr[-4000:]
    runs, edges = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", done.stderr).groups()
    if seconds:
        figure(f"fuzzer {target}: {int(runs):,} inputs in {seconds} s, {edges} edges")
