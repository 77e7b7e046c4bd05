"""The negative binomial's theta, by maximum likelihood.

The log-likelihood is that of a perfect fit, which depends on theta and the counts alone, less the
loss, whose derivatives in theta come with each pass over the rows.

Log theta climbs with the coefficients as one more of them: from a pilot fit if that is clearly
overdispersed, and else from Poisson's fit. On few rows, or if the climb fails, the coefficients are
refitted for each theta. The likelihood's slope in theta is then the slope of its profile, and a
root of that is the estimate.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from hatmatrix.algebra.block import Block, RowSource
from hatmatrix.arrays import Floats, added
from hatmatrix.design import Design
from hatmatrix.inference.prediction import Predictor
from hatmatrix.lazy import special
from hatmatrix.models.families import POISSON, NegativeBinomial, response_of
from hatmatrix.models.likelihood.count_response import Counts, best_loglik
from hatmatrix.models.likelihood.newton import Climb, Likelihood, Peak, Sums, climb, inverse_root
from hatmatrix.models.likelihood.problem import Pilot, Problem, fit_pilot

# Past this many times the mean count, theta adds too little variance to tell from none.
_LARGEST = 1e4
_STRIDE = math.log(4)
# A pilot that gains so much log-likelihood over Poisson's leaves no doubt about all the rows.
_CLEAR_GAIN = 20
# Up to this size of log theta, all its functions stay in range.
_FARTHEST = 200
_FEW_ROWS = 200


def _with_theta(likelihood: Likelihood, theta: float) -> Likelihood:
    return replace(likelihood, family=NegativeBinomial(theta=theta))


def _perfect_fit(theta: float, y: Floats) -> Floats:
    """Each count's log-probability where it is the mean, and two derivatives of that in theta."""
    slope = special.digamma(y + theta) - special.digamma(theta) - np.log1p(y / theta)
    bend = special.zeta(2, y + theta) - special.zeta(2, theta) + y / (y + theta) / theta
    return np.array([best_loglik(y, theta), slope, bend])


@dataclass(frozen=True, eq=False)
class _Joint:
    """The whole likelihood, at a point that is the coefficients and then log theta."""

    likelihood: Likelihood
    rows: RowSource
    counts: Counts

    def sums(self, point: Floats, *, information: bool = False) -> Sums:
        """The loss is minus the log-likelihood. Its derivatives in theta are not in log theta."""
        if not abs(point[-1]) < _FARTHEST:  # a wild step, which an infinite loss rejects
            return Sums(math.inf, 0, np.zeros(len(point)), np.zeros((0, 0)))
        theta = math.exp(point[-1])
        likelihood = _with_theta(self.likelihood, theta)
        sums = likelihood.sums(self.rows, point[:-1], information=information)
        loglik, slope, bend = self.counts.sum_of(partial(_perfect_fit, theta)).tolist()
        return sums._replace(
            loss=sums.loss - loglik,
            gradient=np.append(sums.gradient, theta * (slope - sums.theta_slope)),
            theta_slope=sums.theta_slope - slope,
            theta_bend=sums.theta_bend - bend,
        )

    def root(self, point: Floats, space: Floats) -> Floats | None:
        """Of the inverse information, which by expectation does not tie theta to the rest."""
        sums, theta = self.sums(point, information=True), math.exp(point[-1])
        # Of the loss's two forms of curvature in log theta, the larger gives the safer step.
        information = theta**2 * sums.theta_bend + max(theta * sums.theta_slope, 0)
        if not information > 0:
            return None
        root = np.pad(inverse_root(sums.r, space), (0, 1))
        root[-1, -1] = information**-0.5
        return root


def _moments(predictor: Predictor, block: Block) -> Floats:
    y, mean = response_of(block), POISSON.mean(predictor.fitted(block))
    terms = np.array([mean, mean**2, (y - mean) ** 2 - y])
    return np.asarray(np.sum(block.row_weights() * terms, axis=1))


def _first_guess(rows: RowSource, predictor: Predictor) -> tuple[float, float, bool]:
    """Log theta, the largest worth trying, and whether the moments about Poisson's fit gave it."""
    total, squares, excess = rows.reduce(partial(_moments, predictor), added)
    largest = math.log(_LARGEST * max(squares / total, 1))
    # A few large counts that are well fitted can hide the excess of the rest, so look even then.
    return (
        min(math.log(squares / excess), largest) if excess > 0 else 0.0,
        largest,
        bool(excess > 0),
    )


