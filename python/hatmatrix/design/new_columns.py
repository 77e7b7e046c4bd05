"""The columns that a model needs, found among new rows: by name wherever there are names."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hatmatrix.errors import DataError, listing
from hatmatrix.formulas.expressions import normal, spellings
from hatmatrix.formulas.matrices import MatrixSchema, X, as_matrix, with_gaps
from hatmatrix.formulas.schema import UNIT_NAMES, FormulaSchema, Schema
from hatmatrix.formulas.terms import only_labels
from hatmatrix.labels import as_given, name_for, names_among
from hatmatrix.sources.arrow_notes import restored
from hatmatrix.sources.columns import instance_of, is_logical
from hatmatrix.sources.dask_pairing import is_dask_frame
from hatmatrix.sources.opening import open_data
from hatmatrix.sources.portions import joined
from hatmatrix.sources.protocol import Batch, Column, Source
from hatmatrix.sources.tables import as_table, pandas_matrix


def model_columns(schema: Schema, new: object) -> Batch:
    """The variables of new rows, under the names that they had in the fit."""
    if isinstance(new, Batch):
        keys = _keys(list(new.columns), list(schema.variables))
        return replace(new, columns={name: new.columns[key] for name, key in keys.items()})
    return _new_x(schema, new) if isinstance(schema, MatrixSchema) else _by_name(schema, new)


def expect_labels(schema: Schema, source: Source) -> None:
    """Tell a source of new rows which of its columns the model takes as labels."""
    text = {name for name, kind in schema.variables.items() if kind.is_text}
    source.expect_labels(text, text=True)
    if isinstance(schema, FormulaSchema):
        source.expect_labels(only_labels([*schema.parts, *schema.offsets, *schema.absorbed]) - text)


def read_by_name(source: Source, names: Sequence[str]) -> Batch:
    """All the rows of these columns, as one batch."""
    keys = _keys(source.names, names)
    batches = source.reduce(list(keys.values()), lambda batch: [batch], operator.add, None)
    columns = {name: joined([b.columns[key] for b in batches]) for name, key in keys.items()}
    return Batch(columns, sum(batch.rows for batch in batches), 0)


def check_units(schema: Schema, batch: Batch) -> None:
    """Dates and durations become days, but a plain number does not say what it counts."""
    if X in batch.columns and not schema.kinds:
        return
    for name, kind in schema.variables.items():
        column, held = batch.columns.get(name), UNIT_NAMES[kind.unit]
        if column is None and kind.unit is not None:
            raise DataError(
                f"{name} held {held} in the fit, so the new rows must be a table with {held} in "
                "that column"
            )
        if column is None or column.unit == kind.unit or not kind.numeric:
            continue
        if column.labels is None and not np.isnan(column.values).all():
            raise DataError(
                f"{name} held {held} in the fit, but holds {UNIT_NAMES[column.unit]} in the new "
                f"rows; give {held}"
            )


def _keys(own: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """For each name, the new rows' own spelling of it."""
    present = spellings(own)
    if absent := [name for name in names if name not in present and normal(name) not in present]:
        raise DataError(
            f"the new rows have no column {listing(map(repr, absent))}, which the model needs; "
            f"they have {listing(own, 12)}"
        )
    return {name: present.get(name) or present[normal(name)] for name in names}


def _by_name(schema: Schema, new: Any) -> Batch:
    names = list(schema.variables)
    if instance_of(new, "pandas", "Series"):
        # It is a column if it has a variable's name, and otherwise one row.
        new = {new.name: new} if str(new.name) in names else new.to_dict()
    source = open_data(new, mentioned=names, threads=1)
    expect_labels(schema, source)
    return read_by_name(source, names)


def _new_x(schema: MatrixSchema, new: Any) -> Batch:
    if is_dask_frame(new):
        new = new.compute()
    if instance_of(new, "pandas", "Series"):
        if _is_one_row(schema, new):
            new = new.to_dict()
        elif schema.given and schema.full_width == 1 and new.name is not None:
            new = new.to_frame()
    table = as_table(restored(new, schema.chosen_names))
    if table is None:
        if schema.given and not _is_array(new):
            return _by_name(schema, new)
        if (schema.offsets or schema.absorbed) and len(schema.variables) > schema.width:
            role, name = "column" if schema.absorbed else "offset", list(schema.variables)[-1]
            raise DataError(f"the new rows need the {role} {name}, so pass them as a table")
        return _by_position(schema, as_matrix("the new X", new))
    if schema.given:
        table.names = names_among(as_given(table.names), schema.all_names)
    names = list(schema.variables)
    beside = schema.offsets or schema.absorbed
    whole = table.names == names and not beside and schema.chosen is None
    if whole and instance_of(new, "pandas", "DataFrame"):
        matrix = pandas_matrix(new)
        if matrix is not None:
            return _by_position(schema, as_matrix("the new X", matrix))
    named_groups = any(part.node.text in names for part in schema.absorbed)
    if set(names) <= set(table.names) or named_groups or not _is_positional(schema, table.names):
        return read_by_name(table, names)
    columns = table.read(table.names).columns.values()
    if any(column.labels and not is_logical(column.labels) for column in columns):
        return read_by_name(table, names)
    values = np.array([*map(with_gaps, columns)], dtype=float)
    return _by_position(schema, values.T.reshape(table.rows, -1))


def _is_array(value: object) -> bool:
    if isinstance(value, list | tuple):
        return not any(isinstance(item, str) for item in value[:1])
    return isinstance(value, Real) or hasattr(value, "__array__")


def _is_one_row(schema: MatrixSchema, series: Any) -> bool:
    """Whether a Series is a row whose index names the columns, rather than bare values."""
    names = list(schema.chosen_names)
    if schema.full_width == 1:
        return len(series) == 1 and names_among(series.index, names) == names
    if set(names) <= set(names_among(series.index, schema.all_names)):
        return schema.width > 1 or len(series) <= schema.full_width
    return schema.width > 1 and not _is_positional(schema, [*map(name_for, series.index)])


def _is_positional(schema: MatrixSchema, names: Sequence[str]) -> bool:
    """Whether columns that lack some of the model's names may be taken in their order."""
    labels, counted = list(as_given(names)), list(range(len(names)))
    if not schema.given:
        # Without names to match, only numbers out of their order show that something is amiss.
        return labels == counted or set(labels) != set(counted)
    numbered = [*map(str, labels)] == [*map(str, counted)]
    return numbered and not set(labels) & set(as_given(schema.all_names))


def _by_position(schema: MatrixSchema, matrix: NDArray[Any]) -> Batch:
    """The matrix may have all the columns of the fit's X, or only those that were chosen."""
    width, full_width = schema.width, schema.full_width
    if matrix.ndim == 1:
        is_column = full_width == 1 or (width == 1 and len(matrix) != full_width)
        matrix = matrix[:, np.newaxis] if is_column else matrix[np.newaxis]
    if matrix.shape[1] == full_width and schema.chosen is not None:
        columns = zip(schema.chosen_names, schema.chosen, strict=True)
        return Batch({name: Column(matrix[:, at]) for name, at in columns}, len(matrix), 0)
    if matrix.shape[1] != width:
        raise DataError(
            f"the new X has {matrix.shape[1]} columns, but the model has {width} "
            f"({listing(schema.chosen_names)})"
        )
    return Batch({X: Column(matrix)}, len(matrix), 0)
