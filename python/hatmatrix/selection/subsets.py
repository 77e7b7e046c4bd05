"""`best_subsets`: its options, and the search of each response."""

from __future__ import annotations

import math
import time
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any, Literal

from hatmatrix.design import Data, Design, Missing, PerRow, Regressors, prepare
from hatmatrix.design.absorbing import absorbed, advise_absorbing
from hatmatrix.errors import DataError, check_choice, check_count, check_size, warn
from hatmatrix.models.likelihood import ESTIMATORS
from hatmatrix.selection.candidates import Structure
from hatmatrix.selection.criteria import Criterion, Measures, check_criterion, check_defined
from hatmatrix.selection.deviances import Deviances
from hatmatrix.selection.found import BestSubsets
from hatmatrix.selection.notes import binary_note
from hatmatrix.selection.ridge import is_far_wider
from hatmatrix.selection.running import check_client, run
from hatmatrix.selection.search import Search
from hatmatrix.selection.several import SeveralSearches

MOST_MODELS = 1_000_000


def best_subsets(
    x: Regressors,
    y: Data,
    /,
    *,
    model: Literal["ols", "logit", "poisson"] = "ols",
    n_best: int = 1,
    max_size: int | None = None,
    include: str | Iterable[str] = (),
    criterion: Criterion | None = None,
    count: Literal["columns", "terms"] = "columns",
    ridge: float = 0.0,
    hierarchy: bool = True,
    time_limit: float | None = 60,
    event: Hashable | None = None,
    trials: PerRow | None = None,
    intercept: bool | None = None,
    weights: PerRow | None = None,
    offset: PerRow | None = None,
    absorb: PerRow | None = None,
    missing: Missing = "warn",
    threads: int | None = None,
    progress: bool | None = None,
    client: Any = None,
) -> BestSubsets | Any:
    """Find the subsets of a model's terms that fit best, and prove that they do.

    Parameters
    ----------
    x, y
        A formula and its data, or X and y, as in `ols`.
    model : {"ols", "logit", "poisson"}
        For the last two the deviance takes the place of the RSS, and there is one response. Their
        criteria are "aic", "aicc", "bic", "ebic" and the k of ``deviance + k size``.
    n_best : int
        How many models to keep of each size, or in all if there is a `criterion`.
    max_size : int, optional
        The largest size of a model, without the intercept.
    include : str or list of str
        Terms to force into every model.
    criterion : {"aic", "aicc", "bic", "ebic", "cp", "adj_r2", "mdl"} or float, optional
        Find only the best models by this, which is far quicker than every size. A number is the
        penalty k of ``n log RSS + k size``. If the candidate columns are over 3/4 of the rows, a
        larger model must also gain more than the best of that many columns of noise would.
    count : {"columns", "terms"}
        The unit of a model's size. Criteria count columns in either case.
    ridge : float
        Rank models by RSS + ridge |b|², where the number is the `penalty` of `hm.ridge`. That sum
        then stands for the RSS everywhere, and `best` gives the ridge fit.
    hierarchy : bool
        Whether an interaction needs its main effects, and a power the lower powers. Even if not, a
        term with a factor needs the term that its contrasts are measured from, as ``x:g`` needs
        ``x``.
    time_limit : float or None
        Seconds to search, for all responses together. Models not proven by then are marked, and get
        a bound on the optimum.
    event, trials
        As in `logit`.
    absorb
        As in `ols`. The factors are in every model; criteria count their effects, and sizes do not.
    intercept, weights, offset, missing, threads, progress
        As in the model's own function.
    client : distributed.Client, optional
        A Dask cluster, to share the search and its repeats.

    Returns
    -------
    BestSubsets
        Or `SeveralSearches`, where there are several responses.

    Examples
    --------
    >>> found = hm.best_subsets("y ~ .", hm.datasets.load("uscrime"))
    >>> found.best("cp").terms
    ('M', 'Ed', 'Po1', 'U2', 'Ineq', 'Prob')
    >>> births = hm.datasets.load("birthwt")
    >>> hm.best_subsets("low ~ age + lwt + smoke + ht", births, model="logit").best(size=2).terms
    ('lwt', 'ht')
    """
    n_best = check_count("n_best", n_best)
    max_size = None if max_size is None else check_count("max_size", max_size, 0)
    check_choice("count", count, ("columns", "terms"))
    ridge = check_size("ridge", ridge)
    check_client(client)
    _check_model(model, ridge, of_events=event is not None or trials is not None)
    if absorb is not None and (model != "ols" or ridge):
        other = "ridge=" if ridge else f"model={model!r}"
        raise DataError(f"absorb= is for least squares, and not for {other}")
    estimator = ESTIMATORS.get(model)  # None for least squares
    if criterion is not None:
        check_criterion(criterion)
        check_defined(criterion, ridge, likelihood=estimator is not None)
    if time_limit is not None and time_limit != math.inf:
        time_limit = check_size("time_limit", time_limit)
    of_model: dict[str, dict[str, Any]] = {
        "ols": {"absorb": absorb},
        "logit": {"event": event, "trials": trials},
    }
    with (estimator.prepare if estimator else prepare)(
        x,
        y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        missing=missing,
        threads=threads,
        progress=progress,
        skip_constant=True,
        **of_model.get(model, {}),
    ) as design:
        structure = Structure.of(design.schema, include, hierarchy)
        search = Search(
            structure, n_best, max_size, criterion, time_limit, design.threads, count, client=client
        )
        _check_model_count(search)
        if estimator:
            searches = [_search_one(Deviances.of(design, structure, estimator), search, progress)]
        else:
            advise_absorbing(design.schema)
            searches = _search_each(absorbed(design), search, ridge, progress)
    found = searches[0] if len(searches) == 1 else SeveralSearches(design.schema, tuple(searches))
    if not found.proven:
        warn(found.proof_note())
    return found


