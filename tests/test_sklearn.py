import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context, cross_decomposition, linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import hatmatrix as hm
import hatmatrix.sklearn
from hatmatrix.sklearn import PCR, PLS, BestSubset, BestSubsetClassifier, LinearRegression, RidgeCV
from tests.support.peers import unpenalised_logit

X, Y = hm.datasets.load("diabetes").drop(columns="y"), hm.datasets.load("diabetes").y
ESTIMATORS = [LinearRegression(), BestSubset(), RidgeCV(), PCR(), PLS()]


@pytest.mark.filterwarnings(
    "ignore::hatmatrix.HatmatrixWarning", "ignore:No features were selected"
)
@parametrize_with_checks([*ESTIMATORS, BestSubsetClassifier()])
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


@pytest.mark.parametrize("rows", [5, 100])
@pytest.mark.parametrize("intercept", [True, False])
def test_rank_is_that_of_scikit_learn(rows, intercept):
    x = np.random.default_rng(0).normal(size=(rows, 8))
    expected = np.linalg.matrix_rank(x - intercept * x.mean(axis=0))
    assert LinearRegression(fit_intercept=intercept).fit(x, Y[:rows]).rank_ == expected
    if rows > 8:
        theirs = linear_model.LinearRegression(fit_intercept=intercept).fit(x, Y[:rows])
        assert theirs.rank_ == expected


@pytest.mark.parametrize("include", ["age", ["age"], 0, np.array([0])])
def test_included_features(include):
    expected = hm.best_subsets(X, Y, include="age").best().terms
    assert tuple(BestSubset(include=include).fit(X, Y).get_feature_names_out()) == expected


@pytest.mark.parametrize("include", ["x0", 10, [True]])
def test_unknown_features_are_refused(include):
    with pytest.raises(hm.DataError, match="the features are age"):
        BestSubset(include=include).fit(X, Y)


@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_numpy_scalars_from_a_grid(estimator, flag):
    grid = {"fit_intercept": flag, "scale": flag, "threads": 1, "size": 2, "n_components": 2}
    plain = {name: value for name, value in grid.items() if name in estimator.get_params()}
    scalars = {name: np.array([value])[0] for name, value in plain.items()}
    first, second = (clone(estimator).set_params(**given).fit(X, Y) for given in (plain, scalars))
    assert_allclose(first.predict(X), second.predict(X))


def test_rows_with_other_labels_are_refused():
    with pytest.raises(hm.DataError, match="row labels"):
        LinearRegression().fit(X, Y[::-1])


def test_the_classifier_is_the_logit_fit_of_the_best_subset():
    labels = np.where(Y > 150, "high", "low")
    model = BestSubsetClassifier().fit(X, labels)
    chosen = hm.best_subsets(X, labels == "low", model="logit").best().terms
    assert tuple(model.get_feature_names_out()) == chosen
    theirs = unpenalised_logit(solver="newton-cholesky", tol=1e-12)
    theirs.fit(model.transform(X), labels)
    assert_allclose(model.coef_[:, model.support_], theirs.coef_, 1e-6)
    assert_allclose(model.predict_proba(X), theirs.predict_proba(model.transform(X)), 1e-6)
    assert (model.predict(X) == theirs.predict(model.transform(X))).all()
    assert (model.proven_, model.separated_) == (True, False)


def test_the_classifier_warns_of_separation():
    with pytest.warns(hm.HatmatrixWarning, match="separate the classes"):
        model = BestSubsetClassifier().fit(X, X.bmi > 30)
    assert (model.separated_, model.score(X, X.bmi > 30)) == (True, 1)


@pytest.mark.parametrize(
    ("name", "model"), [("RidgeCV", hm.ridge), ("PLS", hm.pls), ("PCR", hm.pcr)]
)
def test_groups_are_routed_to_the_fit(name, model):
    random, groups = np.random.default_rng(0), np.arange(90) // 3
    samples = random.standard_normal((30, 12))
    x = samples[groups] + random.normal(0, 0.02, (90, 12))
    y = (samples[:, :4].sum(axis=1) + random.standard_normal(30))[groups]
    with config_context(enable_metadata_routing=True):
        estimator = getattr(hatmatrix.sklearn, name)(scale=True).set_fit_request(groups=True)
        found = cross_validate(
            make_pipeline(estimator),
            x,
            y,
            cv=GroupKFold(3),
            params={"groups": groups},
            return_estimator=True,
            return_indices=True,
        )
    for pipeline, rows in zip(found["estimator"], found["indices"]["train"], strict=True):
        expected = model(x[rows], y[rows], groups=groups[rows]).predict(x)
        np.testing.assert_allclose(pipeline.predict(x), expected)


def test_the_pls_regressor_refuses_classes():
    with pytest.raises(hm.DataError, match="y holds text"):
        PLS().fit(X, np.where(Y > 150, "high", "low"))
