"""The triangle of a QR factorisation: all that least squares needs to know of the rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from hatmatrix.algebra.block import Block, width
from hatmatrix.arrays import Floats


@dataclass(frozen=True, eq=False)
class Triangle:
    """R of sqrt(w) * [1, X - shift, Y - offset - shift], which has q columns.

    `r` is upper trapezoidal, min(n, q) by q, with no negative number on its diagonal. Without an
    intercept there is no column of ones and `shift` is zeros. With one, `shift` starts with a zero
    and goes on with a typical value of each column, which is near its mean but is not the mean.
    """

    r: Floats
    shift: Floats
    intercept: bool
    responses: int
    n: int
    log_weight: float = 0.0

    @property
    def parameters(self) -> int:
        """The columns before the responses, the intercept among them."""
        return len(self.shift) - self.responses

    @property
    def centred(self) -> Floats:
        """R of [X, Y] about their means; `r` itself if there is no intercept."""
        return self.r[1:, 1:] if self.intercept else self.r

    @property
    def means(self) -> Floats:
        """What `centred` took off each of its columns: weighted means, or else zeros."""
        if not self.intercept:
            return np.zeros_like(self.shift)
        means: Floats = self.shift[1:] + self.r[0, 1:] / self.r[0, 0]
        return means

    @property
    def total_weight(self) -> float:
        """The sum of the weights. Only an intercept records it; without one this is `n`."""
        return float(self.r[0, 0] ** 2) if self.intercept and self.n else float(self.n)

    def select(self, x_columns: Iterable[int], *, threads: int = 1) -> "Triangle":
        """The triangle of these columns of X (counted without the intercept), in this order."""
        first = int(self.intercept)
        chosen = (first + column for column in x_columns)
        columns = [*range(first), *chosen, *range(self.parameters, len(self.shift))]
        return replace(self, r=r_factor(self.r[:, columns], threads), shift=self.shift[columns])


def triangulate(block: Block, *, intercept: bool, threads: int = 1) -> Triangle:
    """Reduce a block to its triangle, in one pass."""
    x, y = block.x_matrix(), block.y_matrix()
    z = np.hstack([np.ones((len(block), int(intercept))), x, y])
    if block.offset is not None:
        z[:, z.shape[1] - y.shape[1] :] -= block.offset[:, None]
    shift = np.zeros(z.shape[1])
    if intercept and len(z):
        shift[1:] = z[0, 1:]
    weights = np.ones(len(z)) if block.weights is None else block.weights
    r = r_factor((z - shift) * np.sqrt(weights)[:, None], threads)
    return Triangle(r, shift, intercept, width(block.y), len(block), float(np.log(weights).sum()))


def merge(a: Triangle, b: Triangle, *, threads: int = 1) -> Triangle:
    """The triangle of the rows of both."""
    if a.n == 0 or b.n == 0:
        return b if a.n == 0 else a
    if a.intercept and b.r[0, 0] > a.r[0, 0]:
        a, b = b, a  # the heavier part's shift lies nearer to the joint mean
    stacked = np.concatenate([a.r, b.r])
    if a.intercept:
        stacked[len(a.r)] += b.r[0, 0] * (b.shift - a.shift)
    r = r_factor(stacked, threads)
    return Triangle(r, a.shift, a.intercept, a.responses, a.n + b.n, a.log_weight + b.log_weight)


def r_factor(matrix: Floats, threads: int = 1) -> Floats:
    """R of any matrix, with no negative number on its diagonal."""
    r = np.linalg.qr(matrix, mode="r")
    return r * np.where(np.diag(r) < 0, -1.0, 1.0)[:, None]
