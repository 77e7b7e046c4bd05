"""`best_subsets` and its result."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hatmatrix.arrays import Floats, Integers
from hatmatrix.design import Data, Design, Missing, PerRow, Regressors, prepare
from hatmatrix.errors import DataError, check_count, check_size, listing, warn
from hatmatrix.labels import as_given
from hatmatrix.lazy import pd
from hatmatrix.models.description import data_note, model_title
from hatmatrix.models.linear import LinearFit, fit_design
from hatmatrix.printing import inert
from hatmatrix.report import Facts, Report, Reportable, Section
from hatmatrix.selection.candidates import Structure
from hatmatrix.selection.chance import crowding_note
from hatmatrix.selection.criteria import Criterion, Measures, check_criterion, describe
from hatmatrix.selection.notes import binary_note, selection_note, skipped_note, sum_of
from hatmatrix.selection.search import Search, Subset

MOST_MODELS = 1_000_000


def best_subsets(
    x: Regressors,
    y: Data,
    /,
    *,
    n_best: int = 1,
    max_size: int | None = None,
    include: str | Iterable[str] = (),
    criterion: Criterion | None = None,
    hierarchy: bool = True,
    time_limit: float | None = 60,
    intercept: bool | None = None,
    weights: PerRow | None = None,
    offset: PerRow | None = None,
    missing: Missing = "warn",
    threads: int | None = None,
    progress: bool | None = None,
) -> BestSubsets:
    """Find the subsets of a model's terms that fit best, and prove that they do.

    Parameters
    ----------
    x, y
        A formula and its data, or X and y, as in `ols`.
    n_best : int
        How many models to keep of each size, or in all if there is a `criterion`.
    max_size : int, optional
        The most columns in a model, without the intercept.
    include : str or list of str
        Terms that every model holds.
    criterion : {"aic", "aicc", "bic", "ebic", "cp", "adj_r2", "mdl"} or float, optional
        Seek only the best models by this, which is far quicker than every size. A number is the
        penalty k of ``n log RSS + k size``. If the candidate columns are over 3/4 of the rows, a
        larger model must also gain more than the best of that many columns of noise would.
    hierarchy : bool
        Whether an interaction needs its margins, and a power the lower powers. Even if not, a term
        with a factor needs the term that its contrasts are measured from, as ``x:g`` needs ``x``.
    time_limit : float or None
        Seconds to search. What is unproven by then is marked so, with a bound on the optimum.
    intercept, weights, offset, missing, threads, progress
        As in `ols`.

    Examples
    --------
    >>> found = hm.best_subsets("y ~ .", hm.datasets.load("uscrime"))
    >>> found.best("cp").terms
    ('M', 'Ed', 'Po1', 'U2', 'Ineq', 'Prob')
    """
    n_best = check_count("n_best", n_best)
    max_size = None if max_size is None else check_count("max_size", max_size, 0)
    if criterion is not None:
        check_criterion(criterion)
    if time_limit is not None and time_limit != math.inf:
        time_limit = check_size("time_limit", time_limit)
    with prepare(
        x,
        y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        missing=missing,
        threads=threads,
        progress=progress,
        skip_constant=True,
    ) as design:
        structure = Structure.of(design.schema, include, hierarchy)
        search = Search(structure, n_best, max_size, criterion, time_limit, design.threads)
        _check_model_count(search)
        measures, binary = Measures(design.triangle(), structure), binary_note(design)
    if measures.total <= measures.perfect:
        warn("the response is constant, so every model fits it perfectly")
    subsets, complete = search.run(measures, progress)
    if not subsets:
        raise DataError(_why_none(search, design.n))
    found = BestSubsets(design, search, measures, tuple(subsets), complete, binary)
    if not found.proven:
        warn(found._proof_note())
    return found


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
    included = len(search.structure.columns_of(search.structure.include))
    if search.max_size is not None and included > search.max_size:
        return f"include= takes {included} columns, which is more than max_size={search.max_size}"
    return f"criterion={search.criterion!r} is undefined for every model, with only {n} rows"


@dataclass(frozen=True, eq=False, repr=False)
class BestSubsets(Reportable):
    """The models that `best_subsets` found."""

    design: Design
    search: Search
    measures: Measures
    subsets: tuple[Subset, ...]
    _complete: bool
    _binary_note: str

    @property
    def n(self) -> int:
        """The number of rows used."""
        return self.design.n

    @cached_property
    def terms(self) -> tuple[Any, ...]:
        """The names of all the terms searched."""
        return as_given([term.name for term in self.design.schema.terms])

    @property
    def proven(self) -> bool:
        """Whether every model is proven to belong where it stands."""
        return self._complete and all(subset.proven for subset in self.subsets)

    @cached_property
    def sizes_and_rss(self) -> tuple[Floats, Floats]:
        sizes, rss = np.array([(subset.size, subset.rss) for subset in self.subsets]).T
        return sizes, rss

    @property
    def _ranks(self) -> Integers:
        sizes, places = self.sizes_and_rss[0], np.arange(1, len(self.subsets) + 1)
        by_size = self.search.criterion is None
        return places - np.searchsorted(sizes, sizes) if by_size else places

    def table(self) -> pd.DataFrame:
        """One row for each model, by size and then rank, or by rank under the search's criterion.

        `rss_bound` is the least RSS that a better model in that place could have.
        """
        sizes, rss = self.sizes_and_rss
        criteria = self.measures.table(sizes, rss)
        for name in {"aicc", "ebic"} - {self.search.criterion}:
            del criteria[name]
        terms, _, _, proven, bounds = zip(*self.subsets, strict=True)
        names = [tuple(self.terms[term] for term in some) for some in terms]
        columns = {"size": sizes.astype(int), "rank": self._ranks, "terms": names, "rss": rss}
        return inert(pd.DataFrame(columns | criteria).assign(proven=proven, rss_bound=bounds))

    def default_criterion(self, criterion: Criterion | None) -> Criterion:
        """The one given, or else that of the search, or else BIC."""
        if criterion is None:
            return "bic" if self.search.criterion is None else self.search.criterion
        check_criterion(criterion)
        return criterion

    def _ranking(self, criterion: Criterion) -> list[Subset]:
        """The best models by a criterion, the best first."""
        if criterion == self.search.criterion:
            return list(self.subsets)
        if self.search.criterion is not None:
            raise DataError(
                f"this search looked only for the best by {describe(self.search.criterion)}; "
                f"search again with criterion={criterion!r}, or with none"
            )
        scores = self.measures.scores(criterion, *self.sizes_and_rss)
        order = np.argsort(scores, kind="stable")[: self.search.n_best]
        return [self.subsets[place] for place in order if np.isfinite(scores[place])]

    def best(
        self, criterion: Criterion | None = None, *, size: int | None = None, rank: int = 1
    ) -> LinearFit:
        """The fit of the best model by a criterion, or of one size.

        Parameters
        ----------
        criterion : str or float, optional
            As in `best_subsets`. The default is that of the search, or else "bic".
        size : int, optional
            In place of a criterion.
        rank : int
            2 for the second best, and so on up to `n_best`.
        """
        check_count("rank", rank)
        if size is None:
            criterion = self.default_criterion(criterion)
            ranking, how = self._ranking(criterion), f"by {describe(criterion)}"
        elif criterion is None:
            ranking, how = self._of_size(size), f"among those of size {size}"
        else:
            raise DataError("give a criterion or size=, not both")
        if rank > len(ranking):
            raise DataError(f"there is no rank={rank} {how}: {len(ranking)} were kept (see n_best)")
        subset = ranking[rank - 1]
        notes = [selection_note(f"{how}, from {len(self.terms):,} terms")]
        if not (self.proven if size is None else subset.proven):
            notes.append("The search ran out of time, so a better model may exist.")
        notes += filter(None, [self._crowding_note(criterion), self._binary_note])
        return fit_design(self.design.select(subset.terms), notes=notes)

    def _of_size(self, size: int) -> list[Subset]:
        check_count("size", size, 0)
        if ranking := [subset for subset in self.subsets if subset.size == size]:
            return ranking
        sizes = listing(sorted({subset.size for subset in self.subsets}), 30)
        raise DataError(f"no model of size={size} was found; the sizes are {sizes}")

    def _crowding_note(self, criterion: Criterion | None) -> str:
        if criterion is None or not self.measures.barred(criterion):
            return ""
        columns = sum(self.search.structure.candidate_widths)
        return crowding_note(describe(criterion), columns, f"{self.n:,} rows")

    def _proof_note(self) -> str:
        if self.proven:
            return "Every model is proven optimal."
        outcome = ", and may have missed models"
        if gaps := [1 - each.rss_bound / each.rss for each in self.subsets if not each.proven]:
            outcome = (
                f": {len(gaps)} of {len(self.subsets)} models are unproven, with an RSS at most "
                f"{max(gaps):.1%} from the optimum"
            )
        search, advice = self.search, "Raise the limit"
        if search.criterion is None:
            advice += ", or give criterion="
        if search.n_best > 1:
            advice += ", or lower n_best="
        advice += ", or give max_size=" if search.max_size is None else ", or seek smaller models"
        return f"The search stopped at time_limit={search.time_limit:g}{outcome}. {advice}."

    def _changes(self) -> list[str]:
        """Each model as a change from the best of the size before, or from the best of all."""
        changes: list[str] = []
        last: set[int] = set()
        base = last
        for subset, rank in zip(self.subsets, self._ranks, strict=True):
            terms = set(subset.terms)
            if rank == 1:
                base, last = last, terms
            origin = base if rank == 1 or self.search.criterion is None else last
            added = [f"+{self.terms[term]}" for term in sorted(terms - origin)]
            left = [f"-{self.terms[term]}" for term in sorted(origin - terms)]
            changes.append(" ".join(added + left))
        return changes

    def _report(self) -> Report:
        table, searched = self.table(), self.search.criterion
        columns = ["size", "rank"] if self.search.n_best > 1 else ["size"]
        columns += ["rss", "adj_r2"]
        columns += [searched] if searched in ("aic", "aicc", "ebic", "cp", "mdl") else ["cp", "bic"]
        if not self.proven:
            columns.append("rss_bound")
        table = table[columns].dropna(axis=1, how="all")
        origin = "the best of the size before" if searched is None else "the best model"
        parts: list[Section] = [table.assign(change=self._changes())]
        parts.append(f"Each change is from {origin}. {self._proof_note()}")
        criterion = self.default_criterion(None)
        for best in self._ranking(criterion)[:1]:
            terms = sum_of(self.design.schema.select(best.terms))
            parts.append(f"Best by {describe(criterion)}: {terms}")
        parts += [self._crowding_note(criterion), Facts({"n": self.n, "terms": len(self.terms)})]
        parts += [data_note(self.design.schema, self.design.n_dropped), skipped_note(self.design)]
        parts.append(self._binary_note)
        return Report(model_title("Best subsets", self.design.schema), parts)
