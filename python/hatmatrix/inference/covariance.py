"""Sandwich covariances, for any model whose score is a multiple of each row of the design.

With B B' = inv(X'WX) and m_i x_i the score of row i, the sandwich is B B' M B B'. The meat M sums
the squared scores of rows or of clusters, so its root is one more triangle.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeAlias, get_args

import numpy as np

from hatmatrix.algebra.block import Block, RowSource
from hatmatrix.algebra.rows import group_sums, multiply, squared_norms
from hatmatrix.algebra.triangle import Triangle, merge, r_factor, triangulate
from hatmatrix.arrays import Floats, Integers
from hatmatrix.errors import DataError, check_choice
from hatmatrix.inference.estimates import Estimates, row_norms

Covariance: TypeAlias = Literal["classical", "HC0", "HC1", "HC2", "HC3"]
CLUSTER = "cluster"
# A leverage this close to 1 is 1: the row is fitted exactly whatever its response.
FULL_LEVERAGE = 1 - 1e-10
# A robust standard error under this share of the classical one is the rounding of zero residuals.
_ROUNDING = 1e-9

# For a block: each row's multiplier m, and its weight in X'WX (None for all ones).
Scores: TypeAlias = Callable[[Block], tuple[Floats, Floats | None]]
_Sums: TypeAlias = list[tuple[Integers, Floats]]


def check_covariance(covariance: object, *, clustered: bool) -> None:
    check_choice("covariance", covariance, get_args(Covariance))
    if clustered and covariance not in ("classical", "HC1"):
        raise DataError(
            f"covariance={covariance!r} cannot be combined with cluster=, which has its own "
            "correction (CR1, the clustered form of HC1); leave covariance= out"
        )


@dataclass(frozen=True, eq=False)
class Sandwich:
    """`basis` has the root B. `scale` is the error's typical size, which keeps squares in range."""

    basis: Estimates
    scores: Scores
    intercept: bool
    threads: int
    scale: float = 1.0

    def by_row(self, rows: RowSource, kind: str, n: int) -> Estimates:
        """HC0 to HC3."""
        meat, unknown = rows.reduce(partial(self._row_meat, kind), self._merge_row_meats)
        root = meat.r.copy()
        if self.intercept and len(root):
            root[0] += root[0, 0] * (meat.shift - self.basis.coordinates.shift)
        correction = n / (n - self.basis.root.shape[1]) if kind == "HC1" else 1
        blind = None
        if len(unknown):
            blind = self.basis.root @ unknown.T
            rounding = _ROUNDING * np.outer(row_norms(self.basis.root), row_norms(unknown))
            blind[np.abs(blind) < rounding] = 0
        return replace(self._estimates(root, correction), blind=blind)

    def by_cluster(self, rows: RowSource, clusters: int, correction: float) -> Estimates:
        """From the codes in `Block.extras`, times G / (G - 1) and the correction."""
        if clusters < 2:
            raise DataError("cluster= has one value in the rows used; it needs at least two")
        parts = rows.reduce(self._cluster_sums, partial(_merge_sums, clusters))
        root = r_factor(_total(clusters, parts), self.threads)
        estimates = self._estimates(root, correction * clusters / (clusters - 1))
        return estimates if math.isinf(estimates.df) else replace(estimates, df=clusters - 1)

    def _estimates(self, meat_root: Floats, correction: float) -> Estimates:
        bread = self.basis.root
        root = bread @ (meat_root @ bread).T * (self.scale * math.sqrt(correction))
        return replace(
            self.basis, root=root, refined_cov=None, noise=bread * (self.scale * _ROUNDING)
        )

    def _row_meat(self, kind: str, block: Block) -> tuple[Triangle, Floats]:
        """The meat, and x B for the rows of leverage 1, whose residuals say nothing."""
        multiplier, weights = self.scores(block)
        bread, shift = self.basis.root, self.basis.coordinates.shift
        leverage = squared_norms(
            block, bread, shift, intercept=self.intercept, threads=self.threads
        )
        if weights is not None:
            leverage *= weights
        full = leverage > FULL_LEVERAGE
        squares = (multiplier / self.scale) ** 2
        squares[full] = leverage[full] = 0
        if power := {"HC2": 1, "HC3": 2}.get(kind):
            squares /= (1 - leverage) ** power
        scored = Block(block.x, (), squares)
        if not squares.all():
            scored = scored.take(squares > 0)
        unknown = np.zeros((0, bread.shape[1]))
        if full.any():
            unknown = multiply(block.take(full), bread, shift, intercept=self.intercept, threads=1)
        return triangulate(scored, intercept=self.intercept, threads=self.threads), unknown

    def _merge_row_meats(
        self, a: tuple[Triangle, Floats], b: tuple[Triangle, Floats]
    ) -> tuple[Triangle, Floats]:
        return merge(a[0], b[0], threads=self.threads), np.concatenate([a[1], b[1]])

    def _cluster_sums(self, block: Block) -> _Sums:
        codes = block.extras[CLUSTER]
        seen = np.bincount(codes) > 0
        present = np.flatnonzero(seen)
        sums = group_sums(
            block,
            self.scores(block)[0] / self.scale,
            (np.cumsum(seen) - 1)[codes],
            len(present),
            self.basis.coordinates.shift,
            intercept=self.intercept,
            threads=self.threads,
        )
        return [(present, sums)]


def _total(clusters: int, parts: _Sums) -> Floats:
    total = np.zeros((clusters, parts[0][1].shape[1]))
    for present, sums in parts:
        total[present] += sums
    return total


def _merge_sums(clusters: int, a: _Sums, b: _Sums) -> _Sums:
    """Parts are added up only once they outgrow the total, so the cost stays linear in the rows."""
    parts = a + b
    if sum(len(present) for present, _ in parts) < 2 * clusters:
        return parts
    return [(np.arange(clusters), _total(clusters, parts))]
