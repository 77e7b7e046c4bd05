"""Numbers as people write them: decimal commas, grouped digits, a unit beside them."""

import re
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from hatmatrix.sources.csv.options import CsvFile, option

_GROUP_MARKS = {",": ",", ".": r"\.", " ": " ", "'": "['\u2019]"}
_EXPONENT = r"([eE][-+]?\d+)?"
_CURRENCY = "[A-Z]{0,2}[$€£¥₹₩₽]|%"
# Either a fraction of three digits, or a thousand.
_AMBIGUOUS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"

# A number in one style or another, for both Python's and Arrow's regular expressions.
_DIGITS = "(\\d+|\\d{1,3}([.,'\u2019 ]\\d{2,3})*[.,'\u2019 ]\\d{3})"
NUMBER = rf"[-+−]?({_DIGITS}([.,]\d*)?|[.,]\d+){_EXPONENT}"
WITH_SYMBOL = rf"-?({_CURRENCY}) ?{NUMBER}|{NUMBER} ?({_CURRENCY})|\({NUMBER}\)"
WITH_WORD = rf"{NUMBER} ?[\pL°][\pL°/23.]*|[A-Z]{{3}} {NUMBER}|[<>≤≥~] ?{NUMBER}"
_NUMERIC = re.compile(f"{NUMBER}|{WITH_SYMBOL}")


def matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def count(cells: pa.Array, pattern: str) -> int:
    # Compiling a pattern takes as long as matching thousands of cells.
    return int(matches(cells, pattern).true_count) if len(cells) else 0


def looks_like_number(text: str) -> bool:
    """Whether this is a number in one style or another, perhaps with a currency or a % sign."""
    return _NUMERIC.fullmatch(text.strip()) is not None


def plain_characters(cells: pa.Array) -> pa.Array:
    """Full-width digits, typographic spaces and the minus sign as their ASCII kin."""
    if pc.string_is_ascii(cells).false_count == 0:
        return cells
    return pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "−", "-")


def _grouped(thousands: str) -> str:
    mark = _GROUP_MARKS[thousands]  # groups of two are India's
    return rf"[-+]?[1-9]\d{{0,2}}(({mark}\d{{3}})*|({mark}\d\d)+){mark}\d{{3}}"


