"""The ridge penalty of a search, as `hm.ridge` means it: on columns scaled to unit variance."""

from dataclasses import replace

import numpy as np

from hatmatrix.algebra.triangle import Triangle, r_factor
from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError
from hatmatrix.models.biased.sample import Convention, Scaling, column_lengths

# Past this many columns, if they also outnumber the rows, no p x p matrix is made.
MOST_COLUMNS_APPENDED = 2_000


def is_far_wider(triangle: Triangle) -> bool:
    return triangle.parameters > max(MOST_COLUMNS_APPENDED, triangle.n)


def column_penalties(triangle: Triangle, ridge: float, weight: float | None) -> Floats:
    """For each column, in the data's units; 0 for a constant one.

    `weight` is the sum of the weights, if there is no intercept to record it.
    """
    scaling = Scaling.of(
        triangle.means,
        column_lengths(triangle.centred),
        triangle.responses,
        triangle.n,
        triangle.total_weight if triangle.intercept or weight is None else weight,
        triangle.intercept,
        Convention(scale=True, ddof=0),
    )
    varies = scaling.factor > 0
    with np.errstate(over="ignore"):
        penalties: Floats = (
            ridge * np.where(varies, 1 / np.where(varies, scaling.factor, 1), 0) ** 2
        )
    if not (np.isfinite(penalties).all() and penalties[varies].all()):
        raise DataError("ridge= times the variance of a column is out of range; rescale it")
    return penalties


def with_penalty_rows(triangle: Triangle, penalties: Floats, threads: int = 1) -> Triangle:
    """The triangle on which least squares is ridge, and the RSS is the penalised RSS."""
    rows = np.eye(len(penalties), len(triangle.shift), triangle.intercept)
    rows *= np.sqrt(penalties)[:, np.newaxis]
    return replace(triangle, r=r_factor(np.vstack([triangle.r, rows]), threads))
