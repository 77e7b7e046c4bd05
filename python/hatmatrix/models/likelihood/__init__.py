"""Models fitted by maximum likelihood.

`LikelihoodModel` and `LikelihoodFit` serve any family. What is particular to events is in
binomial.py, response.py and groups.py; to logit, in logistic.py and firth.py; to probit, in
normal_link.py; and to counts, in counts.py, count_response.py and theta.py.
"""

from collections.abc import Callable
from typing import NamedTuple

from hatmatrix.design import Design
from hatmatrix.models.families import LOGIT, POISSON, PROBIT, Family, NegativeBinomial
from hatmatrix.models.likelihood.count_response import count_tally, prepare_counts
from hatmatrix.models.likelihood.counts import (
    NegativeBinomialFit,
    NegativeBinomialModel,
    PoissonFit,
    PoissonModel,
    fit_negative_binomial,
    fit_poisson,
    negative_binomial,
    poisson,
)
from hatmatrix.models.likelihood.fit import LikelihoodFit
from hatmatrix.models.likelihood.logistic import LogitFit, LogitModel, fit_logit, logit
from hatmatrix.models.likelihood.normal_link import ProbitFit, ProbitModel, fit_probit, probit
from hatmatrix.models.likelihood.problem import Problem, Tally
from hatmatrix.models.likelihood.response import prepare_binomial, tally
from hatmatrix.models.likelihood.theta import problem_at_best_theta


class Estimator(NamedTuple):
    """What a search among models needs of one kind of model."""

    family: Family
    prepare: Callable[..., Design]
    tally: Callable[[Design], Tally]
    fit: Callable[..., LikelihoodFit]
    separation_advice: str = ""

    @property
    def has_theta(self) -> bool:
        return isinstance(self.family, NegativeBinomial)

    def least_deviance(self, design: Design) -> tuple[int, float]:
        """The rank and the deviance of a design from `prepare`.

        Deviances of different thetas cannot be compared, so there it is -2 log-likelihood.
        """
        if self.has_theta:
            problem = problem_at_best_theta(design)
            constant = -2 * problem.tally.log_constant
        else:
            problem, constant = Problem.of(design, self.family, self.tally(design)), 0.0
        return problem.start.root.shape[1], problem.least_deviance() + constant


_USE_FIRTH = "To use Firth's method, refit the selected terms by hm.logit(..., firth=True)."
ESTIMATORS = {
    "logit": Estimator(LOGIT, prepare_binomial, tally, fit_logit, _USE_FIRTH),
    "probit": Estimator(PROBIT, prepare_binomial, tally, fit_probit),
    "poisson": Estimator(POISSON, prepare_counts, count_tally, fit_poisson),
    "negative_binomial": Estimator(
        NegativeBinomial(), prepare_counts, count_tally, fit_negative_binomial
    ),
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
