"""A response of counts: its checks, its sums, and whether it varies too much to be Poisson."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hatmatrix.algebra.block import Block, RowSource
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
# Counts below this are pooled. Rows are taken so many at a time, which keeps them in the cache.
_POOLED = 1024
_SLICE = 1 << 15
# The families follow a mean only up to exp(100).
_LARGEST = 1e30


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


class Counts:
    """A response that is checked to be counts, and sums of functions of it.

    Small counts are pooled, so such a sum takes a pass only if there are large ones.
    """

    def __init__(self, rows: RowSource, name: str) -> None:
        sums = rows.reduce(partial(_pooled, name), added)
        self._rows, self._n, self._weight = rows, float(sums[-1]), float(sums[:-1].sum())
        self._small = np.flatnonzero(sums[:_POOLED]).astype(float)
        self._weights = sums[:_POOLED][sums[:_POOLED] != 0]
        self._has_large = bool(sums[_POOLED])

    def sum_of(self, function: Callable[[Floats], Floats]) -> Floats:
        """The weighted sum over the rows of each row of `function(counts)`."""
        total = np.asarray(np.sum(function(self._small) * self._weights, axis=-1))
        if self._has_large:
            total += self._rows.reduce(partial(_sum_of_large, function), added)
        return total

    def tally(self, theta: float = math.inf) -> Tally:
        """The sums that a likelihood of this theta needs."""
        response, saturated_loglik = self.sum_of(partial(_count_and_loglik, theta)).tolist()
        return Tally(self._n, response, self._weight, 0, 0, saturated_loglik)


def count_tally(design: Design, theta: float = math.inf) -> Tally:
    """The sums of a response of counts, or an error if it is not one."""
    return Counts(design, design.schema.responses[0]).tally(theta)


def _pooled(name: str, block: Block) -> Floats:
    """The weight of each small count, then that of all the others, and then the number of rows."""
    y, totals = response_of(block), np.zeros(_POOLED + 1)
    for first in range(0, len(y), _SLICE):
        part = slice(first, first + _SLICE)
        _check_counts(name, y[part])
        weights = None if block.weights is None else block.weights[part]
        totals += np.bincount(np.minimum(y[part], _POOLED).astype(np.intp), weights, _POOLED + 1)
    return np.append(totals, len(y))


def _check_counts(name: str, y: Floats) -> None:
    if y.min() < 0:
        raise DataError(
            f"{name} holds {y.min():g}, but a count cannot be negative; if that is a code for a "
            "missing value, recode it"
        )
    if y.max() > _LARGEST:
        raise DataError(f"{name} holds {y.max():g}, which is past {_LARGEST:g}, the largest count")
    if (fractional := y != y.round()).any():
        raise DataError(
            f"{name} holds {y[fractional][0]}, but a count is a whole number; for a rate, give "
            "the count as the response, and add offset(log(exposure))"
        )


def _sum_of_large(function: Callable[[Floats], Floats], block: Block) -> Floats:
    y = response_of(block)
    large = y >= _POOLED
    weights = 1.0 if block.weights is None else block.weights[large]
    return np.asarray(np.sum(function(y[large]) * weights, axis=-1))


def _count_and_loglik(theta: float, y: Floats) -> Floats:
    return np.array([y, best_loglik(y, theta)])


def best_loglik(y: Floats, theta: float) -> Floats:
    """The log-probability of each count, where it is itself the mean."""
    if math.isinf(theta):
        return np.asarray(special.xlogy(y, y) - y - special.gammaln(y + 1))
    ways = -special.betaln(theta, y + 1) - np.log(theta + y)
    return np.asarray(ways - theta * np.log1p(y / theta) - y * np.log1p(theta / np.maximum(y, 1)))


def _spread(predictor: Predictor, block: Block) -> Floats:
    y, mean = response_of(block), np.maximum(POISSON.mean(predictor.fitted(block)), 1e-100)
    return np.asarray(np.sum(block.row_weights() * np.array([(y - mean) ** 2, y]) / mean, axis=1))


def poisson_overdispersion_note(problem: Problem, unit_estimates: Estimates) -> str:
    """What to say of counts that clearly vary more than a Poisson allows; or else nothing.

    Each ((y - mean)^2 - y) / mean has mean 0 and variance 2 for a Poisson, however small the mean,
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
        f"Overdispersion: the counts vary {ratio:.3g} times as much as a Poisson allows, so "
        "the standard errors are too small. Add what the model lacks, or use "
        "dispersion='estimate', covariance='HC3' or hm.negative_binomial."
    )
