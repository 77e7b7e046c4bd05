"""Cross-validation folds: rows dealt into them, and the triangles of their two sides.

One pass reduces each fold to a triangle. The training triangles are merged from those, and a
held-out error is a norm of the fold's own triangle, so the rows are not read again.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial, reduce
from itertools import accumulate
from numbers import Number
from typing import Any, Literal, TypeAlias, TypeVar, get_args

import numpy as np

from hatmatrix.algebra.block import Block, width
from hatmatrix.algebra.rows import multiply
from hatmatrix.algebra.triangle import Triangle, merge, triangulate, triangulate_parts
from hatmatrix.arrays import Floats, Integers, rows_by_code
from hatmatrix.design import Design, PerRow
from hatmatrix.errors import DataError, check_count
from hatmatrix.models.replicates import warn_of_replicates
from hatmatrix.models.splitters import codes_of_pairs, codes_of_splitter, is_pairs, is_splitter
from hatmatrix.progress import Progress
from hatmatrix.threads import map_in_threads

T = TypeVar("T")

# A count, "loo", a label for each row, a column's name, a splitter, or (train, test) pairs.
FoldsGiven: TypeAlias = Any
Rule: TypeAlias = Literal["cv", "one-se"]
RULES = get_args(Rule)

# The names under which groups (see `prepare`'s `extras`) and folds ride along in a block.
GROUPS = "groups"
FOLD = "fold"

# Errors that differ by less than this share are tied, and the tie goes to the smaller model.
_TIE = 1e-10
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
# Work on fewer values is mostly Python, which threads would only take turns at.
_VALUES_FOR_THREADS = 100_000


@dataclass(frozen=True, eq=False)
class Folds:
    """The fold of each row used, counted from 0. No fold is empty."""

    codes: Integers
    count: int
    description: str
    groups: Integers | None = None  # the code of each row, if groups were kept whole


class Carried(Enum):
    """Stands for labels of folds that ride along in the design, and so follow its rows."""

    LABELS = "folds"


def is_dealt(folds: FoldsGiven) -> bool:
    """Whether `folds` leaves it to us which rows go together."""
    return folds == "loo" if isinstance(folds, str) else folds is None or isinstance(folds, Number)


def checked_folds(folds: FoldsGiven, seed: int) -> FoldsGiven:
    """As given, except that test sets which were fixed beforehand become a label for each row."""
    check_count("seed", seed, 0)
    if is_dealt(folds):
        return folds if isinstance(folds, str) else check_count("folds", folds, 2)
    if is_splitter(folds) and hasattr(folds, "test_fold"):
        return codes_of_pairs(folds.split(), type(folds).__name__)
    if isinstance(folds, Iterator):
        folds = list(folds)
    return codes_of_pairs(folds, "[(train, test), ...]") if is_pairs(folds) else folds


def carried(
    folds: FoldsGiven, groups: PerRow | None, seed: int
) -> tuple[FoldsGiven, dict[str, PerRow]]:
    """For a model that makes its own design: what to give `make_folds`, and `prepare`'s extras."""
    folds = checked_folds(folds, seed)
    if is_dealt(folds) or is_splitter(folds):
        return folds, {GROUPS: groups}
    return Carried.LABELS, {GROUPS: groups, Carried.LABELS.value: folds}


def extra_codes(design: Design, name: str) -> Integers:
    return design.collect(partial(_extra, name))


def _extra(name: str, block: Block) -> Integers:
    return block.extras[name]


def groups_of(design: Design, groups: PerRow | None, *, sort: bool = False) -> Integers | None:
    """The group of each row used, from 0: by these labels, or else by the design's own, if any."""
    if groups is not None:
        return design.data.group_codes("groups", groups, sort=sort)
    return extra_codes(design, GROUPS) if design.has_extra(GROUPS) else None


def make_folds(
    design: Design,
    folds: FoldsGiven,
    groups: PerRow | None = None,
    seed: int = 0,
    *,
    quiet: bool = False,
) -> Folds:
    """The folds that the options ask for. Unless `quiet`, warns if they part replicates."""
    folds = checked_folds(folds, seed)
    # A splitter's deal depends on the order of the labels, so it gets codes in that order.
    group_codes = groups_of(design, groups, sort=is_splitter(folds))
    if is_dealt(folds):
        made = assign_folds(design.n, folds, seed=seed, groups=group_codes)
    elif is_splitter(folds):
        made = _as_given(codes_of_splitter(folds, design, group_codes), group_codes)
    elif folds is Carried.LABELS:
        made = _as_given(extra_codes(design, folds.value), group_codes)
    else:
        made = _as_given(design.data.group_codes("folds", folds, sort=True), group_codes)
    if group_codes is None and not quiet:
        warn_of_replicates(design, made.codes)
    return made


def _as_given(codes: Integers, groups: Integers | None) -> Folds:
    count = int(codes.max()) + 1
    if count < 2:
        raise DataError("folds= puts all the rows used in one fold, which leaves none to fit to")
    if groups is None:
        return Folds(codes, count, f"{count}-fold")
    fold_of_group = np.empty(groups.max() + 1, codes.dtype)
    fold_of_group[groups] = codes
    if (fold_of_group[groups] != codes).any():
        raise DataError(
            "folds= puts rows of one of the groups= in different folds; give a number of folds, "
            "or a splitter that keeps groups whole, such as GroupKFold"
        )
    return Folds(codes, count, f"{count}-fold grouped", groups)


def assign_folds(
    n: int, folds: int | Literal["loo"], *, seed: int, groups: Integers | None = None
) -> Folds:
    """Deal the rows, or their groups, coded 0, 1, ..., at random into folds of equal number.

    The deal depends only on the seed and the order of the rows. With "loo", or with no more rows
    or groups than folds, each is a fold of its own.
    """
    unit, units = ("row", n) if groups is None else ("group", int(groups.max()) + 1)
    if units < 2:
        raise DataError(f"cross-validation needs at least 2 {unit}s, but there is only one")
    if isinstance(folds, str) or folds >= units:
        count, codes, description = units, np.arange(units), f"leave-one-{unit}-out"
    else:
        count = int(folds)
        description = f"{folds}-fold" if groups is None else f"{folds}-fold grouped"
        codes = np.random.default_rng(seed).permutation(units) % count
    return Folds(codes if groups is None else codes[groups], count, description, groups)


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


def threads_for(values: int, threads: int) -> int:
    """How many threads are worth starting, for pieces of work on about so many numbers each."""
    return threads if values >= _VALUES_FOR_THREADS else 1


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
