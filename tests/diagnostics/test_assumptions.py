import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hatmatrix as hm
from tests.support.cases import D, G
from tests.support.reference import r_answers

CEMENT, PRESTIGE = hm.datasets.load("cement"), hm.datasets.load("prestige").dropna()
FORMULA = "prestige ~ education + log(income) + type"
RESPONSES = {"uscrime": "y", "stackloss": "`stack.loss`", "faithful": "waiting"}
R = r_answers("diagnostics")


def fit_of(name):
    return hm.ols(f"{RESPONSES[name]} ~ .", hm.datasets.load(name))


def check(test, expected, rtol=1e-6):
    assert_allclose([test.statistic, test.p], [expected["statistic"], expected["p"]], rtol)


@pytest.mark.parametrize("name", RESPONSES)
def test_normality_and_autocorrelation_match_r(name):
    fit = fit_of(name)
    for test, expected in R["normality"][name].items():
        check(hm.normality(fit, test=test), expected)
    # Past 100 rows, R takes the statistic as normal.
    check(hm.durbin_watson(fit), R["durbin_watson"][name], 1e-6 if fit.n < 100 else 1e-4)


def test_normality_of_moments_and_of_plain_values():
    fit = fit_of("uscrime")
    assert hm.normality(fit, test="jarque-bera").statistic == pytest.approx(1.135453)
    assert hm.normality(hm.blus(fit), test="dagostino").p == pytest.approx(
        stats.normaltest(hm.blus(fit)).pvalue
    )
    assert hm.normality(np.random.default_rng(0).exponential(size=9000)).p < 1e-10


def test_durbin_watson_keeps_its_level_past_the_exact_range():
    random, x = np.random.default_rng(0), np.arange(250.0)
    p = [hm.durbin_watson(hm.ols(x, random.standard_normal(250))).p for _ in range(500)]
    assert stats.kstest(p, "uniform").pvalue > 0.01


def test_breusch_pagan_matches_r():
    check(hm.breusch_pagan(fit_of("uscrime")), R["koenker"])
    check(hm.breusch_pagan(fit_of("uscrime"), studentize=False), R["breusch_pagan"])
    weighted = hm.ols(FORMULA, PRESTIGE, weights="education")
    check(hm.breusch_pagan(weighted, against="fitted", studentize=False), R["against_fitted"])


@pytest.mark.parametrize("case", ["plain", "weighted"])
def test_vif_matches_car(case):
    fit = hm.ols(FORMULA, PRESTIGE, weights="education" if case == "weighted" else None)
    assert_allclose(hm.collinearity(fit).table(), R["vif"][case])


def test_vif_does_not_depend_on_the_coding():
    data = G.assign(x=[1, 2, 3, 2, 4, 5, 5, 7, 6])
    for factor in ("g", "C(g, Sum)"):
        assert hm.collinearity(hm.ols(f"y ~ {factor} + x", data)).vif.iloc[0] == pytest.approx(
            3.794872
        )


def test_directions_of_cement():
    fit = hm.ols("y ~ .", CEMENT)
    found = hm.collinearity(fit)
    assert found.condition_indices.iloc[-1] == pytest.approx(37.1063, 1e-5)
    assert hm.collinearity(fit, centre=False).condition_indices.iloc[-1] == pytest.approx(
        249.578, 1e-5
    )
    parts = found.variance_by_direction("x1")
    assert_allclose(parts, [0.10133, 0.16437, 2.44526, 35.78526], atol=1e-5)
    assert_allclose(found.proportions.x1, parts / parts.sum())
    assert found.determinant == pytest.approx(np.linalg.det(CEMENT.drop(columns="y").corr()))
    row, before, after = found.next_observation("x1")
    assert_allclose(
        [*row, before, after],
        [0.921544, -0.035151, 0.375955, 0.090442, 38.496211, 0.613129],
        atol=1e-6,
    )
    assert "condition number" in str(found)


