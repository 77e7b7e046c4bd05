"""Noticing a row of totals at the foot of a text file, which would pass for an observation."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from hatmatrix.errors import DataError
from hatmatrix.sources.csv.blocks import records
from hatmatrix.sources.csv.options import option
from hatmatrix.sources.csv.table import Block, TextTable
from hatmatrix.sources.protocol import Batch

_LABEL = re.compile(
    r"(grand |overall |sub-?)?"
    r"(totals?|totale|totaal|totalt|sum|summe|suma|soma|somme|gesamt(summe|ergebnis)?|insgesamt"
    r"|итого|всего|合计|总计|合計|average|avg|mean|mittelwert|moyenne|promedio)"
    r"( général| general| geral)?\W*(\(.*\))?",
    re.IGNORECASE,
)
ROWS_CHECKED = 4
TAIL_BYTES = 256 << 10
# Totals are often shown rounded.
TOLERANCE = 1e-4


def check_labels(table: TextTable, block: Block) -> None:
    """Refuse one of the last rows if it alone is called "Total" or the like, in any column."""
    tail = block.data[-TAIL_BYTES:].decode(errors="ignore").split("\n")
    written = [line for line in tail if re.search(r"\w", line)]
    last_rows = [row for _, row in records(written[-ROWS_CHECKED:], table.header.delimiter)]
    if not any(_LABEL.fullmatch(cell.strip()) for row in last_rows for cell in row):
        return
    rows = list(table.rows(block))
    seen = Counter(cell for _, row in rows for cell in enumerate(row))
    for line, row in rows[-ROWS_CHECKED:]:
        for position, cell in enumerate(row):
            if seen[position, cell] == 1 and _LABEL.fullmatch(cell.strip()):
                raise _error(table, block, line, f"it is labelled {cell.strip()!r}")


def column_sums(batch: Batch) -> dict[str, float]:
    """The sum of each column of plain numbers."""
    with np.errstate(all="ignore"):
        plain = {n: c.values for n, c in batch.columns.items() if c.labels is None and not c.unit}
        sums = {name: float(values.sum()) for name, values in plain.items()}
        return {n: float(np.nansum(plain[n])) if np.isnan(s) else s for n, s in sums.items()}


def check_sums(table: TextTable, block: Block, batch: Batch, sums: Mapping[str, float]) -> None:
    """Refuse a last row, whatever its label, whose numbers are the sums of those above it."""
    if batch.rows < 4:
        return
    for column in batch.columns.values():
        if column.labels and column.values[-1] >= 0 and column.values[-1] in column.values[:-1]:
            return  # it belongs to a group, as observations do
    filled = [name for name in sums if np.isfinite(batch.columns[name].values[-1])]
    summed = [name for name in filled if _is_sum(batch.columns[name].values, sums[name])]
    if summed and 2 * len(summed) >= len(filled) and len(summed) >= min(2, len(filled)):
        line = max(line for line, _ in table.rows(block))
        raise _error(table, block, line, f"its {summed[0]} is the sum of the rows above")


def _is_sum(values: np.ndarray, total: float) -> bool:
    last, above = float(values[-1]), values[:-1]
    if not abs(total - 2 * last) <= TOLERANCE * abs(last):
        return False
    # A rare dummy, or a count that is mostly zero, can equal its own sum by chance.
    return int(np.count_nonzero(np.abs(above) > 0)) >= 3 and not (np.abs(above) >= abs(last)).any()


def _error(table: TextTable, block: Block, line: int, reason: str) -> DataError:
    return DataError(
        f"{table.place(block, line)}: this looks like a row of totals, since {reason}; leave it "
        f"out with {option('skip_footer', table.lines_from(block, line))}, or give 0 there if it "
        "is an observation"
    )
