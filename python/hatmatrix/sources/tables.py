"""Tables in memory as sources."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hatmatrix.errors import DataError, listing
from hatmatrix.labels import name_for, shared_index
from hatmatrix.lazy import pd
from hatmatrix.sources.columns import instance_of, to_column
from hatmatrix.sources.dask_pairing import in_memory
from hatmatrix.sources.protocol import Batch, Column, Merge, Source, Summarise
from hatmatrix.threads import map_in_threads

T = TypeVar("T")

# Inputs of up to this many values are copied, so that the caller may go on to change them.
SMALL = 2**19
_MANY_COLUMNS = 16
_THREADED_ROWS = 50_000


class Table(Source):
    """A source that is one batch. `fetch` gives columns by position, when first asked for."""

    rows: int

    def __init__(
        self,
        names: Sequence[str],
        rows: int,
        fetch: Callable[[list[int]], Iterable[Any]] | None,
        index: "pd.Index[Any] | None" = None,
        threads: int = 1,
        *,
        numbered: bool = False,
    ) -> None:
        self.names, self.rows, self._fetch, self.index = names, rows, fetch, index
        self._threads = threads
        self.numbered = numbered  # whether its rows count from 0, as those of a file do
        self.columns: dict[str, Column] = {}
        # The arrays behind columns, where they are not copies and so the user can still edit them.
        self.shared: dict[str, NDArray[Any]] = {}

    @classmethod
    def of(cls, columns: Mapping[str, Column], rows: int, index: "pd.Index[Any] | None") -> "Table":
        table = cls(list(columns), rows, None, index)
        table.columns.update(columns)
        return table

    def read(self, names: Sequence[str]) -> Batch:
        if self._fetch and (wanted := [name for name in names if name not in self.columns]):
            self.columns.update(zip(wanted, self._convert(wanted), strict=True))
        return Batch({name: self.columns[name] for name in names}, self.rows, 0)

    def _convert(self, names: list[str]) -> list[Column]:
        assert self._fetch is not None
        positions = {name: position for position, name in enumerate(self.names)}
        if len(positions) < len(self.names):
            counts = Counter(self.names)
            if repeated := [name for name in names if counts[name] > 1]:
                raise DataError(f"the data have several columns named {listing(repeated)}")
        raw = list(self._fetch([positions[name] for name in names]))
        # Arrow finds the labels of text without holding the interpreter's lock.
        much_text = self.rows >= _THREADED_ROWS and sum(map(_is_text, raw)) > 1
        threads, named = self._threads if much_text else 1, zip(names, raw, strict=True)
        columns = list(map_in_threads(lambda pair: to_column(*pair), named, threads))
        for name, column in zip(names, columns, strict=True):
            if column.values.shape != (self.rows,):
                raise DataError(
                    f"{name} has the shape {column.values.shape}, but a column of these data "
                    f"must have {self.rows} values"
                )
        return columns

    def head(self, names: Sequence[str]) -> Batch:
        return self.read(names)

    def reduce(
        self, names: Sequence[str], summarise: Summarise[T], merge: Merge[T], progress: bool | None
    ) -> T:
        return summarise(self.read(names))

    def row_labels(self) -> "pd.Index[Any] | None":
        return self.index


def as_table(data: Any, threads: int = 1) -> Table | None:
    """A pandas, Polars or Arrow table, a mapping or a record array; None for anything else."""
    if isinstance(data, np.ndarray):
        return _from_mapping({n: data[n] for n in data.dtype.names}) if data.dtype.names else None
    if instance_of(data, "pandas", "DataFrame"):
        return _from_pandas(data, threads)
    if instance_of(data, "polars", "DataFrame"):
        names, column_at = data.columns, data.clone().to_series
    elif instance_of(data, "pyarrow", "Table", "RecordBatch"):
        names, column_at = data.schema.names, data.column
    else:
        return _from_mapping(data) if isinstance(data, Mapping) else None
    return Table(names, len(data), partial(map, column_at), threads=threads, numbered=True)


def pandas_matrix(frame: "pd.DataFrame") -> NDArray[Any] | None:
    """A frame of plain numbers as one matrix, unless that would take a large copy."""
    if not all(isinstance(kind, np.dtype) and kind.kind in "fiu" for kind in set(frame.dtypes)):
        return None
    rows, columns = frame.shape
    if rows * columns > SMALL and rows > columns:
        top = frame.iloc[:1]
        if not np.may_share_memory(top.to_numpy(), top.iloc[:, 0].to_numpy()):
            return None
    return frame.to_numpy()


def _from_pandas(data: "pd.DataFrame", threads: int) -> Table:
    small = math.prod(data.shape) <= SMALL
    frame = data.copy(deep=small)
    names = [*map(name_for, frame.columns.tolist())]
    table = Table(names, len(frame), lambda at: _pandas_columns(frame, at), frame.index, threads)
    # From version 3 on, pandas itself keeps an edit from reaching a shallow copy.
    if not small and pd.__version__.startswith("2."):
        table.shared = _shared(names, [series for _, series in frame.items()])
    return table


def _shared(names: Sequence[str], columns: Sequence[Any]) -> dict[str, NDArray[Any]]:
    """The NumPy arrays behind those of the columns that have one."""
    found = {}
    for name, column in zip(names, columns, strict=True):
        values = column.values if instance_of(column, "pandas", "Series") else column
        values = values.codes if instance_of(values, "pandas", "Categorical") else values
        if isinstance(values, np.ndarray) and values.ndim == 1:
            found[name] = np.asarray(values)
    return found


def _is_text(values: Any) -> bool:
    kind = getattr(values, "dtype", None) or getattr(values, "type", None)
    return not isinstance(kind, np.dtype) and "str" in str(kind).lower()


def _pandas_columns(frame: "pd.DataFrame", positions: list[int]) -> list[Any]:
    found: dict[int, Any] = {}
    if len(positions) > _MANY_COLUMNS and len(frame) < 4096:
        # A Series costs as much to make as thousands of values do to copy.
        kinds = frame.dtypes.tolist()
        floats = [position for position in positions if kinds[position] == np.float64]
        found = dict(zip(floats, frame.iloc[:, floats].to_numpy().T, strict=True))
    labels, unique = frame.columns.tolist(), frame.columns.is_unique
    for at in set(positions).difference(found):
        found[at] = frame[labels[at]] if unique else frame.iloc[:, at]
    return [found[at] for at in positions]


def _from_mapping(data: Mapping[Any, Any]) -> Table:
    """Single values are repeated to the length of the other columns."""
    data = {label: in_memory(str(label), value) for label, value in data.items()}
    lengths = {name: len(value) for name, value in data.items() if _has_length(value)}
    if len(set(lengths.values())) > 1:
        sizes = listing(f"{name} has {length}" for name, length in lengths.items())
        raise DataError(f"the columns differ in length: {sizes}")
    rows = next(iter(lengths.values()), 1)
    small = rows * len(data) <= SMALL
    columns = [_kept(v, small) if name in lengths else [v] * rows for name, v in data.items()]
    index = shared_index({str(name): value for name, value in data.items()})
    table = Table([*map(name_for, data)], rows, lambda at: [columns[i] for i in at], index)
    table.shared = {} if small else _shared(table.names, columns)
    return table


def _kept(values: Any, small: bool) -> Any:
    """A copy, but for a large array, whose edits are noticed by its hash."""
    if instance_of(values, "pandas", "Series"):
        return values.copy(deep=small)
    return values if isinstance(values, np.ndarray) and not small else copy.copy(values)


def _has_length(value: object) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0
