"""Tests of what an analysis of variance assumes, and one that does without equal variances."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats, Integers, rows_by_code
from hatmatrix.diagnostics.rows import WeightedRows, deletion_columns
from hatmatrix.diagnostics.simulated_level import has_rows_to_spare, held_to_level
from hatmatrix.errors import DataError, check_choice
from hatmatrix.experiments.factors import FactorNames, Factors
from hatmatrix.formulas.terms import Part
from hatmatrix.inference.distributions import f_p_value
from hatmatrix.inference.results import HypothesisTest, f_test
from hatmatrix.models.fit import analysis_of
from hatmatrix.models.linear import LinearFit, fit_design

_POWERS = (0.0, 1.0, 2.0, 4.0)


def _net_response(block: Block) -> Floats:
    return block.net_responses()[:, 0]


@analysis_of(LinearFit)
def nonadditivity(fit: LinearFit, /) -> HypothesisTest:
    """Tukey's test, on one degree of freedom, that the squared fitted values add nothing."""
    fit.check_classical("nonadditivity")
    design, title, df = fit.design, "Tukey's test of additivity", fit.df_resid - 1
    fit.check_unrestricted("nonadditivity")
    if fit.unit_estimates.untestable or df == 0:
        note = fit.unit_estimates.untestable or "No degree of freedom is left for error."
        return f_test(title, math.nan, 1, max(df, 0), note)
    fitted = design.collect(_net_response) - fit.residual_values
    if fit.schema.intercept:
        fitted -= fitted.mean()  # which keeps digits, and changes nothing else
    squares = (fitted / max(np.abs(fitted).max(), fit.sigma)) ** 2
    left = fit_design(design.with_responses(squares), quiet=True)
    weights = design.weights()
    if left.residual_norm < 1e-9 * math.sqrt(weights.sum()):
        return f_test(title, math.nan, 1, df, "The model already spans its squared fitted values.")
    errors = fit.residual_values / fit.residual_norm
    direction = left.residual_values / left.residual_norm
    share = float(weights @ (errors * direction))
    rest = float(weights @ (errors - share * direction) ** 2)
    return f_test(title, share**2 * df / rest if rest else math.inf, 1, df)


def _grouping_factors(fit: LinearFit, function: str) -> Factors:
    factors = Factors(fit)
    if not factors.all:
        raise DataError(
            f"{function} compares groups, but the model has no factor; see C() for codes"
        )
    if fit.weighted:
        raise DataError(f"{function} needs an unweighted fit")
    fit.check_unclustered(function, "fit the means of the clusters")
    return factors


def _rows_by_cell(cells: Integers, function: str, parts: Sequence[Part]) -> list[Integers]:
    groups = [rows for _, rows in rows_by_code(cells)]
    if min(map(len, groups)) < 2:
        names = ":".join(part.name for part in parts)
        raise DataError(f"{function} needs at least 2 rows in each level of {names}")
    return groups


def _levene_statistics(samples: Sequence[Floats], middle: Callable[..., Any]) -> Floats:
    """The F of each data set. Each group's array has a row for each of those."""
    deviations = [np.abs(sample - middle(sample, axis=1, keepdims=True)) for sample in samples]
    sizes = np.array([sample.shape[1] for sample in samples])
    means = np.column_stack([some.mean(axis=1) for some in deviations])
    within = np.column_stack([some.var(axis=1) for some in deviations]) @ sizes
    between = np.square(means - np.average(means, 1, sizes, keepdims=True)) @ sizes
    return np.asarray(between / (len(sizes) - 1) / (within / (sizes.sum() - len(sizes))))


def _levene(factors: Factors, parts: Sequence[Part], middle: Callable[..., Any]) -> HypothesisTest:
    """Among the combinations of these factors."""
    fit, cells = factors.fit, factors.cells(parts)
    assert isinstance(fit, LinearFit)
    title, groups = "Levene's test of equal variances", _rows_by_cell(cells, "levene", parts)
    adjusted = len(parts) < len(factors.parts)
    if adjusted:
        title += f" by {':'.join(part.name for part in parts)}"
        _, slack, values = deletion_columns(fit)
        scales = slack**-0.5  # to residuals of one variance, and NaN for a row that has none
        values = values * scales
        groups = [rows[np.isfinite(scales[rows])] for rows in groups]
        groups = [rows for rows in groups if len(rows) > 1]
        if fit.unit_estimates.untestable or len(groups) < 2:
            note = fit.unit_estimates.untestable or "Fewer than two groups have residuals."
            return f_test(title, math.nan, math.nan, math.nan, note)
    else:
        values = fit.design.collect(_net_response)
        values = values - values[0]
    samples = [values[rows] for rows in groups]
    df = len(groups) - 1, sum(map(len, groups)) - len(groups)
    if all(np.ptp(np.abs(sample - middle(sample))) <= 1e-12 * np.ptp(sample) for sample in samples):
        return f_test(title, math.nan, *df, "The deviations do not vary within any group.")
    test = f_test(title, _levene_statistics([s[np.newaxis] for s in samples], middle)[0], *df)
    if has_rows_to_spare(fit.n, max(len(groups), fit.rank)):
        return test
    q = fit.design.collect(WeightedRows(fit).q) if adjusted else None

    def null_p_values(random: np.random.Generator, count: int) -> Floats:
        if q is None:
            drawn = [random.standard_normal((count, len(rows))) for rows in groups]
        else:
            errors = random.standard_normal((count, fit.n))
            residuals = (errors - errors @ q @ q.T) * scales
            drawn = [residuals[:, rows] for rows in groups]
        return f_p_value(_levene_statistics(drawn, middle), *df)

    return held_to_level(test, null_p_values, fit.n)


