"""Profile-likelihood intervals: the values of a coefficient that a likelihood ratio accepts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.errors import check_fraction
from hatmatrix.inference.distributions import chi_square_p_value, t_critical
from hatmatrix.inference.estimates import Estimates, row_norms
from hatmatrix.labels import index_of
from hatmatrix.models.likelihood.newton import Peak
from hatmatrix.models.likelihood.problem import Problem

if TYPE_CHECKING:
    import pandas as pd

# A far row can make the standard error a tiny part of the way to an end.
_MOST_STRIDES = 20
_MOST_SEARCHES = 10


class _Profile:
    """The likelihood ratio of one coefficient."""

    def __init__(
        self, problem: Problem, unit_estimates: Estimates, peaks: Sequence[Peak], form: Floats
    ):
        self._problem, self._basis, self._form, self._loss = (
            problem,
            unit_estimates,
            form,
            peaks[0].loss,
        )
        self._known = [peak.coef for peak in peaks]
        self._followed = slice(1)

    def _best(self, value: float, *, search: bool) -> Peak:
        start = self._problem.restricted_start(self._basis, self._form, value)
        # Between searches, only the peak that was found last is followed.
        known = self._known if search else self._known[self._followed]
        return self._problem.peaks(start, known=known, search=search)[0]

    def ratio(self, value: float, *, search: bool = True) -> float:
        return max(2 * (self._best(value, search=search).loss - self._loss), 0)

    def end(self, critical: float, inside: float, step: float) -> float:
        """Where the root of the ratio passes `critical`, going by `step` from a point within it."""
        self._followed = slice(1)
        for _ in range(_MOST_SEARCHES):
            inside = self._crossing(critical, inside, step)
            if not self._problem.firth or math.isinf(inside):
                break
            # The costly search for other peaks is made only here. A higher one moves the end on.
            best = self._best(inside, search=True)
            if 2 * (best.loss - self._loss) > critical**2 - 1e-4:
                break
            self._known.append(best.coef)
            self._followed = slice(-1, None)
        return inside

    def _crossing(self, critical: float, inside: float, step: float) -> float:
        from scipy.optimize import brentq

        @cache
        def excess(value: float) -> float:
            return math.sqrt(self.ratio(value, search=False)) - critical

        for _ in range(_MOST_STRIDES):
            if excess(inside + step) > 0:
                if excess(inside) >= 0:
                    return inside
                return float(brentq(excess, inside, inside + step, xtol=1e-8 * abs(step)))
            inside, step = inside + step, 3 * step
        return math.copysign(math.inf, step)


def profile_table(
    problem: Problem, unit_estimates: Estimates, peaks: Sequence[Peak], limits: Floats, level: float
) -> pd.DataFrame:
    """`limits` are where separation takes the unbounded coefficients: NaN for either way."""
    import pandas as pd

    critical = float(t_critical(1 - check_fraction("level", level), math.inf))
    count, unbounded = len(unit_estimates.coef), unit_estimates.unbounded_coefficients()
    # An unbounded coefficient has no standard error to step by, so it takes that of equal weights.
    steps = np.where(
        unbounded,
        2 * row_norms(unit_estimates.coordinates.unshifted(problem.space)),
        unit_estimates.se(),
    )
    rows = np.full((count, 3), np.nan)
    # An interval spans every peak that is high enough, though a valley may lie between them.
    high = [peak.coef for peak in peaks[1:] if 2 * (peak.loss - peaks[0].loss) < critical**2]
    accepted = np.array([unit_estimates.coef, *map(unit_estimates.coordinates.unshifted, high)])
    for position in np.flatnonzero(
        unit_estimates.coordinates.estimable(np.eye(count)) & (steps > 0)
    ):
        form = np.eye(1, count, int(position))
        profile, step = _Profile(problem, unit_estimates, peaks, form), critical * steps[position]
        values = accepted[:, position]
        ends = [
            math.copysign(math.inf, stride)
            if unbounded[position] and limits[position] != math.copysign(math.inf, -stride)
            else profile.end(critical, inside, stride)
            for inside, stride in ((values.min(), -step), (values.max(), step))
        ]
        rows[position] = profile.ratio(0), *ends
    statistic, lower, upper = rows.T
    columns = {"estimate": unit_estimates.shown_coef(), "statistic": statistic, "df": 1}
    columns |= {"p": chi_square_p_value(statistic, 1), "lower": lower, "upper": upper}
    return pd.DataFrame(columns, index_of(unit_estimates.names))
