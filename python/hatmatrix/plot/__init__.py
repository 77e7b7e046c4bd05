"""Draws results with matplotlib. Each function takes ``ax=`` and returns the axes."""

from hatmatrix.extras import require

require("matplotlib", "plot")

from hatmatrix.plot.biased import (
    coefficients,
    loadings,
    ridge_criteria,
    ridge_trace,
    scores,
    validation,
)
from hatmatrix.plot.experiments import comparisons, half_normal, interaction, means
from hatmatrix.plot.inference import box_cox, ellipse
from hatmatrix.plot.rows import (
    added_variable,
    deleted_residuals,
    influence,
    normal_quantiles,
    overview,
    partial_residuals,
    residuals,
)
from hatmatrix.plot.selection import cp, criterion, term_map

__all__ = [
    "added_variable",
    "box_cox",
    "coefficients",
    "comparisons",
    "cp",
    "criterion",
    "deleted_residuals",
    "ellipse",
    "half_normal",
    "influence",
    "interaction",
    "loadings",
    "means",
    "normal_quantiles",
    "overview",
    "partial_residuals",
    "residuals",
    "ridge_criteria",
    "ridge_trace",
    "scores",
    "term_map",
    "validation",
]
