"""The decoding helper's sandbox, and what a crash or a hang in any decoder costs."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from PIL import Image
from support.pictures import encode, picture, write, write_photo
from support.programs import BUILD, preload


def test_the_sandbox_allows_threads_and_memory_and_nothing_else():
    done = subprocess.run([BUILD / "tests/escape"], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["400 MiB", "thread"]


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def wait_for_busy_helper(process):
    """The helper of `process`, once it has a photo mapped."""
    while process.poll() is None:
        for children in Path(f"/proc/{process.pid}/task").glob("*/children"):
            try:
                for pid in children.read_text().split():
                    status = status_of(pid)
                    if status["Name"] == "ndpipe-decode" and int(status["RssShmem"].split()[0]):
                        return int(pid)
            except (FileNotFoundError, ProcessLookupError, KeyError):
                continue
        time.sleep(0.001)
    raise AssertionError("no helper was seen")


@pytest.fixture(scope="module")
def slow_first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slow")
    write(folder / "0.png", encode(Image.new("1", (30000, 30000)), "PNG"))
    for seed in (1, 2):
        write(folder / f"{seed}.png", encode(picture(seed), "PNG"))
    return folder


@pytest.mark.parametrize(
    ("number", "cause", "remembered"),
    [
        (signal.SIGSEGV, "helper crashed (Segmentation fault)", True),
        (signal.SIGSTOP, "longer than the limit of 2 s", False),
        (signal.SIGABRT, "helper crashed (Aborted)", False),
        (signal.SIGKILL, "helper was killed", False),
    ],
)
def test_losing_the_helper_costs_one_photo(number, cause, remembered, ndpipe, slow_first):
    # Reads finish in any order, so only this makes the slow photo the helper's first.
    in_order = os.environ | preload("obstacles", NO_IO_URING="1")
    with ndpipe.start(
        "label", slow_first, "--threads", 1, "--max-seconds", 2, env=in_order
    ) as process:
        helper = wait_for_busy_helper(process)
        status = status_of(helper)
        os.kill(helper, number)
        rows = [json.loads(line) for line in process.stdout]
    assert process.returncode == 3
    assert cause in rows[0]["error"]
    assert [len(row["labels"]) for row in rows[1:]] == [5, 5]
    assert not Path(f"/proc/{helper}").exists()

    assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapPrm"], 16)) == ("2", "1", 0)
    assert "0" not in status["Uid"].split()
    again = ndpipe("label", slow_first, code=3 if remembered else 0)
    assert again.stats["computed"] == (0 if remembered else 1)


def test_a_missing_helper_is_named_and_not_held_against_the_photo(ndpipe, library, tmp_path):
    write(library / "a.png", encode(picture(), "PNG"))
    whole, ndpipe.program = ndpipe.program, tmp_path / "bin/ndpipe"
    ndpipe.program.parent.mkdir()
    shutil.copy(whole, ndpipe.program)
    result = ndpipe("label", library, code=3)
    assert (
        f"cannot start {tmp_path}/libexec/ndpipe/ndpipe-decode" in result.by_name["a.png"]["error"]
    )
    assert "failed" in [
        row["result"] for row in ndpipe("doctor", "--model", ndpipe.model, code=1).rows
    ]
    ndpipe.program = whole
    assert ndpipe("label", library).stats["computed"] == 1


def test_a_jpeg_that_crashed_the_program_is_not_tried_again(ndpipe, library):
    write_photo(library / "0003-poison.jpg", size=(65, 48))
    env = preload("obstacles", CRASH_AT_WIDTH=65)
    ndpipe("label", library, code=-signal.SIGSEGV, env=env, wrapper=["prlimit", "--core=0"])
    for _ in range(2):
        result = ndpipe("label", library, code=3, env=env)
        assert "crashed the program" in result.by_name["0003-poison.jpg"]["error"]
        assert result.stats["skipped"] == 1
    assert ndpipe("label", library, "--retry").stats["computed"] == 1
