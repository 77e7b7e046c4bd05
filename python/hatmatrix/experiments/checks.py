"""Tests of what an analysis of variance assumes, and one that does without equal variances."""

import math
from typing import Literal

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, check_choice
from hatmatrix.experiments.factors import Factors
from hatmatrix.inference.results import HypothesisTest, f_test
from hatmatrix.models.fit import check_fit
from hatmatrix.models.folds import rows_by_fold
from hatmatrix.models.linear import LinearFit, fit_design


def _net_response(block: Block) -> Floats:
    return block.net_responses()[:, 0]


def nonadditivity(fit: LinearFit, /) -> HypothesisTest:
    """Tukey's test, on one degree of freedom, that the squared fitted values add nothing."""
    check_fit(fit, LinearFit, "nonadditivity").check_classical("nonadditivity")
    design, title, df = fit.design, "Tukey's test of additivity", fit.df_resid - 1
    if fit.basis.restrictions is not None:
        raise DataError("nonadditivity needs a fit without restrictions")
    if note := fit.basis.untestable or "No degree of freedom is left for error." * (df == 0):
        return f_test(title, math.nan, 1, max(df, 0), note)
    fitted = design.collect(_net_response) - fit.residual_values
    # Centring keeps digits, and changes nothing if there is an intercept.
    fitted -= fitted.mean() * design.schema.intercept
    squares = (fitted / max(np.abs(fitted).max(), fit.sigma)) ** 2
    left = fit_design(design.with_responses(squares), quiet=True)
    weights = design.weights()
    if left.residual_norm < 1e-9 * math.sqrt(weights.sum()):
        return f_test(title, math.nan, 1, df, "The model already spans its squared fitted values.")
    errors, direction = (
        fit.residual_values / fit.residual_norm,
        left.residual_values / left.residual_norm,
    )
    share = float(weights @ (errors * direction))
    rest = float(weights @ (errors - share * direction) ** 2)
    return f_test(title, share**2 * df / rest if rest else math.inf, 1, df)


def _samples(fit: LinearFit, function: str, least: int) -> list[Floats]:
    """The response in each combination of the levels of the factors."""
    factors = Factors(check_fit(fit, LinearFit, function))
    if not factors.all or factors.all != factors.parts or fit.design.weighted:
        raise DataError(f"{function} needs an unweighted model of factors alone; see C() for codes")
    y = fit.design.collect(_net_response)
    samples = [y[rows] - y[0] for _, rows in rows_by_fold(factors.cells(factors.all))]
    if min(map(len, samples)) < least:
        raise DataError(f"{function} needs at least {least} rows in each combination of levels")
    return samples


def levene(fit: LinearFit, /, *, centre: Literal["median", "mean"] = "median") -> HypothesisTest:
    """Levene's test that all combinations of the factors' levels have one variance.

    About the median it is Brown and Forsythe's form, which does not need normal errors.
    """
    from scipy import stats

    check_choice("centre", centre, ("median", "mean"))
    samples, title = _samples(fit, "levene", 2), "Levene's test of equal variances"
    df = len(samples) - 1, fit.n - len(samples)
    middle = np.median if centre == "median" else np.mean
    if all(np.ptp(np.abs(sample - middle(sample))) <= 1e-12 * np.ptp(sample) for sample in samples):
        return f_test(title, math.nan, *df, "The deviations do not vary within any group.")
    return f_test(title, float(stats.levene(*samples, center=centre).statistic), *df)


def welch(fit: LinearFit, /) -> HypothesisTest:
    """Welch's test that all combinations of the factors' levels have one mean, at any variances."""
    from scipy import stats

    samples, title = _samples(fit, "welch", 2), "Welch's test of equal means"
    count, sizes = len(samples), np.array([len(sample) for sample in samples])
    if not all(np.ptp(sample) for sample in samples):
        return f_test(title, math.nan, count - 1, math.nan, "A group has no variance.")
    precision = sizes / np.array([sample.var(ddof=1) for sample in samples])
    df = (count**2 - 1) / (3 * np.sum((1 - precision / precision.sum()) ** 2 / (sizes - 1)))
    return f_test(title, stats.f_oneway(*samples, equal_var=False).statistic, count - 1, float(df))
