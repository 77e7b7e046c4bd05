"""The deviance of a mixed model and its derivatives, from the parts that the C++ core gives.

The covariance of the slots' effects, over the residual variance, is kept as its principal axes and
the standard deviations along them. Derivatives are by the entries of that covariance on those axes.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.models.mixed.reduction import Reduced

# A standard deviation of zero is evaluated as this. It changes no digit of the deviance, and the
# derivatives by the variance, which the core gives times its square, can still be read.
_NEARLY_ZERO = 2.0**-80
_EPSILON = float(np.finfo(float).eps)


class Spread(NamedTuple):
    """The covariance `axes @ diag(sds**2) @ axes.T`. Within a term the largest sd comes first."""

    axes: Floats
    sds: Floats

    @property
    def root(self) -> Floats:
        return self.axes * self.sds

    def moved(self, change: Floats, blocks: tuple[slice, ...]) -> "Spread":
        """The covariance whose root is `axes @ (diag(sds) + change)`."""
        root = np.diag(self.sds) + change
        axes, sds = self.axes.copy(), np.abs(root.diagonal())
        for own in blocks:
            if own.stop - own.start > 1:
                turn, sizes, _ = np.linalg.svd(root[own, own])
                axes[own, own] = axes[own, own] @ turn
                sds[own] = np.where(sizes > 8 * _EPSILON * sizes[0], sizes, 0)
        return Spread(axes, sds)


def loadings(spread: Spread) -> Floats:
    """The root of the covariance as the core is given it."""
    return spread.axes * np.maximum(spread.sds, _NEARLY_ZERO)


@dataclass(frozen=True, eq=False)
class Parts:
    """One evaluation: `cpp/core/mixed/deviance.hpp` has the meaning of each field."""

    reduced: Reduced
    spread: Spread
    log_determinant: float
    cancellation: float
    r: Floats
    effects: Floats
    inverse: Floats
    sums: Floats
    information: Floats

    @classmethod
    def at(cls, reduced: Reduced, spread: Spread) -> Self | None:
        """None where the variances are too large for the arithmetic."""
        found = reduced.problem.evaluate(reduced.basis @ loadings(spread), reduced.threads)
        return None if found is None or not found[2][-1, -1] > 0 else cls(reduced, spread, *found)

    @property
    def squares(self) -> float:
        """The penalised residual sum of squares of the scaled y."""
        return float(self.r[-1, -1] ** 2)

    @cached_property
    def pair_scale(self) -> Floats:
        """What the core's sums have been multiplied by."""
        sds = np.maximum(self.spread.sds, _NEARLY_ZERO)
        a, b = self.reduced.pairs
        return np.asarray(sds[a] * sds[b])

    @cached_property
    def used_df(self) -> Floats:
        """By slot: how many parameters its shrunken effects count for."""
        return self._by_slot(self.sums[0])

    @cached_property
    def scale(self) -> Floats:
        """By slot: the sd of one group's unshrunken effect, which is a large change in its sd."""
        return np.sqrt(self.reduced.levels / np.abs(self._by_slot(self.sums[0] / self.pair_scale)))

    def _by_slot(self, by_pair: Floats) -> Floats:
        a, b = self.reduced.pairs
        values = np.empty(len(self.spread.sds))
        values[a[a == b]] = by_pair[a == b]
        return values

    @property
    def noise(self) -> float:
        """About how much rounding there is in the deviance."""
        n = self.reduced.n
        in_squares = n * math.log(n / self.squares) + math.sqrt(n / self.squares)
        return float(4 * _EPSILON * (self.cancellation + in_squares + self.log_determinant))

    @property
    def blur(self) -> float:
        """About how much rounding there may be in a variance, relative to its size."""
        return self.noise / int(self.reduced.levels.min())

    def df(self, reml: bool) -> int:
        return self.reduced.n - reml * self.reduced.solution.rank

    def deviance(self, reml: bool, variance: float) -> float:
        """-2 log likelihood of the scaled problem, at this residual variance."""
        value = self.log_determinant + self.df(reml) * np.log(2 * np.pi * variance)
        if reml:
            value += 2 * np.log(self.r.diagonal()[:-1]).sum()
        return float(value + self.squares / variance)

    def derivatives(self, reml: bool, variance: float) -> tuple[Floats, Floats]:
        """The gradient and average information: by each pair, and last by the residual variance.

        A covariance stands in the matrix twice. The gradient is by one of its two entries, and the
        information by both.
        """
        trace, fixed, square = self.sums / self.pair_scale
        a, b = self.reduced.pairs
        gradient = np.append(
            trace - reml * fixed - square / variance,
            (self.df(reml) - self.squares / variance) / variance,
        )
        information = np.empty((len(gradient), len(gradient)))
        information[:-1, :-1] = self.information / self.pair_scale / self.pair_scale[:, np.newaxis]
        information[-1, :-1] = information[:-1, -1] = np.where(a == b, 1, 2) * square / variance
        information[-1, -1] = self.squares / variance**2
        return gradient, information / variance


@dataclass(frozen=True, eq=False)
class Point:
    """A function of a covariance, at one. Derivatives are as `Parts.derivatives` gives them."""

    parts: Parts
    spread: Spread
    scale: Floats
    value: float
    gradient: Floats
    information: Floats


class Deviance:
    """The deviance with the fixed effects and the residual variance at their best."""

    def __init__(self, reduced: Reduced, *, reml: bool) -> None:
        self.reduced, self.reml = reduced, reml
        self.pairs, self.blocks = reduced.pairs, reduced.slots

    def at(self, spread: Spread) -> Point | None:
        if (parts := Parts.at(self.reduced, spread)) is None:
            return None
        variance = parts.squares / parts.df(self.reml)
        gradient, full = parts.derivatives(self.reml, variance)
        information = full[:-1, :-1] - np.outer(full[-1, :-1], full[-1, :-1] / full[-1, -1])
        value = parts.deviance(self.reml, variance)
        return Point(parts, spread, parts.scale, value, gradient[:-1], information)
