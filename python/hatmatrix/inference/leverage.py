"""The hat matrix, a block of rows at a time.

With B B' = inv(X'WX), under any restrictions, Q = sqrt(w) X B has orthonormal columns and the hat
matrix is Q Q'. The leverages are its diagonal: the squared lengths of the rows of Q.
"""

from dataclasses import dataclass

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rows import multiply, squared_norms
from hatmatrix.arrays import Floats

# A leverage this close to 1 is 1: the row is fitted exactly whatever its response.
FULL_LEVERAGE = 1 - 1e-10


@dataclass(frozen=True, eq=False)
class HatMatrix:
    """Holds no row, so it is cheap to send to the blocks. `weights=None` means all ones."""

    root: Floats  # B, for the columns less `shift`
    shift: Floats
    intercept: bool
    threads: int

    def leverage(self, block: Block, weights: Floats | None) -> Floats:
        """The leverage of each row. Without weights, that is the variance of its x'b."""
        squares = squared_norms(
            block, self.root, self.shift, intercept=self.intercept, threads=self.threads
        )
        return squares if weights is None else squares * weights

    def q(self, block: Block, weights: Floats | None) -> Floats:
        """The block's rows of Q."""
        rows = multiply(
            block, self.root, self.shift, intercept=self.intercept, threads=self.threads
        )
        if weights is not None:
            rows *= np.sqrt(weights)[:, np.newaxis]
        return rows
