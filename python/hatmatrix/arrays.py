"""Names for the kinds of array that pass between the layers."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.intp]
Booleans: TypeAlias = NDArray[np.bool_]


def added(a: Floats, b: Floats) -> Floats:
    """The merge of summaries that are sums."""
    return a + b
