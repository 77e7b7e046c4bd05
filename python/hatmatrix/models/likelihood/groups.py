"""Tests of fit for groups of trials, which hold however small the expected counts.

The deviance and Pearson's statistic are chi-square only for well-filled groups. For any others,
each group's term has a mean and a variance under the fitted binomial, and those of the sum choose a
scaled chi-square. The part of the sum that is linear in the score is fixed by the fit, and so is
taken out of the variance.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from hatmatrix.arrays import Floats, Integers
from hatmatrix.inference.distributions import chi_square_p_value
from hatmatrix.inference.results import HypothesisTest, chi_square_test
from hatmatrix.models.likelihood.newton import probability
from hatmatrix.models.likelihood.response import shares, trials_of
from hatmatrix.report.cells import p_value

if TYPE_CHECKING:
    from hatmatrix.models.likelihood.fit import LogitFit

# The moments are sums over this many counts on each side of the expected one.
_SIDE = 16
_NEVER = 0.005
_GROUPS_AT_ONCE = 2**14
# The plain chi-square is kept if its mean and spread are right to this share of the spread.
_CLOSE = 0.15


def _terms(pearson: bool, events: Floats, trials: Floats, risks: Floats) -> Floats:
    from scipy.special import rel_entr

    expected = trials * risks
    if pearson:
        return (events - expected) ** 2 / (expected * (1 - risks))
    return np.asarray(
        2 * (rel_entr(events, expected) + rel_entr(trials - events, trials - expected))
    )


def _moments(pearson: bool, trials: Floats, risks: Floats, rarest: float) -> Floats:
    """Of each group's term: its mean, its variance and its covariance with the events.

    Counts that are `rarest` times as likely as the commonest, or less, are left out. They will
    not be met, but their vast terms would swamp the variance.
    """
    from scipy.special import gammaln

    trials, risks = trials[:, np.newaxis], risks[:, np.newaxis]
    expected = trials * risks
    # A wide binomial is smooth, and every so many counts stand for them all.
    counts = expected.round() + np.ceil(np.sqrt(expected) / 2.5) * np.arange(-_SIDE, _SIDE + 1)
    events = np.clip(counts, 0, trials)
    logs = events * np.log(risks / (1 - risks)) - gammaln(events + 1) - gammaln(trials - events + 1)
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

    fit: LogitFit
    rows: Integers  # one row of the fit from each group
    events: Floats
    trials: Floats
    copies: Floats
    eta: Floats

    @classmethod
    def of(cls, fit: LogitFit) -> Groups:
        """The rows, if they are counts; or else the sets of rows that have the same regressors."""
        design = fit.design
        with design.unchanged():
            eta, share = design.collect(fit.predictor.fitted), design.collect(shares)
            weights, trials = design.weights(), design.collect(trials_of)
            share = np.where(eta > 0, 1 - share, share)
            if fit.problem.counts.mixed:
                return cls(fit, np.arange(fit.n), share * trials, trials, weights / trials, eta)
            # Only equal rows are equal along a random direction.
            direction = fit.problem.space @ np.random.default_rng(0).normal(
                size=fit.problem.space.shape[1]
            )
            point = replace(fit.unit_estimates, shifted_coef=direction)
            keys = design.collect(replace(fit.predictor, estimates=point).fitted)
        order = np.argsort(keys)
        starts = np.flatnonzero(np.diff(keys[order], prepend=-np.inf) > 1e-14 * np.abs(keys).max())
        events, trials = (np.add.reduceat(v[order], starts) for v in (weights * share, weights))
        return cls(fit, order[starts], events, trials, np.ones(len(starts)), eta[order[starts]])

    @property
    def risks(self) -> Floats:
        return np.maximum(probability(-np.abs(self.eta)), 1e-100)

    @property
    def df(self) -> int:
        return round(float(self.copies.sum())) - self.fit.rank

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
        fit, trials, risks = self.fit, np.maximum(self.trials.round(), 1), self.risks
        parts = [slice(i, i + _GROUPS_AT_ONCE) for i in range(0, len(trials), _GROUPS_AT_ONCE)]
        means, variances, covariances = self.copies * np.hstack(
            [_moments(pearson, trials[part], risks[part], _NEVER / len(trials)) for part in parts]
        )
        by_row = np.zeros(fit.n)
        by_row[self.rows] = np.where(self.eta > 0, -covariances, covariances)
        sums = fit.unit_estimates.coordinates.shifted_forms(
            fit.design.column_sums(by_row)[np.newaxis]
        )
        fixed = np.square(sums @ fit.unit_estimates.root).sum()
        # Each coefficient uses up one group's share.
        left = self.df / self.copies.sum()
        return left * means.sum(), math.sqrt(left * max(variances.sum() - fixed, 1e-12))


def overdispersion_note(fit: LogitFit) -> str:
    """For counts that vary more than the binomial allows, if the errors rely on it."""
    if not fit.problem.counts.mixed or fit.covariance != "classical":
        return ""
    groups = Groups.of(fit)
    if groups.df < 1 or not groups.replicated:
        return ""
    ratio = groups.statistic(pearson=True) / groups.df
    if ratio <= 1 or not (test := groups.test(pearson=False)).p < 0.05:
        return ""
    return (
        f"Overdispersion: the counts vary {ratio:.3g} times as much as the binomial allows "
        f"(deviance {test.statistic:.2f} on {groups.df:,} df, p = {p_value(test.p)}), so the "
        "standard errors are too small. Add what the model lacks, or use covariance='HC3'."
    )
