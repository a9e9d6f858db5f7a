# SPDX-License-Identifier: MIT
"""A timm or transformers model as a chain of the blocks that the stores know, and then its head."""

from typing import Any

import torch
from torch import nn

Stages = list[tuple[str, nn.Module]]


class Embedding(nn.Module):
    """A timm vision transformer up to its first block. It holds only what that needs of it."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.patch_embed, self.cls_token = model.patch_embed, model.cls_token
        self.pos_embed = model.pos_embed
        self.after = nn.Sequential(model.pos_drop, model.patch_drop, model.norm_pre)

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        patches = self.patch_embed(pictures)
        tokens = torch.cat([self.cls_token.expand(len(patches), -1, -1), patches], 1)
        return self.after(tokens + self.pos_embed)


class Layer(nn.Module):
    """Older releases of transformers wrap a layer's result in a tuple."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        result = self.layer(tokens)
        return result[0] if isinstance(result, tuple) else result


class FirstToken(nn.Module):
    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return tokens[:, 0]


class FirstAndMean(nn.Module):
    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)


def residual_blocks(stages: Any) -> Stages:
    return [
        (f"layer{number}.{index}", block)
        for number, stage in enumerate(stages, 1)
        for index, block in enumerate(stage)
    ]


def divide_timm_resnet(model: Any) -> Stages:
    stem = nn.Sequential(model.conv1, model.bn1, model.act1, model.maxpool)
    blocks = residual_blocks(getattr(model, f"layer{number}") for number in range(1, 5))
    head = nn.Sequential(nn.Dropout(float(model.drop_rate)), model.fc)
    if getattr(model.global_pool, "pool_type", None) != "avg":
        return [("stem", stem), *blocks, ("head", nn.Sequential(model.global_pool, *head))]
    return [("stem", stem), *blocks, ("global_pool", model.global_pool), ("head", head)]


def divide_timm_vit(model: Any) -> Stages:
    plain = model.num_prefix_tokens == 1 and not (model.no_embed_class or model.dynamic_img_size)
    if not plain or model.cls_token is None or model.global_pool != "token":
        raise TypeError("the stores run only vision transformers that classify one class token")
    return [
        ("patch_embed", Embedding(model)),
        *((f"blocks.{index}", block) for index, block in enumerate(model.blocks)),
        ("norm", nn.Sequential(FirstToken(), model.norm)),
        ("head", nn.Sequential(model.fc_norm, model.head_drop, model.head)),
    ]


def divide_transformers_resnet(model: Any) -> Stages:
    base = model.base_model
    return [
        ("stem", base.embedder),
        *residual_blocks(stage.layers for stage in base.encoder.stages),
        ("global_pool", nn.Sequential(base.pooler, nn.Flatten())),
        ("head", getattr(model, "classifier", nn.Identity())),
    ]


def divide_transformers_vit(model: Any) -> Stages:
    base = model.base_model
    layers = base.layers if hasattr(base, "layers") else base.encoder.layer
    stages: Stages = [("patch_embed", base.embeddings)]
    stages += [(f"blocks.{index}", Layer(layer)) for index, layer in enumerate(layers)]
    if model.config.model_type == "dinov2" and hasattr(model, "classifier"):
        return [*stages, ("head", nn.Sequential(base.layernorm, FirstAndMean(), model.classifier))]
    stages += [("norm", nn.Sequential(FirstToken(), base.layernorm))]
    return [*stages, ("head", getattr(model, "classifier", nn.Identity()))]


def divide(model: nn.Module) -> Stages:
    """They share the model's parameters. Neither library is imported, so only one is needed."""
    names = {kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("timm.")}
    family = getattr(getattr(model, "config", None), "model_type", None)
    if "ResNet" in names:
        return divide_timm_resnet(model)
    if type(model).__name__ == "VisionTransformer" and names:
        return divide_timm_vit(model)
    if type(model).__name__.endswith(("Model", "ForImageClassification")):
        if family == "resnet":
            return divide_transformers_resnet(model)
        if family in ("vit", "dinov2"):
            return divide_transformers_vit(model)
    raise TypeError(
        "offload() takes a ResNet, ViT or DINOv2 of timm or transformers, and not a"
        f" {type(model).__name__}: wrap the module that it returns, or use Dataset(after=...)"
    )


def count_frozen(stages: Stages) -> int:
    """The blocks at the front with no parameter to train. The head is never among them."""
    trained = (any(x.requires_grad for x in module.parameters()) for _, module in stages[:-1])
    return [*trained, True].index(True)
