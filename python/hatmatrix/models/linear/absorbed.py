"""Least squares with absorbed factors: an ordinary fit to what they leave of the rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.design import Design, PerRow
from hatmatrix.design.absorbing import AbsorbedDesign
from hatmatrix.design.absorption import Absorption
from hatmatrix.design.new_rows import NewRows
from hatmatrix.errors import DataError
from hatmatrix.formulas.terms import Part
from hatmatrix.inference.simultaneous import Adjustment
from hatmatrix.lazy import pd
from hatmatrix.models.linear.fit import LinearFit
from hatmatrix.models.linear.model import Kind, LinearModel
from hatmatrix.models.model import Unseen
from hatmatrix.printing import inert

# The analyses that are right without columns for the factors. Any other is refused.
TAKEN = frozenset(
    {
        "added_variable",
        "anova",
        "compare",
        "deleted_residuals",
        "dfbetas",
        "hat",
        "influence",
        "influence_curve",
        "normal_quantiles",
        "normality",
        "outlier_test",
        "overview",
        "partial_residuals",
        "press",
        "residuals",
    }
)


def _levels_of(part: Part) -> pd.Index[Any]:
    levels: list[Any] = list(part.levels or ())
    index: pd.Index[Any] = pd.Index(levels, name=part.name, tupleize_cols=False)
    return index


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AbsorbedModel(LinearModel):
    """A least-squares model whose absorbed factors take the place of the intercept.

    `rank`, the degrees of freedom, `r2` and the criteria all count the effects of the factors.
    """

    absorption: Absorption
    within_norm: float  # of what the factors leave of the response; 0 if they leave nothing

    @property
    def absorbed(self) -> dict[str, int]:
        """The number of levels of each absorbed factor, the largest first."""
        return {part.name: len(part.levels or ()) for part in self.schema.absorbed}

    @property
    def group_effects(self) -> dict[str, pd.Series[float]]:
        """For each absorbed factor, the effect of each level.

        Those of the largest are intercepts, and the others differences from their first level.
        """
        effects = self.absorption.group_effects(self.estimates.coef)
        return {
            part.name: inert(pd.Series(values, _levels_of(part), name="effect"))
            for part, values in zip(self.schema.absorbed, effects, strict=True)
        }

    @property
    def r2(self) -> float:
        """The share of y - offset, about its mean, that the factors and regressors explain."""
        return 1 - (self.residual_norm / self.total_norm) ** 2 if self.total_norm else math.nan

    @property
    def within_r2(self) -> float:
        """R2 within groups: the share explained of the variation that the factors leave."""
        return self._share_of(self.within_norm)

    @property
    def _slopes(self) -> int:
        return self.rank - self.absorption.rank

    def _r2_facts(self) -> dict[str, object]:
        return super()._r2_facts() | {"within R2": self.within_r2}

    def predict(
        self,
        new: object = None,
        *,
        kind: Kind | None = None,
        interval: Literal["mean", "prediction"] | None = None,
        level: float = 0.95,
        adjust: Adjustment | None = None,
        weights: PerRow | None = None,
        offset: object = None,
        absorb: object = None,
        unseen: Unseen = "raise",
        seed: int = 0,
    ) -> Any:
        """As `LinearFit.predict`, with the effects of each row's groups.

        Pass the new rows' groups as `absorb`, for any factor that the fit was given as an array.
        """
        if interval is not None:
            self.check_classical("with absorb=, the interval of a prediction")
        if adjust == "max-t":
            raise DataError("adjust='max-t' is not for predictions with absorb=; use 'bonferroni'")
        if new is None and absorb is not None:
            raise DataError("absorb= is for new rows; the rows used have their own groups")
        rows = partial(self._rows, new, offset, unseen, weights, absorb)
        return self._predicted(rows, kind, interval, level, adjust, weights, seed)

    def _rows(
        self,
        new: object,
        offset: object,
        unseen: Unseen,
        weights: object = None,
        absorb: object = None,
    ) -> NewRows | Design:
        if new is None:
            return super()._rows(new, offset, unseen, weights)
        rows = NewRows(
            self.schema, new, offset=offset, weights=weights, absorb=absorb, unseen=unseen
        )
        rows.block = self.absorption.new_rows(rows.block, self.threads, aliased=bool(self.aliased))
        return rows

    def _mean_se(self, rows: NewRows | Design) -> Floats:
        # The effects of the response are uncorrelated with the coefficients.
        of_groups = self.sigma * np.sqrt(rows.collect(self.absorption.leverage))
        return np.hypot(super()._mean_se(rows), of_groups)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AbsorbedFit(LinearFit, AbsorbedModel):
    """A linear model with absorbed factors. `hm.ols` makes one when it is given `absorb=`."""

    design: AbsorbedDesign
    absorption: Absorption = field(init=False)
    within_norm: float = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        triangle = self.design.triangle()
        within = triangle.total_norm
        vars(self).update(
            absorption=self.design.absorption,
            rank=self.rank + triangle.absorbed,
            total_norm=self.design.total_norm,
            within_norm=within if within > triangle.rounding[-1] else 0.0,
        )

    def check_takes(self, function: str) -> None:
        if function not in TAKEN:
            raise DataError(
                f"{function} needs a column for each level, so it is not for a fit with absorb=; "
                f"put {' + '.join(f'C({name})' for name in self.absorbed)} in the formula instead"
            )