def _climb_in_sample(poisson: Problem, pilot: Pilot) -> tuple[Floats, Floats] | None:
    """The pilot's point with its root, if the sample is clearly overdispersed."""
    counts = Counts(pilot.sample, poisson.design.schema.responses[0])
    joint, tally = _Joint(pilot.likelihood, pilot.sample, counts), counts.tally()
    row_weight = tally.weight / tally.rows
    guess = _first_guess(pilot.sample, poisson.predictor(pilot.start))[0]
    reached = Climb(np.append(pilot.peak.coef, guess), math.inf, False)
    # A second start, with the information there, mends a poor guess.
    for _ in range(2):
        if not reached.arrived and (root := joint.root(reached.coef, pilot.start.root)) is not None:
            reached = climb(joint.sums, reached.coef, root, row_weight)
    gain = pilot.peak.loss - tally.log_constant - reached.loss
    if not (reached.arrived and gain > _CLEAR_GAIN * row_weight):
        return None
    root = joint.root(reached.coef, pilot.start.root)
    return None if root is None else (reached.coef, root)


def _from_pilot(poisson: Problem, pilot: Pilot, counts: Counts) -> Problem | None:
    if (found := _climb_in_sample(poisson, pilot)) is None:
        return None
    point, root = found[0], found[1] * math.sqrt(len(pilot.sample) / poisson.design.n)
    joint = _Joint(poisson.likelihood, poisson.design, counts)
    reached = climb(joint.sums, point, root, poisson.tolerance)
    return _problem_at(reached, poisson, counts) if reached.arrived else None


def _problem_at(reached: Climb, poisson: Problem, counts: Counts) -> Problem:
    theta = math.exp(reached.coef[-1])
    likelihood = _with_theta(poisson.likelihood, theta)
    start = replace(poisson.start, shifted_coef=reached.coef[:-1])
    return Problem(poisson.design, counts.tally(theta), likelihood, start, piloted=False, near=True)


class _Profile:
    """The fits for one theta after another, each starting from the last."""

    def __init__(self, problem: Problem, counts: Counts) -> None:
        self.problem = problem
        self.joint = _Joint(problem.likelihood, problem.design, counts)

    def fit(self, theta: float) -> Peak:
        """The peak in the coefficients. `problem` becomes that of this theta."""
        self.problem = replace(self.problem, likelihood=_with_theta(self.problem.likelihood, theta))
        peak = self.problem.peaks(self.problem.start)[0]
        # Separated rows would run further with each fit, until they had no information left.
        if peak.is_finite:
            reached = replace(self.problem.start, shifted_coef=peak.coef)
            self.problem = replace(self.problem, start=reached, piloted=False)
        return peak

    def slope(self, log_theta: float) -> float:
        coef = self.fit(math.exp(log_theta)).coef
        return float(self.joint.sums(np.append(coef, log_theta)).gradient[-1])


def _from_poisson(problem: Problem, counts: Counts) -> Problem:
    profile = _Profile(problem, counts)
    peak, poisson = profile.fit(math.inf), profile.problem
    if not poisson.tally.response:
        return poisson
    predictor = poisson.predictor(replace(poisson.start, shifted_coef=peak.coef))
    here, largest, by_moments = _first_guess(poisson.design, predictor)
    poisson_loglik = poisson.tally.log_constant - peak.loss
    point = np.append(peak.coef, here)
    if (
        (problem.piloted or (peak.is_finite and problem.design.n >= _FEW_ROWS))
        and by_moments
        and (root := profile.joint.root(point, peak.root)) is not None
    ):
        reached = climb(profile.joint.sums, point, root, poisson.tolerance)
        if reached.arrived and reached.coef[-1] < largest and -reached.loss > poisson_loglik:
            return _problem_at(reached, poisson, counts)
    from scipy.optimize import brentq

    slope = cache(profile.slope)
    stride = math.copysign(_STRIDE, slope(here))
    while slope(here + stride) * stride > 0:
        here += stride
        if here > largest:
            return poisson
    theta = math.exp(brentq(slope, here, here + stride, xtol=1e-8))
    loss, tally = profile.fit(theta).loss, counts.tally(theta)
    if tally.log_constant - loss <= poisson_loglik:
        return poisson
    return replace(profile.problem, tally=tally)


def problem_at_best_theta(design: Design) -> Problem:
    """The problem whose family has the estimate of theta, which may be infinite."""
    counts, family = Counts(design, design.schema.responses[0]), NegativeBinomial()
    tally = counts.tally()
    pilot = fit_pilot(design, family, tally)
    poisson = Problem.after(pilot, design, family, tally)
    climbed = _from_pilot(poisson, pilot, counts) if pilot else None
    return climbed or _from_poisson(poisson, counts)


def theta_error(problem: Problem, coef: Floats, theta: float) -> float:
    """The standard error from the observed information, with the means held; NaN if infinite."""
    if math.isinf(theta):
        return math.nan
    with problem.design as design:
        joint = _Joint(problem.likelihood, design, Counts(design, design.schema.responses[0]))
        information = joint.sums(np.append(coef, math.log(theta))).theta_bend
    return information**-0.5 if information > 0 else math.nan
