"""How nearly the columns of a fit depend on one another, and what that costs.

With X'X = V diag(l) V', the form c'b has a variance of sigma^2 sum((c'v)^2 / l): small eigenvalues
l mark the directions v that the data hardly see. A term's VIF is det(C_tt) det(inv(C)_tt), where C
is the correlation matrix of the columns.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from hatmatrix.algebra.solve import solve
from hatmatrix.algebra.triangle import Triangle, r_factor
from hatmatrix.arrays import Floats
from hatmatrix.diagnostics.rows import WeightedRows
from hatmatrix.errors import DataError, check_flag, check_positive
from hatmatrix.formulas.schema import Schema
from hatmatrix.inference.estimates import row_norms
from hatmatrix.inference.hypothesis import Equations, Hypothesis
from hatmatrix.labels import index_of
from hatmatrix.models.description import model_title
from hatmatrix.models.fit import Fit, analysis_of
from hatmatrix.models.wald import WaldFit
from hatmatrix.report import Facts, Report, Reportable


class NextObservation(NamedTuple):
    """A row of the columns analysed, and the form's variance over sigma² before and after."""

    row: pd.Series[float]
    variance_before: float
    variance_after: float


@dataclass(frozen=True, eq=False, repr=False)
class Collinearity(Reportable):
    """What `collinearity` found. Directions are numbered from 1, by falling eigenvalue."""

    _inflation: pd.DataFrame
    _names: tuple[str, ...]
    _values: Floats
    _vectors: Floats
    _title: str

    def table(self) -> pd.DataFrame:
        """By term: `vif`, `df`, and `se_factor`, the (2 df)th root, which compares across df."""
        return self._inflation.copy()

    @property
    def vif(self) -> pd.Series[float]:
        """The variance inflation factor of each term, generalised (Fox and Monette 1992)."""
        return self._inflation["vif"].copy()

    def _by_direction(self, values: Floats, name: str) -> pd.Series[float]:
        return pd.Series(values, pd.RangeIndex(1, len(values) + 1, name="direction"), name=name)

    @property
    def eigenvalues(self) -> pd.Series[float]:
        """The eigenvalues of the cross-product matrix of the columns analysed."""
        return self._by_direction(self._values.copy(), "eigenvalue")

    @property
    def directions(self) -> pd.DataFrame:
        """The eigenvectors, one in each row."""
        return self._by_column(self._vectors)

    def _by_column(self, values: Floats) -> pd.DataFrame:
        return pd.DataFrame(values.T, self.eigenvalues.index, index_of(self._names), copy=True)

    @property
    def determinant(self) -> float:
        """By default that of the correlation matrix: 1 if it is diagonal, and 0 if singular."""
        return math.prod(self._values.tolist())

    @property
    def condition_indices(self) -> pd.Series[float]:
        """The square root of the largest eigenvalue divided by each eigenvalue."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._by_direction(np.sqrt(self._values[0] / self._values), "condition_index")

    def _variances(self, weights: Floats) -> Floats:
        """By direction, in the last axis, for forms with these weights on the directions."""
        seen = np.abs(weights) > 1e-8 * np.abs(weights).max(axis=-1, keepdims=True)
        unseen = np.where(seen, np.inf, 0)
        return np.divide(weights**2, self._values, out=unseen, where=self._values > 0)

    @property
    def proportions(self) -> pd.DataFrame:
        """The share of each coefficient's variance (a column) due to each direction (a row)."""
        shares = self._variances(self._vectors)
        infinite = np.isinf(shares)
        # A coefficient that is not estimable owes all to the directions that the data do not see.
        unseen = np.where(infinite, self._vectors**2, 0)
        shares = np.where(infinite.any(axis=1, keepdims=True), unseen, shares)
        return self._by_column(shares / shares.sum(axis=1, keepdims=True))

    def _weights(self, form: Equations) -> Floats:
        matrix = Hypothesis.read(form, self._names).matrix
        if len(matrix) != 1 or not matrix.any():
            raise DataError("give one linear combination that is not zero, such as 'x1 - x2'")
        return np.asarray(matrix[0] @ self._vectors)

    def variance_by_direction(self, form: Equations) -> pd.Series[float]:
        """Each direction's part of the variance of a linear combination, divided by sigma².

        The combination is of the coefficients of the columns analysed. A part is infinite if the
        data do not vary in that direction, and the combination is then not estimable.
        """
        return self._by_direction(self._variances(self._weights(form)), "variance")

    def next_observation(
        self, form: Equations | None = None, *, length: float = 1.0
    ) -> NextObservation:
        """The row of a given length that most lowers a combination's variance (Silvey 1969).

        The default combination is the direction with the smallest eigenvalue. The negative of the
        row is equally good.
        """
        check_positive("length", length)
        count = len(self._values)
        weights = np.eye(count)[-1] if form is None else self._weights(form)
        row = weights / (length**2 + self._values)
        row *= length / np.linalg.norm(row)
        # Since (A + xx') x is a multiple of the form, its variance after has this closed form.
        after = float(np.sum(weights**2 / (length**2 + self._values)))
        before = float(self._variances(weights).sum())
        return NextObservation(pd.Series(self._vectors @ row, index_of(self._names)), before, after)

    def _report(self) -> Report:
        indices = self.condition_indices
        weakest = (100 * self.proportions.iloc[-3:].T).round()
        weakest.columns = [f"index {index:.4g}" for index in indices.iloc[-3:]]
        facts = Facts({"condition number": indices.iloc[-1], "determinant": self.determinant})
        key = "The percentage of each coefficient's variance that is due to the weakest directions:"
        return Report(self._title, [self._inflation, facts, key, weakest])


