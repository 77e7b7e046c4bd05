"""What pandas and Polars meant by a table that they saved as Arrow: its index and its factors."""

import base64
import json
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hatmatrix.sources.columns import PERIOD, declares_order, from_arrow, from_periods, instance_of
from hatmatrix.sources.portions import joined
from hatmatrix.sources.protocol import Column

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
# Marks of our own on a field, which `described` sets.
_FACTOR, _KEPT, _LOST = b"hatmatrix.factor", b"order kept", b"order lost"


def data_names(
    names: Iterable[str], mentioned: Collection[str], schema: "pa.Schema | None" = None
) -> list[str]:
    """The columns, without the index that pandas stored unless the model names it."""
    index = _pandas_notes(schema, "index_columns")
    return [
        name
        for name in names
        if not (name in index or _UNNAMED_INDEX.fullmatch(name)) or name in mentioned
    ]


def _pandas_notes(schema: "pa.Schema | None", key: str) -> list[Any]:
    return [] if schema is None else list((schema.pandas_metadata or {}).get(key, []))


def restored(data: Any, mentioned: Collection[str] = ()) -> Any:
    """An Arrow or Polars table without its stored index, and with its factors in their order.

    Anything else comes back as it is.
    """
    if instance_of(data, "polars", "DataFrame"):
        index = set(data.columns).difference(data_names(data.columns, mentioned))
        return data.drop(index) if index else data
    if not instance_of(data, "pyarrow", "Table", "RecordBatch"):
        return data
    import pyarrow as pa

    kept = set(data_names(data.schema.names, mentioned, data.schema))
    names, arrays = [], []
    for field, column in zip(described(data.schema), data.columns, strict=True):
        if field.name in kept:
            names.append(field.name)
            if is_factor(field) and not declares_order(field.type):
                column = column.cast(pa.dictionary(pa.int32(), field.type.value_type, True))
            arrays.append(column)
    return pa.table(arrays, names=names) if names else data.select([])


def pandas_factors(schema: "pa.Schema") -> set[str]:
    """The names of the columns that were Categorical in pandas, though they may be no longer."""
    notes = _pandas_notes(schema, "columns")
    return {c.get("field_name", c["name"]) for c in notes if c["pandas_type"] == "categorical"}


def described(schema: "pa.Schema", parquet: "pq.FileMetaData | None" = None) -> "pa.Schema":
    """The schema with a mark on each factor, which says whether the file kept its order.

    The notes of pandas outlive changes to a table, so they count only where the type bears them
    out.
    """
    import pyarrow as pa

    written = schema
    notes = (parquet.metadata or {}) if parquet is not None else {}
    if b"ARROW:schema" in notes:
        # Parquet keeps the dictionary of text only: a factor coded 1, 2, 3 comes back as numbers.
        written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(notes[b"ARROW:schema"])))
    types = dict(zip(written.names, written.types, strict=True))
    categorical = pandas_factors(schema)
    untyped = parquet is not None and written is schema
    factors = {name for name, kind in types.items() if declares_order(kind)}
    factors |= {
        n for n in categorical & types.keys() if untyped or pa.types.is_dictionary(types[n])
    }
    if not factors:
        return schema
    unordered = set() if parquet is None else _without_dictionary(parquet, factors)
    fields = []
    for field in schema:
        if field.name in factors:
            kept = pa.types.is_dictionary(field.type) and field.name not in unordered
            field = as_factor(field, order_kept=kept)
        fields.append(field)
    return pa.schema(fields, schema.metadata)


def _without_dictionary(parquet: "pq.FileMetaData", names: Collection[str]) -> set[str]:
    paths = (parquet.schema.column(at).path for at in range(parquet.num_columns))
    wanted = {at: path for at, path in enumerate(paths) if path in names}
    groups = map(parquet.row_group, range(parquet.num_row_groups))
    return {
        name
        for group in groups
        for at, name in wanted.items()
        if group.num_rows and not group.column(at).has_dictionary_page
    }


def without_notes(field: "pa.Field") -> "pa.Field":
    """With no metadata but the mark of a factor: Polars lists the levels of an Enum there."""
    import pyarrow as pa

    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(without_notes, kind))
    elif pa.types.is_large_list(kind):
        kind = pa.large_list(without_notes(kind.value_field))
    elif pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        kind = pa.list_(without_notes(kind.value_field), getattr(kind, "list_size", -1))
    field = as_factor(field, order_kept=False) if _enum_levels(field) else field
    mark = {key: note for key, note in (field.metadata or {}).items() if key == _FACTOR}
    return pa.field(field.name, kind, field.nullable, mark or None)


def as_factor(field: "pa.Field", *, order_kept: bool) -> "pa.Field":
    return field.with_metadata({**(field.metadata or {}), _FACTOR: _KEPT if order_kept else _LOST})


def is_factor(field: "pa.Field") -> bool:
    return _FACTOR in (field.metadata or {})


def to_column(field: "pa.Field", array: "pa.Array | pa.ChunkedArray", factor: bool) -> Column:
    """A column of a file whose field was `described`; with `factor`, even numbers are labels."""
    import pyarrow as pa

    notes = field.metadata or {}
    if notes.get(b"ARROW:extension:name") == PERIOD.encode():
        # Until pandas has registered this type with Arrow, it is read as integers with notes.
        return from_periods(array, json.loads(notes[b"ARROW:extension:metadata"])["freq"])
    if factor and not pa.types.is_null(array.type):
        array = array.dictionary_encode()
    column = from_arrow(field.name, array)
    if levels := _enum_levels(field):
        ranked = joined([Column(np.empty(0, np.intp), levels), column])
        return replace(ranked, declared=ranked.labels == levels)
    mark = notes.get(_FACTOR)
    if mark is None or column.labels is None:
        return column
    return replace(column, declared=mark == _KEPT, order_lost=mark == _LOST)


def _enum_levels(field: "pa.Field") -> tuple[str, ...]:
    """The levels of a Polars Enum, which it saves as 3;low4;high, with lengths in bytes."""
    notes = field.metadata or {}
    text = notes.get(b"_PL_ENUM_VALUES2") or notes.get(b"_PL_ENUM_VALUES") or b""
    levels, start = [], 0
    while (mark := text.find(b";", start)) >= 0:
        start = mark + 1 + int(text[start:mark])
        levels.append(text[mark + 1 : start].decode())
    return tuple(levels)
