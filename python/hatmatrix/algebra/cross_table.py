"""The weight in each cell of two factors, which may have far more cells than there are rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from hatmatrix.arrays import Floats, Integers


@dataclass(frozen=True, eq=False)
class CrossTable:
    """`weights` are for the `cells`, which count along the rows, or for all cells if that is None.

    Until the table is `joined`, a cell may be named many times, and no weights stand for ones.
    """

    shape: tuple[int, int]
    cells: Integers | None
    weights: Floats | None

    @classmethod
    def of(
        cls, shape: tuple[int, int], row: Integers, column: Integers, weights: Floats | None
    ) -> Self:
        """From the two codes of each row of the data."""
        cells = row * shape[1]
        cells += column
        return cls(shape, cells, weights)

    @classmethod
    def joined(cls, shape: tuple[int, int], portions: list[Self]) -> Self:
        """The sum of some tables, with each cell named at most once and in order."""
        size, count = shape[0] * shape[1], sum(map(len, portions))
        if not portions:
            return cls(shape, np.zeros(0, np.intp), np.zeros(0))
        if len(portions) == 1 and portions[0].cells is not None:
            cells, weights = portions[0].cells, portions[0].weights
        else:
            cells, weights = map(
                np.concatenate, zip(*(p._entries() for p in portions), strict=True)
            )
        if size <= 2 * count:
            return cls(shape, None, np.bincount(cells, weights, size).astype(float, copy=False))
        cells, places = np.unique(cells, return_inverse=True)
        return cls(shape, cells, np.bincount(places, weights).astype(float, copy=False))

    def __len__(self) -> int:
        return self.shape[0] * self.shape[1] if self.cells is None else len(self.cells)

    def _entries(self) -> tuple[Integers, Floats]:
        cells = np.arange(len(self)) if self.cells is None else self.cells
        return cells, np.ones(len(self)) if self.weights is None else self.weights

    @cached_property
    def matrix(self) -> Any:
        """A NumPy array if most cells are filled, and otherwise a sparse one."""
        if not len(self):
            return np.zeros(self.shape)
        if self.cells is None:
            return np.reshape(self.weights, self.shape)  # type: ignore[arg-type]
        from scipy.sparse import csr_array

        return csr_array((self._entries()[1], np.divmod(self.cells, self.shape[1])), self.shape)

    def gram(self, row_weights: Floats) -> Floats:
        """The cross-products of the columns, with a weight for each row."""
        scaled = self.matrix * np.sqrt(row_weights)[:, np.newaxis]
        return dense(scaled.T @ scaled)


def dense(matrix: Any) -> Floats:
    """A NumPy array, from one or from a sparse one."""
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())


def merge_tables(a: list[CrossTable], b: list[CrossTable]) -> list[CrossTable]:
    """Portions are joined only once they outgrow the first, to keep the cost linear."""
    portions = a + b
    if not portions or sum(map(len, portions)) <= max(2 * len(portions[0]), 2**18):
        return portions
    return [CrossTable.joined(portions[0].shape, portions)]
