"""Factors: their levels, found over all the batches, and the columns that code them."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, repeat
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, FormulaError, listing, warn
from hatmatrix.formulas.functions import as_r_prints
from hatmatrix.formulas.limits import check_levels
from hatmatrix.formulas.surveys import Learner, Survey
from hatmatrix.formulas.syntax import NUMBER
from hatmatrix.formulas.unseen import UnseenError
from hatmatrix.lazy import pd
from hatmatrix.sources import exact
from hatmatrix.sources.portions import common_order
from hatmatrix.sources.protocol import DATE_UNIT, Column

# So few whole numbers, written as text and repeated, are labels such as those of blocks.
_FEW_LEVELS = 12


@dataclass(frozen=True)
class _Seen:
    labels: set[Hashable]
    # The orders that the batches declare, and whether one was saved in a form that loses it.
    orders: tuple[tuple[Hashable, ...], ...]
    lost: bool
    declared: bool
    rows: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Factor:
    """The levels of a factor and its contrasts. `learn` takes the levels from the data."""

    name: str = ""
    levels: tuple[Hashable, ...] = ()
    # `positions`, where the levels are not simply the values, since `labels` may rename these.
    given_positions: Mapping[Hashable, int] | None = None
    # What the formula says: the values in their order, names for them, and the first level.
    order: tuple[Hashable, ...] | None = None
    labels: tuple[Hashable, ...] | None = None
    baseline: Hashable | None = None
    # One of formulaic's; None for indicators.
    contrasts: Any = None
    spans_intercept: bool = True
    # Whether the limit on levels holds, as it does not for clusters.
    limited: bool = True
    # Whether the user asked for a factor, so that numbers written as text are no mistake.
    deliberate: bool = False

    def with_contrasts(
        self, contrasts: Any = None, *, levels: Sequence[Hashable] | None = None
    ) -> Self:
        """C(g, contrasts, levels=...)."""
        if contrasts is None:
            return self.with_levels(levels)
        from formulaic.transforms.contrasts import Contrasts, CustomContrasts

        contrasts = contrasts() if callable(contrasts) else contrasts
        if not isinstance(contrasts, Contrasts):
            contrasts = CustomContrasts(contrasts)
        spans = not isinstance(contrasts, CustomContrasts)
        return replace(self.with_levels(levels), contrasts=contrasts, spans_intercept=spans)

    def with_levels(
        self,
        levels: Sequence[Hashable] | None = None,
        labels: Sequence[Hashable] | None = None,
        *,
        ordered: bool = False,
    ) -> Self:
        """R's factor(g, levels, labels, ordered=...). An ordered one has polynomial contrasts."""
        factor = self
        if levels is not None:
            if self.labels is not None:
                raise ValueError("give levels and labels in one call")
            factor = replace(factor, order=tuple(dict.fromkeys(_plain_list("levels", levels))))
        if labels is not None:
            factor = replace(factor, labels=tuple(_plain_list("labels", labels)))
        if not ordered:
            return factor
        from formulaic.transforms.contrasts import PolyContrasts

        return factor.with_contrasts(PolyContrasts)

    def with_baseline(self, ref: Hashable) -> Self:
        """R's relevel(g, ref=...)."""
        return replace(self, baseline=_plain_list("ref", [ref])[0])

    def learn(self) -> Learner[Self]:
        """A copy with the levels that occur, in their declared order or else sorted."""
        seen: _Seen = yield Survey(self._see, self._merge)
        order = self._declared_order(seen) or sorted_labels(seen.labels)
        if self.order is not None:
            order = _as_in_data(self.order, seen.labels)
            if stray := seen.labels.difference(order):
                raise DataError(
                    f"the levels given in {self.name} leave out {listing(sorted_labels(stray))}"
                )
        values = list(order)
        if len(values) > len(seen.labels):
            values = [label for label in order if label in seen.labels]
        floats = any(issubclass(kind, float) for kind in set(map(type, values)))
        if floats and all(isinstance(value, int | float) and value % 1 == 0 for value in values):
            values = [int(value) if isinstance(value, float) else value for value in values]
        if not self.limited and self.labels is None and self.baseline is None:
            # A grouping may have millions of levels, and needs none of what follows.
            return replace(self, levels=tuple(values), given_positions=None)
        level_of = self._levels_of(values if self.order is None else order, values)
        levels = list(dict.fromkeys(level_of.values()))
        if self.baseline is not None:
            first = self._first_level(levels)
            levels.sort(key=lambda level: level != first)
        if self.limited:
            if not self.deliberate and not seen.declared and not seen.lost:
                _check_not_numbers(self.name, levels, seen.rows)
            check_levels(self.name, len(levels), seen.rows)
        places = {level: position for position, level in enumerate(levels)}
        positions = {value: places[level] for value, level in level_of.items()}
        return replace(self, levels=tuple(levels), given_positions=positions)

    @cached_property
    def positions(self) -> Mapping[Hashable, int]:
        """The position in `levels` of each value that the data hold."""
        if self.given_positions is not None:
            return self.given_positions
        return dict(zip(self.levels, range(len(self.levels)), strict=True))

    def narrowed(self, kept: Sequence[int]) -> Self:
        """With only the levels at these positions, which are in order."""
        if len(kept) == len(self.levels):
            return self
        positions = self.given_positions
        if positions is not None:
            places = {old: new for new, old in enumerate(kept)}
            positions = {value: places[old] for value, old in positions.items() if old in places}
        levels = tuple(map(self.levels.__getitem__, kept))
        return replace(self, levels=levels, given_positions=positions)

    @property
    def values(self) -> tuple[Hashable, ...]:
        """For each level, a value of the data that has it."""
        by_position = {position: value for value, position in self.positions.items()}
        return tuple(by_position[position] for position in range(len(self.levels)))

    def _declared_order(self, seen: _Seen) -> Sequence[Hashable] | None:
        order = common_order(seen.orders) if seen.orders else None
        if order is not None and seen.labels.issubset(order):
            return order
        chosen = self.order is not None or self.baseline is not None
        if self.limited and not chosen and (seen.lost or seen.orders) and len(seen.labels) > 1:
            warn(
                f"{self.name} was saved as a factor, but the files do not keep one order of its "
                "levels, so they are sorted; state the order with C(..., levels=[...]), or save "
                "the levels as text"
            )
        return None

    def _levels_of(
        self, order: Sequence[Hashable], values: Sequence[Hashable]
    ) -> dict[Hashable, Hashable]:
        """The level of each value that occurs. The labels given are for those of `order`."""
        if self.labels is None:
            return {value: value for value in values}
        if len(self.labels) != len(order):
            raise DataError(
                f"{self.name} has {len(self.labels)} labels for the {len(order)} levels "
                f"{listing(order)}"
            )
        labels = dict(zip(order, self.labels, strict=True))
        return {value: labels[value] for value in values}

    def _first_level(self, levels: Sequence[Hashable]) -> Hashable:
        (first,) = _as_in_data([self.baseline], set(levels))
        if first in levels:
            return first
        # Among levels that are text, R counts.
        texts = all(isinstance(level, str) for level in levels)
        if texts and isinstance(first, int) and 1 <= first <= len(levels):
            return levels[first - 1]
        raise FormulaError(f"{self.name} has no level {first!r}; it has {listing(levels)}")

    def _see(self, column: Column) -> _Seen:
        codes, labels = self._coded(column)
        used = np.zeros(len(labels), dtype=bool)
        used[codes] = True
        self._check_count(int(np.count_nonzero(used)), labels)
        orders = (tuple(labels),) if column.declared else ()
        present = set(labels if used.all() else compress(labels, used.tolist()))
        return _Seen(present, orders, column.order_lost, column.declared, len(codes))

    def _merge(self, a: _Seen, b: _Seen) -> _Seen:
        a.labels.update(b.labels)
        self._check_count(len(a.labels), ())
        orders = tuple(dict.fromkeys(a.orders + b.orders))
        return _Seen(a.labels, orders, a.lost or b.lost, a.declared and b.declared, a.rows + b.rows)

    def _check_count(self, count: int, labels: Sequence[Hashable]) -> None:
        if self.limited:
            try:
                check_levels(self.name, count)
            except DataError:
                if not self.deliberate:
                    _check_not_numbers(self.name, labels[:1000], 0)
                raise

    def _coded(self, column: Column) -> tuple[NDArray[Any], Sequence[Hashable]]:
        """Codes and labels, for numbers too."""
        values = column.values
        if column.labels is not None:
            return values, column.labels
        if column.exact is not None:
            return exact.coded(column.exact)
        if values.dtype.kind in "iu" and len(values):
            least, greatest = int(values.min()), int(values.max())
            widest = min(len(values), 2**15) if self.limited else len(values)
            if greatest - least < widest and greatest < 2**62:
                codes = np.subtract(values, least, dtype=np.intp)
                return codes, range(least, greatest + 1)
        codes, distinct = pd.factorize(values)
        if column.unit == DATE_UNIT:
            times = np.round(distinct * 86_400_000).astype("datetime64[ms]")
            return codes, np.datetime_as_string(times, unit="auto").tolist()
        if distinct.dtype == np.float32:
            distinct = distinct.astype(str).astype(np.float64)
        return codes, distinct.tolist()

    def codes(self, column: Column) -> NDArray[Any]:
        """The position in `levels` of each value, none of which is missing."""
        codes, labels = self._coded(column)
        if _has_long_floats(column):
            self._check_not_rounded(labels)
        if self.labels is None and tuple(labels) == self.levels:
            return codes
        kind = np.min_scalar_type(-len(self.levels) - 1)
        places = np.fromiter(map(self.positions.get, labels, repeat(-1)), kind, len(labels))
        recoded: NDArray[Any] = places.take(codes)
        if len(recoded) and recoded.min() < 0:
            for code in np.unique(codes[recoded < 0]).tolist():
                places[code] = self._respelled(labels[code])
            recoded = places.take(codes)
        if len(recoded) and recoded.min() < 0:
            unseen = (repr(labels[code]) for code in np.unique(codes[recoded < 0]))
            raise UnseenError(
                f"{self.name} has the level {listing(unseen)}, which the model has not seen; "
                f"its levels are {listing(map(repr, self.positions))}",
                recoded < 0,
            )
        return recoded

    def _respelled(self, label: Hashable) -> int:
        """The position of the one level that has this as another spelling, or -1."""
        if isinstance(label, str):
            text = label.strip()
            # 1.10 may be another code than 1.1, but 007 is what pandas reads as 7.
            number = _number_in(text) if _is_plain_number(text) or text.isdecimal() else None
            keys: list[tuple[str, Hashable]] = [("text", text), ("number", number)]
            keys += [("plain text", number)] if _is_plain_number(text) else []
        else:
            keys = [] if isinstance(label, bool) else [("plain text", label), ("any text", label)]
        found = next((self._spellings[key] for key in keys if key in self._spellings), set())
        return min(found) if len(found) == 1 else -1

    @cached_property
    def _spellings(self) -> dict[tuple[str, Hashable], set[int]]:
        """The positions of the values by their text without spaces, and by the numbers they are."""
        found = defaultdict(set)
        for value, position in self.positions.items():
            if not isinstance(value, str):
                found["number", value].add(position)
                continue
            text = value.strip()
            found["text", text].add(position)
            if (number := _number_in(text)) is not None:
                found["any text", number].add(position)
                if _is_plain_number(text):
                    found["plain text", number].add(position)
        return dict(found)

    def _check_not_rounded(self, floats: Sequence[Any]) -> None:
        """A float cannot say which of several long integers it was."""
        given = set(floats)
        for level in self.positions:
            if isinstance(level, int) and float(level) in given and float(level) != level:
                raise DataError(
                    f"{self.name} was given the float {float(level)!r}, which has too few digits "
                    f"to tell levels such as {level} apart; give integers"
                )

    def suffixes(self, reduced: bool) -> list[str]:
        """What follows the factor's name in the names of its columns."""
        if self.contrasts is None:
            form, fields = (
                ("[T.{field}]", self.levels[1:]) if reduced else ("[{field}]", self.levels)
            )
        else:
            self._coding(reduced)
            form = self.contrasts.get_factor_format(list(self.levels), reduced_rank=reduced)
            fields = self.contrasts.get_coding_column_names(list(self.levels), reduced_rank=reduced)
        return [form.format(name="", field=ending) for ending in fields]

    def columns(self, codes: NDArray[Any], reduced: bool) -> NDArray[Any]:
        """The coding, with a row for each of its columns. Indicators take one byte a value."""
        if self.contrasts is not None:
            return self._coding(reduced).take(codes, axis=1)
        kind = np.min_scalar_type(len(self.levels))
        coded = np.arange(reduced, len(self.levels), dtype=kind)
        indicators: NDArray[np.bool_] = coded[:, np.newaxis] == codes.astype(kind)
        return indicators.view(np.uint8)

    @cached_property
    def _codings(self) -> dict[bool, Floats]:
        return {}

    def _coding(self, reduced: bool) -> Floats:
        if reduced not in self._codings:
            try:
                matrix = self.contrasts.get_coding_matrix(list(self.levels), reduced_rank=reduced)
                self._codings[reduced] = np.ascontiguousarray(matrix.to_numpy(dtype=float).T)
            except (ValueError, IndexError, TypeError) as error:
                raise FormulaError(
                    f"the contrasts of {self.name} do not suit its levels, "
                    f"{listing(map(repr, self.levels))}: {error}"
                ) from error
        return self._codings[reduced]


