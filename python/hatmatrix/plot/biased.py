"""Plots of ridge, principal components and partial least squares."""

from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

from hatmatrix.arrays import Floats
from hatmatrix.design import PerRow
from hatmatrix.diagnostics.scores import hotelling_ellipse
from hatmatrix.errors import DataError, check_fraction, listing
from hatmatrix.models.biased.components import ComponentFit, ComponentModel
from hatmatrix.models.biased.ridge import RidgeFit, RidgeModel
from hatmatrix.plot.canvas import (
    GUIDE,
    HIGHLIGHT,
    LEGEND,
    axes,
    check_result,
    dots,
    name_extremes,
    visible,
)
from hatmatrix.plot.text import literal, short

_MOST_NAMED = 12


def name_lines(ax: Axes, lines: Sequence[Any], names: Iterable[object]) -> Axes:
    """Adds a legend, if there are several lines and few enough to tell apart."""
    if 1 < len(lines) <= _MOST_NAMED:
        ax.legend(lines, [short(name) for name in names], fontsize="small", framealpha=0.85)
    return ax


def _by_penalty(fit: RidgeFit, table: pd.DataFrame, name: str, ax: Axes | None) -> Axes:
    table, ax = table[table.index > 0], axes(ax, "penalty", name)
    ax.set_xscale("log")
    name_lines(ax, ax.plot(table.index, table.to_numpy()), table.columns)
    if np.ndim(fit.penalty) == 0 and fit.penalty > 0:
        ax.axvline(fit.penalty, linestyle="--", **GUIDE)
    return ax


def ridge_trace(fit: RidgeFit, /, *, ax: Axes | None = None) -> Axes:
    """The slopes on the penalised scale against the penalty, with the chosen one marked."""
    check_result(fit, RidgeModel, "hm.ridge")
    fit.schema.check_one_response("the ridge trace")
    ax = _by_penalty(fit, fit.trace(standardised=True), "standardised slope", ax)
    ax.axhline(0, **GUIDE)
    return ax


def ridge_criteria(fit: RidgeFit, /, *, ax: Axes | None = None) -> Axes:
    """The leave-one-out and GCV errors against the penalty."""
    check_result(fit, RidgeModel, "hm.ridge")
    ax = _by_penalty(fit, fit.path()[["loo", "gcv"]], "mean squared error", ax)
    ax.set_yscale("log")
    return ax


def chosen_components(
    model: ComponentModel, table: pd.DataFrame, components: Iterable[int] | None, most: int
) -> pd.DataFrame:
    """Those columns of a table by component, named with their shares of the variance of X."""
    wanted = list(table.columns[:most] if components is None else components)
    if not wanted or set(wanted) - set(table.columns):
        raise DataError(f"components= must be among those used: {listing(table.columns) or 'none'}")
    shares = model.explained["x"].to_dict()
    names = [f"component {number} ({100 * shares[number]:.3g}% of X)" for number in wanted]
    return table[wanted].set_axis(names, axis=1)


def _coloured(ax: Axes, x: Floats, y: Floats, values: "pd.Series[Any]") -> None:
    """A colour and a marker for each group, or a scale of colours for a number of many values."""
    title, count = literal(values.name or ""), values.nunique()
    if count <= _MOST_NAMED:
        groups = pd.Categorical(values).remove_unused_categories()
        lines, names = [], []
        for code, marker in zip(np.unique(groups.codes), cycle("os^Dv<>"), strict=False):
            rows = groups.codes == code
            lines.append(dots(ax, x[rows], y[rows], len(x), marker))
            names.append(short(groups.categories[code]) if code >= 0 else "(missing)")
        ax.legend(lines, names, title=title, loc="upper left", bbox_to_anchor=(1, 1), **LEGEND)
    elif pd.api.types.is_numeric_dtype(values):
        drawn, colours = visible(x, y), colormaps["viridis"].with_extremes(bad="0.7")
        shades = values.to_numpy(float, na_value=np.nan)[drawn]
        marks = ax.scatter(x[drawn], y[drawn], 16, shades, cmap=colours, plotnonfinite=True)
        ax.figure.colorbar(marks, ax=ax, label=title)
    else:
        raise DataError(f"by= has {count:,} groups, but colours can tell only {_MOST_NAMED} apart")


