"""The ways in which a design could have been randomised, as permutations of its rows.

A permutation is a row of positions: where each row takes its response from. Each scheme has the
log of how many there are, those `numbered` so in a list of them all, and some `drawn` at random.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from hatmatrix.arrays import Integers, rows_by_code


def _deals(labels: Integers) -> Integers:
    """One permutation for each distinct way to give out the labels."""
    deals: list[tuple[int, ...]] = [()]
    for size in np.unique(labels, return_counts=True)[1].tolist():
        deals = [
            (*deal, *chosen)
            for deal in deals
            for chosen in itertools.combinations(sorted(set(range(len(labels))) - set(deal)), size)
        ]
    return np.array(deals)[:, np.argsort(np.argsort(labels, kind="stable"))]


@dataclass(frozen=True, eq=False)
class WithinBlocks:
    """Units trade places within blocks. `rows` lists the rows of each unit, in matching order."""

    rows: Integers
    block: Integers  # by unit, in ascending order
    treatment: Integers

    @property
    def log_count(self) -> float:
        alike = np.unique([self.block, self.treatment], axis=1, return_counts=True)[1]
        return float(gammaln(np.bincount(self.block) + 1).sum() - gammaln(alike + 1).sum())

    @cached_property
    def _by_block(self) -> list[Integers]:
        return [units[_deals(self.treatment[units])] for _, units in rows_by_code(self.block)]

    def _of_rows(self, units: Integers) -> Integers:
        positions = np.empty((len(units), self.rows.size), np.intp)
        positions[:, self.rows.ravel()] = self.rows[units].reshape(len(units), -1)
        return positions

    def numbered(self, numbers: Integers) -> Integers:
        dealt = []
        for deals in self._by_block:
            numbers, chosen = np.divmod(numbers, len(deals))
            dealt.append(deals[chosen])
        return self._of_rows(np.hstack(dealt))

    def drawn(self, random: np.random.Generator, count: int) -> Integers:
        return self._of_rows(np.argsort(self.block + random.random((count, len(self.block))) / 2))


@dataclass(frozen=True, eq=False)
class RowsAndColumns:
    """A square's rows trade places, and so do its columns. `table` has its cells' positions."""

    table: Integers

    @property
    def log_count(self) -> float:
        return sum(math.lgamma(size + 1) for size in self.table.shape)

    def _moved(self, rows: Integers, columns: Integers) -> Integers:
        moved = self.table[rows[:, :, np.newaxis], columns[:, np.newaxis]]
        return moved.reshape(len(rows), -1)[:, np.argsort(self.table.ravel())]

    def numbered(self, numbers: Integers) -> Integers:
        rows, columns = (_deals(np.arange(size)) for size in self.table.shape)
        return self._moved(rows[numbers % len(rows)], columns[numbers // len(rows)])

    def drawn(self, random: np.random.Generator, count: int) -> Integers:
        return self._moved(*(np.argsort(random.random((count, size))) for size in self.table.shape))
