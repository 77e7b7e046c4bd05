"""The exact search for the best subsets of terms, of any kind of model. See docs/search.md.

`Search` holds the options, and `Measures` or `Deviances` the data, so one search can be repeated on
other rows.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from math import inf
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hatmatrix._native import subsets as native
from hatmatrix.algebra.rank import echelon
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError
from hatmatrix.models.families import response_of
from hatmatrix.progress import Progress
from hatmatrix.selection.candidates import Structure
from hatmatrix.selection.criteria import Criterion, Measures
from hatmatrix.selection.deviances import Deviances
from hatmatrix.selection.passes import Goal, search_rows
from hatmatrix.selection.pieces import NativeSearch, Report, search_on_cluster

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

    def _goal(self, measures: AnyMeasures, structure: Structure) -> tuple[Goal, bool]:
        """What is wanted of these data, and whether its penalties are added to log RSS."""
        most = sum(structure.widths)
        if self.ridge is None:
            most = min(most, measures.rows - measures.base_rank)
        max_terms = len(structure.widths)
        if self.max_size is not None and self.count == "terms":
            max_terms = min(max_terms, self.max_size)
        elif self.max_size is not None:
            most = min(most, self.max_size)
        # A criterion charges for columns, so under one the number of terms is only a cap.
        count_terms = self.count == "terms" and self.criterion is None
        most = max_terms if count_terms else most
        penalties, logarithmic = np.zeros(0), True
        if self.criterion is not None:
            by_size, logarithmic = measures.penalties(self.criterion, np.arange(most + 1.0))
            penalties = by_size[np.isfinite(by_size)]
            most = len(penalties) - 1
        n_best = min(self.n_best, 2**62)
        return Goal(structure, count_terms, max_terms, n_best, most, penalties), logarithmic

    def run(
        self, measures: AnyMeasures, progress: bool | None = False
    ) -> tuple[list[Subset], bool]:
        """The subsets, by size and loss or else by the criterion, and whether time sufficed.

        If it did not, a size may have fewer subsets than it should.
        """
        structure = self.structure
        if isinstance(measures, Measures):
            triangle = measures.triangle
            if self.ridge is None and not measures.ridge:
                triangle, structure = _without_spare_columns(measures, structure)
        goal, logarithmic = self._goal(measures, structure)
        if goal.max_size < 0:
            return [], True
        limit = inf if self.time_limit is None else self.time_limit
        total = None if limit == inf else limit
        with Progress("Searching", show=progress, total=total, unit=" s") as bar:
            elapsed = 0.0

            def report(seconds: float, settled: int, sizes: int) -> None:
                nonlocal elapsed
                note = f"{settled}/{sizes} sizes proven" if sizes else None
                reached = max(min(seconds, limit), elapsed)
                bar.advance(reached - elapsed, note)
                elapsed = reached

            watcher = report if progress or progress is None else None
            if isinstance(measures, Deviances):
                data = measures.design, measures.family, measures.tally
                tree = partial(self._among_rows, measures, goal, watcher)
                subsets, complete = search_rows(*data, goal, limit, watcher, tree)
            else:
                ridge = [] if self.ridge is None else self.ridge.tolist()
                columns = _columns_and_terms(triangle, structure)
                search = partial(
                    _native_search, "search", *columns, ridge, *_limits(goal), logarithmic
                )
                subsets, complete = self._here_or_on_cluster(search, limit, watcher)
        return [Subset(*subset) for subset in subsets], complete

    def _among_rows(
        self, measures: Deviances, goal: Goal, report: Report | None, seconds: float
    ) -> tuple[list[Any], bool]:
        """The native search for a likelihood, which holds all the rows."""
        block = measures.design.block()
        rows = block.x_matrix(), response_of(block), block.weights, block.offset
        model = measures.family.name, measures.intercept
        # The triangle of least squares decides which columns depend on others.
        columns = _columns_and_terms(measures.design.triangle(), self.structure)
        search = partial(
            _native_search, "search_likelihood", *rows, *model, *columns, *_limits(goal)
        )
        try:
            return self._here_or_on_cluster(search, seconds, report)
        except ValueError as error:  # a fit that did not converge
            raise DataError(str(error)) from None

    def _here_or_on_cluster(
        self, search: NativeSearch, seconds: float, report: Report | None
    ) -> tuple[list[Any], bool]:
        if self.client is None:
            return search(seconds, self.threads, report, None, inf)[:2]
        return search_on_cluster(search, self.client, seconds, self.threads, report)


def _without_spare_columns(measures: Measures, structure: Structure) -> tuple[Triangle, Structure]:
    """Leave out each column that depends on others of its own term, as for a level without rows.

    No model changes, and the search need not branch on that term before it can invert.
    """
    triangle = measures.triangle
    if max(structure.widths, default=1) == 1 or measures.has_full_rank:
        return triangle, structure
    by_term = [structure.columns_of([term]) for term in range(len(structure.widths))]
    for term, columns in enumerate(by_term):
        if len(columns) > 1:
            kept = echelon(triangle.select(columns, ())).kept[triangle.intercept :]
            by_term[term] = [columns[at - triangle.intercept] for at in kept] or columns[:1]
    if (widths := [*map(len, by_term)]) == [*structure.widths]:
        return triangle, structure
    return triangle.select(chain.from_iterable(by_term)), replace(structure, widths=widths)


def _columns_and_terms(triangle: Triangle, structure: Structure) -> tuple[Any, ...]:
    """As both native searches take them."""
    rounding = triangle.rounding[triangle.intercept :]
    return triangle.centred, rounding, structure.widths, structure.needs, structure.include


def _limits(goal: Goal) -> tuple[Any, ...]:
    """As both native searches take them."""
    return goal.count_terms, goal.max_terms, goal.n_best, goal.max_size, goal.penalties.tolist()


def _native_search(name: str, *arguments: Any) -> Any:
    """Pickles by its own name, so that each worker runs the build for its own CPU."""
    return getattr(native, name)(*arguments)
