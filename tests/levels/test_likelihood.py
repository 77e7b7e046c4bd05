"""Logit and the power transformations under the null."""

import numpy as np
import pytest
from scipy.special import expit

import hatmatrix as hm
from tests.support.levels import assert_level, skewed_regressors, uneven_groups

pytestmark = pytest.mark.filterwarnings("ignore:.*separation")


def assert_levels(p_values):
    for column in np.transpose(p_values):
        assert_level(column < 0.05)


def test_logit_tests_effects_and_fit():
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        x = np.column_stack([skewed_regressors(rng, 200, 2), uneven_groups(rng, 200, 3) == 1])
        y = rng.random(200) < expit(x[:, 0] - 2)
        fit = hm.logit(x, y)
        ratio = hm.compare(hm.logit(x[:, :1], y), fit)
        effects = hm.marginal_effects(fit).p.iloc[1:]
        found.append([*fit.table().p.iloc[2:], *effects, ratio.p, hm.goodness_of_fit(fit).p])
    assert_levels(found)


@pytest.mark.parametrize("firth", [False, True])
def test_the_ratio_behind_profile_intervals(firth):
    rng, ratios = np.random.default_rng(1), []
    for _ in range(100):
        x = skewed_regressors(rng, 150)
        fit = hm.logit(x, rng.random(150) < expit(x[:, 0] - 2), firth=firth)
        ratios.append(2 * (fit.restrict("x0 = 1").peaks[0].loss - fit.peaks[0].loss))
    assert_level(np.array(ratios) > 3.841459)


@pytest.mark.parametrize(("groups", "most", "intercept"), [(56, 30, -3), (300, 4, -1)])
def test_goodness_of_fit_with_small_expected_counts(groups, most, intercept):
    rng, found = np.random.default_rng(2), []
    for _ in range(200):
        x, trials = skewed_regressors(rng, groups), rng.integers(2, most, groups)
        fit = hm.logit(x, rng.binomial(trials, expit(intercept + x[:, 0] / 2)), trials=trials)
        found.append([hm.goodness_of_fit(fit, test=test).p for test in ("deviance", "pearson")])
    assert_levels(found)


def test_robust_errors_from_a_few_rows_of_counts():
    rng, x, trials = np.random.default_rng(3), np.arange(4.0), np.array([400, 100, 50, 200])
    fits = (
        hm.logit(x, rng.binomial(trials, 0.3), trials=trials, covariance="HC3") for _ in range(200)
    )
    assert_levels([fit.table().p.iloc[1:] for fit in fits])


def test_box_cox_with_many_regressors():
    rng, found = np.random.default_rng(4), []
    for _ in range(150):
        x = skewed_regressors(rng, 16, 6)
        result = hm.box_cox(x, np.exp(x.sum(axis=1) / 5 + rng.normal(0, 0.3, 16)))
        found.append(result.test(0).p < 0.05)
        assert found[-1] != (result.interval[0] <= 0 <= result.interval[1])
    assert_level(found)


def test_box_tidwell():
    rng, rows = np.random.default_rng(5), []
    for _ in range(100):
        x = skewed_regressors(rng, 40)
        rows.append(
            hm.box_tidwell(x, x[:, 0] + rng.normal(0, 0.5, 40), transform="x0").table().iloc[0]
        )
    assert_level([row.p < 0.05 for row in rows])
    assert_level([not row.lower < 1 < row.upper for row in rows])
