"""Passes over blocks: how many rows each block takes, and the quickest way to a triangle."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias, TypeVar

import numpy as np

from hatmatrix.algebra.block import Block, RowSource, stacked
from hatmatrix.algebra.triangle import Triangle, merge, triangulate
from hatmatrix.design.cells import CellPlan
from hatmatrix.design.encoder import Encoder
from hatmatrix.design.passes import HeldRows, Pass, Rows
from hatmatrix.sources.protocol import Batch, Merge

T = TypeVar("T")

# A block that has to be built holds about this many values.
BLOCK_VALUES = 2**21
PassCost: TypeAlias = Literal["arithmetic", "coding", "reading"]


@dataclass
class Blocks:
    """Rows, and the encoder that makes blocks of them."""

    rows: Rows
    encoder: Encoder
    # All the rows, if they are few and have been coded already.
    _small: Block | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_small": None}

    @property
    def cost(self) -> PassCost:
        if not isinstance(self.rows, HeldRows):
            return "reading"
        all_used = self.rows.census.used == self.rows.census.rows
        return "arithmetic" if all_used and self._are_views else "coding"

    @property
    def _are_views(self) -> bool:
        """Whether a block is the source's own columns, and so takes no memory."""
        return self.encoder.schema.passes_through and not self.encoder.changes

    def reduce(
        self,
        summarise: Callable[[Block], T],
        merge: Merge[T],
        *,
        ordered: bool = False,
        in_place: bool = False,
    ) -> T:
        """One pass. `in_place` says that `summarise` never joins a block into one matrix."""
        schema = self.encoder.schema
        columns = schema.width + len(schema.responses) + 1
        step = max(BLOCK_VALUES // columns, 2 * columns)
        if self.rows.verifiable and self.rows.census and self.rows.census.used <= step:
            return summarise(self.whole())
        unlimited = self._are_views and (in_place or self._is_one_matrix())
        return self._run(summarise, merge, None if unlimited else step, step, ordered)

    def _is_one_matrix(self) -> bool:
        keys = self.encoder.schema.x_keys
        if not isinstance(self.rows, HeldRows) or len(keys) != 1:
            return False
        return self.rows.head().columns[keys[0]].values.dtype == np.float64

    def _run(
        self,
        summarise: Callable[[Block], T],
        merge: Merge[T],
        step: int | None,
        step_copied: int | None,
        ordered: bool,
    ) -> T:
        encoder = self.encoder
        work, located = partial(_summarise, encoder, summarise), bool(encoder.by_position)
        return self.rows.run(
            Pass(encoder.keys(), work, merge, step, step_copied, located, any_order=not ordered)
        )

    def whole(self) -> Block:
        """All the rows as one block."""
        if self._small is not None:
            self.rows.verify()
            return self._small
        block = stacked(self._run(lambda block: [block], operator.add, None, None, ordered=True))
        small = len(block) * self.encoder.schema.width <= BLOCK_VALUES
        if small and self.rows.verifiable:
            self._small = block
        return block

    def triangle(self, intercept: bool) -> tuple[Triangle, RowSource | None]:
        """The triangle, and perhaps a few rows that have the same least-squares fit."""
        rows, encoder, schema = self.rows, self.encoder, self.encoder.schema
        may_have_cells = not (encoder.changes or schema.passes_through)
        if may_have_cells and rows.census and (plan := CellPlan.of(schema, rows.census.used)):
            cells = plan.run(rows, encoder)
            stand_in = None if cells.varying or len(schema.responses) > 1 else cells
            return cells.triangle(intercept=intercept, threads=rows.threads), stand_in
        summarise = partial(triangulate, intercept=intercept, threads=rows.batch_threads)
        merged: Merge[Triangle] = partial(merge, threads=rows.batch_threads)
        return self.reduce(summarise, merged, in_place=True), None


def _summarise(encoder: Encoder, summarise: Callable[[Block], T], batch: Batch) -> T:
    return summarise(encoder.block(batch))
