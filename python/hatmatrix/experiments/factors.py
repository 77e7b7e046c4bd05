"""The factors of a fit: which are nested in which, and averages over the grid of their levels.

An adjusted mean is a linear form in the coefficients: the average of the design's rows over the
levels of the other factors. Each term is averaged over its own factors, so no full grid is built.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from hatmatrix.arrays import Floats, Integers
from hatmatrix.errors import DataError, listing
from hatmatrix.formulas.naming import Names
from hatmatrix.formulas.terms import Part, Term
from hatmatrix.models.wald import WaldFit
from hatmatrix.printing import inert

FactorNames: TypeAlias = str | Iterable[str]
MOST_GRID_VALUES = 200_000_000


def as_names(given: object) -> list[str]:
    """From one name, several, or None."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return [str(name) for name in given]
    return [] if given is None else [str(given)]


def level_count(factor: Part) -> int:
    return len(factor.levels or ())


def level_text(level: object, texts: Sequence[str]) -> str:
    """A level that a user gives, as `Combinations.texts` spells it: 1 and 1.0 are one level."""
    spellings = [":".join(map(str, level)) if isinstance(level, tuple) else str(level)]
    if isinstance(level, Real) and math.isfinite(level) and float(level).is_integer():
        spellings += [str(float(level)), str(int(float(level)))]
    return next((text for text in spellings if text in texts), spellings[0])


def _cell_numbers(codes: Mapping[Part, Integers], factors: Sequence[Part], rows: int) -> Integers:
    """One number for each combination of the factors' levels, in the order of those levels."""
    cells = np.zeros(rows, np.intp)
    for factor in factors:
        if cells.max(initial=0) > 2**40:
            cells = np.unique(cells, return_inverse=True)[1]
        cells = cells * level_count(factor) + codes[factor]
    return cells


class Combinations(NamedTuple):
    """A grid of levels. A level has an equal share of the weight of what it is nested in."""

    codes: dict[Part, Integers]
    weights: Floats

    def cells(self, factors: Sequence[Part]) -> Integers:
        return _cell_numbers(self.codes, factors, len(self.weights))

    def take(self, rows: Integers) -> Combinations:
        return Combinations(
            {part: codes[rows] for part, codes in self.codes.items()}, self.weights[rows]
        )

    def labels(self, factors: Sequence[Part]) -> list[list[Any]]:
        return [[(f.levels or ())[code] for code in self.codes[f].tolist()] for f in factors]

    def texts(self, factors: Sequence[Part]) -> list[str]:
        return [":".join(map(str, row)) for row in zip(*self.labels(factors), strict=True)]

    def as_index(self, factors: Sequence[Part]) -> pd.Index[Any]:
        labels, names = self.labels(factors), [factor.name for factor in factors]
        if len(factors) == 1:
            index: pd.Index[Any] = pd.Index(labels[0], name=names[0], tupleize_cols=False)
            return inert(index)
        return inert(pd.MultiIndex.from_arrays(labels, names=names))


