"""The df of robust tests, against their definition on the n x n matrix of residuals."""

from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hatmatrix as hm


def critical_by_definition(x, forms, groups=None, power=0, correction=1):
    """The 5% point of the F statistic, from the mean and variance of the sandwich."""
    x, q = np.column_stack([np.ones(len(x)), x]), len(forms)
    residual = np.eye(len(x)) - x @ np.linalg.pinv(x)
    loads = np.linalg.qr((forms @ np.linalg.pinv(x)).T).Q / np.diag(residual)[:, None] ** (
        power / 2
    )
    member = np.eye(len(x)) if groups is None else np.eye(groups.max() + 1)[groups]
    scores = np.einsum("ig,is,ij->gjs", member, loads, residual, optimize=True)
    means, axes = np.linalg.eigh(np.einsum("gjs,gjr->sr", scores, scores))
    scores = scores @ (axes / np.sqrt(means))
    cov = np.einsum("gjs,hjr->ghsr", scores, scores, optimize=True)
    spread = np.sum(cov * cov.mT) + np.sum(np.einsum("ghss->gh", cov) ** 2)
    df = max(q * (q + 1) / spread - q + 1, 1)
    return stats.f.isf(0.05, q, df) * max(np.mean(1 / means) / correction, 1) * (df + q - 1) / df


def critical_and_expected(n, p, kind, forms):
    random = np.random.default_rng(0)
    x, y = random.lognormal(sigma=0.6, size=(n, p - 1)), random.normal(size=n)
    if kind == "cluster":
        groups = np.arange(n) ** 2 * 15 // n**2
        fit = hm.ols(x, y, cluster=groups)
        expected = critical_by_definition(x, forms, groups, 0, 15 / 14 * (n - 1) / (n - p))
    else:
        fit = hm.ols(x, y, covariance=kind)
        expected = critical_by_definition(x, forms, power={"HC0": 0, "HC2": 1, "HC3": 2}[kind])
    return stats.f.isf(0.05, *fit.test(forms).df), expected


@pytest.mark.parametrize("kind", ["HC0", "HC2", "HC3", "cluster"])
@pytest.mark.parametrize("q", [1, 3])
def test_any_form_is_exact_with_few_coefficients_and_cautious_with_many(kind, q):
    forms = np.random.default_rng(1).normal(size=(q, 20))
    assert_allclose(*critical_and_expected(60, 5, kind, forms[:, :5]), rtol=1e-3)
    found, expected = critical_and_expected(150, 20, kind, forms)
    assert found >= expected


@pytest.mark.parametrize("kind", ["HC0", "HC3", "cluster"])
def test_each_of_many_coefficients_keeps_its_own_df(kind):
    t_values = np.sqrt(critical_and_expected(150, 20, kind, np.eye(20)[3:4]))
    assert_allclose(*t_values, rtol=0.06)


@pytest.mark.parametrize("options", [{"covariance": "HC3"}, {"cluster": np.arange(600) // 7}])
def test_the_df_of_a_pair_do_not_depend_on_the_baseline(options):
    random = np.random.default_rng(0)
    data = {"a": np.arange(600) % 30, "b": random.integers(4, size=600), "y": np.sin(range(600))}
    pair = hm.ols("y ~ C(a) + C(b)", data, **options).estimate([np.eye(33)[31] - np.eye(33)[30]])
    data["b"] = (data["b"] - 1) % 4
    own = hm.ols("y ~ C(a) + C(b)", data, **options).table().iloc[30]
    assert_allclose(pair.iloc[0], own, rtol=1e-6)


def test_a_balanced_design_keeps_its_usual_df():
    data = pd.DataFrame({"g": np.repeat(list("abcdefgh"), 5), "y": np.sin(np.arange(40))})
    assert_allclose(hm.pairwise(hm.ols("y ~ g", data, covariance="HC2"), "g").df, 8)


def test_the_summary_sums_many_rows_and_does_not_grow():
    random = np.random.default_rng(0)
    x = np.vstack([[40, 30, 20], random.normal(size=(3000, 3))])

    def summary(n):
        return hm.ols(x[:n], np.sin(np.arange(n)), covariance="HC3").estimates.robust_df

    small, large = summary(30), summary(3000)
    for field in fields(small):
        assert np.shape(getattr(small, field.name)) == np.shape(getattr(large, field.name))
    assert summary(8).covariance is None
    # With one influential row, a sum over such rows alone would have a rank of 1.
    assert np.linalg.matrix_rank(large.covariance, rtol=1e-8) == len(large.covariance)


def test_rows_that_fit_themselves_leave_only_their_span():
    x = np.random.default_rng(0).normal(size=(8, 3))
    x[2:, 1:] = 0
    blind = hm.ols(x, np.arange(8.0), intercept=False, covariance="HC3").estimates.blind
    assert (blind != 0).sum(axis=1).tolist() == [0, 1, 1]


def test_df_do_not_depend_on_the_order_of_tied_rows():
    data = pd.DataFrame({"g": np.repeat(list("abc"), [20, 900, 1500]), "y": np.sin(range(2420))})
    df = [hm.ols("y ~ g", d, covariance="HC3").table().df for d in (data, data[::-1])]
    assert_allclose(*df)


@pytest.mark.parametrize("kind", ["alike", "treated", "varied", "rare"])
def test_a_sample_of_large_clusters_gives_the_df_of_all_their_rows(kind, monkeypatch):
    random, n = np.random.default_rng(0), 40_000
    groups, x = np.arange(n) ** 2 * 30 // n**2, random.normal(size=(n, 3))
    few = np.isin(groups, [3, 4])
    x[:, 0] = {
        "alike": x[:, 0],
        "treated": few,
        "varied": x[:, 1] + few * x[:, 0],
        "rare": np.arange(n) % 9000 == 7,
    }[kind]
    y = random.normal(size=n)
    sampled = hm.ols(x, y, cluster=groups).table().df
    monkeypatch.setattr("hatmatrix.inference.covariance._SAMPLED", n)
    assert_allclose(sampled, hm.ols(x, y, cluster=groups).table().df, rtol=0.05)
