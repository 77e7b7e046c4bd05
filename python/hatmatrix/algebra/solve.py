"""Least squares from a triangle."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hatmatrix.algebra.block import RowSource
from hatmatrix.algebra.rank import echelon
from hatmatrix.algebra.refinement import Refined, refine, refined_covariance
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Booleans, Floats, Integers

# A fit is refined if its likely relative error is above this, which keeps 12 digits.
TOLERANCE = 5e-13
# It is also refined, and so is its covariance, if rows times columns squared is at most this.
_SMALL = 100_000


@dataclass(frozen=True, eq=False)
class Solution:
    """A fit of m responses on P parameters. Shifted coordinates are those of [1, x - shift].

    Attributes
    ----------
    kept : P
        The columns that do not depend on earlier ones.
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
    residual_norm : m
        The roots of the weighted residual sums of squares, which stay in range where those do not.
    exact : m
        Whether the fit is perfect up to rounding.
    """

    kept: Booleans
    rank: int
    coef: Floats
    shifted_coef: Floats
    root: Floats
    unscaled_cov: Floats | None
    relations: Floats
    residual_norm: Floats
    exact: Booleans

    @cached_property
    def null(self) -> Floats:
        """P x (P - rank), so large for wide data. Column k has 1 at the k-th aliased place."""
        return null_space(self.relations, np.flatnonzero(~self.kept))


def null_space(relations: Floats, aliased: Integers) -> Floats:
    """A direction that the data do not see for each column of the relations."""
    null = np.zeros((len(relations) + len(aliased), len(aliased)))
    null[np.delete(np.arange(len(null)), aliased)] -= relations
    null[aliased, np.arange(len(aliased))] = 1
    return null


def solve(triangle: Triangle, rows: RowSource | None, *, threads: int = 1) -> Solution:
    """Solve for every response. Given the `rows`, refine where digits were lost."""
    form, count = echelon(triangle, threads=threads), triangle.parameters
    kept = np.zeros(count, bool)
    kept[form.kept] = True
    aliased = count - form.rank
    root, relations = form.inverse, form.relations[:, :aliased]
    shifted = np.zeros((count, triangle.responses))
    shifted[kept] = form.relations[:, aliased:]
    if aliased:
        root = np.zeros((count, form.rank))
        root[kept] = form.inverse
        real = np.abs(relations) > np.outer(form.row_norms, form.limits[:aliased])
        relations = np.where(real, relations, 0)
    coef = shifted.copy()
    if triangle.intercept:
        shifted[0] += triangle.shift[count:]
        coef[0] = shifted[0] - triangle.shift[:count] @ shifted

    fit, cov = Refined(coef, shifted, form.residual_norm), None
    small = triangle.n * count**2 <= _SMALL
    if rows is not None and form.rank and (small or (form.errors > TOLERANCE).any()):
        fit = refine(triangle, rows, root, fit, form.condition, threads)
        cov = refined_covariance(triangle, rows, root) if small else None
    exact = fit.residual_norm <= form.limits[aliased:]
    norm = fit.residual_norm if triangle.n > form.rank else np.zeros(triangle.responses)
    return Solution(kept, form.rank, fit.coef, fit.shifted_coef, root, cov, relations, norm, exact)
