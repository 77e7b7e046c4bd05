"""The parts that the reports of fitted models share."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hatmatrix.data import Design, Schema
from hatmatrix.errors import listing
from hatmatrix.inference.estimates import Estimates
from hatmatrix.report import Part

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


def aliasing_note(estimates: Estimates) -> str:
    if not len(estimates.coordinates.aliased):
        return ""
    relations = "; ".join(estimates.coordinates.relations(estimates.names))
    return (
        f"Some columns depend on earlier ones: {relations}. "
        "They get NaN coefficients, and the others in these relations include their effects."
    )


def coefficient_parts(fit: Fit) -> list[Part]:
    """The table of coefficients, and all that must be said about it."""
    estimates = fit.estimates
    table = estimates.table().drop(columns="df")
    if fit.aliased:
        marks = np.where(estimates.coordinates.dependence().any(axis=1), "confounded", "")
        marks[estimates.coordinates.aliased] = "aliased"
        table["note"] = marks.tolist()
    restrictions = estimates.restrictions
    return [
        table,
        f"Restricted by {restrictions}." if restrictions else "",
        _covariance_note(fit),
        aliasing_note(estimates),
        estimates.untestable,
    ]


def closing_parts(fit: Fit) -> list[Part]:
    return [design_note(fit.design), *fit.notes]


def _covariance_note(fit: Fit) -> str:
    if fit.covariance == "classical":
        return ""
    note = f"Standard errors are {fit.covariance}."
    if fit.clusters:
        note = f"Standard errors are clustered, in {fit.clusters:,} clusters."
    unknown = np.isnan(fit.estimates.se()) & ~np.isnan(fit.estimates.shown_coef())
    if unknown.any() and not fit.estimates.untestable:
        note += (
            " Those shown as NaN rest on rows or clusters that are fitted exactly, whose residuals "
            "say nothing of their variance."
        )
    return note
