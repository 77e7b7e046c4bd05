"""The hat matrix, and the other pieces that a course shows on their own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.sparse.linalg import LinearOperator, eigsh

import hatmatrix as hm

CARS = hm.datasets.load("mtcars")
X = np.column_stack([np.ones(32), CARS.wt, CARS.hp])


def projection(x, weights):
    weights = np.asarray(weights)
    return x @ np.linalg.solve(x.T * weights @ x, x.T * weights)


@pytest.mark.parametrize(
    "options", [{}, {"weights": "carb"}, {"weights": "carb", "cluster": "gear"}]
)
def test_hat_is_the_projection(options):
    fit, weights = hm.ols("mpg ~ wt + hp", CARS, **options), CARS.carb if options else np.ones(32)
    h, expected = hm.hat(fit), projection(X, weights)
    assert isinstance(h, LinearOperator)
    for found in (h.toarray(), h @ np.eye(32), (h.T @ np.eye(32)).T, (h @ h) @ np.eye(32)):
        assert_allclose(found, expected, atol=1e-12)
    assert_allclose(h @ CARS.mpg, fit.fitted)
    assert_allclose(h.diagonal(), np.diag(expected))
    even, roots = hm.hat(fit, symmetric=True), np.sqrt(np.asarray(weights, float))
    assert_allclose(even.toarray(), roots[:, None] * expected / roots, atol=1e-12)
    assert_allclose(eigsh(even, 4, v0=np.cos(np.arange(32)))[0], [0, 1, 1, 1], atol=1e-9)


def test_hat_with_aliases_restrictions_and_missing_rows():
    with pytest.warns(hm.HatmatrixWarning, match="depend"):
        fit = hm.ols("mpg ~ wt + hp + I(wt + hp)", CARS)
    assert_allclose(hm.hat(fit).toarray(), projection(X, np.ones(32)), atol=1e-12)
    tied = hm.hat(hm.ols("mpg ~ wt + hp", CARS).restrict("wt = hp + 1")).toarray()
    assert_allclose(tied, projection(X @ [[1, 0], [0, 1], [0, 1]], np.ones(32)), atol=1e-12)
    fit = hm.ols("mpg ~ 0 + wt", CARS.assign(wt=CARS.wt.where(CARS.vs == 1)), missing="drop")
    assert_allclose(hm.hat(fit) @ CARS.mpg[CARS.vs == 1], fit.fitted)


@pytest.mark.parametrize("absorb", [["a"], ["a", "b"]])
def test_hat_includes_absorbed_factors(absorb):
    random = np.random.default_rng(0)
    data = dict(zip("xyw", random.uniform(1, 2, (3, 300)), strict=True))
    data |= {"a": random.integers(20, size=300), "b": random.integers(4, size=300)}
    h = hm.hat(hm.ols("y ~ x", data, absorb=absorb, weights="w"))
    dummies = [np.eye(data[name].max() + 1)[data[name]][:, 1:] for name in absorb]
    expected = projection(np.column_stack([np.ones(300), data["x"], *dummies]), data["w"])
    assert_allclose(h.toarray(), expected, atol=1e-12)
    assert_allclose(h.T @ data["y"], expected.T @ data["y"])
    assert_allclose(h.diagonal(), np.diag(expected))


def test_hat_of_a_likelihood_fit_has_the_working_weights():
    fit = hm.poisson("carb ~ wt + hp", CARS)
    assert_allclose(hm.hat(fit).toarray(), projection(X, fit.fitted), atol=1e-6)


@pytest.mark.parametrize("columns", [3, 50])
@pytest.mark.parametrize("intercept", [True, False])
def test_hat_of_ridge_is_its_smoother(columns, intercept):
    x, weights = np.random.default_rng(0).normal(3, size=(32, columns)), CARS.carb.to_numpy()
    fit = hm.ridge(x, np.eye(32), penalty=2.0, weights=weights, intercept=intercept)
    one = hm.ridge(x, CARS.mpg.to_numpy(), penalty=2.0, weights=weights, intercept=intercept)
    assert_allclose(hm.hat(one).toarray(), fit.fitted, atol=1e-11)
    assert hm.hat(one).trace() == pytest.approx(one.df + intercept)


def test_hat_of_many_rows_is_never_formed():
    x, y = np.random.default_rng(0).normal(size=(2, 200_000))
    fit = hm.ols(x, y)
    assert_allclose(hm.hat(fit) @ y, fit.fitted, atol=1e-12)
    with pytest.raises(hm.DataError, match="stops at 10,000 rows"):
        hm.hat(fit).toarray()


@pytest.mark.parametrize(
    "x", [[3, 4, 12], [-3, 4, 12], [0, 0, 2], [5, 0, 0], [1, 1e-20], [7], [0, 0]]
)
@pytest.mark.parametrize("unit", [1, 1e-300, 1e300])
def test_householder(x, unit):
    step = hm.linalg.householder(np.multiply(x, unit))
    value = np.linalg.norm(x) * (1 if x[0] < 0 else -1)
    assert step.value == pytest.approx(value * unit, rel=1e-14, abs=0)
    assert_allclose(step.apply(x), np.eye(len(x))[0] * value, atol=1e-14)
    assert_allclose(step.apply(step.matrix), np.eye(len(x)), atol=1e-15)


@pytest.mark.parametrize("pair", [(3, 4), (-3, 4), (0, -2), (-1, 0), (0, 0)])
@pytest.mark.parametrize("unit", [1, 2.0**-1070, 1e300])
def test_givens(pair, unit):
    step = hm.linalg.givens(*np.multiply(pair, unit))
    assert_allclose(step.matrix @ pair, [np.hypot(*pair), 0], atol=1e-15)
    assert step.r == pytest.approx(np.hypot(*pair) * unit, rel=1e-14, abs=0)
    assert np.linalg.det(step.matrix) == pytest.approx(1)


@pytest.mark.parametrize(
    ("means", "df"), [(2, 1), (3, 27), (10, 2.5), (100, 1), (200, 60), (5, np.inf)]
)
def test_studentized_range_matches_scipy(means, df):
    law, levels = hm.studentized_range(means, df), np.array([[0.01, 0.5], [0.95, 0.999]])
    q = law.ppf(levels)
    assert_allclose(stats.studentized_range.cdf(q, means, df), levels, atol=1e-7)
    assert_allclose(law.cdf(q), levels, atol=1e-7)
    assert_allclose(law.sf([-1, 0, np.inf, np.nan]), [1, 1, 0, np.nan])
    assert (law.ppf(0), law.ppf(1)) == (0, np.inf)


def test_the_range_of_two_means_is_t_far_into_the_tail():
    expected = 2 * stats.t.sf(40 / np.sqrt(2), 30)
    assert hm.studentized_range(2, 30).sf(40) == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize("method", ["nipals", "svd"])
def test_pls_eigenvalues_are_those_of_the_deflated_products(method, tmp_path):
    x, y = CARS[["wt", "hp", "disp", "drat"]], CARS[["mpg", "qsec", "carb"]]
    fit = hm.pls(x, y, components=3, method=method)
    z, y = ((x - x.mean()) / x.std()).to_numpy(), (y - y.mean()).to_numpy()
    for component in range(3):
        values, vectors = np.linalg.eigh(z.T @ y @ y.T @ z)
        place = -1 if method == "nipals" else -1 - component
        assert fit.eigenvalues[component + 1] == pytest.approx(values[place])
        if method == "nipals":
            score = z @ vectors[:, -1]
            z = z - np.outer(score, score @ z) / (score @ score)
    fit.save(tmp_path / "pls.json")
    assert_allclose(hm.load(tmp_path / "pls.json").eigenvalues, fit.eigenvalues)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: hm.linalg.householder([[1, 2]]), "must be a vector"),
        (lambda: hm.linalg.householder([1, np.nan]), r"x\[1\]"),
        (lambda: hm.linalg.householder([1, 2]).apply([1, 2, 3]), "3 rows"),
        (lambda: hm.linalg.givens(1, np.inf), "finite"),
        (lambda: hm.studentized_range(1, 5), "at least 2"),
        (lambda: hm.studentized_range(3, 0.5), "at least 1"),
        (lambda: hm.studentized_range(3, 5).ppf(95), "between 0 and 1"),
        (lambda: hm.studentized_range(3, 5).cdf("3"), "number"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(hm.DataError, match=cause):
        call()
