"""Average marginal effects: how the mean of the response changes with each variable.

For a number the effect is the average of slope(eta) d eta / dx, and for a level that of the change
in mean(eta). Their gradients in the coefficients give standard errors, by the delta method.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.design import column_sums
from hatmatrix.design.at_grid import At, AtGrid, offset_of, offset_variables
from hatmatrix.design.new_rows import linear_forms
from hatmatrix.errors import DataError, listing, warn
from hatmatrix.formulas.schema import PLAIN_NUMBERS, Schema
from hatmatrix.inference.estimates import UNKNOWN_VARIANCE
from hatmatrix.lazy import pd
from hatmatrix.models.families import LOGIT, Family
from hatmatrix.models.fit import analysis_of
from hatmatrix.models.likelihood import LikelihoodFit
from hatmatrix.models.scales import Scale, family_on
from hatmatrix.models.wald import WaldFit
from hatmatrix.printing import inert

_VALUES_AT_ONCE = 2**21
_STEP = 1e-5
_MOST_CHECKED = 2000


def _levels(schema: Schema, data: pd.DataFrame, name: str) -> tuple[Any, ...] | None:
    """None for a number."""
    levels = schema.variables.get(name, PLAIN_NUMBERS).levels
    if levels is None and data[name].dtype == "category":
        return tuple(data[name].cat.categories)
    return levels


def _regressors(schema: Schema) -> list[str]:
    return list(dict.fromkeys(name for term in schema.terms for name in term.variables))


def _changes(
    schema: Schema, data: pd.DataFrame, point: Mapping[str, Any]
) -> Iterator[tuple[str, str, Any, Any]]:
    """For each effect: its label, its variable, and the values that it goes from and to."""
    for name in _regressors(schema):
        if (levels := _levels(schema, data, name)) is not None:
            yield from ((f"{name}[{level}]", name, levels[0], level) for level in levels[1:])
            continue
        table = data
        if name in point:  # as one more row, since it may lie beyond the data
            table = data.take(np.arange(-1, len(data)))
            table = table.assign(**{name: np.append(point[name], data[name].to_numpy(float))})
        values = table[name].to_numpy(float)
        spread, sizes = values.std(), np.abs(values)
        # A grid that is meant to hold 0 often holds 1e-17, which is too small to set a step.
        zero = (sizes <= 1e-12 * spread) & (values.min() <= 0)
        step = _STEP * np.where(zero, spread, np.minimum(spread, sizes))
        # Within the range of the values, where every term is defined.
        ends = np.clip([values - step, values + step], values.min(), values.max())
        _check_smooth(schema, table, name, step)
        if name in point:
            ends = np.repeat(ends[:, :1], len(data), axis=1)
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


@analysis_of(WaldFit)
def marginal_effects(
    fit: WaldFit, /, *, at: At | None = None, scale: Scale = "response", level: float = 0.95
) -> pd.DataFrame:
    """The average change in the mean with each variable, through every term that contains it.

    For a number it is the mean derivative; for a factor, the mean change from its first level.
    The average is over the rows used, with their weights. Standard errors are by the delta method.

    Parameters
    ----------
    fit : LinearFit or a likelihood fit
    at : dict, optional
        A value or a list for any variable, which every row is then given. Lists make a grid, which
        comes first in the index.
    scale : {"response", "link"}
        What changes: the response's mean, such as a probability; or the linear predictor.

    Examples
    --------
    >>> fit = hm.logit("low ~ lwt + smoke", hm.datasets.load("birthwt"))
    >>> hm.marginal_effects(fit)["estimate"].round(4).to_dict()
    {'lwt': -0.0027, 'smoke': 0.1375}
    """
    schema, family = fit.schema, family_on(scale, fit.family)
    _check_has_effects(fit)
    eta, weights = fit.design.collect(fit.predictor.fitted), fit.design.weights()
    weights = weights / weights.sum()
    in_offsets = offset_variables(schema)
    if at is None and schema.passes_through and set(in_offsets).isdisjoint(_regressors(schema)):
        grid, found = AtGrid(None, {}), [_of_plain_terms(fit, family, eta, weights)]
    else:
        data = fit.design.data.variables(list(dict.fromkeys([*_regressors(schema), *in_offsets])))
        grid = AtGrid(at, {name: _levels(schema, data, name) for name in data.columns})
        found = [_of_any_terms(fit, family, eta, weights, data, point) for point in grid]
    table = grid.stacked([fit.estimates.delta_method(*effects, level=level) for effects in found])
    labels = table.index.get_level_values(-1)
    if len(unknown := labels[table["estimate"].notna() & table["se"].isna()].unique()):
        warn(
            f"The effects of {listing(unknown)} have no standard error. They average over every "
            f"row's mean, and so depend on estimates that {UNKNOWN_VARIANCE}."
        )
    return fit.labelled(inert(table))


_Effects = tuple[list[str], Floats, Floats]


def _of_plain_terms(fit: WaldFit, family: Family, eta: Floats, weights: Floats) -> _Effects:
    """Where each column is a variable, one pass gives every effect: about 100 times as fast."""
    first, coef = int(fit.schema.intercept), fit.estimates.coef
    slope = weights * family.slope(eta)
    bend = column_sums(fit.design, weights * family.bend(eta))
    gradients = slope.sum() * np.eye(len(coef)) + np.outer(coef, bend)
    return list(fit.estimates.names[first:]), slope.sum() * coef[first:], gradients[first:]


def _coded(schema: Schema, table: pd.DataFrame) -> Floats:
    """Each row's form in the coefficients, and then its offset."""
    return np.column_stack([linear_forms(schema, table), offset_of(schema, table)])


