"""Tests that the errors have one variance, and that neighbouring ones are uncorrelated.

Breusch and Pagan regress the squared residuals. Durbin and Watson's d is e'Ae / e'e, where e'Ae
sums the squared steps between neighbours; its mean and variance need only the steps of Q.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import betainc, betaincc

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rank import echelon
from hatmatrix.algebra.triangle import merge, triangulate
from hatmatrix.arrays import Floats
from hatmatrix.diagnostics.rows import WeightedRows
from hatmatrix.diagnostics.simulated_level import has_rows_to_spare, held_to_level
from hatmatrix.errors import check_choice, check_flag
from hatmatrix.inference.distributions import chi_square_p_value
from hatmatrix.inference.results import HypothesisTest, chi_square_test
from hatmatrix.models.fit import analysis_of
from hatmatrix.models.linear import LinearFit

_MOST_FOR_EXACT = 200


def _squares(rows: WeightedRows, scale: float, on_fitted: bool, block: Block) -> Block:
    x = (rows.predictor.fitted(block),) if on_fitted else block.x
    return Block(x, (np.square(rows.errors(block) / scale),))


def _regressors(change: Callable[[Block], Block], block: Block) -> Floats:
    return np.column_stack(change(block).x).astype(float, copy=False)


def _null_p_values(
    q: Floats, span: Floats, studentize: bool, random: np.random.Generator, count: int
) -> Floats:
    """Of normal errors. `span` is an orthonormal basis of the centred regressors of the test."""
    errors = random.standard_normal((count, len(q)))
    squares = np.square(errors - errors @ q @ q.T)
    squares /= squares.mean(axis=1, keepdims=True)
    explained = np.square(squares @ span).sum(axis=1)
    statistics = explained / (squares.var(axis=1) if studentize else 2)
    return chi_square_p_value(statistics, span.shape[1])


@analysis_of(LinearFit)
def breusch_pagan(
    fit: LinearFit,
    /,
    *,
    against: Literal["regressors", "fitted"] = "regressors",
    studentize: bool = True,
) -> HypothesisTest:
    """Test that the error variance does not change with the regressors, or with the fitted values.

    With `studentize` it is Koenker's version, which does not need normal errors. Where the
    chi-square approximation would reject too often, as in many small groups, the p-value is
    simulated.
    """
    check_choice("against", against, ("regressors", "fitted"))
    check_flag("studentize", studentize)
    title = "Breusch-Pagan test of constant variance"
    if fit.unit_estimates.untestable:
        return chi_square_test(title, math.nan, math.nan, fit.unit_estimates.untestable)
    rows, scale = WeightedRows(fit), fit.residual_norm / fit.n**0.5
    change = partial(_squares, rows, scale, against == "fitted")
    # The test's regression has an intercept, whether or not the model has one.
    summarise = partial(triangulate, intercept=True, threads=fit.threads)
    form = echelon(fit.design.map(change).reduce(summarise, merge))
    explained, left = float(np.square(form.r[1 : form.rank, -1]).sum()), form.residual_norm[0] ** 2
    if form.rank == 1 or explained + left < 1e-20 * fit.n:
        constant = "regressors" if against == "regressors" else "fitted values"
        note = f"The {constant if form.rank == 1 else 'sizes of the residuals'} are constant."
        return chi_square_test(title, math.nan, form.rank - 1, note)
    statistic = fit.n * explained / (explained + left) if studentize else explained / 2
    test = chi_square_test(title, statistic, form.rank - 1)
    if has_rows_to_spare(fit.n, fit.rank):
        return test
    x = fit.design.collect(partial(_regressors, change))
    x = x - x.mean(axis=0)
    x /= np.maximum(np.abs(x).max(axis=0), 1e-300)
    span = np.linalg.svd(x, full_matrices=False).U[:, : form.rank - 1]
    q = fit.design.collect(rows.q)
    return held_to_level(test, partial(_null_p_values, q, span, studentize), fit.n)


class _Steps(NamedTuple):
    """Sums over the differences between consecutive rows of [Q, e]."""

    head: Floats  # the first two rows, and the last two
    tail: Floats
    first: Floats  # the cross-products of first differences
    second: float  # the sum of squared second differences of Q

    @classmethod
    def of(cls, rows: Floats) -> "_Steps":
        steps = np.diff(rows, axis=0)
        second = float(np.square(np.diff(steps[:, :-1], axis=0)).sum())
        return cls(rows[:2].copy(), rows[-2:].copy(), steps.T @ steps, second)

    def then(self, later: "_Steps") -> "_Steps":
        step = later.head[0] - self.tail[-1]
        across = _Steps.of(np.vstack([self.tail, later.head])).second
        return _Steps(
            np.vstack([self.head, later.head])[:2],
            np.vstack([self.tail, later.tail])[-2:],
            self.first + later.first + np.outer(step, step),
            self.second + later.second + across,
        )


def _steps(rows: WeightedRows, norm: float, block: Block) -> _Steps:
    return _Steps.of(np.column_stack([rows.q(block), rows.errors(block) / norm]))


def _beta_tails(sums: _Steps, n: int, df: int) -> tuple[float, float]:
    """From the beta law on (0, 4) with the statistic's exact mean and variance."""
    inner, statistic = sums.first[:-1, :-1], sums.first[-1, -1]
    ends = sum(np.square(np.diff(rows[:, :-1], axis=0)).sum() for rows in (sums.head, sums.tail))
    trace = 2 * (n - 1) - np.trace(inner)
    squares = 6 * n - 8 - 2 * (sums.second + ends) + np.square(inner).sum()
    mean = trace / df
    size = mean * (4 - mean) * df * (df + 2) / (2 * (squares - trace * mean)) - 1
    shape = (size * mean / 4, size * (1 - mean / 4), statistic / 4)
    return float(betainc(*shape)), float(betaincc(*shape))


