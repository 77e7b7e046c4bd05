"""Means, pairs and marginal effects on a grid and on each scale: by emmeans and differences."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import hatmatrix as hm
from tests.support.reference import r_answers

BIRTHS = hm.datasets.load("birthwt").astype({"race": "category", "smoke": "category"})
TERMS = "race * lwt + smoke + ptl + offset(log(age))"
NUMBERS = ["estimate", "se", "lower", "upper"]
GRIDS = {
    "grid": {"by": "smoke", "at": {"lwt": [100, 150]}},
    "aged": {"at": {"age": np.array([30]), "ptl": 1}},
}


def fitted(kind, terms=TERMS, data=BIRTHS, **options):
    response = "bwt" if kind == "ols" else "low"
    return getattr(hm, kind)(f"{response} ~ {terms}", data, **options)


@pytest.mark.parametrize("scale", ["link", "response"])
@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("kind", ["ols", "logit"])
def test_means_and_pairs_equal_emmeans(kind, grid, scale):
    fit, expected = fitted(kind), r_answers("means")[kind][grid][scale]
    means = hm.means(fit, "race", scale=scale, **GRIDS[grid])
    pairs = hm.pairwise(fit, "race", scale=scale, **GRIDS[grid])
    assert_allclose(means[NUMBERS], expected["means"], 1e-5)
    assert_allclose(pairs[NUMBERS], expected["pairs"], 1e-4, 1e-5)
    assert_allclose(pairs.p, expected["p"], 1e-4)
    letters = hm.letters(fit, "race", scale=scale, **GRIDS[grid])
    assert_frame_equal(letters.drop(columns="letters"), means)
    marks = letters.letters.to_numpy().reshape(-1, 3)
    apart = [not {*row[a]} & {*row[b]} for row in marks for a, b in ((0, 1), (0, 2), (1, 2))]
    assert apart == [p < 0.05 for p in expected["p"]]


@pytest.mark.parametrize(
    "analysis",
    [
        lambda fit, at: hm.means(fit, "race", by="smoke", at=at),
        lambda fit, at: hm.pairwise(fit, "race", at=at, scale="response"),
        lambda fit, at: hm.contrasts(fit, "race", "polynomial", at=at),
        lambda fit, at: hm.marginal_effects(fit, at=at),
    ],
)
def test_lists_lead_the_index_and_single_values_do_not(analysis):
    fit = fitted("logit")
    grid = analysis(fit, {"lwt": [100, 150], "age": 20, "ptl": range(2)})
    point = analysis(fit, {"lwt": 150, "age": 20, "ptl": 0})
    assert grid.index.names == ["lwt", "ptl", *point.index.names]
    assert_frame_equal(grid.xs(150).xs(0), point, check_index_type=False)


@pytest.mark.parametrize("scale", ["link", "response"])
@pytest.mark.parametrize("at", [{}, {"lwt": 300, "smoke": 1}, {"age": 30}])
@pytest.mark.parametrize("terms", [TERMS, "race + log(lwt) * smoke + age + offset(lwt / 99)"])
@pytest.mark.parametrize("kind", ["ols", "logit"])
def test_marginal_effects_equal_differences_of_predictions(kind, terms, at, scale):
    fit, rows = fitted(kind, terms), BIRTHS.assign(**at)
    found = hm.marginal_effects(fit, at=at, scale=scale)
    options = {"scale": "link"} if (kind, scale) == ("logit", "link") else {}
    ends = [{"lwt": rows.lwt - 0.01}, {"lwt": rows.lwt + 0.01}, {"race": 1}, {"race": 3}]

    def effects(coef):
        moved = fit.restrict(np.eye(fit.rank), coef)
        means = [moved.predict(rows.assign(**end), **options).mean() for end in ends]
        return np.array([(means[1] - means[0]) / 0.02, means[3] - means[2]])

    # Along the columns of a root of the covariance, the gradient's length is the standard error.
    steps, coef = 1e-3 * np.linalg.cholesky(fit.cov).T, fit.coef.to_numpy()
    gradient = [(effects(coef + step) - effects(coef - step)) / 2e-3 for step in steps]
    expected = np.column_stack([effects(coef), np.linalg.norm(gradient, axis=0)])
    assert_allclose(found.loc[["lwt", "race[3]"], ["estimate", "se"]], expected, 1e-4)


@pytest.mark.parametrize("options", [{}, {"covariance": "HC3"}, {"weights": "age"}])
def test_additive_effects_of_least_squares_are_its_coefficients(options):
    for terms in ("lwt + ptl", "lwt + race"):
        fit = fitted("ols", terms, **options)
        assert_allclose(hm.marginal_effects(fit), fit.table().iloc[1:], 1e-7)


def test_a_grid_may_miss_zero_by_rounding():
    fit = fitted("ols", "poly(x, 2)", BIRTHS.assign(x=BIRTHS.age - 25))
    table = hm.marginal_effects(fit, at={"x": [0, 0.1 + 0.2 - 0.3]})
    assert_allclose(table.iloc[0], table.iloc[1])


@pytest.mark.parametrize("labels", [None, [5, 7]])
def test_arrays_take_a_grid(labels):
    x = BIRTHS[["lwt", "age"]].to_numpy(float)
    fit = hm.logit(x if labels is None else pd.DataFrame(x, columns=labels), BIRTHS.low.to_numpy())
    expected = hm.marginal_effects(fitted("logit", "lwt + age"), at={"age": [20, 30]})
    assert_allclose(hm.marginal_effects(fit, at={fit.terms[1]: [20, 30]}), expected, 1e-6)


def test_an_offset_without_a_covariate_is_at_its_mean():
    data = BIRTHS.assign(shift=np.where(BIRTHS.ui, 0.5, 0), ui=np.where(BIRTHS.ui, "yes", "no"))
    column = fitted("logit", "race", data, offset="shift")
    array = fitted("logit", "race", data, offset=data["shift"].to_numpy())
    text = fitted("logit", "race + offset(0.5 * (ui == 'yes'))", data)
    expected = column.predict({"race": [1, 2, 3], "shift": [data["shift"].mean()] * 3})
    for fit in (column, array, text):
        assert_allclose(hm.means(fit, "race", scale="response").estimate, expected)
        assert_allclose(hm.marginal_effects(fit), hm.marginal_effects(column))


def test_a_covariate_has_the_same_value_in_the_offset():
    plain, moved = fitted("logit", "race + age"), fitted("logit", "race + age + offset(age / 9)")
    for at in (None, {"age": [20, 30]}):
        assert_allclose(hm.means(moved, "race", at=at), hm.means(plain, "race", at=at), 1e-6)
    plain, moved = fitted("ols", "age"), fitted("ols", "age + offset(age)")
    assert_allclose(hm.marginal_effects(moved), hm.marginal_effects(plain), 1e-6)


@pytest.mark.filterwarnings("ignore::hatmatrix.HatmatrixWarning")
@pytest.mark.parametrize("empty", [True, False])
def test_a_mean_that_is_unknown_spoils_only_its_own_pairs(empty):
    cell = (BIRTHS.race == 1) & (BIRTHS.smoke == 0)
    data = BIRTHS[~cell] if empty else BIRTHS.assign(low=BIRTHS.low.mask(cell, 0))
    fit = fitted("logit", "race * smoke", data)
    means = hm.means(fit, "race", scale="response")
    pairs = hm.pairwise(fit, "race", scale="response")
    assert means[NUMBERS].iloc[0].isna().all()
    assert pairs[NUMBERS].iloc[:2].isna().all(axis=None)
    expected = means.estimate[3] - means.estimate[2], np.hypot(means.se[3], means.se[2])
    assert_allclose(pairs.loc["3 - 2", ["estimate", "se"]], expected)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"at": {"lwt": []}}, "one or more finite"),
        ({"at": {"lwt": [100, np.nan]}}, "one or more finite"),
        ({"at": {"lwt": "100"}}, "one or more finite"),
        ({"at": {"age": 0}}, "age"),
        ({"at": {"height": 1}}, "not for 'height'"),
        ({"at": {"smoke": 7}}, "smoke"),
        ({"at": [100]}, "takes a dict"),
        ({"at": {"lwt": range(1, 200), "age": range(1, 200)}}, "past the limit"),
        ({"scale": "odds"}, "scale"),
    ],
)
def test_bad_options_are_named(options, cause):
    fit = fitted("logit")
    with pytest.raises(hm.DataError, match=cause):
        hm.means(fit, "race", **options)
    with pytest.raises(hm.DataError, match=cause):
        hm.marginal_effects(fit, **options)
