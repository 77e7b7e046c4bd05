"""Factors: their levels, found over all the blocks, and the columns that code them."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hatmatrix.arrays import Floats
from hatmatrix.data.formulas.surveys import Learner, Survey
from hatmatrix.data.limits import check_levels
from hatmatrix.data.sources.protocol import DATE_UNIT, Column
from hatmatrix.errors import DataError, FormulaError, listing, warn

_NUMBER = re.compile(r"\s*[-+−$€£]?(\d[\d,' ]*\.?\d*|[.,]\d+|\d[\d.]*,\d+)([eE][-+]?\d+)?\s*%?\s*")
# So few whole numbers, written as text and repeated, are labels such as those of blocks.
_FEW_LEVELS = 12


@dataclass(frozen=True)
class _Seen:
    labels: set[Hashable]
    # The declared order, so long as every block declares the same one.
    order: tuple[Hashable, ...] | None
    declared: bool
    rows: int


class Factor:
    """The levels of a factor and its contrasts. `Factor()` takes both from the data."""

    def __init__(self, *, limited: bool = True, deliberate: bool = False) -> None:
        self.name = ""
        self.levels: tuple[Hashable, ...] = ()
        self._limited, self._deliberate = limited, deliberate
        self._order: tuple[Hashable, ...] | None = None
        self._first: Hashable | None = None
        self._contrasts: Any = None
        self.spans_intercept = True

    @classmethod
    def stated(cls, contrasts: Any = None, *, levels: Sequence[Hashable] | None = None) -> Self:
        """C(g, contrasts, levels=...)."""
        factor = cls(deliberate=True)
        factor._order = None if levels is None else tuple(dict.fromkeys(levels))
        if contrasts is not None:
            from formulaic.transforms.contrasts import Contrasts, CustomContrasts

            contrasts = contrasts() if callable(contrasts) else contrasts
            known = isinstance(contrasts, Contrasts)
            factor._contrasts = contrasts if known else CustomContrasts(contrasts)
            factor.spans_intercept = not isinstance(factor._contrasts, CustomContrasts)
        return factor

    @classmethod
    def relevelled(cls, ref: Hashable) -> Self:
        """R's relevel(g, ref=...)."""
        factor = cls(deliberate=True)
        factor._first = ref
        return factor

    def learn(self, name: str) -> Learner[None]:
        """Fix the levels: those that occur, in their declared order or else sorted."""
        self.name = name
        seen: _Seen = yield Survey(self._see, self._merge)
        if self._order is not None and (stray := seen.labels.difference(self._order)):
            raise DataError(f"the levels given in {name} leave out {listing(sorted_labels(stray))}")
        order = self._order or seen.order
        levels = (
            [label for label in order if label in seen.labels]
            if order
            else sorted_labels(seen.labels)
        )
        if all(isinstance(level, int | float) and level % 1 == 0 for level in levels):
            levels = [int(level) if isinstance(level, float) else level for level in levels]
        if self._first is not None:
            if self._first not in levels:
                raise FormulaError(f"{name} has no level {self._first!r}; it has {listing(levels)}")
            levels.sort(key=lambda level: level != self._first)
        self.levels = tuple(levels)
        if self._limited:
            if not self._deliberate and not seen.declared:
                _check_not_numbers(name, levels, seen.rows)
            check_levels(name, len(levels), seen.rows)

    def _see(self, column: Column) -> _Seen:
        codes, labels = self._coded(column)
        used = np.zeros(len(labels), dtype=bool)
        used[codes] = True
        positions = np.flatnonzero(used)
        self._check_count(len(positions), labels)
        order = tuple(labels) if column.declared else None
        return _Seen({labels[i] for i in positions.tolist()}, order, column.declared, len(codes))

    def _merge(self, a: _Seen, b: _Seen) -> _Seen:
        a.labels.update(b.labels)
        self._check_count(len(a.labels), ())
        order = a.order if a.order == b.order else None
        return _Seen(a.labels, order, a.declared and b.declared, a.rows + b.rows)

    def _check_count(self, count: int, labels: Sequence[Hashable]) -> None:
        if self._limited:
            try:
                check_levels(self.name, count)
            except DataError:
                if not self._deliberate:
                    _check_not_numbers(self.name, labels[:1000], 0)
                raise

    @staticmethod
    def _coded(column: Column) -> tuple[NDArray[Any], Sequence[Hashable]]:
        """Codes and labels, for numbers too."""
        values = column.values
        if column.labels is not None:
            return values, column.labels
        if values.dtype.kind in "iu" and len(values):
            least, greatest = int(values.min()), int(values.max())
            if greatest - least < min(len(values), 2**15) and greatest < 2**62:
                return np.subtract(values, least, dtype=np.intp), range(least, greatest + 1)
        import pandas as pd

        codes, distinct = pd.factorize(values)
        if column.unit == DATE_UNIT:
            times = np.round(distinct * 86_400_000).astype("datetime64[ms]")
            return codes, np.datetime_as_string(times, unit="auto").tolist()
        if distinct.dtype == np.float32:
            distinct = distinct.astype(str).astype(np.float64)
        return codes, distinct.tolist()

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {level: position for position, level in enumerate(self.levels)}

    def codes(self, column: Column) -> NDArray[Any]:
        """The position in `levels` of each value, none of which is missing."""
        codes, labels = self._coded(column)
        if tuple(labels) == self.levels:
            return codes
        kind = np.min_scalar_type(-len(self.levels) - 1)
        places = np.array([self._positions.get(label, -1) for label in labels], dtype=kind)
        recoded: NDArray[Any] = places.take(codes)
        if len(recoded) and recoded.min() < 0:
            unseen = (repr(labels[code]) for code in np.unique(codes[recoded < 0]))
            raise DataError(
                f"{self.name} has the level {listing(unseen)}, which the model has not seen; "
                f"its levels are {listing(map(repr, self.levels))}"
            )
        return recoded

    def suffixes(self, reduced: bool) -> list[str]:
        """What follows the factor's name in the names of its columns."""
        if self._contrasts is None:
            form, fields = (
                ("[T.{field}]", self.levels[1:]) if reduced else ("[{field}]", self.levels)
            )
        else:
            self._coding(reduced)
            form = self._contrasts.get_factor_format(list(self.levels), reduced_rank=reduced)
            fields = self._contrasts.get_coding_column_names(
                list(self.levels), reduced_rank=reduced
            )
        return [form.format(name="", field=field) for field in fields]

    def columns(self, codes: NDArray[Any], reduced: bool) -> NDArray[Any]:
        """The coding, with a row for each of its columns. Indicators take one byte a value."""
        if self._contrasts is not None:
            return self._coding(reduced).take(codes, axis=1)
        kind = np.min_scalar_type(len(self.levels))
        shown = np.arange(reduced, len(self.levels), dtype=kind)
        indicators: NDArray[np.bool_] = shown[:, np.newaxis] == codes.astype(kind)
        return indicators.view(np.uint8)

    @cached_property
    def _codings(self) -> dict[bool, Floats]:
        return {}

    def _coding(self, reduced: bool) -> Floats:
        if reduced not in self._codings:
            try:
                matrix = self._contrasts.get_coding_matrix(list(self.levels), reduced_rank=reduced)
                self._codings[reduced] = np.ascontiguousarray(matrix.to_numpy(dtype=float).T)
            except (ValueError, IndexError, TypeError) as error:
                raise FormulaError(
                    f"the contrasts of {self.name} do not suit its levels, "
                    f"{listing(map(repr, self.levels))}: {error}"
                ) from error
        return self._codings[reduced]


def sorted_labels(labels: set[Any]) -> list[Any]:
    try:
        return sorted(labels)
    except TypeError:
        return sorted(labels, key=repr)


def _check_not_numbers(name: str, levels: Sequence[Hashable], rows: int) -> None:
    texts = [level for level in levels if isinstance(level, str)]
    words = [text for text in texts if not _NUMBER.fullmatch(text)]
    if 2 * (len(texts) - len(words)) <= len(levels):
        return
    remedy = f"convert the column to numbers, or write C({name}) if it is a factor"
    few, whole = len(levels) <= _FEW_LEVELS, all(text.isdecimal() for text in texts)
    if len(levels) <= rows / 2 and (few or whole):
        if few and whole:
            return
        warn(f"{name} holds numbers as text, and was taken as a factor; {remedy}")
        return
    others = f", along with {listing(map(repr, words), 3)}" if words else ""
    example = next(text for text in texts if text not in words)
    raise DataError(f"{name} holds numbers as text, such as {example!r}{others}; {remedy}")
