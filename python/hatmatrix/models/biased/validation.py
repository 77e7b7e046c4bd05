"""Cross-validation of every number of components at once, centred and scaled inside each fold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Floats
from hatmatrix.design import Design
from hatmatrix.errors import DataError
from hatmatrix.models import folds as folding
from hatmatrix.models.biased.sample import Convention, Sample, Scaling, in_place, is_wide
from hatmatrix.models.folds import FoldCount, Folds
from hatmatrix.progress import Progress

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")

_REWEIGHTINGS = 200


class Split(NamedTuple):
    """The training rows of a fold, and the others as the training rows standardise them."""

    training: Sample
    held_z: Floats
    held_y: Floats
    held_weight: float


# From a split and a number of components: the held-out scores, and the responses' coefficients on
# them. The first a of each give the prediction with a components. There may be fewer than asked.
Predictor = Callable[[Split, int], tuple[Floats, Floats]]


@dataclass(frozen=True, eq=False)
class Resampling:
    """How a design is to be cross-validated. The rows are read when first needed."""

    design: Design
    convention: Convention
    fold_count: FoldCount
    seed: int
    grouped: bool
    progress: bool | None

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_triangles"}

    @cached_property
    def folds(self) -> Folds:
        groups = self.design.collect(folding.group_codes) if self.grouped else None
        return folding.assign_folds(self.design.n, self.fold_count, seed=self.seed, groups=groups)

    @cached_property
    def _triangles(self) -> list[Triangle]:
        return folding.fold_triangles(self.design, self.folds)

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
        if is_wide(self.design):
            return self._map_rows(evaluate)
        return folding.map_folds(
            self._triangles,
            partial(self._on_triangles, evaluate),
            threads=self.design.threads,
            progress=self.progress,
            design=self.design,
        )

    def _on_triangles(
        self, evaluate: Callable[[Split], T], training: Triangle, held_out: Triangle
    ) -> T:
        sample = Sample.of_triangle(training, self.convention, 1)
        held = folding.centred_on(held_out, training.means)
        z, y = held[:, : -training.responses], held[:, -training.responses :]
        return evaluate(Split(sample, z * sample.scaling.factor, y, held_out.total_weight))

    def _map_rows(self, evaluate: Callable[[Split], T]) -> list[T]:
        design, folds = self.design, self.folds
        block = in_place(design)
        threads = max(design.threads // folds.count, 1)

        def of_fold(fold: int) -> T:
            kept = folds.codes != fold
            sample = Sample.of_rows(block, design.schema.intercept, self.convention, threads, kept)
            held, scaling = block.take(~kept), sample.scaling
            z, y = standardised(held.x[0], scaling), held.y[0] - scaling.y_mean
            if held.weights is not None:
                roots = np.sqrt(held.weights)[:, np.newaxis]
                z, y = z * roots, y * roots
            weighed = held.weights is not None and scaling.intercept
            result = evaluate(Split(sample, z, y, held.row_weights().sum() if weighed else len(y)))
            bar.advance(1)
            return result

        with Progress(
            "Cross-validating", show=self.progress, total=folds.count, unit=" folds"
        ) as bar:
            folds_in_order = range(folds.count)
            return folding.map_in_threads(of_fold, folds_in_order, design.threads, block.x[0].size)

    def validate(self, predictor: Predictor, count: int) -> Validation:
        """The errors of 0 to `count` components."""
        results = self.map(partial(_held_out_errors, predictor, count))
        squares, weights, found = map(np.array, zip(*results, strict=True))
        squares = squares[:, : max(found.max(), 1) + 1]
        mse, se = folding.pooled(squares.mean(axis=2), weights)
        weight = float(weights.sum())
        return Validation(
            squares.sum(axis=0) / weight,
            _squares_of_choice(squares) / weight,
            squares.mean(axis=2),
            mse,
            se,
            weight,
            self.folds.description,
        )


def _squares_of_choice(squares: Floats) -> Floats:
    """For each response: the sum over folds, each with the count that the other folds favour."""
    by_fold = squares.mean(axis=2)
    counts = 1 + (by_fold.sum(axis=0) - by_fold)[:, 1:].argmin(axis=1)
    return np.asarray(squares[np.arange(len(squares)), counts].sum(axis=0))


def standardised(x: Floats, scaling: Scaling) -> Floats:
    z = x - scaling.x_mean
    z *= scaling.factor
    return z


def _held_out_errors(predictor: Predictor, count: int, split: Split) -> tuple[Floats, float, int]:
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
class Validation:
    """Held-out mean squared errors, with a row for 0, 1, ... components."""

    by_response: Floats
    of_choice: Floats  # one row only: of picking the least error, which itself flatters
    by_fold: Floats  # sums of squares, with a row for each fold and a column for each count
    mse: Floats
    se: Floats
    weight: float  # what turns them into sums of squares
    description: str
    rule: str = "cv"

    @property
    def most_components(self) -> int:
        return len(self.mse) - 1

    def choose(self, rule: str) -> int:
        """At least one component: the least error, or the fewest within a standard error of it."""
        return folding.choose(self.mse, self.se, rule, least=1)

    def chances(self, seed: int) -> Floats:
        """How often `rule` picks each count when the folds are given random weights."""
        random, picks = np.random.default_rng(seed), []
        for _ in range(_REWEIGHTINGS):
            weights = random.exponential(size=len(self.by_fold))
            mse = weights @ self.by_fold / (weights.mean() * self.weight)
            picks.append(folding.choose(mse, self.se, self.rule, least=1))
        return np.bincount(picks, minlength=len(self.mse)) / _REWEIGHTINGS

    def notes(self, rule: str, chosen: int, more_exist: bool) -> list[str]:
        how = "the fewest within a standard error of " * (rule == "one-se")
        notes = [
            f"Chosen from 1 to {self.most_components} components as {how}the least error in "
            f"{self.description} cross-validation."
        ]
        if self.mse[0] <= self.mse[chosen]:
            notes.append("The model without components predicted no worse: it finds no signal.")
        if more_exist and self.choose("cv") == self.most_components:
            notes.append("The error was still falling at max_components; raise it.")
        return notes

    def table(self, total_squares: float) -> pd.DataFrame:
        """`total_squares` is the TSS of all the rows, averaged over the responses."""
        import pandas as pd

        mse = self.mse
        q2 = 1 - share(mse * self.weight, np.array(total_squares))
        columns = {"mse": mse, "se": self.se, "rmse": np.sqrt(mse), "q2": q2}
        return pd.DataFrame(columns, index=pd.RangeIndex(len(mse), name="components"))


def share(part: Floats, whole: Floats) -> Floats:
    """part / whole, and NaN where the whole is nothing."""
    return part / np.where(whole > 0, whole, np.nan)
