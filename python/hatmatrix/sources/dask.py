"""Dask frames and arrays: each partition is summarised where it lies, and summaries are merged.

Nothing here knows a model. A summary is usually a triangle, so that is all that crosses the
network, and Dask itself repeats the work of a worker that is lost.
"""

import copy
import math
import sys
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate
from typing import Any, TypeVar, cast

import dask
import numpy as np
from dask.callbacks import Callback

from hatmatrix.errors import DataError, warn
from hatmatrix.labels import RowLabels, name_for, shared_index
from hatmatrix.progress import Progress
from hatmatrix.sources.columns import instance_of, is_logical, to_column
from hatmatrix.sources.dask_pairing import shuffles, unpaired
from hatmatrix.sources.protocol import Batch, Column, Merge, Source, Summarise, key_name

T = TypeVar("T")

# A merge costs less than scheduling it does, so each task merges several summaries.
MERGES_PER_TASK = 8
_SUMMARISE = "hatmatrix-summarise"


class DaskFrameSource(Source):
    """A Dask DataFrame. Its rows are known by position, since its index is as large as it is.

    `beside` are the row labels of what was passed along with it, which its index must match.
    """

    concurrent = True

    def __init__(self, frame: Any, beside: Mapping[str, Any] | None = None) -> None:
        self._frame, self._locating = frame, False
        self._labels = {str(label): label for label in frame.columns}
        self.names = [*map(name_for, self._labels.values())]
        self.fixed_order = not shuffles(frame)
        self._beside = dict(beside or {})

    def _reads(self) -> list[Any]:
        return [s for s in self._frame.expr.walk() if type(s).__name__.startswith("ReadParquet")]

    def _saved_factors(self) -> set[str]:
        """The columns that were factors in a Parquet file, and have been given no levels since."""
        saved = {name for read in self._reads() for name in _unknown_factors(read._meta)}
        return saved & _unknown_factors(self._frame._meta)

    def review_factors(self, names: Collection[str]) -> None:
        for read in self._reads():
            for name in set(names).intersection(read._meta.columns):
                # Only the keys of folders are read with known categories.
                levels = getattr(read._meta[name].dtype, "categories", None)
                if levels is not None and levels.dtype.kind in "iu":
                    warn(
                        f"Dask reads the folder key {name} as a factor; write C({name}) if it is "
                        "one, or make it a number with astype(int)"
                    )

    def _select(self, names: Sequence[str]) -> Any:
        selected = self._frame[[self._labels[name] for name in names]]
        if len(selected.columns) > len(names):
            repeated = selected.columns[selected.columns.duplicated()][0]
            raise DataError(f"the Dask frame has several columns named {repeated!r}; rename them")
        return selected

    def head(self, names: Sequence[str]) -> Batch:
        from dask.dataframe.utils import UNKNOWN_CATEGORIES, meta_nonempty

        # An empty object column says nothing of its type, so ask for Dask's made-up rows.
        example = self._select(names)._meta
        columns = {}
        for name, (_, series) in zip(names, example.items(), strict=True):
            column = to_column(name, meta_nonempty(series) if series.dtype == object else series)
            known = UNKNOWN_CATEGORIES not in (column.labels or ())
            if column.labels and not ((column.declared and known) or is_logical(column.labels)):
                column = Column(column.values, (), column.declared)
            columns[name] = replace(column, values=column.values[:0])
        return Batch(columns, 0)

    def reduce(
        self, names: Sequence[str], summarise: Summarise[T], merge: Merge[T], progress: bool | None
    ) -> T:
        to_batch = partial(_frame_batch, self.head(names), self._saved_factors())
        pieces = self._select(names).to_delayed()
        starts: Sequence[int | None] = [None] * len(pieces)
        labels: list[dict[str, RowLabels]] = [{} for _ in pieces]
        if self._locating:
            # Counted on these very pieces: Dask joins partitions when it reads few columns.
            counts = dask.compute(*map(dask.delayed(len), pieces))
            starts = firsts = _starts(counts)
            labels = [
                {name: RowLabels(index[at : at + count]) for name, index in self._beside.items()}
                for at, count in zip(firsts, counts, strict=True)
            ]
        partitions = list(zip(starts, labels, pieces, strict=True))
        return _reduce(partitions, to_batch, summarise, merge, progress)

    def located(self) -> "DaskFrameSource":
        located = copy.copy(self)
        located._locating = True
        return located


def _unknown_factors(meta: Any) -> set[str]:
    from dask.dataframe.utils import UNKNOWN_CATEGORIES

    kinds = (meta if meta.ndim == 2 else meta.to_frame()).dtypes.items()
    return {
        str(n) for n, kind in kinds if UNKNOWN_CATEGORIES in list(getattr(kind, "categories", ()))
    }


