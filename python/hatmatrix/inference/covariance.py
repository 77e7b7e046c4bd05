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
from hatmatrix.arrays import Booleans, Floats
from hatmatrix.errors import DataError, check_choice
from hatmatrix.inference.clusters import Members, Sums, condensed, merge_members, merge_sums, total
from hatmatrix.inference.estimates import Estimates, row_norms
from hatmatrix.inference.influence import INFLUENTIAL, Influence

Covariance: TypeAlias = Literal["classical", "HC0", "HC1", "HC2", "HC3"]
CLUSTER = "cluster"
# A leverage this close to 1 is 1: the row is fitted exactly whatever its response.
FULL_LEVERAGE = 1 - 1e-10
# A robust standard error under this share of the classical one is the rounding of zero residuals.
_ROUNDING = 1e-9

# For a block: each row's multiplier m, and its weight in X'WX (None for all ones).
Scores: TypeAlias = Callable[[Block], tuple[Floats, Floats | None]]
# The power of 1 - leverage that divides each squared residual.
_POWERS = {"HC2": 1, "HC3": 2}


def check_covariance(covariance: object, *, clustered: bool) -> None:
    check_choice("covariance", covariance, get_args(Covariance))
    if clustered and covariance not in ("classical", "HC1"):
        raise DataError(
            f"covariance={covariance!r} cannot be combined with cluster=, which has its own "
            "correction (CR1, the clustered form of HC1); leave covariance= out"
        )


