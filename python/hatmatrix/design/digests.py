"""Hashes by which a later pass knows that it has read what the first one did."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hatmatrix.algebra.rows import fingerprint
from hatmatrix.sources.protocol import Batch, Column

_ODD = np.uint64(0x9E3779B97F4A7C15)
_MODULUS = 2**64


class RowDigest(NamedTuple):
    """The sum of a hash of each row, which ignores their order, and its sum times their positions.

    From `of`, neither depends on how the rows are cut into batches.
    """

    rows: int
    content: int
    order: int = 0

    @classmethod
    def of(cls, batch: Batch, names: Sequence[str]) -> "RowDigest":
        hashes = np.zeros(batch.rows, np.uint64)
        for name in names:
            for bits in np.atleast_2d(_bits(batch.columns[name]).T):
                hashes ^= bits
                hashes *= _ODD
                hashes ^= hashes >> np.uint64(32)
        positions = np.arange(batch.rows, dtype=np.uint64)
        return cls(batch.rows, int(hashes.sum()), int(hashes @ positions))

    @classmethod
    def of_whole(cls, batch: Batch, names: Sequence[str], values_hash: int) -> "RowDigest":
        """From the quicker hash of a batch, for rows that are always cut and ordered alike."""
        labels = _text_digest([batch.columns[name].labels for name in names])
        return cls(batch.rows, values_hash ^ labels)

    def then(self, later: "RowDigest") -> "RowDigest":
        order = self.order + later.order + self.rows * later.content
        content = self.content + later.content
        return RowDigest(self.rows + later.rows, content % _MODULUS, order % _MODULUS)


def _bits(column: Column) -> NDArray[np.uint64]:
    """The same for a value in whichever batch it comes, though types and codes vary by batch."""
    if column.labels is None:
        values = column.values.astype(float, copy=False)
    else:
        values = np.array([*map(_text_digest, column.labels), np.nan]).take(column.values)
    return np.where(np.isnan(values), np.nan, values).view(np.uint64)


def _text_digest(value: object) -> int:
    return zlib.crc32(repr(value).encode())


def array_digest(values: NDArray[Any], threads: int) -> int:
    """Of an array of any type. One of objects changes when a cell is given another object."""
    if values.dtype.kind in "iuf" and values.dtype.isnative and values.itemsize in (4, 8):
        return fingerprint([values], threads=threads)[0]
    return zlib.crc32(values.tobytes())
