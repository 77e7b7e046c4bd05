"""Box-Cox's likelihood for a whole range of powers, from one factorisation.

With log y = middle + reach t, a power of y is a multiple of exp(a t), where a = power reach, and

    exp(a t) = I_0(a) + 2 sum_k I_k(a) T_k(t)

in Bessel functions and Chebyshev polynomials. The series soon ends in rounding. So the T_k are
regressed on X once, and each power's RSS is a small product with their residual triangle.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rank import echelon
from hatmatrix.arrays import Floats
from hatmatrix.design import Design
from hatmatrix.errors import DataError
from hatmatrix.inference.criteria import normal_loglik
from hatmatrix.inference.distributions import f_critical, f_p_value
from hatmatrix.lazy import special
from hatmatrix.models.transformations.positive import Logs, spread_out

_MOST_PEAKS = 3
# The orders past the last one wanted from which a recurrence starts.
_RUN_UP = 6


def shifted_response(shift: float, block: Block) -> Floats:
    return block.y_matrix()[:, 0] + shift


def _polynomials(shift: float, logs: Logs, degree: int, block: Block) -> Block:
    y = shifted_response(shift, block)
    t = np.log(y / math.exp(logs.middle)) / logs.reach
    columns = np.empty((degree + 1, len(t)))
    columns[0], columns[1] = 1, t
    twice = 2 * t
    for k in range(2, degree + 1):
        np.multiply(twice, columns[k - 1], out=columns[k])
        columns[k] -= columns[k - 2]
    return Block(block.x, (columns.T,), block.weights)


def _scaled_bessel(degree: int, a: Floats) -> Floats:
    """I_k(a) / exp|a| in a row for each k from 1 to a `degree` by which they end in rounding.

    It is `special.ive` at a fraction of the cost. Each ratio I_k / I_(k-1) follows from the next,
    and downwards the recurrence soon forgets that it started from zero.
    """
    top = degree + _RUN_UP
    steps, ratios = np.arange(2, 2 * top + 1, 2)[:, np.newaxis] / a, np.zeros((top + 1, len(a)))
    for k in reversed(range(top)):
        np.reciprocal(steps[k] + ratios[k + 1], out=ratios[k])
    return np.asarray(special.i0e(a) * np.cumprod(ratios[:degree], axis=0))


@dataclass(frozen=True, eq=False)
class PowerProfile:
    """The log-likelihood as a function of the power, from -limit to limit."""

    limit: float
    shift: float  # added to y
    logs: Logs
    residuals: Floats  # has the cross-products of what X leaves of T_1, T_2, ...
    n: int
    df: int  # left by the coefficients and the power
    log_weight: float
    exact: Floats  # for each T_k, the length of a residual that is only rounding

    @classmethod
    def of(cls, design: Design, shift: float, logs: Logs, limit: float) -> Self:
        sizes = special.ive(np.arange(1, 200), limit * logs.reach)
        degree = max(int(np.count_nonzero(sizes > 1e-15 * sizes[0])), 2)
        triangle = design.map(partial(_polynomials, shift, logs, degree)).triangle()
        form = echelon(triangle, threads=design.threads)
        limits = form.limits[-degree - 1 :]
        if form.residual_norm[0] > limits[0]:
            raise DataError("box_cox needs an intercept, or the power would depend on y's units")
        if design.n <= form.rank + 1:
            raise DataError(f"{design.n} rows are too few for {form.rank} coefficients and a power")
        residuals, df = form.r[form.rank :, -degree:], design.n - form.rank - 1
        return cls(limit, shift, logs, residuals, design.n, df, triangle.log_weight, limits[1:])

    def _series(self, powers: Floats) -> tuple[Floats, Floats]:
        """The coefficients of (exp(a t) - 1) / power over exp|a|, and the log of what they lack."""
        powers = np.where(powers == 0, 1e-100, powers)
        a = powers * self.logs.reach
        series = 2 * _scaled_bessel(self.residuals.shape[1], a) / powers
        return series, np.abs(a) + powers * self.logs.middle

    def loglik(self, powers: Floats) -> Floats:
        series, log_scale = self._series(powers)
        rounding = self.exact @ np.abs(series)
        norms = np.maximum(np.linalg.norm(self.residuals @ series, axis=0), rounding)
        normal = normal_loglik(norms, self.n, self.log_weight) - self.n * log_scale
        return np.asarray(normal + (powers - 1) * self.n * self.logs.mean)

    def at(self, power: float) -> float:
        return float(self.loglik(np.array([power]))[0])

    @cached_property
    def peaks(self) -> Floats:
        """The power at each local maximum, highest first. An end of the range may be one."""
        grid = spread_out(self.limit * self.logs.reach, 121) / self.logs.reach
        grid[[0, -1]] = -self.limit, self.limit
        heights = np.pad(self.loglik(grid), 1, constant_values=-np.inf)
        tops = np.flatnonzero((heights[1:-1] >= heights[:-2]) & (heights[1:-1] > heights[2:]))
        tops = tops[np.argsort(-heights[tops + 1])][:_MOST_PEAKS]
        powers = np.array([self._refined(grid[max(top - 1, 0) : top + 2]) for top in tops])
        return powers[np.argsort(-self.loglik(powers))]

    def _refined(self, powers: Floats) -> float:
        # Each round keeps the neighbours of the best point, which suits a sharp peak as well.
        for _ in range(12):
            powers = np.linspace(powers[0], powers[-1], 21)
            best = int(self.loglik(powers).argmax())
            power, powers = float(powers[best]), powers[max(best - 1, 0) : best + 2]
        return power

    @property
    def _is_crowded(self) -> bool:
        """Whether the parameters use up too many of the rows for chi-square to hold its level."""
        return self.n - self.df > self.n / 5

    def p_value(self, ratio: float) -> float:
        """Of a likelihood ratio: by chi-square, or by the F of a coefficient with that ratio."""
        if not self._is_crowded:
            return float(f_p_value(ratio, 1, math.inf))
        return float(f_p_value(self.df * math.expm1(min(ratio / self.n, 600)), 1, self.df))

    def cutoff(self, level: float) -> float:
        """The least log-likelihood that `p_value` accepts."""
        if self._is_crowded:
            drop = self.n / 2 * math.log1p(f_critical(1 - level, 1, self.df) / self.df)
        else:
            drop = f_critical(1 - level, 1, math.inf) / 2
        return self.at(self.peaks[0]) - drop

    def interval(self, level: float) -> tuple[float, float]:
        """From the least to the greatest power above the cutoff."""
        height = self.cutoff(level)
        high = self.peaks[self.loglik(self.peaks) >= height]
        lower = self._crossing(high.min(), -self.limit, height)
        return lower, self._crossing(high.max(), self.limit, height)

    def _crossing(self, start: float, end: float, height: float) -> float:
        """Where the likelihood first falls to `height`; infinite if it does not before `end`."""
        for _ in range(8):
            powers = np.linspace(start, end, 41)
            below = self.loglik(powers) < height
            if not below.any():
                return math.copysign(math.inf, end - start)
            start, end = powers[below.argmax() - 1], powers[below.argmax()]
        return float(end)
