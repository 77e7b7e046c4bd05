"""Each iterative fit against SciPy from several starts, on heavy tails and near separation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import hatmatrix as hm

pytestmark = pytest.mark.filterwarnings("ignore:.*separation")
CRITICAL = 3.841459


def awkward(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(8, 50), rng.integers(1, 3)
    x = np.exp(3 * rng.normal(size=shape)) if seed % 2 else rng.standard_cauchy(shape)
    risks = special.expit(x @ rng.normal(0, 3, shape[1]) - rng.normal())
    return x, 1.0 * (rng.random(len(x)) < risks)


def loss(coef, x, y, firth):
    """Minus the log-likelihood, and its gradient."""
    x = np.column_stack([np.ones(len(y)), x])
    eta = x @ coef
    risks = special.expit(eta)
    value, residuals = np.logaddexp(0, eta * (1 - 2 * y)).sum(), y - risks
    if firth:
        q, r = np.linalg.qr(x * np.sqrt(risks * special.expit(-eta) + 1e-300)[:, None])
        value -= np.log(np.abs(np.diag(r)) + 1e-300).sum()
        residuals = residuals + np.sum(q * q, axis=1) * (0.5 - risks)
    return value, -x.T @ residuals


def least_loss(x, y, firth, last=()):
    """With the last coefficient held, if it is given."""
    rng, free = np.random.default_rng(0), x.shape[1] + 1 - len(last)

    def held(coef):
        value, gradient = loss(np.append(coef, last), x, y, firth)
        return value, gradient[:free]

    starts = rng.normal(size=(6, free)) * 10 ** rng.uniform(-3, 1, (6, free))
    return min(optimize.minimize(held, start, jac=True).fun for start in starts)


@pytest.mark.parametrize("firth", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_logit_and_its_restriction(seed, firth):
    x, y = awkward(seed)
    fit = hm.logit(x, y, firth=firth)
    assert loss(fit.unit_estimates.coef, x, y, firth)[0] <= least_loss(x, y, firth) + 1e-6
    held = fit.restrict(np.eye(fit.rank)[-1:], [0.5])
    assert loss(held.unit_estimates.coef, x, y, firth)[0] <= least_loss(x, y, firth, [0.5]) + 1e-6


@pytest.mark.parametrize("firth", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_profile_interval_ends_at_the_critical_ratio(seed, firth):
    x, y = awkward(seed)
    fit = hm.logit(x, y, firth=firth)
    ends = fit.profile()[["lower", "upper"]].iloc[-1]
    assert fit.separated_rows or np.isfinite(ends).all()
    best = loss(fit.unit_estimates.coef, x, y, firth)[0]
    for end in ends[np.isfinite(ends)]:
        held = fit.restrict(np.eye(fit.rank)[-1:], [end]).unit_estimates.coef
        there = min(loss(held, x, y, firth)[0], least_loss(x, y, firth, [end]))
        assert 2 * (there - best) == pytest.approx(CRITICAL, abs=1e-3)


def test_firth_leaves_the_peak_of_a_far_row():
    rng = np.random.default_rng(1)
    x = np.exp(3 * rng.normal(size=200))
    fit = hm.logit(x, rng.random(200) < special.expit(5 * x - 2), firth=True)
    assert_allclose(fit.coef, [-1.624078, 4.790378], 1e-6)
    assert fit.profile().lower.iloc[1] > 3


@pytest.mark.parametrize("far", [1200, 1e6])
def test_separation_beside_a_far_row(far):
    fit = hm.logit("y ~ x", {"x": [0.003, 0.004, 0.3, far], "y": [0, 1, 1, 1]})
    assert (fit.separated, fit.separated_rows) == (("x",), 4)


def rss(x, y):
    q = np.linalg.qr(np.column_stack([np.ones(len(y)), x / np.abs(x).max(axis=0)])).Q
    return np.sum((y - q @ (q.T @ y)) ** 2, axis=0)


@pytest.mark.parametrize("seed", range(10))
def test_box_cox(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_cauchy((15, 2))
    y = np.abs(x[:, 0] + rng.standard_cauchy(15))
    scaled = y / np.exp(np.log(y).mean())
    least = rss(x, special.boxcox(scaled[:, None], np.linspace(-5, 5, 2001))).min()
    assert rss(x, special.boxcox(scaled, hm.box_cox(x, y).power)) <= least * (1 + 1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_box_tidwell(seed):
    rng = np.random.default_rng(seed)
    count = 1 + seed % 2
    x = rng.lognormal(size=(60, count))
    # A rise at each end of x gives a minimum on each side of the logarithm.
    y = np.sum(1.3 * x**-1 / np.std(x**-1, axis=0) + x**2 / np.std(x**2, axis=0), axis=1)
    y += rng.normal(0, 0.3, 60)
    least = min(
        optimize.minimize(
            lambda at: rss(special.boxcox(x, at), y), start, bounds=[(-9, 9)] * count
        ).fun
        for start in rng.uniform(-3, 3, (6, count))
    )
    found = hm.box_tidwell(x, y, transform=[f"x{j}" for j in range(count)])
    assert found.fit.rss <= least * (1 + 1e-7)