@dataclass(frozen=True, eq=False)
class Sandwich:
    """`unit_estimates` has the root B. `scale`, the error's size, keeps squares in range."""

    unit_estimates: Estimates
    scores: Scores
    intercept: bool
    threads: int
    scale: float = 1.0

    def by_row(self, rows: RowSource, kind: str, n: int) -> Estimates:
        """HC0 to HC3."""
        power, df = _POWERS.get(kind, 0), n - self.unit_estimates.root.shape[1]
        meat, heavy = rows.reduce(partial(self._row_meat, power), self._merge_row_meats)
        root = meat.r.copy()
        if self.intercept and len(root):
            root[0] += root[0, 0] * (meat.shift - self.unit_estimates.coordinates.shift)
        correction = n / df if kind == "HC1" and df else 1
        full = np.einsum("ij,ij->i", heavy, heavy) > FULL_LEVERAGE
        estimates = self._estimates(root, correction, heavy[full])
        if full.all():
            return estimates
        starts, others = np.arange(np.count_nonzero(~full)), n - len(heavy)
        influence = Influence(
            self.unit_estimates.root, heavy[~full], starts, others, power, correction, df
        )
        return replace(estimates, influence=influence)

    def by_cluster(self, rows: RowSource, clusters: int, n: int | None = None) -> Estimates:
        """From the codes in `Block.extras`, times G / (G - 1). Given `n`, it is CR1."""
        if clusters < 2:
            raise DataError("cluster= has one value in the rows used; it needs at least two")
        sums = total(clusters, rows.reduce(self._cluster_sums, partial(merge_sums, clusters)))
        leverage = sums[:, -1]
        heavy = leverage > INFLUENTIAL
        units = self._units(rows, heavy) if heavy.any() else []
        own = [
            _own_directions(unit)
            for unit, size in zip(units, leverage[heavy], strict=True)
            if size > FULL_LEVERAGE
        ]
        unknown = np.concatenate([np.zeros((0, self.unit_estimates.root.shape[1])), *own])

        parameters = self.unit_estimates.root.shape[1]
        if sum(len(directions) > 0 for directions in own) == clusters:
            # Effects nested in the clusters take nothing from the other scores. They count as one.
            parameters -= len(unknown) - 1
        correction = clusters / (clusters - 1) * (1 if n is None else (n - 1) / (n - parameters))
        estimates = self._estimates(r_factor(sums[:, :-1], self.threads), correction, unknown)
        if not math.isinf(estimates.df):
            estimates = replace(estimates, df=clusters - 1)
        if not units:
            return estimates
        starts, others = np.cumsum([0, *map(len, units[:-1])]), clusters - len(units)
        influence = Influence(
            self.unit_estimates.root,
            np.concatenate(units),
            starts,
            others,
            0,
            correction,
            clusters - 1,
        )
        return replace(estimates, influence=influence)

    def _estimates(self, meat_root: Floats, correction: float, unknown: Floats) -> Estimates:
        """`unknown` has the directions in X B that one unit decides, and no residual shows."""
        bread = self.unit_estimates.root
        root = bread @ (meat_root @ bread).T * (self.scale * math.sqrt(correction))
        blind = None
        if len(unknown):
            blind = bread @ unknown.T
            blind[np.abs(blind) < _ROUNDING * row_norms(bread)[:, np.newaxis]] = 0
        noise = bread * (self.scale * _ROUNDING)
        return replace(self.unit_estimates, root=root, refined_cov=None, noise=noise, blind=blind)

    def _leverage(self, block: Block, weights: Floats | None) -> Floats:
        bread, shift = self.unit_estimates.root, self.unit_estimates.coordinates.shift
        leverage = squared_norms(
            block, bread, shift, intercept=self.intercept, threads=self.threads
        )
        return leverage if weights is None else leverage * weights

    def _orthonormal(self, block: Block, weights: Floats | None) -> Floats:
        """The weighted rows of X B."""
        bread, shift = self.unit_estimates.root, self.unit_estimates.coordinates.shift
        rows = multiply(block, bread, shift, intercept=self.intercept, threads=self.threads)
        return rows if weights is None else rows * np.sqrt(weights)[:, np.newaxis]

    def _row_meat(self, power: int, block: Block) -> tuple[Triangle, Floats]:
        """The meat, and the influential rows of X B."""
        multiplier, weights = self.scores(block)
        leverage = self._leverage(block, weights)
        chosen = np.flatnonzero(leverage > INFLUENTIAL)
        heavy = self._orthonormal(block.take(chosen), None if weights is None else weights[chosen])
        full = leverage > FULL_LEVERAGE
        squares = (multiplier / self.scale) ** 2
        squares[full] = leverage[full] = 0
        if power:
            squares /= (1 - leverage) ** power
        scored = Block(block.x, (), squares)
        if not squares.all():
            scored = scored.take(squares > 0)
        return triangulate(scored, intercept=self.intercept, threads=self.threads), heavy

    def _merge_row_meats(
        self, a: tuple[Triangle, Floats], b: tuple[Triangle, Floats]
    ) -> tuple[Triangle, Floats]:
        return merge(a[0], b[0], threads=self.threads), np.concatenate([a[1], b[1]])

    def _cluster_sums(self, block: Block) -> Sums:
        """Each cluster's score, and then its leverage."""
        codes = block.extras[CLUSTER]
        seen = np.bincount(codes) > 0
        present, places = np.flatnonzero(seen), (np.cumsum(seen) - 1)[codes]
        multiplier, weights = self.scores(block)
        sums = group_sums(
            block,
            multiplier / self.scale,
            places,
            len(present),
            self.unit_estimates.coordinates.shift,
            intercept=self.intercept,
            threads=self.threads,
        )
        leverage = np.bincount(places, self._leverage(block, weights))
        return [(present, np.column_stack([sums, leverage]))]

    def _units(self, rows: RowSource, chosen: Booleans) -> list[Floats]:
        """For each chosen cluster, a few rows with the cross-products of its rows of X B."""
        codes, x, weights = condensed(rows.reduce(partial(self._members, chosen), merge_members))
        return np.split(self._orthonormal(Block((x,)), weights), np.flatnonzero(np.diff(codes)) + 1)

    def _members(self, chosen: Booleans, block: Block) -> list[Members]:
        wanted = chosen[block.extras[CLUSTER]]
        if not wanted.any():
            return []
        block = block if wanted.all() else block.take(wanted)
        weights = self.scores(block)[1]
        # A logit's weight can underflow, and a cluster needs some weight to be condensed.
        weights = np.ones(len(block)) if weights is None else np.maximum(weights, 1e-300)
        return [Members(block.extras[CLUSTER], block.x_matrix(), weights)]


def _own_directions(unit: Floats) -> Floats:
    """The directions in which a cluster has a leverage of 1, as rows."""
    _, values, directions = np.linalg.svd(unit, full_matrices=False)
    return np.asarray(directions[values**2 > FULL_LEVERAGE])
