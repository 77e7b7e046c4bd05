"""The triangle of a design with factors, at a cost for each row that ignores their levels.

A cell is one combination of the levels of some factors. Within it the columns x of the terms that
have only those factors are constant. With z for the other columns and the responses of a row, and
m and W for a cell's weighted mean of z and total weight,

    sum of w [x, z]'[x, z]  =  sum over cells of W [x, m]'[x, m]  +  sum of w [0, z - m]'[0, z - m].

One pass gives the means and the triangle of z - m. The factors are then coded once for each cell.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from hatmatrix._native import cells as native
from hatmatrix.algebra.block import Block, Pieces, RowSource
from hatmatrix.algebra.triangle import Triangle, merge, r_factor, triangulate
from hatmatrix.arrays import Floats, Integers
from hatmatrix.design.passes import Pass, Rows
from hatmatrix.formulas.schema import FormulaSchema, Schema
from hatmatrix.formulas.terms import Part, Term
from hatmatrix.sources.protocol import Batch

T = TypeVar("T")

_LIGHT = 2.0**-200
_MOST_MEANS = 2**20
_ROWS_AT_ONCE = 2**16
_VALUES_AT_ONCE = 2**21
_CODED_AT_ONCE = 2**23
# Rough costs in nanoseconds: of setting up the cells, and of centring one value.
_SETTING_UP = 300_000
_CENTRING = 4


def _row_cost(columns: int) -> float:
    """Nanoseconds to take a row of this many columns into a triangle."""
    return columns + 0.035 * columns**2


@dataclass(frozen=True)
class _Cells:
    """Means have a column for each cell, and are `rough + fine`, which keeps all their digits."""

    weight: Floats
    rough: Floats
    fine: Floats
    within: Triangle


@dataclass(frozen=True)
class Layout:
    """The factors that make the cells. Terms with any other part are its `covariates`."""

    schema: FormulaSchema
    factors: tuple[Part, ...]

    @classmethod
    def of(cls, schema: Schema, rows: int) -> Self | None:
        """The quickest layout of a design, or None if coding every row is quicker still."""
        least = rows * _row_cost(schema.width)
        if not isinstance(schema, FormulaSchema) or least <= _SETTING_UP:
            return None
        factors = [part for part in schema.parts if part.categorical]
        factors.sort(key=lambda part: -len(part.levels or ()))
        best = None
        for count in range(1, len(factors) + 1):
            layout = cls(schema, tuple(factors[:count]))
            if layout.cells > rows:
                break
            if (cost := layout._cost(rows)) < least:
                best, least = layout, cost
        return best

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(part.levels or ()) for part in self.factors)

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def covariates(self) -> tuple[Term, ...]:
        return tuple(term for term in self.schema.terms if not self._is_constant(term))

    def _is_constant(self, term: Term) -> bool:
        return all(part in self.factors for part in term.factors)

    @cached_property
    def _centred(self) -> int:
        """How many columns z has."""
        return sum(len(term.columns) for term in self.covariates) + len(self.schema.responses)

    def _cost(self, rows: int) -> float:
        centred = self._centred
        if self.cells * centred > _MOST_MEANS:
            return math.inf
        within = (rows + self.cells * (1 + rows // self._step)) * (
            _CENTRING * (centred + 1) + _row_cost(centred)
        )
        return _SETTING_UP + within + self.cells * _row_cost(self.schema.width)

    @property
    def _step(self) -> int:
        fitting = min(_ROWS_AT_ONCE, _VALUES_AT_ONCE // self._centred)
        return max(fitting, 4 * self.cells, 2 * self._centred)

    def triangle(
        self, rows: Rows, keys: Sequence[str], outcome: Callable[[Batch, Pieces], Block]
    ) -> tuple[Triangle, RowSource | None]:
        """Also a few rows that have the same least-squares fit to the last digit, if there are."""
        summarise, step = partial(self._summarise, outcome), self._step
        cells = rows.run(Pass(keys, summarise, _merge, step, step, side_by_side=True))
        stand_in = _CellRows(self, cells) if self._centred == 1 else None
        return self._assemble(cells, rows.threads), stand_in

    def _summarise(self, outcome: Callable[[Batch, Pieces], Block], batch: Batch) -> _Cells:
        values = {part: part.evaluate(batch.columns) for part in self.schema.parts}
        cell = values[self.factors[0]].astype(np.int32)
        for part, levels in zip(self.factors[1:], self.shape[1:], strict=True):
            cell *= levels
            cell += values[part]
        block = outcome(batch, tuple(p for term in self.covariates for p in term.encode(values)))
        z = np.empty((self._centred, batch.rows))
        np.concatenate([np.atleast_2d(piece.T) for piece in (*block.x, *block.y)], out=z)
        if block.offset is not None:
            z[-len(self.schema.responses) :] -= block.offset
        deviations, weight, rough, fine = native.centre(z.T, cell, self.cells, block.weights)
        within = triangulate(Block((deviations,), (), block.weights), intercept=False)
        return _Cells(weight, rough.T, fine.T, within)

    def _assemble(self, cells: _Cells, threads: int) -> Triangle:
        intercept, within = self.schema.intercept, cells.within
        filled = np.flatnonzero(cells.weight)
        weight = cells.weight[filled]
        origin = cells.rough @ (cells.weight / weight.sum()) * intercept
        means = (cells.rough[:, filled] - origin[:, np.newaxis]) + cells.fine[:, filled]
        blocks = (self.block(filled[at], means[:, at], weight[at]) for at in self.portions(filled))
        triangles = (triangulate(b, intercept=intercept, threads=threads) for b in blocks)
        between = reduce(partial(merge, threads=threads), triangles)

        size = len(between.shift)
        places = [intercept + column for term in self.covariates for column in term.columns]
        places += range(between.parameters, size)
        r = np.zeros((min(within.n, size), size))
        r[: len(between.r)] = between.r
        shift = between.shift.copy()
        if intercept:
            r[0, places] += r[0, 0] * shift[places]
            shift[places] = origin
        # The rows within cells are zero up to the first covariate, so only that corner changes.
        corner = places[0]
        spread = np.zeros((len(within.r), size))
        spread[:, places] = within.r
        stacked = np.concatenate([r[corner:, corner:], spread[:, corner:]])
        r[corner:, corner:] = r_factor(stacked, threads)[: len(r[corner:])]
        return replace(between, r=r, shift=shift, n=within.n, log_weight=within.log_weight)

    def portions(self, cells: Integers) -> Iterator[slice]:
        step = max(_CODED_AT_ONCE // self.schema.width, 2 * self.schema.width)
        return (slice(first, first + step) for first in range(0, len(cells), step))

    def block(self, cells: Integers, means: Floats, weight: Floats) -> Block:
        """One row for each of these cells."""
        codes = dict(zip(self.factors, np.unravel_index(cells, self.shape), strict=True))
        x: list[NDArray[Any]] = []
        taken = 0
        for term in self.schema.terms:
            if self._is_constant(term):
                x += term.encode(codes)
            else:
                x.append(means[taken : taken + len(term.columns)].T)
                taken += len(term.columns)
        return Block(tuple(x), (means[taken:].T,), weight)


@dataclass(frozen=True)
class _CellRows:
    """A row for each cell's mean, for a design of factors alone and one response."""

    layout: Layout
    cells: _Cells

    def reduce(self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        return reduce(merge, map(summarise, self._blocks()))

    def _blocks(self) -> Iterator[Block]:
        cells, filled = self.cells, np.flatnonzero(self.cells.weight)
        for some in (filled[at] for at in self.layout.portions(filled)):
            block = self.layout.block(some, cells.rough[:, some], cells.weight[some])
            # The offset carries the part of each mean that one float cannot.
            yield replace(block, offset=-cells.fine[0, some])
        # The squares within cells, as a row so light that it pulls on no coefficient.
        first = self.layout.block(
            filled[:1], cells.rough[:, filled[:1]], cells.weight[filled[:1]] * _LIGHT
        )
        yield replace(first, offset=cells.within.r[0] / np.sqrt(first.row_weights()))


def _merge(a: _Cells, b: _Cells) -> _Cells:
    weight = a.weight + b.weight
    share = b.weight / np.where(weight > 0, weight, 1)
    gap = (b.rough - a.rough) + (b.fine - a.fine)
    seen = a.weight > 0
    both = seen & (b.weight > 0)
    within = merge(a.within, b.within)
    if both.any():
        # Two means of one cell add their squared gap, with the weight Wa Wb / (Wa + Wb).
        gaps = Block((gap[:, both].T,), (), (a.weight * share)[both])
        within = replace(within, r=merge(within, triangulate(gaps, intercept=False)).r)
    rough = np.where(seen, a.rough, b.rough)
    return _Cells(weight, rough, np.where(seen, a.fine + share * gap, b.fine), within)
