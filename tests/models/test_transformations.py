import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import hatmatrix as hm
from hatmatrix.models.transformations.response_profile import _scaled_bessel
from tests.support.cases import Q
from tests.support.reference import r_answers

R, TREES = r_answers("transformations"), hm.datasets.load("trees")
FORMULAS = {
    "trees": "Volume ~ Girth + Height",
    "wool": "cycles ~ len + amp + load",
    "prestige": "income ~ education + women",
}


@pytest.mark.parametrize("name", FORMULAS)
def test_box_cox_matches_car_and_mass(name):
    found, expected = hm.box_cox(FORMULAS[name], hm.datasets.load(name)), R["box_cox"][name]
    assert found.power == pytest.approx(expected["power"], abs=1e-5)
    assert_allclose([found.test(power).statistic for power in (0, 1)], expected["tests"], 1e-6)
    assert_allclose([found.test(end).statistic for end in found.interval], 3.841459, 1e-6)
    assert_allclose(
        np.diff(found.profile(np.arange(-2, 2.1, 0.5))), np.diff(expected["profile"]), 1e-7
    )


@pytest.mark.parametrize("unit", [1e-100, 1e-9, 1, 1e9, 1e100])
def test_box_cox_uses_the_regressors_and_not_the_units(unit):
    found, plain = hm.box_cox("y ~ x", Q.assign(y=Q.y * unit)), hm.box_cox("y ~ x", Q)
    assert found.power == pytest.approx(0.495386, abs=1e-6)
    assert_allclose(found.predict(), unit * plain.predict(), 1e-6)
    for power in (found.power, -2):
        assert found.with_power(power).fit.r2 == pytest.approx(plain.with_power(power).fit.r2)


def test_the_interval_the_profile_and_the_convenient_power():
    found = hm.box_cox(FORMULAS["trees"], TREES, weights="Height")
    assert_allclose([found.test(end).p for end in found.interval], 0.05)
    assert found.profile([1]).iloc[0] == pytest.approx(
        hm.ols(FORMULAS["trees"], TREES, weights="Height").loglik
    )
    assert found.convenient == 1 / 3


@pytest.mark.parametrize("power", [-30, -1, 0, 0.1, 12])
def test_a_far_power_or_a_wide_range_is_found(power):
    random = np.random.default_rng(0)
    x = random.random(300)
    z = 1 + 9 * x + random.normal(0, 0.01, 300)
    y = z ** (1 / power) if power else np.exp(3 * z)
    assert hm.box_cox(x, y).power == pytest.approx(power, rel=2e-3, abs=2e-3)


def test_predictions_on_the_original_scale():
    found = hm.box_cox(FORMULAS["trees"], TREES, shift=2)
    centres, errors = found.fit.predict(TREES), found.fit.residuals.to_numpy()
    assert_allclose(centres + errors, special.boxcox(TREES.Volume + 2, found.power))
    assert_allclose(found.predict(TREES), special.inv_boxcox(centres, found.power) - 2)
    smeared = special.inv_boxcox(centres[:, None] + errors, found.power).mean(axis=1) - 2
    assert_allclose(found.predict(TREES, kind="mean"), smeared)
    assert_allclose(found.fitted + found.residuals, centres + errors)
    assert_allclose(*(hm.partial_residuals(fit, "Girth") for fit in (found, found.fit)))
    ends = found.fit.predict(TREES, interval="prediction", level=0.8)
    table = found.predict(TREES, interval="prediction", level=0.8)
    columns = ["estimate", "lower", "upper"]
    assert_allclose(table[columns], special.inv_boxcox(ends[columns], found.power) - 2)
    slope = (found.inverse(centres + 1e-6) - found.inverse(centres - 1e-6)) / 2e-6
    assert_allclose(table.se, ends.se * slope, 1e-6)


@pytest.mark.parametrize("n", [40, 5000])
def test_the_smearing_points_stand_for_skewed_residuals_and_hold_none(n):
    random = np.random.default_rng(0)
    x = random.random(n)
    found = hm.box_cox(x, np.exp(x + random.exponential(1, n))).with_power(0)
    errors = found.fit.residual_values
    assert_allclose(found.predict(kind="mean"), found.predict() * np.exp(errors).mean())
    stored = [*found.smearing.points, found.smearing.ceiling]
    assert len(stored) <= 17
    assert not np.isin(stored, errors).any()


