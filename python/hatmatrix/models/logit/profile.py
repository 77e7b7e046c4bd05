"""Profile-likelihood intervals: the values of a coefficient that a likelihood ratio accepts."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.errors import check_fraction
from hatmatrix.inference.distributions import chi_square_p_value, t_critical
from hatmatrix.inference.estimates import Estimates, row_norms
from hatmatrix.models.logit.problem import Problem

if TYPE_CHECKING:
    import pandas as pd

_MOST_DOUBLINGS = 7


def _ratio(problem: Problem, basis: Estimates, loss: float, form: Floats, value: float) -> float:
    return max(2 * (problem.maximise(problem.restricted_start(basis, form, value)).loss - loss), 0)


def _end(ratio: Callable[[float], float], critical: float, inside: float, step: float) -> float:
    """Where the root of the ratio passes `critical`, going by `step` from a point within it."""
    from scipy.optimize import brentq

    def excess(value: float) -> float:
        return math.sqrt(ratio(value)) - critical

    for _ in range(_MOST_DOUBLINGS):
        if excess(inside + step) > 0:
            return float(brentq(excess, inside, inside + step, xtol=1e-8 * abs(step)))
        inside, step = inside + step, 2 * step
    return math.copysign(math.inf, step)


def profile_table(problem: Problem, basis: Estimates, loss: float, level: float) -> pd.DataFrame:
    import pandas as pd

    critical = float(t_critical(1 - check_fraction("level", level), math.inf))
    count, unbounded = len(basis.coef), basis.unbounded_coefficients()
    # An unbounded coefficient has no standard error to step by, so it takes that of equal weights.
    steps = np.where(
        unbounded, 2 * row_norms(basis.coordinates.unshifted(problem.space)), basis.se()
    )
    rows = np.full((count, 3), np.nan)
    for position in np.flatnonzero(basis.coordinates.estimable(np.eye(count)) & (steps > 0)):
        form = np.eye(1, count, int(position))
        ratio = cache(partial(_ratio, problem, basis, loss, form))
        centre, step = basis.coef[position], critical * steps[position]
        rows[position] = ratio(0), *(_end(ratio, critical, centre, s) for s in (-step, step))
    statistic, lower, upper = rows.T
    columns = {"estimate": basis.shown_coef(), "statistic": statistic, "df": 1}
    columns |= {"p": chi_square_p_value(statistic, 1), "lower": lower, "upper": upper}
    return pd.DataFrame(columns, pd.Index(basis.names))
