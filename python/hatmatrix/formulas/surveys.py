"""Questions about all the values of a column, answered batch by batch in flat memory.

A learner is a generator that yields a Survey for each pass that it needs, and is sent the answer.
Learners can then share passes, whatever each wants of them.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from hatmatrix.arrays import Floats, Integers

T = TypeVar("T")

MOST_DISTINCT = 2**17
_DIGIT_BITS = 16
_SIGN = np.uint64(1 << 63)


@dataclass(frozen=True)
class Survey:
    """One pass: a summary of a batch's values, and the way to merge two summaries."""

    summarise: Callable[[Any], Any]
    merge: Callable[[Any, Any], Any]


Learner: TypeAlias = Generator[Survey, Any, T]


@dataclass(frozen=True)
class Moments:
    count: int
    mean: float
    # The root of the sum of squares about the mean; the sum itself might overflow.
    spread: float
    least: float
    greatest: float


def moments() -> Learner[Moments]:
    answer: Moments = yield Survey(_moments, _merge_moments)
    return answer


def _moments(values: Floats) -> Moments:
    least, greatest = float(values.min()), float(values.max())
    mean = values[0] + (values - values[0]).mean()
    unit = (greatest - least) or 1.0
    spread = unit * np.sqrt(np.square((values - mean) / unit).sum())
    return Moments(len(values), float(mean), float(spread), least, greatest)


def _merge_moments(a: Moments, b: Moments) -> Moments:
    count, step = a.count + b.count, b.mean - a.mean
    spread = np.hypot(np.hypot(a.spread, b.spread), step * np.sqrt(a.count * b.count / count))
    mean = a.mean + step * b.count / count
    return Moments(count, mean, float(spread), min(a.least, b.least), max(a.greatest, b.greatest))


def quantiles(
    fractions: Floats, bounds: tuple[float, float], *, distinct: bool = False
) -> Learner[Floats]:
    """What np.quantile would give for the values within the bounds, exactly.

    With `distinct`, ties count once, unless there are more than MOST_DISTINCT distinct values.
    """
    if not len(fractions):
        return np.empty(0)
    total, tally = yield Survey(partial(_tally, bounds), _merge_tallies)
    if not total:
        raise ValueError("no value lies between the bounds")
    if distinct and tally is not None:
        return np.asarray(np.quantile(tally[0], fractions))
    positions = fractions * (total - 1)
    below = np.floor(positions).astype(np.intp)
    ranks = np.concatenate([below, np.minimum(below + 1, total - 1)])
    if tally is None:
        found = yield from _order_statistics(ranks, bounds)
    else:
        found = tally[0][np.searchsorted(np.cumsum(tally[1]), ranks, side="right")]
    lower, upper = np.split(found, 2)
    answer: Floats = lower + (upper - lower) * (positions - below)
    return answer


_Tally: TypeAlias = tuple[int, tuple[Floats, NDArray[Any]] | None]


def _within(bounds: tuple[float, float], values: Floats) -> Floats:
    return values[(values >= bounds[0]) & (values <= bounds[1])]


def _tally(bounds: tuple[float, float], values: Floats) -> _Tally:
    values = _within(bounds, values)
    distinct, counts = np.unique(values, return_counts=True)
    return len(values), (distinct, counts) if len(distinct) <= MOST_DISTINCT else None


def _merge_tallies(a: _Tally, b: _Tally) -> _Tally:
    total = a[0] + b[0]
    if a[1] is None or b[1] is None:
        return total, None
    distinct, places = np.unique(np.concatenate([a[1][0], b[1][0]]), return_inverse=True)
    counts = np.bincount(places, np.concatenate([a[1][1], b[1][1]]))
    return total, (distinct, counts) if len(distinct) <= MOST_DISTINCT else None


def _order_statistics(ranks: Integers, bounds: tuple[float, float]) -> Learner[Floats]:
    """Radix selection: each pass settles 16 more bits of the value at each rank."""
    remaining, prefixes = ranks.tolist(), [0] * len(ranks)
    for shift in range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS):
        wanted = sorted(set(prefixes))
        counts = yield Survey(partial(_count_digits, bounds, wanted, shift), np.add)
        running = np.cumsum(counts, axis=1)
        for place, (prefix, rank) in enumerate(zip(prefixes, remaining, strict=True)):
            row = running[wanted.index(prefix)]
            digit = int(np.searchsorted(row, rank, side="right"))
            remaining[place] = rank - (row[digit - 1] if digit else 0)
            prefixes[place] = prefix << _DIGIT_BITS | digit
    keys = np.array(prefixes, dtype=np.uint64)
    return np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float64)


def _count_digits(
    bounds: tuple[float, float], prefixes: Sequence[int], shift: int, values: Floats
) -> Integers:
    bits = _within(bounds, values).view(np.uint64)
    # With these bits flipped, floats sort as unsigned integers do.
    keys = np.where(bits & _SIGN, ~bits, bits | _SIGN) >> np.uint64(shift)
    leading = keys >> np.uint64(_DIGIT_BITS)
    size = 1 << _DIGIT_BITS
    digits = (keys & np.uint64(size - 1)).astype(np.intp)
    return np.array([np.bincount(digits[leading == p], minlength=size) for p in prefixes])
