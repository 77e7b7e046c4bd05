"""Plots of means, of their comparisons, and of the effects in a two-level factorial."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hatmatrix.errors import DataError
from hatmatrix.experiments.factors import FactorNames
from hatmatrix.experiments.means import means as adjusted_means
from hatmatrix.experiments.unreplicated import lenth
from hatmatrix.lazy import special
from hatmatrix.models.fit import analysis_of
from hatmatrix.models.linear import LinearFit
from hatmatrix.models.wald import WaldFit
from hatmatrix.plot.canvas import GUIDE, HIGHLIGHT, axes, points
from hatmatrix.plot.text import literal, name_ticks


def _margins(table: object) -> pd.DataFrame:
    """The estimates, and how far below and above them their intervals go."""
    if not isinstance(table, pd.DataFrame) or not {"estimate", "lower", "upper"} <= {*table}:
        raise DataError("this plot takes a table of intervals, as from hm.means or hm.pairwise")
    estimate = table["estimate"]
    return table.assign(below=estimate - table["lower"], above=table["upper"] - estimate)


def means(table: pd.DataFrame, /, *, ax: Axes | None = None) -> Axes:
    """A table from `hm.means` or `hm.letters`: each mean with its interval and its letters."""
    table = _margins(table)
    ax = axes(ax, tuple(name for name in table.index.names if name), table.columns.name or "mean")
    errors = table[["below", "above"]].T
    ax.errorbar(range(len(table)), table["estimate"], errors, fmt="o", capsize=3)
    for place, letters in enumerate(table.get("letters", ())):
        top = place, table["upper"].iloc[place]
        ax.annotate(letters, top, (0, 3), textcoords="offset points", ha="center")
    name_ticks(ax.xaxis, table.index)
    ax.margins(0.1)
    return ax


def comparisons(table: pd.DataFrame, /, *, ax: Axes | None = None) -> Axes:
    """A table from `hm.pairwise`, `hm.contrasts` or `estimate`.

    Intervals that miss 0, or for ratios 1, stand out.
    """
    table = _margins(table)
    ax = axes(ax, table.columns.name or "estimate", "", rows=len(table))
    null = table.attrs.get("null", 0)
    clear = ((table["lower"] > null) | (table["upper"] < null)).to_numpy()
    for rows, colour in ((clear, HIGHLIGHT), (~clear, "C0")):
        if len(some := table[rows]):
            errors = some[["below", "above"]].T
            ax.errorbar(some["estimate"], np.flatnonzero(rows), xerr=errors, fmt="o", color=colour)
    ax.axvline(null, **GUIDE)
    name_ticks(ax.yaxis, table.index)
    ax.set_ylim(len(table) - 0.5, -0.5)
    return ax


@analysis_of(WaldFit)
def interaction(
    fit: WaldFit,
    factor: str,
    /,
    *,
    by: str,
    random: FactorNames = (),
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The fit's means of one factor, with a line for each level of another.

    The lines are parallel unless the model has the interaction.
    """
    if not isinstance(by, str) or not isinstance(factor, str):
        raise DataError("an interaction plot takes one factor, and one more as by=")
    table = _margins(adjusted_means(fit, factor, by=by, random=random, level=level))
    levels, groups = table.droplevel(0).index.unique(), table.groupby(level=0, sort=False)
    ax = axes(ax, factor, fit.predictor_label)
    for place, (name, some) in enumerate(groups):
        x = levels.get_indexer(some.droplevel(0).index) + 0.15 * ((place + 0.5) / len(groups) - 0.5)
        errors = some[["below", "above"]].T
        ax.errorbar(x, some["estimate"], errors, marker="o", elinewidth=0.8, label=literal(name))
    name_ticks(ax.xaxis, levels)
    ax.legend(title=literal(by), frameon=False)
    return ax


@analysis_of(LinearFit)
def half_normal(
    fit: LinearFit,
    /,
    *,
    level: float = 0.95,
    label: int | None = None,
    seed: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """The sizes of the effects in `hm.lenth`, against the quantiles of a half-normal distribution.

    Effects that are only noise follow the line, whose slope is the pseudo standard error. Those
    past the margin are named, up to 20; or else the `label` largest.
    """
    found = lenth(fit, level=level, seed=seed)
    sizes = found.effects.abs().sort_values(kind="stable")
    quantiles = special.ndtri(0.5 + (np.arange(len(sizes)) + 0.5) / (2 * len(sizes)))
    ax = axes(ax, "half-normal quantile", "absolute effect")
    limit = 0.0
    if found.pse > 0:
        limit = found.margin
        ax.plot([0, quantiles[-1]], [0, found.pse * quantiles[-1]], **GUIDE)
        ax.axhline(found.margin, linestyle="--", label="margin", **GUIDE)
        ax.axhline(found.simultaneous_margin, linestyle=":", label="simultaneous margin", **GUIDE)
        ax.legend(loc="upper left", frameon=False, fontsize="small")
    count = min(int((sizes > limit).sum()), 20) if label is None else label
    points(ax, quantiles, sizes, sizes.index, sizes, count)
    ax.set_xlim(left=0)
    return ax
