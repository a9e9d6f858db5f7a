"""The backward engine's gradients beside those of PyTorch's autograd, in double precision."""

import subprocess
from collections import defaultdict

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from support import exports
from support.pictures import SAMPLES
from support.programs import BUILD, Ndpipe
from support.siglip import SIDE, WIDTH, siglip_tensors, write_siglip
from torch import nn
from torch.nn import functional

TOLERANCE = 1e-4
TIE = 1e-5  # of the largest value in a layer's input
RESNET = "timm/resnet18.a1_in1k"


def flat(tensor):
    """As the engine lays activations out."""
    return (tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor).detach().numpy().ravel()


def run_engine(model, first, end, inputs, gradient):
    """The outputs, the inputs' gradient, and each tensor's gradient by its name."""
    given = np.concatenate([flat(inputs), flat(gradient)]).astype(np.float32)
    command = [BUILD / "tests/gradients", "pass", model, first, end, str(len(inputs))]
    done = subprocess.run(command, input=given.tobytes(), capture_output=True)
    assert done.returncode == 0, done.stderr
    tensors = [line.split(" ", 1) for line in done.stderr.decode().splitlines()]
    ends = np.cumsum([gradient.numel(), inputs.numel(), *(int(count) for count, _ in tensors)])
    outputs, slopes, *parts, rest = np.split(np.frombuffer(done.stdout, np.float32), ends)
    assert not rest.size
    by_name = defaultdict(list)  # queries, keys and values are parts of one tensor
    for (_, name), part in zip(tensors, parts, strict=True):
        by_name[name].append(part)
    return outputs, slopes, {name: np.concatenate(parts) for name, parts in by_name.items()}


def spoil_ties(layer, inputs):
    (x,) = inputs
    margin = TIE * x.nan_to_num().abs().max()
    if isinstance(layer, nn.ReLU):
        return x.masked_fill(x.abs() < margin, torch.nan)
    windows = functional.unfold(x, layer.kernel_size, 1, layer.padding, layer.stride)
    windows = windows.unflatten(1, (x.shape[1], -1))
    best = windows.topk(2, dim=2).values
    tied = (best[:, :, :1] - best[:, :, 1:] < margin) & (best[:, :, :1] > 0)
    spoilt = tied.expand_as(windows).flatten(1, 2).double()
    spoilt = functional.fold(spoilt, x.shape[2:], layer.kernel_size, 1, layer.padding, layer.stride)
    return x.masked_fill(spoilt > 0, torch.nan)


@torch.no_grad()
def near_ties(model, blocks, inputs):
    """The outputs that depend on a ReLU or a max pool which rounding could tip either way."""
    layers = [layer for layer in model.modules() if isinstance(layer, nn.ReLU | nn.MaxPool2d)]
    hooks = [layer.register_forward_pre_hook(spoil_ties) for layer in layers]
    spoilt = blocks(inputs).isnan()
    for hook in hooks:
        hook.remove()
    return spoilt


def compare(path, model, first, end, blocks, inputs, named=True):
    """Returns the outputs, and the worst error in any gradient over that gradient's largest."""
    inputs = inputs.detach().float().double().requires_grad_()
    model.zero_grad()
    outputs = blocks(inputs)
    ties = near_ties(model, blocks, inputs)
    assert ties.double().mean() < 0.9
    gradient = torch.randn(outputs.shape).masked_fill(ties, 0)
    outputs.backward(gradient.double())

    our_outputs, our_slopes, ours = run_engine(path, first, end, inputs, gradient)
    pairs = {"outputs": (our_outputs, flat(outputs)), "inputs": (our_slopes, flat(inputs.grad))}
    if named:
        theirs = {name: x.grad for name, x in model.named_parameters() if x.grad is not None}
        assert ours.keys() == theirs.keys()
        pairs |= {name: (ours[name], theirs[name].numpy().ravel()) for name in theirs}
    errors = {name: np.abs(a - b).max() / np.abs(b).max() for name, (a, b) in pairs.items()}
    assert all(error < TOLERANCE for error in errors.values()), (first, errors)
    return outputs, max(errors.values())


def compare_resnet(path, model, inputs):
    """A block at a time, since further from a tie every output would depend on it."""
    blocks = {"stem": nn.Sequential(model.conv1, model.bn1, model.act1, model.maxpool)}
    for stage in ("layer1", "layer2", "layer3", "layer4"):
        blocks |= {f"{stage}.{i}": block for i, block in enumerate(getattr(model, stage))}
    blocks |= {"global_pool": model.global_pool, "head": model.fc}
    worst = 0
    for name, end in zip(blocks, [*list(blocks)[1:], "end"], strict=True):
        inputs, error = compare(path, model, name, end, blocks[name], inputs)
        worst = max(worst, error)
    return worst


