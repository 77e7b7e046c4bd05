"""The powers of regressors that fit best, by Newton's method on the residual sum of squares.

Each regressor enters as u = (x^a - 1) / a, which passes smoothly through the logarithm at a = 0.
One pass reduces [others, u, u', u'', y], which gives the RSS with its first two derivatives in a.
Box and Tidwell's own step leaves out the second, and so crawls or cycles when the fit is poor.
The RSS can have several minima, so the steps start from the valleys of a grid of powers.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rank import echelon
from hatmatrix.algebra.solve import solve
from hatmatrix.arrays import Floats
from hatmatrix.design import Design
from hatmatrix.errors import DataError
from hatmatrix.models.transformations.positive import Logs, spread_out

_MOST_PASSES = 300
# Limits on a power, and on one step of it, times half the range of log x.
_LONGEST_REACH = 40.0
_LONGEST_STEP = 2.0
# In the same units: the powers that are tried first.
_GRID = spread_out(_LONGEST_REACH, 31)
_STARTS_EACH = 3
# The series of the integral of s^2 exp(z s) from 0 to 1, which serves where z is so small.
_SERIES = [1 / (math.factorial(j) * (j + 3)) for j in range(10, -1, -1)]
_SMALL = 0.1


class Powered(NamedTuple):
    """A regressor whose power is sought."""

    name: str
    column: int
    shift: float
    logs: Logs

    def centred_logs(self, columns: list[NDArray[Any]]) -> Floats:
        shifted: Floats = np.add(columns[self.column], self.shift, dtype=float)
        return np.log(shifted / math.exp(self.logs.middle))


def _split(regressors: list[Powered], block: Block) -> tuple[list[NDArray[Any]], list[Floats]]:
    """The other columns, which are not copied, and the centred logs of these regressors."""
    columns = [column for piece in block.x for column in np.atleast_2d(piece.T)]
    powered = {regressor.column for regressor in regressors}
    others = [column for at, column in enumerate(columns) if at not in powered]
    return others, [regressor.centred_logs(columns) for regressor in regressors]


def _reaches(regressors: list[Powered]) -> Floats:
    return np.array([regressor.logs.reach for regressor in regressors])


def _derivatives(logs: Floats, power: float) -> list[Floats]:
    """u, u' and u'' are the integrals of s^k exp(a s) from 0 to log x, for k = 0, 1, 2."""
    z = power * logs
    grown = np.exp(z)
    # Over logs^(k + 1), they are tied by z I(k) = exp(z) - k I(k - 1). That keeps its digits going
    # up where z is large, and going down where it is small.
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        integrals = [(grown - 1) / z]
        for k in (1, 2):
            integrals.append((grown - k * integrals[-1]) / z)
    small = np.flatnonzero(np.abs(z) < _SMALL)
    z, grown = z[small], grown[small]
    integrals[2][small] = last = np.polyval(_SERIES, z)
    for k in (2, 1):
        integrals[k - 1][small] = last = (grown - z * last) / k
    return [integrals[0] * logs, integrals[1] * logs**2, integrals[2] * (logs**2 * logs)]


def _expanded(regressors: list[Powered], powers: Floats, block: Block) -> Block:
    others, logs = _split(regressors, block)
    each = list(map(_derivatives, logs, powers))
    return replace(block, x=(*others, *(columns[k] for k in range(3) for columns in each)))


class Trial:
    """The fit at some powers. `lost` has the regressors whose u depends on the other columns."""

    def __init__(self, design: Design, regressors: list[Powered], powers: Floats) -> None:
        self.powers, self.count = powers, len(powers)
        self.triangle = design.map(partial(_expanded, regressors, powers)).triangle()
        self.form = echelon(replace(self.triangle, responses=2 * self.count + 1))
        last = self.triangle.parameters - 2 * self.count
        self.lost = np.setdiff1d(np.arange(last - self.count, last), self.form.kept) - last
        self.rss = math.inf if len(self.lost) else float(self.form.residual_norm[-1]) ** 2

    @property
    def slopes(self) -> Floats:
        return self.form.relations[-self.count :, -1]

    def step(self) -> tuple[Floats, float]:
        """Newton's step, or Gauss's where the RSS is not convex; and the fall that it predicts."""
        form, k, b = self.form, self.count, self.slopes
        left = form.r[form.rank :, -2 * k - 1 :]
        first, residual = left[:, :k], left[:, -1]
        pull, bend = residual @ first, residual @ left[:, k:-1]
        gauss = (first * b).T @ (first * b)
        cross = pull[:, np.newaxis] * form.relations[-k:, -2 * k - 1 : -k - 1] * b
        spread = pull[:, np.newaxis] * form.inverse[-k:]
        hessian = gauss - np.diag(b * bend) + cross + cross.T - spread @ spread.T
        unit = 1 / np.sqrt(np.maximum(np.diag(gauss), 1e-300))
        if np.linalg.eigvalsh(hessian * np.outer(unit, unit))[0] < 1e-10:
            hessian = gauss
        step = unit * np.linalg.lstsq(hessian * np.outer(unit, unit), b * pull * unit)[0]
        return step, float(step @ (b * pull))

    def added(self) -> tuple[Floats, Floats, int]:
        """With the u' as regressors too: their coefficients, a root of their covariance, its df."""
        triangle = self.triangle
        width = triangle.parameters - triangle.intercept - self.count
        fit = solve(triangle.select(range(width)), None)
        df, known = triangle.n - fit.rank, np.where(fit.kept[-self.count :], 1, np.nan)
        sigma = fit.residual_norm[0] / math.sqrt(df) if df and not fit.exact[0] else math.nan
        root = fit.root[-self.count :] * known[:, None] * sigma
        return fit.coef[-self.count :, 0] * known, root, df


