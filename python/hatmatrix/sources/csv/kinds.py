"""What a column of text holds, and its conversion: to numbers, dates, truth values or levels."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hatmatrix.sources import exact
from hatmatrix.sources.columns import LOGICAL, to_column
from hatmatrix.sources.csv import dates, numbers
from hatmatrix.sources.csv.header import tidy
from hatmatrix.sources.csv.numbers import NumberStyle
from hatmatrix.sources.csv.options import CsvFile, option
from hatmatrix.sources.protocol import Column

MISSING = (
    *("", "NA", "na", "N/A", "n/a", "N/a", "N.A.", "n.a.", "#N/A", "#NA", "<NA>"),
    *("NaN", "nan", "NAN", "-nan", "NaT", "NULL", "null", "\\N", ".", "?"),
)
# Among words these are answers in their own right.
MISSING_NUMBER = (*MISSING, "None", "none", "Null", "Na", "missing", "Missing")
# Beside these NA is North America, and among other pairs of capitals it may be Namibia.
REGIONS = ("EU", "EMEA", "APAC", "LATAM")
# Cells such as "10 mg" are the levels of a treatment while they are few and repeated.
MOST_DOSES = 12
# Such as 007, 1.10 and 2E3. A mere .0 is how pandas writes whole numbers beside a missing one.
_PADDED_CODE = r"[-+]?0\d.*|.*\.\d+0|.*[eE]\d+"


class CellError(Exception):
    """A cell cannot be converted. Whoever knows the file and the line words the message."""

    def __init__(self, row: int, complaint: str) -> None:
        self.row, self.complaint = row, complaint


def as_written(cells: pa.Array) -> pa.Array:
    """The cells as they stand in the file. The reader leaves it to this to check their UTF-8."""
    cells.validate(full=True)
    return cells.fill_null("NA")


def present(cells: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    """The cells without padding, and null where they spell a missing value."""
    cells = pc.utf8_trim(pc.utf8_trim_whitespace(as_written(cells)), '"')
    return pc.if_else(pc.is_in(cells, pa.array(missing, pa.string())), None, cells)


def _first_failure(cells: pa.Array, failed: pa.Array) -> tuple[int, str]:
    row = pc.index(pc.and_(cells.is_valid(), failed), True).as_py()
    return row, cells[row].as_py()


def _quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 40 else cell[:37] + "...")


def _as_factor(name: str) -> str:
    return f"if the column is a factor, use {option('factors', name)}"


def _stray(name: str, cell: str, expected: str) -> str:
    return (
        f"{_quoted(cell)} is not {expected}; if it stands for a missing value, use "
        f"{option('missing_values', cell[:40])}; {_as_factor(name)}"
    )


@dataclass(frozen=True)
class Numbers:
    missing: tuple[str, ...]

    def convert(self, name: str, cells: pa.Array, style: NumberStyle) -> Column:
        if cells.type == pa.float64():
            return self._without_codes(cells, style)
        if not pc.binary_length(cells).to_numpy(zero_copy_only=False).all():
            cells = pc.if_else(pc.equal(cells, ""), None, cells)
        values = style.parse_bare(cells)
        if values is None:
            cells = present(cells, self.missing)
            values = style.parse(cells)
        if values.null_count > cells.null_count:
            row, cell = _first_failure(cells, values.is_null())
            if reason := style.explain(cell):
                raise CellError(row, f"{_quoted(cell)} {reason}; {_as_factor(name)}")
            raise CellError(row, _stray(name, cell, "a number"))
        column = self._without_codes(values, style)
        if not exact.has_long(column.values):
            return column
        digits = pc.if_else(np.isnan(column.values), None, style.digits(cells))
        return exact.from_digits(column.values, digits)

    def _without_codes(self, values: pa.Array, style: NumberStyle) -> Column:
        """The numbers, where a code like -999 is missing even if it is written -999.0."""
        column = values.to_numpy(zero_copy_only=False)
        if own := self.missing[len(MISSING_NUMBER) :]:
            codes = style.parse(pa.array(own)).drop_null().to_numpy()
            column = np.where(np.isin(column, codes), np.nan, column)
        return Column(column)


class NotPlainError(Exception):
    """A column of `Codes` must be read as text after all."""

    def __init__(self, name: str) -> None:
        self.name = name


@dataclass(frozen=True)
class Codes:
    """Numbers that serve as labels. They stay numbers while no two could be written for one."""

    numbers: Numbers

    def convert(self, name: str, cells: pa.Array, style: NumberStyle) -> Column:
        try:
            column = self.numbers.convert(name, cells, style)
        except CellError:
            raise NotPlainError(name) from None
        written = cells.filter(~np.isnan(column.values)).unique()
        digits = style.digits(present(written, ()))
        if numbers.count(digits, _PADDED_CODE):
            raise NotPlainError(name)
        long = pc.greater(pc.binary_length(digits), exact.SHORT_DIGITS).true_count
        if long and column.exact is None and column.values.dtype.kind == "f":
            digits = style.digits(present(cells, self.numbers.missing))
            return Column(column.values, exact=pc.if_else(np.isnan(column.values), None, digits))
        return column


@dataclass(frozen=True)
class Dates:
    missing: tuple[str, ...]
    date_format: str

    def convert(self, name: str, cells: pa.Array, style: NumberStyle) -> Column:
        cells = present(cells, self.missing)
        encoded = cells.dictionary_encode(null_encoding="encode")
        times = dates.parse_dates(encoded.dictionary, self.date_format)[encoded.indices.to_numpy()]
        if np.isnat(times).sum() > cells.null_count:
            row, cell = _first_failure(cells, pa.array(np.isnat(times)))
            expected = f"a date in the format {self.date_format} (see date_format, --date-format)"
            raise CellError(row, _stray(name, cell, expected))
        return to_column(name, times)


@dataclass(frozen=True)
class Truths:
    missing: tuple[str, ...]

    def convert(self, name: str, cells: pa.Array, style: NumberStyle) -> Column:
        cells = present(cells, self.missing)
        codes = pc.index_in(pc.ascii_lower(cells), pa.array(["false", "true"]))
        if codes.null_count > cells.null_count:
            row, cell = _first_failure(cells, codes.is_null())
            raise CellError(row, _stray(name, cell, "true or false"))
        return Column(codes.fill_null(-1).to_numpy(), LOGICAL)


@dataclass(frozen=True)
class Levels:
    """Labels. `sampled` are those that made this a factor, or None if the user said that it is."""

    missing: tuple[str, ...]
    sampled: frozenset[str] | None
    order: tuple[str, ...] = ()  # all the labels, where they are not to be sorted as text

    def convert(self, name: str, cells: pa.Array, style: NumberStyle) -> Column:
        encoded = cells.fill_null("NA").dictionary_encode()
        written = [tidy(label) for label in encoded.dictionary.to_pylist()]
        if known := set(self.order):  # among codes, 7.0 is 7
            written = [label if label in known else label.removesuffix(".0") for label in written]
        distinct = dict.fromkeys([*self.order, *written])
        missing = set(self.missing)
        labels = [label for label in distinct if label not in missing]
        positions: dict[Hashable, int] = {label: code for code, label in enumerate(labels)}
        recoded = np.array([positions.get(label, -1) for label in written], np.int32)
        codes = recoded[encoded.indices.to_numpy()]
        if self.sampled is not None and not self.sampled.issuperset(labels):
            self._check_still_words(name, labels, codes)
        return Column(codes, tuple(labels), declared=bool(self.order))

    def _check_still_words(self, name: str, labels: list[str], codes: np.ndarray) -> None:
        """Catch a numeric column whose first rows were all a word such as "pending"."""
        assert self.sampled is not None
        known = pa.array([*self.sampled.union(labels)])
        if 2 * numbers.count(known, numbers.NUMBER) > len(known):
            code = next(n for n, label in enumerate(labels) if label not in self.sampled)
            word = min(self.sampled)
            raise CellError(
                int(np.argmax(codes == code)),
                f"the column turns from words to numbers here, so {_stray(name, word, 'a number')}",
            )


Kind: TypeAlias = Numbers | Codes | Dates | Truths | Levels


def classify(name: str, cells: pa.Array, style: NumberStyle, file: CsvFile) -> Kind | None:
    """What a sample of a column holds, or None if it is all missing.

    A column that is mostly numbers or dates is taken for such, so that its other cells are errors
    and it never becomes a factor unnoticed.
    """
    if name in file.factors:
        return as_labels(cells, file)
    missing = (*MISSING_NUMBER, *file.missing_values)
    cells = present(cells, missing)
    values = cells.drop_null()
    if not len(values):
        return None
    if file.date_format and _mostly(~np.isnat(dates.parse_dates(values, file.date_format))):
        return Dates(missing, file.date_format)
    if not style.parse(values).null_count:
        return Numbers(missing)
    if numbers.count(values, "(?i:true|false)") == len(values):
        return Truths(missing)
    dated = numbers.matches(values, dates.DATE)
    if _mostly(dated.to_numpy(zero_copy_only=False)):
        return Dates(missing, _date_format(name, cells, values.filter(dated), file))
    if _look_numeric(style.without_units(numbers.plain_characters(values))):
        return Numbers(missing)
    sampled = frozenset(map(tidy, values.unique().to_pylist()))
    return Levels((*MISSING, *file.missing_values), sampled)


def as_labels(cells: pa.Array, file: CsvFile) -> Levels | None:
    """The kind of a column that is known to hold labels, or None if the sample is all missing."""
    values = present(cells, (*MISSING_NUMBER, *file.missing_values)).drop_null().unique()
    if not len(values):
        return None
    all_numbers = numbers.count(values, numbers.NUMBER) == len(values)
    missing: tuple[str, ...] = MISSING_NUMBER if all_numbers else MISSING
    if numbers.count(values, "[A-Z]{2}") == len(values) or numbers.count(values, "|".join(REGIONS)):
        missing = tuple(cell for cell in missing if cell != "NA")
    return Levels((*missing, *file.missing_values), None)


def _mostly(truths: np.ndarray) -> bool:
    return bool(2 * truths.sum() > len(truths))


def _look_numeric(values: pa.Array) -> bool:
    distinct = values.unique()

    def count(cells: pa.Array) -> int:
        return numbers.count(cells, f"{numbers.NUMBER}|{numbers.WITH_SYMBOL}")

    if 2 * count(values) >= len(values) or 2 * count(distinct) > len(distinct):
        return True
    varied = len(distinct) > min(MOST_DOSES, len(values) / 2)
    measures = count(distinct) + numbers.count(distinct, numbers.WITH_WORD)
    return varied and 2 * measures > len(distinct)


def _date_format(name: str, cells: pa.Array, dated: pa.Array, file: CsvFile) -> str:
    formats = dates.fitting_formats(dated.unique())
    if formats == [dates.ISO] or (len(formats) == 1 and file.date_format is None):
        return formats[0]
    if file.date_format is not None:
        return file.date_format
    cell = dated[0].as_py()
    if formats:
        either = f"{option('date_format', formats[0])}, or else {formats[1]!r}"
        remedy = f"could have the day or the month first; say which with {either}"
    else:
        remedy = f"looks like a date; give its format, as in {option('date_format', '%d/%m/%y')}"
    raise CellError(pc.index(cells, cell).as_py(), f"{_quoted(cell)} {remedy}; {_as_factor(name)}")
