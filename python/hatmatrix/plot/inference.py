"""Plots of confidence regions."""

import numpy as np
from matplotlib.axes import Axes

from hatmatrix.inference.hypothesis import Equations
from hatmatrix.models.transformations.box_cox import BoxCox
from hatmatrix.models.wald import WaldFit, WaldModel
from hatmatrix.plot.canvas import GUIDE, axes, check_result


def ellipse(
    fit: WaldModel, forms: Equations, /, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """The joint confidence region of two linear combinations, and their separate intervals."""
    check_result(fit, WaldModel, WaldFit.made_by)
    outline = fit.ellipse(forms, level=level)
    table, ax = fit.estimate(forms, level=level), axes(ax, *outline.columns)
    (line,) = ax.plot(outline.iloc[:, 0], outline.iloc[:, 1])
    ax.plot(*table["estimate"], "+", color=line.get_color())
    across, up = table[["lower", "upper"]].to_numpy()
    ax.plot(across[[0, 1, 1, 0, 0]], up[[0, 0, 1, 1, 0]], linestyle="--", **GUIDE)
    return ax


def box_cox(found: BoxCox, /, *, ax: Axes | None = None) -> Axes:
    """The profile log-likelihood of the power, with its interval."""
    check_result(found, BoxCox, "hm.box_cox")
    profile, ax = found.profile(), axes(ax, "power", "log-likelihood")
    ax.plot(profile.index, profile)
    ax.axhline(found.cutoff, **GUIDE)
    for end in filter(np.isfinite, found.interval):
        ax.axvline(end, linestyle="--", **GUIDE)
    return ax
