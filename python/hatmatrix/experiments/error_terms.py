"""The error that comparisons are made against: the fit's own, or that of each one's strata."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from hatmatrix.arrays import Floats
from hatmatrix.experiments.factors import FactorNames, Factors
from hatmatrix.experiments.strata import Strata
from hatmatrix.inference.estimates import Estimates
from hatmatrix.inference.simultaneous import Adjustment


class ErrorTerms:
    def __init__(self, factors: Factors, random: FactorNames | None) -> None:
        self.strata = Strata.of(factors, random)
        self.estimates = factors.fit.estimates if self.strata is None else self.strata.estimates()

    def by_df(
        self, forms: Callable[[], Floats], table: Callable[[Estimates], pd.DataFrame]
    ) -> pd.DataFrame:
        """A table in which each row has the df of its own form."""
        if self.strata is None:
            return table(self.estimates)
        df = self.strata.df_of(forms())
        *others, last = np.unique(df)
        result = table(replace(self.estimates, df=last))
        for value in others:
            rows = df == value
            result.iloc[rows] = table(replace(self.estimates, df=value)).to_numpy()[rows]
        return result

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
        values = self.estimates.values(forms) + offset
        return self.by_df(
            lambda: forms,
            lambda on: on.delta_method(
                labels, values, forms, level=level, adjust=adjust, seed=seed
            ),
        )
