"""Sandwiches where factors were absorbed, and still count in leverages and corrections.

The meat needs only what the factors leave of the regressors. Its df, and the question whether one
row or cluster decides an estimate, need the whole hat matrix. So a unit's rows of Q go on past the
columns X B: in a small fit with all the columns of the factors, and otherwise with one column that
gives each row its whole length.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from hatmatrix.algebra.block import Block, stacked
from hatmatrix.algebra.rows import group_sums
from hatmatrix.algebra.triangle import r_factor
from hatmatrix.arrays import Booleans, Floats, Integers, rows_by_code
from hatmatrix.design.absorbing import AbsorbedDesign
from hatmatrix.design.absorption import Absorption
from hatmatrix.design.nesting import Nesting, nesting
from hatmatrix.inference.covariance import CountedRows, Grouping, Sandwich
from hatmatrix.inference.estimates import Estimates
from hatmatrix.inference.leverage import HatMatrix
from hatmatrix.inference.meat_moments import Meat, contenders, on_own_axes, orthogonal, stacks
from hatmatrix.inference.robust_df import RobustDf

# Rows times the squared rank, up to which the factors' columns of Q are made.
_MOST_WORK = 2**26
# Up to these sizes a unit is gone through for its whole leverage, and past them for that of X B.
_MOST_ROWS, _MOST_CLUSTERS = 2**17, 2_000
# Of the values of X in the leading clusters. More are condensed, which loses their levels.
_MOST_HELD = 2**21
# A cluster whose part of the hat matrix may be of higher rank is searched by Lanczos's method, in
# so many steps.
_LOW_RANK, _STEPS, _STEPS_TO_CONVERGE = 96, 8, 24
# The leverage on X B alone past which the factors may bring a direction's up to 1.
_DOMINANT = 0.6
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
        if np.vdot(parts, parts) <= _ZERO**2:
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
        effects = self.absorption.rank_of(levels) + len(self._unknown(nested))
        return self._rank - (effects + min(map(self._lost_effects, nested))) + 1

    def _lost_effects(self, grouping: Grouping) -> int:
        """How many sums of the clusters' own columns the factors hold, as they do the constant."""
        apart = sum(len(self._on_regressors(directions)) for directions in grouping.unknown)
        return apart - len(self._unknown([grouping]))

    def _units(self, rows: CountedRows, key: str, chosen: Booleans) -> list[Floats]:
        held = rows.reduce(partial(_rows_of, key, chosen, _MOST_HELD), partial(_join, _MOST_HELD))
        if held is not None:
            return self._units_of(stacked(held), key, _STEPS)
        # Only a cluster that may decide an estimate is then worth holding.
        units, codes = super()._units(rows, key, chosen), np.flatnonzero(chosen)
        places = [at for at, unit in enumerate(units) if _dominant(unit).size]
        if places:
            wanted = np.isin(np.arange(len(chosen)), codes[places])
            held = rows.reduce(partial(_rows_of, key, wanted, math.inf), partial(_join, math.inf))
            units = [np.pad(unit, [(0, 0), (0, 1)]) for unit in units]
            for at, unit in zip(places, self._units_of(stacked(held or ()), key, 1), strict=True):
                units[at] = unit
        return units

    def _units_of(self, block: Block, key: str, steps: int) -> list[Floats]:
        members = [rows for _, rows in rows_by_code(block.extras[key])]
        if self._in_full:
            q = self._whole_hat.q(block, block.weights)
            return [orthogonal(q[own]) for own in members]
        q, levels = self._hat.q(block, block.weights), replace(block, x=())
        sizes, columns = np.array([len(own) for own in members]), q.shape[1]
        groups, places = _groups_within(block.extras[key], self.absorption.codes(block)[0])
        widths = columns + groups + self.absorption.root.shape[1]
        large = (np.minimum(sizes, widths) > _LOW_RANK) | (sizes * widths > _MOST_HELD)
        units: dict[int, Floats] = {}
        for alike in stacks(sizes * (groups.max() + 1) + groups, sizes * widths):
            if large[alike[0]]:
                for at in alike:
                    units[at] = self._large_unit(q[members[at]], levels.take(members[at]), steps)
            else:
                own = np.concatenate([members[at] for at in alike])
                whole = np.hstack([q[own], self.absorption.q(levels.take(own), places[own])])
                stack = whole.reshape(len(alike), -1, whole.shape[1])
                units.update(zip(alike, _small_units(stack, columns), strict=True))
        return [units[at] for at in range(len(members))]

    def _by_cell(self, q: Floats, levels: Block) -> tuple[Floats, Block]:
        """Fewer rows with the same cross-products of X B and the factors, where cells repeat.

        Each cell of the factors becomes one row. What that leaves of X B is orthogonal to the
        factors, so its triangle follows in rows that have no weight in them.
        """
        cells, *others = self.absorption.codes(levels)
        for codes, count in zip(others, self.absorption.levels[1:], strict=True):
            cells = np.unique(cells, return_inverse=True)[1] * count + codes
        _, first, cells = np.unique(cells, return_index=True, return_inverse=True)
        if not q.size or len(first) + q.shape[1] > 0.75 * len(q):
            return q, levels
        weights = np.bincount(cells, levels.row_weights())
        shares = np.sqrt(levels.row_weights() / weights[cells])
        no_shift = np.zeros(q.shape[1])
        sums = group_sums(Block((q,)), shares, cells, len(first), shift=no_shift, intercept=False)
        left = r_factor(q - shares[:, np.newaxis] * sums[cells])
        levels = levels.take(np.pad(first, (0, len(left))))
        return np.vstack([sums, left]), replace(levels, weights=np.pad(weights, (0, len(left))))

    def _large_unit(self, q: Floats, levels: Block, steps: int) -> Floats:
        """As `_small_units`, with axes sought only where `steps` of the hat matrix take X B."""
        q, levels = self._by_cell(q, levels)
        of_factors = self.absorption.hat_among(levels)

        def hat(columns: Floats) -> Floats:
            return q @ (q.T @ columns) + of_factors(columns)

        # An axis whose leverage may be 1 must be found to the last digits.
        basis = _reached(hat, q @ _dominant(q), _STEPS_TO_CONVERGE)
        near = _reached(hat, q, steps)
        basis = _reached(hat, np.hstack([basis, near]), 1) if basis.size else near
        if not basis.size:
            return np.zeros((1, q.shape[1] + 1))
        leverage, axes = np.linalg.eigh(basis.T @ hat(basis))
        rows = axes.T @ (basis.T @ q)
        rest = np.sqrt(np.maximum(leverage - np.square(rows).sum(axis=1), 0))
        return np.column_stack([rows, rest])


