"""Parquet and Arrow (Feather) files, streamed a batch at a time."""

from collections.abc import Generator, Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from hatmatrix.sources import arrow_notes, paths, streams
from hatmatrix.sources.columns import PERIOD
from hatmatrix.sources.file_columns import ArrowFiles, FileColumns, with_keys
from hatmatrix.sources.files import BatchesWithKept, FileSource
from hatmatrix.sources.partitions import partition_keys
from hatmatrix.sources.protocol import Batch
from hatmatrix.threads import read_ahead

# Any buffer makes the reader fetch pages as it needs them, not whole row groups; one smaller
# than a page spares it a copy.
BUFFER_BYTES = 4096


def _as_written(field: pa.Field, array: pa.Array) -> pa.Array:
    noted = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    if getattr(field.type, "extension_name", noted) == PERIOD:  # stored as counts of periods
        periods = arrow_notes.to_column(field, array, False)
        labels = pa.array(map(str, periods.labels or ()), pa.string())
        return labels.take(pa.array(periods.values, mask=periods.values < 0))
    return array.cast(field.type)  # which undoes the dictionary in which text is read


class ParquetSource(ArrowFiles, FileSource):
    """Files with the same columns, one after another. Only the columns asked for are decoded."""

    def __init__(self, files: Sequence[str], mentioned: Sequence[str], threads: int) -> None:
        self._files, self._threads = files, threads
        self._keys = partition_keys(files, mentioned)
        first = self._describe_files()
        self.names = arrow_notes.data_names(dict.fromkeys(first.names), mentioned, first)

    def _describe_files(self) -> pa.Schema:
        """Learn the columns of each file, and return those of the first."""
        schemas: dict[str, pa.Schema] = {}
        for path in self._files:
            with paths.reading(path):
                schema = self._describe(path)
            keys = {n: value for n, value in self._keys[path].items() if n not in schema.names}
            self._keys[path] = keys
            schemas[path] = with_keys(schema, [pa.field(n, v.type) for n, v in keys.items()])
        self._columns = FileColumns(schemas)
        return schemas[self._files[0]]

    def _describe(self, path: str) -> pa.Schema:
        with pq.ParquetFile(path) as file:
            self.rows = (self.rows or 0) + file.metadata.num_rows
            return arrow_notes.described(file.schema_arrow, file.metadata)

    def _read(self, names: Sequence[str]) -> Generator[Batch, None, None]:
        several = self.rows is None or self.rows > streams.batch_rows(len(names))
        stream = (batch for batch, _ in self.batches_with(names, ()))
        return read_ahead(stream) if several and self._threads > 1 else stream

    def batches_with(self, names: Sequence[str], kept: Sequence[str]) -> BatchesWithKept:
        wanted = list(dict.fromkeys([*names, *kept]))
        for path in self._files:
            streams.check_columns(paths.shown(path), self._columns.schema(path).names, wanted)
        for path in self._files:
            schema = self._columns.schema(path)
            keys = {name: value for name, value in self._keys[path].items() if name in wanted}
            stored = [name for name in wanted if name not in keys]
            with paths.reading(path):
                for table in self._tables(path, stored, streams.batch_rows(len(wanted))):
                    for name, value in keys.items():
                        table = table.append_column(name, pa.repeat(value, table.num_rows))
                    written = {name: _as_written(schema.field(name), table[name]) for name in kept}
                    if table.num_rows:
                        yield self._columns.batch(path, table.select(list(names))), written

    def _tables(self, path: str, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        schema = self._columns.schema(path)
        text = [n for n in names if schema.field(n).type in (pa.string(), pa.large_string())]
        with pq.ParquetFile(
            path,
            buffer_size=BUFFER_BYTES,
            pre_buffer=False,
            read_dictionary=text,
            page_checksum_verification=True,
        ) as file:
            yield from file.iter_batches(rows, columns=names, use_threads=self._threads > 1)


class FeatherSource(ParquetSource):
    """The same for Arrow's own format."""

    def _describe(self, path: str) -> pa.Schema:
        import pyarrow.dataset as ds

        return arrow_notes.described(ds.dataset(path, format="arrow").schema)

    def _tables(self, path: str, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        import pyarrow.dataset as ds

        yield from ds.dataset(path, format="arrow").to_batches(
            columns=names, batch_size=rows, batch_readahead=1, use_threads=self._threads > 1
        )
