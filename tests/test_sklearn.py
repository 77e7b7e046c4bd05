import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import cross_decomposition, linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import hatmatrix as hm
from hatmatrix.sklearn import PCR, PLS, BestSubset, LinearRegression, RidgeCV

X, Y = hm.datasets.load("diabetes").drop(columns="y"), hm.datasets.load("diabetes").y
ESTIMATORS = [LinearRegression(), BestSubset(), RidgeCV(), PCR(), PLS()]


@pytest.mark.filterwarnings(
    "ignore::hatmatrix.HatmatrixWarning", "ignore:No features were selected"
)
@parametrize_with_checks(ESTIMATORS)
def test_check_estimator(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (LinearRegression(), linear_model.LinearRegression()),
        (RidgeCV([0.01, 0.5, 1000]), linear_model.RidgeCV([0.01, 0.5, 1000])),
        (PLS(3), cross_decomposition.PLSRegression(3)),
    ],
)
def test_agrees_with_scikit_learn(ours, theirs):
    x = X.assign(total=X.age + X.bmi)
    assert_allclose(ours.fit(x, Y).coef_, theirs.fit(x, Y).coef_.ravel(), 1e-6)
    assert_allclose(ours.predict(x), theirs.predict(x))


def test_selection_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(BestSubset().set_output(transform="pandas"), RidgeCV())
    search = GridSearchCV(pipeline, {"bestsubset__size": [1, 5]}).fit(X, Y)
    expected = hm.best_subsets(X, Y).best(size=5).terms
    assert tuple(search.best_estimator_[-1].feature_names_in_) == expected


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_no_rows_are_kept(estimator):
    assert len(pickle.dumps(estimator.fit(X, Y))) < np.asarray(Y).nbytes