def _check_model(model: str, ridge: float, *, of_events: bool) -> None:
    if model in ("probit", "negative_binomial"):
        nearest = "logit" if model == "probit" else "poisson"
        raise DataError(
            f"model={model!r} has no exact search; search with model={nearest!r} and refit the "
            "terms that it chooses, or use hm.stepwise"
        )
    check_choice("model", model, ("ols", "logit", "poisson"))
    if ridge and model != "ols":
        raise DataError(f"ridge= is for least squares, and not for model={model!r}")
    if of_events and model != "logit":
        raise DataError("event= and trials= are for model='logit'")


def _search_one(measures: Deviances, search: Search, progress: bool | None) -> BestSubsets:
    tally, design = measures.tally, measures.design
    if tally.response == 0 or (tally.response == tally.weight and not measures.family.is_of_counts):
        warn(f"the response {design.schema.responses[0]} is constant, so no term can explain it")
    subsets, complete = run(search, measures, progress)
    if not subsets:
        raise DataError(_why_none(search, design.n))
    return BestSubsets(design, search, measures, tuple(subsets), complete)


def _search_each(
    whole: Design, search: Search, ridge: float, progress: bool | None
) -> list[BestSubsets]:
    """The responses share the time evenly. What the quick ones leave goes to the others."""
    if ridge and search.max_size is None and is_far_wider(whole.triangle()):
        search = replace(search, max_size=whole.n)
    responses = range(len(whole.schema.responses))
    designs = [whole.response(j) for j in responses] if len(responses) > 1 else [whole]
    weight = designs[0].unrecorded_total() if ridge else None
    measures = []
    for design in designs:
        own = Measures.of(design, search.structure)
        if own.total <= own.perfect:
            name = f" {design.schema.responses[0]}" if len(designs) > 1 else ""
            within = " once the factors are absorbed" if design.schema.absorbed else ""
            warn(f"the response{name} is constant{within}, so every model fits it perfectly")
        measures.append(own.penalised(ridge, weight, search.threads))
    notes = list(map(binary_note, designs))
    left = math.inf if search.time_limit is None else search.time_limit
    found: dict[int, BestSubsets] = {}
    allowed = [-1.0] * len(designs)
    for _ in range(min(len(designs), 2)):
        waiting = [j for j in range(len(designs)) if j not in found or not found[j].proven]
        for place, j in enumerate(waiting):
            share, start = left / (len(waiting) - place), time.monotonic()
            if share <= allowed[j]:
                continue  # it would start afresh, and get no further
            subsets, complete = run(replace(search, time_limit=share), measures[j], progress)
            if not subsets:
                raise DataError(_why_none(search, designs[j].n))
            found[j] = BestSubsets(
                designs[j], search, measures[j], tuple(subsets), complete, notes[j]
            )
            allowed[j], left = share, max(left - (time.monotonic() - start), 0.0)
    return list(found.values())


def _check_model_count(search: Search) -> None:
    terms = len(search.structure.widths)
    sizes = range(min(terms, search.max_size or terms) + 1)
    if search.n_best * len(sizes) <= MOST_MODELS:
        return
    choices = (math.comb(terms, k) for k in sizes) if search.criterion is None else [2**terms]
    if sum(min(search.n_best, count) for count in choices) > MOST_MODELS:
        raise DataError(
            f"n_best={search.n_best} asks for more than the limit of {MOST_MODELS:,} models in all"
        )


def _why_none(search: Search, n: int) -> str:
    held = search.structure.include
    included = len(held if search.count == "terms" else search.structure.columns_of(held))
    if search.max_size is not None and included > search.max_size:
        taken = f"{included} {search.count}"
        return f"include= takes {taken}, which is more than max_size={search.max_size}"
    return f"criterion={search.criterion!r} is undefined for every model, with only {n} rows"
