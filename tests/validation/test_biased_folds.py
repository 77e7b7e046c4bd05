"""Ridge, PCR and PLS in `cross_validate`, against fitting each fold by hand."""

import pickle
import warnings
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import hatmatrix as hm

pytestmark = pytest.mark.filterwarnings("ignore:The .* error is least at", "ignore:Stopped at")
MODELS = {
    "ridge": partial(hm.ridge, penalty=3),
    "ridge unscaled": partial(hm.ridge, penalty=3, scale=False),
    "ridge, hardly": partial(hm.ridge, penalty=1e-7),
    "ridge, choosing": hm.ridge,
    "ridge, snv": partial(hm.ridge, penalty=3, preprocess="snv"),
    "pcr": partial(hm.pcr, components=2.5),
    "pcr unscaled": partial(hm.pcr, components=30, scale=False),
    "pcr by variance": partial(hm.pcr, variance=0.7),
    "pcr, choosing": partial(hm.pcr, folds=KFold(3)),
    "pls": partial(hm.pls, components=3, scale_responses=True),
    "pls, msc": partial(hm.pls, components=2, preprocess="msc"),
    "pls, choosing": partial(hm.pls, folds=4),
}


def problem(rows, columns):
    random = np.random.default_rng(rows)
    x = random.standard_normal((rows, columns)) + 3 * np.arange(columns) ** 0.5
    y = x[:, :4] @ random.standard_normal((4, 2)) + random.standard_normal((rows, 2))
    return x, y, random.permutation(rows) % 3


def by_hand(model, x, y, labels, offset=None, **per_row):
    predicted = np.empty(y.shape)
    for out in (labels == label for label in np.unique(labels)):
        own = {name: values[~out] for name, values in per_row.items()}
        offsets = (None, None) if offset is None else (offset[~out], offset[out])
        fit = model(x[~out], y[~out], offset=offsets[0], **own)
        predicted[out] = fit.predict(x[out], offset=offsets[1])
    return predicted


@pytest.mark.parametrize("shape", [(40, 6), (24, 80), (21, 18), (5200, 7)], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_as_by_hand(name, shape):
    x, y, labels = problem(*shape)
    weights, offset = np.linspace(1, 3, len(y)), np.sin(np.arange(len(y)))
    for intercept, per_row in (
        (True, {"weights": weights, "offset": offset}),
        (False, {}),
        (False, {"weights": weights}),
    ):
        model = partial(MODELS[name], intercept=intercept)
        found = hm.cross_validate(model(x, y, **per_row), folds=labels).predictions
        assert_allclose(found, by_hand(model, x, y, labels, **per_row), atol=1e-6)


@pytest.mark.parametrize("model", [hm.ridge, hm.pls, hm.pcr])
def test_the_groups_of_a_fit_hold_within_each_fold(model):
    x, y, _ = problem(60, 8)
    groups = np.arange(60) // 4
    fit = pickle.loads(pickle.dumps(model(x, y, groups=groups)))
    expected = by_hand(model, x, y, groups, groups=groups)
    assert_allclose(hm.cross_validate(fit, folds="loo").predictions, expected, atol=1e-6)


def test_the_labels_of_inner_folds_follow_the_rows():
    x, y, labels = problem(60, 8)
    inner = np.arange(60) // 12
    found = hm.cross_validate(hm.pls(x, y, folds=inner), folds=labels).predictions
    assert_allclose(found, by_hand(hm.pls, x, y, labels, folds=inner))


@pytest.mark.parametrize("name", ["ridge", "ridge unscaled", "pcr", "pls"])
def test_wide_columns_that_one_fold_dominates(name):
    x, y, labels = problem(30, 80)
    x[:, 10:40] = 0.1
    x[np.arange(30), np.arange(10, 40)] = 7
    x[0, 50:60] *= 1e6
    found = hm.cross_validate(MODELS[name](x, y), folds=labels).predictions
    assert_allclose(found, by_hand(MODELS[name], x, y, labels), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("options", [{}, {"penalty": "gcv"}, {"grid": [1e-3, 2e-3]}], ids=str)
@pytest.mark.parametrize("scale", [True, False])
def test_wide_ridge_chooses_and_warns_as_each_fold_would(options, scale):
    x, y, labels = problem(90, 1200)
    model = partial(hm.ridge, scale=scale, threads=2, **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        expected = by_hand(model, x, y, labels)
    found = hm.cross_validate(model(x, y), folds=labels)
    assert_allclose(found.predictions, expected, atol=1e-6)
    notes = [f"{len(caught)} of the 3 fits warned. The first: {w.message}" for w in caught[:1]]
    assert list(found.held_out.value.notes[1:]) == notes
    assert notes or "grid" not in options
