"""Arrow datasets and Polars LazyFrames, streamed by their own engines."""

import re
from collections.abc import Collection, Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from hatmatrix.errors import DataError
from hatmatrix.sources import arrow_notes, paths, streams
from hatmatrix.sources.columns import polars_to_arrow, to_column
from hatmatrix.sources.file_columns import ArrowFiles, FileColumns, with_keys
from hatmatrix.sources.protocol import Batch, Source

if TYPE_CHECKING:
    import polars as pl
    import pyarrow.dataset as ds

# Before this, a query that fails part of the way through seems just to have ended.
_OLDEST_POLARS = (1, 37)
# In the text of a query's plan: steps that keep no order of rows, and those that carry data.
_REORDERING = re.compile(r"\b(JOIN|AGGREGATE|UNIQUE|SORT|UNION)\b")
_EMBEDDED = re.compile(r"DF \[|Series|in-mem|python|opaque|map_list|\.map\(", re.IGNORECASE)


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


class DatasetSource(ArrowFiles):
    """A `pyarrow.dataset.Dataset`, with whatever filter and partitioning it carries.

    Arrow would cast every file to the types of the first, so each is scanned on its own.
    """

    def __init__(self, dataset: "ds.Dataset", mentioned: Sequence[str], threads: int) -> None:
        self._threads = threads
        self.names = arrow_notes.data_names(
            dict.fromkeys(dataset.schema.names), mentioned, dataset.schema
        )
        self._pieces: dict[str, ds.Dataset | ds.Fragment | pa.Table] = {}
        self._filter = None
        self._files: tuple[Any, list[str]] | None = None
        with paths.reading("the dataset"):
            self._columns = FileColumns(self._open(dataset))

    def _open(self, dataset: "ds.Dataset") -> dict[str, pa.Schema]:
        """Find the pieces to scan, and give the schema of each."""
        import pyarrow.dataset as ds

        if not isinstance(dataset, ds.FileSystemDataset) or not dataset.files:
            # A dataset that is in memory already does not pickle, but its table does.
            held = isinstance(dataset, ds.InMemoryDataset)
            self._pieces["the dataset"] = dataset.to_table() if held else dataset
            return {"the dataset": arrow_notes.described(dataset.schema)}
        # Arrow has no public way to the filter, and lists no fragments while there is one.
        self._filter = dataset._scan_options.get("filter")
        unfiltered = dataset.replace_schema(dataset.schema)
        unfiltered._scan_options = {}
        fragments = list(unfiltered.get_fragments())
        if dataset.filesystem is not None and all(f.buffer is None for f in fragments):
            self._files = dataset.filesystem, dataset.files
        first = fragments[0].physical_schema
        # A type that is not that of the first file is one that the user asked for.
        inferred = {f.name for f in dataset.schema if _type_in(first, f.name) == f.type}
        schemas: dict[str, pa.Schema] = {}
        for position, fragment in enumerate(fragments):
            place = f"{fragment.path} ({position})" if fragment.path in schemas else fragment.path
            self._pieces[place] = fragment
            own = arrow_notes.described(
                fragment.physical_schema, getattr(fragment, "metadata", None)
            )
            keys = ds.get_partition_keys(fragment.partition_expression)
            own = with_keys(own, [field for field in dataset.schema if field.name in keys])
            fields = []
            for field in dataset.schema:
                kind = _type_in(own, field.name)
                as_saved = kind is not None and (field.name in inferred or kind == field.type)
                fields.append(own.field(field.name) if as_saved else field)
            schemas[place] = pa.schema(fields)
        return schemas

    def _read(self, names: Sequence[str]) -> Generator[Batch, None, None]:
        names = names or self.names[:1]  # a table of no columns loses its rows when it is cut
        rows = streams.batch_rows(len(names))
        for place in self._pieces:
            with paths.reading(place):
                for table in _regroup(map(pa.table, self._scan(place, names, rows)), rows):
                    yield self._columns.batch(place, table)

    def _scan(self, place: str, names: Sequence[str], rows: int) -> Iterable[pa.RecordBatch]:
        import pyarrow.dataset as ds

        piece = self._pieces[place]
        if isinstance(piece, pa.Table):
            return list(piece.select(names).to_batches())
        options: dict[str, Any] = {}
        if isinstance(piece, ds.Fragment):
            options = {"schema": self._columns.schema(place), "filter": self._filter}
        # By default the scanner reads many batches and whole row groups ahead of its consumer.
        if isinstance(piece, ds.ParquetFileFragment):
            defaults = piece.format.default_fragment_scan_options
            if getattr(defaults, "parquet_decryption_config", None) is None:
                options["fragment_scan_options"] = ds.ParquetFragmentScanOptions(
                    use_buffered_stream=True, pre_buffer=False
                )
        stream: Iterable[pa.RecordBatch] = piece.to_batches(
            columns=list(names),
            batch_size=rows,
            batch_readahead=1,
            fragment_readahead=1,
            use_threads=self._threads > 1,
            **options,
        )
        return stream

    def stamp(self) -> object | None:
        if self._files is None:
            return None
        filesystem, files = self._files
        return [(file.size, file.mtime_ns) for file in filesystem.get_file_info(files)]


def _type_in(schema: pa.Schema, name: str) -> "pa.DataType | None":
    position = schema.get_field_index(name)
    return None if position < 0 else schema.field(position).type


class LazyFrameSource(streams.StreamedSource):
    """A Polars query, which runs once for each pass, on the columns used."""

    def __init__(self, frame: "pl.LazyFrame", mentioned: Sequence[str]) -> None:
        import polars as pl

        if tuple(map(int, re.findall(r"\d+", pl.__version__)[:2])) < _OLDEST_POLARS:
            raise DataError(
                f"Polars {pl.__version__} cannot stream a LazyFrame without hiding its errors; "
                "upgrade to Polars 1.37 or later, or pass frame.collect()"
            )
        self._frame = frame
        self._positions = {name: at for at, name in enumerate(frame.collect_schema().names())}
        self.names = arrow_notes.data_names(self._positions, mentioned)
        self._plan = frame.explain(optimized=False)
        self.fixed_order = not _REORDERING.search(self._plan)

    def without_values(self, used: Collection[str]) -> Source | None:
        return None if _EMBEDDED.search(self._plan) else self

    def _select(self, names: Sequence[str]) -> "pl.LazyFrame":
        import polars as pl

        # By position, since Polars takes a name like "*" or "^a$" for a pattern.
        return self._frame.select(pl.nth([self._positions[name] for name in names]))

    def head(self, names: Sequence[str]) -> Batch:
        empty = self._select(names).collect_schema().to_frame()
        return Batch({series.name: to_column(series.name, series) for series in empty}, 0)

    def _read(self, names: Sequence[str]) -> Generator[Batch, None, None]:
        names = names or self.names[:1]  # a frame of no columns has no rows
        rows = streams.batch_rows(len(names))
        for table in _regroup(self._tables(names, rows), rows):
            yield Batch({name: to_column(name, table[name]) for name in names}, table.num_rows)

    def _tables(self, names: Sequence[str], rows: int) -> Iterable[pa.Table]:
        import polars as pl

        try:
            for frame in self._select(names).collect_batches(chunk_size=rows):
                yield pa.table({series.name: polars_to_arrow(series) for series in frame})
        except pl.exceptions.PolarsError as error:
            error.add_note("If the query's files have changed, scan them and fit again.")
            raise