def _exact_lower_tail(q: Floats, statistic: float) -> float:
    """By Imhof's integral. In the cosine basis the sum of squared differences is diagonal."""
    from scipy.fft import dct
    from scipy.integrate import quad

    n = len(q)
    values = 2 - 2 * np.cos(np.pi * np.arange(n) / n) - statistic
    turned = dct(q, axis=0, norm="ortho")

    def integrand(t: float) -> float:
        factors = 1 - 1j * t * values
        # The determinant on the residual space, as the whole times that of the inverse on Q's.
        inner = np.linalg.eigvals(turned.T @ (turned / factors[:, np.newaxis]))
        return float(np.exp(-(np.log(factors).sum() + np.log(inner).sum()) / 2).imag / t)

    return 0.5 - quad(integrand, 0, np.inf, epsabs=1e-12, limit=200, full_output=True)[0] / np.pi


@analysis_of(LinearFit)
def durbin_watson(
    fit: LinearFit, /, *, alternative: Literal["positive", "negative", "two-sided"] = "positive"
) -> HypothesisTest:
    """Test that the errors of consecutive rows are uncorrelated.

    The p-value is exact up to 200 rows, unless it is under 1e-9. Otherwise it is from a beta
    approximation.
    """
    check_choice("alternative", alternative, ("positive", "negative", "two-sided"))
    title = f"Durbin-Watson test against {alternative} autocorrelation"
    if fit.unit_estimates.untestable or fit.df_resid < 2:
        note = fit.unit_estimates.untestable or "One residual df fixes the statistic."
        return HypothesisTest(title, "d", math.nan, None, math.nan, note)
    rows = WeightedRows(fit)
    sums = fit.design.reduce(partial(_steps, rows, fit.residual_norm), _Steps.then, ordered=True)
    statistic = float(sums.first[-1, -1])
    lower, upper = _beta_tails(sums, fit.n, fit.df_resid)
    if fit.n <= _MOST_FOR_EXACT:
        exact = _exact_lower_tail(fit.design.collect(rows.q), statistic)
        lower, upper = (exact, 1 - exact) if 1e-9 < exact < 1 - 1e-9 else (lower, upper)
    p = {"positive": lower, "negative": upper, "two-sided": 2 * min(lower, upper)}[alternative]
    return HypothesisTest(title, "d", statistic, None, float(p))
