# SPDX-License-Identifier: MIT
"""Handing freed memory back to the system.

Photos that are fetched ahead lie among the tensors of a training step, and outlive them. glibc
keeps the holes that this leaves, which grow to about as much as the step itself needs.
"""

import ctypes
import math
import sys
import time

# The pages have to be faulted in again, so it is not done for every batch of a quick loop.
TRIM_SECONDS = 0.5

malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


class Trimmer:
    """Call it often. It does nothing where the C library is another."""

    def __init__(self) -> None:
        self._last = -math.inf

    def __call__(self) -> None:
        if malloc_trim and time.monotonic() - self._last >= TRIM_SECONDS:
            malloc_trim(ctypes.c_size_t(0))
            self._last = time.monotonic()
