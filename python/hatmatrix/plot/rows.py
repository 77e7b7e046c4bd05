"""Plots with a point for each row of a fit.

The `label` most extreme points are named. `span` is the share of the rows that the smoother fits a
line to at each place, and None draws no smoother.
"""

from collections.abc import Hashable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator
from scipy.special import ndtri

from hatmatrix.arrays import Floats
from hatmatrix.diagnostics import binned, deletion, partial
from hatmatrix.diagnostics.rows import even_residuals, working_residuals
from hatmatrix.diagnostics.smoother import SPAN
from hatmatrix.errors import DataError, listing
from hatmatrix.models.fit import Fit, analysis_of
from hatmatrix.models.likelihood import LikelihoodFit
from hatmatrix.models.linear import LinearFit
from hatmatrix.models.wald import WaldFit
from hatmatrix.plot.canvas import GUIDE, HIGHLIGHT, axes, points, trend, visible
from hatmatrix.plot.text import PointName, name_ticks, short

# If the other leverages are all below this, an axis that reached 1 would squash them.
_NEAR_FULL_LEVERAGE = 0.25


def _positions(ax: Axes, values: "pd.Series[Any]") -> Floats:
    """Numbers as they are, and levels at 0, 1, ..."""
    if values.dtype != "category":
        return values.to_numpy(float)
    name_ticks(ax.xaxis, values.cat.categories)
    ax.set_xlim(-0.5, len(values.cat.categories) - 0.5)
    return np.where(values.cat.codes < 0, np.nan, values.cat.codes)


def _against(fit: Fit, against: Hashable, ax: Axes) -> tuple[Floats, bool]:
    """Each row's place along the axis, and whether the places stand for levels."""
    if not isinstance(against, Hashable):
        raise DataError("against= must be 'fitted', 'index' or the name of a column of the data")
    if against in ("fitted", "index"):
        return fit.fitted.to_numpy() if against == "fitted" else np.arange(float(fit.n)), False
    values = fit.design.data.variables([str(against)]).iloc[:, 0]
    return _positions(ax, values), values.dtype == "category"


@analysis_of(Fit)
def residuals(
    fit: Fit,
    /,
    *,
    against: Hashable = "fitted",
    span: float | None = SPAN,
    label: int = 3,
    ax: Axes | None = None,
) -> Axes:
    """Residuals against "fitted", "index", or any column of the data, in the model or not.

    Those of a weighted fit are multiplied by the square roots of their weights. For logit, probit
    and counts the smoother uses Pearson residuals, since deviance residuals do not have mean 0 even
    in a correct model.
    """
    errors, name = even_residuals(fit)
    ax = axes(ax, against, name)
    x, of_levels = _against(fit, against, ax)
    ax.axhline(0, **GUIDE)
    if not of_levels:
        trend(ax, x, fit.pearson_residuals if isinstance(fit, LikelihoodFit) else errors, span)
    return points(ax, x, errors, fit.design.index, np.abs(errors), label)


