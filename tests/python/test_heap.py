"""Whether freed blocks leave the process."""

import os
import subprocess
import sys

import pytest
from ndpipe import heap

PROGRAM = """
import runpy, sys
def resident(): return int(open("/proc/self/statm").read().split()[1]) * 4096 >> 20
bytes(16 << 20)  # freeing it raises glibc's own threshold
runpy.run_path(sys.argv[1])["map_large_blocks"]()
before = resident()
steps, ahead = zip(*((b"x" * (4 << 20), b"y" * (100 << 10)) for _ in range(25)))
del steps
print(resident() - before)
"""


@pytest.mark.parametrize(
    ("chosen", "kept"),
    [
        ({}, False),
        ({"MALLOC_MMAP_THRESHOLD_": str(32 << 20)}, True),
        ({"GLIBC_TUNABLES": f"glibc.malloc.mmap_threshold={32 << 20}"}, True),
    ],
)
def test_holes_among_fetched_photos_go_back_unless_the_user_chose_otherwise(chosen, kept):
    command = [sys.executable, "-c", PROGRAM, heap.__file__]
    megabytes = int(subprocess.check_output(command, env=os.environ | chosen))
    assert megabytes > 80 if kept else megabytes < 10
