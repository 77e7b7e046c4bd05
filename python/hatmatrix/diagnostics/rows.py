"""The rows of a fit as the diagnostics see them, weighted so that their errors have one variance.

At its maximum, a likelihood fit is least squares with the family's working weights and Pearson's
residuals. So every family shares the leverages and the formulas for deleting a row.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.left_out import LeftOutGroups, Tally, group_sizes
from hatmatrix.arrays import Floats, Integers
from hatmatrix.errors import DataError
from hatmatrix.inference.leverage import FULL_LEVERAGE, HatMatrix
from hatmatrix.models.fit import Fit
from hatmatrix.models.folds import GROUPS
from hatmatrix.models.linear import AbsorbedFit
from hatmatrix.models.wald import WaldFit


class WeightedRows:
    """Functions of a block of the fit. Holds no data, so it is cheap to send to the blocks."""

    def __init__(self, fit: WaldFit) -> None:
        unit, self.family = fit.unit_estimates, fit.family
        self.predictor = replace(fit.predictor, estimates=unit)
        self.hat = HatMatrix(unit.root, unit.coordinates.shift, fit.schema.intercept, fit.threads)
        self.absorption = fit.absorption if isinstance(fit, AbsorbedFit) else None

    def weights(self, block: Block) -> Floats | None:
        if self.family.is_least_squares:
            return block.weights
        return self.family.working_weights(block, self.predictor.fitted(block))

    def weighted_block(self, block: Block) -> Block:
        return replace(block, weights=self.weights(block), offset=None)

    def q(self, block: Block) -> Floats:
        return self.hat.q(block, self.weights(block))

    def times(self, right: Floats, block: Block) -> Floats:
        """sqrt(w) X times columns of shifted coefficients."""
        return replace(self.hat, root=right).q(block, self.weights(block))

    def errors(self, block: Block) -> Floats:
        """Pearson's residuals, which for least squares are sqrt(w) times the plain ones."""
        if not self.family.is_least_squares:
            return self.family.pearson_residuals(block, self.predictor.fitted(block))
        left = self.predictor.residuals(block)
        return left if block.weights is None else left * np.sqrt(block.weights)

    def leverage_and_errors(self, block: Block) -> Floats:
        leverage = self.hat.leverage(block, self.weights(block))
        if self.absorption is not None:
            leverage += self.absorption.leverage(block) * block.row_weights()
        return np.array([leverage, self.errors(block)]).T

    def working_residuals_and_weights(self, block: Block) -> Floats:
        eta = self.predictor.fitted(block)
        weights = self.family.working_weights(block, eta)
        return np.array([self.family.scores(block, eta) / np.maximum(weights, 1e-300), weights]).T


def working_residuals(fit: Fit) -> tuple[Floats, Floats]:
    """The residuals on the scale of the linear predictor, and the weight of each."""
    if isinstance(fit, WaldFit) and not fit.family.is_least_squares:
        errors, weights = fit.design.collect(WeightedRows(fit).working_residuals_and_weights).T
        return errors, weights
    return fit.residual_values.ravel(), fit.design.weights()


def deletion_columns(fit: WaldFit) -> tuple[Floats, Floats, Floats]:
    """For each row: its leverage; its slack, 1 less that, or NaN for 0; and Pearson's residual."""
    leverage, errors = fit.design.collect(WeightedRows(fit).leverage_and_errors).T
    slack, full = 1 - leverage, leverage > FULL_LEVERAGE
    leverage[full], slack[full] = 1, np.nan
    return leverage, slack, errors


def deleted_squares(fit: WaldFit) -> Floats:
    """Each row's weighted squared error of prediction from the others; NaN at leverage 1."""
    _, slack, errors = deletion_columns(fit)
    return np.asarray(errors / slack) ** 2


def grouped_press(fit: WaldFit, groups: Integers) -> float:
    """The sum of those squares when a group is left out at a time; NaN if one cannot be."""
    if isinstance(fit, AbsorbedFit):
        raise DataError("groups= is not for a fit with absorb=; put the factors in the formula")
    left_out = LeftOutGroups(np.empty((0, 1)), np.empty((0, 1)), 1 - FULL_LEVERAGE)
    tally = partial(_tally, left_out, WeightedRows(fit), group_sizes(groups))
    found = fit.design.with_extra(GROUPS, groups).reduce(tally, Tally.merged)
    return float(left_out.total(found)[0, 0])


def _tally(left_out: LeftOutGroups, rows: WeightedRows, sizes: Integers, block: Block) -> Tally:
    basis_and_errors = np.column_stack([rows.q(block), rows.errors(block)])
    return left_out.tally(basis_and_errors, block.extras[GROUPS], sizes)


def even_residuals(fit: Fit) -> tuple[Floats, str]:
    """Residuals in which the weights make no difference of size, and what to call them."""
    errors = fit.residual_values.ravel()
    if not fit.family.is_least_squares:
        return errors, "deviance residual"
    if fit.weighted:
        return errors * np.sqrt(fit.design.weights()), "weighted residual"
    return errors, "residual"