def _number_in(text: str) -> float | None:
    if re.fullmatch(r"[-+]?[0-9]{1,40}", text):
        return int(text)
    return float(text) if re.fullmatch(NUMBER, text.removeprefix("-")) else None


def _is_plain_number(text: str) -> bool:
    """Whether it is a number as Python or R would print it: 7, 7.0 or 1.1, not 007 or 1.10."""
    number = _number_in(text)
    return number is not None and text.removesuffix(".0") == as_r_prints(number)


def _has_long_floats(column: Column) -> bool:
    """Whether it has numbers past 2^53 that came without all their digits, as 1e+18 does."""
    if column.values.dtype.kind != "f" or not exact.has_long(column.values):
        return False
    return column.exact is None or any("e" in str(n) for n in column.exact.unique().to_pylist())


def _plain_list(option: str, given: Any) -> list[Hashable]:
    values = [given] if isinstance(given, str) else given
    if isinstance(values, list | np.ndarray):
        plain = [value.item() if isinstance(value, np.generic) else value for value in values]
        if all(isinstance(value, str | int | float) for value in plain):
            return plain
    raise ValueError(f"{option} must be numbers or text; contrasts go in C()")


def _as_in_data(typed: Sequence[Hashable], present: set[Hashable]) -> list[Hashable]:
    """R's levels are all text, so "6" names the number 6, and 6 the text."""
    by_text = {as_r_prints(value): value for value in present}
    return [
        value if value in present else by_text.get(as_r_prints(value), value) for value in typed
    ]


def sorted_labels(labels: set[Any]) -> list[Any]:
    try:
        return sorted(labels)
    except TypeError:
        return sorted(labels, key=repr)


def _check_not_numbers(name: str, levels: Sequence[Hashable], rows: int) -> None:
    texts = [level for level in levels if isinstance(level, str)]
    if not any(re.search(r"\d", text) for text in texts):
        return
    # Its module loads PyArrow.
    from hatmatrix.sources.csv.numbers import looks_like_number

    words = [text for text in texts if not looks_like_number(text)]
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
