"""Booting a QEMU guest that runs cases from tests/vm/guest. The module is loaded nowhere else."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .models import write_model
from .pictures import encode, picture
from .programs import BUILD, ROOT

KERNELS = Path(
    subprocess.check_output([ROOT / "tests/vm/fetch-kernels", "path"], text=True).strip()
)
SERIES = ("6.1", "6.12")
DEBUGGING = "slub_debug=FZP page_poison=1 kfence.sample_interval=100 panic_on_warn=1"


class Guest:
    def __init__(self, series, folder):
        self.series, self.folder, self.shared = series, folder, folder / "shared"
        self.cable = None  # a socket to another guest
        self.ended, self.partner_ended = threading.Event(), threading.Event()
        self.shared.mkdir(parents=True)
        files = shutil.copytree(KERNELS / series / "boot-files", folder / "boot-files")
        shutil.copy(ROOT / "tests/vm/init", files)
        subprocess.run(
            "find . | cpio -o -H newc --quiet >../initramfs", shell=True, cwd=files, check=True
        )
        write_model(self.shared / "model", side=8)
        (self.shared / "photo.jpg").write_bytes(encode(picture(size=(16, 16))))
        (self.shared / "photo.png").write_bytes(encode(picture(size=(16, 16)), "PNG"))
        install = ["make", "-s", "-C", ROOT, "-o", "all", "install", f"DESTDIR={self.shared}/root"]
        subprocess.run(install, check=True, env=os.environ | {"MAKEFLAGS": ""})
        for disk in "abc":
            with (folder / f"{disk}.img").open("wb") as image:
                image.truncate(1 << 30)

    def command(self, count_instructions):
        shares = {"host": "/,readonly=on,multidevs=remap", "shared": self.shared}
        words = [
            "qemu-system-x86_64",
            "-nodefaults",
            "-display",
            "none",
            "-no-reboot",
            "-m",
            "1536",
        ]
        # With a thread for each processor, QEMU 7.2 trips over a kernel that patches its own code.
        words += [
            "-accel",
            "tcg,thread=single",
            "-cpu",
            "Nehalem",
            "-serial",
            f"file:{self.folder}/console",
        ]
        words += ["-icount", "shift=0,sleep=off"] if count_instructions else ["-smp", "2"]
        words += [
            "-kernel",
            KERNELS / self.series / "vmlinux",
            "-initrd",
            self.folder / "initramfs",
        ]
        debugging = "" if count_instructions else DEBUGGING
        words += ["-append", f"console=ttyS0 loglevel=5 panic=-1 mitigations=off {debugging}"]
        for tag, path in shares.items():
            words += ["-virtfs", f"local,mount_tag={tag},security_model=none,path={path}"]
        for disk in "abc":
            drive = f"file={self.folder}/{disk}.img,format=raw,cache=unsafe,discard=unmap"
            words += ["-drive", f"{drive},if=virtio"]
        if self.cable:
            number = self.cable.fileno()
            words += ["-netdev", f"socket,id=cable,fd={number}", "-device"]
            words += [f"virtio-net-pci,netdev=cable,romfile=,mac=52:54:00:00:00:{number % 256:02x}"]
        return words

    def run(self, cases, count_instructions=False, seconds=1500):
        """Each case's result. The power is cut if one makes the file "cut" in the shared folder."""
        results, cut = self.shared / "results", self.shared / "cut"
        results.write_text("")
        cut.unlink(missing_ok=True)
        module = BUILD / f"module-{self.series}/ndpipe.ko"
        start = ["/usr/bin/python3", "-B", "-m", "guest", BUILD, module, *cases]
        (self.shared / "start").write_text(
            "mkdir -p /lib/modules\n"
            f"mount --bind {KERNELS / self.series}/lib/modules /lib/modules\n"
            f"export PATH=/usr/sbin:/usr/bin; cd {shlex.quote(str(ROOT))}/tests/vm\n"
            f"{shlex.join(map(str, start))}\n"
            "echo o >/proc/sysrq-trigger; sleep 60\n"
        )
        deadline = time.monotonic() + seconds
        inherited = [self.cable.fileno()] if self.cable else []
        with subprocess.Popen(self.command(count_instructions), pass_fds=inherited) as qemu:
            while qemu.poll() is None and not cut.exists() and time.monotonic() < deadline:
                time.sleep(0.05)
                if self.partner_ended.is_set():
                    deadline = min(deadline, time.monotonic() + 60)
            qemu.kill()
        self.ended.set()
        console = (self.folder / "console").read_text(errors="replace")[-6000:]
        lost = {"problem": f"the guest stopped before this case ended:\n{console}", "figures": []}
        return dict.fromkeys(cases, lost) | dict(map(json.loads, results.read_text().splitlines()))


def run_joined(guests, cases):
    """Run a case in each of two guests, whose only network is a cable between them."""
    guests[0].cable, guests[1].cable = socket.socketpair()
    guests[0].partner_ended, guests[1].partner_ended = guests[1].ended, guests[0].ended
    with guests[0].cable, guests[1].cable, ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda guest, case: guest.run([case])[case], guests, cases))
