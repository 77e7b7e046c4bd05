"""The search repeated on resampled rows and on permuted responses."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, Literal

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.left_out import group_sizes
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Floats, Integers
from hatmatrix.design import Design, PerRow
from hatmatrix.errors import DataError, check_choice, check_count, check_fraction, warn
from hatmatrix.inference.results import HypothesisTest, simulated_p_value
from hatmatrix.labels import index_of
from hatmatrix.lazy import pd
from hatmatrix.models.folds import groups_of
from hatmatrix.models.linear import LinearFit, fit_design
from hatmatrix.models.replicates import warn_of_replicates
from hatmatrix.progress import Progress
from hatmatrix.selection.criteria import Criterion, Measures, describe
from hatmatrix.selection.deviances import Deviances
from hatmatrix.selection.found import BestSubsets
from hatmatrix.selection.running import Sample, check_client, run_each
from hatmatrix.selection.search import AnyMeasures, Subset
from hatmatrix.selection.several import SeveralSearches

_COUNTS = "counts"
_VALUES_AT_ONCE = 2**22
_RESPONSES_AT_ONCE = 64
MOST_REPEATS = 10_000_000


def check_found(found: object, function: str) -> None:
    if isinstance(found, SeveralSearches):
        raise DataError(
            f"{function} takes the search for one response, such as found[{found.responses[0]!r}]"
        )
    if not isinstance(found, BestSubsets):
        raise DataError(
            f"{function} takes what hm.best_subsets returns, not {type(found).__name__}"
        )
    if found.design.schema.absorbed:
        raise DataError(
            f"{function} is not for a search with absorb=, since other rows would have other "
            "effects; put the factors in the formula and in include= instead"
        )


def _check_repeats(repeats: int, seed: int) -> None:
    check_count("seed", seed, 0)
    if check_count("repeats", repeats) > MOST_REPEATS:
        raise DataError(f"repeats={repeats} is past the limit of {MOST_REPEATS:,}")


def repeated(
    found: BestSubsets,
    criterion: Criterion | None,
    samples: Iterable[Sample],
    repeats: int,
    client: Any,
    progress: bool | None,
) -> Iterator[tuple[Sample, list[Subset]]]:
    """Each sample with its best of each size, or by a criterion. Warns of any search cut short."""
    check_client(client)
    search, stopped = found.search, 0
    if client is None and search.client is not None and search.client.status == "running":
        client = search.client
    # As `found.best` does, choose among the best of each number of terms.
    among_sizes = search.count == "terms" and search.criterion is None
    search = replace(search, n_best=1, criterion=None if among_sizes else criterion, client=client)
    with Progress("Repeating the search", show=progress, total=repeats, unit=" searches") as bar:
        for measures, subsets, complete in run_each(search, samples):
            if not subsets:
                raise DataError(f"{measures.rows} rows are too few for this search")
            if among_sizes and criterion is not None:
                columns, losses = np.array([(subset.size, subset.loss) for subset in subsets]).T
                subsets = [subsets[measures.scores(criterion, columns, losses).argmin()]]
            stopped += not complete
            bar.advance(1)
            yield measures, subsets
    if stopped:
        warn(f"{stopped} of {repeats} searches stopped at their time_limit, without a proof")


def _counted(block: Block) -> Block:
    counts = block.extras[_COUNTS]
    weights = counts if block.weights is None else counts * block.weights
    return replace(block, weights=weights).take(counts > 0)


def _resamples(
    found: BestSubsets, fraction: float | None, groups: Integers | None, repeats: int, seed: int
) -> Iterator[AnyMeasures]:
    """The measures for a fraction of the rows or groups, or else for all drawn with replacement."""
    random, measures = np.random.default_rng(seed), found.measures
    units = found.n if groups is None else len(group_sizes(groups))

    def draw() -> Integers:
        count = math.ceil((fraction or 1) * units)
        drawn = random.choice(units, count, replace=fraction is None, shuffle=False)
        if groups is None:
            return drawn
        return np.repeat(np.arange(found.n), np.bincount(drawn, minlength=units)[groups])

    draws = (draw() for _ in range(repeats))
    if isinstance(measures, Deviances):
        block = found.design.block()
        yield from (measures.on(block.take(rows), len(np.unique(rows))) for rows in draws)
    else:
        yield from (_triangle_of_rows(found, rows) for rows in draws)


def _triangle_of_rows(found: BestSubsets, rows: Integers) -> Measures:
    """By weights, so that the rows need not be in memory."""
    counts = np.bincount(rows, minlength=found.n).astype(float)
    triangle = found.design.with_extra(_COUNTS, counts).map(_counted).triangle()
    distinct = int(np.count_nonzero(counts))
    measures = Measures(replace(triangle, n=len(rows)), found.search.structure, found.n, distinct)
    weights = found.design.unrecorded_weights() if found.measures.ridge else None
    weight = None if weights is None else float(counts @ weights)
    return measures.penalised(found.measures.ridge, weight)


def inclusion(
    found: BestSubsets,
    /,
    *,
    criterion: Criterion | None = None,
    method: Literal["subsample", "bootstrap"] = "subsample",
    fraction: float = 0.632,
    groups: PerRow | None = None,
    repeats: int = 200,
    seed: int = 0,
    progress: bool | None = None,
    client: Any = None,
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
    groups : str or array, optional
        A column, or a label for each row. Whole groups are then drawn, in place of rows.
    repeats, seed : int
    client : distributed.Client, optional
        A Dask cluster to run the repeats on. The default is that of the search, while it is open.

    Examples
    --------
    >>> shares = hm.inclusion(hm.best_subsets("y ~ .", hm.datasets.load("diabetes")))
    >>> shares[["bmi", "age"]].round(1).tolist()
    [1.0, 0.0]
    """
    check_found(found, "inclusion")
    check_choice("method", method, ("subsample", "bootstrap"))
    _check_repeats(repeats, seed)
    share = check_fraction("fraction", fraction)
    codes = groups_of(found.design, groups)
    if codes is None:
        warn_of_replicates(found.design)
    counts = np.zeros(len(found.terms))
    criterion = found.default_criterion(criterion)
    samples = _resamples(found, share if method == "subsample" else None, codes, repeats, seed)
    with found.design:
        for _, subsets in repeated(found, criterion, samples, repeats, client, progress):
            counts[list(subsets[0].terms)] += 1
    names = index_of([term.name for term in found.design.schema.terms])
    return pd.Series(counts / repeats, names, name="inclusion")


