"""What `make install` puts in place, under the real udev and systemd."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

from . import machine as m
from .agent import LIBRARY, read_metrics, write_photos
from .cluster import add_rdma_device

RULE = 'ENV{ID_FS_LABEL}=="photos", ENV{NDPIPE_ATTACH}="1"\n'


def udev_attaches(undo):
    Path("/etc/udev/rules.d/70-photos.rules").write_text(RULE)
    udevd = undo.enter_context(subprocess.Popen(["/lib/systemd/systemd-udevd"]))
    undo.callback(udevd.terminate)
    m.wait_for(Path("/run/udev/control").exists, "udev")
    m.run("udevadm", "trigger", "--action=add", "--settle", "/dev/vda", "/dev/vdb")
    assert [device["name"] for device in m.ndpctl()["devices"]] == ["vda"]
    m.unload()
    m.load()
    m.wait_for(lambda: m.ndpctl()["devices"], "the device to be attached again")
    assert m.run("stat", "-c", "%G %a", "/dev/ndpipe").stdout == b"ndpipe 640\n"


def start_systemd(undo):
    """In namespaces of its own, with nothing to start but the agent and a witness of its start."""
    units = Path("/etc/systemd/system")
    (units / "ndpiped.service.d").mkdir()
    (units / "ndpiped.service.d/alone.conf").write_text(
        "[Unit]\nDefaultDependencies=no\n[Service]\nStandardOutput=append:/mnt/agent.log\n"
        "ExecStartPost=+/bin/echo systemd takes it for ready\nWatchdogSec=20\n"
    )
    command = ["unshare", "--pid", "--kill-child", "--mount-proc", "--propagation=unchanged"]
    command += ["/lib/systemd/systemd", "--unit=ndpiped.service"]
    systemd = subprocess.Popen(command, env={"container": "test", "PATH": os.environ["PATH"]})
    undo.callback(undo.enter_context(systemd).kill)


def prepare_cluster():
    """A store's credentials, and an RDMA device. The agent listens even with NATS down."""
    m.run("/usr/local/bin/ndpipe", "cluster", "init", "/mnt/cluster", "--nats", "127.0.0.1:4222")
    m.run("/usr/local/bin/ndpipe", "cluster", "add", "/mnt/cluster", "a", "--role", "store")
    folder = shutil.copytree("/mnt/cluster/a", "/etc/ndpipe/cluster")
    m.run("chown", "-R", "ndpipe", folder)
    m.run("ip", "link", "set", "lo", "up")
    m.run("ip", "link", "add", "spare", "up", "type", "dummy")
    add_rdma_device("spare")
    return folder


def udev_and_systemd_bring_it_up(undo):
    m.run("mount", "-t", "tmpfs", "none", "/run")
    m.run("cp", "-a", m.SHARED / "root/usr/local", "/usr")
    m.run("systemd-sysusers", "ndpipe.conf")
    m.run("systemd-tmpfiles", "--create", "ndpipe.conf")
    m.run("e2label", m.filesystem(undo, attach=False), "photos")
    os.sync()
    udev_attaches(undo)

    shutil.copytree(m.SHARED / "model", "/opt/model")
    m.run("chmod", "-R", "a+rX", "/opt/model", "/usr/local/bin", "/usr/local/libexec")
    LIBRARY.mkdir(mode=0o700)
    Path("/etc/ndpipe").mkdir(exist_ok=True)
    Path("/etc/ndpipe/ndpiped.conf").write_text(
        f"library = {LIBRARY}\nmodel = /opt/model\ncluster = {prepare_cluster()}\n"
    )
    start_systemd(undo)
    undo.callback(subprocess.run, ["cat", "/mnt/agent.log"])

    def status():
        return json.loads(m.run("/usr/local/bin/ndpipe", "status", "--format", "jsonl").stdout)

    m.wait_for(lambda: (status()["agent"] or {}).get("scans"), "the service")
    assert status()["agent"]["watching"] == "module, fanotify, scan"
    write_photos(0, 2)
    shutil.copy(m.SHARED / "photo.png", LIBRARY)
    m.wait_for(lambda: status()["photos"] == 3, "the photos")
    assert m.counters()["bytes_direct"] > 40000
    assert Path("/var/lib/ndpipe/catalog.db").owner() == "ndpipe"
    m.wait_for(lambda: "over RDMA too" in Path("/mnt/agent.log").read_text(), "RDMA")
    assert read_metrics(Path("/var/lib/ndpipe"))["ndpipe_module_reads_total"] >= 3

    log = Path("/mnt/agent.log").read_text()
    assert log.index("takes it for ready") > log.index("over RDMA too")
    assert log.count("API are at") == 1
    os.kill(int(m.run("pgrep", "--uid", "ndpipe", "-x", "ndpiped").stdout), signal.SIGSTOP)
    m.wait_for(
        lambda: Path("/mnt/agent.log").read_text().count("takes it for ready") == 2,
        "the watchdog to replace a frozen worker",
        300,
    )