@dataclass(frozen=True)
class NumberStyle:
    """How one file writes numbers. Without a `decimal`, only whole numbers are understood."""

    decimal: str | None
    thousands: str | None
    units: tuple[str, ...]

    def parse(self, cells: pa.Array) -> pa.Array:
        """Trimmed cells as float64, with null for those that are no number in this style."""
        values = self.parse_bare(cells)
        return self._plain(cells).cast(pa.float64()) if values is None else values

    def parse_bare(self, cells: pa.Array) -> "pa.Array | None":
        """The same, quickly, or None unless each cell is digits with at most a decimal mark."""
        valid, offsets, text = cells.buffers()
        if self.decimal != "." and text is not None:
            # Arrow reads only a point, so a point of the file's becomes a comma, which fails.
            swap = bytes.maketrans(b".,", b",." if self.decimal else b",,")
            buffers = [valid, offsets, pa.py_buffer(text.to_pybytes().translate(swap))]
            cells = pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)
        try:
            cells[:4].cast(pa.float64())  # a cast takes long over each cell that fails
            return cells.cast(pa.float64())
        except (pa.ArrowInvalid, UnicodeError):
            return None

    def digits(self, cells: pa.Array) -> pa.Array:
        """Cells that `parse` understood, as bare numbers in text, with a decimal point."""
        plain = self.decimal == "." and not self.thousands and not self.units
        return cells if plain and not pc.string_is_ascii(cells).false_count else self._plain(cells)

    def _plain(self, cells: pa.Array) -> pa.Array:
        cells = self.without_units(plain_characters(cells))
        mark = re.escape(self.decimal or "")
        pattern = rf"[-+]?(\d+{mark}?\d*|{mark}\d+){_EXPONENT}" if mark else r"[-+]?\d+"
        if self.thousands:
            pattern += f"|{_grouped(self.thousands)}" + (rf"({mark}\d*)?" if mark else "")
        cells = pc.if_else(matches(cells, pattern + "|(?i:[-+]?inf(inity)?)"), cells, None)
        if self.thousands:
            cells = pc.replace_substring_regex(cells, _GROUP_MARKS[self.thousands], "")
        return pc.replace_substring(cells, ",", ".")

    def without_units(self, cells: pa.Array) -> pa.Array:
        if not self.units:
            return cells
        units = plain_characters(pa.array(sorted(self.units, key=len, reverse=True))).to_pylist()
        unit = "|".join(rf"\Q{text}\E" for text in units)
        return pc.replace_substring_regex(cells, rf"^([-+]?)(?:{unit}) *| *(?:{unit})$", r"\1")

    def explain(self, cell: str) -> str | None:
        """Why a cell that has the look of a number was not taken for one, and the remedy."""
        cells = self.without_units(plain_characters(pa.array([cell])))
        text = cells[0].as_py()
        if count(cells, _AMBIGUOUS):
            mark = text[-4]
            return (
                f"could be {text.replace(mark, '')} or a number with three decimals; "
                f"say which with {option('thousands', mark)}, or else {option('decimal', mark)}"
            )
        for decimal in dict.fromkeys([self.decimal or ".", ".", ","]):
            for thousands in (None, *(mark for mark in _GROUP_MARKS if mark != decimal)):
                if not NumberStyle(decimal, thousands, ()).parse(cells).null_count:
                    name, mark = ("thousands", thousands) if thousands else ("decimal", decimal)
                    return (
                        "is written unlike the numbers expected; if all of them are written so, "
                        f"use {option(name, mark)}"
                    )
        unit = re.fullmatch(
            r"-?([^\d\s.,+-]+) ?[-+]?[\d.,]+|[-+]?[\d.,' ]*\d ?([^\d\s.,]\S*)", text
        )
        if unit and count(cells, f"{WITH_SYMBOL}|{WITH_WORD}") and text[0] not in "<>≤≥~":
            return (
                f"is a number with a unit; take it off with {option('units', unit[1] or unit[2])}"
            )
        return None


def infer_style(cells: pa.Array, delimiter: str, file: CsvFile) -> NumberStyle:
    """The style that the options and a sample of cells establish; it never guesses."""
    style = NumberStyle(file.decimal, file.thousands, file.units)
    cells = style.without_units(plain_characters(pc.utf8_trim_whitespace(cells)))
    # Words, whole numbers and the like of 1,234 tell nothing.
    telling = matches(cells, "[-+]?\\d*[.,' \u2019]\\d.*")
    cells = cells.filter(pc.and_not(telling, matches(cells, _AMBIGUOUS)))
    # Most of the rest are plain fractions, which none of the patterns below need see.
    with_point = matches(cells, rf"[-+]?\d*\.\d+{_EXPONENT}")
    cells = cells.filter(pc.invert(with_point))

    def count_grouped(decimal: str, thousands: str) -> int:
        return count(cells, rf"{_grouped(thousands)}({re.escape(decimal)}\d+)?")

    if style.decimal is None:
        points = with_point.true_count + count_grouped(".", ",")
        commas = count(cells, rf"[-+]?\d*,\d+{_EXPONENT}") + count_grouped(",", ".")
        points += count(cells, rf"({_grouped(' ')}|{_grouped(chr(39))})\.\d+")
        commas += count(cells, rf"({_grouped(' ')}|{_grouped(chr(39))}),\d+")
        if commas > points:
            style = replace(style, decimal=",")
        elif points or delimiter != ";":  # semicolons are the sign of a decimal-comma country
            style = replace(style, decimal=".")
    if style.thousands is None:
        marks = (mark for mark in _GROUP_MARKS if mark != style.decimal)
        seen = [mark for mark in marks if count_grouped(style.decimal or ".", mark)]
        if len(seen) == 1:
            style = replace(style, thousands=seen[0])
    return style
