"""Cross-validation folds: rows dealt into them, and the triangles of their two sides.

One pass reduces each fold to a triangle. The training triangles are merged from those, and a
held-out error is a norm of the fold's own triangle, so the rows are not read again.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate
from typing import Literal, TypeAlias, TypeVar, get_args

import numpy as np

from hatmatrix.algebra.block import Block, width
from hatmatrix.algebra.triangle import Triangle, merge, triangulate
from hatmatrix.arrays import Floats, Integers
from hatmatrix.design import Design
from hatmatrix.errors import DataError, check_count
from hatmatrix.progress import Progress
from hatmatrix.threads import map_in_threads

T = TypeVar("T")

FoldCount: TypeAlias = int | Literal["loo"]
Rule: TypeAlias = Literal["cv", "one-se"]
RULES = get_args(Rule)

# The names under which groups (see `prepare`'s `extras`) and folds ride along in a block.
GROUPS = "groups"
FOLD = "fold"

# Errors that differ by less than this share are tied, and the tie goes to the smaller model.
_TIE = 1e-10
# A fold's rows are copied out this many values at a time, which bounds the memory used.
_VALUES_AT_ONCE = 2**19
# Work on fewer values is mostly Python, which threads would only take turns at.
_VALUES_FOR_THREADS = 100_000


@dataclass(frozen=True, eq=False)
class Folds:
    """The fold of each row used, counted from 0. No fold is empty."""

    codes: Integers
    count: int
    description: str


def check_folds(folds: FoldCount, seed: int) -> None:
    check_count("seed", seed, 0)
    if not isinstance(folds, str):
        check_count("folds", folds, 2)
    elif folds != "loo":
        raise DataError(f"folds={folds!r} must be a number, or 'loo' to leave out one at a time")


def assign_folds(n: int, folds: FoldCount, *, seed: int, groups: Integers | None = None) -> Folds:
    """Deal the rows, or their groups, coded 0, 1, ..., at random into folds of equal number.

    The deal depends only on the seed and the order of the rows. With "loo", or with no more rows
    or groups than folds, each is a fold of its own.
    """
    check_folds(folds, seed)
    unit, units = ("row", n) if groups is None else ("group", int(groups.max()) + 1)
    if units < 2:
        raise DataError(f"cross-validation needs at least 2 {unit}s, but there is only one")
    if isinstance(folds, str) or folds >= units:
        count, codes, description = units, np.arange(units), f"leave-one-{unit}-out"
    else:
        count = int(folds)
        description = f"{folds}-fold" if groups is None else f"{folds}-fold grouped"
        codes = np.random.default_rng(seed).permutation(units) % count
    return Folds(codes if groups is None else codes[groups], count, description)


def pooled(squares: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Mean squared errors from each fold's sums of squares, and their standard errors."""
    mse = squares.sum(axis=0) / weights.sum()
    # The spread of the folds' own errors, a larger fold counting for more.
    gaps = squares / weights[:, np.newaxis] - mse
    unit = np.where(mse > 0, mse, 1)
    return mse, unit * np.sqrt(weights @ (gaps / unit) ** 2 / weights.sum() / (len(weights) - 1))


def choose(mse: Floats, se: Floats, rule: str, least: int = 0) -> int:
    """From `least` on: the place of the least error, or the first within a standard error of it."""
    best = least + int(mse[least:].argmin())
    limit = mse[best] * (1 + _TIE) + mse[0] * _TIE**2 + (se[best] if rule == "one-se" else 0)
    return least + int(np.argmax(mse[least:] <= limit))


def rows_by_fold(codes: Integers) -> Iterator[tuple[int, Integers]]:
    """Each fold that occurs, with its positions in ascending order."""
    # NumPy sorts narrow integers by radix, in linear time.
    order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        yield int(codes[rows[0]]), rows


def threads_for(values: int, threads: int) -> int:
    """How many threads are worth starting, for pieces of work on about so many numbers each."""
    return threads if values >= _VALUES_FOR_THREADS else 1


def fold_triangles(design: Design, folds: Folds) -> list[Triangle]:
    """The triangle of each fold's own rows."""
    summarise = partial(_triangulate_folds, design.schema.intercept, design.threads)
    found = design.with_extra(FOLD, folds.codes).reduce(summarise, _merge_folds)
    return [found[fold] for fold in range(folds.count)]


def _triangulate_folds(intercept: bool, threads: int, block: Block) -> dict[int, Triangle]:
    columns = width(block.x) + width(block.y)
    step = max(_VALUES_AT_ONCE // columns, 8 * columns)

    def of_rows(rows: Integers) -> Triangle:
        parts = (block.take(rows[first : first + step]) for first in range(0, len(rows), step))
        return reduce(merge, (triangulate(part, intercept=intercept) for part in parts))

    members = dict(rows_by_fold(block.extras[FOLD]))
    values = len(block) * columns // len(members)
    triangles = map_in_threads(of_rows, members.values(), threads_for(values, threads))
    return dict(zip(members, triangles, strict=True))


def _merge_folds(a: dict[int, Triangle], b: dict[int, Triangle]) -> dict[int, Triangle]:
    for fold, triangle in b.items():
        a[fold] = merge(a[fold], triangle) if fold in a else triangle
    return a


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


def each_fold(work: Callable[[int], T], count: int, threads: int, progress: bool | None) -> list[T]:
    """What `work` gives for each of so many folds, with a progress bar."""
    results = []
    with Progress("Cross-validating", show=progress, total=count, unit=" folds") as bar:
        for result in map_in_threads(work, range(count), threads):
            results.append(result)
            bar.advance(1)
    return results


def centred_on(held_out: Triangle, means: Floats) -> Floats:
    """A matrix with the cross-products of the held-out [X, Y] about the training rows' `means`.

    For slopes b, the squared norm of its product with (b, -1) is the held-out sum of squares.
    """
    if not held_out.intercept:
        return held_out.r
    centred = held_out.r[:, 1:].copy()
    centred[0] += held_out.r[0, 0] * (held_out.shift[1:] - means)
    return centred
