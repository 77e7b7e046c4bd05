"""Tests of fit for groups of trials, which hold however small the expected counts.

The deviance and Pearson's statistic are chi-square only for well-filled groups. For any others,
each group's term has a mean and a variance under the fitted binomial, and those of the sum choose a
scaled chi-square. The part of the sum that is linear in the score is fixed by the fit, and so is
taken out of the variance.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hatmatrix.arrays import Floats, Integers
from hatmatrix.design import column_sums
from hatmatrix.inference.distributions import chi_square_p_value
from hatmatrix.inference.estimates import Estimates
from hatmatrix.inference.results import HypothesisTest, chi_square_test
from hatmatrix.lazy import special
from hatmatrix.models.families import LOGIT, response_of
from hatmatrix.models.likelihood.problem import Problem
from hatmatrix.models.likelihood.response import trials_of
from hatmatrix.report.cells import p_value

# The moments are sums over this many counts on each side of the expected one.
_SIDE = 16
_NEVER = 0.005
_GROUPS_AT_ONCE = 2**14
# The plain chi-square is kept if its mean and spread are right to this share of the spread.
_CLOSE = 0.15


def _terms(pearson: bool, events: Floats, trials: Floats, risks: Floats) -> Floats:
    """Each group's part of Pearson's statistic, or of the deviance."""
    if pearson:
        return trials * (events / trials - risks) ** 2 / LOGIT.variance(risks)
    return trials * LOGIT.deviance(events / trials, LOGIT.link(risks))


def _moments(pearson: bool, trials: Floats, risks: Floats, rarest: float) -> Floats:
    """Of each group's term: its mean, its variance and its covariance with the events.

    Counts that are `rarest` times as likely as the commonest, or less, are left out. They will
    not be met, but their vast terms would swamp the variance.
    """
    trials, risks = trials[:, np.newaxis], risks[:, np.newaxis]
    expected = trials * risks
    # A wide binomial is smooth, and every so many counts stand for them all.
    counts = expected.round() + np.ceil(np.sqrt(expected) / 2.5) * np.arange(-_SIDE, _SIDE + 1)
    events = np.clip(counts, 0, trials)
    logs = (
        events * LOGIT.link(risks)
        - special.gammaln(events + 1)
        - special.gammaln(trials - events + 1)
    )
    chances = np.exp(logs - logs.max(axis=1, keepdims=True)) * (events == counts)
    chances[chances < rarest] = 0
    chances /= chances.sum(axis=1, keepdims=True)
    terms = _terms(pearson, events, trials, risks)
    mean = np.sum(chances * terms, axis=1)
    gaps = terms - mean[:, np.newaxis]
    spreads = [np.sum(chances * gaps * other, axis=1) for other in (gaps, events - expected)]
    return np.array([mean, *spreads])


@dataclass(frozen=True, eq=False)
class Groups:
    """Each is described by its less likely outcome, whose risk keeps its digits."""

    problem: Problem
    unit_estimates: Estimates
    rows: Integers  # one row of the fit from each group
    events: Floats
    trials: Floats
    copies: Floats
    eta: Floats

    @classmethod
    def of(cls, problem: Problem, unit_estimates: Estimates) -> Groups:
        """The rows, if they are counts; or else the sets of rows that have the same regressors."""
        space, groups = problem.start.root, partial(cls, problem, unit_estimates)
        with problem.design as design:
            eta = design.collect(problem.predictor(unit_estimates).fitted)
            share, weights = design.collect(response_of), design.weights()
            share = np.where(eta > 0, 1 - share, share)
            if problem.tally.grouped_rows:
                trials = design.collect(trials_of)
                return groups(np.arange(design.n), share * trials, trials, weights / trials, eta)
            # Only equal rows are equal along a random direction.
            direction = space @ np.random.default_rng(0).normal(size=space.shape[1])
            point = replace(unit_estimates, shifted_coef=direction)
            keys = design.collect(problem.predictor(point).fitted)
        order = np.argsort(keys)
        starts = np.flatnonzero(np.diff(keys[order], prepend=-np.inf) > 1e-14 * np.abs(keys).max())
        events, trials = (np.add.reduceat(v[order], starts) for v in (weights * share, weights))
        return groups(order[starts], events, trials, np.ones(len(starts)), eta[order[starts]])

    @property
    def risks(self) -> Floats:
        return np.maximum(self.problem.likelihood.family.mean(-np.abs(self.eta)), 1e-100)

    @property
    def df(self) -> int:
        return round(float(self.copies.sum())) - int(self.unit_estimates.root.shape[1])

    @property
    def replicated(self) -> bool:
        """Whether most groups have several trials. A lone trial says nothing of its own risk."""
        return bool(np.average(self.trials >= 2, weights=self.copies) >= 0.5)

    def statistic(self, *, pearson: bool) -> float:
        return max(float(self.copies @ _terms(pearson, self.events, self.trials, self.risks)), 0)

    def test(self, *, pearson: bool) -> HypothesisTest:
        title, df = f"{'Pearson' if pearson else 'Deviance'} test of fit", self.df
        if df < 1:
            return chi_square_test(
                title, math.nan, 0, "The model has a coefficient for each group."
            )
        plain = chi_square_test(title, self.statistic(pearson=pearson), df)
        mean, spread = self._null_moments(pearson)
        if max(abs(mean - df), abs(spread - math.sqrt(2 * df))) <= _CLOSE * spread:
            return plain
        note = (
            f"Some expected counts are small, so p is for the statistic's own mean ({mean:.4g}) "
            f"and standard deviation ({spread:.3g}) under the model."
        )
        scale = spread**2 / (2 * mean)
        return replace(
            plain, p=float(chi_square_p_value(plain.statistic / scale, mean / scale)), note=note
        )

    def _null_moments(self, pearson: bool) -> tuple[float, float]:
        design, estimates = self.problem.design, self.unit_estimates
        trials, risks = np.maximum(self.trials.round(), 1), self.risks
        parts = [slice(i, i + _GROUPS_AT_ONCE) for i in range(0, len(trials), _GROUPS_AT_ONCE)]
        means, variances, covariances = self.copies * np.hstack(
            [_moments(pearson, trials[part], risks[part], _NEVER / len(trials)) for part in parts]
        )
        # A group's score is its excess of events times this, which for logit is 1.
        covariances *= self.problem.likelihood.family.slope(self.eta) / LOGIT.variance(risks)
        by_row = np.zeros(design.n)
        by_row[self.rows] = np.where(self.eta > 0, -covariances, covariances)
        sums = column_sums(design, by_row)[np.newaxis]
        fixed = np.square(estimates.coordinates.shifted_forms(sums) @ estimates.root).sum()
        # Each coefficient uses up one group's share.
        left = self.df / self.copies.sum()
        return left * means.sum(), math.sqrt(left * max(variances.sum() - fixed, 1e-12))


def overdispersion_note(problem: Problem, unit_estimates: Estimates, covariance: str) -> str:
    """For counts that vary more than the binomial allows, if the errors rely on it."""
    if not problem.tally.grouped_rows or covariance != "classical":
        return ""
    groups = Groups.of(problem, unit_estimates)
    if groups.df < 1 or not groups.replicated:
        return ""
    ratio = groups.statistic(pearson=True) / groups.df
    if ratio <= 1 or not (test := groups.test(pearson=False)).p < 0.05:
        return ""
    return (
        f"Overdispersion: the counts vary {ratio:.3g} times as much as the binomial allows "
        f"(deviance {test.statistic:.2f} on {groups.df:,} df, p = {p_value(test.p)}), so the "
        "standard errors are too small. Add what the model lacks, or use dispersion='estimate' "
        "or covariance='HC3'."
    )
