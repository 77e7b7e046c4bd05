"""Prediction intervals for biased fits: a held-out error, made wider for rows of high leverage."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats
from hatmatrix.errors import check_fraction
from hatmatrix.inference.distributions import t_critical
from hatmatrix.lazy import pd
from hatmatrix.models.biased.fold_path import FoldPath
from hatmatrix.models.biased.outliers import Subspace
from hatmatrix.models.biased.sample import Sample
from hatmatrix.models.biased.spectrum import Spectrum
from hatmatrix.models.biased.validation import Resampling, Split

# Ridge keeps as many directions as fit in so many numbers, but no fewer than the least.
# Wide data keep only the least, since all their directions would be as large as the rows.
_VALUES_KEPT = 250_000
_LEAST_DIRECTIONS = 20


def interval_tables(
    values: Floats, mse: Floats, inflation: Floats, df: float, level: float, index: Any
) -> list[pd.DataFrame]:
    """For each response. A row's variance is that response's `mse` times the row's `inflation`."""
    critical, tables = t_critical(1 - check_fraction("level", level), df), []
    for estimate, own in zip(np.atleast_2d(values.T), mse, strict=True):
        se = np.sqrt(own * inflation)
        ends = {"lower": estimate - critical * se, "upper": estimate + critical * se}
        tables.append(pd.DataFrame({"estimate": estimate, "se": se, **ends}, index))
    return tables


@dataclass(frozen=True, eq=False)
class RidgeLeverage:
    """z'(Z'Z + penalty)⁻¹z, which unlike the variance of a prediction also grows with its bias."""

    column_factors: Floats
    directions: Floats  # the leading principal directions of Z
    lengths: Floats  # for each, the root of its squared singular value plus the penalty

    @classmethod
    def of(cls, spectrum: Spectrum, sample: Sample, penalty: float) -> RidgeLeverage:
        factors = spectrum.scaling.factor
        is_wide = spectrum.scaling.n <= len(factors)
        most = 0 if is_wide else _VALUES_KEPT // len(factors)
        values = spectrum.values[: max(most, _LEAST_DIRECTIONS)]
        directions = spectrum.combine(np.eye(len(values)), sample)
        return cls(factors, directions, np.sqrt(values**2 + penalty))

    def of_rows(self, x_mean: Floats, block: Block) -> Floats:
        return self._of(x_mean, self.column_factors, block)

    def of_standardised(self, z: Floats) -> Floats:
        return self._of(np.zeros(z.shape[1]), np.ones(z.shape[1]), Block((z,)))

    def _of(self, x_mean: Floats, factors: Floats, block: Block) -> Floats:
        basis, effects = self.directions / self.lengths, self.directions * self.lengths
        within, off = Subspace(x_mean, factors, 1, basis, effects).distances(block).T
        # What lies off the directions counts as if it lay along the last of them.
        return np.asarray(within + off / self.lengths[-1] ** 2)


@dataclass(frozen=True, eq=False)
class RidgeSpread:
    """What the intervals of ridge rest on."""

    leverage: RidgeLeverage
    variances: Floats  # of each response, for a row without leverage
    df: float  # of those

    @classmethod
    def of(
        cls, resampling: Resampling, spectrum: Spectrum, penalty: float, rivals: Floats
    ) -> RidgeSpread:
        """The variances make the intervals of held-out rows as wide as their errors ask.

        `rivals` are the penalties that this one was chosen among, if it was.
        """
        with resampling.design as design:
            leverage = RidgeLeverage.of(spectrum, Sample.of(design, resampling.convention), penalty)
            results = resampling.map(partial(_of_fold, np.append(penalty, rivals)))
        squares, inflations = map(np.array, zip(*results, strict=True))
        # The least of several errors flatters, so each fold also takes what the others favour.
        by_fold = squares.sum(axis=2)
        favoured = (by_fold.sum(axis=0) - by_fold).argmin(axis=1)
        of_choice = squares[np.arange(len(squares)), favoured].sum(axis=0)
        variances = np.maximum(squares[:, 0].sum(axis=0), of_choice) / inflations.sum()
        groups = resampling.folds.groups
        most_df = np.inf if groups is None else float(groups.max())
        return cls(leverage, variances, min(_residual_df(spectrum, penalty), most_df))


def _residual_df(spectrum: Spectrum, penalty: float) -> float:
    """Satterthwaite's, for the residual sum of squares."""
    squares = spectrum.values**2
    if spectrum.df_resid:
        left = np.square(penalty / (squares + penalty))
    else:  # only their ratios matter, which stay as the penalty falls to 0
        left = np.square((squares[-1] + penalty) / (squares + penalty))
    return float((spectrum.df_resid + left.sum()) ** 2 / (spectrum.df_resid + left @ left))


def _of_fold(penalties: Floats, split: Split) -> tuple[Floats, float]:
    """The held-out squared errors by penalty, and the sum of the inflations at the first."""
    sample, spectrum = split.training, Spectrum.of(split.training)
    inflation = split.held_weight * (1 + sample.scaling.intercept / sample.scaling.n)
    if spectrum.rank:
        leverage = RidgeLeverage.of(spectrum, sample, penalties[0])
        inflation += leverage.of_standardised(split.held_z).sum()
    return FoldPath.of(split, spectrum).squares(penalties), inflation
