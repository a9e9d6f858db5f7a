"""Run each case named as MODULE.FUNCTION[:ARGUMENT...] with a freshly loaded module."""

import faulthandler
import json
import os
import re
import sys
import threading
import time
import traceback
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path

from . import machine

# Loading a module is for guests alone.
assert os.getppid() == 1 and "console=ttyS0" in Path("/proc/cmdline").read_text()

CASE_SECONDS = 600
COMPLAINTS = re.compile(r"WARNING:|BUG|Oops|Call Trace|Objects remaining|still has objects")
kernel_log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)


def complaints():
    found = []
    with suppress(BlockingIOError):
        while True:
            with suppress(BrokenPipeError):
                found += filter(COMPLAINTS.search, [os.read(kernel_log, 8192).decode()])
    return found


def give_up(*_):
    """Say on the console what everything is waiting for, and stop the guest."""
    faulthandler.dump_traceback()
    Path("/proc/sys/kernel/printk").write_text("8")
    for key in "wo":
        Path("/proc/sysrq-trigger").write_text(key)


def run(case):
    name, *arguments = case.split(":")
    file, function = name.split(".")
    with ExitStack() as undo:
        machine.load()
        undo.callback(machine.unload)
        getattr(import_module(f"guest.{file}"), function)(undo, *arguments)


machine.run("modprobe", "-a", "virtio_blk", "crc32c_generic", "ext4", "xfs", "dm_mod")
complaints()
for case in sys.argv[3:]:
    machine.figures.clear()
    start = time.monotonic()
    watchdog = threading.Timer(CASE_SECONDS, give_up)
    watchdog.start()
    try:
        run(case)
        problem = ""
    except Exception:
        problem = traceback.format_exc()
    watchdog.cancel()
    result = {"problem": problem + "".join(complaints()), "figures": machine.figures}
    print(f"{case}: {time.monotonic() - start:.0f} s", flush=True)
    with (machine.SHARED / "results").open("a") as results:
        print(json.dumps([case, result]), file=results)
