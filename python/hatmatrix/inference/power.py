"""The power of F and chi-square tests, and the sample that a given power needs."""

import bisect
import math
from collections.abc import Callable
from numbers import Real

from hatmatrix.errors import DataError, check_count, check_fraction, check_size
from hatmatrix.inference.distributions import f_critical

_LARGEST_SAMPLE = 2**50


def power(noncentrality: float, *, df: float | tuple[float, float], alpha: float = 0.05) -> float:
    """The chance that a test rejects, when the hypothesis is false by a given amount.

    Parameters
    ----------
    noncentrality : float
        The rise in the residual sum of squares that the hypothesis would cause on data without
        noise, over the error variance. `hm.noncentrality` finds it for a design.
    df : number or pair of numbers
        A pair for an F test, one number for a chi-square test.
    alpha : float
        The size of the test.

    Examples
    --------
    >>> round(hm.power(5, df=(3, 16)), 4)
    0.3536
    """
    from scipy.stats import ncf, ncx2

    distance = check_size("noncentrality", noncentrality)
    q, nu = df if isinstance(df, tuple | list) and len(df) == 2 else (df, math.inf)
    if not all(isinstance(count, Real) and float(count) > 0 for count in (q, nu)):
        raise DataError(f"df={df!r} must be a positive number, or a pair of them for an F test")
    critical = f_critical(check_fraction("alpha", alpha), q, nu)
    if distance == 0:
        return alpha
    if nu > 1e9:
        return float(ncx2.sf(critical * q, q, distance))
    return float(ncf.sf(critical, q, nu, distance))


def least_reaching(target: float, power_at: Callable[[int], float], least: int) -> int:
    """The smallest count, from `least` up, whose power reaches the target."""
    check_fraction("power", target)
    enough = least
    while not power_at(enough) >= target:
        enough *= 2
        if enough > _LARGEST_SAMPLE:
            raise DataError(f"the effect is too small for any sample to reach power={target}")
    return bisect.bisect_left(range(enough), target, lo=least, key=power_at)


_power = power


def sample_size(
    effect: float,
    *,
    df: int,
    parameters: int | None = None,
    power: float = 0.8,
    alpha: float = 0.05,
) -> int:
    """The fewest observations with which a test reaches a given power.

    Parameters
    ----------
    effect : float
        The noncentrality for each observation, which is Cohen's f².
    df : int
        The number of restrictions tested.
    parameters : int, optional
        The coefficients of the full model with its intercept, for an F test. Without it the test
        is chi-square.
    power, alpha : float
        The power wanted, and the size of the test.

    Examples
    --------
    >>> hm.sample_size(0.15, df=3, parameters=4)
    77
    """
    effect, q = check_size("effect", effect), check_count("df", df)
    if parameters is None:
        return least_reaching(power, lambda n: _power(n * effect, df=q, alpha=alpha), 1)
    used = check_count("parameters", parameters, q)
    return least_reaching(
        power, lambda n: _power(n * effect, df=(q, n - used), alpha=alpha), used + 1
    )