def _groups_within(clusters: Integers, groups: Integers) -> tuple[Integers, Integers]:
    """How many groups each cluster that occurs has, and the place of each row's among those."""
    count = int(groups.max()) + 1
    pairs, pair_of_row = np.unique(clusters.astype(np.int64) * count + groups, return_inverse=True)
    _, first, counts = np.unique(pairs // count, return_index=True, return_counts=True)
    places = np.arange(len(pairs)) - np.repeat(first, counts)
    return counts, places[pair_of_row]


def _small_units(stack: Floats, columns: int) -> list[Floats]:
    """From clusters' whole rows of Q: X B on the axes of each one's hat matrix, and one column."""
    rows, real = on_own_axes(stack)
    rest = np.linalg.norm(rows[..., columns:], axis=-1, keepdims=True)
    rows = np.concatenate([rows[..., :columns], rest], axis=-1)
    return [unit[kept] for unit, kept in zip(rows, real, strict=True)]


def _dominant(rows: Floats) -> Floats:
    """A column for each direction in X B of which a cluster's rows hold the greater part."""
    shares, axes = np.linalg.eigh(rows.T @ rows)
    return np.asarray(axes[:, shares > _DOMINANT])


def _reached(times: Callable[[Floats], Floats], start: Floats, steps: int) -> Floats:
    """An orthonormal basis of these columns, and of their products with powers of a matrix."""
    basis, new = np.zeros((len(start), 0)), start
    for step in range(steps if start.size else 0):
        new = times(new) if step else new
        size = np.linalg.norm(new)
        for _ in range(2):  # Once leaves rounding.
            new = new - basis @ (basis.T @ new)
        axes, lengths, _ = np.linalg.svd(new, full_matrices=False)
        new = axes[:, lengths > 1e-12 * size]
        if not new.size:
            break
        new = np.linalg.qr(new - basis @ (basis.T @ new)).Q
        basis = np.hstack([basis, new])
    return basis


def _rows_of(key: str, chosen: Booleans, most: float, block: Block) -> list[Block] | None:
    own = Block(block.x, (), block.weights, None, block.extras).take(chosen[block.extras[key]])
    return _join(most, [own], [])


def _join(most: float, a: list[Block] | None, b: list[Block] | None) -> list[Block] | None:
    """Both lists, or None once they hold over so many values of X."""
    if a is None or b is None or sum(block.x[0].size for block in a + b) > most:
        return None
    return a + b
