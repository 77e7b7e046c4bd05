"""The triangle of a design with factors, at a cost for each row that ignores their levels.

A cell is one combination of levels. Within it the factors' columns are constant, so with z for the
covariates and responses of a row, and m and W for a cell's weighted mean of z and total weight,

    sum of w [x, z]'[x, z]  =  sum over cells of W [x, m]'[x, m]  +  sum of w [0, z - m]'[0, z - m].

One pass gives the means and the triangle of z - m. The factors are then coded once for each cell.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hatmatrix.algebra.block import Block, Pieces
from hatmatrix.algebra.triangle import Triangle, merge, r_factor, triangulate
from hatmatrix.arrays import Floats, Integers
from hatmatrix.data.formulas.terms import Part, Term
from hatmatrix.data.rows.passes import Pass, Rows
from hatmatrix.data.schema import FormulaSchema, Schema
from hatmatrix.data.sources.protocol import Batch

_MOST_CELLS = 2**18
_ROWS_AT_ONCE = 2**16
_CODED_AT_ONCE = 2**23
# Below this many values in the design, coding every row is quicker than setting up the cells.
_LEAST_VALUES = 2**15


@dataclass(frozen=True)
class _Cells:
    """A mean is `rough + fine`, which keeps the digits that one float would round away."""

    weight: Floats
    rough: Floats
    fine: Floats
    within: Triangle


@dataclass(frozen=True)
class Layout:
    """A design in which no term mixes factors with numbers."""

    schema: FormulaSchema
    factors: tuple[Part, ...]
    shape: tuple[int, ...]
    covariates: tuple[Term, ...]

    @classmethod
    def of(cls, schema: Schema, rows: int) -> Self | None:
        """The layout of a design, if it has one and gains by it."""
        if not isinstance(schema, FormulaSchema) or rows * schema.width < _LEAST_VALUES:
            return None
        if any(len({part.categorical for part in term.factors}) > 1 for term in schema.terms):
            return None
        factors = tuple(part for part in schema.parts if part.categorical)
        shape = tuple(len(part.levels or ()) for part in factors)
        covariates = tuple(term for term in schema.terms if not term.factors[0].categorical)
        numeric = sum(len(term.columns) for term in covariates)
        few_cells = math.prod(shape) <= min(rows // 2, _MOST_CELLS // (numeric + 1))
        if not factors or not few_cells or schema.width < 6 * numeric:
            return None
        return cls(schema, factors, shape, covariates)

    def triangle(
        self, rows: Rows, keys: Sequence[str], outcome: Callable[[Batch, Pieces], Block]
    ) -> Triangle:
        step = max(_ROWS_AT_ONCE, 4 * math.prod(self.shape))
        cells = rows.run(Pass(keys, partial(self._summarise, outcome), _merge, step, step))
        return self._assemble(cells, rows.threads)

    def _summarise(self, outcome: Callable[[Batch, Pieces], Block], batch: Batch) -> _Cells:
        values = {part: part.evaluate(batch.columns) for part in self.schema.parts}
        cell = values[self.factors[0]].astype(np.intp)
        for part, levels in zip(self.factors[1:], self.shape[1:], strict=True):
            cell *= levels
            cell += values[part]
        block = outcome(batch, tuple(p for term in self.covariates for p in term.encode(values)))
        responses = [y if block.offset is None else y - block.offset for y in _columns(block.y)]
        count, weights = math.prod(self.shape), block.weights
        weight = np.bincount(cell, weights, count).astype(np.float64)
        divisor = np.where(weight > 0, weight, 1)

        def means(z: Floats) -> Floats:
            return np.bincount(cell, z if weights is None else z * weights, count) / divisor

        rough, fine, deviations = [], [], []
        for z in (*_columns(block.x), *responses):
            rough.append(means(z))
            deviation = z - rough[-1].take(cell)
            fine.append(means(deviation))
            deviation -= fine[-1].take(cell)
            deviations.append(deviation)
        within = triangulate(Block(tuple(deviations), (), weights), intercept=False)
        return _Cells(weight, np.array(rough), np.array(fine), within)

    def _assemble(self, cells: _Cells, threads: int) -> Triangle:
        intercept, within = self.schema.intercept, cells.within
        filled = np.flatnonzero(cells.weight)
        weight = cells.weight[filled]
        origin = cells.rough @ (cells.weight / weight.sum()) * intercept
        means = (cells.rough[:, filled] - origin[:, np.newaxis]) + cells.fine[:, filled]
        step = max(_CODED_AT_ONCE // self.schema.width, 2 * self.schema.width)
        portions = (slice(first, first + step) for first in range(0, len(filled), step))
        blocks = (self._block(filled[at], means[:, at], weight[at]) for at in portions)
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

    def _block(self, cells: Integers, means: Floats, weight: Floats) -> Block:
        """One row for each of these cells."""
        codes = dict(zip(self.factors, np.unravel_index(cells, self.shape), strict=True))
        x: list[NDArray[Any]] = []
        taken = 0
        for term in self.schema.terms:
            if term.factors[0].categorical:
                x += term.encode(codes)
            else:
                x.append(means[taken : taken + len(term.columns)].T)
                taken += len(term.columns)
        return Block(tuple(x), (means[taken:].T,), weight)


def _columns(pieces: Pieces) -> list[Floats]:
    return [z for piece in pieces for z in np.atleast_2d(piece.astype(np.float64, copy=False).T)]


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
