"""What leaving out rows would do to a fit, in closed form: nothing is refitted.

A row with leverage h and residual e is predicted from the others with an error of e / (1 - h).
Without it the coefficients lose inv(X'WX) x times that, and the RSS loses e^2 / (1 - h).
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Booleans, Floats, added
from hatmatrix.design import PerRow
from hatmatrix.diagnostics.rows import (
    WeightedRows,
    deleted_squares,
    deletion_columns,
    grouped_press,
)
from hatmatrix.errors import NotEstimableError, check_flag, listing, warn
from hatmatrix.inference.distributions import t_p_value
from hatmatrix.inference.estimates import row_norms
from hatmatrix.inference.leverage import FULL_LEVERAGE
from hatmatrix.inference.results import HypothesisTest, f_test
from hatmatrix.labels import index_of
from hatmatrix.models.fit import analysis_of
from hatmatrix.models.likelihood import LikelihoodFit
from hatmatrix.models.linear import LinearFit
from hatmatrix.models.replicates import warn_of_replicates
from hatmatrix.models.wald import WaldFit
from hatmatrix.report import Facts, Report, Reportable

_CHOSEN = "chosen"
# Where less than this share of the RSS is left without a row, subtraction has lost its digits.
_SLIVER = 1e-6


def _sigma(fit: WaldFit) -> float:
    """The root of the dispersion; NaN where the fit leaves no error to measure."""
    if not isinstance(fit, LinearFit):
        return math.sqrt(fit.dispersion) if isinstance(fit, LikelihoodFit) else 1.0
    return math.nan if fit.unit_estimates.untestable else fit.sigma


def _dispersion_df(fit: WaldFit) -> float:
    return fit.dispersion_df if isinstance(fit, LikelihoodFit) else fit.df_resid


def _variance_ratios(fit: WaldFit, studentized: Floats) -> Floats:
    """The dispersion without each row, over that with all, from the studentized Pearson errors."""
    if not fit.estimates_dispersion:
        return np.ones(fit.n)
    if (df := _dispersion_df(fit)) < 2:
        return np.full(fit.n, np.nan)
    left = np.maximum(1 - studentized**2 / df, 0)
    if isinstance(fit, LinearFit):
        for row in np.flatnonzero(left < _SLIVER):
            left[row] = (_without(fit, np.arange(fit.n) == row)[1] / fit.residual_norm) ** 2
    return left * (df / (df - 1))


@analysis_of(WaldFit)
def influence(fit: WaldFit, /) -> pd.DataFrame:
    """Each row's leverage, residuals and influence. The last two are NaN at leverage 1.

    Returns
    -------
    pandas.DataFrame
        `leverage`; the residual `studentized` by the fit's sigma, and `external`, by the sigma
        without the row; the `deleted` residual, which is the error of predicting the row from the
        others; `cook`, `dffits` and `covratio`. For a likelihood fit: `leverage`, the
        `studentized` and `external` deviance residuals, the studentized `pearson` one, and `cook`.

    Examples
    --------
    >>> table = hm.influence(hm.ols("y ~ .", hm.datasets.load("cement")))
    >>> table.loc[7, ["external", "cook"]].round(3).tolist()
    [-1.967, 0.394]
    """
    leverage, slack, errors = deletion_columns(fit)
    columns = {"leverage": leverage}
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        studentized, odds = errors / (_sigma(fit) * np.sqrt(slack)), leverage / slack
        cook = studentized**2 * odds / fit.rank
        ratios = _variance_ratios(fit, studentized)
        if isinstance(fit, LinearFit):
            external = studentized / np.sqrt(ratios)
            residuals = errors / np.sqrt(fit.design.weights()) if fit.weighted else errors
            columns |= {"studentized": studentized, "external": external}
            columns |= {"deleted": residuals / slack, "cook": cook}
            columns["dffits"] = external * np.sqrt(odds)
            columns["covratio"] = np.exp(fit.rank * np.log(ratios)) / slack if fit.rank else slack
        else:
            deviance = np.asarray(fit.residuals) / _sigma(fit)
            external = np.copysign(np.sqrt(deviance**2 + leverage * studentized**2), deviance)
            external /= np.sqrt(ratios)
            columns |= {"studentized": deviance / np.sqrt(slack), "external": external}
            columns |= {"pearson": studentized, "cook": cook}
    return fit.labelled(pd.DataFrame(columns, fit.design.index, copy=False))


@analysis_of(LinearFit)
def press(fit: LinearFit, /, *, groups: PerRow | None = None) -> float:
    """The weighted sum of squared errors of predicting each row from the others.

    With `groups`, a column or a label for each row, a whole group is left out at a time.
    If a row has leverage 1 it is NaN, and a warning names the row.
    """
    if groups is not None:
        total = grouped_press(fit, fit.design.data.group_codes("groups", groups))
        if math.isnan(total):
            warn(
                "PRESS is undefined, since one of the groups alone fixes a coefficient, and so "
                "cannot be predicted from the others"
            )
        return total
    warn_of_replicates(fit.design)
    squares = deleted_squares(fit)
    if (alone := np.isnan(squares)).any():
        warn(
            "PRESS is undefined, since a row of leverage 1 cannot be predicted from the others: "
            f"{listing(fit.design.index[alone])}. Such a row alone fixes a coefficient, as the "
            "only row of a level does"
        )
    return float(squares.sum())


@analysis_of(WaldFit)
def dfbetas(fit: WaldFit, /, *, scale: bool = True) -> pd.DataFrame:
    """For each row, the coefficients minus their values without that row.

    With `scale`, each change is divided by its standard error, using the sigma without the row. For
    logit, probit and counts it is the one-step approximation.
    """
    check_flag("scale", scale)
    unit_estimates = fit.unit_estimates
    roots = unit_estimates.coordinates.unshifted(unit_estimates.root)
    with np.errstate(divide="ignore", invalid="ignore"):
        _, slack, errors = deletion_columns(fit)
        deleted = errors / slack
        if scale:
            roots /= row_norms(roots)[:, np.newaxis]
            deleted /= _sigma(fit)
            deleted /= np.sqrt(_variance_ratios(fit, deleted * np.sqrt(slack)))
    changes = fit.design.collect(partial(WeightedRows(fit).times, unit_estimates.root @ roots.T))
    changes *= deleted[:, np.newaxis]
    changes[:, np.isnan(unit_estimates.shown_coef())] = np.nan
    table = pd.DataFrame(changes, fit.design.index, index_of(unit_estimates.names), copy=False)
    return fit.labelled(table)


@analysis_of(WaldFit)
def influence_curve(fit: WaldFit, /) -> pd.DataFrame:
    """The sample influence curve: n - 1 times the unscaled `dfbetas`."""
    return dfbetas(fit, scale=False) * (fit.n - 1)


@dataclass(frozen=True, repr=False)
class OutlierTest(HypothesisTest):
    """A `HypothesisTest` that also has the label of the most extreme `row`."""

    row: Hashable = None


@analysis_of(WaldFit)
def outlier_test(fit: WaldFit, /) -> OutlierTest:
    """Bonferroni's test of the largest externally studentized residual.

    Examples
    --------
    >>> test = hm.outlier_test(hm.ols("`stack.loss` ~ .", hm.datasets.load("stackloss")))
    >>> test.row, round(test.p, 3)
    (20, 0.089)
    """
    external = influence(fit)["external"]
    df = _dispersion_df(fit) - 1
    if not (count := int(external.count())):
        note = fit.unit_estimates.untestable or "Too few degrees of freedom are left to test a row."
        return OutlierTest("Test for an outlier", "t", math.nan, df, math.nan, note)
    place = int(np.nanargmax(np.abs(external.to_numpy())))
    statistic, row = float(external.iloc[place]), external.index[place : place + 1].tolist()[0]
    p = min(count * float(t_p_value(statistic, df)), 1.0)
    note = f"The p-value allows for its being the most extreme of {count:,} rows."
    return OutlierTest(f"Test that row {row} is not an outlier", "t", statistic, df, p, note, row)


def _of_chosen(rows: WeightedRows, block: Block) -> Floats:
    chosen = block.take(block.extras[_CHOSEN])
    columns = np.column_stack([rows.q(chosen), rows.errors(chosen)])
    return columns.T @ columns


def _without(fit: LinearFit, chosen: Booleans) -> tuple[Floats, float]:
    """What the coefficients lose without these rows, in units of B, and the residual norm left."""
    rows = WeightedRows(fit)
    products = fit.design.with_extra(_CHOSEN, chosen).reduce(partial(_of_chosen, rows), added)
    shares, directions = np.linalg.eigh(products[:-1, :-1])
    if shares.max(initial=0) > FULL_LEVERAGE:
        raise NotEstimableError("without these rows some coefficient is not determined at all")
    step = directions @ (products[:-1, -1] @ directions / (1 - shares))
    change = fit.unit_estimates.root @ step
    moved = fit.design.collect(partial(rows.times, change[:, np.newaxis]))[:, 0]
    left = (fit.design.collect(rows.errors) + moved)[~chosen]
    return step, float(row_norms(left[np.newaxis])[0])


@dataclass(frozen=True, eq=False, repr=False)
class Deletion(Reportable):
    """The fit without a group of rows.

    Attributes
    ----------
    coef, change : pandas.Series
        The coefficients without the rows, and the fit's own less those.
    sigma, cook : float
        The residual standard deviation without the rows, and Cook's distance for the group.
    test : HypothesisTest
        That the rows follow the model of the others. It holds only for a group chosen in advance.
    """

    coef: pd.Series[float]
    change: pd.Series[float]
    sigma: float
    cook: float
    test: HypothesisTest

    def _report(self) -> Report:
        facts = {"sigma": self.sigma, "Cook's distance": self.cook}
        facts |= {f"F{self.test.df}": self.test.statistic, "p": self.test.p}
        table = self.coef.to_frame().assign(change=self.change)
        return Report("The fit without the rows", [table, Facts(facts), self.test.note])


@analysis_of(LinearFit)
def without_rows(fit: LinearFit, rows: Iterable[Hashable], /) -> Deletion:
    """The joint influence of the rows with these labels, which may mask one another singly."""
    chosen = fit.design.data.rows_labelled(rows)
    step, norm = _without(fit, chosen)
    count, sigma = int(chosen.sum()), _sigma(fit)
    df = fit.df_resid - count
    left = norm / math.sqrt(df) if df > 0 else math.nan
    with np.errstate(divide="ignore"):
        statistic = (np.square(sigma / np.float64(left)) * fit.df_resid - df) / count
    change = fit.coef * 0 + fit.unit_estimates.coordinates.unshifted(fit.unit_estimates.root @ step)
    note = fit.unit_estimates.untestable
    if df <= 0 and not note:
        note = "No degree of freedom is left without the rows."
    if fit.covariance != "classical":
        statistic, note = math.nan, "There is no F test with a robust covariance."
    test = f_test("Test that the rows follow the model", statistic, count, df, note)
    cook = float(np.square(step / sigma).sum()) / max(fit.rank, 1)
    return Deletion(fit.coef - change, change.rename("change"), left, cook, test)
