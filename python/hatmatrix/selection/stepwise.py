"""Stepwise selection: one term in or out at a time."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import numpy as np

from hatmatrix.design import Data, Design, Missing, PerRow, Regressors, prepare
from hatmatrix.design.absorbing import absorbed, advise_absorbing
from hatmatrix.errors import DataError, check_choice, check_fraction, check_size
from hatmatrix.formulas.schema import Schema
from hatmatrix.labels import as_given
from hatmatrix.lazy import pd
from hatmatrix.models.description import model_title
from hatmatrix.models.likelihood import ESTIMATORS
from hatmatrix.models.likelihood.fit import Dispersion
from hatmatrix.models.recipe import Recipe
from hatmatrix.printing import inert
from hatmatrix.report import Report, Reportable
from hatmatrix.selection.candidates import Structure
from hatmatrix.selection.chance import crowding_note, is_crowded
from hatmatrix.selection.criteria import Criterion, check_criterion, describe
from hatmatrix.selection.neighbours import LikelihoodNeighbours, LinearNeighbours, Neighbours
from hatmatrix.selection.notes import binary_note, selection_note, skipped_note, sum_of
from hatmatrix.selection.walk import Step, StepCriterion, Walk

_THRESHOLDS = {"f": (4.0, 4.0), "p": (0.05, 0.10)}


def _thresholds(
    criterion: StepCriterion, enter: float | None, remove: float | None
) -> tuple[float, float]:
    """The thresholds to enter and to leave, with the defaults filled in."""
    if not isinstance(criterion, str) or criterion not in _THRESHOLDS:
        if (enter, remove) != (None, None):
            raise DataError("enter= and remove= are for criterion='f' or 'p'")
        return 0.0, 0.0
    check = check_size if criterion == "f" else check_fraction
    # A stricter F is larger, and a stricter p smaller. A default gives way to a given threshold.
    stricter, laxer = (max, min) if criterion == "f" else (min, max)
    usual_enter, usual_remove = _THRESHOLDS[criterion]
    remove = None if remove is None else check("remove", remove)
    if enter is None:
        enter = usual_enter if remove is None else stricter(usual_enter, remove)
    enter = check("enter", enter)
    if remove is None:
        remove = laxer(usual_remove, enter)
    if stricter(enter, remove) != enter:
        raise DataError(
            f"remove={remove:g} would take out a term that enter={enter:g} has just let in"
        )
    return enter, remove


@dataclass(frozen=True, eq=False, repr=False)
class Stepwise(Reportable):
    """The path that `stepwise` took.

    Attributes
    ----------
    fit : LinearFit or a likelihood fit
        The model that it ended at.
    """

    fit: Any
    _steps: pd.DataFrame
    _title: str
    _notes: tuple[str, ...]

    @property
    def steps(self) -> pd.DataFrame:
        """One row for each step: the term's F test, and the fit of the model after it."""
        return self._steps.copy()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the selected model, with the note that it was selected, for `hm.load`."""
        self.fit.save(path)

    def _report(self) -> Report:
        steps = self._steps if len(self._steps) else "No term entered or left."
        selected = f"Selected: {sum_of(self.fit.schema)}"
        return Report(self._title, [steps, selected, self.fit.response_note, *self._notes])


def stepwise(
    x: Regressors,
    y: Data,
    /,
    *,
    direction: Literal["forward", "backward", "both"] = "both",
    criterion: StepCriterion = "f",
    enter: float | None = None,
    remove: float | None = None,
    start: Literal["all"] | Iterable[str] | None = None,
    include: str | Iterable[str] = (),
    hierarchy: bool = True,
    model: str = "ols",
    dispersion: Dispersion = "fixed",
    event: Hashable | None = None,
    trials: PerRow | None = None,
    intercept: bool | None = None,
    weights: PerRow | None = None,
    offset: PerRow | None = None,
    absorb: PerRow | None = None,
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
    criterion : {"f", "p", "aic", "aicc", "bic", "ebic", "cp", "adj_r2", "mdl"} or float
        By F or its p-value, the weakest term leaves if it fails its test, and otherwise the
        strongest enters. By the others, which are those of `best_subsets`, the move that gains most
        is made.
    enter, remove : float, optional
        The thresholds: 4 and 4 for F, 0.05 and 0.10 for p. Those for F are on one df, and a wider
        term must reach the same p-value.
    start : "all" or list of str, optional
        The first model. The default is all terms going backward, and otherwise none.
    include, hierarchy
        As in `best_subsets`.
    model : {"ols", "logit", "probit", "poisson", "negative_binomial"}
        For all but "ols", F is the likelihood ratio statistic for each degree of freedom. Each
        negative binomial model has its own theta.
    dispersion : {"fixed", "estimate"}
        For Poisson and grouped events. With "estimate", tests and criteria divide the deviance by
        the dispersion of the model with every term.
    event, trials
        As in `logit`.
    intercept, weights, offset, absorb, missing, threads, progress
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
    check_choice("direction", direction, ("forward", "backward", "both"))
    check_criterion(criterion, *_THRESHOLDS)
    check_choice("model", model, ("ols", *ESTIMATORS))
    estimator = ESTIMATORS.get(model)  # None for least squares
    of_events = estimator is not None and not estimator.family.is_of_counts
    if not of_events and (event is not None or trials is not None):
        raise DataError('event= and trials= are for model="logit" or "probit"')
    check_choice("dispersion", dispersion, ("fixed", "estimate"))
    if dispersion == "estimate" and (estimator is None or estimator.has_theta):
        raise DataError(f"model={model!r} estimates its own variance; leave out dispersion=")
    if estimator and criterion in ("cp", "adj_r2"):
        raise DataError(f"criterion={criterion!r} is for least squares; for {model}, use 'aic'")
    thresholds = _thresholds(criterion, enter, remove)
    options: dict[str, Any] = {"intercept": intercept, "weights": weights, "offset": offset}
    options |= {"missing": missing, "threads": threads, "progress": progress, "skip_constant": True}
    if absorb is not None:
        if estimator:
            raise DataError(f"absorb= is for least squares, and not for model={model!r}")
        options["absorb"] = absorb
    if of_events:
        options |= {"event": event, "trials": trials}
    with (estimator.prepare if estimator else prepare)(x, y, **options) as prepared:
        if not estimator:
            advise_absorbing(prepared.schema)
        design = absorbed(prepared)
        schema = design.schema
        schema.check_one_response("stepwise selection")
        structure = Structure.of(schema, include, hierarchy)
        if start is None:
            start = "all" if direction == "backward" else ()
        if isinstance(start, str) and start == "all":
            held = frozenset(range(len(structure.widths)))
        else:
            first = schema.term_positions(start, "start")
            held = frozenset(structure.completed([*first, *structure.include]))
        usual = (enter, remove) == (None, None)
        plan = _Plan(structure, held, direction, criterion, thresholds, usual, model, dispersion)
        return plan.walk(design, progress)


@dataclass(frozen=True)
class _Plan:
    """The options of `stepwise`, which serve for any rows."""

    structure: Structure
    start: frozenset[int]
    direction: Literal["forward", "backward", "both"]
    criterion: StepCriterion
    thresholds: tuple[float, float]
    usual_thresholds: bool
    model: str
    dispersion: Dispersion

    def fit(self, design: Design) -> Any:
        return self.walk(design, False).fit

    def walk(self, design: Design, progress: bool | None) -> Stepwise:
        structure, held, schema = self.structure, self.start, design.schema
        direction, criterion, estimator = self.direction, self.criterion, ESTIMATORS.get(self.model)
        neighbours: Neighbours
        if estimator:
            neighbours = LikelihoodNeighbours(design, structure, estimator, self.dispersion)
            notes = [neighbours.note]
        else:
            neighbours, notes = LinearNeighbours(design, structure), [binary_note(design)]
        walk = Walk(neighbours, structure, direction, criterion, *self.thresholds)
        steps = walk.run(held, progress)
        if criterion == "ebic":
            if direction != "forward":
                steps = walk.past_the_peak(neighbours.look(held, [])[0], steps, progress)
        elif isinstance(criterion, str) and neighbours.crowded:
            origin = neighbours.look(held, [])[0]
            reached = steps[-1].after if steps else origin
            # The user's own thresholds stand, unless they too lead towards interpolation.
            if self.usual_thresholds or is_crowded(reached.rank, neighbours.capacity):
                steps = walk.without_noise(origin, steps, progress)
                columns = sum(structure.candidate_widths)
                notes.append(crowding_note(describe(criterion), columns, neighbours.extent))
        chosen = sorted(steps[-1].after.terms if steps else held)
        fit = neighbours.fit(chosen, [selection_note("stepwise"), *filter(None, notes)])
        recipe = Recipe(design, self.fit, "the terms", from_triangle=estimator is None)
        fit = replace(fit, recipe=recipe)
        notes.append(skipped_note(design))
        title = model_title("Stepwise selection", schema)
        return Stepwise(fit, _table(walk, steps, schema), title, tuple(notes))


def _table(walk: Walk, steps: list[Step], schema: Schema) -> pd.DataFrame:
    names = as_given([term.name for term in schema.terms])
    rows = [(step.action, names[step.term], *step[2:5], step.after.loss) for step in steps]
    columns = [*Step._fields[:5], walk.neighbours.loss_name]
    table = pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="step"), columns)
    quoted = cast("Criterion", "aic" if walk.criterion in _THRESHOLDS else walk.criterion)
    ranks, losses = np.array([step.after[1:] for step in steps]).reshape(-1, 2).T
    name = quoted if isinstance(quoted, str) else "criterion"
    table[name] = walk.neighbours.quoted(quoted, ranks, losses)
    return inert(table)
