"""What the reports of both searches say about the data and about a selected model."""

import math
import operator

import numpy as np

from hatmatrix.design import Design
from hatmatrix.errors import listing
from hatmatrix.formulas.schema import Schema


def sum_of(schema: Schema) -> str:
    """A model's terms, spelled so that those of a formula can be typed into another."""
    if schema.formula is None:
        names = [term.name for term in schema.terms]
    else:
        names = [":".join(part.written for part in term.factors) for term in schema.terms]
    return " + ".join(names) or "no terms"


def selection_note(how: str) -> str:
    return (
        f"This model was selected {how}. Its p-values and intervals ignore the search, and so "
        "overstate the evidence."
    )


def separated_note(separated: int, models: int) -> str:
    note = (
        f"Separation: in {separated:,} of {models:,} models some rows are predicted perfectly, and "
        "some estimates run to infinity. Such a model is ranked by the limit of its deviance."
    )
    return note if separated else ""


def binary_note(design: Design) -> str:
    """A pointer to logit if a response that is fitted by least squares is all 0 and 1."""
    if design.schema.absorbed:
        return ""  # which logit does not take
    triangle = design.triangle()
    if design.schema.offsets or not triangle.intercept:
        binary = design.pass_cost != "reading" and design.reduce(
            lambda block: bool(np.isin(block.y_matrix(), (0, 1)).all()), operator.and_
        )
    else:
        # Such a response has the variance m (1 - m), which spares a pass over a file.
        mean, spread = float(triangle.means[-1]), math.hypot(*triangle.centred[:, -1])
        binary = 0 < mean < 1 and math.isclose(
            spread, math.sqrt(triangle.total_weight * mean * (1 - mean)), rel_tol=1e-10
        )
    note = (
        "The response is 0 or 1, and these models are fitted by least squares. To select a "
        'logistic regression, use hm.best_subsets(..., model="logit").'
    )
    return note if binary else ""


def skipped_note(design: Design) -> str:
    """A sentence naming the constant terms, from which no model can gain; or "" if none is."""
    triangle = design.triangle()
    x = triangle.centred[:, :-1]
    peaks = np.maximum(x.max(axis=0, initial=0), -x.min(axis=0, initial=0))
    constant = peaks <= triangle.rounding[triangle.intercept : -1]
    names = list(design.schema.skipped)
    if constant.any():
        flags = constant.tolist()
        names += [t.name for t in design.schema.terms if all(flags[j] for j in t.columns)]
    within = " once the factors are absorbed" if design.schema.absorbed else ""
    return f"Skipped as constant{within}: {listing(names)}." if names else ""
