"""Models fitted by maximum likelihood.

`LikelihoodModel` and `LikelihoodFit` serve any family. What is particular to events is in
binomial.py, response.py and groups.py; to logit, in logistic.py and firth.py; to probit, in
normal_link.py; and to counts, in counts.py, count_response.py and theta.py.
"""

from collections.abc import Callable
from typing import NamedTuple

from hatmatrix.design import Design
from hatmatrix.models.families import LOGIT, POISSON, PROBIT, Family
from hatmatrix.models.likelihood.count_response import count_tally, prepare_counts
from hatmatrix.models.likelihood.counts import (
    NegativeBinomialFit,
    NegativeBinomialModel,
    PoissonFit,
    PoissonModel,
    fit_poisson,
    negative_binomial,
    poisson,
)
from hatmatrix.models.likelihood.fit import LikelihoodFit
from hatmatrix.models.likelihood.logistic import LogitFit, LogitModel, fit_logit, logit
from hatmatrix.models.likelihood.normal_link import ProbitFit, ProbitModel, fit_probit, probit
from hatmatrix.models.likelihood.problem import Problem, Tally
from hatmatrix.models.likelihood.response import prepare_binomial, tally


class Estimator(NamedTuple):
    """What a search among models needs of one kind of model."""

    family: Family
    prepare: Callable[..., Design]
    tally: Callable[[Design], Tally]
    fit: Callable[..., LikelihoodFit]
    separation_advice: str = ""

    def least_deviance(self, design: Design) -> tuple[int, float]:
        """The rank and the deviance of a design from `prepare`."""
        problem = Problem.of(design, self.family, self.tally(design))
        return problem.start.root.shape[1], problem.least_deviance()


_USE_FIRTH = "To use Firth's method, refit the selected terms by hm.logit(..., firth=True)."
ESTIMATORS = {
    "logit": Estimator(LOGIT, prepare_binomial, tally, fit_logit, _USE_FIRTH),
    "probit": Estimator(PROBIT, prepare_binomial, tally, fit_probit),
    "poisson": Estimator(POISSON, prepare_counts, count_tally, fit_poisson),
}

__all__ = [
    "ESTIMATORS",
    "Estimator",
    "LikelihoodFit",
    "LogitFit",
    "LogitModel",
    "NegativeBinomialFit",
    "NegativeBinomialModel",
    "PoissonFit",
    "PoissonModel",
    "ProbitFit",
    "ProbitModel",
    "logit",
    "negative_binomial",
    "poisson",
    "probit",
]
