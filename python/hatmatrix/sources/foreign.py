"""Workbooks, Stata files and SPSS files, each of which pandas loads whole."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import pandas as pd
import pyarrow as pa

from hatmatrix.errors import DataError
from hatmatrix.extras import require
from hatmatrix.sources import arrow_notes, paths
from hatmatrix.sources.parquet import ParquetSource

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
def workbook_as_csv(path: str, stamp: object) -> bytes:
    """The first sheet as text, since titles, units and totals surround it as they do a CSV file."""
    require("openpyxl", "excel")
    with _loading(path):
        sheet = pd.read_excel(path, header=None, dtype=object, na_filter=False, engine="openpyxl")
    return sheet.to_csv(header=False, index=False).encode()


def _read_stata(path: str) -> pd.DataFrame:
    with _loading(path):
        frame = pd.read_stata(path)
        partly_labelled = [
            str(name)
            for name, column in frame.select_dtypes("category").items()
            if not all(isinstance(level, str) for level in column.cat.categories)
        ]
        if partly_labelled:
            codes = pd.read_stata(path, convert_categoricals=False)
            frame[partly_labelled] = codes[partly_labelled]
    return frame


def _read_spss(path: str) -> pd.DataFrame:
    require("pyreadstat", "spss")
    with _loading(path):
        # Its own conversion would sort the labels by the alphabet.
        frame = pd.read_spss(path, convert_categoricals=False)
    notes, frame.attrs = frame.attrs, {}
    for name, labels in notes["variable_value_labels"].items():
        if frame[name].dropna().isin(labels).all():
            levels = list(dict.fromkeys(labels[code] for code in sorted(labels)))
            frame[name] = pd.Categorical(frame[name].map(labels), levels, ordered=True)
    return frame


@lru_cache(maxsize=1)
def _labelled_table(path: str, stamp: object) -> pa.Table:
    is_stata = paths.file_format(path) is paths.FileFormat.STATA
    frame = _read_stata(path) if is_stata else _read_spss(path)
    for name in frame.select_dtypes(["object", "string"]):
        frame[name] = frame[name].mask(frame[name] == "")  # how both programs write missing text
    return pa.Table.from_pandas(frame, preserve_index=False)


class LabelledSource(ParquetSource):
    """Stata or SPSS files. A column whose values all have labels is a factor, in their order."""

    def _describe(self, path: str) -> pa.Schema:
        return arrow_notes.described(_labelled_table(path, paths.stamp([path])).schema)

    def _tables(self, path: str, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        yield from _labelled_table(path, paths.stamp([path])).select(names).to_batches(rows)
