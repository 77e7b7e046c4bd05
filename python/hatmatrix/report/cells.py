"""Turns values and tables into the strings that both layouts show."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hatmatrix.lazy import pd
from hatmatrix.printing import printable

MOST_ROWS = 100
MOST_COLUMNS = 24
GAP = "..."


def number(value: float, digits: int = 6) -> str:
    """The value to so many digits, or in full if it is only a little too long for them."""
    if math.isnan(value):
        return "NaN"
    if 10**digits <= abs(value) < 10 ** (digits + 3):
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"


def p_value(value: float) -> str:
    return "<1e-300" if value < 1e-300 else number(value, 3)


def cell(value: object, label: object = "") -> str:
    """Any value as text. A number under the label "p" is a p-value."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | np.floating):
        return p_value(float(value)) if label == "p" else number(float(value))
    if isinstance(value, tuple | list):
        return ", ".join(map(cell, value))
    return "" if value is None else printable(str(value))


@dataclass(frozen=True)
class CellColumn:
    heading: str
    cells: list[str]
    numeric: bool


def _numbers(values: Sequence[float]) -> list[str]:
    """One count of decimals for a column, so that the points line up, where that is compact."""
    sizes = [abs(value) for value in values if math.isfinite(value) and value != 0]
    if not sizes or all(size == round(size) for size in sizes):
        return [number(value) for value in values]
    largest, smallest = (math.floor(math.log10(pick(sizes))) for pick in (max, min))
    decimals = max(5 - max(largest, 0), 3 - smallest, 0)
    if decimals + max(largest, 0) > 8:
        return [number(value, 5) for value in values]
    return [
        f"{value + 0.0:.{decimals}f}" if math.isfinite(value) else number(value) for value in values
    ]


def _column(label: object, values: Sequence[object], *, is_index: bool) -> CellColumn:
    floats = [value for value in values if isinstance(value, float)]
    if len(floats) == len(values) and label != "p" and not is_index:
        cells = _numbers(floats)
    else:
        cells = [cell(value, label) for value in values]
    textual = is_index or any(isinstance(value, str | tuple | list) for value in values)
    return CellColumn(cell(label), cells, numeric=not textual)


@dataclass(frozen=True)
class CellTable:
    """A table as strings. A long or wide one keeps its ends, and `caption` says so."""

    index: list[CellColumn]
    columns: list[CellColumn]
    caption: str

    @classmethod
    def of(cls, table: pd.DataFrame) -> CellTable:
        rows, width = table.shape
        half = MOST_ROWS // 4
        kept = np.r_[:half, rows - half : rows] if rows > MOST_ROWS else np.arange(rows)
        excerpt = table.iloc[kept, :MOST_COLUMNS]
        counted = isinstance(table.index, pd.RangeIndex) and table.index.name is None
        index = [
            _column(name, excerpt.index.get_level_values(level).tolist(), is_index=True)
            for level, name in enumerate([] if counted else excerpt.index.names)
        ]
        columns = [
            _column(label, values.tolist(), is_index=False) for label, values in excerpt.items()
        ]
        if rows > MOST_ROWS:
            for column in index + columns:
                column.cells.insert(half, GAP)
        if excerpt.shape == table.shape:
            return cls(index, columns, "")
        return cls(index, columns, f"Part of a table of {rows:,} rows and {width:,} columns.")
