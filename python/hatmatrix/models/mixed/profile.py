"""Profile intervals for the standard deviations and correlations of a mixed model.

As in lme4 it is the ML deviance that is profiled, whichever way the model was fitted. A quantity is
held near a target by a quadratic penalty. Whatever value it then takes, the other parameters are at
their best for that value, so the point lies exactly on the profile, and the fit's own optimiser
finds it. The target is moved until the deviance has risen by the chi-squared quantile.
"""

import math
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError
from hatmatrix.lazy import special
from hatmatrix.models.mixed.deviance import Deviance, Parts, Point, Spread
from hatmatrix.models.mixed.newton import has_no_residual, minimise
from hatmatrix.models.mixed.reduction import Reduced
from hatmatrix.models.mixed.search import least_deviance

# The penalty for staying at the estimate, in units of the rise that is sought.
_STIFFNESS = 10
_MOST_TRIALS = 80


@dataclass(frozen=True, eq=False)
class _Quantity:
    """The variance of the effect `one`, or its correlation with `other`.

    Each is a combination of the slots. The residual is a last slot, whose variance multiplies all.
    """

    name: str
    one: Floats
    other: Floats | None = None

    def at(self, spread: Spread) -> tuple[float, Floats]:
        """The value, and its gradient by the covariance on the axes."""
        variances, p = spread.sds**2, self.one @ spread.axes
        first = float(p**2 @ variances)
        if self.other is None:
            if p[-1]:
                return first, np.outer(p, p)
            gradient = variances[-1] * np.outer(p, p)
            gradient[-1, -1] = first
            return variances[-1] * first, gradient
        q = self.other @ spread.axes
        second = q**2 @ variances
        if not first * second > 0:
            return 0.0, np.zeros_like(spread.axes)
        p, q = p / math.sqrt(first), q / math.sqrt(second)
        value = float((p * q) @ variances)
        gradient = np.outer(p, q - value * p) + np.outer(q, p - value * q)
        return value, gradient / 2


class _Penalised:
    """The ML deviance with the residual variance as a last slot, and a quantity's penalty."""

    def __init__(self, reduced: Reduced, quantity: _Quantity, target: float, weight: float) -> None:
        self.reduced, self.quantity, self.target, self.weight = reduced, quantity, target, weight
        self.pairs = np.column_stack([reduced.pairs, [len(reduced.levels)] * 2])
        self.blocks = reduced.slots

    def at(self, spread: Spread) -> Point | None:
        parts = Parts.at(self.reduced, Spread(spread.axes[:-1, :-1], spread.sds[:-1]))
        return None if parts is None or not spread.sds[-1] else self.of(parts, spread)

    def of(self, parts: Parts, spread: Spread) -> Point:
        variance = spread.sds[-1] ** 2
        gradient, information = parts.derivatives(False, variance)
        value, matrix = self.quantity.at(spread)
        a, b = self.pairs
        miss, both = value - self.target, np.where(a == b, 1, 2) * matrix[a, b]
        return Point(
            parts,
            spread,
            np.append(parts.scale, spread.sds[-1]),
            parts.deviance(False, variance) + self.weight * miss**2,
            gradient + 2 * self.weight * miss * matrix[a, b],
            information + 2 * self.weight * np.outer(both, both),
        )


