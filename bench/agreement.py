"""Ways to hold two answers against each other before they are timed."""

import numpy as np


def close(tolerance=1e-8):
    """Within this share of the largest value."""

    def agree(ours, theirs):
        ours, theirs = np.ravel(ours), np.ravel(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())

    return agree
