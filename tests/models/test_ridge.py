import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar

import hatmatrix as hm
from tests.support.biased import NAMES, problem, stored_rows
from tests.support.cases import D
from tests.support.reference import r_answers

pytestmark = pytest.mark.kernel
CEMENT, LONGLEY = hm.datasets.load("cement"), hm.datasets.load("longley")


@pytest.mark.parametrize("name", NAMES)
def test_matches_lm_ridge(name):
    (x, y), expected = problem(name), r_answers("biased")["ridge"][name]
    fit = hm.ridge(x, y.iloc[:, 0], penalty=0.1, grid=expected["penalties"])
    columns = [0, *(1 + stored_rows(x))]
    assert_allclose(fit.trace().iloc[:, columns], expected["coef"], 1e-7)
    assert_allclose(fit.coef.iloc[columns], expected["coef"][1], 1e-7)
    path, n = fit.path(), len(x)
    assert_allclose(path.gcv / n * ((n - 1 - path.df) / (n - path.df)) ** 2, expected["gcv"])
    for rule in ("hkb", "lawless-wang") * (name != "gasoline"):
        chosen = hm.ridge(x, y.iloc[:, 0], penalty=rule).penalty
        assert chosen == pytest.approx(expected[rule.replace("-", "_")])


def test_the_minimum_is_refined_between_the_points_of_the_grid():
    fit = hm.ridge("`GNP.deflator` ~ .", LONGLEY)
    near = hm.ridge("`GNP.deflator` ~ .", LONGLEY, grid=fit.penalty * np.array([0.9999, 1, 1.0001]))
    assert near.penalty == fit.penalty == pytest.approx(0.001488, abs=5e-7)
    assert hm.ridge("`GNP.deflator` ~ .", LONGLEY, penalty="gcv").penalty == pytest.approx(
        0.006692, abs=5e-7
    )


def refitted(x, y, weights, penalty, intercept):
    errors = []
    for row in range(len(x)):
        others = np.arange(len(x)) != row
        means = [np.average(v[others], 0, weights[others]) * intercept for v in (x, y)]
        roots = np.sqrt(weights[others])[:, None]
        left, values, right = np.linalg.svd((x[others] - means[0]) * roots, full_matrices=False)
        factors = np.where(values > 1e-12, values / (values**2 + penalty), 0)
        slopes = right.T * factors @ left.T @ ((y[others] - means[1]) * roots)
        errors.append(y[row] - means[1] - (x[row] - means[0]) @ slopes)
    return np.average(np.square(errors), 0, weights).mean()


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(30, 5), (12, 11), (12, 12), (15, 60)])
def test_leave_one_out_equals_refitting(shape, intercept):
    random = np.random.default_rng(shape[1])
    x, y, weights = (
        random.normal(1, size=shape),
        random.normal(size=(shape[0], 2)),
        random.uniform(0.5, 2, shape[0]),
    )
    options = {"scale": False, "weights": weights, "intercept": intercept}
    path = hm.ridge(x, y, penalty=1, grid=[1e-12, 1e-5, 1, 1e3], **options).path()
    # With one row to spare, a leverage is 1 - 8e-5, and its rounding is magnified by as much.
    tolerance = 1e-9 if shape == (12, 11) and not intercept else 1e-10
    expected = [refitted(x, y, weights, k, intercept) for k in path.index]
    assert_allclose(path.loo, expected, tolerance)


@pytest.mark.filterwarnings("ignore:The leave-one-out error is least at")
@pytest.mark.parametrize("seed", [*range(8), 173, 184, 272, 329, 405, 478, 586])
def test_the_penalty_is_the_global_minimum_on_heavy_tails(seed):
    """The larger seeds have their minimum at a tiny penalty, or in a narrow dip."""
    random = np.random.default_rng(seed)
    shape = [(20, 1), (25, 3), (12, 8), (15, 30)][seed % 4]
    cauchy, skewed = random.standard_cauchy(shape), np.exp(3 * random.normal(size=shape))
    x = [cauchy, skewed, np.exp(6 * random.normal(size=shape))][seed % 3]
    y = x @ random.normal(size=shape[1]) * random.choice([0, 0.01, 1])
    y += random.standard_t(1.5, len(x))

    def error(log_penalty):
        return refitted(x / x.std(axis=0), y[:, None], np.ones(len(x)), np.exp(log_penalty), True)

    starts = np.arange(-36.0, 18, 6)
    least = min(minimize_scalar(error, bounds=(s, s + 6), method="bounded").fun for s in starts)
    assert error(np.log(hm.ridge(x, y).penalty)) <= least * (1 + 1e-3)


