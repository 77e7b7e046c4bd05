"""Tables, means and comparisons of mixed fits, against lmerTest, emmeans and mean squares."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from tests.support.mixed import CASES, data_of, fit_of
from tests.support.reference import r_answers

R = r_answers("mixed")
SHOWN = ["estimate", "se", "df", "lower", "upper"]


@pytest.mark.parametrize("kind", [1, 2, 3])
@pytest.mark.parametrize("case", CASES)
def test_tables_match_lmertest(case, kind):
    table, wanted = hm.anova(fit_of(case), type=kind), R[case]["types"][kind - 1]
    assert table.df.tolist() == wanted["df"]
    # In lmerTest's type 2, Sex:age does not contain Sex, which is so tested at age 0. Its
    # sequential hypotheses are built as if there were no weights.
    same = slice(1, None) if (case, kind) in [("repeated", 2), ("weighted", 1)] else slice(None)
    assert_allclose(table.statistic[same], wanted["statistic"][same], 1e-5)
    assert_allclose(table.error_df[same], wanted["error_df"][same], 2e-3)


def test_type_2_does_not_depend_on_a_covariates_origin():
    data = data_of("repeated")
    moved = hm.anova(hm.mixed(CASES["repeated"][1], data.assign(age=data.age - 11)))
    assert_allclose(moved.p, hm.anova(fit_of("repeated")).p, 1e-5)


def assert_pairs_match(pairs, wanted):
    earlier, later = np.triu_indices(len(wanted["means"]), 1)
    pairs = pairs.iloc[np.lexsort((earlier, later))]  # in emmeans' order
    assert_allclose(pairs[SHOWN], wanted["pairs"], 1e-4, 1e-4 * pairs.upper.abs().max())
    assert_allclose(pairs.p, wanted["p"], 2e-3, 1e-8)


@pytest.mark.parametrize("case", [case for case in CASES if CASES[case][2]])
def test_means_and_pairs_match_emmeans(case):
    fit, factor, wanted = fit_of(case), CASES[case][2], R[case]
    assert_allclose(hm.means(fit, factor)[SHOWN], wanted["means"], 1e-4)
    assert_pairs_match(hm.pairwise(fit, factor), wanted)


def test_pairs_within_and_between_plots_have_their_own_df():
    assert_pairs_match(hm.pairwise(fit_of("lost_plot"), "V:N"), R["cells_of_lost_plot"])


@pytest.mark.parametrize("kind", [1, 2])
def test_df_do_not_depend_on_the_order_of_the_levels(kind):
    data = data_of("lost_plot")
    data = data.assign(**{f: pd.Categorical(data[f], sorted(set(data[f]))[::-1]) for f in "VN"})
    turned = hm.anova(hm.mixed(CASES["lost_plot"][1], data), type=kind)
    assert_allclose(turned.error_df, hm.anova(fit_of("lost_plot"), type=kind).error_df, 1e-7)


@pytest.mark.filterwarnings("ignore:Some columns depend")
@pytest.mark.parametrize(
    ("name", "fixed", "random", "mixed", "outer", "inner"),
    [
        ("oats", "Y ~ B*V + V*N", "B", "Y ~ V*N + (1 | B/V)", "V", "N"),
        (
            "orthodont",
            "distance ~ Sex*C(age) + Subject",
            "Subject",
            "distance ~ Sex*C(age) + (1 | Subject)",
            "Sex",
            "C(age)",
        ),
    ],
)
def test_orthogonal_designs_give_what_mean_squares_do(name, fixed, random, mixed, outer, inner):
    data = hm.datasets.load(name)
    plain, fit = hm.ols(fixed, data), hm.mixed(mixed, data)
    columns = ["df", "statistic", "error_df", "p"]
    for kind in (1, 2, 3):
        table = hm.anova(fit, type=kind)[columns]
        wanted = hm.anova(plain, type=kind, random=random).loc[table.index, columns]
        assert_allclose(table, wanted, 1e-5)
    for function, arguments, options in [
        (hm.means, [outer], {}),
        (hm.means, [inner], {"by": outer, "adjust": "scheffe"}),
        (hm.pairwise, [[outer, inner]], {}),
        (hm.letters, [inner], {}),
        (hm.effects, [f"{outer}:{inner}"], {}),
        (hm.contrasts, [inner, "polynomial"], {"adjust": "holm"}),
    ]:
        wanted = function(plain, *arguments, random=random, **options)
        pd.testing.assert_frame_equal(function(fit, *arguments, **options), wanted, rtol=1e-4)


def test_the_formula_that_a_refusal_gives_is_the_model():
    with pytest.raises(hm.DataError, match=r"hm\.mixed") as refusal:
        hm.anova(hm.ols("Y ~ B*V + V*N", data_of("lost_plot")), random="B")
    fit = hm.mixed(str(refusal.value).split("'")[1], data_of("lost_plot"))
    assert -2 * fit.loglik == pytest.approx(R["lost_plot"]["reml"]["deviance"])


def test_marginal_effects_are_forms_in_the_fixed_coefficients():
    slopes = fit_of("slopes")
    assert_allclose(hm.marginal_effects(slopes), slopes.table()[1:])
    fit, data = fit_of("repeated"), data_of("repeated")
    forms = np.array([[0, 1, 0, data.age.mean()], [0, 0, 1, (data.Sex == "Male").mean()]])
    assert_allclose(hm.marginal_effects(fit), fit.estimate(forms), 1e-6)


def test_an_interaction_plot_draws_the_means():
    fit = fit_of("lost_plot")
    ax = hm.plot.interaction(fit, "N", by="V")
    drawn = np.concatenate([bars.lines[0].get_ydata() for bars in ax.containers]).astype(float)
    assert_allclose(drawn, np.array(R["cells_of_lost_plot"]["means"])[:, 0], 1e-6)
    plt.close("all")


def test_random_is_not_for_a_mixed_fit():
    with pytest.raises(hm.DataError, match="not a MixedFit"):
        hm.means(fit_of("lost_plot"), "N", random="V")
