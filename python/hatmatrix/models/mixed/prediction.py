"""Predictions that hold the effects of their groups, and how far off they may be.

Were the variances known, the error of x'beta + z'b would be normal, with the variance that
`effects` gives. They are estimated, which does two things, and both matter with few groups. The
prediction moves with them, which adds to its error (Kackar and Harville 1984); that is counted
twice, since the estimated variance also falls short by as much (Prasad and Rao 1990). And that
variance has Satterthwaite's df. Both come from the fit at slightly different variances.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats
from hatmatrix.inference.estimates import row_norms
from hatmatrix.inference.prediction import Predictor
from hatmatrix.models.mixed.deviance import Deviance
from hatmatrix.models.mixed.effects import Effects
from hatmatrix.models.mixed.groups import NEW_GROUP, Groups
from hatmatrix.models.mixed.optimum import Optimum

# In standard errors of the variances.
STEP = 1e-3
# A variance with a relative standard error below this has over 800 df, and is as good as known.
_KNOWN = 0.05
_ROWS_AT_ONCE = 2**14


@dataclass(frozen=True, eq=False)
class AtVariances:
    """All that prediction needs of a fit, at one value of the variances."""

    shifted_coef: Floats
    root: Floats  # for an error variance of 1
    sigma: float
    modes: tuple[Floats, ...]
    effects: Effects

    @classmethod
    def of(cls, found: Optimum) -> AtVariances:
        coef, root = found.solution.shifted_coef[:, 0], found.solution.root
        return cls(coef, root, found.sigma, tuple(found.modes), found.effects)


def at_and_near(best: Optimum) -> tuple[AtVariances, ...]:
    """The fit, and then the same a `STEP` along each independent error of the variances.

    Errors too small to matter are left out, which keeps a model of many groups small.
    """
    nearby = [near for near in best.nudged(STEP) if _relative_change(best, near) > _KNOWN * STEP]
    return tuple(map(AtVariances.of, (best, *nearby, *_off_the_boundary(best))))


def _off_the_boundary(best: Optimum) -> Iterator[Optimum]:
    """For each variance at zero, which is no surer than any other: the fit with it a `STEP` up."""
    deviance, spread = Deviance(best.reduced, reml=best.reml), best.point.spread
    # As for the variance of the groups' means in a balanced design.
    errors = best.point.scale**2 * np.sqrt(2 / (best.reduced.levels - 1))
    for slot in np.flatnonzero(spread.sds == 0):
        sds = spread.sds.copy()
        sds[slot] = np.sqrt(STEP * errors[slot])
        if (point := deviance.at(spread._replace(sds=sds))) is not None:
            yield replace(best, point=point)


def _relative_change(best: Optimum, near: Optimum) -> float:
    """The most by which the variance of the residuals, or of any sum of effects, has changed."""
    changes = [(near.sigma / best.sigma) ** 2 - 1]
    for old, new in zip(best.covariances, near.covariances, strict=True):
        sd = np.sqrt(np.diag(old))
        sizes = np.outer(sd, sd) + (np.outer(sd, sd) == 0)
        changes += list(np.linalg.eigvals(np.linalg.pinv(old / sizes) @ ((new - old) / sizes)))
    return float(np.abs(changes).max())


@dataclass(frozen=True, eq=False)
class GroupPredictor:
    """Functions of a block that `Groups` has grouped. A new group's effects are predicted as 0."""

    population: Predictor
    groups: Groups
    modes: tuple[Floats, ...]

    def values(self, block: Block) -> Floats:
        """NaN where the fixed part is not estimable."""
        fixed = self.population.values(self.groups.fixed(block))
        return fixed + self._random_part(self.modes, block)

    def residuals(self, block: Block) -> Floats:
        left = self.population.residuals(self.groups.fixed(block))
        return left - self._random_part(self.modes, block)

    def _random_part(self, modes: tuple[Floats, ...], block: Block) -> Floats:
        total, columns = np.zeros(len(block)), self.groups.random_columns(block)
        for term, effects, z in zip(self.groups.terms, modes, columns, strict=True):
            codes = block.extras[term.grouping]
            total += np.where(codes == NEW_GROUP, 0, np.einsum("ij,ij->i", effects[codes], z))
        return total

    def errors(self, fits: tuple[AtVariances, ...], block: Block) -> Floats:
        """By row: the variance of the error that comes of estimating the variances, and then that
        of the rest of the error at each of the `fits`.
        """
        starts = range(0, max(len(block), 1), _ROWS_AT_ONCE)
        portions = (block.take(slice(start, start + _ROWS_AT_ONCE)) for start in starts)
        return np.vstack([self._errors(fits, portion) for portion in portions])

    def _errors(self, fits: tuple[AtVariances, ...], block: Block) -> Floats:
        forms = self.population.forms(self.groups.fixed(block))
        forms = self.population.estimates.coordinates.shifted_forms(forms)
        codes = [block.extras[term.grouping] for term in self.groups.terms]
        z = self.groups.random_columns(block)
        variances = [fit.effects.variance(forms @ fit.root, codes, z) for fit in fits]
        moved, at_best = np.zeros(len(block)), self._random_part(fits[0].modes, block)
        for near in fits[1:]:
            change = forms @ (near.shifted_coef - fits[0].shifted_coef)
            change += self._random_part(near.modes, block) - at_best
            moved += (change / STEP) ** 2
        return np.column_stack([moved, *variances])


def se_and_df(
    fits: tuple[AtVariances, ...], errors: Floats, weights: Floats | None, least_df: float
) -> tuple[Floats, Floats]:
    """From `GroupPredictor.errors`: for the mean, or for new observations of these `weights`.

    A variance near zero has a larger error than a chi-square of its size could have. It is raised
    until it has `least_df`, which keeps its interval from being either empty or boundless.
    """
    moved, variances = errors[:, 0], errors[:, 1:]
    if weights is not None:
        variances = variances + np.square([fit.sigma for fit in fits]) / weights[:, np.newaxis]
    total = variances[:, 0] + 2 * moved
    error = row_norms(variances[:, 1:] - variances[:, :1]) / STEP
    total = np.maximum(total, error * np.sqrt(least_df / 2))
    with np.errstate(divide="ignore", invalid="ignore"):
        df = 2 * np.square(total / error)
    # A variance of 0 has no df, and needs none.
    return np.sqrt(total), np.where(total == 0, np.inf, df)
