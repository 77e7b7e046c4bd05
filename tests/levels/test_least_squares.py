"""Least squares holds its levels, with skewed regressors and uneven groups."""

import numpy as np
import pytest

import hatmatrix as hm
from tests.support.levels import assert_level, skewed_regressors, uneven_groups

ROWS, SAMPLES = 60, 300
RANDOM = np.random.default_rng(0)
GROUPS = uneven_groups(RANDOM, ROWS, 12)
X = np.column_stack([skewed_regressors(RANDOM, ROWS, 2), np.isin(GROUPS, [1, 6, 9])])
NOISE = RANDOM.normal(size=(ROWS, SAMPLES))
NEW = np.array([[1.0, 1, 0], [8, 0.5, 1]])


def excludes(table, truth=0):
    return bool(((table.lower > truth) | (table.upper < truth)).any())


@pytest.mark.parametrize("kind", ["classical", "HC0", "HC3", "cluster"])
def test_tests_and_intervals(kind):
    y, options = NOISE, {"covariance": kind}
    if kind == "cluster":
        y, options = (
            NOISE + np.random.default_rng(1).normal(size=(12, SAMPLES))[GROUPS],
            {kind: GROUPS},
        )
    elif kind != "classical":
        y = NOISE * (1 + X[:, :1]) ** 0.25
    rejections = [
        [
            *(fit.table().p < 0.05),
            fit.overall_test.p < 0.05,
            excludes(fit.table(adjust="bonferroni")),
            excludes(fit.predict(NEW, interval="mean", adjust="scheffe")),
        ]
        for fit in hm.ols(X, y, **options).fits
    ]
    for column in np.array(rejections).T:
        assert_level(column)


def test_restrictions_predictions_and_several_responses():
    fits, smaller = hm.ols(X, NOISE).fits, hm.ols(X[:, :1], NOISE).fits
    future = np.random.default_rng(2).normal(size=SAMPLES)
    rejections = [
        [
            hm.compare(small, fit).p < 0.05,
            fit.restrict([[0, 1, -1, 0]]).test([[0, 0, 0, 1]]).p < 0.05,
            excludes(fit.predict(NEW[1:], interval="prediction"), value),
        ]
        for fit, small, value in zip(fits, smaller, future, strict=True)
    ]
    for column in np.array(rejections).T:
        assert_level(column, exact=True)
    pairs = np.split(NOISE, SAMPLES // 2, axis=1)
    assert_level([hm.ols(X, y).test(np.eye(4)[1:]).p < 0.05 for y in pairs], exact=True)
