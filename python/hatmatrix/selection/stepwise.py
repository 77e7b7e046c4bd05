"""Stepwise selection: one term in or out at a time."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from hatmatrix.arrays import Booleans, Floats
from hatmatrix.data import Data, Missing, PerRow, Regressors, prepare
from hatmatrix.errors import DataError, check_choice, check_fraction, check_size
from hatmatrix.inference.distributions import f_p_value
from hatmatrix.models.description import model_title
from hatmatrix.models.logit import prepare_logit
from hatmatrix.progress import Progress
from hatmatrix.report import Report, Reportable
from hatmatrix.selection.candidates import Structure
from hatmatrix.selection.neighbours import LinearNeighbours, LogitNeighbours, Neighbours
from hatmatrix.selection.subsets import selection_note

if TYPE_CHECKING:
    import pandas as pd

_THRESHOLDS = {"f": (4.0, 4.0), "p": (0.05, 0.10)}


class _Step(NamedTuple):
    action: str
    term: int
    df: int
    statistic: float
    p: float
    loss: float
    score: float


@dataclass(frozen=True)
class _Walk:
    neighbours: Neighbours
    structure: Structure
    direction: str
    criterion: str
    enter: float
    remove: float

    @property
    def score_name(self) -> str:
        return "bic" if self.criterion == "bic" else "aic"

    def moves(self, held: set[int]) -> list[int]:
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

    def step(self, held: set[int]) -> _Step | None:
        moves = self.moves(held)
        rank, loss, ranks, losses = self.neighbours.look(sorted(held), moves)
        leaves = np.array([term in held for term in moves], bool)
        here = self.neighbours.criterion(self.score_name, np.array([rank]), np.array([loss]))[0]
        if np.isnan(here) and held - set(self.structure.include):
            raise DataError(
                "the starting model has as many coefficients as rows, so no term can be tested; "
                "go forward, or start from fewer terms"
            )
        df = np.abs(ranks - rank)
        variance, error_df = self.neighbours.error(
            np.maximum(ranks, rank), np.minimum(losses, loss)
        )
        statistic = np.abs(losses - loss) / np.where(df > 0, df, np.nan) / variance
        p = f_p_value(statistic, df, error_df)
        scores = self.neighbours.criterion(self.score_name, ranks, losses)

        # A term that adds no rank leaves at once. Among the rest, the first in `order` goes.
        stages: list[tuple[Booleans, Floats]] = [
            (leaves & (df == 0), -np.arange(float(len(moves))))
        ]
        if self.criterion == "f":
            stages += [(leaves & (statistic < self.remove), statistic)]
            stages += [(~leaves & (statistic > self.enter), -statistic)]
        elif self.criterion == "p":
            stages += [(leaves & (p > self.remove), -p)]
            stages += [(~leaves & (p < self.enter), np.where(p > 0, p, -statistic))]
        else:
            stages += [((df > 0) & (scores < here - 1e-9), scores)]
        for eligible, order in stages:
            if eligible.any():
                at = np.flatnonzero(eligible)[order[eligible].argmin()]
                action = "remove" if leaves[at] else "add"
                return _Step(
                    action, moves[at], int(df[at]), statistic[at], p[at], losses[at], scores[at]
                )
        return None

    def run(self, held: set[int], progress: bool | None) -> list[_Step]:
        """Moves `held` to the last model. It stops rather than return to an earlier one."""
        steps, seen = [], {frozenset(held)}
        with Progress("Stepping", show=progress, unit=" steps") as bar:
            while (step := self.step(held)) and frozenset(held ^ {step.term}) not in seen:
                held ^= {step.term}
                seen.add(frozenset(held))
                steps.append(step)
                bar.advance(1)
        return steps


def _thresholds(criterion: str, enter: float | None, remove: float | None) -> tuple[float, float]:
    if criterion not in _THRESHOLDS:
        if (enter, remove) != (None, None):
            raise DataError("enter= and remove= are for criterion='f' or 'p'")
        return 0.0, 0.0
    check = check_size if criterion == "f" else check_fraction
    strict, lax = (max, min) if criterion == "f" else (min, max)
    usual_enter, usual_remove = _THRESHOLDS[criterion]
    leave = usual_remove if remove is None else check("remove", remove)
    come = strict(usual_enter, leave) if enter is None else check("enter", enter)
    leave = lax(leave, come) if remove is None else leave
    if strict(come, leave) != come:
        raise DataError(f"remove={remove} would take out a term that enter={enter} has just let in")
    return come, leave


@dataclass(frozen=True, eq=False, repr=False)
class Stepwise(Reportable):
    """The path that `stepwise` took.

    Attributes
    ----------
    fit : LinearFit or LogitFit
        The model that it ended at.
    """

    fit: Any
    _steps: pd.DataFrame
    _title: str

    @property
    def steps(self) -> pd.DataFrame:
        """One row for each step: the term's F test, and the fit of the model after it."""
        return self._steps.copy()

    def _report(self) -> Report:
        steps = self._steps if len(self._steps) else "No term entered or left."
        chosen = f"Selected: {' + '.join(self.fit.terms) or 'no terms'}"
        return Report(self._title, [steps, chosen])


