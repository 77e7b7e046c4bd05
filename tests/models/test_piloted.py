"""Fits large enough to start from a sample: their short cuts must not change the answer."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from hatmatrix.models.likelihood import problem

ROWS, COLUMNS = 30_000, 26


def drawn(model, theta=2.0, level=0.5):
    random = np.random.default_rng(0)
    x = random.normal(size=(ROWS, COLUMNS))
    eta = level + x[:, 0] / 2
    if model in ("logit", "probit"):
        return x, 1.0 * (eta > random.normal(size=ROWS))
    return x, 1.0 * random.poisson(np.exp(eta) * random.gamma(theta, 1 / theta, ROWS))


def checked_against_no_pilot(monkeypatch, model, *data, **options):
    quick = getattr(hm, model)(*data, **options)
    monkeypatch.setattr(problem, "_WORTH_A_PILOT", np.inf)
    plain = getattr(hm, model)(*data, **options)
    assert quick.problem.likelihood.well_conditioned
    assert not plain.problem.likelihood.well_conditioned
    assert_allclose((quick.coef - plain.coef) / plain.se, 0, atol=1e-4)
    assert_allclose(quick.se, plain.se, rtol=1e-6)
    assert quick.loglik == pytest.approx(plain.loglik, abs=1e-5)
    return quick, plain


@pytest.mark.parametrize("model", ["logit", "probit", "poisson", "negative_binomial"])
def test_weights_and_offsets(monkeypatch, model):
    weights, offset = np.random.default_rng(1).uniform(0.5, 2, (2, ROWS))
    checked_against_no_pilot(monkeypatch, model, *drawn(model), weights=weights, offset=offset)


@pytest.mark.parametrize(("theta", "level"), [(0.1, 0.5), (2, 0.5), (5, 8), (50, 0.5), (200, 0.5)])
def test_theta_climbs_to_where_the_profile_peaks(monkeypatch, theta, level):
    model = "negative_binomial"
    quick, plain = checked_against_no_pilot(monkeypatch, model, *drawn(model, theta, level))
    assert quick.problem.near
    assert quick.theta == pytest.approx(plain.theta, abs=1e-4 * plain.theta_se)


def test_counts_that_vary_too_little_have_an_infinite_theta(monkeypatch):
    x, y = drawn("logit")
    assert checked_against_no_pilot(monkeypatch, "negative_binomial", x, y)[0].theta == np.inf


def test_theta_climbs_on_dask():
    x, y = drawn("negative_binomial", level=7)
    table = pd.DataFrame(x).add_prefix("x").assign(y=y)
    spread = hm.negative_binomial("y ~ .", dd.from_pandas(table, npartitions=2))
    whole = hm.negative_binomial(x, y)
    assert spread.problem.near
    assert_allclose([spread.theta, spread.theta_se], [whole.theta, whole.theta_se], rtol=1e-5)


def test_rows_that_the_sample_missed_may_spoil_the_condition(monkeypatch):
    x, y = drawn("poisson")
    x[1, 1:3], x[2, 1:3] = 1e8, -1e8
    checked_against_no_pilot(monkeypatch, "poisson", x, y)


@pytest.mark.parametrize("model", ["logit", "probit", "poisson", "negative_binomial"])
@pytest.mark.parametrize("far", [99, 99999])
def test_a_far_row_that_the_sample_missed(monkeypatch, model, far):
    x, y = drawn(model)
    x[1, 0], y[1] = far, 0
    checked_against_no_pilot(monkeypatch, model, x, y)


def test_a_mean_out_of_range_is_no_fit():
    with pytest.raises(hm.DataError, match="did not converge"):
        hm.poisson("y ~ 0 + x + offset(o)", {"y": [1, 2, 3], "x": [0, 1, 2], "o": [500, 0, 0]})


@pytest.mark.parametrize("seen", [0, 1])
def test_a_rare_column_that_the_sample_misses_or_separates(seen):
    x, y = drawn("logit")
    rare = [*range(1, 7), *range(8, 14), *[0] * seen]  # the sample takes every seventh row
    x[:, -1] = 0
    x[rare, -1], y[rare] = 1, np.arange(len(rare)) % 2
    fit = hm.logit(x, y)
    assert not fit.problem.piloted
    assert not fit.separated_rows
    assert np.isfinite(fit.se).all()
    assert_allclose((y - fit.predict()) @ x, 0, atol=1e-6)
