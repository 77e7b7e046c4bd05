"""Principal components, latent roots and partial least squares."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import beta

import hatmatrix as hm
from tests.support.biased import NAMES, problem, stored_rows
from tests.support.cases import P
from tests.support.reference import r_answers

pytestmark = pytest.mark.kernel
CEMENT, GASOLINE = hm.datasets.load("cement"), hm.datasets.load("gasoline")


def close(found, expected):
    expected = np.reshape(expected, np.shape(found))
    assert_allclose(found, expected, 1e-6, 1e-9 * np.abs(expected).max())


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("model", ["pcr", "pls"])
def test_matches_the_pls_package(model, name, scale):
    (x, y), expected = (
        problem(name),
        r_answers("biased")[model][name]["scaled" if scale else "unscaled"],
    )
    options, rows = {"components": 3, "scale": scale}, stored_rows(x)
    fit = getattr(hm, model)(x, y, groups=np.arange(len(x)) % 4, **options)
    slopes = fit.trace().to_numpy().reshape(y.shape[1], -1, 1 + x.shape[1])[:, 1:4, 1 + rows]
    close(slopes.transpose(1, 2, 0), expected["slopes"])
    close(fit.fitted[:5], expected["fitted"])
    signs = np.sign(fit.x_scores.iloc[0] * expected["x_scores"][0])
    close(fit.x_scores[:5] * signs, expected["x_scores"])
    close(fit.x_loadings.iloc[rows] * signs, expected["x_loadings"])
    close(fit.y_loadings * signs, expected["y_loadings"])
    close(fit.explained.x, expected["explained"])
    close(fit.cv.mse[1:4] * y.size, expected["press"])
    each = getattr(hm, model)(x, y, folds="loo", **options)
    close(each.cv.mse[1:4] * y.size, expected["press_loo"])
    if model == "pls":
        close(fit.x_weights.iloc[rows] * signs, expected["x_weights"])
        close(
            fit.y_scores[:5] * signs / np.linalg.norm(fit.y_loadings, axis=0), expected["y_scores"]
        )
    if model == "pls" and not scale:
        close(
            each.table().se.to_numpy().reshape(y.shape[1], -1)[:, 1 + rows].T,
            expected["jackknife_se"],
        )


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("responses", [1, 3])
@pytest.mark.parametrize("shape", [(40, 12), (20, 90)])
def test_equals_textbook_nipals(shape, responses, order):
    random = np.random.default_rng(0)
    x, y = random.normal(3, size=shape).copy(order), random.normal(size=(shape[0], responses))
    fit = hm.pls(x, y, components=8)
    e, f = (x - x.mean(axis=0)) / x.std(axis=0, ddof=1), y - y.mean(axis=0)
    for component in range(1, 9):
        w = np.linalg.svd(e.T @ f)[0][:, 0]
        t = e @ w * np.sign(w[np.abs(w).argmax()])
        assert_allclose(fit.x_scores[component], t, atol=1e-10)
        e, f = e - np.outer(t, t @ e) / (t @ t), f - np.outer(t, t @ f) / (t @ t)
    assert_allclose(np.reshape(fit.residuals, f.shape), f, atol=1e-11)
    assert_allclose(fit.rss, (f**2).sum(axis=0))


@pytest.mark.parametrize("model", [hm.pls, hm.pcr])
def test_all_components_give_least_squares(model):
    random = np.random.default_rng(1)
    x, y, weights = random.normal(size=(500, 60)), random.normal(size=500), random.random(500)
    assert_allclose(
        model(x, y, components=60, weights=weights).coef, hm.ols(x, y, weights=weights).coef, 1e-9
    )


def test_coefficients_are_in_the_units_of_the_data():
    fit = hm.pls(*P, components=1, scale=False)
    assert_allclose(
        [*fit.coef, *fit.vip], [-10.185605, 1.028210, -0.057123, 1.412036, 0.078447], 1e-5
    )


@pytest.mark.parametrize("model", [hm.pls, hm.pcr])
def test_components_stop_at_the_rank(model):
    x = np.column_stack([P[0], P[0] @ [1, 1], P[0] @ [1, -1]])
    with pytest.warns(hm.HatmatrixWarning, match="Stopped at 2"):
        fit = model(x, P[1], components=3, scale=False)
    assert fit.components == 2
    assert_allclose(fit.coef[1:], [0.339744, -0.108974, 0.230769, 0.448718], 1e-5)


def test_the_undeflated_form():
    x, y = problem("oliveoil")
    assert hm.pls(x, y, components=2).rss.sum() == pytest.approx(8277.4717)
    fit = hm.pls(x, y, components=2, method="svd")
    assert fit.rss.sum() == pytest.approx(8514.1551)
    assert_allclose(fit.x_scores, (x - x.mean()) / x.std() @ fit.x_weights)
    assert_allclose(fit.x_scores @ fit.y_loadings.T + y.mean(), fit.fitted)


@pytest.mark.parametrize("model", [hm.pls, hm.pcr])
def test_the_rules_of_cross_validation(model):
    x, y = problem("gasoline")
    fit, sparing = model(x, y), model(x, y, components="one-se")
    errors = fit.cv
    assert fit.components == errors.mse.idxmin()
    assert sparing.components == (errors.mse <= (errors.mse + errors.se)[fit.components]).idxmax()
    assert_allclose(fit.predict(x, components=sparing.components), sparing.predict(x))


def test_the_ways_to_choose_principal_components():
    fit = hm.pcr("y ~ .", CEMENT, components="t")
    assert_allclose(fit.spectrum.eigenvalue, [2.235704, 1.576066, 0.186606, 0.001624], atol=1e-6)
    assert_allclose(fit.spectrum.statistic, [20.928, 0.222, 2.787, 0.333], atol=1e-3)
    assert fit.x_scores.columns.tolist() == [1, 3]
    assert hm.pcr("y ~ .", CEMENT, components=3.5).coef["x1"] == pytest.approx(1.431496)
    assert hm.pcr("y ~ .", CEMENT, variance=0.9).components == 2
    assert hm.pcr("y ~ .", CEMENT, eigenvalue=0.1).components == 3


def test_pcr_is_least_squares_restricted_to_its_components():
    fit, full = hm.pcr("y ~ .", CEMENT, components=3), hm.ols("y ~ .", CEMENT)
    last = hm.pcr("y ~ .", CEMENT, components=4).x_loadings[4] * CEMENT.std()[:4]
    assert_allclose(fit.coef, full.restrict(last).coef)


def test_pcr_tests_the_true_coefficients_or_refuses():
    fit, full = hm.pcr("y ~ .", CEMENT, components=2), hm.ols("y ~ .", CEMENT)
    for equations in ("x1 = x2", "x1, x2, x3, x4"):
        assert fit.test(equations).p == pytest.approx(full.test(equations).p)
    with pytest.raises(hm.DataError, match="4 rows do not determine"):
        hm.pcr("y ~ .", CEMENT[:4], components=2).test("x1")


@pytest.mark.parametrize("rows", [13, 4])
@pytest.mark.parametrize(
    ("model", "components"), [(hm.pls, 2), (hm.pcr, 2), (hm.pcr, 1.5), (hm.pcr, [0, 1])]
)
def test_the_errors_are_those_of_refitting_without_each_row(model, components, rows):
    data = CEMENT[:rows]
    each = [model("y ~ .", data.drop(i), components=components).coef for i in data.index]
    cov = np.cov(np.transpose(each), ddof=0) * (rows - 1)
    fit = model("y ~ .", data, components=components, folds="loo")
    assert_allclose(fit.cov, cov, 1e-6)
    assert_allclose(fit.table().se, np.sqrt(np.diag(cov)), 1e-6)
    assert "p" not in fit.table()


SHRUNK = [
    partial(hm.ridge, penalty=1),
    partial(hm.pcr, components=2),
    partial(hm.pls, components=2),
]


@pytest.mark.parametrize("model", SHRUNK)
def test_tables_show_the_bias_and_the_mean_squared_error(model):
    table = model("y ~ .", CEMENT).table()
    assert_allclose(table.bias, table.estimate - hm.ols("y ~ .", CEMENT).coef)
    assert_allclose(table.mse, table.se**2 + table.bias**2)
    assert model("y ~ .", CEMENT[:4]).table()[["bias", "mse"]].isna().all(axis=None)


@pytest.mark.parametrize("model", SHRUNK)
def test_what_is_not_estimable_has_no_error(model):
    table = model("y ~ .", CEMENT.assign(twice=2e6 * CEMENT.x1)).table()
    table = table.drop(columns=["estimate", "df"], errors="ignore")
    assert table.loc[["x1", "twice"]].isna().all(axis=None)
    assert table.drop(["x1", "twice"]).notna().all(axis=None)
    for rows in (4, 13):
        assert np.isnan(model("y ~ .", CEMENT[:rows].assign(same=1)).se["same"])


def test_pcr_refuses_to_test_what_is_not_estimable():
    with pytest.raises(hm.NotEstimableError):
        hm.pcr("y ~ .", CEMENT.assign(twice=2 * CEMENT.x1), components=2).test("twice")


def test_rounding_error_is_not_tested():
    fit = hm.pcr("y ~ .", CEMENT.assign(y=CEMENT.x1 / 3 + 1000), components=2)
    assert fit.spectrum.p.isna().all()


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("rows", [13, 4])
def test_q2_is_on_the_denominator_of_r2(rows, intercept):
    x, y, weights = CEMENT.iloc[:rows, :4], CEMENT.y[:rows], np.arange(1.0, rows + 1)
    options, press = {"components": 1, "intercept": intercept}, 0
    for i in range(rows):
        others = hm.pls(x.drop(i), y.drop(i), weights=np.delete(weights, i), **options)
        press += weights[i] * (y[i] - others.predict(x)[i]) ** 2
    fit = hm.pls(x, y, weights=weights, folds="loo", **options)
    assert fit.cv.q2[1] == pytest.approx(1 - press * (1 - fit.r2) / fit.rss)


def test_q2_of_gasoline():
    fit = hm.pls("octane ~ .", GASOLINE[:50], components=1, scale=False, folds="loo")
    assert fit.cv.q2[1] == pytest.approx(0.197, abs=5e-4)


@pytest.mark.parametrize("spoilt", [1, 2, 3])
def test_spoilt_spectra_among_the_rows_used_are_flagged(spoilt):
    data = GASOLINE[:30].copy()
    data.iloc[:spoilt, 1:] *= 3
    fit = hm.pls("octane ~ .", data)
    found, a = fit.outliers(), fit.components
    assert found.outlier[:spoilt].all()
    assert found.outlier.sum() <= 4
    assert fit.outliers(data[::-1]).outlier[::-1].equals(found.outlier)
    assert found.t2_limit[0] == pytest.approx(29**2 / 30 * beta.ppf(0.95, a / 2, (29 - a) / 2))


@pytest.mark.parametrize("model", [hm.pls, hm.pcr])
def test_spoilt_new_spectra_are_flagged(model):
    x, y = problem("gasoline")
    fit, new = model(x[:40], y[:40], components=4), x[40:].copy()
    new.iloc[::2] *= 1.5
    new.iloc[1::2, 100] += 0.1
    assert fit.outliers(new).outlier.all()
    assert fit.outliers(new, level=0.999).outlier.all()


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (13, {"method": "svd"}, "1 component: method='svd' gives only one for each response"),
        (13, {}, "4 components: there is at most one for each column"),
        (3, {}, "2 components: 3 rows hold no more"),
    ],
)
def test_running_out_of_components_names_the_cause(rows, options, cause):
    with pytest.warns(hm.HatmatrixWarning, match=cause):
        fit = hm.pls("y ~ .", CEMENT[:rows], components=5, **options)
    with pytest.raises(hm.DataError, match=cause.split(": ")[1]):
        fit.predict(components=5)


def test_max_components_is_advised_only_where_it_would_help():
    assert "raise" not in str(hm.pls("y ~ .", CEMENT, method="svd", max_components=1))
    with pytest.raises(hm.DataError, match="larger max_components"):
        hm.pls("y ~ .", CEMENT, components=1).predict(components=2)


def test_integer_labels_come_back_as_given():
    x, y = problem("oliveoil")
    x.columns, y.columns = range(900, 910, 2), range(6)
    fit = hm.pls(x, y, components=2)
    assert x.loc[:, fit.vip > 1].shape[1] == (fit.vip > 1).sum()
    for table in (fit.x_loadings, fit.x_weights, fit.coef[1:], fit.table().loc[0][1:]):
        assert table.index.tolist() == x.columns.tolist()
    for table in (fit.y_loadings, fit.y_weights, fit.r2):
        assert table.index.tolist() == y.columns.tolist()
    assert hm.ridge(x, y, penalty=1).trace(standardised=True).columns.tolist() == list(x.columns)


def test_latent_roots():
    fit = hm.latent_root("y ~ .", CEMENT)
    assert_allclose(
        [*fit.coef, fit.rss], [89.487023, 1.273428, 0.230816, -0.182074, -0.417916, 48.757691], 1e-5
    )
    assert_allclose(
        fit.roots[["eigenvalue", "loading"]][-2:], [[0.011692, 0.8047], [0.001598, 0.0408]], 2e-3
    )
    assert fit.roots.dropped.tolist() == [False] * 4 + [True]
    assert_allclose(hm.latent_root("y ~ .", CEMENT, loading=0).coef, hm.ols("y ~ .", CEMENT).coef)
    assert_allclose(
        hm.latent_root("y ~ x1 + x2", CEMENT.assign(y=CEMENT.x1 - CEMENT.x2)).coef,
        [0, 1, -1],
        atol=1e-9,
    )


@pytest.mark.parametrize("rows", [13, 4])
@pytest.mark.parametrize(
    "model",
    [
        lambda *a: hm.ridge(*a, penalty=1),
        lambda *a: hm.pcr(*a, components=2),
        lambda *a: hm.pls(*a, components=2),
        hm.latent_root,
    ],
)
def test_a_constant_column_changes_nothing(model, rows):
    data = CEMENT[:rows]
    fit = model("y ~ .", data.assign(same=0.1))
    assert_allclose(fit.coef, [*model("y ~ .", data).coef, 0])
    assert np.isnan(fit.predict(data.assign(same=[np.nan] + [1] * (rows - 1)))).tolist()[:2] == [
        True,
        False,
    ]
    assert "same" in str(fit)


@pytest.mark.parametrize("spread", [0, 1e4])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(110, 400), (400, 110)])
def test_large_problems_equal_the_svd_at_any_condition(shape, spread, intercept):
    random = np.random.default_rng(0)
    x, y, weights = (
        random.normal(size=shape),
        random.normal(size=shape[0]),
        random.uniform(1, 2, shape[0]),
    )
    x += spread * random.normal(size=(shape[0], 1))
    centred = [(v - np.average(v, 0, weights) * intercept).T * np.sqrt(weights) for v in (x, y)]
    fit = hm.ridge(x, y, penalty=0, scale=False, weights=weights, intercept=intercept)
    assert_allclose(
        fit.coef[-shape[1] :], np.linalg.lstsq(centred[0].T, centred[1], 1e-10)[0], atol=1e-11
    )


@pytest.mark.parametrize("components", [3, 20])
def test_few_components_of_many_columns_are_the_same_from_the_rows(components):
    x, y = np.split(np.random.default_rng(0).normal(size=(2000, 452)), [450], axis=1)
    fits = (hm.pls(np.array(x, order=order), y, components=components) for order in "CF")
    assert_allclose(*(fit.coef for fit in fits), atol=1e-13)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(80, 6), (20, 30), (1500, 40)])
@pytest.mark.parametrize("model", [hm.pcr, hm.pls])
def test_held_out_errors_and_limits_ignore_the_unit_of_the_weights(model, shape, intercept):
    random, n = np.random.default_rng(0), shape[0]
    x, new = random.normal(size=(2, *shape)) + 1
    y = x[:, 0] + random.normal(size=n)
    weights, folds = random.uniform(1, 3, n), np.arange(n) % 4
    fit = partial(model, components=2, intercept=intercept)
    light, heavy = (fit(x, y, weights=weights * unit, folds=folds) for unit in (1, 100))
    errors = np.empty(n)
    for held in (folds == fold for fold in range(4)):
        errors[held] = y[held] - fit(x[~held], y[~held], weights=weights[~held]).predict(x[held])
    assert heavy.cv.mse[2] == pytest.approx(np.average(errors**2, weights=weights))
    assert_allclose(heavy.cv, light.cv, atol=1e-14)
    assert_allclose(*(each.outliers(new, y).to_numpy(float) for each in (heavy, light)))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: hm.pcr("y ~ .", CEMENT, components=[1, 2]), "each from 0 to 1"),
        (lambda: hm.pcr("y ~ .", CEMENT, components=2, variance=0.9), "only one of"),
        (lambda: hm.pcr("y ~ .", CEMENT[:5], components="t"), "a residual to test against"),
        (lambda: hm.pcr("y ~ .", CEMENT).predict(components=5), "one for each column"),
        (lambda: hm.pls("y ~ .", CEMENT).outliers(y=CEMENT.y), "y is for new rows"),
        (lambda: hm.pls("y ~ .", CEMENT, weights="x1").predict(interval="prediction"), "weights"),
        (lambda: hm.pls(CEMENT[["x1", "x2"]], list("abcdefghijklm")), "13 classes in 13 rows"),
        (lambda: hm.latent_root("y ~ .", CEMENT.assign(y=1)), "a response that varies"),
        (lambda: hm.latent_root("y ~ .", CEMENT, eigenvalue=9, loading=1), "drop every root"),
    ],
)
def test_refusals_name_their_cause(call, cause):
    with pytest.raises(hm.DataError, match=cause):
        call()
