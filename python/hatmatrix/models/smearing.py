"""The distribution of the errors as a few weighted points, to average a smooth function over it.

They are Gauss's rule for the residuals: m points that have the same first 2m - 1 moments. Lanczos
steps on diag(residuals) give a tridiagonal matrix, whose eigenvalues are the points.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hatmatrix.arrays import Floats

_MOST_POINTS = 16
# With a point for every two, the moments would give the residuals back.
_RESIDUALS_PER_POINT = 3
_MOST_KEPT = 1000


@dataclass(frozen=True, eq=False)
class Smearing:
    points: Floats
    shares: Floats  # of each point; they add up to 1
    ceiling: float  # a round number just above every residual

    @classmethod
    def of(cls, residuals: Floats) -> Self:
        return cls.of_summary(Summary.of(residuals))

    @classmethod
    def of_summary(cls, summary: "Summary") -> Self:
        count = min(math.ceil(summary.n / _RESIDUALS_PER_POINT), _MOST_POINTS)
        points, shares = _gauss_rule(summary.points, summary.counts, count)
        unit = max(summary.largest, -summary.least) or 1.0
        step = 10.0 ** (math.floor(math.log10(unit)) - 2)
        return cls(points, shares, step * (summary.largest // step + 1))


@dataclass(frozen=True, eq=False)
class Summary:
    """Points that stand for some residuals. Those of two blocks merge, and keep their moments."""

    points: Floats
    counts: Floats  # how many residuals each stands for
    n: int
    least: float
    largest: float

    @classmethod
    def of(cls, residuals: Floats) -> Self:
        n = len(residuals)
        return cls(residuals, np.ones(n), n, float(residuals.min()), float(residuals.max()))

    def condensed(self) -> "Summary":
        if len(self.points) <= _MOST_KEPT:
            return self
        points, shares = _gauss_rule(self.points, self.counts, _MOST_POINTS)
        return replace(self, points=points, counts=shares * self.n)

    def merged(self, other: "Summary") -> "Summary":
        points, counts = np.append(self.points, other.points), np.append(self.counts, other.counts)
        ends = min(self.least, other.least), max(self.largest, other.largest)
        return Summary(points, counts, self.n + other.n, *ends).condensed()


def _gauss_rule(values: Floats, counts: Floats, most: int) -> tuple[Floats, Floats]:
    """At most so many points, and their shares."""
    unit = np.abs(values).max() or 1.0
    scaled = values / unit
    diagonal: list[float] = []
    beside = [0.0]
    last, column = np.zeros(len(values)), np.sqrt(counts / counts.sum())
    for _ in range(most):
        following = scaled * column - beside[-1] * last
        diagonal.append(np.sum(following * column))
        following -= diagonal[-1] * column
        beside.append(math.sqrt(np.sum(following * following)))
        if beside[-1] < 1e-10:
            break
        last, column = column, following / beside[-1]
    points, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside[1:-1], -1))
    return points * unit, vectors[0] ** 2
