"""Which linear forms in the coefficients the data determine.

Fits are computed on shifted columns, [1, x - shift]. A form c on the user's coefficients is
c - c[0] * shift on the shifted ones, and it is estimable if that is orthogonal to the null space.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hatmatrix.arrays import Booleans, Floats, Integers
from hatmatrix.inference.hypothesis import spell

# The share of a sum's terms that may fail to cancel. It is relative, so units do not matter.
_TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The shifted coefficients, and the directions in them that the data do not see.

    Each array has a row for every coefficient. Without an intercept `shift` and `spread` are zero.
    """

    shift: Floats
    spread: Floats  # the typical size of x - shift, and 0 for the intercept
    null: Floats
    aliased: Integers  # the coefficient that is held at zero for each column of `null`

    @classmethod
    def plain(cls, count: int) -> Coordinates:
        return cls(np.zeros(count), np.zeros(count), np.zeros((count, 0)), np.zeros(0, np.intp))

    def shifted_forms(self, forms: Floats) -> Floats:
        return forms - forms[:, :1] * self.shift

    def unshifted(self, directions: Floats) -> Floats:
        """Columns of shifted coefficients as the user's coefficients."""
        result = directions.copy()
        result[:1] -= self.shift @ directions
        return result

    def overlap(self, forms: Floats, directions: Floats) -> Floats:
        """Each form times each direction in the shifted coefficients, with rounding made zero."""
        shifted = self.shifted_forms(forms)
        # A form with an intercept is a row of data, which is known only as well as its columns.
        size = np.abs(shifted) + np.abs(forms[:, :1]) * (self.spread + 1e-6 * np.abs(self.shift))
        product = shifted @ directions
        return np.where(np.abs(product) > _TOLERANCE * (size @ np.abs(directions)), product, 0.0)

    def estimable(self, forms: Floats) -> Booleans:
        return np.asarray(~self.overlap(forms, self.null).any(axis=1))

    def dependence(self) -> Floats:
        """The null space in the user's coefficients: X times each column is zero."""
        null = self.null.copy()
        null[:1] = self.overlap(np.eye(1, len(null)), self.null)
        return null

    def relations(self, names: Sequence[str], most: int = 8) -> list[str]:
        """Aliased columns in terms of the others, such as ``b = Intercept - a``."""
        texts = []
        for column, position in zip(self.dependence().T[:most], self.aliased, strict=False):
            column[position] = 0
            texts.append(f"{names[position]} = {spell(-column, names)}")
        rest = len(self.aliased) - most
        return texts + [f"and {rest} more"] * (rest > 0)
