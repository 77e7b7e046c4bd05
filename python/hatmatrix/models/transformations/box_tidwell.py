"""The powers of regressors that fit best, by Newton's method on the residual sum of squares.

Each regressor enters as u = (x^a - 1) / a, which passes smoothly through the logarithm at a = 0.
One pass reduces [others, u, u', u'', y], which gives the RSS with its first two derivatives in a.
Box and Tidwell's own step leaves out the second, and so crawls or cycles when the fit is poor.
The RSS can have several minima, so the steps start from the valleys of a grid of powers.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rank import echelon
from hatmatrix.algebra.solve import solve
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Floats
from hatmatrix.design import Data, Design, Missing, PerRow, Regressors, prepare
from hatmatrix.errors import DataError, check_number, listing
from hatmatrix.formulas.powers import ShiftedPower
from hatmatrix.formulas.schema import Schema
from hatmatrix.inference.distributions import t_p_value
from hatmatrix.inference.estimates import Estimates
from hatmatrix.models.description import design_note, model_title
from hatmatrix.models.linear import LinearFit, fit_design
from hatmatrix.models.transformations.positive import (
    Logs,
    logs_of,
    scaled_power,
    shifted_name,
    spread_out,
)
from hatmatrix.report import Facts, Report, Reportable

if TYPE_CHECKING:
    import pandas as pd

_MOST_PASSES = 300
# Limits on a power, and on one step of it, times half the range of log x.
_LONGEST_REACH = 40.0
_LONGEST_STEP = 2.0
# In the same units: the powers that are tried first.
_GRID = spread_out(_LONGEST_REACH, 31)
_STARTS_EACH = 3


class _Regressor(NamedTuple):
    name: str
    column: int
    shift: float
    logs: Logs


def _shifted(column: int, shift: float, block: Block) -> Floats:
    return block.x_matrix()[:, column] + shift


def _derivatives(logs: Floats, power: float) -> list[Floats]:
    """u, u' and u'' are the integrals of s^k exp(a s) from 0 to log x, for k = 0, 1, 2."""
    z = power * logs
    small = np.abs(z) < 0.1
    safe, grown = np.where(small, 1, z), np.exp(z)
    columns, integral = [], np.expm1(z) / safe
    for k in range(3):
        series = np.polyval([1 / (math.factorial(j) * (j + k + 1)) for j in range(10, -1, -1)], z)
        columns.append(np.where(small, series, integral) * logs ** (k + 1))
        integral = (grown - (k + 1) * integral) / safe
    return columns


def _expanded(regressors: Sequence[_Regressor], powers: Floats, block: Block) -> Block:
    x = block.x_matrix()
    each = [
        _derivatives(np.log((x[:, r.column] + r.shift) / math.exp(r.logs.middle)), power)
        for r, power in zip(regressors, powers, strict=True)
    ]
    others = np.delete(x, [r.column for r in regressors], axis=1)
    return replace(block, x=(others, *(columns[k] for k in range(3) for columns in each)))


class _Point:
    """The fit at some powers."""

    def __init__(self, design: Design, regressors: Sequence[_Regressor], powers: Floats) -> None:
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
        triangle: Triangle = self.triangle
        fit = solve(
            triangle.select(range(triangle.parameters - triangle.intercept - self.count)), None
        )
        df, known = triangle.n - fit.rank, np.where(fit.kept[-self.count :], 1, np.nan)
        sigma = fit.residual_norm[0] / math.sqrt(df) if df and not fit.exact[0] else math.nan
        return (
            fit.coef[-self.count :, 0] * known,
            fit.root[-self.count :] * known[:, None] * sigma,
            df,
        )


class _Descent(NamedTuple):
    end: _Point
    steps: int
    settled: bool  # whether it ended at a minimum


def _on_grid(regressors: Sequence[_Regressor], block: Block) -> Block:
    x = block.x_matrix()
    columns = []
    for r in regressors:
        logs = np.log((x[:, r.column] + r.shift) / math.exp(r.logs.middle)) / r.logs.reach
        columns += [scaled_power(logs, power) for power in _GRID]
    others = np.delete(x, [r.column for r in regressors], axis=1)
    return replace(block, x=(others, *columns))