def scores(
    fit: ComponentFit,
    /,
    *,
    components: tuple[int, int] | None = None,
    by: PerRow | None = None,
    level: float = 0.95,
    label: int = 3,
    ax: Axes | None = None,
) -> Axes:
    """The rows on two components, by default the first two, in Hotelling's ellipse at `level`.

    `by` colours them: a column of the data, or a value for each row.
    """
    check_result(fit, ComponentModel, "hm.pls or hm.pcr")
    table = chosen_components(fit, fit.x_scores, components, 2)
    if table.shape[1] != 2:
        raise DataError("a plot of scores needs two components")
    outline, t2 = hotelling_ellipse(table.to_numpy(), check_fraction("level", level))
    ax, (x, y) = axes(ax, *table.columns), table.to_numpy().T
    ax.axhline(0, **GUIDE)
    ax.axvline(0, **GUIDE)
    ax.plot(*outline.T, linestyle="--", gid="ellipse", **GUIDE)
    if by is None:
        dots(ax, x, y, len(x))
    elif np.isscalar(by):
        _coloured(ax, x, y, fit.design.data.variables([by]).iloc[:, 0])
    else:
        values = fit.design.data.on_rows_used("by", by)
        _coloured(ax, x, y, pd.Series(values, name=getattr(by, "name", None)))
    return name_extremes(ax, x, y, table.index, t2, label)


def outliers(
    model: ComponentModel,
    new: object = None,
    /,
    *,
    level: float = 0.95,
    label: int = 3,
    ax: Axes | None = None,
) -> Axes:
    """Q against T2 for the rows used or new ones, with both limits.

    Each `outlier` is ringed, and each `y_outlier` crossed.
    """
    check_result(model, ComponentModel, "hm.pls or hm.pcr")
    table = model.outliers(new, level=level)
    if table.empty:
        raise DataError("there are no rows to draw")
    t2, q, t2_limit, q_limit = table[["t2", "q", "t2_limit", "q_limit"]].to_numpy(float).T
    ax = axes(ax, "T² (distance within the components)", "Q (distance off the components)")
    limit = ax.axvline(t2_limit[0], linestyle="--", gid="t2 limit", **GUIDE)
    ax.axhline(q_limit[0], linestyle="--", gid="q limit", **GUIDE)
    dots(ax, t2, q, len(q))
    flagged = table["outlier"].to_numpy(bool)
    rings = dots(ax, t2[flagged], q[flagged], len(q))
    rings.set(mfc="none", mec=HIGHLIGHT, mew=0.8, ms=2 * rings.get_markersize(), gid="outliers")
    keys = {f"{100 * level:g}% limits": limit, f"outliers ({flagged.sum():,} of {len(q):,})": rings}
    if "y_outlier" in table and (wrong := table["y_outlier"].to_numpy(bool)).any():
        crosses = ax.plot(t2[wrong], q[wrong], "x", color="0.1", ms=5, gid="y outliers")
        keys[f"response far off ({wrong.sum():,})"] = crosses[0]
    ax.legend(keys.values(), keys, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, **LEGEND)
    ax.update_datalim([(0, 0)])
    ax.autoscale_view()
    # With every component in use, Q and its limit are 0.
    excess = np.fmax(t2 / (t2_limit[0] or np.inf), q / (q_limit[0] or np.inf))
    if "y_limit" in table:
        excess = np.fmax(excess, (table["y_distance"].abs() / table["y_limit"]).to_numpy(float))
    return name_extremes(ax, t2, q, table.index, excess, label)
