"""Which files a path or a glob stands for, what they hold, and whether they have changed."""

import contextlib
import enum
import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hatmatrix.errors import DataError

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class FileFormat(enum.Enum):
    TEXT = "text"
    PARQUET = "Parquet"
    ARROW = "Arrow"
    FOLDER = "a folder"


_FORMATS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), FileFormat.PARQUET),
    **dict.fromkeys((".feather", ".arrow", ".ipc"), FileFormat.ARROW),
}
_UNREADABLE = {
    "is a spreadsheet; save the sheet as CSV": (".xlsx", ".xlsm", ".xls", ".ods"),
    "is an archive that cannot be streamed; unpack it, or use gzip": (".zip", ".xz", ".7z", ".tar"),
    "is neither CSV nor Parquet; load it with pandas and pass the table": (
        *(".json", ".jsonl", ".dta", ".sav", ".sas7bdat", ".rds", ".rdata", ".pkl", ".h5"),
    ),
}


def expand(paths: Paths) -> tuple[str, ...]:
    """The files meant, as absolute paths so that a change of directory does not lose them."""
    patterns = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not patterns:
        raise DataError("the list of files is empty")
    return tuple(os.path.abspath(path) for pattern in patterns for path in _matches(pattern))


def _matches(given: str | os.PathLike[str]) -> list[str]:
    pattern = os.path.expanduser(given)
    if os.path.exists(pattern):
        return [pattern]
    if "://" in pattern:
        raise DataError(f"{pattern} is not a local path; open it with pyarrow.dataset or Dask")
    if not set("*?[") & set(pattern):
        raise DataError(f"there is no file {pattern!r}")
    found = [path for path in glob.glob(pattern, recursive=True) if os.path.isfile(path)]
    if not found:
        raise DataError(f"no file matches {pattern!r}")
    return sorted(found, key=natural_order)


def natural_order(path: str) -> list[str | int]:
    """A sort key that puts part-2 before part-10, which is the order of their rows."""
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)]


def shown(path: str) -> str:
    """The path for a message: relative where it lies under the working directory."""
    return path.removeprefix(os.getcwd() + os.sep)


def common_format(paths: Sequence[str]) -> FileFormat:
    first = _format(paths[0])
    for path in paths[1:]:
        if (other := _format(path)) is not first or other is FileFormat.FOLDER:
            raise DataError(
                f"{shown(paths[0])} is {first.value} and {shown(path)} is {other.value}; "
                "name files of one format, or one folder"
            )
    return first


def _format(path: str) -> FileFormat:
    if os.path.isdir(path):
        return FileFormat.FOLDER
    if not os.path.isfile(path):
        raise DataError(f"{shown(path)} cannot be read more than once; save it as a file first")
    suffix = Path(path).suffix.lower()
    for reason, suffixes in _UNREADABLE.items():
        if suffix in suffixes:
            raise DataError(f"{shown(path)} {reason}")
    return _FORMATS.get(suffix, FileFormat.TEXT)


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
