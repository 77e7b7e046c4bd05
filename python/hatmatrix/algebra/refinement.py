"""Wins back the digits that the factorisation lost, by passes over the rows in double-double.

With B B' = inv(X'WX) from the triangle, a step is b += B B' X'W (y - X b). Since the residual, the
gradient and b all carry 32 digits, each step divides the error by about 1e16 / condition number,
however large the residual is.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from hatmatrix._native import rows as native
from hatmatrix.algebra.block import Block, RowSource
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Floats, added

_MOST_STEPS = 6
_EPSILON = 2.0**-53


class Refined(NamedTuple):
    coef: Floats
    shifted_coef: Floats
    residual_norm: Floats


class _Sums(NamedTuple):
    high: Floats
    low: Floats
    squares: Floats
    intercepts: Floats


def _two_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """a + b, and exactly what rounding took from it."""
    total = a + b
    taken = total - a
    return total, (a - (total - taken)) + (b - taken)


def _merge(a: _Sums, b: _Sums) -> _Sums:
    high, error = _two_sum(a.high, b.high)
    return _Sums(high, a.low + b.low + error, a.squares + b.squares, a.intercepts)


def _sums(
    intercept: bool, state: tuple[Floats, Floats, Floats, Floats], threads: int, block: Block
) -> _Sums:
    arrays = (block.x, block.y, block.offset, block.weights)
    return _Sums(*native.gradients(len(block), intercept, *arrays, *state, threads))


def refine(
    triangle: Triangle,
    rows: RowSource,
    root: Floats,
    start: Refined,
    condition: float,
    threads: int,
) -> Refined:
    """The fit once another step would change nothing. `root` is B, in shifted coordinates."""
    shift = triangle.shift[: triangle.parameters]
    sizes = np.abs(triangle.r[:, triangle.parameters :]).max(axis=0)
    units = np.ldexp(1.0, -np.frexp(np.maximum(sizes, 1e-300))[1])
    high, low = start.shifted_coef, np.zeros_like(start.shifted_coef)
    reach = np.abs(root).sum(axis=1)[:, None]
    result, last = start, np.inf
    for _ in range(_MOST_STEPS):
        summarise = partial(_sums, triangle.intercept, (shift, high, low, units), threads)
        sums = rows.reduce(summarise, _merge)
        effects = root.T @ (sums.high + sums.low)
        gain = np.einsum("ij,ij->j", effects, effects)
        if not gain.max() < last:
            break
        step = root @ effects / units
        coef = high + (low + step)
        if triangle.intercept:
            coef[0] = sums.intercepts + (step[0] - shift @ step)
        high, error = _two_sum(high, step)
        high, low = _two_sum(high, low + error)
        result = Refined(coef, high, np.sqrt(np.maximum(sums.squares - gain, 0)) / units)
        last = gain.max()
        # What the step may have left: in each slope, and through the shifts in the intercept.
        left = reach * (8 * _EPSILON * condition * np.sqrt(gain) / units)
        left[:1] += np.abs(shift) @ left
        if (left <= _EPSILON * np.abs(coef)).all() and (gain <= sums.squares / 2).all():
            break
    return result


def _weighted_product(intercept: bool, right: Floats, block: Block) -> Floats:
    product = native.precise_product(len(block), intercept, block.x, right, 1)
    if block.weights is not None:
        product *= np.sqrt(block.weights)[:, None]
    return product.T @ product


def refined_covariance(triangle: Triangle, rows: RowSource, root: Floats) -> Floats | None:
    """inv(X'WX) in the user's units, or None where that would leave the range of float64.

    For any U, it is U inv(Z'WZ) U' with Z = X U. With U the unshifted root, Z is all but
    orthonormal, so once Z is right to the last digit nothing else loses any.
    """
    unshifted = root.copy()
    unshifted[:1] -= triangle.shift[: triangle.parameters] @ root
    sizes = np.abs(unshifted).max(axis=1, initial=0)
    if not ((sizes == 0) | ((sizes > 1e-50) & (sizes < 1e50))).all():
        return None
    product = rows.reduce(partial(_weighted_product, triangle.intercept, unshifted), added)
    cov = unshifted @ np.linalg.solve(product, unshifted.T)
    return (cov + cov.T) / 2
