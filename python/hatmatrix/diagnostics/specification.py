"""Whether a model has the right regressors, and what the wrong ones would cost."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hatmatrix.arrays import Integers
from hatmatrix.errors import DataError, check_number, check_positive, listing
from hatmatrix.formulas.naming import Names
from hatmatrix.inference.estimates import Estimates
from hatmatrix.inference.hypothesis import Equations, Hypothesis
from hatmatrix.inference.restriction import restrict
from hatmatrix.inference.results import HypothesisTest, f_test
from hatmatrix.labels import index_of, names_among
from hatmatrix.models.fit import analysis_of
from hatmatrix.models.linear import LinearFit
from hatmatrix.report import Facts, Report, Reportable


@analysis_of(LinearFit)
def lack_of_fit(fit: LinearFit, /) -> HypothesisTest:
    """Test the model against the pure error of rows that share the values of all its variables.

    Examples
    --------
    >>> test = hm.lack_of_fit(hm.ols("len ~ dose", hm.datasets.load("toothgrowth")))
    >>> round(test.statistic, 3), test.df
    (11.232, (1, 57))
    """
    fit.check_classical("lack_of_fit")
    design, title = fit.design, "Test of lack of fit"
    names = list(dict.fromkeys(name for term in design.schema.terms for name in term.variables))
    groups: Integers = np.zeros(fit.n, np.intp)
    if names:
        alike = design.data.variables(names).groupby(names, observed=True, sort=False)
        groups = np.asarray(alike.ngroup(), np.intp)
    count = int(groups.max()) + 1
    q, df = count - fit.rank, fit.n - count
    if not df:
        raise DataError("lack_of_fit needs replicates, but no two rows share their regressors")
    if fit.unit_estimates.untestable or not q:
        note = fit.unit_estimates.untestable or "The model fits the mean of every group."
        return f_test(title, math.nan, q, df, note)
    weights, errors = design.weights(), fit.residual_values / fit.residual_norm
    totals = np.bincount(groups, weights)
    means = np.bincount(groups, weights * errors) / totals
    lack, pure = float(totals @ means**2), float(weights @ (errors - means[groups]) ** 2)
    if pure < 1e-24:
        note = "The replicates are identical: there is no pure error."
        return f_test(title, math.nan, q, df, note)
    return f_test(title, lack / q / (pure / df), q, df)


def _assumed(
    fit: LinearFit, coef: Mapping[str, float] | None, sigma: float | None
) -> tuple[Estimates, float]:
    """The truth to reckon with: the fit's estimates and sigma, but for the values given."""
    unit, names = fit.unit_estimates, fit.unit_estimates.names
    given, known, values = {} if coef is None else dict(coef), Names(names), unit.coef.copy()
    for name, value in zip(names_among(given, names), given.values(), strict=True):
        if (position := known.find(name)) is None:
            raise DataError(f"coef= names {name}, not among {listing(names)}")
        values[position] = check_number(f"coef[{name!r}]", value)
    shifted = unit.shifted_coef + (values - unit.coef)
    shifted[:1] += unit.coordinates.shift @ (values - unit.coef)
    if sigma is None and (unit.untestable or fit.sigma == 0):
        raise DataError("sigma= is needed, since the fit has no residual error")
    size = fit.sigma if sigma is None else check_positive("sigma", sigma)
    return replace(unit, coef=values, shifted_coef=shifted), size


@analysis_of(LinearFit)
def noncentrality(
    fit: LinearFit,
    equations: Equations,
    values: ArrayLike | None = None,
    /,
    *,
    coef: Mapping[str, float] | None = None,
    sigma: float | None = None,
) -> float:
    """The noncentrality of the F test of some equations on this design, for `power`.

    `coef` and `sigma` are the assumed true values. Any that are not given come from the fit.
    """
    truth, size = _assumed(fit, coef, sigma)
    return (restrict(truth, truth.testable(equations, values)[0]).distance / size) ** 2


@dataclass(frozen=True, eq=False, repr=False)
class Misspecification(Reportable):
    """The price of leaving terms out, and of keeping them.

    Attributes
    ----------
    variance_bias : float
        By how much the short model overestimates sigma², on average.
    df : int
        The degrees of freedom that the terms take.
    """

    variance_bias: float
    df: int
    _table: pd.DataFrame
    _title: str

    def table(self) -> pd.DataFrame:
        """For each other coefficient: its `bias`, `se_short` and `rmse_short` without the terms,
        its `se` with them, and the `variance_ratio`, which is what they cost if irrelevant."""
        return self._table.copy()

    def _report(self) -> Report:
        facts = Facts({"bias of the error variance": self.variance_bias, "df": self.df})
        return Report(self._title, [self._table, facts])


@analysis_of(LinearFit)
def misspecification(
    fit: LinearFit,
    /,
    *,
    omit: str | Iterable[str],
    coef: Mapping[str, float] | None = None,
    sigma: float | None = None,
) -> Misspecification:
    """The bias from omitting some terms of a fit, beside the variance from including them.

    `coef` and `sigma` are the assumed true values. Any that are not given come from the fit.

    Examples
    --------
    >>> fit = hm.ols("y ~ .", hm.datasets.load("cement"))
    >>> hm.misspecification(fit, omit=["x3", "x4"]).table()["bias"].round(3).tolist()
    [-9.828, -0.083, 0.152]
    """
    fit.check_classical("misspecification")
    schema, (truth, size) = fit.schema, _assumed(fit, coef, sigma)
    positions = schema.term_positions(omit, "omit")
    columns = [schema.intercept + column for column in schema.columns_of(positions)]
    if not columns:
        raise DataError("omit= must name at least one term")
    short, distance = restrict(truth, Hypothesis.zeros(columns, truth.names))
    bias = short.shown_coef() - truth.shown_coef()
    se, se_short = truth.se() * size, short.se() * size
    with np.errstate(divide="ignore", invalid="ignore"):
        measures = {"bias": bias, "se_short": se_short, "rmse_short": np.hypot(bias, se_short)}
        measures |= {"se": se, "variance_ratio": (se / se_short) ** 2}
    table = pd.DataFrame(measures, index_of(truth.names))
    table = table.iloc[np.delete(np.arange(len(table)), columns)]
    df = fit.rank - short.root.shape[1]
    title = f"The cost of omitting {listing(schema.terms[position].name for position in positions)}"
    return Misspecification(distance**2 / max(fit.df_resid + df, 1), df, table, title)
