"""Runs each cmocka test plainly and under the sanitizers."""

import re
import subprocess
from pathlib import Path

import pytest
from support.programs import BUILD

# ThreadSanitizer needs the addresses that newer kernels randomise.
FLAVOURS = {"plain": (), "asan": ("setarch", "-R"), "tsan": ("setarch", "-R")}
THREADED = ("queue", "threads", "reader")
# These are large by nature, so their runs under a sanitizer are left to the long run.
LARGE = ("features_move_between_segments", "a_huge_folder_is_listed_in_order")

CASES = [
    pytest.param(
        source.stem,
        name,
        flavour,
        marks=[pytest.mark.long] if name in LARGE and flavour != "plain" else [],
    )
    for source in sorted(Path(__file__).parent.glob("*.c"))
    for name in re.findall(r"cmocka_unit_test\((\w+)\)", source.read_text())
    for flavour in FLAVOURS
    if flavour != "tsan" or any(word in name for word in THREADED)
]


@pytest.mark.parametrize(("program", "name", "flavour"), CASES)
def test_unit(program, name, flavour):
    path = BUILD / flavour.removeprefix("plain") / "tests" / program
    done = subprocess.run([*FLAVOURS[flavour], path, name], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"OK ] {name}" in done.stdout
