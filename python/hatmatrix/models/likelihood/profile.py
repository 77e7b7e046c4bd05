"""Profile-likelihood intervals: the values of a coefficient that a likelihood ratio accepts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.errors import check_fraction
from hatmatrix.inference.distributions import f_p_value, t_critical
from hatmatrix.inference.estimates import Estimates, row_norms
from hatmatrix.labels import index_of
from hatmatrix.lazy import pd
from hatmatrix.models.likelihood.cone import coefficient_limits
from hatmatrix.models.likelihood.newton import Peak
from hatmatrix.models.likelihood.problem import Problem

# A far row can make the standard error a tiny part of the way to an end.
_MOST_STRIDES = 20
_MOST_SEARCHES = 10


@dataclass(frozen=True, eq=False)
class _Profile:
    """The likelihood ratio of one coefficient."""

    problem: Problem
    held_at: Callable[[float], Estimates]  # a start with the coefficient at this value
    peaks: list[Peak]  # of the fit, highest first
    critical: float  # for the root of the ratio
    dispersion: float

    def ratio(self, peak: Peak) -> float:
        return max(2 * (peak.loss - self.peaks[0].loss), 0) / self.dispersion

    def best_at(self, value: float, *others: Peak) -> Peak:
        return self.problem.best_peak(self.held_at(value), [*others, *self.peaks])

    def end(self, inside: float, step: float) -> float:
        """Where the ratio becomes critical, going by `step` from a value that it accepts."""
        followed = self.peaks[0]
        for _ in range(_MOST_SEARCHES):
            inside = self._crossing(followed, inside, step)
            if not self.problem.penalised or math.isinf(inside):
                break
            # Other peaks are sought only here. A higher one moves the end on.
            followed = self.best_at(inside, followed)
            if self.ratio(followed) > self.critical**2 - 1e-4:
                break
        return inside

    def _crossing(self, followed: Peak, inside: float, step: float) -> float:
        from scipy.optimize import brentq

        @cache
        def excess(value: float) -> float:
            peak = self.problem.peak_near(self.held_at(value), followed.coef)
            return math.sqrt(self.ratio(peak)) - self.critical

        for _ in range(_MOST_STRIDES):
            if excess(inside + step) > 0:
                if excess(inside) >= 0:
                    return inside
                return float(brentq(excess, inside, inside + step, xtol=1e-7 * abs(step)))
            inside, step = inside + step, 3 * step
        return math.copysign(math.inf, step)


def profile_table(
    problem: Problem,
    unit_estimates: Estimates,
    peaks: Sequence[Peak],
    level: float,
    dispersion: float,
    df: float,
) -> pd.DataFrame:
    """Each coefficient's estimate, likelihood-ratio test of zero, and interval.

    `df` is that of the dispersion, and infinite where that is known.
    """
    critical = float(t_critical(1 - check_fraction("level", level), df))
    coordinates, forms = unit_estimates.coordinates, np.eye(len(unit_estimates.coef))
    limits = coefficient_limits(problem, unit_estimates)
    # An unbounded coefficient has no standard error to step by, so it takes that of equal weights.
    rough_se = 2 * row_norms(coordinates.unshifted(problem.start.root))
    steps = critical * math.sqrt(dispersion) * np.where(limits == 0, unit_estimates.se(), rough_se)
    # An interval spans every peak that is high enough, though a valley may lie between them.
    high = [peak.coef for peak in peaks[1:] if 2 * (peak.loss - peaks[0].loss) < critical**2]
    accepted: Floats = np.array([unit_estimates.coef, *map(coordinates.unshifted, high)])
    statistic, lower, upper = np.full((3, len(forms)), np.nan)
    for at in np.flatnonzero(coordinates.estimable(forms) & (steps > 0)):
        held_at = partial(problem.restricted_start, unit_estimates, forms[[at]])
        profile = _Profile(problem, held_at, list(peaks), critical, dispersion)
        statistic[at] = profile.ratio(profile.best_at(0))
        lower[at] = profile.end(accepted[:, at].min(), -steps[at]) if limits[at] >= 0 else -np.inf
        upper[at] = profile.end(accepted[:, at].max(), steps[at]) if limits[at] <= 0 else np.inf
    columns = {"estimate": unit_estimates.shown_coef(), "statistic": statistic, "df": 1}
    columns |= {"p": f_p_value(statistic, 1, df), "lower": lower, "upper": upper}
    return pd.DataFrame(columns, index_of(unit_estimates.names))
