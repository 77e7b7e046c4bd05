"""The folds of a likelihood fit, each a few cheap passes away from the whole fit.

One pass gives each fold's gradient and information at the whole estimate. What is left of the
totals without a fold makes its first Newton step free, and guides the others, which then need only
the gradient. A fold that is far from the whole fit may be separated or lack a level, and so leaves
the work to the full method.
"""

from functools import partial, reduce
from itertools import pairwise

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rows import product
from hatmatrix.arrays import Floats
from hatmatrix.models import folds as folding
from hatmatrix.models.folds import Folds
from hatmatrix.models.likelihood import LikelihoodFit
from hatmatrix.models.likelihood.newton import Likelihood, Sums, climb, merge_sums

# The least share of the information that the other folds must have, in every direction.
_LEAST_SHARE = 0.05
# The most by which a held-out row's linear predictor may move, in steps of a separated row.
_LONGEST_MOVE = 3
# The rows are copied in the order of their folds, which those of a large file must not be.
_MOST_READ = 2**25


def from_the_whole_fit(fit: LikelihoodFit, dealt: Folds) -> Floats | None:
    """Each row's mean as predicted from the other folds; or None if that takes the full method."""
    design, likelihood = fit.design, fit.problem.likelihood
    too_large = design.pass_cost == "reading" and design.n * design.schema.width > _MOST_READ
    coef, root = fit.peaks[0].coef, fit.peaks[0].root
    if fit.penalised or fit.separated_rows or too_large or not root.size:
        return None
    whole = design.block()
    members = [rows for _, rows in folding.rows_by_fold(dealt.codes)]
    ends = np.cumsum([0, *map(len, members)])
    ordered = whole.take(np.concatenate(members))
    held = [ordered.take(slice(start, stop)) for start, stop in pairwise(ends)]

    def at_the_fit(fold: int) -> tuple[float, Floats, Floats]:
        sums = likelihood.block_sums(coef, True, held[fold])
        whitened = product(sums.r[:, :-1], root)
        return sums.loss, sums.gradient, product(whitened.T, whitened)

    loss, gradient, information = map(
        np.array, zip(*map(at_the_fit, range(dealt.count)), strict=True)
    )
    totals = loss.sum(), gradient.sum(axis=0), information.sum(axis=0)
    predicted = np.empty(design.n)
    for fold, rows in enumerate(members):
        shares, directions = np.linalg.eigh(totals[2] - information[fold])
        if shares[0] < _LEAST_SHARE:
            return None
        sides = ordered.take(slice(ends[fold])), ordered.take(slice(ends[fold + 1], None))
        first = Sums(totals[0] - loss[fold], 0.0, totals[1] - gradient[fold], np.empty((0, 0)))
        sums_at = partial(_sums, likelihood, [side for side in sides if len(side)], coef, first)
        own_root = product(root, directions / np.sqrt(shares))
        end = climb(sums_at, coef, own_root, fit.problem.tolerance)
        moved = likelihood.times(held[fold], end.coef - coef)
        if not end.arrived or np.abs(moved).max() > _LONGEST_MOVE * fit.family.tail_step:
            return None
        predicted[rows] = fit.family.mean(fit.predictor.fitted(held[fold]) + moved)
    return predicted


def _sums(
    likelihood: Likelihood, sides: list[Block], start: Floats, first: Sums, coef: Floats
) -> Sums:
    if coef is start:
        return first
    return reduce(merge_sums, (likelihood.block_sums(coef, False, side) for side in sides))
