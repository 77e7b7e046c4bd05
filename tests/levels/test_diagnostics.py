"""Under the null, each diagnostic test rejects no more often than it says."""

import numpy as np
import pytest
from scipy import stats

import hatmatrix as hm
from tests.support.levels import assert_level, skewed_regressors, uneven_groups

NORMALITY = (
    "shapiro-wilk",
    "shapiro-francia",
    "anderson-darling",
    "jarque-bera",
    "dagostino",
    "lilliefors",
)


def dummies(sizes):
    return np.repeat(np.eye(len(sizes)), sizes, axis=0)[:, 1:]


def null_fits(x, samples, *, weighted=False):
    random = np.random.default_rng(1)
    weights = random.lognormal(size=len(x)) if weighted else None
    for _ in range(samples):
        errors = random.normal(size=len(x)) / np.sqrt(weights if weighted else 1)
        yield hm.ols(x, x @ np.arange(1, x.shape[1] + 1) + errors, weights=weights)


def assert_levels(fits, tests, *, exact=False):
    p = np.array([[test(fit).p for test in tests] for fit in fits])
    assert not np.isnan(p).any()
    for column in p.T:
        assert_level(column < 0.05, exact=exact)


@pytest.mark.parametrize("weighted", [False, True])
def test_exact_tests_with_skewed_regressors_and_uneven_groups(weighted):
    random = np.random.default_rng(0)
    x = skewed_regressors(random, 8, 2)[uneven_groups(random, 30, 8)]
    tests = [
        hm.outlier_test,
        hm.lack_of_fit,
        hm.nonadditivity,
        lambda fit: hm.without_rows(fit, [0, 1, 2]).test,
    ]
    assert_levels(null_fits(x, 200, weighted=weighted), tests, exact=True)


@pytest.mark.parametrize(("rows", "samples"), [(12, 100), (210, 300)])
def test_durbin_watson(rows, samples):
    x = np.sort(skewed_regressors(np.random.default_rng(0), rows, 2), axis=0)
    assert_levels(null_fits(x, samples, weighted=True), [hm.durbin_watson], exact=True)


DESIGNS = {
    "skewed": skewed_regressors(np.random.default_rng(0), 40, 12),
    "single rows": dummies([30] + [1] * 10),
    "pairs": dummies([2] * 25),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_normality(name):
    tests = [lambda fit, test=test: hm.normality(fit, test=test) for test in NORMALITY]
    assert_levels(null_fits(DESIGNS[name], 120, weighted=name == "skewed"), tests)


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (dummies([4] * 10), {"studentize": False}),
        (DESIGNS["single rows"], {"against": "fitted"}),
        (dummies([2] * 10 + [3]), {}),
        (DESIGNS["skewed"][:20, :3], {}),
    ],
)
def test_breusch_pagan(x, options):
    assert_levels(null_fits(x, 100), [lambda fit: hm.breusch_pagan(fit, **options)])


def test_breusch_pagan_says_that_pairs_fix_its_statistic():
    test = hm.breusch_pagan(next(null_fits(DESIGNS["pairs"], 1)))
    assert np.isnan(test.p)
    assert "fixes the statistic" in test.note


def test_a_simulated_p_value_still_finds_unequal_variances():
    x = dummies([4] * 10)
    y = np.random.default_rng(0).normal(size=40) * (1 + 30 * x[:, 0])
    test = hm.breusch_pagan(hm.ols(x, y), studentize=False)
    assert test.p < 0.01
    assert "simulated" in test.note


def test_rows_of_leverage_one_play_no_part_in_normality():
    y = np.random.default_rng(0).exponential(size=40)
    test = hm.normality(hm.ols(DESIGNS["single rows"], y))
    assert test.p == pytest.approx(stats.shapiro(y[:30]).pvalue)
