"""The exact search for the best subsets of terms, of any kind of model. See docs/search.md.

`Search` holds the options, and `Measures` or `Deviances` the data, so one search can be repeated on
other rows.
"""

from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hatmatrix._native import subsets as native
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Floats
from hatmatrix.models.families import response_of
from hatmatrix.progress import Progress
from hatmatrix.selection.candidates import Structure
from hatmatrix.selection.criteria import Criterion, Measures
from hatmatrix.selection.deviances import Deviances
from hatmatrix.selection.pieces import NativeSearch, search_on_cluster

AnyMeasures: TypeAlias = Measures | Deviances


class Subset(NamedTuple):
    """A model. Its `size` is the rank of its columns, without the intercept.

    Its `loss` is its RSS or its deviance, and for a perfect fit exactly 0. No model that belongs in
    its place has a loss below `bound`, which is `loss` once `proven`. A `separated` model has
    estimates that run to infinity, and its deviance is their limit.
    """

    terms: tuple[int, ...]
    size: int
    loss: float
    proven: bool
    bound: float
    separated: bool = False


class Goal(NamedTuple):
    """The models that are wanted, in the order in which the native searches take them."""

    count_terms: bool
    max_terms: int
    n_best: int
    max_size: int
    penalties: list[float]  # for each size; none if the best of every size is wanted


@dataclass(frozen=True)
class Search:
    """For the `n_best` subsets of each size, or of all sizes together under a criterion.

    Sizes at which the criterion is undefined are left out. So is any model with a term that could
    leave it without changing its span.
    """

    structure: Structure
    n_best: int = 1
    max_size: int | None = None
    criterion: Criterion | None = None
    time_limit: float | None = None
    threads: int = 1
    count: str = "columns"  # or "terms": what a model's size counts
    ridge: Floats | None = None  # a penalty for each column, where they far outnumber the rows
    client: Any = None  # of dask.distributed

    def goal(self, measures: AnyMeasures) -> tuple[Goal, bool]:
        """What is wanted of these data, and whether its penalties are added to log RSS."""
        most = sum(self.structure.widths)
        if self.ridge is None:
            most = min(most, measures.rows - measures.intercept)
        max_terms = len(self.structure.widths)
        if self.max_size is not None and self.count == "terms":
            max_terms = min(max_terms, self.max_size)
        elif self.max_size is not None:
            most = min(most, self.max_size)
        # A criterion charges for columns, so under one the number of terms is only a cap.
        count_terms = self.count == "terms" and self.criterion is None
        most = max_terms if count_terms else most
        penalties, logarithmic = [], True
        if self.criterion is not None:
            by_size, logarithmic = measures.penalties(self.criterion, np.arange(most + 1.0))
            penalties = by_size[np.isfinite(by_size)].tolist()
            most = len(penalties) - 1
        return Goal(count_terms, max_terms, min(self.n_best, 2**62), most, penalties), logarithmic

    def run(
        self, measures: AnyMeasures, progress: bool | None = False
    ) -> tuple[list[Subset], bool]:
        """The subsets, by size and loss or else by the criterion, and whether time sufficed.

        If it did not, a size may have fewer subsets than it should.
        """
        goal, logarithmic = self.goal(measures)
        if goal.max_size < 0:
            return [], True
        if isinstance(measures, Deviances):
            return self._watched(self._of_likelihood(measures, goal), progress)
        return self._watched(self._of_least_squares(measures, goal, logarithmic), progress)

    def _columns_and_terms(self, triangle: Triangle) -> tuple[Any, ...]:
        """As both native searches take them."""
        structure, rounding = self.structure, triangle.rounding[triangle.intercept :]
        return triangle.centred, rounding, structure.widths, structure.needs, structure.include

    def _of_least_squares(self, measures: Measures, goal: Goal, logarithmic: bool) -> NativeSearch:
        columns = self._columns_and_terms(measures.triangle)
        ridge = [] if self.ridge is None else self.ridge.tolist()
        return partial(_native_search, "search", *columns, ridge, *goal, logarithmic)

    def _of_likelihood(self, measures: Deviances, goal: Goal) -> NativeSearch:
        block = measures.design.block()
        rows = block.x_matrix(), response_of(block), block.weights, block.offset
        model = measures.family.name, measures.intercept
        # The triangle of least squares decides which columns depend on others.
        columns = self._columns_and_terms(measures.design.triangle())
        return partial(_native_search, "search_likelihood", *rows, *model, *columns, *goal)

    def _watched(self, search: NativeSearch, progress: bool | None) -> tuple[list[Subset], bool]:
        """What a native search finds within the time limit, here or on the cluster."""
        limit = inf if self.time_limit is None else self.time_limit
        total = None if limit == inf else limit
        with Progress("Searching", show=progress, total=total, unit=" s") as bar:
            elapsed = 0.0

            def report(seconds: float, settled: int, sizes: int) -> None:
                nonlocal elapsed
                note = f"{settled}/{sizes} sizes proven" if sizes else None
                bar.advance(min(seconds, limit) - elapsed, note)
                elapsed = min(seconds, limit)

            watcher = report if progress or progress is None else None
            if self.client is None:
                subsets, complete, _ = search(limit, self.threads, watcher, None, inf)
            else:
                subsets, complete = search_on_cluster(
                    search, self.client, limit, self.threads, watcher
                )
        return [Subset(*subset) for subset in subsets], complete


def _native_search(name: str, *arguments: Any) -> Any:
    """Pickles by its own name, so that each worker runs the build for its own CPU."""
    return getattr(native, name)(*arguments)
