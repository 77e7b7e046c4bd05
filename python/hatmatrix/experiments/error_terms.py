"""The error that comparisons are made against: the fit's own, or that of each one's strata."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.experiments.factors import Factors
from hatmatrix.experiments.strata import Strata
from hatmatrix.inference.estimates import Estimates
from hatmatrix.inference.simultaneous import Adjustment

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Errors:
    estimates: Estimates
    strata: Strata | None

    @classmethod
    def of(cls, factors: Factors, random: str | Iterable[str] | None) -> Self:
        strata = Strata.of(factors, random)
        return cls(factors.fit.estimates if strata is None else strata.estimates(), strata)

    def by_df(
        self, forms: Callable[[], Floats], table: Callable[[Estimates], pd.DataFrame]
    ) -> pd.DataFrame:
        """A table in which each row has the df of its own form."""
        if self.strata is None:
            return table(self.estimates)
        df = self.strata.df_of(forms())
        distinct = np.unique(df)
        result = table(replace(self.estimates, df=distinct[-1]))
        for value in distinct[:-1]:
            result.iloc[df == value] = table(replace(self.estimates, df=value)).to_numpy()[
                df == value
            ]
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
        values = self.estimates.values(forms) + offset

        def table(estimates: Estimates) -> pd.DataFrame:
            return estimates.delta_method(
                labels, values, forms, level=level, adjust=adjust, seed=seed
            )

        return self.by_df(lambda: forms, table)
