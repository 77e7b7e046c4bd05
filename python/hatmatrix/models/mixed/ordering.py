"""An order for the levels of a grouping that is sparsely crossed with a larger one.

Eliminating a pupil links the schools that the pupil attended. Taken in a poor order, a few such
links fill the whole factor; a minimum-degree order keeps most of it empty.
"""

import numpy as np

from hatmatrix.arrays import Integers

# With fewer levels, even a full factor is quick.
_WORTH_ORDERING = 500


def ranks(larger: Integers, own: Integers, levels: int) -> Integers:
    """Each level's place in the order of elimination, given both codes of each reduced row."""
    if levels < _WORTH_ORDERING:
        return np.arange(levels)
    one_of_each = np.zeros(larger.max() + 1, np.intp)
    one_of_each[larger] = own
    moved = own != one_of_each[larger]
    links = np.square(np.bincount(larger[moved])).sum()
    if not 0 < links < levels**2 / 20:
        return np.arange(levels)

    from scipy import sparse
    from scipy.sparse.linalg import spilu

    meetings = sparse.csr_array((np.ones(len(own)), (larger, own)), (len(one_of_each), levels))
    linked = meetings.T @ meetings
    # SciPy gives its orderings only with a factor. This one drops all but the heavy diagonal.
    matrix = sparse.csc_array(linked + 1e6 * linked.max() * sparse.eye_array(levels))
    factor = spilu(matrix, drop_tol=1, permc_spec="MMD_AT_PLUS_A", relax=1, panel_size=1)
    return np.asarray(factor.perm_c, np.intp)
