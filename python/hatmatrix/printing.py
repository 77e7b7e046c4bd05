"""Keeps users' names and levels as text when they are printed, so that none can drive a terminal.

Messages, reports and plots pass through `printable`. Tables are printed by pandas, so their labels
pass through `inert` instead.
"""

from __future__ import annotations

import re
from typing import Any, TypeVar, cast

from hatmatrix.lazy import pd

_Labelled = TypeVar("_Labelled", bound="pd.Index[Any] | pd.Series[Any] | pd.DataFrame")

# Control characters, those that break a line or reverse its direction, and lone surrogates.
# Other invisible characters, such as joiners and hard spaces, belong to ordinary words.
_CODES = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SPELLED_BY_PANDAS = "\t\n\r"


def printable(text: str, *, keep: str = "") -> str:
    """The text with its control characters spelled out, other than those in `keep`."""
    if text.isprintable():
        return text
    return _CODES.sub(lambda code: code[0] if code[0] in keep else repr(code[0])[1:-1], text)


class _Label(str):
    """Equal to the user's own label, so that look-ups and alignment work, but printed safely."""

    __slots__ = ()

    def __str__(self) -> str:
        return printable(super().__str__())


def _has_codes(value: object) -> bool:
    if isinstance(value, tuple):
        return any(map(_has_codes, value))
    return isinstance(value, str) and printable(value, keep=_SPELLED_BY_PANDAS) != value


def _label(value: Any) -> Any:
    if isinstance(value, _Label) or not _has_codes(value):
        return value
    return tuple(map(_label, value)) if isinstance(value, tuple) else _Label(value)


def _inert_index(index: pd.Index[Any]) -> pd.Index[Any]:
    if any(map(_has_codes, index.names)):
        index = index.set_names([*map(_label, index.names)])
    if isinstance(index, pd.MultiIndex):
        levels = [*map(_inert_index, index.levels)]
        return index.set_levels(levels, verify_integrity=False)  # type: ignore[arg-type]
    if index.dtype.kind not in "OU" or isinstance(index, pd.PeriodIndex | pd.IntervalIndex):
        return index
    values = index.to_numpy(object).tolist()
    try:
        found = _has_codes("".join(values))  # far quicker, for the labels of many rows
    except TypeError:
        found = any(map(_has_codes, values))
    if not found:
        return index
    # As objects, since pandas' own type for text would turn the labels back into plain strings.
    return pd.Index([*map(_label, values)], dtype=object, name=index.name, tupleize_cols=False)


def inert(labelled: _Labelled) -> _Labelled:
    """An index, Series or table that is equal to this one, and prints no control characters.

    A Series or table is changed in place, and only where it has such characters.
    """
    given: Any = labelled
    if isinstance(given, pd.Index):
        return cast("_Labelled", _inert_index(given))
    given.index = _inert_index(given.index)
    if isinstance(given, pd.Series):
        given.name = _label(given.name)
        return labelled
    given.columns = _inert_index(given.columns)
    for place, dtype in enumerate(given.dtypes):
        if dtype.kind in "OU":
            cells = pd.Index(given.iloc[:, place], tupleize_cols=False).rename(None)
            if (safe := _inert_index(cells)) is not cells:
                given.isetitem(place, pd.Series(safe, given.index, dtype=object))
    return labelled
