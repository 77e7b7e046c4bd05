"""The residuals of a linear fit beside one variable, with the others allowed for."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from hatmatrix.diagnostics.rows import WeightedRows
from hatmatrix.errors import DataError
from hatmatrix.formulas.naming import Names
from hatmatrix.inference.estimates import row_norms
from hatmatrix.labels import names_among
from hatmatrix.models.fit import check_fit
from hatmatrix.models.linear import LinearFit, fit_design
from hatmatrix.printing import inert

if TYPE_CHECKING:
    import pandas as pd


def added_variable(fit: LinearFit, name: str, /) -> pd.DataFrame:
    """Columns `x` and `y`: what the other regressors leave of one, and of the response.

    `name` is a coefficient, or a numeric column of the data that is not in the model. The weighted
    slope of y on x is its coefficient.
    """
    import pandas as pd

    check_fit(fit, LinearFit, "added_variable")
    design, unit_estimates = fit.design, fit.unit_estimates
    if unit_estimates.restrictions is not None:
        raise DataError("an added-variable plot needs a fit without restrictions")
    position = Names(unit_estimates.names).find(names_among([name], unit_estimates.names)[0])
    if position is None:
        column = design.variables([str(name)]).iloc[:, 0]
        if not pd.api.types.is_numeric_dtype(column) or column.isna().any():
            raise DataError(f"{name} must be a coefficient, or a numeric column with no gaps")
        left = fit_design(design.with_responses(column.to_numpy(float)), quiet=True).residual_values
        return pd.DataFrame({"x": left, "y": fit.residual_values}, design.index)
    form = np.eye(1, len(unit_estimates.names), position)
    unit_estimates.testable(form)
    root = unit_estimates.roots(form)
    unit = root / row_norms(root) / row_norms(root)
    left = design.collect(partial(WeightedRows.of(fit).times, unit_estimates.root @ unit.T))[:, 0]
    left /= np.sqrt(design.weights())
    return pd.DataFrame(
        {"x": left, "y": fit.residual_values + unit_estimates.values(form) * left}, design.index
    )


def partial_residuals(fit: LinearFit, term: str, /) -> pd.DataFrame:
    """Columns `x`, a term's variable; `component`, its centred effect; `y`, that plus error."""
    import pandas as pd

    check_fit(fit, LinearFit, "partial_residuals")
    design, schema, unit_estimates = fit.design, fit.design.schema, fit.unit_estimates
    chosen = schema.terms[schema.term_positions([term], "term")[0]]
    if len(chosen.variables) != 1:
        raise DataError(f"partial residuals need a term of one variable, not {chosen.name}")
    # Every term of that variable alone belongs to its effect, as x and I(x**2) do.
    related = [at for at, other in enumerate(schema.terms) if other.variables == chosen.variables]
    columns = [schema.intercept + column for column in schema.columns_of(related)]
    coef = np.zeros((len(unit_estimates.coef), 1))
    coef[columns, 0] = unit_estimates.shifted_coef[columns]
    weights = design.weights()
    component = design.collect(partial(WeightedRows.of(fit).times, coef))[:, 0] / np.sqrt(weights)
    component -= np.average(component, weights=weights)
    x = design.variables(chosen.variables).iloc[:, 0].array
    table = {"x": x, "component": component, "y": component + fit.residual_values}
    return inert(pd.DataFrame(table, design.index))
