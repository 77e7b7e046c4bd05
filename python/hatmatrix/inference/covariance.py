"""Sandwich covariances, for any model whose score is a multiple of each row of the design.

With B B' = inv(X'WX) and m_i x_i the score of row i, the sandwich is B B' M B B'. The meat M sums
the squared scores of rows or of clusters, so its root is one more triangle.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, Protocol, TypeAlias, TypeVar, get_args

import numpy as np

from hatmatrix.algebra.block import Block, RowSource
from hatmatrix.algebra.triangle import Triangle, merge, r_factor, triangulate
from hatmatrix.arrays import Booleans, Floats, Integers
from hatmatrix.errors import DataError, check_choice
from hatmatrix.inference.clusters import CLUSTER as CLUSTER
from hatmatrix.inference.clusters import GROUPINGS, Members, are_alike, condensed, merge_members
from hatmatrix.inference.estimates import Estimates, row_norms
from hatmatrix.inference.group_totals import GroupTotals, Portions
from hatmatrix.inference.leverage import FULL_LEVERAGE, HatMatrix
from hatmatrix.inference.meat_moments import INFLUENTIAL, Meat, contenders, leading, orthogonal
from hatmatrix.inference.robust_df import RobustDf
from hatmatrix.inference.two_way import Pairs, TwoWay
from hatmatrix.lazy import scipy_linalg

T = TypeVar("T")

Covariance: TypeAlias = Literal["classical", "HC0", "HC1", "HC2", "HC3"]
# A robust standard error under this share of the classical one is the rounding of zero residuals.
_ROUNDING = 1e-9

# For a block: each row's multiplier m, and its weight in X'WX (None for all ones).
Scores: TypeAlias = Callable[[Block], tuple[Floats, Floats | None]]
# The power of 1 - leverage that divides each squared residual.
_POWERS = {"HC2": 1, "HC3": 2}
# The rows for each coefficient in a sample that shows whether clusters are alike.
_SAMPLED = 400
# The clusters' scores, their weights, and a sample of their rows.
_Survey: TypeAlias = tuple[Portions, Portions, list[Members]]


class CountedRows(RowSource, Protocol):
    @property
    def n(self) -> int: ...

    @property
    def pass_cost(self) -> str:
        """As for a design: "reading" unless the rows are in memory."""

    def reduce(
        self,
        summarise: Callable[[Block], T],
        merge: Callable[[T, T], T],
        *,
        side_by_side: bool = False,
    ) -> T: ...


@dataclass(frozen=True, eq=False)
class Grouping:
    """What the passes found of one grouping."""

    key: str
    clusters: int
    meat_root: Floats
    units: list[Floats]  # the orthogonal rows of X B of the leading clusters
    shares: Floats | None  # of the weight, if the clusters differ in nothing else

    @cached_property
    def unknown(self) -> list[Floats]:
        """For each leading cluster, the directions in which it has a leverage of 1."""
        return [unit[np.square(unit).sum(axis=1) > FULL_LEVERAGE] for unit in self.units]

    @property
    def has_own_effects(self) -> bool:
        return sum(len(directions) > 0 for directions in self.unknown) == self.clusters


_COVARIANCES = get_args(Covariance)


def check_covariance(covariance: object, *, clustered: bool) -> None:
    check_choice("covariance", covariance, _COVARIANCES)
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
        power, df = _POWERS.get(kind, 0), n - self._bread.shape[1] - self._absorbed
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
        return replace(
            estimates, robust_df=self._df_of_units(moments, found, np.arange(len(found)))
        )

    def by_cluster(
        self, rows: CountedRows, counts: tuple[int, ...], n: int | None = None
    ) -> Estimates:
        """From the codes of one or two groupings in `Block.extras`, which have `counts` clusters.

        The factor is G / (G - 1), for the fewer clusters. Given `n` it is CR1.
        """
        if min(counts) < 2:
            raise DataError("cluster= has one value in the rows used; it needs at least two")
        keyed = dict(zip(GROUPINGS, counts, strict=False))
        if len(counts) == 2:
            pairs = Pairs.of(rows, (counts[0], counts[1]))
            if pairs.occurring == max(counts):  # One grouping is nested in the other.
                del keyed[GROUPINGS[counts.index(pairs.occurring)]]
        groupings = [self._grouping(rows, key, clusters) for key, clusters in keyed.items()]
        each = [self._one_way(one, self._correction([one], n)) for one in groupings]
        if len(each) == 1:
            return each[0]

        correction, unknown = self._correction(groupings, n), self._unknown(groupings)
        meat_root = r_factor(np.vstack([one.meat_root for one in groupings]), self.threads)
        added = self._estimates(meat_root, correction, unknown)
        twice = self._estimates(self._pair_meat(rows, pairs), correction, unknown[:0])
        two_way = TwoWay(counts, each[0].root, each[1].root, added.root, twice.root)
        df, robust_df = min(counts) - 1, None
        for one_way in sorted(each, key=lambda estimates: -estimates.df):
            if one_way.robust_df is not None:
                robust_df = replace(one_way.robust_df, other=robust_df)
        if robust_df is not None:
            robust_df = replace(robust_df, most_df=float(df))
        return replace(added, root=two_way.root(), two_way=two_way, df=df, robust_df=robust_df)

    def _unknown(self, groupings: list[Grouping]) -> Floats:
        """Orthonormal directions in X B, which span those that one cluster decides."""
        own = [directions for one in groupings for directions in one.unknown]
        unknown = np.concatenate([np.zeros((0, self._bread.shape[1])), *own])
        if len(groupings) < 2 or not len(unknown):
            return unknown
        # The effects of two groupings share a direction, such as the intercept's.
        _, lengths, axes = np.linalg.svd(unknown, full_matrices=False)
        return np.asarray(axes[lengths > 1e-6])

    def _correction(self, groupings: list[Grouping], n: int | None) -> float:
        clusters = min(one.clusters for one in groupings)
        factor = 1 if n is None else (n - 1) / (n - self._parameters(groupings))
        return clusters / (clusters - 1) * factor

    def _parameters(self, groupings: list[Grouping]) -> int:
        """How many coefficients CR1 counts."""
        parameters: int = self._bread.shape[1]
        if nested := [one for one in groupings if one.has_own_effects]:
            # Effects nested in the clusters take nothing from the other scores. They count as one.
            parameters -= len(self._unknown(nested)) - 1
        return parameters

    def _one_way(self, grouping: Grouping, correction: float) -> Estimates:
        clusters, units, shares = grouping.clusters, grouping.units, grouping.shares
        estimates = self._estimates(grouping.meat_root, correction, self._unknown([grouping]))
        if not math.isinf(estimates.df):
            estimates = replace(estimates, df=clusters - 1)
        moments = Meat(self._bread, self._shift, clusters, correction, clusters - 1)
        if units:
            starts = np.cumsum([0, *map(len, units[:-1])])
            return replace(
                estimates, robust_df=self._df_of_units(moments, np.concatenate(units), starts)
            )
        if shares is not None and shares.max() * self._bread.shape[1] > INFLUENTIAL:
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

    # What `AbsorbedSandwich` does otherwise

    @property
    def _absorbed(self) -> int:
        """How many coefficients have no column."""
        return 0

    @property
    def _whole_hat(self) -> HatMatrix:
        return self._hat

    def _cluster_hat(self, clusters: int) -> HatMatrix:
        """That whose leverages choose the leading clusters."""
        return self._hat

    def _contenders(self, block: Block, leverage: Floats) -> Integers:
        return contenders(leverage)

    def _df_of_units(self, moments: Meat, rows: Floats, starts: Integers) -> RobustDf | None:
        return moments.df_of_units(rows, starts)

    def _sampling_step(self, n: int, clusters: int) -> int:
        parameters = self._bread.shape[1]
        return n // (_SAMPLED * parameters) if 0 < parameters <= 100 else 0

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
        leverage = self._whole_hat.leverage(block, weights)
        chosen = self._contenders(block, leverage)
        heavy = self._whole_hat.q(block.take(chosen), None if weights is None else weights[chosen])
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

    def _score_totals(self, rows: CountedRows, groups: int) -> GroupTotals:
        in_turn = rows.pass_cost != "reading"
        return GroupTotals(groups, self._shift, self.intercept, self.threads, in_turn)

    def _value_totals(self, rows: CountedRows, groups: int) -> GroupTotals:
        """For one value of each row, given with an empty block."""
        return replace(self._score_totals(rows, groups), shift=np.zeros(1), intercept=True)

    def _grouping(self, rows: CountedRows, key: str, clusters: int) -> Grouping:
        """One pass, if a sample of the rows shows the clusters to be alike.

        Large clusters usually are, and going through all their rows would cost several fits.
        """
        step = self._sampling_step(rows.n, clusters)
        of_scores, of_sizes = self._score_totals(rows, clusters), self._value_totals(rows, clusters)

        def summarise(block: Block) -> _Survey:
            (multiplier, weights), codes = self.scores(block), block.extras[key]
            return (
                of_scores.of_block(block, multiplier / self.scale, codes),
                of_sizes.of_block(
                    Block(()), np.ones(len(block)) if weights is None else weights, codes
                ),
                [self._sample(block, codes, weights, step)] if step >= 4 else [],
            )

        def merged(a: _Survey, b: _Survey) -> _Survey:
            return of_scores.merge(a[0], b[0]), of_sizes.merge(a[1], b[1]), a[2] + b[2]

        scores, sizes, samples = rows.reduce(summarise, merged, side_by_side=True)
        meat_root = r_factor(of_scores.total(scores), self.threads)
        shares = of_sizes.total(sizes)[:, 0]
        shares = shares / shares.sum()
        if samples and are_alike(samples, shares):
            return Grouping(key, clusters, meat_root, [], shares)
        return Grouping(key, clusters, meat_root, self._leading_clusters(rows, key, clusters), None)

    def _sample(self, block: Block, codes: Integers, weights: Floats | None, step: int) -> Members:
        """One row of X B in each `step`, at uneven places, lest a period in the rows hide some."""
        at = np.arange(0, len(block) - step + 1, step)
        at += np.random.default_rng(0).integers(step, size=len(at))
        some = Block(block.x).take(at)
        stands_for = step * (np.ones(len(at)) if weights is None else weights[at])
        return Members(codes[at], self._hat.q(some, None), stands_for)

    def _leading_clusters(self, rows: CountedRows, key: str, clusters: int) -> list[Floats]:
        """Orthogonal rows of X B for each cluster of most leverage; none if none is influential."""
        totals = self._value_totals(rows, clusters)

        def leverages(block: Block) -> Portions:
            by_row = self._cluster_hat(clusters).leverage(block, self.scores(block)[1])
            return totals.of_block(Block(()), by_row, block.extras[key])

        leverage = totals.total(rows.reduce(leverages, totals.merge))[:, 0]
        if leverage.max() <= INFLUENTIAL:
            return []
        return self._units(rows, key, leading(leverage))

    def _units(self, rows: CountedRows, key: str, chosen: Booleans) -> list[Floats]:
        members = rows.reduce(partial(self._members, key, chosen), merge_members)
        codes, x, weights = condensed(members)
        units = np.split(self._hat.q(Block((x,)), weights), np.flatnonzero(np.diff(codes)) + 1)
        return [orthogonal(unit) for unit in units]

    def _members(self, key: str, chosen: Booleans, block: Block) -> list[Members]:
        wanted = chosen[block.extras[key]]
        if not wanted.any():
            return []
        block = block if wanted.all() else block.take(wanted)
        weights = self.scores(block)[1]
        # A logit's weight can underflow, and a cluster needs some weight to be condensed.
        weights = np.ones(len(block)) if weights is None else np.maximum(weights, 1e-300)
        return [Members(block.extras[key], block.x_matrix(), weights)]

    def _pair_meat(self, rows: CountedRows, pairs: Pairs) -> Floats:
        """The root of the meat of the pairs of clusters. Only the repeated ones need a sum.

        In a panel each pair is one row, and a sum for each would be as large as the data.
        """
        totals = self._score_totals(rows, pairs.sums)

        def summarise(block: Block) -> tuple[Floats, Portions]:
            multiplier = self.scores(block)[0] / self.scale
            places = pairs.places(block)
            block, shared, sums = Block(block.x), places >= 0, []
            if shared.all():
                return np.zeros((0, len(self._shift))), totals.of_block(block, multiplier, places)
            if shared.any():
                sums = totals.of_block(block.take(shared), multiplier[shared], places[shared])
                block, multiplier = block.take(~shared), multiplier[~shared]
            scores = np.empty((len(multiplier), len(self._shift)), order="F")
            scores[:, : self.intercept] = 1
            if block.x:
                slopes = slice(self.intercept, None)
                np.subtract(block.x_matrix(), self._shift[slopes], out=scores[:, slopes])
            scores *= multiplier[:, np.newaxis]
            return r_factor(scores, self.threads) if len(scores) else scores, sums

        def merged(
            a: tuple[Floats, Portions], b: tuple[Floats, Portions]
        ) -> tuple[Floats, Portions]:
            sums = totals.merge(a[1], b[1]) if a[1] and b[1] else a[1] + b[1]
            both = np.vstack([a[0], b[0]])
            return r_factor(both) if len(both) else both, sums

        root, sums = rows.reduce(summarise, merged)
        return (
            r_factor(np.vstack([root, r_factor(totals.total(sums), self.threads)]))
            if sums
            else root
        )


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
