from collections.abc import Sequence
from typing import TypeAlias

from hatmatrix.algebra.block import Pieces
from hatmatrix.arrays import Floats, Integers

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

def gradients_without_folds(rows: _Rows, folds: Integers, coefs: Floats, threads: int, /) -> Floats:
    """Column k has the gradient, at column k of `coefs`, of the rows whose fold is not k."""

def with_firths_additions(rows: _Rows, coef: Floats, root: Floats, threads: int, /) -> _Sums:
    """As `newton.evaluate`, once each row has gained half its leverage in each outcome."""

def minorant(rows: _Rows, coef: Floats, axes: Floats, negligible: float, threads: int, /) -> _Sums:
    """As `newton.evaluate`, with curvatures that hold in the ellipsoid of `axes` about `coef`."""
