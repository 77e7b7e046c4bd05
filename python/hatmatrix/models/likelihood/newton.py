"""Newton's method for any family, with a line search. Each step is one native pass over the rows.

It moves within the span of a given root, so aliased columns and restrictions need no code here.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hatmatrix._native import newton as native
from hatmatrix.algebra.block import Block, RowSource
from hatmatrix.algebra.rows import multiply, product
from hatmatrix.algebra.triangle import check_range, r_factor
from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError
from hatmatrix.models.families import Family

MOST_STEPS = 300
MOST_HALVINGS = 60
_MOST_STALLS = 3
# About the root mean square of the change in eta: of any step, and of an unchecked one.
_LONGEST_STEP = 20
_SAFE_STEP = 0.01
MOST_APPROACHES = 25
# Losses for each row: one that suggests a wild start, and one that no fit to any counts can have.
_SUSPECT_LOSS = 1e6
_IMPOSSIBLE_LOSS = 1e34


class Sums(NamedTuple):
    loss: float  # minus the log-likelihood
    least_information: float  # of any row
    gradient: Floats
    r: Floats  # of the information, with a last column of zeros
    # The loss's first two derivatives in theta, if the family has one.
    theta_slope: float = 0.0
    theta_bend: float = 0.0


class Peak(NamedTuple):
    """Where the steps ended: `coef` has had the last `step` if that was too small to check."""

    coef: Floats
    root: Floats
    loss: float  # with Firth's penalty, if there is one
    step: Floats
    is_finite: bool  # True proves that the maximum exists; False leaves it open
    is_expected: bool = False  # True if the root is surely of the expected information


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Of coefficients in shifted coordinates. It holds no rows, and so is cheap to send to them."""

    family: Family
    intercept: bool
    shift: Floats
    threads: int
    weight: float  # of all the rows
    observed: bool = True  # whether the information is the curvature, or else its expected value
    well_conditioned: bool = False  # whether cross products are likely to give the information

    def sums(self, rows: RowSource, coef: Floats, *, information: bool = True) -> Sums:
        sums = rows.reduce(partial(self.block_sums, coef, information), merge_sums)
        check_range(sums.r)
        return sums

    def block_sums(self, coef: Floats, information: bool, block: Block) -> Sums:
        rows = (len(block), self.intercept, block.x, block.y, block.offset, block.weights)
        options = (information, self.observed, self.well_conditioned, self.threads)
        return Sums(*native.evaluate(self.family.key, *rows, self.shift, coef, *options))

    def native_rows(self, block: Block) -> Any:
        """The block, as the shared passes take it."""
        arrays = block.x, block.y, block.offset, block.weights
        return self.family.key, len(block), self.intercept, *arrays, self.shift

    def covariance_root(self, rows: RowSource, coef: Floats, space: Floats) -> Floats:
        """A root of the inverse of the expected information at `coef`, within the space."""
        return inverse_root(replace(self, observed=False).sums(rows, coef).r, space)

    def times(self, block: Block, coef: Floats) -> Floats:
        """The rows times `coef`, without the offset."""
        column, shift = coef[:, np.newaxis], self.shift
        return multiply(block, column, shift, intercept=self.intercept, threads=self.threads)[:, 0]

    def maximise(
        self, rows: RowSource, coef: Floats, space: Floats, tolerance: float, *, near: bool = False
    ) -> Peak:
        """The peak, once a step's squared length in standard errors is within `tolerance`.

        If `coef` is `near` it, one pass may be all, and so that takes the expected information.
        """
        first = replace(self, observed=False) if near else self
        sums, gain, stalls = first.sums(rows, coef), math.inf, 0
        if sums.loss > _SUSPECT_LOSS * self.weight:
            # A far row that a pilot missed can have a vast mean, whose logarithm a step lowers by
            # only 1. Near the origin no row is far.
            tame = coef - space @ coordinates_within(coef, space)
            if (tame_sums := first.sums(rows, tame)).loss < sums.loss:
                coef, sums = tame, tame_sums
        for taken in range(MOST_STEPS):
            root, step, in_errors, in_space = native.step(sums.r, sums.gradient, space)
            last, gain = gain, in_errors * in_errors
            change = in_space / math.sqrt(self.weight)
            # Rounding puts a floor under the gain, which shows as a step that fails to shrink.
            if gain <= tolerance or last <= gain <= 1e-12 * sums.loss or stalls == _MOST_STALLS:
                if sums.loss > _IMPOSSIBLE_LOSS * self.weight:
                    break
                finite = gain < sums.least_information * self.family.tail_step**2 / 4
                expected = near and not taken
                if change < _SAFE_STEP:
                    return Peak(coef + step, root, sums.loss - gain / 2, step, finite, expected)
                return Peak(coef, root, sums.loss, step, finite, expected)
            if change > _LONGEST_STEP:
                step *= min(self.radius(coef, space) / (change * math.sqrt(self.weight)), 1)
            before = sums.loss
            coef, sums = self._descend(rows, coef, sums, step)
            stalls = stalls + 1 if sums.loss >= before * (1 - 1e-12) else 0
        raise no_convergence()

    def radius(self, coef: Floats, space: Floats) -> float:
        """The longest step. Far rows can have any eta, so it grows with those reached."""
        return _LONGEST_STEP * math.sqrt(self.weight) + 4 * length_within(coef, space)

    def _descend(
        self, rows: RowSource, coef: Floats, sums: Sums, step: Floats
    ) -> tuple[Floats, Sums]:
        """The whole step if it does not raise the loss; or else, by bisection, about the best part.

        Far from the maximum the loss is nearly straight between bends, one for each row. Stopping
        on a bend lets the next step see that row, where mere halving would zigzag across it.
        """
        best, low, high, share = (coef, sums), 0.0, 1.0, 1.0
        for _ in range(MOST_HALVINGS):
            moved = self.sums(rows, trial := coef + share * step)
            is_no_worse = moved.loss <= sums.loss * (1 + 1e-12)
            if is_no_worse and share == 1:
                return trial, moved
            slope = moved.gradient @ step
            if is_no_worse:
                best = trial, moved
                if abs(slope) <= sums.gradient @ step / 4:
                    break
            low, high = (share, high) if slope > 0 else (low, share)
            share = (low + high) / 2
        return best

    def approach(self, rows: RowSource, coef: Floats, root: Floats, tolerance: float) -> Floats:
        """Nearer coefficients, from a rough `root`, by passes that need no factorisation."""
        return climb(partial(self.sums, rows, information=False), coef, root, tolerance).coef


