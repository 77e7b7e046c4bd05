"""Adjusted means, and the effects and contrasts that are made of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats, Integers
from hatmatrix.diagnostics.rows import naming_event
from hatmatrix.errors import DataError, listing, warn
from hatmatrix.experiments.error_terms import Errors
from hatmatrix.experiments.factors import Factors, Grid, level_text
from hatmatrix.formulas.terms import Part
from hatmatrix.inference.simultaneous import Adjustment
from hatmatrix.labels import names_among
from hatmatrix.models.fit import Fit, check_fit
from hatmatrix.printing import inert

if TYPE_CHECKING:
    import pandas as pd

Names: TypeAlias = str | Iterable[str]


def _offset_sum(block: Block) -> float:
    return float(np.sum(block.offset))  # type: ignore[arg-type]


def _finished(fit: Fit, table: pd.DataFrame) -> pd.DataFrame:
    """Safe to print, with logit's event named, and the reason for any NaN in its `attrs`."""
    estimated, reasons = table["estimate"].notna(), []
    if not estimated.all():
        separated = " or not finite" * fit.estimates.unbounded
        reasons.append(f"Rows without an estimate are not estimable{separated}.")
    if (estimated & table["lower"].isna()).any():
        if fit.covariance == "classical":
            unknown = "Rows without an interval have no error to be compared with."
        else:
            unknown = "Rows without an interval rest on one row or cluster, or on an exact fit."
        reasons.append(fit.estimates.untestable or unknown)
        if not fit.estimates.untestable and fit.covariance != "classical":
            warn(unknown)
    table = naming_event(fit, inert(table))
    if reasons:
        table.attrs["note"] = " ".join(reasons)
    return table


def _numbers(factors: Factors, at: Mapping[str, float] | None) -> dict[Part, Floats]:
    """The numeric parts, with their variables at their means or where `at` puts them."""
    for factor in factors.all:
        for other in (
            p for p in factors.parts if p is not factor and {*p.variables} & {*factor.variables}
        ):
            raise DataError(
                f"{factor.name} and {other.name} share a variable, so they cannot be averaged over "
                "separately; use predict, or keep only one of them in the model"
            )
    parts = [part for part in factors.parts if not part.categorical]
    names = list(dict.fromkeys(name for part in parts for name in part.variables))
    given = {} if at is None else dict(at)
    values = dict(zip(names_among(given, names), given.values(), strict=True))
    for name, value in values.items():
        if name not in names or not isinstance(value, Real) or not np.isfinite(float(value)):
            raise DataError(f"at= takes numbers for the covariates ({listing(names) or 'none'})")
    if rest := [name for name in names if name not in values]:
        table = factors.fit.design.variables(rest)
        for name, (_, column) in zip(rest, table.items(), strict=True):
            if column.dtype == "category" and set(column.cat.categories) - {False, True}:
                raise DataError(f"{name} is text within a numeric term, so it has no mean")
            values[name] = float(column.astype(float).mean())
    return {part: part.at(values) for part in parts}


