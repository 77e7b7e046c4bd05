"""Newton's method for logit, with step halving. Each step is one native pass over the rows.

It moves within the span of a basis's root, so aliased columns and restrictions need no code here.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hatmatrix._native import logit as native
from hatmatrix.algebra.block import Block, RowSource
from hatmatrix.algebra.rank import echelon
from hatmatrix.algebra.rows import multiply, product, squared_norms
from hatmatrix.algebra.triangle import Triangle, check_range, r_factor
from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError
from hatmatrix.models.logit.response import shares

_MOST_PASSES = 300
_MOST_APPROACHES = 25
# From this many columns on, NumPy would start threads.
_WIDE = 48


def probability(eta: Floats) -> Floats:
    odds = np.exp(-np.abs(eta))
    return np.asarray(np.where(eta > 0, 1, odds) / (1 + odds))


def variance(eta: Floats) -> Floats:
    odds = np.exp(-np.abs(eta))
    return np.asarray(odds / (1 + odds) ** 2)


class Sums(NamedTuple):
    loss: float  # minus the log-likelihood
    least_variance: float
    gradient: Floats
    r: Floats  # of the information, with a last column of zeros


class Peak(NamedTuple):
    """Where the steps ended: `coef` has had the last `step`, which was too small to check."""

    coef: Floats
    root: Floats
    loss: float  # with Firth's penalty, if there is one
    step: Floats
    is_finite: bool  # True proves that the maximum exists; False leaves it open


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Of coefficients in shifted coordinates. It holds no rows, and so is cheap to send to them."""

    intercept: bool
    shift: Floats
    threads: int

    def sums(self, rows: RowSource, coef: Floats, *, information: bool = True) -> Sums:
        sums = rows.reduce(partial(self._block_sums, coef, information), _merge)
        check_range(sums.r)
        return sums

    def _block_sums(self, coef: Floats, information: bool, block: Block) -> Sums:
        rows = (len(block), self.intercept, block.x, block.y, block.offset, block.weights)
        return Sums(*native.evaluate(*rows, self.shift, coef, information, self.threads))

    def times(self, block: Block, coef: Floats) -> Floats:
        """The rows times `coef`, without the offset."""
        right = coef[:, np.newaxis]
        return multiply(block, right, self.shift, intercept=self.intercept, threads=self.threads)[
            :, 0
        ]

    def maximise(
        self,
        rows: RowSource,
        coef: Floats,
        space: Floats,
        tolerance: float,
        root: Floats | None = None,
    ) -> Peak:
        """Until a step's squared length, in standard errors, is within `tolerance`.

        Given a `root` that is roughly right, the first steps use that, and spare their passes the
        factorisation.
        """
        coef = coef if root is None else self._approach(rows, coef, root, tolerance)
        best, loss, step, gain = coef, math.inf, np.zeros_like(coef), math.inf
        for _ in range(_MOST_PASSES):
            sums = self.sums(rows, coef)
            if not sums.loss <= loss * (1 + 1e-12):
                step = step * _retreat(loss, sums.loss)
                coef = best + step
                continue
            root, last = _root(sums.r, space), gain
            effects = root.T @ sums.gradient
            length = math.hypot(*effects)
            step, gain = root @ effects, length * length
            best, loss, coef = coef, sums.loss, coef + step
            # Rounding puts a floor under the gain, which shows as a step that fails to shrink.
            if gain <= tolerance or last <= gain <= 1e-12 * loss:
                return Peak(coef, root, loss - gain / 2, step, gain < sums.least_variance / 4)
        raise _no_convergence()

    def _approach(self, rows: RowSource, coef: Floats, root: Floats, tolerance: float) -> Floats:
        """By BFGS, for as long as it does well."""
        sums, last = self.sums(rows, coef, information=False), 0.0
        for _ in range(_MOST_APPROACHES):
            effects = root.T @ sums.gradient
            step, gain = root @ effects, float(effects @ effects)
            if gain * gain <= tolerance * last:
                return coef + step
            moved = self.sums(rows, coef + step, information=False)
            change = sums.gradient - moved.gradient
            if not (moved.loss <= sums.loss * (1 + 1e-12) and (curvature := step @ change) > 0):
                break
            root = np.column_stack(
                [root - np.outer(step, change @ root / curvature), step / math.sqrt(curvature)]
            )
            coef, sums, last = coef + step, moved, gain
        return coef

    def maximise_penalised(
        self, rows: RowSource, coef: Floats, space: Floats, whole: Floats
    ) -> Peak:
        """Firth's estimate. The penalty is half the log determinant of the information on `whole`.

        Its gradient is that of adding h / 2 events and h / 2 failures to a row of leverage h.
        """
        best, loss, step = coef, math.inf, np.zeros_like(coef)
        for _ in range(10 * _MOST_PASSES):
            sums = self.sums(rows, coef)
            r = r_factor(sums.r[:, :-1] @ whole)
            penalised = sums.loss - float(np.log(np.maximum(np.diag(r), 1e-300)).sum())
            if not penalised <= loss + 1e-12 * abs(loss):
                step = step / 2
                coef = best + step
                continue
            summarise = partial(self._augmented_sums, coef, _root(sums.r, whole))
            augmented = rows.reduce(summarise, _merge)
            root = _root(augmented.r, space)
            effects = root.T @ augmented.gradient
            step = root @ effects
            best, loss, coef = coef, penalised, coef + step
            if effects @ effects <= 1e-18 * max(sums.loss, 1):
                return Peak(coef, _root(sums.r, space), loss, step, True)
        raise _no_convergence()

    def _augmented_sums(self, coef: Floats, root: Floats, block: Block) -> Sums:
        eta = self.times(block, coef) + (0 if block.offset is None else block.offset)
        spread = squared_norms(
            block, root, self.shift, intercept=self.intercept, threads=self.threads
        )
        added = variance(eta) * spread
        y, weights = (shares(block) + added / 2) / (1 + added), block.row_weights() * (1 + added)
        return self._block_sums(coef, True, replace(block, y=(y,), weights=weights))


def _retreat(loss: float, worse: float) -> float:
    """A half; or less after a vast step, since far out the loss grows in proportion to it."""
    return min(0.5, 4 * loss / worse) if worse < math.inf else 1e-100


def _no_convergence() -> DataError:
    return DataError("logit did not converge; look for extreme offsets, weights or regressors")


def _merge(a: Sums, b: Sums) -> Sums:
    r = r_factor(np.vstack([a.r, b.r])) if a.r.size else a.r
    return Sums(
        a.loss + b.loss, min(a.least_variance, b.least_variance), a.gradient + b.gradient, r
    )


def _root(r: Floats, space: Floats) -> Floats:
    """B within the span of `space`, with B B' the inverse of the information there."""
    if not space.shape[1]:
        return space
    reduced = r_factor(product(r[:, :-1], space))
    if len(reduced) >= _WIDE:
        form = echelon(Triangle(reduced, np.zeros(len(reduced)), False, 0, len(reduced)))
        if form.rank == len(reduced):
            return product(space, form.inverse)
    # A direction whose rows are all fitted to the last digit gets a vast variance, not an error.
    floor = 1e-15 * np.abs(reduced).max(axis=0, initial=1e-50)
    np.fill_diagonal(reduced, np.maximum(np.diag(reduced), floor))
    return space @ np.linalg.inv(reduced)
