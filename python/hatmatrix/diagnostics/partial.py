"""The residuals of a fit beside one variable, with the others allowed for."""

from functools import partial

import numpy as np
import pandas as pd

from hatmatrix.algebra.rows import multiply
from hatmatrix.diagnostics.rows import WeightedRows, working_residuals
from hatmatrix.errors import DataError
from hatmatrix.formulas.naming import Names
from hatmatrix.inference.estimates import row_norms
from hatmatrix.labels import names_among
from hatmatrix.models.fit import Fit, analysis_of
from hatmatrix.models.linear import AbsorbedFit, LinearFit, fit_design
from hatmatrix.printing import inert


@analysis_of(LinearFit)
def added_variable(fit: LinearFit, name: str, /) -> pd.DataFrame:
    """The residuals of one regressor (`x`) and of the response (`y`) on the other regressors.

    `name` is a coefficient, or a numeric column of the data that is not in the model. The weighted
    slope of y on x is its coefficient.
    """
    design, unit_estimates = fit.design, fit.unit_estimates
    fit.check_unrestricted("an added-variable plot")
    position = Names(unit_estimates.names).find(names_among([name], unit_estimates.names)[0])
    if position is None:
        column = design.data.variables([str(name)]).iloc[:, 0]
        if not pd.api.types.is_numeric_dtype(column) or column.isna().any():
            raise DataError(f"{name} must be a coefficient, or a numeric column with no gaps")
        left = fit_design(design.with_responses(column.to_numpy(float)), quiet=True).residual_values
        return pd.DataFrame({"x": left, "y": fit.residual_values}, design.index)
    form = np.eye(1, len(unit_estimates.names), position)
    unit_estimates.testable(form)
    root = unit_estimates.roots(form)
    # What the others leave of a column is X inv(X'WX) e / (e' inv(X'WX) e), for its unit vector e.
    unit = root / row_norms(root) / row_norms(root)
    left = design.collect(partial(WeightedRows(fit).times, unit_estimates.root @ unit.T))[:, 0]
    left /= np.sqrt(design.weights())
    y = fit.residual_values + unit_estimates.values(form) * left
    return pd.DataFrame({"x": left, "y": y}, design.index)


@analysis_of(Fit)
def partial_residuals(fit: Fit, term: str, /) -> pd.DataFrame:
    """Columns `x`, a term's variable; `component`, its centred effect; `y`, that plus the residual.

    For a likelihood fit both are on the scale of the link, and the residual is the working
    residual.
    """
    if getattr(fit, "preprocessing", ()):
        raise DataError(
            "partial_residuals needs a fit without preprocess=, which mixes the columns, so that "
            "none has an effect of its own"
        )
    # The effect is that of the variable itself, and not of what absorbed factors leave of it.
    design, schema = fit.design.raw if isinstance(fit, AbsorbedFit) else fit.design, fit.schema
    chosen = schema.terms[schema.term_positions([term], "term")[0]]
    if len(chosen.variables) != 1:
        raise DataError(f"partial residuals need a term of one variable, not {chosen.name}")
    # Every term of that variable alone belongs to its effect, as x and I(x**2) do.
    related = [at for at, other in enumerate(schema.terms) if other.variables == chosen.variables]
    columns = [schema.intercept + column for column in schema.columns_of(related)]
    coef = np.zeros((len(schema.names), 1))
    coef[columns, 0] = fit.estimates.shifted_coef.ravel()[columns]
    shift, threads = fit.estimates.coordinates.shift, design.threads
    effect = partial(multiply, b=coef, shift=shift, intercept=schema.intercept, threads=threads)
    component = design.collect(effect)[:, 0]
    component -= np.average(component, weights=design.weights())
    x = design.data.variables(chosen.variables).iloc[:, 0].array
    table = {"x": x, "component": component, "y": component + working_residuals(fit)[0]}
    return inert(pd.DataFrame(table, design.index))
