from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose

import hatmatrix as hm
from tests.support.drawn import bars, drawn, texts
from tests.support.reference import r_answers

R = r_answers("plots")
PRESTIGE, BIRTHWT = hm.datasets.load("prestige"), hm.datasets.load("birthwt")
FIT = hm.ols("prestige ~ education + income + women", PRESTIGE)
RISK = hm.logit("low ~ age + lwt + smoke", BIRTHWT)


def test_smoothers_are_those_of_lowess():
    assert_allclose(drawn(hm.plot.residuals(FIT), "smoother"), R["residuals"], 1e-6)
    assert_allclose(drawn(hm.plot.scale_location(FIT), "smoother"), R["spread"], 1e-6)
    partial = hm.plot.partial_residuals(FIT, "income", span=0.3)
    assert_allclose(drawn(partial, "smoother"), R["partial"], 1e-6)
    assert_allclose(drawn(hm.plot.residuals(RISK, against="age"), "smoother"), R["tied"], 1e-6)


def test_the_smoother_can_be_left_out_and_its_span_is_checked():
    assert "smoother" not in [line.get_gid() for line in hm.plot.residuals(FIT, span=None).lines]
    for span in (0, 1.5, "wide"):
        with pytest.raises(hm.DataError, match="span="):
            hm.plot.residuals(FIT, span=span)


def test_partial_residuals_of_a_logit_are_those_of_r():
    expected = np.column_stack([BIRTHWT.lwt, R["logit_partial"]])
    assert_allclose(drawn(hm.plot.partial_residuals(RISK, "lwt")), expected, atol=1e-6)


def test_the_smoother_of_a_logit_finds_a_curve_and_invents_none():
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, 40_000)
    for bend in (0, 0.4):
        event = random.logistic(size=len(x)) < x + bend * x**2 - 2
        fit = hm.logit("event ~ x", {"x": x, "event": event})
        at, height = drawn(hm.plot.partial_residuals(fit, "x", span=0.3), "smoother").T
        assert np.polyfit(at, height, 2)[0] == pytest.approx(bend, abs=0.05 + bend / 2)


@pytest.mark.parametrize("fit", [FIT, RISK])
def test_contours_are_named_and_agree_with_the_cook_distance_of_the_points(fit):
    def cook(leverage, residual):
        return residual**2 * leverage / (1 - leverage) / fit.rank

    ax = hm.plot.influence(fit)
    assert_allclose(cook(*drawn(ax).T), hm.influence(fit)["cook"])
    names = [text for text in texts(ax) if text.startswith("Cook")]
    assert names
    for name in names:
        assert_allclose(cook(*drawn(ax, name.lower()).T), float(name.split()[1]))


@pytest.mark.parametrize("terms", ["education", "education + income"])
def test_a_row_of_leverage_one_is_marked_and_named(terms):
    fit = hm.ols(f"prestige ~ {terms} + own", PRESTIGE.assign(own=PRESTIGE.index == "nurses"))
    _, *others = hm.plot.overview(fit).flat
    assert all("leverage 1: nurses" in ax.get_title("right") for ax in others)
    assert_allclose(drawn(others[-1], "leverage 1"), [[1, 0]])
    assert (others[-1].get_xlim()[1] > 1) == ("income" in terms)


def test_binned_residuals_by_level_and_by_risk():
    risk = RISK.fitted
    table = pd.DataFrame({"x": risk, "error": BIRTHWT.low - risk, "variance": risk * (1 - risk)})
    ax = hm.plot.binned_residuals(RISK, against="race", bins=3)
    by_race = table.groupby(BIRTHWT.race, observed=True)
    means = np.vstack([drawn(ax), drawn(ax, "outside")])
    assert_allclose(means[means[:, 0].argsort(), 1], by_race.error.mean())
    ax = hm.plot.binned_residuals(RISK, bins=2)
    halves = table.groupby(risk > risk.median())
    assert_allclose(drawn(ax), halves[["x", "error"]].mean())
    assert_allclose(bars(ax)[:, 1, 1], 1.959964 * halves.variance.sum() ** 0.5 / halves.size())


def test_a_logit_has_its_own_overview_on_six_axes_or_four():
    panels = hm.plot.overview(hm.logit("low ~ smoke + age + lwt", BIRTHWT))
    names = ["fitted", "predicted risk of low = 1", "1 - specificity", "leverage", "age", "lwt"]
    assert [ax.get_xlabel() for ax in panels.flat] == names
    panels = hm.plot.overview(RISK, ax=plt.subplots(2, 2)[1])
    assert [ax.get_xlabel() for ax in panels.flat] == names[:4]
    with pytest.raises(hm.DataError, match="must hold 4 axes"):
        hm.plot.overview(RISK, ax=panels[0])


def assert_apart(labels):
    boxes = [Text.get_window_extent(label) for label in labels]
    assert len(boxes) > 1
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_names_of_points_in_one_place_do_not_overprint():
    x, y = np.random.default_rng(0).standard_normal((2, 100))
    x[:6], y[:6] = 0.5, 20
    rows = [f"specimen {row}" for row in range(100)]
    ax = hm.plot.residuals(hm.ols("y ~ x", pd.DataFrame({"x": x, "y": y}, rows)), label=6)
    ax.figure.draw_without_rendering()
    assert sorted(texts(ax)) == rows[:6]
    assert_apart(ax.texts)


@pytest.mark.parametrize("against", ["fitted", "county", "tiny"])
def test_ticks_do_not_overprint_on_a_small_plot(against):
    x, y = np.random.default_rng(0).standard_normal((2, 500))
    counties = [f"county number {row % 50}" for row in range(500)]
    fit = hm.ols("y ~ x", {"x": x, "y": 1e5 * (x + y), "county": counties, "tiny": x / 9000})
    ax = plt.subplots(figsize=(3, 3), layout="constrained")[1]
    hm.plot.residuals(fit, against=against, ax=ax).figure.draw_without_rendering()
    assert_apart(ax.get_xticklabels())


def test_preprocessed_columns_have_no_partial_residuals():
    fit = hm.pls("octane ~ .", hm.datasets.load("gasoline"), components=2, preprocess="snv")
    with pytest.raises(hm.DataError, match="mixes the columns"):
        hm.plot.partial_residuals(fit, "nm900")
