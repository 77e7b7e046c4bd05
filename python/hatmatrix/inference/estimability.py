"""Which linear forms in the coefficients the data determine.

Fits are computed on shifted columns, [1, x - shift]. A form c on the user's coefficients is
c - c[0] * shift on the shifted ones, and it is estimable if that is orthogonal to the null space.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hatmatrix.arrays import Booleans, Floats, Integers
from hatmatrix.inference.hypothesis import spell

# The share of a sum's terms that may fail to cancel. It is relative, so units do not matter.
_TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The shifted coefficients, and the directions in them that the data do not see.

    Without an intercept `shift` and `spread` are zero.
    """

    shift: Floats
    spread: Floats  # the typical size of x - shift, and 0 for the intercept
    # Each aliased column in terms of the kept ones. For wide data the null space is far larger.
    links: Floats
    aliased: Integers  # the coefficients that are held at zero, in order

    @classmethod
    def about(cls, shift: Floats) -> Coordinates:
        """Those of a model in which no column is aliased."""
        return cls(shift, np.zeros(len(shift)), np.zeros((len(shift), 0)), np.zeros(0, np.intp))

    @cached_property
    def kept(self) -> Integers:
        return np.delete(np.arange(len(self.shift)), self.aliased)

    def shifted_forms(self, forms: Floats) -> Floats:
        return forms - forms[:, :1] * self.shift

    def unshifted(self, directions: Floats) -> Floats:
        """Columns of shifted coefficients as the user's coefficients."""
        result = directions.copy()
        result[:1] -= self.shift.dot(directions)
        return result

    def _sizes(self, forms: Floats, shifted: Floats) -> Floats:
        # A form with an intercept is a row of data, which is known only as well as its columns.
        return np.abs(shifted) + np.abs(forms[:, :1]) * (self.spread + 1e-6 * np.abs(self.shift))

    def overlap(self, forms: Floats, directions: Floats) -> Floats:
        """Each form times each direction in the shifted coefficients, with rounding made zero."""
        shifted = self.shifted_forms(forms)
        return _beyond_rounding(
            shifted @ directions, self._sizes(forms, shifted) @ np.abs(directions)
        )

    def unseen(self, forms: Floats) -> Floats:
        """The `overlap` with the null space, which is not formed."""
        shifted = self.shifted_forms(forms)
        sizes = self._sizes(forms, shifted)
        return _beyond_rounding(
            shifted[:, self.aliased] - shifted[:, self.kept] @ self.links,
            sizes[:, self.aliased] + sizes[:, self.kept] @ np.abs(self.links),
        )

    def estimable(self, forms: Floats) -> Booleans:
        return np.asarray(~self.unseen(forms).any(axis=1))

    def unit_forms(self, positions: Integers) -> Floats:
        """The forms that pick these coefficients."""
        forms = np.zeros((len(positions), len(self.shift)))
        forms[np.arange(len(positions)), positions] = 1
        return forms

    @cached_property
    def user_links(self) -> Floats:
        """`links` among the user's columns, which differ from the shifted ones by the intercept."""
        links = self.links.copy()
        if self.shift.any() and self.kept[0] == 0:
            links[0] = -self.unseen(self.unit_forms(self.kept[:1]))[0]
        return links

    @cached_property
    def determined(self) -> Booleans:
        """Whether each coefficient, taken as a form, is `estimable`."""
        determined = np.zeros(len(self.shift), bool)
        determined[self.kept] = ~self.user_links.any(axis=1) if len(self.aliased) else True
        return determined

    def if_determined(self, by_coefficient: Floats) -> Floats:
        """The same array, changed in place to NaN for the coefficients that are not."""
        if len(self.aliased):
            by_coefficient[~self.determined] = np.nan
        return by_coefficient

    def relations(self, names: Sequence[str], most: int = 8) -> list[str]:
        """Aliased columns in terms of the others, such as ``b = Intercept - a``."""
        kept = [names[position] for position in self.kept]
        texts = [
            f"{names[position]} = {spell(column, kept)}"
            for column, position in zip(self.user_links.T[:most], self.aliased, strict=False)
        ]
        if len(self.aliased) > most:
            texts.append(f"and {len(self.aliased) - most} more")
        return texts


def _beyond_rounding(sums: Floats, sizes: Floats) -> Floats:
    return np.where(np.abs(sums) > _TOLERANCE * sizes, sums, 0.0)
