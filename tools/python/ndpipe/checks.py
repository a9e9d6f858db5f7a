# SPDX-License-Identifier: MIT
"""Whether a store's model is the client's."""

import hashlib
from typing import Any

import torch

from .errors import MismatchError
from .stages import Stages
from .store import Store

# Far above fp16's rounding, and far below what any other operation would give.
TOLERANCE, INT8_TOLERANCE = 0.03, 0.6


def digests_of(module: torch.nn.Module) -> set[str]:
    """Names differ among libraries and releases, so only values count. Queries, keys and values
    are apart on a store, and may be one tensor here."""
    digests = set()
    for tensor in module.state_dict().values():
        values = tensor.detach().to("cpu", torch.float32).contiguous()
        thirds = values.chunk(3) if values.ndim and len(values) % 3 == 0 else ()
        digests |= {hashlib.sha256(x.numpy().reshape(-1)).hexdigest() for x in (values, *thirds)}
    return digests


def check_weights(store: Store, model: dict[str, Any], front: Stages) -> None:
    """The stores' keys are equal, so one stands for all."""
    theirs = store.get("model/tensors", key=model["key"])["blocks"]
    remedy = f"{store.url} has {model['model']!r}: load those weights, or see 'ndpipe model use'"
    if [name for name, _ in front] != [block["name"] for block in theirs[: len(front)]]:
        raise MismatchError(f"the model's blocks are not the stores'; {remedy}")
    for (name, module), block in zip(front, theirs, strict=False):
        ours = digests_of(module)
        for tensor in block["tensors"]:
            if tensor["sha256"] not in ours:
                raise MismatchError(
                    f"the weights of the frozen block {name} differ from the stores', such as"
                    f" {tensor['name']!r}; {remedy}"
                )


def check_results(store: Store, ours: torch.Tensor, theirs: torch.Tensor, int8: bool) -> None:
    """The same weights may still be put to another use, as by another activation or stride."""
    if ours.shape != theirs.shape:
        shapes = f"{tuple(ours.shape)} here, and {tuple(theirs.shape)} on {store.url}"
        raise MismatchError(f"the frozen blocks give {shapes}")
    error = float((ours - theirs).norm() / ours.norm().clamp_min(1e-12))
    if not error <= (INT8_TOLERANCE if int8 else TOLERANCE):
        raise MismatchError(
            f"the frozen blocks have the weights of {store.url}, but their results differ by"
            f" {error:.0%}: the model is configured otherwise"
        )
