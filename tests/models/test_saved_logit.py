"""A logit model without its rows, and the summary that lets a separated one predict."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import optimize

import hatmatrix as hm

pytestmark = pytest.mark.filterwarnings("ignore:.*separation")
BIRTHS = hm.datasets.load("birthwt")


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("low ~ lwt + race + offset(age / 10)", {"event": 0}),
        ("low ~ lwt + race", {"firth": True, "prevalence": 0.05}),
        ("low ~ lwt + race", {"cluster": "age"}),
        ("I(ftv * 3) + I(ptl + 1) ~ lwt + race", {}),
        ("low ~ lwt + race + C(ptl)", {}),
        ("low ~ bwt + race", {}),
    ],
)
def test_a_saved_model_answers_as_its_fit(formula, options, tmp_path):
    fit = hm.logit(formula, BIRTHS, **options)
    fit.save(tmp_path / "model.json")
    model = hm.load(tmp_path / "model.json")
    assert str(model) == str(fit)
    pd.testing.assert_frame_equal(model.odds_ratios(), fit.odds_ratios(), check_exact=True)
    new = BIRTHS.assign(race=np.resize([1, 2, 3, 9], len(BIRTHS)))
    saved, own = (each.predict(new, interval="mean", unseen="nan") for each in (model, fit))
    pd.testing.assert_frame_equal(saved, own, check_exact=True)
    assert saved.estimate[3::4].isna().all()
    assert saved.estimate.notna().any()
    with pytest.raises(hm.DataError, match="rows"):
        model.odds_ratios(interval="profile")


def limits_by_brute_force(x, y, new):
    """A row is certain if it is a positive combination of the rows, signed by their outcomes."""
    signed = (np.column_stack([np.ones(len(x)), x]) * (2 * y[:, None] - 1)).T
    forms = np.column_stack([np.ones(len(new)), new])
    sides = [
        [optimize.linprog(0 * signed[0], A_eq=signed, b_eq=sign * u).success for u in forms]
        for sign in (1, -1)
    ]
    return np.select(np.array(sides), [1.0, 0.0], np.nan)


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize(("rows", "columns"), [(30, 1), (40, 2), (2500, 3), (60, 4), (600, 15)])
def test_separated_predictions_are_exact_or_withheld(rows, columns, discrete):
    random = np.random.default_rng(rows)
    every = random.standard_normal((rows + 40, columns))
    x, new = np.split(every.round() if discrete else every, [rows])
    y = 1.0 * (x @ random.normal(size=columns) > 0.1)
    units = 10.0 ** random.integers(-4, 5, columns)
    model = hm.logit(x * units, y).model
    found, exact = model.predict(new * units), limits_by_brute_force(x, y, new)
    if columns < 15:
        assert_array_equal(found, exact)
    else:
        decided = ~np.isnan(found)
        assert_array_equal(found[decided], exact[decided])
        assert decided.mean() > 0.1
        assert model.separating_cone.value.rays.shape == (16, 1)


def test_many_separated_levels_are_each_predicted():
    group = np.repeat(np.arange(40), 100)
    y = np.where(group < 5, np.arange(4000) % 2, group % 2)
    fit = hm.logit("y ~ C(g)", {"g": group, "y": y})
    assert_array_equal(fit.model.predict({"g": np.arange(5, 40)}), np.arange(5, 40) % 2)
