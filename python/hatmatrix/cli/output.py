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
    """`report` gives the text, and `tables` the consecutive rows of one table, for CSV and JSON.

    They are functions so that only what is printed is computed. JSON has the `facts` too.
    """

    report: Callable[[], Iterable[str]]
    tables: Callable[[], Iterable[pd.DataFrame | pa.Table]]
    facts: Mapping[str, object]


def write(answer: Answer, output_format: str, warnings: Sequence[str]) -> None:
    """`warnings` may grow until the last table has been made."""
    if output_format == "text":
        for text in answer.report():
            print(text)
    elif output_format == "csv":
        for place, table in enumerate(answer.tables()):
            sys.stdout.write(_as_csv(table, header=place == 0))
    else:
        _write_json(answer, warnings)


def _as_csv(table: pd.DataFrame | pa.Table, *, header: bool) -> str:
    """A DataFrame's text is names of terms. That of an Arrow table is copied from the data."""
    if isinstance(table, pd.DataFrame):
        rows = pa.Table.from_pandas(table.map(_name_as_text), preserve_index=False)
    else:
        rows = pa.table(list(map(_without_formulas, table.columns)), table.column_names)
    sink = pa.BufferOutputStream()
    # Text is always quoted, so that a spreadsheet which splits at semicolons does not cut it up.
    csv.write_csv(rows, sink, csv.WriteOptions(include_header=False))
    text: str = sink.getvalue().to_pybytes().decode()
    if rows.num_columns == 1 and rows[0].null_count:
        text = re.sub(r"(?m)^\n", '""\n', text)  # readers skip an empty line
    return ",".join(map(_heading, rows.column_names)) + "\n" + text if header else text


def _name_as_text(value: object) -> object:
    if isinstance(value, tuple):
        value = " + ".join(value)
    return f"'{value}" if isinstance(value, str) and _ACTIVE_NAME.match(value) else value


def _heading(name: str) -> str:
    if name.isidentifier():
        return name
    return '"' + str(_name_as_text(name)).replace('"', '""') + '"'


def _without_formulas(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """The cells as they were written, but for an apostrophe before any that would be run."""
    if not pa.types.is_string(cells.type):
        return cells
    active = pc.match_substring_regex(cells, _FORMULA)
    if not pc.any(active).as_py():
        return cells
    active = pc.and_not(active, pc.match_substring_regex(cells, _NUMBER))
    return pc.if_else(active, pc.binary_join_element_wise("'", cells, ""), cells)


def _write_json(answer: Answer, warnings: Sequence[str]) -> None:
    # Nothing is printed until there are rows, so that an early error leaves no output.
    opening = _as_json({**answer.facts, "table": []}).removesuffix("]}") + "\n"
    for table in answer.tables():
        if isinstance(table, pd.DataFrame):
            rows = _json_value(table.to_dict("records"))
        else:
            rows = pa.table(list(map(_finite, table.columns)), table.column_names).to_pylist()
        if rows:
            sys.stdout.write(opening + json.dumps(rows, ensure_ascii=False)[1:-1])
            opening = ",\n"
    print(f'{opening.removeprefix(",")}], "warnings": {_as_json(warnings)}}}')


def _finite(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """JSON has no NaN or infinity, so they are null."""
    is_float = pa.types.is_floating(cells.type)
    return pc.if_else(pc.is_finite(cells), cells, None) if is_float else cells


def _as_json(value: object) -> str:
    return json.dumps(_json_value(value), ensure_ascii=False, default=str)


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
