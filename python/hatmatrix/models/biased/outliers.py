"""How far rows lie from the components, and how far is unusual.

Every limit comes from a `Reference`, a summary of fixed size of the distances of ordinary rows.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rows import multiply
from hatmatrix.arrays import Booleans, Floats
from hatmatrix.inference.distributions import f_critical
from hatmatrix.models.biased.sample import Scaling, column_lengths

_VALUES_AT_ONCE = 2**20
# A tail is kept at these shares, and at so many more that are evenly spaced in their logs.
_USUAL_SHARES = (0.5, 0.25, 0.2, 0.1, 0.05, 0.025, 0.02, 0.01, 0.005, 0.001)
_OTHER_SHARES = 20
# Each quantile is the mean of those this many ranks either side. More would cost power in the tail.
_BLUR = 0.25
# T² and Q are made comparable by dividing each by its limit at this level of significance.
_USUAL_ALPHA = 0.05
# Up to so many of the rows used can be flagged for an extreme T², however small the sample.
_FEW_ROWS = 5.5
# The limit of a residual is at most this many times what normal errors of the same quartile give.
_HEAVIEST_TAIL = 2


class Subspace(NamedTuple):
    """Some components, as much of them as distances need. See `Scaling` and `Components`."""

    x_mean: Floats
    factor: Floats
    divisor: float
    basis: Floats
    x_effects: Floats

    def distances(self, block: Block) -> Floats:
        """Columns of Hotelling's T² within the components and the squared distance Q from them."""
        step, found = max(_VALUES_AT_ONCE // len(self.basis), 1), np.empty((len(block), 2))
        for rows in (slice(at, at + step) for at in range(0, len(block), step)):
            z = block.take(rows).x_matrix() - self.x_mean
            z *= self.factor
            scores = z @ self.basis
            z -= scores @ self.x_effects.T
            found[rows, 0] = np.einsum("ij,ij->i", scores, scores) * self.divisor
            found[rows, 1] = np.einsum("ij,ij->i", z, z)
        return found


class Regression(NamedTuple):
    """A fit on the components of a subspace, as much of it as residuals need."""

    subspace: Subspace
    y_mean: Floats
    slopes: Floats  # on the standardised columns

    def residuals(self, block: Block) -> Floats:
        coef = self.slopes * self.subspace.factor[:, np.newaxis]
        fitted = multiply(block, coef, self.subspace.x_mean, intercept=False, threads=1)
        return np.asarray(block.net_responses() - self.y_mean - fitted)

    def distances(self, block: Block) -> Floats:
        """Columns of T² and Q, and then of each response's residual."""
        return np.hstack([self.subspace.distances(block), self.residuals(block)])


def y_distances(residuals: Floats, t2: Floats, units: Floats, law: "Hotelling") -> Floats:
    """Each row's largest residual, in its response's unit, and allowing for the row's leverage."""
    leverage = law.intercept / law.n + t2 / max(law.n - 1, 1)
    # A row that was fitted draws the fit towards itself; a new one meets the error of the fit.
    variance = 1 + leverage if law.new else np.maximum(1 - leverage, 1 / law.n)
    return np.asarray(np.abs(residuals / units).max(axis=1) / np.sqrt(variance))


@dataclass(frozen=True, eq=False)
class Tail:
    """A fixed number of quantiles of some distances, closest together among the largest."""

    shares: Floats  # the chance that another such distance is beyond each value
    values: Floats

    @classmethod
    def of(cls, distances: Floats) -> "Tail":
        """Each is blurred over neighbouring ranks, so that none is a row's own distance."""
        count, falling = len(distances), np.sort(distances)[::-1]
        ranked, blur = np.arange(1, count + 1) / (count + 1), _BLUR / (count + 1)
        ends = ranked[0] + blur, ranked[-1] - blur
        others = np.geomspace(*ends, _OTHER_SHARES)
        shares = np.sort([*_USUAL_SHARES, _FEW_ROWS / count, *others]).clip(*ends)
        return cls(shares, np.interp([shares - blur, shares + blur], ranked, falling).mean(axis=0))

    def quantile(self, share: float) -> float:
        return float(np.interp(share, self.shares, self.values))

    def limit(self, alpha: float) -> float:
        """What a share `alpha` of ordinary distances exceed.

        That is their quantile, unless it lies past a fence: the quantile of a log-normal law with
        twice their spread. So a few gross outliers cannot raise the limit to hide one another.
        """
        median, quartile = self.quantile(0.5), self.quantile(0.25)
        if not 0 < median < quartile or alpha >= 0.25:
            return self.quantile(alpha)
        normal = NormalDist()
        power = 2 * normal.inv_cdf(alpha) / normal.inv_cdf(0.25)
        fence = median * math.exp(min(power * math.log(quartile / median), 100))
        if alpha >= self.shares[0]:
            return min(self.quantile(alpha), fence)
        # Too few rows for this level: go on from the largest, as a tail like 1 / d² would.
        largest = min(float(self.values[0]), fence)
        return largest * math.sqrt(self.shares[0] / alpha)


@dataclass(frozen=True)
class Hotelling:
    """The distribution of T² for normal scores, in new rows or in those that were fitted."""

    n: int
    intercept: bool
    components: int
    new: bool  # whether it is for new rows

    @property
    def _spare_rows(self) -> int:
        return self.n - self.intercept - self.components

    @property
    def _ceiling(self) -> float:
        """The most that a fitted row can reach."""
        return (self.n - 1) * (self.n - self.intercept) / self.n

    def limit(self, alpha: float) -> float:
        count, spare = self.components, self._spare_rows
        if not count:
            return 0.0
        if self.new:
            odds = count / (spare + 1) * f_critical(alpha, count, spare + 1)
            return (self.n - 1) * (self.n + self.intercept) / self.n * odds
        if not spare:
            return math.inf  # every row is at the ceiling
        odds = count / spare * f_critical(alpha, count, spare)
        return self._ceiling * odds / (1 + odds)  # a Beta quantile

    def excess(self, t2: Floats) -> Floats:
        """T² as a multiple of its usual limit, on a scale that has no ceiling."""
        limit = self.limit(_USUAL_ALPHA)
        if not 0 < limit < math.inf:
            return np.zeros(len(t2))
        if self.new:
            return t2 / limit
        room = np.maximum(self._ceiling - t2, 1e-12)
        return t2 / limit * ((self._ceiling - limit) / room)


@dataclass(frozen=True, eq=False)
class ResidualReference:
    """What the `y_distances` of ordinary rows are like."""

    units: Floats  # the root mean square of each response's residuals
    tail: Tail

    @classmethod
    def of(
        cls, residuals: Floats, t2: Floats, scaling: Scaling, law: Hotelling
    ) -> "ResidualReference":
        sizes = np.hypot(scaling.y_lengths / math.sqrt(scaling.total_weight), scaling.y_mean)
        rounding = 1e-10 * np.where(sizes > 0, sizes, 1)
        units = np.maximum(column_lengths(residuals) / math.sqrt(len(residuals)), rounding)
        return cls(units, Tail.of(y_distances(residuals, t2, units, law)))

    def limit(self, alpha: float) -> float:
        """Their quantile, but not so far out that wrong values among them hide themselves."""
        normal = NormalDist()
        if_normal = self.tail.quantile(0.25) * normal.inv_cdf(alpha / 2) / normal.inv_cdf(0.125)
        # An exact fit has residuals far below their unit, which is then a bound on rounding.
        return max(min(self.tail.limit(alpha), _HEAVIEST_TAIL * if_normal), 1e-3)


@dataclass(frozen=True, eq=False)
class Reference:
    """What the distances of ordinary rows are like."""

    law: Hotelling
    totals: Floats  # of T² and Q
    t2: Tail
    q: Tail
    q_rounding: float  # a Q that is mere rounding error
    usual_q_limit: float  # at the 95% level
    excess: Tail  # of the larger of T² and Q, each as a multiple of its usual limit
    y: ResidualReference | None = None

    @classmethod
    def of(cls, distances: Floats, scaling: Scaling, components: int, *, new: bool) -> "Reference":
        """From `Regression.distances` of the rows used: held out, if it is for `new` rows."""
        t2, q = distances[:, :2].T
        law, q_tail = Hotelling(scaling.n, scaling.intercept, components, new), Tail.of(q)
        rounding = (1e-10 * scaling.size) ** 2 / scaling.total_weight
        usual = max(q_tail.limit(_USUAL_ALPHA), rounding)
        excess = Tail.of(np.maximum(law.excess(t2), q / usual))
        y = ResidualReference.of(distances[:, 2:], t2, scaling, law)
        totals = distances[:, :2].sum(axis=0)
        return cls(law, totals, Tail.of(t2), q_tail, rounding, usual, excess, y)

    def is_of(self, distances: Floats) -> bool:
        """Whether these are, in any order, the distances that were summarised."""
        rounding = np.array([0, self.q_rounding * self.law.n])
        gaps = np.abs(np.nansum(distances, axis=0) - self.totals)
        return bool((gaps <= 1e-7 * self.totals + rounding).all())

    def limits(self, alpha: float) -> tuple[float, float]:
        """Of T² and of Q, each for a share `alpha` of rows."""
        t2_limit = self.law.limit(alpha)
        # For new rows it gives way if clearly too many passed it, as they do with skewed scores.
        allowed = alpha + math.sqrt(alpha * (1 - alpha) / self.law.n)
        if self.law.new and self.t2.limit(allowed) > t2_limit:
            t2_limit = self.t2.limit(alpha)
        return t2_limit, max(self.q.limit(alpha), self.q_rounding)

    def flags(self, t2: Floats, q: Floats, alpha: float) -> Booleans:
        """Of the rows past either limit, the furthest: a share `alpha` of ordinary rows in all."""
        t2_limit, q_limit = self.limits(alpha)
        excess = np.maximum(self.law.excess(t2), q / self.usual_q_limit)
        flags = ((t2 > t2_limit) | (q > q_limit)) & (excess > self.excess.limit(alpha))
        if not self.law.new:
            # The rows used are their own reference, and `alpha` of a small sample is one or two.
            furthest = excess > self.excess.quantile(_FEW_ROWS / self.law.n)
            flags |= furthest & (t2 > self.law.limit(alpha / self.law.n))
        return flags
