"""Intervals and p-values for a set of estimates, one at a time or all at once."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np

from hatmatrix._native import intervals as native
from hatmatrix.arrays import Floats
from hatmatrix.errors import check_choice, check_count, check_fraction
from hatmatrix.inference import distributions
from hatmatrix.inference.maximum_t import MaximumT, check_cost, maximum_modulus_tail
from hatmatrix.labels import index_of
from hatmatrix.lazy import pd

Adjustment: TypeAlias = Literal["bonferroni", "holm", "scheffe", "max-t", "max-modulus"]
ADJUSTMENTS = (None, *get_args(Adjustment))


@dataclass(slots=True)
class JointEstimates:
    """The estimates that one confidence level is to cover.

    `root` gives a matrix with a row for each, whose cross-products are their covariance. It is a
    function because most adjustments never need it. `rank` overrides its rank for Scheffé.
    """

    count: int
    df: float
    root: Callable[[], Floats]
    rank: int | None = None

    def unit_rows(self) -> Floats:
        """Rows with the same correlations, in as many columns as their rank."""
        root = self.root()
        left, values, _ = np.linalg.svd(
            root / np.linalg.norm(root, axis=1, keepdims=True), full_matrices=False
        )
        return np.asarray((left * values)[:, values > 1e-11 * values[0]])


@dataclass(slots=True)
class IntervalRule:
    """The half-width of the intervals in standard errors, and the p-values that go with it."""

    critical: float
    p_values: Callable[[Floats], Floats]  # of the absolute t statistics of all the estimates
    error: float = 0.0  # of the level, where it was integrated at random


def _holm(p: Floats) -> Floats:
    order = np.argsort(p)
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)


def rule_for(
    joint: JointEstimates, adjust: Adjustment | None, level: float, seed: int = 0
) -> IntervalRule:
    """The rule by which intervals for these estimates hold together at `level`."""
    check_choice("adjust", adjust, ADJUSTMENTS)
    alpha = 1 - check_fraction("level", level)
    count, df = joint.count, joint.df

    def single(t: Floats) -> Floats:
        return distributions.t_p_value(t, df)

    pointwise = distributions.one_t_critical(alpha, float(df))
    if adjust is None or count == 0 or not df > 0:
        return IntervalRule(pointwise, single)
    if adjust == "scheffe":
        rank = joint.rank or joint.unit_rows().shape[1]
        critical = math.sqrt(rank * distributions.f_critical(alpha, rank, df))
        return IntervalRule(critical, lambda t: distributions.f_p_value(t**2 / rank, rank, df))
    bonferroni = float(distributions.t_critical(alpha / count, df))
    if adjust == "bonferroni" or count == 1:
        return IntervalRule(bonferroni, lambda t: np.minimum(count * single(t), 1))
    if adjust == "holm":  # it has no intervals of its own
        return IntervalRule(bonferroni, lambda t: _holm(single(t)))
    if adjust == "max-modulus":

        def tail(t: Floats) -> Floats:
            return maximum_modulus_tail(t, count, df)

        return IntervalRule(distributions.invert_tail(tail, alpha, pointwise, bonferroni), tail)
    check_cost(count, joint.rank or 1)
    rows = joint.unit_rows()
    check_cost(*rows.shape)
    law = MaximumT(rows, df, check_count("seed", seed, 0))
    critical = distributions.invert_tail(law.tail, alpha, pointwise, bonferroni)
    return IntervalRule(critical, law.tail, float(law.tail_and_error(np.array([critical]))[1][0]))


COLUMNS = ("estimate", "se", "statistic", "df", "p", "lower", "upper")


def critical_values(rule: IntervalRule, df: float, own_df: Floats | None) -> Floats | float:
    """For rows with df of their own: where each has the tail that the rule leaves on `df`."""
    if own_df is None:
        return rule.critical
    distinct, places = np.unique(own_df, return_inverse=True)
    tail = float(distributions.t_p_value(rule.critical, df))
    return distributions.t_critical(tail, distinct)[places]


def describe_rule(
    table: pd.DataFrame, rule: IntervalRule, critical: Floats | float
) -> pd.DataFrame:
    """The table, with the largest multiplier and the error of the level in its `attrs`."""
    largest = rule.critical
    if isinstance(critical, np.ndarray):
        largest = float(np.fmax.reduce(critical, initial=largest))
    table.attrs.update(critical=largest, error=rule.error)
    return table


def interval_table(
    index: pd.Index,
    estimate: Floats,
    se: Floats,
    df: float,
    rule: IntervalRule,
    own_df: Floats | None = None,
) -> pd.DataFrame:
    """The one table of estimates. Rows whose se is zero or NaN get no test.

    The rule is made for `df`. Rows that have their `own_df` enter it by their tail probabilities.
    """
    critical, testable = critical_values(rule, df, own_df), not math.isnan(rule.critical)
    row_df = df if own_df is None else own_df
    values, tested, sizes = native.table(estimate, se, row_df, critical, testable)
    if own_df is not None:
        tails = distributions.t_p_value(sizes, own_df[tested])
        sizes = np.where(tails > 1e-300, np.abs(distributions.t_critical(tails, df)), sizes)
    values[:, COLUMNS.index("p")][tested] = rule.p_values(sizes)
    table = pd.DataFrame(values, index, index_of(COLUMNS), copy=False)
    return describe_rule(table, rule, critical)
