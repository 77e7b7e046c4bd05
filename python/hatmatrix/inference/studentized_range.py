"""The upper tail of the studentized range, for many values at once and to its far end.

With z the largest of k standard normals, their range exceeds w with probability

    k integral phi(z) Phi(z)^(k-1) [1 - (1 - Phi(z - w) / Phi(z))^(k-1)] dz,

in which nothing cancels. Its logarithm is tabulated once for each k, and mixed over the scale.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, check_count, check_fraction, check_size
from hatmatrix.inference.distributions import invert_tail, t_critical, t_p_value
from hatmatrix.inference.maximum_t import mixed_over_scale
from hatmatrix.inference.simultaneous import IntervalRule
from hatmatrix.lazy import special

# The tail is under 1e-270 from here on.
_WIDEST = 50.0
_MOST_MEANS = 10_000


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


@dataclass(frozen=True)
class StudentizedRange:
    """The result of `hm.studentized_range`. Each method takes a number or an array."""

    means: int
    df: float

    def sf(self, q: ArrayLike, /) -> Any:
        """P(Q > q), which stays accurate far into the tail."""
        q = _numbers("q", q)
        tail = np.select([q <= 0, q > 1e150], [1.0, 0.0], np.nan)
        if (inside := (q > 0) & (q <= 1e150)).any():
            tail[inside] = range_tail(q[inside], self.means, self.df)
        return tail if tail.ndim else float(tail)

    def cdf(self, q: ArrayLike, /) -> Any:
        """P(Q <= q), as 1 - `sf`."""
        return 1 - self.sf(q)

    def ppf(self, probability: ArrayLike, /) -> Any:
        """The q whose `cdf` is this."""
        levels = _numbers("probability", probability)
        if ((levels < 0) | (levels > 1)).any():
            raise DataError("a probability must lie between 0 and 1")
        q = np.select([levels == 0, levels == 1], [0.0, np.inf], np.nan)
        inside = (levels > 0) & (levels < 1)
        # Smaller probabilities are lost in 1 - sf.
        rules = [tukey_rule(self.means, self.df, max(level, 1e-12)) for level in levels[inside]]
        q[inside] = [math.sqrt(2) * rule.critical for rule in rules]
        return q if q.ndim else float(q)


def _numbers(name: str, given: ArrayLike) -> Floats:
    values = np.asarray(given)
    if values.dtype.kind not in "fiu":
        raise DataError(f"{name} must be a number or an array of numbers")
    return values.astype(float)


def studentized_range(means: int, df: float) -> StudentizedRange:
    """The distribution of the range of normal means, divided by their estimated standard error.

    Parameters
    ----------
    means : int
        From 2 to 10,000.
    df : float
        The degrees of freedom of the standard error, from 1 to infinity.

    Examples
    --------
    >>> round(hm.studentized_range(3, 27).ppf(0.95), 6)
    3.506426
    """
    if check_count("means", means, 2) > _MOST_MEANS:
        raise DataError(f"means={means} is over the limit of {_MOST_MEANS:,}")
    if not (isinstance(df, float) and df == math.inf) and check_size("df", df) < 1:
        raise DataError(f"df={df!r} must be at least 1")
    return StudentizedRange(int(means), float(df))
