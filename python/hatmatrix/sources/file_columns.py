"""The one rule by which several files make a table.

Each file is read in its own types and none is cast to another's, so no digit is lost. They must
agree on the kind of each column: numbers, text, truth values, dates or durations.
"""

import copy
from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa

from hatmatrix.errors import DataError
from hatmatrix.sources import arrow_notes, paths, streams
from hatmatrix.sources.protocol import Batch, Source


class FileColumns:
    """The columns of several files, from the schema of each as `arrow_notes.described` gives it."""

    def __init__(self, schemas: Mapping[str, pa.Schema]) -> None:
        self._schemas: list[pa.Schema] = []
        self._first_files: list[str] = []
        self._places: dict[str, int] = {}
        # Thousands of files mostly have one schema, which is kept and checked once.
        for path, schema in schemas.items():
            schema = schema.remove_metadata()
            if not self._schemas or not schema.equals(self._schemas[-1], check_metadata=True):
                self._schemas.append(schema)
                self._first_files.append(path)
            self._places[path] = len(self._schemas) - 1
        # What is a factor in one file is so in all.
        self._factors = {
            field.name
            for schema in self._schemas
            for field in schema
            if arrow_notes.is_factor(field) or pa.types.is_dictionary(field.type)
        }

    def schema(self, path: str) -> pa.Schema:
        return self._schemas[self._places[path]]

    def with_notes_of(self, names: Collection[str]) -> "FileColumns":
        """A copy that has no metadata of the other columns."""
        trimmed, kept = copy.copy(self), set(names)
        trimmed._schemas = [
            pa.schema(f if f.name in kept else arrow_notes.without_notes(f) for f in schema)
            for schema in self._schemas
        ]
        return trimmed

    def head(self, names: Sequence[str]) -> Batch:
        """No rows, but the kinds of the columns, on which all the files must agree."""
        fields: dict[str, tuple[str, pa.Field]] = {}
        for path, schema in zip(self._first_files, self._schemas, strict=True):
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
        columns = {
            name: arrow_notes.to_column(field, pa.nulls(0, field.type), name in self._factors)
            for name, (_, field) in fields.items()
        }
        return Batch(columns, 0)

    def batch(self, path: str, table: pa.RecordBatch | pa.Table) -> Batch:
        """Some rows of one of the files."""
        schema = self.schema(path)
        columns = {
            name: arrow_notes.to_column(schema.field(name), array, name in self._factors)
            for name, array in zip(table.schema.names, table.columns, strict=True)
        }
        return Batch(columns, table.num_rows)


class ArrowFiles(streams.StreamedSource):
    """Files that state the types of their columns, as Parquet and Feather do."""

    _columns: FileColumns

    def head(self, names: Sequence[str]) -> Batch:
        return self._columns.head(names)

    def without_values(self, used: Collection[str]) -> Source | None:
        if self.stamp() is None:
            return None
        source = copy.copy(self)
        source._columns = self._columns.with_notes_of(used)
        return source


def with_keys(schema: pa.Schema, keys: Collection[pa.Field]) -> pa.Schema:
    """A file's schema and the columns that its folders name, unless it has them itself."""
    factors = arrow_notes.pandas_factors(schema) if keys else set()
    for key in keys:
        if key.name not in schema.names:
            lost = key.name in factors
            schema = schema.append(arrow_notes.as_factor(key, order_kept=False) if lost else key)
    return schema


def _kind(kind: pa.DataType) -> str:
    if pa.types.is_dictionary(kind):
        return _kind(kind.value_type)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "number"
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return "date"
    if pa.types.is_duration(kind):
        return "duration"
    return "logical" if pa.types.is_boolean(kind) else "text"