def photos(model, count):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    paths = sorted(SAMPLES.glob("*.jpg"))[:count]
    return torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "count", "instructions"),
    [
        (RESNET, 2, "all"),
        *(pytest.param(RESNET, 9, x, marks=pytest.mark.long) for x in ("all", "avx2", "sse4.1")),
        pytest.param("timm/resnet50.a1_in1k", 3, "all", marks=pytest.mark.long),
    ],
)
def test_each_block_of_a_real_resnet(name, count, instructions, tmp_path, monkeypatch, figure):
    Ndpipe(tmp_path / "state")("model", "pull", name)
    monkeypatch.setenv("NDPIPE_CPU_ISA", instructions)
    model = timm.create_model(f"hf-hub:{name}", pretrained=True).double().eval()
    worst = compare_resnet(name, model, photos(model, count))
    figure(f"{name}, {instructions}: gradients are within {worst:.1e} of autograd's")


def make_timm(folder, architecture, side, **arguments):
    settings = {"input_size": (3, side, side)}
    model = timm.create_model(architecture, pretrained_cfg_overlay=settings, **arguments)
    exports.seed(model, side)
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.weight[0] = 0
    timm.models._hub.save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return model.double()


def test_a_resnext_with_pooled_shortcuts_and_gains_of_zero(tmp_path):
    options = {"layers": [1, 1, 1, 1], "channels": [16, 32, 32, 64], "cardinality": 4}
    model = make_timm(tmp_path, "resnext50d_32x4d", 72, base_width=16, num_classes=5, **options)
    compare_resnet(tmp_path, model, torch.randn(3, 3, 72, 72))


@pytest.mark.parametrize(
    ("architecture", "side", "depth"),
    [
        ("vit_tiny_patch16_224", 224, 2),
        ("vit_small_patch14_dinov2", 56, 2),
        pytest.param("vit_base_patch16_224", 224, 12, marks=pytest.mark.long),
    ],
)
def test_a_transformer(architecture, side, depth, tmp_path, figure):
    model = make_timm(tmp_path, architecture, side, depth=depth, img_size=side, num_classes=7)
    _, whole = compare(tmp_path, model, "patch_embed", "end", model, torch.randn(2, 3, side, side))
    tokens = torch.randn(3, *model.pos_embed.shape[1:])
    _, last = compare(tmp_path, model, f"blocks.{depth - 1}", "norm", model.blocks[-1], tokens)
    figure(f"{architecture}: gradients are within {max(whole, last):.1e} of autograd's")


def test_an_image_text_model_through_its_attention_pooling(tmp_path, figure):
    model = transformers.SiglipModel.from_pretrained(write_siglip(tmp_path, siglip_tensors()))
    inputs = torch.randn(3, 3, SIDE, SIDE).double().requires_grad_()
    outputs = model.double().eval().vision_model(inputs).pooler_output
    gradient = torch.randn(outputs.shape)
    outputs.backward(gradient.double())
    theirs = {name: x.grad for name, x in model.named_parameters() if x.grad is not None}
    # The pooling's query is not trained: neither the probe, nor the first third of in_proj.
    del theirs["vision_model.head.probe"]
    theirs |= {name: x[WIDTH:] for name, x in theirs.items() if "in_proj" in name}

    our_outputs, our_slopes, ours = run_engine(tmp_path, "patch_embed", "end", inputs, gradient)
    assert ours.keys() == theirs.keys()
    ours |= {"outputs": our_outputs, "inputs": our_slopes}
    theirs = {name: x.numpy().ravel() for name, x in theirs.items()}
    theirs |= {"outputs": flat(outputs), "inputs": flat(inputs.grad)}
    # A softmax ignores the keys' bias, whose gradient is zero and is judged by the queries'.
    errors = {
        name: np.abs(ours[name] - x).max()
        / np.abs(theirs[name.replace("k_proj.bias", "q_proj.bias")]).max()
        for name, x in theirs.items()
    }
    assert all(error < TOLERANCE for error in errors.values()), errors
    figure(f"SigLIP: gradients are within {max(errors.values()):.1e} of autograd's")


@pytest.mark.parametrize("family", [*exports.MINIATURES, "timm-vit"])
def test_the_inputs_gradient_through_onnx(family, tmp_path):
    """The exporter and the importer both merge tensors, so the weights are not PyTorch's."""
    model, side = (exports.FAMILIES | exports.MINIATURES)[family](False)
    path = exports.save(exports.seed(model, side), side, tmp_path / "model.onnx")
    first = Ndpipe(tmp_path / "state")("model", "inspect", path).rows[0]["blocks"][0]["block"]
    compare(path, model.double(), first, "end", model, torch.randn(3, 3, side, side), named=False)
