import numpy as np
from numpy.typing import NDArray

from hatmatrix.arrays import Floats

def centre(
    z: Floats, cell: NDArray[np.int32], cells: int, weights: Floats | None, /
) -> tuple[Floats, Floats, Floats, Floats]:
    """z less its cell means, and by cell the weight and the rough and fine parts of the means.

    A column-major z is overwritten.
    """