@analysis_of(LinearFit)
def levene(
    fit: LinearFit,
    factor: FactorNames | None = None,
    /,
    *,
    centre: Literal["median", "mean"] = "median",
) -> HypothesisTest:
    """Levene's test that groups have equal variances.

    Where the F distribution would reject too often, as in small groups, the p-value is simulated.

    Parameters
    ----------
    fit : LinearFit
        If it also has blocks or covariates, the test is of its standardised residuals.
    factor : str or list of str, optional
        The groups are the combinations of these factors, and by default of all. If some of those
        have one row, as in blocks, the default is to test each factor, and give the least p-value
        times their number.
    centre : {"median", "mean"}
        About the median it is Brown and Forsythe's version, which does not need normal errors.
    """
    check_choice("centre", centre, ("median", "mean"))
    factors, middle = _grouping_factors(fit, "levene"), np.median if centre == "median" else np.mean
    named = factors.closure(factors.named(factor, "the call"))
    if named or len(factors.all) == 1 or np.bincount(factors.cells(factors.all)).min() > 1:
        return _levene(factors, named or factors.all, middle)
    each = [factors.closure([part]) for part in factors.all]
    each = [parts for parts in each if np.bincount(factors.cells(parts)).min() > 1] or each
    tests = [_levene(factors, parts, middle) for parts in each]
    tests = [test for test in tests if not math.isnan(test.p)] or tests[:1]
    least = min(tests, key=lambda test: test.p)
    if len(tests) == 1:
        return least
    note = (
        f"Of {len(tests)} factors this has the least p-value, which is multiplied by {len(tests)}. "
        f"Name one to test it alone. {least.note}"
    )
    return replace(least, p=min(len(tests) * least.p, 1.0), note=note.strip())


def _welch_statistics(means: Floats, variances: Floats, sizes: Integers) -> tuple[Floats, Floats]:
    """F and its denominator's df, from arrays with the groups along their last axis."""
    count, precision = len(sizes), sizes / variances
    shares = precision / precision.sum(axis=-1, keepdims=True)
    gaps = means - (shares * means).sum(axis=-1, keepdims=True)
    df = (count**2 - 1) / (3 * ((1 - shares) ** 2 / (sizes - 1)).sum(axis=-1))
    between = (precision * gaps**2).sum(axis=-1) / (count - 1)
    return between / (1 + 2 * (count - 2) / (3 * df)), df


def _welch_null(
    sizes: Integers, variances: Floats, random: np.random.Generator, count: int
) -> Floats:
    """The p-values of normal samples with one mean, and these variances."""
    shape = count, len(sizes)
    means = random.normal(0, np.sqrt(variances / sizes), shape)
    estimated = variances * random.chisquare(sizes - 1, shape) / (sizes - 1)
    statistics, df = _welch_statistics(means, estimated, sizes)
    return f_p_value(statistics, len(sizes) - 1, df)


@analysis_of(LinearFit)
def welch(fit: LinearFit, /) -> HypothesisTest:
    """Welch's test that all cells have equal means, allowing unequal variances.

    Where the F distribution would reject too often, as in small groups, the p-value is simulated.
    """
    factors, title = _grouping_factors(fit, "welch"), "Welch's test of equal means"
    if factors.numeric:
        cause = f"{factors.numeric[0].name} is numeric; see C() for codes"
        raise DataError(f"welch needs a model of factors alone, but {cause}")
    y = fit.design.collect(_net_response)
    groups = _rows_by_cell(factors.cells(factors.all), "welch", factors.all)
    samples = [y[rows] - y[0] for rows in groups]
    q, sizes = len(samples) - 1, np.array([len(sample) for sample in samples])
    if not all(np.ptp(sample) for sample in samples):
        return f_test(title, math.nan, q, math.nan, "A group has no variance.")
    means, variances = np.array([(sample.mean(), sample.var(ddof=1)) for sample in samples]).T
    statistic, df = _welch_statistics(means, variances, sizes)
    test = f_test(title, float(statistic), q, float(df))
    # The law depends on the true variances, which small groups hardly tell. It is worst where the
    # smallest groups vary most, so the p-value is the largest over several such patterns.
    patterns = [(sizes / sizes.min()) ** -power for power in (_POWERS if np.ptp(sizes) else [0.0])]
    steps = np.geomspace(1000, 1, len(sizes))
    patterns.append(steps[np.argsort(np.argsort(sizes, kind="stable"))])
    tests = [
        held_to_level(test, partial(_welch_null, sizes, some), len(sizes)) for some in patterns
    ]
    return max(tests, key=lambda some: some.p)
