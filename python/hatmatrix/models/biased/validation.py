"""Cross-validation of every number of components at once, centred and scaled inside each fold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Booleans, Floats
from hatmatrix.design import Design
from hatmatrix.errors import DataError
from hatmatrix.models import folds as folding
from hatmatrix.models.biased.preprocessing import Preprocessed, Steps, has_learnt
from hatmatrix.models.biased.sample import Convention, Sample, in_place, is_wide, share
from hatmatrix.models.by_fold import centred_on, fold_triangles, map_folds
from hatmatrix.models.folds import Folds, FoldsGiven
from hatmatrix.models.splitters import is_splitter

T = TypeVar("T")

_REWEIGHTINGS = 200


class Split(NamedTuple):
    """The training rows of a fold, and the others as the training rows standardise them."""

    training: Sample
    held_z: Floats
    held_y: Floats
    held_weight: float
    steps: Steps = ()  # the preprocessing, if the fold had to learn its own


# From a split and a number of components: the held-out scores, and the responses' coefficients on
# them. The first a of each give the prediction with a components. There may be fewer than asked.
Predictor = Callable[[Split, int], tuple[Floats, Floats]]
# Sums of squares by number of components and response, the fold's weight, and the number found.
FoldErrors = tuple[Floats, float, int]


@dataclass(frozen=True, eq=False)
class Resampling:
    """How a design is to be cross-validated. The rows are read when first needed."""

    design: Design
    convention: Convention
    asked: FoldsGiven
    seed: int
    progress: bool | None
    quiet: bool = False  # about replicates

    def __post_init__(self) -> None:
        if is_splitter(self.asked):
            _ = self.folds  # so that one which will not do is refused at once

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_triangles"}

    @cached_property
    def folds(self) -> Folds:
        return folding.make_folds(self.design, self.asked, seed=self.seed, quiet=self.quiet)

    @cached_property
    def _triangles(self) -> list[Triangle]:
        return fold_triangles(self.design, self.folds)

    @cached_property
    def _weights(self) -> Floats | None:
        """Each fold's sum of weights; None if its triangle records that, as an intercept does."""
        if (by_row := self.design.unrecorded_weights()) is None:
            return None
        return np.asarray(np.bincount(self.folds.codes, by_row), float)

    @property
    def most_components(self) -> int:
        """As many as the smallest training set could hold."""
        rows = self.design.n - int(np.bincount(self.folds.codes).max())
        schema = self.design.schema
        if rows <= schema.intercept:
            raise DataError(
                f"{self.folds.description} cross-validation leaves only one row to fit to; give "
                "the number of components instead"
            )
        return min(rows - schema.intercept, schema.width)

    def map(self, evaluate: Callable[[Split], T]) -> list[T]:
        """What `evaluate` gives for each fold."""
        design = self.design
        if has_learnt(design):
            return self._map_relearnt(design, evaluate)
        if is_wide(design):
            return self._map_rows(evaluate)

        _ = self._weights  # any pass is made here, and not by each thread
        fold_of = {triangle: fold for fold, triangle in enumerate(self._triangles)}

        def of_fold(training: Triangle, held_out: Triangle) -> T:
            return evaluate(self._split_of_triangles(training, held_out, fold_of[held_out]))

        return map_folds(
            self._triangles, of_fold, threads=design.threads, progress=self.progress, design=design
        )

    def _map_rows(self, evaluate: Callable[[Split], T]) -> list[T]:
        design, folds = self.design, self.folds
        block = in_place(design)
        threads = max(design.threads // folds.count, 1)

        def of_fold(fold: int) -> T:
            return evaluate(self._split_of_rows(block, folds.codes != fold, threads))

        at_once = folding.threads_for(block.x[0].size, design.threads)
        return folding.each_fold(of_fold, folds.count, at_once, self.progress)

    def _map_relearnt(self, whole: Preprocessed, evaluate: Callable[[Split], T]) -> list[T]:
        """Every row differs from fold to fold, so each fold takes passes of its own."""

        def of_fold(fold: int) -> T:
            kept = self.folds.codes != fold
            design = Preprocessed(whole.raw, whole.steps, kept)
            if is_wide(design):
                split = self._split_of_rows(in_place(design), kept, design.threads)
            else:
                sides = replace(self.folds, codes=np.where(kept, 0, 1), count=2)
                training, held_out = fold_triangles(design, sides)
                split = self._split_of_triangles(training, held_out, fold)
            return evaluate(split._replace(steps=design.steps))

        return folding.each_fold(of_fold, self.folds.count, 1, self.progress)

    def _split_of_triangles(self, training: Triangle, held_out: Triangle, fold: int) -> Split:
        weight, held_weight = training.total_weight, held_out.total_weight
        if self._weights is not None:
            weight, held_weight = np.delete(self._weights, fold).sum(), self._weights[fold]
        sample = Sample.of_triangle(training, self.convention, 1, weight)
        held = centred_on(held_out, training.means)
        z, y = held[:, : -training.responses], held[:, -training.responses :]
        return Split(sample, z * sample.scaling.factor, y, held_weight)

    def _split_of_rows(self, block: Block, kept: Booleans, threads: int) -> Split:
        intercept = self.design.schema.intercept
        sample = Sample.of_rows(block, intercept, self.convention, threads, kept)
        held, scaling = block.take(~kept), sample.scaling
        z, y = (held.x[0] - scaling.x_mean) * scaling.factor, held.y[0] - scaling.y_mean
        if held.weights is not None:
            roots = np.sqrt(held.weights)[:, np.newaxis]
            z, y = z * roots, y * roots
        return Split(sample, z, y, held.row_weights().sum())

    def validate(self, predictor: Predictor, count: int) -> Validation:
        """The errors of 0 to `count` components."""
        return self.pooled(self.map(partial(_held_out_errors, predictor, count)))

    def pooled(self, results: list[FoldErrors]) -> Validation:
        """The validation that these errors of the folds add up to."""
        squares, weights, found = map(np.array, zip(*results, strict=True))
        squares = squares[:, : max(found.max(), 1) + 1]
        weight, importance = float(weights.sum()), None
        if self.convention.scale_responses:
            importance = np.nan_to_num(share(np.full(1, weight), squares[:, 0].sum(axis=0)))
        by_fold = (squares if importance is None else squares * importance).mean(axis=2)
        # The error of choosing: each fold is predicted with the count that the others favour.
        counts = 1 + (by_fold.sum(axis=0) - by_fold)[:, 1:].argmin(axis=1)
        of_choice = squares[np.arange(len(squares)), counts].sum(axis=0) / weight
        se = folding.pooled(by_fold, weights)[1]
        errors = HeldOutErrors(squares.sum(axis=0) / weight, se, of_choice, weight, importance)
        return Validation(errors, by_fold, self.folds.description)


def _held_out_errors(predictor: Predictor, count: int, split: Split) -> FoldErrors:
    scores, coefficients = predictor(split, count)
    found = len(coefficients)
    squares = np.empty((count + 1, split.held_y.shape[1]))
    for response, y in enumerate(split.held_y.T):
        errors = np.cumsum(scores * coefficients[:, response], axis=1) - y[:, np.newaxis]
        squares[0, response] = y @ y
        squares[1 : found + 1, response] = np.einsum("ij,ij->j", errors, errors)
    # A fold that ran out of components predicts with all that it has.
    squares[found + 1 :] = squares[found]
    return squares, split.held_weight, found


@dataclass(frozen=True, eq=False)
class HeldOutErrors:
    """What a model keeps of its cross-validation. Nothing here is by fold."""

    mse_by_response: Floats  # with a row for 0, 1, ... components
    se: Floats  # of the mean of each of those rows
    mse_of_choice: Floats  # by response: of picking the least error, which itself flatters
    total_weight: float  # what turns them into sums of squares
    # If the responses are scaled: 1 over the error of each without components.
    importance: Floats | None = None

    def pooled(self, squares: Floats) -> Floats:
        """The mean over the responses, which are the last axis."""
        return np.asarray((squares * (1 if self.importance is None else self.importance)).mean(-1))

    @property
    def mse(self) -> Floats:
        return self.pooled(self.mse_by_response)


@dataclass(frozen=True, eq=False)
class Validation:
    """A cross-validation, and the rule by which it chooses a number of components."""

    errors: HeldOutErrors
    by_fold: Floats  # sums of squares, with a row for each fold and a column for each count
    description: str
    rule: str = "cv"

    @property
    def most_components(self) -> int:
        return len(self.errors.se) - 1

    def choose(self, rule: str) -> int:
        """At least one component: the least error, or the fewest within a standard error of it."""
        return folding.choose(self.errors.mse, self.errors.se, rule, least=1)

    def chances(self, seed: int) -> Floats:
        """How often `rule` picks each count when the folds are given random weights."""
        random, picks = np.random.default_rng(seed), []
        for _ in range(_REWEIGHTINGS):
            weights = random.exponential(size=len(self.by_fold))
            mse = weights @ self.by_fold / (weights.mean() * self.errors.total_weight)
            picks.append(folding.choose(mse, self.errors.se, self.rule, least=1))
        return np.bincount(picks) / _REWEIGHTINGS

    def notes(self, more_exist: bool) -> list[str]:
        """What a report says of the choice. `more_exist` is of components that were not tried."""
        how = "the fewest within a standard error of the" if self.rule == "one-se" else "the"
        notes = [
            f"Chosen from 1 to {self.most_components} components as {how} least error in "
            f"{self.description} cross-validation."
        ]
        if self.errors.mse[0] <= self.errors.mse[self.choose(self.rule)]:
            notes.append("The model without components predicted no worse: it finds no signal.")
        if more_exist and self.choose("cv") == self.most_components:
            notes.append("The error was still falling at max_components; raise it.")
        return notes
