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
    threads: int,
    /,
) -> tuple[float, float, Floats, Floats]:
    """The loss, the least information of a row, the gradient, and R with a last column of zeros."""
