from collections.abc import Callable

from hatmatrix.arrays import Booleans, Floats, Integers

def solve(
    r: Floats,
    shift: Floats | None,
    inherited: Floats | None,
    from_products: bool,
    parameters: int,
    tolerance: float,
    gradients: Callable[[Floats, Floats, Floats], tuple[Floats, Floats, Floats, Floats]] | None,
    gram: Callable[[Floats], Floats] | None,
    threads: int,
    /,
) -> tuple[Integers, Floats, Floats, Floats, Floats | None, Floats, Floats, Floats, Booleans]:
    """The fields of `hatmatrix.algebra.solve.Solution`.

    With `gradients`, a fit whose likely error is above `tolerance` is refined. With `gram` too,
    any fit is, and so is its covariance. Both are passes from `hatmatrix.algebra.refinement`.
    """