class Climb(NamedTuple):
    coef: Floats
    loss: float
    arrived: bool  # whether the next step should be within the tolerance


def climb(sums_at: Callable[[Floats], Sums], coef: Floats, root: Floats, tolerance: float) -> Climb:
    """BFGS from a rough root of the inverse information. It gives up at the first bad step."""
    sums, last = sums_at(coef), 0.0
    for _ in range(MOST_APPROACHES):
        effects = root.T @ sums.gradient
        step, gain = root @ effects, float(effects @ effects)
        if gain * gain <= tolerance * last:
            return Climb(coef + step, sums.loss - gain / 2, True)
        moved = sums_at(coef + step)
        change = sums.gradient - moved.gradient
        if not (moved.loss <= sums.loss * (1 + 1e-12) and step @ change > 0):
            break
        coef, sums, last, root = coef + step, moved, gain, updated(root, step, change)
    return Climb(coef, sums.loss, False)


def updated(root: Floats, step: Floats, change: Floats) -> Floats:
    """BFGS on a root of the inverse, after a step that lowered the gradient by `change`."""
    curvature = float(step @ change)
    kept = root - np.outer(step, change @ root / curvature)
    return np.column_stack([kept, step / math.sqrt(curvature)])


def length_within(coef: Floats, space: Floats) -> float:
    """In the coordinates of the space."""
    return math.hypot(*coordinates_within(coef, space))


def coordinates_within(coef: Floats, space: Floats) -> Floats:
    """Of the nearest point of the space. Its rows are scaled, so that units do not matter."""
    unit = np.abs(space).max(axis=1, initial=0)
    free = unit > 0
    return np.asarray(np.linalg.lstsq(space[free] / unit[free, None], coef[free] / unit[free])[0])


def no_convergence() -> DataError:
    return DataError(
        "the fit did not converge; look for extreme offsets, weights or regressors. An exposure "
        "goes in as its logarithm, as in offset(log(years))"
    )


def merge_sums(a: Sums, b: Sums) -> Sums:
    r = r_factor(np.vstack([a.r, b.r])) if a.r.size else a.r
    least = min(a.least_information, b.least_information)
    in_theta = a.theta_slope + b.theta_slope, a.theta_bend + b.theta_bend
    return Sums(a.loss + b.loss, least, a.gradient + b.gradient, r, *in_theta)


def inverse_root(r: Floats, space: Floats) -> Floats:
    """B within the span of `space`, with B B' the inverse of the information there."""
    return product(space, inverse_triangle(r, space))


def inverse_triangle(r: Floats, space: Floats) -> Floats:
    """Of the information's triangle, in the coordinates of the space."""
    return native.inverse_triangle(r, space)
