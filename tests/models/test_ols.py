"""Least squares against R's stored answers, and on inputs that trip other tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from tests.support.cases import D, E, G
from tests.support.reference import r_answers

R = r_answers("ols")
load = hm.datasets.load
WEIGHTED = "mpg ~ wt + hp + factor(cyl)"
FITS = {
    "plain": ("y ~ .", "cement", {}),
    "weighted": (WEIGHTED, "mtcars", {"weights": "carb"}),
    "origin": ("mpg ~ 0 + wt + hp", "mtcars", {}),
    "missing": ("prestige ~ log(income) + education * type", "prestige", {"missing": "drop"}),
}


@pytest.mark.parametrize("case", FITS)
def test_matches_lm(case):
    formula, name, options = FITS[case]
    data, expected = load(name), R[case]
    fit = hm.ols(formula, data, **options)
    table = fit.table(level=0.9).drop(columns="df").to_numpy()
    order = np.argsort(table[:, 0]), np.argsort(np.array(expected["table"])[:, 0])
    assert_allclose(table[order[0]], np.array(expected["table"])[order[1]], rtol=1e-7)
    for key in ("sigma", "r2", "adj_r2", "loglik", "aic", "bic", "fitted", "residuals"):
        assert_allclose(getattr(fit, key), expected[key], rtol=1e-9, err_msg=key)
    assert_allclose([fit.overall_test.statistic, *fit.overall_test.df], expected["f"], rtol=1e-10)
    for interval in ("mean", "prediction"):
        weights = options.get("weights") if interval == "prediction" else None
        found = fit.predict(data[:3], interval=interval, weights=weights)
        assert_allclose(found[["estimate", "lower", "upper"]], expected[interval], rtol=1e-10)
    assert_allclose(np.diag(fit.cov), fit.se**2)


def test_every_spelling_of_an_offset_matches_lm():
    cars = load("mtcars")
    x, qsec = cars[["wt"]], cars.qsec.to_numpy()
    fits = [
        (hm.ols("mpg ~ wt + offset(qsec)", cars), None),
        (hm.ols("mpg ~ wt", cars, offset="qsec"), None),
        (hm.ols(x, cars.mpg, offset=qsec), qsec),
    ]
    for fit, offset in fits:
        assert_allclose(fit.table()[["estimate", "se", "statistic", "p"]], R["offset"], rtol=1e-9)
        assert_allclose(fit.fitted + fit.residuals, cars.mpg)
        assert_allclose(fit.predict(cars, offset=offset), fit.fitted)


@pytest.mark.parametrize("unit", [1e-200, 1e-7, 1e7, 1e200])
def test_the_units_of_a_column_or_of_the_response_change_nothing(unit):
    plain = hm.ols("y ~ x + z", D)
    for name in ("x", "y"):
        fit = hm.ols("y ~ x + z", D.assign(**{name: D[name] * unit}))
        assert_allclose(fit.table().p, plain.table().p)
        assert_allclose(
            [fit.r2, fit.overall_test.p, fit.test("x = 0").p],
            [plain.r2, plain.overall_test.p, plain.test("x = 0").p],
        )
        scale = unit if name == "y" else 1
        assert_allclose(fit.predict(interval="mean") / scale, plain.predict(interval="mean"))


def test_a_far_origin_costs_no_digits():
    near, far = hm.ols("y ~ x", D), hm.ols("y ~ x", D.assign(x=D.x + 1.7e9))
    assert far.coef["x"] == pytest.approx(1.028571, rel=1e-6)
    expected = near.predict({"x": [4]}, interval="mean")
    assert_allclose(far.predict({"x": [1.7e9 + 4]}, interval="mean"), expected, rtol=1e-12)


@pytest.fixture
def aliased():
    a = np.repeat([0, 1], 3)
    with pytest.warns(hm.HatmatrixWarning, match="b = Intercept - a") as caught:
        fit = hm.ols("y ~ x + a + b", D.assign(a=a, b=1 - a))
    assert [warning.filename for warning in caught] == [__file__]
    return fit


def test_an_aliased_column_is_named_and_marked(aliased):
    assert (aliased.aliased, aliased.rank, aliased.df_resid) == (("b",), 3, 3)
    assert np.isnan(aliased.table().loc["b", ["estimate", "se", "p"]]).all()
    assert_allclose([aliased.coef["x"], aliased.se["x"]], [0.75, 0.606676], rtol=1e-6)
    marks = {line.split()[0]: line.split()[-1] for line in repr(aliased).splitlines()[3:7]}
    assert (marks["Intercept"], marks["a"], marks["b"]) == ("confounded", "confounded", "aliased")


def test_only_what_is_estimable_is_estimated(aliased):
    assert aliased.estimate("a - b").estimate.item() == pytest.approx(1.083333)
    for ask in (aliased.estimate, aliased.test):
        with pytest.raises(hm.NotEstimableError, match="b = Intercept - a"):
            ask("a")
    found = aliased.predict({"x": [1, 1], "a": [0, 1], "b": [1, 1]}, interval="mean")
    assert found.isna().to_numpy().tolist() == [[False] * 4, [True] * 4]


def test_an_empty_cell_predicts_nan():
    with pytest.warns(hm.HatmatrixWarning):
        fit = hm.ols("y ~ A*B", E)
    assert_allclose(fit.predict({"A": list("abb"), "B": list("rqr")}), [9, 10, np.nan])


@pytest.mark.parametrize("covariance", ["classical", "HC3"])
@pytest.mark.parametrize(
    ("data", "coef"),
    [(D.assign(y=0.1), [0.1, 0]), (D.assign(y=D.x / 3 + 0.1), [0.1, 1 / 3]), (D[:2], [-1, 2])],
)
def test_rounding_noise_is_not_tested(data, coef, covariance):
    with pytest.warns(hm.HatmatrixWarning, match="nothing can be tested"):
        fit = hm.ols("y ~ x", data, covariance=covariance)
    assert_allclose(fit.coef, coef, atol=1e-14)
    assert np.isnan([*fit.table().p, fit.overall_test.p, fit.test("x = 1").p, fit.aic]).all()
    assert np.isnan(fit.r2) == (data.y.nunique() == 1)
    assert "nothing can be tested" in repr(fit)


@pytest.mark.parametrize("covariance", ["classical", "HC1", "HC3"])
def test_a_zero_weight_deletes_the_row(covariance):
    fit = hm.ols("y ~ x", D, weights=[1, 1, 1, 1, 0, 0], covariance=covariance)
    cut = hm.ols("y ~ x", D[:4], covariance=covariance)
    pd.testing.assert_frame_equal(fit.table(), cut.table())
    assert (fit.df_resid, fit.aic) == (2, pytest.approx(cut.aic))


def test_an_unseen_level_is_refused():
    with pytest.raises(hm.DataError, match=r"(?s)g.*'z'"):
        hm.ols("y ~ g", G).predict({"g": ["z"]})


def test_a_pickle_keeps_the_training_state_and_no_unused_column():
    stored = pickle.dumps(hm.ols("y ~ center(x)", D.assign(password="hunter2")))
    assert b"hunter2" not in stored
    fit = pickle.loads(stored)
    assert fit.predict({"x": [7]}) == pytest.approx(7.266667)
    assert_allclose(fit.fitted + fit.residuals, D.y)


def test_incomplete_rows_are_listed_and_predict_nan():
    data = D.assign(x=[1, None, 3, 4, 5, 6]).set_axis(list("abcdef"))
    with pytest.warns(hm.HatmatrixWarning, match="x"):
        fit = hm.ols("y ~ x", data)
    assert (list(fit.dropped), list(fit.residuals.index)) == (["b"], list("acdef"))
    found = fit.predict(data, interval="prediction")
    assert found.index[found.estimate.isna()].tolist() == ["b"]
    assert np.isnan(fit.predict({"x": [np.nan]})).all()
    assert fit.predict(data[:0], interval="mean").shape == (0, 4)


def test_editing_the_input_or_an_answer_changes_nothing():
    x, y = np.array(D[["x", "z"]], float), np.array(D.y, float)
    fit, expected = hm.ols(x, y), hm.ols(x.copy(), y.copy())
    x[:] = y[:] = 0
    for name in ("coef", "se", "cov", "residuals", "fitted"):
        answer = getattr(fit, name)
        answer.iloc[0] = 0
        assert_allclose(getattr(fit, name), getattr(expected, name))
    with pytest.raises(AttributeError):
        fit.rss = 0


@pytest.mark.parametrize(("formula", "rss"), [("y ~ 1", 70 / 3), ("y ~ 0", 104)])
def test_models_without_regressors(formula, rss):
    fit = hm.ols(formula, D)
    assert (fit.rss, fit.r2) == (pytest.approx(rss), 0)
    assert len(fit.predict(D, interval="prediction")) == 6
    assert formula in repr(fit)


def test_scheffe_band():
    fit = hm.ols("y ~ x", D)
    for adjust, margin in ((None, 1.29635), ("scheffe", 1.74005)):
        row = fit.predict({"x": [4]}, interval="mean", adjust=adjust).iloc[0]
        assert_allclose([row.estimate, row.upper - row.estimate], [4.180952, margin], rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"interval": "confidence"}, "'mean', 'prediction'"),
        ({"adjust": "holm"}, "needs interval"),
        ({"interval": "mean", "level": 95}, "between 0 and 1"),
        ({"interval": "prediction", "weights": "w"}, "numeric column"),
        ({"interval": "prediction", "weights": 0}, "positive"),
    ],
)
def test_bad_options_of_predict(options, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.ols("y ~ x", D).predict(D, **options)


def test_several_responses_equal_one_at_a_time():
    cars = load("mtcars")
    both = hm.ols(cars[["wt", "hp", "am"]], cars[["mpg", "qsec"]])
    for position, name in enumerate(both.responses):
        alone = hm.ols(f"{name} ~ wt + hp + am", cars)
        pd.testing.assert_frame_equal(both.table().loc[name], alone.table())
        for key in ("coef", "se", "fitted", "residuals", "rss", "r2", "aic"):
            assert_allclose(getattr(both, key)[name], getattr(alone, key))
        assert_allclose(both.predict(cars)[:, position], alone.fitted)
        assert_allclose(both.restrict("hp = 0").coef[name], alone.restrict("hp = 0").coef)
    assert_allclose(both.residual_cov, both.residuals.T @ both.residuals / 28)
    test = both.test("hp = 0, am = 1")
    assert_allclose([test.statistic, *test.df], R["pillai"][1:])
    assert "qsec" in repr(pickle.loads(pickle.dumps(both)))


def test_the_report_fits_the_page_and_keeps_names_as_text():
    name = "<b>" + "long " * 30 + "\x1b[2J"
    fit = hm.ols(D[["x", "z"]].rename(columns={"x": name}), D.y)
    assert max(map(len, repr(fit).splitlines())) <= 100
    assert "\x1b" not in repr(fit)
    assert "<b>" not in fit._repr_html_()
    assert "&lt;b&gt;" in fit._repr_html_()


def test_several_responses_are_estimated_as_each_alone():
    cars = load("mtcars")
    fit = hm.ols("mpg + qsec ~ wt + hp", cars)
    alone = [hm.ols(f"{y} ~ wt + hp", cars).estimate("wt - 2 * hp") for y in ("mpg", "qsec")]
    assert_allclose(fit.estimate("wt - 2 * hp"), pd.concat(alone))
    assert np.isnan(hm.ols("mpg + I(2 * mpg) ~ wt", cars).test("wt = 0").p)
    with pytest.raises(hm.DataError, match="not one of the responses"):
        fit["wt"]
    with pytest.raises(hm.DataError, match="needs the classical covariance"):
        hm.ols("mpg + qsec ~ wt", cars, covariance="HC3").test("wt = 0")


def test_weights_of_predictions_come_in_any_form():
    fit = hm.ols("y ~ x", D)
    weights = np.arange(1.0, 7)
    mean_se = fit.predict(interval="mean").se
    for new, given in [(None, weights), ({"x": D.x, "w": weights}, "w"), (D, weights[:, None])]:
        found = fit.predict(new, interval="prediction", weights=given).se
        assert_allclose(found**2, mean_se**2 + fit.sigma**2 / weights)


@pytest.mark.parametrize(
    ("fitted_with", "new", "options", "cause"),
    [
        ({}, D, {"offset": D.z}, "only for a model that was given its offset"),
        ({"offset": D.z}, D, {"offset": [1, 2]}, "there are 6 new rows"),
        ({"offset": D.z}, None, {"offset": D.z}, "is for new rows"),
        ({}, D, {"interval": "prediction", "weights": [1, 2]}, "or 6 values"),
        ({"absorb": "g"}, D, {"absorb": D.g}, "only for a model that was given its groups"),
        ({"absorb": D.g}, D, {"absorb": np.array(list("aab"))}, "3 values for 6 new rows"),
        ({"absorb": D.g}, None, {"absorb": D.g}, "is for new rows"),
        ({"absorb": "g"}, D, {"interval": "mean", "adjust": "max-t"}, "use 'bonferroni'"),
    ],
)
def test_options_that_do_not_suit_the_new_rows_are_refused(fitted_with, new, options, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.ols("y ~ x", D, **fitted_with).predict(new, **options)


def test_equations_may_come_as_a_pair_of_matrix_and_values():
    fit = hm.ols("y ~ x + z", D)
    assert fit.test(([[0, 1, 0]], [2])).p == pytest.approx(fit.test("x = 2").p)
    with pytest.raises(hm.DataError, match="right-hand sides in the text"):
        fit.test("x", [2])
    with pytest.raises(hm.DataError, match="cannot take 3 right-hand sides"):
        fit.test(np.eye(3)[1:], [1, 2, 3])
