"""Opens the sources that are not in memory: files, Arrow datasets, LazyFrames and Dask."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from hatmatrix.data.columns import instance_of
from hatmatrix.data.files.options import CsvFile, csv_file
from hatmatrix.data.files.paths import FileFormat, common_format, expand
from hatmatrix.data.sources import Source

__all__ = ["CsvFile", "csv_file", "open_arrays", "open_source"]

# Each reader is imported when it is needed, since its library is slow to load or optional.


def open_source(
    data: Any, *, responses: Sequence[str], mentioned: Sequence[str], threads: int
) -> Source | None:
    """The source behind `data`, or None if it is not one of those that are read in batches."""
    if isinstance(data, CsvFile):
        return _open_text(data, [*responses, *mentioned], threads)
    if _is_path(data) or (isinstance(data, list | tuple) and data and all(map(_is_path, data))):
        return _open_paths(expand(data), [*responses, *mentioned], threads)
    if instance_of(data, "pyarrow.dataset", "Dataset"):
        from hatmatrix.data.lazy import DatasetSource

        return DatasetSource(data, mentioned, threads)
    if instance_of(data, "polars", "LazyFrame"):
        from hatmatrix.data.lazy import LazyFrameSource

        return LazyFrameSource(data)
    if instance_of(data, "dask.dataframe", "DataFrame"):
        from hatmatrix.data.dask import DaskFrameSource

        return DaskFrameSource(data)
    return None


def open_arrays(arrays: Mapping[str, Any]) -> Source:
    """Arrays with the same rows, at least one of them Dask's, as the columns of a source."""
    from hatmatrix.data.dask import DaskArraySource

    return DaskArraySource(arrays)


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _open_text(file: CsvFile, mentioned: Sequence[str], threads: int) -> Source:
    from hatmatrix.data.files.delimited import DelimitedSource

    return DelimitedSource(file, mentioned, threads)


def _open_paths(paths: tuple[str, ...], mentioned: Sequence[str], threads: int) -> Source:
    found = common_format(paths)
    if found is FileFormat.TEXT:
        return _open_text(CsvFile(paths), mentioned, threads)
    if found is FileFormat.PARQUET:
        from hatmatrix.data.files.parquet import ParquetSource

        return ParquetSource(paths, mentioned, threads)
    from hatmatrix.data.lazy import open_dataset

    return open_dataset(paths, found, mentioned, threads)
