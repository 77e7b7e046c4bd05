"""The distribution of a response, and how its mean depends on the linear predictor, eta.

The formulas are in cpp/core/likelihood/families.hpp, where Newton's pass uses them too. A row's
score is (y - mean) slope / variance, and its information is slope^2 / variance.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hatmatrix._native import families as native
from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats


@dataclass(frozen=True)
class Family:
    """Methods that take a block take its rows' eta too, with the offset in it."""

    name: str

    @property
    def is_least_squares(self) -> bool:
        """Whether the mean is eta and the variance constant, so that one triangle is the fit."""
        return self.name == "gaussian"

    @property
    def is_of_counts(self) -> bool:
        """Whether the mean is exp(eta). The loss of such a family is half its deviance."""
        return self.name in ("poisson", "negative binomial")

    @property
    def is_canonical(self) -> bool:
        """Whether the information is the loss's own curvature, and not just its expected value."""
        return self.name in ("gaussian", "logit", "poisson")

    @property
    def tail_step(self) -> float:
        """About how far a Newton step moves the eta of a row that is running to infinity."""
        return 0.1 if self.name == "probit" else 1.0

    @property
    def key(self) -> tuple[str, float]:
        """The name and any parameter, as the native code takes them."""
        return self.name, 0.0

    def link(self, mean: Floats) -> Floats:
        """The eta that gives each mean."""
        return self._each(native.link, mean)

    def mean(self, eta: Floats) -> Floats:
        """The expected response."""
        return eta if self.is_least_squares else self._each(native.mean, eta)

    def slope(self, eta: Floats) -> Floats:
        """The derivative of the mean in eta."""
        return self._each(native.slope, eta)

    def bend(self, eta: Floats) -> Floats:
        """The second derivative of the mean in eta."""
        return self._each(native.bend, eta)

    def variance(self, mean: Floats) -> Floats:
        """The variance of a response of weight 1, for a dispersion of 1."""
        return self._each(native.variance, mean)

    def least_loss(self, y: Floats) -> Floats:
        """Minus the log-likelihood of a perfect fit, from which the deviance is measured."""
        return self._each(native.least_loss, y)

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        """The deviance of each response, for a weight of 1."""
        return 2 * np.maximum(self._each(native.loss, y, eta) - self.least_loss(y), 0)

    def scores(self, block: Block, eta: Floats) -> Floats:
        """The derivative of each row's weighted log-likelihood in eta."""
        return block.row_weights() * self._each(native.score, response_of(block), eta)

    def working_weights(self, block: Block, eta: Floats) -> Floats:
        """Each row's weight times its information: the W of X'WX."""
        return block.row_weights() * self._each(native.information, response_of(block), eta)

    def pearson_residuals(self, block: Block, eta: Floats) -> Floats:
        """The responses less their means, over their standard deviations."""
        weights = np.maximum(self.working_weights(block, eta), 1e-300)
        return self.scores(block, eta) / np.sqrt(weights)

    def deviance_residuals(self, block: Block, eta: Floats) -> Floats:
        """The signed roots of the rows' weighted deviances."""
        squares = block.row_weights() * self.deviance(response_of(block), eta)
        return np.copysign(np.sqrt(squares), self.scores(block, eta))

    def _each(self, function: Callable[..., Floats], *arrays: Floats) -> Floats:
        same_shape = np.broadcast_arrays(*arrays)
        return function(self.key, *map(np.ravel, same_shape)).reshape(same_shape[0].shape)


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """Counts of variance mean + mean^2 / theta, which for an infinite theta are Poisson's."""

    name: str = "negative binomial"
    theta: float = math.inf

    @property
    def key(self) -> tuple[str, float]:
        return self.name, self.theta


def response_of(block: Block) -> Floats:
    """The block's one response, without the offset taken off."""
    return block.y_matrix()[:, 0]


GAUSSIAN = Family("gaussian")
LOGIT = Family("logit")
PROBIT = Family("probit")
POISSON = Family("poisson")