@analysis_of(LikelihoodFit)
def binned_residuals(
    fit: LikelihoodFit,
    /,
    *,
    against: Hashable = "fitted",
    bins: int | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The mean of observed minus fitted in bins, and the band that holds `level` of such means.

    `against` is as in `residuals`. By default there are as many `bins` as the square root of the
    number of rows, up to 50. Each level of a factor is a bin.
    """
    ax = axes(ax, against, "mean of observed - fitted")
    x, of_levels = _against(fit, against, ax)
    table = binned.binned_residuals(fit, x, fit.n if of_levels else bins, level)
    x, means, margin = table[["x", "residual", "margin"]].to_numpy().T
    ax.axhline(0, **GUIDE)
    if of_levels or len(x) < 3:
        ax.vlines(x, -margin, margin, colors="0.88", linewidth=12, zorder=0, gid="band")
    else:
        ax.fill_between(x, -margin, margin, color="0.9", linewidth=0, zorder=0, gid="band")
    outside = np.abs(means) > margin
    ax.plot(x[~outside], means[~outside], "o", markersize=4, gid="points")
    ax.plot(x[outside], means[outside], "D", markersize=4, color=HIGHLIGHT, gid="outside")
    return ax


@analysis_of(LinearFit)
def added_variable(fit: LinearFit, name: str, /, *, label: int = 3, ax: Axes | None = None) -> Axes:
    """The response against one regressor, each as its residual on the other regressors."""
    table, weights = partial.added_variable(fit, name), fit.design.weights()
    x, y = table["x"].to_numpy(), table["y"].to_numpy()
    slope = (weights * x) @ y / ((weights * x) @ x or np.nan)
    ax = axes(ax, f"{name} | others", f"{fit.schema.responses[0]} | others")
    points(ax, x, y, table.index, np.abs(weights * x * (y - slope * x)), label)
    ends = np.array([x.min(), x.max()])
    ax.plot(ends, slope * ends, **GUIDE)
    return ax


def _compress_far_values(ax: Axes, effect: float, furthest: float) -> None:
    """The working residual of an unlikely event can be thousands of times the effect."""
    linear = 10 ** np.ceil(np.log10(max(effect, 10)))
    if furthest > 3 * linear:
        ax.set_yscale("symlog", linthresh=linear, linscale=2)
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_locator(FixedLocator([-linear / 2, linear / 2]))
        ax.yaxis.set_minor_formatter("{x:g}")
        ax.set_ylabel(f"partial residual (log past {linear:g})")


@analysis_of(Fit)
def partial_residuals(
    fit: Fit, term: str, /, *, span: float | None = SPAN, label: int = 3, ax: Axes | None = None
) -> Axes:
    """A variable's effect plus the residuals, against the variable.

    The dashed line is the fitted effect. If the smoother departs from it, the model has the wrong
    shape.
    """
    table, weights = partial.partial_residuals(fit, term), working_residuals(fit)[1]
    ax = axes(ax, term, "partial residual")
    x, component = _positions(ax, table["x"]), table["component"].to_numpy()
    if isinstance(fit, LikelihoodFit):
        _compress_far_values(ax, np.abs(component).max(), table["y"].abs().max())
    points(ax, x, table["y"], table.index, np.abs(table["y"] - component), label)
    drawn = visible(x, component)
    drawn = drawn[np.argsort(x[drawn])]
    style: dict[str, Any] = {"color": "0.2", "zorder": 2.5, "gid": "effect"}
    if table["x"].dtype == "category":
        ax.plot(x[drawn], component[drawn], "_", markersize=25, **style)
    else:
        ax.plot(x[drawn], component[drawn], "--", linewidth=1.1, **style)
        trend(ax, x, table["y"], span, weights)
    return ax


def scaled_rows(fit: Fit) -> tuple[pd.DataFrame, str]:
    """A table by row, and the name of its column of residuals that have a variance near 1."""
    if isinstance(fit, WaldFit) and fit.has_leverages:
        return deletion.influence(fit), "studentized"
    # A biased or mixed fit has no leverages to studentize by.
    errors = even_residuals(fit)[0]
    scaled = errors / (np.sqrt(np.mean(errors**2)) or np.nan)
    return pd.DataFrame({"scaled": scaled}, fit.design.index), "scaled"


def _full_leverage(table: pd.DataFrame) -> "pd.Index[Any]":
    """The rows that are fitted exactly whatever their response, and so have no scaled residual."""
    return table.index[table["leverage"] == 1] if "leverage" in table else table.index[:0]


def _name_full_leverage(ax: Axes, table: pd.DataFrame, opening: str) -> None:
    if len(rows := _full_leverage(table)):
        names = listing([short(row) for row in rows], 2)
        ax.set_title(f"{opening}: {names}", loc="right", fontsize="small", color="0.3")


def draw_quantiles(table: pd.DataFrame, kind: str, label: int, ax: Axes | None) -> Axes:
    values = table[kind].dropna().sort_values()
    ax = axes(ax, "normal quantile", f"{kind} residual")
    ax.axline((0, 0), slope=1, **GUIDE)
    _name_full_leverage(ax, table, "No residual at leverage 1")
    # About the expected order statistics of a normal sample.
    n, offset = len(values), 3 / 8 if len(values) <= 10 else 1 / 2
    expected = ndtri((np.arange(1, n + 1) - offset) / (n + 1 - 2 * offset))
    return points(ax, expected, values, values.index, values.abs(), label)


@analysis_of(Fit)
def normal_quantiles(fit: Fit, /, *, label: int = 3, ax: Axes | None = None) -> Axes:
    """Studentized residuals against the quantiles that normal errors would give.

    Those of a biased or mixed fit are scaled by their root mean square instead.
    """
    return draw_quantiles(*scaled_rows(fit), label, ax)


def draw_spread(
    fit: Fit, table: pd.DataFrame, kind: str, span: float | None, label: int, ax: Axes | None
) -> Axes:
    spread, ax = np.sqrt(table[kind].abs()), axes(ax, "fitted", f"root of |{kind} residual|")
    _name_full_leverage(ax, table, "No residual at leverage 1")
    trend(ax, fit.fitted, spread, span, within=(0, np.inf))
    return points(ax, fit.fitted, spread, table.index, spread, label)


@analysis_of(Fit)
def scale_location(
    fit: Fit, /, *, span: float | None = SPAN, label: int = 3, ax: Axes | None = None
) -> Axes:
    """The square root of each absolute residual of `normal_quantiles`, against its fitted value.

    The smoother is level if the variance is as the model says.
    """
    return draw_spread(fit, *scaled_rows(fit), span, label, ax)


@analysis_of(LinearFit)
def deleted_residuals(fit: LinearFit, /, *, label: int = 3, ax: Axes | None = None) -> Axes:
    """Ordinary against deleted residuals. A row far from the diagonal pulls the fit to itself."""
    table = deletion.influence(fit)
    deleted = table["deleted"]
    ax, errors = axes(ax, "deleted residual", "residual"), fit.residual_values
    _name_full_leverage(ax, table, "No deleted residual at leverage 1")
    ax.axline((0, 0), slope=1, **GUIDE)
    return points(ax, deleted, errors, deleted.index, np.abs(deleted.to_numpy() - errors), label)


def _cook_contours(ax: Axes, rank: int, greatest: float) -> None:
    """Those of 0.5 and 1 that are in view; and if no row reaches them, a round one that some do."""
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    ax.set(xlim=(left, right), ylim=(bottom, top))
    levels = [0.5, 1.0]
    if 0 < greatest < 0.5:
        rounded = 10 ** np.floor(np.log10(greatest)) * np.array([0.5, 1, 2, 5])
        levels.insert(0, rounded[rounded <= greatest].max())
    leverage = np.linspace(max(left, right / 1000), min(right, 1), 400)
    for cook, sign in product(levels, (1, -1)):
        height = sign * np.sqrt(cook * rank * (1 - leverage) / leverage)
        seen = np.flatnonzero((bottom < height) & (height < top))
        if len(seen) > 20:
            ax.plot(leverage, height, linestyle="--", gid=f"cook {cook:g}", **GUIDE)
            # The contours meet at a leverage of 1, so they are named well before it.
            at = seen[len(seen) // 3 if right > 0.8 else -len(seen) // 10]
            name = PointName(f"Cook {cook:g}", leverage[at], height[at], "0.35")
            name.set_bbox({"facecolor": "white", "linewidth": 0, "pad": 0.5, "alpha": 0.8})
            ax.add_artist(name)


def draw_influence(table: pd.DataFrame, rank: int, label: int, ax: Axes | None) -> Axes:
    # Cook's distance is a function of Pearson's residual, so only then are the contours right.
    kind = "pearson" if "pearson" in table else "studentized"
    ax = axes(ax, "leverage", f"studentized {'Pearson ' * (kind == 'pearson')}residual")
    points(ax, table["leverage"], table[kind], table.index, table["cook"], label)
    ax.axhline(0, **GUIDE)
    if len(_full_leverage(table)):
        style: dict[str, Any] = {
            "color": HIGHLIGHT,
            "clip_on": False,
            "in_layout": False,
            "gid": "leverage 1",
        }
        if table["leverage"].between(_NEAR_FULL_LEVERAGE, 1, inclusive="left").any():
            ax.plot(1, 0, "X", **style)
        else:
            ax.plot(1, 0, ">", transform=ax.get_yaxis_transform(), scalex=False, **style)
        _name_full_leverage(ax, table, "Marked, at leverage 1")
    _cook_contours(ax, rank, table["cook"].max())
    return ax


@analysis_of(WaldFit)
def influence(fit: WaldFit, /, *, label: int = 3, ax: Axes | None = None) -> Axes:
    """Studentized residuals against leverage, with contours of Cook's distance.

    Rows of leverage 1 are a cross there, or an arrow at the edge if the others are far below.
    """
    return draw_influence(deletion.influence(fit), fit.rank, label, ax)
