"""Arrow datasets and Polars LazyFrames, streamed by their own engines."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa

from hatmatrix.data.sources import paths, streams
from hatmatrix.data.sources.columns import to_column
from hatmatrix.data.sources.protocol import Batch, Source
from hatmatrix.errors import DataError

if TYPE_CHECKING:
    import polars as pl
    import pyarrow.dataset as ds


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


class DatasetSource(streams.StreamedSource):
    """A `pyarrow.dataset.Dataset`, with whatever filter and partitioning it carries."""

    def __init__(self, dataset: "ds.Dataset", mentioned: Sequence[str], threads: int) -> None:
        import pyarrow.dataset as ds

        self._threads = threads
        self._schema = dataset.schema
        self.names = streams.column_names(dataset.schema, mentioned)
        self._factors = streams.pandas_factors(dataset.schema)
        # A dataset that is in memory already does not pickle, but its table does.
        self._dataset = dataset.to_table() if isinstance(dataset, ds.InMemoryDataset) else dataset

    def head(self, names: Sequence[str]) -> Batch:
        streams.check_columns("the dataset", self._schema.names, names)
        empty = {name: pa.nulls(0, self._schema.field(name).type) for name in names}
        return streams.to_batch(pa.record_batch(empty), self._factors)

    def _read(self, names: Sequence[str]) -> Generator[Batch, None, None]:
        names = names or self.names[:1]  # a table of no columns loses its rows when it is cut
        rows = streams.batch_rows(len(names))
        with paths.reading("the dataset"):
            tables = (pa.Table.from_batches([batch]) for batch in self._scan(names, rows))
            for table in _regroup(tables, rows):
                yield streams.to_batch(table, self._factors)

    def _scan(self, names: Sequence[str], rows: int) -> Iterable[pa.RecordBatch]:
        import pyarrow.dataset as ds

        if isinstance(self._dataset, pa.Table):
            return list(self._dataset.select(names).to_batches())
        # By default the scanner reads many batches and whole row groups ahead of its consumer.
        options = None
        if isinstance(getattr(self._dataset, "format", None), ds.ParquetFileFormat):
            defaults = self._dataset.format.default_fragment_scan_options
            if getattr(defaults, "parquet_decryption_config", None) is None:
                options = ds.ParquetFragmentScanOptions(use_buffered_stream=True, pre_buffer=False)
        stream: Iterable[pa.RecordBatch] = self._dataset.to_batches(
            columns=list(names),
            batch_size=rows,
            batch_readahead=1,
            fragment_readahead=1,
            fragment_scan_options=options,
            use_threads=self._threads > 1,
        )
        return stream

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


class LazyFrameSource(streams.StreamedSource):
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

    def _read(self, names: Sequence[str]) -> Generator[Batch, None, None]:
        names = names or self.names[:1]  # a frame of no columns has no rows
        head, rows = self.head(names), streams.batch_rows(len(names))
        frames = self._select(names).collect_batches(chunk_size=rows)
        for table in _regroup((frame.to_arrow() for frame in frames), rows):
            columns = {
                name: replace(column, declared=head.columns[name].declared)
                for name, column in streams.to_batch(table).columns.items()
            }
            yield Batch(columns, table.num_rows)
