"""The rows that a prediction is asked for."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Booleans, Floats
from hatmatrix.data import Design

if TYPE_CHECKING:
    import pandas as pd


class NewRows:
    """Rows that a user gives, or with `new=None` those of the design."""

    def __init__(self, design: Design, new: object, offset: object = None) -> None:
        self._design, self._new = design, new
        self._block: Block | None = None
        self._complete: Booleans = np.ones(0, bool)
        if new is not None:
            x, offsets, self._complete = design.schema.encode(new, offset=offset)
            count = np.count_nonzero(self._complete)
            self._block = Block(x or (np.empty((count, 0)),), offset=offsets)

    def each(self, by_row: Callable[[Block], Floats]) -> Floats:
        """What a function gives for the rows of a block, with NaN for incomplete ones."""
        if self._block is None:
            return self._design.collect(by_row)
        found = by_row(self._block)
        if len(found) == len(self._complete):
            return found
        padded = np.full((len(self._complete), *found.shape[1:]), np.nan)
        padded[self._complete] = found
        return padded

    @property
    def index(self) -> pd.Index[Any] | None:
        if self._new is None:
            return self._design.index
        labelled = isinstance(self._new, sys.modules["pandas"].DataFrame)
        return getattr(self._new, "index", None) if labelled else None
