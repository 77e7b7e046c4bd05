"""What all plots share: the axes to draw on, points in any number, and their trend."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from hatmatrix.arrays import Floats, Integers
from hatmatrix.diagnostics.smoother import smooth
from hatmatrix.errors import DataError, check_count, check_number
from hatmatrix.plot.text import PointName, literal, space_numbers

# Guides (zero lines, diagonals, limits) stay behind the data and out of the colour cycle.
GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 0.9, "zorder": 1}
LEGEND: dict[str, Any] = {"fontsize": "small", "frameon": False}
HIGHLIGHT = "C3"
TREND = "C1"
_MANY = 5000
_PIXELS = 500
# The size of a marker in a plot of up to so many.
_SIZES = ((30, 6), (1000, 4), (_MANY, 2.5), (np.inf, 1.5))


def check_result(result: object, kind: type, maker: str) -> None:
    if not isinstance(result, kind):
        raise DataError(f"this plot takes what {maker} returns, not a {type(result).__name__}")


def axes(ax: Axes | None, xlabel: object, ylabel: object, *, rows: int = 0) -> Axes:
    """The given axes or new ones, labelled. New ones are tall enough to name so many `rows`."""
    if ax is None:
        import matplotlib.pyplot as plt

        width, height = plt.rcParams["figure.figsize"]
        size = width, max(height, min(0.2 * rows, 12))
        _, ax = plt.subplots(figsize=size, layout="constrained")
    ax.set_xlabel(literal(xlabel))
    ax.set_ylabel(literal(ylabel))
    space_numbers(ax)
    return ax


def panels(count: int) -> Any:
    """A new figure's array of axes, with at least `count`."""
    import matplotlib.pyplot as plt

    across = 2 if count == 4 else min(count, 3)
    down = -(-count // across)
    size = (4.5 if across < 3 else 4) * across, 3.5 * down
    return plt.subplots(down, across, figsize=size, layout="constrained")[1]


def visible(x: Floats, y: Floats) -> Integers:
    """The finite points; of many, one for each pixel, which draws the same picture."""
    finite = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(finite) <= _MANY:
        return finite
    across, up = (
        ((v - v.min()) / (np.ptp(v) or 1) * (_PIXELS - 1)).astype(np.intp)
        for v in (x[finite], y[finite])
    )
    pixels = np.full(_PIXELS**2, -1)
    pixels[across * _PIXELS + up] = finite
    return pixels[pixels >= 0]


def dots(ax: Axes, x: Floats, y: Floats, among: int, marker: str = "o") -> Any:
    """Draws points, at a size that suits a plot of `among` in all, and returns their line."""
    drawn, many = visible(x, ax.yaxis.get_transform().transform(y)), among > _MANY
    crowd = among * len(drawn) / max(len(x), 1)
    size = next(size for most, size in _SIZES if crowd <= most)
    style: dict[str, Any] = {"markersize": size, "alpha": 0.75, "markeredgewidth": 0}
    return ax.plot(x[drawn], y[drawn], marker, rasterized=many, gid="points", **style)[0]


def name_extremes(
    ax: Axes, x: Floats, y: Floats, names: Any, extremity: ArrayLike, label: int
) -> Axes:
    """Names the `label` points with the greatest extremity."""
    scores = np.asarray(extremity, float)
    scores = np.where(np.isfinite(x + y) & ~np.isnan(scores), scores, -np.inf)
    count = min(check_count("label", label, 0), int(np.count_nonzero(scores > -np.inf)))
    for row in np.argpartition(-scores, count - 1)[:count]:
        ax.add_artist(PointName(names[row], x[row], y[row], HIGHLIGHT)).set_clip_on(False)
    return ax


def points(
    ax: Axes, x: ArrayLike, y: ArrayLike, names: Any, extremity: ArrayLike, label: int
) -> Axes:
    """Draws points, and names the `label` of them with the greatest extremity."""
    x, y = np.asarray(x, float), np.asarray(y, float)
    dots(ax, x, y, len(x))
    return name_extremes(ax, x, y, names, extremity, label)


def trend(
    ax: Axes,
    x: ArrayLike,
    y: ArrayLike,
    span: float | None,
    weights: Floats | None = None,
    *,
    within: tuple[float, float] = (-np.inf, np.inf),
    colour: Any = TREND,
) -> None:
    """Draws the smoother, unless `span` is None. It stays `within` what y can be."""
    if span is None:
        return
    if not 0 < check_number("span", span) <= 1:
        raise DataError(f"span={span!r} must be above 0 and at most 1, or None for no smoother")
    places, heights = smooth(np.asarray(x, float), np.asarray(y, float), weights, span)
    ax.plot(places, heights.clip(*within), color=colour, linewidth=1.6, zorder=3, gid="smoother")
