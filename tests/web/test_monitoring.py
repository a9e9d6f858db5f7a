"""What Prometheus and systemd see."""

import socket
import subprocess

from support.agents import wait_for
from support.guests import KERNELS
from support.pictures import encode, picture, write_photo
from support.programs import ROOT
from support.web import serving

PROMTOOL = KERNELS.parent / "promtool"


def test_promtool_accepts_the_metrics_and_the_manual_has_them(web):
    photos = web.photos()
    web.teach("a", photos[:10])
    web.teach("b", photos[10:])
    web.post("train")
    web.get("nothing", status=404)
    text = web.get("/metrics").body.decode()
    done = subprocess.run(
        [PROMTOOL, "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    manual = (ROOT / "Documentation/monitoring.md").read_text()
    for line in text.splitlines():
        if line.startswith("# TYPE"):
            assert f"`{line.split()[2].removeprefix('ndpipe_')}`" in manual


def test_the_metrics_follow_what_happens(ndpipe, library):
    with serving(ndpipe, library, "--rescan", 1) as web:
        for _ in range(3):
            web.post("label", encode(picture()))
        web.post("label", b"", status=422)
        write_photo(library / "new.jpg", 9)
        wait_for(lambda: web.metrics()["photos_computed_total"] == web.metrics()["photos"] == 7)
        metrics = web.metrics()
    assert metrics['http_requests_total{route="label",code="200"}'] == 3
    assert metrics['http_requests_total{route="label",code="422"}'] == 1
    assert metrics['http_request_duration_seconds_count{route="label"}'] == 3
    assert (metrics["healthy"], metrics["module_in_use"]) == (1, 0)


def test_systemd_hears_that_it_is_ready_alive_and_stopping(ndpipe, library, tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")
        systemd.settimeout(60)
        monkeypatch.setenv("NOTIFY_SOCKET", "@" + systemd.getsockname()[1:].decode())
        monkeypatch.setenv("WATCHDOG_USEC", "2000000")
        with serving(ndpipe, library):
            assert [systemd.recv(99) for _ in range(3)] == [b"READY=1"] + [b"WATCHDOG=1"] * 2
        while (news := systemd.recv(99)) != b"STOPPING=1":
            assert news.startswith(b"WATCHDOG")
