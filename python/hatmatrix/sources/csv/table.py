"""One text file: its blocks of rows, parsed by PyArrow, and errors that name their lines."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa
from pyarrow import csv

from hatmatrix.errors import DataError
from hatmatrix.sources import exact
from hatmatrix.sources.csv import numbers
from hatmatrix.sources.csv.blocks import (
    collapse_spaces,
    encoding_error,
    read_blocks,
    records,
    runaway_quote,
)
from hatmatrix.sources.csv.header import find_header
from hatmatrix.sources.csv.kinds import CellError, Kind, Levels, Numbers
from hatmatrix.sources.csv.options import CsvFile, option
from hatmatrix.sources.paths import shown
from hatmatrix.sources.protocol import Batch, Column

SAMPLE_BYTES = 256 << 10


@dataclass(frozen=True)
class Block:
    """Whole records. Lines that hold no data are emptied, not removed, so that they still count."""

    data: bytes
    number: int
    last: bool


class TextTable:
    """Where the table is in a file and how its numbers are written, from the first block."""

    def __init__(self, path: str, file: CsvFile, mentioned: Sequence[str]) -> None:
        self.path, self._file = path, file
        data, last = next(read_blocks(path, file.encoding))
        lines = self._decode(Block(data, 0, last)).split("\n")
        if "\0" in lines[0]:
            raise encoding_error(f"{shown(path)}, line 1", file.encoding)
        self.header = find_header(shown(path), lines, mentioned, file)
        self._positions = {name: str(position) for position, name in enumerate(self.header.names)}
        # Rows of bare delimiters, a Markdown fence, and the header again in files that were joined.
        filler = rf'[ \t"\x1a{re.escape(self.header.delimiter)}]+|```'
        header = "(?:\ufeff)?" + re.escape(lines[self.header.end - 1])
        self._filler = re.compile(rf"\n(?:{filler}|{header})(?=\n)".encode())
        self.style = self._infer_style(self._trim(Block(data, 0, last)))

    def blocks(self) -> Iterator[Block]:
        for number, (data, last) in enumerate(read_blocks(self.path, self._file.encoding)):
            yield self._trim(Block(data, number, last))

    def _trim(self, block: Block) -> Block:
        """Empty the lines above the first row and below the last."""
        data = block.data
        if block.number == 0:
            above = self.header.end + self._file.skip_after_header
            pieces = data.split(b"\n", above)
            data = b"\n" * above + b"".join(pieces[above:])
        if block.last and self._file.skip_footer:
            data = self._without_filler(data)
            for _ in range(min(self._file.skip_footer, data.count(b"\n"))):
                data = data.rstrip(b"\n").rpartition(b"\n")[0]
        if self.header.delimiter == " ":
            data = collapse_spaces(data)
        return replace(block, data=data)

    def _without_filler(self, data: bytes) -> bytes:
        return self._filler.sub(b"\n", b"\n" + data + b"\n")[1:]

    def _infer_style(self, block: Block) -> numbers.NumberStyle:
        delimiter, file = self.header.delimiter, self._file
        if (
            delimiter == ","
            and b'"' not in block.data
            and not re.search(rb"\d[ '\x80-\xff]+\d", block.data[:SAMPLE_BYTES])
        ):
            return numbers.NumberStyle(file.decimal or ".", file.thousands, file.units)
        size = SAMPLE_BYTES
        while True:  # a small sample nearly always settles the decimal mark
            lines = block.data[:size].decode(errors="ignore").split("\n")
            whole = size >= len(block.data)
            rows = records(lines if whole else lines[:-1], delimiter)
            cells = pa.array([cell for _, row in rows for cell in row], pa.string())
            style = numbers.infer_style(cells, delimiter, file)
            if style.decimal or whole:
                return style
            size *= 16

    def convert(self, block: Block, kinds: Mapping[str, Kind]) -> Batch:
        """The columns of a block: directly if it is clean, and else by way of its text."""
        direct = self._parse_directly(block, kinds)
        cells = self.cells(block, list(kinds)) if direct is None else direct
        rows = len(next(iter(cells.values())))
        if b'"' in block.data and block.data.strip(b"\n").count(b"\n") >= rows:
            self._check_quotes(block)
        columns: dict[str, Column] = {}
        for name, kind in kinds.items():
            try:
                if isinstance(kind, Numbers) and direct is not None:
                    columns[name] = kind.without_codes(cells[name], self.style)
                else:
                    columns[name] = kind.convert(name, cells[name], self.style)
            except CellError as error:
                raise self.cell_error(block, name, error) from None
        if direct is not None:
            columns |= self._long_numbers(block, kinds, columns)
        if direct is not None and _any_row_empty(columns):  # perhaps nothing but delimiters
            tidied = self._without_filler(block.data)
            if len(tidied) <= len(block.data):
                return self.convert(replace(block, data=tidied[:-1]), kinds)
        return Batch(columns, rows)

    def _long_numbers(
        self, block: Block, kinds: Mapping[str, Kind], columns: Mapping[str, Column]
    ) -> dict[str, Column]:
        """Read again, from their text, the columns in which floats may have rounded integers."""
        plain = (name for name, kind in kinds.items() if isinstance(kind, Numbers))
        long = [name for name in plain if exact.has_long(columns[name].values)]
        cells = self._parse(block.data, dict.fromkeys(long, pa.string())) if long else {}
        return {name: kinds[name].convert(name, cells[name], self.style) for name in long}

    def _parse_directly(
        self, block: Block, kinds: Mapping[str, Kind]
    ) -> dict[str, pa.Array] | None:
        # Without numbers to fail on, a repeated header would pass for a row of levels.
        if not any(isinstance(kind, Numbers) for kind in kinds.values()):
            return None
        known = {Numbers: pa.float64(), Levels: pa.dictionary(pa.int32(), pa.string())}
        try:
            return self._parse(
                block.data, {n: known.get(type(k), pa.string()) for n, k in kinds.items()}
            )
        except pa.ArrowInvalid:
            return None

    def cells(self, block: Block, names: Sequence[str]) -> dict[str, pa.Array]:
        """The columns of a block as text."""
        try:
            return self._parse(self._without_filler(block.data), dict.fromkeys(names, pa.string()))
        except pa.ArrowInvalid as error:
            raise self._shape_error(block, error) from error

    def _parse(self, data: bytes, types: Mapping[str, pa.DataType]) -> dict[str, pa.Array]:
        keyed = {self._positions[name]: arrow_type for name, arrow_type in types.items()}
        table = csv.read_csv(
            pa.BufferReader(data or b"\n"),
            csv.ReadOptions(
                column_names=list(map(str, range(len(self.header.names)))),
                block_size=len(data) + 2,
                use_threads=False,
            ),
            csv.ParseOptions(delimiter=self.header.delimiter, newlines_in_values=True),
            csv.ConvertOptions(
                include_columns=list(keyed),
                column_types=keyed,
                # Each spelling slows every cell, and the rarer ones are found by way of the text.
                null_values=["", "NA"],
                # With no mark established, one that no number holds lets only whole numbers pass.
                decimal_point=self.style.decimal or "\x01",
            ),
        )
        columns = (c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns)
        return dict(zip(types, columns, strict=True))

    def rows(self, block: Block) -> Iterator[tuple[int, list[str]]]:
        """The first line within the block and the cells of each row, slowly, for messages."""
        lines = self._decode(replace(block, data=self._without_filler(block.data))).split("\n")
        start = 1
        for end, row in records(lines, self.header.delimiter):
            if row:
                yield start, row
            start = end + 1

    def _check_quotes(self, block: Block) -> None:
        """Refuse a stray quote, which makes one cell of all the rows up to the next."""
        lines = block.data.decode(errors="replace").split("\n")
        line = runaway_quote(lines, self.header.delimiter, len(self.header.names))
        if line is not None:
            raise DataError(
                f"{self.place(block, line)}: a quote opens a cell and runs on over the rows "
                "below; remove it, or close it"
            )

    def place(self, block: Block, line: int) -> str:
        # Counted only now, since it would slow the reading of every sound file.
        earlier = islice(read_blocks(self.path, self._file.encoding), block.number)
        before = sum(data.count(b"\n") for data, _ in earlier)
        return f"{shown(self.path)}, line {before + line}"

    def _decode(self, block: Block) -> str:
        try:
            return block.data.decode()
        except UnicodeDecodeError as error:
            line = block.data.count(b"\n", 0, error.start) + 1
            raise encoding_error(self.place(block, line), self._file.encoding) from error

    def cell_error(self, block: Block, name: str, error: CellError) -> DataError:
        line, row = next(islice(self.rows(block), error.row, None), (1, []))
        place = self.place(block, line)
        first = block.number == 0 and error.row == 0
        if (
            first
            and sum(bool(cell.strip()) for cell in row)
            and not re.search(r"(^|\n)[^\w\n]*\d", "\n".join(row))
        ):
            skip = option("skip_after_header", line - self.header.end)
            return DataError(
                f"{place}: this row holds no numbers, and looks like a row of units; "
                f"pass over it with {skip}. In column {name}, {error.complaint}"
            )
        footer = self._footer_remedy(block, line)
        return DataError(f"{place}, column {name}: {error.complaint}{footer}")

    def _shape_error(self, block: Block, error: Exception) -> DataError:
        self._check_quotes(block)
        width = len(self.header.names)
        for line, row in self.rows(block):
            if len(row) == width:
                continue
            if len(row) > width:
                remedy = "put quotes round any cell that holds the delimiter"
            else:
                remedy = "give the row a delimiter for each empty cell"
            return DataError(
                f"{self.place(block, line)}: the row has {len(row)} cells, but the header on line "
                f"{self.header.end} has {width}, split at {self.header.delimiter!r}; {remedy}, or "
                "correct the header with the options delimiter and skip_rows (--delimiter, "
                f"--skip-rows){self._footer_remedy(block, line)}"
            )
        return DataError(f"{self.place(block, 1)} or later: a quote is misplaced ({error})")

    def lines_from(self, block: Block, line: int) -> int:
        """The `skip_footer` that would leave out this line of the last block and all below it."""
        lines = self._without_filler(block.data).split(b"\n")[line - 1 :]
        return sum(map(bool, lines)) + (self._file.skip_footer or 0)

    def _footer_remedy(self, block: Block, line: int) -> str:
        """Offered for a line near the end, below which no row is complete."""
        width = len(self.header.names)
        below = [row for at, row in self.rows(block) if at >= line] if block.last else []
        if not below or any(sum(map(bool, row)) >= width for row in below[1:]):
            return ""
        if len(below[0]) >= width and 2 * sum(map(bool, below[0])) > width:
            return ""
        remedy = option("skip_footer", self.lines_from(block, line))
        return f"; if it is a note below the table, use {remedy}"


def _any_row_empty(columns: Mapping[str, Column]) -> bool:
    empty = np.ones(1, bool)
    for column in columns.values():
        empty = empty & (np.isnan(column.values) if column.labels is None else column.values < 0)
        if not empty.any():
            return False
    return True
