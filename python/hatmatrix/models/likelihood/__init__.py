"""Models fitted by maximum likelihood.

`LikelihoodModel` and `LikelihoodFit` serve any family. What is particular to binary responses is
in logistic.py, with response.py, groups.py and firth.py.
"""

from collections.abc import Callable
from typing import NamedTuple

from hatmatrix.design import Design
from hatmatrix.models.likelihood.fit import LikelihoodFit
from hatmatrix.models.likelihood.logistic import (
    LogitFit,
    LogitModel,
    fit_logit,
    least_deviance,
    logit,
)
from hatmatrix.models.likelihood.response import prepare_logit


class Estimator(NamedTuple):
    """What a search among models needs of one kind of model."""

    prepare: Callable[..., Design]
    fit: Callable[..., LikelihoodFit]
    least_deviance: Callable[[Design], tuple[int, float]]
    separation_advice: str


_USE_FIRTH = "To use Firth's method, refit the selected terms by hm.logit(..., firth=True)."
ESTIMATORS = {"logit": Estimator(prepare_logit, fit_logit, least_deviance, _USE_FIRTH)}

__all__ = ["ESTIMATORS", "Estimator", "LikelihoodFit", "LogitFit", "LogitModel", "logit"]
