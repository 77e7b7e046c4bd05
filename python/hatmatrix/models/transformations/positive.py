"""What both families of powers need of a variable: that it is positive, and where its logs lie."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats
from hatmatrix.design import Design
from hatmatrix.errors import DataError


class Logs(NamedTuple):
    """Where the logarithms of a variable lie."""

    least: float
    most: float
    mean: float

    @property
    def middle(self) -> float:
        return (self.least + self.most) / 2

    @property
    def reach(self) -> float:
        return (self.most - self.least) / 2

    def safe_scale(self, power: float) -> float:
        """1, unless the power of the variable would vanish beside 1, or come near overflow."""
        return 1.0 if -10 < power * self.mean < 100 else math.exp(self.mean)


def shifted_name(name: str, shift: float) -> str:
    sign = "-" if shift < 0 else "+"
    return f"({name} {sign} {abs(shift):g})" if shift else name


def _summary(values_of: Callable[[Block], Floats], block: Block) -> Floats:
    values = values_of(block)
    least = values.min()
    return np.array([least, values.max(), np.log(values).sum() if least > 0 else 0])


def _merge(a: Floats, b: Floats) -> Floats:
    return np.array([min(a[0], b[0]), max(a[1], b[1]), a[2] + b[2]])


def logs_of(design: Design, values_of: Callable[[Block], Floats], name: str, shift: float) -> Logs:
    """The logs of a variable, which `values_of` gives with its shift added. It takes one pass."""
    least, most, total = design.reduce(partial(_summary, values_of), _merge)
    if least <= 0:
        raise DataError(
            f"a power needs positive values, but {name} goes down to {least - shift:g}; add a "
            f"constant with shift=, of more than {0.0 - (least - shift):g}"
        )
    if least == most:
        raise DataError(f"{name} is constant, so every power of it fits alike")
    return Logs(math.log(least), math.log(most), total / design.n)


def scaled_power(logs: Floats, power: float) -> Floats:
    """(x^power - 1) / power from log x, which is its limit at 0."""
    return np.expm1(power * logs) / power if power else logs


def spread_out(limit: float, count: int) -> Floats:
    """Powers from -limit to limit, closest together near 0, where a step changes the most."""
    return 2 * np.sinh(np.linspace(-1, 1, count) * math.asinh(limit / 2))
