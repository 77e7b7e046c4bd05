"""A response of counts: its checks, its sums, and whether it varies too much for Poisson's law."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats, added
from hatmatrix.design import Data, Design, Missing, Regressors, prepare
from hatmatrix.errors import DataError
from hatmatrix.inference.estimates import Estimates
from hatmatrix.inference.prediction import Predictor
from hatmatrix.lazy import special
from hatmatrix.models.families import POISSON, response_of
from hatmatrix.models.likelihood.problem import Problem, Tally

# Overdispersion is clear if it is this many standard errors, and this ratio of variances.
_CLEAR_SCORE = 3
_CLEAR_RATIO = 1.1


def prepare_counts(x: Regressors, y: Data, *, missing: Missing, **options: Any) -> Design:
    """A design of one response. A blank count may stand for zero, so it is not dropped unasked."""
    design = prepare(x, y, missing=missing, **options)
    design.schema.check_one_response("a model of counts")
    if missing == "warn" and (blank := design.missing_responses):
        raise DataError(
            f"the count {design.schema.responses[0]} is missing in {blank:,} of the rows; fill in "
            "0 where that is meant, or leave those rows out with missing='drop'"
        )
    return design


def count_tally(design: Design, theta: float = math.inf) -> Tally:
    """The sums of a response of counts, or an error if it is not one."""
    of_block = partial(_tally, design.schema.responses[0], theta)
    rows, response, weight, saturated_loglik = design.reduce(of_block, added).tolist()
    return Tally(rows, response, weight, 0, 0, saturated_loglik)


def _tally(name: str, theta: float, block: Block) -> Floats:
    y, weights = response_of(block), block.row_weights()
    if y.min() < 0:
        raise DataError(
            f"{name} holds {y.min():g}, but a count cannot be negative; if that is a code for a "
            "missing value, recode it"
        )
    if (fractional := y != y.round()).any():
        raise DataError(
            f"{name} holds {y[fractional][0]}, but a count is a whole number; for a rate, give "
            "the count as the response, and add offset(log(exposure))"
        )
    counts, totals = distinct_counts(block)
    return np.array(
        [len(y), np.sum(weights * y), weights.sum(), np.sum(totals * _best_loglik(counts, theta))]
    )


def distinct_counts(block: Block) -> tuple[Floats, Floats]:
    """Counts with their total weights. Small ones are pooled, to spare the special functions."""
    y, weights = response_of(block), block.row_weights()
    if y.max() >= len(y):
        return y, weights
    totals = np.asarray(np.bincount(y.astype(np.intp), weights), float)
    return np.arange(len(totals), dtype=float), totals


def _best_loglik(y: Floats, theta: float) -> Floats:
    """The log-probability of each count, where it is itself the mean."""
    if math.isinf(theta):
        return np.asarray(special.xlogy(y, y) - y - special.gammaln(y + 1))
    ways = -special.betaln(theta, y + 1) - np.log(theta + y)
    return np.asarray(ways - theta * np.log1p(y / theta) - y * np.log1p(theta / np.maximum(y, 1)))


def _spread(predictor: Predictor, block: Block) -> Floats:
    y, mean = response_of(block), np.maximum(POISSON.mean(predictor.fitted(block)), 1e-100)
    return np.asarray(np.sum(block.row_weights() * np.array([(y - mean) ** 2, y]) / mean, axis=1))


def poisson_overdispersion_note(problem: Problem, unit_estimates: Estimates) -> str:
    """What to say of counts that clearly vary more than Poisson's law allows; or else nothing.

    Each ((y - mean)^2 - y) / mean has mean 0 and variance 2 under that law, however small the mean,
    which is not so of the deviance or of Pearson's statistic.
    """
    with problem.design as design:
        pearson, level = design.reduce(partial(_spread, problem.predictor(unit_estimates)), added)
    rank, weight = unit_estimates.root.shape[1], problem.tally.weight
    if weight <= rank or pearson - level + rank < _CLEAR_SCORE * math.sqrt(2 * weight):
        return ""
    if (ratio := pearson / (weight - rank)) < _CLEAR_RATIO:
        return ""
    return (
        f"Overdispersion: the counts vary {ratio:.3g} times as much as Poisson's law allows, so "
        "the standard errors are too small. Add what the model lacks, or use "
        "dispersion='estimate', covariance='HC3' or hm.negative_binomial."
    )
