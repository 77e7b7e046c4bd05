"""Adjusted means, and the effects and contrasts that are made of them."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from hatmatrix.arrays import Floats
from hatmatrix.design.at_grid import At, AtGrid, offset_of, offset_variables
from hatmatrix.errors import DataError, listing, warn
from hatmatrix.experiments.error_terms import ErrorTerms
from hatmatrix.experiments.factors import Combinations, FactorNames, Factors, level_text
from hatmatrix.formulas.nodes import Call
from hatmatrix.inference.simultaneous import Adjustment
from hatmatrix.models.families import Family
from hatmatrix.models.fit import analysis_of
from hatmatrix.models.logarithms import Logarithm
from hatmatrix.models.scales import Scale, family_on
from hatmatrix.models.wald import WaldFit
from hatmatrix.printing import inert, printable


def _finished(fit: WaldFit, table: pd.DataFrame, quantity: str = "") -> pd.DataFrame:
    """Safe to print, with the reason for any NaN in its `attrs`.

    The name of its columns, which pandas prints above it, has the `quantity` that is estimated and
    any event. By default the quantity is named only if the formula transforms it.
    """
    estimated, reasons = table["estimate"].notna(), []
    if not estimated.all():
        separated = " or not finite" if fit.estimates.unbounded else ""
        reasons.append(f"Rows without an estimate are not estimable{separated}.")
    if (estimated & table["lower"].isna()).any():
        if fit.covariance == "classical":
            unknown = "Rows without an interval have no estimate of their error variance."
        else:
            unknown = "Rows without an interval rest on one row or cluster, or on an exact fit."
        reasons.append(fit.estimates.untestable or unknown)
        if not fit.estimates.untestable and fit.covariance != "classical":
            warn(unknown)
    table = fit.labelled(inert(table))
    is_transformed = isinstance(fit.schema.response_parts[0].node, Call)
    if not quantity and is_transformed and fit.family.is_least_squares:
        quantity = f"on the scale of {fit.schema.responses[0]}"
    if quantity:
        table.columns.name = ", ".join(
            map(str, filter(None, [printable(quantity), table.columns.name]))
        )
    if reasons:
        table.attrs["note"] = " ".join(reasons)
    return table


def _check_separate(factors: Factors) -> None:
    for factor in factors.all:
        for other in factors.parts:
            if other is not factor and set(other.variables) & set(factor.variables):
                raise DataError(
                    f"{factor.name} and {other.name} share a variable, so they cannot be averaged "
                    "over separately; use predict, or keep only one of them in the model"
                )


def _variable_means(fit: WaldFit, names: Sequence[str]) -> dict[str, float]:
    if not names:
        return {}
    found = {}
    for name, (_, column) in zip(names, fit.design.data.variables(names).items(), strict=True):
        if column.dtype == "category" and set(column.cat.categories) - {False, True}:
            raise DataError(f"{name} is text within a numeric term, so it has no mean")
        found[name] = float(column.astype(float).mean())
    return found


class Group(NamedTuple):
    """Means that are compared with one another. Their linear predictor is forms @ coef + offset."""

    grid: Combinations
    forms: Floats
    offset: float


class Marginal:
    """Means as linear forms in the coefficients: those of `own` factors, for each level of `by`."""

    def __init__(
        self,
        fit: WaldFit,
        factor: FactorNames,
        by: FactorNames | None,
        at: At | None,
        random: FactorNames,
        scale: Scale = "link",
    ) -> None:
        factors = Factors(fit)
        named, named_by = factors.named(factor, "the call"), factors.named(by, "by=")
        self.errors = ErrorTerms(factors, random, [*named, *named_by])
        self.fit, factors = fit, self.errors.factors
        self.factors, self.logged = factors, Logarithm.of_response(fit)
        # What takes the linear predictor to the scale that is asked for.
        self.mapping: Family | Logarithm = family_on(scale, fit.family)
        self.quantity = ""
        if self.logged and scale == "response":
            self.mapping, self.quantity = self.logged, self.logged.mean_label
        self.by = factors.closure(named_by)
        if not named or set(named) & set(self.by):
            raise DataError("name a factor that is neither in by= nor what one there is nested in")
        self.own = [part for part in factors.closure(named) if part not in self.by]
        self.grid = factors.grid([*self.by, *self.own])
        _check_separate(factors)
        names = list(dict.fromkeys(name for part in factors.numeric for name in part.variables))
        in_offsets = offset_variables(fit.schema)
        self.at = AtGrid(at, dict.fromkeys([*names, *in_offsets]))
        self._offset_data = (
            fit.design.data.variables(in_offsets, any_order=True) if in_offsets else None
        )
        self._means = _variable_means(fit, [name for name in names if name not in self.at.values])
        cells = self.grid.cells(self.by)
        self._by_rows = np.split(np.arange(len(cells)), np.flatnonzero(np.diff(cells)) + 1)

    def groups(self) -> Iterator[Group]:
        """One for each point of `at` and each level of `by`."""
        schema = self.factors.schema
        for point in self.at:
            values = self._means | point
            numbers = {part: part.at(values) for part in self.factors.numeric}
            forms = self.factors.averaged(self.grid, numbers, schema.terms)
            forms[:, : schema.intercept] = 1
            offset = self._mean_offset(values)
            for rows in self._by_rows:
                yield Group(self.grid.take(rows), forms[rows], offset)

    def _mean_offset(self, values: Mapping[str, float]) -> float:
        """Over the rows used, once any of its variables that are among `values` are set."""
        if self._offset_data is None:
            return 0.0
        held = {name: value for name, value in values.items() if name in self._offset_data}
        return float(offset_of(self.fit.schema, self._offset_data.assign(**held)).mean())

    def stacked(self, tables: Sequence[pd.DataFrame], quantity: str = "") -> pd.DataFrame:
        """One table from those of the groups."""
        if self.by:
            keys = self.grid.take(np.array([rows[0] for rows in self._by_rows])).as_index(self.by)
            tables = [
                pd.concat(
                    tables[first : first + len(keys)], keys=list(keys), names=list(keys.names)
                )
                for first in range(0, len(tables), len(keys))
            ]
        return _finished(self.fit, self.at.stacked(tables), quantity)

    def table(
        self, group: Group, level: float, adjust: Adjustment | None, seed: int
    ) -> pd.DataFrame:
        """The means of a group. Their intervals are made on the link scale, and then mapped."""
        grid, forms, offset = group
        table = self.errors.table(grid.texts(self.own), forms, level, adjust, seed, offset)
        table["se"] *= self.mapping.slope(table["estimate"].to_numpy())
        for column in ("estimate", "lower", "upper"):
            table[column] = self.mapping.mean(table[column].to_numpy())
        return table.drop(columns=["statistic", "p"]).set_axis(grid.as_index(self.own))


@analysis_of(WaldFit)
def means(
    fit: WaldFit,
    factor: FactorNames,
    /,
    *,
    by: FactorNames | None = None,
    at: At | None = None,
    scale: Scale = "link",
    random: FactorNames = (),
    level: float = 0.95,
    adjust: Adjustment | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """The fitted mean of each level, with equal weight on the levels of the other factors.

    Parameters
    ----------
    fit : LinearFit, MixedFit or a likelihood fit
    factor : str or list of str
        Several, as in ``"a:b"``, give the mean of each combination.
    by : str or list of str, optional
        Factors whose levels each get a table of their own.
    at : dict, optional
        A number or a list for each covariate, or variable of an offset. Lists make a grid, which
        comes first in the index. By default covariates and the offset are at their means.
    scale : {"link", "response"}
        The linear predictor, such as log odds; or the response's mean there, such as a probability.
        For a response such as ``log(y)``, the mean of that; or the geometric mean of y.
    random : str or list of str
        As in `anova`. The standard errors then include the random terms.
    level, adjust, seed
        As in `LinearFit.estimate`, within each level of `by` and each point of `at`.

    Returns
    -------
    pandas.DataFrame
        `estimate`, `se`, `df`, `lower` and `upper`; NaN where a mean is not estimable.

    Examples
    --------
    >>> hm.means(hm.ols("weight ~ group", hm.datasets.load("plantgrowth")), "group").round(2)
           estimate   se    df  lower  upper
    group
    ctrl       5.03  0.2  27.0   4.63   5.44
    trt1       4.66  0.2  27.0   4.26   5.07
    trt2       5.53  0.2  27.0   5.12   5.93
    """
    marginal = Marginal(fit, factor, by, at, random, scale)
    tables = [marginal.table(group, level, adjust, seed) for group in marginal.groups()]
    return marginal.stacked(tables, marginal.quantity)


@analysis_of(WaldFit)
def effects(
    fit: WaldFit, term: str, /, *, random: FactorNames = (), level: float = 0.95
) -> pd.DataFrame:
    """The effects of a term of factors: its means minus all lower effects, so they sum to 0."""
    factors = Factors(fit)
    own = factors.schema.terms[factors.schema.term_positions([term], "term")[0]]
    if numeric := [part.name for part in own.factors if not part.categorical]:
        raise DataError(f"effects are of factors, but {numeric[0]} was taken as a number")
    errors = ErrorTerms(factors, random, own.factors)
    position = [other.name for other in errors.factors.schema.terms].index(own.name)
    grid, forms = errors.factors.effect_forms(position)
    parts = list(grid.codes)
    table = errors.table(grid.texts(parts), forms, level)
    return _finished(fit, table.set_axis(grid.as_index(parts)))


def _polynomials(levels: Sequence[Any]) -> dict[str, Floats]:
    """Orthonormal, on the levels' values if they are numbers, and else at equal steps."""
    numeric = all(isinstance(level, Real) for level in levels)
    x = np.array(levels, float) if numeric else np.arange(len(levels), dtype=float)
    x, columns = x - x.mean(), np.full((1, len(x)), len(x) ** -0.5)
    for _ in range(len(x) - 1):
        column = x * columns[-1]
        for _ in range(2):
            column -= column @ columns.T @ columns
        columns = np.vstack([columns, column / np.linalg.norm(column)])
    names = ["linear", "quadratic", "cubic", *(f"degree {k}" for k in range(4, len(x)))]
    return dict(zip(names, columns[1:], strict=False))


