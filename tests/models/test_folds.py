"""What folds= and groups= take, and the warning about replicates."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection

import hatmatrix as hm
from hatmatrix.design import prepare
from hatmatrix.models.by_fold import fold_triangles, predict_by_fold
from hatmatrix.models.folds import make_folds
from hatmatrix.models.replicates import warn_of_replicates

pytestmark = pytest.mark.filterwarnings("ignore:The leave-one.*is least at")


def regression(rows, columns, seed=0):
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, columns))
    return x, x[:, :3].sum(axis=1) + random.standard_normal(rows)


def scans(samples=40, columns=60, each=3, noise=0.05):
    x, y = regression(samples, columns)
    groups = np.repeat(np.arange(samples), each)
    jitter = np.random.default_rng(1).standard_normal((len(groups), columns))
    return x[groups] + noise * jitter, y[groups], groups


def refitted_error(x, y, labels, penalty=0.0, weights=None, intercept=True):
    """The weighted mean squared error of ridge regressions, each without one label's rows."""
    weights = np.ones(len(y)) if weights is None else weights
    y, total = y.reshape(len(y), -1), 0
    for label in np.unique(labels):
        out = labels == label
        share = intercept * weights[~out] / weights[~out].sum()
        z, t = x - share @ x[~out], y - share @ y[~out]
        roots = np.sqrt(weights[~out, None])
        left, values, right = np.linalg.svd(z[~out] * roots, full_matrices=False)
        inverse = np.where(values > 1e-10, values / (values**2 + penalty + 1e-300), 0)
        slopes = right.T * inverse @ left.T @ (t[~out] * roots)
        total += weights[out] @ np.square(t[out] - z[out] @ slopes).mean(axis=1)
    return total / weights.sum()


def full_error(model, x, y, **options):
    """With every component, the held-out error is that of least squares."""
    return model(x, y, components=x.shape[1], **options).cv["mse"].iloc[-1]


@pytest.mark.parametrize("model", [hm.pls, hm.pcr])
def test_every_way_to_give_the_same_folds(model):
    x, y = regression(30, 4)
    labels = np.repeat([0, 1, 2], 10)
    pairs = list(model_selection.KFold(3).split(x))
    for folds in (
        labels,
        list(7 * labels - 1),
        pd.Series(np.array(["c", "a", "b"])[labels]),
        model_selection.KFold(3),
        model_selection.PredefinedSplit(labels),
        pairs,
        iter(pairs),
    ):
        assert_allclose(full_error(model, x, y, folds=folds), refitted_error(x, y, labels))


def test_given_folds_follow_the_rows_that_are_kept():
    x, y = regression(30, 3)
    labels = np.arange(30) % 4
    data = pd.DataFrame(x, columns=list("abc")).assign(y=y, part=labels)
    data.loc[[1, 2, 9], "a"] = np.nan
    kept = data["a"].notna().to_numpy()
    expected = refitted_error(x[kept], y[kept], labels[kept])
    fit = hm.pcr("y ~ .", data, components=3, folds="part", missing="drop")
    assert fit.terms == ("a", "b", "c")
    assert_allclose(pickle.loads(pickle.dumps(fit)).cv["mse"].iloc[-1], expected)
    found = hm.best_subsets("y ~ a + b + c", data, missing="drop")
    for folds in ("part", labels, labels[kept], model_selection.PredefinedSplit(labels)):
        assert_allclose(hm.assess(found, folds=folds)["mse"].iloc[-1], expected)
    thirds = refitted_error(x[kept], y[kept], np.arange(27) // 9)
    assert_allclose(hm.assess(found, folds=model_selection.KFold(3))["mse"].iloc[-1], thirds)


@pytest.mark.parametrize(
    "splitter", [model_selection.GroupKFold(3), model_selection.StratifiedGroupKFold(3)]
)
def test_a_splitter_gets_the_response_and_the_groups(splitter):
    x, y = regression(48, 3)
    y, groups = (y > 0) * 1.0, np.random.default_rng(0).permutation(list("pqrstuvwxyzo") * 4)
    labels = np.empty(48)
    for fold, (_, test) in enumerate(splitter.split(x, y, groups)):
        labels[test] = fold
    expected, options = refitted_error(x, y, labels), {"folds": splitter, "groups": groups}
    assert_allclose(full_error(hm.pls, x, y, **options), expected)
    assert_allclose(hm.assess(hm.best_subsets(x, y), **options)["mse"].iloc[-1], expected)


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        (model_selection.ShuffleSplit(5, random_state=0), "ShuffleSplit"),
        (model_selection.TimeSeriesSplit(3), "TimeSeriesSplit does not train on exactly"),
        (model_selection.RepeatedKFold(random_state=0), "RepeatedKFold tests some rows more"),
        (model_selection.PredefinedSplit([-1, 0, 1] * 10), "leaves some rows untested"),
        (model_selection.GroupKFold(3), "GroupKFold could not split.*groups"),
        (model_selection.KFold, "not its class"),
        (np.zeros(30), "in one fold"),
        (np.arange(7), "folds"),
        (2.5, "whole number"),
    ],
)
def test_folds_that_will_not_do(folds, message):
    with pytest.raises(hm.DataError, match=message):
        hm.pls(*regression(30, 4), folds=folds)


