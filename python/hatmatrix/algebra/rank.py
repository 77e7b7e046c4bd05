"""Which columns of a triangle are independent, by a rule that neither units nor origins affect."""

from typing import NamedTuple

import numpy as np

from hatmatrix._native import qr as native
from hatmatrix.algebra.triangle import Triangle, r_factor
from hatmatrix.arrays import Floats, Integers


class Echelon(NamedTuple):
    """A triangle, rotated so that its independent columns form a triangle of their own.

    `r` has the shape and the cross-products of the triangle's. An aliased column is zero below the
    rows of the kept columns before it. Below row `rank`, a response holds what the fit leaves.
    """

    kept: Integers
    r: Floats
    inverse: Floats  # of r[:rank, kept]
    # For each column that is not kept, the responses last: its coefficients on the kept ones, and
    # the length of a remainder that would be mere rounding.
    relations: Floats
    limits: Floats
    row_norms: Floats  # of the inverse
    # For each response: the length of its residual, and the likely relative error of its fit.
    residual_norm: Floats
    errors: Floats
    condition: float  # roughly, with the columns scaled to one length

    @property
    def rank(self) -> int:
        return len(self.kept)

    def rise_without(self, columns: slice) -> float:
        """By how much the last response's RSS rises without some columns, if none is aliased."""
        count = columns.stop - columns.start
        if count == 1:
            return float(self.relations[columns.start, -1] / self.row_norms[columns.start]) ** 2
        r = r_factor(np.column_stack([self.inverse[columns].T, self.r[: self.rank, -1]]))
        return float(np.square(r[:count, -1]).sum())


def echelon(triangle: Triangle, *, threads: int = 1) -> Echelon:
    """Keep each column, in order, unless those kept before it explain it up to rounding."""
    shift = triangle.shift if triangle.intercept else None
    inherited = triangle.inherited_rounding
    return Echelon(*native.echelon(triangle.r, shift, inherited, triangle.parameters, threads))
