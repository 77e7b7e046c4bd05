"""What a term may hold besides columns: numbers, short lists of them, types and contrasts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hatmatrix.formulas.functions import EXACT, LOOK_UPS, Function
from hatmatrix.formulas.limits import MOST_CONSTANTS
from hatmatrix.sources.columns import to_column

# Whole numbers are exact up to here, past the widest integer type, and floats beyond.
_WIDEST = 2**128


def check_length(count: float) -> None:
    if not count <= MOST_CONSTANTS:
        raise ValueError(f"it makes more values than the limit of {MOST_CONSTANTS:,}")


def vector(*values: Any) -> list[object]:
    """R's c(), which flattens."""
    nested = (value if isinstance(value, list | np.ndarray) else [value] for value in values)
    return [item for items in nested for item in items]


def array(values: Sequence[object]) -> NDArray[Any]:
    return np.array(values)


def linspace(start: float, stop: float, num: int = 50, endpoint: bool = True) -> NDArray[Any]:
    check_length(num)
    return np.linspace(float(start), float(stop), num, endpoint)


def sequence(
    start: float, to: float, by: float | None = None, length_out: int | None = None
) -> list[float]:
    """R's seq() and start:to."""
    if length_out is not None:
        return list(linspace(start, to, length_out).tolist())
    step = by if by is not None else 1 if to >= start else -1
    # The allowance is R's, so that seq(0, 0.3, 0.1) reaches 0.3.
    steps = (to - start) / step + 1e-10
    if steps < 0:
        raise ValueError("its step has the wrong sign")
    check_length(steps)
    values = (start + step * place for place in range(int(steps) + 1))
    return [min(value, to) if step > 0 else max(value, to) for value in values]


def as_date(text: str) -> float:
    return float(to_column(text, np.array([text], dtype="datetime64[us]")).values[0])


_NAMED: dict[str, object] = {
    **dict.fromkeys(("True", "TRUE", "T"), True),
    **dict.fromkeys(("False", "FALSE", "F"), False),
    **dict.fromkeys(("Inf", "np.inf"), np.inf),
    **dict.fromkeys(("pi", "np.pi"), np.pi),
    "np.e": np.e,
    "float": float,
    "int": int,
    "str": str,
    "bool": bool,
    "as.Date": as_date,
    "c": vector,
    "np.array": array,
    "np.linspace": linspace,
    "seq": sequence,
}
_CONTRASTS = {"Treatment", "Sum", "Helmert", "Poly", "Diff"}


def constant(name: str) -> object | None:
    """What a name that is not a column stands for: a number, a type, or a maker of options."""
    if name in _NAMED:
        return _NAMED[name]
    from formulaic.transforms import TRANSFORMS

    if name in _CONTRASTS:
        contrasts: object = TRANSFORMS[name]
        return contrasts
    family, _, member = name.partition(".")
    public = family == "contr" and not member.startswith("_")
    return vars(TRANSFORMS["contr"]).get(member) if public else None


def folded(function: Function, /, *arguments: Any, **options: object) -> object:
    """A function of a row, applied to constants alone. 10^18 + 1 stays exact."""
    if function not in LOOK_UPS:
        check_length(math.prod(np.broadcast_shapes(*map(np.shape, arguments))))
    if all(type(argument) is int for argument in arguments):
        if function is np.float_power and 0 <= arguments[1] <= 128:
            return _bounded(arguments[0] ** arguments[1])
        if function in EXACT or function is np.multiply:
            whole = (np.array([argument], dtype=object) for argument in arguments)
            return _bounded(function(*whole, **options).tolist()[0])
    if isinstance(function, np.ufunc):
        # NumPy's own integers would wrap around.
        arguments = tuple(np.asarray(argument, dtype=float) for argument in arguments)
    elif function not in LOOK_UPS:
        arguments = (np.asarray(arguments[0]), *arguments[1:])
    return np.asarray(function(*arguments, **options)).tolist()


def _bounded(value: Any) -> object:
    return float(value) if abs(value) > _WIDEST else value