def test_folds_may_not_part_a_group():
    with pytest.raises(hm.DataError, match="in different folds"):
        hm.pcr(*regression(30, 4), folds=np.arange(30) % 2, groups=np.arange(30) // 3)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("rows", "columns", "count"), [(60, 5, 25), (60, 5, 3), (30, 50, 12), (40, 50, 3), (24, 20, 4)]
)
def test_ridge_leaves_out_groups(rows, columns, count, intercept):
    random = np.random.default_rng(2)
    x, y = regression(rows, columns)
    x, y = x + 3, np.column_stack([y, random.standard_normal(rows)])
    groups, weights = random.integers(count, size=rows), random.uniform(0.5, 2, rows)
    options, grid = {"weights": weights, "intercept": intercept}, [1e-9, 0.3, 50]
    path = hm.ridge(x, y, grid=grid, scale=False, groups=groups, **options).path()
    assert_allclose(path["loo"], [refitted_error(x, y, groups, k, **options) for k in grid], 1e-7)


def test_groups_that_span_blocks():
    x, y = regression(9000, 250)
    groups = np.arange(9000) // 4000
    fit = hm.ridge(x, y, penalty=5, scale=False, groups=groups)
    assert_allclose(fit.loo, refitted_error(x, y, groups, 5))


def test_ridge_with_groups_is_honest_about_new_samples():
    x, y, groups = scans()
    with pytest.warns(hm.HatmatrixWarning, match="groups="):
        flattered = hm.ridge(x, y)
    fit = hm.ridge(x, y, groups=groups)
    new_x, new_y = regression(2000, 60, seed=5)
    delivered = np.mean((fit.predict(new_x) - new_y) ** 2)
    assert flattered.loo < delivered / 10
    assert 0.6 < fit.loo / delivered < 1.6
    assert fit.loo <= fit.path()["loo"].min()


def test_press_by_group():
    x, y = regression(40, 3)
    groups, weights = np.arange(40) % 9, np.linspace(1, 2, 40)
    expected = refitted_error(x, y, groups, weights=weights) * weights.sum()
    assert_allclose(hm.press(hm.ols(x, y, weights=weights), groups=groups), expected)
    found = hm.best_subsets(x, y, weights=weights)
    assert_allclose(hm.assess(found, groups=groups)["press"].iloc[-1], expected)
    with pytest.warns(hm.HatmatrixWarning, match="alone fixes a coefficient"):
        assert np.isnan(hm.press(hm.ols(np.column_stack([x, groups == 0]), y), groups=groups))
    with pytest.raises(hm.DataError, match="at least 2 groups"):
        hm.press(hm.ols(x, y), groups=np.zeros(40))


def test_inclusion_draws_whole_groups():
    x, y, groups = scans(30, 6, each=4, noise=0)
    found, once = hm.best_subsets(x, y), hm.best_subsets(x[::4], y[::4])
    # Four copies of each row multiply the log-likelihood by four.
    shares = hm.inclusion(found, criterion=8.0, groups=groups, repeats=30)
    assert_allclose(shares, hm.inclusion(once, criterion=2.0, repeats=30))


