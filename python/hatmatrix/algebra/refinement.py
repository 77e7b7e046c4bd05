"""The passes in double-double with which cpp/core/solution.hpp wins back the digits of a fit."""

from functools import partial
from typing import TypeAlias

from hatmatrix._native import rows as native
from hatmatrix.algebra.block import Block, RowSource
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Floats, added

# The two parts of X'W r; r'W r; and the intercepts without the shift, which no row changes.
_Sums: TypeAlias = tuple[Floats, Floats, Floats, Floats]


def _merge(a: _Sums, b: _Sums) -> _Sums:
    (a_high, a_low, a_squares, intercepts), (b_high, b_low, b_squares, _) = a, b
    high = a_high + b_high
    taken = high - a_high
    rounded_off = (a_high - (high - taken)) + (b_high - taken)
    return high, a_low + b_low + rounded_off, a_squares + b_squares, intercepts


def _sums(
    intercept: bool, state: tuple[Floats, Floats, Floats, Floats], threads: int, block: Block
) -> _Sums:
    arrays = (block.x, block.y, block.offset, block.weights)
    return native.gradients(len(block), intercept, *arrays, *state, threads)


def gradients(
    triangle: Triangle, rows: RowSource, threads: int, high: Floats, low: Floats, units: Floats
) -> _Sums:
    """X'W r and r'W r, for the residuals r of the coefficients high + low, times `units`."""
    state = triangle.shift, high, low, units
    return rows.reduce(partial(_sums, triangle.intercept, state, threads), _merge)


def _block_gram(intercept: bool, right: Floats, block: Block) -> Floats:
    return native.precise_gram(len(block), intercept, block.x, block.weights, right)


def gram(triangle: Triangle, rows: RowSource, right: Floats) -> Floats:
    """Z'WZ, for Z = X `right`."""
    return rows.reduce(partial(_block_gram, triangle.intercept, right), added)
