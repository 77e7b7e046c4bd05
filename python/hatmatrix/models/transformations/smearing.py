"""The law of a model's errors as a few weighted points, to average a smooth function over it.

They are Gauss's rule for the residuals: m points that have the same first 2m - 1 moments. Lanczos
steps on diag(residuals) give a tridiagonal matrix, whose eigenvalues are the points.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hatmatrix.arrays import Floats

_MOST_POINTS = 16
# With a point for every two, the moments would give the residuals back.
_RESIDUALS_PER_POINT = 3


@dataclass(frozen=True, eq=False)
class Smearing:
    points: Floats
    shares: Floats  # of each point; they add up to 1
    ceiling: float  # a round number just above every residual

    @classmethod
    def of(cls, residuals: Floats) -> Self:
        count, unit = len(residuals), np.abs(residuals).max() or 1.0
        scaled = residuals / unit
        diagonal: list[float] = []
        beside = [0.0]
        last, column = np.zeros(count), np.full(count, count**-0.5)
        for _ in range(min(math.ceil(count / _RESIDUALS_PER_POINT), _MOST_POINTS)):
            following = scaled * column - beside[-1] * last
            diagonal.append(np.sum(following * column))
            following -= diagonal[-1] * column
            beside.append(math.sqrt(np.sum(following * following)))
            if beside[-1] < 1e-10:
                break
            last, column = column, following / beside[-1]
        points, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside[1:-1], -1))
        step = 10.0 ** (math.floor(math.log10(unit)) - 2)
        return cls(points * unit, vectors[0] ** 2, step * (residuals.max() // step + 1))
