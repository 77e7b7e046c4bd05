"""A quicker way to the triangles of tall data, for PLS: the Cholesky factor of cross-products.

It takes half the work of QR, and folds merge by addition. But rounding then grows with the square
of the condition number, so each answer is checked, and if need be the work goes back to QR. What
counts is the condition of the components that were found, which is far better than that of X.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import accumulate
from typing import TypeVar

import numpy as np

from hatmatrix._native import pls as native
from hatmatrix.algebra.block import Block
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Floats, Integers
from hatmatrix.design import Design
from hatmatrix.models import folds as folding
from hatmatrix.models.biased.extraction import Extraction, Extractor
from hatmatrix.models.biased.preprocessing import has_learnt
from hatmatrix.models.biased.sample import (
    Sample,
    column_lengths,
    is_wide,
    with_contiguous_lines,
    works_on_rows,
)
from hatmatrix.models.biased.validation import Predictor, Resampling, Split, Validation
from hatmatrix.threads import map_in_threads

T = TypeVar("T")

# By how much the rounding of the cross-products may grow: nine digits or so are left.
_MOST_GROWTH = 1e6
# Below this many multiplications QR takes no time worth saving.
_LEAST_WORK = 2e6
# Each fold keeps a square, however few its rows.
_MOST_FOLDS = 20
_ROWS_FOR_SHIFT = 32


class _ImpreciseError(Exception):
    """The cross-products do not hold enough digits for this answer."""


def _checked(extract: Extractor, sample: Sample, count: int) -> Extraction:
    """The components, if the sample is good enough to settle them and their residuals."""
    found, scaling = extract(sample, count), sample.scaling
    if found.number < max(min(count, scaling.rank_bound), 1):
        raise _ImpreciseError  # only QR can tell why there are no more
    if sample.triangular:
        lengths = scaling.lengths[:, np.newaxis]
        growth = column_lengths(found.basis * lengths).max() ** 2
        slopes = column_lengths(found.slopes(np.ones(count)) * lengths)
        cancelled = slopes**2 + scaling.y_lengths**2
        if growth > _MOST_GROWTH or (cancelled > _MOST_GROWTH * found.residual_squares).any():
            raise _ImpreciseError
    return found


@dataclass(frozen=True, eq=False)
class _Moments:
    """Of [X, Y] in some rows. Without an intercept, the shift and the gaps are zeros."""

    n: int
    weight: float
    shift: Floats
    gaps: Floats  # the means less the shift, apart so that their differences keep their digits
    products: Floats  # about the means

    def __add__(self, other: _Moments) -> _Moments:
        weight = self.weight + other.weight
        step = (other.shift - self.shift) + (other.gaps - self.gaps)
        scaled = step * np.sqrt(self.weight * (other.weight / weight))
        products = np.outer(scaled, scaled).T
        products += self.products
        products += other.products
        gaps = self.gaps + step * (other.weight / weight)
        return _Moments(self.n + other.n, weight, self.shift, gaps, products)

    def triangle(self, design: Design) -> Triangle:
        found, root = native.root_of(self.products)
        if not found:
            raise _ImpreciseError
        responses = len(design.schema.responses)
        if not design.schema.intercept:
            return Triangle(root.T, self.shift, False, responses, self.n)
        r = np.empty((len(root) + 1, len(root) + 1))
        r[0], r[1:, 0], r[1:, 1:] = np.sqrt(self.weight) * np.append(1, self.gaps), 0, root.T
        return Triangle(r, np.append(0, self.shift), True, responses, self.n)


def _moments(
    x: Floats, y: Floats, roots: Floats, intercept: bool, threads: int, rows: Integers
) -> _Moments:
    width = x.shape[1]
    some = rows[:: max(len(rows) // _ROWS_FOR_SHIFT, 1)]
    picked = np.hstack([x[some], y[some]])
    with np.errstate(all="ignore"):
        # In this form, the shift of a constant column is exactly its value.
        shift = (picked[0] + (picked - picked[0]).mean(axis=0)) * intercept
        parts = x, shift[:width], roots, shift[:width]
        sums = native.cross_products(parts, y[rows] - shift[width:], rows, threads)
        weight, squares = sums[-1, -1], np.diagonal(sums)[:-1]
        gaps = sums[:-1, -1] / weight * intercept
        scaled = gaps * np.sqrt(weight)
        products = np.outer(-scaled, scaled).T
        products += sums[:-1, :-1]
        in_range = (squares > 1e-200) & (squares < 1e200) & (1e-100 < weight < 1e100)
        doubtful = ~(in_range & (16 * np.diagonal(products) > squares))
    # Squares may have left the range, or uneven weights have put the shift far from the mean.
    for column in np.flatnonzero(doubtful):
        values = x[rows, column] if column < width else y[rows, column - width]
        if (values != shift[column]).any() or not np.isfinite(gaps[column]):
            raise _ImpreciseError
    return _Moments(len(rows), weight, shift, gaps, products)


def _by_fold(intercept: bool, threads: int, folded: bool, block: Block) -> dict[int, _Moments]:
    x, y = with_contiguous_lines(block.x_matrix()), block.net_responses()
    of_rows = partial(_moments, x, y, np.sqrt(block.row_weights()), intercept)
    if not folded:
        return {0: of_rows(threads, np.arange(len(x)))}
    members = dict(folding.rows_by_fold(block.extras[folding.FOLD]))
    at_once = folding.threads_for(x.size // len(members), threads)
    each = map_in_threads(
        partial(of_rows, max(threads // len(members), 1)), members.values(), at_once
    )
    return dict(zip(members, each, strict=True))


def _merged(a: dict[int, _Moments], b: dict[int, _Moments]) -> dict[int, _Moments]:
    return a | {fold: a[fold] + part if fold in a else part for fold, part in b.items()}


def _moments_of(design: Design, *, folded: bool) -> list[_Moments]:
    """Of each fold, or of all the rows as one."""
    found = design.reduce(
        partial(_by_fold, design.schema.intercept, design.threads, folded), _merged
    )
    return [found[fold] for fold in range(len(found))]


class QuickRoutes:
    """PLS by cross-products, or on the rows where columns are many. None leaves the work to QR."""

    def __init__(self, resampling: Resampling, extract: Extractor, *, deflates: bool) -> None:
        self._resampling, self._extract = resampling, partial(_checked, extract)
        self._design = design = resampling.design
        self._total: _Moments | None = None
        # Rows that must be read from a file cost too much to risk reading twice.
        self._usable = (
            deflates
            and design.n * design.schema.width**2 > _LEAST_WORK
            and not is_wide(design)
            and design.pass_cost != "reading"
        )

    def fit(self, count: int) -> tuple[Sample, Extraction] | None:
        """The sample of all the rows, and its components."""
        design, convention = self._design, self._resampling.convention
        if not self._usable or (self._total is None and works_on_rows(design, count)):
            return None
        try:
            total = self._total or _moments_of(design, folded=False)[0]
            triangle = total.triangle(design)
            sample = Sample.of_triangle(triangle, convention, design.threads, total.weight)
            return sample, self._extract(sample, count)
        except _ImpreciseError:
            return None

    def validate(
        self, predictor: Callable[[Extractor], Predictor], count: int
    ) -> Validation | None:
        """As `Resampling.validate`."""
        design, resampling = self._design, self._resampling
        if not self._usable or has_learnt(design) or resampling.folds.count > _MOST_FOLDS:
            return None
        # A fold's passes over the rows cost less than its triangles unless the rows are many more.
        width = design.schema.width
        on_rows = design.n < width * (2 + width / 200) and works_on_rows(design, count)
        try:
            over = resampling.map_rows if on_rows else self._map
            return resampling.validate(predictor(self._extract), count, over)
        except _ImpreciseError:
            self._usable = False
            return None

    @cached_property
    def _folds(self) -> list[_Moments]:
        codes = self._resampling.folds.codes
        return _moments_of(self._design.with_extra(folding.FOLD, codes), folded=True)

    def _map(self, evaluate: Callable[[Split], T]) -> list[T]:
        design, folds, resampling = self._design, self._folds, self._resampling
        # Sums from both ends, since taking a fold out of the total could cancel.
        before, after = list(accumulate(folds)), list(accumulate(folds[:0:-1]))[::-1]
        self._total = before[-1]

        def of_fold(fold: int) -> T:
            sides = before[:fold][-1:] + after[fold : fold + 1]
            training, held = reduce(_Moments.__add__, sides), folds[fold]
            split = resampling.split_of_triangles(training.triangle(design), held.triangle(design))
            return evaluate(split)

        threads = folding.threads_for(folds[0].products.size, design.threads)
        return folding.each_fold(of_fold, len(folds), threads, resampling.progress)
