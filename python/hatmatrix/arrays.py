"""The kinds of array that pass between the layers, and small pieces of work on them."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.intp]
Booleans: TypeAlias = NDArray[np.bool_]


def added(a: Floats, b: Floats) -> Floats:
    """The merge of summaries that are sums."""
    return a + b


def rows_by_code(codes: Integers) -> Iterator[tuple[int, Integers]]:
    """Each code that occurs, with its positions. Both are in ascending order."""
    # NumPy sorts narrow integers by radix, in linear time.
    order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        yield int(codes[rows[0]]), rows
