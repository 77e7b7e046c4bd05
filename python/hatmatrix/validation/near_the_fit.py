"""The folds of a likelihood fit, which share a few cheap passes from the whole fit.

One pass gives each fold's gradient and information at the whole estimate. What is left of the
totals without a fold makes its first Newton step. The later ones, by BFGS, need only the gradient,
and one pass finds that for all the folds. A fold that is far from the whole fit may be separated or
lack a level, and so leaves the work to the full method.
"""

from functools import partial

import numpy as np

from hatmatrix._native import shared_passes as native
from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rows import product
from hatmatrix.arrays import Floats, added
from hatmatrix.design import Design
from hatmatrix.models.by_fold import predict_by_fold
from hatmatrix.models.folds import FOLD, Folds
from hatmatrix.models.likelihood import LikelihoodFit
from hatmatrix.models.likelihood.newton import MOST_APPROACHES, Likelihood, updated

# The least share of the information that the other folds must have, in every direction.
_LEAST_SHARE = 0.05
# The most by which a held-out row's linear predictor may move, in steps of a separated row.
_LONGEST_MOVE = 3
# This many times the fit's tolerance leaves the linear predictor right to about five places.
_LOOSER = 100
# So many folds share a pass.
_FOLDS_AT_ONCE = 32


def from_the_whole_fit(fit: LikelihoodFit, dealt: Folds) -> Floats | None:
    """Each row's mean as predicted from the other folds; or None if that takes the full method."""
    likelihood, (coef, root, *_) = fit.problem.likelihood, fit.peaks[0]
    if fit.penalised or fit.separated_rows or not root.size:
        return None
    # The root may be of the expected information, which only a canonical family has as curvature.
    whole = np.eye(root.shape[1])
    if not fit.family.is_canonical:
        whole = _information(likelihood.sums(fit.design, coef).r, root)
    design, ends = fit.design.with_extra(FOLD, dealt.codes), []
    for first in range(0, dealt.count, _FOLDS_AT_ONCE):
        folds = range(first, min(first + _FOLDS_AT_ONCE, dealt.count))
        if (end := _peaks(fit, design, folds, whole)) is None:
            return None
        ends.append(end)
    shifts = np.tile(likelihood.shift, (dealt.count, 1))
    eta = predict_by_fold(fit.design, dealt, np.vstack(ends)[:, :, np.newaxis], shifts)[:, 0]
    moved = np.abs(eta - fit.design.collect(fit.predictor.fitted)).max()
    return fit.family.mean(eta) if moved <= _LONGEST_MOVE * fit.family.tail_step else None


def _peaks(fit: LikelihoodFit, design: Design, folds: range, whole: Floats) -> Floats | None:
    """A row of coefficients for each of these folds, from the rows of all the others."""
    likelihood, (coef, root, *_) = fit.problem.likelihood, fit.peaks[0]
    own = design.reduce(partial(_own_sums, likelihood, coef, root, folds), added, in_place=True)
    # All of this is in the coordinates of the root. The whole fit's gradient is zero.
    gradients, left = -own[:, 0], whole - own[:, 1:]
    try:
        np.linalg.cholesky(left - _LEAST_SHARE * whole)
    except np.linalg.LinAlgError:
        return None
    inverse_roots = list(np.linalg.inv(np.linalg.cholesky(left)).mT)
    tolerance = _LOOSER * fit.problem.tolerance
    coefs, last = np.tile(coef, (len(folds), 1)), np.zeros(len(folds))
    for taken in range(MOST_APPROACHES):
        steps = np.array([b @ (g @ b) for b, g in zip(inverse_roots, gradients, strict=True)])
        gains = np.einsum("ki,ki->k", steps, gradients)
        if taken and not (gains <= np.maximum(last, tolerance)).all():
            break
        coefs += product(steps, root.T)
        # The gains fall geometrically, which foretells the next.
        if (gains * gains <= tolerance * np.maximum(last, tolerance)).all():
            return coefs
        summarise = partial(_other_gradients, likelihood, coefs, folds)
        moved = product(design.reduce(summarise, added, in_place=True), root)
        for fold in np.flatnonzero(gains > tolerance):
            if steps[fold] @ (change := gradients[fold] - moved[fold]) > 0:
                inverse_roots[fold] = updated(inverse_roots[fold], steps[fold], change)
        gradients, last = moved, gains
    return None


def _own_sums(
    likelihood: Likelihood, coef: Floats, root: Floats, folds: range, block: Block
) -> Floats:
    """For each fold: the gradient of its own rows, above their information."""
    found = np.zeros((len(folds), 1 + root.shape[1], root.shape[1]))
    codes = block.extras[FOLD]
    for place, fold in enumerate(folds):
        if len(rows := np.flatnonzero(codes == fold)):
            sums = likelihood.block_sums(coef, True, block.take(rows))
            found[place] = np.vstack([sums.gradient @ root, _information(sums.r, root)])
    return found


def _information(r: Floats, root: Floats) -> Floats:
    whitened = product(r[:, :-1], root)
    return product(whitened.T, whitened)


def _other_gradients(likelihood: Likelihood, coefs: Floats, folds: range, block: Block) -> Floats:
    """For each fold: the gradient at its coefficients of the rows that are not in it."""
    rows, places = likelihood.native_rows(block), block.extras[FOLD].astype(np.intp) - folds.start
    return native.gradients_without_folds(rows, places, coefs.T, likelihood.threads).T
