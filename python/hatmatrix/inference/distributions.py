"""Tails and quantiles of t and F. Infinite df gives the normal and the chi-square.

They come from scipy.special, which imports in a third of the time of scipy.stats.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.arrays import Floats
from hatmatrix.lazy import special


def t_p_value(statistic: ArrayLike, df: ArrayLike) -> Floats:
    """P(|T| > |statistic|)."""
    return np.asarray(2.0 * special.stdtr(np.asarray(df, float), -np.abs(statistic)))


def t_critical(alpha: float | Floats, df: ArrayLike) -> Floats:
    """The value that |T| exceeds with probability alpha."""
    return np.asarray(-special.stdtrit(np.asarray(df, float), alpha / 2))


@lru_cache(maxsize=64)
def one_t_critical(alpha: float, df: float) -> float:
    """`t_critical` of two numbers. A simulation asks for the same one again and again."""
    return float(t_critical(alpha, df))


def f_p_value(statistic: ArrayLike, numerator_df: ArrayLike, df: ArrayLike) -> Floats:
    """P(F > statistic)."""
    value, q, nu = (np.asarray(a, float) for a in (statistic, numerator_df, df))
    infinite = np.isinf(nu)
    finite_p = special.fdtrc(q, np.where(infinite, 1.0, nu), np.maximum(value, 0))
    if not infinite.any():
        return np.asarray(finite_p)
    return np.where(infinite, chi_square_p_value(value * q, q), finite_p)


def f_critical(alpha: float, numerator_df: float, df: float) -> float:
    """The value that F exceeds with probability alpha."""
    if math.isinf(df):
        return float(special.chdtri(numerator_df, alpha)) / numerator_df
    if not (df > 0 and numerator_df > 0):
        return math.nan
    # Both parts of the beta variable are found directly, since either can be close to 1.
    a, b = numerator_df / 2, df / 2
    return float(b / a * special.betainccinv(a, b, alpha) / special.betaincinv(b, a, alpha))


def chi_square_p_value(statistic: ArrayLike, df: ArrayLike) -> Floats:
    return np.asarray(
        special.chdtrc(np.asarray(df, float), np.maximum(np.asarray(statistic, float), 0))
    )


def invert_tail(tail: Callable[[Floats], Floats], alpha: float, low: float, high: float) -> float:
    """Where a falling tail probability crosses alpha, between two positive bounds."""
    for _ in range(5):
        grid = np.geomspace(low, high, 17)
        values = tail(grid)
        above = int(np.clip(np.count_nonzero(values > alpha), 1, len(grid) - 1))
        low, high = grid[above - 1], grid[above]
    return float(np.interp(-alpha, -values, grid))
