"""Parquet files, streamed a batch at a time."""

from collections.abc import Generator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from hatmatrix.data.sources import paths, streams
from hatmatrix.data.sources.pipeline import read_ahead
from hatmatrix.data.sources.protocol import Batch
from hatmatrix.errors import DataError

# Any buffer makes the reader fetch pages as it needs them, not whole row groups; one smaller
# than a page spares it a copy.
BUFFER_BYTES = 4096


class ParquetSource(streams.StreamedSource):
    """Files with the same columns, one after another. Only the columns asked for are decoded."""

    def __init__(self, files: Sequence[str], mentioned: Sequence[str], threads: int) -> None:
        self._files, self._threads = files, threads
        # Of the first file, and of each that differs from the one before.
        self._schemas: dict[str, pa.Schema] = {}
        rows = 0
        previous = None
        for path in files:
            with paths.reading(path), pq.ParquetFile(path) as file:
                rows += file.metadata.num_rows
                schema = file.schema_arrow
            if previous is None or not schema.equals(previous):
                self._schemas[path] = previous = schema
        self.rows = rows
        self.names = streams.column_names(self._schemas[files[0]], mentioned)
        self._factors = streams.pandas_factors(self._schemas[files[0]])

    def head(self, names: Sequence[str]) -> Batch:
        """No rows, but the types of the columns, on which all the files must agree."""
        fields: dict[str, tuple[str, pa.Field]] = {}
        for path, schema in self._schemas.items():
            streams.check_columns(paths.shown(path), schema.names, names)
            for name in names:
                field = schema.field(name)
                home, first = fields.setdefault(name, (path, field))
                if pa.types.is_null(first.type):
                    fields[name] = path, field
                elif not pa.types.is_null(field.type) and _kind(field.type) != _kind(first.type):
                    raise DataError(
                        f"{name} holds {first.type} in {paths.shown(home)} but {field.type} in "
                        f"{paths.shown(path)}; save it as one type in every file"
                    )
        empty = {name: pa.nulls(0, field.type) for name, (_, field) in fields.items()}
        return streams.to_batch(pa.record_batch(empty), self._factors)

    def _read(self, names: Sequence[str]) -> Generator[Batch, None, None]:
        several = (self.rows or 0) > streams.batch_rows(len(names))
        stream = self._decode(names)
        return read_ahead(stream) if several and self._threads > 1 else stream

    def _decode(self, names: Sequence[str]) -> Generator[Batch, None, None]:
        first = self._schemas[self._files[0]]
        text = [
            name for name in names if first.field(name).type in (pa.string(), pa.large_string())
        ]
        for path in self._files:
            with (
                paths.reading(path),
                pq.ParquetFile(
                    path,
                    buffer_size=BUFFER_BYTES,
                    pre_buffer=False,
                    read_dictionary=text,
                    page_checksum_verification=True,
                ) as file,
            ):
                for batch in file.iter_batches(
                    streams.batch_rows(len(names)), columns=names, use_threads=self._threads > 1
                ):
                    yield streams.to_batch(batch, self._factors)

    def stamp(self) -> object:
        return paths.stamp(self._files)


def _kind(arrow_type: pa.DataType) -> str:
    types = pa.types
    if types.is_dictionary(arrow_type):
        return _kind(arrow_type.value_type)
    if (
        types.is_integer(arrow_type)
        or types.is_floating(arrow_type)
        or types.is_decimal(arrow_type)
    ):
        return "number"
    if types.is_date(arrow_type) or types.is_timestamp(arrow_type):
        return "date"
    if types.is_duration(arrow_type):
        return "duration"
    return "logical" if types.is_boolean(arrow_type) else "text"
