"""The rows that a prediction is asked for."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Booleans, Floats
from hatmatrix.design.absorption import absorb_options, absorbed_key
from hatmatrix.design.arrays import per_row_column
from hatmatrix.design.new_columns import check_units, model_columns, read_by_name
from hatmatrix.errors import DataError, check_choice, listing
from hatmatrix.formulas.matrices import MatrixSchema, X
from hatmatrix.formulas.nodes import Columns, floats
from hatmatrix.formulas.schema import PLAIN_NUMBERS, Schema
from hatmatrix.formulas.terms import OFFSET, Part
from hatmatrix.formulas.unseen import UnseenError
from hatmatrix.labels import RowLabels, shared_index
from hatmatrix.lazy import pd
from hatmatrix.printing import inert
from hatmatrix.sources.columns import instance_of, to_column
from hatmatrix.sources.dask_pairing import RUN_ONCE, is_dask_frame, shuffles
from hatmatrix.sources.opening import open_data
from hatmatrix.sources.portions import take
from hatmatrix.sources.protocol import Batch, Column, argument_key
from hatmatrix.sources.screening import Screen


class NewRows:
    """Rows that a user gives, or one `Batch`, coded as the model's own rows were.

    `offset` is needed if, and only if, the model was given its offset as an array, and
    likewise `absorb`. With `unseen="nan"`, a row with a level or a value that the model cannot code
    counts as incomplete.
    """

    def __init__(
        self,
        schema: Schema,
        new: object,
        *,
        offset: object = None,
        weights: object = None,
        absorb: object = None,
        unseen: str = "raise",
    ) -> None:
        check_choice("unseen", unseen, ("raise", "nan"))
        _check_order(new)
        self._new, self._weights = new, weights
        groups = absorb_options(absorb)
        self._labels = _row_labels(schema, new, {"offset": offset, "weights": weights, **groups})
        batch = model_columns(schema, new)
        check_units(schema, batch)
        if groups or schema.absorbed:
            batch = _with_groups(schema, batch, groups)
        try:
            # The block holds the complete rows alone.
            self.block, self.complete = _coded(schema, _with_offset(schema, batch, offset), unseen)
        except UnseenError as error:
            raise DataError(f"{error}. With unseen='nan', such rows get NaN") from None

    def __len__(self) -> int:
        return len(self.complete)

    def collect(self, by_row: Callable[[Block], Floats]) -> Floats:
        """What a function gives for the rows of a block, with NaN for incomplete ones."""
        found = by_row(self.block)
        if len(found) == len(self):
            return found
        padded = np.full((len(self), *found.shape[1:]), np.nan)
        padded[self.complete] = found
        return padded

    @property
    def index(self) -> pd.Index[Any] | None:
        """The labels of the rows, if they have any."""
        return None if self._labels is None else inert(self._labels)

    def weights(self) -> Floats:
        """The weight of each row, complete or not; 1 if none were given."""
        given = self._weights
        if isinstance(given, str):
            # If there is no such column, the name is refused as any other text is.
            with suppress(DataError, LookupError, TypeError, ValueError):
                given = _numeric_column(self._new, given)
        return row_weights(given, len(self))


def row_weights(given: Any, count: int) -> Floats:
    """A positive weight for each of `count` rows, from a number or an array; 1 for None."""
    if given is None:
        return np.ones(count)
    wrong = DataError(
        f"weights= must be a number, a numeric column of the new table or {count:,} values"
    )
    if isinstance(given, str):
        raise wrong
    try:
        values = np.asarray(given, float)
        values = np.broadcast_to(values[:, 0] if values.shape == (count, 1) else values, count)
    except (TypeError, ValueError):
        raise wrong from None
    if ((values <= 0) | np.isinf(values)).any():
        raise DataError("the weights of new rows must be positive and finite")
    return values


def linear_forms(schema: Schema, table: object) -> Floats:
    """Complete new rows as linear forms in the coefficients. Offsets play no part.

    A date or a duration may be given as its number of days.
    """
    bare = replace(schema, offsets=())
    block, _ = _coded(bare, model_columns(bare, table), "raise")
    return np.column_stack([np.ones((len(block), int(schema.intercept))), *block.x])


def _coded(schema: Schema, batch: Batch, unseen: str) -> tuple[Block, Booleans]:
    """The rows that can be coded, and which of the batch they are."""
    titles = None
    if isinstance(schema, MatrixSchema) and (schema.given or schema.chosen):
        titles = {X: schema.chosen_names}
    columns = {
        name: _in_order(name, column, schema.kinds.get(name, PLAIN_NUMBERS).order, unseen)
        for name, column in batch.columns.items()
    }
    batch, screen = Batch(columns, batch.rows, batch.start), Screen(list(columns), titles=titles)
    keep = screen.census(batch, screen.digest(batch, 1)[1]).keep()
    complete = np.ones(batch.rows, dtype=bool) if keep is None else keep
    try:
        return _block(schema, columns, complete), complete
    except UnseenError:
        if unseen == "raise":
            raise
    regressors = (part for term in schema.terms for part in term.factors)
    for part in {*schema.offsets, *schema.absorbed, *regressors}:
        complete = _known_to(part, columns, complete)
    return _block(schema, columns, complete), complete


def _block(schema: Schema, columns: Columns, keep: Booleans) -> Block:
    if not (count := np.count_nonzero(keep)):
        extras = {absorbed_key(at): np.empty(0, np.intp) for at in range(len(schema.absorbed))}
        offset = np.empty(0) if schema.offsets else None
        return Block((np.empty((0, schema.width)),), offset=offset, extras=extras)
    if count < len(keep):
        columns = {name: take(column, slice(None), keep) for name, column in columns.items()}
    extras = {
        absorbed_key(at): part.evaluate(columns).astype(np.intp)
        for at, part in enumerate(schema.absorbed)
    }
    x = schema.x(columns) or (np.empty((count, 0)),)
    return Block(x, offset=schema.offset(columns), extras=extras)


def _known_to(part: Part, columns: Columns, keep: Booleans) -> Booleans:
    """Those of the rows to `keep` that the part can code. Each call in it may object once."""
    keep = keep.copy()
    while keep.any():
        try:
            part.evaluate({name: take(columns[name], slice(None), keep) for name in part.variables})
        except UnseenError as error:
            keep[np.flatnonzero(keep)[error.rows]] = False
        else:
            break
    return keep


def _in_order(name: str, column: Column, order: tuple[Hashable, ...] | None, unseen: str) -> Column:
    """Labels compare as they did in the fit, whatever order the new rows declare."""
    if column.labels is None:
        return column
    if order is None:
        return replace(column, declared=False)
    places = {label: place for place, label in enumerate(order)}
    codes = np.array([*(places.get(label, -1) for label in column.labels), -1])[column.values]
    strange = (codes < 0) & (column.values >= 0)
    if unseen == "raise" and strange.any():
        label = column.labels[column.values[strange][0]]
        raise UnseenError(f"{name} has the level {label!r}, not one of {listing(order)}", strange)
    return Column(codes, order, declared=True)


def _with_offset(schema: Schema, batch: Batch, offset: object) -> Batch:
    needed = any(OFFSET in part.variables for part in schema.offsets)
    if needed and offset is None:
        raise DataError(
            "the model's offset was an array, so new rows need theirs: pass offset=, or fit with "
            "offset= naming a column"
        )
    if offset is None:
        return batch
    if not needed:
        raise DataError("offset= is only for a model that was given its offset as an array")
    column, rows = to_column("offset", offset), batch.rows
    if (shape := column.values.shape) not in ((), (rows,), (rows, 1)):
        raise DataError(f"offset has the shape {shape}, but there are {rows} new rows")
    column = replace(column, values=np.broadcast_to(column.values.reshape(-1), rows))
    return replace(batch, columns={**batch.columns, OFFSET: column})


def _with_groups(schema: Schema, batch: Batch, given: Mapping[str, Any]) -> Batch:
    """With the values of the absorbed factors that were not columns of the data."""
    needed = {part.node.text for part in schema.absorbed} - batch.columns.keys()
    values = {argument_key(option): v for option, v in given.items() if not isinstance(v, str)}
    if values and not needed:
        raise DataError("absorb= is only for a model that was given its groups as values")
    if values.keys() != needed:
        raise DataError(
            "the model was given its groups as values, so new rows need theirs: pass absorb= in "
            "the form that it had in the fit, or fit with absorb= naming columns"
        )
    columns = {key: per_row_column("absorb", own) for key, own in values.items()}
    for column in columns.values():
        if len(column.values) != batch.rows:
            raise DataError(f"absorb has {len(column.values)} values for {batch.rows} new rows")
    return replace(batch, columns={**batch.columns, **columns}) if columns else batch


def _numeric_column(new: Any, name: str) -> Floats:
    if isinstance(new, Mapping) or instance_of(new, "pandas", "Series"):
        return np.asarray(new[name], float)
    if not isinstance(new, Batch):
        new = read_by_name(open_data(new, mentioned=[name], threads=1), [name])
    return floats(name, new.columns[name])


def _check_order(new: object) -> None:
    """Predictions come without their rows, so these must be in an order that can be had again."""
    if instance_of(new, "polars", "LazyFrame"):
        fixed = open_data(new, mentioned=(), threads=1).fixed_order
    else:
        fixed = not shuffles(new)
    if not fixed:
        raise DataError(f"the new rows come in no fixed order, as after a join; {RUN_ONCE}")


def _row_labels(schema: Schema, new: Any, beside: Mapping[str, object]) -> pd.Index[Any] | None:
    """The labels of new rows. What comes `beside` them must have no others."""
    labelled = new
    if is_dask_frame(new) and shared_index(beside) is not None:
        labelled = RowLabels(new.index.compute())
    elif instance_of(new, "pandas", "Series"):
        variables = schema.variables
        # Otherwise it is one row, and its index names the columns.
        is_column = len(variables) == 1 and not set(variables) <= set(map(str, new.index))
        new = labelled = new if is_column else None
    shared_index({"the new rows": labelled, **beside})
    return shared_index({"the new rows": new})
