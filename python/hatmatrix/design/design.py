"""A design: the rows of a model, as blocks of numbers that can be passed over."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from hatmatrix.algebra.block import Block, RowSource, stacked, width
from hatmatrix.algebra.rows import group_sums
from hatmatrix.algebra.triangle import Triangle, merge, triangulate
from hatmatrix.arrays import Booleans, Floats, Integers, added
from hatmatrix.design.arrays import column_values, per_row_column
from hatmatrix.design.cells import Layout
from hatmatrix.design.encoder import Encoder
from hatmatrix.design.passes import Pass, Rows
from hatmatrix.errors import DataError, listing
from hatmatrix.formulas.schema import Schema
from hatmatrix.formulas.terms import Part
from hatmatrix.labels import RowLabels, as_given, names_among, shared_index
from hatmatrix.sources.dask_pairing import RUN_ONCE, in_memory, unpaired
from hatmatrix.sources.portions import joined
from hatmatrix.sources.protocol import Batch, Column, shown
from hatmatrix.sources.screening import Census

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")

# A block that has to be built holds about this many values.
BLOCK_VALUES = 2**21
_RESPONSES = "responses"
_Chosen = tuple[list[int] | None, list[int] | None]


class Design:
    """The rows that a model uses, and the schema that turns them into numbers.

    `prepare` makes one. Nothing here builds the whole design matrix unless `block` is asked to.
    """

    def __init__(self, rows: Rows, encoder: Encoder, schema: Schema | None = None) -> None:
        self._rows, self._encoder = rows, encoder
        self.schema = schema or encoder.schema
        self.threads = rows.threads
        self._triangle: Triangle | None = None
        # A design that has all the columns of this one, and their places in its triangle.
        self._parent: tuple[Design, _Chosen] | None = None
        self._small_block: Block | None = None
        self._cell_rows: RowSource | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_small_block": None}

    @property
    def n(self) -> int:
        """How many rows are used. For a file, the first question about rows takes a pass."""
        return self._census().used

    @property
    def weighted(self) -> bool:
        return self._encoder.weights is not None

    @property
    def index(self) -> "pd.Index[Any]":
        """The labels of the rows used."""
        keep = self._census().keep()
        return self._rows.labels(None if keep is None else np.flatnonzero(keep))

    @property
    def dropped(self) -> "pd.Index[Any]":
        """The labels of the rows that were left out for being incomplete."""
        if self.n_dropped and not self._rows.source.fixed_order:
            raise DataError(f"rows that come in no fixed order have no labels; {RUN_ONCE}")
        return self._rows.labels(self._census().incomplete)

    @property
    def n_dropped(self) -> int:
        return len(self._census().incomplete)

    @property
    def in_memory(self) -> bool:
        return self._rows.in_memory

    def rows_labelled(self, labels: object) -> Booleans:
        """Which of the rows used have this label, or one of these."""
        index = self.index
        single = isinstance(labels, str) or (isinstance(labels, tuple) and index.nlevels > 1)
        wanted = list(labels) if isinstance(labels, Iterable) and not single else [labels]
        chosen = index.to_flat_index().isin(wanted)
        present = set(index[chosen])
        if not wanted or (wanted := [label for label in wanted if label not in present]):
            raise DataError(
                f"give labels of rows that the fit used, not {listing(wanted) or 'none'}"
            )
        return chosen

    def extra_levels(self, name: str) -> tuple[object, ...]:
        """What the codes of one of the `extras` stand for. Every one of them occurs."""
        return self._encoder.extras[name][1].levels

    def _census(self) -> Census:
        if self._rows.census is None:
            self.triangle()
        assert self._rows.census is not None
        return self._rows.census

    def __enter__(self) -> Self:
        """Within the block, large data in memory are checked for edits at the first pass only."""
        self._rows.open()
        return self

    def __exit__(self, *error: object) -> None:
        self._rows.close()

    def unchanged(self) -> Self:
        return self

    def triangle(self) -> Triangle:
        if self._triangle is None:
            self._triangle = self._from_parent() if self._parent else self._triangulate()
            self._parent = None
        return self._triangle

    @property
    def fewest_rows(self) -> RowSource:
        """Once there is a triangle: rows with the same least-squares fit, to refine it on."""
        return self._cell_rows or self

    def remember(self, first: Triangle, second: Triangle) -> None:
        """Spares `triangle` its pass, given the triangles of two parts that make up the rows."""
        if self._triangle is None:
            self._triangle = merge(first, second, threads=self.threads)

    def _from_parent(self) -> Triangle:
        assert self._parent is not None
        parent, columns = self._parent
        return parent.triangle().select(*columns, threads=self.threads)

    def _triangulate(self) -> Triangle:
        encoder, census = self._encoder, self._rows.census
        plain = encoder.changes or encoder.schema.passes_through
        if census is not None and not plain and (layout := Layout.of(encoder.schema, census.used)):
            triangle, self._cell_rows = layout.triangle(self._rows, encoder.keys(), encoder.outcome)
            return triangle
        threads = self._rows.batch_threads
        summarise = partial(triangulate, intercept=self.schema.intercept, threads=threads)
        merged: Callable[[Triangle, Triangle], Triangle] = partial(merge, threads=threads)
        return self._run(summarise, merged, copies=False)

    def triangle_with_intercept(self) -> Triangle:
        """Whether or not the model has one."""
        summarise = partial(triangulate, intercept=True, threads=self._rows.batch_threads)
        return self._run(summarise, merge, copies=False)

    def reduce(
        self, summarise: Callable[[Block], T], merge: Callable[[T, T], T], *, ordered: bool = False
    ) -> T:
        """One pass. No block is empty, and `merge` is given earlier rows first.

        `ordered` says that the result depends on the order of the rows, which must then be fixed.
        """
        return self._run(summarise, merge, copies=True, ordered=ordered)

    def _run(
        self,
        summarise: Callable[[Block], T],
        merge: Callable[[T, T], T],
        copies: bool,
        ordered: bool = False,
    ) -> T:
        """`copies` says that `summarise` may join the pieces of a block into one matrix."""
        encoder = self._encoder
        columns = encoder.schema.width + len(encoder.schema.responses) + 1
        step = max(BLOCK_VALUES // columns, 2 * columns)
        if self._rows.in_memory and self.n <= step:
            return summarise(self.block())
        whole = encoder.schema.passes_through and not encoder.changes
        whole = whole and (not copies or self._rows.is_matrix(encoder.schema.x_keys))
        work = partial(_summarise_block, encoder, summarise)
        located = bool(encoder.by_position)
        return self._rows.run(
            Pass(
                encoder.keys(),
                work,
                merge,
                None if whole else step,
                step,
                located,
                any_order=not ordered,
            )
        )

    def collect(self, by_row: Callable[[Block], NDArray[Any]]) -> NDArray[Any]:
        """What a function gives for the rows of each block, joined in row order."""
        portions = self.reduce(lambda block: [by_row(block)], operator.add, ordered=True)
        return portions[0] if len(portions) == 1 else np.concatenate(portions)

    def block(self) -> Block:
        """All the rows at once. It may share memory with the data, so do not edit it."""
        if self._small_block is not None:
            self._rows.verify()
            return self._small_block
        encoder = self._encoder
        work = Pass(
            encoder.keys(),
            lambda batch: [encoder.block(batch)],
            operator.add,
            None,
            None,
            bool(encoder.by_position),
        )
        block = stacked(self._rows.run(work))
        if self._rows.in_memory and len(block) * self.schema.width <= BLOCK_VALUES:
            self._small_block = block
        return block

    def whole_matrix(self) -> NDArray[Any] | None:
        """The user's own X, if the rows used are just that."""
        encoder = self._encoder
        plain = self.in_memory and encoder.schema.passes_through and not encoder.changes
        if (
            not (plain and self._rows.is_matrix(encoder.schema.x_keys))
            or self._census().keep() is not None
        ):
            return None
        return self.block().x[0]

    def select(self, term_positions: Iterable[int]) -> "Design":
        """The same rows with only these terms, in this order."""
        positions = list(term_positions)
        schema, columns = self.schema.select(positions), self.schema.columns_of(positions)
        return self._part(schema, (columns, None), partial(_with_columns, columns))

    def response(self, position: int) -> "Design":
        """The same rows and terms with one of several responses."""
        places = (None, [position])
        return self._part(self.schema.response(position), places, partial(_with_response, position))

    def _part(self, schema: Schema, places: _Chosen, cut: Callable[[Block], Block]) -> "Design":
        if self._encoder.changes:
            design = self.map(cut, schema=schema)
        else:
            design = Design(self._rows, replace(self._encoder, schema=schema))
        design._parent = (self, places)
        return design

    def map(self, change: Callable[[Block], Block], *, schema: Schema | None = None) -> "Design":
        """The same rows, each block changed. `schema` describes them, if this one does not."""
        encoder = replace(self._encoder, changes=(*self._encoder.changes, change))
        return Design(self._rows, encoder, schema or self.schema)

    def transformed(
        self, position: int, name: str, function: Callable[[Floats], Floats]
    ) -> "Design":
        """With a function applied to a term of one numeric column, in new rows too."""
        schema = self.schema.transformed(position, name, function)
        return Design(self._rows, replace(self._encoder, schema=schema))

    def with_extra(self, name: str, values: NDArray[Any]) -> "Design":
        """The same design, with one value for each row used riding along in `Block.extras`."""
        if len(values) != self.n:
            raise DataError(f"{name} has {len(values):,} values for the {self.n:,} rows used")
        encoder = replace(self._encoder, by_position={**self._encoder.by_position, name: values})
        design = Design(self._rows, encoder, self.schema)
        design._triangle, design._parent = self._triangle, self._parent
        return design

    def with_responses(self, values: Floats) -> "Design":
        """The same regressors and weights, with these columns as responses and no offset."""
        return self.with_extra(_RESPONSES, values).map(_with_given_responses)

    def for_all_rows(self, values: Floats) -> Floats:
        """Values for the rows used, in their places among all rows of the data; 0 elsewhere."""
        keep = self._census().keep()
        if keep is None:
            return values
        spread = np.zeros(len(keep))
        spread[keep] = values
        return spread

    def weights(self) -> Floats:
        """The weight of each row used."""
        return (
            self.collect(Block.row_weights)
            if self.weighted or self._encoder.changes
            else np.ones(self.n)
        )

    def column_sums(self, values: Floats) -> Floats:
        """The sum of each row of the design, with its intercept, times that row's value."""
        summarise = partial(_column_sums, self.schema.intercept, self.threads)
        return self.with_extra(_RESPONSES, values).reduce(summarise, added)

    def level_codes(self, parts: Sequence[Part]) -> Integers:
        """For each of these factors of the model, a row with each used row's level, from 0."""
        keys = list(dict.fromkeys(name for part in parts for name in part.variables))
        work = Pass(keys, partial(_level_codes, parts), operator.add, None, BLOCK_VALUES)
        return np.concatenate(self._rows.run(work), axis=1)

    def codes(self, option: str, labels: Any) -> Integers:
        """0, 1, ... for the labels in a named column, or given for each row."""
        import pandas as pd

        if np.isscalar(labels):
            if str(labels) not in self._rows.screen.names:
                self._rows.source.expect_labels([str(labels)])
            values = self.variables([labels]).iloc[:, 0]
        else:
            values = self._on_rows_used(option, in_memory(f"{option}=", labels))
        codes: Integers = pd.factorize(np.asarray(values), sort=False)[0]
        if codes.min() < 0:
            raise DataError(f"{option}= is missing in {np.count_nonzero(codes < 0):,} rows used")
        return codes

    def _on_rows_used(self, option: str, given: Any) -> Any:
        """From a value for each row used, or for each row of the data."""
        values = column_values(per_row_column(option, given))
        census = self._census()
        if len(values) not in (census.used, census.rows):
            raise DataError(f"{option}= must name a column, or have a value for each row")
        if not self._rows.source.fixed_order:
            raise unpaired(f"{option}=")
        every_row = len(values) == census.rows
        labels = self._rows.labels(None) if every_row else self.index
        shared_index({"the data": RowLabels(labels), f"{option}=": given})
        keep = census.keep()
        return values[keep] if every_row and keep is not None else values

    def variables(self, names: Sequence[Any], *, any_order: bool = False) -> "pd.DataFrame":
        """Columns of the data on the rows used, whether or not they are in the model.

        Text comes as a Categorical, and a date as a number of days. `any_order` is for a caller
        that only sums over the rows, and so needs no fixed order.
        """
        import pandas as pd

        among = [*self._rows.source.names, *self.schema.variables, *self.schema.responses]
        # A column labelled 0 may be asked for as 0, "0" or "x0".
        spelled = dict(zip(map(str, as_given(among)), among, strict=True))
        inner = [spelled.get(name, name) for name in names_among(names, among)]
        places = dict(zip(names, map(self.schema.locate, inner), strict=True))
        known = {*self._rows.source.names, *self._rows.screen.names}
        if absent := [name for name, (key, _) in places.items() if key not in known]:
            raise DataError(
                f"the data have no column {listing(map(repr, absent))}; they have "
                f"{listing(map(shown, self._rows.source.names or self.schema.variables), 12)}"
            )
        index = self.index
        keys = list(dict.fromkeys(key for key, _ in places.values()))
        step = max(BLOCK_VALUES // (self.schema.width + 1), 1)
        work = Pass(keys, partial(_pick, places), operator.add, None, step, any_order=any_order)
        portions = self._rows.run(work)
        columns = {name: joined([portion[name] for portion in portions]) for name in places}
        return pd.DataFrame({name: column_values(c) for name, c in columns.items()}, index=index)


def _summarise_block(encoder: Encoder, summarise: Callable[[Block], T], batch: Batch) -> T:
    return summarise(encoder.block(batch))


def _with_columns(columns: list[int], block: Block) -> Block:
    return replace(block, x=(block.x_matrix()[:, columns],))


def _with_response(position: int, block: Block) -> Block:
    return replace(block, y=(block.y_matrix()[:, position],))


def _with_given_responses(block: Block) -> Block:
    return Block(block.x, (block.extras[_RESPONSES],), block.weights)


def _column_sums(intercept: bool, threads: int, block: Block) -> Floats:
    codes, shift = np.zeros(len(block), np.intp), np.zeros(intercept + width(block.x))
    values = block.extras[_RESPONSES]
    return np.asarray(
        group_sums(block, values, codes, 1, shift, intercept=intercept, threads=threads)[0]
    )


def _level_codes(parts: Sequence[Part], batch: Batch) -> list[Integers]:
    return [np.array([part.evaluate(batch.columns) for part in parts], np.intp)]


def _pick(places: Mapping[str, tuple[str, int | None]], batch: Batch) -> list[dict[str, Column]]:
    columns = batch.columns
    return [
        {
            name: columns[key] if at is None else Column(columns[key].values[:, at].copy())
            for name, (key, at) in places.items()
        }
    ]
