"""Finding the header and the delimiter of a text file, from the names that the model uses."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from hatmatrix.errors import DataError
from hatmatrix.sources.csv.numbers import looks_like_number
from hatmatrix.sources.csv.options import CsvFile, option
from hatmatrix.sources.csv.records import split_records

DELIMITERS = (",", ";", "\t", "|", " ")
LINES_SEARCHED = 1000
LINES_TRIED = 12
ROWS_COMPARED = 10


@dataclass(frozen=True)
class Header:
    delimiter: str
    names: tuple[str, ...]  # one for each cell of a row; empty where the column is not data
    written: tuple[str, ...]  # the same as the file has them
    text: str  # its last line, or nothing if the names were given
    end: int  # the number of lines up to its last

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}


def tidy(cell: str) -> str:
    """A name or a level without the padding, quotes and accent encoding that cannot be seen."""
    cell = cell.strip().strip("\0\ufeff\u200b")
    if len(cell) > 1 and cell[0] == cell[-1] == '"':  # quoted, but after a space
        cell = cell[1:-1].strip()
    return unicodedata.normalize("NFC", cell.replace("\r\n", "\n").replace("\r", "\n"))


def find_header(
    place: str, lines: Sequence[str], mentioned: Sequence[str], file: CsvFile
) -> Header:
    """The line and the delimiter that split out the most of the model's names.

    A title can hold those names too, but it does not fill a row as the lines below it do.
    """
    wanted = {tidy(name).casefold() for name in mentioned}
    starts: Iterable[int]
    if file.skip_rows is None and not file.names:
        starts = _likely_lines(lines, wanted)
    else:
        starts = [n for n in range(file.skip_rows or 0, len(lines)) if lines[n].strip()][:1]
    delimiters = DELIMITERS if file.delimiter is None else (file.delimiter,)
    trials: list[_Trial] = []
    for start in starts:
        tried = (d for d in delimiters if d == delimiters[0] or d in lines[start])
        found = [_Trial.of(lines, start, delimiter) for delimiter in tried]
        trials += found
        if any(trial.merit(wanted)[:2] == (True, len(wanted)) for trial in found):
            break  # no later line can do better
    if not trials:
        below = f" below line {file.skip_rows}" if file.skip_rows else ""
        raise DataError(f"{place} is empty{below}")
    if file.names:
        return _given_header(trials, file.names)
    best = max(trials, key=lambda trial: trial.merit(wanted))
    if not best.cells:
        raise DataError(
            f"{place}, line {best.start + 1}: the header cannot be split into names; "
            f"if it is further down, say so with {option('skip_rows', best.start + 1)}"
        )
    if file.skip_rows is None and best.is_data(wanted):
        raise DataError(
            f"{place}, line {best.start + 1}: this is a row of numbers, and no header with the "
            f"model's names was found; if there is none, name the columns with csv_file(..., "
            f"names=[...]) or --names a,b,c; if this is it, use {option('skip_rows', best.start)}"
        )
    names = _name_columns(best, lines)
    written = [*best.written, *[""] * len(names)][: len(names)]
    end = best.start + 1 + sum(cell.count("\n") for cell in best.written)
    return Header(best.delimiter, _spell_as(mentioned, names), tuple(written), lines[end - 1], end)


@dataclass(frozen=True)
class _Trial:
    """A would-be header, and the first rows below it."""

    start: int
    delimiter: str
    written: list[str]
    cells: list[str]
    rows: list[list[str]]

    @classmethod
    def of(cls, lines: Sequence[str], start: int, delimiter: str) -> "_Trial":
        sample = lines[start : start + 2 * ROWS_COMPARED]
        written, *rows = split_records(sample, delimiter) or [[]]
        cells = [tidy(cell).replace("\n", " ") for cell in written]
        rows = [row for row in rows if any(map(str.strip, row))]
        return cls(start, delimiter, written, cells, rows[:ROWS_COMPARED])

    def hits(self, wanted: set[str]) -> int:
        return len(wanted.intersection(cell.casefold() for cell in self.cells))

    def merit(self, wanted: set[str]) -> tuple[int, ...]:
        hits, filled = self.hits(wanted), filled_cells(self.cells)
        usual = Counter(map(filled_cells, self.rows)).most_common(1)[0][0] if self.rows else filled
        fills_row = min(filled, usual) > 1 and filled >= usual - 1
        return fills_row and hits > 0, hits, fills_row, self.delimiter != " ", -self.start, filled

    def is_data(self, wanted: set[str]) -> bool:
        """Numbers can be names, as wavelengths are, but then the model names some column."""
        numeric, filled = sum(map(looks_like_number, self.cells)), filled_cells(self.cells)
        if numeric == filled > 0:
            return self.hits(wanted) < 2
        return bool(wanted) and not self.hits(wanted) and 2 * numeric > filled


def filled_cells(row: Sequence[str]) -> int:
    return len([cell for cell in row if cell.strip()])


def _given_header(trials: Sequence[_Trial], names: tuple[str, ...]) -> Header:
    """For a file without a header, the delimiter is the one that gives a cell for each name."""
    fitting = (t for t in trials if len(t.cells) >= len(names) and not any(t.cells[len(names) :]))
    best = next(fitting, None) or max(trials, key=lambda trial: len(trial.cells))
    if not any(best.cells[len(names) :]):  # delimiters may trail
        names += ("",) * (len(best.cells) - len(names))
    return Header(best.delimiter, names, names, "", best.start)


def _likely_lines(lines: Sequence[str], wanted: set[str]) -> Iterator[int]:
    """The first lines that hold a wanted name, and the very first in case the name is mistyped."""
    written = [n for n, line in enumerate(lines[:LINES_SEARCHED]) if line.strip()]
    spaced = str.maketrans(dict.fromkeys(',;\t|"', " "))
    padded = [f" {name.translate(spaced)} " for name in wanted]

    def holds_name(line: str) -> bool:
        text = f" {tidy(line.translate(spaced)).casefold()} "
        return any(name in text for name in padded)

    yield from written[:LINES_TRIED]
    yield from islice((n for n in written[LINES_TRIED:] if holds_name(lines[n])), LINES_TRIED)


def _name_columns(header: _Trial, lines: Sequence[str]) -> list[str]:
    """Allow for unnamed columns, and for delimiters that trail on the header or the rows alone."""
    cells, rows = header.cells, header.rows
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(cells)
    used = {position for row in rows for position, cell in enumerate(row) if cell.strip()}
    if width < len(cells) and not any(cells[width:]):
        cells = cells[:width]
    elif width > len(cells) > max(used, default=0):
        cells = cells + [""] * (width - len(cells))
    elif width == len(cells) + 1 and _starts_with_row_names(header, lines):
        cells = ["", *cells]
    # An unnamed first column is the row names, as R and pandas write them.
    return [
        cell or (f"column_{position + 1}" if position and position in used else "")
        for position, cell in enumerate(cells)
    ]


def _starts_with_row_names(header: _Trial, lines: Sequence[str]) -> bool:
    """Whether the first cells are what R's write.table puts there, under no name."""
    first = [row[0].strip() for row in header.rows]
    if len(set(first)) < len(first):
        return False
    if lines[header.start + 1].startswith('"') or not any(map(looks_like_number, first)):
        return True
    if header.delimiter == ",":  # a decimal comma also makes a cell too many
        return first == [str(number + 1) for number in range(len(first))]
    return all(cell.isdecimal() for cell in first)


def _spell_as(mentioned: Sequence[str], names: list[str]) -> tuple[str, ...]:
    """Take PRICE for the model's `price`, unless the file or the model has both."""
    exact = {tidy(name): name for name in mentioned}
    absent = {name.casefold(): exact[name] for name in exact.keys() - set(names)}
    alike = Counter(name.casefold() for name in {*names, *exact})
    return tuple(
        exact.get(name)
        or (absent.get(name.casefold(), name) if alike[name.casefold()] == 2 else name)
        for name in names
    )
