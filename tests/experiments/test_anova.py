import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from tests.support.cases import D, E
from tests.support.experiments import DESIGNS, cut, fit_of
from tests.support.reference import digits, outside, r_answers

pytestmark = pytest.mark.filterwarnings("ignore:Some columns depend")
R = r_answers("anova")


@pytest.mark.parametrize("kind", [1, 2, 3])
@pytest.mark.parametrize("rows", ["whole", "cut"])
@pytest.mark.parametrize("name", DESIGNS)
def test_matches_anova_and_car(name, rows, kind):
    table, expected = hm.anova(fit_of(name, rows), type=kind), R[rows][name]["types"][kind - 1]
    assert [re.sub(r"C\((\w+)\)", r"\1", term) for term in table.index[:-1]] == expected["terms"][
        :-1
    ]
    assert table.df.tolist() == expected["df"]
    assert_allclose(table.ss, expected["ss"], 1e-8)
    assert_allclose(table.p[:-1], expected["p"][:-1], 1e-6)


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("name", "ceiling"),
    [
        ("SiRstv", 13.1),
        ("AtmWtAg", 10.2),
        *((f"SmLs0{k + 1}", (15, 10.2, 4.2)[k // 3]) for k in range(9)),
    ],
)
def test_nist_within_half_a_digit_of_the_ceiling(name, ceiling):
    path = outside(f"nist/anova/{name}.dat")
    certified = float(re.search(r"^Between .* (\S+)\s*$", path.read_text(), re.M)[1])
    group, y = np.loadtxt(path, skiprows=60).T
    table = hm.anova(hm.ols("y ~ C(group)", {"y": y, "group": group}))
    assert digits(table.statistic.iloc[0], np.array(certified)) >= ceiling - 0.5


def test_terms_keep_the_order_typed_and_show_how_they_were_taken():
    table = hm.anova(hm.ols("y ~ x + g", D), type=1)
    assert_allclose(table.ss[:2], [18.514286, 0.402381], 1e-6)
    assert table.note.tolist() == ["numeric", "2 levels", ""]


@pytest.mark.parametrize("formula", ["y ~ A * B", "y ~ C(A, Sum) * C(B, Helmert)"])
def test_type_3_does_not_depend_on_the_coding(formula):
    data = {"A": list("aaaabbbb"), "B": list("pppqpqqq"), "y": [1, 2, 3, 8, 6, 4, 5, 6]}
    assert_allclose(hm.anova(hm.ols(formula, data), type=3).ss[:2], [0.375, 9.375])


def test_an_empty_cell():
    fit = hm.ols("y ~ A * B", E)
    assert_allclose(hm.anova(fit)[["ss", "df"]], [[18, 1], [90.333333, 2], [8, 1], [10, 5]])
    with pytest.raises(hm.NotEstimableError, match="A:B = b:r"):
        hm.anova(fit, type=3)


def test_a_confounded_term_is_marked():
    table = hm.anova(hm.ols("yield ~ block + N*P*K", hm.datasets.load("npk")))
    assert table.loc["N:P:K", ["df", "note"]].tolist() == [0, "aliased"]


@pytest.mark.parametrize("kind", [1, 2, 3])
@pytest.mark.parametrize("formula", ["Lot / unique", "Lot + unique"])
def test_nested_labels_may_repeat_or_not(formula, kind):
    data = cut(hm.datasets.load("oxide"))
    data["unique"] = data.Lot.astype(str) + "w" + data.Wafer.astype(str)
    table = hm.anova(hm.ols(f"Thickness ~ {formula}", data), type=kind)
    assert_allclose(table.ss, R["cut"]["oxide"]["types"][kind - 1]["ss"])


def test_a_robust_covariance_gives_the_wald_tests_of_car():
    fit = hm.ols("breaks ~ wool * tension", cut(hm.datasets.load("warpbreaks")), covariance="HC3")
    assert_allclose(hm.anova(fit, type=3).statistic[:3], R["robust"][1])
    assert hm.anova(fit).statistic.iloc[2] == pytest.approx(R["robust"][0][2])


def test_effect_sizes():
    fit = fit_of("plantgrowth")
    row = hm.anova(fit).iloc[0]
    assert_allclose([row.eta2, row.partial_eta2], fit.r2)
    assert row.omega2 == pytest.approx(2 * (row.statistic - 1) / (2 * (row.statistic - 1) + 30))


@pytest.mark.parametrize(
    ("case", "name", "formula", "random"),
    [
        ("split_plot", "oats", "Y ~ B*V + V*N", "B"),
        ("confounded", "npk", "yield ~ block + N*P*K", ["block"]),
    ],
)
def test_random_terms_match_the_strata_of_aov(case, name, formula, random):
    table = hm.anova(hm.ols(formula, hm.datasets.load(name)), random=random).loc[R[case]["terms"]]
    assert_allclose(table.statistic, R[case]["statistic"])
    assert_allclose(table.p, R[case]["p"])


def test_variance_components_of_a_nested_design():
    data = hm.datasets.load("oxide")
    table = hm.anova(hm.ols("Thickness ~ Lot / Wafer", data), random="Lot")
    assert_allclose(
        [table.statistic["Lot"], *table.variance], [10.7295, 129.9072, 35.8657, 12.5694], 1e-5
    )
    assert table.expected["Lot"] == "Residual + 3*Lot:Wafer + 9*Lot"
    table = hm.anova(hm.ols("Thickness ~ Source / Lot / Wafer", data), random="Lot")
    assert table.loc["Source", ["error", "error_df"]].tolist() == ["Source:Lot", 6]


def test_three_random_factors_need_a_synthetic_error():
    data = hm.designs.factorial({"a": 3, "b": 4, "c": 3}, replicates=2)
    data["y"] = np.random.default_rng(3).standard_normal((3, 4))[
        data.a.cat.codes, data.b.cat.codes
    ] + np.sin(data.index)
    table = hm.anova(hm.ols("y ~ a*b*c", data), random=["a", "b", "c"])
    parts = table.ms[["a:b", "a:c", "a:b:c"]] * [1, 1, -1]
    assert table.statistic["a"] == pytest.approx(table.ms["a"] / parts.sum())
    assert table.error_df["a"] == pytest.approx(
        parts.sum() ** 2 / (parts**2 / table.df[parts.index]).sum()
    )


@pytest.mark.parametrize(
    ("name", "rows", "random", "cause"),
    [
        ("oats", "cut", "B", "hold \\d+ to"),
        ("detergent", "whole", "block", "detergent is partly confounded with block"),
        ("prestige", "whole", "type", "numeric"),
    ],
)
def test_random_terms_without_balance_are_refused(name, rows, random, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.anova(fit_of(name, rows), random=random)


def test_tukeys_test_adds_the_squared_fitted_values():
    data = hm.datasets.load("orchardsprays")
    fit = hm.ols("decrease ~ rowpos + treatment", data)
    larger = hm.ols("decrease ~ rowpos + treatment + z", data.assign(z=fit.fitted**2))
    assert hm.nonadditivity(fit).p == pytest.approx(larger.table().p["z"])


def test_levene_and_welch_match_r():
    assert hm.levene(fit_of("warpbreaks", "cut")).statistic == pytest.approx(R["levene"])
    test = hm.welch(hm.ols("breaks ~ tension", cut(hm.datasets.load("warpbreaks"))))
    assert_allclose([test.statistic, *test.df, test.p], R["welch"])
    with pytest.raises(hm.DataError, match="has no factor"):
        hm.levene(hm.ols("y ~ x", D))
    with pytest.raises(hm.DataError, match="factors alone"):
        hm.welch(hm.ols("y ~ x + g", D))


def test_an_unused_level_changes_nothing():
    data = D.assign(g=pd.Categorical(D.g, ["none", "b", "a"]))
    assert_allclose(hm.anova(hm.ols("y ~ g * x", data)).ss, hm.anova(hm.ols("y ~ g * x", D)).ss)


def test_tukeys_test_without_an_intercept():
    fit = hm.ols("y ~ 0 + x + z", D)
    larger = hm.ols("y ~ 0 + x + z + w", D.assign(w=fit.fitted**2))
    assert hm.nonadditivity(fit).p == pytest.approx(larger.table().p["w"])


@pytest.mark.parametrize("kind", [2, 3])
def test_a_fit_to_arrays(kind):
    fit = hm.ols(D[["x", "z"]].to_numpy(), D.y)
    assert_allclose(hm.anova(fit, type=kind).p[:-1], fit.table().p[1:])


def test_a_robust_table_of_counts_has_walds_tests():
    fit = hm.poisson("breaks ~ wool * tension", hm.datasets.load("warpbreaks"), covariance="HC0")
    table, coef, cov = hm.anova(fit), fit.coef.to_numpy(), np.asarray(fit.cov)
    assert table.p["wool:tension"] == pytest.approx(fit.test(np.eye(6)[4:]).p)
    # As in car: of wool and its interaction, the part that is uncorrelated with the interaction.
    classical = np.asarray(hm.poisson(fit.formula, hm.datasets.load("warpbreaks")).cov)
    form = np.eye(6)[1] - classical[1, 4:] @ np.linalg.inv(classical[4:, 4:]) @ np.eye(6)[4:]
    assert table.statistic["wool"] == pytest.approx((form @ coef) ** 2 / (form @ cov @ form), 1e-5)
