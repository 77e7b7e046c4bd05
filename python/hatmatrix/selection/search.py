"""The exact search for the best subsets of terms, from a triangle. See docs/search.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf, log
from typing import NamedTuple

from hatmatrix._native import subsets as native
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.errors import DataError
from hatmatrix.progress import Progress


@dataclass(frozen=True)
class Structure:
    """Which sets of columns are models. Terms are numbered from 0, without the intercept.

    Terms take the columns of X in order, `widths` at a time. A model that holds term t holds
    `needs[t]` too (empty: no term needs another), and every model holds `include`.
    """

    widths: Sequence[int]
    needs: Sequence[Sequence[int]] = ()
    include: Sequence[int] = ()

    @cached_property
    def columns(self) -> int:
        return sum(self.widths)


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


class Found(NamedTuple):
    """The subsets, by size and then RSS, or else by the criterion.

    `complete` is False if time ran out; then a size may have fewer subsets than it should.
    """

    subsets: list[Subset]
    complete: bool


def search(
    triangle: Triangle,
    structure: Structure,
    *,
    n_best: int = 1,
    max_size: int | None = None,
    criterion: str | float | None = None,
    variance: float | None = None,
    time_limit: float | None = None,
    threads: int = 1,
    progress: bool | None = False,
) -> Found:
    """The `n_best` subsets of each size, or of all sizes together under a criterion.

    The triangle has one response. `criterion` is aic, aicc, bic, mdl, adj_r2, cp (which needs the
    error `variance`) or the penalty k of n log RSS + k size; sizes at which it is undefined are
    left out. So is any model with a term that could leave it without changing its span.
    """
    most = min(structure.columns, triangle.n - triangle.intercept)
    most = max(0, most if max_size is None else min(most, max_size))
    penalties: list[float] = []
    if criterion is not None:
        penalties = _penalties(criterion, triangle, most, variance)
        if not penalties:
            return Found([], complete=True)
        most = len(penalties) - 1

    with Progress("best subsets", show=progress, total=time_limit, unit=" s") as bar:
        shown = 0.0

        def report(seconds: float, settled: int, sizes: int) -> None:
            nonlocal shown
            bar.advance(min(seconds, time_limit or inf) - shown, f"{settled}/{sizes} sizes proven")
            shown = min(seconds, time_limit or inf)

        subsets, complete = native.search(
            triangle.centred,
            triangle.rounding[triangle.intercept :],
            structure.widths,
            structure.needs,
            structure.include,
            min(n_best, 2**62),
            most,
            penalties,
            criterion != "cp",
            inf if time_limit is None else time_limit,
            threads,
            None if progress is False else report,
        )
    return Found(list(map(Subset._make, subsets)), complete)


def _penalties(
    criterion: str | float, triangle: Triangle, most: int, variance: float | None
) -> list[float]:
    """By size, what to add to log RSS (for Cp, to RSS) to rank models as the criterion does."""
    n, first = triangle.n, int(triangle.intercept)
    parameters = range(first, min(most + first, n - 1) + 1)
    if criterion == "cp":
        if variance is None:
            raise DataError("Cp needs an estimate of the error variance")
        return [2 * variance * p for p in parameters]
    if criterion == "adj_r2":
        return [-log(n - p) for p in parameters]
    if criterion == "aicc":
        return [2 * (p + 1) / (n - p - 2) for p in parameters if p < n - 2]
    if isinstance(criterion, str):
        criterion = {"aic": 2.0, "bic": log(n), "mdl": log(n)}[criterion]
    return [criterion * p / n for p in parameters]
