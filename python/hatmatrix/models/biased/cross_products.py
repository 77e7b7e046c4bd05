"""A quicker way to PLS of tall data: from the cross-products of [X, Y], in place of their triangle.

They take half the work of QR, and folds merge by addition. But rounding then grows with the square
of the condition number, so each answer is checked, and if need be the work goes back to QR. What
counts is the condition of the components that were found, which is far better than that of X.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from hatmatrix._native import pls as native
from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rows import product
from hatmatrix.arrays import Floats, Integers, rows_by_code
from hatmatrix.design import Design
from hatmatrix.models import folds as folding
from hatmatrix.models.biased.extraction import Extraction
from hatmatrix.models.biased.preprocessing import has_learnt
from hatmatrix.models.biased.sample import Scaling, is_wide, with_contiguous_lines, works_on_rows
from hatmatrix.models.biased.validation import FoldErrors, Resampling, Validation
from hatmatrix.threads import map_in_threads

# By how much the rounding of the cross-products may grow: nine digits or so are left.
_MOST_GROWTH = 1e6
# Below this many multiplications QR takes no time worth saving.
_LEAST_WORK = 2e6
# Each fold keeps a square, however few its rows.
_MOST_FOLDS = 20
_ROWS_FOR_SHIFT = 31
# From this many multiplications on, a trial on a few rows costs next to nothing.
_WORK_FOR_TRIAL = 1e8


class _ImpreciseError(Exception):
    """The cross-products do not hold enough digits for this answer."""


@dataclass(frozen=True, eq=False)
class _Sums:
    """The weighted cross-products of [X - shift, Y - shift, 1] in `n` rows."""

    n: int
    shift: Floats
    products: Floats

    @classmethod
    def of(
        cls, x: Floats, y: Floats, shift: Floats, roots: Floats, threads: int, rows: Integers
    ) -> Self:
        width = x.shape[1]
        parts = x, shift[:width], roots, shift[:width]
        with np.errstate(over="ignore"):
            products = native.cross_products(parts, y[rows] - shift[width:], rows, threads)
        squares = np.diagonal(products)
        if not (squares < 1e100).all() or squares[-1] < 1e-100:
            raise _ImpreciseError
        # A column without squares is constant, unless they have underflowed.
        for column in np.flatnonzero(squares < 1e-100):
            values = x[rows, column] if column < width else y[rows, column - width]
            if (values != shift[column]).any():
                raise _ImpreciseError
        return cls(len(rows), shift, products)

    def about(self, shift: Floats) -> _Sums:
        if np.array_equal(shift, self.shift):
            return self
        step = np.append(self.shift - shift, 0)
        half = np.outer(step, self.products[-1] + self.products[-1, -1] * step / 2)
        return _Sums(self.n, shift, np.add(half + half.T, self.products, order="F"))

    def __add__(self, other: _Sums) -> _Sums:
        return _Sums(self.n + other.n, self.shift, self.products + other.about(self.shift).products)


def _sums_by_fold(intercept: bool, threads: int, folded: bool, block: Block) -> dict[int, _Sums]:
    x, y = with_contiguous_lines(block.x_matrix()), block.net_responses()
    shift = np.zeros(x.shape[1] + y.shape[1])
    if intercept:
        # A median is near the mean, and takes a column that is mostly constant to exact zeros.
        some = slice(None, None, max(len(x) // _ROWS_FOR_SHIFT, 1))
        ordered = np.sort(np.hstack([x[some], y[some]]), axis=0)
        shift = ordered[len(ordered) // 2].copy()
    of_rows = partial(_Sums.of, x, y, shift, np.sqrt(block.row_weights()))
    if not folded:
        return {0: of_rows(threads, np.arange(len(x)))}
    members = dict(rows_by_code(block.extras[folding.FOLD]))
    of_fold = partial(of_rows, max(threads // len(members), 1))
    at_once = folding.threads_for(x.size // len(members), threads)
    return dict(zip(members, map_in_threads(of_fold, members.values(), at_once), strict=True))


def _merged(a: dict[int, _Sums], b: dict[int, _Sums]) -> dict[int, _Sums]:
    return a | {fold: a[fold] + part if fold in a else part for fold, part in b.items()}


def _sums_of(design: Design, *, folded: bool) -> list[_Sums]:
    """Of each fold, or of all the rows as one, about one shift."""
    summarise = partial(_sums_by_fold, design.schema.intercept, design.threads, folded)
    found = design.reduce(summarise, _merged)
    return [found[fold].about(found[0].shift) for fold in range(len(found))]


def _fold_errors(held: _Sums, gaps: Floats, scaling: Scaling, found: Extraction) -> Floats:
    """Sums of squares by number of components and response. `gaps` centre the training rows."""
    width, count = found.basis.shape
    # What takes the held-out rows to their scores and their centred responses.
    forms = np.zeros((len(gaps) + 1, len(gaps) - width + count))
    forms[:width, :count] = found.basis * scaling.factor[:, np.newaxis]
    forms[width:-1, count:] = np.eye(len(gaps) - width)
    forms[-1] = -product(gaps[np.newaxis], forms[:-1])[0]
    products = product(forms.T, product(held.products, forms))
    of_scores, slopes = products[:count, :count], found.y_effects.T
    earlier = product(np.tril(of_scores) + np.tril(of_scores, -1), slopes)
    steps = slopes * (earlier - 2 * products[:count, count:])
    return np.maximum(np.cumsum([np.diagonal(products)[count:], *steps], axis=0), 0)


class CrossProductRoute:
    """NIPALS and its cross-validation. None says that another way is quicker, or is needed."""

    def __init__(self, resampling: Resampling, *, usable: bool) -> None:
        self._resampling, self._design = resampling, resampling.design
        self._total: _Sums | None = None
        design = self._design
        # Rows that must be read from a file cost too much to risk reading twice.
        self._usable = (
            usable
            and design.n * design.schema.width**2 > _LEAST_WORK
            and not is_wide(design)
            and design.pass_cost != "reading"
        )

    def fit(self, count: int) -> tuple[Scaling, Extraction] | None:
        """Of all the rows."""
        if not self._usable or (self._total is None and works_on_rows(self._design, count)):
            return None
        try:
            if self._total is None:
                self._try_on_few_rows(count)
            total = self._total or _sums_of(self._design, folded=False)[0]
            return self._extracted(total, np.diagonal(total.products), count)[1:]
        except _ImpreciseError:
            return None

    def validate(self, count: int) -> Validation | None:
        """As `Resampling.validate`."""
        design, resampling = self._design, self._resampling
        if not self._usable or has_learnt(design) or resampling.folds.count > _MOST_FOLDS:
            return None
        try:
            self._try_on_few_rows(count)
            folds = self._folds
            self._total = total = sum(folds[1:], folds[0])
            of_fold = partial(self._without, total, count)
            threads = folding.threads_for(total.products.size, design.threads)
            errors = folding.each_fold(of_fold, len(folds), threads, resampling.progress)
        except _ImpreciseError:
            self._usable = False
            return None
        return resampling.pooled(errors)

    def _try_on_few_rows(self, count: int) -> None:
        """Spares the pass where a sample of the rows shows that it would be in vain."""
        design, width = self._design, self._design.schema.width
        step = design.n // (4 * width + 100)
        if step < 10 or design.n * width**2 < _WORK_FOR_TRIAL or design.pass_cost != "arithmetic":
            return
        few = design.block().take(np.arange(0, design.n, step))
        sums = _sums_by_fold(design.schema.intercept, 1, False, few)[0]
        self._extracted(sums, np.diagonal(sums.products), count)

    @cached_property
    def _folds(self) -> list[_Sums]:
        codes = self._resampling.folds.codes
        return _sums_of(self._design.with_extra(folding.FOLD, codes), folded=True)

    def _without(self, total: _Sums, count: int, fold: int) -> FoldErrors:
        held, others = self._folds[fold], self._folds[:fold] + self._folds[fold + 1 :]
        training = replace(total, n=total.n - held.n, products=total.products - held.products)
        # The difference has the rounding of the total, except where the other folds added nothing.
        is_empty = ~np.any([np.diagonal(other.products) for other in others], axis=0)
        squares = np.where(is_empty, 0, np.diagonal(total.products))
        gaps, scaling, found = self._extracted(training, squares, count)
        if found.number < count:
            raise _ImpreciseError
        return _fold_errors(held, gaps, scaling, found), held.products[-1, -1], count

    def _extracted(
        self, sums: _Sums, squares: Floats, count: int
    ) -> tuple[Floats, Scaling, Extraction]:
        """The means less the shift, and what NIPALS finds. Rounding is a share of `squares`."""
        schema, convention = self._design.schema, self._resampling.convention
        products, width, weight = sums.products, schema.width, float(sums.products[-1, -1])
        if not squares[-1] < 100 * weight:
            raise _ImpreciseError
        gaps = products[:-1, -1] / weight * schema.intercept
        taken = gaps * np.sqrt(weight)
        centred, squares = np.diagonal(products)[:-1] - taken**2, squares[:-1]
        if (squares > _MOST_GROWTH * centred).any() or not centred[width:].all():
            raise _ImpreciseError
        lengths, responses = np.sqrt(centred), len(schema.responses)
        scaling = Scaling.of(
            sums.shift + gaps, lengths, responses, sums.n, weight, schema.intercept, convention
        )
        count, factor = min(count, scaling.rank_bound), scaling.factor[:, np.newaxis]
        y_units = scaling.y_lengths if convention.scale_responses else np.ones(1)
        covariance = products[:width, width:-1] - np.outer(taken[:width], taken[width:])
        number, x_weights, y_weights, basis, x_effects, y_effects, sizes, _ = (
            native.nipals_of_products(
                products, taken[:width], scaling.factor, covariance * factor / y_units, count
            )
        )
        if number < max(count, 1):
            raise _ImpreciseError  # only QR can tell why there are no more
        y_effects *= y_units[:, np.newaxis]
        rss = centred[width:] - np.square(y_effects).sum(axis=1)
        # What each score's unit length, and each residual sum of squares, is a difference of.
        rounded = basis * factor * np.sqrt(squares[:width, np.newaxis])
        of_scores = np.square(rounded).sum(axis=0)
        of_rss = squares[width:] + np.square(product(rounded, y_effects.T)).sum(axis=0)
        if not (of_scores.max() < _MOST_GROWTH and (of_rss < _MOST_GROWTH * rss).all()):
            raise _ImpreciseError
        found = Extraction(basis, x_effects, y_effects, np.diag(sizes), x_weights, y_weights, rss)
        return gaps, scaling, found