def test_an_exact_dependence_is_infinite_only_where_it_reaches():
    with pytest.warns(hm.HatmatrixWarning):
        found = hm.collinearity(hm.ols("y ~ x1 + x2 + x3 + I(x1 + x2)", CEMENT))
    assert np.isinf(found.vif).tolist() == [True, True, False, True]
    assert np.isinf(found.variance_by_direction("x1").sum())
    assert found.variance_by_direction("x3").sum() == pytest.approx(found.vif["x3"])


def test_lack_of_fit_is_the_test_against_the_cell_means():
    data = hm.datasets.load("toothgrowth")
    small, large = (
        hm.ols(f, data, weights="len") for f in ("len ~ dose + supp", "len ~ C(dose) * supp")
    )
    assert hm.lack_of_fit(small).p == pytest.approx(hm.compare(small, large).p)
    with pytest.raises(hm.DataError, match="replicates"):
        hm.lack_of_fit(hm.ols("y ~ x", D))


def test_the_cost_of_a_wrong_specification():
    long, short = hm.ols("y ~ .", CEMENT), hm.ols("y ~ x1 + x2", CEMENT)
    cost = hm.misspecification(long, omit=["x3", "x4"])
    assert_allclose(cost.table().bias, [-9.828020, -0.082797, 0.152083], 1e-5)
    assert_allclose(cost.table().se_short, short.se * long.sigma / short.sigma)
    assert cost.variance_bias == pytest.approx((short.rss - long.rss) / 10)
    assert_allclose(hm.misspecification(long, omit="x3", coef={"x3": 0}).table().bias, 0, atol=1e-9)


def test_noncentrality_is_the_rise_in_rss_without_noise():
    truth = {"Intercept": 1, "x": 0.5, "z": 2}
    rise = hm.ols("y ~ x", D.assign(y=1 + 0.5 * D.x + 2 * D.z)).rss
    assert hm.noncentrality(hm.ols("y ~ x + z", D), "z = 0", coef=truth, sigma=2) == pytest.approx(
        rise / 4
    )


@pytest.mark.parametrize("formula", ["y ~ x1 + x2 + x3", "y ~ x1 + x2"])
def test_an_added_variable_has_the_slope_of_its_coefficient(formula):
    table = hm.added_variable(hm.ols(formula, CEMENT, weights="x4"), "x3")
    line, whole = (
        hm.ols("y ~ x", table, weights=CEMENT.x4),
        hm.ols("y ~ x1 + x2 + x3", CEMENT, weights="x4"),
    )
    assert_allclose([line.coef["x"], line.rss], [whole.coef["x3"], whole.rss])


def test_partial_residuals_hold_every_term_of_the_variable():
    fit = hm.ols("y ~ x1 + I(x1**2) + x2", CEMENT)
    expected = CEMENT.y - fit.coef["x2"] * CEMENT.x2
    assert_allclose(hm.partial_residuals(fit, "x1").y, expected - expected.mean())


@pytest.mark.filterwarnings("ignore:The fit is exact")
@pytest.mark.parametrize("test", ["breusch_pagan", "durbin_watson", "lack_of_fit", "normality"])
def test_the_rounding_of_an_exact_fit_is_not_tested(test):
    x = np.arange(12) % 4 / 10
    found = getattr(hm, test)(hm.ols(x, 0.3 + 0.7 * x))
    assert np.isnan(found.p)
    assert "exact" in found.note


def test_identical_replicates_give_no_pure_error():
    x = np.arange(12) % 4 / 10
    assert "no pure error" in hm.lack_of_fit(hm.ols(x, x**2)).note


@pytest.mark.filterwarnings("ignore:Quasi-complete")
@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("z ~ 1", {}, "need a regressor"),
        ("z ~ x", {"prevalence": 0.1}, "case-control"),
        ("z ~ I(x > 5)", {}, "run to infinity"),
    ],
)
def test_marginal_effects_that_would_mislead_are_refused(formula, options, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.marginal_effects(hm.logit(formula, D, **options))
