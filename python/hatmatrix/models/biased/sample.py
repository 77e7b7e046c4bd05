"""The centred, scaled and weighted data that the biased estimators work on.

They depend on the rows only through cross-products, so any matrix with the same cross-products
will do: the triangle where that is smaller, and otherwise the rows themselves, read in place.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hatmatrix._native import pls as native
from hatmatrix.algebra.block import Block
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Booleans, Floats, Integers
from hatmatrix.design import Design
from hatmatrix.errors import DataError, check_flag

EPSILON = float(np.finfo(np.float64).eps)
# The error that storing and centring may leave in a column, as a share of its length before
# centring, and that which the factorisations may leave, as a share of its length after.
_STORAGE_ERROR = 4 * EPSILON
_ARITHMETIC_ERROR = 64 * EPSILON
# Cross-products of the rows take as long as one pass over them for every so many columns.
_COLUMNS_PER_PASS = 11


class Convention(NamedTuple):
    """Whether columns are divided by their standard deviation, whose divisor is n - ddof."""

    scale: bool
    ddof: int
    scale_responses: bool = False
    rounding: float = 0  # the error that preprocessing may have left in each value


@dataclass(frozen=True, eq=False)
class Scaling:
    """Z = sqrt(w) (X - x_mean) factor. Without an intercept the means are zeros."""

    x_mean: Floats
    y_mean: Floats
    factor: Floats  # 0 for a constant column
    lengths: Floats  # of the columns of Z
    noise: Floats  # the length of the rounding error in each column of Z
    y_lengths: Floats  # of the centred, weighted responses
    n: int
    total_weight: float
    divisor: float  # what turns a weighted sum of squares into a variance
    intercept: bool
    inherited_noise: float = 0  # the length of that part of `noise` which preprocessing left

    @classmethod
    def of(
        cls,
        means: Floats,
        lengths: Floats,
        responses: int,
        n: int,
        total_weight: float,
        intercept: bool,
        convention: Convention,
    ) -> "Scaling":
        """From the means and the centred lengths of the columns of [X, Y]."""
        x_mean, x_lengths = means[:-responses], lengths[:-responses]
        noise = _STORAGE_ERROR * math.sqrt(total_weight) * np.abs(x_mean)
        noise += _ARITHMETIC_ERROR * x_lengths
        inherited = convention.rounding * math.sqrt(total_weight)
        noise += inherited
        varies = x_lengths > noise
        divisor = total_weight * max(n - convention.ddof, 1) / n
        factor = varies.astype(np.float64)
        if convention.scale:
            np.divide(math.sqrt(divisor), x_lengths, out=factor, where=varies)
        y_mean, y_lengths = means[-responses:], lengths[-responses:]
        lengths, noise = x_lengths * factor, noise * factor
        of_columns = x_mean, y_mean, factor, lengths, noise, y_lengths
        inherited = inherited and inherited * length(factor)
        return cls(*of_columns, n, total_weight, divisor, intercept, inherited)

    def coefficients(self, slopes: Floats, response: int | None = None) -> Floats:
        """In the data's units, from columns of slopes on Z: for each response, or all for one."""
        coef = slopes * self.factor[:, np.newaxis]
        level = self.y_mean if response is None else self.y_mean[response]
        return np.concatenate([[level - self.x_mean @ coef], coef]) if self.intercept else coef

    @property
    def free_rows(self) -> int:
        """The rows less the one that centring uses up."""
        return self.n - self.intercept

    @property
    def rank_bound(self) -> int:
        return min(self.free_rows, int(np.count_nonzero(self.factor)))

    def rank_reason(self, rank: int) -> str:
        """Why the regressors have no more components than their `rank`."""
        varying = np.count_nonzero(self.factor)
        if rank == varying:
            return "there is at most one for each column that varies"
        if rank == self.free_rows:
            return f"{self.n} rows hold no more"
        return "that is the rank of the regressors"

    @cached_property
    def size(self) -> float:
        """The Frobenius norm of Z."""
        return length(self.lengths)


