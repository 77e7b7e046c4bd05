"""Components of the standardised columns Z, and the two ways in which PLS finds them.

NIPALS takes the weights w that covary most with Y, removes the score Z w from Z, and repeats.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from hatmatrix._native import pls as native
from hatmatrix.arrays import Floats, Integers
from hatmatrix.models.biased.sample import Sample, column_lengths, length


@dataclass(frozen=True, eq=False)
class Components:
    """A column for each. T = Z basis is orthonormal, and the scores that users see are T mixing."""

    basis: Floats
    x_effects: Floats  # Z'T
    y_effects: Floats  # Y'T
    mixing: Floats  # upper triangular

    @property
    def number(self) -> int:
        return len(self.mixing)

    def _take(self, chosen: slice | Integers) -> "Components":
        parts = self.basis, self.x_effects, self.y_effects, self.mixing[chosen]
        return Components(*(part[:, chosen] for part in parts))

    def first(self, count: int | None) -> "Components":
        return self._take(slice(count))

    def used(self, shares: Floats) -> "Components":
        """Those that have a share. There may be more shares than components, or fewer."""
        return self._take(np.flatnonzero(shares[: self.number]))

    def slopes(self, shares: Floats) -> Floats:
        """On Z, with these shares of the leading components."""
        count = min(len(shares), self.number)
        return self.basis[:, :count] @ (self.y_effects[:, :count] * shares[:count]).T

    def loadings(self, effects: Floats) -> Floats:
        return np.asarray(np.linalg.solve(self.mixing, effects.T).T, float)


@dataclass(frozen=True, eq=False)
class Extraction(Components):
    """The components of PLS."""

    x_weights: Floats
    y_weights: Floats
    residual_squares: Floats  # of each response, after all the components

    def rss_with(self, count: int) -> Floats:
        return np.asarray(self.residual_squares + np.square(self.y_effects[:, count:]).sum(axis=1))


# At most so many components of a sample.
Extractor: TypeAlias = Callable[[Sample, int], Extraction]


def signs_of_largest(vectors: Floats) -> Floats:
    """What makes the largest entry of each column positive."""
    largest: Floats = vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])]
    return np.sign(largest)


def nipals(sample: Sample, count: int) -> Extraction:
    scaling = sample.scaling
    independent = False
    if sample.triangular and len(sample.x) >= len(scaling.factor):
        pivots = np.abs(np.diagonal(sample.x)) * scaling.factor
        independent = bool((pivots >= 1e3 * scaling.noise).all())
    count = min(count, scaling.rank_bound)
    found, *matrices, lengths, rss = native.nipals(
        sample.parts, sample.y, scaling.noise, scaling.size, independent, count, sample.threads
    )
    x_weights, y_weights, basis, x_effects, y_effects = (matrix[:, :found] for matrix in matrices)
    mixing = np.diag(lengths[:found])
    return Extraction(basis, x_effects, y_effects, mixing, x_weights, y_weights, rss)


def undeflated(sample: Sample, count: int) -> Extraction:
    """The weights are the singular vectors of Z'Y, so there are no more than responses."""
    scaling = sample.scaling
    left, values, right = np.linalg.svd(sample.transposed_times(sample.y), full_matrices=False)
    rounding = length(scaling.noise) * length(scaling.y_lengths)
    found = min(count, scaling.rank_bound, int(np.count_nonzero(values > rounding)))
    signs = signs_of_largest(left)
    x_weights, y_weights = (left * signs)[:, :found], (right.T * signs)[:, :found]
    scores, mixing = np.linalg.qr(sample.times(x_weights))
    basis, y_effects = np.linalg.solve(mixing.T, x_weights.T).T, sample.y.T @ scores
    x_effects = sample.transposed_times(scores)
    rss = column_lengths(sample.y - scores @ y_effects.T) ** 2
    return Extraction(basis, x_effects, y_effects, mixing, x_weights, y_weights, rss)
