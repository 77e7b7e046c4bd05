"""`hatmatrix predict`: one row of predictions for each row of a file, a batch at a time."""

import re
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import hatmatrix as hm
from hatmatrix.cli.arguments import UsageError
from hatmatrix.cli.inputs import Options, check_taken, take_data
from hatmatrix.cli.output import Answer
from hatmatrix.design.new_columns import expect_labels
from hatmatrix.errors import DataError, check_fraction, listing, warn
from hatmatrix.formulas.expressions import normal, spellings
from hatmatrix.formulas.nodes import floats
from hatmatrix.formulas.schema import Schema
from hatmatrix.printing import printable
from hatmatrix.progress import Progress
from hatmatrix.sources.columns import to_column
from hatmatrix.sources.opening import open_file
from hatmatrix.sources.protocol import Batch
from hatmatrix.threads import thread_count

_ROWS_PRINTED_AT_ONCE = 10_000
_MOST_WARNINGS = 10
_NUMBER_WIDTH = 12
_CLASS = "class"


def predict(options: Options) -> Answer:
    path = options.pop("model")
    model, data = hm.load(path), take_data(options)
    keep = list(dict.fromkeys(options.pop("keep", ())))
    threads, progress = thread_count(options.pop("threads", None)), options.pop("progress", None)
    check_taken(options, model.predict, f"the model in {path}")
    if "level" in options:
        check_fraction("level", options["level"])
        if "interval" not in options:
            raise UsageError("--level needs --interval")
    headings = _headings(model, options)
    if clashes := [name for name in keep if name in headings]:
        raise UsageError(f"--keep cannot take {listing(clashes)}: the output has such a column")
    beside = [options[name] for name in ("weights", "offset") if name in options]
    batches = _batches(model.schema_of_new_rows(options), data, beside, keep, threads)
    tables = partial(_tables, model, batches, options, keep, headings, progress)
    return Answer(lambda: _as_text(tables(), [*keep, _CLASS]), tables, {"formula": model.formula})


def _headings(model: Any, options: Options) -> list[str]:
    if hasattr(model, "classes") and options.get("kind") != "scores":
        return [_CLASS]
    interval = "interval" in options
    measures = ["estimate", "se", "lower", "upper"] if interval else ["estimate"]
    if model.coef.ndim == 1:
        return measures
    return [f"{response}_{measure}" for response in model.coef for measure in measures]


def _batches(
    schema: Schema, data: Any, beside: list[str], keep: list[str], threads: int
) -> Iterator[tuple[Batch, dict[str, pa.Array]]]:
    """Each batch of the columns that the model needs, with the cells of those that are kept."""
    names = list(dict.fromkeys([*schema.variables, *beside]))
    if isinstance(data, pd.DataFrame):
        table = data.reset_index(drop=data.index.name is None)
        if absent := [name for name in [*names, *keep] if name not in table]:
            raise DataError(f"the data have no column {listing(absent)}")
        batch = Batch({name: to_column(name, table[name]) for name in names}, len(table))
        yield batch, {name: pa.array(table[name]) for name in keep}
        return
    source = open_file(data, mentioned=[*names, *keep], threads=threads)
    expect_labels(schema, source)
    present = spellings(source.names)
    names = [present.get(name) or present.get(normal(name), name) for name in names]
    # A model without regressors still needs a column by which to count the rows.
    yield from source.batches_with(names, keep if names or keep else source.names[:1])


def _tables(
    model: Any,
    batches: Iterator[tuple[Batch, dict[str, pa.Array]]],
    options: Options,
    keep: list[str],
    headings: list[str],
    progress: bool | None,
) -> Iterator[pa.Table]:
    """The rows of the output. There is at least one table, even if it is empty."""
    done = blank = 0
    warned: set[str] = set()
    with Progress("Predicting", show=progress) as bar:
        for batch, kept in batches:
            with warnings.catch_warnings(record=True) as caught:
                values = _predicted(model, batch, options)
            # Each batch would repeat a warning with counts of its own, so the first speaks for all.
            for message in (str(warning.message) for warning in caught):
                kind = re.sub(r"[\d,]+", "", message)
                if kind not in warned and len(warned) < _MOST_WARNINGS:
                    warned.add(kind)
                    warn(f"first in rows {done + 1:,} to {done + batch.rows:,}: {message}")
            columns = [_copied(name, kept[name]) for name in keep]
            columns += map(_as_column, values.T)
            table = pa.table(columns, [*keep, *headings])
            for start in range(0, batch.rows, _ROWS_PRINTED_AT_ONCE):
                yield table.slice(start, _ROWS_PRINTED_AT_ONCE)
            done += batch.rows
            blank += int(pd.isna(values[:, 0]).sum())
            bar.advance(batch.rows)
    if not done:
        yield pa.table({name: [] for name in [*keep, *headings]})
    if blank:
        warn(f"there is no prediction for {blank:,} of {done:,} rows")


def _as_column(values: Any) -> pa.Array:
    if values.dtype == object:
        return pa.array([None if label is None else str(label) for label in values], pa.string())
    return pa.array(values, from_pandas=True)


def _predicted(model: Any, batch: Batch, options: Options) -> Any:
    """An array with a row for each of the batch's, and a column for each heading."""
    if "offset" in options:
        name = options["offset"]
        options = options | {"offset": floats(name, batch.columns[name])}
    found = model.predict(batch, **options)
    if not isinstance(found, pd.DataFrame):
        return np.column_stack([found])
    # The tables of several responses come one under another.
    stacked = found[["estimate", "se", "lower", "upper"]].to_numpy()
    return np.hstack(np.split(stacked, len(stacked) // batch.rows)) if batch.rows else stacked


def _copied(name: str, cells: pa.Array) -> pa.Array:
    """Numbers and truth values as they are, and anything else as text."""
    kind = cells.type
    if pa.types.is_integer(kind) or kind in (pa.float64(), pa.float32(), pa.bool_()):
        return cells
    try:
        return cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise DataError(f"--keep cannot take {name}, which holds {kind}") from None


def _cell(value: Any, kept: bool) -> str:
    if kept:
        return "" if value is None else printable(str(value))
    return "NaN" if value is None else f"{value:.6g}"


def _as_text(tables: Iterator[pa.Table], keep: list[str]) -> Iterator[str]:
    """Aligned columns. Their widths come from the first rows, since the rest are not yet read."""
    widths: list[int] = []
    for table in tables:
        columns = table.to_pydict().items()
        cells = [[_cell(value, name in keep) for value in values] for name, values in columns]
        rows = list(zip(*cells, strict=True))
        if not widths:
            rows.insert(0, tuple(map(printable, table.column_names)))
            widths = [max(_NUMBER_WIDTH, *map(len, column)) for column in zip(*rows, strict=True)]
        yield "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)
