"""How well selected models predict: each as it stands, and the search that found them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from hatmatrix.algebra.solve import solve
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Floats
from hatmatrix.design import Design, PerRow
from hatmatrix.diagnostics.rows import deleted_squares
from hatmatrix.errors import DataError, check_choice
from hatmatrix.lazy import pd
from hatmatrix.models import folds as folding
from hatmatrix.models.folds import FoldCount, Folds
from hatmatrix.models.linear import LinearFit, fit_design
from hatmatrix.printing import inert
from hatmatrix.report import Report, Reportable
from hatmatrix.selection.criteria import Measures
from hatmatrix.selection.notes import sum_of
from hatmatrix.selection.resampling import check_found, repeating
from hatmatrix.selection.search import Search, Subset
from hatmatrix.selection.subsets import BestSubsets


def _folds(design: Design, folds: FoldCount, groups: PerRow | None, seed: int) -> Folds:
    codes = None if groups is None else design.data.group_codes("groups", groups)
    return folding.assign_folds(design.n, folds, seed=seed, groups=codes)


def _held_out_squares(
    search: Search, subsets: Sequence[Subset], training: Triangle, held_out: Triangle
) -> Floats:
    """Each subset's sum of squared errors on the held-out rows."""
    held = folding.centred_on(held_out, training.means)
    squares = np.empty(len(subsets))
    for place, subset in enumerate(subsets):
        columns = search.structure.columns_of(subset.terms)
        solution, x = solve(training.select(columns), None), held[:, columns]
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
    `cross_validate` do. The options are the same.

    Examples
    --------
    >>> found = hm.best_subsets("y ~ .", hm.datasets.load("cement"))
    >>> hm.assess(found).loc[2, ["terms", "press", "complexity"]].tolist()
    [('x1', 'x2'), np.float64(93.88...), np.float64(25.00...)]
    """
    check_found(found, "assess")
    design = found.design
    with design:
        triangles = folding.fold_triangles(design, _folds(design, folds, groups, seed))
        fits = (fit_design(design.select(subset.terms), quiet=True) for subset in found.subsets)
        deleted = [deleted_squares(fit).sum() for fit in fits]
    evaluate = partial(_held_out_squares, found.search, found.subsets)
    squares = np.sum(folding.map_folds(triangles, evaluate), axis=0)
    table = found.table()[["size", "rank", "terms", "rss"]].assign(
        press=deleted,
        mse=squares / sum(triangle.total_weight for triangle in triangles),
        complexity=found.measures.complexity(*found.sizes_and_rss),
    )
    return inert(table)


@dataclass(frozen=True, eq=False, repr=False)
class SearchValidation(Reportable):
    """The held-out error of the whole search.

    Attributes
    ----------
    size : int
        The size chosen.
    fit : LinearFit
        The best model of that size on all the rows.
    """

    size: int
    fit: LinearFit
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
    sizes = sorted({subset.size for subset in found.subsets})

    def evaluate(training: Triangle, held_out: Triangle) -> Floats:
        subsets = search_again(Measures(training, found.search.structure))
        # A fold with no model of some size, for want of rank, uses its next smaller one.
        places = np.searchsorted([subset.size for subset in subsets], sizes, "right") - 1
        return _held_out_squares(found.search, subsets, training, held_out)[np.maximum(places, 0)]

    dealt = _folds(found.design, folds, groups, seed)
    triangles = folding.fold_triangles(found.design, dealt)
    with repeating(found, None, dealt.count, progress) as search_again:
        squares = np.array(folding.map_folds(triangles, evaluate, progress=False))
    mse, se = folding.pooled(squares, np.array([triangle.total_weight for triangle in triangles]))
    size = sizes[folding.choose(mse, se, rule)]
    errors = pd.DataFrame({"mse": mse, "se": se}, pd.Index(sizes, name="size"))
    return SearchValidation(size, found.best(size=size), errors, dealt.description)
