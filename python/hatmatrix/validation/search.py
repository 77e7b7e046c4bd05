"""Choosing the size of a subset by repeating the whole search without each fold."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hatmatrix.design import Design
from hatmatrix.lazy import pd
from hatmatrix.models import folds as folding
from hatmatrix.models.fit import Fit
from hatmatrix.models.folds import Folds
from hatmatrix.models.linear import LinearFit
from hatmatrix.models.model import Deferred
from hatmatrix.models.recipe import Recipe
from hatmatrix.report import Report
from hatmatrix.selection.assessment import mean_loss_name
from hatmatrix.selection.found import BestSubsets
from hatmatrix.selection.held_out import sides_of
from hatmatrix.selection.notes import sum_of
from hatmatrix.selection.resampling import repeated
from hatmatrix.selection.running import size_of
from hatmatrix.validation.refitting import hold_out
from hatmatrix.validation.result import CrossValidation, subject_of

# The folds that chose the size, and their groups, ride along under these names.
_FOLD, _UNIT = "fold of the search", "unit of the search"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SearchValidation(CrossValidation):
    """The held-out error of the whole search, at each size.

    The smallest of those errors is optimistic. `predictions` and `figures` are not, since each fold
    chooses its own size by the other folds. That takes a search for each pair of folds, and so is
    done on first use.

    Attributes
    ----------
    size : int
        The size chosen.
    fit : LinearFit, RidgeFit, LogitFit or PoissonFit
        The best model of that size on all the rows.
    """

    size: int
    fit: LinearFit | Any
    _errors: pd.DataFrame

    def table(self) -> pd.DataFrame:
        """By size: the held-out `mse` or `mean_deviance`, and its standard error across folds."""
        return self._errors.copy()

    def _report(self) -> Report:
        chosen = f"Size {self.size} is chosen: {sum_of(self.fit.schema)}"
        title = f"The search under {self.dealt.description} cross-validation"
        return Report(title, [self._errors, chosen])


def validate_sizes(
    found: BestSubsets, dealt: Folds, rule: str, client: Any, progress: bool | None
) -> SearchValidation:
    """For a search of every size."""
    errors, size = _errors_by_size(found, dealt, rule, client, progress)
    design = found.design.with_extra(_FOLD, dealt.codes)
    if dealt.groups is not None:
        design = design.with_extra(_UNIT, dealt.groups)
    make = partial(_at_the_best_size, found, rule, dealt.groups is not None)
    recipe = Recipe(design, make, "the terms and their number")
    fit = replace(found.best(size=size), recipe=recipe)
    return SearchValidation(
        held_out=Deferred(partial(hold_out, fit, recipe, dealt, progress)),
        dealt=dealt,
        subject=subject_of(found.design.schema),
        size=size,
        fit=fit,
        _errors=errors,
    )


def _errors_by_size(
    found: BestSubsets, dealt: Folds, rule: str, client: Any, progress: bool | None
) -> tuple[pd.DataFrame, int]:
    """The table, and the size that the rule chooses."""
    sizes, losses = np.unique(found.sizes).tolist(), []
    sides = sides_of(found, dealt)
    searches = repeated(found, None, sides.trainings, dealt.count, client, progress)
    for (measures, subsets), loss in zip(searches, sides.losses, strict=True):
        # A fold with no model of some size, for want of rank, uses its next smaller one.
        own_sizes = [size_of(found.search, subset) for subset in subsets]
        places = np.maximum(np.searchsorted(own_sizes, sizes, "right") - 1, 0)
        losses.append([loss(measures, subsets[place].terms) for place in places])
    mean, se = folding.pooled(np.array(losses), sides.weights)
    errors = pd.DataFrame({mean_loss_name(found): mean, "se": se}, pd.Index(sizes, name="size"))
    return errors, sizes[folding.choose(mean, se, rule)]


def _at_the_best_size(whole: BestSubsets, rule: str, grouped: bool, design: Design) -> Fit:
    """The search of these rows, with its size chosen by what is left of the same folds."""
    codes = folding.extra_codes(design, _FOLD)
    dealt = Folds(codes, int(codes.max()) + 1, "")
    if dealt.count == 1:
        groups = folding.extra_codes(design, _UNIT) if grouped else None
        dealt = folding.assign_folds(design.n, 2, seed=0, groups=groups)
    found = whole.again(design, replace(whole.search, n_best=1))
    fit: Fit = found.best(size=_errors_by_size(found, dealt, rule, None, False)[1])
    return fit
