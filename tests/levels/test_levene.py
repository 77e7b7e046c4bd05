"""Levene's test with blocks and covariates: its statistic, its level and its power."""

import numpy as np
import pytest
from scipy import stats

import hatmatrix as hm
from tests.support.levels import assert_level

BLOCKS = hm.designs.factorial({"block": 6, "treatment": 3})
BLOCKS["x"] = np.random.default_rng(0).lognormal(size=18)


@pytest.mark.parametrize(
    ("formula", "factor", "centre"),
    [
        ("y ~ block + treatment", None, "median"),
        ("y ~ block + treatment + x", "treatment", "mean"),
        ("y ~ block + x", None, "median"),
    ],
)
def test_level(formula, factor, centre):
    errors = np.random.default_rng(1).normal(size=(100, 18)) + 5 * BLOCKS.block.cat.codes.to_numpy()
    tests = [hm.levene(hm.ols(formula, BLOCKS.assign(y=y)), factor, centre=centre) for y in errors]
    assert not any(np.isnan(test.p) for test in tests)
    assert_level([test.p < 0.05 for test in tests])


def test_it_is_that_of_the_standardised_residuals_and_finds_a_variable_treatment():
    data = hm.designs.factorial({"block": 30, "treatment": 4}).sort_values("block")[3:].copy()
    spread = np.where(data.treatment.cat.codes == 3, 5, 1)
    data["y"] = 50 * data.block.cat.codes.astype(int) + spread * np.random.default_rng(2).normal(
        size=117
    )
    fit = hm.ols("y ~ block + treatment", data)
    test = hm.levene(fit, "treatment")
    # The first block has one row, which is fitted exactly.
    x = np.column_stack([np.eye(30)[data.block.cat.codes], np.eye(4)[data.treatment.cat.codes]])
    residuals = fit.residuals[1:] / np.sqrt(1 - np.diag(x @ np.linalg.pinv(x))[1:])
    samples = [some for _, some in residuals.groupby(data.treatment, observed=True)]
    assert test.statistic == pytest.approx(stats.levene(*samples).statistic)
    assert test.p < 0.01
    assert hm.levene(fit).title.endswith("by treatment")


def test_pairs_tell_nothing_of_two_variances():
    data = hm.designs.factorial({"block": 8, "treatment": 2}).assign(y=np.sin(np.arange(16) ** 2))
    test = hm.levene(hm.ols("y ~ block + treatment", data), "treatment")
    assert np.isnan(test.p)
    assert test.note
