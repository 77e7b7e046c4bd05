"""What gets an error at all, and on how many degrees of freedom."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm

RANDOM = np.random.default_rng(1)
PANEL = pd.DataFrame({"g": np.repeat(np.arange(40), 10)})
PANEL = PANEL.assign(x=RANDOM.normal(size=400), y=RANDOM.normal(size=400), d=1.0 * (PANEL.g == 3))


def test_cluster_effects_have_no_error_and_count_as_one():
    fit = hm.ols("y ~ x + C(g)", PANEL, cluster="g")
    assert fit.se.dropna().index.tolist() == ["x"]
    assert "one cluster" in fit.overall_test.note
    assert fit.predict(PANEL[:3], interval="mean").se.isna().all()
    within = PANEL[["x", "y"]] - PANEL.groupby("g")[["x", "y"]].transform("mean")
    assert fit.se["x"] == pytest.approx(hm.ols("y ~ x", within, cluster=PANEL.g).se["x"])


@pytest.mark.parametrize("model", [hm.ols, hm.logit])
def test_one_treated_cluster_has_no_test(model):
    fit = model("y ~ x + d", PANEL.assign(y=1 * (PANEL.y > 0)), cluster="g")
    assert fit.table().p.isna().tolist() == [False, False, True]
    assert "one cluster" in repr(fit)


def test_df_are_bell_and_mccaffreys():
    x = np.column_stack([np.ones(15), np.exp(PANEL.x[:15])])
    residual = np.eye(15) - x @ np.linalg.pinv(x)
    form = residual * np.linalg.pinv(x)[1] ** 2 / np.diag(residual) @ residual
    df = hm.ols(x[:, 1:], PANEL.y[:15].to_numpy(), covariance="HC2").table().df.iloc[1]
    assert df == pytest.approx(np.trace(form) ** 2 / np.trace(form @ form))


def test_df_do_not_depend_on_the_blocks(monkeypatch):
    whole = hm.ols("y ~ x", PANEL, cluster="g").table()
    monkeypatch.setattr("hatmatrix.design.blocks.BLOCK_VALUES", 100)
    monkeypatch.setattr("hatmatrix.inference.clusters._VALUES_HELD", 10)
    assert_allclose(
        hm.ols("y ~ x", PANEL.sample(frac=1, random_state=0), cluster="g").table(), whole
    )


def test_the_mean_of_equal_clusters_has_one_df_fewer():
    assert hm.ols("y ~ 1", PANEL, cluster="g").table().df.item() == pytest.approx(39)


def test_a_coefficient_that_is_not_estimable_has_no_error():
    with pytest.warns(hm.HatmatrixWarning, match="depend on earlier"):
        fit = hm.ols("y ~ x + d + C(g)", PANEL)
    assert fit.table().loc["d", ["se", "p", "lower", "upper"]].isna().all()
    assert fit.cov["d"].isna().all()
    assert_allclose(fit.se["x"], hm.ols("y ~ x + C(g)", PANEL).se["x"])


def test_a_nested_formula_does_not_warn():
    data = PANEL[:80].assign(a=lambda t: (t.g // 4).astype(str), b=lambda t: t.g.astype(str))
    assert "Nested factors" in repr(hm.ols("y ~ x + a/b", data))
    with pytest.warns(hm.HatmatrixWarning, match="depend on earlier"):
        hm.ols("y ~ d + a/b", data)


def test_scheffes_prediction_band_holds_the_means():
    cement = hm.datasets.load("cement")
    fit = hm.ols("y ~ .", cement)
    mean, new = (
        fit.predict(cement[:1], interval=k, adjust="scheffe") for k in ("mean", "prediction")
    )
    assert new.lower.item() < mean.lower.item() < mean.upper.item() < new.upper.item()


def test_wide_data_form_no_square_matrix():
    x = np.random.default_rng(0).normal(size=(50, 4000))
    tracemalloc.start()
    with pytest.warns(hm.HatmatrixWarning):
        fit = hm.ols(x, x[:, 0] + x[:, -1])
    fit.table()
    assert_allclose(fit.predict(x), x[:, 0] + x[:, -1], atol=1e-8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * x.nbytes
