"""Tests that residuals are normal, with their mean and scale estimated."""

import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from scipy.special import log_ndtr, ndtr, ndtri

from hatmatrix.arrays import Floats
from hatmatrix.diagnostics.blus import blus
from hatmatrix.diagnostics.rows import deletion_columns, even_residuals
from hatmatrix.errors import DataError, check_choice
from hatmatrix.inference.results import HypothesisTest
from hatmatrix.models.fit import Fit, check_fit
from hatmatrix.models.linear import LinearFit, fit_design
from hatmatrix.models.model import Model

NormalityTest: TypeAlias = Literal[
    "shapiro-wilk", "shapiro-francia", "anderson-darling", "jarque-bera", "dagostino", "lilliefors"
]
# The approximations to the laws of Shapiro's two statistics were fitted up to this size.
_MOST_FOR_SHAPIRO = 5000
# Residuals of unequal variance have heavy tails. This is the most excess kurtosis, in standard
# errors, that leaves the tests at their level.
_MOST_KURTOSIS = 0.2
# Past this share of the rows spent on coefficients, residuals are too correlated, as in pairs.
_MOST_SPENT = 0.4
_ROUNDING = 1e-10
_FEWEST_DF = 8


def _shapiro_francia(z: Floats) -> tuple[float, float]:
    """With Royston's (1993) p-value."""
    n = len(z)
    statistic = float(np.corrcoef(z, ndtri((np.arange(n) + 5 / 8) / (n + 1 / 4)))[0, 1]) ** 2
    u, v = math.log(n), math.log(math.log(n))
    mean, spread = 1.0521 * (v - u) - 1.2725, 1.0308 - 0.26758 * (v + 2 / u)
    return statistic, float(ndtr((mean - math.log(max(1 - statistic, 1e-300))) / spread))


def _anderson_darling(z: Floats) -> tuple[float, float]:
    """With Stephens's (1986) p-value."""
    n = len(z)
    statistic = -n - float(np.mean((2 * np.arange(n) + 1) * (log_ndtr(z) + log_ndtr(-z[::-1]))))
    a = min(statistic * (1 + 0.75 / n + 2.25 / n**2), 10)
    if a < 0.2:
        return statistic, -math.expm1(-13.436 + 101.14 * a - 223.73 * a * a)
    if a < 0.34:
        return statistic, -math.expm1(-8.318 + 42.796 * a - 59.938 * a * a)
    if a < 0.6:
        return statistic, math.exp(0.9177 - 4.279 * a - 1.38 * a * a)
    return statistic, math.exp(1.2937 - 5.709 * a + 0.0186 * a * a)


# Up to each value of Stephens's modified statistic, a polynomial for its p-value.
_LILLIEFORS = (
    (0.302, [1]),
    (0.5, [81.218052, -138.55152, 80.709644, -19.828315, 2.76773]),
    (0.9, [-32.355711, 94.029866, -97.490286, 40.662806, -4.901232]),
    (math.inf, [2.423045, -12.234627, 23.186922, -19.558097, 6.198765]),
)


def _lilliefors(z: Floats) -> tuple[float, float]:
    """With Dallal and Wilkinson's (1986) p-value, which holds up to 0.1, and Stephens's above."""
    n = len(z)
    statistic = 0.5 / n + float(np.abs(ndtr(z) - (np.arange(n) + 0.5) / n).max())
    m = min(n, 100)
    d = statistic * (n / m) ** 0.49 * math.sqrt(m + 2.78019)
    p = math.exp(-7.01256 * d * d + 2.99587 * d - 0.122119 + 0.974598 / m**0.5 + 1.67997 / m)
    if p > 0.1:
        modified = statistic * (n**0.5 - 0.01 + 0.85 / n**0.5)
        p = next(
            float(np.polyval(terms, modified)) for end, terms in _LILLIEFORS if modified <= end
        )
    return statistic, min(p, 1)


# By name: the title, the symbol, the fewest values, and the test of sorted standard scores.
_TESTS: dict[str, tuple[str, str, int, Callable[[Floats], Any]]] = {
    "shapiro-wilk": ("Shapiro-Wilk", "W", 3, stats.shapiro),
    "shapiro-francia": ("Shapiro-Francia", "W", 5, _shapiro_francia),
    "anderson-darling": ("Anderson-Darling", "A", 8, _anderson_darling),
    "jarque-bera": ("Jarque-Bera", "chi2", 3, stats.jarque_bera),
    "dagostino": ("D'Agostino-Pearson", "chi2", 20, stats.normaltest),
    "lilliefors": ("Lilliefors", "D", 5, _lilliefors),
}


