"""Writing tables for spreadsheets."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from napari_fewshot.io.guards import writing

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(path: Path, columns: Mapping[str, Sequence[object]]) -> None:
    # Without the byte-order mark, Excel garbles accents.
    with writing(path) as partial, partial.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(columns)
        writer.writerows(map(_cell, row) for row in zip(*columns.values(), strict=True))


def _cell(value: object) -> object:
    """A spreadsheet runs text that looks like a formula, unless an apostrophe leads it."""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return float(f"{value:.8g}") if isinstance(value, float) else value
