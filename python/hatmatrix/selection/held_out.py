"""The two sides of each fold: the measures of its training rows, and the loss on its own."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.solve import solve
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Floats
from hatmatrix.models.by_fold import centred_on, fold_triangles, map_folds
from hatmatrix.models.families import response_of
from hatmatrix.models.folds import Folds
from hatmatrix.selection.criteria import Measures
from hatmatrix.selection.deviances import Deviances
from hatmatrix.selection.found import BestSubsets
from hatmatrix.selection.search import AnyMeasures

# A separated fit is certain of some rows, and one mistake would cost without limit. So it predicts
# no nearer to a limit than this share of the mean response's distance from it.
_LEAST_DOUBT = 1e-5


class Sides(NamedTuple):
    """Each has one entry for each fold."""

    trainings: Iterator[AnyMeasures]
    # From a training's measures and a model's terms: the squared error, or the deviance.
    losses: Iterator[Callable[..., float]]
    weights: Floats


def sides_of(found: BestSubsets, dealt: Folds) -> Sides:
    if isinstance(measures := found.measures, Deviances):
        block, folds = found.design.block(), range(dealt.count)
        return Sides(
            (measures.on(block.take(dealt.codes != fold)) for fold in folds),
            (partial(_deviance, block.take(dealt.codes == fold)) for fold in folds),
            np.bincount(dealt.codes, block.row_weights()).astype(float),
        )
    triangles = fold_triangles(found.design, dealt)
    weights = np.array([triangle.total_weight for triangle in triangles])
    if (by_row := found.design.unrecorded_weights()) is not None:
        weights = np.bincount(dealt.codes, by_row).astype(float)
    trainings = map_folds(triangles, lambda training, _: training, progress=False)
    samples = (
        Measures(training, found.search.structure).penalised(measures.ridge, weight)
        for training, weight in zip(trainings, weights.sum() - weights, strict=True)
    )
    return Sides(samples, (partial(_squares, triangle) for triangle in triangles), weights)


def _squares(held_out: Triangle, measures: Measures, terms: Sequence[int]) -> float:
    training = measures.triangle
    held = centred_on(held_out, training.means)
    x = held[:, measures.structure.columns_of(terms)]
    solution = solve(measures.triangle_of(terms), None)
    predicted = x @ solution.coef[training.intercept :, 0]
    predicted -= _undetermined(predicted, x, solution.null[training.intercept :])
    errors = held[:, -1] - predicted
    return float(errors @ errors)


def _deviance(held_out: Block, measures: Deviances, terms: Sequence[int]) -> float:
    fit, family, first = measures.fit(terms), measures.family, measures.intercept
    x = held_out.x_matrix()[:, measures.structure.columns_of(terms)]
    eta = fit.predictor.fitted(Block((x,), held_out.y, offset=held_out.offset))
    if fit.aliased:
        training, roots = fit.design.triangle(), np.sqrt(held_out.row_weights())
        x = (x - training.means[:-1] if first else x) * roots[:, np.newaxis]
        predicted = x @ fit.unit_estimates.shifted_coef[first:]
        eta -= _undetermined(predicted, x, solve(training, None).null[first:]) / roots
    if fit.separated_rows:
        tally = measures.tally
        mean = (tally.response + 0.5) / (tally.weight + 1)
        top = np.inf if family.is_of_counts else 1 - _LEAST_DOUBT * (1 - mean)
        eta = np.clip(eta, *family.link(np.array([_LEAST_DOUBT * mean, top])))
    return float(held_out.row_weights() @ family.deviance(response_of(held_out), eta))


def _undetermined(predicted: Floats, x: Floats, null: Floats) -> Floats | float:
    """The part of the predictions from centred rows that the training rows do not determine.

    Without it, a level that they lack is predicted as near to their mean as can be. Any other
    choice would depend on the coding.
    """
    if not null.size:
        return 0.0
    sizes = np.maximum(np.abs(x).max(axis=0) @ np.abs(null), 1e-300)
    span, values, _ = np.linalg.svd(x @ null / sizes, full_matrices=False)
    span = span[:, values > 1e-9]
    return np.asarray(span @ (predicted @ span))
