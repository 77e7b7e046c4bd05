"""The functions that a formula may call on the values of one row.

Only these run, so a term gives the same value for a row in any block of rows, or among new ones.
"""

import ast
from collections.abc import Callable, Iterable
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


def is_among(values: NDArray[Any], choices: Iterable[object]) -> NDArray[np.bool_]:
    return np.isin(
        values, np.array(list(choices), dtype=object if values.dtype == object else None)
    )


def is_not_among(values: NDArray[Any], choices: Iterable[object]) -> NDArray[np.bool_]:
    return ~is_among(values, choices)


def between(values: NDArray[Any], lower: float, upper: float) -> NDArray[np.bool_]:
    return (values >= lower) & (values <= upper)


def clip(
    values: NDArray[Any], lower: float | None = None, upper: float | None = None
) -> NDArray[Any]:
    return values.clip(-np.inf if lower is None else lower, np.inf if upper is None else upper)


def as_type(values: NDArray[Any], kind: type = float) -> NDArray[Any]:
    return values.astype(kind)


def vector(*values: object) -> list[object]:
    return list(values)


OPERATORS: dict[type[ast.AST], Function] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.float_power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.BitAnd: np.logical_and,
    ast.And: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Or: np.logical_or,
    ast.Invert: np.logical_not,
    ast.Not: np.logical_not,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.In: is_among,
    ast.NotIn: is_not_among,
}

METHODS: dict[str, Function] = {
    "abs": np.abs,
    "astype": as_type,
    "between": between,
    "clip": clip,
    "isin": is_among,
    "pow": np.float_power,
    "round": np.round,
}

_ROW_WISE: dict[str, Function] = {
    "I": identity,
    "as.numeric": as_type,
    "ceiling": np.ceil,
    "exp10": exp10,
    "ifelse": np.where,
    "log": logarithm,
    "np.isin": is_among,
    "pmax": np.maximum,
    "pmin": np.minimum,
}
_NUMPY_ROW_WISE = {"around", "clip", "digitize", "interp", "round", "sinc", "where"}

# Their later arguments are tables to look values up in, which must not be columns.
LOOK_UPS = {is_among, is_not_among, np.digitize, np.interp}
COMPARISONS = {OPERATORS[kind] for kind in (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE)}
TAKE_TEXT = {as_type, is_among, is_not_among, np.where, *COMPARISONS}

_CONSTANTS = {
    "TRUE": True,
    "FALSE": False,
    "pi": np.pi,
    "np.pi": np.pi,
    "np.e": np.e,
    "np.inf": np.inf,
}
_TYPES = {"float": float, "int": int, "str": str, "bool": bool}
_BUILDERS: dict[str, Function] = {"c": vector, "np.array": np.array, "np.linspace": np.linspace}
_CONTRASTS = {"Treatment", "Sum", "Helmert", "Poly", "Diff"}


def row_wise(name: str) -> Function | None:
    """The function of this name, if its value for a row depends on that row alone."""
    if name in _ROW_WISE:
        return _ROW_WISE[name]
    bare = name.removeprefix("np.")
    function: Function | None = vars(np).get(bare)
    if isinstance(function, np.ufunc):
        return function if function.signature is None and function.nout == 1 else None
    return function if bare in _NUMPY_ROW_WISE else None


def constant(name: str) -> object | None:
    """What a name that is not a column stands for: a number, a type, or a maker of options."""
    for known in (_CONSTANTS, _TYPES, _BUILDERS):
        if name in known:
            return known[name]
    from formulaic.transforms import TRANSFORMS

    if name in _CONTRASTS:
        contrasts: object = TRANSFORMS[name]
        return contrasts
    family, _, member = name.partition(".")
    public = family == "contr" and not member.startswith("_")
    return vars(TRANSFORMS["contr"]).get(member) if public else None
