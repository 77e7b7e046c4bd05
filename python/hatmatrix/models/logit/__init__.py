"""Logistic regression: `logit` and its result."""

from hatmatrix.models.logit.estimation import fit_logit, least_deviance, logit
from hatmatrix.models.logit.fit import LogitFit
from hatmatrix.models.logit.response import prepare_logit

__all__ = ["LogitFit", "fit_logit", "least_deviance", "logit", "prepare_logit"]
