"""The rows of a fit as the diagnostics see them, weighted so that their errors have one variance.

With B B' = inv(X'WX), under any restrictions, Q = sqrt(w) X B has orthonormal columns.
The squared lengths of its rows are the leverages.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rows import multiply, squared_norms
from hatmatrix.arrays import Floats
from hatmatrix.inference.covariance import FULL_LEVERAGE
from hatmatrix.inference.prediction import Predictor
from hatmatrix.models.fit import Fit
from hatmatrix.models.likelihood import LogitFit
from hatmatrix.models.likelihood.fit import scores
from hatmatrix.models.linear.fit import block_residuals

if TYPE_CHECKING:
    import pandas as pd


def naming_event(fit: Fit, table: "pd.DataFrame") -> "pd.DataFrame":
    """The table of any fit, which for logit says what the event is."""
    return fit.naming_event(table) if isinstance(fit, LogitFit) else table


@dataclass(frozen=True, eq=False)
class WeightedRows:
    """It holds no data, so it is cheap to send to the blocks. For logit, w is w p (1 - p)."""

    predictor: Predictor
    is_logit: bool

    @classmethod
    def of(cls, fit: Fit) -> Self:
        return cls(replace(fit.predictor, estimates=fit.unit_estimates), isinstance(fit, LogitFit))

    def weights(self, block: Block) -> Floats | None:
        return scores(self.predictor, block)[1] if self.is_logit else block.weights

    def _weighted(self, block: Block, values: Floats) -> Floats:
        if (weights := self.weights(block)) is not None:
            values *= np.sqrt(weights).reshape(-1, *[1] * (values.ndim - 1))
        return values

    def times(self, right: Floats, block: Block) -> Floats:
        """sqrt(w) X times columns of shifted coefficients."""
        unit_estimates, intercept = self.predictor.estimates, self.predictor.intercept
        shift, threads = unit_estimates.coordinates.shift, self.predictor.threads
        return self._weighted(
            block, multiply(block, right, shift, intercept=intercept, threads=threads)
        )

    def q(self, block: Block) -> Floats:
        return self.times(self.predictor.estimates.root, block)

    def errors(self, block: Block) -> Floats:
        """sqrt(w) times the residuals, which for logit gives Pearson's."""
        predictor = self.predictor
        if self.is_logit:
            score, weights = scores(predictor, block)
            return score / np.sqrt(np.maximum(weights, 1e-300))
        residuals = block_residuals(
            predictor.estimates, predictor.intercept, predictor.threads, block
        )
        return self._weighted(block, residuals)

    def leverage(self, block: Block) -> Floats:
        unit_estimates, intercept = self.predictor.estimates, self.predictor.intercept
        shift, threads = unit_estimates.coordinates.shift, self.predictor.threads
        leverage = squared_norms(
            block, unit_estimates.root, shift, intercept=intercept, threads=threads
        )
        if (weights := self.weights(block)) is not None:
            leverage *= weights
        leverage[leverage > FULL_LEVERAGE] = 1
        return leverage

    def weighted_block(self, block: Block) -> Block:
        return replace(block, weights=self.weights(block), offset=None)
