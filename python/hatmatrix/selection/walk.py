"""The path of a stepwise search: the best move, again and again, until none qualifies.

A move's F is the change in loss for each df, over the error variance of the larger model.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError
from hatmatrix.inference.distributions import f_p_value
from hatmatrix.progress import Progress
from hatmatrix.selection.candidates import Structure
from hatmatrix.selection.criteria import Criterion
from hatmatrix.selection.neighbours import Neighbours, Position

StepCriterion: TypeAlias = Criterion | Literal["f", "p"]


class Step(NamedTuple):
    action: str
    term: int
    df: int
    statistic: float
    p: float
    after: Position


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
    criterion: StepCriterion
    enter: float
    remove: float

    def _moves(self, held: frozenset[int]) -> list[int]:
        """The terms that may leave or enter."""
        needs, moves = self.structure.needs, set[int]()
        if self.direction != "forward":
            needed = [needs[term] for term in held] if needs else []
            moves |= held.difference(self.structure.include, *needed)
        if self.direction != "backward":
            outside = set(range(len(self.structure.widths))) - held
            moves |= {term for term in outside if not needs or held.issuperset(needs[term])}
        return sorted(moves)

    def _step(self, held: frozenset[int]) -> Step | None:
        moves, neighbours = self._moves(held), self.neighbours
        (_, rank, loss), ranks, losses = neighbours.look(held, moves)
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
        stages = [(leaves & (df == 0), -np.arange(float(len(moves))))]
        evidence = _evidence(statistic, df, error_df)
        if self.criterion == "f":
            # A threshold is an F on one df. A wider term must reach the same p-value.
            stages += [(leaves & (evidence < _evidence(self.remove, 1, error_df)), evidence)]
            stages += [(~leaves & (evidence > _evidence(self.enter, 1, error_df)), -evidence)]
        elif self.criterion == "p":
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
                after = Position(held ^ {moves[at]}, int(ranks[at]), losses[at])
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

    def past_the_peak(
        self, start: Position, steps: list[Step], progress: bool | None
    ) -> list[Step]:
        """The path, carried on to any smaller model with a lower EBIC.

        EBIC's penalty falls again as a model nears all the candidates, so from there every single
        removal can look like a loss.
        """
        end = steps[-1].after if steps else start
        exits = self._exits(end, progress)
        ranks, losses = np.array([end[1:], *(step.after[1:] for step in exits)]).T
        if not (count := int(self.neighbours.scores("ebic", ranks, losses).argmin())):
            return steps
        return steps + exits[:count] + self.run(exits[count - 1].after.terms, progress)

    def _exits(self, start: Position, progress: bool | None) -> list[Step]:
        """The steps by which every term that can leaves, the weakest first."""
        downhill = replace(self, direction="backward", criterion="p", remove=-1)
        return downhill.run(start.terms, progress)

    def without_noise(
        self, start: Position, steps: list[Step], progress: bool | None
    ) -> list[Step]:
        """The path cut short where its gains become those of noise, then rid of what noise it has.

        Whole stretches are judged, since terms can be real together and unremarkable singly.
        """
        path = [start, *(step.after for step in steps)]
        last = self._last_convincing(path)
        if self.direction == "forward":
            return steps[:last]
        exits = self._exits(path[last], progress)
        uphill = [*(step.after for step in reversed(exits)), path[last]]
        return steps[:last] + exits[: len(exits) - self._last_convincing(uphill)]

    def _last_convincing(self, path: Sequence[Position]) -> int:
        """The last place reached by leaps that each gain more than noise would."""
        last = 0
        for place, model in enumerate(path[1:], 1):
            accepted = path[last]
            if model.rank > accepted.rank:
                outside = len(self.structure.widths) - len(accepted.terms)
                log_ways = math.log(math.comb(outside, len(model.terms - accepted.terms)))
                convincing = self.neighbours.beats_chance(accepted, model, log_ways)
            else:
                convincing = model.terms < accepted.terms or model.loss < accepted.loss
            if convincing:
                last = place
        return last
