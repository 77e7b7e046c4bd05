"""Logistic regression: `logit` and its result."""

from hatmatrix.models.likelihood.estimation import fit_logit, least_deviance, logit
from hatmatrix.models.likelihood.fit import LogitFit
from hatmatrix.models.likelihood.response import prepare_logit

__all__ = ["LogitFit", "fit_logit", "least_deviance", "logit", "prepare_logit"]
