"""Draws results with matplotlib. Each function takes ``ax=`` and returns the axes."""

from hatmatrix.extras import require

require("matplotlib", "plot")

from hatmatrix.plot.biased import outliers, ridge_criteria, ridge_trace, scores
from hatmatrix.plot.columns import coefficients, loadings, vip
from hatmatrix.plot.experiments import comparisons, half_normal, interaction, means
from hatmatrix.plot.inference import box_cox, ellipse
from hatmatrix.plot.overviews import overview
from hatmatrix.plot.predictions import calibration, predicted, roc
from hatmatrix.plot.rows import (
    added_variable,
    binned_residuals,
    deleted_residuals,
    influence,
    normal_quantiles,
    partial_residuals,
    residuals,
    scale_location,
)
from hatmatrix.plot.selection import cp, criterion, term_map
from hatmatrix.plot.tuning import validation

__all__ = [
    "added_variable",
    "binned_residuals",
    "box_cox",
    "calibration",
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
    "outliers",
    "overview",
    "partial_residuals",
    "predicted",
    "residuals",
    "ridge_criteria",
    "ridge_trace",
    "roc",
    "scale_location",
    "scores",
    "term_map",
    "validation",
    "vip",
]
