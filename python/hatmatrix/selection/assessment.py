"""How well selected models predict: each as it stands, and the search that found them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hatmatrix.algebra.solve import solve
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Floats
from hatmatrix.design import Design, PerRow
from hatmatrix.diagnostics.rows import deleted_squares
from hatmatrix.errors import DataError, check_choice
from hatmatrix.lazy import pd
from hatmatrix.models import folds as folding
from hatmatrix.models.biased.ridge import ridge_of_design
from hatmatrix.models.folds import FoldCount, Folds
from hatmatrix.models.linear import LinearFit, fit_design
from hatmatrix.printing import inert
from hatmatrix.report import Report, Reportable
from hatmatrix.selection.criteria import Measures
from hatmatrix.selection.found import BestSubsets
from hatmatrix.selection.notes import sum_of
from hatmatrix.selection.resampling import check_found, repeated
from hatmatrix.selection.ridge import unrecorded_weights
from hatmatrix.selection.running import size_of
from hatmatrix.selection.search import Subset


def _folds(design: Design, folds: FoldCount, groups: PerRow | None, seed: int) -> Folds:
    codes = None if groups is None else design.data.group_codes("groups", groups)
    return folding.assign_folds(design.n, folds, seed=seed, groups=codes)


def _sides(found: BestSubsets, dealt: Folds) -> tuple[Iterator[Measures], list[Triangle], Floats]:
    """For each fold: the measures of the other rows, and the triangle and weight of its own."""
    triangles = folding.fold_triangles(found.design, dealt)
    weights = np.array([triangle.total_weight for triangle in triangles])
    if (by_row := unrecorded_weights(found.design)) is not None:
        weights = np.bincount(dealt.codes, by_row).astype(float)
    trainings = folding.map_folds(triangles, lambda training, _: training, progress=False)
    samples = (
        Measures(training, found.search.structure).penalised(found.measures.ridge, weight)
        for training, weight in zip(trainings, weights.sum() - weights, strict=True)
    )
    return samples, triangles, weights


def _press(found: BestSubsets, subset: Subset) -> float:
    design = found.design.select(subset.terms)
    if found.measures.ridge and subset.size:
        return ridge_of_design(design, found.measures.ridge).loo * float(design.weights().sum())
    return float(deleted_squares(fit_design(design, quiet=True)).sum())


def _held_out_squares(subsets: Sequence[Subset], measures: Measures, held_out: Triangle) -> Floats:
    """Each subset's sum of squared errors on the held-out rows."""
    training = measures.triangle
    held = folding.centred_on(held_out, training.means)
    squares = np.empty(len(subsets))
    for place, subset in enumerate(subsets):
        columns = measures.structure.columns_of(subset.terms)
        solution, x = solve(measures.triangle_of(subset.terms), None), held[:, columns]
        predicted = x @ solution.coef[training.intercept :, 0]
        null = solution.null[training.intercept :]
        if null.size:
            # What the training rows do not determine, such as a level that they lack, is predicted
            # as near to their mean as can be. Any other choice would depend on the coding.
            sizes = np.maximum(np.abs(x).max(axis=0) @ np.abs(null), 1e-300)
            span, values, _ = np.linalg.svd(x @ null / sizes, full_matrices=False)
            predicted -= span[:, values > 1e-9] @ (predicted @ span[:, values > 1e-9])
        errors = held[:, -1] - predicted
        squares[place] = errors @ errors
    return squares


def assess(
    found: BestSubsets, /, *, folds: FoldCount = 10, groups: PerRow | None = None, seed: int = 0
) -> pd.DataFrame:
    """PRESS, the K-fold mean squared error and the stochastic complexity of each model found.

    The models are held fixed, so these errors do not allow for the search; those of
    `cross_validate` do. The options are the same. Under `ridge` there is no complexity.

    Examples
    --------
    >>> found = hm.best_subsets("y ~ .", hm.datasets.load("cement"))
    >>> hm.assess(found).loc[2, ["terms", "press", "complexity"]].tolist()
    [('x1', 'x2'), np.float64(93.88...), np.float64(25.00...)]
    """
    check_found(found, "assess")
    design = found.design
    with design:
        samples, triangles, weights = _sides(found, _folds(design, folds, groups, seed))
        deleted = [_press(found, subset) for subset in found.subsets]
        sides = zip(samples, triangles, strict=True)
        squares = np.sum([_held_out_squares(found.subsets, *pair) for pair in sides], axis=0)
    table = found.table()[["size", "rank", "terms", "rss"]].assign(
        press=deleted,
        mse=squares / weights.sum(),
    )
    if not found.measures.ridge:
        table["complexity"] = found.measures.complexity(*found.columns_and_rss)
    return inert(table)


@dataclass(frozen=True, eq=False, repr=False)
class SearchValidation(Reportable):
    """The held-out error of the whole search.

    Attributes
    ----------
    size : int
        The size chosen.
    fit : LinearFit or RidgeFit
        The best model of that size on all the rows.
    """

    size: int
    fit: LinearFit | Any
    _errors: pd.DataFrame
    _method: str

    def table(self) -> pd.DataFrame:
        """By size: the held-out mean squared error, and its standard error across folds."""
        return self._errors.copy()

    def _report(self) -> Report:
        chosen = f"Size {self.size} is chosen: {sum_of(self.fit.schema)}"
        return Report(f"The search under {self._method} cross-validation", [self._errors, chosen])


def cross_validate(
    found: BestSubsets,
    /,
    *,
    folds: FoldCount = 10,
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
    sizes, squares = np.unique(found.sizes).tolist(), []
    with found.design:
        dealt = _folds(found.design, folds, groups, seed)
        samples, triangles, weights = _sides(found, dealt)
        searches = repeated(found, None, samples, dealt.count, client, progress)
        for (measures, subsets), held_out in zip(searches, triangles, strict=True):
            # A fold with no model of some size, for want of rank, uses its next smaller one.
            own_sizes = [size_of(found.search, subset) for subset in subsets]
            places = np.maximum(np.searchsorted(own_sizes, sizes, "right") - 1, 0)
            squares.append(_held_out_squares(subsets, measures, held_out)[places])
    mse, se = folding.pooled(np.array(squares), weights)
    size = sizes[folding.choose(mse, se, rule)]
    errors = pd.DataFrame({"mse": mse, "se": se}, pd.Index(sizes, name="size"))
    return SearchValidation(size, found.best(size=size), errors, dealt.description)
