"""What all plots share: the axes to draw on, text that stays text, and points in any number."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from hatmatrix.arrays import Floats, Integers
from hatmatrix.errors import DataError, check_count
from hatmatrix.printing import printable

# Guides (zero lines, diagonals, limits) stay behind the data and out of the colour cycle.
GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 0.9, "zorder": 1}
HIGHLIGHT = "C3"
_MANY = 5000
_PIXELS = 500
_MOST_TICKS = 60


def literal(text: object) -> str:
    """A user's name or level, safe from matplotlib's mathtext and its rule for legend labels."""
    joined = ", ".join(map(str, text)) if isinstance(text, tuple) else str(text)
    escaped = printable(joined, keep="\n").replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def check_result(result: object, kind: type, maker: str) -> None:
    if not isinstance(result, kind):
        raise DataError(f"this plot takes what {maker} returns, not a {type(result).__name__}")


def axes(ax: Axes | None, xlabel: object, ylabel: object) -> Axes:
    """The given axes or new ones, labelled."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(layout="constrained")
    ax.set_xlabel(literal(xlabel))
    ax.set_ylabel(literal(ylabel))
    return ax


def name_ticks(axis: Any, names: Iterable[object], **style: Any) -> None:
    """Names at 0, 1, ..., thinned if there are too many to read."""
    labels = list(names)
    step = 1 + len(labels) // _MOST_TICKS
    size = {"fontsize": "x-small"} if len(labels) > 25 else {}
    axis.set_ticks(range(0, len(labels), step), map(literal, labels[::step]), **size, **style)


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


def points(
    ax: Axes, x: ArrayLike, y: ArrayLike, names: Any, extremity: ArrayLike, label: int
) -> Axes:
    """Draws points, and names the `label` of them with the greatest extremity."""
    x, y, scores = (np.asarray(values, float) for values in (x, y, extremity))
    drawn, many = visible(x, y), len(x) > _MANY
    style = {"markersize": 1.5 if many else 4, "alpha": 0.75, "markeredgewidth": 0}
    ax.plot(x[drawn], y[drawn], "o", rasterized=many, **style)  # type: ignore[arg-type]
    scores = np.where(np.isfinite(x + y) & ~np.isnan(scores), scores, -np.inf)
    count = min(check_count("label", label, 0), int(np.count_nonzero(scores > -np.inf)))
    middle = np.mean(ax.get_xlim())
    for row in np.argpartition(-scores, count - 1)[:count]:
        side = -1 if x[row] > middle else 1
        ax.annotate(
            literal(names[row]),
            (x[row], y[row]),
            (4 * side, 0),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            va="center",
            fontsize="small",
            color=HIGHLIGHT,
        )
    return ax
