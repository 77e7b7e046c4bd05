"""The functions that a formula may call on the values of one row.

Only these run, so a term gives the same value for a row in any batch of rows, or among new ones.
None can be told where to write: NumPy's functions that take `out` are wrapped here, and its ufuncs
get exactly their inputs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Function = Callable[..., Any]


def identity(values: NDArray[Any]) -> NDArray[Any]:
    return values


def exp10(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(10.0**values)


def logarithm(values: NDArray[Any], base: float | None = None) -> NDArray[Any]:
    result: NDArray[Any] = np.log(values) if base is None else np.log(values) / np.log(base)
    return result


def box_cox_values(values: NDArray[Any], power: float) -> NDArray[Any]:
    logs: NDArray[Any] = np.log(values)
    return np.expm1(power * logs) / power if power else logs


def is_among(values: NDArray[Any], choices: Any) -> NDArray[np.bool_]:
    listed = list(choices) if isinstance(choices, list | dict | np.ndarray) else [choices]
    if values.dtype != object:
        return np.isin(values, np.array(listed, dtype=np.result_type(values, np.float32)))
    wanted = set(listed)
    return np.fromiter((value in wanted for value in values), dtype=bool, count=len(values))


def is_not_among(values: NDArray[Any], choices: object) -> NDArray[np.bool_]:
    return ~is_among(values, choices)


def between(values: NDArray[Any], lower: float, upper: float) -> NDArray[np.bool_]:
    return (values >= lower) & (values <= upper)


def clip(
    values: NDArray[Any], lower: float | None = None, upper: float | None = None
) -> NDArray[Any]:
    return values.clip(-np.inf if lower is None else lower, np.inf if upper is None else upper)


def rounded(values: NDArray[Any], digits: int = 0) -> NDArray[Any]:
    return np.asarray(np.round(values, digits))


def if_else(test: NDArray[Any], yes: Any, no: Any) -> NDArray[Any]:
    return np.asarray(np.where(test, yes, no))


def as_type(values: NDArray[Any], kind: Any = float) -> NDArray[Any]:
    if np.dtype(kind).itemsize > 8:
        raise ValueError("the type must be float, int, bool or str")
    return values.astype(kind)


def as_integer(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype == object:
        return np.array([int(v if isinstance(v, int) else float(v)) for v in values], dtype=object)
    return np.asarray(np.trunc(values.astype(float)))


def as_logical(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(bool)


def as_character(values: NDArray[Any]) -> NDArray[Any]:
    return np.array([as_r_prints(value) for value in values.tolist()], dtype=object)


def as_r_prints(value: object) -> str:
    """A value as R prints it: 6, not 6.0."""
    if isinstance(value, bool):
        return str(value).upper()
    return repr(float(value)).removesuffix(".0") if isinstance(value, float) else str(value)


PREFIXES: dict[str, Function] = {
    "-": np.negative,
    "+": np.positive,
    **dict.fromkeys(("!", "~", "not"), np.logical_not),
}
OPERATORS: dict[str, Function] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.float_power,
    **dict.fromkeys(("//", "%/%"), np.floor_divide),
    **dict.fromkeys(("%", "%%"), np.mod),
    **dict.fromkeys(("&", "and"), np.logical_and),
    **dict.fromkeys(("|", "or"), np.logical_or),
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    **dict.fromkeys(("in", "%in%"), is_among),
    "not in": is_not_among,
}

METHODS: dict[str, Function] = {
    "abs": np.abs,
    "astype": as_type,
    "between": between,
    "clip": clip,
    "isin": is_among,
    "pow": np.float_power,
    "round": rounded,
}

_ROW_WISE: dict[str, Function] = {
    "I": identity,
    "as.character": as_character,
    "as.double": as_type,
    "as.integer": as_integer,
    "as.logical": as_logical,
    "as.numeric": as_type,
    "between": between,
    "box_cox": box_cox_values,
    "ceiling": np.ceil,
    "exp10": exp10,
    "ifelse": if_else,
    "log": logarithm,
    "np.isin": is_among,
    "pmax": np.maximum,
    "pmin": np.minimum,
    "xor": np.logical_xor,
}
_NUMPY_ROW_WISE: dict[str, Function] = {
    "around": rounded,
    "clip": clip,
    "digitize": np.digitize,
    "interp": np.interp,
    "round": rounded,
    "sinc": np.sinc,
    "where": if_else,
}
# NumPy's and R's words for the options of the functions here.
OPTION_NAMES = {
    "a_max": "upper",
    "a_min": "lower",
    "decimals": "digits",
    "from": "start",
    "max": "upper",
    "min": "lower",
}

# Their later arguments are tables to look values up in, which must not be columns.
LOOK_UPS: set[Function] = {is_among, is_not_among, np.digitize, np.interp}
ORDERINGS: set[Function] = {np.less, np.less_equal, np.greater, np.greater_equal, between}
COMPARISONS: set[Function] = {np.equal, np.not_equal, is_among, is_not_among, *ORDERINGS}
TAKE_TEXT: set[Function] = {as_character, as_integer, as_type, if_else, *COMPARISONS}
# These get the integers that float64 would round as they are.
EXACT: set[Function] = {np.add, np.subtract, np.negative, np.mod, np.floor_divide, *TAKE_TEXT}


def row_wise(name: str) -> Function | None:
    """The function of this name, if its value for a row depends on that row alone."""
    if name in _ROW_WISE:
        return _ROW_WISE[name]
    bare = name.removeprefix("np.")
    function: Function | None = vars(np).get(bare)
    if isinstance(function, np.ufunc):
        return function if function.signature is None and function.nout == 1 else None
    return _NUMPY_ROW_WISE.get(bare)
