"""Where separation takes a prediction, from a summary whose size does not grow with the rows.

Take each row's part along the directions that have no finite estimate, and sign those of the
separated rows, a, by their outcomes. The separating directions are the cone of d with every
a'd >= 0. A new row u runs to infinity if u'd >= 0 throughout the cone, which its extreme rays
settle. Where those are many, a round cone that holds it stands in: for any weights w > 0,
sum (w a'd)^2 <= (sum w a'd)^2 within it. That decides fewer rows, and none wrongly.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats, Integers
from hatmatrix.inference.estimates import Estimates, row_norms
from hatmatrix.inference.prediction import Predictor
from hatmatrix.lazy import scipy_linalg
from hatmatrix.models.families import Family
from hatmatrix.models.likelihood.problem import Problem
from hatmatrix.models.likelihood.separation import outcome_signs

_MOST_ROWS = 2000
_SPARE_RAYS = 200  # beyond two for each direction
_ROUNDING = 1e-11
_ROUND_ROWS = 2  # for each direction
_STEPS = 100  # any weights give a true bound, so they need not converge


@dataclass(frozen=True, eq=False)
class SeparatingCone:
    """A row u runs to infinity if each entry of u @ rays is above the length of u @ spread."""

    rays: Floats  # a column for each extreme ray, or the axis of a round cone
    spread: Floats  # of a round cone; otherwise it has no column

    def limits(self, parts: Floats) -> Floats:
        """For each row of unbounded parts: plus or minus infinity, or NaN if that is in doubt."""
        along, doubt = parts @ self.rays, row_norms(parts @ self.spread)
        sides = [along.min(axis=1) > doubt, along.max(axis=1) < -doubt]
        return np.select(sides, [np.inf, -np.inf], np.nan)


def unbounded_parts(predictor: Predictor, block: Block) -> Floats:
    """The rows' coordinates along the directions that have no finite estimate."""
    estimates = predictor.estimates
    assert estimates.blind is not None
    return estimates.coordinates.overlap(predictor.forms(block), estimates.blind)


def separating_cone(problem: Problem, unit_estimates: Estimates) -> SeparatingCone | None:
    """The summary of a fit's separating directions, or None if it has none."""
    if not unit_estimates.unbounded:
        return None
    rows = _boundary_rows(problem, unit_estimates)
    # In coordinates where the rows are spread evenly, tolerances do not depend on units.
    unit = np.abs(rows).max(axis=0)
    rows, triangle = np.linalg.qr(rows / unit / row_norms(rows / unit)[:, np.newaxis])
    back = np.linalg.inv(triangle) / unit[:, np.newaxis]
    rays = _extreme_rays(rows)
    rays, spread = _round_cone(rows) if rays is None else (rays, rays[:, :0])
    return SeparatingCone(back @ rays, back @ spread)


def coefficient_limits(problem: Problem, unit_estimates: Estimates) -> Floats:
    """Where separation takes each coefficient: 0 if nowhere, NaN if either way, or an infinity.

    A form runs to infinity if it is a positive combination of the signed rows.
    """
    from scipy.optimize import nnls

    limits = np.zeros(len(unit_estimates.coef))
    if unit_estimates.blind is None:
        return limits
    rows = _boundary_rows(problem, unit_estimates)
    unit = np.abs(rows).max(axis=0)
    parts = unit_estimates.coordinates.overlap(np.eye(len(limits)), unit_estimates.blind) / unit
    for at in np.flatnonzero(parts.any(axis=1)):
        part = parts[at] / np.linalg.norm(parts[at])
        sides = [nnls((rows / unit).T, sign * part)[1] <= 1e-9 for sign in (1, -1)]
        limits[at] = np.select(sides, [np.inf, -np.inf], np.nan)
    return limits


def _boundary_rows(problem: Problem, unit_estimates: Estimates) -> Floats:
    """The signed parts of the separated rows nearest the boundary, the nearest first."""
    summarise = partial(_signed_rows, problem.likelihood.family, problem.predictor(unit_estimates))
    return problem.design.reduce(summarise, _nearest)[:, 1:]


