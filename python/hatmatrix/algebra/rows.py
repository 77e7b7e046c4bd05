"""Passes over the rows of one block, in any layout and without a copy.

A row here is [1, x - shift], or x alone without an intercept. `shift` is that of a triangle: it
starts with a zero for the intercept, and what it holds for the responses is ignored. Weights play
no part.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hatmatrix._native import rows as native
from hatmatrix.algebra.block import Block, width
from hatmatrix.arrays import Floats, Integers


def multiply(
    block: Block, b: Floats, shift: Floats, *, intercept: bool, threads: int = 1
) -> Floats:
    """The rows times the matrix `b`."""
    return native.multiply(len(block), intercept, block.x, (), None, shift, b, threads)


def product(a: Floats, b: Floats, threads: int = 1) -> Floats:
    """a @ b. NumPy's would leave its threads spinning, which slows our next pass."""
    return native.multiply(len(a), False, (a,), (), None, np.zeros(len(b)), b, threads)


def residuals(
    block: Block, shifted_coef: Floats, shift: Floats, *, intercept: bool, threads: int = 1
) -> Floats:
    """y - offset - fit, with a column for each response."""
    return native.multiply(
        len(block), intercept, block.x, block.y, block.offset, shift, shifted_coef, threads
    )


def squared_norms(
    block: Block, b: Floats, shift: Floats, *, intercept: bool, threads: int = 1
) -> Floats:
    """The squared length of each row of `multiply`, which is not formed."""
    return native.squared_norms(len(block), intercept, block.x, shift, b, threads)


def group_sums(
    block: Block,
    values: Floats,
    codes: Integers,
    groups: int,
    shift: Floats,
    *,
    intercept: bool,
    threads: int = 1,
    into: Floats | None = None,
) -> Floats:
    """For each code below `groups`, the sum of values[i] * row i over the rows that have it.

    They are added `into` a C-ordered matrix, if one is given.
    """
    sums = np.zeros((groups, intercept + width(block.x))) if into is None else into
    native.add_group_sums(len(block), intercept, block.x, shift, values, codes, sums.T, threads)
    return sums


def fingerprint(arrays: Sequence[NDArray[Any]], *, threads: int = 1) -> tuple[int, bool]:
    """A hash of the values of 1-D and 2-D arrays, and whether all of them are finite."""
    return native.fingerprint(len(arrays[0]) if arrays else 0, tuple(arrays), threads)
