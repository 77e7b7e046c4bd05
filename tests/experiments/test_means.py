import itertools
import math

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hatmatrix as hm
from hatmatrix.inference.studentized_range import range_tail, tukey_rule
from tests.support.cases import D, E, G, K
from tests.support.experiments import DESIGNS, fit_of
from tests.support.reference import r_answers

pytestmark = pytest.mark.filterwarnings("ignore:Some columns depend")
R = r_answers("anova")


def check(table, expected, sign=1):
    assert_allclose(sign * table.estimate, expected["estimate"], 1e-8, 1e-9)
    assert_allclose(table.se, expected["se"])
    assert_allclose(table.df, expected["df"], 1e-6)
    assert_allclose(table.lower if sign > 0 else -table.upper, expected["lower"], 1e-5, 1e-4)
    if sign < 0:
        assert_allclose(table.p, expected["p"], 1e-5, 1e-7)


@pytest.mark.parametrize("rows", ["whole", "cut"])
@pytest.mark.parametrize("name", DESIGNS)
def test_matches_emmeans(name, rows):
    fit, factor = fit_of(name, rows), DESIGNS[name][1]
    check(hm.means(fit, factor), R[rows][name]["means"])
    check(hm.pairwise(fit, factor), R[rows][name]["pairs"], -1)


def test_each_level_of_by_is_a_family():
    table = hm.pairwise(fit_of("warpbreaks", "cut"), "tension", by="wool")
    check(table, R["by"], -1)
    assert table.index[0] == ("A", "L - H")


def test_a_split_plot_compares_on_the_error_of_each_stratum():
    fit = hm.ols("Y ~ B*V + V*N", hm.datasets.load("oats"))
    check(hm.means(fit, "V", random="B"), R["split_means"])
    check(hm.pairwise(fit, "V", by="N", random="B"), R["split_pairs"], -1)
    check(hm.pairwise(fit, "N", random="B"), R["subplot_pairs"], -1)


def test_dunnett_matches_multcomp():
    table = hm.pairwise(fit_of("orchardsprays"), "treatment", adjust="dunnett", control="A")
    assert_allclose(table.p, R["dunnett"], atol=1e-3)


def test_contrasts():
    fit = fit_of("oats")
    assert_allclose(hm.contrasts(fit, "N", "polynomial").p, R["polynomial"]["p"])
    planned = hm.contrasts(fit, "V", {"one": {"Victory": 1, "Marvellous": -1}}).iloc[0]
    assert_allclose(planned, hm.pairwise(fit, "V", adjust=None).loc["Victory - Marvellous"])
    with pytest.raises(hm.DataError, match="add up to 0"):
        hm.contrasts(fit, "V", {"one": [1, 1, 0]})


def test_polynomials_use_the_values_of_numeric_levels():
    data = hm.datasets.load("toothgrowth")
    linear = hm.contrasts(hm.ols("len ~ C(dose)", data), "dose", "polynomial").statistic["linear"]
    assert linear == pytest.approx(hm.ols("len ~ poly(dose, 2)", data).table().statistic.iloc[1])


def test_comparisons_allow_for_blocks_and_covariates():
    fit = hm.ols("y ~ block + treatment", K)
    assert_allclose(hm.pairwise(fit, "treatment").p, [0.01227, 0.00054, 0.00492], atol=1e-5)
    fit = hm.ols("y ~ g + c", D.assign(c=[1, 2, 3, 3, 4, 6]))
    assert_allclose(hm.means(fit, "g").estimate, [2.816667, 4.516667], 1e-6)
    assert hm.means(fit, "g", at={"c": 0}).estimate["a"] == pytest.approx(fit.coef["Intercept"])


@pytest.mark.parametrize(("adjust", "half_width"), [("scheffe", 2.61872), ("tukey", 2.50524)])
def test_half_widths_and_letters(adjust, half_width):
    fit = hm.ols("y ~ g", G)
    table = hm.pairwise(fit, "g", adjust=adjust)
    assert_allclose(table.upper - table.estimate, half_width, 1e-5)
    assert hm.letters(fit, "g", adjust=adjust).letters.tolist() == ["a", "ab", "b"]


@pytest.mark.parametrize("seed", range(5))
def test_two_means_share_a_letter_unless_they_differ(seed):
    random = np.random.default_rng(seed)
    g = np.repeat(np.arange(10), random.integers(1, 8, 10) ** 2)
    fit = hm.ols("y ~ C(g)", {"g": g, "y": g / 3 + random.standard_normal(len(g))})
    letters, p = hm.letters(fit, "g").letters, hm.pairwise(fit, "g").p
    for a, b in itertools.combinations(range(10), 2):
        assert bool(set(letters[a]) & set(letters[b])) == (p[f"{b} - {a}"] >= 0.05)


