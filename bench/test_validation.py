"""Ten-fold cross-validation of a fit at hand, beside scikit-learn's of the same procedure."""

import numpy as np
import pytest
from sklearn import cross_decomposition, decomposition, linear_model, preprocessing
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline

import hatmatrix as hm
from bench.problems import regression
from tests.support.peers import unpenalised_logit

pytestmark = pytest.mark.filterwarnings("ignore::hatmatrix.HatmatrixWarning")
TALL = [(500, 20), (5_000, 40), (100_000, 50)]
SHAPES = [*TALL, (100, 700), (200, 5_000)]
PENALTIES = np.geomspace(1e-2, 1e5, 50)
COMPONENTS = 5


def within(tolerance):
    return lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def run(race, fit, estimator, x, y, tolerance=1e-7, method="predict"):
    folds = np.random.default_rng(0).permutation(len(y)) % 10
    race.ours(lambda: np.asarray(hm.cross_validate(fit, folds=folds).predictions).ravel())

    def theirs():
        values = cross_val_predict(estimator, x, y, cv=PredefinedSplit(folds), method=method)
        return values.reshape(len(y), -1)[:, -1]

    race.against("cross_val_predict", theirs, agree=within(tolerance), target=5)


def scaled(*steps):
    return make_pipeline(preprocessing.StandardScaler(), *steps)


@pytest.mark.parametrize("shape", TALL, ids=str)
def test_ols(race, shape):
    x, y = regression(*shape)
    run(race, hm.ols(x, y), linear_model.LinearRegression(), x, y)


@pytest.mark.parametrize("order", ["C", "F"])
def test_ols_in_fits(seconds, figure, order):
    x, y = regression(1_000_000, 50, order=order)
    fit = hm.ols(x, y)
    fits = seconds(lambda: hm.cross_validate(fit)) / seconds(lambda: hm.ols(x, y))
    figure("ten folds, in fits (at most 3)", f"{fits:.1f}")


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_ridge(race, shape):
    x, y = regression(*shape)
    run(race, hm.ridge(x, y, penalty=10), scaled(linear_model.Ridge(10)), x, y)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_ridge_unscaled(race, shape):
    x, y = regression(*shape)
    run(race, hm.ridge(x, y, penalty=10, scale=False), linear_model.Ridge(10), x, y)


@pytest.mark.parametrize("shape", [*TALL[:2], (20_000, 50), *SHAPES[3:]], ids=str)
def test_ridge_choosing(race, shape):
    x, y = regression(*shape)
    run(race, hm.ridge(x, y, grid=PENALTIES), scaled(linear_model.RidgeCV(PENALTIES)), x, y)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_pcr(race, shape):
    x, y = regression(*shape)
    # For wide data its default is a randomised approximation, which gives other predictions.
    solver = "covariance_eigh" if shape in TALL else "full"
    steps = decomposition.PCA(COMPONENTS, svd_solver=solver), linear_model.LinearRegression()
    run(race, hm.pcr(x, y, components=COMPONENTS), scaled(*steps), x, y)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_pls(race, shape):
    x, y = regression(*shape)
    estimator = cross_decomposition.PLSRegression(COMPONENTS)
    run(race, hm.pls(x, y, components=COMPONENTS), estimator, x, y)


@pytest.mark.parametrize("shape", [(500, 20), (100, 700)], ids=str)
def test_pls_choosing(race, shape):
    x, y = regression(*shape)
    counts = {"n_components": range(1, COMPONENTS + 1)}
    search = GridSearchCV(
        cross_decomposition.PLSRegression(), counts, cv=KFold(5), scoring="neg_mean_squared_error"
    )
    run(race, hm.pls(x, y, max_components=COMPONENTS, folds=KFold(5)), search, x, y)


@pytest.mark.parametrize("shape", TALL, ids=str)
def test_logit(race, shape):
    x, y = regression(*shape)
    y = (y > 0).astype(int)
    estimator = unpenalised_logit(solver="newton-cholesky", tol=1e-8)
    run(race, hm.logit(x, y), estimator, x, y, 1e-5, "predict_proba")


@pytest.mark.parametrize("shape", TALL, ids=str)
def test_poisson(race, shape):
    x, y = regression(*shape)
    y = np.random.default_rng(0).poisson(np.exp(y / 4))
    estimator = linear_model.PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-8)
    run(race, hm.poisson(x, y), estimator, x, y, 1e-4)
