"""The errors and warnings that hatmatrix raises, and the checks of options."""

import math
import sys
import warnings
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from pathlib import Path
from types import FrameType

from hatmatrix.printing import printable

_PACKAGE = str(Path(__file__).parent / "_")[:-1]


class _Message(Exception):
    """Messages quote users' names and levels, which must stay text."""

    def __init__(self, message: object = "") -> None:
        super().__init__(printable(str(message), keep="\n"))


class DataError(_Message, ValueError):
    """The data, or an option applied to them, cannot give the answer asked for."""


class FormulaError(_Message, ValueError):
    """A formula or a hypothesis cannot be understood."""


class NotEstimableError(_Message, ValueError):
    """The data do not determine the quantity asked for."""


class NeedsRowsError(DataError, AttributeError):
    """A model that was saved, or parted from its rows, was asked for something that needs them."""

    @classmethod
    def to_give(cls, what: str) -> "NeedsRowsError":
        return cls(
            f"{what} needs the rows that the model was fitted to, and a saved model holds none; "
            "fit it again to its data"
        )


class HatmatrixWarning(_Message, UserWarning):
    """A result was computed, but needs care in its interpretation."""


def warn(message: str) -> None:
    """Issue a warning that points at the user's line, however deep it arises."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, HatmatrixWarning, stacklevel=level)


def listing(names: Iterable[object], most: int = 8) -> str:
    """Names for a message, cut short where there are many."""
    shown = [str(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def check_choice(option: str, value: object, choices: Collection[object]) -> None:
    if type(value).__module__ == "numpy" and getattr(value, "ndim", 1) == 0:
        value = value.item()  # type: ignore[attr-defined]
    for choice in choices:
        if isinstance(value, type(choice)) and value == choice:
            return
    raise DataError(f"{option}={value!r} is not one of {listing(map(repr, choices), 20)}")


def check_count(option: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise DataError(f"{option}={value!r} must be a whole number, at least {least}")
    return int(value)


def _as_float(value: object) -> float:
    """NaN for anything that is not a number which a float can hold."""
    if isinstance(value, bool) or not isinstance(value, (float, Real)):
        return math.nan
    try:
        return float(value)
    except OverflowError:
        return math.nan


def check_fraction(option: str, value: object) -> float:
    if not 0 < (number := _as_float(value)) < 1:
        raise DataError(f"{option}={value!r} must lie strictly between 0 and 1")
    return number


def check_size(option: str, value: object) -> float:
    if not 0 <= (number := _as_float(value)) < math.inf:
        raise DataError(f"{option}={value!r} must be a finite number, at least 0")
    return number


def check_positive(option: str, value: object) -> float:
    if not 0 < (number := _as_float(value)) < math.inf:
        raise DataError(f"{option}={value!r} must be positive and finite")
    return number


def check_flag(option: str, value: object) -> None:
    # By name, since NumPy's own bool counts and this module must not import NumPy.
    if type(value).__name__ != "bool":
        raise DataError(f"{option}={value!r} must be True or False")


def check_number(option: str, value: object) -> float:
    if not math.isfinite(number := _as_float(value)):
        raise DataError(f"{option}={value!r} must be a finite number")
    return number
