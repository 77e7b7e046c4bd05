"""The linear predictor of rows, with its standard error."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rows import multiply, residuals, squared_norms
from hatmatrix.arrays import Floats
from hatmatrix.inference.estimates import Coefficients, Estimates, row_norms

_VALUES_AT_ONCE = 2**20


@dataclass(eq=False)
class PointPredictor:
    """Coefficients as functions of a block. It holds no row, so it is cheap to send to workers.

    Each gives a value for each row, and a column for each response if the coefficients do.
    """

    estimates: Coefficients
    intercept: bool
    threads: int

    def forms(self, block: Block) -> Floats:
        """The rows as linear forms in the coefficients."""
        return np.hstack([np.ones((len(block), int(self.intercept))), block.x_matrix()])

    def _portions(self, block: Block) -> Iterator[tuple[slice, Floats]]:
        step = max(_VALUES_AT_ONCE // max(len(self.estimates.coef), 1), 1)
        for start in range(0, len(block), step):
            rows = slice(start, start + step)
            yield rows, self.forms(block.take(rows))

    def _times_coefficients(self, kernel: Callable[..., Floats], block: Block) -> Floats:
        coef, shift = self.estimates.shifted_coef, self.estimates.coordinates.shift
        columns = coef if coef.ndim == 2 else coef[:, np.newaxis]
        values = kernel(block, columns, shift, intercept=self.intercept, threads=self.threads)
        return values if coef.ndim == 2 else values[:, 0]

    def fitted(self, block: Block) -> Floats:
        """The linear predictor, with its offset, of rows that are known to be estimable."""
        values = self._times_coefficients(multiply, block)
        return values if block.offset is None else (values.T + block.offset).T

    def residuals(self, block: Block) -> Floats:
        """The response less `fitted`, without the weights."""
        return self._times_coefficients(residuals, block)

    def values(self, block: Block) -> Floats:
        """For any rows: NaN where one is not estimable."""
        values, coordinates = self.fitted(block), self.estimates.coordinates
        if len(coordinates.aliased):
            for rows, forms in self._portions(block):
                values[rows][~coordinates.estimable(forms)] = np.nan
        return values


@dataclass(eq=False)
class Predictor(PointPredictor):
    """For estimates that have a covariance."""

    estimates: Estimates

    def se(self, block: Block) -> Floats:
        """The standard error of each row's linear predictor."""
        estimates = self.estimates
        if not estimates.root_is_whole_story:
            se = np.empty(len(block))
            for rows, forms in self._portions(block):
                se[rows] = row_norms(estimates.roots(forms))
            return se
        # Squares stay in range whatever the units of the response.
        scale = float(np.abs(estimates.root[:1]).max(initial=0)) if self.intercept else 1.0
        scale = scale if scale > 0 else 1.0
        squares = squared_norms(
            block,
            estimates.root / scale,
            estimates.coordinates.shift,
            intercept=self.intercept,
            threads=self.threads,
        )
        return np.sqrt(squares) * scale
