"""What a search by passes is after, and the best models that it has fitted."""

from bisect import insort
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.selection.candidates import Structure

Terms: TypeAlias = tuple[int, ...]
# Terms, size, deviance, whether it is proven, a bound on its place, and whether it is separated.
Finding: TypeAlias = tuple[Terms, int, float, bool, float, bool]

# Deviances this close, relatively, are tied.
TIE = 1e-10


@dataclass(frozen=True, eq=False)
class Goal:
    """The `n_best` models of each size, or of all sizes by deviance + penalties[size]."""

    structure: Structure
    count_terms: bool  # whether a model's size is its number of terms, and not its rank
    max_terms: int
    n_best: int
    max_size: int
    penalties: Floats  # empty for no criterion

    @property
    def has_criterion(self) -> bool:
        return len(self.penalties) > 0


class Entry(NamedTuple):
    score: float
    size: int
    terms: Terms
    deviance: float


class Board:
    """The best models so far: a ranking for each size, or one in all under a criterion."""

    def __init__(self, goal: Goal) -> None:
        self._goal = goal
        self._penalties = goal.penalties if goal.has_criterion else np.zeros(goal.max_size + 1)
        self._rankings: list[list[Entry]] = [[] for _ in self._penalties]
        # For each size, the deviance that a new model has to beat.
        self.thresholds = np.full(goal.max_size + 1, np.inf)

    @property
    def entries(self) -> list[Entry]:
        return [entry for ranking in self._rankings for entry in ranking]

    def offer(self, terms: Terms, size: int, deviance: float) -> list[Entry]:
        """Enters a model, and returns any that this leaves without a place."""
        goal, penalties = self._goal, self._penalties
        ranking = self._rankings[0 if goal.has_criterion else size]
        # Cut to eleven digits, so that rounding errors rarely decide between equal models.
        insort(ranking, Entry(float(f"{deviance:.10e}") + penalties[size], size, terms, deviance))
        beaten = [ranking.pop()] if len(ranking) > goal.n_best else []
        if len(ranking) == goal.n_best:
            last, rivals = ranking[-1], slice(None) if goal.has_criterion else size
            self.thresholds[rivals] = last.deviance + penalties[last.size] - penalties[rivals]
        return beaten

    def bounds(self, floors: Floats) -> Floats:
        """For each size, the least deviance of a rival, given that of each size's unseen models."""
        if not self._goal.has_criterion:
            return floors
        return np.asarray(np.maximum((floors + self._penalties).min() - self._penalties, 0))
