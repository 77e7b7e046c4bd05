"""The runs of a two-level factorial as signs, and which of its effects are aliased.

A *word* is a set of factors, and its column is the product of their signs. Two words are aliased if
their columns are equal or opposite. With a column kept as the bits of an integer, a product is an
exclusive or. In a *regular* design any two words are either aliased or orthogonal.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from hatmatrix.arrays import Booleans, Floats
from hatmatrix.errors import DataError, check_count, listing
from hatmatrix.experiments.factors import Factors
from hatmatrix.formulas.schema import INTERCEPT
from hatmatrix.formulas.terms import Part
from hatmatrix.labels import index_of
from hatmatrix.models.fit import analysis_of
from hatmatrix.models.linear import LinearFit
from hatmatrix.printing import inert
from hatmatrix.sources.protocol import Column

# The places of some factors, in order.
Word: TypeAlias = tuple[int, ...]
MOST_RUNS = 4096
_MOST_WORDS = 500_000
# Names of levels that sort with the high one first.
_HIGH_THEN_LOW = {
    ("+", "-"),
    ("+", "\N{MINUS SIGN}"),
    ("+1", "-1"),
    ("high", "low"),
    ("hi", "lo"),
    ("h", "l"),
}


@dataclass(frozen=True, eq=False)
class TwoLevelDesign:
    """The factors of a fit, on its rows other than centre points."""

    names: list[str]
    levels: list[tuple[Any, Any]]  # low, then high
    is_low: Booleans  # a row for each factor, and a column for each run
    is_corner: Booleans  # for each row used: whether it is a run, and not a centre point
    terms: dict[Word, str]  # those of the formula

    @classmethod
    def of(cls, fit: LinearFit, function: str) -> TwoLevelDesign:
        """An error names whatever makes the fit no two-level factorial."""
        factors = Factors(fit)
        if not factors.parts:
            raise DataError(f"{function} needs factors, but the model has none")
        values = {part: _values(factors, part, function) for part in factors.parts}
        is_corner = _corners(values, function)
        # A square that is there for the centre points is constant on the corners.
        values = {part: v[is_corner] for part, v in values.items() if np.ptp(v[is_corner])}
        if not values:
            raise DataError(f"{function} needs factors, but every regressor is constant")
        levels, is_low = zip(*(_low_and_high(*item) for item in values.items()), strict=True)
        places, terms = {part: place for place, part in enumerate(values)}, dict[Word, str]()
        for term in fit.schema.terms:
            if all(part in places for part in term.factors):
                terms.setdefault(tuple(sorted(places[part] for part in term.factors)), term.name)
        design = cls([part.name for part in values], [*levels], np.array(is_low), is_corner, terms)
        if design.distinct_runs > MOST_RUNS:
            raise DataError(
                f"{function} takes up to {MOST_RUNS:,} runs, not {design.distinct_runs:,}"
            )
        return design

    @cached_property
    def _distinct(self) -> Booleans:
        return np.unique(self.is_low, axis=1)

    @property
    def distinct_runs(self) -> int:
        return len(self._distinct.T)

    @cached_property
    def _bits(self) -> list[int]:
        """For each factor, the distinct runs in which it differs from the first of them."""
        runs = self._distinct
        return [int.from_bytes(np.packbits(row != row[0]).tobytes(), "big") for row in runs]

    def key(self, word: Word) -> int:
        """What aliased words share. It is 0 for those aliased with the mean."""
        return reduce(operator.xor, (self._bits[place] for place in word), 0)

    def signs(self, word: Word) -> Floats:
        return np.where(np.logical_xor.reduce(self.is_low[list(word)]), -1.0, 1.0)

    @cached_property
    def _shortest_words(self) -> dict[int, Word] | None:
        """One for each key; None if there are more keys than runs, as in no regular design."""
        words: list[Word] = [()]
        found = {0: words[0]}
        for word in words:  # which grows as it is gone through, shortest first
            key = self.key(word)
            for place, bits in enumerate(self._bits):
                if key ^ bits not in found:
                    words.append(tuple(sorted([*word, place])))
                    found[key ^ bits] = words[-1]
            if len(found) > self.distinct_runs:
                return None
        return found

    @property
    def is_regular(self) -> bool:
        return self._shortest_words is not None

    @cached_property
    def effects(self) -> list[Word]:
        """A word for each set of aliases: the formula's terms, then a regular design's others."""
        chosen: dict[int, Word] = {}
        for word in [(), *self.terms, *(self._shortest_words or {}).values()]:
            chosen.setdefault(self.key(word), word)
        return list(chosen.values())[1:]

    def name(self, word: Word) -> str:
        """As a formula spells it."""
        return self.terms.get(word) or ":".join(self.names[place] for place in word)

    @property
    def usual_order(self) -> int:
        """The longest words that an alias table can list and stay readable."""
        count = len(self.names)
        return count if count <= 6 else 3 if count <= 10 else 2

    def alias_chains(self, words: Iterable[Word], order: int) -> list[str]:
        """Each word with the aliases that have up to `order` factors, or are in the formula."""
        places, lengths = range(len(self.names)), range(1, min(order, len(self.names)) + 1)
        if sum(math.comb(len(places), length) for length in lengths) > _MOST_WORDS:
            raise DataError(
                f"{len(places):,} factors have over {_MOST_WORDS:,} effects up to order={order}"
            )
        listed = {word for length in lengths for word in combinations(places, length)}
        sets: dict[int, list[Word]] = {}
        for word in sorted(listed.union(self.terms), key=lambda word: (len(word), word)):
            sets.setdefault(self.key(word), []).append(word)
        joint = "" if all(len(name) == 1 for name in self.names) else ":"
        mean, first_run = "1" if "I" in self.names else "I", self.is_low[:, 0].tolist()

        def spelled(word: Word, leader: Word) -> str:
            opposite = sum(first_run[place] for place in word + leader) % 2
            text = joint.join(self.names[place] for place in word) or mean
            return f"-{text}" if opposite else text

        chains = (dict.fromkeys([word, *sets.get(self.key(word), ())]) for word in words)
        return [" = ".join(spelled(word, next(iter(chain))) for word in chain) for chain in chains]


def _values(factors: Factors, part: Part, function: str) -> Floats:
    """Of each row used; for text, the position of its level."""
    if part.categorical:
        if len(levels := part.levels or ()) > 2:
            raise DataError(
                f"{function} needs factors of two levels, but {part.name} has {len(levels):,}: "
                f"{listing(levels)}. Centre points must be numbers, without C()"
            )
        return factors.codes[part].astype(float)
    if part.expands:
        raise DataError(f"{function} needs factors of two levels, and cannot take {part.name}")
    table = factors.fit.design.data.variables(part.variables)
    columns = {name: table[name].to_numpy() for name in part.variables}
    if any(column.dtype.kind not in "fiub" for column in columns.values()):
        raise DataError(f"{function} cannot take {part.name}; give the factor itself")
    values = part.evaluate({name: Column(column) for name, column in columns.items()})
    return np.asarray(values, float)


def _corners(values: dict[Part, Floats], function: str) -> Booleans:
    """Which rows are no centre points. Those have every factor of three values at its middle."""
    middles = {}
    for part, own in values.items():
        levels = np.unique(own)
        halfway = len(levels) == 3 and math.isclose(*np.diff(levels), rel_tol=1e-6)
        if halfway:
            middles[part.name] = own == levels[1]
        elif len(levels) > 2:
            raise DataError(
                f"{function} needs factors of two levels, with any centre points halfway between, "
                f"but {part.name} has {len(levels):,} values: {listing(f'{v:g}' for v in levels)}"
            )
    is_centre = next(iter(middles.values()), np.zeros(len(own), bool))
    if any((at_middle != is_centre).any() for at_middle in middles.values()):
        raise DataError(
            f"{function} needs factors of two levels, but {listing(middles)} have three, and not "
            "just in centre points, where all are at their middles together"
        )
    return ~is_centre


def _low_and_high(part: Part, values: Floats) -> tuple[tuple[Any, Any], Booleans]:
    """The two levels, and which rows have the low one."""
    is_first = values == values.min()
    first, second = part.levels or (f"{values.min():g}", f"{values.max():g}")
    if (str(first).lower(), str(second).lower()) in _HIGH_THEN_LOW:
        return (second, first), ~is_first
    return (first, second), is_first


@analysis_of(LinearFit)
def aliases(fit: LinearFit, /, *, order: int | None = None) -> pd.Series[str]:
    """Which effects a regular two-level fraction cannot tell apart, such as ``A = BCD``.

    Parameters
    ----------
    fit : LinearFit
        With every factor of the design in its formula. The runs may be replicated.
    order : int, optional
        The most factors in an alias that is listed. The default is all for up to 6 factors, 3 for
        up to 10, and then 2. The formula's own terms are always listed.

    Returns
    -------
    pandas.Series
        By effect, after the defining relation under "Intercept".

    Examples
    --------
    >>> runs = {"A": [-1, 1, -1, 1], "B": [-1, -1, 1, 1], "C": [1, -1, -1, 1], "y": [3, 5, 4, 9]}
    >>> hm.aliases(hm.ols("y ~ A + B + C", runs)).tolist()
    ['I = ABC', 'A = BC', 'B = AC', 'C = AB']
    """
    design = TwoLevelDesign.of(fit, "aliases")
    if not design.is_regular:
        raise DataError(
            f"aliases needs a regular fraction, and these {design.distinct_runs:,} runs are not "
            "one: their effects are partly aliased, as in a Plackett-Burman design or after a lost "
            "run. hm.misspecification gives the bias from terms that are left out"
        )
    order = design.usual_order if order is None else check_count("order", order)
    index = index_of([INTERCEPT, *map(design.name, design.effects)])
    return inert(
        pd.Series(design.alias_chains([(), *design.effects], order), index, name="aliases")
    )
