"""Newton's method in a trust region, over covariance matrices and their boundary.

At each point the parameters are a lower triangle added to the diagonal root on the principal axes.
Every such root gives a covariance, so there is no constraint. With G for the gradient by the
covariance, the Hessian by the root holds 2 G. So a variance of zero is an ordinary minimum where G
is positive, and where it is not, a saddle that the trust region leaves.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from hatmatrix.arrays import Floats, Integers
from hatmatrix.models.mixed.deviance import Parts, Point, Spread

MOST_STEPS = 200
_WIDEST = 3.0
# With more rounding than this in a variance, the estimates have too few digits.
_MOST_BLUR = 2e-3


class Objective(Protocol):
    pairs: Integers
    blocks: tuple[slice, ...]

    def at(self, spread: Spread) -> Point | None: ...


class Descent(NamedTuple):
    point: Point
    converged: bool


def minimise(objective: Objective, point: Point, tolerance: float, *, exact: bool) -> Descent:
    """Descends until a step promises less than `tolerance`.

    The average information serves as the Hessian until it proves slow. With `exact`, the observed
    information always has the last word.
    """
    radius, observed, last_gain = 1.0, False, math.inf
    model = _Model.at(objective, point, observed=False)
    for count in range(MOST_STEPS):
        step, gain = model.step(radius)
        noise = point.parts.noise
        if has_no_residual(point.parts):
            break
        stalled = observed and last_gain / 2 < gain < noise
        if gain < max(tolerance, noise * point.parts.blur / 100) or stalled:
            if observed or (model.is_minimum(noise) and not exact):
                return Descent(point, model.is_minimum(noise))
            radius, observed, last_gain = 1.0, True, math.inf
            model = _Model.at(objective, point, observed=True)
            continue
        trial = objective.at(moved(objective, point, step))
        fall = -math.inf if trial is None else point.value - trial.value + noise
        length = float(np.linalg.norm(step))
        if fall < 0.1 * gain:
            radius = length / 4
        elif fall > 0.4 * gain:
            radius = min(max(radius, 2 * length), _WIDEST)
        if trial is not None and fall > 0:
            near = last_gain < 1 or count >= 20
            observed |= count >= 3 and near and gain > last_gain / 30
            point, last_gain = trial, gain
            model = _Model.at(objective, point, observed=observed)
    return Descent(point, False)


def has_no_residual(parts: Parts) -> bool:
    """Whether the random effects have taken up all of the response, to working precision."""
    reduced = parts.reduced
    if parts.blur > _MOST_BLUR:
        return True
    if parts.r[-1, -1] * reduced.unit <= reduced.rounding:
        return True
    a, b = reduced.pairs
    used = (parts.sums[0] - parts.sums[1])[a == b].sum()
    return bool(reduced.n - reduced.solution.rank - used < 1e-5)


def moved(objective: Objective, point: Point, step: Floats) -> Spread:
    """A step has an entry for each pair, in units of the scale of its first slot."""
    a, b = objective.pairs
    change = np.zeros_like(point.spread.axes)
    change[a, b] = step * point.scale[a]
    return point.spread.moved(change, objective.blocks)


def rates(objective: Objective, point: Point) -> Floats:
    """How fast each pair's variance or covariance changes with its own entry of a step."""
    a, b = objective.pairs
    return np.asarray(np.where(a == b, 2, 1) * point.spread.sds[b] * point.scale[a])


def hessian(objective: Objective, point: Point, *, observed: bool, central: bool = False) -> Floats:
    """By the entries of a step. The observed one takes differences of the analytic gradient."""
    a, b = objective.pairs
    if observed:
        noise = max(point.parts.noise, 1e-13)
        size = min(noise ** (1 / 3), 1e-2) if central else min(noise**0.5, 1e-3)
        changes = np.zeros((len(a), len(a)))
        for pair in np.flatnonzero(point.spread.sds[b]):
            step = size * (np.arange(len(a)) == pair)
            behind = _gradient_after(objective, point, -step) if central else point.gradient
            changes[pair] = (
                (_gradient_after(objective, point, step) - behind) / size / (1 + central)
            )
        changes *= 2 * point.spread.sds[b] * point.scale[a]
        matrix = (changes + changes.T) / 2
    else:
        rate = rates(objective, point)
        matrix = point.information * np.outer(rate, rate)
    gradient = _as_matrix(objective, point) * np.outer(point.scale, point.scale)
    return np.asarray(matrix + 2 * gradient[a[:, np.newaxis], a] * (b[:, np.newaxis] == b))


def _as_matrix(objective: Objective, point: Point) -> Floats:
    a, b = objective.pairs
    gradient = np.zeros_like(point.spread.axes)
    gradient[a, b] = gradient[b, a] = point.gradient
    return gradient


def _gradient_after(objective: Objective, point: Point, step: Floats) -> Floats:
    """The gradient a step away, on the axes of the point."""
    other = objective.at(moved(objective, point, step)) or point
    turn = point.spread.axes.T @ other.spread.axes
    return np.asarray((turn @ _as_matrix(objective, other) @ turn.T)[*objective.pairs])


class _Model(NamedTuple):
    """A quadratic, on the eigenvectors of its Hessian."""

    slopes: Floats
    curvatures: Floats  # rising
    vectors: Floats

    @classmethod
    def at(cls, objective: Objective, point: Point, *, observed: bool) -> "_Model":
        a, b = objective.pairs
        gradient = 2 * point.gradient * point.spread.sds[b] * point.scale[a]
        curvatures, vectors = np.linalg.eigh(hessian(objective, point, observed=observed))
        return cls(gradient @ vectors, curvatures, vectors)

    def is_minimum(self, noise: float) -> bool:
        """Whether there is no way down, by the slope or by the curvature, whatever the radius."""
        slack = min(max(1e-5, noise), 1e-2)
        gain = np.sum(self.slopes**2 / np.maximum(self.curvatures, 1e-2)) / 2
        return bool(gain < slack and self.curvatures[0] > -(slack**0.5))

    def step(self, radius: float) -> tuple[Floats, float]:
        """The best step within about the radius, and the fall that it promises."""
        slopes, lowest = self.slopes.copy(), min(self.curvatures[0], 0)
        if abs(slopes[0]) < -1e-10 * lowest * radius:
            slopes[0] = 1e-10 * lowest * radius  # tips the step off a saddle
        # Moré and Sorensen's iteration, which raises the curvatures until the step fits.
        raised = self.curvatures - lowest
        raised += max((np.abs(slopes) / radius - raised).max(), 1e-100)
        for _ in range(50):
            step = -slopes / raised
            if (length := math.sqrt(step @ step)) <= 1.05 * radius:
                break
            raised += (length / radius - 1) * length**2 / (step @ (step / raised))
        return self.vectors @ step, -float(step @ (self.slopes + self.curvatures * step / 2))
