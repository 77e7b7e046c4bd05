"""The search repeated on resampled rows and on permuted responses."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Literal

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.solve import solve
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.design import Design
from hatmatrix.errors import DataError, check_choice, check_count, check_fraction
from hatmatrix.inference.results import HypothesisTest, simulated_p_value
from hatmatrix.labels import index_of
from hatmatrix.models.linear import LinearFit, fit_design
from hatmatrix.progress import Progress
from hatmatrix.selection.assessment import check_found, warn_of_unproven
from hatmatrix.selection.criteria import Criterion, Measures, describe
from hatmatrix.selection.search import Search, Subset
from hatmatrix.selection.subsets import BestSubsets

if TYPE_CHECKING:
    import pandas as pd

_COUNTS = "counts"
_VALUES_AT_ONCE = 2**22
_RESPONSES_AT_ONCE = 64
MOST_REPEATS = 10_000_000


def _check_repeats(repeats: int) -> int:
    if check_count("repeats", repeats) > MOST_REPEATS:
        raise DataError(f"repeats={repeats} is past the limit of {MOST_REPEATS:,}")
    return int(repeats)


def _best_of_each(
    search: Search, problems: Iterator[Measures], repeats: int, progress: bool | None
) -> Iterator[tuple[Measures, Subset]]:
    complete = []
    with Progress("Repeating the search", show=progress, total=repeats, unit=" searches") as bar:
        for measures in problems:
            subsets, finished = search.run(measures)
            if not subsets:
                raise DataError(f"{measures.triangle.n} rows are too few for this criterion")
            complete.append(finished)
            bar.advance(1)
            yield measures, subsets[0]
    warn_of_unproven(complete)


def _counted(block: Block) -> Block:
    counts = block.extras[_COUNTS]
    weights = counts if block.weights is None else counts * block.weights
    return replace(block, weights=weights).take(counts > 0)


def _resampled(
    found: BestSubsets, repeats: int, drawn: int | None, seed: int
) -> Iterator[Measures]:
    """Of `drawn` distinct rows, or else of n rows drawn with replacement."""
    random, n = np.random.default_rng(seed), found.n
    for _ in range(repeats):
        rows = random.choice(n, drawn or n, replace=drawn is None, shuffle=False)
        counts = np.bincount(rows, minlength=n).astype(float)
        triangle = found.design.with_extra(_COUNTS, counts).map(_counted).triangle()
        distinct = int(np.count_nonzero(counts))
        yield Measures(replace(triangle, n=len(rows)), found.search.structure, n, distinct)


def inclusion(
    found: BestSubsets,
    /,
    *,
    criterion: Criterion | None = None,
    method: Literal["subsample", "bootstrap"] = "subsample",
    fraction: float = 0.632,
    repeats: int = 200,
    seed: int = 0,
    progress: bool | None = None,
) -> pd.Series[float]:
    """How often each term is in the best model, when the search is repeated on resampled rows.

    Parameters
    ----------
    found : BestSubsets
        Each repeat shares its options.
    criterion : str or float, optional
        The default is that of the search, or else "bic".
    method : {"subsample", "bootstrap"}
        The bootstrap's repeated rows make it select noise more often (De Bin et al. 2016).
    fraction : float
        The share of the rows in a subsample.
    repeats, seed : int

    Examples
    --------
    >>> shares = hm.inclusion(hm.best_subsets("y ~ .", hm.datasets.load("diabetes")))
    >>> shares[["bmi", "age"]].round(1).tolist()
    [1.0, 0.0]
    """
    import pandas as pd

    check_found(found, "inclusion")
    check_choice("method", method, ("subsample", "bootstrap"))
    repeats, seed = _check_repeats(repeats), check_count("seed", seed, 0)
    drawn = math.ceil(check_fraction("fraction", fraction) * found.n)
    search = replace(found.search, n_best=1, criterion=found.default_criterion(criterion))
    problems = _resampled(found, repeats, drawn if method == "subsample" else None, seed)
    counts = np.zeros(len(found.terms))
    with found.design.unchanged():
        for _, best in _best_of_each(search, problems, repeats, progress):
            counts[list(best.terms)] += 1
    names = index_of([term.name for term in found.design.schema.terms])
    return pd.Series(counts / repeats, names, name="inclusion")


def _permuted(design: Design, base: LinearFit, repeats: int, seed: int) -> Iterator[Triangle]:
    """With the base model's residuals, at equal variance, shuffled to make the response."""
    random, roots = np.random.default_rng(seed), np.sqrt(design.weights())
    errors = base.residual_values * roots
    step = max(min(_VALUES_AT_ONCE // design.n, _RESPONSES_AT_ONCE), 1)
    for done in range(0, repeats, step):
        responses = random.permuted(np.tile(errors, (min(step, repeats - done), 1)), axis=1) / roots
        triangle = design.with_responses(responses.T).triangle()
        yield from map(triangle.response, range(len(responses)))


def permutation_test(
    found: BestSubsets,
    /,
    *,
    criterion: Criterion | None = None,
    repeats: int = 999,
    seed: int = 0,
    progress: bool | None = None,
) -> HypothesisTest:
    """Test that no term matters beyond those included, allowing for the search.

    The statistic is how far the best model improves the criterion. Its law comes from searching
    again with the residuals of the included terms shuffled (Freedman and Lane 1983). The options
    are those of `inclusion`.

    Examples
    --------
    >>> hm.permutation_test(hm.best_subsets("y ~ .", hm.datasets.load("uscrime"))).p
    0.001
    """
    check_found(found, "permutation_test")
    repeats, seed = _check_repeats(repeats), check_count("seed", seed, 0)
    criterion = found.default_criterion(criterion)
    design, search = found.design, replace(found.search, n_best=1, criterion=criterion)
    included = search.structure.include
    columns = search.structure.columns_of(included)
    title = f"Test that no term matters, allowing for the search by {describe(criterion)}"

    def gain(measures: Measures, best: Subset) -> float:
        size = base.rank - design.schema.intercept
        if best.size == size:
            return 0.0
        rss = float(solve(measures.triangle.select(columns), None).residual_norm[0]) ** 2
        scores = measures.scores(criterion, np.array([size, best.size]), np.array([rss, best.rss]))
        return float(scores[0] - scores[1])

    with design.unchanged():
        base = fit_design(design.select(included), quiet=True)
        if base.unit_estimates.untestable:
            return HypothesisTest(
                title, "gain", math.nan, None, math.nan, base.unit_estimates.untestable
            )
        triangles = chain([design.triangle()], _permuted(design, base, repeats, seed))
        problems = (Measures(triangle, search.structure) for triangle in triangles)
        gains = np.array([gain(*e) for e in _best_of_each(search, problems, repeats + 1, progress)])
    p = simulated_p_value(gains[0], gains[1:])
    return HypothesisTest(
        title, "gain", float(gains[0]), None, p, f"From {repeats:,} permutations."
    )
