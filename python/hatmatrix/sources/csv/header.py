"""Finding the header and the delimiter of a text file, from the names that the model uses."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from hatmatrix.errors import DataError
from hatmatrix.sources.csv.blocks import records
from hatmatrix.sources.csv.options import CsvFile, option

DELIMITERS = (",", ";", "\t", "|", " ")
LINES_SEARCHED = 1000
LINES_TRIED = 12
ROWS_COMPARED = 10


@dataclass(frozen=True)
class Header:
    delimiter: str
    names: tuple[str, ...]  # one for each cell of a row; empty where the column is not data
    end: int  # the number of lines up to its last


def tidy(cell: str) -> str:
    """A name or a level without the padding, quotes and accent encoding that cannot be seen."""
    cell = cell.strip().strip("\0\ufeff\u200b")
    if len(cell) > 1 and cell[0] == cell[-1] == '"':  # quoted, but after a space
        cell = cell[1:-1].strip()
    return unicodedata.normalize("NFC", cell)


def find_header(
    place: str, lines: Sequence[str], mentioned: Sequence[str], file: CsvFile
) -> Header:
    """The line and the delimiter that split out the most of the model's names.

    A title can hold those names too, but it does not fill a row as the lines below it do.
    """
    wanted = {tidy(name).casefold() for name in mentioned}
    if file.skip_rows is None:
        starts = _likely_lines(lines, wanted)
    else:
        starts = [n for n in range(file.skip_rows, len(lines)) if lines[n].strip()][:1]
    delimiters = DELIMITERS if file.delimiter is None else (file.delimiter,)
    trials = [
        (start, delimiter)
        for start in starts
        for delimiter in delimiters
        if delimiter == delimiters[0] or delimiter in lines[start]
    ]
    if not trials:
        below = f" below line {file.skip_rows}" if file.skip_rows else ""
        raise DataError(f"{place} is empty{below}")
    start, delimiter = max(trials, key=lambda trial: _merit(lines, trial[0], trial[1], wanted))
    end, cells, rows = _split(lines, start, delimiter)
    if not cells:
        raise DataError(
            f"{place}, line {start + 1}: the header cannot be split into names; "
            f"if it is further down, say so with {option('skip_rows', start + 1)}"
        )
    return Header(delimiter, _spell_as(mentioned, _name_columns(cells, rows)), end)


def _likely_lines(lines: Sequence[str], wanted: set[str]) -> list[int]:
    """The first lines that hold a wanted name, and the very first in case the name is mistyped."""
    written = [n for n, line in enumerate(lines[:LINES_SEARCHED]) if line.strip()]
    spaced = str.maketrans(dict.fromkeys(',;\t|"', " "))
    padded = [f" {name.translate(spaced)} " for name in wanted]

    def holds_name(line: str) -> bool:
        text = f" {tidy(line.translate(spaced)).casefold()} "
        return any(name in text for name in padded)

    holding = islice((n for n in written if holds_name(lines[n])), LINES_TRIED)
    return sorted({*holding, *written[:LINES_TRIED]})


def _split(
    lines: Sequence[str], start: int, delimiter: str
) -> tuple[int, list[str], list[list[str]]]:
    """Where a would-be header ends, its cells, and the first rows below it."""
    found = records(lines, delimiter, start)
    end, cells = next(found, (start, []))
    rows = list(islice((row for _, row in found if any(map(str.strip, row))), ROWS_COMPARED))
    return end, [" ".join(tidy(cell).split("\n")) for cell in cells], rows


def _merit(lines: Sequence[str], start: int, delimiter: str, wanted: set[str]) -> tuple[int, ...]:
    _, cells, rows = _split(lines, start, delimiter)
    hits = len(wanted.intersection(cell.casefold() for cell in cells))
    filled = sum(map(bool, cells))
    below = Counter(sum(bool(cell.strip()) for cell in row) for row in rows)
    usual = below.most_common(1)[0][0] if rows else filled
    fills_row = min(filled, usual) > 1 and filled >= usual - 1
    return fills_row and hits > 0, hits, fills_row, delimiter != " ", -start, filled


def _name_columns(cells: list[str], rows: list[list[str]]) -> list[str]:
    """Allow for unnamed columns, and for delimiters that trail on the header or the rows alone."""
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(cells)
    used = {position for row in rows for position, cell in enumerate(row) if cell.strip()}
    if width < len(cells) and not any(cells[width:]):
        cells = cells[:width]
    elif width > len(cells) > max(used, default=0):
        cells = cells + [""] * (width - len(cells))
    # An unnamed first column is the row names, as R and pandas write them.
    return [
        cell or (f"column_{position + 1}" if position and position in used else "")
        for position, cell in enumerate(cells)
    ]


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
