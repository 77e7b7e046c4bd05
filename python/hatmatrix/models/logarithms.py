"""Means on a scale of logarithms: what they are once taken back, and what their ratios are.

The mean of log y goes back to the geometric mean of y, which is below its arithmetic mean. A
difference of logarithms goes back to a ratio, and its interval and test go with it exactly.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError
from hatmatrix.formulas.functions import logarithm
from hatmatrix.formulas.nodes import Call, Node
from hatmatrix.models.families import LOGIT
from hatmatrix.models.model import Model
from hatmatrix.models.smearing import Smearing

_BASES = {logarithm: math.e, np.log: math.e, np.log1p: math.e, np.log2: 2, np.log10: 10}


def _without_constant(node: Node) -> tuple[Node, float]:
    """y and c, from y + c."""
    if isinstance(node, Call) and node.function is np.add:
        for operand, constant in (node.arguments, node.arguments[::-1]):
            if isinstance(operand, Node) and isinstance(constant, int | float):
                return operand, constant
    return node, 0


@dataclass(frozen=True)
class Logarithm:
    """The linear predictor is the mean of log(variable + shift) / unit."""

    variable: str
    unit: float = 1.0
    shift: float = 0.0

    @classmethod
    def of_response(cls, model: Model) -> Self | None:
        """None unless the model is a linear one, whose formula takes a logarithm on its left."""
        if not model.schema.response_parts:
            return None
        part = model.schema.response_parts[0]
        if not (isinstance(node := part.node, Call) and node.function in _BASES):
            return None
        if not model.family.is_least_squares or model.schema.responses[0] != part.name:
            return None
        operand, *bases = *node.arguments, *node.options.values()
        base = bases[0] if bases else _BASES[node.function]
        if not (isinstance(operand, Node) and isinstance(base, int | float) and base > 1):
            return None
        variable, shift = _without_constant(operand)
        return cls(variable.text, math.log(base), shift + (node.function is np.log1p))

    def mean(self, eta: Floats) -> Floats:
        with np.errstate(over="ignore"):  # the end of an interval may be past all numbers
            return np.expm1(self.unit * eta) if self.shift == 1 else self.ratio(eta) - self.shift

    def smeared(self, eta: Floats, spread: Floats, smearing: Smearing) -> Floats:
        """The mean of the variable, where the errors are `spread` times those of `smearing`."""
        means = np.zeros(len(eta))
        for point, share in zip(smearing.points, smearing.shares, strict=True):
            means += share * self.mean(eta + spread * point)
        return means

    def slope(self, eta: Floats) -> Floats:
        return self.unit * self.ratio(eta)

    def ratio(self, difference: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(self.unit * difference)

    @property
    def operand(self) -> str:
        return f"{self.variable} + {self.shift:g}" if self.shift else self.variable

    @property
    def mean_label(self) -> str:
        label = f"geometric mean of {self.operand}"
        return f"{label}, less {self.shift:g}" if self.shift else label


def ratios_of(model: Model) -> tuple[Logarithm, str]:
    """What turns differences of the linear predictor into ratios, and what those are called."""
    if logged := Logarithm.of_response(model):
        return logged, f"ratio of geometric means of {logged.operand}"
    if model.family == LOGIT:
        return Logarithm("odds"), "odds ratio"
    if model.family.is_of_counts:
        return Logarithm("rate"), "rate ratio"
    raise DataError(
        "scale='ratio' needs a model of logarithms: a response such as log(y), hm.logit or a "
        "model of counts. Use scale='response' for differences"
    )
