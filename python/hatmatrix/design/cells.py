"""Which factors of a formula make the cells of `algebra.cells`, and the pass that sums by them.

A cell is one combination of the levels of some factors. More factors leave fewer columns to reduce
in each row, but make more cells to code, so the choice goes by a rough model of the cost.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hatmatrix.algebra.block import Pieces
from hatmatrix.algebra.cells import CellRows, CellSums, merge_cells, sum_by_cell
from hatmatrix.arrays import Floats, Integers
from hatmatrix.design.encoder import Encoder
from hatmatrix.design.passes import Pass, Rows
from hatmatrix.formulas.schema import FormulaSchema, Schema
from hatmatrix.formulas.terms import Part, Term
from hatmatrix.sources.protocol import Batch

_MOST_MEANS = 2**20
_ROWS_AT_ONCE = 2**16
_VALUES_AT_ONCE = 2**21
# Rough costs in nanoseconds: of setting up the cells, and of centring one value.
_SETTING_UP = 300_000
_CENTRING = 4


def _row_cost(columns: int) -> float:
    """Nanoseconds to take a row of this many columns into a triangle."""
    return columns + 0.035 * columns**2


@dataclass(frozen=True)
class CellPlan:
    """The factors that make the cells. Terms with any other part are its `covariates`."""

    schema: FormulaSchema
    factors: tuple[Part, ...]

    @classmethod
    def of(cls, schema: Schema, rows: int) -> Self | None:
        """The quickest plan of a design, or None if coding every row is quicker still."""
        least = rows * _row_cost(schema.width)
        if not isinstance(schema, FormulaSchema) or least <= _SETTING_UP:
            return None
        factors = [part for part in schema.parts if part.categorical]
        factors.sort(key=lambda part: -len(part.levels or ()))
        best = None
        for count in range(1, len(factors) + 1):
            plan = cls(schema, tuple(factors[:count]))
            if plan.cells > rows:
                break
            if (cost := plan._cost(rows)) < least:
                best, least = plan, cost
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
        """How many columns vary within a cell, the responses among them."""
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

    def run(self, rows: Rows, encoder: Encoder) -> CellRows:
        """A row for each cell, from one pass."""
        summarise, step = partial(self._summarise, encoder), self._step
        sums = rows.run(Pass(encoder.keys(), summarise, merge_cells, step, step, side_by_side=True))
        varying = [column for term in self.covariates for column in term.columns]
        return CellRows(sums, self._regressors, self.schema.width, varying)

    def _summarise(self, encoder: Encoder, batch: Batch) -> CellSums:
        values = {part: part.evaluate(batch.columns) for part in self.schema.parts}
        cell = values[self.factors[0]].astype(np.int32)
        for part, levels in zip(self.factors[1:], self.shape[1:], strict=True):
            cell *= levels
            cell += values[part]
        x = tuple(piece for term in self.covariates for piece in term.encode(values))
        return sum_by_cell(encoder.outcome(batch, x), cell, self.cells)

    def _regressors(self, cells: Integers, means: Floats) -> Pieces:
        """X for these cells, given their means of the covariates."""
        codes = dict(zip(self.factors, np.unravel_index(cells, self.shape), strict=True))
        x: list[NDArray[Any]] = []
        for term in self.schema.terms:
            if self._is_constant(term):
                x += term.encode(codes)
            else:
                own, means = np.hsplit(means, [len(term.columns)])
                x.append(own)
        return tuple(x)
