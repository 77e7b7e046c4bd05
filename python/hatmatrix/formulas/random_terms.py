"""The terms of a formula that have a bar, as (x | g) has, and the groups that they vary over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hatmatrix.formulas.nodes import Columns
from hatmatrix.formulas.terms import Part, Term
from hatmatrix.formulas.unseen import UnseenError
from hatmatrix.sources.portions import take


@dataclass(frozen=True, eq=False)
class Bar:
    """Coefficients that differ at random between the combinations of some factors' levels."""

    factors: tuple[Part, ...]
    intercept: bool
    slopes: tuple[Term, ...]
    correlated: bool  # False for (x || g)

    @property
    def group(self) -> str:
        return ":".join(part.name for part in self.factors)

    @cached_property
    def slope_names(self) -> tuple[str, ...]:
        return tuple(name for term in self.slopes for name in term.column_names())


class _GroupFactor(Part):
    """A factor that gives -1 for a level that it has not seen, which is a new group."""

    def evaluate(self, columns: Columns) -> NDArray[Any]:
        try:
            return Part.evaluate(self, columns)
        except UnseenError as error:
            seen = ~error.rows
        codes = np.full(len(seen), -1)
        if seen.any():
            rest = {name: take(columns[name], slice(None), seen) for name in self.variables}
            codes[seen] = self.evaluate(rest)
        return codes


class _Codes(Term):
    """One column that holds the position of each row's level, in place of many indicators."""

    def encode(self, values: Mapping[Part, NDArray[Any]]) -> list[NDArray[Any]]:
        return [values[self.factors[0]]]


def with_slopes(fixed: Sequence[Term], bars: Sequence[Bar]) -> list[Term]:
    """The fixed terms, and then the random slopes that are not among their columns."""
    terms = list(fixed)
    present = {name for term in fixed for name in term.column_names()}
    for term in (term for bar in bars for term in bar.slopes):
        if not present.issuperset(term.column_names()):
            present.update(term.column_names())
            start = terms[-1].columns.stop if terms else 0
            terms.append(replace(term, columns=range(start, start + len(term.columns))))
    return terms


def code_columns(factors: Sequence[Part], start: int) -> list[Term]:
    """For each grouping factor, a term of one column of codes. The first is column `start`."""
    return [
        _Codes(part.name, range(at, at + 1), (_GroupFactor(part.name, part.node, part.factor),))
        for at, part in enumerate(factors, start)
    ]
