"""Rows as the kernels take them, and the protocol of anything that can be passed over."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from hatmatrix.arrays import Booleans, Floats, Integers

T = TypeVar("T")

# Columns that stand side by side. Each piece is 1-D or 2-D, of any layout and real dtype.
Pieces: TypeAlias = tuple[NDArray[Any], ...]


class RowSource(Protocol):
    """Rows that can be passed over any number of times, a block at a time."""

    def reduce(self, summarise: Callable[["Block"], T], merge: Callable[[T, T], T]) -> T:
        """Summarise every block, and merge the summaries into one."""
        ...


@dataclass(eq=False, slots=True)
class Block:
    """Complete, finite rows with positive weights. `x` never holds the intercept.

    A block is itself the simplest RowSource.
    """

    x: Pieces
    y: Pieces = ()
    weights: Floats | None = None
    offset: Floats | None = None
    extras: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        if pieces := self.y or self.x:
            return len(pieces[0])
        others = (self.weights, self.offset, *self.extras.values())
        return next((len(array) for array in others if array is not None), 0)

    def x_matrix(self) -> Floats:
        """The regressors as one float64 matrix, which may be the caller's own: do not edit it."""
        return _one_matrix(self.x, len(self))

    def y_matrix(self) -> Floats:
        """The responses, without the offset taken off, in the manner of `x_matrix`."""
        return _one_matrix(self.y, len(self))

    def row_weights(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    def net_responses(self) -> Floats:
        """The responses less the offset."""
        y = self.y_matrix()
        return y if self.offset is None else y - self.offset[:, np.newaxis]

    def take(self, rows: slice | Integers | Booleans) -> "Block":
        return Block(
            tuple(piece[rows] for piece in self.x),
            tuple(piece[rows] for piece in self.y),
            None if self.weights is None else self.weights[rows],
            None if self.offset is None else self.offset[rows],
            {name: values[rows] for name, values in self.extras.items()},
        )

    def reduce(self, summarise: Callable[["Block"], T], merge: Callable[[T, T], T]) -> T:
        return summarise(self)


def width(pieces: Pieces) -> int:
    """How many columns the pieces hold."""
    return sum([1 if piece.ndim == 1 else piece.shape[1] for piece in pieces])


def _one_matrix(pieces: Pieces, rows: int) -> Floats:
    matrices = [piece[:, None] if piece.ndim == 1 else piece for piece in pieces]
    if len(matrices) == 1:
        return np.asarray(matrices[0], dtype=np.float64)
    joined = np.empty((rows, width(pieces)), order="F")
    return np.concatenate(matrices, axis=1, out=joined) if matrices else joined


def stacked(blocks: Sequence[Block]) -> Block:
    """The rows of all the blocks, in order."""
    first = blocks[0]
    if len(blocks) == 1:
        return first
    offsets = [block.offset for block in blocks if block.offset is not None]
    return Block(
        tuple(map(np.concatenate, zip(*(block.x for block in blocks), strict=True))),
        tuple(map(np.concatenate, zip(*(block.y for block in blocks), strict=True))),
        None if first.weights is None else np.concatenate([b.row_weights() for b in blocks]),
        np.concatenate(offsets) if offsets else None,
        {name: np.concatenate([b.extras[name] for b in blocks]) for name in first.extras},
    )
