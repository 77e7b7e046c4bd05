"""Branch and bound in which the rows are only ever passed over.

A branch fits its largest model and takes a minorant there. The least-squares search then lists the
models that the minorant cannot rule out, and those are fitted together. With many rows and a
criterion the list is a few models long, and the first branch is the only one. Where it is too long,
the branch splits on its strongest term, which brings the largest model nearer to the rivals.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import NamedTuple

import numpy as np

from hatmatrix._native import subsets as native
from hatmatrix.arrays import Booleans, Floats
from hatmatrix.models.likelihood.problem import Problem
from hatmatrix.selection.passes.board import TIE, Board, Finding, Goal, Terms
from hatmatrix.selection.passes.fits import Fitted, Fitter
from hatmatrix.selection.passes.minorant import LOPSIDED, Minorant
from hatmatrix.selection.pieces import Report

# Beside the models to be kept, a list holds so many at first, and at the most.
SPARE_PLACES = (3, 48)
# One minorant serves the sizes whose rises in deviance are within this factor.
_SPREAD = 8
# A rise in deviance that is seldom chance, for rows of weight 1.
_NOTABLE = 6
# A list gets this share of the time left, and no more than so long if it bounds nothing.
_SHARE_TO_LIST = 0.8
_SECONDS_TO_PROPOSE = 0.5


class _OutOfTimeError(Exception):
    pass


class Listed(NamedTuple):
    terms: Terms
    size: int
    rss: float
    rss_bound: float


@dataclass(eq=False)
class Branch:
    """The models that hold the `fixed` terms, and no others than `terms`."""

    terms: Terms
    fixed: Terms
    floors: Floats  # for each size, the least deviance of a model that is not yet settled
    start: Floats  # for the largest model
    inherited: list[Minorant] = field(default_factory=list)
    # Once the largest model is fitted: that, its quadratic, and the minorants by their reach.
    centre: tuple[Fitted, Minorant, dict[float, Minorant]] | None = None


class PassSearch:
    def __init__(self, problem: Problem, goal: Goal, deadline: float, report: Report | None):
        self._goal, self._deadline, self._report = goal, deadline, report
        self._began = monotonic()
        self._fitter = Fitter(problem, goal.structure, self._between_passes)
        self._board = Board(goal)
        self._settled: set[Terms] = set()
        self._fits: dict[Terms, Fitted] = {}  # of the models on the board
        self._hidden_costs: dict[int, float] = {}  # of dropping a term, beyond the minorant's
        everything = tuple(range(len(goal.structure.widths)))
        coef, design = problem.start.shifted_coef, problem.design
        if problem.piloted and design.pass_cost == "arithmetic":
            # Only the deviance is wanted, and that settles well before the coefficients do.
            tolerance = 1e3 * problem.tolerance
            coef = problem.likelihood.approach(design, coef, problem.start.root, tolerance)
        floors = np.zeros(goal.max_size + 1)
        self._root = Branch(everything, tuple(goal.structure.include), floors, coef)
        self._branches = [self._root]

    def run(self, most_branches: float = math.inf) -> bool:
        """Works on at most so many more branches. False if time remains and so does work."""
        try:
            while self._branches and most_branches > 0:
                branch = self._branches[-1]
                children = [] if self._closes(branch) else self._split(branch)
                self._branches[-1:] = children
                most_branches -= 1
        except _OutOfTimeError:
            return True
        return not self._branches

    def findings(self) -> tuple[list[Finding], bool]:
        """The models, and whether all are proven."""
        floors = self._floors()
        is_open = self._open(floors)
        bounds = self._board.bounds(np.where(is_open, floors, np.inf))
        separated = self._separated()
        findings = []
        for _, size, terms, deviance in self._board.entries:
            proven = bool(bounds[size] >= deviance * (1 - TIE))
            bound = deviance if proven else float(bounds[size])
            findings.append((terms, size, deviance, proven, bound, terms in separated))
        return findings, not is_open.any()

    def _separated(self) -> set[Terms]:
        """Of the models on the board. Terms that separate the outcomes do so among others too."""
        largest = self._centre(self._root)[0]
        doubtful = [terms for terms, fitted in self._fits.items() if not fitted.is_finite]
        if not doubtful or not self._fitter.is_separated(self._root.terms, largest):
            return set()
        separated = {self._root.terms}
        for terms in sorted(doubtful, key=len):
            is_known = any(set(terms).issuperset(other) for other in separated)
            if is_known or self._fitter.is_separated(terms, self._fits[terms]):
                separated.add(terms)
        return separated

    def _floors(self) -> Floats:
        none = np.full(self._goal.max_size + 1, np.inf)
        return np.asarray(np.min([none, *(branch.floors for branch in self._branches)], axis=0))

    def _open(self, floors: Floats) -> Booleans:
        """The sizes at which a model above these floors could still win."""
        return np.asarray(floors < self._board.thresholds * (1 - TIE / 2))

    def _show_progress(self) -> None:
        if self._report is not None:
            is_open = self._open(self._floors())
            self._report(monotonic() - self._began, int((~is_open).sum()), len(is_open))

    def _between_passes(self) -> None:
        self._show_progress()
        if monotonic() >= self._deadline and self._fits:
            raise _OutOfTimeError

    def _closes(self, branch: Branch) -> bool:
        """Whether the branch could be settled without a split."""
        self._between_passes()
        if branch.terms == self._root.terms:
            self._propose(branch)
        if any(self._sift(branch, minorant, SPARE_PLACES) for minorant in branch.inherited):
            return True
        largest, working, minorants = self._centre(branch)
        if self._sift(branch, working, (1,)):
            return True
        for reach in self._reaches(branch, largest, working):
            # One that reaches a little further is among the inherited, and has done what it can.
            if not any(reach <= other <= _SPREAD / 2 * reach for other in minorants):
                minorants[reach] = working.tightened(self._fitter, branch.terms, largest, reach)
                self._sift(branch, minorants[reach], SPARE_PLACES)
        return not self._open(branch.floors).any()

    def _propose(self, branch: Branch) -> None:
        """Fits the best models of Newton's quadratic, to give the thresholds a start."""
        _, working, _ = self._centre(branch)
        listed, _ = self._list(branch, working, self._goal.n_best, self._goal.penalties)
        is_open = self._open(branch.floors)
        self._settle(branch, working, [model for model in listed if is_open[model.size]])

    def _reaches(self, branch: Branch, largest: Fitted, working: Minorant) -> Iterator[float]:
        """The rises in deviance that minorants should cover. A shorter reach is tighter."""
        waiting = self._open(branch.floors)
        while (waiting := waiting & self._open(branch.floors)).any():
            # A size that still lacks a model has no threshold.
            rises = np.minimum(self._board.thresholds - largest.deviance, 2 * working.beyond_all)
            if self._goal.has_criterion:
                # Far smaller models than the best lose by so much that convexity rules them out.
                size = min((entry.size for entry in self._board.entries), default=0)
                nearer = waiting & (np.arange(len(rises)) >= size * 3 // 5)
                yield float(rises[nearer if nearer.any() else waiting].max())
                return
            served = rises <= _SPREAD * max(rises[waiting].min(), 30 * working.residual)
            yield float(rises[waiting & served].max())
            waiting &= ~served

    def _centre(self, branch: Branch) -> tuple[Fitted, Minorant, dict[float, Minorant]]:
        """Fits the largest model, whose deviance is a floor, unless that is done."""
        if branch.centre is not None:
            return branch.centre
        ((_, largest),) = self._fitter.fit({branch.terms: branch.start}, lambda _: math.inf)
        assert largest is not None
        working = Minorant.working(self._fitter, branch.terms, largest)
        branch.floors = np.maximum(branch.floors, largest.deviance)
        branch.centre = largest, working, {}
        return branch.centre

    def _list(
        self, branch: Branch, minorant: Minorant, places: int, penalties: Floats
    ) -> tuple[list[Listed], bool]:
        """The best models of the minorant's least-squares problem, and whether that is proven."""
        goal, structure = self._goal, self._goal.structure
        place = {term: at for at, term in enumerate(branch.terms)}
        triangle = minorant.triangle.select(structure.columns_of(branch.terms))
        most = min(goal.max_size, triangle.parameters - triangle.intercept)
        most = min(most, int(np.flatnonzero(self._open(branch.floors)).max(initial=0)))
        seconds = _SHARE_TO_LIST * max(self._deadline - monotonic(), 0)
        models, complete, _ = native.search(
            triangle.centred,
            triangle.rounding[triangle.intercept :],
            [structure.widths[term] for term in branch.terms],
            [[place[other] for other in self._needs(term)] for term in branch.terms],
            [place[term] for term in branch.fixed],
            [],
            goal.count_terms,
            goal.max_terms,
            min(places, 2**62),
            most,
            penalties[: most + 1].tolist(),
            False,
            seconds if minorant.radius else min(seconds, _SECONDS_TO_PROPOSE),
            self._fitter.problem.design.threads,
            self._report and (lambda *_: self._show_progress()),
            None,
            math.inf,
        )
        return [
            Listed(tuple(branch.terms[at] for at in terms), size, rss, bound)
            for terms, size, rss, _, bound in models
        ], complete

    def _needs(self, term: int) -> Iterable[int]:
        return self._goal.structure.needs[term] if self._goal.structure.needs else ()

    def _sift(self, branch: Branch, minorant: Minorant, spare_places: Iterable[int]) -> bool:
        """Raises the floors, and settles the lists that are short. True if the branch is closed."""
        for spare in spare_places:
            if not (is_open := self._open(branch.floors)).any():
                break
            places, limits = self._goal.n_best + spare, minorant.rss_to_beat(self._board.thresholds)
            # Under a criterion there is one list, ranked by how far a model is from its limit.
            penalties = np.where(is_open, -limits, limits.max())[: len(self._goal.penalties)]
            listed, complete = self._list(branch, minorant, places, penalties)
            unlisted = self._least_rss(listed, places, complete, penalties)
            is_short = ~self._open(minorant.floors(unlisted))
            floors = minorant.floors(np.array([model.rss for model in listed]))
            rivals = [
                model
                for model, floor in zip(listed, floors, strict=True)
                if floor < self._board.thresholds[model.size] and is_open[model.size]
            ]
            try:
                if is_short[is_open].all() or not self._goal.has_criterion:
                    self._settle(branch, minorant, [m for m in rivals if is_short[m.size]])
            finally:  # the floors also bound a search that runs out of time
                for model in listed:
                    if model.terms not in self._settled:
                        unlisted[model.size] = min(unlisted[model.size], model.rss)
                branch.floors = np.maximum(branch.floors, minorant.floors(unlisted))
        return not self._open(branch.floors).any()

    def _least_rss(
        self, listed: list[Listed], places: int, complete: bool, penalties: Floats
    ) -> Floats:
        """For each size, of the models that are not on the list."""
        least = np.full(self._goal.max_size + 1, np.inf if complete else 0.0)
        if self._goal.has_criterion:
            if len(listed) == places or (listed and not complete):
                least = listed[-1].rss_bound + penalties[listed[-1].size] - penalties
            return least
        counts = np.bincount([model.size for model in listed], minlength=len(least))
        for model in listed:
            if counts[model.size] == places or not complete:
                least[model.size] = model.rss_bound
        return least

    def _settle(self, branch: Branch, minorant: Minorant, listed: list[Listed]) -> None:
        """Fits each model, until it converges or is seen to lose."""
        sizes = {model.terms: model.size for model in listed if model.terms not in self._settled}
        self._settled.update(filter(self._is_redundant, sizes))
        if branch.centre is not None and branch.terms in sizes.keys() - self._settled:
            self._offer(branch.terms, sizes[branch.terms], branch.centre[0])
        starts = {t: minorant.start(self._fitter, t) for t in sizes if t not in self._settled}
        for terms, fitted in self._fitter.fit(starts, lambda t: self._board.thresholds[sizes[t]]):
            self._offer(terms, sizes[terms], fitted)

    def _offer(self, terms: Terms, size: int, fitted: Fitted | None) -> None:
        self._settled.add(terms)
        if fitted is not None:
            self._fits[terms] = fitted._replace(sums=fitted.sums._replace(r=np.zeros(0)))
            for beaten in self._board.offer(terms, size, fitted.deviance):
                del self._fits[beaten.terms]

    def _is_redundant(self, terms: Terms) -> bool:
        """Whether a term that a branch has fixed could leave without changing the span."""
        if not self._fitter.has_aliases:
            return False
        held = {*self._goal.structure.include, *(o for t in terms for o in self._needs(t))}
        rank = len(self._fitter.independent(terms))
        rests = ([other for other in terms if other != t] for t in terms if t not in held)
        return any(len(self._fitter.independent(rest)) == rank for rest in rests)

    def _split(self, branch: Branch) -> list[Branch]:
        """The branches without and with one of the free terms."""
        _, working, minorants = self._centre(branch)
        term, inherited = self._term_to_split_on(branch), list(minorants.values())
        rest = self._without(branch, term)
        start = working.start(self._fitter, rest)
        fixed = tuple(self._goal.structure.completed([*branch.fixed, term]))
        return [
            Branch(rest, branch.fixed, branch.floors, start, inherited),
            replace(branch, fixed=fixed, inherited=inherited),
        ]

    def _without(self, branch: Branch, term: int) -> Terms:
        return tuple(t for t in branch.terms if term not in self._goal.structure.completed([t]))

    def _term_to_split_on(self, branch: Branch) -> int:
        """The dearest to drop. But first comes a term whose cost the minorant fails to see.

        Every quadratic makes a term look cheap if it nearly separates some rows. The minorant does
        so far more than Newton's, which marks the terms whose cost is worth a fit.
        """
        largest, working, minorants = self._centre(branch)
        rests = {t: self._without(branch, t) for t in branch.terms if t not in branch.fixed}
        costs = {term: working.least_q(self._fitter, rest) for term, rest in rests.items()}
        tightest = minorants[min(minorants)] if minorants else working
        bounds = {term: tightest.least_q(self._fitter, rest) for term, rest in rests.items()}
        shares = {term: bounds[term] / cost for term, cost in costs.items() if cost > 0}
        usual = np.median(list(shares.values()) or [0])
        suspects = {
            rests[term]: term
            for term, share in shares.items()
            if share < LOPSIDED * usual and term not in self._hidden_costs
        }
        starts = {rest: working.start(self._fitter, rest) for rest in suspects}
        for rest, fitted in self._fitter.fit(starts, lambda _: math.inf):
            assert fitted is not None
            term = suspects[rest]
            self._hidden_costs[term] = fitted.deviance - largest.deviance - bounds[term]
        hidden = {term: self._hidden_costs.get(term, 0) for term in rests}
        if max(hidden.values()) > _NOTABLE * working.residual:
            costs = hidden
        return max(costs, key=costs.__getitem__)
