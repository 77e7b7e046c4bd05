"""Plots of the models that `best_subsets` found."""

from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator

from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, check_choice, check_count
from hatmatrix.plot.canvas import GUIDE, HIGHLIGHT, axes, check_result
from hatmatrix.plot.text import name_ticks
from hatmatrix.selection.criteria import Named, check_defined, describe
from hatmatrix.selection.deviances import Deviances
from hatmatrix.selection.found import BestSubsets


def _values(found: BestSubsets, name: str) -> tuple[Floats, Floats]:
    """A measure of each model, and the same with the best lowest and the undefined last."""
    check_result(found, BestSubsets, "hm.best_subsets")
    check_defined(name, found.measures.ridge, likelihood=isinstance(found.measures, Deviances))
    sizes, losses = found.columns_and_losses
    measures = {found.measures.loss_name: losses, **found.measures.table(sizes, losses)}
    check_choice("criterion", name, measures)
    values = measures[name]
    if np.isnan(values).all():
        raise DataError(f"{describe(name)} is undefined for these models; choose another criterion")
    if found.measures.crowded and name not in (found.measures.loss_name, "r2"):
        return values, found.measures.scores(cast("Named", name), sizes, losses)
    return values, np.where(np.isnan(values), np.inf, -values if "r2" in name else values)


def criterion(found: BestSubsets, name: str = "bic", /, *, ax: Axes | None = None) -> Axes:
    """A column of the table against size. The best is ringed, and unproven models are hollow."""
    values, losses = _values(found, name)
    sizes, proven = found.sizes, np.array([subset.proven for subset in found.subsets])
    ax = axes(ax, "terms" if found.search.count == "terms" else "size", describe(name))
    order = np.lexsort((losses, sizes))
    best = order[np.unique(sizes[order], return_index=True)[1]]
    colour = ax.plot(sizes[best], values[best])[0].get_color()
    for drawn, face in ((proven, colour), (~proven, "none")):
        ax.plot(sizes[drawn], values[drawn], "o", markersize=3.5, color=colour, mfc=face)
    top = losses.argmin()
    ax.plot(sizes[top], values[top], "o", markersize=10, color=HIGHLIGHT, markerfacecolor="none")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def cp(found: BestSubsets, /, *, ax: Axes | None = None) -> Axes:
    """Mallows's Cp against size, near the line that unbiased models follow."""
    ax, values = criterion(found, "cp", ax=ax), _values(found, "cp")[0]
    columns = found.columns_and_losses[0]
    # Cp counts the intercept, or the absorbed effects, which a model's size does not.
    first, largest = found.measures.base_rank, columns.max()
    if found.search.count == "terms":
        # An unbiased model's Cp is near its number of coefficients, whatever its terms.
        sizes, places = np.unique(found.sizes, return_index=True)
        ax.plot(sizes, columns[places] + first, **GUIDE)
    else:
        ax.plot([0, largest], [first, largest + first], **GUIDE)
    least = min(values.min(), 0)
    ax.set_ylim(least - 1, max(2 * (largest + first), 2 * values.min() - least))
    return ax


def term_map(
    found: BestSubsets, name: str = "bic", /, *, models: int = 20, ax: Axes | None = None
) -> Axes:
    """Which terms the best `models` by a criterion hold, best at the top."""
    values, losses = _values(found, name)
    best = np.argsort(losses, kind="stable")[: check_count("models", models)]
    held = [found.subsets[place].terms for place in best]
    used = sorted({term for terms in held for term in terms})
    ax = axes(ax, "", describe(name))
    cells = np.array([np.isin(used, terms) for terms in held])
    edges = np.arange(len(used) + 1) - 0.5, np.arange(len(best) + 1) - 0.5
    colours = ListedColormap(["0.94", "C0"])
    ax.pcolormesh(*edges, cells, cmap=colours, vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    name_ticks(ax.xaxis, (str(found.terms[term]) for term in used))
    name_ticks(ax.yaxis, (f"{value:.5g}" for value in values[best]))
    ax.invert_yaxis()
    return ax
