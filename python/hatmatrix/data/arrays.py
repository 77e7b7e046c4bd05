"""X and y, in whatever containers they come, as one source."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hatmatrix.data.formulas.nodes import Name
from hatmatrix.data.formulas.terms import Part
from hatmatrix.data.matrices import X, as_matrix, regressor
from hatmatrix.data.schema import distinct_names
from hatmatrix.data.sources.columns import instance_of, to_array, to_column
from hatmatrix.data.sources.protocol import Column, Source, argument_key
from hatmatrix.data.sources.tables import Table, as_table, pandas_matrix, shared_index
from hatmatrix.errors import DataError


class Arrays(NamedTuple):
    """X is the source's column `X`, or if `separate` its columns `names`."""

    source: Source
    width: int
    names: Sequence[str] | None
    separate: bool
    responses: tuple[Part, ...]

    @property
    def titles(self) -> dict[str, Sequence[str]] | None:
        return {X: self.names} if self.names else None


def open_arrays(
    x: Any, y: Any, per_row: Mapping[str, Any], reserved: Collection[str], threads: int
) -> Arrays:
    """`per_row` are further arrays; `reserved` are columns of X that are not regressors."""
    if x is None or y is None:
        raise DataError("give a formula and its data, or X and y; one of them is None")
    index = None
    if type(x) is not np.ndarray or type(y) is not np.ndarray:
        if any(map(_is_dask, (x, y))):
            return _open_dask(x, y, per_row)
        index = shared_index({"X": x, "y": y})
    table, width, names, separate = _regressors(x, reserved, threads)
    table.index = index if index is not None else table.index
    responses = []
    for name, column in _responses(y).items():
        if len(column.values) != table.rows:
            raise DataError(f"X has {table.rows:,} rows, but y has {len(column.values):,}")
        responses.append(_response(name))
        table.columns[responses[-1].node.text] = column
    return Arrays(table, width, names, separate, tuple(responses))


def _response(name: str) -> Part:
    # One more mark keeps a response named "x" or "weights" apart from those arguments.
    return Part(name, Name(argument_key(argument_key(name))))


def _regressors(
    x: Any, reserved: Collection[str], threads: int
) -> tuple[Table, int, Sequence[str] | None, bool]:
    names: list[str] | None = None
    matrix = None
    if not reserved and instance_of(x, "pandas", "DataFrame"):
        matrix, names = pandas_matrix(x), _frame_names(x)
    if matrix is None and (table := as_table(x, threads)) is not None:
        names = [name for name in table.names if name not in reserved]
        for name, column in table.read(names).columns.items():
            if column.labels is not None:
                regressor(name, column)
        return table, len(names), names, True
    matrix = as_matrix("X", x if matrix is None else matrix)
    if matrix.ndim == 1:
        matrix, names = matrix[:, np.newaxis], _series_name(x)
    if names:
        distinct_names(names, False)
    table = Table((), len(matrix), None)
    table.columns[X] = Column(matrix)
    return table, matrix.shape[1], names, False


def _series_name(series: object) -> list[str] | None:
    name = getattr(series, "name", None)
    return [name] if name and isinstance(name, str) else None


def _frame_names(frame: Any) -> list[str] | None:
    """None for the 0, 1, ... that pandas gives to columns without names."""
    labels = frame.columns.tolist()
    return None if labels == list(range(len(labels))) else [*map(str, labels)]


def _responses(y: Any) -> Mapping[str, Column]:
    if (table := as_table(y)) is not None and table.names:
        return table.read(table.names).columns
    plain = type(y) is np.ndarray or len(getattr(y, "shape", ())) == 1 or hasattr(y, "null_count")
    column = to_column("y", y if plain else to_array("y", y))
    values = column.values
    if values.ndim == 1:
        return {(_series_name(y) or ["y"])[0]: column}
    if values.ndim != 2 or not values.shape[1]:
        raise DataError(f"y must be a vector or a matrix, not of the shape {values.shape}")
    names = _response_names(values.shape[1])
    return {name: Column(one, column.labels) for name, one in zip(names, values.T, strict=True)}


def _response_names(count: int) -> list[str]:
    return ["y"] if count == 1 else [f"y{position}" for position in range(count)]


def _is_dask(value: object) -> bool:
    return hasattr(type(value), "__dask_graph__")


def _open_dask(x: Any, y: Any, per_row: Mapping[str, Any]) -> Arrays:
    from hatmatrix.data.sources.dask import DaskArraySource

    names = _frame_names(x) if hasattr(x, "columns") else None
    # The name of a Dask array is a key in its graph.
    y_name = None if hasattr(y, "chunks") else _series_name(y)
    y_names = _frame_names(y) if hasattr(y, "columns") else y_name
    x, y = (_lazy_matrix(name, value) for name, value in (("X", x), ("y", y)))
    responses = tuple(map(_response, y_names or _response_names(y.shape[1])))
    columns = {X: x} | {part.node.text: y[:, at] for at, part in enumerate(responses)}
    columns |= {argument_key(name): _lazy_matrix(name, v)[:, 0] for name, v in per_row.items()}
    return Arrays(DaskArraySource(columns), x.shape[1], names, False, responses)


def _lazy_matrix(name: str, value: Any) -> Any:
    if hasattr(value, "to_dask_array"):
        value = value.to_dask_array(lengths=True)
    elif not _is_dask(value):
        value = to_array(name, value)
    if value.ndim not in (1, 2):
        raise DataError(f"{name} must have one or two dimensions, not the shape {value.shape}")
    if name == "X" and value.dtype.kind not in "fiub":
        raise DataError(f"X must hold numbers, not {value.dtype}; use a formula to code factors")
    return value if value.ndim == 2 else value[:, np.newaxis]
