"""Unreplicated two-level factorials: effects, aliases, Lenth's test and the half-normal plot."""

import itertools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hatmatrix as hm
from tests.support.levels import assert_level

pytestmark = pytest.mark.filterwarnings("ignore::hatmatrix.HatmatrixWarning")


def full(names):
    runs = np.array([*itertools.product([-1, 1], repeat=len(names))])[:, ::-1]
    return pd.DataFrame(runs, columns=[*names])


# Filtration rates, from Montgomery's Design and Analysis of Experiments.
RATES = full("ABCD").assign(y=[45, 71, 48, 65, 68, 60, 80, 65, 43, 100, 45, 104, 75, 86, 70, 96])
HALF = RATES.query("A * B * C * D == 1")


def saturated(data=RATES):
    return hm.ols("y ~ A*B*C*D", data)


def test_effects_and_lenths_own_margins():
    fit = saturated()
    found = hm.lenth(fit)
    assert_allclose(found.effects, 2 * fit.coef[found.effects.index])
    assert (len(found.effects), found.effects["A"], found.pse) == (15, 21.625, 2.625)
    assert found.lenth_margin == pytest.approx(2.625 * stats.t.ppf(0.975, 5))
    assert found.lenth_simultaneous_margin == pytest.approx(13.70, abs=0.005)
    table = found.table()
    assert set(table.index[table.p < 0.05]) == {"A", "C", "D", "A:C", "A:D"}
    assert ((table.p_simultaneous < 0.05) == (table.effect.abs() > found.simultaneous_margin)).all()
    assert "hm.lenth" in repr(fit)
    assert "hm.lenth" in hm.anova(fit).note["Residual"]
    assert "lenth" not in repr(hm.ols("y ~ A*B", RATES))


@pytest.mark.parametrize("factors", ["ABC", "ABCDE"])
def test_margins_hold_their_level(factors):
    random, runs = np.random.default_rng(1), full(factors)
    found = hm.lenth(hm.ols("y ~ .", runs.assign(y=random.normal(size=len(runs)))))
    sizes = np.abs(random.normal(size=(20_000, len(runs) - 1)))
    small = np.where(sizes < 3.75 * np.median(sizes, axis=1, keepdims=True), sizes, np.nan)
    margins = 1.5 * np.nanmedian(small, axis=1) / found.pse
    assert_level(sizes[:, 0] > margins * found.margin, exact=True)
    assert_level(sizes.max(axis=1) > margins * found.simultaneous_margin, exact=True)


def test_coding_order_formula_and_source_do_not_matter(tmp_path):
    expected = hm.lenth(saturated()).table()
    coded = RATES.assign(
        A=RATES.A * 0.05 + 160.1,
        B=RATES.B.map({-1: "low", 1: "high"}),
        C=RATES.C.map({-1: "-", 1: "+"}),
        D=RATES.D > 0,
    ).sample(frac=1, random_state=0)
    coded.to_csv(tmp_path / "runs.csv", index=False)
    for fit in (saturated(coded), hm.ols("y ~ .", coded), saturated(tmp_path / "runs.csv")):
        assert_allclose(hm.lenth(fit).table().loc[expected.index], expected)
    of_arrays = hm.lenth(hm.ols(RATES[[*"ABCD"]].to_numpy(), RATES.y.to_numpy()))
    assert_allclose(np.sort(of_arrays.effects), np.sort(expected.effect))


@pytest.mark.parametrize("formula", ["y ~ A*B*C*D", "y ~ A + B + C + D + I(A**2)"])
def test_centre_points_are_left_out(formula):
    centres = pd.DataFrame({"A": 0, "B": 0, "C": 0, "D": 0, "y": [73, 75, 66]})
    found = hm.lenth(hm.ols(formula, pd.concat([centres, RATES], ignore_index=True)))
    assert_allclose(found.effects.sort_index(), hm.lenth(saturated()).effects.sort_index())
    assert "Centre points (3)" in repr(found)


@pytest.mark.parametrize("formula", ["y ~ A + B + C + D", "y ~ A*B*C*D"])
def test_aliases_of_a_half_fraction(formula):
    fit = hm.ols(formula, HALF)
    chains = ["A = BCD", "B = ACD", "C = ABD", "D = ABC", "AB = CD", "AC = BD"]
    assert hm.aliases(fit).tolist()[:7] == ["I = ABCD", *chains]
    table, whole = hm.lenth(fit).table(), hm.lenth(saturated()).effects
    assert table.aliases.tolist() == hm.aliases(fit).tolist()[1:]
    assert table.effect["A"] == whole["A"] + whole["B:C:D"]
    assert hm.aliases(hm.ols(formula, RATES.drop(HALF.index)))["A"] == "A = -BCD"


def test_every_alias_is_true_and_none_is_missing():
    runs = full("ABC").eval("D = A*B").eval("E = -A*C").eval("F = B*C").eval("G = A*B*C")
    fit = hm.ols("y ~ .", pd.concat([runs, runs]).assign(y=np.arange(16) ** 2))
    assert hm.aliases(fit, order=2)["A"] == "A = BD = -CE = FG"
    chains = [chain.split(" = ") for chain in hm.aliases(fit, order=7)]
    assert len({word.lstrip("-") for chain in chains for word in chain}) == 128
    for chain in chains:
        columns = [runs.assign(I=1).eval("*".join(w).replace("-*", "-")) for w in chain]
        assert (np.array(columns) == np.array(columns[0])).all()


def test_a_plackett_burman_design_has_only_its_main_effects():
    row = [1, 1, -1, 1, 1, 1, -1, -1, -1, 1, -1]
    x = np.array([*(np.roll(row, step) for step in range(11)), [-1] * 11])
    fit = hm.ols(x, np.random.default_rng(0).normal(size=12))
    assert_allclose(hm.lenth(fit).effects, 2 * fit.coef.iloc[1:])
    with pytest.raises(hm.DataError, match="regular fraction"):
        hm.aliases(fit)


def test_no_noise_gives_no_test():
    found = hm.lenth(saturated(RATES.assign(y=0.1 * RATES.A + 0.7 * RATES.B + 1e3)))
    assert found.pse == 0
    assert found.table().p.isna().all()


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (RATES[1:], {}, "not high and low equally often"),
        (pd.concat([RATES, RATES]), {}, "without replicates"),
        (RATES.assign(D=range(16)), {}, "D has 16 values"),
        (RATES.assign(D=[*"abcd"] * 4), {}, "D has 4"),
        (RATES.assign(A=[-1, 0, 1, 1] * 4, B=[0, 1, -1, 1] * 4), {}, "not just in centre points"),
        (RATES, {"weights": np.arange(1, 17)}, "unweighted"),
        (RATES, {"cluster": "A"}, "cluster="),
    ],
)
def test_what_is_no_such_design_is_refused(data, options, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.lenth(hm.ols("y ~ A + B + C + D", data, **options))


def test_half_normal_plot():
    found, ax = hm.lenth(saturated()), hm.plot.half_normal(saturated())
    noise, margin, simultaneous, dots = ax.lines
    assert_allclose(dots.get_ydata(), np.sort(found.effects.abs()))
    assert_allclose(dots.get_xdata(), stats.halfnorm.ppf((np.arange(15) + 0.5) / 15))
    assert_allclose(noise.get_ydata(), 2.625 * np.array(noise.get_xdata()))
    assert margin.get_ydata()[0] == found.margin
    assert simultaneous.get_ydata()[0] == found.simultaneous_margin
    assert {text.get_text() for text in ax.texts} == {"A", "C", "D", "A:C", "A:D"}
    plt.close("all")