def _of_any_terms(
    fit: WaldFit,
    family: Family,
    eta: Floats,
    weights: Floats,
    data: pd.DataFrame,
    point: Mapping[str, Any],
) -> _Effects:
    # The offset is carried as a last column, whose coefficient is 1.
    schema, coef = fit.schema, np.append(fit.estimates.coef, 1)
    labels, results, step = [], [], max(_VALUES_AT_ONCE // schema.width, 1)
    for label, name, start, end in _changes(schema, data, point):
        total = np.zeros(1 + len(coef))
        for rows in (slice(first, first + step) for first in range(0, len(data), step)):
            part, share = data.iloc[rows].assign(**point), weights[rows]
            ends = [
                value[rows] if isinstance(value, np.ndarray) else value for value in (start, end)
            ]
            x, centre = _coded(schema, part), eta[rows]
            if point:
                centre = centre + (x - _coded(schema, data.iloc[rows])) @ coef
            low, high = (_coded(schema, part.assign(**{name: value})) for value in ends)
            if isinstance(start, np.ndarray):
                gap = np.subtract(ends[1], ends[0])
                rate = (high - low) / np.where(gap > 0, gap, np.nan)[:, np.newaxis]
                slope, bend = share * family.slope(centre), share * family.bend(centre)
                change = rate @ coef
                total += np.append(slope @ change, slope @ rate + bend * change @ x)
            elif family.is_least_squares:  # what the two levels share then cancels exactly
                form = share @ (high - low)
                total += np.append(form @ coef, form)
            else:
                for sign, forms in ((-1, low), (1, high)):
                    moved = centre + (forms - x) @ coef
                    mean, slope = share @ family.mean(moved), share * family.slope(moved)
                    total += sign * np.append(mean, slope @ forms)
        labels.append(label)
        results.append(total[:-1])
    return labels, np.array(results)[:, 0], np.array(results)[:, 1:]


def _check_has_effects(fit: WaldFit) -> None:
    if not fit.schema.width:
        raise DataError("marginal effects need a regressor")
    if isinstance(fit, LikelihoodFit) and fit.sampled_by_outcome:
        raise DataError("marginal effects need rows that are not a case-control sample")
    if isinstance(fit, LikelihoodFit) and fit.separated_rows:
        names = listing(np.array(fit.estimates.names)[fit.estimates.unbounded_coefficients()])
        firth = ", or fit with firth=True" if fit.family == LOGIT else ""
        raise DataError(
            f"marginal effects need finite estimates, and those of {names} run to infinity; "
            f"merge those levels or leave those terms out{firth}"
        )
