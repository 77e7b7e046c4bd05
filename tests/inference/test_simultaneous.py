"""Simultaneous intervals, and power."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hatmatrix as hm
from hatmatrix.inference.estimates import Estimates
from tests.support.reference import r_answers

CEMENT = hm.datasets.load("cement")
SLOPES = ["x1", "x2", "x3", "x4"]


@pytest.mark.parametrize(
    ("adjust", "critical", "error"),
    [
        ("bonferroni", 3.205956, 1e-6),
        ("scheffe", 3.918088, 1e-6),
        ("max-modulus", 3.127462, 1e-6),
        ("max-t", 2.50, 5e-3),
    ],
)
def test_multipliers(adjust, critical, error):
    table = hm.ols("y ~ .", CEMENT).estimate(SLOPES, adjust=adjust)
    assert_allclose((table.upper - table.estimate) / table.se, critical, atol=error)


def test_max_t_matches_multcomp_repeats_and_states_its_error():
    fit = hm.ols("y ~ .", CEMENT)
    table = fit.estimate(SLOPES, adjust="max-t")
    assert_allclose(table.p, r_answers("ols")["max_t"], atol=3e-4)
    assert table.equals(fit.estimate(SLOPES, adjust="max-t"))
    assert 0 < table.attrs["error"] < 2e-4
    pair = Estimates.plain("ab", np.zeros(2), np.linalg.cholesky([[1, 0.5], [0.5, 1]]), 27)
    assert pair.table(adjust="max-t").attrs["critical"] == pytest.approx(2.33341, abs=2e-4)


def test_holm_steps_down():
    fit = hm.ols("y ~ x1 + x2 + x4", CEMENT)
    single = fit.estimate(["x1", "x2", "x4"]).p.to_numpy()
    assert_allclose(fit.estimate(["x1", "x2", "x4"], adjust="holm").p, single * [3, 2, 1])


def test_scheffe_counts_the_rank_and_not_the_forms():
    table = hm.ols("y ~ .", CEMENT).estimate(["x1", "x2", "x1 - x2"], adjust="scheffe")
    assert table.attrs["critical"] ** 2 == pytest.approx(2 * stats.f.ppf(0.95, 2, 8))


@pytest.mark.parametrize("interval", ["mean", "prediction"])
@pytest.mark.parametrize("adjust", ["bonferroni", "holm", "scheffe", "max-t", "max-modulus"])
def test_coverage_by_simulation(adjust, interval):
    random, draws = np.random.default_rng(1), 40_000
    x, new = np.linspace(0, 1, 12)[:, None], np.linspace(-3, 4, 60 if interval == "mean" else 4)
    fit = hm.ols(x, random.normal(size=12))
    band = fit.predict(new[:, None], interval=interval, adjust=adjust, level=0.9)
    margin = ((band.upper - band.estimate) / fit.sigma).to_numpy()[:, None]

    coef, rss, *_ = np.linalg.lstsq(np.vander(x[:, 0], 2), random.normal(size=(12, draws)))
    truth = 0 if interval == "mean" else random.normal(size=(len(new), draws))
    covered = (abs(np.vander(new, 2) @ coef - truth) <= margin * np.sqrt(rss / 10)).all(axis=0)
    assert covered.mean() > 0.895
    if adjust == "max-t" or (adjust, interval) == ("scheffe", "mean"):
        assert covered.mean() < 0.906


def test_a_family_past_the_limit_is_refused():
    with pytest.raises(hm.DataError, match="limit"):
        hm.ols([1, 2, 4], [1, 2, 3]).predict(np.arange(1e5), interval="prediction", adjust="max-t")


def test_power_and_sample_size():
    assert hm.power(5, df=(3, 16)) == pytest.approx(0.353559, abs=1e-6)
    assert hm.power(5, df=3) == pytest.approx(0.440509, abs=1e-6)
    n = hm.sample_size(0.1, df=2, parameters=5, power=0.9)
    assert hm.power((n - 1) * 0.1, df=(2, n - 6)) < 0.9 <= hm.power(n * 0.1, df=(2, n - 5))
    with pytest.raises(hm.DataError, match="too small"):
        hm.sample_size(0, df=1)
