"""Cross-validation folds: dealing rows into them, going through them, and pooling their errors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import partial
from numbers import Number
from typing import Any, Literal, TypeAlias, TypeVar, get_args

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats, Integers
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


def each_fold(work: Callable[[int], T], count: int, threads: int, progress: bool | None) -> list[T]:
    """What `work` gives for each of so many folds, with a progress bar."""
    results = []
    with Progress("Cross-validating", show=progress, total=count, unit=" folds") as bar:
        for result in map_in_threads(work, range(count), threads):
            results.append(result)
            bar.advance(1)
    return results
