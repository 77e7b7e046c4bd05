"""A command's answer as a report, as CSV or as JSON."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

# A spreadsheet takes a cell that begins so for a formula, a number or a date, even in quotes.
_ACTIVE = "=+-@.'\uff1d\uff0b\uff0d\uff20"


@dataclass(frozen=True)
class Answer:
    """`report` is printed as text, `table` as CSV, and `facts` with `table` as JSON."""

    report: object
    table: pd.DataFrame
    facts: Mapping[str, object]


def render(answer: Answer, output_format: str, warnings: Sequence[str]) -> str:
    if output_format == "text":
        return str(answer.report)
    names = [str(name) for name in answer.table.columns]
    rows = list(answer.table.itertuples(index=False, name=None))
    if output_format == "csv":
        return "\n".join([",".join(names), *(",".join(map(_csv_cell, row)) for row in rows)])
    table = [dict(zip(names, row, strict=True)) for row in rows]
    document = {**answer.facts, "table": table, "warnings": warnings}
    return json.dumps(_json_value(document), indent=2, ensure_ascii=False, allow_nan=False)


def _json_value(value: object) -> object:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping | pd.Series):
        return {str(key): _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(item) for item in value]
    if value is pd.NA or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return value


def _csv_cell(value: object) -> str:
    if isinstance(value, tuple):
        value = " + ".join(value)
    if isinstance(value, str):
        active = value and (value[0] in _ACTIVE or value[0].isdigit() or value[0].isspace())
        # Always quoted, so that a spreadsheet which splits at semicolons does not cut it up.
        return '"' + ("'" if active else "") + value.replace('"', '""') + '"'
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(value)
