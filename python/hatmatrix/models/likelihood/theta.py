"""The negative binomial's theta, by maximum likelihood.

The coefficients are refitted for each theta. The likelihood's slope in theta at those coefficients
is then the slope of its profile, and a root of that is the estimate.
"""

from __future__ import annotations

import math
import operator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats, added
from hatmatrix.design import Design
from hatmatrix.inference.prediction import Predictor
from hatmatrix.lazy import special
from hatmatrix.models.families import POISSON, NegativeBinomial, response_of
from hatmatrix.models.likelihood.count_response import count_tally, distinct_counts
from hatmatrix.models.likelihood.problem import Problem

# Past this many times the mean count, theta adds too little variance to tell from none.
_LARGEST = 1e4
_STRIDE = math.log(4)


def _moments(predictor: Predictor, block: Block) -> Floats:
    y, mean = response_of(block), POISSON.mean(predictor.fitted(block))
    terms = np.array([mean, mean**2, (y - mean) ** 2 - y])
    return np.asarray(np.sum(block.row_weights() * terms, axis=1))


def _slope_in_theta(theta: float, predictor: Predictor, block: Block) -> float:
    y, mean = response_of(block), POISSON.mean(predictor.fitted(block))
    counts, totals = distinct_counts(block)
    of_counts = totals * (special.digamma(counts + theta) - special.digamma(theta))
    of_means = block.row_weights() * ((mean - y) / (mean + theta) - np.log1p(mean / theta))
    return float(of_counts.sum() + of_means.sum())


class _Profile:
    """The fits for one theta after another, each starting from the last."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def fit(self, theta: float) -> tuple[float, Predictor]:
        """The loss and the predictor. `problem` becomes that of this theta."""
        likelihood = replace(self.problem.likelihood, family=NegativeBinomial(theta=theta))
        self.problem = replace(self.problem, likelihood=likelihood)
        peak = self.problem.peaks(self.problem.start)[0]
        reached = replace(self.problem.start, shifted_coef=peak.coef)
        # Separated rows would run further with each fit, until they had no information left.
        if peak.is_finite:
            self.problem = replace(self.problem, start=reached, piloted=False)
        return peak.loss, self.problem.predictor(reached)

    def slope(self, log_theta: float) -> float:
        theta = math.exp(log_theta)
        of_block = partial(_slope_in_theta, theta, self.fit(theta)[1])
        return theta * float(self.problem.design.reduce(of_block, operator.add))


def problem_at_best_theta(design: Design) -> Problem:
    """The problem whose family has the estimate of theta, which may be infinite."""
    from scipy.optimize import brentq

    profile = _Profile(Problem.of(design, NegativeBinomial(), count_tally(design)))
    poisson_loss, predictor = profile.fit(math.inf)
    poisson = profile.problem
    if not poisson.tally.response:
        return poisson
    total, squares, excess = design.reduce(partial(_moments, predictor), added)
    largest = math.log(_LARGEST * max(squares / total, 1))
    # A few large counts that are well fitted can hide the excess of the rest, so look even then.
    here = min(math.log(squares / excess), largest) if excess > 0 else 0.0
    slope = cache(profile.slope)
    stride = math.copysign(_STRIDE, slope(here))
    while slope(here + stride) * stride > 0:
        here += stride
        if here > largest:
            return poisson
    theta = math.exp(brentq(slope, here, here + stride, xtol=1e-8))
    loss, sums = profile.fit(theta)[0], count_tally(design, theta)
    if sums.log_constant - loss <= poisson.tally.log_constant - poisson_loss:
        return poisson
    return replace(profile.problem, tally=sums)
