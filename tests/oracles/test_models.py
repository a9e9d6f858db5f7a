"""Our results beside those of timm and transformers."""

import csv
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from support.pictures import SAMPLES, upright_srgb
from support.programs import Ndpipe, probe

MODELS = [
    "microsoft/resnet-50",
    "timm/resnet50.a1_in1k",
    "timm/resnet18.a1_in1k",
    "google/vit-base-patch16-224",
    "facebook/dinov2-small",
]


@dataclass
class Reference:
    name: str
    preprocess: object  # a picture to CHW
    features: object  # a batch of those to features
    head: object  # features to logits, or None

    def run(self, pixels):
        import torch

        with torch.inference_mode():
            batches = torch.as_tensor(np.stack(pixels)).split(4)
            features = torch.cat(
                [
                    self.features(batch.contiguous(memory_format=torch.channels_last))
                    for batch in batches
                ]
            )
            return features.numpy(), self.head(features).numpy() if self.head else None


def from_timm(name, model):
    import timm

    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    def features(batch):
        return model.forward_head(model.forward_features(batch), pre_logits=True)

    return Reference(
        name, transform, features, model.get_classifier() if model.num_classes else None
    )


def from_transformers(name):
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(name)
    classifies = "Classification" in transformers.AutoConfig.from_pretrained(name).architectures[0]
    kind = transformers.AutoModelForImageClassification if classifies else transformers.AutoModel
    model = kind.from_pretrained(name).eval()

    def features(batch):
        out = model.base_model(batch)
        resnet = model.config.model_type == "resnet"
        return out.pooler_output.flatten(1) if resnet else out.last_hidden_state[:, 0]

    def preprocess(image):
        return processor(image, return_tensors="pt").pixel_values[0]

    return Reference(name, preprocess, features, model.classifier if classifies else None)


@pytest.fixture(scope="module", params=MODELS)
def reference(request, tmp_path_factory):
    import timm

    # We fetch it first, so the other library also proves that it can use our copy.
    Ndpipe(tmp_path_factory.mktemp("pull"))("model", "pull", request.param)
    if request.param.startswith("timm/"):
        return from_timm(
            request.param, timm.create_model(f"hf-hub:{request.param}", pretrained=True).eval()
        )
    return from_transformers(request.param)


def relative_error(got, expected):
    """The worst over the photos, of the largest error over the largest value."""
    difference = np.abs(got.reshape(expected.shape) - expected)
    return (difference.max(axis=1) / np.abs(expected).max(axis=1)).max()


def cosines(a, b):
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def compare_on_same_pixels(reference, count, backend="cpu"):
    pixels = [reference.preprocess(Image.open(path)) for path in sorted(SAMPLES.iterdir())[:count]]
    features, logits = reference.run(pixels)
    channels_last = np.stack(pixels).transpose(0, 2, 3, 1)
    ours = probe(backend, reference.name, first_block(reference.name), "head", data=channels_last)
    error = relative_error(ours, features)
    if logits is not None:
        error = max(
            error, relative_error(probe(backend, reference.name, "head", "end", data=ours), logits)
        )
    assert error <= 1e-4
    return error


def first_block(model):
    return Ndpipe(Path("/nonexistent"))("model", "inspect", model).rows[0]["blocks"][0]["block"]


def test_same_pixels_give_the_same_result(reference, figure):
    figure(f"{reference.name}: relative error {compare_on_same_pixels(reference, 6):.1e}")


def label_both_ways(reference, folder, tmp_path, prepare, stride=1):
    ndpipe = Ndpipe(tmp_path / "state", reference.name)
    rows = ndpipe("label", *sorted(folder.iterdir())[::stride]).rows
    ours = ndpipe.features()
    features, logits = reference.run(
        [reference.preprocess(prepare(Image.open(row["path"]))) for row in rows]
    )
    return rows, cosines(np.stack([ours[row["path"]] for row in rows]), features), logits


# The quick run takes every fourth photo of a folder, and the long run all of them.
STRIDES = [4, pytest.param(1, marks=pytest.mark.long)]

# 400 photos take a minute or more, so the quick run has only the smallest model.
ON_SCENES = [(MODELS[2], 4), *(pytest.param(name, 1, marks=pytest.mark.long) for name in MODELS)]


@pytest.mark.parametrize(("reference", "stride"), ON_SCENES, indirect=["reference"])
def test_scenes_get_the_same_labels(reference, stride, data, tmp_path, figure):
    rows, likeness, logits = label_both_ways(
        reference, data / "scenes", tmp_path, lambda x: x.convert("RGB"), stride
    )
    assert len(rows) == 400 // stride
    assert likeness.mean() >= 0.999
    if logits is None:
        assert all(row["labels"] == [] for row in rows)
        figure(f"{reference.name}: scenes: mean cosine {likeness.mean():.5f}")
        return
    with (data / "scenes.csv").open() as file:
        truth = {line["file"]: int(line["class_index"]) for line in csv.DictReader(file)}
    right = np.array([truth[row["path"].rsplit("/", 1)[1]] for row in rows])
    ours, theirs = np.array([row["labels"][0]["index"] for row in rows]), logits.argmax(axis=1)
    figure(
        f"{reference.name}: {len(rows)} scenes: top-1 agrees on {(ours == theirs).mean():.2%}; "
        f"accuracy {(ours == right).mean():.2%}, the reference's {(theirs == right).mean():.2%}"
    )
    assert (ours == theirs).mean() >= 0.98
    best = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
    assert np.abs([row["labels"][0]["score"] for row in rows] - best).mean() < 0.005