def test_what_an_empty_cell_hides_is_nan():
    fit = hm.ols("y ~ A * B", E)
    assert hm.means(fit, "B").estimate.isna().tolist() == [False, False, True]
    assert hm.pairwise(fit, "A", by="B").estimate.isna().tolist() == [False, False, True]
    assert hm.letters(fit, "B").letters.tolist() == ["a", "b", ""]


def test_effects_add_up_to_the_cell_means():
    data, fit = hm.datasets.load("warpbreaks"), fit_of("warpbreaks")
    cells = data.groupby(["wool", "tension"]).breaks.mean().unstack().to_numpy()
    assert_allclose(hm.effects(fit, "wool").estimate, cells.mean(axis=1) - cells.mean())
    left = cells - cells.mean(axis=0) - cells.mean(axis=1, keepdims=True) + cells.mean()
    assert_allclose(hm.effects(fit, "wool:tension").estimate, left.ravel(), atol=1e-12)


@pytest.mark.parametrize(
    ("factor", "options", "cause"),
    [
        ("x", {}, r"write C\(x\)"),
        ("h", {}, "factors of the model are g"),
        ("g", {"adjust": "dunnett"}, "control="),
        ("g", {"at": {"w": 1}}, "covariates"),
    ],
)
def test_bad_requests(factor, options, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.pairwise(hm.ols("y ~ x + g", D), factor, **options)


def test_the_studentized_range_at_few_df_and_far_out():
    assert tukey_rule(100, 2, 0.99).critical * math.sqrt(2) == pytest.approx(50.381395, 1e-7)
    assert tukey_rule(3, 27, 0.95).critical * math.sqrt(2) == pytest.approx(3.506426, 1e-6)
    assert range_tail(np.array([1e4]), 100, 1)[0] == pytest.approx(4.0015403e-4, 1e-7)


@pytest.mark.parametrize("df", [1, 3, 8, 40, 5000, 1e8, math.inf])
def test_the_range_of_two_means_is_t(df):
    for t in (np.array([0, 0.3, 2, 6, 25]), np.linspace(0, 25, 3000)):
        assert_allclose(range_tail(t * math.sqrt(2), 2, df), 2 * stats.t.sf(t, df), 1e-6)


@pytest.mark.parametrize(("count", "width"), [(5, 3), (1000, 6.5), (20, 14)])
def test_the_range_matches_its_integral_in_high_precision(count, width):
    with mpmath.workdps(40):

        def inside(z):
            return count * mpmath.npdf(z) * (mpmath.ncdf(z) - mpmath.ncdf(z - width)) ** (count - 1)

        tail = float(1 - mpmath.quad(inside, range(-8, 24, 2)))
    assert range_tail(np.array([width]), count, math.inf)[0] == pytest.approx(tail, rel=1e-7, abs=0)


def test_tukey_intervals_cover_at_their_level():
    random, g = np.random.default_rng(0), np.repeat(list("abcde"), 3)
    fits = hm.ols(
        "+".join(f"y{j}" for j in range(400)) + " ~ g",
        {"g": g} | {f"y{j}": random.standard_normal(15) for j in range(400)},
    )
    covered = [(hm.pairwise(fit, "g", level=0.8).p > 0.2).all() for fit in fits.fits]
    assert 0.75 < np.mean(covered) < 0.85


def test_each_comparison_has_the_df_of_its_own_strata():
    table = hm.pairwise(
        hm.ols("Y ~ B*V + V*N", hm.datasets.load("oats")), "V:N", random=np.array(["B"])
    )
    assert table.df["Victory:0.2cwt - Victory:0.0cwt"] == 45
    assert table.df["Victory:0.0cwt - Marvellous:0.0cwt"] == pytest.approx(
        R["split_pairs"]["df"][0]
    )


def test_levels_are_matched_by_label_and_by_value():
    fit = hm.ols("len ~ C(dose)", hm.datasets.load("toothgrowth"))
    contrast = hm.contrasts(fit, "dose", {"c": pd.Series({2: 1, 1: -1})}).estimate["c"]
    assert contrast == pytest.approx(
        hm.pairwise(fit, "dose", control=1, adjust=None).estimate["2.0 - 1.0"]
    )


def test_a_variable_that_is_both_a_number_and_a_factor_is_refused():
    with pytest.raises(hm.DataError, match="share a variable"):
        hm.means(hm.ols("y ~ x + I(x > 2) + g", D), "g")


@pytest.mark.parametrize("scale", ["link", "response"])
def test_means_of_a_square_root_say_so(scale):
    fit = hm.ols("sqrt(breaks) ~ wool + tension", hm.datasets.load("warpbreaks"))
    assert hm.means(fit, "tension", scale=scale).columns.name == "on the scale of sqrt(breaks)"