class Factors:
    """`parts` are all that the terms multiply: `all` the factors, and `numeric` the rest."""

    def __init__(self, fit: WaldFit) -> None:
        self.fit, self.schema = fit, fit.schema
        self.parts = list(dict.fromkeys(p for term in self.schema.terms for p in term.factors))
        self.all = [part for part in self.parts if part.categorical]
        self.numeric = [part for part in self.parts if not part.categorical]

    @cached_property
    def codes(self) -> dict[Part, Integers]:
        """The level of each row used."""
        return dict(zip(self.all, self.fit.design.data.level_codes(self.all), strict=True))

    def _seen(self, factors: Sequence[Part]) -> Integers:
        return _cell_numbers(self.codes if factors else {}, factors, self.fit.n)

    def cells(self, factors: Sequence[Part]) -> Integers:
        """For each row used, its combination of these factors, counted from 0 without gaps."""
        cells = self._seen(factors)
        if cells.max() > 8 * len(cells):
            return np.unique(cells, return_inverse=True)[1]
        return (np.cumsum(np.bincount(cells) > 0) - 1)[cells]

    def named(self, names: FactorNames | None, option: str) -> list[Part]:
        """The factors meant, by their names or their variables', singly or joined by colons."""
        known = {part.variables[0]: part for part in self.all if len(part.variables) == 1}
        known |= {part.name: part for part in self.all}
        spellings, parts, found = Names(known), list(known.values()), []
        for given in as_names(names):
            whole = ":" not in given or spellings.find(given) is not None
            for name in [given] if whole else given.split(":"):
                if (position := spellings.find(name)) is None:
                    raise DataError(self._why_not_a_factor(name.strip(), option))
                found.append(parts[position])
        return list(dict.fromkeys(found))

    def _why_not_a_factor(self, name: str, option: str) -> str:
        if any(name in part.variables for part in self.numeric):
            return f"{name} was taken as a number; write C({name}) in the formula"
        others = listing(part.name for part in self.all) or "none"
        return f"{option} names {name!r}, but the factors of the model are {others}"

    @cached_property
    def parents(self) -> dict[Part, list[Part]]:
        """What each factor is nested in: by the formula, or because its levels fix the other's."""
        homes = {f: {t for t in self.schema.terms if f in t.factors} for f in self.all}

        def fixes(inner: Part, outer: Part) -> bool:
            # Labels that are unique to their parents always leave aliased columns.
            return (
                bool(self.fit.aliased)
                and level_count(inner) > level_count(outer)
                and self.cells([inner, outer]).max() + 1 == level_count(inner)
            )

        return {
            f: [g for g in self.all if fixes(f, g) or (homes[f] < homes[g] and not fixes(g, f))]
            for f in self.all
        }

    def closure(self, parts: Iterable[Part]) -> list[Part]:
        """The factors among these with all that they are nested in, parents first."""
        found: dict[Part, None] = {}

        def visit(factor: Part, below: frozenset[Part]) -> None:
            for parent in self.parents[factor]:
                if parent not in below:
                    visit(parent, below | {factor})
            found[factor] = None

        for part in parts:
            if part.categorical:
                visit(part, frozenset())
        return list(found)

    @cached_property
    def margins(self) -> list[set[int]]:
        """For each term, the terms that it contains, counting those that it is nested in."""
        terms, margins = self.schema.terms, [set(some) for some in self.schema.margins]
        for place, term in enumerate(terms):
            closed = {*term.factors, *self.closure(term.factors)}
            if len(closed) > len(term.factors) or any(self.parents.get(p) for p in term.factors):
                for at, other in enumerate(terms):
                    theirs = {*other.factors, *self.closure(other.factors)}
                    if theirs < closed or (theirs == closed and at < place):
                        margins[place].add(at)
        return margins

    def grid(self, factors: Sequence[Part]) -> Combinations:
        """All combinations of a `closure`. A nested level appears only with its own parents."""
        grid = Combinations({}, np.ones(1))
        for factor in factors:
            size, parents = len(grid.weights), [p for p in self.parents[factor] if p in grid.codes]
            if size * level_count(factor) * len(self.schema.names) > MOST_GRID_VALUES:
                raise DataError(f"{listing(f.name for f in factors)} make too many combinations")
            possible = np.ones((size, level_count(factor)), bool)
            if parents and self.fit.aliased:
                seen = self._seen([*parents, factor])
                every = grid.cells(parents)[:, np.newaxis] * level_count(factor)
                possible = np.isin(every + np.arange(level_count(factor)), seen)
                possible[~possible.any(axis=1), 0] = True  # an empty cell, which is not estimable
            rows, levels = np.nonzero(possible)
            codes, weights = grid.take(rows)
            grid = Combinations({**codes, factor: levels}, weights / possible.sum(axis=1)[rows])
        return grid

    def averaged(
        self, grid: Combinations, numbers: Mapping[Part, Floats], terms: Iterable[Term]
    ) -> Floats:
        """For each row of the grid, the columns of these terms averaged over all other factors.

        `numbers` has the one value of each numeric part. The intercept's column is left at 0.
        """
        first = int(self.schema.intercept)
        forms = np.zeros((len(grid.weights), first + self.schema.width))
        for term in (term for term in terms if term.columns):
            own = self.grid(self.closure(term.factors))
            size, shared = len(own.weights), [part for part in own.codes if part in grid.codes]
            values: dict[Part, Any] = dict(own.codes)
            for part in term.factors:
                if not part.categorical:
                    values[part] = np.repeat(numbers[part], size, axis=0)
            columns = np.column_stack(term.encode(values)) * own.weights[:, np.newaxis]
            keys = own.cells(shared)
            order = np.argsort(keys, kind="stable")
            present, starts = np.unique(keys[order], return_index=True)
            means = np.add.reduceat(columns[order], starts)
            means /= np.add.reduceat(own.weights[order], starts)[:, np.newaxis]
            place = slice(first + term.columns.start, first + term.columns.stop)
            forms[:, place] = means[np.searchsorted(present, grid.cells(shared))]
        return forms

    def effect_forms(self, position: int) -> tuple[Combinations, Floats]:
        """A term's table of means less those of its margins, whatever the coding of the factors.

        For a term with numeric parts it is a table of slopes, once for each of their columns.
        """
        terms, term = self.schema.terms, self.schema.terms[position]
        numeric = [part for part in term.factors if not part.categorical]
        alike = {
            at: other
            for at, other in enumerate(terms)
            if {part for part in other.factors if not part.categorical} == set(numeric)
        }
        grid = self.grid(self.closure(term.factors))
        lower = [self.closure(alike[at].factors) for at in self.margins[position] if at in alike]
        if self.schema.has_constant and not numeric:
            lower.append([])  # the grand mean
        indicators = [c[:, None] == np.unique(c) for c in (grid.cells(some) for some in lower)]
        roots = np.sqrt(grid.weights)[:, np.newaxis]
        margins = np.hstack([np.zeros((len(roots), 0)), *indicators])

        widths, tables = [len(part.suffixes(False)) for part in numeric], []
        for chosen in np.ndindex(*widths):
            units = (np.eye(1, width, at) for width, at in zip(widths, chosen, strict=True))
            numbers = {p: u[0] if u.size == 1 else u for p, u in zip(numeric, units, strict=True)}
            table = self.averaged(grid, numbers, alike.values())
            if lower:
                table -= margins @ np.linalg.lstsq(margins * roots, table * roots, rcond=1e-10)[0]
            tables.append(np.where(np.abs(table) > 1e-11, table, 0))
        return grid, np.vstack(tables)

    def empty_cells(self) -> list[str]:
        """Combinations of levels that some term has a place for, and the data do not fill."""
        empty = []
        for term in self.schema.terms:
            factors = self.closure(term.factors)
            if len(factors) > 1 and math.prod(map(level_count, factors)) < 2**40:
                grid, seen = self.grid(factors), self._seen(factors)
                names = ":".join(factor.name for factor in factors)
                lacking = grid.take(np.flatnonzero(~np.isin(grid.cells(factors), seen)))
                empty += [f"{names} = {text}" for text in lacking.texts(factors)]
        return list(dict.fromkeys(empty))
