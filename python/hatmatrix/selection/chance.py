"""How well noise fits when there are many candidates for few rows.

Every criterion charges for a term as if it were the only one tried, and as if the residuals still
measured the error. Among many candidates neither holds, and the criterion falls all the way to a
model that interpolates. There, a model must also gain more than the best model of noise would.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.arrays import Floats
from hatmatrix.lazy import special

# At most how often the best single column of noise passes.
_LEVEL = 0.1
# Below this, the exponential is too near to underflow.
_LEAST_LOG = -600.0


def is_crowded(candidates: float, rows: float) -> bool:
    """Whether the candidate columns take over three quarters of the rows left by `include`."""
    return 4 * candidates > 3 * rows


def crowding_note(criterion: str, columns: int, rows: str) -> str:
    return (
        f"With {columns:,} candidate columns for {rows}, selection by {criterion} breaks down: it "
        "favours models that nearly interpolate. So a larger model is not chosen unless it gains "
        "more than the best of that many columns of noise would. A numeric criterion, such as "
        "criterion=2 for AIC, turns this rule off."
    )


def log_level(columns: ArrayLike, log_ways: ArrayLike) -> Floats:
    """The log of the p-value needed by one of so many ways of adding `columns`.

    Dividing by their square keeps the sum over all sizes small.
    """
    return np.asarray(math.log(_LEVEL) - 2 * np.log(columns) - np.asarray(log_ways))


def chance_gain(columns: ArrayLike, df: ArrayLike, log_ways: ArrayLike) -> Floats:
    """The fall in log RSS that noise seldom reaches, in any of so many ways of adding `columns`.

    `df` is what is left after them. For one way, the ratio of the two RSS has a beta law.
    """
    return _gain_of_noise(columns, df, log_level(columns, log_ways))


def _gain_of_noise(columns: ArrayLike, df: ArrayLike, log_tail: Floats) -> Floats:
    a, b = np.asarray(df) / 2, np.asarray(columns) / 2
    # Far out, the tail is its leading term.
    far = (log_tail + np.log(a) + special.betaln(a, b)) / a
    near = special.betaincinv(a, b, np.exp(np.maximum(log_tail, _LEAST_LOG)))
    usable = (np.minimum(far, log_tail) > _LEAST_LOG) & (near > 0)
    return -np.where(usable, np.log(np.where(usable, near, 1)), far)


def log_choices(count: int, chosen: ArrayLike) -> Floats:
    """log C(count, chosen). A number chosen that is out of range is taken at the nearer end."""
    within = np.clip(chosen, 0, count).astype(np.intp)
    logs = _log_factorials(count)
    return np.asarray(logs[count] - (logs[within] + logs[count - within]))


@lru_cache(maxsize=4)
def _log_factorials(most: int) -> Floats:
    """Not by SciPy, which takes longer to load than most searches take to run."""
    return np.fromiter(map(math.lgamma, range(1, most + 2)), float)


def most_for_ebic(candidates: int, df: int, n: int) -> int:
    """How many of the candidate columns EBIC can judge: any more, and noise would lower it."""
    sizes = np.arange(1, min(candidates, df - 1) + 1)
    log_ways = log_choices(candidates, sizes)
    usual_best = _gain_of_noise(sizes, df - sizes, math.log(0.5) - log_ways)
    fooled = n * usual_best > sizes * math.log(n) + 2 * log_ways
    return max(int(fooled.argmax()), 1) if fooled.any() else candidates


def most_deviances_for_ebic(candidates: int, capacity: float, n: float) -> int:
    """As `most_for_ebic`, for a likelihood whose outcomes `capacity` columns would separate."""
    sizes = np.arange(1, min(candidates, max(math.ceil(capacity), 1)) + 1)
    log_ways = log_choices(candidates, sizes)
    usual_best = deviance_of_noise(sizes, capacity, math.log(0.5) - log_ways)
    fooled = (usual_best > sizes * math.log(n) + 2 * log_ways) | (sizes >= capacity)
    return max(int(fooled.argmax()), 1) if fooled.any() else candidates


def log_ways_of(widths: Sequence[int], most: int) -> Floats:
    """The log of the number of ways in which terms of these widths make 1, 2, ... columns."""
    log_ways = np.append(0.0, np.full(most, -np.inf))
    single = min(widths.count(1), most) + 1
    log_ways[:single] = log_choices(widths.count(1), np.arange(single))
    for width in (width for width in widths if width > 1):
        log_ways[width:] = np.logaddexp(log_ways[width:], log_ways[:-width])
    return np.asarray(np.maximum(log_ways[1:], 0))


@lru_cache(maxsize=16)
def chance_penalties(widths: Sequence[int], df: int) -> Floats:
    """What to add to log RSS for 0, 1, ... columns of terms with these widths, while df last."""
    most = max(min(sum(widths), df - 1), 0)
    sizes = np.arange(1, most + 1)
    gains = chance_gain(sizes, df - sizes, log_ways_of(widths, most))
    return np.maximum.accumulate(np.append(0.0, gains))


def chance_deviances(log_ways: Floats, capacity: float) -> Floats:
    """What to add to a deviance for 0, 1, ... columns, given `log_ways_of` their terms."""
    sizes = np.arange(1, len(log_ways) + 1)
    gains = deviance_of_noise(sizes, capacity, log_level(sizes, log_ways))
    return np.maximum.accumulate(np.append(0.0, gains))


def deviance_of_noise(
    columns: ArrayLike, capacity: float, log_tail: Floats, held: int = 0
) -> Floats:
    """The fall in deviance that so many columns of noise pass with the chance exp(log_tail).

    The model that they join has used up `held` columns of the capacity.
    """
    chi_square = special.chdtri(np.asarray(columns), np.exp(np.maximum(log_tail, _LEAST_LOG)))
    # Towards separation the deviance of noise falls faster than chi-square says.
    share_used = (held + np.asarray(columns)) / max(capacity, 1)
    return np.asarray(chi_square / np.maximum(1 - share_used, 0.25))


def surcharges(chance: Floats, usual: Floats, added: Floats) -> Floats:
    """What so many `added` columns cost beyond the `usual` penalties, given those of `chance`.

    Both are for 0, 1, ... columns. Each further column pays the greater of the two prices.
    """
    usual = usual[np.isfinite(usual)]
    excess = np.maximum(np.diff(chance[: len(usual)]) - np.diff(usual), 0)
    totals = np.array([0, *excess.cumsum(), np.inf])
    return np.asarray(totals[np.clip(added, 0, len(totals) - 1).astype(int)])
