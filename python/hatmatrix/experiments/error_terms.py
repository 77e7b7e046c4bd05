"""The error that comparisons are made against: the fit's own, or that of each one's strata."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from hatmatrix.arrays import Floats, rows_by_code
from hatmatrix.experiments.factors import FactorNames, Factors
from hatmatrix.experiments.strata import Strata
from hatmatrix.formulas.terms import Part
from hatmatrix.inference.estimates import row_norms
from hatmatrix.inference.simultaneous import (
    Adjustment,
    IntervalRule,
    JointEstimates,
    interval_table,
    rule_for,
)
from hatmatrix.labels import index_of

# These need only each row's own tail probability, and so no one df for all the rows.
_BY_TAILS = (None, "bonferroni", "holm")
# Rows share a joint law if 1 / sqrt(df) rounds to the same multiple of this: at 10 df, within 1%.
_DF_STEP = 1 / 300


class ErrorTerms:
    """`estimates` are of the coefficients of `factors.fit`.

    With `random`, that is the fit of the fixed terms alone, unless the question is `about` a
    random factor.
    """

    def __init__(self, factors: Factors, random: FactorNames | None, about: Iterable[Part]) -> None:
        self.factors, self.estimates = factors, factors.fit.estimates
        self.df_of: Callable[[Floats, Floats], Floats | None] = self.estimates.df_of
        self.has_own_df = self.estimates.own_df is not None
        if strata := Strata.of(factors, random):
            fit = strata.fixed if strata.are_fixed(about) else strata.fit
            self.factors, self.estimates = Factors(fit), strata.estimates(fit)
            self.df_of, self.has_own_df = partial(strata.df_of, fit), True

    def intervals(
        self,
        labels: "pd.Index[str]",
        estimate: Floats,
        se: Floats,
        own_df: Floats | None,
        adjust: str | None,
        rule_on: Callable[[float], IntervalRule],
    ) -> pd.DataFrame:
        """The table of some estimates. With random terms, each has the rule on its own df."""
        estimates, robust = self.estimates, self.factors.fit.covariance != "classical"
        one_rule = robust or adjust in _BY_TAILS or estimates.untestable
        if own_df is None or one_rule or not (own_df > 0).any():
            rule = rule_on(estimates.test_df)
            return interval_table(labels, estimate, se, estimates.df, rule, own_df)
        filled = np.where(own_df > 0, own_df, np.nanmax(own_df))
        bands = np.unique(np.round(filled**-0.5 / _DF_STEP), return_inverse=True)[1]
        members = [rows for _, rows in rows_by_code(bands)]
        tables = []
        for rows in members:
            df = float(np.median(filled[rows]))
            rule = rule_on(df)
            tables.append(
                interval_table(labels[rows], estimate[rows], se[rows], df, rule, own_df[rows])
            )
        table = pd.concat(tables).iloc[np.argsort(np.concatenate(members))]
        table.attrs = {key: max(some.attrs[key] for some in tables) for key in tables[0].attrs}
        return table

    def table(
        self,
        labels: Sequence[str],
        forms: Floats,
        level: float,
        adjust: Adjustment | None = None,
        seed: int = 0,
        offset: float = 0.0,
    ) -> pd.DataFrame:
        """The estimate, test and interval of each form plus `offset`."""
        roots, known = self.estimates.roots(forms), self.estimates.coordinates.estimable(forms)
        values = self.estimates.values(forms) + offset
        estimate, se = np.where(known, [values, row_norms(roots)], np.nan)

        def rule_on(df: float) -> IntervalRule:
            joint = JointEstimates(int((se > 0).sum()), df, lambda: roots[se > 0])
            return rule_for(joint, adjust, level, seed)

        return self.intervals(
            index_of(labels), estimate, se, self.df_of(forms, se), adjust, rule_on
        )
