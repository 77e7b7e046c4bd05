"""Least squares by fold: the triangles of each fold's two sides, and its rows' predictions.

One pass reduces each fold to a triangle. The training triangles are merged from those, and a
held-out error is a norm of the fold's own triangle, so the rows are not read again.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import TypeVar

import numpy as np

from hatmatrix.algebra.block import Block, width
from hatmatrix.algebra.rows import multiply
from hatmatrix.algebra.triangle import Triangle, merge, triangulate, triangulate_parts
from hatmatrix.arrays import Floats, Integers, rows_by_code
from hatmatrix.design import Design
from hatmatrix.models.folds import FOLD, Folds, each_fold, threads_for
from hatmatrix.threads import map_in_threads

T = TypeVar("T")

# A fold's rows are copied out this many values at a time, which bounds the memory used.
_VALUES_AT_ONCE = 2**19
# Folds are reduced side by side, with no copies, if each has so many rows, and if their columns
# together are few enough for a tile of each to stay in cache.
_LEAST_ROWS_DEALT = 1024
_MOST_COLUMNS_DEALT = 2560
# Up to so many columns, it is quicker to predict each row by every fold than to sort the rows.
_MOST_PRODUCTS = 40
# With less work than this in a triangle, the calls that merge folds cost more than they spare.
_LEAST_WORK_TO_MERGE = 10**6


def fold_triangles(design: Design, folds: Folds) -> list[Triangle]:
    """The triangle of each fold's own rows."""
    summarise = partial(_triangulate_folds, design.schema.intercept, design.threads)
    found = design.with_extra(FOLD, folds.codes).reduce(summarise, _merge_folds, in_place=True)
    return [found[fold] for fold in range(folds.count)]


def _triangulate_folds(intercept: bool, threads: int, block: Block) -> dict[int, Triangle]:
    columns = width(block.x) + width(block.y)
    step = max(_VALUES_AT_ONCE // columns, 8 * columns)

    def of_rows(rows: Integers) -> Triangle:
        parts = (block.take(rows[first : first + step]) for first in range(0, len(rows), step))
        return reduce(merge, (triangulate(part, intercept=intercept) for part in parts))

    members = dict(rows_by_code(block.extras[FOLD]))
    values = len(block) * columns // len(members)
    triangles: Iterable[Triangle]
    tall = min(map(len, members.values())) >= max(_LEAST_ROWS_DEALT, 4 * columns)
    if tall and len(members) * columns <= _MOST_COLUMNS_DEALT:
        parts = list(members.values())
        triangles = triangulate_parts(block, parts, intercept=intercept, threads=threads)
    else:
        triangles = map_in_threads(of_rows, members.values(), threads_for(values, threads))
    return dict(zip(members, triangles, strict=True))


def _merge_folds(a: dict[int, Triangle], b: dict[int, Triangle]) -> dict[int, Triangle]:
    for fold, triangle in b.items():
        a[fold] = merge(a[fold], triangle) if fold in a else triangle
    return a


def predict_by_fold(design: Design, folds: Folds, coef: Floats, shifts: Floats) -> Floats:
    """Each row's offset plus [1, x - shifts[fold]] times coef[fold], which is a matrix.

    Without an intercept, a row is x - shifts[fold]. With one, the shifts start with a zero.
    """
    intercept, (count, size, outputs) = design.schema.intercept, coef.shape
    shifts = shifts[:, :size]
    kernel = _by_own_fold if count * outputs > _MOST_PRODUCTS else _by_every_fold
    times = partial(multiply, intercept=intercept, threads=design.batch_threads)
    summarise = partial(_with_offset, partial(kernel, times, coef, shifts))
    placed = design.with_extra(FOLD, folds.codes)
    parts = placed.reduce(summarise, operator.add, ordered=True, in_place=True)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _with_offset(predict: Callable[[Block], Floats], block: Block) -> list[Floats]:
    values = predict(Block(block.x, extras={FOLD: block.extras[FOLD]}))
    return [values if block.offset is None else values + block.offset[:, np.newaxis]]


def _by_own_fold(
    times: Callable[..., Floats], coef: Floats, shifts: Floats, block: Block
) -> Floats:
    values = np.empty((len(block), coef.shape[2]))
    step = _VALUES_AT_ONCE // (coef.shape[1] + 1) + 1
    for fold, members in rows_by_code(block.extras[FOLD]):
        for rows in (members[first : first + step] for first in range(0, len(members), step)):
            values[rows] = times(block.take(rows), coef[fold], shifts[fold])
    return values


def _by_every_fold(
    times: Callable[..., Floats], coef: Floats, shifts: Floats, block: Block
) -> Floats:
    count, _, outputs = coef.shape
    shift = np.sort(shifts, axis=0)[count // 2]
    levels = np.einsum("fj,fjo->fo", shift - shifts, coef)
    every, values = np.hstack(list(coef)), np.empty((len(block), outputs))
    step = _VALUES_AT_ONCE // (count * outputs)
    for first in range(0, len(block), step):
        some = block.take(slice(first, first + step))
        folds = some.extras[FOLD]
        products = times(some, every, shift).T.reshape(count, outputs, -1)
        values[first : first + step] = products[folds, :, np.arange(len(some))] + levels[folds]
    return values


def training_triangles(design: Design, folds: Folds) -> list[Triangle]:
    """The triangle of the rows outside each fold."""
    schema = design.schema
    if design.n * (schema.width + 8) ** 2 > _LEAST_WORK_TO_MERGE:
        triangles = fold_triangles(design, folds)
        return map_folds(triangles, lambda own, _: own, threads=design.threads, progress=False)
    block = design.block()
    others = (np.flatnonzero(folds.codes != fold) for fold in range(folds.count))
    return [triangulate(block.take(rows), intercept=schema.intercept) for rows in others]


def map_folds(
    triangles: Sequence[Triangle],
    evaluate: Callable[[Triangle, Triangle], T],
    *,
    threads: int = 1,
    progress: bool | None = None,
    design: Design | None = None,
) -> list[T]:
    """evaluate(training, held_out) for each of the folds' triangles, perhaps in several threads.

    A fold's training rows are those of the folds before it and after it. Running merges from both
    ends take three merges for each fold, and never remove rows from a triangle, which would be
    unstable. The `design` is left with its own triangle.
    """
    count, threads = len(triangles), threads_for(len(triangles[0].shift) ** 2, threads)
    ends = (triangles[:-1], triangles[:0:-1])
    first, last = map_in_threads(lambda end: list(accumulate(end, merge)), ends, threads)
    if design is not None:
        design.remember(first[-1], triangles[-1])

    def of_fold(fold: int) -> T:
        if fold == 0:
            training = last[-1]
        elif fold == count - 1:
            training = first[-1]
        else:
            training = merge(first[fold - 1], last[count - fold - 2])
        return evaluate(training, triangles[fold])

    return each_fold(of_fold, count, threads, progress)


def centred_on(held_out: Triangle, means: Floats) -> Floats:
    """A matrix with the cross-products of the held-out [X, Y] about the training rows' `means`.

    For slopes b, the squared norm of its product with (b, -1) is the held-out sum of squares.
    """
    if not held_out.intercept:
        return held_out.r
    centred = held_out.r[:, 1:].copy()
    centred[0] += held_out.r[0, 0] * (held_out.shift[1:] - means)
    return centred