@dataclass(frozen=True, eq=False)
class Marginal:
    """Means as linear forms in the coefficients: those of `own` factors, for each level of `by`."""

    factors: Factors
    own: list[Part]
    by: list[Part]
    grid: Grid
    forms: Floats
    errors: Errors

    @classmethod
    def of(
        cls,
        fit: Fit,
        factor: Names,
        by: Names | None,
        at: Mapping[str, float] | None,
        random: Names,
    ) -> Self:
        factors = Factors(check_fit(fit, Fit, "a table of means"))
        own = factors.named(factor, "the call")
        outer = factors.closure(factors.named(by, "by="))
        if not own or set(own) & set(outer):
            raise DataError(
                "name a factor that is neither in by= nor what one of those is nested in"
            )
        own = [part for part in factors.closure(own) if part not in outer]
        grid = factors.grid([*outer, *own])
        forms = factors.averaged(grid, _numbers(factors, at), factors.schema.terms)
        forms[:, : factors.schema.intercept] = 1
        return cls(factors, own, outer, grid, forms, Errors.of(factors, random))

    def groups(self) -> Iterator[Integers]:
        """The rows of the grid for each level of `by`."""
        cells = self.grid.cells(self.by)
        yield from np.split(np.arange(len(cells)), np.flatnonzero(np.diff(cells)) + 1)

    def stacked(self, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """One table from those of the groups."""
        import pandas as pd

        table = tables[0]
        if self.by:
            keys = self.grid.take(np.array([rows[0] for rows in self.groups()])).as_index(self.by)
            table = pd.concat(tables, keys=list(keys), names=list(keys.names))
        return _finished(self.factors.fit, table)

    def table(
        self, rows: Integers, level: float, adjust: Adjustment | None, seed: int
    ) -> pd.DataFrame:
        design, forms = self.factors.fit.design, self.forms[rows]
        offset = (
            design.reduce(_offset_sum, float.__add__) / design.n if design.schema.offsets else 0
        )
        grid = self.grid.take(rows)
        table = self.errors.table(grid.texts(self.own), forms, level, adjust, seed, offset)
        return table.drop(columns=["statistic", "p"]).set_axis(grid.as_index(self.own))


def means(
    fit: Fit,
    factor: Names,
    /,
    *,
    by: Names | None = None,
    at: Mapping[str, float] | None = None,
    random: Names = (),
    level: float = 0.95,
    adjust: Adjustment | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """The fitted mean of each level, with equal weight on the levels of the other factors.

    Parameters
    ----------
    fit : LinearFit or LogitFit
        For logit the means are log odds.
    factor : str or list of str
        Several, as in ``"a:b"``, give the mean of each combination.
    by : str or list of str, optional
        Factors whose levels each get a table of their own.
    at : dict, optional
        Values for covariates. The default is their means.
    random : str or list of str
        As in `anova`. The errors then include the random terms.
    level, adjust, seed
        As in `LinearFit.estimate`, within each level of `by`.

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
    marginal = Marginal.of(fit, factor, by, at, random)
    return marginal.stacked(
        [marginal.table(rows, level, adjust, seed) for rows in marginal.groups()]
    )


def effects(fit: Fit, term: str, /, *, random: Names = (), level: float = 0.95) -> pd.DataFrame:
    """The effects of a term of factors: its means less all lower effects, so that they sum to 0."""
    factors = Factors(check_fit(fit, Fit, "effects"))
    position = factors.schema.term_positions([term], "term")[0]
    if numeric := [p.name for p in factors.schema.terms[position].factors if not p.categorical]:
        raise DataError(f"effects are of factors, but {numeric[0]} was taken as a number")
    grid, forms = factors.effect_forms(position)
    parts = list(grid.codes)
    table = Errors.of(factors, random).table(grid.texts(parts), forms, level)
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
            raise DataError(
                f"{name} names {listing(unknown)}, but the levels are {listing(levels)}"
            )
        given = [by_level.get(level, 0) for level in levels]
    weights = np.asarray(given)
    if (
        weights.shape != (len(levels),)
        or weights.dtype.kind not in "iuf"
        or np.isnan(weights).any()
    ):
        raise DataError(f"{name} needs a number for each of the levels {listing(levels)}")
    return weights.astype(float)


def contrasts(
    fit: Fit,
    factor: Names,
    weights: Literal["polynomial"] | Mapping[str, Any],
    /,
    *,
    by: Names | None = None,
    at: Mapping[str, float] | None = None,
    random: Names = (),
    level: float = 0.95,
    adjust: Adjustment | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Planned contrasts among adjusted means. The options are those of `means`.

    `weights` is "polynomial", or for each contrast's name a weight for every level, as a list or
    as a dict by level.

    Examples
    --------
    >>> fit = hm.ols("weight ~ group", hm.datasets.load("plantgrowth"))
    >>> hm.contrasts(fit, "group", {"treated": [-1, 0.5, 0.5]})[["estimate", "se"]].round(4)
             estimate      se
    treated    0.0615  0.2414
    """
    if not (
        weights == "polynomial"
        if isinstance(weights, str)
        else isinstance(weights, Mapping) and weights
    ):
        raise DataError("give the contrasts as 'polynomial', or as a dict of weights by name")
    marginal, tables = Marginal.of(fit, factor, by, at, random), []
    for rows in marginal.groups():
        grid = marginal.grid.take(rows)
        if isinstance(weights, str):
            if len(marginal.own) > 1 or len(rows) < 2:
                raise DataError("polynomial contrasts are of one factor; put the others in by=")
            named = _polynomials(grid.labels(marginal.own)[0])
        else:
            named = {
                k: _weights(k, given, grid.texts(marginal.own)) for k, given in weights.items()
            }
        matrix = np.array(list(named.values()))
        forms, sizes = matrix @ marginal.forms[rows], np.abs(matrix) @ np.abs(marginal.forms[rows])
        if (unbalanced := np.abs(matrix.sum(axis=1)) > 1e-9 * np.abs(matrix).sum(axis=1)).any():
            raise DataError(f"the weights of {list(named)[unbalanced.argmax()]} must add up to 0")
        forms[np.abs(forms) < 1e-9 * sizes] = 0
        tables.append(marginal.errors.table(list(named), forms, level, adjust, seed))
    return marginal.stacked(tables)
