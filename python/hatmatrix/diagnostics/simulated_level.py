"""Holds an approximate test to its level, by simulating the design at hand under the null.

The usual laws of some statistics assume many rows for each coefficient or group. With 20 groups of
5, Breusch and Pagan's test rejects 15% of the time at a level of 5%, and with pairs it always does.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.inference.results import HypothesisTest, simulated_p_value

_MOST_SAMPLES, _FEWEST_SAMPLES = 3999, 399
_VALUES_IN_ALL = 4_000_000
_VALUES_AT_ONCE = 2**18
_FEW_ROWS = 2000
# For each level, the most that the usual law may reject and still be used.
_TOLERATED = {0.05: 0.06, 0.01: 0.02}


def has_rows_to_spare(rows: int, coefficients: int) -> bool:
    """Whether a chi-square or F law for the sizes of residuals can be trusted without a check.

    Its error, in standard deviations, grows as coefficients^1.5 / rows.
    """
    return rows > _FEW_ROWS and coefficients**1.5 < 0.1 * rows


def held_to_level(
    test: HypothesisTest, null_p_values: Callable[[np.random.Generator, int], Floats], size: int
) -> HypothesisTest:
    """The test as it is if it holds its level, and otherwise with a simulated p-value.

    `null_p_values` gives the usual p-values of so many samples, each of `size` random values.
    """
    samples = int(np.clip(_VALUES_IN_ALL // size, _FEWEST_SAMPLES, _MOST_SAMPLES))
    random, step = np.random.default_rng(0), max(_VALUES_AT_ONCE // size, 1)
    counts = (min(step, samples - start) for start in range(0, samples, step))
    null = np.concatenate([null_p_values(random, count) for count in counts])
    if np.ptp(null) < 1e-6 * null.max():
        return replace(test, p=math.nan, note="The design fixes the statistic, whatever the data.")
    if all(np.mean(null < level) <= most for level, most in _TOLERATED.items()):
        return test
    note = (
        f"The {test.symbol} distribution rejects too often in this design, so p is from "
        f"{samples:,} simulated samples, and is at least 1/{samples + 1:,}."
    )
    return replace(test, p=simulated_p_value(-test.p, -null), note=note)
