"""`cross_validate`: its options, and what it does with each kind of result."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from hatmatrix.design import PerRow
from hatmatrix.design.absorbing import AbsorbedDesign
from hatmatrix.errors import DataError, NeedsRowsError, check_choice, check_flag, warn
from hatmatrix.formulas.schema import Schema
from hatmatrix.models import folds as folding
from hatmatrix.models.fit import Fit
from hatmatrix.models.folds import Folds
from hatmatrix.models.model import Deferred, Model
from hatmatrix.selection.found import BestSubsets
from hatmatrix.selection.several import SeveralSearches
from hatmatrix.selection.stepwise import Stepwise
from hatmatrix.validation.plain import recipe_of
from hatmatrix.validation.refitting import hold_out
from hatmatrix.validation.result import CrossValidation, HeldOut, subject_of
from hatmatrix.validation.search import validate_sizes


def cross_validate(
    result: Fit | BestSubsets | SeveralSearches | Stepwise,
    /,
    *,
    folds: folding.FoldsGiven = 10,
    groups: PerRow | None = None,
    rule: folding.Rule = "cv",
    seed: int = 0,
    progress: bool | None = None,
    client: Any = None,
) -> CrossValidation | Any:
    """Predict each fold from a model fitted to the others, repeating any selection or tuning.

    Parameters
    ----------
    result
        Any fit, or what `best_subsets` or `stepwise` returned.
    folds : int, "loo", array or splitter
        How many; one for each row or group; the fold of each row; or a scikit-learn splitter.
    groups : str or array, optional
        A column, or a label for each row. Rows of one group stay in one fold.
    rule : {"cv", "one-se"}
        For a search of every size: the least error, or the smallest size within a standard error
        of it.
    seed : int
        For the random assignment of rows to folds.
    client : distributed.Client, optional
        For a search of every size, as in `inclusion`.

    Returns
    -------
    CrossValidation
        For a search of every size, a `SearchValidation`, which also chooses the size. A search
        with `criterion` or `absorb` is treated as its ``best()``.

    Examples
    --------
    >>> diabetes = hm.datasets.load("diabetes")
    >>> hm.cross_validate(hm.ols("y ~ .", diabetes), folds="loo").figures["rmse"].round(2)
    np.float64(54.79)
    >>> hm.cross_validate(hm.best_subsets("y ~ .", diabetes), rule="one-se").fit.terms
    ('bmi', 'bp', 's5')
    """
    check_choice("rule", rule, folding.RULES)
    if progress is not None:
        check_flag("progress", progress)
    each = result.searches if isinstance(result, SeveralSearches) else (result,)
    subjects = [_subject(one) for one in each]
    first = subjects[0]
    if isinstance(first, Fit) and (rule != "cv" or client is not None):
        raise DataError("rule= and client= are for a search of every size, without criterion=")
    with recipe_of(first).design if isinstance(first, Fit) else first.design as design:
        rows = design.raw if isinstance(design, AbsorbedDesign) else design
        dealt = folding.make_folds(rows, folds, groups, seed)
        _warn_if_regressors(rows.schema, {"folds": folds, "groups": groups})
        validations = [
            _validate_fit(one, dealt, progress)
            if isinstance(one, Fit)
            else validate_sizes(one, dealt, rule, client, progress)
            for one in subjects
        ]
        if isinstance(result, SeveralSearches):
            together = Deferred.known(_side_by_side(validations))
            return CrossValidation(
                held_out=together, dealt=dealt, subject=subject_of(result.schema)
            )
    return validations[0]


def _warn_if_regressors(schema: Schema, options: dict[str, object]) -> None:
    """A column of labels gets into a model by its dot, unless the fit itself is told of it."""
    for option, name in options.items():
        if isinstance(name, str) and any(t.name == name and t.is_plain for t in schema.terms):
            warn(
                f"{name} gives the {option}, and is also a regressor of this model. If it only "
                f"labels the rows, fit the model without it, as in 'y ~ . - {name}'"
            )


def _subject(result: object) -> Fit | BestSubsets:
    """A fit, or a search whose size is still to be chosen."""
    if isinstance(result, Stepwise):
        result = result.fit
    if isinstance(result, BestSubsets):
        if result.search.criterion is None and not result.design.schema.absorbed:
            return result
        result = result.best()
    if isinstance(result, Fit):
        return result
    if isinstance(result, Model):
        raise NeedsRowsError.to_give("cross_validate")
    raise DataError(
        "cross_validate takes a fit, or what hm.best_subsets or hm.stepwise returns, not "
        f"{type(result).__name__}"
    )


def _validate_fit(fit: Fit, dealt: Folds, progress: bool | None) -> CrossValidation:
    recipe = recipe_of(fit)
    held_out = Deferred.known(hold_out(fit, recipe, dealt, progress))
    return CrossValidation(held_out=held_out, dealt=dealt, subject=subject_of(recipe.design.schema))


def _side_by_side(validations: list[CrossValidation]) -> HeldOut:
    """Those of several responses as one."""
    parts = [each.held_out.value for each in validations]
    rows = replace(
        parts[0].rows,
        observed=np.hstack([part.rows.observed for part in parts]),
        predicted=np.hstack([part.rows.predicted for part in parts]),
        responses=tuple(part.rows.responses[0] for part in parts),
    )
    return HeldOut(rows, tuple(dict.fromkeys(note for part in parts for note in part.notes)))
