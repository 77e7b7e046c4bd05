"""How well selected models predict: each as it stands, and the search that found them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hatmatrix.arrays import Integers
from hatmatrix.design import PerRow
from hatmatrix.diagnostics.rows import deleted_squares, grouped_press
from hatmatrix.errors import DataError, check_choice
from hatmatrix.lazy import pd
from hatmatrix.models import folds as folding
from hatmatrix.models.biased.ridge import ridge_of_design
from hatmatrix.models.folds import FoldsGiven
from hatmatrix.models.linear import LinearFit, fit_design
from hatmatrix.printing import inert
from hatmatrix.report import Report, Reportable
from hatmatrix.selection.criteria import Measures
from hatmatrix.selection.found import BestSubsets
from hatmatrix.selection.held_out import sides_of
from hatmatrix.selection.notes import sum_of
from hatmatrix.selection.resampling import check_found, repeated
from hatmatrix.selection.running import size_of
from hatmatrix.selection.search import Subset


def _mean_loss_name(found: BestSubsets) -> str:
    return "mse" if isinstance(found.measures, Measures) else "mean_deviance"


def _press(found: BestSubsets, subset: Subset, groups: Integers | None) -> float:
    design = found.design.select(subset.terms)
    if found.measures.ridge and subset.size:
        grouped = design if groups is None else design.with_extra(folding.GROUPS, groups)
        return ridge_of_design(grouped, found.measures.ridge).loo * float(design.weights().sum())
    fit = fit_design(design, quiet=True)
    return float(deleted_squares(fit).sum()) if groups is None else grouped_press(fit, groups)


def assess(
    found: BestSubsets, /, *, folds: FoldsGiven = 10, groups: PerRow | None = None, seed: int = 0
) -> pd.DataFrame:
    """PRESS, the K-fold mean squared error and the stochastic complexity of each model found.

    The models are held fixed, so these errors do not allow for the search; those of
    `cross_validate` do. The options are the same; with `groups`, PRESS too leaves out a group at
    a time. Under `ridge` there is no complexity. Logit and Poisson models have only
    `mean_deviance`, the K-fold deviance of one observation.

    Examples
    --------
    >>> found = hm.best_subsets("y ~ .", hm.datasets.load("cement"))
    >>> hm.assess(found).loc[2, ["terms", "press", "complexity"]].tolist()
    [('x1', 'x2'), np.float64(93.88...), np.float64(25.00...)]
    """
    check_found(found, "assess")
    measures = found.measures
    table = found.table()[["size", "rank", "terms", measures.loss_name]]
    with found.design as design:
        dealt = folding.make_folds(design, folds, groups, seed)
        sides = sides_of(found, dealt)
        if isinstance(measures, Measures):
            table = table.assign(
                press=[_press(found, subset, dealt.groups) for subset in found.subsets]
            )
        losses = [
            [loss(training, subset.terms) for subset in found.subsets]
            for training, loss in zip(sides.trainings, sides.losses, strict=True)
        ]
    table = table.assign(**{_mean_loss_name(found): np.sum(losses, axis=0) / sides.weights.sum()})
    if isinstance(measures, Measures) and not measures.ridge:
        table["complexity"] = measures.complexity(*found.columns_and_losses)
    return inert(table)


@dataclass(frozen=True, eq=False, repr=False)
class SearchValidation(Reportable):
    """The held-out error of the whole search.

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
    _method: str

    def table(self) -> pd.DataFrame:
        """By size: the held-out `mse` or `mean_deviance`, and its standard error across folds."""
        return self._errors.copy()

    def _report(self) -> Report:
        chosen = f"Size {self.size} is chosen: {sum_of(self.fit.schema)}"
        return Report(f"The search under {self._method} cross-validation", [self._errors, chosen])


def cross_validate(
    found: BestSubsets,
    /,
    *,
    folds: FoldsGiven = 10,
    groups: PerRow | None = None,
    rule: folding.Rule = "cv",
    seed: int = 0,
    progress: bool | None = None,
    client: Any = None,
) -> SearchValidation:
    """Choose the size by repeating the whole search without each fold in turn.

    Parameters
    ----------
    found : BestSubsets
        From a search of every size, whose options each repeat shares.
    folds : int or "loo"
    groups : str or array, optional
        A column, or a label for each row. Rows of one group stay in one fold.
    rule : {"cv", "one-se"}
        The least error, or the smallest size within a standard error of it.
    seed : int
        For dealing the rows into folds.
    client : distributed.Client, optional
        As in `inclusion`.

    Examples
    --------
    >>> found = hm.best_subsets("y ~ .", hm.datasets.load("diabetes"))
    >>> hm.cross_validate(found, rule="one-se").fit.terms
    ('bmi', 'bp', 's5')
    """
    check_found(found, "cross_validate")
    check_choice("rule", rule, folding.RULES)
    if found.search.criterion is not None:
        raise DataError("cross_validate chooses among sizes, so search without criterion=")
    sizes, losses = np.unique(found.sizes).tolist(), []
    with found.design:
        dealt = folding.make_folds(found.design, folds, groups, seed)
        sides = sides_of(found, dealt)
        searches = repeated(found, None, sides.trainings, dealt.count, client, progress)
        for (measures, subsets), loss in zip(searches, sides.losses, strict=True):
            # A fold with no model of some size, for want of rank, uses its next smaller one.
            own_sizes = [size_of(found.search, subset) for subset in subsets]
            places = np.maximum(np.searchsorted(own_sizes, sizes, "right") - 1, 0)
            losses.append([loss(measures, subsets[place].terms) for place in places])
    mean, se = folding.pooled(np.array(losses), sides.weights)
    size = sizes[folding.choose(mean, se, rule)]
    errors = pd.DataFrame({_mean_loss_name(found): mean, "se": se}, pd.Index(sizes, name="size"))
    return SearchValidation(size, found.best(size=size), errors, dealt.description)
