# SPDX-License-Identifier: MIT
"""Keeping freed tensors from staying in the process.

glibc puts blocks of up to 32 MiB in its heap. There, photos that are fetched ahead lie among the
tensors of a training step and outlive them, and the holes grow to as much as the step itself needs.
"""

import ctypes
import os
import platform

M_MMAP_THRESHOLD = -3
MAPPED_BYTES = 1 << 20


def map_large_blocks() -> None:
    """For the whole process, unless its environment has set the threshold."""
    chosen = "MALLOC_MMAP_THRESHOLD_" in os.environ
    chosen |= "mmap_threshold" in os.environ.get("GLIBC_TUNABLES", "")
    if not chosen and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, MAPPED_BYTES)
