"""Plots with a value for each column of a model: by name, or for a spectrum by wavelength."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, check_fraction
from hatmatrix.models.biased.components import ComponentModel
from hatmatrix.models.biased.pls_model import PlsModel
from hatmatrix.models.biased.wavelengths import wavelengths
from hatmatrix.models.linear.multivariate import MultivariateModel
from hatmatrix.models.model import Model
from hatmatrix.models.wald import WaldModel
from hatmatrix.plot.biased import chosen_components, name_lines
from hatmatrix.plot.canvas import GUIDE, axes, check_result, name_extremes
from hatmatrix.plot.text import name_ticks
from hatmatrix.selection.found import BestSubsets

_MOST_NAMED, _MOST_NAMED_IF_TALL = 40, 60
_FEWEST_IN_A_SPECTRUM = 10
# A step of so many times the usual one is a region that was cut out, and no line crosses it.
_GAP = 5

# The lower and the upper end of each value's interval, with a column for each series.
Ends = tuple[Floats, Floats]


def _as_spectrum(ax: Axes, x: Floats, values: Floats, ends: Ends | None) -> list[Any]:
    order = np.argsort(x)
    steps = np.diff(x[order])
    gaps = np.flatnonzero(steps > _GAP * np.median(steps)) + 1

    def broken(column: Floats) -> Floats:
        return np.insert(column[order], gaps, np.nan, axis=0)

    # A wavelength that stands alone between gaps would otherwise leave no mark.
    lines = ax.plot(broken(x), broken(values), ".-" if len(gaps) else "-", linewidth=1.1, ms=3)
    if ends is not None:
        for line, lower, upper in zip(lines, broken(ends[0]).T, broken(ends[1]).T, strict=True):
            ax.fill_between(broken(x), lower, upper, color=line.get_color(), alpha=0.2, linewidth=0)
    return list(lines)


def _as_points(ax: Axes, values: Floats, ends: Ends | None, *, named: bool) -> list[Any]:
    """Named columns run down the page, and others across it."""
    lines, (count, series) = [], values.shape
    for place, column in enumerate(values.T):
        at = np.arange(count) + 0.45 * ((place + 0.5) / series - 0.5)
        xy = (column, at) if named else (at, column)
        lines += ax.plot(*xy, "o", markersize=4.5 if named else 2.5)
        if ends is not None:
            bars = ax.hlines if named else ax.vlines
            colour, width = lines[-1].get_color(), 1.2 if named else 0.5
            bars(at, ends[0][:, place], ends[1][:, place], colors=colour, linewidth=width)
    return lines


def _by_column(
    table: pd.DataFrame, name: str, ax: Axes | None, *, guide: float = 0, ends: Ends | None = None
) -> Axes:
    """A spectrum is a curve. Other columns are points: all named if few, or else the furthest."""
    values, count = table.to_numpy(float), len(table)
    numbers, few = wavelengths(table.index), count <= _MOST_NAMED
    if numbers and (not few or (numbers[1] != "column" and count >= _FEWEST_IN_A_SPECTRUM)):
        ax = axes(ax, numbers[1], name)
        ax.axhline(guide, **GUIDE)
        lines = _as_spectrum(ax, numbers[0], values, ends)
    elif few or (ax is None and count <= _MOST_NAMED_IF_TALL):
        ax = axes(ax, name, "", rows=count)
        ax.axvline(guide, **GUIDE)
        lines = _as_points(ax, values, ends, named=True)
        name_ticks(ax.yaxis, table.index)
        ax.set_ylim(count - 0.5, -0.5)
        for row in np.flatnonzero(np.isnan(values).all(axis=1)).tolist():
            beside = ax.get_yaxis_transform()
            ax.text(0.02, row, "no estimate", transform=beside, va="center", size="small", c="0.4")
    else:
        ax = axes(ax, "column", name)
        ax.axhline(guide, **GUIDE)
        lines = _as_points(ax, values, ends, named=False)
        furthest = values[np.arange(count), np.nan_to_num(np.abs(values)).argmax(axis=1)]
        name_extremes(ax, np.arange(float(count)), furthest, table.index, np.abs(furthest), 5)
    return name_lines(ax, lines, table.columns)


def coefficients(result: object, /, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """The slopes of any model, in the units of the data, with intervals unless they are biased.

    Of a search, a stepwise result or a transformation, those of the fit that it chose.
    """
    check_fraction("level", level)
    model: Any = result.best() if isinstance(result, BestSubsets) else result
    model = getattr(model, "fit", model)
    check_result(model if isinstance(model, Model) else result, Model, "an estimator or a search")
    first, name, ends = int(model.schema.intercept), "coefficient", None
    table = pd.DataFrame(model.coef).iloc[first:]
    if table.empty:
        raise DataError("this model has no slopes to draw")
    if isinstance(model, WaldModel | MultivariateModel):
        intervals = model.table(level=level)[["lower", "upper"]].to_numpy(float)
        lower, upper = intervals.reshape(table.shape[1], -1, 2).T[:, first:]
        name, ends = f"coefficient, with its {100 * level:g}% interval", (lower, upper)
    return _by_column(table, name, ax, ends=ends)


def loadings(
    model: ComponentModel, /, *, components: Iterable[int] | None = None, ax: Axes | None = None
) -> Axes:
    """The loadings of the regressors, by default on the first three components."""
    check_result(model, ComponentModel, "hm.pls or hm.pcr")
    return _by_column(chosen_components(model, model.x_loadings, components, 3), "loading", ax)


def vip(model: PlsModel, /, *, ax: Axes | None = None) -> Axes:
    """Each column's importance in the projection, with a line at 1, their root mean square."""
    check_result(model, PlsModel, "hm.pls")
    return _by_column(model.vip.to_frame(), "VIP", ax, guide=1)
