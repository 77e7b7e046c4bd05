"""Each row's prediction from the other folds, where a fit needs only the folds' cross-products.

A whole fit of each fold would copy its rows. Here tall folds come from merged triangles, and wide
ones from the rows in place.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from hatmatrix.algebra.triangle import r_factor
from hatmatrix.arrays import Floats
from hatmatrix.design import Design, prepare
from hatmatrix.errors import warn
from hatmatrix.models import folds as folding
from hatmatrix.models.biased.sample import Convention, Sample, in_place, is_wide
from hatmatrix.models.by_fold import predict_by_fold, training_triangles
from hatmatrix.models.folds import Folds

# The slopes on Z of a sample, and what its fit would have warned of.
Cautioned: TypeAlias = tuple[Floats, tuple[str, ...]]
FoldSlopes: TypeAlias = Callable[[Sample], Cautioned]


def held_out_predictions(
    design: Design,
    convention: Convention,
    slopes_of: FoldSlopes,
    folds: Folds,
    *,
    rotate: bool = True,
) -> Floats | None:
    """From the slopes on Z of any sample. None if it takes a whole fit of each fold.

    `rotate` says that the slopes cost as much as a factorisation, so that it pays to shorten wide
    rows first.
    """
    intercept, width = design.schema.intercept, design.schema.width
    if design.weighted and not intercept:  # a triangle would not know the total weight
        return None
    if rotate and not convention.scale and width > 2 * design.n:
        design = _rotated(design)
    if is_wide(design):
        block, threads = in_place(design), max(design.threads // folds.count, 1)
        values = block.x[0].size

        def sample_of(fold: int) -> Sample:
            return Sample.of_rows(block, intercept, convention, threads, folds.codes != fold)
    else:
        triangles, values = training_triangles(design, folds), width**2

        def sample_of(fold: int) -> Sample:
            return Sample.of_triangle(triangles[fold], convention, 1)

    def of_fold(fold: int) -> tuple[Floats, Floats, tuple[str, ...]] | None:
        sample = sample_of(fold)
        scaling = sample.scaling
        if not scaling.rank_bound:
            return None
        on_z, cautions = slopes_of(sample)
        slopes = on_z * scaling.factor[:, np.newaxis]
        if not intercept:
            return slopes, scaling.x_mean, cautions
        return np.vstack([scaling.y_mean, slopes]), np.append(0, scaling.x_mean), cautions

    at_once = folding.threads_for(values, design.threads)
    fits = [fit for fit in folding.each_fold(of_fold, folds.count, at_once, None) if fit]
    if len(fits) < folds.count:
        return None
    coef, shifts, cautions = zip(*fits, strict=True)
    for first, *_ in filter(None, cautions):
        warn(first)
    return predict_by_fold(design, folds, np.array(coef), np.array(shifts))


def _rotated(design: Design) -> Design:
    """The rows in as many coordinates as there are rows. Fits to unscaled columns are the same."""
    block, intercept = design.block(), design.schema.intercept
    x = block.x_matrix()
    r = r_factor((x - x.mean(axis=0) if intercept else x).T, design.threads)
    return prepare(
        r.T,
        block.y_matrix(),
        weights=block.weights,
        offset=block.offset,
        intercept=intercept,
        threads=design.threads,
    )
