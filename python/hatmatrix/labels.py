"""The user's labels of columns and rows: kept as given, and never matched by position.

pandas is not imported before a table is asked for.
"""

from __future__ import annotations

import datetime
import math
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from hatmatrix.errors import DataError
from hatmatrix.lazy import pd
from hatmatrix.printing import inert


class _Name(str):
    """The text that stands for a label which is not text, such as the wavelength 900."""

    label: Hashable


def name_for(label: Hashable, text: str | None = None) -> str:
    """A column's name within the library: text, from which `as_given` recovers the label."""
    if isinstance(label, str):
        return str(label) if text is None else text
    name = _Name(str(label) if text is None else text)
    name.label = label
    return name


def as_given(names: Iterable[str]) -> tuple[Any, ...]:
    """The labels that the user knows these names by."""
    return tuple([name.label if isinstance(name, _Name) else name for name in names])


def names_among(labels: Iterable[Any], names: Iterable[str]) -> list[str]:
    """The names that a user's labels stand for. One that stands for none comes back as text."""
    known = {name.label: name for name in names if isinstance(name, _Name)}
    return [
        known.get(label, str(label)) if isinstance(label, Hashable) else str(label)
        for label in labels
    ]


def to_json(label: Any) -> Any:
    """A level, a label or a name in strict JSON, from which `from_json` makes an equal one.

    What JSON has no exact value for is an object whose first key names its kind.
    """
    if isinstance(label, _Name):
        return {"name": str(label), "label": to_json(label.label)}
    if isinstance(label, str):
        return str.__str__(label)
    if isinstance(label, np.generic) and label.dtype.kind not in "mM":
        label = label.item()
    if label is None or isinstance(label, bool):
        return label
    if isinstance(label, int):
        # Many readers of JSON round longer ones.
        return int(label) if abs(label) < 2**53 else {"integer": str(int(label))}
    if isinstance(label, float):
        return label if math.isfinite(label) else {"float": str(label)}
    match label:
        case tuple():
            return {"tuple": [*map(to_json, label)]}
        case pd.Interval():
            return {"interval": [to_json(label.left), to_json(label.right)], "closed": label.closed}
        case pd.Period():
            return {"period": label.ordinal, "frequency": label.freqstr}
        case pd.Timedelta() | np.timedelta64():
            return {"timedelta": pd.Timedelta(label).isoformat()}
        case np.datetime64():
            return to_json(pd.Timestamp(label))
        case datetime.datetime():
            kind = "timestamp" if isinstance(label, pd.Timestamp) else "datetime"
            # A zone's name is `key` in zoneinfo, and `zone` in pytz, which pandas 2 uses.
            zone = getattr(label.tzinfo, "key", None) or getattr(label.tzinfo, "zone", None)
            return {kind: label.isoformat(), "zone": zone}
        case datetime.date():
            return {"date": label.isoformat()}
        case datetime.time():
            return {"time": label.isoformat()}
        case datetime.timedelta():
            return {"duration": [label.days, label.seconds, label.microseconds]}
        case Decimal():
            return {"decimal": str(label)}
        case bytes():
            return {"bytes": label.hex()}
    raise DataError(
        f"the label {label!r} cannot be saved, since it is a {type(label).__name__}; convert such "
        "labels to text, and fit again"
    )


def from_json(value: Any) -> Any:
    """The label that `to_json` wrote. Anything else raises a DataError."""
    if value is None or isinstance(value, str | int | float):
        return value
    try:
        return _from_object(value)
    except (ArithmeticError, LookupError, OSError, TypeError, ValueError):
        raise DataError(f"{value!r:.200} is not a saved label") from None


def _from_object(value: Any) -> Any:
    from_text: dict[str, Callable[[str], object]] = {
        "integer": int,
        "float": float,
        "decimal": Decimal,
        "bytes": bytes.fromhex,
        "date": datetime.date.fromisoformat,
        "time": datetime.time.fromisoformat,
        "timedelta": pd.Timedelta,
    }
    match value:
        case {"name": str(text), "label": label}:
            return name_for(from_json(label), text)
        case {"tuple": list(items)}:
            return tuple(map(from_json, items))
        case {"interval": [left, right], "closed": closed}:
            return pd.Interval(from_json(left), from_json(right), closed)
        case {"period": int(ordinal), "frequency": str(frequency)}:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case {"timestamp": str(text), "zone": zone}:
            return _in_zone(pd.Timestamp(text), zone)
        case {"datetime": str(text), "zone": zone}:
            return _in_zone(datetime.datetime.fromisoformat(text), zone)
        case {"duration": [days, seconds, microseconds]}:
            return datetime.timedelta(days, seconds, microseconds)
    ((kind, text),) = dict(value).items()
    return from_text[kind](text)


def _in_zone(moment: datetime.datetime, zone: str | None) -> datetime.datetime:
    return moment if zone is None else moment.astimezone(ZoneInfo(zone))


@lru_cache(maxsize=16)
def _built(names: tuple[str, ...]) -> pd.Index[str]:
    return inert(pd.Index(names))


def index_of(names: Iterable[str]) -> pd.Index[Any]:
    """The index of a result, with the labels as given."""
    names = tuple(names)
    if _Name in map(type, names):
        index: pd.Index[Any] = pd.Index(list(as_given(names)), tupleize_cols=False)
        return inert(index)
    # Building one takes longer than a small fit, so recent ones are shared.
    return _built(names).view()


def shared_index(inputs: Mapping[str, Any]) -> pd.Index[Any] | None:
    """The row labels of the inputs that have any, which are refused unless they are the same.

    This is the one rule for pairing rows. An input has labels if it is a pandas Series or
    DataFrame, a dict of Series, or `RowLabels`. Lengths that differ are for the caller to report.
    """
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return None
    first, shared = "", None
    for name, value in inputs.items():
        if value is None or type(value) is np.ndarray:
            continue
        if isinstance(value, Mapping):
            value = RowLabels(shared_index({str(key): column for key, column in value.items()}))
        elif isinstance(value, pandas.Series | pandas.DataFrame):
            value = RowLabels(value.index)
        if not isinstance(value, RowLabels) or value.index is None:
            continue
        if shared is None:
            first, shared = name, value.index
        elif len(shared) == len(value.index) and not shared.equals(value.index):
            raise DataError(
                f"{first} and {name} have different row labels, so their rows may not match; "
                "align them, or pass .to_numpy() to match rows by position"
            )
    return shared


def check_numbered(inputs: Mapping[str, Any]) -> None:
    """Files and tables without labels number their rows from 0, so those must come in order."""
    index = shared_index(inputs)
    if index is None or index.dtype.kind not in "iu" or not len(index):
        return
    if index.is_unique and (index.min(), index.max()) == (0, len(index) - 1):
        shared_index({"the data": RowLabels(index.sort_values()), **inputs})


class RowLabels:
    """An index as an input of `shared_index`. A bare Index is values, as in groups=data.index."""

    def __init__(self, index: pd.Index[Any] | None) -> None:
        self.index = index
