"""The search for likelihood models on many rows, and the choice between it and the native tree."""

from collections.abc import Callable
from time import monotonic
from typing import TypeAlias

from hatmatrix.design import Design
from hatmatrix.models.families import Family
from hatmatrix.models.likelihood.problem import Problem, Tally
from hatmatrix.selection.passes.board import Finding, Goal
from hatmatrix.selection.passes.branches import PassSearch
from hatmatrix.selection.pieces import Report

__all__ = ["Goal", "search_rows"]

Outcome: TypeAlias = tuple[list[Finding], bool]

# With fewer rows the minorant is loose, and a pass of the tree's own costs next to nothing.
FEWEST_ROWS = 20_000
# The tree holds the rows, and so takes none with more values than this from a file or from Dask.
MOST_LOADED = 2**24


def search_rows(
    design: Design,
    family: Family,
    tally: Tally,
    goal: Goal,
    seconds: float,
    report: Report | None,
    tree: Callable[[float], Outcome],
) -> Outcome:
    """The best models, and whether time sufficed. `tree` searches rows in memory, for so long."""
    if tally.rows < FEWEST_ROWS or not goal.structure.widths:
        return tree(seconds)
    deadline = monotonic() + seconds
    search = PassSearch(Problem.of(design, family, tally), goal, deadline, report)
    if not search.run(most_branches=1):
        if tally.rows * design.schema.width <= MOST_LOADED:
            return tree(max(deadline - monotonic(), 0))
        search.run()
    return search.findings()
