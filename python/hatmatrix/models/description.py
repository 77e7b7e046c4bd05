"""The parts that the reports of fitted models share."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hatmatrix.errors import listing
from hatmatrix.formulas.schema import Schema
from hatmatrix.formulas.terms import Term
from hatmatrix.inference.estimates import UNKNOWN_VARIANCE
from hatmatrix.report import Section

if TYPE_CHECKING:
    from hatmatrix.models.wald import WaldModel


def model_title(method: str, schema: Schema) -> str:
    columns = "1 column" if schema.width == 1 else f"{schema.width} columns"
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


def data_note(schema: Schema, n_dropped: int) -> str:
    """How the variables were taken, and how many rows were dropped."""
    note = variables_note(schema)
    if absorbed := [f"{part.name} ({len(part.levels or ()):,} levels)" for part in schema.absorbed]:
        note += f" Absorbed: {listing(absorbed, 20)}."
    if n_dropped:
        rows = "row was" if n_dropped == 1 else "rows were"
        note += f" {n_dropped:,} incomplete {rows} dropped."
    return note.strip()


def _is_nested(term: Term, schema: Schema) -> bool:
    """Whether it crosses factors without a margin, as a:b does in a/b."""
    present = {frozenset(other.factors) for other in schema.terms}
    factors = [part for part in term.factors if part.categorical]
    return len(factors) > 1 and any(frozenset(term.factors) - {f} not in present for f in factors)


def _aliased_by_nesting(model: WaldModel) -> bool:
    """Whether every aliased column is of a nested term, and tied only to that and its margins."""
    schema, coordinates = model.schema, model.estimates.coordinates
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


def aliasing_warning(model: WaldModel) -> str:
    """What is to be said of aliased columns, unless a nested formula asked for them."""
    if not len(model.estimates.coordinates.aliased) or _aliased_by_nesting(model):
        return ""
    relations = "; ".join(model.estimates.coordinates.relations(model.estimates.names))
    if model.schema.absorbed:
        factors = listing(part.name for part in model.schema.absorbed)
        if not model.estimates.coordinates.links.any():
            return (
                f"The absorbed factors ({factors}) explain all of {listing(model.aliased)}, as "
                "they do whatever is constant within groups. Such columns get NaN coefficients."
            )
        relations += f", apart from effects of {factors}"
    warning = f"Some columns depend on earlier ones: {relations}. They get NaN coefficients."
    if not model.estimates.coordinates.user_links.any():  # they are all zero
        return warning
    return (
        f"{warning} The others in these relations include their effects, and so get no standard "
        "error or test."
    )


def aliasing_note(model: WaldModel) -> str:
    if not model.aliased:
        return ""
    note = aliasing_warning(model) or (
        "Nested factors have fewer cells than columns, so some columns get NaN coefficients. Those "
        "marked as confounded depend on which were left out, and get no standard error or test."
    )
    if model.estimates.coordinates.determined.sum() == len(model.estimates.coordinates.kept):
        return note
    return f"{note} `estimate`, hm.anova and hm.means give what the data do determine."


def coefficient_parts(model: WaldModel) -> list[Section]:
    """The table of coefficients, and all that must be said about it."""
    estimates = model.estimates
    table = estimates.table()
    if estimates.own_df is None:
        table = table.drop(columns="df")
    if model.aliased:
        marks = np.where(estimates.coordinates.determined, "", "confounded")
        marks[estimates.coordinates.aliased] = "aliased"
        table["note"] = marks.tolist()
    restrictions = estimates.restrictions
    return [
        table,
        f"Restricted by {restrictions}." if restrictions else "",
        _covariance_note(model),
        aliasing_note(model),
        estimates.untestable,
        "For a two-level factorial, hm.lenth tests the effects." if suits_lenth(model) else "",
    ]


def suits_lenth(model: WaldModel) -> bool:
    """Whether a fit has no residual, and may be of a two-level factorial for all that it shows."""
    parts = (part for term in model.schema.terms for part in term.factors)
    saturated = model.family.is_least_squares and not model.df_resid and not model.weighted
    return saturated and model.n % 4 == 0 and all(len(part.levels or ()) <= 2 for part in parts)


def _covariance_note(model: WaldModel) -> str:
    if model.covariance == "classical":
        return ""
    note = f"Standard errors are {model.covariance}."
    estimates = model.estimates
    if estimates.two_way is not None:
        first, second = estimates.two_way.clusters
        note = f"Standard errors are clustered two ways, in {first:,} and {second:,} clusters."
    elif model.clusters:
        note = f"Standard errors are clustered, in {model.clusters:,} clusters."
    if estimates.robust_df is not None:
        units = "clusters" if model.clusters else "rows"
        note += f" Each estimate has its own df, which are lower if a few {units} dominate it."
    shown = estimates.coordinates.determined & ~np.isnan(estimates.shown_coef())
    if np.isnan(estimates.se()[shown]).any() and not estimates.untestable:
        note += f" Estimates whose se is NaN {UNKNOWN_VARIANCE}."
    return note
