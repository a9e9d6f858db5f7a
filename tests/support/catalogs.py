"""The kept catalogs of each format."""

import json
from pathlib import Path

KEPT = Path(__file__).parents[1] / "catalogs"


def read_rows(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def assert_whole(ndpipe, kept=KEPT / "format-1"):
    """It shows all that the release which made it showed. Later ones may add fields."""
    for name, arguments in {
        "changes": ("export", "--labels", "--since", 0, "--top", 10),
        "taught": ("export", "--taught"),
        "history": ("model", "history"),
    }.items():
        expected = read_rows(kept / f"{name}.jsonl")
        pairs = zip(ndpipe(*arguments).rows, expected, strict=True)
        assert [{key: row[key] for key in old} for row, old in pairs] == expected
