# SPDX-License-Identifier: MIT
"""Run the benchmarks named on the command line, or all of them."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from . import (
    agent,
    budget,
    cluster,
    compact,
    decode,
    deep,
    limits,
    memory,
    offload,
    scan,
    speed,
    tags,
    training,
    web,
    words,
)
from .common import BUILD, Report

BENCHMARKS: dict[str, Callable[[Path, Report], None]] = {
    "speed": speed.run,
    **{f"speed-{row.name}": row.run for row in speed.ROWS},
    "words": words.run,
    "scaling": speed.run_scaling,
    "decode": decode.run,
    "memory": memory.run,
    "scan": scan.run,
    "limits": limits.run,
    "agent": agent.run,
    "teach": training.run_teach,
    "train": training.run,
    "tags": tags.run,
    "relabel": training.run_million,
    "budget": budget.run,
    "deep": deep.run,
    "placements": deep.run_planner,
    "compact": compact.run,
    "quick": compact.run_quick,
    "offload": offload.run,
    "costs": offload.run_costs,
    "uploads": web.run,
    "review": web.run_million,
    "cluster": cluster.run,
    "bytes": cluster.run_bytes,
    "pipelining": cluster.run_pipelining,
    "planner": cluster.run_planner,
}


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    return f"{facts.get('model name', 'unknown')} (family {facts.get('cpu family', '?')})"


def main() -> int:
    names = sys.argv[1:] or [name for name in BENCHMARKS if not name.startswith("speed-")]
    if not set(names) <= set(BENCHMARKS):
        print(f"choose from: {' '.join(BENCHMARKS)}", file=sys.stderr)
        return 2
    print(f"{processor()}, {len(os.sched_getaffinity(0))} cores", flush=True)
    report = Report()
    for name in names:
        print(f"\n{name}", flush=True)
        # Beside the build and not in /tmp, which may be memory and so flatter the reads.
        with tempfile.TemporaryDirectory(dir=BUILD, prefix="bench-") as work:
            BENCHMARKS[name](Path(work), report)
    print(f"\n{report.met} targets met, {report.missed} missed")
    return 1 if report.missed else 0


sys.exit(main())
