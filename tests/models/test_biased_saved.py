"""Ridge, PCR, latent roots and PLS as models: saved, loaded, and without their rows."""

import json
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hatmatrix as hm

KINDS = {
    "ridge": partial(hm.ridge, penalty=2),
    "latent roots": hm.latent_root,
    "pcr": partial(hm.pcr, components=[1, 0, 0.5], folds="loo"),
    "pcr by cv": hm.pcr,
    "pls": partial(hm.pls, components=2, max_components=3, folds="loo"),
    "pls by cv": hm.pls,
}
ATTRIBUTES = (
    *("coef", "se", "rss", "r2", "formula", "terms", "n", "penalty", "df", "loo", "gcv", "roots"),
    *("components", "cv", "explained", "vip", "x_loadings", "y_loadings", "x_weights", "y_weights"),
)


def table(rows, columns, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, columns)) + 2 * random.normal(size=(rows, 1))
    data = pd.DataFrame(x).add_prefix("x")
    y = x[:, 0] - x[:, 1] + random.normal(size=rows)
    return data.assign(g=np.resize(list("abc"), rows), y=y)


@pytest.fixture
def reloaded(tmp_path):
    def save_and_load(fit):
        fit.save(tmp_path / "model.json")
        return hm.load(tmp_path / "model.json")

    return save_and_load


def same(found, expected):
    if isinstance(expected, pd.Series | pd.DataFrame):
        assert found.equals(expected)
    else:
        assert_array_equal(found, expected)


def numbers(part):
    if isinstance(part, dict | list):
        parts = part.values() if isinstance(part, dict) else part
        return [number for each in parts for number in numbers(each)]
    return [part] if isinstance(part, int | float) else []


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(30, 5), (14, 25)])
@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_model_answers_as_the_fit(kind, shape, intercept, reloaded):
    data, new = table(*shape), table(6, shape[1], seed=1)
    fit = KINDS[kind]("y ~ ." if intercept else "y ~ . - 1", data)
    model = reloaded(fit)
    assert str(model) == str(fit)
    for name in ATTRIBUTES:
        if hasattr(fit, name):
            same(getattr(model, name), getattr(fit, name))
    calls = [lambda m: m.predict(new)]
    if kind != "latent roots":
        calls.append(lambda m: m.table())
    if kind.startswith("p"):
        calls += [lambda m: m.transform(new), lambda m: m.predict(new, components=1)]
        calls += [lambda m: m.outliers(new, level=0.93), lambda m: m.outliers(data)]
    if kind.startswith("pls"):
        calls.append(lambda m: m.predict(new, interval="prediction", level=0.9))
        calls.append(lambda m: m.predict(new, interval="prediction", components=3))
    if kind.startswith("pcr") and shape == (30, 5):
        calls.append(lambda m: str(m.test("x0 = x2")))
    for call in calls:
        same(call(model), call(fit))


@pytest.mark.parametrize("kind", ["ridge", "pcr", "pls"])
def test_several_responses_are_saved(kind, reloaded):
    x, y = np.split(np.random.default_rng(0).normal(size=(25, 7)), [5], axis=1)
    fit = KINDS[kind](x, y, weights=np.arange(1.0, 26))
    model = reloaded(fit)
    assert str(model) == str(fit)
    same(model.table(), fit.table())
    assert_allclose(model.predict(x), y - fit.residuals, atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "columns"),
    [("ridge", 5), ("latent roots", 5), ("pcr", 5), ("pls", 5), ("ridge", 90), ("pls", 90)],
)
def test_the_file_does_not_grow_with_the_rows_and_holds_none(kind, columns, tmp_path):
    counts = []
    for rows in (25, 60):
        data = table(rows, columns)
        fit = KINDS[kind]("y ~ .", data)
        fit.save(tmp_path / "model.json")
        stored = numbers(json.loads((tmp_path / "model.json").read_text()))
        assert not np.isin(data.drop(columns="g"), stored).any()
        if kind.startswith("p"):
            assert not np.isin(fit.outliers()[["t2", "q"]], stored).any()
        counts.append(len(stored))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("kind", KINDS)
def test_an_unseen_level_spoils_only_its_row(kind):
    fit, new = KINDS[kind]("y ~ .", table(30, 5)), table(3, 5).assign(g=["a", "new", "c"])
    for name in ("predict", "transform", "outliers"):
        if method := getattr(fit, name, None):
            with pytest.raises(hm.DataError, match="new"):
                method(new)
            first = pd.DataFrame(method(new, unseen="nan")).iloc[:, 0]
            assert first.isna().tolist() == [False, True, False]


@pytest.mark.parametrize("kind", ["ridge", "latent roots", "pcr", "pls"])
def test_a_missing_interval_is_refused_by_name(kind):
    fit = KINDS[kind]("y ~ .", table(30, 5))
    same(fit.predict(interval=None, level=0.9, unseen="nan"), fit.fitted.to_numpy())
    with pytest.raises(hm.DataError, match="interval='mean'"):
        fit.predict(interval="mean")


@pytest.mark.parametrize(
    ("kind", "name"),
    [("ridge", "path"), ("latent roots", "residuals"), ("pcr", "x_scores"), ("pls", "cov")],
)
def test_what_needs_the_rows_says_so(kind, name):
    fit = pickle.loads(pickle.dumps(KINDS[kind]("y ~ .", table(30, 5))))
    assert fit.terms == hm.ols("y ~ .", table(30, 5)).terms
    with pytest.raises(hm.DataError, match=f"{name} needs the rows"):
        getattr(fit.model, name)


def test_a_saved_pcr_keeps_no_component_past_those_used():
    fit, new = hm.pcr("y ~ .", table(14, 25), components=2), table(3, 25)
    with pytest.raises(hm.DataError, match="more than the 2 that this model keeps"):
        fit.model.predict(new, components=3)


@pytest.mark.parametrize("model", [hm.pls, hm.pcr])
def test_a_model_of_too_few_rows_to_cross_validate_is_refused_by_cause(model, tmp_path):
    with pytest.raises(hm.DataError, match="only one row"):
        model("y ~ x0", table(2, 2), components=1).save(tmp_path / "model.json")


@pytest.mark.parametrize(
    "make",
    [
        lambda d: hm.pcr("y ~ .", d, components=0),
        lambda d: hm.pcr("y ~ once", d, components=1),
        lambda d: hm.pls("y ~ once", d, components=1),
        lambda d: hm.pls("y ~ .", d.assign(same=1, twice=2 * d.x0), components=2),
        lambda d: hm.pls("y ~ x0 + x1 + offset(x2)", d, components=1, method="svd", groups="g"),
        lambda d: hm.ridge("y ~ .", d, penalty="generalised"),
    ],
)
def test_unusual_fits_are_saved(make, reloaded):
    data = table(30, 5).assign(once=np.eye(30)[0], same=1, twice=0)
    fit = make(data.drop(columns=["same", "twice"]))
    model = reloaded(fit)
    same(model.table(), fit.table())
    same(model.predict(data), fit.predict(data))
