"""The plots that check a fit, on one page."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hatmatrix.diagnostics.smoother import SPAN
from hatmatrix.errors import DataError
from hatmatrix.models.fit import Fit, analysis_of
from hatmatrix.models.likelihood.binomial import BinomialFit
from hatmatrix.models.wald import WaldFit
from hatmatrix.plot import predictions, rows
from hatmatrix.plot.canvas import panels


def _two_terms(fit: Fit) -> list[str]:
    """The first terms of two variables, with those that can show a curve before the others."""
    alone: dict[str, str] = {}
    for term in fit.schema.terms:
        if len(term.variables) == 1:
            alone.setdefault(term.variables[0], term.name)
    first = list(alone)[:10]
    if not first:
        return []
    values = fit.design.data.variables(first)
    flat = [values[name].dtype == "category" or values[name].nunique() < 3 for name in first]
    return [alone[first[place]] for place in np.argsort(flat, kind="stable")[:2]]


@analysis_of(Fit)
def overview(fit: Fit, /, *, span: float | None = SPAN, label: int = 3, ax: Any = None) -> Any:
    """Residuals, normal quantiles, spread and influence, on an array of axes.

    A biased or mixed fit has no leverages, so it gets the first three. A logit or probit gets
    binned residuals, calibration, the ROC curve and influence; and then, on new axes or if six are
    given, the partial residuals of its first two numeric variables. Unused axes are hidden.
    """
    table, kind = rows.scaled_rows(fit)
    plots: list[Callable[..., object]]
    if isinstance(fit, BinomialFit):
        plots = [
            partial(rows.binned_residuals, fit),
            partial(predictions.calibration, fit, span=span),
            partial(predictions.roc, fit),
        ]
    else:
        plots = [
            partial(rows.residuals, fit, span=span, label=label),
            partial(rows.draw_quantiles, table, kind, label),
            partial(rows.draw_spread, fit, table, kind, span, label),
        ]
    if isinstance(fit, WaldFit) and fit.has_leverages:
        plots.append(partial(rows.draw_influence, table, fit.rank, label))
    if ax is not None and np.size(ax) < len(plots):
        raise DataError(f"ax= must hold {len(plots)} axes, not {np.size(ax)}")
    if isinstance(fit, BinomialFit):
        draw = partial(rows.partial_residuals, fit, span=span, label=label)
        plots += [partial(draw, term) for term in _two_terms(fit)]
    ax = panels(len(plots)) if ax is None else ax
    for plot, panel in zip(plots, np.ravel(ax), strict=False):
        plot(ax=panel)
    for spare in np.ravel(ax)[len(plots) :]:
        spare.set_visible(False)
    return ax
