"""Networks that PyTorch exported, beside ONNX Runtime."""

import subprocess

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from gpu.test_scheduling import Double
from PIL import Image
from support import exports
from support.pictures import write_photo
from support.programs import BUILD, Ndpipe, probe

TOLERANCE = 1e-4
VITS = [family for family in exports.FAMILIES if "vit" in family]
FIVE = ["inception-transform", "shufflenet", "resnext", "mobilenet", "timm-vit"]
WAYS = {
    "traced": {},
    "opset-11": {"opset": 11},
    "opset-14-dynamic-softmax": {"opset": 14, "dynamic": True, "softmax": True},
    "dynamo": {"dynamo": True},
    "dynamo-dynamic": {"dynamo": True, "dynamic": True},
    "dynamo-opset-23": {"dynamo": True, "opset": 23},
}
# Of the slow exports, those that are not left to the long run.
QUICK = {
    ("inception-transform", "traced"),
    ("shufflenet", "dynamo-dynamic"),
    ("convolutions", "dynamo"),
    ("torchvision-vit", "dynamo-dynamic"),
    ("transformers-vit", "dynamo"),
    ("transformers-vit", "dynamo-opset-23"),
}


def cases():
    for family in exports.FAMILIES | exports.MINIATURES:
        for way in WAYS:
            slow = "dynamo" in way or "inception" in family
            quick = not slow or (family, way) in QUICK
            # PyTorch cannot export its attention before opset 14.
            if way != "opset-11" or family not in VITS:
                yield pytest.param(family, way, marks=[] if quick else [pytest.mark.long])


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traced")

    def find(family):
        path = folder / f"{family}.onnx"
        return path if path.exists() else exports.export(family, path)

    return find


def blocks_of(path):
    rows = Ndpipe(path.parent / "state")("model", "inspect", path).rows
    return [block["block"] for block in rows[0]["blocks"]]


