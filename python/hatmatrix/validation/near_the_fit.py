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
from hatmatrix.algebra.rows import multiply, product
from hatmatrix.arrays import Floats
from hatmatrix.models import folds as folding
from hatmatrix.models.folds import Folds
from hatmatrix.models.likelihood import LikelihoodFit
from hatmatrix.models.likelihood.newton import Likelihood, Sums, climb, merge_sums

# The least share of the information that the other folds must have, in every direction.
_LEAST_SHARE = 0.05
# The most by which a held-out row's linear predictor may move, in steps of a separated row.
_LONGEST_MOVE = 3
# The fit takes a last step after its tolerance, and a fold likewise. This one leaves the linear
# predictor right to about five places.
_LOOSER = 100
# The rows are copied in the order of their folds, which those of a large file must not be.
_MOST_READ = 2**25


def from_the_whole_fit(fit: LikelihoodFit, dealt: Folds) -> Floats | None:
    """Each row's mean as predicted from the other folds; or None if that takes the full method."""
    design, likelihood = fit.design, fit.problem.likelihood
    too_large = design.pass_cost == "reading" and design.n * design.schema.width > _MOST_READ
    coef, root = fit.peaks[0].coef, fit.peaks[0].root
    if fit.penalised or fit.separated_rows or too_large or not root.size:
        return None
    members = [rows for _, rows in folding.rows_by_fold(dealt.codes)]
    ends = np.cumsum([0, *map(len, members)])
    ordered = design.block().take(np.concatenate(members))
    # The root may be of the expected information, which only a canonical family has as curvature.
    whole = np.eye(root.shape[1])
    if not fit.family.is_canonical:
        whole = _information(likelihood.block_sums(coef, True, ordered), root)
    predicted = np.empty(design.n)
    for rows, (start, stop) in zip(members, pairwise(ends), strict=True):
        held = ordered.take(slice(start, stop))
        own = likelihood.block_sums(coef, True, held)
        try:
            left = whole - _information(own, root)
            np.linalg.cholesky(left - _LEAST_SHARE * whole)
        except np.linalg.LinAlgError:
            return None
        sides = [ordered.take(side) for side in (slice(start), slice(stop, None))]
        first = own._replace(loss=fit.peaks[0].loss - own.loss, gradient=-own.gradient)
        sums_at = partial(_sums, likelihood, [side for side in sides if len(side)], coef, first)
        own_root = product(root, np.linalg.inv(np.linalg.cholesky(left)).T)
        end = climb(sums_at, coef, own_root, _LOOSER * fit.problem.tolerance)
        step = np.column_stack([coef, end.coef - coef])
        eta, moved = multiply(held, step, likelihood.shift, intercept=likelihood.intercept).T
        if not end.arrived or np.abs(moved).max() > _LONGEST_MOVE * fit.family.tail_step:
            return None
        predicted[rows] = fit.family.mean(eta + moved + (0 if held.offset is None else held.offset))
    return predicted


def _information(sums: Sums, root: Floats) -> Floats:
    """In the coordinates of the root."""
    whitened = product(sums.r[:, :-1], root)
    return product(whitened.T, whitened)


def _sums(
    likelihood: Likelihood, sides: list[Block], start: Floats, first: Sums, coef: Floats
) -> Sums:
    if coef is start:
        return first
    return reduce(merge_sums, (likelihood.block_sums(coef, False, side) for side in sides))
