"""From the options that were typed to the data, and to the arguments of a function.

Options are taken out of their dict as they are used, so that none can be dropped unnoticed.
"""

import inspect
import os
import uuid
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeAlias

from hatmatrix import datasets
from hatmatrix.cli.arguments import UsageError, flag
from hatmatrix.errors import DataError
from hatmatrix.sources.csv.options import CsvFile, csv_file
from hatmatrix.sources.paths import expand

Options: TypeAlias = dict[str, Any]


def take(options: Options, *names: str) -> Options:
    """Those of these options that were typed, which leave `options`."""
    return {name: options.pop(name) for name in names if name in options}


def check_taken(options: Options, function: Callable[..., object], by: str) -> None:
    parameters = inspect.signature(function).parameters
    if strays := [flag(name) for name in options if name not in parameters]:
        raise UsageError(f"{by} does not take {' or '.join(strays)}")


def take_data(options: Options) -> Any:
    """Paths, a `CsvFile` or a bundled table. A file comes before a data set of the same name."""
    paths = options.pop("data")
    reader = take(options, *(field.name for field in fields(CsvFile)))
    name = paths[0]
    bare = len(paths) == 1 and name.isidentifier()
    if bare and name in datasets.names() and not os.path.isfile(name):
        if reader:
            first = flag(next(iter(reader)))
            raise UsageError(f"{first} is for CSV files, and {name} is a bundled data set")
        return datasets.load(name)
    if bare and not os.path.exists(name):
        known = ", ".join(datasets.names())
        raise DataError(f"there is no file or data set {name!r}; the data sets are {known}")
    return csv_file(paths, **reader) if reader else paths


def take_destination(options: Options, data: Any) -> Path | None:
    """Where to save the model, if anywhere. It is tried now, since the fit may take long."""
    if "save" not in options:
        return None
    typed = options.pop("save")
    path = Path(os.path.expanduser(typed))
    if (path.exists() and not path.is_file()) or typed.endswith(("/", os.sep)):
        raise UsageError(f"--save needs the name of a file, which {typed!r} is not")
    inputs = data.paths if isinstance(data, CsvFile) else ()
    if isinstance(data, list):
        inputs = expand(data)
    # By samefile, so that no link or other spelling of an input gets through.
    for place in filter(Path.exists, [path, *path.resolve().parents]):
        if any(map(place.samefile, inputs)):
            raise UsageError(f"--save {typed} would write over the data; choose another place")
    # Not by tempfile, which on Windows takes a refusal for a name in use, and tries billions more.
    trial = path.resolve().with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        trial.touch(exist_ok=False)
        trial.unlink()
    except OSError as error:
        raise UsageError(f"--save {typed} cannot be written: {error.strerror}") from None
    return path
