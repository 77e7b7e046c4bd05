"""Logged responses, ratios of means, and the honest significant difference."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hatmatrix as hm
from tests.support.reference import r_answers

DATA = hm.datasets.load("warpbreaks")[4:]
SHOWN = ["estimate", "se", "lower", "upper"]


@pytest.mark.parametrize(
    ("case", "estimator", "response", "ratio"),
    [
        ("log", hm.ols, "log(breaks)", "ratio of geometric means of breaks"),
        ("log", hm.ols, "np.log(breaks)", "ratio of geometric means of breaks"),
        ("log", hm.ols, "I(log(breaks))", "ratio of geometric means of breaks"),
        ("log2", hm.ols, "log2(breaks)", "ratio of geometric means of breaks"),
        ("log2", hm.ols, "log(breaks, 2)", "ratio of geometric means of breaks"),
        ("log10", hm.ols, "log10(breaks)", "ratio of geometric means of breaks"),
        ("log10", hm.ols, "log(breaks, base=10)", "ratio of geometric means of breaks"),
        ("log1p", hm.ols, "log1p(breaks)", "ratio of geometric means of breaks + 1"),
        ("log1p", hm.ols, "log(1 + breaks)", "ratio of geometric means of breaks + 1"),
        ("poisson", hm.poisson, "breaks", "rate ratio"),
        ("logit", hm.logit, "I(breaks > 25)", "odds ratio, event: "),
    ],
)
def test_means_and_ratios_match_emmeans(case, estimator, response, ratio):
    fit, wanted = estimator(f"{response} ~ wool + tension", DATA), r_answers("ratios")[case]
    assert_allclose(hm.means(fit, "tension", scale="response")[SHOWN], wanted["means"], 1e-6)
    differences = hm.pairwise(fit, "tension", scale="response")
    assert_allclose(differences[SHOWN], wanted["differences"], 1e-4)
    ratios = hm.pairwise(fit, "tension", scale="ratio")
    assert_allclose(ratios[SHOWN], wanted["ratios"], 1e-5)
    assert_allclose(ratios.p, wanted["p"], 1e-5, 1e-12)
    assert ratios.columns.name.startswith(ratio)
    assert list(ratios.index) == ["L / H", "M / H", "M / L"]


def test_tables_say_what_they_hold():
    fit = hm.ols("log10(breaks) ~ tension", DATA)
    for table in (
        hm.means(fit, "tension"),
        hm.pairwise(fit, "tension"),
        hm.effects(fit, "tension"),
    ):
        assert "on the scale of log10(breaks)" in str(table)
    table = hm.letters(fit, "tension", scale="response")
    assert "geometric mean of breaks" in str(table)
    assert_allclose(table.estimate, DATA.groupby("tension").breaks.agg(stats.gmean))
    assert table.letters.equals(hm.letters(fit, "tension").letters)
    assert hm.means(hm.ols("breaks ~ tension", DATA), "tension").columns.name is None


def test_geometric_means_with_random_terms():
    fit = hm.ols("log(Y) ~ B*V + V*N", hm.datasets.load("oats"))
    for function, scale in ((hm.means, "response"), (hm.pairwise, "ratio")):
        logs, back = function(fit, "V", random="B"), function(fit, "V", random="B", scale=scale)
        assert_allclose(back[["lower", "upper"]], np.exp(logs[["lower", "upper"]]))


@pytest.mark.parametrize(
    ("estimator", "response"),
    [(hm.ols, "breaks"), (hm.ols, "sqrt(breaks)"), (hm.probit, "I(breaks > 25)")],
)
def test_ratios_need_logarithms(estimator, response):
    with pytest.raises(hm.DataError, match="needs a model of logarithms"):
        hm.pairwise(estimator(f"{response} ~ tension", DATA), "tension", scale="ratio")


def test_a_plot_of_ratios_is_about_1():
    ratios = hm.pairwise(hm.ols("log(breaks) ~ tension", DATA), "tension", scale="ratio")
    ax = hm.plot.comparisons(ratios)
    assert list(ax.lines[-1].get_xdata()) == [1, 1]
    plt.close("all")


def test_the_honest_significant_difference():
    oats = hm.ols("Y ~ B*V + V*N", hm.datasets.load("oats"))
    whole_plots = hm.anova(oats).ms["B:V"]
    wanted = stats.studentized_range.ppf(0.95, 3, 10) * np.sqrt(whole_plots / 24)
    for function in (hm.pairwise, hm.letters):
        assert function(oats, "V", random="B").attrs["hsd"] == pytest.approx(wanted)
        assert function(oats, "N", by="V", random="B").attrs["hsd"] == pytest.approx(
            stats.studentized_range.ppf(0.95, 4, 45) * oats.sigma / np.sqrt(6)
        )
        assert "hsd" not in function(oats, "V:N", random="B").attrs
        assert "hsd" not in function(oats, "V", adjust="holm").attrs
        assert "hsd" not in function(hm.ols("breaks ~ tension", DATA), "tension").attrs
