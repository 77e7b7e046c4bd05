"""Average marginal effects: how the mean of the response changes with each variable.

For a number the effect is the average of slope(eta) d eta / dx, and for a level that of the change
in mean(eta). Their gradients in the coefficients give standard errors, by the delta method.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.design import column_sums
from hatmatrix.design.new_rows import linear_forms
from hatmatrix.errors import DataError, listing, warn
from hatmatrix.formulas.schema import Schema
from hatmatrix.inference.estimates import UNKNOWN_VARIANCE
from hatmatrix.lazy import pd
from hatmatrix.models.fit import analysis_of
from hatmatrix.models.likelihood import LikelihoodFit

_VALUES_AT_ONCE = 2**21
_STEP = 1e-5
_MOST_CHECKED = 2000


def _changes(fit: LikelihoodFit, table: pd.DataFrame) -> Iterator[tuple[str, str, Any, Any]]:
    """For each effect: its label, its variable, and the values that it goes from and to."""
    for name in table.columns:
        levels, column = fit.schema.variables[name].levels, table[name]
        if levels is None and column.dtype == "category":
            levels = tuple(column.cat.categories)
        if levels is not None:
            yield from ((f"{name}[{level}]", name, levels[0], level) for level in levels[1:])
            continue
        values = column.to_numpy(float)
        step = _STEP * np.minimum(values.std(), np.where(values == 0, np.inf, np.abs(values)))
        # Within the range of the data, where every term is defined.
        ends = np.clip([values - step, values + step], values.min(), values.max())
        _check_smooth(fit.schema, table, name, step)
        yield name, name, ends[0], ends[1]


def _check_smooth(schema: Schema, table: pd.DataFrame, name: str, step: Floats) -> None:
    """A jump, or an infinite slope, shows as a rate of change that depends on the step."""
    values = table[name].to_numpy(float)
    distinct = np.unique(values, return_index=True)[1]
    rows = distinct[np.unique(np.linspace(0, len(distinct) - 1, _MOST_CHECKED).astype(int))]
    rates = []
    for size in (step[rows], 4 * step[rows]):
        low, high = np.clip([values[rows] - size, values[rows] + size], values.min(), values.max())
        before, after = (
            linear_forms(schema, table.iloc[rows].assign(**{name: v})) for v in (low, high)
        )
        rates.append((after - before) / np.where(high > low, high - low, np.inf)[:, np.newaxis])
    cut = any(p.categorical and name in p.variables for term in schema.terms for p in term.factors)
    unsteady = (np.abs(rates[0] - rates[1]) > 0.1 * np.abs(rates[0]).max(axis=0)).any()
    if cut or unsteady or (len(rows) > 1 and not rates[0].any()):
        raise DataError(
            f"a term of {name} jumps or has an infinite slope, so {name} has no marginal effect; "
            "make that term a column of the data"
        )


@analysis_of(LikelihoodFit)
def marginal_effects(fit: LikelihoodFit, /, *, level: float = 0.95) -> pd.DataFrame:
    """The average change in the mean with each variable, through every term that holds it.

    For a number it is the mean derivative; for a factor, the mean change from its first level.
    For logit the mean is the probability. Standard errors are by the delta method.

    Examples
    --------
    >>> fit = hm.logit("low ~ lwt + smoke", hm.datasets.load("birthwt"))
    >>> hm.marginal_effects(fit)["estimate"].round(4).to_dict()
    {'lwt': -0.0027, 'smoke': 0.1375}
    """
    if fit.separated_rows or fit.sampled_by_outcome or not fit.schema.width:
        raise DataError(
            "marginal effects need a regressor, finite estimates (see firth=) and rows that "
            "are not a case-control sample"
        )
    eta, weights = fit.design.collect(fit.predictor.fitted), fit.design.weights()
    find = _of_plain_terms if fit.schema.passes_through else _of_any_terms
    labels, effects, gradients = find(fit, eta, weights / weights.sum())
    table = fit.estimates.delta_method(labels, effects, gradients, level=level)
    if len(unknown := table.index[table["estimate"].notna() & table["se"].isna()]):
        warn(
            f"The effects of {listing(unknown)} have no standard error. They average over every "
            f"row's mean, and so depend on estimates that {UNKNOWN_VARIANCE}."
        )
    return fit.labelled(table)


_Effects = tuple[list[str], Floats, Floats]


def _of_plain_terms(fit: LikelihoodFit, eta: Floats, weights: Floats) -> _Effects:
    """Where each column is a variable, one pass gives every effect: about 100 times as fast."""
    first, coef = int(fit.schema.intercept), fit.unit_estimates.coef
    slope = weights * fit.family.slope(eta)
    bend = column_sums(fit.design, weights * fit.family.bend(eta))
    gradients = slope.sum() * np.eye(len(coef)) + np.outer(coef, bend)
    return list(fit.unit_estimates.names[first:]), slope.sum() * coef[first:], gradients[first:]


def _of_any_terms(fit: LikelihoodFit, eta: Floats, weights: Floats) -> _Effects:
    schema, family, coef = fit.schema, fit.family, fit.unit_estimates.coef
    names = dict.fromkeys(name for term in schema.terms for name in term.variables)
    table = fit.design.data.variables(list(names))
    labels, results, step = [], [], max(_VALUES_AT_ONCE // schema.width, 1)
    for label, name, start, end in _changes(fit, table):
        total = np.zeros(1 + len(coef))
        for rows in (slice(first, first + step) for first in range(0, len(table), step)):
            part, share = table.iloc[rows], weights[rows]
            ends = [
                value[rows] if isinstance(value, np.ndarray) else value for value in (start, end)
            ]
            x = linear_forms(schema, part)
            low, high = (linear_forms(schema, part.assign(**{name: value})) for value in ends)
            if isinstance(start, np.ndarray):
                gap = np.subtract(ends[1], ends[0])
                rate = (high - low) / np.where(gap > 0, gap, np.nan)[:, np.newaxis]
                slope, bend = share * family.slope(eta[rows]), share * family.bend(eta[rows])
                change = rate @ coef
                total += np.append(slope @ change, slope @ rate + bend * change @ x)
                continue
            for sign, forms in ((-1, low), (1, high)):
                moved = eta[rows] + (forms - x) @ coef
                mean, slope = share @ family.mean(moved), share * family.slope(moved)
                total += sign * np.append(mean, slope @ forms)
        labels.append(label)
        results.append(total)
    return labels, np.array(results)[:, 0], np.array(results)[:, 1:]
