"""The table in one text file: its rows without what surrounds them, and errors that name lines."""

import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hatmatrix.errors import DataError
from hatmatrix.sources import exact, paths
from hatmatrix.sources.csv import numbers, records
from hatmatrix.sources.csv.header import LINES_SEARCHED, filled_cells, find_header
from hatmatrix.sources.csv.kinds import MISSING_NUMBER, CellError, Kind, Numbers, as_written
from hatmatrix.sources.csv.options import CsvFile, option
from hatmatrix.sources.csv.records import Cells, split_records
from hatmatrix.sources.csv.text import TextFile, collapse_spaces
from hatmatrix.sources.csv.totals import Sums, is_label
from hatmatrix.sources.protocol import Batch
from hatmatrix.threads import map_in_threads

SAMPLE_BYTES = 256 << 10
LONGEST_FOOTER = 1000
_BLANK = ' \t"\x1a`'  # with the end-of-file mark of DOS, and the fence of Markdown
# Signs that numbers between commas may not be plain. Each looks back for its first digit, since a
# pattern that began with one would be tried at nearly every character.
_SPACED_DIGITS = re.compile(r"[ '\x80-\uffff](?<=\d.)[ '\x80-\uffff]*\d")
_QUOTED_DIGIT = re.compile(r'"(?<=\d")')
_TWO_POINTS = re.compile(r"\.\d+\.\d")


