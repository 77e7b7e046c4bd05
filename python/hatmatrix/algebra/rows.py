"""Passes over the rows of one block, in any layout and without a copy.

A row here is [1, x - shift], or x alone without an intercept. `shift` is that of a triangle: it
starts with a zero for the intercept, and what it holds for the responses is ignored. Weights play
no part.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats, Integers


def _rows(block: Block, shift: Floats, intercept: bool) -> Floats:
    z = np.hstack([np.ones((len(block), int(intercept))), block.x_matrix()])
    return z - shift[: z.shape[1]]


def multiply(
    block: Block, b: Floats, shift: Floats, *, intercept: bool, threads: int = 1
) -> Floats:
    """The rows times the matrix `b`."""
    return _rows(block, shift, intercept) @ b


def residuals(
    block: Block, shifted_coef: Floats, shift: Floats, *, intercept: bool, threads: int = 1
) -> Floats:
    """y - offset - fit, with a column for each response."""
    y = block.y_matrix() if block.offset is None else block.y_matrix() - block.offset[:, None]
    return y - multiply(block, shifted_coef, shift, intercept=intercept, threads=threads)


def squared_norms(
    block: Block, b: Floats, shift: Floats, *, intercept: bool, threads: int = 1
) -> Floats:
    """The squared length of each row of `multiply`, which is not formed."""
    norms: Floats = (multiply(block, b, shift, intercept=intercept, threads=threads) ** 2).sum(1)
    return norms


def group_sums(
    block: Block,
    values: Floats,
    codes: Integers,
    groups: int,
    shift: Floats,
    *,
    intercept: bool,
    threads: int = 1,
) -> Floats:
    """For each code below `groups`, the sum of values[i] * row i over the rows that have it."""
    z = _rows(block, shift, intercept)
    sums = np.zeros((groups, z.shape[1]))
    np.add.at(sums, codes, z * values[:, None])
    return sums


def fingerprint(arrays: Sequence[NDArray[Any]], *, threads: int = 1) -> tuple[int, bool]:
    """A hash of the values of 1-D and 2-D arrays, and whether all of them are finite."""
    return hash(tuple(a.tobytes() for a in arrays)), all(np.isfinite(a).all() for a in arrays)
