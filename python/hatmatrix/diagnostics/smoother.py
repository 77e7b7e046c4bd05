"""The trend in a scatter of points: Cleveland's local linear smoother, with tricube weights.

It has no steps against outliers. They would turn the mean into something like a median, and the
residuals of a right model have a mean of 0 but, if they are skewed or binary, no such median.
"""

import numpy as np

from hatmatrix.arrays import Floats, Integers

SPAN = 2 / 3
_MOST_POOLS = 2000
_MOST_PLACES = 200


def smooth(
    x: Floats, y: Floats, weights: Floats | None = None, span: float = SPAN
) -> tuple[Floats, Floats]:
    """Rising values of x, and the height at each of a line through the nearest `span` of rows.

    Rows that are not finite are left out. Past 2,000 distinct values, neighbours are pooled first,
    so the cost is that of one sort.
    """
    weights = np.ones(len(x)) if weights is None else weights
    usable = np.flatnonzero(np.isfinite(x) & np.isfinite(y) & (weights > 0))
    if not len(usable):
        return np.empty(0), np.empty(0)
    order = usable[np.argsort(x[usable])]
    x, y, weights = x[order], y[order], weights[order]
    starts = _spread_over(x, _MOST_POOLS)
    counts, totals = np.diff(starts, append=len(x)), np.add.reduceat(weights, starts)
    # Measured from the first of each pool, so that tied values keep every digit.
    beyond = x - np.repeat(x[starts], counts)
    x = x[starts] + np.add.reduceat(weights * beyond, starts) / totals
    y = np.add.reduceat(weights * y, starts) / totals
    places = x[_spread_over(x, _MOST_PLACES)]
    neighbours = min(max(int(span * len(order) + 1e-7), 2), len(order))
    return places, np.array([_height(x - at, y, totals, counts, neighbours) for at in places])


def _spread_over(x: Floats, most: int) -> Integers:
    """Where each distinct value starts in sorted x; of too many, a choice that has both ends.

    Half are even in rank and half in value, which serves both the crowded part and a long tail.
    """
    starts = np.append(0, np.flatnonzero(np.diff(x)) + 1)
    if len(starts) <= most:
        return starts
    by_rank = x[np.linspace(0, len(x) - 1, most // 2).astype(int)]
    by_value = np.linspace(x[0], x[-1], most // 2)
    return np.unique(np.searchsorted(x, np.append(by_rank, by_value)))


def _height(x: Floats, y: Floats, weights: Floats, counts: Integers, neighbours: int) -> float:
    """The local line at x = 0."""
    distances = np.abs(x)
    nearest = np.argsort(distances, kind="stable")
    reach = distances[nearest[np.searchsorted(counts[nearest].cumsum(), neighbours)]]
    if reach == 0:
        return float(y[nearest[0]])
    x = np.clip(x / reach, -1, 1)
    shares = weights * (1 - np.abs(x) ** 3) ** 3
    shares /= shares.sum()
    centre, level = shares @ x, shares @ y
    spread = shares @ (x - centre) ** 2
    slope = (shares * (x - centre)) @ (y - level) / spread if spread > 1e-12 else 0.0
    return float(level - slope * centre)
