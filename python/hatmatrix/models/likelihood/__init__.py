"""Models fitted by maximum likelihood."""

from collections.abc import Callable
from typing import NamedTuple

from hatmatrix.design import Design
from hatmatrix.models.likelihood.estimation import fit_logit, least_deviance, logit
from hatmatrix.models.likelihood.fit import LogitFit
from hatmatrix.models.likelihood.response import prepare_logit

LikelihoodFit = LogitFit


class Estimator(NamedTuple):
    """What a search among models needs of one kind of model."""

    prepare: Callable[..., Design]
    fit: Callable[..., LikelihoodFit]
    least_deviance: Callable[[Design], tuple[int, float]]
    separation_advice: str


ESTIMATORS = {
    "logit": Estimator(
        prepare_logit,
        fit_logit,
        least_deviance,
        "To use Firth's method, refit the selected terms by hm.logit(..., firth=True).",
    )
}

__all__ = [
    "ESTIMATORS",
    "Estimator",
    "LikelihoodFit",
    "LogitFit",
    "fit_logit",
    "least_deviance",
    "logit",
    "prepare_logit",
]
