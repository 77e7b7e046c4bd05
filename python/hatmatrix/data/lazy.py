"""Arrow datasets and Polars LazyFrames, streamed by their own engines."""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa

from hatmatrix.data.columns import to_column
from hatmatrix.data.files import batches, paths
from hatmatrix.data.sources import Batch, Source
from hatmatrix.errors import DataError

if TYPE_CHECKING:
    import polars as pl
    import pyarrow.dataset as ds

T = TypeVar("T")


def _regroup(tables: Iterable[pa.Table], rows: int) -> Generator[pa.Table, None, None]:
    """Tables of exactly `rows` rows and a remainder, however the engine cut them this time."""
    waiting: list[pa.Table] = []
    count = 0
    for table in tables:
        waiting.append(table)
        count += table.num_rows
        while count >= rows:
            joined = pa.concat_tables(waiting)
            yield joined.slice(0, rows)
            waiting, count = [joined.slice(rows)], count - rows
    if count:
        yield pa.concat_tables(waiting)


class DatasetSource:
    """A `pyarrow.dataset.Dataset`, with whatever filter and partitioning it carries."""

    def __init__(self, dataset: "ds.Dataset", mentioned: Sequence[str], threads: int) -> None:
        import pyarrow.dataset as ds

        self._threads = threads
        self._schema = dataset.schema
        self.names = batches.column_names(dataset.schema, mentioned)
        self._factors = batches.pandas_factors(dataset.schema)
        # A dataset that is in memory already does not pickle, but its table does.
        self._dataset = dataset.to_table() if isinstance(dataset, ds.InMemoryDataset) else dataset
        # A dataset loses its filter when it is pickled, so the filter is kept beside it.
        self._filter = None if self._dataset is not dataset else dataset._scan_options.get("filter")

    def head(self, names: Sequence[str]) -> Batch:
        batches.check_columns("the dataset", self._schema.names, names)
        empty = {name: pa.nulls(0, self._schema.field(name).type) for name in names}
        return batches.to_batch(pa.record_batch(empty), self._factors)

    def reduce(
        self,
        names: Sequence[str],
        summarise: Callable[[Batch], T],
        merge: Callable[[T, T], T],
        *,
        progress: bool | None,
    ) -> T:
        head = self.head(names)
        return batches.fold_in_order(
            self._read(names), summarise, merge, empty=lambda: head, rows=None, progress=progress
        )

    def _read(self, names: Sequence[str]) -> Generator[Batch, None, None]:
        rows = batches.batch_rows(len(names))
        with paths.reading("the dataset"):
            tables = (pa.Table.from_batches([batch]) for batch in self._scan(names, rows))
            for table in _regroup(tables, rows):
                yield batches.to_batch(table, self._factors)

    def _scan(self, names: Sequence[str], rows: int) -> Iterable[pa.RecordBatch]:
        import pyarrow.dataset as ds

        if isinstance(self._dataset, pa.Table):
            return list(self._dataset.select(names).to_batches())
        # By default the scanner reads many batches and whole row groups ahead of its consumer.
        options = None
        if isinstance(getattr(self._dataset, "format", None), ds.ParquetFileFormat):
            defaults = self._dataset.format.default_fragment_scan_options
            if defaults.decryption_config is None:
                options = ds.ParquetFragmentScanOptions(use_buffered_stream=True, pre_buffer=False)
        stream: Iterable[pa.RecordBatch] = self._dataset.to_batches(
            columns=list(names),
            filter=self._filter,
            batch_size=rows,
            batch_readahead=1,
            fragment_readahead=1,
            fragment_scan_options=options,
            use_threads=self._threads > 1,
        )
        return stream

    def row_labels(self) -> None:
        return None

    def stamp(self) -> object | None:
        if not hasattr(self._dataset, "files"):
            return None
        found = self._dataset.filesystem.get_file_info(self._dataset.files)
        return [(file.size, file.mtime_ns) for file in found]


def open_dataset(
    files: Sequence[str], found: paths.FileFormat, mentioned: Sequence[str], threads: int
) -> Source:
    """Arrow (Feather) files, or a folder of Parquet files with names like year=2024 as columns."""
    import pyarrow.dataset as ds

    if found is paths.FileFormat.ARROW:
        with paths.reading(files[0]):
            return DatasetSource(ds.dataset(list(files), format="arrow"), mentioned, threads)
    problem = DataError(
        f"{paths.shown(files[0])} is a folder, but not one of Parquet files alone; "
        f"name the files with a glob, such as '{paths.shown(files[0])}/*.csv'"
    )
    try:
        parts = sorted(ds.dataset(files[0], format="parquet").files, key=paths.natural_order)
        dataset = ds.dataset(parts, partitioning="hive", partition_base_dir=files[0])
    except (OSError, pa.ArrowInvalid) as error:
        raise problem from error
    if not parts:
        raise problem
    return DatasetSource(dataset, mentioned, threads)


class LazyFrameSource:
    """A Polars query, which runs once for each pass, on the columns used."""

    def __init__(self, frame: "pl.LazyFrame") -> None:
        self._frame = frame
        self.names = frame.collect_schema().names()

    def _select(self, names: Sequence[str]) -> "pl.LazyFrame":
        import polars as pl

        # By position, since Polars takes a name like "*" or "^a$" for a pattern.
        positions = {name: position for position, name in enumerate(self.names)}
        return self._frame.select(pl.nth([positions[name] for name in names]))

    def head(self, names: Sequence[str]) -> Batch:
        empty = self._select(names).collect_schema().to_frame()
        return Batch({series.name: to_column(series.name, series) for series in empty}, 0)

    def reduce(
        self,
        names: Sequence[str],
        summarise: Callable[[Batch], T],
        merge: Callable[[T, T], T],
        *,
        progress: bool | None,
    ) -> T:
        head = self.head(names)
        return batches.fold_in_order(
            self._read(head), summarise, merge, empty=lambda: head, rows=None, progress=progress
        )

    def _read(self, head: Batch) -> Generator[Batch, None, None]:
        rows = batches.batch_rows(len(head.columns))
        frames = self._select(list(head.columns)).collect_batches(chunk_size=rows)
        for table in _regroup((frame.to_arrow() for frame in frames), rows):
            columns = {
                name: replace(column, declared=head.columns[name].declared)
                for name, column in batches.to_batch(table).columns.items()
            }
            yield Batch(columns, table.num_rows)

    def row_labels(self) -> None:
        return None

    def stamp(self) -> None:
        return None
