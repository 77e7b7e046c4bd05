"""A report as plain text, at most 100 columns wide."""

import textwrap
from itertools import zip_longest

from hatmatrix.printing import printable
from hatmatrix.report.cells import CellColumn, CellTable, cell
from hatmatrix.report.parts import Facts, Report, Section

WIDTH = 100
SPACE = "  "
INDEX_WIDTH = 44
LEAST_TEXT_WIDTH = 24


def as_text(report: Report) -> str:
    return "\n\n".join(filter(None, map(_section, [report.title, *report.parts])))


def _section(section: Section) -> str:
    if isinstance(section, str):
        return "\n".join(_wrap(printable(section), WIDTH))
    if isinstance(section, Facts):
        return _facts(section)
    return _table(CellTable.of(section))


def _wrap(text: str, width: int) -> list[str]:
    return [text] if len(text) <= width else textwrap.wrap(text, width, break_on_hyphens=False)


def _facts(facts: Facts) -> str:
    lines: list[str] = []
    for label, value in facts.values.items():
        fact = f"{printable(label)} {cell(value, label)}"
        if lines and len(lines[-1]) + 3 + len(fact) <= WIDTH:
            lines[-1] += f"   {fact}"
        else:
            lines += _wrap(fact, WIDTH)
    return "\n".join(lines)


def _width(column: CellColumn) -> int:
    return max(map(len, [column.heading, *column.cells]))


def _table(table: CellTable) -> str:
    """Long text wraps in its cell; columns that still do not fit continue in a panel below."""
    index = [(c, min(_width(c), INDEX_WIDTH // len(table.index))) for c in table.index]
    room = WIDTH + len(SPACE) - sum(width + len(SPACE) for _, width in index)
    least = [min(_width(c), LEAST_TEXT_WIDTH) for c in table.columns]
    spare = room - sum(width + len(SPACE) for width in least)
    panels: list[list[tuple[CellColumn, int]]] = [[]]
    left = room
    for column, width in zip(table.columns, least, strict=True):
        if width + len(SPACE) > left:
            panels.append([])
            left = room
        extra = min(_width(column) - width, spare if spare >= 0 else left - width - len(SPACE))
        spare -= extra
        left -= width + extra + len(SPACE)
        panels[-1].append((column, width + extra))
    text = "\n\n".join(_panel(index + panel) for panel in panels)
    return f"{text}\n{table.caption}".rstrip()


def _panel(columns: list[tuple[CellColumn, int]]) -> str:
    lines = []
    for row in zip(*([column.heading, *column.cells] for column, _ in columns), strict=True):
        wrapped = [_wrap(text, width) for text, (_, width) in zip(row, columns, strict=True)]
        for pieces in zip_longest(*wrapped, fillvalue=""):
            padded = (
                piece.rjust(width) if column.numeric else piece.ljust(width)
                for piece, (column, width) in zip(pieces, columns, strict=True)
            )
            lines.append(SPACE.join(padded).rstrip())
    return "\n".join(lines)