def _log_volume(columns: Floats) -> float:
    return float(np.log(np.diag(r_factor(columns))).sum())


def _inflation(triangle: Triangle, schema: Schema) -> tuple[pd.DataFrame, int]:
    """The table of VIFs, and the rank."""
    solution, first = solve(triangle, None), int(triangle.intercept)
    tied, root = np.asarray(solution.null[first:].any(axis=1)), solution.root[first:]
    centred = triangle.centred[:, :-1]
    single = np.log(np.maximum(row_norms(centred.T) * row_norms(root), 1))
    logs = np.full(len(schema.terms), np.inf)
    for place, columns in enumerate(term.columns for term in schema.terms):
        if len(columns) == 1 and not tied[columns[0]]:
            logs[place] = single[columns[0]]
        elif not tied[columns].any():
            logs[place] = _log_volume(centred[:, columns]) + _log_volume(root[columns].T)
    df = np.array([len(term.columns) for term in schema.terms])
    with np.errstate(over="ignore"):
        table = {"vif": np.exp(2 * logs), "df": df, "se_factor": np.exp(logs / np.maximum(df, 1))}
    return pd.DataFrame(table, index_of(term.name for term in schema.terms)), solution.rank


@analysis_of(Fit)
def collinearity(fit: Fit, /, *, centre: bool = True, scale: bool = True) -> Collinearity:
    """Variance inflation by term, condition indices and variance proportions.

    Parameters
    ----------
    fit : Fit
        Its weights are used. Any restrictions or shrinkage are ignored.
    centre : bool
        Whether directions are those of the centred columns. False gives Belsley's analysis, with
        the intercept as a column. Without an intercept nothing is centred, even for the VIF.
    scale : bool
        Whether the columns are brought to unit length for the directions.

    Examples
    --------
    >>> hm.collinearity(hm.ols("y ~ .", hm.datasets.load("cement"))).vif.round(1).to_dict()
    {'x1': 38.5, 'x2': 254.4, 'x3': 46.9, 'x4': 282.5}
    """
    check_flag("centre", centre)
    check_flag("scale", scale)
    design, schema = fit.design, fit.schema
    if not schema.width:
        raise DataError("collinearity needs a model with at least one regressor")
    if not isinstance(fit, WaldFit) and schema.width >= fit.n:
        raise DataError("collinearity needs more rows than columns, or every VIF is infinite")
    if isinstance(fit, WaldFit) and not fit.family.is_least_squares:
        design = design.map(WeightedRows(fit).weighted_block)
    triangle = design.triangle()
    inflation, rank = _inflation(triangle, schema)
    names, columns = schema.names, triangle.r[:, :-1].copy()
    if centre and schema.intercept:
        names, columns, rank = names[1:], columns[1:, 1:], rank - 1
        columns[:, row_norms(columns.T) <= triangle.rounding[1:-1]] = 0
    else:
        columns[0] += columns[0, 0] * triangle.shift[:-1]
    if scale:
        columns /= np.maximum(row_norms(columns.T), 1e-300)
    _, singular, right = np.linalg.svd(columns)
    values = np.zeros(len(names))
    values[:rank] = singular[:rank] ** 2
    right *= np.sign(right[np.arange(len(right)), np.abs(right).argmax(axis=1)])[:, np.newaxis]
    return Collinearity(inflation, names, values, right.T, model_title("Collinearity", schema))
