"""PyArrow splits a text file into cells and unquotes them; this says which line each row is on."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from hatmatrix.sources.csv.text import collapse_spaces

# Arrow reads up to 32 blocks ahead.
BLOCK_BYTES = 4 << 20
# Pieces of this size stay in the cache, but those of a wide table need more to hold enough rows.
PIECE_BYTES, PIECE_BYTES_PER_COLUMN = 1 << 20, 128 << 10
_LINE_END = r"\r\n?|\n"
_RECORD_END = "\x1e"


@dataclass(frozen=True)
class Cells:
    """Consecutive rows, and the line on which each starts. Columns are named by their position.

    The `last` of a file has every column as text, with null for NA. Others may have only the
    columns that were asked for, and numbers among them as float64.
    """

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
        cells = (cell if cell.type == pa.string() else cell.cast(pa.string()) for cell in cells)
        return [str(c.as_buffer(), errors="replace") if c.is_valid else "NA" for c in cells]


class RunawayError(Exception):
    """PyArrow could not find the end of the record that starts on this line."""

    def __init__(self, line: int) -> None:
        self.line = line


def split_records(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """The cells of each record in a few lines, however many it has."""
    cells, ends = split_cells(lines, delimiter)
    return [cells[start:end].to_pylist() for start, end in pairwise([0, *ends])]


def split_cells(lines: Sequence[str], delimiter: str) -> tuple[pa.Array, list[int]]:
    """All the cells of a few lines, and how many there are up to the end of each record.

    PyArrow wants rows of one width. So it is given one cell a line, with a mark after the last
    of each record. Where such a break or mark falls within quotes, it is put back as it was.
    """
    encoded = map(str.encode, lines)
    if delimiter == " ":
        encoded = map(collapse_spaces, encoded)
    text = b"".join(line + b"\n" for line in encoded)
    if b' "' in text:  # a quote opens only a cell's very start
        text = re.sub(rb'(?<=[,;|]) +(?="[^"])', b"", text)
    text = text.replace(b"\n", b"\x1e\r").replace(delimiter.encode(), b"\n")
    column = csv.read_csv(
        pa.BufferReader(text or b"\n"),
        csv.ReadOptions(column_names=["cell"], block_size=len(text) + 2, use_threads=False),
        csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(column_types={"cell": pa.string()}),
    )["cell"].combine_chunks()
    column = pc.replace_substring(column, "\n", delimiter)
    column = pc.replace_substring(column, _RECORD_END + "\r", "\n")
    ends = np.flatnonzero(pc.ends_with(column, _RECORD_END).to_numpy(zero_copy_only=False)) + 1
    return pc.ascii_rtrim(column, _RECORD_END), ends.tolist()


def pieces(stream: pa.NativeFile, size: int, left_over: int) -> Iterator[tuple[int, bytearray]]:
    """Runs of whole lines, each with its offset and with an empty line added for `read_piece`.

    They leave at least `left_over` bytes, and all of a stream that cannot seek.
    """
    start = 0
    while stream.seekable() and start + size + left_over <= stream.size():
        text = bytearray(size)
        stream.seek(start)
        stream.readinto(text)
        if not (end := text.rfind(b"\n") + 1):
            return
        text[end:] = b"\n"
        yield start, text
        start += end


def read_piece(
    text: bytearray,
    types: Mapping[int, pa.DataType],
    *,
    delimiter: str,
    width: int,
    skip: int,
    decimal: str = ".",
    missing: Sequence[str] = (),
) -> Cells | None:
    """These columns, or None unless they convert and each line is one row of the right width.

    So a piece that was cut within quotes is never used, nor one in which a stray quote hides rows.
    """
    schema = pa.schema((str(position), kind) for position, kind in types.items())
    try:
        table = csv.read_csv(
            pa.BufferReader(text),
            _read_options(width, skip, len(text) + 1),
            csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            _convert_options(schema, decimal, missing),
        )
    except (pa.ArrowInvalid, UnicodeError):
        return None
    rows = np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")) - skip - 1
    if len(table) != rows + 1:  # the empty line is a row too, unless a quote is left open
        return None
    return Cells(table.combine_chunks().to_batches()[0][:rows], np.arange(rows))


def read_cells(
    stream: pa.NativeFile,
    *,
    delimiter: str,
    width: int,
    skip: int,
    passed: int,
    block_bytes: int,
    is_blank: Callable[[str], object],
    most_misfits: int,
) -> Iterator[Cells]:
    """The rows below `skip` more lines of a stream that has `passed` some already.

    They end early if there are too many misfits.
    """
    skipped: deque[csv.InvalidRow] = deque()
    misfit_count = 0

    def set_aside(row: csv.InvalidRow) -> str:
        nonlocal misfit_count
        skipped.append(row)
        if not is_blank(row.text):
            misfit_count += 1
        return "skip" if misfit_count <= most_misfits else "error"

    records, lines = skip, passed + skip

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
            _read_options(width, skip, block_bytes),
            csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            _convert_options(schema),
        )
        yield from map(placed, filter(len, reader))
    except pa.ArrowInvalid:
        runaway = misfit_count <= most_misfits
    if skipped:
        yield placed(pa.RecordBatch.from_pylist([], schema))
    if runaway:
        raise RunawayError(lines + 1)


def _read_options(width: int, skip: int, block_bytes: int) -> csv.ReadOptions:
    names = [str(position) for position in range(width)]
    # Rows that are set aside have a number only without threads.
    return csv.ReadOptions(
        column_names=names, skip_rows=skip, block_size=block_bytes, use_threads=False
    )


def _convert_options(
    schema: pa.Schema, decimal: str = ".", missing: Sequence[str] = ()
) -> csv.ConvertOptions:
    """`missing` is for numbers. Text must stay as written, so there null can only stand for NA."""
    return csv.ConvertOptions(
        column_types=schema,
        include_columns=schema.names,
        check_utf8=False,
        decimal_point=decimal,
        null_values=missing or ["NA"],
        strings_can_be_null=not missing,
    )


def has_line_ends(column: pa.Array) -> bool:
    """False if no cell can hold one, from a glance at all their bytes."""
    text = column.buffers()[2]
    return bool(text and np.frombuffer(text, np.uint8).min() <= ord("\r"))
