"""The upper tail of the studentized range, for many values at once and to its far end.

With z the largest of k standard normals, their range exceeds w with probability

    k integral phi(z) Phi(z)^(k-1) [1 - (1 - Phi(z - w) / Phi(z))^(k-1)] dz,

in which nothing cancels. Its logarithm is tabulated once for each k, and mixed over the scale.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.errors import check_fraction
from hatmatrix.inference.distributions import invert_tail, t_critical, t_p_value
from hatmatrix.inference.maximum_t import mixed_over_scale
from hatmatrix.inference.simultaneous import IntervalRule
from hatmatrix.lazy import special

# The tail is under 1e-270 from here on.
_WIDEST = 50.0


@lru_cache(maxsize=32)
def _known_variance(count: int) -> Callable[[Floats], Floats]:
    """The tail of the largest |z| among all pairs, which is the range over sqrt(2)."""
    from scipy.interpolate import CubicSpline

    w = np.append(np.arange(0, 12, 0.025), np.arange(12, _WIDEST + 0.1, 0.2))
    step = 0.1
    z = w[:, np.newaxis] / 2 + step * np.arange(-80, 96)
    below = special.ndtr(z)
    with np.errstate(divide="ignore"):
        outside = -np.expm1(
            (count - 1) * np.log1p(-np.minimum(special.ndtr(z - w[:, None]) / below, 1))
        )
    density = np.exp((count - 1) * np.log(below) - z * z / 2) * (count / math.sqrt(2 * math.pi))
    logs = CubicSpline(w / math.sqrt(2), np.log((density * outside).sum(axis=1) * step))

    def tail(t: Floats) -> Floats:
        within = np.minimum(t, _WIDEST / math.sqrt(2))
        return np.where(t == within, np.exp(np.minimum(logs(within), 0)), 0)

    return tail


def range_tail(q: Floats, count: int, df: float) -> Floats:
    """P(Q > q) for `count` means."""
    return mixed_over_scale(_known_variance(count), q / math.sqrt(2), df)


def tukey_rule(count: int, df: float, level: float) -> IntervalRule:
    """For the t statistics of all pairs among `count` means."""
    alpha = 1 - check_fraction("level", level)
    single = float(t_critical(alpha, df))
    if count <= 2 or not df > 0:
        return IntervalRule(single, lambda t: t_p_value(t, df))

    def tail(t: Floats) -> Floats:
        return range_tail(t * math.sqrt(2), count, df)

    bonferroni = float(t_critical(alpha / math.comb(count, 2), df))
    return IntervalRule(invert_tail(tail, alpha, single, bonferroni), tail)
