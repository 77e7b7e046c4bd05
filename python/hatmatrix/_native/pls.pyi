from typing import TypeAlias

from hatmatrix.arrays import Floats, Integers

# x, centre, row_factor, column_factor
_Standardised: TypeAlias = tuple[Floats, Floats, Floats, Floats]
# The number found, x_weights, y_weights, basis, x_effects, y_effects, lengths, rss
_Extracted: TypeAlias = tuple[int, Floats, Floats, Floats, Floats, Floats, Floats, Floats]

def column_lengths(matrix: Floats, /) -> Floats: ...
def column_sums(z: _Standardised, threads: int, /) -> tuple[Floats, Floats]: ...
def cross_products(z: _Standardised, y: Floats, rows: Integers, threads: int, /) -> Floats: ...
def row_products(z: _Standardised, rows: Integers, threads: int, /) -> Floats: ...
def multiply(z: _Standardised, right: Floats, transposed: bool, threads: int, /) -> Floats: ...
def nipals(
    z: _Standardised,
    y: Floats,
    noise: Floats,
    size: float,
    independent: bool,
    count: int,
    threads: int,
    /,
) -> _Extracted: ...
def nipals_of_products(
    sums: Floats, gaps: Floats, factor: Floats, covariance: Floats, count: int, /
) -> _Extracted: ...
