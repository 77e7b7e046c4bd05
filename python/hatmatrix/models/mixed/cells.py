"""The one pass of a mixed model. A cell is the rows that share their group in every grouping.

The columns are [1, slopes, X, y]. Each cell's rows are rotated into at most as many as there are
random columns, the 1 among them. The rest are zero in those columns, and go into one triangle.
Rotated rows are rows like any other, so two summaries merge by rotating them again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hatmatrix._native import mixed as native
from hatmatrix.algebra.block import Block, RowSource
from hatmatrix.algebra.portions import merge_portions
from hatmatrix.algebra.triangle import check_range, r_factor
from hatmatrix.arrays import Floats, Integers


@dataclass(frozen=True, eq=False)
class Rotated:
    """Rows with the cross-products of the data less `shift`, within every cell and in all."""

    rows: Floats
    codes: Integers  # for each of `rows`, its group in each grouping
    within: Floats
    shift: Floats
    n: int
    log_weight: float


def rotate_rows(
    rows: RowSource, groupings: Sequence[str], slopes: Sequence[int], fixed: int
) -> Rotated:
    """The summary of all the rows. `slopes` are places in `Block.x`, whose first `fixed` are X."""
    leading = 1 + len(slopes)
    join = partial(_joined, leading)
    merge = partial(merge_portions, size=_size, join=join)
    return join(rows.reduce(partial(_summarise, groupings, slopes, fixed), merge))


def _summarise(
    groupings: Sequence[str], slopes: Sequence[int], fixed: int, block: Block
) -> list[Rotated]:
    columns: list[NDArray[Any]] = []
    for piece in block.x:
        columns.extend(np.atleast_2d(piece.T))
    x = (*(columns[at] for at in slopes), *columns[:fixed])
    codes = [block.extras[name] for name in groupings]
    rotated = _rotate(replace(block, x=x), codes, 1 + len(slopes), intercept=True)
    if block.weights is not None:
        rotated = replace(rotated, log_weight=float(np.log(block.weights).sum()))
    return [rotated]


def _rotate(block: Block, codes: list[Integers], leading: int, *, intercept: bool) -> Rotated:
    cells, tops, within, shift = native.rotate(
        len(block), intercept, block.x, block.y, block.offset, block.weights, codes, leading
    )
    check_range(tops)
    check_range(within)
    rows, own = tops.T, cells.reshape(-1, len(codes))
    if leading > 1:
        filled = np.flatnonzero(rows[:, :leading].any(axis=1))
        rows, own = rows[filled], own[filled // leading]
    return Rotated(rows, own, within, shift, len(block), 0.0)


def _size(part: Rotated) -> int:
    return len(part.rows) + len(part.within)


def _joined(leading: int, parts: list[Rotated]) -> Rotated:
    if len(parts) == 1:
        return parts[0]
    # The heaviest part's shift lies nearest to the joint mean.
    shift = max(parts, key=lambda part: np.square(part.rows[:, 0]).sum()).shift
    rows = np.concatenate([part.rows + part.rows[:, :1] * (part.shift - shift) for part in parts])
    codes = np.concatenate([part.codes.T for part in parts], axis=1)
    joined = _rotate(Block((rows,)), list(codes), leading, intercept=False)
    return replace(
        joined,
        within=r_factor(np.concatenate([part.within for part in (*parts, joined)])),
        shift=shift,
        n=sum(part.n for part in parts),
        log_weight=sum(part.log_weight for part in parts),
    )
