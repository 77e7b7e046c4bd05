"""Numbers that serve as labels, where the way they are written can tell two apart."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hatmatrix.sources import exact
from hatmatrix.sources.csv.kinds import MISSING_NUMBER, Kind, Levels, Numbers, present
from hatmatrix.sources.csv.numbers import NumberStyle
from hatmatrix.sources.protocol import Column


@dataclass(frozen=True)
class Codes:
    """Their `exact` has them as written, unless they are short and plain whole numbers."""

    numbers: Numbers

    def convert(self, name: str, cells: pa.Array, style: NumberStyle) -> Column:
        if self.numbers.missing == MISSING_NUMBER and _are_plain(cells):
            return Column(cells.cast(pa.float64()).to_numpy())
        values = self.numbers.convert(name, cells, style).values
        digits = style.digits(present(cells, self.numbers.missing))
        return Column(values, exact=pc.if_else(np.isnan(values), None, digits))


def _are_plain(cells: pa.Array) -> bool:
    if not len(cells) or pc.ascii_is_decimal(cells).false_count:
        return False
    lengths = pc.binary_length(cells)
    padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(lengths, 1))
    return bool(pc.max(lengths).as_py() <= exact.SHORT_DIGITS and not padded.true_count)


class Spellings:
    """The ways in which a column of codes is written, gathered over one pass."""

    def __init__(self, kind: Codes) -> None:
        self._kind = kind
        self._plain: list[pa.Array] = []
        self._written: list[pa.Array] = []
        self._long = False

    def add(self, column: Column) -> None:
        if column.exact is None:
            self._plain.append(pa.array(column.values).unique())
        else:
            self._written.append(column.exact.unique().drop_null())

    def end_file(self) -> bool:
        """Whether this file wrote a number in two ways. A mere .0 makes no other code."""
        plain, written, self._plain, self._written = self._plain, self._written, [], []
        if not written:
            return False
        written += [some.cast(pa.int64()).cast(pa.string()) for some in plain]
        codes = pc.replace_substring_regex(pa.concat_arrays(written), r"\.0$|^\+", "").unique()
        self._long |= (pc.max(pc.binary_length(codes)).as_py() or 0) > exact.SHORT_DIGITS
        return len(set(exact.coded(codes)[1])) < len(codes)

    def as_text(self) -> Kind:
        return Levels(self._kind.numbers.missing, None)

    def as_numbers(self) -> Kind:
        """The quickest kind that keeps these codes apart, once every file has passed."""
        return self._kind if self._long else self._kind.numbers
