"""The two ways to find the components of partial least squares."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from hatmatrix._native import pls as native
from hatmatrix.arrays import Floats
from hatmatrix.models.biased.components import Components
from hatmatrix.models.biased.sample import Sample, column_lengths


class Extraction(NamedTuple):
    components: Components
    x_weights: Floats
    y_weights: Floats
    rss: Floats  # after them all

    def rss_with(self, count: int) -> Floats:
        return np.asarray(self.rss + np.square(self.components.y_effects[:, count:]).sum(axis=1))


# At most so many components of a sample.
Extractor: TypeAlias = Callable[[Sample, int], Extraction]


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
    components = Components(basis, x_effects, y_effects, np.diag(lengths[:found]))
    return Extraction(components, x_weights, y_weights, rss)


def undeflated(sample: Sample, count: int) -> Extraction:
    """The weights are the singular vectors of Z'Y, so there are no more than responses."""
    scaling = sample.scaling
    left, values, right = np.linalg.svd(sample.transposed_times(sample.y), full_matrices=False)
    rounding = float(np.linalg.norm(scaling.noise) * column_lengths(scaling.y_lengths[:, None])[0])
    found = min(count, scaling.rank_bound, int(np.count_nonzero(values > rounding)))
    signs = np.sign(left[np.abs(left).argmax(axis=0), np.arange(len(values))])
    x_weights, y_weights = (left * signs)[:, :found], (right.T * signs)[:, :found]
    scores, mixing = np.linalg.qr(sample.times(x_weights))
    basis, y_effects = np.linalg.solve(mixing.T, x_weights.T).T, sample.y.T @ scores
    components = Components(basis, sample.transposed_times(scores), y_effects, mixing)
    rss = column_lengths(sample.y - scores @ y_effects.T) ** 2
    return Extraction(components, x_weights, y_weights, rss)
