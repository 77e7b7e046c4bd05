"""The exact search for the best subsets of terms, from a triangle. See docs/search.md.

`Search` holds the options and `Measures` the data, so one search can be repeated on other rows.
"""

from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any, NamedTuple

import numpy as np

from hatmatrix._native import subsets as native
from hatmatrix.arrays import Floats
from hatmatrix.progress import Progress
from hatmatrix.selection.candidates import Structure
from hatmatrix.selection.criteria import Criterion, Measures
from hatmatrix.selection.pieces import search_on_cluster


class Subset(NamedTuple):
    """A model. Its `size` is the rank of its columns, without the intercept.

    No model that belongs in its place has an RSS below `rss_bound`, which is `rss` once `proven`.
    The RSS of a perfect fit is exactly 0.
    """

    terms: tuple[int, ...]
    size: int
    rss: float
    proven: bool
    rss_bound: float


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

    def run(self, measures: Measures, progress: bool | None = False) -> tuple[list[Subset], bool]:
        """The subsets, by size and RSS or else by the criterion, and whether time sufficed.

        If it did not, a size may have fewer subsets than it should.
        """
        triangle, structure = measures.triangle, self.structure
        most = sum(structure.widths)
        if self.ridge is None:
            most = min(most, triangle.n - triangle.intercept)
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
        if most < 0:
            return [], True

        search = partial(
            _search,
            triangle.centred,
            triangle.rounding[triangle.intercept :],
            structure.widths,
            structure.needs,
            structure.include,
            [] if self.ridge is None else self.ridge.tolist(),
            count_terms,
            max_terms,
            min(self.n_best, 2**62),
            most,
            penalties.tolist(),
            logarithmic,
        )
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
        return list(map(Subset._make, subsets)), complete


def _search(*arguments: Any) -> Any:
    """Pickles by its own name, so that each worker runs the build for its own CPU."""
    return native.search(*arguments)
