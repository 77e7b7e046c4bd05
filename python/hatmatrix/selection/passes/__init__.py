"""The search for likelihood models on many rows, and the choice between it and the native tree."""

import math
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

# With fewer rows the minorant is loose, and the tree is the quicker.
FEWEST_ROWS = 20_000
# The tree holds the rows, and so takes no more values than this from a file or from Dask.
MOST_LOADED = 2**24


def branches_before_tree(design: Design, rows: float) -> float:
    """How many the passes may work on. The tree's branches cost less, unless the rows are many."""
    if design.pass_cost == "reading" and rows * design.schema.width > MOST_LOADED:
        return math.inf
    return 1 if rows < 200_000 else rows // 10_000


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
    if tally.rows < FEWEST_ROWS:
        return tree(seconds)
    deadline = monotonic() + seconds
    search = PassSearch(Problem.of(design, family, tally), goal, deadline, report)
    if not search.run(branches_before_tree(design, tally.rows)):
        # The tree starts afresh, which is not worth it late in a time limit.
        if (left := deadline - monotonic()) >= seconds / 2:
            return tree(left)
        search.run()
    return search.findings()
