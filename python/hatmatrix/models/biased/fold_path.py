"""Ridge's errors in one fold, for any penalties."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.models.biased.spectrum import Spectrum
from hatmatrix.models.biased.validation import Split


class FoldPath(NamedTuple):
    """The training rows' singular values and effects, and the others' scores and responses."""

    values: Floats
    effects: Floats
    held_scores: Floats
    held_y: Floats

    @classmethod
    def of(cls, split: Split, spectrum: Spectrum | None = None) -> FoldPath:
        spectrum = spectrum or Spectrum.of(split.training)
        return cls(spectrum.values, spectrum.effects, held_scores(split, spectrum), split.held_y)

    def squares(self, penalties: Floats) -> Floats:
        """The held-out sums of squared errors, by penalty and response."""
        values, found = self.values[:, np.newaxis], []
        for effects, y in zip(self.effects.T, self.held_y.T, strict=True):
            predicted = (self.held_scores * effects) @ (values / (values**2 + penalties))
            found.append(np.square(predicted - y[:, np.newaxis]).sum(axis=0))
        return np.column_stack(found)


def held_scores(split: Split, spectrum: Spectrum) -> Floats:
    """Of the held-out rows, on the principal directions V of the training rows."""
    if spectrum.right is not None:
        return split.held_z @ spectrum.right
    assert spectrum.rows is not None  # V = Z'U / values is not formed, since it is as large as X
    with_rows = split.training.times(split.held_z.T)[split.training.used]
    return np.asarray(with_rows.T @ spectrum.rows.left / spectrum.values)
