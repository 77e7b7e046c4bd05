"""A design: the rows of a model, as blocks of numbers that can be passed over."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from hatmatrix.algebra.block import Block, RowSource, stacked, width
from hatmatrix.algebra.rows import group_sums
from hatmatrix.algebra.triangle import Triangle, merge, triangulate
from hatmatrix.arrays import Floats, added
from hatmatrix.design.blocks import BLOCK_VALUES, rows_per_block
from hatmatrix.design.cells import CellPlan
from hatmatrix.design.encoder import Encoder
from hatmatrix.design.passes import HeldRows, Pass, Rows
from hatmatrix.design.used_data import UsedData
from hatmatrix.errors import DataError
from hatmatrix.formulas.powers import ShiftedPower
from hatmatrix.formulas.schema import Schema
from hatmatrix.lazy import pd
from hatmatrix.sources.protocol import Batch, Merge, key_name
from hatmatrix.sources.screening import Census

T = TypeVar("T")

_RESPONSES = "responses"


class Design:
    """The rows that a model uses, and the schema that turns them into numbers.

    `prepare` makes one. Nothing here builds the whole design matrix unless `block` is asked to.
    Large data in memory are checked for edits at each pass; within `with design:`, at the first.
    """

    def __init__(self, rows: Rows, encoder: Encoder, schema: Schema | None = None) -> None:
        self._rows, self._encoder = rows, encoder
        self.schema = schema or encoder.schema
        self.threads, self.batch_threads = rows.threads, rows.batch_threads
        self._step = rows_per_block(encoder.schema.width + len(encoder.schema.responses) + 1)
        self._triangle: Triangle | None = None
        # Cuts the triangle from that of a design with more columns, which spares a pass.
        self._from_parent: Callable[[], Triangle] | None = None
        self._cell_rows: RowSource | None = None
        # All the rows, if they are few and have been coded already.
        self._small: Block | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_small": None}

    def __enter__(self) -> Self:
        self._rows.open()
        return self

    def __exit__(self, *error: object) -> None:
        self._rows.close()

    @property
    def n(self) -> int:
        """How many rows are used. For a file, the first question about rows takes a pass."""
        return self._census().used

    @property
    def n_dropped(self) -> int:
        return len(self._census().incomplete)

    @property
    def missing_responses(self) -> int:
        """How many rows lack the response; if it has several variables, the most that lack one."""
        missing, parts = self._census().missing, self.schema.response_parts
        variables = [key_name(name) for part in parts for name in part.variables]
        return max(missing.get(name, 0) for name in [*self.schema.responses, *variables])

    @property
    def weighted(self) -> bool:
        return self._encoder.weights is not None

    @property
    def data(self) -> UsedData:
        """The labels of the rows, and their columns before coding."""
        return UsedData(self._rows, self.schema, self._census())

    @property
    def index(self) -> "pd.Index[Any]":
        return self.data.index

    @property
    def dropped(self) -> "pd.Index[Any]":
        return self.data.dropped

    def _census(self) -> Census:
        if self._rows.census is None:
            self.triangle()
        assert self._rows.census is not None
        return self._rows.census

    def has_extra(self, name: str) -> bool:
        return name in self._encoder.extras or name in self._encoder.by_position

    def extra_levels(self, name: str) -> tuple[object, ...]:
        """What the codes of one of the `extras` stand for. Every one of them occurs."""
        if (codes := self._encoder.by_position.get(name)) is not None:
            return tuple(range(codes.max() + 1))
        return self._encoder.extras[name][1].levels

    def same_grouping(self, first: str, second: str) -> bool:
        """Whether two of the `extras` are known to be one column of the data."""
        extras = self._encoder.extras
        given = self._encoder.by_position.keys() & {first, second}
        return not given and extras[first][0] == extras[second][0]

    # Passes

    @property
    def pass_cost(self) -> Literal["arithmetic", "coding", "reading"]:
        """The dearest step of a pass. If it is "arithmetic", `block` copies no regressor."""
        if not isinstance(self._rows, HeldRows):
            return "reading"
        all_used = self.n == self._rows.census.rows
        return "arithmetic" if all_used and self._encoder.gives_views else "coding"

    def reduce(
        self,
        summarise: Callable[[Block], T],
        merge: Merge[T],
        *,
        ordered: bool = False,
        in_place: bool = False,
        side_by_side: bool = False,
    ) -> T:
        """The merged summaries of one pass. No block is empty, and earlier rows come first.

        `ordered` says that the result depends on the order of the rows, which must then be fixed.
        `in_place` says that `summarise` never joins a block into one matrix.
        `side_by_side` gives a table's blocks to several threads, for work that cannot share one.
        """
        rows, step = self._rows, self._step
        if rows.verifiable and rows.census and rows.census.used <= step:
            return summarise(self.block())
        is_free = self._encoder.gives_views and (in_place or self._is_one_matrix())
        most = None if is_free and not side_by_side else step
        return self._run(summarise, merge, most, step, ordered, side_by_side)

    def _is_one_matrix(self) -> bool:
        keys = self._encoder.schema.x_keys
        if not isinstance(self._rows, HeldRows) or len(keys) != 1:
            return False
        return self._rows.head().columns[keys[0]].values.dtype == np.float64

    def _run(
        self,
        summarise: Callable[[Block], T],
        merge: Merge[T],
        step: int | None,
        step_copied: int | None,
        ordered: bool,
        side_by_side: bool = False,
    ) -> T:
        encoder = self._encoder
        work = partial(_summarise, encoder, summarise)
        located = bool(encoder.by_position or encoder.known_codes)
        return self._rows.run(
            Pass(encoder.keys(), work, merge, step, step_copied, located, side_by_side, not ordered)
        )

    def collect(self, by_row: Callable[[Block], NDArray[Any]]) -> NDArray[Any]:
        """What a function gives for the rows of each block, joined in row order."""
        portions = self.reduce(lambda block: [by_row(block)], operator.add, ordered=True)
        return portions[0] if len(portions) == 1 else np.concatenate(portions)

    def block(self) -> Block:
        """All the rows at once. It may share memory with the data, so do not edit it."""
        if self._small is not None:
            self._rows.verify()
            return self._small
        block = stacked(self._run(lambda block: [block], operator.add, None, None, ordered=True))
        if self._rows.verifiable and len(block) * self._encoder.schema.width <= BLOCK_VALUES:
            self._small = block
        return block

    def weights(self) -> Floats:
        """The weight of each row used."""
        if self.weighted or self._encoder.changes:
            return self.collect(Block.row_weights)
        return np.ones(self.n)

    def unrecorded_weights(self) -> Floats | None:
        """The weights of the rows, if there is no intercept to record their sum in a triangle."""
        return self.weights() if self.weighted and not self.schema.intercept else None

    def unrecorded_total(self) -> float | None:
        """The sum of `unrecorded_weights`, if there are any; taken a block at a time."""
        if self.schema.intercept or not self.weighted:
            return None
        return self.reduce(lambda block: float(block.row_weights().sum()), float.__add__)

    def triangle(self) -> Triangle:
        """The triangle of the rows, which takes a pass the first time."""
        if self._triangle is None and self._from_parent:
            self._triangle, self._from_parent = self._from_parent(), None
        if self._triangle is None:
            self._triangle = self._triangulate()
        return self._triangle

    def _triangulate(self) -> Triangle:
        rows, encoder, schema = self._rows, self._encoder, self._encoder.schema
        intercept, threads = self.schema.intercept, rows.batch_threads
        may_have_cells = not (encoder.changes or schema.passes_through)
        if may_have_cells and rows.census and (plan := CellPlan.of(schema, rows.census.used)):
            cells = plan.run(rows, encoder)
            self._cell_rows = None if cells.varying or len(schema.responses) > 1 else cells
            return cells.triangle(intercept=intercept, threads=self.threads)
        summarise = partial(triangulate, intercept=intercept, threads=threads)
        merged: Merge[Triangle] = partial(merge, threads=threads)
        return self.reduce(summarise, merged, in_place=True)

    @property
    def fewest_rows(self) -> RowSource:
        """Once there is a triangle: rows with the same least-squares fit, to refine it on."""
        return self._cell_rows or self

    def remember(self, first: Triangle, second: Triangle) -> None:
        """Spares `triangle` its pass, given the triangles of two parts that make up the rows."""
        if self._triangle is None:
            self._triangle = merge(first, second, threads=self.threads)

    # Other designs on the same rows

    def select(self, term_positions: Iterable[int]) -> "Design":
        """The same rows with only these terms, in this order."""
        positions = list(term_positions)
        return self._narrowed(
            self.schema.select(positions), self.schema.columns_of(positions), None
        )

    def response(self, position: int) -> "Design":
        """The same rows and terms with one of several responses."""
        return self._narrowed(self.schema.response(position), None, [position])

    def _narrowed(self, schema: Schema, x: list[int] | None, y: list[int] | None) -> "Design":
        if self._encoder.changes:
            design = self.map(partial(_with_columns, x, y), schema=schema)
        else:
            design = Design(self._rows, replace(self._encoder, schema=schema))
        design._from_parent = partial(self._triangle_of, x, y)
        return design

    def _triangle_of(self, x: list[int] | None, y: list[int] | None) -> Triangle:
        return self.triangle().select(x, y, threads=self.threads)

    def map(self, change: Callable[[Block], Block], *, schema: Schema | None = None) -> "Design":
        """The same rows, each block changed. `schema` describes them, if this one does not."""
        encoder = replace(self._encoder, changes=(*self._encoder.changes, change))
        return Design(self._rows, encoder, schema or self.schema)

    def transformed(self, position: int, name: str, power: ShiftedPower) -> "Design":
        """With a power taken of a term of one numeric column, in new rows too."""
        return self.with_schema(self.schema.transformed(position, name, power))

    def with_schema(self, schema: Schema) -> "Design":
        """The same rows, coded by another schema of the variables that they were screened on."""
        return Design(self._rows, replace(self._encoder, schema=schema))

    def with_extra(self, name: str, values: NDArray[Any]) -> "Design":
        """The same design, with one value for each row used riding along in `Block.extras`."""
        if len(values) != self.n:
            raise DataError(f"{name} has {len(values):,} values for the {self.n:,} rows used")
        encoder = replace(self._encoder, by_position={**self._encoder.by_position, name: values})
        design = Design(self._rows, encoder, self.schema)
        design._triangle, design._from_parent = self._triangle, self._from_parent
        return design

    def with_responses(self, values: Floats) -> "Design":
        """The same regressors and weights, with these columns as responses and no offset."""
        return self.with_extra(_RESPONSES, values).map(_with_given_responses)


def column_sums(design: Design, values: Floats) -> Floats:
    """The sum of each row of the design, with its intercept, times that row's value."""
    intercept, threads = design.schema.intercept, design.threads

    def summarise(block: Block) -> Floats:
        codes, shift = np.zeros(len(block), np.intp), np.zeros(intercept + width(block.x))
        own = block.extras[_RESPONSES]
        return group_sums(block, own, codes, 1, shift, intercept=intercept, threads=threads)

    return np.asarray(design.with_extra(_RESPONSES, values).reduce(summarise, added)[0])


def _summarise(encoder: Encoder, summarise: Callable[[Block], T], batch: Batch) -> T:
    return summarise(encoder.block(batch))


def _with_columns(x: list[int] | None, y: list[int] | None, block: Block) -> Block:
    return replace(
        block,
        x=block.x if x is None else (block.x_matrix()[:, x],),
        y=block.y if y is None else (block.y_matrix()[:, y],),
    )


def _with_given_responses(block: Block) -> Block:
    return Block(block.x, (block.extras[_RESPONSES],), block.weights, extras=block.extras)