def expect(path):
    """An input as we take it, and ONNX Runtime's output for it."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    (given,) = session.get_inputs()
    pixels = np.random.default_rng(0).normal(size=(1, *given.shape[1:])).astype(np.float32)
    return pixels.transpose(0, 2, 3, 1), session.run(None, {given.name: pixels})[0].ravel()


def error_of(ours, theirs):
    return np.abs(ours - theirs).max() / np.abs(theirs).max()


def softmax(logits):
    powers = np.exp(logits - logits.max())
    return powers / powers.sum()


@pytest.mark.parametrize(("family", "way"), list(cases()))
def test_whole_and_split_at_every_block(family, way, tmp_path):
    path = exports.export(family, tmp_path / "model.onnx", **WAYS[way])
    blocks, (pixels, expected) = blocks_of(path), expect(path)
    whole, parts = probe("cpu", path, blocks[0], "", data=pixels), pixels
    for block, following in zip(blocks, [*blocks[1:], ""], strict=True):
        parts = probe("cpu", path, block, following, data=parts)
    assert blocks[-1] == "head" and len(blocks) > 2
    for ours in (whole, parts):
        assert error_of(softmax(ours) if "softmax" in way else ours, expected) < TOLERANCE


@pytest.mark.parametrize("family", ["convolutions", "tokens", "mobilenet", "shufflenet"])
def test_reference_kernels(family, traced):
    path = traced(family)
    pixels, expected = expect(path)
    assert error_of(probe("reference", path, blocks_of(path)[0], "", data=pixels), expected) < 1e-5


@pytest.mark.parametrize(
    ("family", "names"),
    [
        ("resnext", "conv1 maxpool layer1.0 layer2.0 layer2.1 layer3.0 layer4.0 avgpool head"),
        ("timm-vit", "patch_embed blocks.0 blocks.1 norm head"),
        ("transformers-vit", "embeddings layers.0 layers.1 layernorm head"),
    ],
)
def test_blocks_have_pytorchs_names(family, names, traced):
    assert blocks_of(traced(family)) == names.split()


@pytest.mark.parametrize("family", FIVE)
def test_a_head_is_trained_on_its_features(family, traced, tmp_path):
    random = np.random.default_rng(0)
    for part, count in (("train", 12), ("test", 4)):
        for name, colour in (("red", (200, 40, 40)), ("blue", (40, 40, 200))):
            (tmp_path / part / name).mkdir(parents=True)
            for index in range(count):
                pixels = random.normal(colour, 15, (64, 64, 3)).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(tmp_path / part / name / f"{index}.jpg")
    ndpipe = Ndpipe(tmp_path / "state")
    ndpipe("teach", "--folders", tmp_path / "train", "--model", traced(family), "--mean", 0.5)
    assert ndpipe("train").stats["examples"] == 24
    assert ndpipe("eval", tmp_path / "test").rows[0]["accuracy"] == 1


@pytest.mark.parametrize(
    "family", [pytest.param(FIVE[0], marks=pytest.mark.long), *FIVE[1:], "convolutions"]
)
def test_on_the_double_of_a_gpu(family, traced, tmp_path):
    # The CPU would shrink a larger JPEG in its decoder, which shows on an input of 8x8.
    for index in range(2):
        write_photo(tmp_path / f"photos/{index}.jpg", index, (15, 12))
    double = Double(tmp_path, traced(family))
    result = double("label", tmp_path / "photos")
    assert result.stats["precision"] == "fp16"
    double.assert_agrees(result, tmp_path / "photos")


@pytest.mark.parametrize("family", FIVE)
def test_cudnn_accepts_every_descriptor(family, traced):
    if not (BUILD / "tests/descriptors").exists():
        pytest.skip("there is no CUDA toolkit")
    command = [BUILD / "tests/descriptors", traced(family)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("family", FIVE)
def test_in_int8(family, traced, tmp_path):
    for index in range(4):
        write_photo(tmp_path / f"photos/{index}.jpg", index)
    ndpipe, features = Ndpipe(tmp_path / "state", traced(family)), []
    for precision in ("fp32", "int8"):
        ndpipe("label", tmp_path / "photos", "--precision", precision)
        rows = np.array(list(ndpipe.features("--precision", precision).values()))
        features.append(rows / np.linalg.norm(rows, axis=1, keepdims=True))
    assert (features[0] * features[1]).sum(1).mean() > 0.989


def test_real_weights(tmp_path):
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    path = exports.save(model, 224, tmp_path / "model.onnx")
    pixels, expected = expect(path)
    assert error_of(probe("cpu", path, blocks_of(path)[0], "", data=pixels), expected) < TOLERANCE


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [torch.float32, torch.float16])
def test_explicit_padding_and_short_weights(kind, tmp_path):
    torch.manual_seed(0)
    layers = torch.nn.ZeroPad2d(1), torch.nn.Conv2d(3, 8, 3), torch.nn.AdaptiveAvgPool2d(1)
    model = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(8, 3)).eval()
    pixels, path = torch.randn(1, 3, 8, 8), tmp_path / "model.onnx"
    torch.onnx.export(model.to(kind), (pixels.to(kind),), path, dynamo=False)
    ours = probe("cpu", path, blocks_of(path)[0], "", data=pixels.permute(0, 2, 3, 1).numpy())
    assert error_of(ours, model.float()(pixels).detach().numpy().ravel()) < TOLERANCE


@pytest.mark.long
@pytest.mark.parametrize("way", ["traced", "dynamo-dynamic"])
@pytest.mark.parametrize("family", exports.FAMILIES)
def test_full_size(family, way, tmp_path, figure):
    path = exports.export(family, tmp_path / "model.onnx", whole=True, **WAYS[way])
    pixels, expected = expect(path)
    error = error_of(probe("cpu", path, blocks_of(path)[0], "", data=pixels), expected)
    write_photo(tmp_path / "a.jpg", 0, (640, 480))
    timed = ("/usr/bin/time", "-f", "%M")
    result = Ndpipe(tmp_path / "state", path)("label", tmp_path / "a.jpg", wrapper=timed)
    megabytes = int(result.err.split()[-1]) * 1024 / 1e6
    for file in tmp_path.glob("model.onnx*"):
        file.unlink()
    figure(f"ONNX {family}, {way}: relative error {error:.1e}, peak memory {megabytes:.0f} MB")
    assert error < TOLERANCE and megabytes < 700