def _valleys(design: Design, regressors: Sequence[_Regressor]) -> list[Floats]:
    """Powers on a grid at which no step along it lowers the RSS, best first. It takes one pass."""
    count, size = len(regressors), len(_GRID)
    triangle = design.map(partial(_on_grid, regressors)).triangle()
    form = echelon(replace(triangle, responses=count * size + 1))
    left = form.r[form.rank :, -count * size - 1 :]
    left = left / np.maximum(np.linalg.norm(left, axis=0), 1e-300)

    def along(places: tuple[int, ...], which: int) -> Floats:
        """The RSS for each power of one regressor, with the others held."""
        held = left[:, [j * size + place for j, place in enumerate(places) if j != which]]
        tried = left[:, [*range(which * size, (which + 1) * size), -1]]
        tried = tried - held @ np.linalg.lstsq(held, tried)[0]
        x, y = tried[:, :-1], tried[:, -1]
        return np.asarray(y @ y - (y @ x) ** 2 / np.maximum(np.sum(x * x, axis=0), 1e-20))

    def descend(places: tuple[int, ...]) -> tuple[float, tuple[int, ...]]:
        rss, settled, which = math.inf, 0, 0
        while settled < count:
            near = max(places[which] - 1, 0)
            values = line((*places[:which], 0, *places[which + 1 :]), which)[
                near : places[which] + 2
            ]
            settled = 0 if values.min() < rss - 1e-12 else settled + 1
            if not settled:
                rss = float(values.min())
                places = (*places[:which], near + int(values.argmin()), *places[which + 1 :])
            which = (which + 1) % count
        return rss, places

    line, random = cache(along), np.random.default_rng(0)
    # Each regressor starts from each of its powers, beside others taken at random.
    starts = np.transpose([random.permutation(size * count) % size for _ in regressors]).tolist()
    ends = {places: rss for rss, places in (descend(tuple(start)) for start in starts)}
    reach = np.array([regressor.logs.reach for regressor in regressors])
    return [_GRID[list(places)] / reach for places in sorted(ends, key=ends.__getitem__)]


def _least(design: Design, regressors: Sequence[_Regressor], plain: _Point) -> _Descent:
    """The lowest of the minima that Newton's method finds from the grid's valleys."""
    starts = _valleys(design, regressors)[: _STARTS_EACH * len(regressors)]
    points = [point for at in starts if not len((point := _Point(design, regressors, at)).lost)]
    best = min(
        (_minimise(design, regressors, point) for point in points or [plain]),
        key=lambda descent: descent.end.rss,
    )
    if not best.settled:
        powers = best.end.powers
        worst = int(np.abs(powers * [regressor.logs.reach for regressor in regressors]).argmax())
        raise DataError(
            f"box_tidwell found no best power of {regressors[worst].name}: the fit was still "
            f"improving at {powers[worst]:.3g}, where only its most extreme values count. It may "
            "have no effect, or one that is not monotone; try leaving it out of transform=, or a "
            "spline"
        )
    return best


def _minimise(design: Design, regressors: Sequence[_Regressor], point: _Point) -> _Descent:
    reach = np.array([regressor.logs.reach for regressor in regressors])
    steps, (step, fall) = 0, point.step()
    for _ in range(_MOST_PASSES):
        longest = np.abs(step * reach).max()
        if longest < 1e-9 or (fall <= 1e-15 * point.rss and longest < 1e-4):
            return _Descent(point, steps, True)
        step = step * min(1, _LONGEST_STEP / longest)
        trial = _Point(design, regressors, point.powers + step)
        if not trial.rss <= point.rss * (1 + 1e-14):
            step = step / 2
            continue
        point, steps, (step, fall) = trial, steps + 1, trial.step()
        if np.abs(point.powers * reach).max() > _LONGEST_REACH:
            break
    return _Descent(point, steps, False)


def _chosen(schema: Schema, transform: str | Iterable[str]) -> list[int]:
    positions = list(dict.fromkeys(schema.term_positions(transform, "transform")))
    if not positions or not schema.intercept:
        raise DataError("box_tidwell needs a regressor in transform=, and an intercept")
    for term in (schema.terms[position] for position in positions):
        if len(term.columns) != 1 or len(term.factors) != 1 or term.factors[0].categorical:
            raise DataError(f"transform= takes numeric regressors, which {term.name} is not")
        sharing = [t.name for t in schema.terms if {*t.variables} & {*term.variables}]
        if len(sharing) > 1:
            raise DataError(f"{term.name} cannot be transformed alone: it is in {listing(sharing)}")
    return positions


