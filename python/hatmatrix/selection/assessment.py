"""How well selected models predict, each as it stands."""

from __future__ import annotations

import numpy as np

from hatmatrix.arrays import Integers
from hatmatrix.design import PerRow
from hatmatrix.diagnostics.rows import deleted_squares, grouped_press
from hatmatrix.lazy import pd
from hatmatrix.models import folds as folding
from hatmatrix.models.biased.ridge import ridge_of_design
from hatmatrix.models.folds import FoldsGiven
from hatmatrix.models.linear import fit_design
from hatmatrix.printing import inert
from hatmatrix.selection.criteria import Measures
from hatmatrix.selection.found import BestSubsets
from hatmatrix.selection.held_out import sides_of
from hatmatrix.selection.resampling import check_found
from hatmatrix.selection.search import Subset


def mean_loss_name(found: BestSubsets) -> str:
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
    table = table.assign(**{mean_loss_name(found): np.sum(losses, axis=0) / sides.weights.sum()})
    if isinstance(measures, Measures) and not measures.ridge:
        table["complexity"] = measures.complexity(*found.columns_and_losses)
    return inert(table)