def _signed_rows(family: Family, predictor: Predictor, block: Block) -> Floats:
    parts = unbounded_parts(predictor, block) * outcome_signs(family, block)[:, np.newaxis]
    margins = np.abs(predictor.fitted(block))
    return _nearest(np.column_stack([margins, parts])[parts.any(axis=1)])


def _nearest(*portions: Floats) -> Floats:
    """Of rows that begin with their margin: the nearest distinct ones, and enough to span all."""
    rows = np.vstack(portions)
    rows = rows[np.argsort(rows[:, 0])]
    parts = rows[:, 1:] / np.abs(rows[:, 1:]).max(axis=0, initial=1e-300)
    # Only equal rows are equal along a random direction.
    keys = parts @ np.random.default_rng(0).normal(size=parts.shape[1])
    kept = np.sort(np.unique(keys, return_index=True)[1])
    if len(kept) > _MOST_ROWS:
        kept = np.union1d(kept[:_MOST_ROWS], kept[_spanning(parts[kept])])
    return rows[kept]


def _spanning(rows: Floats) -> Integers:
    """The positions of as many rows as there are columns, as far from dependent as may be."""
    return np.asarray(scipy_linalg.qr(rows.T, mode="r", pivoting=True)[1][: rows.shape[1]])


def _extreme_rays(rows: Floats) -> Floats | None:
    """A column for each extreme ray of the cone rows @ d >= 0, or None if they are too many.

    By double description: start from a few rows, and cut with the one that is most violated.
    """
    count = rows.shape[1]
    rays = np.asarray(np.linalg.inv(rows[_spanning(rows)]).T, float)
    tight = 1 - np.eye(count)  # for each ray, a 1 for each cut that passes through it
    while len(rays) <= 2 * count + _SPARE_RAYS:
        rays /= row_norms(rays)[:, np.newaxis]
        values = rows @ rays.T
        cut = values[values.min(axis=1).argmin()]
        inside, outside = np.flatnonzero(cut > _ROUNDING), np.flatnonzero(cut < -_ROUNDING)
        if not len(outside):
            # Drawn in a little, so that rounding cannot put a boundary row in doubt.
            return np.asarray(rays + 1e-9 * rays.sum(axis=0)).T
        # The cut crosses the edge between two rays if no third lies on all the cuts that both do.
        pairs = np.nonzero(tight[inside] @ tight[outside].T >= count - 2)
        a, b = inside[pairs[0]], outside[pairs[1]]
        shared = tight[a] * tight[b]
        is_edge = np.sum(shared @ (1 - tight).T == 0, axis=1) == 2
        crossings = cut[a, np.newaxis] * rays[b] - cut[b, np.newaxis] * rays[a]
        kept = cut >= -_ROUNDING
        rays = np.vstack([rays[kept], crossings[is_edge]])
        on_cut = np.append(cut[kept] <= _ROUNDING, np.ones(is_edge.sum()))
        tight = np.column_stack([np.vstack([tight[kept], shared[is_edge]]), on_cut])
    return None


def _round_cone(rows: Floats) -> tuple[Floats, Floats]:
    """The axis and the spread of a round cone that holds every d with rows @ d >= 0."""
    nearest = np.arange(min(_ROUND_ROWS * rows.shape[1], len(rows)))
    rows = rows[np.union1d(nearest, _spanning(rows))]
    # It is narrowest if the rows balance about its centre: d = sum w a, with w a'd each row's
    # leverage h, as in John's ellipsoid. Newton's steps on |d|^2 / 2 - sum h log w lead there.
    weights, leverages = np.ones((2, len(rows)))
    for _ in range(_STEPS):
        weighted = rows * weights[:, np.newaxis]
        gradient = weighted @ weighted.sum(axis=0) - leverages
        step = np.linalg.solve(weighted @ weighted.T + np.diag(leverages), gradient)
        weights *= 1 - step / (1 + np.abs(step).max())
        if np.abs(step).max() < 0.5:
            q = np.linalg.qr(weighted / np.sqrt(leverages)[:, np.newaxis]).Q
            leverages = np.square(q).sum(axis=1) + 1e-3
    q, r = np.linalg.qr(rows * weights[:, np.newaxis])
    axis, inverse = q.sum(axis=0), np.linalg.inv(r)
    return inverse @ axis[:, np.newaxis], inverse * np.sqrt(max(axis @ axis - 1, 0))