# Pillow takes seconds to decode them whole, so the quick run has one model from each library.
ON_CAMERA = [
    pytest.param(name, marks=[] if name in (MODELS[0], MODELS[2]) else [pytest.mark.long])
    for name in MODELS
]


@pytest.mark.parametrize("reference", ON_CAMERA, indirect=True)
def test_camera_photos_get_the_same_features(reference, data, tmp_path, figure):
    # The usual way: decoded whole and turned upright, with no thought for colour profiles.
    likeness = label_both_ways(reference, data / "camera", tmp_path, ImageOps.exif_transpose)[1]
    figure(
        f"{reference.name}: camera: mean cosine {likeness.mean():.4f}, least {likeness.min():.4f}"
    )
    assert likeness.mean() >= 0.97


@pytest.mark.parametrize("stride", STRIDES)
def test_sample_photos_get_the_same_features(reference, stride, tmp_path):
    assert label_both_ways(reference, SAMPLES, tmp_path, upright_srgb, stride)[1].mean() >= 0.95


def randomise(model):
    """Fresh models start with ones and zeros in just the places where a mistake would hide."""
    import torch

    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1 and tensor.is_floating_point():
            tensor.copy_(
                torch.rand_like(tensor) * 0.5
                + (0.5 if "bias" not in name and "mean" not in name else -0.25)
            )
    return model.eval()


VARIANTS = [
    ("resnext50_32x4d", {"layers": [1, 2, 1, 1]}, 64),
    ("wide_resnet50_2", {"layers": [1, 1, 1, 1]}, 64),
    ("resnet18d", {}, 72),
    ("resnet26t", {}, 64),
    ("vit_tiny_patch16_224", {"depth": 2}, 224),
    ("deit_small_patch16_224", {"depth": 1, "num_classes": 7}, 224),
    ("vit_small_patch14_dinov2", {"depth": 2, "img_size": 56}, 56),
]


@pytest.mark.parametrize(
    ("architecture", "arguments", "side"), VARIANTS, ids=[v[0] for v in VARIANTS]
)
@pytest.mark.parametrize("kind", ["float32", "float16", "bfloat16"])
def test_the_rest_of_timms_families(architecture, arguments, side, kind, tmp_path):
    import timm
    import torch

    model = timm.create_model(
        architecture, pretrained_cfg_overlay={"input_size": (3, side, side)}, **arguments
    )
    model = randomise(model).to(getattr(torch, kind))
    timm.models._hub.save_for_hf(model, tmp_path, model_args=arguments, safe_serialization=True)
    reference = from_timm(str(tmp_path), model.float())
    compare_on_same_pixels(reference, 2)
    if kind == "float32":
        compare_on_same_pixels(reference, 1, "reference")


@pytest.mark.parametrize(
    "options",
    [
        {"layer_type": "basic"},
        {"downsample_in_first_stage": True},
        {"downsample_in_bottleneck": True},
    ],
    ids=str,
)
def test_the_options_of_transformers_resnet(options, tmp_path):
    import transformers

    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 32], depths=[2, 1], **options
    )
    randomise(transformers.ResNetForImageClassification(config)).save_pretrained(tmp_path)
    transformers.ConvNextImageProcessor(size={"shortest_edge": 50}).save_pretrained(tmp_path)
    compare_on_same_pixels(from_transformers(str(tmp_path)), 2)


@pytest.mark.parametrize(
    "architecture", ["seresnet18", "resnetaa50", "vit_small_patch16_dinov3", "test_efficientnet"]
)
def test_lookalikes_are_refused_by_name(architecture, ndpipe, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"architecture": architecture}))
    assert f"'{architecture}' is not supported" in ndpipe("model", "inspect", tmp_path, code=1).err


@pytest.mark.parametrize(
    "name",
    [
        "timm/resnet18.a1_in1k",
        pytest.param("microsoft/resnet-50", marks=pytest.mark.long),
        pytest.param("google/vit-base-patch16-224", marks=pytest.mark.long),
    ],
)
def test_int8_is_as_accurate_on_scenes(name, data, tmp_path, figure):
    with (data / "scenes.csv").open() as file:
        truth = {row["file"]: int(row["class_index"]) for row in csv.DictReader(file)}
    ndpipe, best, accuracy = Ndpipe(tmp_path / "state", name), {}, {}
    for precision in ("fp32", "int8"):
        result = ndpipe("label", data / "scenes", "--precision", precision)
        best[precision] = np.array([result.by_name[file]["labels"][0]["index"] for file in truth])
        accuracy[precision] = np.mean(best[precision] == list(truth.values()))
    same = np.mean(best["fp32"] == best["int8"])
    figure(f"{name}: int8 {accuracy['int8']:.2%}, fp32 {accuracy['fp32']:.2%}, the same {same:.2%}")
    figure(f"{name}: {result.stats['int8']}")
    assert accuracy["int8"] >= accuracy["fp32"] - 0.015
