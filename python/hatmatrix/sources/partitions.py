"""Columns that are kept in the names of folders, such as year=2024."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import PurePath
from urllib.parse import unquote

import pyarrow as pa

_MISSING = "__HIVE_DEFAULT_PARTITION__"
_KINDS = {
    r"-?[0-9]{1,18}": pa.int64(),
    r"-?[0-9]{1,15}(\.[0-9]+)?(e[-+][0-9]+)?": pa.float64(),
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9:.]+)?": pa.timestamp("ns"),
}


def partition_keys(
    files: Sequence[str], mentioned: Collection[str]
) -> dict[str, dict[str, pa.Scalar]]:
    """For each file, the value of each key that differs among the files or that the model names.

    So it makes no difference whether a folder, a glob or a list led to the files.
    """
    written = [_keys(path) for path in files]
    found: dict[str, dict[str, pa.Scalar]] = {path: {} for path in files}
    for name in dict.fromkeys(name for keys in written for name in keys):
        cells = [keys.get(name) for keys in written]
        if name in mentioned or len(set(cells)) > 1:
            for path, value in zip(files, _typed(cells), strict=True):
                found[path][name] = value
    return found


def _keys(path: str) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in PurePath(path).parent.parts if "=" in folder)
    return {unquote(name): None if cell == _MISSING else unquote(cell) for name, cell in pairs}


def _typed(cells: list[str | None]) -> pa.Array:
    """Numbers or dates if all are such and stay distinct as such, and otherwise text."""
    text = pa.array(cells, pa.string())
    for pattern, kind in _KINDS.items():
        if all(re.fullmatch(pattern, cell) for cell in cells if cell is not None):
            with suppress(pa.ArrowInvalid):
                values = text.cast(kind)
                if len(values.unique()) == len(text.unique()):
                    return values
    return text