def test_past_the_range_of_a_negative_power():
    found = hm.box_cox("Volume ~ Girth", TREES).with_power(-1)
    with pytest.warns(hm.HatmatrixWarning, match="1 predictions of the median"):
        table = found.predict({"Girth": [10, 19, 90]}, interval="prediction")
    assert np.isfinite(table.iloc[0]).all()
    assert table.upper[1] == np.inf
    assert table.iloc[2].isna().all()


def test_a_saved_box_cox_model_answers_as_the_result_does(tmp_path):
    data = hm.datasets.load("warpbreaks").assign(w=np.arange(54) % 3 + 1)
    found = hm.box_cox("breaks ~ wool + tension", data, shift=1, weights="w").with_power(0.5)
    found.save(tmp_path / "model.json")
    model = hm.load(tmp_path / "model.json")
    new = data.assign(wool=["C", *data.wool[1:]])
    for options in ({}, {"kind": "mean", "weights": "w"}, {"interval": "prediction", "weights": 2}):
        ours, theirs = (np.asarray(m.predict(new, unseen="nan", **options)) for m in (model, found))
        np.testing.assert_array_equal(ours, theirs)
        assert np.isnan(ours[0]).all()
        assert np.isfinite(ours[1:]).all()
    assert (repr(model), model.power, model.interval) == (repr(found), 0.5, found.interval)
    assert (model.formula, model.terms) == ("breaks ~ wool + tension", ("wool", "tension"))
    assert model.table().equals(found.fit.table())
    assert model.coef.equals(found.fit.coef)
    with pytest.raises(hm.DataError, match="needs the rows"):
        model.profile()