def _frame_batch(
    head: Batch,
    saved: Collection[str],
    start: int | None,
    beside: Mapping[str, RowLabels],
    partition: Any,
) -> Batch:
    if not len(partition):
        return replace(head, start=start)
    for name, labels in beside.items():
        # Dask numbers the rows of each file from 0, where pandas would count on.
        index = np.asarray(labels.index)
        positions = np.arange(len(index)) + (start or 0)
        if not (_only_counts(partition.index) and np.array_equal(index, positions)):
            shared_index({"the data": partition, name: labels})
    columns = {}
    for (name, expected), (_, series) in zip(head.columns.items(), partition.items(), strict=True):
        column = to_column(name, series)
        if expected.declared and column.labels is None:
            column = to_column(name, series.astype("category"))
        if name in saved and not all(isinstance(label, str) for label in column.labels or ()):
            # Parquet keeps the categories of text only; Dask sorts those of a factor coded 1, 2, 3.
            column = replace(column, declared=False, order_lost=True)
        if (column.labels is None) != (expected.labels is None) and series.notna().any():
            raise DataError(
                f"{name} holds {series.dtype} in one partition, which is not what the Dask frame "
                "declares; give it one type with astype, or correct the frame's meta"
            )
        columns[name] = column
    return Batch(columns, len(partition), start)


def _only_counts(index: Any) -> bool:
    """Whether these labels are 0, 1, 2, ..., perhaps starting again."""
    labels = np.asarray(index)
    if labels.dtype.kind not in "iu":
        return False
    return bool(labels[0] == 0 and ((np.diff(labels) == 1) | (labels[1:] == 0)).all())


class DaskArraySource(Source):
    """Arrays cut into the same rows, with all of their columns in each piece."""

    concurrent = True

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        import dask.array as da

        leader = next(iter(arrays))
        steps = {name: shuffles(array) for name, array in arrays.items()}
        if apart := [name for name in arrays if steps[name] != steps[leader]]:
            raise unpaired(apart[0])
        self.fixed_order = not steps[leader]
        sized = {name: _with_known_shape(array) for name, array in arrays.items()}
        first = sized[leader]
        self._row_chunks = next(a.chunks[0] for a in sized.values() if isinstance(a, da.Array))
        self._arrays = {}
        for name, array in sized.items():
            if len(array) != len(first):
                raise DataError(
                    f"{key_name(leader)} has {len(first):,} rows, "
                    f"but {key_name(name)} has {len(array):,}"
                )
            chunks = (self._row_chunks, *((size,) for size in array.shape[1:]))
            lazy = isinstance(array, da.Array)
            self._arrays[name] = array.rechunk(chunks) if lazy else da.from_array(array, chunks)
        self.names = list(self._arrays)

    def head(self, names: Sequence[str]) -> Batch:
        arrays = (self._arrays[name] for name in names)
        return _array_batch(names, 0, *(np.empty((0, *a.shape[1:]), a.dtype) for a in arrays))

    def reduce(
        self, names: Sequence[str], summarise: Summarise[T], merge: Merge[T], progress: bool | None
    ) -> T:
        names = names or self.names[:1]  # with no array there would be no rows
        pieces = [self._arrays[name].to_delayed().ravel() for name in names]
        partitions = list(zip(_starts(self._row_chunks), *pieces, strict=True))
        return _reduce(partitions, partial(_array_batch, names), summarise, merge, progress)


def _starts(counts: Sequence[int]) -> list[int]:
    return list(accumulate(counts[:-1], initial=0))


def _with_known_shape(values: Any) -> Any:
    # Dask finds the sizes in place, hence the copy.
    return values.copy().compute_chunk_sizes() if math.isnan(values.size) else values


def _array_batch(names: Sequence[str], start: int, *pieces: Any) -> Batch:
    columns = {name: to_column(name, piece) for name, piece in zip(names, pieces, strict=True)}
    return Batch(columns, len(pieces[0]) if pieces else 0, start)


def _reduce(
    partitions: Sequence[tuple[Any, ...]],
    to_batch: Callable[..., Batch],
    summarise: Callable[[Batch], T],
    merge: Callable[[T, T], T],
    progress: bool | None,
) -> T:
    # As closures, the functions are opaque to Dask, which takes dataclass arguments apart.
    leaf = dask.delayed(lambda *pieces: summarise(to_batch(*pieces)), pure=False)
    branch = dask.delayed(lambda *summaries: reduce(merge, summaries), pure=False)
    run = uuid.uuid4().hex
    leaves = level = [
        leaf(*pieces, dask_key_name=(f"{_SUMMARISE}-{run}", position))
        for position, pieces in enumerate(partitions)
    ]
    # Neighbours only, so that the order of the rows is kept and the result is reproducible.
    while len(level) > 1:
        starts = range(0, len(level), MERGES_PER_TASK)
        level = [branch(*level[start : start + MERGES_PER_TASK]) for start in starts]
    with Progress("Reading", show=progress, total=len(leaves), unit=" partitions") as bar:
        if client := _active_client():
            return cast(T, _compute_on_cluster(client, level[0], leaves, bar))
        with Callback(posttask=lambda key, *_: bar.advance(int(_SUMMARISE in str(key)))):
            return cast(T, level[0].compute())


def _active_client() -> Any:
    """The client that `compute` would use, or None for a scheduler in this process."""
    if "distributed" not in sys.modules:
        return None
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if instance_of(owner, "distributed", "Client") else None


def _compute_on_cluster(client: Any, root: Any, leaves: Sequence[Any], bar: Progress) -> Any:
    from distributed import as_completed

    # Watching the leaves themselves would keep every summary alive until the end.
    ticks = [dask.delayed(lambda summary: None, pure=False)(leaf) for leaf in leaves]
    futures = client.compute([root, *ticks])
    try:
        for future in as_completed(futures):
            if future.key == futures[0].key:
                break
            bar.advance(1)
        return futures[0].result()
    finally:
        client.cancel(futures)
