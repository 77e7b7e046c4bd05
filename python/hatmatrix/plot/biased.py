"""Plots of ridge, principal components and partial least squares."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hatmatrix.errors import DataError, listing
from hatmatrix.models.biased.components import ComponentFit, ComponentModel
from hatmatrix.models.biased.model import BiasedModel
from hatmatrix.models.biased.ridge import RidgeFit, RidgeModel
from hatmatrix.plot.canvas import GUIDE, axes, check_result, literal, name_ticks, points

_MOST_NAMED = 12
_MOST_AS_POINTS = 40


def _lines(ax: Axes, x: Any, table: pd.DataFrame, **style: Any) -> Axes:
    lines = ax.plot(x, table.to_numpy(), **style)
    if 1 < len(lines) <= _MOST_NAMED:
        ax.legend(lines, [literal(name) for name in table.columns], fontsize="small", frameon=False)
    return ax


def _by_penalty(fit: RidgeFit, table: pd.DataFrame, name: str, ax: Axes | None) -> Axes:
    table, ax = table[table.index > 0], axes(ax, "penalty", name)
    ax.set_xscale("log")
    _lines(ax, table.index, table)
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


def _chosen(table: pd.DataFrame, components: Iterable[int] | None, most: int) -> pd.DataFrame:
    wanted = list(table.columns[:most] if components is None else components)
    if not wanted or set(wanted) - set(table.columns):
        raise DataError(f"components= must be among those used: {listing(table.columns) or 'none'}")
    return table[wanted].add_prefix("component ")


def scores(
    fit: ComponentFit,
    /,
    *,
    components: tuple[int, int] | None = None,
    label: int = 3,
    ax: Axes | None = None,
) -> Axes:
    """The rows on two components, by default the first two."""
    check_result(fit, ComponentModel, "hm.pls or hm.pcr")
    table = _chosen(fit.x_scores, components, 2)
    if table.shape[1] != 2:
        raise DataError("a plot of scores needs two components")
    ax = axes(ax, *table.columns)
    ax.axhline(0, **GUIDE)
    ax.axvline(0, **GUIDE)
    distance = ((table / table.std()) ** 2).sum(axis=1)
    return points(ax, table.iloc[:, 0], table.iloc[:, 1], table.index, distance, label)


def _by_column(table: pd.DataFrame, name: str, ax: Axes | None) -> Axes:
    """Few columns are named points. Many, as of a spectrum, make a curve."""
    few = len(table) <= _MOST_AS_POINTS
    ax = axes(ax, "" if few else "column", name)
    ax.axhline(0, **GUIDE)
    if few:
        name_ticks(ax.xaxis, table.index, rotation=90)
    style = {"marker": "o", "linestyle": ""} if few else {}
    return _lines(ax, np.arange(len(table)), table, **style)


def loadings(
    fit: ComponentModel, /, *, components: Iterable[int] | None = None, ax: Axes | None = None
) -> Axes:
    """The loadings of the regressors, by default on the first three components."""
    check_result(fit, ComponentModel, "hm.pls or hm.pcr")
    return _by_column(_chosen(fit.x_loadings, components, 3), "loading", ax)


def coefficients(fit: BiasedModel, /, *, ax: Axes | None = None) -> Axes:
    """The slopes, in the units of the data."""
    check_result(fit, BiasedModel, "hm.pls, hm.pcr, hm.ridge or hm.latent_root")
    return _by_column(pd.DataFrame(fit.coef).iloc[int(fit.schema.intercept) :], "coefficient", ax)


def validation(fit: ComponentModel, /, *, ax: Axes | None = None) -> Axes:
    """The cross-validated error, with its standard error, by number of components."""
    check_result(fit, ComponentModel, "hm.pls or hm.pcr")
    table, ax = fit.cv, axes(ax, "components", "held-out mean squared error")
    ax.errorbar(table.index, table["mse"], table["se"], marker="o", markersize=3.5, elinewidth=0.8)
    ax.axvline(fit.components, linestyle="--", **GUIDE)
    if table["mse"].max() > 10 * table["mse"].min() > 0:
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax
