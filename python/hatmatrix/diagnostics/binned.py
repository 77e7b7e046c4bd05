"""Residuals of events or counts, averaged in bins: one by one they take too few values to read."""

import math

import numpy as np
import pandas as pd

from hatmatrix.arrays import Floats
from hatmatrix.diagnostics.risks import bin_means, bins_of
from hatmatrix.errors import DataError, check_count, check_fraction
from hatmatrix.lazy import special
from hatmatrix.models.families import response_of
from hatmatrix.models.likelihood import LikelihoodFit

_MOST_BINS = 50


def binned_residuals(
    fit: LikelihoodFit, x: Floats, count: int | None, level: float
) -> pd.DataFrame:
    """By bin: the mean `x`, the mean `residual`, and the `margin` that chance keeps it within.

    The margin is from the model's variance. With bins enough, each distinct x has its own.
    """
    known = np.isfinite(x)
    if not known.any():
        raise DataError("against= names a column that has no value in the rows used")
    x, weights, means = x[known], fit.design.weights()[known], fit.fitted_values[known]
    if count is None:
        count = min(max(math.isqrt(len(x)), 2), _MOST_BINS)
    distinct, bins = np.unique(x, return_inverse=True)
    if len(distinct) > check_count("bins", count, 2):
        bins = bins_of(x, weights, count)
    errors = fit.design.collect(response_of)[known] - means
    columns = {"x": x, "residual": errors, "variance": fit.dispersion * fit.family.variance(means)}
    table = bin_means(bins, weights, columns)
    critical = special.ndtri((1 + check_fraction("level", level)) / 2)
    return table.assign(margin=critical * np.sqrt(table["variance"] / table["weight"]))
