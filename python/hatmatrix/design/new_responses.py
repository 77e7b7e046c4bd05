"""The response of new rows, read through a model's own formula and labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats
from hatmatrix.design.arrays import per_row_column, response_columns
from hatmatrix.design.new_columns import read_by_name
from hatmatrix.errors import DataError, listing
from hatmatrix.formulas.binding import BoundFormula
from hatmatrix.formulas.expressions import spellings
from hatmatrix.formulas.grammar import parse
from hatmatrix.formulas.nodes import Columns, floats
from hatmatrix.formulas.schema import Schema
from hatmatrix.formulas.terms import Part
from hatmatrix.formulas.unseen import UnseenError
from hatmatrix.sources.columns import instance_of
from hatmatrix.sources.dask_pairing import in_memory
from hatmatrix.sources.opening import open_data
from hatmatrix.sources.portions import take
from hatmatrix.sources.protocol import Batch, key_name
from hatmatrix.sources.screening import Screen


def new_responses(schema: Schema, new: object, y: object, rows: int) -> Floats:
    """From `y`, or else from the new rows: a column for each part of the formula's left side.

    A factor gives the places of its levels, and an incomplete row NaN.
    """
    parts = _response_parts(schema)
    columns = _from_rows(parts, new) if y is None else _from_y(parts, y, rows)
    keep = np.ones(rows, bool)
    keep[Screen(list(columns)).census(Batch(columns, rows), False).incomplete] = False
    values = np.full((rows, len(parts)), np.nan)
    if keep.any():
        columns = {name: take(column, slice(None), keep) for name, column in columns.items()}
        try:
            values[keep] = Block((), tuple(part.evaluate(columns) for part in parts)).y_matrix()
        except UnseenError as error:
            raise DataError(f"in the new rows, the response {error}") from None
    return values


def holds_responses(schema: Schema, new: object) -> bool:
    """Whether the new rows have the columns that `new_responses` would read."""
    names = list(_names(_response_parts(schema)).values())
    try:
        present = spellings(open_data(_as_rows(new), mentioned=names, threads=1).names)
    except DataError:  # a bare matrix, whose columns have no names
        return False
    return all(name in present for name in names)


def _as_rows(new: Any) -> object:
    """One row may come as a Series, or as a dict of single values."""
    if isinstance(new, dict) or instance_of(new, "pandas", "Series"):
        return {name: [value] if np.isscalar(value) else value for name, value in new.items()}
    return new


def new_weights(option: str, given: Any, new: object, rows: int) -> Floats:
    """From a number, the name of a column or a value for each row; 1 for None. NaN is missing."""
    if isinstance(given, str):
        source = open_data(_as_rows(new), mentioned=[given], threads=1)
        column = read_by_name(source, [given]).columns[given]
    elif given is None or np.isscalar(given):
        column = per_row_column(option, np.full(rows, 1 if given is None else given))
    else:
        column = per_row_column(option, in_memory(option, given))
    values = np.array(floats(f"{option}=", column))
    if len(values) != rows:
        raise DataError(f"{option}= has {len(values):,} values for {rows:,} new rows")
    if ((values < 0) | np.isinf(values)).any():
        raise DataError(f"{option}= must be finite, and not negative")
    return values


def _response_parts(schema: Schema) -> Sequence[Part]:
    """With both counts of grouped events, and the transformation of a Box-Cox model's `fit`."""
    if schema.left_side is None or schema.response_parts[0].categorical:
        return schema.response_parts
    formula = parse(f"{schema.left_side} ~ 1")
    names = dict.fromkeys([*_names(schema.response_parts).values(), *formula.mentioned()])
    return BoundFormula(formula, spellings(list(names)), ()).responses


def _names(parts: Sequence[Part]) -> dict[str, str]:
    """The name of each column that they read. One that was passed as y keeps the name it had."""
    return {key: key_name(key) for part in parts for key in part.variables}


def _from_rows(parts: Sequence[Part], new: object) -> Columns:
    if isinstance(new, np.ndarray) and not new.dtype.names:
        raise DataError("the new X holds no response; give that too, as y")
    names = _names(parts)
    source = open_data(_as_rows(new), mentioned=list(names.values()), threads=1)
    for part in parts:
        if part.factor is not None:
            text = all(isinstance(value, str) for value in part.factor.values)
            source.expect_labels({names[key] for key in part.variables}, text=text)
    columns = read_by_name(source, list(names.values())).columns
    return {key: columns[name] for key, name in names.items()}


def _from_y(parts: Sequence[Part], y: Any, rows: int) -> Columns:
    """Columns are matched by name where they have the model's names, and else by position."""
    names, given = _names(parts), response_columns(in_memory("y", y))
    columns = list(given.values())
    if set(names.values()) <= set(given):
        columns = [given[name] for name in names.values()]
    if len(columns) != len(names):
        needed = listing(names.values())
        raise DataError(f"y has {len(columns)} columns, but the model needs {needed}")
    if len(columns[0].values) != rows:
        raise DataError(f"X has {rows:,} rows, but y has {len(columns[0].values):,}")
    return dict(zip(names, columns, strict=True))