def profile_intervals(reduced: Reduced, level: float) -> Floats:
    """Two limits in each row: each term's sds, then its correlations by rows; and last, sigma."""
    best = least_deviance(Deviance(reduced, reml=False))
    slots = len(reduced.levels)
    axes = np.eye(slots + 1)
    axes[:-1, :-1] = best.spread.axes
    sds = np.append(best.spread.sds, math.sqrt(best.parts.squares / reduced.n))
    profile = _Profile(replace(best, spread=Spread(axes, sds)), special.ndtri((1 + level) / 2))

    def sd_limits(name: str, effect: Floats) -> Floats:
        size = np.linalg.norm(effect)
        variances = profile.limits(_Quantity(name, effect / size))
        return np.asarray(np.sqrt(variances) * size * reduced.unit)

    limits = []
    for term, own, to_user in zip(reduced.terms, reduced.slots, reduced.to_user, strict=True):
        effects = np.zeros((term.width, slots + 1))
        effects[:, own] = to_user
        of_sds = [sd_limits(term.name, effect) for effect in effects]
        limits += of_sds
        for i, j in combinations(range(term.width), 2):
            if of_sds[i][0] == 0 or of_sds[j][0] == 0:
                # Beside a variance that may vanish, any correlation fits as well as another.
                limits.append(np.array([-1.0, 1.0]))
            else:
                limits.append(profile.limits(_Quantity(term.name, effects[i], effects[j])))
    return np.array([*limits, sd_limits("the residual", np.eye(slots + 1)[-1])])


@dataclass(frozen=True)
class _Profile:
    best: Point
    reach: float  # the root of the rise in the deviance at a limit

    def limits(self, quantity: _Quantity) -> Floats:
        return np.array([self._limit(quantity, -1), self._limit(quantity, 1)])

    def _limit(self, quantity: _Quantity, side: int) -> float:
        reduced, point = self.best.parts.reduced, self.best
        estimate = quantity.at(point.spread)[0]
        is_variance = quantity.other is None
        edge = (0 if side < 0 else math.inf) if is_variance else side
        near = 1e-9 * (estimate if is_variance else 1)
        if side * (edge - estimate) <= near:
            return edge
        distance = min(self._first_distance(quantity), abs(edge - estimate) / 2)
        # Distances of the target, each with the root of the rise that it gave.
        inside, outside, last = (0.0, 0.0), (math.inf, math.inf), (0.0, 0.0)
        for _ in range(_MOST_TRIALS):
            # A variance may fall by orders of magnitude, and the penalty must stiffen to match.
            span = min(distance, abs(edge - estimate))
            weight = _STIFFNESS * (self.reach / span) ** 2
            penalised = _Penalised(reduced, quantity, estimate + side * distance, weight)
            start = penalised.of(point.parts, point.spread)
            found, converged = minimise(penalised, start, 1e-11, exact=False)
            value = quantity.at(found.spread)[0]
            rise = found.parts.deviance(False, found.spread.sds[-1] ** 2) - self.best.value
            root = math.sqrt(max(rise, 0))
            if root < self.reach:
                if side * (edge - value) <= near or has_no_residual(found.parts):
                    return edge
                inside, point = (distance, root), found
            else:
                outside = (distance, root)
            close = abs(root - self.reach) < max(1e-5, found.parts.noise)
            if converged and (close or outside[0] - inside[0] < 1e-9 * distance):
                return value
            now = distance, root
            distance = self._next_distance(last, now, inside[0], outside[0])
            last = now
        raise DataError(f"the profile of {quantity.name} did not converge")

    def _next_distance(
        self, last: tuple[float, float], now: tuple[float, float], least: float, most: float
    ) -> float:
        """The secant's guess at the distance if it lies between the bounds, and else a safe one."""
        slope = (now[1] - last[1]) / (now[0] - last[0])
        guess = now[0] + (self.reach - now[1]) / slope if slope > 0 else math.inf
        if most == math.inf:
            return min(guess, 8 * least)
        return guess if least < guess < most else (least + most) / 2

    def _first_distance(self, quantity: _Quantity) -> float:
        """About Wald's half-width."""
        best, reduced = self.best, self.best.parts.reduced
        if quantity.other is not None:
            return self.reach / math.sqrt(reduced.levels[np.flatnonzero(quantity.one)[0]])
        scale = np.append(best.scale, best.spread.sds[-1])
        groups = np.append(reduced.levels, reduced.n)[np.flatnonzero(quantity.one)[0]]
        return self.reach * math.sqrt(2 / groups) * quantity.at(Spread(best.spread.axes, scale))[0]
