"""Where the ordinary rows of a fit lie on two of its components."""

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.lazy import special


def hotelling_ellipse(scores: Floats, level: float) -> tuple[Floats, Floats]:
    """The outline that holds a share `level` of normal rows, and each row's T2 on the two columns.

    These rows gave the mean and the covariance, so their T2 follows a beta law, and not an F.
    Under four rows there is no such law, and the outline is empty.
    """
    n, centre = len(scores), scores.mean(axis=0)
    left, lengths, directions = np.linalg.svd(scores - centre, full_matrices=False)
    t2 = (n - 1) * np.square(left).sum(axis=1)
    if n < 4:
        return np.empty((0, 2)), t2
    radii = lengths * np.sqrt((n - 1) / n * special.betaincinv(1, (n - 3) / 2, level))
    angles = np.linspace(0, 2 * np.pi, 181)
    return centre + np.column_stack([np.cos(angles), np.sin(angles)]) * radii @ directions, t2
