"""Sandwich covariances, for any model whose score is a multiple of each row of the design.

With B B' = inv(X'WX) and m_i x_i the score of row i, the sandwich is B B' M B B'. The meat M sums
the squared scores of rows or of clusters, so its root is one more triangle.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Protocol, TypeAlias, get_args

import numpy as np

from hatmatrix.algebra.block import Block, RowSource
from hatmatrix.algebra.rows import group_sums
from hatmatrix.algebra.triangle import Triangle, merge, r_factor, triangulate
from hatmatrix.arrays import Booleans, Floats
from hatmatrix.errors import DataError, check_choice
from hatmatrix.inference.clusters import (
    Members,
    Sums,
    are_alike,
    condensed,
    merge_members,
    merge_sums,
    renumbered,
    summed,
    total,
)
from hatmatrix.inference.estimates import Estimates, row_norms
from hatmatrix.inference.leverage import FULL_LEVERAGE, HatMatrix
from hatmatrix.inference.meat_moments import INFLUENTIAL, Meat, contenders, leading, orthogonal
from hatmatrix.lazy import scipy_linalg

Covariance: TypeAlias = Literal["classical", "HC0", "HC1", "HC2", "HC3"]
CLUSTER = "cluster"
# A robust standard error under this share of the classical one is the rounding of zero residuals.
_ROUNDING = 1e-9

# For a block: each row's multiplier m, and its weight in X'WX (None for all ones).
Scores: TypeAlias = Callable[[Block], tuple[Floats, Floats | None]]
# The power of 1 - leverage that divides each squared residual.
_POWERS = {"HC2": 1, "HC3": 2}
# The rows for each coefficient in a sample that shows whether clusters are alike.
_SAMPLED = 400
# The clusters' scores, their weights, and a sample of their rows.
_Survey: TypeAlias = tuple[Sums, Sums, list[Members]]


class CountedRows(RowSource, Protocol):
    @property
    def n(self) -> int: ...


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
        meat, found = rows.reduce(partial(self._row_meat, power), self._merge_row_meats)
        root = meat.r.copy()
        if self.intercept and len(root):
            root[0] += root[0, 0] * (meat.shift - self._shift)
        correction = n / df if kind == "HC1" and df else 1
        leverage = np.square(found).sum(axis=1)
        full = leverage > FULL_LEVERAGE
        estimates = self._estimates(root, correction, found[full])
        if not (leverage[~full] > INFLUENTIAL).any():
            return estimates
        found = found[leading(leverage)]
        moments = Meat(self._bread, self._shift, n, correction, df, power)
        return replace(estimates, robust_df=moments.df_of_units(found, np.arange(len(found))))

    def by_cluster(self, rows: CountedRows, clusters: int, n: int | None = None) -> Estimates:
        """From the codes in `Block.extras`, times G / (G - 1). Given `n`, it is CR1."""
        if clusters < 2:
            raise DataError("cluster= has one value in the rows used; it needs at least two")
        parameters = self._bread.shape[1]
        scores, shares, alike = self._survey(rows, clusters)
        units = [] if alike else self._leading_clusters(rows, clusters)
        # The directions in which a cluster has a leverage of 1.
        own = [unit[np.square(unit).sum(axis=1) > FULL_LEVERAGE] for unit in units]
        unknown = np.concatenate([np.zeros((0, parameters)), *own])
        if sum(len(directions) > 0 for directions in own) == clusters:
            # Effects nested in the clusters take nothing from the other scores. They count as one.
            parameters -= len(unknown) - 1
        correction = clusters / (clusters - 1) * (1 if n is None else (n - 1) / (n - parameters))
        estimates = self._estimates(r_factor(scores, self.threads), correction, unknown)
        if not math.isinf(estimates.df):
            estimates = replace(estimates, df=clusters - 1)
        moments = Meat(self._bread, self._shift, clusters, correction, clusters - 1)
        if units:
            starts = np.cumsum([0, *map(len, units[:-1])])
            return replace(estimates, robust_df=moments.df_of_units(np.concatenate(units), starts))
        if alike and shares.max() * parameters > INFLUENTIAL:
            return replace(estimates, robust_df=moments.df_of_shares(shares))
        return estimates

    @property
    def _bread(self) -> Floats:
        return self.unit_estimates.root

    @property
    def _shift(self) -> Floats:
        return self.unit_estimates.coordinates.shift

    @property
    def _hat(self) -> HatMatrix:
        return HatMatrix(self._bread, self._shift, self.intercept, self.threads)

    def _estimates(self, meat_root: Floats, correction: float, unknown: Floats) -> Estimates:
        """`unknown` has the directions in X B that one unit decides, and no residual shows."""
        bread = self._bread
        root = bread @ (meat_root @ bread).T * (self.scale * math.sqrt(correction))
        blind = _echelon_basis(bread @ unknown.T, row_norms(bread)) if len(unknown) else None
        noise = bread * (self.scale * _ROUNDING)
        return replace(self.unit_estimates, root=root, refined_cov=None, noise=noise, blind=blind)

    def _row_meat(self, power: int, block: Block) -> tuple[Triangle, Floats]:
        """The meat, and the rows of X B that may be among the `leading` ones of all the blocks."""
        multiplier, weights = self.scores(block)
        leverage = self._hat.leverage(block, weights)
        chosen = contenders(leverage)
        heavy = self._hat.q(block.take(chosen), None if weights is None else weights[chosen])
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
        found = np.concatenate([a[1], b[1]])
        found = found[contenders(np.einsum("ij,ij->i", found, found))]
        return merge(a[0], b[0], threads=self.threads), found

    def _survey(self, rows: CountedRows, clusters: int) -> tuple[Floats, Floats, bool]:
        """Each cluster's score and share of the weight, and whether a sample shows them alike.

        Large clusters usually are, and going through all their rows would cost several fits.
        """
        parameters = self._bread.shape[1]
        step = rows.n // (_SAMPLED * parameters) if 0 < parameters <= 100 else 0

        def summarise(block: Block) -> _Survey:
            multiplier, weights = self.scores(block)
            present, places = renumbered(block.extras[CLUSTER], clusters)
            scores = group_sums(
                block,
                multiplier / self.scale,
                places,
                len(present),
                self._shift,
                intercept=self.intercept,
                threads=self.threads,
            )
            sizes = summed(weights, places, len(present))
            sample = [self._sample(block, weights, step)] if step >= 4 else []
            return [(present, scores)], [(present, sizes)], sample

        def merged(a: _Survey, b: _Survey) -> _Survey:
            return merge_sums(clusters, a[0], b[0]), merge_sums(clusters, a[1], b[1]), a[2] + b[2]

        scores, sizes, samples = rows.reduce(summarise, merged)
        shares = total(clusters, sizes)[:, 0]
        shares = shares / shares.sum()
        return total(clusters, scores), shares, bool(samples) and are_alike(samples, shares)

    def _sample(self, block: Block, weights: Floats | None, step: int) -> Members:
        """One row of X B in each `step`, at uneven places, lest a period in the rows hide some."""
        at = np.arange(0, len(block) - step + 1, step)
        at += np.random.default_rng(0).integers(step, size=len(at))
        some = Block(block.x).take(at)
        stands_for = step * (np.ones(len(at)) if weights is None else weights[at])
        return Members(block.extras[CLUSTER][at], self._hat.q(some, None), stands_for)

    def _leading_clusters(self, rows: RowSource, clusters: int) -> list[Floats]:
        """Orthogonal rows of X B for each cluster of most leverage; none if none is influential."""

        def leverages(block: Block) -> Sums:
            present, places = renumbered(block.extras[CLUSTER], clusters)
            by_row = self._hat.leverage(block, self.scores(block)[1])
            return [(present, summed(by_row, places, len(present)))]

        leverage = total(clusters, rows.reduce(leverages, partial(merge_sums, clusters)))[:, 0]
        if leverage.max() <= INFLUENTIAL:
            return []
        members = rows.reduce(partial(self._members, leading(leverage)), merge_members)
        codes, x, weights = condensed(members)
        units = np.split(self._hat.q(Block((x,)), weights), np.flatnonzero(np.diff(codes)) + 1)
        return [orthogonal(unit) for unit in units]

    def _members(self, chosen: Booleans, block: Block) -> list[Members]:
        wanted = chosen[block.extras[CLUSTER]]
        if not wanted.any():
            return []
        block = block if wanted.all() else block.take(wanted)
        weights = self.scores(block)[1]
        # A logit's weight can underflow, and a cluster needs some weight to be condensed.
        weights = np.ones(len(block)) if weights is None else np.maximum(weights, 1e-300)
        return [Members(block.extras[CLUSTER], block.x_matrix(), weights)]


def _echelon_basis(directions: Floats, sizes: Floats) -> Floats:
    """Columns with the span of these, which tell no more: the given ones would give away rows.

    `sizes` has the scale of each coefficient.
    """
    scaled = directions.T / np.maximum(sizes, 1e-300)
    scaled[np.abs(scaled) < _ROUNDING] = 0
    r, order = scipy_linalg.qr(scaled, mode="r", pivoting=True)
    basis = scipy_linalg.solve_triangular(r[:, : len(r)], r)[:, np.argsort(order)]
    basis[np.abs(basis) < _ROUNDING] = 0
    return np.ascontiguousarray((basis * sizes).T)