def _permuted(
    design: Design, base: LinearFit, kept: Floats | float, repeats: int, seed: int
) -> Iterator[Triangle]:
    """Triangles whose response is `kept` plus the base's residuals, shuffled at equal variance."""
    random, roots = np.random.default_rng(seed), np.sqrt(design.weights())
    errors = base.residual_values * roots
    step = max(min(_VALUES_AT_ONCE // design.n, _RESPONSES_AT_ONCE), 1)
    for done in range(0, repeats, step):
        responses = random.permuted(np.tile(errors, (min(step, repeats - done), 1)), axis=1) / roots
        triangle = design.with_responses((responses + kept).T).triangle()
        yield from (triangle.select(responses=[j]) for j in range(len(responses)))


def _with_shuffled_residuals(
    found: BestSubsets, base: LinearFit, repeats: int, seed: int
) -> Iterator[Measures]:
    design, ridge = found.design, found.measures.ridge
    weight = design.unrecorded_total() if ridge else None
    # A ridge leaves some of the included terms' effect for others to explain, so the shuffled
    # responses must have that effect too.
    kept = design.collect(Block.net_responses)[:, 0] - base.residual_values if ridge else 0.0
    for triangle in _permuted(design, base, kept, repeats, seed):
        yield Measures(triangle, found.search.structure).penalised(ridge, weight)


def _with_shuffled_columns(measures: Deviances, repeats: int, seed: int) -> Iterator[Deviances]:
    """Each row keeps its outcome, and the part of its columns that the included terms explain."""
    block, structure = measures.design.block(), measures.structure
    x, included = block.x_matrix(), structure.columns_of(structure.include)
    centred = x - x.mean(axis=0) if measures.intercept else x
    # Scaled, so that units do not decide which columns depend on others.
    basis = centred[:, included] / np.abs(centred[:, included]).max(axis=0, initial=1e-300)
    explained = basis @ np.linalg.lstsq(basis, centred)[0]
    left, random = x - explained, np.random.default_rng(seed)
    for _ in range(repeats):
        shuffled = explained + random.permutation(left)
        shuffled[:, included] = x[:, included]
        yield measures.on(replace(block, x=(shuffled,)))


def permutation_test(
    found: BestSubsets,
    /,
    *,
    criterion: Criterion | None = None,
    repeats: int = 999,
    seed: int = 0,
    progress: bool | None = None,
    client: Any = None,
) -> HypothesisTest:
    """Test that no term matters beyond those included, allowing for the search.

    The statistic is how far the best model improves the criterion. Its null distribution comes from
    searching again with the residuals of the included terms shuffled (Freedman and Lane 1983). For
    logit and Poisson models the candidate columns are shuffled instead, after regressing out the
    included terms (Potter 2005). The options are those of `inclusion`.

    Examples
    --------
    >>> hm.permutation_test(hm.best_subsets("y ~ .", hm.datasets.load("uscrime"))).p
    0.001
    """
    check_found(found, "permutation_test")
    _check_repeats(repeats, seed)
    criterion = found.default_criterion(criterion)
    title = f"Test that no term matters, allowing for the search by {describe(criterion)}"

    def gain(measures: AnyMeasures, best: Subset) -> float:
        size, loss = measures.smallest
        scores = measures.scores(
            criterion, np.array([size, best.size]), np.array([loss, best.loss])
        )
        return 0.0 if best.size == size else float(scores[0] - scores[1])

    with found.design as design:
        shuffled: Iterator[AnyMeasures]
        if isinstance(found.measures, Deviances):
            shuffled = _with_shuffled_columns(found.measures, repeats, seed)
        else:
            base = fit_design(design.select(found.search.structure.include), quiet=True)
            if reason := base.unit_estimates.untestable:
                return HypothesisTest(title, "gain", math.nan, None, math.nan, reason)
            shuffled = _with_shuffled_residuals(found, base, repeats, seed)
        samples = chain([found.measures], shuffled)
        searches = repeated(found, criterion, samples, repeats + 1, client, progress)
        observed, *draws = (gain(measures, subsets[0]) for measures, subsets in searches)
    p = simulated_p_value(observed, np.array(draws))
    return HypothesisTest(title, "gain", observed, None, p, f"From {repeats:,} permutations.")
