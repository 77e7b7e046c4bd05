"""X and y, in whatever containers they come, as one source."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hatmatrix.errors import DataError
from hatmatrix.formulas.factors import sorted_labels
from hatmatrix.formulas.matrices import X, array_response, as_matrix, regressor
from hatmatrix.formulas.schema import distinct_names
from hatmatrix.formulas.terms import Part
from hatmatrix.labels import check_numbered, name_for, shared_index
from hatmatrix.lazy import pd
from hatmatrix.sources.arrow_notes import data_names, restored
from hatmatrix.sources.columns import instance_of, to_array, to_column
from hatmatrix.sources.dask_pairing import in_memory, is_dask, is_dask_frame, with_columns
from hatmatrix.sources.protocol import Column, Source, key_name
from hatmatrix.sources.tables import Table, as_table, pandas_matrix


class Arrays(NamedTuple):
    """X is the source's column `X`, or if `separate` its columns `names`.

    `beside` has the values for each row, by their keys, that did not become columns of the source.
    """

    source: Source
    width: int
    names: Sequence[str] | None
    separate: bool
    responses: tuple[Part, ...]
    beside: Mapping[str, Any]

    @property
    def titles(self) -> dict[str, Sequence[str]] | None:
        return {X: self.names} if self.names else None


def open_arrays(
    x: Any, y: Any, per_row: Mapping[str, Any], reserved: Collection[str], threads: int
) -> Arrays:
    """X and y as one source.

    `per_row` are further arrays by key; `reserved` are columns of X that are not regressors.
    """
    if x is None or y is None:
        raise DataError("give a formula and its data, or X and y; one of them is None")
    index = None
    if type(x) is not np.ndarray or type(y) is not np.ndarray:
        x, y = restored(x, reserved), restored(y)
        for name, value in (("X", x), ("y", y)):
            if instance_of(value, "polars", "LazyFrame"):
                raise DataError(
                    f"{name} is a LazyFrame, whose rows cannot be paired with others by position; "
                    "pass a formula and one frame, as in ('y ~ .', frame), or .collect() it once "
                    "and take X and y from that"
                )
        if is_dask_frame(x):
            return _open_dask_frame(x, y, per_row, reserved)
        if is_dask(x) or (is_dask(y) and type(x) is np.ndarray and not is_dask_frame(y)):
            return _open_dask_arrays(x, y, per_row)
        y = in_memory("y", y)
        index = shared_index({"X": x, "y": y})
    table, width, names, separate = _regressors(x, reserved, threads)
    if table.numbered:
        check_numbered({"y": y})
    table.index = index if index is not None else table.index
    responses = []
    for name, column in response_columns(y).items():
        if len(column.values) != table.rows:
            raise DataError(f"X has {table.rows:,} rows, but y has {len(column.values):,}")
        responses.append(array_response(name))
        table.columns[responses[-1].node.text] = column
    return Arrays(table, width, names, separate, tuple(responses), per_row)


def per_row_column(option: str, values: object) -> Column:
    """One value for each row, from a vector or from a table or matrix of one column."""
    table = as_table(values) if hasattr(values, "columns") else None
    if table is not None and len(table.names) == 1:
        return table.read(table.names).columns[table.names[0]]
    column = to_column(option, values)
    if column.values.ndim == 2 and column.values.shape[1] == 1:
        return column.with_values(column.values[:, 0])
    if column.values.ndim != 1:
        raise DataError(
            f"{option}= must name a column or have one value for each row, not the shape "
            f"{column.values.shape}"
        )
    return column


def open_dask_frame(frame: Any, per_row: Mapping[str, Any]) -> tuple[Source, dict[str, Any]]:
    """A source with what it can take in of these values for each row, and the others in memory."""
    from hatmatrix.sources.dask import DaskFrameSource

    frame, others = with_columns(frame, per_row)
    others = {key: in_memory(key, values) for key, values in others.items()}
    labelled = {
        key_name(key): values.index
        for key, values in others.items()
        if instance_of(values, "pandas", "Series", "DataFrame")
    }
    return DaskFrameSource(frame, labelled), others


def _regressors(
    x: Any, reserved: Collection[str], threads: int
) -> tuple[Table, int, Sequence[str] | None, bool]:
    """X as a table, then its `width`, `names` and `separate`, as in `Arrays`."""
    names: list[str] | None = None
    matrix = None
    if not reserved and instance_of(x, "pandas", "DataFrame"):
        matrix, names = pandas_matrix(x), _frame_names(x)
    if matrix is None and (table := as_table(x, threads)) is not None:
        if instance_of(x, "pandas", "DataFrame") and not reserved:
            table.names = _frame_names(x)
        names = [name for name in table.names if name not in reserved]
        for name, column in table.read(names).columns.items():
            if column.labels is not None:
                regressor(name, column)
        return table, len(names), names, True
    matrix = as_matrix("X", x if matrix is None else matrix)
    if matrix.ndim == 1:
        own = series_name(x)
        matrix, names = matrix[:, np.newaxis], [own] if own else None
    if names:
        distinct_names(names, False)
    table = Table((), len(matrix), None)
    table.columns[X] = Column(matrix)
    return table, matrix.shape[1], names, False


def series_name(series: object) -> str | None:
    name = getattr(series, "name", None)
    return name_for(name) if name not in (None, "") and isinstance(name, Hashable) else None


def _frame_names(frame: Any) -> list[str]:
    """The 0, 1, ... that pandas gives to columns without names are x0, x1, ... in text."""
    labels = frame.columns.tolist()
    if labels == list(range(len(labels))):
        return list(_numbered_names(len(labels)))
    return [*map(name_for, labels)]


@lru_cache(maxsize=4)
def _numbered_names(count: int) -> tuple[str, ...]:
    return tuple([name_for(label, f"x{label}") for label in range(count)])


def response_columns(y: Any) -> Mapping[str, Column]:
    """Each response by its name."""
    if (table := as_table(y)) is not None and table.names:
        return table.read(table.names).columns
    # A Series or an Arrow array would lose its levels and its gaps as a NumPy array.
    is_column = len(getattr(y, "shape", ())) == 1 or hasattr(y, "null_count")
    column = to_column("y", y if is_column else to_array("y", y))
    values = column.values
    if values.ndim == 1:
        return {series_name(y) or "y": column}
    if values.ndim != 2 or not values.shape[1]:
        raise DataError(f"y must be a vector or a matrix, not of the shape {values.shape}")
    names = _response_names(values.shape[1])
    return {name: column.with_values(one) for name, one in zip(names, values.T, strict=True)}


def _response_names(count: int) -> list[str]:
    return ["y"] if count == 1 else [f"y{position}" for position in range(count)]


def _open_dask_frame(
    x: Any, y: Any, per_row: Mapping[str, Any], reserved: Collection[str]
) -> Arrays:
    frame = x if x.ndim == 2 else x.to_frame(name=series_name(x) or "x0")
    names = _frame_names(frame)
    distinct_names(names, False)
    frame = frame.rename(columns=dict(zip(frame.columns, map(str, names), strict=True)))
    names = [name for name in data_names(names, ()) if name not in reserved]
    columns = _split_responses(y)
    responses = tuple(map(array_response, columns))
    keyed = {part.node.text: columns[part.name] for part in responses}
    source, beside = open_dask_frame(frame, {**keyed, **per_row})
    for name, column in source.head(names).columns.items():
        regressor(name, column)
    return Arrays(source, len(names), names, True, responses, beside)


def _split_responses(y: Any) -> dict[str, Any]:
    """Each response by its name, in a container of the kind that it came in."""
    y = y if is_dask_frame(y) else in_memory("y", y)
    if hasattr(y, "index") and getattr(y, "ndim", 1) == 2:
        return {name_for(label): y[label] for label in y.columns}
    if np.ndim(y) == 1:
        return {series_name(y) or "y": y}
    return {name: column_values(column) for name, column in response_columns(y).items()}


def column_values(column: Column) -> Any:
    """Numbers as an array, and a factor as a pandas Categorical."""
    if column.labels is None:
        return column.values
    labels = pd.Index(list(column.labels), tupleize_cols=False)
    factor = pd.Categorical.from_codes(column.values, labels).remove_unused_categories()
    if column.declared:
        return factor
    return factor.reorder_categories(sorted_labels(set(factor.categories)))


def _open_dask_arrays(x: Any, y: Any, per_row: Mapping[str, Any]) -> Arrays:
    from hatmatrix.sources.dask import DaskArraySource

    given = {"y": y, **per_row}
    given = {key: in_memory(key, v) if is_dask_frame(v) else v for key, v in given.items()}
    shared_index({key_name(key): values for key, values in given.items()})
    y = given.pop("y")
    y_names = None
    if instance_of(y, "pandas", "DataFrame"):
        y_names = [*map(name_for, y.columns)]
    elif not is_dask(y) and (own := series_name(y)):  # a Dask array's name is a key in its graph
        y_names = [own]
    x, y = _lazy_matrix("X", x), _lazy_matrix("y", y)
    responses = tuple(map(array_response, y_names or _response_names(y.shape[1])))
    columns = {X: x} | {part.node.text: y[:, at] for at, part in enumerate(responses)}
    for key, values in given.items():
        if (matrix := _lazy_matrix(key_name(key), values)).shape[1] != 1:
            raise DataError(
                f"{key_name(key)}= must have one value for each row, not {matrix.shape[1]}"
            )
        columns[key] = matrix[:, 0]
    return Arrays(DaskArraySource(columns), x.shape[1], None, False, responses, {})


def _lazy_matrix(name: str, value: Any) -> Any:
    if not is_dask(value):
        value = to_array(name, value)
    if value.ndim not in (1, 2):
        raise DataError(f"{name} must have one or two dimensions, not the shape {value.shape}")
    if name == "X" and value.dtype.kind not in "fiub":
        raise DataError(f"X must hold numbers, not {value.dtype}; use a formula to code factors")
    return value if value.ndim == 2 else value[:, np.newaxis]
