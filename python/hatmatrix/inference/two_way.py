"""Errors that may be correlated within either of two groupings.

The covariance is that of the first grouping plus that of the second, less that of their pairs,
which both have counted (Cameron, Gelbach and Miller 2011). A difference can come out too small, or
negative. So each form takes the largest of it and the two one-way variances (MacKinnon, Nielsen
and Webb 2024). Unlike a repair of the whole matrix, that depends neither on the units nor on which
other coefficients are shown.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hatmatrix.algebra.block import Block, RowSource
from hatmatrix.algebra.cross_table import CrossTable, merge_tables
from hatmatrix.arrays import Floats, Integers
from hatmatrix.inference.clusters import GROUPINGS
from hatmatrix.inference.robust_df import unit_rows

_ROUNDING = 1e-12
# What is left of a direction whose variance came out negative, so that it can still be rescaled.
_LEAST_SHARE = 1e-6
_CELLS_PER_SUM = 4


@dataclass(frozen=True, eq=False)
class TwoWay:
    """Roots of covariances of the shifted coefficients. The two-way one is `added` less `pairs`."""

    clusters: tuple[int, ...]  # in each grouping
    first: Floats
    second: Floats
    added: Floats
    pairs: Floats

    def root(self) -> Floats:
        """Of the two-way covariance, without its negative part."""
        basis, (pairs,) = _on_basis_of(self.added, self.pairs)
        shares, axes = np.linalg.eigh(np.eye(len(pairs)) - pairs @ pairs.T)
        return np.asarray(basis @ (axes * np.sqrt(np.maximum(shares, _LEAST_SHARE))))

    def rescaled(self, forms: Floats, roots: Floats) -> Floats:
        """The forms' `roots`, each with the length that its largest variance calls for."""
        parts = [roots, *self._roots_of(forms)]
        scaled = np.hsplit(unit_rows(np.hstack(parts)), np.cumsum([p.shape[1] for p in parts[:-1]]))
        given, first, second, added, pairs = (np.square(part).sum(axis=1) for part in scaled)
        largest = np.maximum(np.maximum(first, second), added - pairs)
        return np.asarray(roots * np.sqrt(largest / np.maximum(given, 1e-300))[:, np.newaxis])

    def joint_root(self, forms: Floats) -> Floats:
        """Of a covariance of these forms that is at least all three, in every direction."""
        first, second, added, pairs = self._roots_of(forms)
        basis, (first, second, added, pairs) = _on_basis_of(
            np.hstack([first, second]), first, second, added, pairs
        )
        # Here the one-way covariances add up to the identity, and so have the same axes.
        shares, axes = np.linalg.eigh(first @ first.T)
        lengths = np.sqrt(np.maximum(shares, 1 - shares))
        added, pairs = (axes / lengths).T @ added, (axes / lengths).T @ pairs
        ratios, turn = np.linalg.eigh(added @ added.T - pairs @ pairs.T)
        return np.asarray(basis @ (axes * lengths) @ (turn * np.sqrt(np.maximum(ratios, 1))))

    def _roots_of(self, forms: Floats) -> list[Floats]:
        return [forms @ root for root in (self.first, self.second, self.added, self.pairs)]


def _on_basis_of(root: Floats, *others: Floats) -> tuple[Floats, list[Floats]]:
    """A root of the same covariance that has full rank, and the others' coordinates on it."""
    sizes = np.abs(root).max(axis=1, keepdims=True, initial=1e-300)
    axes, lengths, _ = np.linalg.svd(root / sizes, full_matrices=False)
    real = lengths > _ROUNDING * lengths.max(initial=0)
    axes, lengths = axes[:, real], lengths[real]
    return sizes * axes * lengths, [(axes / lengths).T @ (other / sizes) for other in others]


class Pairs(NamedTuple):
    """The pairs of clusters that occur. Those with several rows need a sum of their scores."""

    shape: tuple[int, int]  # the clusters in each grouping
    occurring: int
    # The sorted cells of those pairs; None if they are so many that every cell gets a sum.
    repeated: Integers | None

    @classmethod
    def of(cls, rows: RowSource, shape: tuple[int, int]) -> Self:
        """It takes one pass."""
        portions = rows.reduce(lambda block: [_table_of(shape, block)], merge_tables)
        table = CrossTable.joined(shape, portions)
        assert table.weights is not None
        occurring, several = int(np.count_nonzero(table.weights)), table.weights > 1
        if _CELLS_PER_SUM * np.count_nonzero(several) >= shape[0] * shape[1]:
            return cls(shape, occurring, None)
        repeated = np.flatnonzero(several) if table.cells is None else table.cells[several]
        return cls(shape, occurring, repeated)

    @property
    def sums(self) -> int:
        return self.shape[0] * self.shape[1] if self.repeated is None else len(self.repeated)

    def places(self, block: Block) -> Integers:
        """The place of each row's pair among the sums, or -1."""
        cells, among = _table_of(self.shape, block).cells, self.repeated
        assert cells is not None
        if among is None:
            return cells
        places = np.full(len(cells), -1)
        if len(among):
            order = np.argsort(cells)  # Searches in order stay in the cache.
            places[order] = np.minimum(np.searchsorted(among, cells[order]), len(among) - 1)
            places[among[places] != cells] = -1
        return places


def _table_of(shape: tuple[int, int], block: Block) -> CrossTable:
    return CrossTable.of(shape, block.extras[GROUPINGS[0]], block.extras[GROUPINGS[1]], None)
