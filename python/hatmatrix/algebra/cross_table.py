"""The weight in each cell of two factors, which may have far more cells than there are rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from hatmatrix.algebra.rows import product
from hatmatrix.algebra.triangle import r_factor
from hatmatrix.arrays import Floats, Integers

# A table with up to so many cells for each entry is kept whole.
_CELLS_PER_ENTRY = 4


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
        cells = [portion.cells for portion in portions if portion.cells is not None]
        named = cells[0] if len(cells) == 1 else np.concatenate([np.zeros(0, np.intp), *cells])
        weights = None
        if any(portion.weights is not None for portion in portions if portion.cells is not None):
            weights = np.concatenate([p._weights for p in portions if p.cells is not None])
        if size > _CELLS_PER_ENTRY * sum(map(len, portions)):
            if weights is None:
                named, counts = np.unique(named, return_counts=True)
                return cls(shape, named, counts.astype(float))
            named, places = np.unique(named, return_inverse=True)
            return cls(shape, named, np.bincount(places, weights).astype(float, copy=False))
        total = np.zeros(size)
        np.add.at(total, named, 1.0 if weights is None else weights)
        for portion in portions:
            if portion.cells is None:
                total += portion._weights
        return cls(shape, None, total)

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
    if not isinstance(table, np.ndarray) or not table.size:
        return np.asarray(table @ columns)
    if len(table) >= len(columns):
        return product(table, columns)
    return np.asarray(np.einsum("ij,jk->ik", table, columns))


def merge_tables(a: list[CrossTable], b: list[CrossTable]) -> list[CrossTable]:
    """Portions are joined only once they outgrow the first, to keep the cost linear."""
    portions = a + b
    if not portions or sum(map(len, portions)) <= max(2 * len(portions[0]), 2**18):
        return portions
    return [CrossTable.joined(portions[0].shape, portions)]
