"""What a model's fit becomes when one term enters or leaves: the eyes of a stepwise search."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from hatmatrix.algebra.rank import Echelon, echelon
from hatmatrix.arrays import Floats
from hatmatrix.data import Design
from hatmatrix.models.fit import Fit
from hatmatrix.models.linear import fit_design
from hatmatrix.models.logit import fit_logit, least_deviance
from hatmatrix.selection.candidates import Structure
from hatmatrix.selection.criteria import Measures


class Outlook(NamedTuple):
    """A model's rank and loss, and those of its neighbours."""

    rank: int
    loss: float
    ranks: Floats
    losses: Floats


class Neighbours(Protocol):
    loss_name: str

    def look(self, held: Sequence[int], moves: Sequence[int]) -> Outlook:
        """Each of `moves` is a term that leaves if it is held, and enters if not."""

    def error(self, ranks: Floats, losses: Floats) -> tuple[Floats, Floats]:
        """The variance against which a fall in loss is tested, and its degrees of freedom."""

    def criterion(self, name: str, ranks: Floats, losses: Floats) -> Floats:
        """AIC or BIC."""

    def fit(self, held: Sequence[int], note: str) -> Fit: ...


class LinearNeighbours:
    """All from the triangle, by one factorisation for each step."""

    loss_name = "rss"

    def __init__(self, design: Design, structure: Structure) -> None:
        self._design, self._structure = design, structure
        self._measures = Measures(design.triangle())

    def _form(self, held: Sequence[int], others: Sequence[int]) -> Echelon:
        """The held terms as regressors; the others, and then y, as responses."""
        triangle, columns_of = self._measures.triangle, self._structure.columns_of
        chosen = triangle.select(columns_of([*held, *others]), threads=self._design.threads)
        responses = len(columns_of(others)) + 1
        return echelon(replace(chosen, responses=responses), threads=self._design.threads)

    def look(self, held: Sequence[int], moves: Sequence[int]) -> Outlook:
        inside = set(held)
        entering = [term for term in moves if term not in inside]
        form = self._form(held, entering)
        changes = self._entries(form, entering) | self._exits(form, held, inside & set(moves))
        steps, shifts = np.array([changes[term] for term in moves]).reshape(-1, 2).T
        # With a floor at rounding, perfect fits tie, and no ratio is 0 / 0.
        floor = max(self._measures.perfect, float(form.limits[-1]) ** 2)
        rss = float(form.residual_norm[-1]) ** 2
        losses = np.maximum(np.where(steps > 0, shifts, rss + shifts), floor)
        return Outlook(form.rank, max(rss, floor), form.rank + steps, losses)

    def _entries(self, form: Echelon, terms: Sequence[int]) -> dict[int, tuple[int, float]]:
        """The rank gained and the RSS after, which subtraction would get wrong near 0."""
        count = len(form.residual_norm)
        left, y = form.r[form.rank :, -count:-1], form.r[form.rank :, -1]
        limits, lengths = form.limits[-count:-1], form.residual_norm[:-1]
        real = lengths > limits
        unit = left / np.where(real, lengths, np.inf)
        after = np.square(y[:, np.newaxis] - unit * (y @ unit)).sum(axis=0)
        entries, first = {}, 0
        for term in terms:
            width = self._structure.widths[term]
            rank, rss = int(real[first]), float(after[first])
            if width > 1:
                part = slice(first, first + width)
                scaled = left[:, part] / np.maximum(limits[part], 1e-300)
                span, values, _ = np.linalg.svd(scaled, full_matrices=False)
                span = span[:, values > math.sqrt(width)]
                rank, rss = span.shape[1], float(np.square(y - span @ (y @ span)).sum())
            entries[term], first = (rank, rss if rank else 0.0), first + width
        return entries

    def _exits(
        self, form: Echelon, held: Sequence[int], leaving: set[int]
    ) -> dict[int, tuple[int, float]]:
        """The rank lost, as a negative number, and the rise in RSS."""
        first, exits = int(self._measures.triangle.intercept), {}
        independent = form.rank == form.r.shape[1] - len(form.residual_norm)
        for term in held:
            width = self._structure.widths[term]
            if term in leaving and not independent:
                without = self._form([other for other in held if other != term], [])
                rise = without.residual_norm[-1] ** 2 - form.residual_norm[-1] ** 2
                exits[term] = (without.rank - form.rank, float(rise))
            elif term in leaving:
                exits[term] = (-width, form.rise_without(slice(first, first + width)))
            first += width
        return exits

    def error(self, ranks: Floats, losses: Floats) -> tuple[Floats, Floats]:
        df = np.where(ranks < self._design.n, self._design.n - ranks, np.nan)
        return losses / df, df

    def criterion(self, name: str, ranks: Floats, losses: Floats) -> Floats:
        values = self._measures.table(ranks - self._measures.triangle.intercept, losses)[name]
        return np.where(ranks < self._design.n, values, np.nan)

    def fit(self, held: Sequence[int], note: str) -> Fit:
        return fit_design(self._design.select(held), notes=[note])


class LogitNeighbours:
    """Each neighbour is fitted. Tests are likelihood ratios."""

    loss_name = "deviance"

    def __init__(self, design: Design) -> None:
        self._design = design
        self._known: dict[frozenset[int], tuple[int, float]] = {}
        empty = fit_logit(design.select([]), quiet=True)
        self._saturated = -2 * empty.loglik - empty.deviance

    def _measure(self, terms: frozenset[int]) -> tuple[int, float]:
        if terms not in self._known:
            self._known[terms] = least_deviance(self._design.select(sorted(terms)))
        return self._known[terms]

    def look(self, held: Sequence[int], moves: Sequence[int]) -> Outlook:
        terms = frozenset(held)
        ranks, losses = np.array([self._measure(terms ^ {m}) for m in moves]).reshape(-1, 2).T
        return Outlook(*self._measure(terms), ranks, losses)

    def error(self, ranks: Floats, losses: Floats) -> tuple[Floats, Floats]:
        return np.ones_like(ranks), np.full_like(ranks, np.inf)

    def criterion(self, name: str, ranks: Floats, losses: Floats) -> Floats:
        return losses + self._saturated + ranks * (2 if name == "aic" else math.log(self._design.n))

    def fit(self, held: Sequence[int], note: str) -> Fit:
        return fit_logit(self._design.select(held), notes=[note])
