"""Whether the likelihood rises for ever along some direction, and which estimates that takes away.

The last Newton step d gives rows the multipliers w (score - information x'd), which sum the rows to
zero. If no |x'd| reaches the family's `tail_step`, each keeps its sign, and by Stiemke's theorem no
direction separates. Otherwise the rows that still move are suspects. They are separated if some
direction leaves every other row where it is, and moves each of them towards its own outcome.
"""

from functools import partial

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.solve import solve
from hatmatrix.algebra.triangle import Triangle, merge, triangulate
from hatmatrix.arrays import Booleans, Floats
from hatmatrix.design import Design
from hatmatrix.models.families import Family, response_of
from hatmatrix.models.likelihood.newton import Likelihood, Peak

_SUSPECT = "suspect"
# A mean this near its limit is as good as certain; Newton's method takes separated rows past it.
_CERTAIN = np.exp(-12.0)


def outcome_signs(family: Family, block: Block) -> Floats:
    """1 or -1 for a row that is fitted best at that infinity of eta, and 0 for any other."""
    best = family.link(response_of(block))
    return np.where(np.isinf(best), np.sign(best), 0)


def _towards_outcome(likelihood: Likelihood, coef: Floats, block: Block) -> Floats:
    return likelihood.times(block, coef) * outcome_signs(likelihood.family, block)


def _others(intercept: bool, block: Block) -> Triangle:
    others = block.take(~block.extras[_SUSPECT])
    return triangulate(Block(others.x, others.y), intercept=intercept)


def _unseen(design: Design, likelihood: Likelihood, suspects: Booleans, space: Floats) -> Floats:
    """The directions within `space` that move none but the suspects."""
    if suspects.all():
        return space
    triangle = design.with_extra(_SUSPECT, suspects).reduce(
        partial(_others, likelihood.intercept), merge
    )
    null = solve(triangle, None).null
    null[:1] += (likelihood.shift - triangle.shift[:-1]) @ null
    if space.shape[1] == len(space) or not null.size:
        return null
    # Both are scaled by rows, so that the angles between them do not depend on units.
    unit = np.abs(space).max(axis=1, keepdims=True)
    unit = np.where(unit > 0, unit, np.abs(null).max(axis=1, keepdims=True, initial=1e-300))
    within, null = np.linalg.qr(space / unit).Q, np.linalg.qr(null / unit).Q
    _, sines, right = np.linalg.svd(null - within @ (within.T @ null), full_matrices=False)
    shared = null @ right[sines < 1e-8].T
    return np.asarray(np.where(np.abs(shared) > 1e-10, shared, 0) * unit)


def find_separation(
    design: Design, likelihood: Likelihood, peak: Peak, space: Floats
) -> tuple[int, Floats]:
    """How many rows are predicted perfectly, and the directions that no other row sees.

    `space` is the one that was searched, scaled so that X times it is about orthonormal.
    """
    none = 0, space[:, :0]
    if peak.is_finite:
        return none

    def moves(coef: Floats) -> Floats:
        return design.collect(partial(_towards_outcome, likelihood, coef))

    family = likelihood.family
    stepped, certain = moves(peak.step) / family.tail_step, -family.link(np.array(_CERTAIN))
    if stepped.max() < 0.5:
        return none
    # Rows that ran ahead may have stopped moving, so first try all that are predicted perfectly.
    for direction, suspects in (
        (peak.coef, (stepped >= 0.5) | (moves(peak.coef) > certain)),
        (peak.step, stepped >= 0.5),
    ):
        while (unseen := _unseen(design, likelihood, suspects, space)).shape[1]:
            inside = np.linalg.lstsq(space, np.column_stack([unseen, direction]))[0]
            part = unseen @ np.linalg.lstsq(inside[:, :-1], inside[:, -1])[0]
            cleared = suspects & (moves(part) < 0.01 * family.tail_step)
            if not cleared.any():
                return int(suspects.sum()), unseen
            suspects = suspects & ~cleared
    return none
