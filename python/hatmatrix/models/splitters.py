"""The fold of each row, from a scikit-learn splitter or from a list of what one yields."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Integers
from hatmatrix.design import Design
from hatmatrix.errors import DataError


def is_splitter(folds: object) -> bool:
    # Text has a `split` too, and a table has one if that is the name of a column.
    return callable(getattr(folds, "split", None)) and not isinstance(folds, str | bytes)


def is_pairs(folds: object) -> bool:
    """Whether it is a list of (training rows, test rows)."""
    first = folds[0] if isinstance(folds, list | tuple) and folds else None
    return isinstance(first, list | tuple) and len(first) == 2 and np.ndim(first[0]) == 1


def codes_of_splitter(splitter: Any, design: Design, groups: Integers | None) -> Integers:
    """It is shown the rows used."""
    if isinstance(splitter, type):
        raise DataError(f"folds= takes a splitter and not its class; write {splitter.__name__}()")
    name = type(splitter).__name__
    y = design.collect(Block.y_matrix)
    if y.shape[1] == 1:
        y = y[:, 0]
    elif np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)  # indicators of classes
    # scikit-learn's own only count the rows of X, which may be too large for memory.
    only_counts = type(splitter).__module__.startswith("sklearn.")
    x = np.empty((design.n, 0)) if only_counts else design.block().x_matrix().copy()
    try:
        return codes_of_pairs(splitter.split(x, y.copy(), groups), name, design.n)
    except DataError:
        raise
    except (TypeError, ValueError) as error:
        remedy = " Give groups= beside folds=." if groups is None and "Group" in name else ""
        raise DataError(f"folds={name} could not split the rows: {error}{remedy}") from error


def codes_of_pairs(pairs: Iterable[Any], name: str, rows: int | None = None) -> Integers:
    """Each row must be tested once, by a fit to all the rows outside its own test set."""

    def refusal(reason: str) -> DataError:
        return DataError(
            f"folds={name} {reason}. Each row must be tested once, by a fit to all the other "
            "folds, as with KFold; for one test set, use hm.evaluate"
        )

    codes, count = np.full(rows or 0, -1), 0
    for pair in pairs:
        training, test = map(_positions, pair)
        if not count and rows is None:
            codes = np.full(len(training) + len(test), -1)
        both = np.sort(np.concatenate([training, test]))
        if not np.array_equal(both, np.arange(len(codes))):
            raise refusal("does not train on exactly the rows outside a test set")
        if (codes[test] >= 0).any():
            raise refusal("tests some rows more than once")
        codes[test] = count
        count += bool(len(test))
    if not count or codes.min() < 0:
        raise refusal("leaves some rows untested")
    return codes


def _positions(rows: Any) -> Integers:
    given = np.asarray(rows)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "biu"):
        raise DataError("folds= must give its training and test rows by position")
    return np.flatnonzero(given) if given.dtype == bool else given.astype(np.intp, copy=False)
