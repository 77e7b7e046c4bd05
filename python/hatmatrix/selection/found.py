"""What `best_subsets` returns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, get_args

import numpy as np

from hatmatrix.arrays import Floats, Integers
from hatmatrix.design import Design, PerRow
from hatmatrix.errors import DataError, check_choice, check_count, listing, warn
from hatmatrix.inference.clusters import cluster_extras
from hatmatrix.inference.covariance import CLUSTER, Covariance, check_covariance
from hatmatrix.labels import as_given
from hatmatrix.lazy import pd
from hatmatrix.models.biased.ridge import ridge_of_design
from hatmatrix.models.description import data_note, model_title
from hatmatrix.models.fit import Fit
from hatmatrix.models.likelihood.fit import Dispersion
from hatmatrix.models.linear import LinearFit, fit_design
from hatmatrix.models.recipe import Recipe
from hatmatrix.printing import inert
from hatmatrix.report import Facts, Report, Reportable, Section
from hatmatrix.selection.chance import crowding_note
from hatmatrix.selection.criteria import (
    Criterion,
    Measures,
    check_criterion,
    check_defined,
    describe,
)
from hatmatrix.selection.deviances import Deviances
from hatmatrix.selection.notes import selection_note, separated_note, skipped_note, sum_of
from hatmatrix.selection.refitting import dispersion_note, refit
from hatmatrix.selection.running import run, size_of
from hatmatrix.selection.search import AnyMeasures, Search, Subset


@dataclass(frozen=True, eq=False, repr=False)
class BestSubsets(Reportable):
    """The models that `best_subsets` found."""

    design: Design
    search: Search
    measures: AnyMeasures
    subsets: tuple[Subset, ...]
    _complete: bool
    _binary_note: str = ""

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"search": replace(self.search, client=None)}

    @property
    def n(self) -> int:
        """The number of rows used."""
        return self.design.n

    @property
    def event(self) -> object:
        """For logit, the value of the response whose probability is modelled; or else None."""
        if isinstance(self.measures, Measures) or self.measures.family.is_of_counts:
            return None
        return (self.design.schema.response_levels or (0, 1))[-1]

    @cached_property
    def terms(self) -> tuple[Any, ...]:
        """The names of all the terms searched."""
        return as_given([term.name for term in self.design.schema.terms])

    @property
    def proven(self) -> bool:
        """Whether every model is proven optimal for its size and rank."""
        return self._complete and all(subset.proven for subset in self.subsets)

    @property
    def gap(self) -> float:
        """The most by which any model may be worse than the optimum, in units of the criterion.

        That is the search's own, or else BIC. It is 0 once proven, and infinite with no bound.
        """
        unproven = [(s.size, s.loss, s.bound) for s in self.subsets if not s.proven]
        if not unproven:
            return 0.0 if self.proven else math.inf
        if min(bound for _, _, bound in unproven) <= 2 * self.measures.perfect:
            return math.inf  # the bound is a zero, as far as rounding can tell
        return float(self.measures.gaps(self._unit_of_gap, *np.array(unproven).T).max())

    @property
    def _unit_of_gap(self) -> Criterion:
        criterion = self.default_criterion(None)
        return "aic" if criterion == "cp" and self.measures.barred(criterion) else criterion

    @cached_property
    def sizes(self) -> Integers:
        """The size of each model, in columns or in terms as `count` says."""
        return np.array([size_of(self.search, subset) for subset in self.subsets])

    @cached_property
    def columns_and_losses(self) -> tuple[Floats, Floats]:
        """Each model's number of columns, and its loss as the criteria use it."""
        sizes, losses = np.array([(subset.size, subset.loss) for subset in self.subsets]).T
        return sizes, losses

    @property
    def _ranks(self) -> Integers:
        sizes, places = self.sizes, np.arange(1, len(self.subsets) + 1)
        by_size = self.search.criterion is None
        return places - np.searchsorted(sizes, sizes) if by_size else places

    def table(self) -> pd.DataFrame:
        """One row for each model, by size and then rank, or by rank under the search's criterion.

        `rss_bound` is the least RSS that a better model in that place could have. Under
        `ridge`, both it and `rss` include the penalty. Logit and Poisson models have `deviance` and
        `deviance_bound` instead, and `separated` marks those whose estimates run to infinity.
        """
        widths, losses = self.columns_and_losses
        criteria = self.measures.table(widths, losses)
        for name in {"aicc", "ebic"} - {self.search.criterion}:
            del criteria[name]
        terms, _, _, proven, bounds, separated = zip(*self.subsets, strict=True)
        names = [tuple(self.terms[term] for term in some) for some in terms]
        columns: dict[str, Any] = {"size": self.sizes, "rank": self._ranks, "terms": names}
        if self.search.count == "terms":
            columns["columns"] = widths.astype(int)
        loss = self.measures.loss_name
        columns |= {loss: losses, **criteria, "proven": proven, f"{loss}_bound": bounds}
        if isinstance(self.measures, Deviances):
            columns["separated"] = separated
        return inert(pd.DataFrame(columns))

    def default_criterion(self, criterion: Criterion | None) -> Criterion:
        """The one given, or else that of the search, or else BIC."""
        if criterion is None:
            return "bic" if self.search.criterion is None else self.search.criterion
        check_criterion(criterion)
        check_defined(
            criterion, self.measures.ridge, likelihood=isinstance(self.measures, Deviances)
        )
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
        scores = self.measures.scores(criterion, *self.columns_and_losses)
        order = np.argsort(scores, kind="stable")[: self.search.n_best]
        return [self.subsets[place] for place in order if np.isfinite(scores[place])]

    def best(
        self,
        criterion: Criterion | None = None,
        *,
        size: int | None = None,
        rank: int = 1,
        covariance: Covariance = "classical",
        cluster: PerRow | None = None,
        dispersion: Dispersion = "fixed",
    ) -> LinearFit | Any:
        """The fit of the best model by a criterion, or of one size.

        It is of the search's `model`. Under `ridge` it is a `RidgeFit`,
        unless the model is empty and so has nothing to shrink.

        Parameters
        ----------
        criterion : str or float, optional
            As in `best_subsets`. The default is that of the search, or else "bic".
        size : int, optional
            In place of a criterion.
        rank : int
            2 for the second best, and so on up to `n_best`.
        covariance, cluster
            As in `ols`. They affect the standard errors, but not the choice.
        dispersion : {"fixed", "estimate"}
            As in `poisson` and `logit`. It does not affect the choice either.
        """
        if type(criterion) is int and criterion != self.search.criterion:
            warn(
                f"best({criterion}) charges {criterion} for each column. For the best model of "
                f"that size write size={criterion}; if the penalty is meant, write {criterion}.0"
            )
        check_choice("dispersion", dispersion, get_args(Dispersion))
        if dispersion != "fixed" and not isinstance(self.measures, Deviances):
            raise DataError("dispersion= is for logit and Poisson; least squares estimates it")
        check_count("rank", rank)
        check_covariance(covariance, clustered=cluster is not None)
        if self.measures.ridge and (covariance != "classical" or cluster is not None):
            raise DataError("covariance= and cluster= are for least squares, and not for ridge=")
        if size is None:
            criterion = self.default_criterion(criterion)
            ranking, how = self._ranking(criterion), self._by(criterion)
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
        design = self.design.select(subset.terms)
        for key, grouping in cluster_extras(cluster).items():
            design = design.with_extra(key, self.design.data.group_codes(key, grouping))
        kind = covariance if cluster is None else CLUSTER
        fit: Fit
        if isinstance(self.measures, Deviances):
            fit = refit(self.measures, design, criterion, kind, dispersion, notes)
        elif self.measures.ridge and subset.size:
            fit = ridge_of_design(design, self.measures.ridge, notes=notes)
        else:
            fit = fit_design(design, covariance=kind, notes=notes)
        make = partial(self._best_again, criterion, size, rank)
        quick = isinstance(self.measures, Measures)
        return replace(fit, recipe=Recipe(self.design, make, "the terms", from_triangle=quick))

    def again(self, design: Design, search: Search) -> BestSubsets:
        """A search of other rows of the same columns, for the same kind of model."""
        measures: AnyMeasures
        if isinstance(self.measures, Deviances):
            measures = Deviances.of(design, search.structure, self.measures.estimator)
        else:
            weight = design.unrecorded_total() if self.measures.ridge else None
            measures = Measures.of(design, search.structure).penalised(self.measures.ridge, weight)
        search = replace(search, client=None)
        subsets, complete = run(search, measures)
        if not subsets:
            raise DataError(f"{design.n} rows are too few for this search")
        found = BestSubsets(design, search, measures, tuple(subsets), complete)
        if not found.proven:
            warn(found.proof_note())
        return found

    def _best_again(
        self, criterion: Criterion | None, size: int | None, rank: int, design: Design
    ) -> Any:
        """`best` for other rows, by a search for no more than it needs."""
        search = replace(self.search, n_best=rank)
        if search.criterion is not None:
            search = self.search
        elif size is not None:
            search = replace(search, max_size=size)
        elif search.count == "columns" and rank == 1:
            search = replace(search, criterion=criterion)
        found = self.again(design, search)
        if size is not None:
            # Rows with no model of that size, for want of rank, use the nearest smaller one.
            size = int(found.sizes[found.sizes <= size].max(initial=found.sizes.min()))
        return found.best(criterion, size=size, rank=rank)

    def _by(self, criterion: Criterion) -> str:
        # A model with fewer columns may beat the best of its number of terms, and was not kept.
        among = self.search.count == "terms" and self.search.criterion is None
        return f"by {describe(criterion)}" + (" among the best of each size" if among else "")

    def _of_size(self, size: int) -> list[Subset]:
        check_count("size", size, 0)
        if ranking := [subset for subset in self.subsets if size_of(self.search, subset) == size]:
            return ranking
        sizes = listing(np.unique(self.sizes).tolist(), 30)
        raise DataError(f"no model of size={size} was found; the sizes are {sizes}")

    def _crowding_note(self, criterion: Criterion | None) -> str:
        if criterion == "ebic" and self.measures.ebic_limit < math.inf:
            limit = self.measures.ebic_limit
            if limit < (self.search.max_size or math.inf):
                return f"EBIC judges at most {limit:,} columns here: further on, noise lowers it."
        if criterion is None or not self.measures.barred(criterion):
            return ""
        columns = sum(self.search.structure.candidate_widths)
        return crowding_note(describe(criterion), columns, self.measures.extent)

    def proof_note(self) -> str:
        """Whether the models are proven, in words; and if not, how far off and what to try."""
        if self.proven:
            return "Every model is proven optimal."
        outcome = ", and may have missed models"
        least_squares = isinstance(self.measures, Measures)
        if unproven := [each for each in self.subsets if not each.proven]:
            share = max(1 - each.bound / each.loss if each.loss else 0 for each in unproven)
            outcome = (
                f": {len(unproven)} of {len(self.subsets)} models are unproven, with "
                f"{'an RSS' if least_squares else 'a deviance'} at most {share:.1%} from the "
                f"optimum{self._gap_in_words()}"
            )
        search, advice = self.search, "Raise the limit"
        if search.criterion is None:
            advice += ", or give criterion="
        if search.n_best > 1:
            advice += ", or lower n_best="
        if least_squares and len(self.terms) > self.n and not self.measures.ridge:
            advice += ", or give ridge="
        advice += ", or give max_size=" if search.max_size is None else ", or seek smaller models"
        return f"The search stopped at time_limit={search.time_limit:g}{outcome}. {advice}."

    def _gap_in_words(self) -> str:
        unit, gap = self._unit_of_gap, self.gap
        name = describe(unit) if isinstance(unit, str) else "the criterion"
        if gap == math.inf:
            return f", and no bound on {name}"
        points = f"{gap:,.0f}" if gap >= 100 else f"{gap:.3g}"
        return f", a gap of {points} in {name}"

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

    def findings(self) -> list[Section]:
        table, searched = self.table(), self.search.criterion
        columns = ["size", "rank"] if self.search.n_best > 1 else ["size"]
        loss, separated = self.measures.loss_name, sum(each.separated for each in self.subsets)
        usual = ["cp" if isinstance(self.measures, Measures) else "aic", "bic"]
        columns += ["columns", loss, "adj_r2"]
        columns += [searched] if searched in ("aic", "aicc", "ebic", "cp", "mdl") else usual
        if not self.proven:
            columns.append(f"{loss}_bound")
        if separated:
            columns.append("separated")
        table = table.filter(columns).dropna(axis=1, how="all")
        origin = "the previous size's best model" if searched is None else "the best model"
        parts: list[Section] = [table.assign(change=self._changes())]
        changes = f"Each change is from {origin}. " if len(table) > 1 else ""
        parts.append(changes + self.proof_note())
        criterion = self.default_criterion(None)
        for best in self._ranking(criterion)[:1]:
            terms = sum_of(self.design.schema.select(best.terms))
            parts.append(f"Best {self._by(criterion)}: {terms}")
            if isinstance(self.measures, Deviances):
                parts.append(dispersion_note(self.measures, best.terms, criterion))
        parts.append(separated_note(separated, len(self.subsets)))
        return [*parts, self._crowding_note(criterion), self._binary_note]

    def about_the_data(self) -> Sequence[Section]:
        design, ridge = self.design, self.measures.ridge
        facts = {"n": self.n, "terms": len(self.terms)} | ({"ridge": ridge} if ridge else {})
        penalised = (
            "Each rss includes the ridge penalty, and the criteria use that sum, so a large "
            "penalty favours small models; hm.cross_validate chooses a size by prediction."
        )
        if any(part.categorical for term in design.schema.terms for part in term.factors):
            penalised += " The penalty on a factor, and so the choice, depends on its baseline."
        notes = [data_note(design.schema, design.n_dropped), skipped_note(design)]
        if isinstance(self.measures, Deviances):
            notes.insert(0, self.measures.fit(()).response_note)
        return [Facts(facts), penalised if ridge else "", *notes]

    def _report(self) -> Report:
        method = "Best subsets"
        if isinstance(self.measures, Deviances):
            method = f"Best {'Poisson' if self.measures.family.is_of_counts else 'logit'} subsets"
        with self.design:
            parts = [*self.findings(), *self.about_the_data()]
        return Report(model_title(method, self.design.schema), parts)
