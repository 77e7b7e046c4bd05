"""Box-Tidwell: least squares with each of some regressors raised to the power that fits best.

The powers' errors, and the test of a power of 1, come from adding each regressor's derivative in
its power to the model: at the estimate, and at 1, where the derivative is x log x.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats
from hatmatrix.design import Data, Design, Missing, PerRow, Regressors, prepare
from hatmatrix.errors import DataError, check_fraction, check_number, listing
from hatmatrix.formulas.powers import ShiftedPower
from hatmatrix.formulas.schema import Schema
from hatmatrix.inference.distributions import t_p_value
from hatmatrix.inference.estimates import Estimates
from hatmatrix.lazy import pd
from hatmatrix.models.description import data_note, model_title
from hatmatrix.models.fit import Fit
from hatmatrix.models.linear import LinearFit, fit_design
from hatmatrix.models.linear.model import LinearModel
from hatmatrix.models.model import Model, Unseen
from hatmatrix.models.recipe import Recipe
from hatmatrix.models.transformations.positive import logs_of, shifted_name
from hatmatrix.models.transformations.power_search import Powered, Trial, least_rss
from hatmatrix.report import Facts, Report


def _shifted(column: int, shift: float, block: Block) -> Floats:
    return block.x_matrix()[:, column] + shift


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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BoxTidwellModel(Model):
    """What `box_tidwell` found, without the rows. `coef`, `formula` and `terms` are those of `fit`.

    Attributes
    ----------
    fit
        With each regressor raised to its power. It predicts from untransformed rows.
    steps : int
        How many Newton steps were taken.
    """

    fit: LinearModel
    steps: int
    power_estimates: Estimates
    tests: Floats  # of a power of 1: a row for each regressor, with t and its p-value
    level: float  # of the intervals
    title: str  # of the report, which names the model before its powers

    @property
    def powers(self) -> pd.Series[float]:
        """The estimated power of each regressor."""
        return self.table()["estimate"]

    def table(self) -> pd.DataFrame:
        """The powers with their Wald intervals. The test, of a power of 1, is the t of x log x."""
        table = self.power_estimates.table(level=self.level)
        return table.assign(statistic=self.tests[:, 0], p=self.tests[:, 1])

    def predict(
        self,
        new: object = None,
        *,
        interval: Literal["mean", "prediction"] | None = None,
        level: float = 0.95,
        weights: PerRow | None = None,
        offset: object = None,
        unseen: Unseen = "raise",
    ) -> Any:
        """What `fit` predicts for untransformed rows. Intervals take the powers as known."""
        predict: Any = self.fit.predict
        return predict(
            new, interval=interval, level=level, weights=weights, offset=offset, unseen=unseen
        )

    def _report(self) -> Report:
        facts = Facts({"n": self.n, "rss": self.fit.rss, "steps": self.steps})
        note = "Each test is of a power of 1, which is no transformation."
        data = data_note(self.schema, self.n_dropped)
        return Report(self.title, [self.table(), facts, note, data])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BoxTidwell(Fit, BoxTidwellModel):
    """What `box_tidwell` found."""

    made_by = "hm.box_tidwell"
    fit: LinearFit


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
        The confidence level of the intervals.
    weights, offset, missing, threads, progress
        As in `ols`.

    Examples
    --------
    >>> trees = hm.datasets.load("trees")
    >>> found = hm.box_tidwell("Volume ~ Girth + Height", trees, transform="Girth")
    >>> found.powers.round(3).to_dict()
    {'Girth': 2.604}
    """
    level = check_fraction("level", level)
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
    return _at_the_best_powers(positions, shifts, level, design)


def _at_the_best_powers(
    positions: Sequence[int], shifts: Mapping[int, float], level: float, design: Design
) -> BoxTidwell:
    schema = design.schema
    recipe = Recipe(design, partial(_at_the_best_powers, positions, shifts, level), "the powers")
    with design:
        regressors = []
        for position in positions:
            term, amount = schema.terms[position], check_number("shift", shifts.get(position, 0))
            logs = logs_of(design, partial(_shifted, term.columns[0], amount), term.name, amount)
            regressors.append(Powered(term.name, term.columns[0], amount, logs))
        start = Trial(design, regressors, np.ones(len(regressors)))
        curvature, root, df = start.added()
        if len(start.lost) or np.isnan(curvature).any():
            lost = regressors[start.lost[0] if len(start.lost) else np.isnan(curvature).argmax()]
            raise DataError(
                f"the data do not determine a power of {lost.name}: it has under three distinct "
                "values, or depends on the other columns"
            )
        end, steps = least_rss(design, regressors, start)
        fit = replace(_final_fit(design, positions, regressors, end.powers), recipe=recipe)

    names = [regressor.name for regressor in regressors]
    _, spread, end_df = end.added()
    t = curvature / np.linalg.norm(root, axis=1)
    return BoxTidwell(
        design=fit.design,
        recipe=recipe,
        estimates=fit.estimates,
        fit=fit,
        steps=steps,
        power_estimates=Estimates.plain(names, end.powers, spread / end.slopes[:, None], end_df),
        tests=np.column_stack([t, t_p_value(t, df)]),
        level=level,
        title=model_title("Box-Tidwell", schema),
    )


def _final_fit(
    design: Design, positions: Sequence[int], regressors: Sequence[Powered], powers: Floats
) -> LinearFit:
    for position, regressor, power in zip(positions, regressors, powers, strict=True):
        base, scale = shifted_name(regressor.name, regressor.shift), 1.0
        if abs(power * regressor.logs.mean) > 100:
            scale = math.exp(regressor.logs.mean)
            base = f"({base}/{scale:.6g})"
        # So near 0, the power would be lost beside 1, and the logarithm is as good.
        used = float(power) if abs(power * regressor.logs.reach) > 1e-8 else 0.0
        name = f"{base}^{used:.4g}" if used else f"log({base})"
        design = design.transformed(position, name, ShiftedPower(regressor.shift, scale, used))
    return fit_design(design, notes=["Standard errors take the powers as known."])