def test_a_saved_box_tidwell_model_predicts_from_untransformed_rows(tmp_path):
    found = hm.box_tidwell(FORMULAS["trees"], TREES, transform="Girth", shift=1, level=0.9)
    found.save(tmp_path / "model.json")
    model = hm.load(tmp_path / "model.json")
    assert repr(model) == repr(found)
    assert_allclose(model.predict(TREES), hm.ols(model.formula, TREES).fitted)
    assert model.predict(TREES, interval="mean").equals(found.fit.predict(TREES, interval="mean"))


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("I(y - 2) ~ x", r"goes down to -0.9.*shift="),
        ("y ~ 0 + x", "intercept"),
        ("y ~ x + offset(x)", "offset"),
        ("I(0*y + 1) ~ x", "constant"),
    ],
)
def test_what_box_cox_refuses(formula, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.box_cox(formula, Q)


@pytest.mark.parametrize(
    ("name", "formula", "transform"),
    [
        ("trees", FORMULAS["trees"], ["Girth"]),
        ("prestige", "prestige ~ income + education + poly(women, 2)", ["income", "education"]),
    ],
)
def test_box_tidwell_matches_car(name, formula, transform):
    table = hm.box_tidwell(formula, hm.datasets.load(name), transform=transform).table()
    assert_allclose(table[["estimate", "statistic"]], R["box_tidwell"][name], 1e-5)


@pytest.mark.parametrize(
    ("name", "response", "transform"),
    [
        ("mtcars", "mpg", ["hp", "wt"]),
        ("trees", "Volume", ["Girth", "Height"]),
        ("stackloss", "stack.loss", ["Air.Flow", "Water.Temp"]),
        ("swiss", "Fertility", ["Education", "Catholic"]),
        ("wool", "cycles", ["len", "amp", "load"]),
    ],
)
def test_box_tidwell_is_nonlinear_least_squares(name, response, transform):
    data = hm.datasets.load(name)
    x, y, count = data[transform].to_numpy(float), data[response].to_numpy(float), len(transform)
    found = hm.box_tidwell(data[transform], y, transform=transform)
    scaled = x / x.mean(axis=0)

    def curve(_, *values):
        return values[0] + scaled ** values[-count:] @ values[1:-count]

    start = [*hm.ols(scaled ** found.powers.to_numpy(), y).coef, *found.powers]
    values, cov = optimize.curve_fit(curve, x, y, start)
    assert_allclose(found.powers, values[-count:], 1e-4)
    assert_allclose(found.table().se, np.sqrt(np.diag(cov))[-count:], 1e-3)
    assert_allclose(found.fit.predict(x), curve(x, *start))


def test_a_zero_is_refused_by_name_and_a_shift_is_the_remedy():
    data = Q.assign(x=Q.x - 1)
    with pytest.raises(hm.DataError, match=r"x goes down to 0.*shift="):
        hm.box_tidwell("y ~ x", data, transform=["x"])
    found = hm.box_tidwell("y ~ x", data, transform=["x"], shift=1)
    assert found.powers["x"] == pytest.approx(1.9859, abs=1e-4)
    assert_allclose(found.fit.predict(data), hm.ols(Q.x ** found.powers["x"], Q.y).fitted)


def test_box_tidwell_says_why_it_fails():
    with pytest.raises(hm.DataError, match="no best power of x"):
        hm.box_tidwell("y ~ x", Q.assign(y=[0, 0, 0, 0, 0, 0, -1, 9]), transform="x")
    with pytest.raises(hm.DataError, match="three distinct"):
        hm.box_tidwell("y ~ x", Q.assign(x=[1, 2] * 4), transform="x")


def test_the_smeared_mean_ignores_the_scale_of_the_weights():
    plain, heavy = (
        hm.box_cox(FORMULAS["trees"], TREES, weights=TREES.Height * s) for s in (1, 1e4)
    )
    assert_allclose(heavy.predict(kind="mean"), plain.predict(TREES, kind="mean", weights="Height"))


def test_a_power_of_zero_is_fitted_as_the_logarithm():
    with pytest.warns(hm.HatmatrixWarning, match="exact"):
        fit = hm.box_tidwell("y ~ x", Q.assign(y=2 + 3 * np.log(Q.x)), transform="x").fit
    assert fit.coef.to_dict() == pytest.approx({"Intercept": 2, "log(x)": 3})


def test_box_tidwell_takes_a_shift_for_each_regressor():
    both = ["Girth", "Height"]
    found = hm.box_tidwell(FORMULAS["trees"], TREES, transform=both, shift={"Girth": 2})
    moved = hm.box_tidwell(FORMULAS["trees"], TREES.assign(Girth=TREES.Girth + 2), transform=both)
    assert_allclose(found.table(), moved.table())
    assert_allclose(found.predict(TREES), moved.fitted)


@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_box_tidwell_ignores_the_units(unit):
    scaled = TREES.assign(Girth=TREES.Girth * unit)
    found, plain = (
        hm.box_tidwell(FORMULAS["trees"], data, transform="Girth") for data in (scaled, TREES)
    )
    assert_allclose(found.table(), plain.table(), 1e-6)
    assert_allclose(found.predict(scaled), plain.fitted, 1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("Volume ~ 0 + Girth", {}, "an intercept"),
        ("Volume ~ Girth * Height", {}, "cannot be transformed alone"),
        ("Volume ~ Girth + Height", {"shift": {"Height": 1}}, "not in transform="),
    ],
)
def test_what_box_tidwell_refuses(formula, options, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.box_tidwell(formula, TREES, transform="Girth", **options)


def test_the_range_of_powers_is_widened_for_many_rows():
    random = np.random.default_rng(0)
    x = random.uniform(size=21_000) ** 3
    y = (1e-7 + x * (1 + 0.3 * random.uniform(-1, 1, len(x)))) ** (1 / 6)
    found, logs = hm.box_cox(x, y), np.log(y)

    def loglik(power):
        return hm.ols(x, special.boxcox(y, power)).loglik + (power - 1) * logs.sum()

    best = optimize.minimize_scalar(lambda power: -loglik(power), bounds=(1, 20)).x
    assert best * np.ptp(logs) / 2 > 4  # past the first range
    assert found.power == pytest.approx(best, abs=1e-4)
    assert found.profile([30]).item() == pytest.approx(loglik(30))
    with pytest.raises(hm.DataError, match="of size up to"):
        found.test(1000)


@pytest.mark.parametrize("reach", [1e-3, 0.5, 4, 64])
def test_the_series_of_a_power_has_scipys_bessel_functions(reach):
    a = reach * np.array([-1, -0.3, -1e-9, 1e-100, 0.01, 0.7, 1])
    expected = special.ive(np.arange(1, 200)[:, np.newaxis], a)
    degree = np.count_nonzero(expected[:, -1] > 1e-15 * expected[0, -1])
    errors = _scaled_bessel(degree, a) - expected[:degree]
    assert_allclose(errors / expected[0], 0, atol=1e-13)
