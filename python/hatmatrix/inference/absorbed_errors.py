"""Sandwiches where factors were absorbed, and still count in leverages and corrections.

The meat needs only what the factors leave of the regressors. Its df, and the question whether one
row or cluster decides an estimate, need the whole hat matrix. So a unit's rows of Q go on past the
columns X B: in a small fit with all the columns of the factors, and otherwise with one column that
gives each row its whole length.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from hatmatrix.algebra.block import Block, stacked
from hatmatrix.algebra.triangle import r_factor
from hatmatrix.arrays import Booleans, Floats, Integers
from hatmatrix.design.absorbing import AbsorbedDesign
from hatmatrix.design.absorption import Absorption
from hatmatrix.design.nesting import Nesting, nesting
from hatmatrix.inference.covariance import CountedRows, Grouping, Sandwich
from hatmatrix.inference.estimates import Estimates
from hatmatrix.inference.leverage import HatMatrix
from hatmatrix.inference.meat_moments import Meat, contenders, orthogonal
from hatmatrix.inference.robust_df import RobustDf

# Rows times the squared rank, up to which the factors' columns of Q are made.
_MOST_WORK = 2**26
# Up to these sizes a unit is gone through for its whole leverage, and past them for that of X B.
_MOST_ROWS, _MOST_CLUSTERS = 2**17, 2_000
# Of the values of X in the leading clusters. More are condensed, which loses their levels.
_MOST_HELD = 2**21
# A cluster with more rows is searched only so many steps of the hat matrix away from X B.
_FEW_ROWS, _STEPS = 64, 8
_ZERO = 1e-6


@dataclass(frozen=True, eq=False)
class _WholeHat(HatMatrix):
    absorption: Absorption
    in_full: bool  # whether `q` has all the columns of the factors

    def leverage(self, block: Block, weights: Floats | None) -> Floats:
        return super().leverage(block, weights) + self._of_factors(block)

    def _of_factors(self, block: Block) -> Floats:
        return self.absorption.leverage(block) * block.row_weights()

    def q(self, block: Block, weights: Floats | None) -> Floats:
        more = self.absorption.q(block) if self.in_full else np.sqrt(self._of_factors(block))
        return np.column_stack([super().q(block, weights), more])


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbedSandwich(Sandwich):
    absorption: Absorption
    n: int

    @property
    def _absorbed(self) -> int:
        return self.absorption.rank

    @property
    def _rank(self) -> int:
        return int(self._bread.shape[1]) + self._absorbed

    @property
    def _in_full(self) -> bool:
        return self.n * self._rank**2 <= _MOST_WORK

    @property
    def _whole_hat(self) -> HatMatrix:
        return _WholeHat(
            self._bread, self._shift, False, self.threads, self.absorption, self._in_full
        )

    def _contenders(self, block: Block, leverage: Floats) -> Integers:
        if self.n > _MOST_ROWS:
            leverage = self._hat.leverage(block, block.weights)
        return contenders(leverage)

    def _estimates(self, meat_root: Floats, correction: float, unknown: Floats) -> Estimates:
        return super()._estimates(meat_root, correction, self._on_regressors(unknown))

    def _on_regressors(self, directions: Floats) -> Floats:
        """Orthonormal rows that span the parts of these in X B."""
        parts = directions[:, : self._bread.shape[1]]
        if not parts.size:
            return parts[:0]
        _, lengths, axes = np.linalg.svd(parts, full_matrices=False)
        return np.asarray(axes[lengths > _ZERO])

    def _df_of_units(self, moments: Meat, rows: Floats, starts: Integers) -> RobustDf | None:
        columns = self._bread.shape[1]
        if not columns:
            return None
        if self._in_full:
            bread = np.pad(self._bread, [(0, 0), (0, rows.shape[1] - columns)])
            return replace(moments, bread=bread).df_of_units(rows, starts)
        if moments.units == self.n > _MOST_ROWS:
            moments = replace(moments, usual_leverage=self._absorbed / self.n)
        return moments.df_of_units(rows[:, :columns], starts, np.square(rows).sum(axis=1))

    # Clusters

    @cached_property
    def _nestings(self) -> dict[str, Nesting]:
        return {}

    def _grouping(self, rows: CountedRows, key: str, clusters: int) -> Grouping:
        assert isinstance(rows, AbsorbedDesign)
        found = super()._grouping(rows, key, clusters)
        self._nestings[key] = nesting(rows, key, clusters)
        return found

    def _is_small(self, clusters: int) -> bool:
        return self.n <= _MOST_ROWS and clusters <= _MOST_CLUSTERS

    def _sampling_step(self, n: int, clusters: int) -> int:
        return 0 if self._is_small(clusters) else super()._sampling_step(n, clusters)

    def _cluster_hat(self, clusters: int) -> HatMatrix:
        return self._whole_hat if self._is_small(clusters) else self._hat

    def _unknown(self, groupings: list[Grouping]) -> Floats:
        columns = self._bread.shape[1]
        own = [directions[:, :columns] for one in groupings for directions in one.unknown]
        return self._on_regressors(np.concatenate([np.zeros((0, columns)), *own]))

    def _parameters(self, groupings: list[Grouping]) -> int:
        nested = [g for g in groupings if self._nestings[g.key].everywhere or g.has_own_effects]
        if not nested:
            return self._rank
        levels = np.any([self._nestings[one.key].levels for one in nested], axis=0)
        return self._rank - self.absorption.rank_of(levels) - len(self._unknown(nested)) + 1

    def _units(self, rows: CountedRows, key: str, chosen: Booleans) -> list[Floats]:
        held = rows.reduce(partial(_rows_of, key, chosen), _while_few)
        if held is None:
            return super()._units(rows, key, chosen)
        block = stacked(held)
        order = np.argsort(block.extras[key], kind="stable")
        members = np.split(order, np.flatnonzero(np.diff(block.extras[key][order])) + 1)
        if self._in_full:
            q = self._whole_hat.q(block, block.weights)
            return [
                orthogonal(q[own] if len(own) <= q.shape[1] else r_factor(q[own]))
                for own in members
            ]
        q = self._hat.q(block, block.weights)
        return [self._unit(q[own], block.take(own)) for own in members]

    def _unit(self, q: Floats, block: Block) -> Floats:
        """A cluster's rows of X B on the axes of its part of the hat matrix, and one column."""
        of_factors = self.absorption.hat_among(block)
        basis = np.eye(len(q)) if len(q) <= _FEW_ROWS else _reached(of_factors, q)
        rows = basis.T @ q
        leverage, axes = np.linalg.eigh(rows @ rows.T + basis.T @ of_factors(basis))
        rows = axes.T @ rows
        rest = np.sqrt(np.maximum(leverage - np.square(rows).sum(axis=1), 0))
        return np.column_stack([rows, rest])


def _reached(times: Callable[[Floats], Floats], start: Floats) -> Floats:
    """An orthonormal basis of what some steps of a symmetric operator reach from these columns."""
    basis, new = np.zeros((len(start), 0)), start
    for _ in range(_STEPS):
        size = np.linalg.norm(new)
        for _ in range(2):  # Once leaves rounding.
            new = new - basis @ (basis.T @ new)
        axes, lengths, _ = np.linalg.svd(new, full_matrices=False)
        axes = axes[:, lengths > 1e-8 * size]
        if not axes.size:
            break
        basis, new = np.hstack([basis, axes]), times(axes)
    return basis if basis.size else np.eye(len(start), 1)


def _rows_of(key: str, chosen: Booleans, block: Block) -> list[Block] | None:
    return _while_few(
        [Block(block.x, (), block.weights, None, block.extras).take(chosen[block.extras[key]])], []
    )


def _while_few(a: list[Block] | None, b: list[Block] | None) -> list[Block] | None:
    if a is None or b is None or sum(block.x[0].size for block in a + b) > _MOST_HELD:
        return None
    return a + b
