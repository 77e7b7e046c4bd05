"""Noticing a row of totals at the foot of a text file, which would pass for an observation.

Its numbers give it away: they are the sums of those above. A label such as "Total" proves nothing,
since that is also an oil company, but with one less evidence will do, and means count too.
"""

import math
import re
from collections.abc import Mapping

import numpy as np
import pyarrow.compute as pc

from hatmatrix.sources.csv.kinds import present
from hatmatrix.sources.csv.numbers import NumberStyle
from hatmatrix.sources.csv.records import Cells
from hatmatrix.sources.protocol import Batch

_LABEL = re.compile(
    r"(grand |overall |sub-?)?"
    r"(totals?|totale|totaal|totalt|sum|summe|suma|soma|somme|gesamt(summe|ergebnis)?|insgesamt"
    r"|итого|всего|合计|总计|合計|average|avg|mean|mittelwert|moyenne|promedio)"
    r"( général| general| geral)?\W*(\(.*\))?",
    re.IGNORECASE,
)
ROWS_CHECKED = 4
SMALL_COUNT = 100
# Totals are often shown rounded.
TOLERANCE, LABELLED_TOLERANCE = 1e-4, 2e-3


def is_label(cell: str) -> bool:
    return _LABEL.fullmatch(cell.strip()) is not None


def _plain_numbers(batch: Batch) -> dict[str, np.ndarray]:
    return {n: c.values for n, c in batch.columns.items() if c.labels is None and not c.unit}


def _sum_and_count(values: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        if np.isnan(total := values.sum(dtype=float)):
            values = values[~np.isnan(values)]
            total = values.sum()
    return np.array([total, len(values)])


class Sums:
    """The sum and the count of each column of numbers, over the blocks of a file so far."""

    def __init__(self) -> None:
        self._earlier: dict[str, np.ndarray] = {}

    def add(self, batch: Batch) -> None:
        for name, values in _plain_numbers(batch).items():
            self._earlier[name] = self._earlier.get(name, 0) + _sum_and_count(values)

    def find_totals(self, cells: Cells, batch: Batch, style: NumberStyle) -> tuple[int, str] | None:
        """The line of a row of totals in the last block and the evidence, if there is one."""
        for row in range(max(batch.rows - ROWS_CHECKED, 2), batch.rows):
            label = _own_label(cells, row)
            if label and self._labelled_sums(cells, batch, row, style):
                return int(cells.lines[row]), f"it is labelled {label!r} and sums up the rest"
            if row == batch.rows - 1 and (name := self._bare_sum(cells, batch)):
                return int(cells.lines[row]), f"its {name} is the sum of the rows above"
        return None

    def _above(self, columns: Mapping[str, np.ndarray], row: int) -> dict[str, np.ndarray]:
        """The sum and the count above a row, for the columns in which it has a number."""
        return {
            name: self._earlier.get(name, 0) + _sum_and_count(values[:row])
            for name, values in columns.items()
            if np.isfinite(values[row])
        }

    def _labelled_sums(self, cells: Cells, batch: Batch, row: int, style: NumberStyle) -> bool:
        used = _plain_numbers(batch)
        columns = dict(used)
        if not self._earlier:  # the whole file is here, so columns that the model ignores can tell
            for position, column in enumerate(cells.table.columns):
                values = style.parse(present(column, ()))
                columns[f"\0{position}"] = values.to_numpy(zero_copy_only=False)
        above = self._above(columns, row)
        are_means = []
        for name, (total, count) in above.items():
            value = columns[name][row]
            # Below subtotals, everything has been counted twice.
            sums = [total, total / 2] if _has_subtotals(cells, row) else [total]
            several = np.count_nonzero(np.abs(columns[name][:row]) > 0) >= 3
            if several and value and _is_near(value, sums, LABELLED_TOLERANCE):
                return True
            if name in used:
                are_means.append(_is_near(value, [total / max(count, 1)], LABELLED_TOLERANCE))
        return bool(are_means) and all(are_means)

    def _bare_sum(self, cells: Cells, batch: Batch) -> str | None:
        """A column that the last row sums up, if it does so for at least half of them."""
        for column in batch.columns.values():
            if column.labels and column.values[-1] >= 0 and column.values[-1] in column.values[:-1]:
                return None  # it belongs to a group, as observations do
        columns, row = _plain_numbers(batch), batch.rows - 1
        small = any(values[row] in range(SMALL_COUNT) for values in columns.values())
        if len(batch.columns) == 1 and all(map(str.strip, cells.row(row))) and small:
            return None  # 1, 2, 3, 6 in rows that are all complete is no evidence
        above = self._above(columns, row)
        summed = [
            name
            for name, (total, _) in above.items()
            if _is_near(columns[name][row], [total], TOLERANCE) and _can_be_sum(columns[name], row)
        ]
        enough = max(len(above) / 2, min(2, len(above)), 1)
        return summed[0] if len(summed) >= enough else None


def _is_near(value: float, targets: list[float], tolerance: float) -> bool:
    return any(math.isclose(value, target, rel_tol=tolerance) for target in targets)


def _can_be_sum(values: np.ndarray, row: int) -> bool:
    """A rare dummy, or a count that is mostly zero, can equal its own sum by chance."""
    sizes = np.abs(values[:row])
    return int(np.count_nonzero(sizes > 0)) >= 3 and not (sizes >= abs(values[row])).any()


def _has_subtotals(cells: Cells, row: int) -> bool:
    return any("total" in cell.casefold() for cell in cells.row(row - 1))


def _own_label(cells: Cells, row: int) -> str | None:
    """A cell such as "Total", if no other row has it in that column."""
    for column, cell in zip(cells.table.columns, cells.row(row), strict=True):
        if is_label(cell) and pc.equal(column, cell).true_count == 1:
            return cell.strip()
    return None
