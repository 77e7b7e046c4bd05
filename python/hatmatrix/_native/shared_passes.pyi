from collections.abc import Sequence
from typing import TypeAlias

from hatmatrix.algebra.block import Pieces
from hatmatrix.arrays import Floats

# The family, the number of rows, the intercept, x, y, the offset, the weights and the shift.
_Rows: TypeAlias = tuple[
    tuple[str, float], int, bool, Pieces, Pieces, Floats | None, Floats | None, Floats
]
_Sums: TypeAlias = tuple[float, float, Floats, Floats]

def evaluate_each(
    rows: _Rows,
    columns: Sequence[Sequence[int]],
    coefs: Sequence[Sequence[float]],
    threads: int,
    /,
) -> list[_Sums]:
    """As `newton.evaluate` for each model, but with a stack of triangles in place of R."""

def minorant(rows: _Rows, coef: Floats, axes: Floats, negligible: float, threads: int, /) -> _Sums:
    """As `newton.evaluate`, with curvatures that hold in the ellipsoid of `axes` about `coef`."""
