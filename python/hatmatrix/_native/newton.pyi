from hatmatrix.algebra.block import Pieces
from hatmatrix.arrays import Floats

def evaluate(
    family: tuple[str, float],
    rows: int,
    intercept: bool,
    x: Pieces,
    y: Pieces,
    offset: Floats | None,
    weights: Floats | None,
    shift: Floats,
    coef: Floats,
    information: bool,
    observed: bool,
    try_products: bool,
    threads: int,
    /,
) -> tuple[float, float, Floats, Floats, float, float]:
    """The fields of `newton.Sums`."""

def inverse_triangle(r: Floats, space: Floats, /) -> Floats: ...
def step(r: Floats, gradient: Floats, space: Floats, /) -> tuple[Floats, Floats, float, float]:
    """`newton.inverse_root`; Newton's step; its length in standard errors, and in the space."""
