"""The one rule that decides rank, which neither units nor origins affect."""

from dataclasses import dataclass

import numpy as np

from hatmatrix.algebra.triangle import Triangle, r_factor
from hatmatrix.arrays import Booleans, Floats


@dataclass(frozen=True, eq=False)
class Echelon:
    """A triangle, rotated so that its independent columns form a triangle of their own.

    `kept` marks those among the parameters. `r` has the shape and the cross products of the
    triangle's, `r[:rank, :parameters][:, kept]` is upper triangular, and `inverse` is its inverse.
    An aliased column is zero below the rows of the kept columns before it. Below row `rank`, a
    response holds what the fit leaves of it.
    """

    kept: Booleans
    r: Floats
    inverse: Floats

    @property
    def rank(self) -> int:
        return len(self.inverse)


def noise(triangle: Triangle) -> Floats:
    """For each column, the length below which a part of it may be mere rounding."""
    r = triangle.r
    raw = r + r[:, :1] * triangle.shift
    lengths: Floats = 1e-13 * np.hypot.reduce(r, axis=0) + 2.0**-50 * np.hypot.reduce(raw, axis=0)
    return lengths


def echelon(triangle: Triangle, *, threads: int = 1) -> Echelon:
    """Keep each column, in order, unless those kept before it explain it up to rounding."""
    r, levels = triangle.r.copy(), noise(triangle)
    kept = np.zeros(triangle.parameters, dtype=bool)
    inverse = np.zeros((len(r), len(r)))
    k = 0
    for j in range(len(kept)):
        relation = inverse[:k, :k] @ r[:k, j]
        if k < len(r) and r[k + 1 :, j].any():
            rest = r_factor(r[k:, j:], threads)
            r[k:, j:] = 0
            r[k : k + len(rest), j:] = rest
        limit = np.hypot.reduce([levels[j], *(relation * levels[: len(kept)][kept])])
        if k < len(r) and r[k, j] > limit:
            inverse[: k + 1, k] = np.append(-relation, 1) / r[k, j]
            kept[j], k = True, k + 1
        else:
            r[k:, j] = 0
    return Echelon(kept, r, inverse[:k, :k])
