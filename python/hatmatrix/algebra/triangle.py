"""The triangle of a QR factorisation: all that least squares needs to know of the rows."""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hatmatrix._native import qr as native
from hatmatrix.algebra.block import Block, width
from hatmatrix.algebra.rows import fingerprint
from hatmatrix.arrays import Floats, Integers
from hatmatrix.errors import DataError


@dataclass(eq=False, slots=True)
class Triangle:
    """R of sqrt(w) * [1, X - shift, Y - offset - shift], which has q columns.

    `r` is upper trapezoidal, min(n, q) by q, with no negative number on its diagonal. Without an
    intercept there is no column of ones and `shift` is zeros. With one, `shift` starts with a zero
    and goes on with a round number near each column's mean, which gives away no row's value.
    """

    r: Floats
    shift: Floats
    intercept: bool
    responses: int
    n: int
    log_weight: float = 0.0
    # Where factors were absorbed: their rank, and the `rounding` of the columns before that.
    absorbed: int = 0
    inherited_rounding: Floats | None = None
    # Whether some rows came by their cross-products, so that a fit needs refining sooner.
    from_products: bool = False

    @property
    def parameters(self) -> int:
        """The columns before the responses, the intercept among them."""
        return len(self.shift) - self.responses

    @property
    def centred(self) -> Floats:
        """R of [X, Y] about their means; `r` itself if there is no intercept."""
        return self.r[1:, 1:] if self.intercept else self.r

    @property
    def means(self) -> Floats:
        """What `centred` took off each of its columns: weighted means, or else zeros."""
        if not self.intercept:
            return np.zeros_like(self.shift)
        means: Floats = self.shift[1:] + self.r[0, 1:] / self.r[0, 0]
        return means

    @property
    def total_weight(self) -> float:
        """The sum of the weights. Only an intercept records it; without one this is `n`."""
        return float(self.r[0, 0] ** 2) if self.intercept and self.n else float(self.n)

    @property
    def total_norm(self) -> float:
        """The length of the last response in `centred`; 0 if it is constant."""
        column, level = self.r[:, -1].tolist(), 0.0
        if self.intercept:
            # The length that the response would have if every row held its mean.
            level = abs(column.pop(0) + self.shift.item(-1) * self.r.item(0, 0))
        total = math.hypot(*column)
        return total if total > 2 * sys.float_info.epsilon * level else 0.0

    @property
    def rounding(self) -> Floats:
        """For each column, the length below which a part of it may be mere rounding."""
        own = native.rounding_levels(self.r, self.shift if self.intercept else None)
        return own if self.inherited_rounding is None else np.maximum(own, self.inherited_rounding)

    def select(
        self,
        x_columns: Iterable[int] | None = None,
        responses: Iterable[int] | None = None,
        *,
        threads: int = 1,
    ) -> "Triangle":
        """The triangle of these columns of X and of Y, in this order. None stands for all.

        X is counted without the intercept, which is always kept.
        """
        first, count = int(self.intercept), self.parameters
        x = range(first, count) if x_columns is None else [first + at for at in x_columns]
        y = range(count, len(self.shift)) if responses is None else [count + at for at in responses]
        columns = [*range(first), *x, *y]
        if x_columns is None:
            # X is triangular already, so only the corner below it needs work.
            r = np.asfortranarray(self.r[: len(columns), columns])
            if len(y) and len(r) > count:
                r[count:, count:] = r_factor(self.r[count:, y], threads)
        else:
            r = r_factor(self.r[:, columns], threads)
        inherited = None if self.inherited_rounding is None else self.inherited_rounding[columns]
        shift = self.shift[columns]
        return replace(self, r=r, shift=shift, responses=len(y), inherited_rounding=inherited)


def triangulate(block: Block, *, intercept: bool, threads: int = 1) -> Triangle:
    """Reduce a block to its triangle, in one pass."""
    n, weights = len(block), block.weights
    roots = None if weights is None else np.sqrt(weights)
    table = n, intercept, block.x, block.y, block.offset, roots
    r, shift, from_products = native.triangulate(*table, True, threads)
    check_range(r)
    log_weight = 0.0 if roots is None else 2 * float(np.log(roots, out=roots).sum())
    return Triangle(r, shift, intercept, width(block.y), n, log_weight, from_products=from_products)


def triangulate_parts(
    block: Block, parts: Sequence[Integers], *, intercept: bool, threads: int = 1
) -> list[Triangle]:
    """In one pass, the triangle of each of a few sets of rows, which together are the block.

    Each set must have more rows than columns.
    """
    weights, codes = block.weights, np.empty(len(block), np.intp)
    shifts = []
    for code, rows in enumerate(parts):
        codes[rows] = code
        # A few rows give a shift near the mean, if the heaviest is among them.
        heaviest = rows[0 if weights is None else weights[rows].argmax()]
        few = block.take(np.append(rows[:: len(rows) // 16 + 1], heaviest))
        shifts.append(triangulate(few, intercept=intercept).shift)
    roots = None if weights is None else np.sqrt(weights)
    table = len(block), intercept, block.x, block.y, block.offset, roots
    stacks = native.stack_folds(*table, codes, np.transpose(shifts), threads)
    triangles = []
    for rows, shift, stack in zip(parts, shifts, np.hsplit(stacks, len(parts)), strict=True):
        r = r_factor(stack, threads)
        check_range(r)
        r, rounded = native.round_shifts(r, shift) if intercept else (r, shift)
        log_weight = 0.0 if weights is None else float(np.log(weights[rows]).sum())
        triangles.append(Triangle(r, rounded, intercept, width(block.y), len(rows), log_weight))
    return triangles


def check_range(r: Floats) -> None:
    """Finite rows give a finite triangle unless they are at the very end of float64's range."""
    _, finite = fingerprint([r])
    if not finite:
        raise DataError("the data hold numbers too large to work with (past 1e270); rescale them")


def merge(a: Triangle, b: Triangle, *, threads: int = 1) -> Triangle:
    """The triangle of the rows of both."""
    if a.n == 0 or b.n == 0:
        return b if a.n == 0 else a
    if a.intercept and b.r[0, 0] > a.r[0, 0]:
        a, b = b, a  # the heavier part's shift lies nearer to the joint mean
    # With the rows interleaved, the zeros gather at the bottom, where the kernel skips them.
    pairs = min(len(a.r), len(b.r))
    stacked = np.empty((len(a.r) + len(b.r), len(a.shift)), order="F")
    stacked[: 2 * pairs : 2], stacked[1 : 2 * pairs : 2] = a.r[:pairs], b.r[:pairs]
    stacked[2 * pairs :] = max(a.r, b.r, key=len)[pairs:]
    if a.intercept:
        stacked[1] += b.r[0, 0] * (b.shift - a.shift)
    r, shift = r_factor(stacked, threads), a.shift
    if a.intercept:
        # A column that was constant in each part still has one of its values for a shift.
        r, shift = native.round_shifts(r, shift)
    both = Triangle(r, shift, a.intercept, a.responses, a.n + b.n, a.log_weight + b.log_weight)
    both.from_products = a.from_products or b.from_products
    return both


def r_factor(matrix: Floats, threads: int = 1, *, weights: Floats | None = None) -> Floats:
    """R of any matrix, with no negative number on its diagonal. R'R has the rows' `weights`."""
    roots = None if weights is None else np.sqrt(weights)
    return native.triangulate(len(matrix), False, (matrix,), (), None, roots, False, threads)[0]
