from typing import Any

from numpy.typing import NDArray

from hatmatrix.algebra.block import Pieces
from hatmatrix.arrays import Floats, Integers

def triangulate(
    rows: int,
    intercept: bool,
    x: Pieces,
    y: Pieces,
    offset: Floats | None,
    roots: Floats | None,
    try_products: bool,
    threads: int,
    /,
) -> tuple[Floats, Floats, bool]:
    """R of roots * [1, X - shift, Y - offset - shift], the shift, and `Triangle.from_products`."""

def stack_folds(
    rows: int,
    intercept: bool,
    x: Pieces,
    y: Pieces,
    offset: Floats | None,
    roots: Floats | None,
    codes: Integers,
    shifts: Floats,
    threads: int,
    /,
) -> Floats:
    """Side by side, a few rows for each fold that have the cross-products of its own."""

def decompose(matrix: NDArray[Any], threads: int, /) -> tuple[Floats, Floats]: ...
def round_shifts(r: Floats, shift: Floats, /) -> tuple[Floats, Floats]: ...
def rounding_levels(r: Floats, shift: Floats | None, /) -> Floats: ...
def echelon(
    r: Floats, shift: Floats | None, inherited: Floats | None, parameters: int, threads: int, /
) -> tuple[Integers, Floats, Floats, Floats, Floats, Floats, Floats, Floats, float]:
    """The fields of `hatmatrix.algebra.rank.Echelon`."""

def solve(
    a: NDArray[Any], b: NDArray[Any], tolerance: float, threads: int, /
) -> tuple[Floats, bool, Floats | None, Floats | float]:
    """R of [a, b], and `Triangle.from_products`.

    Then x and the RSS, if a has full rank and x needs no refinement.
    """
