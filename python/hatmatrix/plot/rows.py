"""Plots with a point for each row of a fit. The `label` most extreme points are named."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hatmatrix.arrays import Floats
from hatmatrix.diagnostics import deletion, partial
from hatmatrix.diagnostics.normality import normal_scores
from hatmatrix.errors import DataError
from hatmatrix.models.fit import Fit, check_fit
from hatmatrix.models.linear import LinearFit
from hatmatrix.plot.canvas import GUIDE, axes, name_ticks, points, visible


def _positions(ax: Axes, values: "pd.Series[Any]") -> Floats:
    """Numbers as they are, and levels at 0, 1, ..."""
    if values.dtype != "category":
        return values.to_numpy(float)
    name_ticks(ax.xaxis, values.cat.categories)
    ax.set_xlim(-0.5, len(values.cat.categories) - 0.5)
    return np.where(values.cat.codes < 0, np.nan, values.cat.codes)


def residuals(
    fit: Fit, /, *, against: Hashable = "fitted", label: int = 3, ax: Axes | None = None
) -> Axes:
    """Residuals against "fitted", "index", or any column of the data, in the model or not.

    Those of a weighted fit are multiplied by the roots of their weights.
    """
    check_fit(fit, Fit, "plot.residuals")
    if not isinstance(against, Hashable):
        raise DataError("against= must be 'fitted', 'index' or the name of a column of the data")
    errors, name = fit.residuals.to_numpy(), "residual"
    if not isinstance(fit, LinearFit):
        name = "deviance residual"
    elif fit.design.weighted:
        errors, name = errors * np.sqrt(fit.design.weights()), "weighted residual"
    ax = axes(ax, against, name)
    if against in ("fitted", "index"):
        x = fit.fitted.to_numpy() if against == "fitted" else np.arange(float(len(errors)))
    else:
        x = _positions(ax, fit.design.variables([str(against)]).iloc[:, 0])
    ax.axhline(0, **GUIDE)
    return points(ax, x, errors, fit.design.index, np.abs(errors), label)


def added_variable(fit: LinearFit, name: str, /, *, label: int = 3, ax: Axes | None = None) -> Axes:
    """The response against one regressor, both less what the others explain."""
    table, weights = partial.added_variable(fit, name), fit.design.weights()
    x, y = table["x"].to_numpy(), table["y"].to_numpy()
    slope = (weights * x) @ y / ((weights * x) @ x or np.nan)
    ax = axes(ax, f"{name} | others", f"{fit.design.schema.responses[0]} | others")
    points(ax, x, y, table.index, np.abs(weights * x * (y - slope * x)), label)
    ends = np.array([x.min(), x.max()])
    ax.plot(ends, slope * ends, **GUIDE)
    return ax


def partial_residuals(
    fit: LinearFit, term: str, /, *, label: int = 3, ax: Axes | None = None
) -> Axes:
    """A variable's effect plus the residuals, against the variable. Curvature shows here."""
    table = partial.partial_residuals(fit, term)
    ax = axes(ax, term, "partial residual")
    x, component = _positions(ax, table["x"]), table["component"].to_numpy()
    points(ax, x, table["y"], table.index, np.abs(fit.residual_values), label)
    shown = visible(x, component)
    shown = shown[np.argsort(x[shown])]
    style: dict[str, Any] = (
        {"marker": "_", "markersize": 25, "linestyle": ""} if table["x"].dtype == "category" else {}
    )
    ax.plot(x[shown], component[shown], **GUIDE, **style)
    return ax


def _quantiles(table: pd.DataFrame, label: int, ax: Axes | None) -> Axes:
    values = table["studentized"].dropna()
    order = np.argsort(values.to_numpy())
    ax, y = axes(ax, "normal quantile", "studentized residual"), values.to_numpy()[order]
    ax.axline((0, 0), slope=1, **GUIDE)
    return points(ax, normal_scores(len(y)), y, values.index[order], np.abs(y), label)


def normal_quantiles(fit: Fit, /, *, label: int = 3, ax: Axes | None = None) -> Axes:
    """Studentized residuals against the quantiles that normal errors would give."""
    return _quantiles(deletion.influence(fit), label, ax)


def deleted_residuals(fit: LinearFit, /, *, label: int = 3, ax: Axes | None = None) -> Axes:
    """Ordinary against deleted residuals. A row far from the diagonal pulls the fit to itself."""
    deleted = deletion.influence(check_fit(fit, LinearFit, "plot.deleted_residuals"))["deleted"]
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


def influence(fit: Fit, /, *, label: int = 3, ax: Axes | None = None) -> Axes:
    """Studentized residuals against leverage, with Cook's distances of 0.5 (dashed) and 1."""
    return _influence(deletion.influence(fit), fit.rank, label, ax)


def overview(fit: Fit, /, *, label: int = 3, ax: Any = None) -> Any:
    """Residuals, normal quantiles, spread and influence, on four axes."""
    table = deletion.influence(fit)
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(2, 2, figsize=(9, 7), layout="constrained")
    first, second, third, fourth = np.ravel(ax)
    residuals(fit, label=label, ax=first)
    _quantiles(table, label, second)
    spread = np.sqrt(table["studentized"].abs())
    points(
        axes(third, "fitted", "root of |studentized residual|"),
        fit.fitted,
        spread,
        table.index,
        spread,
        label,
    )
    _influence(table, fit.rank, label, fourth)
    return ax
