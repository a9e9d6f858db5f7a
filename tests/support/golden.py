"""Comparing what users see with the text kept in tests/golden/expected."""

import difflib
import json
import os
import re

import pytest

from .models import write_opinionated
from .programs import ROOT

EXPECTED = ROOT / "tests/golden/expected"
FORMS = ("jsonl", "csv", "table")
COLOURS = ("blue", "lime", "red")
JSON_TYPES = {type(None): "null", bool: "boolean", int: "number", float: "number", str: "string"}
NUMBER = r"-?\d+(,\d{3})*(\.\d+)?(e[-+]\d+)?( ?([kKMGT]i?B|B|bytes?|ms|µs|us|s|min|h)\b)?"


def assert_golden(name, text):
    """With NDPIPE_UPDATE_GOLDEN=1 in the environment, this writes the file instead."""
    file = EXPECTED / name
    if os.environ.get("NDPIPE_UPDATE_GOLDEN") == "1":
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    expected = file.read_text()
    if text != expected:
        lines = difflib.unified_diff(
            expected.splitlines(), text.splitlines(), str(file), "now", lineterm=""
        )
        remedy = "If users are meant to see this change, run 'make update-golden'."
        pytest.fail("\n".join([*lines, remedy]), pytrace=False)


def write_sure(folder):
    """A model whose five best labels are the same for every photo, on every processor."""
    return write_opinionated(folder, {1: 0.8, 2: 0.1, 3: 0.05, 4: 0.03, 5: 0.02})


def command_of(step):
    words = step.split()
    groups = ("model", "compact", "cluster", "token", "labels")
    return "-".join(words[: 2 if words[0] in groups else 1])


def fields(values, indent="  "):
    """The names, order and types of the fields of some JSON objects, one a line.

    A field that only some of the objects have ends in a question mark.
    """
    names = []
    for value in values:
        at = 0
        for name in value:
            if name not in names:
                names.insert(at, name)
            at = names.index(name) + 1
    text = ""
    for name in names:
        found = [value[name] for value in values if name in value]
        kind, objects = types(found)
        text += f"{indent}{name}{'?' * (len(found) < len(values))}: {kind}\n"
        text += fields(objects, indent + "  ")
    return text


def types(values):
    """The union of the JSON types of `values`, and the objects among them or in their arrays."""
    kinds = {JSON_TYPES[type(value)] for value in values if not isinstance(value, dict | list)}
    objects = [value for value in values if isinstance(value, dict)]
    arrays = [value for value in values if isinstance(value, list)]
    if objects:
        kinds.add("object")
    if arrays:
        kind, inner = types([item for array in arrays for item in array])
        kinds.add(f"[{kind}]")
        objects += inner
    return " | ".join(sorted(kinds)), objects


def layout(text):
    """The distinct lines of a table, without the paths, numbers and classes in them."""
    text = re.sub(r"(?<!\w)/[^\s,;:)]+", "PATH", text)
    text = re.sub(r"\b[0-9a-f]{12,}\b", "HEX", text)
    text = re.sub(r"(?<=Z)( +user) \S+", r"\1 NAME", text)
    text = re.sub(rf"\b({'|'.join(COLOURS)})\b", "CLASS", text)
    text = re.sub(rf"(?<![a-z\d]){NUMBER}", "#", text)
    lines = (" ".join(line.split()) for line in text.splitlines())
    return "".join(f"  {line}\n" for line in dict.fromkeys(lines) if line)


def describe(form, result, measured=False):
    """What is pinned of a command's result in one of the three formats.

    Of a table whose rows are `measured`, and so depend on the machine, that is only the header.
    """
    heading = f"{form}, exit {result.code}\n"
    if form != "jsonl":
        header_only = form == "csv" or measured
        return heading + layout(result.out.partition("\n")[0] if header_only else result.out)
    try:
        rows = fields(result.rows)
    except json.JSONDecodeError:
        rows = layout(result.out)
    return f"{heading}{rows}stats\n{fields([result.stats])}"
