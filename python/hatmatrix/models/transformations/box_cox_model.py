"""A Box-Cox model without its rows: a linear model of z, and the way back to y.

    z = (((y + shift) / scale)^power - 1) / power

The way back keeps quantiles, so it gives y's median and prediction interval, but not its mean.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.arrays import Floats
from hatmatrix.design import PerRow
from hatmatrix.errors import DataError, check_choice, warn
from hatmatrix.lazy import pd
from hatmatrix.models.linear.model import LinearModel
from hatmatrix.models.model import Model, Unseen
from hatmatrix.models.smearing import Smearing
from hatmatrix.report import Facts, Report

_CONVENIENT = (1, 0, 0.5, -1, 2, -0.5, 1 / 3, -2, 3)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BoxCoxModel(Model):
    """What `box_cox` found, without the rows. `coef` and `table` are those of `fit`.

    Attributes
    ----------
    power : float
        The estimate, or the one given to `with_power`. `fit` and `predict` use it.
    interval : pair of floats
        The powers that a likelihood ratio test accepts.
    scale : float
        What y is divided by in `fit`: 1, or its geometric mean if digits would be lost.
    fit
        Least squares on ``((y / scale)**power - 1) / power``, taking the power as known.
    """

    power: float
    best_power: float  # the estimate
    interval: tuple[float, float]
    level: float  # of the interval
    shift: float  # added to y
    scale: float
    fit: LinearModel
    smearing: Smearing  # of the residuals of `fit`, for a row of weight 1
    tests: Floats  # the likelihood ratio and its p-value; a row for the power 0, and one for 1

    @property
    def convenient(self) -> float | None:
        """The nearest of -2, -1, -1/2, 0, 1/3, 1/2, 1, 2 and 3, if one is within the interval."""
        inside = [power for power in _CONVENIENT if self.interval[0] <= power <= self.interval[1]]
        return min(inside, key=lambda power: abs(power - self.best_power), default=None)

    def table(self, *, level: float = 0.95) -> pd.DataFrame:
        """The coefficients of `fit`, with standard errors that treat the power as known."""
        return self.fit.table(level=level)

    def inverse(self, values: ArrayLike) -> Floats:
        """Back-transform values from the scale of `fit` to that of y."""
        z, power = np.asarray(values, float), self.power
        with np.errstate(divide="ignore", over="ignore"):
            logs = np.log1p(np.maximum(power * z, -1)) / power if power else z
            return np.asarray(self.scale * np.exp(logs) - self.shift)

    def predict(  # type: ignore[override]  # there is never an offset
        self,
        new: object = None,
        *,
        kind: Literal["median", "mean"] = "median",
        interval: Literal["prediction"] | None = None,
        level: float = 0.95,
        weights: PerRow | None = None,
        unseen: Unseen = "raise",
    ) -> Any:
        """A value for each row, on the original scale.

        Past the range of a positive power the response counts as 0. Past that of a negative one it
        has no value: the prediction is NaN, and an interval that reaches there has no upper end.

        Parameters
        ----------
        kind : {"median", "mean"}
            The mean averages over the residuals (Duan's smearing).
        interval : {None, "prediction"}
            Gives a table with the prediction interval of `fit`, back-transformed to y. It is not
            symmetric, and its `se` is by the delta method.
        new, level, weights, unseen
            As in `LinearFit.predict`. The weights affect the mean and the interval.
        """
        check_choice("kind", kind, ("median", "mean"))
        check_choice("interval", interval, (None, "prediction"))
        needs_weights = kind == "mean" or interval is not None
        if weights is not None and not needs_weights:
            raise DataError(
                "weights= needs kind='mean' or an interval; the median has no use for them"
            )
        rows = self._rows(new, None, unseen, weights)
        centres = self._linear_predictor(rows)
        spread = self.fit._weights_of(rows, weights) ** -0.5 if needs_weights else np.ones(1)
        values = self.inverse(centres) if kind == "median" else self._smeared(centres, spread)
        if unbounded := np.count_nonzero(np.isinf(values)):
            warn(f"{unbounded:,} predictions of the {kind} are past the power's range, and so NaN")
            values[np.isinf(values)] = np.nan
        if interval is None:
            return values
        table = self.fit._intervals(rows, centres, level, None, 0, self.fit.sigma * spread)
        base = 1 + self.power * centres
        slope = (self.inverse(centres) + self.shift) / np.where(base > 0, base, np.nan)
        lower, upper = self.inverse(table["lower"]), self.inverse(table["upper"])
        upper[np.isinf(lower)] = lower[np.isinf(lower)] = np.nan
        return table.assign(estimate=values, se=table["se"] * slope, lower=lower, upper=upper)

    def _smeared(self, centres: Floats, spread: Floats) -> Floats:
        means = np.zeros(len(centres))
        for point, share in zip(self.smearing.points, self.smearing.shares, strict=True):
            means += share * self.inverse(centres + spread * point)
        means[np.isinf(self.inverse(centres + spread * self.smearing.ceiling))] = np.inf
        return means

    def _report(self) -> Report:
        facts = {"power": self.best_power, f"{self.level:.0%} interval": self.interval}
        if self.convenient is not None:
            facts["convenient"] = float(self.convenient)
        columns = {"statistic": self.tests[:, 0], "df": 1, "p": self.tests[:, 1]}
        tests = pd.DataFrame(columns, ["logarithm (0)", "no transformation (1)"])
        used = "" if self.power == self.best_power else f"The fit uses the power {self.power:g}."
        return self._laid_out("Box-Cox", Facts(facts | {"n": self.n}), tests, used)
