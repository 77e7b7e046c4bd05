"""Predictions beside what was observed.

Each plot takes a fit, for its own rows; a model and `new` rows, with `y` and the options that
`hm.evaluate` has for them; or what `hm.cross_validate` returns.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import AutoLocator

from hatmatrix.arrays import Floats
from hatmatrix.design import PerRow
from hatmatrix.diagnostics import risks
from hatmatrix.diagnostics.smoother import SPAN
from hatmatrix.errors import DataError, check_count, check_fraction, listing
from hatmatrix.labels import names_among
from hatmatrix.plot.canvas import GUIDE, LEGEND, axes, panels, points, trend
from hatmatrix.plot.text import note
from hatmatrix.validation.evaluation import predictions_of
from hatmatrix.validation.predictions import Predictions, brier
from hatmatrix.validation.result import CrossValidation

_BARS = 50


def _source(result: object, new: object) -> str:
    """Which rows these are, since the rows used flatter a model."""
    if new is not None:
        return "new rows"
    return "cross-validated" if isinstance(result, CrossValidation) else "rows used in the fit"


def _figures(figures: "pd.Series[float]") -> list[str]:
    shown = {"rmse": "RMSE {:.4g}", "bias": "bias {:.2g}", "r2": "R² {:.3f}"}
    # A bias of rounding error, as in the rows used, would only distract.
    if "bias" in figures and abs(figures["bias"]) < 1e-8 * figures["rmse"]:
        del shown["bias"]
    return [text.format(figures[name]) for name, text in shown.items() if name in figures]


def _of_events(found: Predictions, function: str) -> tuple[Floats, Floats, Floats]:
    """The events, the risks and the weights of the complete rows."""
    if found.kind != "events":
        other = "hm.confusion" if found.kind == "classes" else "hm.plot.predicted"
        raise DataError(
            f"{function} is for the risks of hm.logit or hm.probit, not for predicted "
            f"{found.kind}; see {other}"
        )
    found = found.complete()
    return found.observed[:, 0], found.predicted[:, 0], found.weights


def predicted(
    result: object,
    new: object = None,
    y: object = None,
    /,
    *,
    response: object = None,
    weights: PerRow | None = None,
    trials: PerRow | None = None,
    offset: PerRow | None = None,
    label: int = 3,
    ax: Any = None,
) -> Any:
    """Predicted against measured, with the line on which they agree.

    Several responses get an array of axes, unless one is named as `response`.
    """
    found = predictions_of(result, new, y, weights=weights, trials=trials, offset=offset)
    if found.kind == "classes":
        raise DataError("predicted classes make a table, not a plot; see hm.confusion")
    found, names = found.complete(), list(found.responses)
    wanted = names if response is None else names_among([response], names)
    if wanted[0] not in names:
        raise DataError(f"response={response!r} is not one of {listing(names)}")
    if ax is None and len(wanted) > 1:
        ax = panels(len(wanted))
    if np.size(ax) < len(wanted):
        raise DataError(f"ax= must hold {len(wanted)} axes, or response= must name one response")
    drawn, figures = [], pd.DataFrame(found.figures())
    for name, given in zip(wanted, np.ravel(ax), strict=False):
        place = names.index(name)
        measured, values = found.observed[:, place], found.predicted[:, place]
        panel = axes(given, f"measured {name}", f"predicted {name}")
        points(panel, measured, values, found.index, np.abs(values - measured), label)
        ends = min(measured.min(), values.min()), max(measured.max(), values.max())
        panel.plot(ends, ends, gid="agreement", **GUIDE)
        note(panel, [_source(result, new), *_figures(figures.iloc[:, place])])
        drawn.append(panel)
    for spare in np.ravel(ax)[len(wanted) :]:
        spare.set_visible(False)
    return drawn[0] if len(wanted) == 1 else ax


def calibration(
    result: object,
    new: object = None,
    y: object = None,
    /,
    *,
    bins: int = 10,
    level: float = 0.95,
    span: float | None = SPAN,
    weights: PerRow | None = None,
    trials: PerRow | None = None,
    offset: PerRow | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The share of events against the predicted risk: in `bins` of equal size, and smoothed.

    Each bin has Wilson's interval. The bars along the bottom show how the risks are spread. The
    legend has the Brier score.
    """
    found = predictions_of(result, new, y, weights=weights, trials=trials, offset=offset)
    events, risk, counts = _of_events(found, "calibration")
    table = risks.calibration_bins(
        events, risk, counts, check_count("bins", bins), check_fraction("level", level)
    )
    ax = axes(ax, f"predicted risk of {found.event}", "observed share")
    x, share, lower, upper = table[["risk", "observed", "lower", "upper"]].to_numpy().T
    ax.plot([0, 1], [0, 1], **GUIDE)
    name = f"Brier {brier(events, risk, counts):.3g}, {_source(result, new)}"
    (marks,) = ax.plot(x, share, "o", markersize=4, zorder=4, label=name, gid="points")
    colour = marks.get_color()
    ax.vlines(x, lower, upper, colors=colour, linewidth=0.9, gid="intervals")
    trend(ax, risk, events, span, counts, within=(0, 1), colour=colour)
    # The axes end with the data, since rare events would otherwise fill one corner.
    top = min(1.05 * max(risk.max(), upper.max()), 1)
    heights, edges = np.histogram(risk, _BARS, (0, top), weights=counts)
    if any(patch.get_gid() == "risks" for patch in ax.patches):  # an earlier curve stays in view
        top = max(top, ax.get_xlim()[1] / 1.02)
    # The bars' heights are shares of the axes, so they keep to the foot if a later curve widens it.
    bars, foot = 0.075 * heights / heights.max(), ax.get_xaxis_transform()
    ax.stairs(bars, edges, fill=True, color=colour, alpha=0.35, transform=foot, gid="risks")
    ax.set(xlim=(-0.02 * top, 1.02 * top), ylim=(-0.1 * top, 1.02 * top))
    ax.yaxis.set_major_locator(AutoLocator())
    ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= 1.02 * top])
    ax.legend(loc="upper left", **LEGEND)
    return ax


def roc(
    result: object,
    new: object = None,
    y: object = None,
    /,
    *,
    weights: PerRow | None = None,
    trials: PerRow | None = None,
    offset: PerRow | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The ROC curve, with the area under it in the legend. Tied risks make a diagonal step."""
    found = predictions_of(result, new, y, weights=weights, trials=trials, offset=offset)
    false_rate, true_rate = risks.roc_curve(*_of_events(found, "roc"))
    if np.isnan(area := risks.area_under(false_rate, true_rate)):
        raise DataError("a ROC curve needs rows with the event and rows without it")
    ax = axes(ax, "1 - specificity", f"sensitivity to {found.event}")
    ax.plot([0, 1], [0, 1], **GUIDE)
    # Of very many corners, the two ends of each step that passes into another cell of a fine grid.
    cells = np.floor((false_rate + true_rate) * 2000)
    steps = np.flatnonzero(np.diff(cells))
    drawn = np.unique([0, *steps, *(steps + 1), len(cells) - 1])
    name = f"AUC {area:.3f}, {_source(result, new)}"
    ax.plot(false_rate[drawn], true_rate[drawn], label=name, gid="roc")
    ax.legend(loc="lower right", **LEGEND)
    return ax
