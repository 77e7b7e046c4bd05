from collections.abc import Sequence

from hatmatrix.algebra.block import Pieces
from hatmatrix.arrays import Floats, Integers

def rotate(
    rows: int,
    intercept: bool,
    x: Pieces,
    y: Pieces,
    offset: Floats | None,
    weights: Floats | None,
    groupings: Sequence[Integers],
    leading: int,
    /,
) -> tuple[Integers, Floats, Floats, Floats]:
    """Each cell's codes and `leading` rows (as columns), the triangle of the rest, the shift."""

class Problem:
    """Raises MemoryError if the factor would hold more than `most` numbers."""

    def __init__(
        self,
        random: Floats,
        fixed: Floats,
        within: Floats,
        entries: Integers,
        variables: int,
        never_dense: int,
        pairs: Sequence[Sequence[int]],
        most: float,
        /,
    ) -> None: ...
    def operations(self) -> float: ...
    def evaluate(
        self, loadings: Floats, threads: int, /
    ) -> tuple[float, float, Floats, Floats, Floats, Floats, Floats] | None:
        """log det M, the cancellation, then the matrices of an Evaluation; None if M is spoilt."""

    def factor(
        self, loadings: Floats, threads: int, /
    ) -> tuple[Integers, Integers, Integers, Integers, Floats]:
        """Each variable's place, where each place's tail ends, and the factor by sparse columns."""
