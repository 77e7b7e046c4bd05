"""Labelled input is matched by label or refused, and labels come back as they were given."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm

D = pd.DataFrame(
    {"y": [1.0, 3, 2, 5, 4, 7], "x": [1.0, 2, 3, 4, 5, 6], "z": [1, 0, 0, 1, 1, 0]}
).assign(g=list("aabbcc"))
BACK = D[::-1]
RNG = np.random.default_rng(0)
SPECTRA = pd.DataFrame(RNG.normal(size=(40, 4)), columns=[900, 902, 904, 906])
RESPONSE = 3 * SPECTRA[902].rename("y") + RNG.normal(size=40)


def weighted():
    return hm.ols("y ~ z", D, weights="x")


MISMATCHED = {
    "a frame as offset": lambda: hm.ols("y ~ z", D, offset=BACK[["x"]]),
    "a frame as weights": lambda: hm.ols(D[["z"]], D.y, weights=BACK[["x"]]),
    "a frame as cluster": lambda: hm.ols("y ~ x", D, cluster=BACK[["g"]]),
    "a frame as y": lambda: hm.ols(D[["z"]], BACK[["y"]]),
    "weights beside y": lambda: hm.ols(D[["z"]].to_numpy(), D.y, weights=BACK.x),
    "two options": lambda: hm.ols(D.z.to_numpy(), D.y.to_numpy(), weights=D.x, offset=BACK.x),
    "a dict": lambda: hm.ols("y ~ x", {"y": D.y, "x": BACK.x}),
    "a dict as X": lambda: hm.ols({"x": BACK.x}, D.y),
    "a dict as y": lambda: hm.ols(D[["x"]], {"y": BACK.y}),
    "trials": lambda: hm.logit("z ~ y", D, trials=BACK[["x"]]),
    "groups": lambda: hm.pls("y ~ x", D, groups=BACK[["g"]]),
    "groups later": lambda: hm.cross_validate(hm.best_subsets("y ~ x", D), groups=BACK.g),
    "a frame later": lambda: hm.cross_validate(hm.best_subsets("y ~ x", D), groups=BACK[["g"]]),
    "new weights": lambda: weighted().predict(D, interval="prediction", weights=BACK.x),
    "own rows": lambda: weighted().predict(interval="prediction", weights=BACK.x),
    "new offset": lambda: hm.ols("y ~ z", D, offset=D.x).predict(D, offset=BACK.x),
    "new dict": lambda: hm.ols("y ~ z", D, offset=D.x).predict({"z": D.z}, offset=BACK.x),
    "new Series": lambda: hm.ols("y ~ z", D, offset=D.x).predict(D.z, offset=BACK.x),
    "Box-Cox": lambda: hm.box_cox("y ~ x", D, weights="x").predict(D, kind="mean", weights=BACK.x),
}


@pytest.mark.parametrize("door", MISMATCHED)
def test_other_row_labels_are_refused(door):
    with pytest.raises(hm.DataError, match="different row labels"):
        MISMATCHED[door]()


def test_a_frame_of_one_column_is_its_values():
    assert hm.ols("y ~ z", D, offset=D[["x"]]).coef["z"] == pytest.approx(-1 / 3)
    assert_allclose(hm.ols("y ~ x", D, cluster=D[["g"]]).se, hm.ols("y ~ x", D, cluster="g").se)


def test_labels_out_of_order_beside_a_file_are_refused(tmp_path):
    D.to_csv(path := tmp_path / "d.csv", index=False)
    assert hm.ols("y ~ z", path, offset=D.x).coef["z"] == pytest.approx(-1 / 3)
    with pytest.raises(hm.DataError, match="different row labels"):
        hm.ols("y ~ z", path, offset=BACK.x)


@pytest.mark.parametrize("labels", [[0, 1, 2, 3], [3, 1, 0, 2], [1, 2, 3, 4], [0.5, 900, "a", 2]])
def test_new_columns_are_matched_by_label(labels):
    x = SPECTRA.set_axis(labels, axis=1)
    fit = hm.ols(x, RESPONSE)
    assert fit.coef.index.tolist() == ["Intercept", *labels]
    assert_allclose(fit.predict(x[labels[::-1]]), fit.fitted)
    assert_allclose(fit.predict(x.iloc[0].iloc[::-1]), fit.fitted[:1])
    assert_allclose(fit.predict(x.to_numpy()), fit.fitted)
    for other in (x.set_axis([*labels[:3], 77], axis=1), x.iloc[0].set_axis(list("pqrs"))):
        with pytest.raises(hm.DataError, match="no column"):
            fit.predict(other)


def test_a_series_is_matched_by_its_name():
    fit = hm.ols(D.x, D.y)
    assert_allclose(fit.predict(D.x), fit.fitted)
    with pytest.raises(hm.DataError, match="no column 'x'"):
        fit.predict(D.z)


def test_a_number_is_not_taken_for_a_date_in_x():
    x = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=6)})
    fit = hm.ols(x, D.y)
    assert_allclose(fit.predict(x), fit.fitted)
    with pytest.raises(hm.DataError, match="date"):
        fit.predict({"day": [3.0]})


def test_numbered_columns_out_of_order_are_refused_by_a_fit_to_arrays():
    fit, numbered = hm.ols(SPECTRA.to_numpy(), RESPONSE), pd.DataFrame(SPECTRA.to_numpy())
    assert_allclose(fit.predict(numbered), fit.fitted)
    with pytest.raises(hm.DataError, match="no column"):
        fit.predict(numbered[[1, 0, 2, 3]])


@pytest.mark.parametrize("labels", [[900, 902, 904, 906], [0, 1, 2, 3]])
@pytest.mark.parametrize("by_formula", [False, True])
def test_labels_come_back_as_given(labels, by_formula):
    x = SPECTRA.set_axis(labels, axis=1)
    data = ("y ~ .", x.assign(y=RESPONSE)) if by_formula else (x, RESPONSE)
    pls = pickle.loads(pickle.dumps(hm.pls(*data, components=1)))
    assert x.loc[:, pls.vip > 1].columns.tolist() == [labels[1]]
    fit = hm.ols(*data)
    for table in (pls.coef, fit.table(), fit.cov, hm.ridge(*data).coef, hm.pcr(*data).coef):
        assert table.index.tolist() == ["Intercept", *labels]
    assert pls.x_loadings.index.tolist() == hm.collinearity(fit).vif.index.tolist() == labels
    best = hm.best_subsets(*data, include=[labels[0]]).best(size=2)
    assert best.terms == tuple(labels[:2])
    assert_allclose(best.predict(x[list(best.terms)[::-1]]), best.fitted)
    for name in (labels[0], str(labels[0])):
        assert_allclose(fit.design.data.variables([name])[name], x[labels[0]])
    assert labels[1] in hm.stepwise(*data).fit.terms
    assert fit.test(pd.Series({labels[1]: 1})).p == pytest.approx(fit.table().p[labels[1]])
