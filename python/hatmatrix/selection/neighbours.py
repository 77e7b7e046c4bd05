"""What a model's fit becomes when one term enters or leaves, as a stepwise search asks.

A model's loss is its RSS, or its deviance. Least squares finds every neighbour's loss from one
factorisation; a likelihood model fits each neighbour.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from hatmatrix.algebra.rank import Echelon, echelon
from hatmatrix.arrays import Floats
from hatmatrix.design import Design
from hatmatrix.errors import DataError, warn
from hatmatrix.models.description import aliasing_warning
from hatmatrix.models.fit import Fit
from hatmatrix.models.likelihood import Estimator
from hatmatrix.models.likelihood.fit import Dispersion
from hatmatrix.models.linear import fit_design
from hatmatrix.selection.candidates import Structure
from hatmatrix.selection.chance import chance_gain, deviance_of_noise, log_level
from hatmatrix.selection.criteria import Criterion, Measures
from hatmatrix.selection.deviances import Deviances


class Position(NamedTuple):
    """A model on the path of a search."""

    terms: frozenset[int]
    rank: int
    loss: float


class LinearNeighbours:
    """All from the triangle, by one factorisation for each step."""

    loss_name = "rss"

    def __init__(self, design: Design, structure: Structure) -> None:
        self._design, self._structure = design, structure
        self._measures = Measures.of(design, structure)
        # Ranks leave out the effects of absorbed factors, and so do these rows.
        self._rows = design.n - design.triangle().absorbed
        # How many coefficients it takes to fit any response, and the data's size in words.
        self.capacity, self.extent = float(self._rows), f"{design.n:,} rows"
        self.crowded = self._measures.crowded

    def _form(self, held: Sequence[int], others: Sequence[int]) -> Echelon:
        """The held terms as regressors; the others, and then y, as responses."""
        triangle, columns_of = self._measures.triangle, self._structure.columns_of
        chosen = triangle.select(columns_of([*held, *others]), threads=self._design.threads)
        responses = len(columns_of(others)) + 1
        return echelon(replace(chosen, responses=responses), threads=self._design.threads)

    def look(self, held: frozenset[int], moves: Sequence[int]) -> tuple[Position, Floats, Floats]:
        """The model, and its rank and loss after each move: a term leaves if held, else enters."""
        entering = [term for term in moves if term not in held]
        form = self._form(sorted(held), entering)
        after = self._entries(form, entering) | self._exits(form, sorted(held), set(moves))
        ranks, losses = np.array([after[term] for term in moves]).reshape(-1, 2).T
        # With a floor at rounding, perfect fits tie, and no ratio is 0 / 0.
        floor = max(self._measures.perfect, float(form.limits[-1]) ** 2)
        here = Position(held, form.rank, max(float(form.residual_norm[-1]) ** 2, floor))
        return here, ranks, np.maximum(losses, floor)

    def _entries(self, form: Echelon, terms: Sequence[int]) -> dict[int, tuple[int, float]]:
        """The rank and the RSS after each term enters. Subtracting would spoil an RSS near 0."""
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
            entries[term] = (form.rank + rank, rss if rank else form.residual_norm[-1] ** 2)
            first += width
        return entries

    def _exits(
        self, form: Echelon, held: Sequence[int], leaving: set[int]
    ) -> dict[int, tuple[int, float]]:
        """The rank and the RSS after each held term that is among `leaving` leaves."""
        first, exits = int(self._measures.triangle.intercept), {}
        independent = form.rank == form.r.shape[1] - len(form.residual_norm)
        for term in held:
            width = self._structure.widths[term]
            if term in leaving and not independent:
                without = self._form([other for other in held if other != term], [])
                exits[term] = (without.rank, without.residual_norm[-1] ** 2)
            elif term in leaving:
                rise = form.rise_without(slice(first, first + width))
                exits[term] = (form.rank - width, form.residual_norm[-1] ** 2 + rise)
            first += width
        return exits

    def error(self, ranks: Floats, losses: Floats) -> tuple[Floats, Floats]:
        """The variance against which a fall in loss is tested, and its degrees of freedom."""
        df = np.where(ranks < self._rows, self._rows - ranks, np.nan)
        return losses / df, df

    def scores(self, criterion: Criterion, ranks: Floats, losses: Floats) -> Floats:
        """The criterion on the scale of AIC, lower being better."""
        sizes = ranks - self._design.schema.intercept
        return self._measures.scores(criterion, sizes, losses, bar=False)

    def quoted(self, criterion: Criterion, ranks: Floats, losses: Floats) -> Floats:
        """The criterion as it is usually quoted."""
        sizes = ranks - self._design.schema.intercept
        if isinstance(criterion, str):
            return self._measures.table(sizes, losses)[criterion]
        return np.asarray(self._design.n * np.log(losses) + criterion * sizes)

    def beats_chance(self, small: Position, large: Position, log_ways: float) -> bool:
        """Whether `large` gains more than noise would, in any of so many ways of enlarging."""
        df = self._rows - large.rank
        gain = math.log(small.loss) - math.log(large.loss)
        return df > 0 and bool(gain > chance_gain(large.rank - small.rank, df, log_ways))

    def fit(self, held: Sequence[int], notes: Sequence[str]) -> Fit:
        return fit_design(self._design.select(held), notes=notes)


class LikelihoodNeighbours:
    """As `LinearNeighbours`, but each neighbour is fitted, and tests are likelihood ratios.

    An estimated dispersion is that of the model with every term, and divides each deviance.
    """

    def __init__(
        self, design: Design, structure: Structure, estimator: Estimator, dispersion: Dispersion
    ) -> None:
        self._design, self._estimator, self._fit = design, estimator, estimator.fit
        self.loss_name = "minus_2_loglik" if estimator.has_theta else "deviance"
        self._measure = cache(lambda terms: estimator.least_deviance(design.select(sorted(terms))))
        measures = Deviances.of(design, structure, estimator)
        self._measures = measures = replace(measures, estimates_dispersion=dispersion == "estimate")
        self._loglik_at_no_loss = 0.0 if estimator.has_theta else measures.saturated_loglik
        self._dispersion, self._dispersion_df, self.note = 1.0, math.inf, ""
        if dispersion == "estimate":
            self._estimate_dispersion()
        self._included = len(structure.columns_of(structure.include))
        self.capacity = min(self._included + measures.capacity, measures.observations)
        self.extent, self.crowded = measures.extent, measures.crowded

    def _estimate_dispersion(self) -> None:
        self._fit = partial(self._estimator.fit, dispersion="estimate")
        full = self._fit(self._design)
        if math.isnan(full.dispersion):
            raise DataError(
                "dispersion='estimate' takes it from the model with every term, but that fits "
                "exactly; offer fewer terms"
            )
        self._dispersion, self._dispersion_df = full.dispersion, full.dispersion_df
        self._loglik_at_no_loss = 0.0
        self.note = (
            f"Tests and criteria divide the deviance by {full.dispersion:.4g}, the dispersion of "
            f"the model with every term, on {full.dispersion_df:,.0f} df."
        )

    def look(self, held: frozenset[int], moves: Sequence[int]) -> tuple[Position, Floats, Floats]:
        ranks, losses = np.array([self._measure(held ^ {m}) for m in moves]).reshape(-1, 2).T
        return Position(held, *self._measure(held)), ranks, losses

    def error(self, ranks: Floats, losses: Floats) -> tuple[Floats, Floats]:
        return np.full(len(ranks), self._dispersion), np.full(len(ranks), self._dispersion_df)

    def scores(self, criterion: Criterion, ranks: Floats, losses: Floats) -> Floats:
        penalties = self._measures.own_penalties(criterion, ranks - self._measures.intercept)
        return losses / self._dispersion - 2 * self._loglik_at_no_loss + penalties

    def quoted(self, criterion: Criterion, ranks: Floats, losses: Floats) -> Floats:
        return self.scores(criterion, ranks, losses) / (2 if criterion == "mdl" else 1)

    def beats_chance(self, small: Position, large: Position, log_ways: float) -> bool:
        added, held = large.rank - small.rank, small.rank - self._included
        chance = deviance_of_noise(added, self._measures.capacity, log_level(added, log_ways), held)
        return bool((small.loss - large.loss) / self._dispersion > chance)

    def fit(self, held: Sequence[int], notes: Sequence[str]) -> Fit:
        design = self._design.select(held)
        fit, advice = self._fit(design, notes=notes), ""
        if fit.separated_rows and self._estimator.separation_advice:
            advice = self._estimator.separation_advice
            fit = self._fit(design, notes=[*notes, advice])
        if caution := f"{aliasing_warning(fit)} {fit.separation_note()} {advice}".strip():
            warn(caution)
        return fit


Neighbours: TypeAlias = LinearNeighbours | LikelihoodNeighbours
