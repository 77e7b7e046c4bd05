"""Tools for simulations under the null: does a test reject as often as it says?"""

import numpy as np
from scipy import stats

# The chance that a test with exactly its stated level fails `assert_level` on a new seed.
FALSE_ALARM = 1e-3


def assert_level(rejections, level=0.05, *, exact=False):
    """Fail if independent samples reject more often than `level` allows, by a binomial bound.

    `rejections` has one truth value for each sample. With `exact`, too few fail as well.
    """
    rejections = np.asarray(rejections)
    assert (rejections.dtype, rejections.ndim) == (bool, 1), "give one truth value per sample"
    count, samples = int(rejections.sum()), len(rejections)
    most = int(stats.binom.isf(FALSE_ALARM, samples, level))
    fewest = int(stats.binom.ppf(FALSE_ALARM, samples, level)) if exact else 0
    assert most < samples, f"{samples} samples are too few to show a level"
    assert fewest <= count <= most, (
        f"{count} of {samples} samples rejected; a level of {level} allows {fewest} to {most}"
    )


def skewed_regressors(rng, rows, columns=1):
    """A rows x columns array of log-normal values, so that a few rows have high leverage."""
    return rng.lognormal(size=(rows, columns))


def uneven_groups(rng, rows, groups, *, smallest=2):
    """A code from 0 to groups - 1 for each row, in random order.

    Group 0 is expected to be the largest, by about twenty times the last.
    """
    shares = np.geomspace(20, 1, groups)
    sizes = smallest + rng.multinomial(rows - smallest * groups, shares / shares.sum())
    return rng.permutation(np.repeat(np.arange(groups), sizes))
