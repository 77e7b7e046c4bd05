"""Streams of Arrow record batches, read ahead of the work that is done on them."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

import pyarrow as pa

from hatmatrix.data.sources.columns import from_arrow
from hatmatrix.data.sources.protocol import Batch, Column, Merge, Source, Summarise, fold
from hatmatrix.errors import DataError

T = TypeVar("T")

# About 50 MB of float64. A few batches are alive at once, which is what bounds memory.
CELLS_PER_BATCH = 100 << 16


def batch_rows(columns: int) -> int:
    return min(max(CELLS_PER_BATCH // max(columns, 1), 1 << 10), 1 << 19)


class StreamedSource(Source):
    """A source that one machine reads from its first row to its last."""

    rows: int | None = None  # where that is known beforehand, for the progress bar

    def holds_values(self) -> bool:
        return self.stamp() is None

    @abstractmethod
    def _read(self, names: Sequence[str]) -> Generator[Batch, None, None]: ...

    def reduce(
        self, names: Sequence[str], summarise: Summarise[T], merge: Merge[T], progress: bool | None
    ) -> T:
        head = self.head(names)

        def placed(batches: Iterable[Batch]) -> Iterator[Batch]:
            start = 0
            for batch in batches:
                if batch.rows:
                    yield replace(batch, start=start)
                    start += batch.rows
            if not start:
                yield replace(head, start=0)

        # Closing stops the reading threads at once on an error or Ctrl-C.
        with closing(self._read(names)) as batches:
            summaries = ((batch.rows, summarise(batch)) for batch in placed(batches))
            return fold(summaries, merge, self.rows, progress)


def column_names(schema: pa.Schema, mentioned: Collection[str]) -> list[str]:
    """The columns, without the index that pandas stored unless the model names it."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in dict.fromkeys(schema.names) if name not in index or name in mentioned]


def check_columns(place: str, present: Sequence[str], wanted: Iterable[str]) -> None:
    counts = Counter(present)
    for name in wanted:
        if counts[name] == 0:
            raise DataError(f"{place} has no column {name!r}; every file needs the columns used")
        if counts[name] > 1:
            raise DataError(f"{place} has {counts[name]} columns named {name!r}; rename them")


def pandas_factors(schema: pa.Schema) -> frozenset[str]:
    """The columns that were Categorical when pandas wrote them."""
    columns = (schema.pandas_metadata or {}).get("columns", [])
    return frozenset(c["name"] for c in columns if c["pandas_type"] == "categorical")


def to_batch(table: pa.RecordBatch | pa.Table, factors: Collection[str] = ()) -> Batch:
    """Arrow columns as a batch, with `factors` as they were in the table that was saved."""
    columns = {
        name: _saved_factor(name, array) if name in factors else from_arrow(name, array)
        for name, array in zip(table.schema.names, table.columns, strict=True)
    }
    return Batch(columns, table.num_rows)


def _saved_factor(name: str, array: pa.Array | pa.ChunkedArray) -> Column:
    if pa.types.is_dictionary(array.type):
        return replace(from_arrow(name, array), declared=True)
    # Parquet keeps the dictionary of text only, so a factor coded 1, 2, 3 comes back as numbers.
    return from_arrow(name, array.dictionary_encode())
