"""Which files a path or a glob stands for, what they hold, and whether they have changed."""

import contextlib
import enum
import glob
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

from hatmatrix.errors import DataError

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class FileFormat(enum.Enum):
    TEXT = "text"
    PARQUET = "Parquet"
    ARROW = "Arrow"
    WORKBOOK = "a workbook"
    STATA = "a Stata file"
    SPSS = "an SPSS file"
    FOLDER = "a folder"


_FORMATS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), FileFormat.PARQUET),
    **dict.fromkeys((".feather", ".arrow", ".ipc"), FileFormat.ARROW),
    **dict.fromkeys((".xlsx", ".xlsm"), FileFormat.WORKBOOK),
    **dict.fromkeys((".sav", ".zsav"), FileFormat.SPSS),
    ".dta": FileFormat.STATA,
}
_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_UNREADABLE = {
    "is a kind of spreadsheet that is not read; save it as .xlsx or CSV": (".xls", ".xlsb", ".ods"),
    "is an archive that cannot be streamed; unpack it, or use gzip": (".zip", ".xz", ".7z", ".tar"),
    "is neither CSV nor Parquet; load it with pandas and pass the table": (
        *(".json", ".jsonl", ".sas7bdat", ".rds", ".rdata", ".pkl", ".h5"),
    ),
}

# Spark and Hive mark what is not data by a leading underscore. A partition such as _year=2024 is
# data all the same, and so is a text file that someone called _2024.csv.
_HIDDEN = re.compile(r"_(?!.*(=|\.(csv|tsv|txt)\b)).*|\..+", re.IGNORECASE)
# These are left out even of a list, which is often what a glob found.
_LEFTOVERS = frozenset(("_temporary", "_SUCCESS", "_metadata", "_common_metadata"))


def expand(paths: Paths) -> tuple[str, ...]:
    """The files meant, as absolute paths so that a change of directory does not lose them."""
    patterns = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not patterns:
        raise DataError("the list of files is empty")
    files = [os.path.abspath(path) for pattern in patterns for path in _matches(pattern)]
    return tuple(path for path in files if _LEFTOVERS.isdisjoint(Path(path).parts)) or tuple(files)


def _is_hidden(path: str, pattern: str = "") -> bool:
    """Whether a folder or file on the way is not data, unless the pattern asks for such names."""
    asked = [part for part in Path(pattern).parts if part.startswith(("_", "."))]
    return any(
        _HIDDEN.fullmatch(name) and not any(fnmatch(name, part) for part in asked)
        for name in Path(path).parts
    )


def parquet_files(folder: str) -> tuple[str, ...]:
    """The files in a folder and below it, in the order that a glob gives them."""
    if os.path.isdir(os.path.join(folder, "_delta_log")):
        raise DataError(
            f"{shown(folder)} is a Delta table, whose files also hold rows that were deleted; "
            "pass polars.scan_delta(...) or DeltaTable(...).to_pyarrow_dataset()"
        )
    below = glob.glob("**", root_dir=folder, recursive=True)
    wanted = (path for path in below if not _is_hidden(path))
    files = [path for path in (os.path.join(folder, p) for p in wanted) if os.path.isfile(path)]
    # Hive and others give their files no suffix.
    strays = [path for path in files if not _starts_as_parquet(path)]
    if strays or not files:
        example = f" (it holds {shown(strays[0])})" if strays else ""
        raise DataError(
            f"{shown(folder)} is a folder, but not one of Parquet files alone{example}; "
            f"name the files with a glob, such as '{shown(folder)}/*.csv'"
        )
    return tuple(sorted(files, key=natural_order))


def _starts_as_parquet(path: str) -> bool:
    with reading(path), open(path, "rb") as file:
        return file.read(4) == b"PAR1"


def _matches(given: str | os.PathLike[str]) -> list[str]:
    pattern = os.path.expanduser(given)
    if os.path.exists(pattern):
        return [pattern]
    if "://" in pattern:
        raise DataError(f"{pattern} is not a local path; open it with pyarrow.dataset or Dask")
    if not set("*?[") & set(pattern):
        raise DataError(f"there is no file {pattern!r}")
    matches = glob.glob(pattern, recursive=True)
    found = [path for path in matches if os.path.isfile(path) and not _is_hidden(path, pattern)]
    if not found:
        raise DataError(f"no file matches {pattern!r}")
    return sorted(found, key=natural_order)


def natural_order(path: str) -> list[str | int]:
    """A sort key that puts part-2 before part-10, which is the order of their rows."""
    # A backslash sorts after the capitals and a slash before, and rows have one order everywhere.
    pieces = re.split(r"([0-9]+)", path.replace(os.sep, "/"))
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)]


def shown(path: str) -> str:
    """The path for a message: relative where it lies under the working directory."""
    return path.removeprefix(os.getcwd() + os.sep)


def common_format(paths: Sequence[str]) -> FileFormat:
    first = file_format(paths[0])
    for path in paths[1:]:
        if (other := file_format(path)) is not first or other is FileFormat.FOLDER:
            raise DataError(
                f"{shown(paths[0])} is {first.value} and {shown(path)} is {other.value}; "
                "name files of one format, or one folder"
            )
    return first


def file_format(path: str) -> FileFormat:
    if os.path.isdir(path):
        return FileFormat.FOLDER
    if os.path.exists(path) and not os.path.isfile(path):
        raise DataError(f"{shown(path)} cannot be read more than once; save it as a file first")
    suffix = Path(path).suffix.lower()
    for reason, suffixes in _UNREADABLE.items():
        if suffix in suffixes:
            raise DataError(f"{shown(path)} {reason}")
    if compression(path) or suffix == ".snappy":  # t.parquet.gzip is compressed within
        suffix = Path(Path(path).stem).suffix.lower()
    return _FORMATS.get(suffix, FileFormat.TEXT)


def compression(path: str) -> str | None:
    """PyArrow's name for the way that the file is packed, if it is."""
    return _COMPRESSIONS.get(Path(path).suffix.lower())


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """Turn the failures of the system and of PyArrow into errors that name the file."""
    import pyarrow as pa

    try:
        yield
    except (OSError, pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        reason = os.strerror(code) if (code := getattr(error, "errno", None)) else str(error)
        raise DataError(f"{shown(path)} cannot be read: {' '.join(reason.split())}") from error


def stamp(paths: Sequence[str]) -> tuple[tuple[int, int] | None, ...]:
    """The size and the time of last change of each file, or None where it is gone."""
    return tuple(_stamp(path) for path in paths)


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
