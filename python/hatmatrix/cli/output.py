"""Prints a command's answer as a report, as CSV or as JSON, a piece at a time."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

# A spreadsheet runs a cell that begins so as a formula, even in quotes.
_SIGNS = "=+\\-@\uff1d\uff0b\uff0d\uff20"
_FORMULA = rf"^[\s\pZ]*[{_SIGNS}](?s:.)"
_NUMBER = r"^ *[+-][0-9.,]+([eE][+-]?[0-9]+)?$"
# It would also turn a name that begins with a digit or a point into a number or a date.
_ACTIVE_NAME = re.compile(rf"[{_SIGNS}.'\d\s]")


@dataclass(frozen=True)
class Answer:
    """`report` gives the text, a piece at a time. CSV has the `table`, and JSON the `facts` too.

    Both are functions, so that only what is printed is computed. The table is a DataFrame about
    a model, or a stream of Arrow tables with a row for each of the data's.
    """

    report: Callable[[], Iterable[str]]
    table: Callable[[], pd.DataFrame | Iterable[pa.Table]]
    facts: Mapping[str, object]


def write(answer: Answer, output_format: str, warnings: Sequence[str]) -> None:
    """`warnings` may grow until the last row has been made."""
    if output_format == "text":
        for text in answer.report():
            print(text)
    elif isinstance(table := answer.table(), pd.DataFrame):
        if output_format == "csv":
            rows = (",".join(map(_csv_cell, row)) for row in table.itertuples(index=False))
            print(_header(table.columns), *rows, sep="\n")
        else:
            document = {**answer.facts, "table": table.to_dict("records"), "warnings": warnings}
            print(_as_json(document, indent=2))
    elif output_format == "csv":
        _stream_csv(table)
    else:
        _stream_json(table, answer.facts, warnings)


def _csv_cell(value: object) -> str:
    if isinstance(value, tuple):
        value = " + ".join(value)
    if isinstance(value, str):
        text = f"'{value}" if _ACTIVE_NAME.match(value) else value
        # Always quoted, so that a spreadsheet which splits at semicolons does not cut it up.
        return '"' + text.replace('"', '""') + '"'
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(value)


def _header(names: Iterable[str]) -> str:
    return ",".join(name if name.isidentifier() else _csv_cell(name) for name in names)


def _stream_csv(tables: Iterable[pa.Table]) -> None:
    for place, table in enumerate(tables):
        if place == 0:
            print(_header(table.column_names))
        rows = pa.table(list(map(_without_formulas, table.columns)), table.column_names)
        sink = pa.BufferOutputStream()
        csv.write_csv(rows, sink, csv.WriteOptions(include_header=False))
        text = sink.getvalue().to_pybytes().decode()
        if rows.num_columns == 1 and rows[0].null_count:
            text = re.sub(r"(?m)^\n", '""\n', text)  # readers skip an empty line
        sys.stdout.write(text)


def _without_formulas(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """The cells as they were written, but for an apostrophe before any that would be run."""
    if not pa.types.is_string(cells.type):
        return cells
    active = pc.match_substring_regex(cells, _FORMULA)
    if not pc.any(active).as_py():
        return cells
    active = pc.and_not(active, pc.match_substring_regex(cells, _NUMBER))
    return pc.if_else(active, pc.binary_join_element_wise("'", cells, ""), cells)


def _stream_json(
    tables: Iterable[pa.Table], facts: Mapping[str, object], warnings: Sequence[str]
) -> None:
    # Nothing is printed until there are rows, so that an early error leaves no output.
    opening = _as_json({**facts, "table": []}).removesuffix("]}") + "\n"
    for table in tables:
        if rows := pa.table(list(map(_finite, table.columns)), table.column_names).to_pylist():
            sys.stdout.write(opening + json.dumps(rows, ensure_ascii=False)[1:-1])
            opening = ",\n"
    print(f'{opening.removeprefix(",")}], "warnings": {_as_json(warnings)}}}')


def _finite(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """JSON has no NaN or infinity, so they are null."""
    is_float = pa.types.is_floating(cells.type)
    return pc.if_else(pc.is_finite(cells), cells, None) if is_float else cells


def _as_json(value: object, indent: int | None = None) -> str:
    return json.dumps(_json_value(value), indent=indent, ensure_ascii=False, default=str)


def _json_value(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping | pd.Series):
        return {str(key): _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(item) for item in value]
    if value is pd.NA or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return value
