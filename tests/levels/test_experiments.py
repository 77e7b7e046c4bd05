"""Under the null, the tests, intervals and letters of experiments hold their level."""

import numpy as np
import pandas as pd
import pytest

import hatmatrix as hm
from tests.support.levels import assert_level, skewed_regressors, uneven_groups

SETUP = np.random.default_rng(0)
CELLS = uneven_groups(SETUP, 36, 6)
UNEVEN = pd.DataFrame(
    {
        "a": np.array(list("pqr"))[CELLS % 3],
        "b": np.array(list("uv"))[CELLS // 3],
        "x": skewed_regressors(SETUP, 36)[:, 0],
        "w": SETUP.lognormal(size=36),
    }
)
SAMPLES = 100


def misses_zero(table):
    assert table["lower"].notna().all()
    return bool(((table["lower"] > 0) | (table["upper"] < 0)).any())


def assert_levels(rejections):
    for _, column in pd.DataFrame(rejections).items():
        assert_level(column.to_numpy())


def test_tables_of_a_weighted_uneven_design():
    random, rejections = np.random.default_rng(1), []
    for _ in range(SAMPLES):
        y = UNEVEN.x - UNEVEN.x.mean() + random.normal(size=36) / np.sqrt(UNEVEN.w)
        fit = hm.ols("y ~ x + a * b", UNEVEN.assign(y=y), weights="w")
        found = {kind: hm.anova(fit, type=kind).loc["a", "p"] < 0.05 for kind in (1, 2, 3)}
        for adjust in ("tukey", "scheffe", "bonferroni", "holm", "max-modulus"):
            table = hm.pairwise(fit, "a", adjust=adjust)
            found[adjust] = misses_zero(table) or table["p"].min() < 0.05
        found["means"] = misses_zero(hm.means(fit, "a", adjust="bonferroni"))
        found["effects"] = misses_zero(hm.effects(fit, "a:b")[:1])
        found["contrasts"] = misses_zero(hm.contrasts(fit, "a", {"c": [2, -1, -1]}))
        found["letters"] = hm.letters(fit, "a")["letters"].nunique() > 1
        rejections.append(found)
    assert_levels(rejections)


@pytest.mark.parametrize("options", [{"adjust": "max-t"}, {"adjust": "dunnett", "control": "r"}])
def test_multipliers_that_are_integrated(options):
    fit = hm.ols("w ~ x + a", UNEVEN)
    table = hm.pairwise(fit, "a", **options)
    # The multiplier depends on the design alone, so one serves every sample.
    random, x = np.random.default_rng(1), np.c_[pd.get_dummies(UNEVEN.a), UNEVEN.x].astype(float)
    coef, rss, *_ = np.linalg.lstsq(x, random.normal(size=(36, 20_000)))
    pairs = np.array([["pqr".index(level) for level in row.split(" - ")] for row in table.index])
    half_widths = (table["upper"] - table["estimate"]).to_numpy() / fit.sigma
    gaps = np.abs(coef[pairs[:, 0]] - coef[pairs[:, 1]]) / np.sqrt(rss / fit.df_resid)
    assert_level((gaps > half_widths[:, None]).any(axis=0), exact=True)


def test_random_terms_of_a_split_plot():
    layout = hm.designs.factorial({"B": 3, "V": 3, "N": 2})
    block, plot = layout.B.cat.codes, 3 * layout.B.cat.codes + layout.V.cat.codes
    random, rejections = np.random.default_rng(1), []
    for _ in range(SAMPLES):
        y = random.normal(size=3)[block] + 2 * random.normal(size=9)[plot] + random.normal(size=18)
        fit = hm.ols("y ~ B*V + V*N", layout.assign(y=y))
        found = dict(hm.anova(fit, random="B").loc[["V", "N", "V:N"], "p"] < 0.05)
        found["pairs"] = misses_zero(hm.pairwise(fit, "V", by="N", random="B")[:3])
        rejections.append(found)
    assert_levels(rejections)


@pytest.mark.parametrize(
    ("test", "sizes", "spreads"),
    [
        (hm.welch, [2] * 8, 1),
        (hm.welch, [2, 2, 3, 30], [3, 3, 1, 1]),
        (hm.levene, [2, 2, 4, 12], 1),
        (lambda fit: hm.levene(fit, centre="mean"), [3] * 6, 1),
    ],
)
def test_small_groups(test, sizes, spreads):
    random, g = np.random.default_rng(1), np.repeat(np.arange(len(sizes)), sizes)
    errors = random.normal(size=(SAMPLES, len(g))) * np.broadcast_to(spreads, len(sizes))[g]
    assert_level([test(hm.ols("y ~ C(g)", {"y": y, "g": g})).p < 0.05 for y in errors])


def test_randomisation_with_skewed_errors_and_a_covariate():
    errors = np.random.default_rng(1).lognormal(size=(SAMPLES, 36))
    fits = (hm.ols("y ~ x + b + a", UNEVEN.assign(y=UNEVEN.x + e)) for e in errors)
    assert_level([hm.randomisation_test(fit, "a", repeats=99).p <= 0.05 for fit in fits])


def test_robust_tests_where_the_small_groups_vary_most():
    random, rejections = np.random.default_rng(1), []
    g = np.repeat(list("abc"), [3, 5, 40])
    for _ in range(2 * SAMPLES):
        y = random.normal(size=48) * np.where(g == "c", 1, 5)
        fit = hm.ols("y ~ g", {"y": y, "g": g}, covariance="HC3")
        rejections.append([hm.anova(fit).loc["g", "p"] < 0.05, misses_zero(hm.pairwise(fit, "g"))])
    assert_levels(rejections)
