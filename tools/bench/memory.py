# SPDX-License-Identifier: MIT
"""Peak memory, its growth with the number of photos, and the time to a first label."""

import shutil
import statistics
from pathlib import Path

from .common import Report, label, make_copies, photo_sets, require


def run(work: Path, report: Report) -> None:
    for name, photos in photo_sets().items():
        peaks = []
        for count in (400, 4000):
            done = label(make_copies(photos, count, work / "photos"), work / "state")
            shutil.rmtree(work / "photos")
            require(done.stats["computed"] == count, done.stats)
            report.at_most(f"{name}: peak memory, {count:,} photos", done.peak_megabytes, "MB", 600)
            peaks.append(done.peak_megabytes)
        report.at_most(f"{name}: ten times the photos", peaks[1] / peaks[0], "x", 1.1)
        seconds = statistics.median(label(photos[0], work / "state").seconds for _ in range(5))
        report.at_most(f"{name}: one photo, from start to exit", seconds, "s", 1)