@dataclass(frozen=True, eq=False, repr=False)
class BoxTidwell(Reportable):
    """What `box_tidwell` found.

    Attributes
    ----------
    fit : LinearFit
        With each regressor raised to its power. It predicts from untransformed rows.
    steps : int
        How many Newton steps were taken.
    """

    fit: LinearFit
    steps: int
    _table: pd.DataFrame
    _title: str

    @property
    def powers(self) -> pd.Series[float]:
        """The estimated power of each regressor."""
        return self._table["estimate"].copy()

    def table(self) -> pd.DataFrame:
        """The powers with their Wald intervals. The test, of a power of 1, is the t of x log x."""
        return self._table.copy()

    def _report(self) -> Report:
        facts = Facts({"n": self.fit.n, "rss": self.fit.rss, "steps": self.steps})
        note = "Each test is of a power of 1, which is no transformation."
        return Report(self._title, [self._table, facts, note, design_note(self.fit.design)])


def box_tidwell(
    x: Regressors,
    y: Data,
    /,
    *,
    transform: str | Iterable[str],
    shift: float | Mapping[str, float] = 0.0,
    level: float = 0.95,
    weights: PerRow | None = None,
    offset: PerRow | None = None,
    missing: Missing = "warn",
    threads: int | None = None,
    progress: bool | None = None,
) -> BoxTidwell:
    """Estimate a power for each of some regressors, by least squares.

    Parameters
    ----------
    x, y
        A formula and its data, or X and y, as in `ols`.
    transform : str or list of str
        Numeric regressors that are in no other term.
    shift : float or dict
        Added to each of them, or to those named. They must then be positive.
    level : float
        Of the intervals.
    weights, offset, missing, threads, progress
        As in `ols`.

    Examples
    --------
    >>> trees = hm.datasets.load("trees")
    >>> found = hm.box_tidwell("Volume ~ Girth + Height", trees, transform="Girth")
    >>> found.powers.round(3).to_dict()
    {'Girth': 2.604}
    """
    design = prepare(
        x, y, weights=weights, offset=offset, missing=missing, threads=threads, progress=progress
    )
    schema = design.schema
    schema.check_one_response("box_tidwell")
    positions = _chosen(schema, transform)
    if isinstance(shift, Mapping):
        shifts = dict(zip(schema.term_positions(shift, "shift"), shift.values(), strict=True))
        if not shifts.keys() <= set(positions):
            raise DataError("shift= names a regressor that is not in transform=")
    else:
        shifts = dict.fromkeys(positions, shift)
    with design.unchanged():
        regressors = []
        for position in positions:
            term, amount = schema.terms[position], check_number("shift", shifts.get(position, 0))
            logs = logs_of(design, partial(_shifted, term.columns[0], amount), term.name, amount)
            regressors.append(_Regressor(term.name, term.columns[0], amount, logs))
        start = _Point(design, regressors, np.ones(len(regressors)))
        curvature, root, df = start.added()
        if len(start.lost) or np.isnan(curvature).any():
            lost = regressors[start.lost[0] if len(start.lost) else np.isnan(curvature).argmax()]
            raise DataError(
                f"the data do not determine a power of {lost.name}: it has under three distinct "
                "values, or depends on the other columns"
            )
        end, steps, _ = _least(design, regressors, start)
        fit = _final_fit(design, positions, regressors, end.powers)

    names = [regressor.name for regressor in regressors]
    _, spread, end_df = end.added()
    table = Estimates.plain(names, end.powers, spread / end.slopes[:, None], end_df).table(
        level=level
    )
    table["statistic"] = curvature / np.linalg.norm(root, axis=1)
    table["p"] = t_p_value(table["statistic"], df)
    return BoxTidwell(fit, steps, table, model_title("Box-Tidwell", schema))


def _final_fit(
    design: Design, positions: Sequence[int], regressors: Sequence[_Regressor], powers: Floats
) -> LinearFit:
    for position, regressor, power in zip(positions, regressors, powers, strict=True):
        base, scale = shifted_name(regressor.name, regressor.shift), 1.0
        if abs(power * regressor.logs.mean) > 100:
            scale = math.exp(regressor.logs.mean)
            base = f"({base}/{scale:.6g})"
        # So near 0, the power would be lost beside 1, and the logarithm is as good.
        used = float(power) * (abs(power * regressor.logs.reach) > 1e-8)
        name = f"{base}^{used:.4g}" if used else f"log({base})"
        design = design.transformed(position, name, ShiftedPower(regressor.shift, scale, used))
    return fit_design(design, notes=["Standard errors take the powers as known."])
