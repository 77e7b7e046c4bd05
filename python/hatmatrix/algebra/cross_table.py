"""The weight in each cell of two factors, which may have far more cells than there are rows."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from hatmatrix.algebra.portions import merge_portions
from hatmatrix.algebra.rows import product
from hatmatrix.algebra.triangle import r_factor
from hatmatrix.arrays import Floats, Integers

# A table with up to so many cells for each entry is kept whole.
_CELLS_PER_ENTRY = 4
# The least and the most entries that are gathered before they are first joined.
_ENTRIES_HELD = (2**18, 2**23)
# OpenBLAS keeps a product of up to so many multiplications to one thread.
_ON_ONE_THREAD = 2**18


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
        if not portions:
            return cls(shape, np.zeros(0, np.intp), np.zeros(0))
        size = shape[0] * shape[1]
        if size <= _CELLS_PER_ENTRY * sum(map(len, portions)):
            total = np.zeros(size)
            for portion in portions:
                if portion.cells is None:
                    total += portion._weights
                else:
                    weights = 1.0 if portion.weights is None else portion.weights
                    np.add.at(total, portion.cells, weights)
            return cls(shape, None, total)
        named = np.concatenate([portion.cells for portion in portions if portion.cells is not None])
        if all(portion.weights is None for portion in portions):
            named, counts = np.unique(named, return_counts=True)
            return cls(shape, named, counts.astype(float))
        named, places = np.unique(named, return_inverse=True)
        summed = np.bincount(places, np.concatenate([portion._weights for portion in portions]))
        return cls(shape, named, summed.astype(float, copy=False))

    def __len__(self) -> int:
        return self.shape[0] * self.shape[1] if self.cells is None else len(self.cells)

    @property
    def _weights(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    @cached_property
    def matrix(self) -> Any:
        """Of a joined table: a NumPy array if many cells are filled, and otherwise a sparse one."""
        if not len(self):
            return np.zeros(self.shape)
        if self.cells is None:
            return self._weights.reshape(self.shape)
        from scipy.sparse import csr_array

        rows, columns = np.divmod(self.cells, self.shape[1])
        ends = np.bincount(rows, minlength=self.shape[0]).cumsum()
        return csr_array((self._weights, columns, np.append(0, ends)), self.shape)

    def gram(self, row_weights: Floats) -> Floats:
        """The cross-products of the columns, with a weight for each row."""
        matrix, size = self.matrix, self.shape[1]
        if not isinstance(matrix, np.ndarray):
            return dense(matrix.T @ (matrix * row_weights[:, np.newaxis]))
        if not size:
            return np.zeros((0, 0))
        r = r_factor(matrix, weights=row_weights)
        return r.T @ r


def dense(matrix: Any) -> Floats:
    """A NumPy array, from one or from a sparse one."""
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())


def times(table: Any, columns: Floats) -> Floats:
    """table @ columns, for a dense or a sparse table, without waking NumPy's threads."""
    if not isinstance(table, np.ndarray) or table.size * columns.shape[1] <= _ON_ONE_THREAD:
        return np.asarray(table @ columns)
    if len(table) >= len(columns):
        return product(table, columns)
    return np.asarray(np.einsum("ij,jk->ik", table, columns))


def merge_tables(a: list[CrossTable], b: list[CrossTable]) -> list[CrossTable]:
    """The portions of both. Joining saves little until there are as many entries as cells."""
    if not a:
        return b
    shape = a[0].shape
    least = min(max(shape[0] * shape[1], _ENTRIES_HELD[0]), _ENTRIES_HELD[1])
    return merge_portions(a, b, size=len, join=partial(CrossTable.joined, shape), least=least)
