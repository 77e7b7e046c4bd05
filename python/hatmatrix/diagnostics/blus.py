"""Theil's BLUS residuals: n - rank of them, uncorrelated and as near the true errors as can be.

Let U D V' be the SVD of the base rows of Q, and e0 their residuals. The other rows' residuals each
lose their row of Q times V inv(I + D) U' e0.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import partial

import numpy as np
import pandas as pd

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.triangle import r_factor
from hatmatrix.arrays import Floats, Integers
from hatmatrix.diagnostics.rows import WeightedRows
from hatmatrix.errors import DataError
from hatmatrix.models.fit import analysis_of
from hatmatrix.models.linear import LinearFit

_POSITION = "position"
_ROWS_AT_ONCE = 2048
_DEPENDENT = 1e-7

# Positions of rows, and those rows of Q.
_Base = tuple[Integers, Floats]


def _extended(base: _Base, more: _Base) -> _Base:
    """The base with each further row that is independent of those before it."""
    positions, rows = np.append(base[0], more[0]), np.vstack([base[1], more[1]])
    first = rows[: rows.shape[1]]
    if (np.diag(r_factor(first.T)) > _DEPENDENT * np.linalg.norm(first, axis=1)).all():
        return positions[: len(first)], first
    span = np.linalg.qr(base[1].T).Q
    left, taken = more[1] - more[1] @ span @ span.T, []
    limits = _DEPENDENT * np.linalg.norm(more[1], axis=1)
    for _ in range(left.shape[1] - len(base[0])):
        lengths = np.linalg.norm(left, axis=1)
        if not (lengths > limits).any():
            break
        taken.append(int((lengths > limits).argmax()))
        unit = left[taken[-1]] / lengths[taken[-1]]
        left -= np.outer(left @ unit, unit)
    return np.append(base[0], more[0][taken]), np.vstack([base[1], more[1][taken]])


def _first_independent(rows: WeightedRows, rank: int, block: Block) -> _Base:
    block = block.take(block.extras[_POSITION] >= 0) if block.extras[_POSITION].min() < 0 else block
    base: _Base = np.zeros(0, np.intp), np.zeros((0, rank))
    start, step = 0, rank
    while start < len(block) and len(base[0]) < rank:
        some = block.take(slice(start, start + step))
        base = _extended(base, (some.extras[_POSITION], rows.q(some)))
        start, step = start + step, min(2 * step, max(_ROWS_AT_ONCE, rank))
    return base


@analysis_of(LinearFit)
def blus(fit: LinearFit, /, *, base: Iterable[Hashable] | None = None) -> pd.Series[float]:
    """Residuals that are independent and of equal variance if the model holds.

    Parameters
    ----------
    fit : LinearFit
    base : list of labels, optional
        The `rank` rows that get no residual. The default is the first that are independent. The
        result depends on them, and lists them in ``attrs["base"]``.

    Examples
    --------
    >>> hm.blus(hm.ols("y ~ .", hm.datasets.load("cement"))).round(3).tolist()[:3]
    [4.365, -1.837, -3.621]
    """
    design, rows, index = fit.design, WeightedRows(fit), fit.design.index
    positions = np.arange(fit.n)
    if base is not None:
        positions[~design.data.rows_labelled(base)] = -1
    summarise = partial(_first_independent, rows, fit.rank)
    chosen, q = design.with_extra(_POSITION, positions).reduce(summarise, _extended)
    if len(chosen) < fit.rank or (base is not None and (positions >= 0).sum() != fit.rank):
        raise DataError(f"base= must be the labels of {fit.rank} linearly independent rows")
    errors = design.collect(rows.errors)
    left, values, right = np.linalg.svd(q)
    step = fit.unit_estimates.root @ (right.T @ (errors[chosen] @ left / (1 + values)))
    errors -= design.collect(partial(rows.times, step[:, np.newaxis]))[:, 0]
    residuals = pd.Series(np.delete(errors, chosen), index.delete(chosen), name="blus")
    residuals.attrs["base"] = index[chosen].tolist()
    return residuals