@dataclass(frozen=True, eq=False)
class Sample:
    """Z = row_factor (x - centre) scaling.factor, never formed, and the responses to match."""

    x: Floats
    centre: Floats
    row_factor: Floats
    y: Floats
    scaling: Scaling
    threads: int
    triangular: bool

    @classmethod
    def checked(
        cls, design: Design, convention: Convention, model: str, passes: int | None = None
    ) -> "Sample":
        check_flag("scale", convention.scale)
        if not design.schema.width:
            raise DataError(f"{model} needs at least one regressor; for the mean alone use hm.ols")
        sample = cls.of(design, convention, passes)
        if not sample.scaling.rank_bound:
            cause = "there is only one row" if design.n == 1 else "every regressor is constant"
            raise DataError(f"{model} has nothing to work on: {cause}; for the mean use hm.ols")
        return sample

    @classmethod
    def of(cls, design: Design, convention: Convention, passes: int | None = None) -> "Sample":
        """Work that needs only so many `passes` is done on the rows, if that is quicker."""
        if is_wide(design) or (passes is not None and works_on_rows(design, passes)):
            return cls.of_rows(
                in_place(design), design.schema.intercept, convention, design.threads
            )
        triangle, weight = design.triangle(), design.unrecorded_total()
        return cls.of_triangle(triangle, convention, design.threads, weight)

    @classmethod
    def of_triangle(
        cls, triangle: Triangle, convention: Convention, threads: int, weight: float | None = None
    ) -> "Sample":
        centred, responses = triangle.centred, triangle.responses
        if not len(centred):
            centred = np.zeros((1, centred.shape[1]))
        means, lengths, n = triangle.means, column_lengths(centred), triangle.n
        weight = weight or triangle.total_weight
        scaling = Scaling.of(means, lengths, responses, n, weight, triangle.intercept, convention)
        x, y = with_contiguous_lines(centred[:, :-responses]), centred[:, -responses:]
        return cls(x, np.zeros(x.shape[1]), np.ones(len(x)), y, scaling, threads, triangular=True)

    @classmethod
    def of_rows(
        cls,
        block: Block,
        intercept: bool,
        convention: Convention,
        threads: int,
        kept: Booleans | None = None,
    ) -> "Sample":
        """From a block made by `in_place`. Rows that are not `kept` get no weight."""
        (x,), (y,) = block.x, block.y
        roots = np.ones(len(x)) if block.weights is None else np.sqrt(block.weights)
        if kept is not None:
            roots *= kept
        weight = float(roots @ roots)
        means, lengths = _moments(x, y, roots, weight, intercept, threads)
        n = int(np.count_nonzero(roots))
        scaling = Scaling.of(means, lengths, y.shape[1], n, weight, intercept, convention)
        centred = (y - scaling.y_mean) * roots[:, np.newaxis]
        return cls(x, scaling.x_mean, roots, centred, scaling, threads, triangular=False)

    @property
    def parts(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Z as the native kernels take it."""
        return self.x, self.centre, self.row_factor, self.scaling.factor

    def times(self, right: Floats) -> Floats:
        return native.multiply(self.parts, right, False, self.threads)

    def transposed_times(self, right: Floats) -> Floats:
        return native.multiply(self.parts, right, True, self.threads)

    @cached_property
    def used(self) -> Integers:
        """The positions of the rows that have weight."""
        return self.row_factor.nonzero()[0]

    def row_products(self, rows: Integers) -> Floats:
        """Z Z', for these rows."""
        return native.row_products(self.parts, rows, self.threads)

    def combine_rows(self, multipliers: Floats) -> Floats:
        """Z' multipliers, which have a row for each of the rows `used`."""
        of_all = np.zeros((len(self.x), multipliers.shape[1]), order="F")
        of_all[self.used] = multipliers
        return self.transposed_times(of_all)


def is_wide(design: Design) -> bool:
    return design.n <= design.schema.width


def works_on_rows(design: Design, passes: int) -> bool:
    """Whether so many passes over the rows are quicker than making their triangle."""
    return _COLUMNS_PER_PASS * (passes + 4) < design.schema.width and _is_one_matrix(design)


def _is_one_matrix(design: Design) -> bool:
    """Whether X can be read in place, by rows."""
    if design.pass_cost != "arithmetic":
        return False
    x, *more = design.block().x
    by_rows = x.ndim == 2 and x.flags.c_contiguous and x.flags.aligned
    return not more and by_rows and x.dtype == np.float64


def in_place(design: Design) -> Block:
    """All the rows, as one matrix X, which is the user's own if it can be, and one matrix Y."""
    block = design.block()
    x, y = with_contiguous_lines(block.x_matrix()), with_contiguous_lines(block.net_responses())
    return Block((x,), (y,), block.weights)


def with_contiguous_lines(matrix: Floats) -> Floats:
    usable = matrix.flags.aligned and any(
        stride == matrix.itemsize and size > 1
        for stride, size in zip(matrix.strides, matrix.shape, strict=True)
    )
    return matrix if usable else matrix.copy("K")


def column_lengths(matrix: Floats) -> Floats:
    """Euclidean, and right even where the squares overflow or underflow."""
    return native.column_lengths(matrix)


def length(vector: Floats) -> float:
    return float(native.column_lengths(vector)[0])


def share(part: Floats, whole: Floats | float) -> Floats:
    """part / whole, and NaN where the whole is nothing."""
    return part / np.where(np.greater(whole, 0), whole, np.nan)


def _moments(
    x: Floats, y: Floats, roots: Floats, weight: float, intercept: bool, threads: int
) -> tuple[Floats, Floats]:
    """The weighted mean of each column of [X, Y], and its length about that, in one pass."""
    # The heaviest row is within sqrt(n) standard deviations of the mean, so little cancels.
    row, width = roots.argmax(), x.shape[1]
    shift = np.concatenate([x[row], y[row]]) if intercept else np.zeros(width + y.shape[1])
    sums, squares = np.concatenate(
        [
            native.column_sums((part, own, roots, own), threads)
            for part, own in ((x, shift[:width]), (y, shift[width:]))
        ],
        axis=1,
    )
    gap = sums / weight if intercept else 0
    means = shift + gap
    with np.errstate(all="ignore"):
        lengths = np.sqrt(squares - gap * sums)
    if not (lengths.min() > 1e-140 and lengths.max() < 1e140):
        # Their squares may have left the range.
        doubtful = ~((lengths > 1e-140) & (lengths < 1e140))
        for part, start in ((x, 0), (y, width)):
            own = np.flatnonzero(doubtful[start : start + part.shape[1]])
            for columns in (own[first : first + 256] for first in range(0, len(own), 256)):
                centred = part[:, columns] - means[start + columns]
                lengths[start + columns] = column_lengths(centred * roots[:, np.newaxis])
    return means, lengths
