"""Principal components, latent roots and partial least squares."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from tests.support.biased import NAMES, problem, stored_rows
from tests.support.cases import P
from tests.support.reference import r_answers

pytestmark = pytest.mark.kernel
CEMENT = hm.datasets.load("cement")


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
    restricted = full.restrict(last)
    ratio = (full.sigma / restricted.sigma) ** 2
    assert_allclose(fit.cov, restricted.cov * ratio)
    assert fit.test("x1 = x2").statistic == pytest.approx(
        restricted.test("x1 = x2").statistic / ratio
    )
    assert np.isnan(fit.test("x1, x2, x3, x4").p)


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


def latent_sample(random, mixing, rows):
    factors = random.standard_normal((rows, 3))
    return factors @ mixing + 0.3 * random.standard_normal((rows, 30)), factors @ [
        2,
        1,
        -1,
    ] + 0.5 * random.standard_normal(rows)


@pytest.mark.unsanitized
def test_the_coverage_of_approximate_intervals_and_limits():
    """The figures in docs/biased.md are from this simulation."""
    random = np.random.default_rng(0)
    mixing = random.standard_normal((3, 30))
    fits = [hm.pls(*latent_sample(random, mixing, 50), components=3) for _ in range(200)]
    target, shares = np.mean([fit.coef for fit in fits], axis=0), []
    for fit in fits:
        x, y = latent_sample(random, mixing, 100)
        table, band, far = fit.table(), fit.predict(x, interval="prediction"), fit.outliers(x)
        covered = (
            (table.lower < target) & (target < table.upper),
            (band.lower < y) & (y < band.upper),
        )
        shares.append(
            [*map(np.mean, covered), np.mean(far.t2 < far.t2_limit), np.mean(far.q < far.q_limit)]
        )
    print(np.mean(shares, axis=0))
    assert_allclose(np.mean(shares, axis=0), 0.95, atol=0.02)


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