def _weights(name: str, given: Any, levels: Sequence[str]) -> Floats:
    if hasattr(given, "items"):
        by_level = {level_text(level, levels): weight for level, weight in given.items()}
        if unknown := by_level.keys() - set(levels):
            raise DataError(f"{name} names {listing(unknown)}, not among {listing(levels)}")
        given = [by_level.get(level, 0) for level in levels]
    weights = np.asarray(given)
    numeric = weights.dtype.kind in "iuf" and not np.isnan(weights).any()
    if not numeric or weights.shape != (len(levels),):
        raise DataError(f"{name} needs a number for each of the levels {listing(levels)}")
    return weights.astype(float)


@analysis_of(WaldFit)
def contrasts(
    fit: WaldFit,
    factor: FactorNames,
    weights: Literal["polynomial"] | Mapping[str, Any],
    /,
    *,
    by: FactorNames | None = None,
    at: At | None = None,
    random: FactorNames = (),
    level: float = 0.95,
    adjust: Adjustment | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Planned contrasts among adjusted means, on the link scale. The options are those of `means`.

    `weights` is "polynomial", or for each contrast's name a weight for every level, as a list or
    as a dict by level.

    Examples
    --------
    >>> fit = hm.ols("weight ~ group", hm.datasets.load("plantgrowth"))
    >>> hm.contrasts(fit, "group", {"treated": [-1, 0.5, 0.5]})[["estimate", "se"]].round(4)
             estimate      se
    treated    0.0615  0.2414
    """
    polynomial = isinstance(weights, str) and weights == "polynomial"
    if not polynomial and not (isinstance(weights, Mapping) and weights):
        raise DataError("give the contrasts as 'polynomial', or as a dict of weights by name")
    marginal, tables = Marginal(fit, factor, by, at, random), []
    for grid, mean_forms, _ in marginal.groups():
        if isinstance(weights, str):
            if len(marginal.own) > 1 or len(mean_forms) < 2:
                raise DataError("polynomial contrasts are of one factor; put the others in by=")
            named = _polynomials(grid.labels(marginal.own)[0])
        else:
            levels = grid.texts(marginal.own)
            named = {name: _weights(name, given, levels) for name, given in weights.items()}
        matrix = np.array(list(named.values()))
        forms, sizes = matrix @ mean_forms, np.abs(matrix) @ np.abs(mean_forms)
        if (unbalanced := np.abs(matrix.sum(axis=1)) > 1e-9 * np.abs(matrix).sum(axis=1)).any():
            raise DataError(f"the weights of {list(named)[unbalanced.argmax()]} must add up to 0")
        forms[np.abs(forms) < 1e-9 * sizes] = 0
        tables.append(marginal.errors.table(list(named), forms, level, adjust, seed))
    return marginal.stacked(tables)
