"""Least squares from a triangle."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from hatmatrix._native import solution as native
from hatmatrix.algebra import refinement
from hatmatrix.algebra.block import RowSource
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Booleans, Floats, Integers

# A fit is refined if its likely relative error is above this, which keeps 12 digits.
TOLERANCE = 5e-13
# It is also refined, and so is its covariance, if rows times columns squared is at most this.
_SMALL = 100_000


@dataclass(eq=False, slots=True)
class Solution:
    """A fit of m responses on P parameters. Shifted coordinates are those of [1, x - shift].

    Attributes
    ----------
    aliased : P - rank
        The positions of the columns that depend on earlier ones.
    coef : P x m
        In the user's units, and 0 where aliased.
    shifted_coef : P x m
        In shifted coordinates, predicting y - offset itself.
    root : P x rank
        In shifted coordinates, `root @ root.T` is inv(X'WX). Aliased rows are zero.
    unscaled_cov : P x P or None
        inv(X'WX) in the user's units, refined; None where `root` is good enough.
    relations : rank x (P - rank)
        In shifted coordinates, each aliased column in terms of the kept ones.
    spread : P
        The typical size of x - shift; 0 for the intercept, and for all without one.
    residual_norm : m
        The roots of the weighted residual sums of squares, which stay in range where those do not.
    exact : m
        Whether the fit is perfect up to rounding.
    """

    aliased: Integers
    coef: Floats
    shifted_coef: Floats
    root: Floats
    unscaled_cov: Floats | None
    relations: Floats
    spread: Floats
    residual_norm: Floats
    exact: Booleans

    @property
    def rank(self) -> int:
        return len(self.relations)

    @property
    def kept(self) -> Booleans:
        """For each column, whether it is independent of earlier ones."""
        return np.isin(np.arange(len(self.coef)), self.aliased, invert=True)

    @property
    def null(self) -> Floats:
        """The directions that the data do not see. Column k has 1 at the k-th aliased place.

        It is P x (P - rank), so large for wide data.
        """
        null = np.zeros((len(self.coef), len(self.aliased)))
        null[self.kept] -= self.relations
        null[self.aliased, np.arange(len(self.aliased))] = 1
        return null


def solve(triangle: Triangle, rows: RowSource | None, *, threads: int = 1) -> Solution:
    """Solve for every response. Given the `rows`, refine where digits were lost."""
    count, gradients, gram = triangle.parameters, None, None
    if rows is not None:
        gradients = partial(refinement.gradients, triangle, rows, threads)
        if triangle.n * count**2 <= _SMALL:
            gram = partial(refinement.gram, triangle, rows)
    shift = triangle.shift if triangle.intercept else None
    rounding = triangle.inherited_rounding, triangle.from_products
    fields = native.solve(triangle.r, shift, *rounding, count, TOLERANCE, gradients, gram, threads)
    solution = Solution(*fields)
    if triangle.n <= solution.rank:
        solution.residual_norm[:] = 0
    return solution