@pytest.mark.parametrize(
    "shape", [(40, 60, 3, 0.05), (30, 500, 2, 0.2), (300, 6, 5, 0.01), (20, 10, 3, 0), (900, 9, 3)]
)
def test_replicates_are_noticed(shape):
    x, y, groups = scans(*shape)
    order = np.random.default_rng(0).permutation(len(y)) if len(y) < 2000 else slice(None)
    x, y, groups = x[order], y[order], groups[order]
    for work in (hm.ridge, hm.pls, hm.pcr):
        with pytest.warns(hm.HatmatrixWarning, match="groups="):
            work(x, y)
        work(x, y, groups=groups)
    hm.pls(x, y, folds=groups % 5)
    fit = hm.ridge(x, y, penalty=1)
    for leave_out in (lambda: fit.loo, lambda: hm.cross_validate(fit)):
        with pytest.warns(hm.HatmatrixWarning, match="groups="):
            leave_out()


def test_replicates_among_real_spectra():
    x = hm.datasets.load("tecator").select_dtypes("number").to_numpy()[:60, 5:95].repeat(3, axis=0)
    x += 1e-3 * np.random.default_rng(0).standard_normal(x.shape)
    with pytest.warns(hm.HatmatrixWarning, match="groups="):
        warn_of_replicates(prepare(x, x[:, 0]))


def ordinary_tables():
    random = np.random.default_rng(0)
    for name in hm.datasets.names():
        data = hm.datasets.load(name).dropna()
        yield data.select_dtypes("number").to_numpy(float)
        yield pd.get_dummies(data).select_dtypes(["number", "bool"]).to_numpy(float)
    factorial = np.indices((3,) * 4).reshape(4, -1).T.repeat(3, axis=0) * 1.5
    yield factorial
    yield np.column_stack([factorial, factorial**2, random.standard_normal(len(factorial))])
    yield np.vander(np.geomspace(1, 9, 12).repeat(4), 5)
    yield random.poisson(0.3, (500, 10))
    yield random.standard_normal((3, 20)).repeat(30, axis=0) + random.normal(0, 0.01, (90, 20))
    for rows in (16, 25, 60, 400) * 10:
        yield np.vander(random.uniform(size=rows), 6)
        yield random.standard_normal((rows, 2)) @ random.standard_normal((2, 30))
        yield random.lognormal(0, 2, (rows, 4))


def test_ordinary_rows_are_not_taken_for_replicates(recwarn):
    for x in ordinary_tables():
        warn_of_replicates(prepare(x, np.ones(len(x))))
        assert not recwarn, x.shape


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("count", "order"), [(3, "C"), (5, "F"), (30, "C")])
def test_the_triangles_and_predictions_of_folds(count, order, intercept):
    random = np.random.default_rng(0)
    x, y = regression(7001, 9)
    x, y = np.array(x + 5, order=order), np.column_stack([y, y**2])
    weights, offset = random.uniform(0.1, 3, 7001), random.standard_normal(7001)
    labels = np.sort(np.arange(7001) % count) if count == 3 else random.integers(count, size=7001)
    x[:, 0] = np.where(labels == 0, x[:, 0], 0.1)
    design = prepare(x, y, weights=weights, offset=offset, intercept=intercept, threads=2)
    folds = make_folds(design, labels)
    triangles, ones = fold_triangles(design, folds), np.ones((7001, int(intercept)))
    whole = np.hstack([ones, x, y - offset[:, None]])
    for fold, triangle in enumerate(triangles):
        rows = ((whole - triangle.shift) * np.sqrt(weights[:, None]))[labels == fold]
        assert_allclose(triangle.r.T @ triangle.r, rows.T @ rows, atol=1e-8)
        assert triangle.n == len(rows)
        assert_allclose(triangle.log_weight, np.log(weights[labels == fold]).sum())
    assert not (intercept and triangles[1].r[:, 1].any())
    coef = random.standard_normal((count, 9 + intercept, 2))
    shifts = np.array([triangle.shift for triangle in triangles])
    expected = np.einsum("ij,ijk->ik", (whole - shifts[labels])[:, :-2], coef[labels])
    found = predict_by_fold(design, folds, coef, shifts)
    assert_allclose(found, expected + offset[:, None], atol=1e-12)
