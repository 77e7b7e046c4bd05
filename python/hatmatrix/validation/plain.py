"""The recipes of fits that chose nothing but their estimates, and the shortcuts that these have."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.solve import solve
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Floats, rows_by_code
from hatmatrix.design import Design
from hatmatrix.diagnostics.rows import deletion_columns
from hatmatrix.errors import DataError
from hatmatrix.inference.estimates import Coefficients, unit_estimates_of
from hatmatrix.inference.hypothesis import Hypothesis
from hatmatrix.inference.prediction import PointPredictor
from hatmatrix.inference.restriction import restrict
from hatmatrix.models import folds as folding
from hatmatrix.models.by_fold import predict_by_fold, training_triangles
from hatmatrix.models.fit import Fit
from hatmatrix.models.folds import Folds
from hatmatrix.models.likelihood import ESTIMATORS, LikelihoodFit, NegativeBinomialFit
from hatmatrix.models.likelihood.fit import with_cautions
from hatmatrix.models.likelihood.logistic import LogitFit, fit_logit
from hatmatrix.models.linear import LinearFit, MultivariateFit
from hatmatrix.models.linear.ols import fit_each
from hatmatrix.models.mixed import MixedFit
from hatmatrix.models.mixed.fit import fit_mixed
from hatmatrix.models.recipe import Recipe
from hatmatrix.validation.near_the_fit import from_the_whole_fit


def recipe_of(fit: Fit) -> Recipe:
    """How to make the fit again; or an error if that cannot be done."""
    if isinstance(fit.recipe, Recipe):
        return fit.recipe
    if fit.recipe:
        raise DataError(f"this fit cannot be cross-validated: {fit.recipe}")
    if isinstance(fit, MixedFit):
        return Recipe(fit.design, partial(fit_mixed, reml=fit.method == "reml"))
    if isinstance(fit, LinearFit | MultivariateFit):
        fits = fit.fits if isinstance(fit, MultivariateFit) else (fit,)
        make = partial(_made, _least_squares, fits[0].estimates.restrictions)
        return Recipe(fit.design, make, shortcut=partial(_from_triangles, fit.design, fits))
    if not isinstance(fit, LikelihoodFit):
        raise DataError(f"a {type(fit).__name__} cannot be cross-validated")
    plain: Any = ESTIMATORS[fit.family.name.replace(" ", "_")].fit
    if isinstance(fit, LogitFit):
        plain = partial(fit_logit, firth=fit.penalised, sampling=fit.sampling_offset)
    make = partial(_made, plain, fit.estimates.restrictions)
    if isinstance(fit, NegativeBinomialFit):
        return Recipe(fit.design, make, "theta")
    return Recipe(fit.design, make, shortcut=partial(from_the_whole_fit, fit))


def _least_squares(design: Design) -> Fit:
    fits = fit_each(design, "classical", ())
    return fits[0] if len(fits) == 1 else MultivariateFit.of(design, fits)


def _made(make: Any, restrictions: Hypothesis | None, design: Design) -> Any:
    fit = make(design)
    if restrictions is not None:
        fit = fit.restrict(restrictions)
    return with_cautions(fit) if isinstance(fit, LikelihoodFit) else fit


def _from_triangles(design: Design, fits: tuple[LinearFit, ...], dealt: Folds) -> Floats | None:
    """Least squares in two passes: one for the folds' triangles, and one to predict."""
    if dealt.count == design.n:
        return np.column_stack([_without_each_row(fit) for fit in fits])
    if design.schema.absorbed:
        return None
    solved = partial(_predictor, design, fits[0].estimates.restrictions)
    predictors = list(map(solved, training_triangles(design, dealt)))
    each = [predictor.estimates for predictor in predictors]
    if any(len(own.coordinates.aliased) for own in each):  # some rows may not be estimable
        return design.with_extra(folding.FOLD, dealt.codes).collect(partial(_by_fold, predictors))
    coef = np.array([own.shifted_coef for own in each])
    shifts = np.array([own.coordinates.shift for own in each])
    return predict_by_fold(design, dealt, coef, shifts)


def _without_each_row(fit: LinearFit) -> Floats:
    """Leaving a row out divides its residual by 1 less its leverage."""
    _, slack, _ = deletion_columns(fit)
    return np.asarray(fit.fitted_values + fit.residual_values * (1 - 1 / slack))


def _predictor(
    design: Design, restrictions: Hypothesis | None, training: Triangle
) -> PointPredictor:
    solution, names = solve(training, None), design.schema.names
    each = [unit_estimates_of(solution, training, names, 0, j) for j in range(training.responses)]
    if restrictions is not None:
        each = [restrict(own, restrictions).estimates for own in each]
    coef = np.column_stack([own.coef for own in each])
    shifted = np.column_stack([own.shifted_coef for own in each])
    estimates = Coefficients(names, coef, shifted, each[0].coordinates)
    return PointPredictor(estimates, design.schema.intercept, design.batch_threads)


def _by_fold(predictors: list[PointPredictor], block: Block) -> Floats:
    predicted = np.empty((len(block), predictors[0].estimates.coef.shape[1]))
    for fold, rows in rows_by_code(block.extras[folding.FOLD]):
        predicted[rows] = predictors[fold].values(block.take(rows))
    return predicted
