"""PyArrow splits a text file into cells and unquotes them; this says which line each row is on.

Cells stay text here. That leaves the one thread that splits with little to do, and their
conversion to numbers can be shared among the others.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from hatmatrix.sources.csv.text import collapse_spaces

# Arrow reads up to 32 blocks ahead.
BLOCK_BYTES = 4 << 20
_LINE_END = r"\r\n?|\n"
_RECORD_END = "\x1e"


@dataclass(frozen=True)
class Cells:
    """Consecutive rows as text, with null for NA, and the line on which each starts."""

    table: pa.RecordBatch
    lines: NDArray[np.int64]
    # The line and the text of each row among these that has too many cells, or too few.
    misfits: Sequence[tuple[int, str]] = ()
    tall: bool = False  # whether some row may take several lines
    last: bool = False  # whether they end the file

    def where(self, kept: NDArray[np.bool_]) -> "Cells":
        if kept.all():
            return self
        return replace(self, table=self.table.filter(kept), lines=self.lines[kept])

    def followed_by(self, later: "Cells") -> "Cells":
        pairs = zip(self.table.columns, later.table.columns, strict=True)
        table = pa.record_batch([*map(pa.concat_arrays, pairs)], schema=self.table.schema)
        return Cells(table, np.append(self.lines, later.lines), [*self.misfits, *later.misfits])

    def row(self, position: int) -> list[str]:
        cells = (column[position] for column in self.table.columns)
        return [str(c.as_buffer(), errors="replace") if c.is_valid else "NA" for c in cells]


class RunawayError(Exception):
    """PyArrow could not find the end of the record that starts on this line."""

    def __init__(self, line: int) -> None:
        self.line = line


def split_records(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """The cells of each record in a few lines, however many it has.

    PyArrow wants rows of one width. So it is given one cell a line, with a mark after the last
    of each record. Where such a break or mark falls within quotes, it is put back as it was.
    """
    encoded = map(str.encode, lines)
    if delimiter == " ":
        encoded = map(collapse_spaces, encoded)
    text = b"".join(line + b"\n" for line in encoded)
    text = re.sub(rb'(?<=[,;|]) +(?="[^"])', b"", text)  # a quote opens only a cell's very start
    text = text.replace(b"\n", b"\x1e\r").replace(delimiter.encode(), b"\n")
    column = csv.read_csv(
        pa.BufferReader(text or b"\n"),
        csv.ReadOptions(column_names=["cell"], block_size=len(text) + 2, use_threads=False),
        csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(column_types={"cell": pa.string()}),
    )["cell"]
    records: list[list[str]] = [[]]
    for marked in column.to_pylist():
        cell = marked.replace("\n", delimiter).replace(_RECORD_END + "\r", "\n")
        records[-1].append(cell.removesuffix(_RECORD_END))
        if cell.endswith(_RECORD_END):
            records.append([])
    return records[:-1]


def read_cells(
    stream: pa.NativeFile,
    *,
    delimiter: str,
    width: int,
    skip: int,
    block_bytes: int,
    is_blank: Callable[[str], object],
    most_misfits: int,
) -> Iterator[Cells]:
    """The rows below the first `skip` lines. They end early if there are too many misfits."""
    skipped: deque[csv.InvalidRow] = deque()
    misfit_count = 0

    def set_aside(row: csv.InvalidRow) -> str:
        nonlocal misfit_count
        skipped.append(row)
        if not is_blank(row.text):
            misfit_count += 1
        return "skip" if misfit_count <= most_misfits else "error"

    records = lines = skip

    def placed(table: pa.RecordBatch) -> Cells:
        """Arrow numbers the rows that it sets aside, so they can be put back among the others."""
        nonlocal records, lines
        aside: list[csv.InvalidRow] = []
        while skipped and (
            not len(table) or skipped[0].number <= records + len(table) + len(aside) + 1
        ):
            aside.append(skipped.popleft())
        gaps = np.array([row.number - records - 1 for row in aside], np.int64)
        fits = np.ones(max(len(table) + len(aside), gaps.max(initial=-1) + 1), bool)
        fits[gaps] = False
        heights = np.ones(len(fits), np.int64)
        heights[gaps] += np.array([len(re.findall(_LINE_END, row.text)) for row in aside], np.int64)
        broken = [column for column in table.columns if has_line_ends(column)]
        for column in broken:
            breaks = pc.count_substring_regex(column.cast(pa.binary()), _LINE_END)
            heights[fits] += breaks.fill_null(0).to_numpy()
        starts = lines + 1 + heights.cumsum() - heights
        records, lines = records + len(fits), lines + int(heights.sum())
        misfits = [(int(line), row.text) for line, row in zip(starts[gaps], aside, strict=True)]
        misfits = [(line, text) for line, text in misfits if not is_blank(text)]
        return Cells(table, starts[fits][: len(table)], misfits, tall=bool(broken))

    schema = pa.schema((str(position), pa.string()) for position in range(width))
    runaway = False
    try:
        reader = csv.open_csv(
            stream,
            # Rows that are set aside have a number only without threads.
            csv.ReadOptions(
                column_names=schema.names, skip_rows=skip, block_size=block_bytes, use_threads=False
            ),
            csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(
                column_types=schema, check_utf8=False, null_values=["NA"], strings_can_be_null=True
            ),
        )
        yield from map(placed, filter(len, reader))
    except pa.ArrowInvalid:
        runaway = misfit_count <= most_misfits
    if skipped:
        yield placed(pa.RecordBatch.from_pylist([], schema))
    if runaway:
        raise RunawayError(lines + 1)


def has_line_ends(column: pa.Array) -> bool:
    """False if no cell can hold one, from a glance at all their bytes."""
    text = column.buffers()[2]
    return bool(text and np.frombuffer(text, np.uint8).min() <= ord("\r"))
