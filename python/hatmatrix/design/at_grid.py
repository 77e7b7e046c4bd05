"""The values at which `at=` holds variables: every combination of those given as lists."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, listing
from hatmatrix.formulas.schema import Schema
from hatmatrix.formulas.terms import OFFSET
from hatmatrix.labels import as_given, names_among
from hatmatrix.lazy import pd
from hatmatrix.sources.columns import to_column

At: TypeAlias = Mapping[Any, Any]
MOST_POINTS = 10_000


class AtGrid:
    """`allowed` has the variables that may be set, each with its levels, or None for a number."""

    def __init__(self, at: At | None, allowed: Mapping[str, Collection[Any] | None]) -> None:
        if at is not None and not hasattr(at, "items"):
            raise DataError("at= takes a dict, with one value or a list for each variable")
        allowed = {name: levels for name, levels in allowed.items() if name != OFFSET}
        given = {} if at is None else dict(at)
        self.values: dict[str, list[Any]] = {}
        self._listed: list[str] = []
        for name, value in zip(names_among(given, allowed), given.values(), strict=True):
            if name not in allowed:
                raise DataError(
                    f"at= takes values for the covariates ({listing(allowed) or 'none'}), "
                    f"not for {name!r}"
                )
            several = np.iterable(value) and not isinstance(value, str)
            self.values[name] = _checked(name, value if several else [value], allowed[name])
            if several:
                self._listed.append(name)
        if (count := math.prod(map(len, self.values.values()))) > MOST_POINTS:
            raise DataError(f"at= makes {count:,} combinations, past the limit of {MOST_POINTS:,}")

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """The points, with the last variable changing fastest. An empty `at` has one."""
        for point in itertools.product(*self.values.values()):
            yield dict(zip(self.values, point, strict=True))

    def stacked(self, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """One table from those of the points, with a level of the index for each list."""
        if not self._listed:
            return tables[0]
        keys = [tuple(point[name] for name in self._listed) for point in self]
        names = [*as_given(self._listed), *tables[0].index.names]
        return pd.concat(tables, keys=keys, names=names)


def offset_variables(schema: Schema) -> list[str]:
    """The variables that the offset is made of. One given as an array is among them."""
    return list(dict.fromkeys(name for part in schema.offsets for name in part.variables))


def offset_of(schema: Schema, table: pd.DataFrame) -> Floats:
    """The offset of each row of a table that has the `offset_variables`; 0 if there is none."""
    columns = {name: to_column(name, table[name]) for name in offset_variables(schema)}
    offset = schema.offset(columns)
    if offset is not None and not np.isfinite(offset).all():
        raise DataError(f"the offset is not finite at these values of {listing(columns)}")
    return np.zeros(len(table)) if offset is None else offset


def _checked(name: str, given: Iterable[Any], levels: Collection[Any] | None) -> list[Any]:
    """The distinct values, in the order given."""
    values = list(given)
    if levels is None:
        wanted = "finite numbers"
        valid = all(isinstance(value, Real | np.bool_) and math.isfinite(value) for value in values)
    else:
        wanted = f"of the levels {listing(levels)}"
        valid = all(not np.ndim(value) and value in levels for value in values)
    if not values or not valid:
        raise DataError(f"at= takes for {name} one or more {wanted}")
    return list(dict.fromkeys(values))
