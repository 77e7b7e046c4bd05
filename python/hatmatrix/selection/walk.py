"""The path of a stepwise search."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.arrays import Booleans, Floats
from hatmatrix.errors import DataError
from hatmatrix.inference.distributions import f_p_value
from hatmatrix.progress import Progress
from hatmatrix.selection.candidates import Structure
from hatmatrix.selection.chance import log_choices
from hatmatrix.selection.criteria import Criterion
from hatmatrix.selection.neighbours import Model, Neighbours

Rule: TypeAlias = Criterion | Literal["f", "p"]


class Step(NamedTuple):
    action: str
    term: int
    df: int
    statistic: float
    p: float
    after: Model


def _evidence(statistic: ArrayLike, df: ArrayLike, error_df: Floats) -> Floats:
    """-log p of an F test, which compares terms of any df. Past underflow it is approximate."""
    p = f_p_value(statistic, df, error_df)
    f, q, nu = np.maximum(statistic, 1), np.asarray(df), np.minimum(error_df, 1e12)
    chernoff = (nu + q) / 2 * np.log1p(q * (f - 1) / (nu + q)) - q / 2 * np.log(f)
    return np.asarray(np.where(p < 1e-300, chernoff, 0) - np.log(np.maximum(p, 1e-300)))


@dataclass(frozen=True)
class Walk:
    neighbours: Neighbours
    structure: Structure
    direction: str
    criterion: Rule
    enter: float
    remove: float

    def _moves(self, held: frozenset[int]) -> list[int]:
        structure, needs = self.structure, self.structure.needs
        needed = {*structure.include, *(other for term in held if needs for other in needs[term])}
        return [
            term
            for term in range(len(structure.widths))
            if (
                self.direction != "forward" and term not in needed
                if term in held
                else self.direction != "backward" and (not needs or held.issuperset(needs[term]))
            )
        ]

    def _step(self, held: frozenset[int]) -> Step | None:
        moves, neighbours = self._moves(held), self.neighbours
        rank, loss, ranks, losses = neighbours.look(sorted(held), moves)
        leaves = np.array([term in held for term in moves], bool)
        untestable = np.isnan(neighbours.error(np.array([rank]), np.array([loss]))[1][0])
        if untestable and held - set(self.structure.include):
            raise DataError(
                "the starting model has as many coefficients as rows, so no term can be tested; "
                "go forward, or start from fewer terms"
            )
        df = np.abs(ranks - rank)
        variance, error_df = neighbours.error(np.maximum(ranks, rank), np.minimum(losses, loss))
        statistic = np.abs(losses - loss) / np.where(df > 0, df, np.nan) / variance
        p = f_p_value(statistic, df, error_df)

        # A term that adds no rank leaves at once. Among the rest, the first in `order` goes.
        stages: list[tuple[Booleans, Floats]] = [
            (leaves & (df == 0), -np.arange(float(len(moves))))
        ]
        if self.criterion == "f":
            # A threshold is an F on one df. A wider term must reach the same p-value.
            evidence = _evidence(statistic, df, error_df)
            stages += [(leaves & (evidence < _evidence(self.remove, 1, error_df)), evidence)]
            stages += [(~leaves & (evidence > _evidence(self.enter, 1, error_df)), -evidence)]
        elif self.criterion == "p":
            evidence = _evidence(statistic, df, error_df)
            stages += [(leaves & (p > self.remove), evidence)]
            stages += [(~leaves & (p < self.enter), -evidence)]
        else:
            here = neighbours.scores(self.criterion, np.array([rank]), np.array([loss]))[0]
            scores = neighbours.scores(self.criterion, ranks, losses)
            stages += [((df > 0) & (scores < here - 1e-9), scores)]
        for eligible, order in stages:
            if eligible.any():
                at = np.flatnonzero(eligible)[order[eligible].argmin()]
                action = "remove" if leaves[at] else "add"
                after = Model(held ^ {moves[at]}, int(ranks[at]), losses[at])
                return Step(action, moves[at], int(df[at]), statistic[at], p[at], after)
        return None

    def run(self, held: frozenset[int], progress: bool | None) -> list[Step]:
        """The steps from `held`. It stops rather than return to an earlier model."""
        steps, seen = [], {held}
        with Progress("Stepping", show=progress, unit=" steps") as bar:
            while (step := self._step(held)) and step.after.terms not in seen:
                held = step.after.terms
                seen.add(held)
                steps.append(step)
                bar.advance(1)
        return steps

    def model(self, terms: frozenset[int]) -> Model:
        return Model(terms, *self.neighbours.look(sorted(terms), [])[:2])

    def without_noise(self, start: Model, steps: list[Step], progress: bool | None) -> list[Step]:
        """The path cut short where its gains become those of noise, then rid of what noise it has.

        Whole stretches are judged, since terms can be real together and unremarkable singly.
        """
        path = [start, *(step.after for step in steps)]
        last = self._last_convincing(path)
        if self.direction == "forward":
            return steps[:last]
        downhill = replace(self, direction="backward", criterion="p", remove=-1)
        exits = downhill.run(path[last].terms, progress)
        uphill = [*(step.after for step in reversed(exits)), path[last]]
        return steps[:last] + exits[: len(exits) - self._last_convincing(uphill)]

    def _last_convincing(self, path: Sequence[Model]) -> int:
        """The last place reached by leaps that each gain more than noise would."""
        last = 0
        for place, model in enumerate(path[1:], 1):
            accepted = path[last]
            if model.rank > accepted.rank:
                outside = len(self.structure.widths) - len(accepted.terms)
                log_ways = log_choices(outside, len(model.terms - accepted.terms))
                convincing = self.neighbours.beats_chance(accepted, model, log_ways)
            else:
                convincing = model.terms < accepted.terms or model.loss < accepted.loss
            if convincing:
                last = place
        return last
