"""The choice of a source for whatever a user passes as data."""

import os
from collections.abc import Sequence
from typing import Any

from hatmatrix.errors import DataError
from hatmatrix.sources.arrow_notes import restored
from hatmatrix.sources.columns import instance_of
from hatmatrix.sources.csv.options import CsvFile
from hatmatrix.sources.files import FileSource
from hatmatrix.sources.paths import FileFormat, Paths, common_format, expand, parquet_files
from hatmatrix.sources.protocol import Source
from hatmatrix.sources.tables import as_table

# Each reader is imported when it is needed, since its library is slow to load or optional.


def open_data(data: Any, *, mentioned: Sequence[str], threads: int) -> Source:
    """The source for the data of a formula.

    `mentioned` are the names in the call, by which the header of a text file is found. A few of
    them may not be columns.
    """
    if (table := as_table(restored(data, mentioned), threads)) is not None:
        return table
    several = isinstance(data, list | tuple) and data and all(map(_is_path, data))
    if isinstance(data, CsvFile) or _is_path(data) or several:
        return open_file(data, mentioned=mentioned, threads=threads)
    if instance_of(data, "pyarrow.dataset", "Dataset"):
        from hatmatrix.sources.lazy import DatasetSource

        return DatasetSource(data, mentioned, threads)
    if instance_of(data, "polars", "LazyFrame"):
        from hatmatrix.sources.lazy import LazyFrameSource

        return LazyFrameSource(data, mentioned)
    if instance_of(data, "dask.dataframe", "DataFrame"):
        from hatmatrix.sources.dask import DaskFrameSource

        return DaskFrameSource(data)
    import narwhals

    if narwhals.dependencies.is_into_dataframe(data):
        arrow = narwhals.from_native(data, eager_only=True).to_arrow()
        return open_data(arrow, mentioned=mentioned, threads=threads)
    raise DataError(
        "a formula needs data with named columns (a DataFrame, a dict, or the path of a CSV or "
        f"Parquet file), not {type(data).__name__}"
    )


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def open_file(data: CsvFile | Paths, *, mentioned: Sequence[str], threads: int) -> FileSource:
    """The source for a path, a glob, a list of them, or the result of `csv_file`."""
    paths = data.paths if isinstance(data, CsvFile) else expand(data)
    found = common_format(paths)
    if found in (FileFormat.TEXT, FileFormat.WORKBOOK):
        from hatmatrix.sources.csv.source import DelimitedSource

        file = data if isinstance(data, CsvFile) else CsvFile(paths)
        return DelimitedSource(file, mentioned, threads)
    if found in (FileFormat.STATA, FileFormat.SPSS):
        from hatmatrix.sources.foreign import LabelledSource

        return LabelledSource(paths, mentioned, threads)
    from hatmatrix.sources.parquet import FeatherSource, ParquetSource

    if found is FileFormat.ARROW:
        return FeatherSource(paths, mentioned, threads)
    files = parquet_files(paths[0]) if found is FileFormat.FOLDER else paths
    return ParquetSource(files, mentioned, threads)
