"""A design on some of another's rows, as each fold of a cross-validation needs."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Booleans, Integers
from hatmatrix.design.absorbing import AbsorbedDesign, absorbed
from hatmatrix.design.design import Design
from hatmatrix.design.passes import HeldRows, Pass, Rows
from hatmatrix.design.used_data import UsedData
from hatmatrix.formulas.nodes import Name
from hatmatrix.formulas.schema import FormulaSchema, Schema
from hatmatrix.formulas.terms import Part
from hatmatrix.sources.portions import joined, take
from hatmatrix.sources.protocol import Batch
from hatmatrix.sources.tables import Table

T = TypeVar("T")


def subset(design: Design, keep: Booleans, triangle: Triangle | None = None) -> Design:
    """The design of those of the rows used that `keep` marks.

    It has the same columns, but its groupings lose the levels that no longer occur. Rows in memory
    are copied, unless their `triangle` is given, for a fit that needs little else.
    """
    if isinstance(design, AbsorbedDesign):
        return absorbed(subset(design.raw, keep))
    rows: Rows = _SomeRows(design._rows, keep)
    if triangle is None and isinstance(design._rows, HeldRows):
        table = Table.of(raw_rows(design, keep).columns, int(keep.sum()), None)
        rows = HeldRows(table, rows.screen, {}, rows.settings)
    assert rows.census is not None
    encoder, narrowed = (
        design._encoder,
        partial(_with_levels_in, UsedData(rows, design.schema, rows.census)),
    )
    factors = {
        key: narrowed(Part(key, Name(key), factor)).factor
        for key, factor in dict(encoder.extras.values()).items()
    }
    extras: dict[str, Any] = {
        name: (key, factors[key]) for name, (key, _) in encoder.extras.items()
    }
    groupings = {part: narrowed(part) for part in _groupings(design.schema)}
    encoder = replace(
        encoder,
        schema=_with_groupings(encoder.schema, groupings),
        extras=extras,
        by_position={name: _renumbered(own[keep]) for name, own in encoder.by_position.items()},
        known_codes={},
    )
    some = Design(rows, encoder, _with_groupings(design.schema, groupings))
    some._triangle = triangle
    return some


def raw_rows(design: Design, keep: Booleans) -> Batch:
    """The model's columns before coding, for those of the rows used that `keep` marks."""
    names = design._rows.screen.names
    work: Pass[list[Batch]] = Pass(names, lambda batch: [batch], operator.add, None, None)
    batches = _SomeRows(design._rows, keep).run(work)
    columns = {name: joined([batch.columns[name] for batch in batches]) for name in names}
    return Batch(columns, int(keep.sum()), 0)


class _SomeRows(Rows):
    """Each pass goes over the whole, and skips the other rows as if they had no weight."""

    def __init__(self, whole: Rows, keep: Booleans) -> None:
        super().__init__(whole.source, whole.screen, whole.settings._replace(progress=False))
        assert whole.census is not None
        self._whole, self._keep, self.verifiable = whole, keep, whole.verifiable
        used = whole.census.keep()
        skipped = np.flatnonzero(~keep) if used is None else np.flatnonzero(used)[~keep]
        self.census = replace(whole.census, weightless=np.append(whole.census.weightless, skipped))

    def run(self, work: Pass[T]) -> T:
        summarise = partial(_summary_of_kept, work.summarise, self._keep)
        merge = partial(_merged, work.merge)
        on_whole = Pass(work.names, summarise, merge, work.step_copied, work.step_copied, True)
        summaries: list[T] = self._whole.run(on_whole)
        return summaries[0]

    def head(self) -> Batch:
        return self._whole.head()

    def verify(self) -> None:
        self._whole.verify()


def _summary_of_kept(summarise: Callable[[Batch], T], keep: Booleans, batch: Batch) -> list[T]:
    """One summary, or none if no row is kept."""
    own = keep[batch.start :][: batch.rows]
    if not own.any():
        return []
    columns = {name: take(column, slice(None), own) for name, column in batch.columns.items()}
    start = int(np.count_nonzero(keep[: batch.start]))
    return [summarise(Batch(columns, int(np.count_nonzero(own)), start))]


def _merged(merge: Callable[[T, T], T], first: list[T], second: list[T]) -> list[T]:
    return [merge(first[0], second[0])] if first and second else first or second


def _groupings(schema: Schema) -> set[Part]:
    bars = schema.bars if isinstance(schema, FormulaSchema) else ()
    return {*schema.absorbed, *(part for bar in bars for part in bar.factors)}


def _with_groupings(schema: Schema, new: dict[Part, Part]) -> Schema:
    if schema.absorbed:
        return replace(schema, absorbed=tuple(new[part] for part in schema.absorbed))
    if isinstance(schema, FormulaSchema) and schema.bars:
        bars = (replace(b, factors=tuple(new[part] for part in b.factors)) for b in schema.bars)
        return replace(schema, bars=tuple(bars))
    return schema


def _with_levels_in(data: UsedData, part: Part) -> Part:
    """The factor with only the levels that these rows have."""
    assert part.factor is not None
    present: Integers = np.flatnonzero(np.bincount(data.level_codes([part])[0]))
    return replace(part, factor=part.factor.narrowed(present.tolist()))


def _renumbered(values: NDArray[Any]) -> NDArray[Any]:
    """Whole numbers are the codes of a grouping, which must have no gaps."""
    return np.unique(values, return_inverse=True)[1] if values.dtype.kind in "iu" else values
