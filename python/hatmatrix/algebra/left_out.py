"""The errors of predicting each group of rows from the other groups, with no refitting.

Leaving out a group turns its residuals e into (I - H)^-1 e, where H is its block of the hat matrix.
With U the group's rows of an orthonormal basis, a fit that leaves the share g of each effect c in
the residual has

    e = e0 + U diag(g) c,    I - H = (I - H0) + U diag(g) U',

where e0 and H0 are those of least squares. Built up in this way, neither cancels as g falls to 0.
The sum of squares is the same if a group's rows are rotated, so a large group is first reduced to a
triangle, and then I - H0 is made diagonal.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hatmatrix.arrays import Floats, Integers
from hatmatrix.errors import DataError

_VALUES_AT_ONCE = 2**18
# Up to this many rows, a call of LAPACK for each system costs more than its arithmetic.
_SMALL_GROUP = 8


def group_sizes(groups: Integers) -> Integers:
    sizes = np.bincount(groups)
    if len(sizes) < 2:
        raise DataError("leaving out a group needs at least 2 groups, but there is only one")
    return sizes


class Tally(NamedTuple):
    """The sums of squares of the groups that were whole, and the rows that wait for the rest."""

    sums: Floats
    waiting: list[tuple[Floats, Integers]]

    def merged(self, other: "Tally") -> "Tally":
        return Tally(self.sums + other.sums, self.waiting + other.waiting)


@dataclass(frozen=True, eq=False)
class LeftOutGroups:
    """For weighted rows [columns that are never shrunk, U, e0]."""

    effects: Floats  # by column of U and response
    removed: Floats  # g, by column of U and fit
    tolerance: float  # a least-squares leverage this near to 1 is taken as 1

    def tally(self, rows: Floats, codes: Integers, sizes: Integers) -> Tally:
        """Of one block. `sizes` has the number of rows of each group in all the blocks."""
        sums, waiting = self._zeros(), []
        for labels, size, groups in _stacks(rows, codes):
            whole = sizes[labels] == size
            sums += self._sums(groups[whole])
            if not whole.all():
                rest = groups[~whole].reshape(-1, rows.shape[1])
                waiting.append((rest, np.repeat(labels[~whole], groups.shape[1])))
        return Tally(sums, waiting)

    def total(self, tally: Tally) -> Floats:
        """The sums of squares by fit and response: NaN if a group cannot be predicted."""
        if not tally.waiting:
            return tally.sums
        rows, codes = map(np.concatenate, zip(*tally.waiting, strict=True))
        return sum((self._sums(groups) for _, _, groups in _stacks(rows, codes)), tally.sums)

    def _zeros(self) -> Floats:
        return np.zeros((self.removed.shape[1], self.effects.shape[1]))

    def _sums(self, groups: Floats) -> Floats:
        """From an array by group, row and column."""
        (count, size, _), (rank, responses) = groups.shape, self.effects.shape
        sums = self._zeros()
        if not count:
            return sums
        basis = groups[:, :, :-responses]
        leverages, turn = np.linalg.eigh(basis @ basis.swapaxes(1, 2))
        turned = turn.swapaxes(1, 2) @ groups[:, :, -responses - rank :]
        free = 1 - leverages > self.tolerance
        slack = (1 - leverages) * free
        scores, errors = turned[:, :, :rank], turned[:, :, rank:] * free[:, :, np.newaxis]
        step = max(_VALUES_AT_ONCE // (count * size * (size + responses)), 1)
        solve = self._by_elimination if size <= _SMALL_GROUP else self._by_lapack
        # Without shrinkage, a group that alone fixes a coefficient has a singular system.
        fits = np.flatnonzero(self.removed.any(axis=0) | free.all())
        sums[:] = np.nan
        for first in range(0, len(fits), step):
            some = fits[first : first + step]
            sums[some] = solve(scores, slack, errors, self.removed[:, some])
        return sums

    def _by_lapack(self, scores: Floats, slack: Floats, errors: Floats, removed: Floats) -> Floats:
        shrunk, diagonal = scores * removed.T[:, None, None, :], np.arange(slack.shape[1])
        systems = shrunk @ scores.swapaxes(1, 2)
        systems[:, :, diagonal, diagonal] += slack
        left_out = np.linalg.solve(systems, errors + shrunk @ self.effects)
        return np.asarray(np.square(left_out).sum(axis=(1, 2)))

    def _by_elimination(
        self, scores: Floats, slack: Floats, errors: Floats, removed: Floats
    ) -> Floats:
        """The systems are positive definite, so need no pivots, and are all solved side by side."""
        size, u = slack.shape[1], scores.swapaxes(0, 1)
        # Each entry is an array by group and fit; those of `sides` are by response first.
        upper = {(i, j): (u[i] * u[j]) @ removed for i in range(size) for j in range(i, size)}
        sides = [(u[i] * self.effects.T[:, np.newaxis]) @ removed for i in range(size)]
        for i in range(size):
            upper[i, i] += slack[:, i, np.newaxis]
            sides[i] += errors[:, i].T[:, :, np.newaxis]
        for i in range(size):
            for j in range(i + 1, size):
                ratio = upper[i, j] / upper[i, i]
                sides[j] -= ratio * sides[i]
                for k in range(j, size):
                    upper[j, k] -= ratio * upper[i, k]
        for i in reversed(range(size)):
            for j in range(i + 1, size):
                sides[i] -= upper[i, j] * sides[j]
            sides[i] /= upper[i, i]
        return np.asarray(sum(np.einsum("rgf,rgf->fr", side, side) for side in sides))


def _stacks(rows: Floats, codes: Integers) -> Iterator[tuple[Integers, int, Floats]]:
    """Groups of one size, a few at a time: their codes, the size, and no more rows than columns."""
    order, columns = np.argsort(codes, kind="stable"), rows.shape[1]
    labels, starts, sizes = np.unique(codes[order], return_index=True, return_counts=True)
    for size in np.unique(sizes).tolist():
        alike = np.flatnonzero(sizes == size)
        step = max(_VALUES_AT_ONCE // (8 * size * max(columns, size)), 1)
        for some in (alike[first : first + step] for first in range(0, len(alike), step)):
            groups = rows[order[starts[some, np.newaxis] + np.arange(size)]]
            if size > columns:
                groups = np.asarray(np.linalg.qr(groups, "r"))
            yield labels[some], size, groups
