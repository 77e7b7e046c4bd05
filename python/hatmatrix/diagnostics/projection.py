"""The hat matrix as an operator. With U = X B and B B' = inv(X'WX) it is U U' W, never formed."""

from functools import partial
from typing import Any, NoReturn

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
from hatmatrix.models.linear.absorbed import AbsorbedFit

MOST_ROWS = 10_000
_COLUMNS_AT_ONCE = 256


class _Absorbed:
    """What absorbed factors add to U U'."""

    def __init__(self, fit: AbsorbedFit) -> None:
        block = fit.design.block()
        self.diagonal = fit.absorption.leverage(block)
        self._among = fit.absorption.hat_among(block)
        self._roots = np.sqrt(block.row_weights())[:, np.newaxis]

    def times(self, columns: Floats) -> Floats:
        return self._among(columns / self._roots) / self._roots


class Hat(LinearOperator):
    """What `hm.hat` gives: a SciPy `LinearOperator`, with a row and a column for each row used."""

    def __init__(
        self, basis: Floats, absorbed: _Absorbed | None, left: Floats, right: Floats
    ) -> None:
        """The matrix diag(left) U U' diag(right), where U is the `basis`."""
        super().__init__(np.dtype(float), (len(basis), len(basis)))  # type: ignore[call-arg]
        self._basis, self._absorbed, self._left, self._right = basis, absorbed, left, right

    def _matmat(self, columns: NDArray[Any]) -> Floats:
        weighted = np.asarray(columns) * self._right[:, np.newaxis]
        product = self._basis @ (self._basis.T @ weighted)
        if self._absorbed is not None:
            product += self._absorbed.times(weighted)
        return np.asarray(product * self._left[:, np.newaxis])

    def _adjoint(self) -> "Hat":
        return Hat(self._basis, self._absorbed, self._right, self._left)

    _transpose = _adjoint

    def diagonal(self) -> Floats:
        """The leverages."""
        squares = np.einsum("ij,ij->i", self._basis, self._basis)
        if self._absorbed is not None:
            squares += self._absorbed.diagonal
        return np.asarray(squares * self._left * self._right)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise DataError("the hat matrix is an operator; for NumPy's functions take .toarray()")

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
        if self._absorbed is not None:
            for first in range(0, rows, _COLUMNS_AT_ONCE):
                some = matrix[:, first : first + _COLUMNS_AT_ONCE]
                some += self._absorbed.times(np.eye(rows, some.shape[1], -first))
        matrix *= self._left[:, np.newaxis]
        matrix *= self._right
        return matrix


@analysis_of(Fit)
def hat(fit: Fit, /, *, symmetric: bool = False) -> Hat:
    """The matrix X inv(X'WX) X'W, which takes the response to the fitted values.

    It needs only as much memory as X, since the n by n matrix is never formed.

    Parameters
    ----------
    fit : LinearFit, RidgeFit or a likelihood fit
        X includes any absorbed factors. Under restrictions it projects on the directions that they
        leave free. Ridge gives its smoother at the chosen penalty. A likelihood fit has its working
        weights for W.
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
    absorbed = _Absorbed(fit) if isinstance(fit, AbsorbedFit) else None
    if symmetric:
        return Hat(basis, absorbed, np.sqrt(weights), np.sqrt(weights))
    return Hat(basis, absorbed, np.ones(len(weights)), weights)