def _on_grid(regressors: list[Powered], block: Block) -> Block:
    others, logs = _split(regressors, block)
    scaled = [own / regressor.logs.reach for own, regressor in zip(logs, regressors, strict=True)]
    # Beside the intercept, exp(a log x) fits as u does, and is quicker.
    tried = (own if abs(a) < _SMALL else np.exp(a * own) for own in scaled for a in _GRID)
    return replace(block, x=(*others, *tried))


def _valleys(design: Design, regressors: list[Powered]) -> list[Floats]:
    """Powers on a grid at which no step along it lowers the RSS, best first. It takes one pass."""
    count, size = len(regressors), len(_GRID)
    triangle = design.map(partial(_on_grid, regressors)).triangle()
    form = echelon(replace(triangle, responses=count * size + 1))
    left = form.r[form.rank :, -count * size - 1 :]
    left = left / np.maximum(np.linalg.norm(left, axis=0), 1e-300)

    @cache
    def along(places: tuple[int, ...], which: int) -> Floats:
        """The RSS for each power of one regressor, with the others held."""
        held = left[:, [j * size + place for j, place in enumerate(places) if j != which]]
        tried = left[:, [*range(which * size, (which + 1) * size), -1]]
        tried = tried - held @ np.linalg.lstsq(held, tried)[0]
        x, y = tried[:, :-1], tried[:, -1]
        return np.asarray(y @ y - (y @ x) ** 2 / np.maximum(np.sum(x * x, axis=0), 1e-20))

    def descend(places: tuple[int, ...]) -> tuple[float, tuple[int, ...]]:
        """Step along each regressor's powers in turn, until none of them gains."""
        rss, settled, which = math.inf, 0, 0
        while settled < count:
            near = max(places[which] - 1, 0)
            held = (*places[:which], 0, *places[which + 1 :])  # 0, so that the cache is shared
            values = along(held, which)[near : places[which] + 2]
            settled = 0 if values.min() < rss - 1e-12 else settled + 1
            if not settled:
                rss = float(values.min())
                places = (*places[:which], near + int(values.argmin()), *places[which + 1 :])
            which = (which + 1) % count
        return rss, places

    random = np.random.default_rng(0)
    # Each regressor starts from each of its powers, beside others taken at random.
    starts = np.transpose([random.permutation(size * count) % size for _ in regressors]).tolist()
    ends = {places: rss for rss, places in (descend(tuple(start)) for start in starts)}
    reach = _reaches(regressors)
    return [_GRID[list(places)] / reach for places in sorted(ends, key=ends.__getitem__)]


def least_rss(design: Design, regressors: list[Powered], start: Trial) -> tuple[Trial, int]:
    """The lowest minimum found from the grid's valleys, or else from `start`; and its steps."""
    starts = _valleys(design, regressors)[: _STARTS_EACH * len(regressors)]
    trials = [Trial(design, regressors, powers) for powers in starts]
    points = [trial for trial in trials if not len(trial.lost)]
    ends = [_minimise(design, regressors, point) for point in points or [start]]
    best, steps = min(ends, key=lambda end: end[0].rss)
    if steps is None:
        powers = best.powers
        worst = int(np.abs(powers * _reaches(regressors)).argmax())
        raise DataError(
            f"box_tidwell found no best power of {regressors[worst].name}: the fit was still "
            f"improving at {powers[worst]:.3g}, where only its most extreme values count. It may "
            "have no effect, or one that is not monotone; try leaving it out of transform=, or a "
            "spline"
        )
    return best, steps


def _minimise(design: Design, regressors: list[Powered], point: Trial) -> tuple[Trial, int | None]:
    """Where Newton's steps end, and their count; None if that is no minimum."""
    reach = _reaches(regressors)
    steps, (step, fall) = 0, point.step()
    for _ in range(_MOST_PASSES):
        longest = np.abs(step * reach).max()
        if longest < 1e-9 or (fall <= 1e-15 * point.rss and longest < 1e-4):
            return point, steps
        step = step * min(1, _LONGEST_STEP / longest)
        trial = Trial(design, regressors, point.powers + step)
        if not trial.rss <= point.rss * (1 + 1e-14):
            step = step / 2
            continue
        point, steps, (step, fall) = trial, steps + 1, trial.step()
        if np.abs(point.powers * reach).max() > _LONGEST_REACH:
            break
    return point, None
