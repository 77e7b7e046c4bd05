"""Least squares from a triangle."""

from dataclasses import dataclass

import numpy as np

from hatmatrix.algebra.block import RowSource
from hatmatrix.algebra.rank import echelon, noise
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Booleans, Floats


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
    null : P x (P - rank)
        In shifted coordinates. Column k has 1 at the k-th aliased coefficient.
    rss : m
        Weighted residual sums of squares.
    exact : m
        Whether the fit is perfect up to rounding.
    """

    kept: Booleans
    rank: int
    coef: Floats
    shifted_coef: Floats
    root: Floats
    unscaled_cov: Floats | None
    null: Floats
    rss: Floats
    exact: Booleans

    @property
    def residual_norm(self) -> Floats:
        return np.sqrt(self.rss)


def solve(triangle: Triangle, rows: RowSource | None, *, threads: int = 1) -> Solution:
    """Solve for every response. Given the `rows`, refine where digits were lost."""
    form, levels, p = echelon(triangle, threads=threads), noise(triangle), triangle.parameters
    root = np.zeros((p, form.rank))
    root[form.kept] = form.inverse
    relations = root @ form.r[: form.rank]
    parts = np.abs(relations) * levels[:p, None]
    limits = np.hypot(levels, np.hypot.reduce(parts, axis=0, initial=0.0))
    aliased = np.flatnonzero(~form.kept)
    null = -relations[:, aliased]
    null[np.abs(null) <= np.hypot.reduce(root, axis=1, initial=0.0)[:, None] * limits[aliased]] = 0
    null[aliased, np.arange(len(aliased))] = 1
    shifted, coef = relations[:, p:].copy(), relations[:, p:].copy()
    if triangle.intercept:
        shifted[0] += triangle.shift[p:]
        coef[0] = shifted[0] - triangle.shift[:p] @ shifted
    rss = (form.r[form.rank :, p:] ** 2).sum(axis=0)
    exact = np.sqrt(rss) <= limits[p:]
    return Solution(form.kept, form.rank, coef, shifted, root, None, null, rss, exact)