def _like_a_sample(fit: LinearFit, errors: Floats) -> tuple[Floats, str]:
    """The plainest residuals that behave as a normal sample if the errors do, and what they are."""
    tolerated = _MOST_KURTOSIS * math.sqrt(24 / fit.n)
    # The excess is largest if `rank` rows have leverage 1, so large fits need no leverages.
    if 3 * fit.rank / fit.df_resid < tolerated:
        return errors, ""
    variances = deletion_columns(fit)[1]
    free = ~np.isnan(variances)
    if variances[free].mean() < 1 - _MOST_SPENT:
        fit.check_takes("normality, where the coefficients are so many,")
        return np.asarray(blus(fit), np.float64), "BLUS residuals"
    if free.all() and 3 * variances.var() / variances.mean() ** 2 < tolerated:
        return errors, ""
    return errors[free] / np.sqrt(variances[free]), "studentized residuals"


def _to_test(fit: Fit) -> tuple[Floats, str, str]:
    """The residuals, what they are, and why they cannot be tested if that is so."""
    if not fit.family.is_least_squares:
        raise DataError(f"normality is for additive errors, not for a {fit.family.name} fit")
    errors = even_residuals(fit)[0]
    if isinstance(fit, LinearFit):
        note = fit.unit_estimates.untestable
        return (errors, "", note) if note else (*_like_a_sample(fit, errors), "")
    if np.ptp(fit.residual_values) <= _ROUNDING * np.ptp(fit.fitted_values):
        return errors, "", "The fit is exact, so its residuals are rounding."
    if fit.n - len(fit.schema.names) >= _FEWEST_DF:
        # Uneven leverages distort a biased fit's residuals too. Least squares has the same errors,
        # and can allow for that.
        values, kind, _ = _to_test(fit_design(fit.design, quiet=True))
        if kind:
            return values, f"{kind} of least squares", ""
    return errors, "residuals that hold the fit's bias", ""


def normality(fit: Fit | ArrayLike, /, *, test: NormalityTest | None = None) -> HypothesisTest:
    """Test that the errors are normal.

    Parameters
    ----------
    fit : Fit or array
        A fit's weighted residuals are tested. They are studentized if the leverages are uneven, and
        replaced by `blus` residuals if there are over 0.4 coefficients per row; the title says so.
        In those two cases, ridge, PCR and PLS fits are tested by the least-squares residuals
        instead of their own.
    test : str, optional
        "shapiro-wilk" (the default up to 5,000 values), "anderson-darling" (the default beyond),
        "shapiro-francia", "jarque-bera", "dagostino" or "lilliefors".
    """
    check_choice("test", test, (None, *_TESTS))
    note = kind = ""
    if isinstance(fit, Model) or np.ndim(fit) == 0:
        checked = check_fit(fit, Fit, "normality")
        with checked.design:
            values, kind, note = _to_test(checked)
    else:
        values = np.asarray(fit)
        if values.ndim != 1 or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
            raise DataError("normality takes a fit, or one array of finite numbers")
    n = len(values)
    name = test or ("shapiro-wilk" if n <= _MOST_FOR_SHAPIRO else "anderson-darling")
    title, symbol, least, compute = _TESTS[name]
    if kind and n < least:
        note = f"The test needs {least} {kind}, but the fit leaves {n}."
    elif n < least or (name.startswith("shapiro") and n > _MOST_FOR_SHAPIRO):
        sizes = f"at least {least}" if n < least else f"at most {_MOST_FOR_SHAPIRO:,}"
        raise DataError(f"test={name!r} needs {sizes} values, not {n:,}")
    statistic = p = math.nan
    if not note and values.min() == values.max():
        note = "The values are all equal."
    if not note:
        z = np.sort(values - values.mean())
        z /= np.abs(z).max()
        statistic, p = compute(z / z.std(ddof=1))
    df = 2 if symbol == "chi2" else None
    title += " test of normality" + (f", on {kind}" if kind else "")
    return HypothesisTest(title, symbol, float(statistic), df, float(p), note)
