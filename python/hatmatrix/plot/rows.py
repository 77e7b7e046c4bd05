"""Plots with a point for each row of a fit. The `label` most extreme points are named."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtri

from hatmatrix.arrays import Floats
from hatmatrix.diagnostics import deletion, partial
from hatmatrix.diagnostics.rows import even_residuals
from hatmatrix.errors import DataError
from hatmatrix.models.fit import Fit, analysis_of
from hatmatrix.models.linear import LinearFit
from hatmatrix.models.wald import WaldFit
from hatmatrix.plot.canvas import GUIDE, axes, name_ticks, points, visible


def _positions(ax: Axes, values: "pd.Series[Any]") -> Floats:
    """Numbers as they are, and levels at 0, 1, ..."""
    if values.dtype != "category":
        return values.to_numpy(float)
    name_ticks(ax.xaxis, values.cat.categories)
    ax.set_xlim(-0.5, len(values.cat.categories) - 0.5)
    return np.where(values.cat.codes < 0, np.nan, values.cat.codes)


@analysis_of(Fit)
def residuals(
    fit: Fit, /, *, against: Hashable = "fitted", label: int = 3, ax: Axes | None = None
) -> Axes:
    """Residuals against "fitted", "index", or any column of the data, in the model or not.

    Those of a weighted fit are multiplied by the roots of their weights.
    """
    if not isinstance(against, Hashable):
        raise DataError("against= must be 'fitted', 'index' or the name of a column of the data")
    errors, name = even_residuals(fit)
    ax = axes(ax, against, name)
    if against in ("fitted", "index"):
        x = fit.fitted.to_numpy() if against == "fitted" else np.arange(float(len(errors)))
    else:
        x = _positions(ax, fit.design.data.variables([str(against)]).iloc[:, 0])
    ax.axhline(0, **GUIDE)
    return points(ax, x, errors, fit.design.index, np.abs(errors), label)


@analysis_of(LinearFit)
def added_variable(fit: LinearFit, name: str, /, *, label: int = 3, ax: Axes | None = None) -> Axes:
    """The response against one regressor, both less what the others explain."""
    table, weights = partial.added_variable(fit, name), fit.design.weights()
    x, y = table["x"].to_numpy(), table["y"].to_numpy()
    slope = (weights * x) @ y / ((weights * x) @ x or np.nan)
    ax = axes(ax, f"{name} | others", f"{fit.schema.responses[0]} | others")
    points(ax, x, y, table.index, np.abs(weights * x * (y - slope * x)), label)
    ends = np.array([x.min(), x.max()])
    ax.plot(ends, slope * ends, **GUIDE)
    return ax


@analysis_of(Fit)
def partial_residuals(fit: Fit, term: str, /, *, label: int = 3, ax: Axes | None = None) -> Axes:
    """A variable's effect plus the residuals, against the variable. Curvature shows here."""
    table = partial.partial_residuals(fit, term)
    ax = axes(ax, term, "partial residual")
    x, component = _positions(ax, table["x"]), table["component"].to_numpy()
    points(ax, x, table["y"], table.index, np.abs(table["y"] - component), label)
    drawn = visible(x, component)
    drawn = drawn[np.argsort(x[drawn])]
    if table["x"].dtype == "category":
        ax.plot(x[drawn], component[drawn], "_", markersize=25, **GUIDE)
    else:
        ax.plot(x[drawn], component[drawn], **GUIDE)
    return ax


def _scaled(fit: Fit) -> tuple[pd.DataFrame, str]:
    """A table by row, and the name of its column of residuals that have a variance near 1."""
    if isinstance(fit, WaldFit) and fit.has_leverages:
        return deletion.influence(fit), "studentized"
    # A biased or mixed fit has no leverages to studentize by.
    errors = even_residuals(fit)[0]
    scaled = errors / (np.sqrt(np.mean(errors**2)) or np.nan)
    return pd.DataFrame({"scaled": scaled}, fit.design.index), "scaled"


def _quantiles(table: pd.DataFrame, kind: str, label: int, ax: Axes | None) -> Axes:
    values = table[kind].dropna().sort_values()
    ax = axes(ax, "normal quantile", f"{kind} residual")
    ax.axline((0, 0), slope=1, **GUIDE)
    # About the expected order statistics of a normal sample.
    n, offset = len(values), 3 / 8 if len(values) <= 10 else 1 / 2
    expected = ndtri((np.arange(1, n + 1) - offset) / (n + 1 - 2 * offset))
    return points(ax, expected, values, values.index, values.abs(), label)


@analysis_of(Fit)
def normal_quantiles(fit: Fit, /, *, label: int = 3, ax: Axes | None = None) -> Axes:
    """Studentized residuals against the quantiles that normal errors would give.

    Those of a biased or mixed fit are scaled by their root mean square instead.
    """
    return _quantiles(*_scaled(fit), label, ax)


@analysis_of(LinearFit)
def deleted_residuals(fit: LinearFit, /, *, label: int = 3, ax: Axes | None = None) -> Axes:
    """Ordinary against deleted residuals. A row far from the diagonal pulls the fit to itself."""
    deleted = deletion.influence(fit)["deleted"]
    ax, errors = axes(ax, "deleted residual", "residual"), fit.residual_values
    ax.axline((0, 0), slope=1, **GUIDE)
    return points(ax, deleted, errors, deleted.index, np.abs(deleted.to_numpy() - errors), label)


def _influence(table: pd.DataFrame, rank: int, label: int, ax: Axes | None) -> Axes:
    ax = axes(ax, "leverage", "studentized residual")
    points(ax, table["leverage"], table["studentized"], table.index, table["cook"], label)
    ax.axhline(0, **GUIDE)
    limits = ax.get_xlim(), ax.get_ylim()
    leverage = np.linspace(1e-3, 1, 200) * min(limits[0][1], 1)
    for cook in (0.5, 1):
        height = np.sqrt(cook * rank * (1 - leverage) / leverage)
        ax.plot(leverage, height, leverage, -height, linestyle="--" if cook < 1 else "-", **GUIDE)
    ax.set(xlim=limits[0], ylim=limits[1])
    return ax


@analysis_of(WaldFit)
def influence(fit: WaldFit, /, *, label: int = 3, ax: Axes | None = None) -> Axes:
    """Studentized residuals against leverage, with Cook's distances of 0.5 (dashed) and 1."""
    return _influence(deletion.influence(fit), fit.rank, label, ax)


@analysis_of(Fit)
def overview(fit: Fit, /, *, label: int = 3, ax: Any = None) -> Any:
    """Residuals, normal quantiles, spread and influence, on four axes.

    A biased or mixed fit has no leverages, so it gets the first three, and any fourth are hidden.
    """
    table, kind = _scaled(fit)
    if ax is None:
        import matplotlib.pyplot as plt

        shape, size = ((2, 2), (9, 7)) if fit.has_leverages else ((1, 3), (12, 3.8))
        _, ax = plt.subplots(*shape, figsize=size, layout="constrained")
    first, second, third, *rest = np.ravel(ax)
    residuals(fit, label=label, ax=first)
    _quantiles(table, kind, label, second)
    spread = np.sqrt(table[kind].abs())
    axes(third, "fitted", f"root of |{kind} residual|")
    points(third, fit.fitted, spread, table.index, spread, label)
    if isinstance(fit, WaldFit) and fit.has_leverages:
        _influence(table, fit.rank, label, rest[0])
    elif rest:
        rest[0].set_visible(False)
    return ax
