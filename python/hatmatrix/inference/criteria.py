"""The normal log-likelihood and the information criteria, for one model or an array of them.

loglik = (sum log w - n (log(2 pi RSS / n) + 1)) / 2
AIC = 2 k - 2 loglik, and BIC = k log n - 2 loglik, where k parameters were estimated
"""

import math
from typing import TypeVar, cast

import numpy as np

from hatmatrix.arrays import Floats

Values = TypeVar("Values", float, Floats)


def normal_loglik(residual_norm: Values, n: float, log_weight: float) -> Values:
    """The greatest log-likelihood under normal errors; NaN for an exact fit, which has none.

    `residual_norm` is the root of the weighted RSS, and `log_weight` sums the weights' logarithms.
    """
    log_variance = 2 * np.log(np.where(residual_norm > 0, residual_norm, np.nan)) - math.log(n)
    loglik = (log_weight - n * (math.log(2 * math.pi) + 1 + log_variance)) / 2
    return cast("Values", loglik if np.ndim(loglik) else float(loglik))


def aic(loglik: Values, parameters: Values | float) -> Values:
    """Akaike's criterion, as R's `AIC` gives it. An error variance counts as a parameter."""
    return 2 * parameters - 2 * loglik


def bic(loglik: Values, parameters: Values | float, n: float) -> Values:
    """Schwarz's criterion, as R's `BIC` gives it. An error variance counts as a parameter."""
    return math.log(n) * parameters - 2 * loglik
