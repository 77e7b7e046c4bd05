"""Restricted fits and tests of linear hypotheses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import null_space

import hatmatrix as hm
from tests.support.cases import D

CEMENT = hm.datasets.load("cement")


def test_a_restricted_fit_has_t_intervals_on_its_own_df():
    row = hm.ols("y ~ x + z", D).restrict("x + z = 1").table().loc["x"]
    expected = [1.05, 0.244523, 4, 0.371094, 1.728906]
    assert_allclose(row[["estimate", "se", "df", "lower", "upper"]], expected, rtol=2e-6)


def test_redundant_equations_are_dropped_and_inconsistent_ones_refused():
    fit = hm.ols("y ~ .", CEMENT)
    restricted = fit.restrict("x1 - x2 = 1, x3 + x4 = 0, x1 + x3 = x2 - x4 + 1")
    assert_allclose(restricted.coef[["x1", "x3"]], [1.548034, 0.110117], rtol=5e-6)
    assert (restricted.rss, restricted.df_resid) == (pytest.approx(48.061832), 10)
    assert restricted.restrict("x3 = -x4").df_resid == 10
    with pytest.raises(hm.DataError, match="contradicts"):
        restricted.restrict("x1 = x2")
    with pytest.raises(hm.DataError, match="nothing to test"):
        restricted.test("x3 + x4")


def test_a_fixed_coefficient_has_no_error_and_no_test():
    row = hm.ols("y ~ .", CEMENT).restrict("x1 + x2 = 2, x1 - x2 = 1").table().loc["x1"]
    assert_allclose(row[["estimate", "se", "p"]], [1.5, 0, np.nan])


def test_restrictions_that_identify_cost_no_df():
    plants = hm.datasets.load("plantgrowth")
    dummies = {level: plants.group == level for level in ("ctrl", "trt1", "trt2")}
    with pytest.warns(hm.HatmatrixWarning):
        fit = hm.ols(
            "weight ~ ctrl + trt1 + trt2",
            plants.assign(**dummies).astype(dict.fromkeys(dummies, float)),
        )
    assert_allclose(fit.estimate("trt2 - ctrl").iloc[0, :2], [0.494, 0.278782], rtol=2e-6)
    effects = fit.restrict("ctrl + trt1 + trt2 = 0")
    means = plants.groupby("group", observed=True).weight.mean()
    assert_allclose(effects.coef, [means.mean(), *(means - means.mean())])
    assert (effects.df_resid, effects.rss, effects.aliased) == (27, pytest.approx(fit.rss), ())


@pytest.mark.filterwarnings("ignore::hatmatrix.HatmatrixWarning")
@pytest.mark.parametrize("seed", range(30))
def test_equals_least_squares_on_the_null_space(seed):
    random = np.random.default_rng(seed)
    x, y = random.normal(3, 1, (20, 5)), random.normal(size=20)
    if seed % 2:
        x[:, 3] = x[:, 0] - 2 * x[:, 1] + 1
    weights = random.uniform(0.5, 2, 20)
    matrix = random.normal(size=(random.integers(1, 5), 6))
    values = random.normal(size=len(matrix))
    parent = hm.ols(x, y, weights=weights)
    fit = parent.restrict(matrix, values)

    design = np.column_stack([np.ones(20), x]) * np.sqrt(weights)[:, None]
    start, free = np.linalg.lstsq(matrix, values)[0], null_space(matrix)
    step, rss, rank, _ = np.linalg.lstsq(design @ free, y * np.sqrt(weights) - design @ start)
    assert_allclose(fit.coef, start + free @ step, atol=1e-9)
    assert_allclose([fit.rss, weights @ fit.residuals**2], rss[0])
    assert fit.df_resid == 20 - rank
    cov = free @ np.linalg.inv(free.T @ design.T @ design @ free) @ free.T * fit.sigma**2
    assert_allclose(fit.cov, cov, rtol=1e-6, atol=1e-10)
    if not seed % 2:
        expected = (fit.rss - parent.rss) / len(matrix) / parent.sigma**2
        assert parent.test(matrix, values).statistic == pytest.approx(expected)


def test_the_ellipse_is_where_the_test_is_on_the_edge():
    fit = hm.ols("y ~ .", CEMENT, covariance="HC1")
    for point in fit.ellipse(["x1", "x2"], level=0.9, points=5).to_numpy():
        assert fit.test(np.eye(5)[1:3], point).p == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("equations", "cause"),
    [
        ([[1, 2]], "5 coefficients"),
        ([np.full(5, np.nan)], "missing"),
        ({"x9": 1}, "x9"),
        (None, ""),
    ],
)
def test_bad_matrices(equations, cause):
    with pytest.raises(hm.DataError, match=cause or "matrix"):
        hm.ols("y ~ .", CEMENT).test(equations)