def stepwise(
    x: Regressors,
    y: Data,
    /,
    *,
    direction: Literal["forward", "backward", "both"] = "both",
    criterion: Literal["f", "p", "aic", "bic"] = "f",
    enter: float | None = None,
    remove: float | None = None,
    start: Literal["all"] | Iterable[str] | None = None,
    include: str | Iterable[str] = (),
    hierarchy: bool = True,
    model: Literal["ols", "logit"] = "ols",
    intercept: bool | None = None,
    weights: PerRow | None = None,
    offset: PerRow | None = None,
    missing: Missing = "warn",
    threads: int | None = None,
    progress: bool | None = None,
) -> Stepwise:
    """Add and remove one term at a time. Unlike `best_subsets`, this can miss the best model.

    Parameters
    ----------
    x, y
        A formula and its data, or X and y, as in `ols`.
    direction : {"both", "forward", "backward"}
    criterion : {"f", "p", "aic", "bic"}
        By F or its p-value, the weakest term leaves if it can, and otherwise the strongest enters.
        By AIC or BIC, the move that gains most is made.
    enter, remove : float, optional
        The thresholds: 4 and 4 for F, 0.05 and 0.10 for p.
    start : "all" or list of str, optional
        The first model. The default is all terms going backward, and otherwise none.
    include, hierarchy
        As in `best_subsets`.
    model : {"ols", "logit"}
        For logit, F is the fall in deviance for each degree of freedom.
    intercept, weights, offset, missing, threads, progress
        As in `ols`.

    Examples
    --------
    >>> path = hm.stepwise("y ~ .", hm.datasets.load("cement"))
    >>> path.steps[["action", "term", "statistic"]].round(2)
          action term  statistic
    step
    1        add   x4      22.80
    2        add   x1     108.22
    3        add   x2       5.03
    4     remove   x4       1.86
    """
    import pandas as pd

    check_choice("direction", direction, ("forward", "backward", "both"))
    check_choice("criterion", criterion, ("f", "p", "aic", "bic"))
    check_choice("model", model, ("ols", "logit"))
    thresholds = _thresholds(criterion, enter, remove)
    options: dict[str, Any] = {"intercept": intercept, "weights": weights, "offset": offset}
    options |= {"missing": missing, "threads": threads, "progress": progress}
    design = prepare(x, y, **options) if model == "ols" else prepare_logit(x, y, **options)
    schema, structure = design.schema, Structure.of(design, include, hierarchy)
    if (start is None and direction == "backward") or (isinstance(start, str) and start == "all"):
        held = set(range(len(structure.widths)))
    else:
        first = schema.term_positions(() if start is None else start, "start")
        held = set(structure.completed([*first, *structure.include]))

    with design.unchanged():
        neighbours: Neighbours = (
            LinearNeighbours(design, structure) if model == "ols" else LogitNeighbours(design)
        )
        walk = _Walk(neighbours, structure, direction, criterion, *thresholds)
        steps = walk.run(held, progress)
        fit = neighbours.fit(sorted(held), selection_note("stepwise"))
    rows = [(step.action, schema.terms[step.term].name, *step[2:]) for step in steps]
    columns = [*_Step._fields[:5], neighbours.loss_name, walk.score_name]
    table = pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="step"), columns)
    return Stepwise(fit, table, model_title("Stepwise selection", schema))
