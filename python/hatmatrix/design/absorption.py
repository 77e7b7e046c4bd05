"""What absorbed factors explain of each column, and how to take that off any row.

D has the indicators of the factor with the most levels, whose groups have the weights W. E has
those of the other factors, and C = D'wE is the table of the two. Without its group means, E is

    E - D inv(W) C,  with the cross-products  S = E'wE - C' inv(W) C.

So the projection on [D, E] needs only W, C and a root B of the inverse of S, and neither D nor E is
ever made. By Frisch, Waugh and Lovell, least squares on what that projection leaves has the
coefficients and the residuals of the fit with all the indicators.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, Self

import numpy as np

from hatmatrix._native import rows as native
from hatmatrix.algebra.block import Block
from hatmatrix.algebra.cross_table import CrossTable, times
from hatmatrix.algebra.rank import echelon
from hatmatrix.algebra.rows import group_sums
from hatmatrix.algebra.triangle import triangulate
from hatmatrix.arrays import Booleans, Floats, Integers
from hatmatrix.design.blocks import BLOCK_VALUES
from hatmatrix.lazy import scipy_linalg
from hatmatrix.sources.groupings import listed_groupings

# A level with less than this share of its weight left by the others depends on them.
_DEPENDENT = 1e-10
# The entries of a null vector are small whole numbers, so anything below this is a zero.
_ZERO = 1e-6
# The work for each row, past which it pays to find the distinct groups and do it once for each.
_WORTH_SORTING = 2**12


def absorbed_key(position: int) -> str:
    """Where `Block.extras` has the codes of an absorbed factor. The largest comes first."""
    return f"absorb {position}"


def absorb_options(absorb: Any) -> dict[str, Any]:
    """Each factor of an `absorb=`, a name or values, under the name that messages give it."""
    factors = listed_groupings("absorb", absorb, longest=100)
    if len(factors) == 1:
        return {"absorb": factors[0]}
    return {f"absorb[{position}]": factor for position, factor in enumerate(factors)}


@dataclass(frozen=True, eq=False, kw_only=True)
class Absorption:
    """It is saved with a model, so the names of its fields are a stored format."""

    levels: tuple[int, ...]  # how many each factor has
    weight: Floats  # W
    table: CrossTable  # C
    root: Floats  # B
    null: Floats  # the directions in the levels of E that the data do not see
    # A row for each level of D and then of E, and a column for each regressor and the response.
    effects: Floats
    rounding: Floats  # for each regressor, how much of a value may be left by rounding alone

    @property
    def rank(self) -> int:
        return self.levels[0] + int(self.root.shape[1])

    def codes(self, block: Block) -> list[Integers]:
        return [block.extras[absorbed_key(position)] for position in range(len(self.levels))]

    def by_factor(self, values: Floats) -> list[Floats]:
        """An array with a row for each level, cut into one for each factor."""
        return np.split(values, list(accumulate(self.levels[:-1])))

    def select(self, columns: Sequence[int]) -> Self:
        """For these regressors alone."""
        effects = np.ascontiguousarray(self.effects[:, [*columns, -1]])
        return replace(self, effects=effects, rounding=self.rounding[list(columns)])

    def within(self, block: Block, threads: int = 1) -> Block:
        """The regressors less their effects. Those of the response join the offset."""
        effects = [own.T for own in self.by_factor(self.effects)]
        codes = self.codes(block)
        left = native.less_effects(len(block), block.x, block.offset, codes, effects, threads)
        return replace(block, x=(left[:, :-1],), offset=left[:, -1])

    def new_rows(self, block: Block, threads: int, *, aliased: bool) -> Block:
        """As `within`, for rows that may not be estimable. These get NaN for their offset."""
        block = self.within(block, threads)
        assert block.offset is not None
        (x,) = block.x
        if aliased:  # Such a regressor must come out as zero in a row that keeps to its relation.
            x = np.where(np.abs(x) <= self.rounding, 0, x)
        return replace(block, x=(x,), offset=np.where(self.linked(block), block.offset, np.nan))

    def linked(self, block: Block) -> Booleans:
        """Whether the data determine the sum of each row's effects."""
        return np.asarray(self._squared_norms(block, self.null) < _ZERO**2)

    def leverage(self, block: Block) -> Floats:
        """What the factors add to the leverage of each row, for a weight of 1."""
        return 1 / self.weight[self.codes(block)[0]] + self._squared_norms(block, self.root)

    def q(self, block: Block, places: Integers | None = None) -> Floats:
        """The block's rows of orthonormal columns that span sqrt(w) [D, E]. They are dense.

        `places` has a column for each row's entry of D, where not all of D's are wanted.
        """
        codes = self.codes(block)
        own = np.zeros((len(block), self.levels[0] if places is None else places.max() + 1))
        columns = codes[0] if places is None else places
        own[np.arange(len(block)), columns] = 1 / np.sqrt(self.weight[codes[0]])
        rows = np.concatenate([own, self._others_times(codes, self.root)], axis=1)
        return rows if block.weights is None else rows * np.sqrt(block.weights)[:, np.newaxis]

    def hat_among(self, block: Block) -> Callable[[Floats], Floats]:
        """Multiplies columns by the part of the factors' hat matrix that is among these rows."""
        groups, *others = self.codes(block)
        present, places = np.unique(groups, return_inverse=True)
        levels = [start + own for start, own in zip(self.starts, others, strict=False)]
        weight, table = self.weight[present, np.newaxis], self.table.matrix[present]
        roots = np.sqrt(block.row_weights())

        def times(columns: Floats) -> Floats:
            no_shift = np.zeros(columns.shape[1])
            add = partial(group_sums, Block((columns,)), roots, shift=no_shift, intercept=False)
            sums = np.zeros((len(self.root), len(no_shift)))
            for codes in levels:
                add(codes, len(sums), into=sums)
            own, effects = self._solved(weight, table, add(places, len(present)), sums)
            explained = sum((effects[codes] for codes in levels), own[places])
            return np.asarray(explained * roots[:, np.newaxis])

        return times

    def rank_of(self, chosen: Booleans) -> int:
        """The rank of the indicators of some levels of [D, E]."""
        own, others = np.split(~chosen, self.levels[:1])
        # A null vector that is zero at every other level is a relation among these.
        outside = np.diag(others.astype(float))
        if own.any():
            outside += self.table.gram(own / self.weight**2)
        squares = np.linalg.eigvalsh(self.null.T @ outside @ self.null)
        return int(chosen.sum() - (squares < _ZERO).sum())

    def _squared_norms(self, block: Block, right: Floats) -> Floats:
        norms = np.zeros(len(block))
        if not right.size:
            return norms
        codes, step = self.codes(block), 1 + BLOCK_VALUES // (16 * len(right))
        for first in range(0, len(block), step):
            rows = self._others_times([own[first : first + step] for own in codes], right)
            norms[first : first + step] = np.einsum("ij,ij->i", rows, rows)
        return norms

    def _others_times(self, codes: Sequence[Integers], right: Floats) -> Floats:
        groups, *others = codes
        places: Integers | slice = slice(None)
        if right.size > _WORTH_SORTING:
            groups, places = np.unique(groups, return_inverse=True)
        rows: Floats = self.table.matrix[groups] @ right
        rows /= -self.weight[groups, np.newaxis]
        rows = rows[places]
        for start, own in zip(self.starts, others, strict=False):
            rows += right[start + own]
        return rows

    @cached_property
    def starts(self) -> list[int]:
        """Where the levels of each other factor begin in E."""
        return [0, *accumulate(self.levels[1:])]

    def explaining(self, sums: Floats) -> Floats:
        """The effects that explain most of some columns, from their weighted sums at each level."""
        own, others = np.split(sums, self.levels[:1])
        weight = self.weight[:, np.newaxis]
        return np.concatenate(self._solved(weight, self.table.matrix, own, others))

    def _solved(
        self, weight: Floats, table: Any, own: Floats, others: Floats
    ) -> tuple[Floats, Floats]:
        """The effects of D and of E, from their sums. Groups whose sums are 0 may be left out."""
        effects = self.root @ (self.root.T @ (others - times(table.T, own / weight)))
        return (own - times(table, effects)) / weight, effects

    def group_effects(self, coef: Floats) -> list[Floats]:
        """For each factor, its effects beside these coefficients.

        Of the solutions, it is the one that makes the earliest levels of the other factors zero.
        """
        own, others = np.split(self.effects @ np.append(-coef, 1), self.levels[:1])
        if self.null.size:
            first = echelon(triangulate(Block((self.null.T,)), intercept=False)).kept
            move = self.null @ np.linalg.solve(self.null[first], others[first])
            own, others = own + self.table.matrix @ move / self.weight, others - move
            others[first] = 0
        return self.by_factor(np.concatenate([own, others]))


def inverse_root(products: Floats, weight: Floats) -> tuple[Floats, Floats]:
    """B and the null space of cross-products such as S, given the weight of each level."""
    count, scale = len(weight), 1 / np.sqrt(weight)
    scaled = products * np.outer(scale, scale)
    if not count or scaled.diagonal().max() <= _DEPENDENT:
        return np.zeros((count, 0)), np.eye(count)
    factor, pivots, rank, _ = scipy_linalg.lapack.dpstrf(scaled.T, tol=_DEPENDENT, overwrite_a=True)
    kept, aliased = np.split(pivots - 1, [rank])
    inverse = np.triu(scipy_linalg.lapack.dtrtri(factor[:rank, :rank])[0])
    root, null = np.zeros((count, rank)), np.zeros((count, count - rank))
    root[kept] = inverse * scale[kept, np.newaxis]
    null[kept] = -(root[kept] @ factor[:rank, rank:]) / scale[aliased]
    null[aliased, np.arange(len(aliased))] = 1
    null[np.abs(null) < _ZERO] = 0
    return root, null
