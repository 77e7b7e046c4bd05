"""The triangle of rows that fall into cells, at a cost for each row that ignores their number.

Within a cell some columns x are constant, as are those that code a factor among rows of one level.
With z for the other columns and the responses of a row, and m and W for a cell's weighted mean of
z and total weight,

    sum of w [x, z]'[x, z]  =  sum over cells of W [x, m]'[x, m]  +  sum of w [0, z - m]'[0, z - m].

One pass gives the means and the triangle of z - m, as `CellSums` that merge as triangles do. The
columns x are then made once for each cell.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from hatmatrix._native import cells as native
from hatmatrix.algebra.block import Block, Pieces, width
from hatmatrix.algebra.triangle import Triangle, merge, r_factor, triangulate
from hatmatrix.arrays import Floats, Integers

T = TypeVar("T")

_LIGHT = 2.0**-200
_VALUES_AT_ONCE = 2**23


@dataclass(frozen=True)
class CellSums:
    """The weight and the means of each cell, and the triangle of what the means leave.

    Means have a column for each cell, and are `rough + fine`, which keeps all their digits.
    """

    weight: Floats
    rough: Floats
    fine: Floats
    within: Triangle


def sum_by_cell(block: Block, cell: NDArray[np.int32], cells: int) -> CellSums:
    """The sums of z = [x, y - offset], where each row has a `cell` below `cells`."""
    z = np.empty((width(block.x) + width(block.y), len(block)))
    np.concatenate([np.atleast_2d(piece.T) for piece in (*block.x, *block.y)], out=z)
    if block.offset is not None:
        z[width(block.x) :] -= block.offset
    deviations, weight, rough, fine = native.centre(z.T, cell, cells, block.weights)
    within = triangulate(Block((deviations,), (), block.weights), intercept=False)
    return CellSums(weight, rough.T, fine.T, within)


def merge_cells(a: CellSums, b: CellSums) -> CellSums:
    """The sums of the rows of both."""
    weight = a.weight + b.weight
    share = b.weight / np.where(weight > 0, weight, 1)
    gap = (b.rough - a.rough) + (b.fine - a.fine)
    seen = a.weight > 0
    both = seen & (b.weight > 0)
    within = merge(a.within, b.within)
    if both.any():
        # Two means of one cell add their squared gap, with the weight Wa Wb / (Wa + Wb).
        gaps = Block((gap[:, both].T,), (), (a.weight * share)[both])
        within = replace(within, r=merge(within, triangulate(gaps, intercept=False)).r)
    rough = np.where(seen, a.rough, b.rough)
    return CellSums(weight, rough, np.where(seen, a.fine + share * gap, b.fine), within)


@dataclass(frozen=True)
class CellRows:
    """One row for each cell that has any: its constant columns, and the means of the others.

    `regressors(cells, means)` gives the `columns` of X for some cells. `varying` are the places in
    X of the regressors among z. If there are none and there is one response, this is a `RowSource`
    with the same least-squares fit as all the rows, to the last digit.
    """

    sums: CellSums
    regressors: Callable[[Integers, Floats], Pieces]
    columns: int
    varying: Sequence[int]

    def triangle(self, *, intercept: bool, threads: int = 1) -> Triangle:
        """The triangle of all the rows."""
        sums, within = self.sums, self.sums.within
        origin = np.zeros(len(sums.rough))
        if intercept:
            origin = sums.rough @ (sums.weight / sums.weight.sum())
        means = (sums.rough - origin[:, np.newaxis]) + sums.fine
        blocks = (self._block(cells, means) for cells in self._filled())
        triangles = (triangulate(b, intercept=intercept, threads=threads) for b in blocks)
        between = reduce(partial(merge, threads=threads), triangles)

        size = len(between.shift)
        places = [*(intercept + at for at in self.varying), *range(between.parameters, size)]
        r = np.zeros((min(within.n, size), size))
        r[: len(between.r)] = between.r
        shift = between.shift.copy()
        if intercept:
            r[0, places] += r[0, 0] * shift[places]
            shift[places] = origin
        # The rows within cells are zero up to the first varying column, so only a corner changes.
        corner = places[0]
        spread = np.zeros((len(within.r), size))
        spread[:, places] = within.r
        stacked = np.concatenate([r[corner:, corner:], spread[:, corner:]])
        r[corner:, corner:] = r_factor(stacked, threads)[: len(r[corner:])]
        return replace(between, r=r, shift=shift, n=within.n, log_weight=within.log_weight)

    def reduce(self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        return reduce(merge, map(summarise, self._stand_ins()))

    def _stand_ins(self) -> Iterator[Block]:
        sums, portions = self.sums, self._filled()
        for cells in portions:
            # The offset carries the part of each mean that one float cannot.
            yield replace(self._block(cells, sums.rough), offset=-sums.fine[0, cells])
        # The squares within cells, as a row so light that it pulls on no coefficient.
        first = self._block(portions[0][:1], sums.rough)
        light = first.row_weights() * _LIGHT
        yield replace(first, weights=light, offset=sums.within.r[0] / np.sqrt(light))

    def _filled(self) -> list[Integers]:
        """The cells that have rows, in portions small enough to code at once."""
        filled = np.flatnonzero(self.sums.weight)
        step = max(_VALUES_AT_ONCE // self.columns, 2 * self.columns)
        return [filled[first : first + step] for first in range(0, len(filled), step)]

    def _block(self, cells: Integers, all_means: Floats) -> Block:
        x, y = np.split(all_means[:, cells], [len(self.varying)])
        return Block(self.regressors(cells, x.T), (y.T,), self.sums.weight[cells])
