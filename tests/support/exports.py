# SPDX-License-Identifier: MIT
"""Seeded networks, exported to ONNX as their users would export them."""

import warnings

import timm
import torch
import torchvision.models as vision
import transformers
from torch import nn
from torch.nn import functional


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixels):
        return self.model(pixels).logits


def inception(whole, **options):
    model = vision.inception_v3(init_weights=False, aux_logits=False, **options)
    if not whole:
        for name in ("5c", "5d", "6c", "6d", "6e", "7c"):
            setattr(model, f"Mixed_{name}", nn.Identity())
        model.Mixed_5b = vision.inception.InceptionA(192, pool_features=64)
    return model, 299 if whole else 107


def shufflenet(whole):
    if whole:
        return vision.shufflenet_v2_x1_0(), 224
    return vision.ShuffleNetV2([2, 2, 2], [24, 36, 64, 116, 128]), 64


def resnext(whole):
    if whole:
        return vision.resnext101_32x8d(), 224
    return vision.ResNet(vision.resnet.Bottleneck, [1, 2, 1, 1], groups=4, width_per_group=4), 64


def mobilenet(whole):
    if whole:
        return vision.mobilenet_v3_large(), 224
    layers, _ = vision.mobilenetv3._mobilenet_v3_conf("mobilenet_v3_small")
    return vision.MobileNetV3(layers[:6], 64), 64


def timm_vit(whole):
    small = {} if whole else {"img_size": 48, "depth": 2, "embed_dim": 64, "num_heads": 2}
    return timm.create_model("vit_base_patch16_224", **small), 224 if whole else 48


def transformers_vit(whole):
    small = {"image_size": 48, "num_hidden_layers": 2, "hidden_size": 48, "intermediate_size": 80}
    config = transformers.ViTConfig(num_labels=1000, **({} if whole else small))
    return Logits(transformers.ViTForImageClassification(config)), config.image_size


def torchvision_vit(whole):
    if whole:
        return vision.vit_b_16(), 224
    return vision.VisionTransformer(48, 16, 2, 4, 64, 96), 48


class Convolutions(nn.Module):
    """A few channels of the layers that the families have, and of those that they lack."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU6())
        self.wide = nn.Conv2d(2, 2, (1, 3), padding=(0, 1), groups=2)
        self.norm = nn.BatchNorm2d(4)
        self.excite = nn.Conv2d(4, 4, 1)
        self.classifier = nn.Conv2d(4, 3, 1)

    def forward(self, x):
        x = self.stem((x - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / 2)
        a, b = functional.max_pool2d(x, 3, 2, ceil_mode=True).chunk(2, 1)
        x = torch.cat([functional.avg_pool2d(a, 3, 1, 1), functional.silu(self.wide(b))], 1)
        x = self.norm(x.view(-1, 2, 2, 4, 4).transpose(1, 2).reshape(-1, 4, 4, 4))
        x = x * self.excite(x.mean((2, 3), keepdim=True)).sigmoid() + functional.hardswish(x)
        x = functional.avg_pool2d(x, 3, 1, 1, count_include_pad=False)
        return self.classifier(functional.adaptive_avg_pool2d(x, 1)).flatten(1)


class Tokens(timm.models.VisionTransformer):
    def __init__(self):
        sizes = {"embed_dim": 4, "depth": 1, "num_heads": 2, "mlp_ratio": 1, "init_values": 1}
        super().__init__(img_size=8, patch_size=4, num_classes=3, **sizes)
        self.blocks[0].attn.fused_attn = False
        self.blocks[0].attn.scale = 0.3


FAMILIES = {
    "inception": inception,
    "inception-transform": lambda whole: inception(whole, transform_input=True),
    "shufflenet": shufflenet,
    "resnext": resnext,
    "mobilenet": mobilenet,
    "timm-vit": timm_vit,
    "transformers-vit": transformers_vit,
    "torchvision-vit": torchvision_vit,
}
MINIATURES = {"convolutions": lambda _: (Convolutions(), 8), "tokens": lambda _: (Tokens(), 8)}


@torch.no_grad()
def seed(model, side):
    """Leave no parameter at a value that hides its use, and give batch norms true statistics."""
    for name, values in model.named_parameters():
        if values.dim() == 1:
            values.normal_(name.endswith("weight"), 0.1)
            if name.endswith("bn3.weight"):
                values *= 0.2  # As in training; else a deep network magnifies rounding errors.
        else:
            values.normal_(0, values[0].numel() ** -0.5)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    model.train()(torch.randn(4, 3, side, side) + torch.randn(4, 3, 1, 1))
    return model.eval()


def save(model, side, path, dynamo=False, opset=None, dynamic=False, **options):
    if dynamic and dynamo:
        options["dynamic_shapes"] = ({0: "batch"},)
    elif dynamic:
        options.update(input_names=["pixels"], dynamic_axes={"pixels": {0: "batch"}})
    example = torch.zeros(2 if dynamic else 1, 3, side, side)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model, (example,), path, dynamo=dynamo, opset_version=opset, verbose=False, **options
        )
    return path


def export(family, path, whole=False, softmax=False, **options):
    torch.manual_seed(0)
    model, side = (FAMILIES | MINIATURES)[family](whole)
    seed(model, side)
    if softmax:
        model.register_forward_hook(lambda module, inputs, output: output.softmax(-1))
    return save(model, side, path, **options)
