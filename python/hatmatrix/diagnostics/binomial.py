"""Analyses that only a logit fit has: goodness of fit, and effects on the probability."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, check_choice, check_count, listing, warn
from hatmatrix.formulas.schema import Schema
from hatmatrix.inference.estimates import UNKNOWN_VARIANCE
from hatmatrix.inference.results import HypothesisTest, chi_square_test
from hatmatrix.models.fit import check_fit
from hatmatrix.models.likelihood import LogitFit
from hatmatrix.models.likelihood.groups import Groups
from hatmatrix.models.likelihood.newton import probability, variance
from hatmatrix.models.likelihood.response import shares

if TYPE_CHECKING:
    import pandas as pd

_VALUES_AT_ONCE = 2**21
_STEP = 1e-5
_MOST_CHECKED = 2000


def goodness_of_fit(
    fit: LogitFit,
    /,
    *,
    test: Literal["deviance", "pearson", "hosmer-lemeshow"] | None = None,
    groups: int = 10,
) -> HypothesisTest:
    """Test that the fitted probabilities are right.

    The deviance and Pearson tests compare groups of trials with their expected counts: the rows,
    if they are counts, or else the sets of rows with the same regressors. The default is the
    deviance if most groups have several trials, and otherwise Hosmer and Lemeshow's test, which
    pools the rows into `groups` by their risk.
    """
    check_fit(fit, LogitFit, "goodness_of_fit")
    check_choice("test", test, (None, "deviance", "pearson", "hosmer-lemeshow"))
    if test != "hosmer-lemeshow":
        if (found := Groups.of(fit)).replicated:
            return found.test(pearson=test == "pearson")
        if test is not None:
            raise DataError(
                f"test={test!r} needs groups of several trials, but most of these are single; "
                "use test='hosmer-lemeshow'"
            )
    weights, risks = fit.design.weights(), np.asarray(fit.fitted, float)
    return _hosmer_lemeshow(fit, weights, risks, check_count("groups", groups, 3))


def _hosmer_lemeshow(fit: LogitFit, weights: Floats, risks: Floats, groups: int) -> HypothesisTest:
    # Rows of one risk stay together, so that the order of the rows does not matter.
    cuts = np.quantile(risks, np.arange(1, groups) / groups, weights=weights, method="inverted_cdf")
    group = np.searchsorted(np.unique(cuts) * (1 + 1e-9), risks)
    events = fit.design.collect(shares)
    size, observed, expected = (np.bincount(group, weights * v) for v in (1, events, risks))
    spread = expected * (1 - expected / np.maximum(size, 1e-300))
    used, title = spread > 1e-6, "Hosmer-Lemeshow test of fit"
    df = int(used.sum()) - 2
    if df < 1 or len(np.unique(risks.round(9))) <= fit.rank:
        note = fit.separation_note() or "There are too few distinct risks."
        return chi_square_test(title, math.nan, max(df, 0), note)
    return chi_square_test(title, np.sum((observed - expected)[used] ** 2 / spread[used]), df)


def _changes(fit: LogitFit, table: pd.DataFrame) -> Iterator[tuple[str, str, Any, Any]]:
    """For each effect: its label, its variable, and the values that it goes from and to."""
    for name in table.columns:
        levels, column = fit.design.schema.variables[name].levels, table[name]
        if levels is None and column.dtype == "category":
            levels = tuple(column.cat.categories)
        if levels is not None:
            yield from ((f"{name}[{level}]", name, levels[0], level) for level in levels[1:])
            continue
        values = column.to_numpy(float)
        step = _STEP * np.minimum(values.std(), np.where(values == 0, np.inf, np.abs(values)))
        # Within the range of the data, where every term is defined.
        ends = np.clip([values - step, values + step], values.min(), values.max())
        _check_smooth(fit.design.schema, table, name, step)
        yield name, name, ends[0], ends[1]


def _check_smooth(schema: Schema, table: pd.DataFrame, name: str, step: Floats) -> None:
    """A jump, or an infinite slope, shows as a rate of change that depends on the step."""
    values = table[name].to_numpy(float)
    distinct = np.unique(values, return_index=True)[1]
    rows = distinct[np.unique(np.linspace(0, len(distinct) - 1, _MOST_CHECKED).astype(int))]
    rates = []
    for size in (step[rows], 4 * step[rows]):
        low, high = np.clip([values[rows] - size, values[rows] + size], values.min(), values.max())
        before, after = (schema.forms(table.iloc[rows].assign(**{name: v})) for v in (low, high))
        rates.append((after - before) / np.where(high > low, high - low, np.inf)[:, np.newaxis])
    cut = any(p.categorical and name in p.variables for term in schema.terms for p in term.factors)
    unsteady = (np.abs(rates[0] - rates[1]) > 0.1 * np.abs(rates[0]).max(axis=0)).any()
    if cut or unsteady or (len(rows) > 1 and not rates[0].any()):
        raise DataError(
            f"a term of {name} jumps or has an infinite slope, so {name} has no marginal effect; "
            "make that term a column of the data"
        )


def marginal_effects(fit: LogitFit, /, *, level: float = 0.95) -> pd.DataFrame:
    """The average change in the probability with each variable, through every term that holds it.

    For a number it is the mean derivative; for a factor, the mean change from its first level.
    Standard errors are by the delta method.

    Examples
    --------
    >>> fit = hm.logit("low ~ lwt + smoke", hm.datasets.load("birthwt"))
    >>> hm.marginal_effects(fit)["estimate"].round(4).to_dict()
    {'lwt': -0.0027, 'smoke': 0.1375}
    """
    check_fit(fit, LogitFit, "marginal_effects")
    design, schema, estimates = fit.design, fit.design.schema, fit.estimates
    if fit.separated_rows or fit.problem.sampling or not schema.width:
        raise DataError(
            "marginal effects need a regressor, finite estimates (see firth=) and rows that "
            "are not a case-control sample"
        )
    with design.unchanged():
        eta, weights = design.collect(fit.predictor.fitted), design.weights()
        weights = weights / weights.sum()
        if schema.passes_through:
            labels, effects, gradients = _of_plain_terms(fit, eta, weights)
        else:
            labels, effects, gradients = _of_any_terms(fit, eta, weights)
    table = estimates.delta_method(labels, effects, gradients, level=level)
    if len(unknown := table.index[table["estimate"].notna() & table["se"].isna()]):
        warn(
            f"The effects of {listing(unknown)} have no standard error. They average over every "
            f"row's probability, and so depend on estimates that {UNKNOWN_VARIANCE}."
        )
    return fit.naming_event(table)


_Effects = tuple[list[str], Floats, Floats]


def _of_plain_terms(fit: LogitFit, eta: Floats, weights: Floats) -> _Effects:
    first, coef = int(fit.design.schema.intercept), fit.unit_estimates.coef
    slope = weights * variance(eta)
    bend = fit.design.column_sums(slope * (1 - 2 * probability(eta)))
    gradients = slope.sum() * np.eye(len(coef)) + np.outer(coef, bend)
    return list(fit.unit_estimates.names[first:]), slope.sum() * coef[first:], gradients[first:]


def _of_any_terms(fit: LogitFit, eta: Floats, weights: Floats) -> _Effects:
    schema, coef = fit.design.schema, fit.unit_estimates.coef
    table = fit.design.variables(list(dict.fromkeys(v for t in schema.terms for v in t.variables)))
    labels, results, step = [], [], max(_VALUES_AT_ONCE // schema.width, 1)
    for label, name, start, end in _changes(fit, table):
        total = np.zeros(1 + len(coef))
        for rows in (slice(first, first + step) for first in range(0, len(table), step)):
            part, share = table.iloc[rows], weights[rows]
            ends = [
                value[rows] if isinstance(value, np.ndarray) else value for value in (start, end)
            ]
            x, low, high = map(schema.forms, [part, *(part.assign(**{name: v}) for v in ends)])
            if isinstance(start, np.ndarray):
                gap = np.subtract(ends[1], ends[0])
                rate = (high - low) / np.where(gap > 0, gap, np.nan)[:, np.newaxis]
                slope = share * variance(eta[rows])
                change = slope * (rate @ coef)
                total += np.r_[
                    change.sum(), slope @ rate + change * (1 - 2 * probability(eta[rows])) @ x
                ]
                continue
            for sign, forms in ((-1, low), (1, high)):
                moved = eta[rows] + (forms - x) @ coef
                total += sign * np.r_[share @ probability(moved), share * variance(moved) @ forms]
        labels.append(label)
        results.append(total)
    return labels, np.array(results)[:, 0], np.array(results)[:, 1:]
