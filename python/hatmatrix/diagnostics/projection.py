"""The hat matrix as an operator. With U = X B and B B' = inv(X'WX) it is U U' W, never formed."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator

from hatmatrix.arrays import Floats
from hatmatrix.diagnostics.rows import WeightedRows
from hatmatrix.errors import DataError, check_flag
from hatmatrix.models.biased.ridge import RidgeFit
from hatmatrix.models.fit import Fit, analysis_of
from hatmatrix.models.likelihood import LikelihoodFit
from hatmatrix.models.linear import LinearFit

MOST_ROWS = 10_000


class Hat(LinearOperator):  # type: ignore[misc]
    """What `hm.hat` gives: a SciPy `LinearOperator`, with a row and a column for each row used."""

    def __init__(self, basis: Floats, left: Floats, right: Floats) -> None:
        """The matrix diag(left) basis basis' diag(right)."""
        super().__init__(np.dtype(float), (len(basis), len(basis)))
        self._basis, self._left, self._right = basis, left, right

    def _matmat(self, columns: NDArray[Any]) -> Floats:
        weighted = np.asarray(columns) * self._right[:, np.newaxis]
        return np.asarray(self._basis @ (self._basis.T @ weighted) * self._left[:, np.newaxis])

    def _adjoint(self) -> "Hat":
        return Hat(self._basis, self._right, self._left)

    _transpose = _adjoint

    def diagonal(self) -> Floats:
        """The leverages."""
        return np.asarray(
            np.einsum("ij,ij->i", self._basis, self._basis) * self._left * self._right
        )

    def trace(self) -> float:
        """The rank; for ridge, the effective number of coefficients."""
        return float(self.diagonal().sum())

    def toarray(self) -> Floats:
        """The whole matrix. It is refused past 10,000 rows, where it takes 800 MB."""
        if (rows := len(self._basis)) > MOST_ROWS:
            raise DataError(
                f"the hat matrix of {rows:,} rows would take {8e-9 * rows**2:,.1f} GB, and toarray "
                f"stops at {MOST_ROWS:,} rows; use @ or diagonal(), which need no such memory"
            )
        matrix: Floats = self._basis @ self._basis.T
        matrix *= self._left[:, np.newaxis]
        matrix *= self._right
        return matrix


@analysis_of(Fit)
def hat(fit: Fit, /, *, symmetric: bool = False) -> Hat:
    """The matrix X inv(X'WX) X'W, which takes the response to the fitted values.

    It takes the memory of X, and none that grows with the square of the rows.

    Parameters
    ----------
    fit : LinearFit, RidgeFit or a likelihood fit
        Under restrictions it projects on the directions that they leave free. Ridge gives its
        smoother at the chosen penalty. A likelihood fit has its working weights for W.
    symmetric : bool
        Gives sqrt(W) X inv(X'WX) X' sqrt(W), which has the same diagonal. Without weights the two
        are the same.

    Examples
    --------
    >>> cement = hm.datasets.load("cement")
    >>> h = hm.hat(hm.ols("y ~ x1 + x2", cement))
    >>> (h @ cement["y"])[:3].round(2), round(h.trace(), 6)
    (array([ 80.07,  73.25, 105.81]), 3.0)
    """
    check_flag("symmetric", symmetric)
    design = fit.design
    if isinstance(fit, RidgeFit):
        basis, weights = fit._smoother_basis(), design.weights()
    elif isinstance(fit, LinearFit | LikelihoodFit):
        rows = WeightedRows(fit)
        basis = design.collect(partial(rows.hat.q, weights=None))
        weights = design.collect(lambda block: rows.weighted_block(block).row_weights())
    else:
        raise DataError(
            "hat takes a fit from hm.ols, hm.ridge or a likelihood model, "
            f"not a {type(fit).__name__}"
        )
    if symmetric:
        return Hat(basis, np.sqrt(weights), np.sqrt(weights))
    return Hat(basis, np.ones(len(weights)), weights)
