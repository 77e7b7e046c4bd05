"""The warning for rows that look like repeated measurements of one sample.

A row that is left out while its replicates stay in is predicted far better than a new sample would
be. A few rows are compared with the others, on a few columns, to see if they have such twins. Noisy
scans hide that, but then give themselves away by a response that repeats in short runs.
"""

from functools import partial

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats, Integers
from hatmatrix.design import Design
from hatmatrix.errors import warn

_PROBES = 24
_MOST_COLUMNS = 32
_MOST_REPLICATES = 32
# Fewer than this are clusters or the runs of an experiment, and not samples.
_LEAST_SAMPLES = 8
# On fewer columns, rows fall close together by chance.
_LEAST_COLUMNS = 4
# An experiment repeats its settings exactly, and seldom has so many that are continuous.
_LEAST_COLUMNS_FOR_COPIES = 8
# With more rows than both of these, each has so little leverage that replicates hardly matter.
_MOST_ROWS = 2048
_MOST_ROWS_PER_COLUMN = 50


def warn_of_replicates(design: Design, folds: Integers | None = None) -> None:
    """If most rows have a replicate in another of the `folds`; by default each row is a fold."""
    width, n = design.schema.width, design.n
    if width < _LEAST_COLUMNS or n < 2 * _LEAST_SAMPLES:
        return
    step = -(-width // _MOST_COLUMNS)
    most = max(_MOST_ROWS, _MOST_ROWS_PER_COLUMN * width)
    if n <= most:
        rows = design.collect(partial(_response_and_some_columns, step))
    elif design.pass_cost == "arithmetic":
        rows = _response_and_some_columns(step, design.block().take(slice(_MOST_ROWS)))
    else:
        return
    y, x = rows[:, 0], rows[:, 1:]
    # Finding the continuous columns takes a sort, which most data are spared.
    have_twins = _have_replicates(x, folds) and _have_replicates(_continuous(x), folds)
    if have_twins or _repeats_in_runs(y, folds):
        warn(
            "Most rows have near copies among the others, as repeated measurements of one sample "
            "do. A row that is left out is then predicted from its copies, so the error looks too "
            "small and too complex a model is chosen. Give groups=, with a label for each sample, "
            "to the fit too if it takes them"
        )


def _response_and_some_columns(step: int, block: Block) -> Floats:
    x = block.x[0] if len(block.x) == 1 and block.x[0].ndim == 2 else block.x_matrix()
    return np.column_stack([block.y_matrix()[:, 0], x[:, ::step]])


def _repeats_in_runs(y: Floats, folds: Integers | None) -> bool:
    """Whether a response of many values, in no order, comes in short runs that the folds part."""
    changes = y[1:] != y[:-1]
    if np.count_nonzero(changes) > 0.6 * len(y):  # too many runs for most to have two rows
        return False
    starts = np.flatnonzero(np.append(True, changes))
    lengths, values = np.diff(starts, append=len(y)), y[starts]
    if (
        len(starts) < _LEAST_SAMPLES
        or np.mean((lengths > 1) & (lengths <= _MOST_REPLICATES)) < 0.75
    ):
        return False
    rises = values[1:] > values[:-1]
    is_sorted = np.mean(rises[1:] != rises[:-1]) < 0.25
    is_parted = folds is None or np.count_nonzero(np.diff(folds[: len(y)])) > len(starts)
    return bool(is_parted and not is_sorted and 2 * len(np.unique(values)) > len(values))


def _continuous(x: Floats) -> Floats:
    distinct = 1 + np.count_nonzero(np.diff(np.sort(x, axis=0), axis=0), axis=0)
    # Counts and scores have many values too, but whole ones that are close together.
    counted = (x == np.round(x)).all(axis=0) & (np.ptp(x, axis=0) < 100)
    return x[:, (distinct >= max(_LEAST_SAMPLES + 2, len(x) / _MOST_REPLICATES)) & ~counted]


def _have_replicates(x: Floats, folds: Integers | None) -> bool:
    """Whether most of the probes have a few neighbours that are far nearer than the next."""
    n, width = x.shape
    if width < _LEAST_COLUMNS:
        return False
    with np.errstate(all="ignore"):
        z = x - x[0]
        z -= np.full(n, 1 / n) @ z
        lengths = np.sqrt(np.einsum("ij,ij->j", z, z))
        usable = np.isfinite(lengths) & (lengths > 0)
        z *= np.where(usable, 1 / lengths, 0)
    if not usable.any():
        return False
    # Steps of the golden ratio fall in with no period that the rows may have.
    probes = np.arange(n) if n <= _PROBES else (np.arange(_PROBES) * 0.618034 % 1 * n).astype(int)
    norms = np.einsum("ij,ij->i", z, z)
    squares = np.dot(-2 * z[probes], z.T)
    squares += norms
    squares += norms[probes, np.newaxis]
    squares[np.arange(len(probes)), probes] = np.inf
    typical = 2 * np.count_nonzero(usable) / n  # the mean squared distance between two rows
    rounding = 1e-12 * typical
    if 2 * np.count_nonzero(squares.min(axis=1) < typical / 6) < len(probes):
        return False

    nearest = np.sort(squares, axis=1)[:, : min(n // _LEAST_SAMPLES, _MOST_REPLICATES)]
    inside, outside = np.maximum(nearest[:, :-1], rounding), nearest[:, 1:]
    # Where rows lie along a line, a neighbour is often a few times nearer than the next by chance.
    apart = (outside > 64 * inside) | ((outside > 6 * inside) & (outside > typical / 8))
    if width < _LEAST_COLUMNS_FOR_COPIES:
        apart &= nearest[:, :1] > rounding
    reach = np.where(apart, inside, -np.inf).max(axis=1)
    twins = squares <= reach[:, np.newaxis]
    if folds is not None:
        twins &= folds[:n] != folds[probes, np.newaxis]
    return bool(2 * np.count_nonzero(twins.any(axis=1)) > len(probes))
