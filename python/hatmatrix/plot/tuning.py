"""The held-out error against what it chose: components, a penalty or a size."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from hatmatrix.errors import DataError
from hatmatrix.models.biased.components import ComponentModel
from hatmatrix.models.biased.ridge import RidgeModel
from hatmatrix.plot.canvas import GUIDE, LEGEND, axes
from hatmatrix.validation.result import CrossValidation
from hatmatrix.validation.search import SearchValidation


def _errors(result: Any) -> tuple[pd.DataFrame, Any]:
    """A table with the mean loss first, and its `se` if it has one; and what was chosen."""
    if isinstance(result, ComponentModel):
        return result.cv[["mse", "se"]], result.components
    if isinstance(result, SearchValidation):
        return result.table(), result.size
    if isinstance(result, CrossValidation) and result.held_out.value.by_components is not None:
        figures = result.by_components()
        if "accuracy" in figures:
            return (1 - figures["accuracy"]).to_frame("error_rate"), None
        return (figures["rmse"] ** 2).groupby("components").mean().to_frame("mse"), None
    if isinstance(result, RidgeModel):
        ridge: Any = result  # a loaded model says that it needs its rows
        path = ridge.path()
        return path.loc[path.index > 0, ["loo"]], result.penalty
    raise DataError(
        "this plot takes what hm.pls, hm.pcr or hm.ridge returns, or hm.cross_validate of the "
        f"first two or of a search; this {type(result).__name__} has no curve of held-out errors"
    )


def validation(result: object, /, *, ax: Axes | None = None) -> Axes:
    """The held-out RMSE by components, by ridge's penalty or by a search's size, with the choice.

    Error bars span the mean squared error plus or minus its standard error, on the RMSE scale.
    Several responses are pooled, as in the choice. A search of likelihood fits has the mean
    deviance instead, and a cross-validation of classes the share that are wrong.
    """
    table, chosen = _errors(result)
    loss, se = table.iloc[:, 0].to_numpy(), np.asarray(table.get("se", 0.0))
    curves, name = np.array([np.maximum(loss - se, 0), loss, loss + se]), table.columns[0]
    if name in ("mse", "loo"):
        curves, name = np.sqrt(curves), "RMSE"
    lower, middle, upper = curves
    ax = axes(ax, table.index.name, f"held-out {name.replace('_', ' ')}")
    if table.index.name == "penalty":
        ax.set_xscale("log")
        ax.plot(table.index, middle)
        marked = np.ndim(chosen) == 0 and chosen > 0
    else:
        bars, marked = [middle - lower, upper - middle], chosen is not None
        ax.errorbar(table.index, middle, bars, marker="o", markersize=3.5, elinewidth=0.8)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if marked:
        ax.axvline(chosen, linestyle="--", gid="chosen", label=f"used: {chosen:.3g}", **GUIDE)
        ax.legend(**LEGEND)
    known = middle[np.isfinite(middle)]
    if len(known) and known.max() > 10 * known.min() > 0:
        ax.set_yscale("log")
        if known.max() < 1000 * known.min():
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            ax.yaxis.set_minor_formatter(NullFormatter())
    return ax
