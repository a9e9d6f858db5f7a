"""A harness that fails, or kills, any command at each of its writes.

To point it at a command, describe a Scenario and call `fail_each_call`.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .programs import Ndpipe, Result, preload

MODES = ("once", "from", "kill")


@dataclass
class Scenario:
    ndpipe: Ndpipe
    arguments: tuple
    folder: Path  # all that the command changes; put back before each try
    survived: Callable[[Result], None]  # asserts what must hold after any failure
    finished: Callable[[], None]  # asserts what must hold once the command has succeeded
    env: dict | None = None
    repeatable: bool = True  # whether it may be run again after it has taken effect


def run_with_fault(scenario, **fault):
    env = preload("faults", FAULT_FOLDER=scenario.folder, **fault) | (scenario.env or {})
    return scenario.ndpipe(*scenario.arguments, code=None, env=env)


def trace(scenario):
    """The calls of one undisturbed run, as (call, path)."""
    log = scenario.folder.with_suffix(".calls")
    log.unlink(missing_ok=True)
    result = run_with_fault(scenario, FAULT_LOG=log)
    return result, [tuple(line.split(" ", 1)) for line in log.read_text().splitlines()]


def spread(count, mode, most):
    """The numbers of at most `most` calls, evenly apart. Each mode gets different ones."""
    if most is None or count <= most:
        return range(1, count + 1)
    shift = MODES.index(mode) / len(MODES)
    return [1 + int((index + shift) * count / most) for index in range(most)]


def fail_each_call(scenario, mode, most=None):
    """Tries every call, or `most` of them. Returns how many calls there were."""
    pristine = scenario.folder.with_suffix(".pristine")
    shutil.copytree(scenario.folder, pristine, symlinks=True)
    usual, calls = trace(scenario)
    scenario.finished()
    failures = 0
    for number in spread(len(calls), mode, most):
        shutil.rmtree(scenario.folder)
        shutil.copytree(pristine, scenario.folder, symlinks=True)
        result = run_with_fault(scenario, FAULT_MODE=mode, FAULT_AT=number)
        try:
            assert result.code in (usual.code, -9 if mode == "kill" else 1), result.err
            failures += (result.code, result.out) != (usual.code, usual.out)
            if result.code == 1 and usual.code != 1:
                assert "error: " in result.err
                assert str(scenario.folder) in result.err
            scenario.survived(result)
            if result.code != usual.code or usual.code:
                again = run_with_fault(scenario)
                assert again.code in (0, usual.code) or not scenario.repeatable, again.err
            scenario.finished()
        except AssertionError as problem:
            raise AssertionError(f"{mode} at call {number}, {calls[number - 1]}") from problem
    assert failures, "no fault had any effect"
    return len(calls)
