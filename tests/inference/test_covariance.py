"""Robust and clustered covariance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hatmatrix as hm
from tests.support.cases import G
from tests.support.reference import r_answers

R = r_answers("ols")
CARS = hm.datasets.load("mtcars")
FORMULA = "mpg ~ wt + hp + factor(cyl)"
KINDS = ["HC0", "HC1", "HC2", "HC3"]


@pytest.mark.parametrize("kind", KINDS)
def test_matches_sandwich(kind):
    fit = hm.ols(FORMULA, CARS, weights="carb", covariance=kind)
    assert_allclose(fit.cov, R["robust"][kind], rtol=1e-9)


def test_clusters_match_sandwich_and_set_the_df():
    fit = hm.ols(FORMULA, CARS, weights="carb", cluster="gear")
    assert_allclose(fit.cov, R["cluster"], rtol=1e-9)
    table = fit.table()
    assert_allclose(table.p, 2 * stats.t.sf(abs(table.statistic), table.df))
    assert (table.df <= 2).all()
    assert "outnumber the clusters" in fit.overall_test.note
    assert np.isnan(fit.overall_test.p)


def test_every_test_and_interval_honours_the_choice():
    fit = hm.ols(FORMULA, CARS, weights="carb", covariance="HC3")
    assert fit.test("wt = -3, hp = 0").statistic == pytest.approx(R["robust_f"])
    row = np.array([1, 3, 100, 0, 1])
    se = np.sqrt(row @ np.array(R["robust"]["HC3"]) @ row)
    assert fit.estimate([row]).se.item() == pytest.approx(se)
    new = {"wt": [3], "hp": [100], "cyl": [8]}
    assert fit.predict(new, interval="mean").se.item() == pytest.approx(se)
    assert fit.overall_test.p == pytest.approx(fit.test(np.eye(5)[1:]).p)


@pytest.mark.parametrize("options", [{"covariance": "HC3"}, {"cluster": "carb"}])
def test_a_restricted_fit_has_the_covariance_of_the_reduced_model(options):
    restricted = hm.ols("mpg ~ wt + qsec + hp", CARS, **options).restrict("wt = qsec, hp = 0")
    reduced = hm.ols("mpg ~ I(wt + qsec)", CARS, **options)
    assert_allclose(restricted.se, [*reduced.se, reduced.se.iloc[1], 0])


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_that_fits_itself_gives_no_standard_error(kind):
    fit = hm.ols("y ~ g", G[:7], covariance=kind)
    assert fit.se.isna().tolist() == [False, False, True]
    assert "fitted exactly" in repr(fit)


def test_cluster_effects_get_no_test_on_rounding():
    assert hm.ols("y ~ g", G, cluster="g").table().p.isna().all()


def test_many_blocks_equal_the_definition():
    random = np.random.default_rng(0)
    n = 300_000
    x = random.normal(size=(n, 12)).astype(np.float32)
    y, groups = x[:, 0] * random.normal(size=n), random.integers(0, 90_000, n)
    design = np.column_stack([np.ones(n), x])
    bread = np.linalg.inv(design.T @ design)
    scores = design * (y - design @ (bread @ (design.T @ y)))[:, None]
    expected = bread @ scores.T @ scores @ bread
    assert_allclose(hm.ols(x, y, covariance="HC0").cov, expected, atol=1e-15)
    sums, count = np.array([np.bincount(groups, s) for s in scores.T]), len(set(groups))
    expected = bread @ sums @ sums.T @ bread * count / (count - 1) * (n - 1) / (n - 13)
    assert_allclose(hm.ols(x, y, cluster=groups).cov, expected, atol=1e-15)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"covariance": "hc3"}, "'HC3'"),
        ({"covariance": "HC3", "cluster": "gear"}, "cannot be combined"),
        ({"cluster": np.zeros(32)}, "at least two"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.ols("mpg ~ wt", CARS, **options)
