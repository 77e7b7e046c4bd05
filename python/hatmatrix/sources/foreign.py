"""Workbooks, Stata files and SPSS files, each of which pandas loads whole."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TypeAlias

import pandas as pd
import pyarrow as pa

from hatmatrix.errors import DataError
from hatmatrix.extras import require
from hatmatrix.sources import arrow_notes, paths
from hatmatrix.sources.parquet import ParquetSource

ROWS_SEARCHED = 1000

# A fit makes several passes, so the file last loaded is remembered until its stamp changes.
# A source does not hold it, since its pickle would then carry every column.


@contextmanager
def _loading(path: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles that it ignores
            yield
    except Exception as error:  # these readers have no common class of error
        raise DataError(f"{paths.shown(path)} cannot be read: {error}") from error


@lru_cache(maxsize=1)
def workbook_as_csv(path: str, stamp: object, mentioned: tuple[str, ...]) -> bytes:
    """The first sheet with the most of these names, as text.

    Titles, units and totals surround its table as they do that of a CSV file.
    """
    require("openpyxl", "excel")
    with _loading(path):
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    wanted = {name.casefold() for name in mentioned}

    def names_held(sheet: pd.DataFrame) -> int:
        rows = sheet.head(ROWS_SEARCHED).to_numpy()
        held = (wanted & {str(cell).strip().casefold() for cell in row} for row in rows)
        return max(map(len, held), default=0)

    return max(sheets.values(), key=names_held).to_csv(header=False, index=False).encode()


ValueLabels: TypeAlias = dict[str, dict[float, str]]


def _read_stata(path: str) -> tuple[pd.DataFrame, ValueLabels]:
    with _loading(path):
        frame = pd.read_stata(path, convert_categoricals=False)
        labelled = pd.read_stata(path).select_dtypes("category")
    labels = {}
    for name, column in labelled.items():
        pairs = zip(frame[name].tolist(), column.tolist(), strict=True)
        labels[str(name)] = {code: label for code, label in pairs if isinstance(label, str)}
    return frame, labels


def _read_spss(path: str) -> tuple[pd.DataFrame, ValueLabels]:
    require("pyreadstat", "spss")
    with _loading(path):
        # Its own conversion would sort the labels by the alphabet.
        frame = pd.read_spss(path, convert_categoricals=False)
    notes, frame.attrs = frame.attrs, {}
    return frame, notes["variable_value_labels"]


@lru_cache(maxsize=1)
def _labelled_table(path: str, stamp: object, factors: frozenset[str] | None) -> pa.Table:
    """The file, with labels in place of the codes of `factors`, or else of all that have them."""
    is_stata = paths.file_format(path) is paths.FileFormat.STATA
    frame, value_labels = _read_stata(path) if is_stata else _read_spss(path)
    for name in frame.select_dtypes(["object", "string"]):
        frame[name] = frame[name].mask(frame[name] == "")  # how both programs write missing text
    for name, labels in value_labels.items():
        strays = {code: f"code {code}" for code in set(frame[name].dropna()) - set(labels)}
        is_factor = not strays if factors is None else name in factors
        if is_factor:
            named = {**labels, **strays}
            levels = list(dict.fromkeys(named[code] for code in sorted(named)))
            frame[name] = pd.Categorical(frame[name].map(named), levels, ordered=True)
    return pa.Table.from_pandas(frame, preserve_index=False)


class LabelledSource(ParquetSource):
    """Stata or SPSS files. A column whose values all have labels is a factor, in their order.

    New rows are read as the model's were, whichever codes they happen to hold.
    """

    _factors: frozenset[str] | None = None

    def expect_labels(self, names: Collection[str], *, text: bool = False) -> None:
        if text:
            self._factors = frozenset(names)
            self._describe_files()

    def _table(self, path: str) -> pa.Table:
        return _labelled_table(path, paths.stamp([path]), self._factors)

    def _describe(self, path: str) -> pa.Schema:
        return arrow_notes.described(self._table(path).schema)

    def _tables(self, path: str, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        yield from self._table(path).select(names).to_batches(rows)