class TextTable:
    """Opening one finds its header and the way that it writes numbers."""

    def __init__(self, path: str, file: CsvFile, mentioned: Sequence[str]) -> None:
        self._text = TextFile(path, file.encoding, mentioned)
        if self._text.is_workbook:
            file = replace(file, delimiter=",", decimal=file.decimal or ".")
        self.path, self._file = path, file
        top = self._top_lines()
        self.header = find_header(paths.shown(path), top, mentioned, file)
        self._skip = self.header.end + file.skip_after_header
        self._has_rows = len(top) > self._skip
        # Arrow needs all that it skips in one block, and no row may be longer than a block.
        above = sum(map(len, top[: self._skip + 2]))
        self._block_bytes = min(max(records.BLOCK_BYTES, 8 * above), 1 << 30)
        self._quotes_checked = False
        self.style = self._number_style(top[self._skip :])

    def _top_lines(self) -> list[str]:
        """Enough lines to find the header in, and to see how numbers are written."""
        needed = (self._file.skip_rows or 0) + self._file.skip_after_header + 30
        top: list[str] = []
        size = 0
        for line in self._text.lines():
            top.append(line)
            size += len(line)
            searched = len(top) > needed + LINES_SEARCHED or size > 16 * SAMPLE_BYTES
            if searched and len(top) > needed:
                break
        return top

    def _number_style(self, lines: list[str]) -> numbers.NumberStyle:
        delimiter, file = self.header.delimiter, self._file
        sample = "\n".join(lines)[:SAMPLE_BYTES] + "\n"
        if delimiter == "," and _has_plain_numbers(sample):
            return numbers.NumberStyle(file.decimal or ".", file.thousands, file.units)
        cells, _ = records.split_cells(sample.split("\n")[:-1], delimiter)
        style = numbers.infer_style(cells, delimiter, file)
        if style.decimal is None:  # the first fraction may come further down
            for block in islice(self._stream(), 1):
                with self.checking_encoding():
                    cells = as_written(pa.concat_arrays([cells, *block.table.columns]))
                style = numbers.infer_style(cells, delimiter, file)
        return style

    def blocks(
        self, wanted: Mapping[str, Kind | None], threads: int = 1
    ) -> Generator[Cells, None, None]:
        """The rows a block at a time; which rows make a block does not depend on what is wanted.

        While each line is a row, pieces of the file are split side by side. The rest is streamed,
        and its last two blocks are joined, so that a footer lies wholly in one.
        """
        offset, line = 0, self._skip
        size = max(records.PIECE_BYTES, records.PIECE_BYTES_PER_COLUMN * len(self.header.names))

        def split(piece: tuple[int, bytearray]) -> tuple[int, Cells | None]:
            start, text = piece
            return start + len(text) - 1, self._split_piece(text, wanted, at_top=not start)

        with paths.reading(self.path), self._open() as stream:
            pieces = records.pieces(stream, min(size, self._block_bytes), self._block_bytes)
            with closing(map_in_threads(split, pieces, threads)) as results:
                for end, cells in results:
                    if cells is None:
                        break
                    kept = self._without_filler(cells)
                    yield replace(kept, lines=kept.lines + line + 1)
                    offset, line = end, line + len(cells.lines)
        held: list[Cells] = []
        for cells in self._stream(offset, line if offset else 0):
            if cells.tall and not self._quotes_checked and self._rows_in_doubt(cells):
                self._check_quotes()
            held.append(self._without_filler(cells))
            if len(held) > 2:
                self._check_widths(held[0])
                yield held.pop(0)
        if held:
            cells = held[0].followed_by(held[1]) if len(held) > 1 else held[0]
            cells = self._without_footer(replace(cells, last=True))
            self._check_widths(cells)
            yield cells

    def _open(self) -> pa.NativeFile:
        return self._text.open(aligned=self.header.delimiter == " ")

    def _split_piece(
        self, text: bytearray, wanted: Mapping[str, Kind | None], *, at_top: bool
    ) -> Cells | None:
        """Only the wanted columns, with Arrow converting numbers; or else all of them as text."""
        header, style = self.header, self.style
        width, skip = len(header.names), self._skip if at_top else 0
        read = partial(records.read_piece, text, delimiter=header.delimiter, width=width, skip=skip)
        bare = style.decimal and not style.thousands and not style.units
        types = {}
        for name, kind in wanted.items():
            # Below a name such as 900, the header again would pass for numbers.
            typed = bare and isinstance(kind, Numbers) and not numbers.looks_like_number(name)
            types[header.positions[name]] = pa.float64() if typed else pa.string()
        if types and not at_top:  # a row of units is known by all its cells
            missing = MISSING_NUMBER + self._file.missing_values
            cells = read(types, decimal=style.decimal or ".", missing=missing)
            sure = cells and self._without_filler(cells) is cells
            if cells and sure and not any(map(_may_be_rounded, cells.table.columns)):
                return cells
        return read(dict.fromkeys(range(width), pa.string()))

    def _stream(self, offset: int = 0, passed: int = 0) -> Iterator[Cells]:
        """Every column as text, from an offset that has `passed` lines above it."""
        if not self._has_rows:
            return
        blank = _BLANK + self.header.delimiter
        try:
            with paths.reading(self.path):
                stream = self._open()
                if offset:
                    stream.seek(offset)
                yield from records.read_cells(
                    stream,
                    delimiter=self.header.delimiter,
                    width=len(self.header.names),
                    skip=0 if offset else self._skip,
                    passed=passed,
                    block_bytes=self._block_bytes,
                    is_blank=lambda text: not text.strip(blank) or text == self.header.text,
                    most_misfits=LONGEST_FOOTER + (self._file.skip_footer or 0),
                )
        except records.RunawayError as error:
            raise self._quote_error(error.line) from None

    def _rows_in_doubt(self, cells: Cells) -> list[int]:
        """The rows in which a cell holds what may be further rows: line ends and delimiters."""
        rows: set[int] = set()
        for column in filter(records.has_line_ends, cells.table.columns):
            text = column.cast(pa.binary())
            doubtful = pc.match_substring_regex(text, r"[\r\n]")
            if len(self.header.names) > 1:
                doubtful = pc.and_(doubtful, pc.match_substring(text, self.header.delimiter))
            rows.update(pc.indices_nonzero(doubtful).to_pylist())
        return sorted(rows)

    def _check_quotes(self) -> None:
        """Refuse a stray quote, which makes one cell of all the rows up to the next quote.

        A cell that was meant to hold lines stands in the file just as a program would write it.
        """
        delimiter, width = self.header.delimiter, len(self.header.names)
        lines = enumerate(self._text.lines(), 1)
        for cells in self._stream():
            for position in self._rows_in_doubt(cells):
                start = int(cells.lines[position])
                tall = [re.sub(r"\r\n?", "\n", cell) for cell in cells.row(position)]
                tall = [cell for cell in tall if "\n" in cell]
                height = 1 + sum(cell.count("\n") for cell in tall)
                own: Iterator[str] = islice(
                    (line for number, line in lines if number >= start), height
                )
                if delimiter == " ":
                    own = (collapse_spaces(line.encode()).decode() for line in own)
                record = "".join(line + "\n" for line in own)
                for cell in tall:
                    quoted = '"' + cell.replace('"', '""') + '"'
                    after = record.partition(quoted)[2]
                    ditto = cell[0] in ("\n", delimiter) and cell.count(delimiter) >= width - 1 > 0
                    if ditto or not after.startswith(("\n", delimiter)):
                        raise self._quote_error(start)
        self._quotes_checked = True

    def _quote_error(self, line: int) -> DataError:
        return self._text.error(
            line,
            f"a quote opens a cell and runs on over the rows below; remove "
            f"it, or close it (a row may take up to {self._block_bytes >> 20} MB)",
        )

    def _without_filler(self, cells: Cells) -> Cells:
        """Without rows of empty cells, or the header again, as in files that were joined.

        In a table of one column, an empty line is how a spreadsheet saves a missing value.
        """
        blank = np.full(len(cells.lines), len(self.header.names) > 1)
        repeated = np.ones(len(cells.lines), bool)
        for position, column in zip(cells.table.schema.names, cells.table.columns, strict=True):
            if column.type == pa.float64():
                blank &= column.is_null().to_numpy(zero_copy_only=False)
                repeated[:] = False
            else:
                text = pc.ascii_trim(column, _BLANK).fill_null("NA")
                blank &= pc.equal(text, "").to_numpy(zero_copy_only=False)
                title = self.header.written[int(position)].strip(_BLANK)
                is_title = pc.or_(pc.equal(text, title), pc.equal(text, "\ufeff" + title))
                repeated &= is_title.to_numpy(zero_copy_only=False)
            if not (blank.any() or repeated.any()):
                return cells
        return cells.where(~(blank | repeated))

    def _without_footer(self, cells: Cells) -> Cells:
        if len(self.header.names) == 1:  # its empty lines are rows, but not those at the end
            written = pc.ascii_trim(cells.table.column(0), _BLANK).fill_null("NA")
            filled = pc.not_equal(written, "").to_numpy(zero_copy_only=False)
            cells = cells.where(cells.lines <= cells.lines[filled].max(initial=0))
        if not self._file.skip_footer:
            return cells
        footer = _all_lines(cells)[-self._file.skip_footer :]
        start = footer[0] if len(footer) else 0
        misfits = [misfit for misfit in cells.misfits if misfit[0] < start]
        return replace(cells.where(cells.lines < start), misfits=misfits)

    def _check_widths(self, cells: Cells) -> None:
        if not cells.misfits:
            return
        line, text = cells.misfits[0]
        width, delimiter = len(self.header.names), self.header.delimiter
        found = split_records(text.splitlines(), delimiter)
        if not found or ("\n" in text and text.count(delimiter) >= 2 * (width - 1)):
            raise self._quote_error(line)
        if len(found[0]) > width:
            remedy = "put quotes round any cell that holds the delimiter"
        else:
            remedy = "give the row a delimiter for each empty cell"
        header = f"the header on line {self.header.end}" if self.header.text else "`names`"
        footer = self._footer_remedy(cells, line) if cells.last and len(found[0]) < width else ""
        raise self._text.error(
            line,
            f"the row has {len(found[0])} cells, but {header} has {width}, "
            f"split at {delimiter!r}; {remedy}, or correct the header with the options delimiter "
            f"and skip_rows (--delimiter, --skip-rows){footer}",
        )

    def column(self, cells: Cells, name: str) -> pa.Array:
        return cells.table.column(str(self.header.positions[name]))

    def convert(self, cells: Cells, kinds: Mapping[str, Kind]) -> Batch:
        columns = {}
        for name, kind in kinds.items():
            with self.naming_place(cells, name):
                columns[name] = kind.convert(name, self.column(cells, name), self.style)
        return Batch(columns, len(cells.lines))

    def check_totals(self, cells: Cells, batch: Batch, sums: Sums) -> None:
        with self.checking_encoding():
            found = sums.find_totals(cells, batch, self.style)
        if found:
            line, evidence = found
            raise self._text.error(
                line,
                f"this looks like a row of totals, since {evidence}; leave it "
                f"out with {self._footer_from(cells, line)}, or give 0 there if it is an "
                "observation",
            )

    @contextmanager
    def checking_encoding(self) -> Iterator[None]:
        """Where bytes turn out not to be text, read the file again to name their line."""
        try:
            yield
        except (UnicodeError, pa.ArrowInvalid):
            for _ in self._text.lines():
                pass
            raise

    @contextmanager
    def naming_place(self, cells: Cells, name: str) -> Iterator[None]:
        """Turn the failure to convert one of these cells into an error that names its line."""
        try:
            with self.checking_encoding():
                yield
        except CellError as error:
            raise self._cell_error(cells, name, error) from None

    def _cell_error(self, cells: Cells, name: str, error: CellError) -> DataError:
        line, row = int(cells.lines[error.row]), cells.row(error.row)
        at_top = error.row == 0 and line <= self._skip + 3
        if at_top and not any(re.match(r"\W*\d", cell) for cell in row):
            skip = option("skip_after_header", line - self.header.end)
            return self._text.error(
                line,
                f"this row holds no numbers, and looks like a row of units; "
                f"pass over it with {skip}. In column {name}, {error.complaint}",
            )
        footer = self._footer_remedy(cells, line) if cells.last and _is_note(row) else ""
        return self._text.error(line, error.complaint + footer, name)

    def _footer_from(self, cells: Cells, line: int) -> str:
        """The option that would leave out this line of the last block and all below it."""
        below = int(np.count_nonzero(_all_lines(cells) >= line))
        return option("skip_footer", below + (self._file.skip_footer or 0))

    def _footer_remedy(self, cells: Cells, line: int) -> str:
        """Offered for a line below which no row looks like an observation."""
        rows = map(cells.row, np.flatnonzero(cells.lines > line).tolist())
        if not all(map(_is_note, rows)):
            return ""
        return f"; if it is a note or totals below the table, use {self._footer_from(cells, line)}"


def _has_plain_numbers(text: str) -> bool:
    """Whether a glance at cells between commas rules out decimal commas and grouped digits."""
    if _SPACED_DIGITS.search(text):
        return False
    if not _QUOTED_DIGIT.search(text):
        return True
    # Labels such as "g1" and R's row names end in a digit too.
    within_quotes = "".join(text.split('"')[1::2])
    return "," not in within_quotes and not _TWO_POINTS.search(text)


def _may_be_rounded(column: pa.Array) -> bool:
    return column.type == pa.float64() and exact.has_long(column.to_numpy(zero_copy_only=False))


def _all_lines(cells: Cells) -> NDArray[np.int64]:
    """The first line of every row, whether or not it fits the header."""
    misfits = np.array([line for line, _ in cells.misfits], np.int64)
    return np.sort(np.append(cells.lines, misfits))


def _is_note(row: Sequence[str]) -> bool:
    return 2 * filled_cells(row) <= len(row) or any(map(is_label, row))
