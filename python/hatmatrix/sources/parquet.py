"""Parquet and Arrow (Feather) files, streamed a batch at a time."""

from collections.abc import Generator, Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from hatmatrix.sources import paths, saved, streams
from hatmatrix.sources.layout import Layout, SourceWithLayout, with_keys
from hatmatrix.sources.partitions import partition_keys
from hatmatrix.sources.pipeline import read_ahead
from hatmatrix.sources.protocol import Batch

# Any buffer makes the reader fetch pages as it needs them, not whole row groups; one smaller
# than a page spares it a copy.
BUFFER_BYTES = 4096


class ParquetSource(SourceWithLayout):
    """Files with the same columns, one after another. Only the columns asked for are decoded."""

    def __init__(self, files: Sequence[str], mentioned: Sequence[str], threads: int) -> None:
        self._files, self._threads = files, threads
        self._keys = partition_keys(files, mentioned)
        schemas: dict[str, pa.Schema] = {}
        for path in files:
            with paths.reading(path):
                schema = self._describe(path)
            keys = {n: value for n, value in self._keys[path].items() if n not in schema.names}
            self._keys[path] = keys
            schemas[path] = with_keys(schema, [pa.field(n, v.type) for n, v in keys.items()])
        first = schemas[files[0]]
        self.names = saved.data_names(dict.fromkeys(first.names), mentioned, first)
        self._layout = Layout(schemas)

    def _describe(self, path: str) -> pa.Schema:
        with pq.ParquetFile(path) as file:
            self.rows = (self.rows or 0) + file.metadata.num_rows
            return saved.described(file.schema_arrow, file.metadata)

    def _read(self, names: Sequence[str]) -> Generator[Batch, None, None]:
        several = self.rows is None or self.rows > streams.batch_rows(len(names))
        stream = self._decode(names)
        return read_ahead(stream) if several and self._threads > 1 else stream

    def _decode(self, names: Sequence[str]) -> Generator[Batch, None, None]:
        for path in self._files:
            keys = {name: value for name, value in self._keys[path].items() if name in names}
            stored = [name for name in names if name not in keys]
            with paths.reading(path):
                for table in self._tables(path, stored, streams.batch_rows(len(names))):
                    for name, value in keys.items():
                        table = table.append_column(name, pa.repeat(value, table.num_rows))
                    yield self._layout.batch(path, table)

    def _tables(self, path: str, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        schema = self._layout.schema(path)
        text = [n for n in names if schema.field(n).type in (pa.string(), pa.large_string())]
        with pq.ParquetFile(
            path,
            buffer_size=BUFFER_BYTES,
            pre_buffer=False,
            read_dictionary=text,
            page_checksum_verification=True,
        ) as file:
            yield from file.iter_batches(rows, columns=names, use_threads=self._threads > 1)

    def stamp(self) -> object:
        return paths.stamp(self._files)


class FeatherSource(ParquetSource):
    """The same for Arrow's own format."""

    def _describe(self, path: str) -> pa.Schema:
        import pyarrow.dataset as ds

        return saved.described(ds.dataset(path, format="arrow").schema)

    def _tables(self, path: str, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        import pyarrow.dataset as ds

        yield from ds.dataset(path, format="arrow").to_batches(
            columns=names, batch_size=rows, batch_readahead=1, use_threads=self._threads > 1
        )
