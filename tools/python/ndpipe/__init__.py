# SPDX-License-Identifier: MIT
"""Train in PyTorch on the photos of NDPipe's stores, which run the frozen part of the model."""

from .costs import Plan
from .dataset import Dataset
from .errors import Error, MismatchError, PhotoError, ScopeError, StoreError
from .examples import Example
from .offloading import Offloaded, offload
from .pixels import open_image
from .store import Store

__all__ = [
    "Dataset",
    "Error",
    "Example",
    "MismatchError",
    "Offloaded",
    "PhotoError",
    "Plan",
    "ScopeError",
    "Store",
    "StoreError",
    "offload",
    "open_image",
]