def test_the_unscaled_penalty_and_its_standard_error():
    fit = hm.ridge("y ~ x", D, penalty=1, scale=False)
    assert_allclose([*fit.coef, fit.se["x"]], [0.261261, 0.972973, 0.248198], 1e-5)
    assert fit.table().bias["x"] == pytest.approx(0.972973 - 1.028571, 1e-4)
    assert fit.rss == pytest.approx((fit.residuals**2).sum())


def test_no_penalty_is_least_squares():
    fit, plain = (
        hm.ridge("y ~ x1 + x2 + offset(x3)", CEMENT, penalty=0, weights="x4"),
        hm.ols("y ~ x1 + x2 + offset(x3)", CEMENT, weights="x4"),
    )
    assert_allclose(
        [*fit.coef, *fit.se, *fit.predict(CEMENT), fit.r2],
        [*plain.coef, *plain.se, *plain.fitted, plain.r2],
    )


def test_generalised_ridge_shrinks_each_component_by_its_t():
    t = hm.pcr("y ~ .", CEMENT, components=4).spectrum.statistic
    expected = hm.pcr("y ~ .", CEMENT, components=t**2 / (1 + t**2))
    assert_allclose(hm.ridge("y ~ .", CEMENT, penalty="generalised").coef, expected.coef)


def test_a_minimum_at_an_end_is_said_to_be():
    with pytest.warns(hm.HatmatrixWarning, match="largest penalty.*do not predict"):
        hm.ridge([1, 2, 3, 4], [1, -1, -1, 1])
    with pytest.warns(hm.HatmatrixWarning, match="smallest penalty.*widen"):
        hm.ridge("y ~ .", CEMENT, grid=[10, 100])


@pytest.mark.parametrize(
    "options", [{"penalty": -1}, {"penalty": "cv"}, {"penalty": [1, 2]}, {"grid": []}, {"scale": 1}]
)
def test_bad_options_are_named(options):
    with pytest.raises(hm.DataError, match=next(iter(options))):
        hm.ridge("y ~ .", CEMENT, **options)


def test_a_far_row_costs_wide_data_few_digits():
    random = np.random.default_rng(0)
    x, y, new = random.normal(size=(12, 30)), random.normal(size=12), random.normal(size=(3, 30))
    x[0, :10] *= 1e7
    with mpmath.workdps(50):
        rows, response, ones = mpmath.matrix(x.tolist()), mpmath.matrix(y), mpmath.ones(12, 1)
        means, level = ones.T * rows / 12, sum(response) / 12
        z = rows - ones * means
        slopes = z.T * mpmath.lu_solve(z * z.T + 3 * mpmath.eye(12), response - level * ones)
        centred = mpmath.matrix(new.tolist()) - mpmath.ones(3, 1) * means
        exact = [float(value + level) for value in centred * slopes]
    assert_allclose(hm.ridge(x, y, penalty=3, scale=False).predict(new), exact, atol=1e-7)


@pytest.mark.parametrize("spread", [1e3, 5e4, 1e9, 1e30])
def test_unscaled_columns_in_mixed_units_keep_their_digits(spread):
    random = np.random.default_rng(0)
    x = random.normal(size=(40, 9))
    y = x.sum(axis=1) + random.normal(size=40)
    x *= random.permutation(np.geomspace(1, spread, 9))
    with mpmath.workdps(120):
        rows = mpmath.matrix(x.tolist())
        exact = mpmath.lu_solve(rows.T * rows + 3 * mpmath.eye(9), rows.T * mpmath.matrix(y))
    fit = hm.ridge(x, y, penalty=3, scale=False, intercept=False)
    assert_allclose(fit.coef, [float(value) for value in exact], rtol=5e-14)


@pytest.mark.parametrize("intercept", [True, False])
def test_the_penalty_after_msc_grows_with_the_weights(intercept):
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(80, 6)) + np.arange(6), random.uniform(1, 3, 80)
    y = x @ random.normal(size=6) + 3 * random.normal(size=80)
    light, heavy = (
        hm.ridge(x, y, preprocess="msc", intercept=intercept, weights=weights * unit)
        for unit in (1, 100)
    )
    assert heavy.penalty == pytest.approx(100 * light.penalty)
    assert_allclose(heavy.coef, light.coef, 1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ 1", {}, "at least one regressor"),
        ("y ~ I(0 * x1 + 2)", {}, "every regressor is constant"),
        ("y ~ .", {"penalty": "gcv", "groups": np.arange(13) // 2}, "rows as independent"),
        ("y ~ I(x1 * 1e145)", {"scale": False}, "use scale=True"),
        ("y + x4 ~ x1 + x2", {"penalty": "hkb"}, "needs one response"),
    ],
)
def test_what_ridge_refuses(formula, options, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.ridge(formula, CEMENT, **options)
