"""The parts that the reports of fitted models share."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hatmatrix.design import Design
from hatmatrix.errors import listing
from hatmatrix.formulas.schema import Schema
from hatmatrix.formulas.terms import Term
from hatmatrix.inference.estimates import UNKNOWN_VARIANCE
from hatmatrix.report import Section

if TYPE_CHECKING:
    from hatmatrix.models.fit import Fit


def model_title(method: str, schema: Schema) -> str:
    columns = f"{schema.width} column" + "s" * (schema.width != 1)
    return f"{method}: {schema.formula or f'{listing(schema.responses)} on {columns}'}"


def variables_note(schema: Schema) -> str:
    """How each variable was taken, since a factor coded 1, 2, 3 is easily left numeric."""
    if schema.formula is None:
        return ""
    parts = dict.fromkeys(part for term in schema.terms for part in term.factors)
    factors = [f"{part.name} ({len(part.levels)} levels)" for part in parts if part.levels]
    numeric = dict.fromkeys(v for part in parts if not part.categorical for v in part.variables)
    units = {name: schema.variables[name].unit for name in numeric if name in schema.variables}
    numbers = [f"{name} ({unit})" if unit else name for name, unit in units.items()]
    kinds = {"Factors": factors, "Numeric": numbers}
    return " ".join(f"{kind}: {listing(names, 20)}." for kind, names in kinds.items() if names)


def design_note(design: Design) -> str:
    """How the variables were taken, and how many rows were dropped."""
    count = design.n_dropped
    dropped = f"{count:,} incomplete {'row was' if count == 1 else 'rows were'} dropped."
    return f"{variables_note(design.schema)} {dropped * (count > 0)}".strip()


def _is_nested(term: Term, schema: Schema) -> bool:
    """Whether it crosses factors without a margin, as a:b does in a/b."""
    present = {frozenset(other.factors) for other in schema.terms}
    factors = [part for part in term.factors if part.categorical]
    return len(factors) > 1 and any(frozenset(term.factors) - {f} not in present for f in factors)


def _aliased_by_nesting(fit: Fit) -> bool:
    """Whether every aliased column is of a nested term, and tied only to that and its margins."""
    schema, coordinates = fit.design.schema, fit.unit_estimates.coordinates
    first = int(schema.intercept)
    explained = np.zeros(len(coordinates.aliased), bool)
    for term in schema.terms:
        if len(term.factors) < 2 or not _is_nested(term, schema):
            continue
        own = np.isin(coordinates.aliased - first, term.columns)
        within = [t for t in schema.terms if set(t.factors) <= set(term.factors)]
        columns = [-1, *(column for t in within for column in t.columns)]
        outside = ~np.isin(coordinates.kept - first, columns)
        explained |= own & ~coordinates.links[outside].any(axis=0)
    return bool(explained.all())


def aliasing_warning(fit: Fit) -> str:
    """What is to be said of aliased columns, unless a nested formula asked for them."""
    if not fit.aliased or _aliased_by_nesting(fit):
        return ""
    relations = "; ".join(fit.unit_estimates.coordinates.relations(fit.unit_estimates.names))
    return (
        f"Some columns depend on earlier ones: {relations}. They get NaN coefficients. The others "
        "in these relations include their effects, and so get no standard error or test."
    )


def aliasing_note(fit: Fit) -> str:
    if not fit.aliased:
        return ""
    note = aliasing_warning(fit) or (
        "Nested factors have fewer cells than columns, so some columns get NaN coefficients. Those "
        "marked as confounded depend on which were left out, and get no standard error or test."
    )
    if fit.unit_estimates.coordinates.determined.sum() == len(fit.unit_estimates.coordinates.kept):
        return note
    return f"{note} `estimate`, hm.anova and hm.means give what the data do determine."


def coefficient_parts(fit: Fit) -> list[Section]:
    """The table of coefficients, and all that must be said about it."""
    estimates = fit.estimates
    table = estimates.table()
    if estimates.influence is None:
        table = table.drop(columns="df")
    if fit.aliased:
        marks = np.where(estimates.coordinates.determined, "", "confounded")
        marks[estimates.coordinates.aliased] = "aliased"
        table["note"] = marks.tolist()
    restrictions = estimates.restrictions
    return [
        table,
        f"Restricted by {restrictions}." if restrictions else "",
        _covariance_note(fit),
        aliasing_note(fit),
        estimates.untestable,
    ]


def closing_parts(fit: Fit) -> list[Section]:
    return [design_note(fit.design), *fit.notes]


def _covariance_note(fit: Fit) -> str:
    if fit.covariance == "classical":
        return ""
    note = f"Standard errors are {fit.covariance}."
    if fit.clusters:
        note = f"Standard errors are clustered, in {fit.clusters:,} clusters."
    estimates = fit.estimates
    if estimates.influence is not None:
        note += f" Each has the df of the {'clusters' if fit.clusters else 'rows'} that carry it."
    shown = estimates.coordinates.determined & ~np.isnan(estimates.shown_coef())
    if np.isnan(estimates.se()[shown]).any() and not estimates.untestable:
        note += f" Estimates whose se is NaN {UNKNOWN_VARIANCE}."
    return note
