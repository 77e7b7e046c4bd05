"""The power of the response that makes a regression most nearly normal, additive and even."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats
from hatmatrix.design import Data, Design, Missing, PerRow, Regressors, prepare
from hatmatrix.errors import DataError, check_choice, check_fraction, check_number, warn
from hatmatrix.formulas.powers import ShiftedPower
from hatmatrix.inference.results import HypothesisTest
from hatmatrix.models.description import design_note, model_title
from hatmatrix.models.linear import LinearFit, fit_design
from hatmatrix.models.transformations.positive import (
    logs_of,
    scaled_power,
    shifted_name,
)
from hatmatrix.models.transformations.response_profile import Profile, shifted_response
from hatmatrix.models.transformations.smearing import quadrature
from hatmatrix.report import Facts, Report, Reportable, Section

if TYPE_CHECKING:
    import pandas as pd

# Limits on power times half the range of log y: of the first search, and of any.
_FIRST_REACH = 4.0
_LONGEST_REACH = 64.0
# Up to here the whole range costs little, and is searched at once.
_FEW_ROWS = 20_000
_CONVENIENT = (1, 0, 0.5, -1, 2, -0.5, 1 / 3, -2, 3)
_MOST_SMEARED = 20_000_000


def box_cox(
    x: Regressors,
    y: Data,
    /,
    *,
    shift: float = 0.0,
    level: float = 0.95,
    intercept: bool | None = None,
    weights: PerRow | None = None,
    missing: Missing = "warn",
    threads: int | None = None,
    progress: bool | None = None,
) -> BoxCox:
    """Estimate the power in ``(y**power - 1) / power`` by maximum likelihood, given the regressors.

    Parameters
    ----------
    x, y
        A formula and its data, or X and y, as in `ols`.
    shift : float
        Added to the response, which must then be positive.
    level : float
        Of the likelihood interval.
    intercept, weights, missing, threads, progress
        As in `ols`. The model must hold a constant, and no offset.

    Examples
    --------
    >>> found = hm.box_cox("Volume ~ Girth + Height", hm.datasets.load("trees"))
    >>> np.round([found.power, *found.interval], 3).tolist()
    [0.307, 0.118, 0.492]
    """
    shift, level = check_number("shift", shift), check_fraction("level", level)
    design = prepare(
        x,
        y,
        intercept=intercept,
        weights=weights,
        missing=missing,
        threads=threads,
        progress=progress,
    )
    design.schema.check_one_response("box_cox")
    if design.schema.offsets:
        raise DataError("box_cox cannot take an offset, whose scale would change with the power")
    with design.unchanged():
        logs = logs_of(design, partial(shifted_response, shift), design.schema.responses[0], shift)
        first = _LONGEST_REACH if design.n <= _FEW_ROWS else _FIRST_REACH
        reach = min(max(first, 1.01 * logs.reach), _LONGEST_REACH)
        while True:
            profile = Profile.of(design, shift, logs, reach / logs.reach)
            power = float(profile.peaks[0])
            lower, upper = profile.interval(level)
            if math.isfinite(upper - lower) or reach == _LONGEST_REACH:
                break
            reach = min(4 * reach, _LONGEST_REACH)
    if abs(power) == profile.limit:
        raise DataError(
            f"the likelihood still rises at a power of {power:.3g}, so it has no usable maximum; "
            "the response may have too few distinct values"
        )
    return BoxCox(design, power, (lower, upper), level, shift, power, profile)


def _transformed(shift: float, scale: float, power: float, block: Block) -> Block:
    return replace(block, y=(scaled_power(np.log(shifted_response(shift, block) / scale), power),))


@dataclass(frozen=True, eq=False, repr=False)
class BoxCox(Reportable):
    """What `box_cox` found.

    Attributes
    ----------
    power : float
        The estimate, or the one given to `with_power`. `fit` and `predict` use it.
    interval : pair of floats
        The powers that a likelihood ratio test accepts.
    """

    design: Design
    power: float
    interval: tuple[float, float]
    level: float
    shift: float
    _estimate: float
    _profile: Profile

    @property
    def convenient(self) -> float | None:
        """The nearest of -2, -1, -1/2, 0, 1/3, 1/2, 1, 2 and 3, if one is within the interval."""
        inside = [power for power in _CONVENIENT if self.interval[0] <= power <= self.interval[1]]
        return min(inside, key=lambda power: abs(power - self._estimate), default=None)

    @property
    def cutoff(self) -> float:
        """The log-likelihood at the ends of the interval."""
        return self._profile.cutoff(self.level)

    def with_power(self, power: float) -> BoxCox:
        """The same result, with `fit` and `predict` at another power."""
        self._reaching(check_number("power", power))
        return replace(self, power=float(power))

    def _reaching(self, powers: ArrayLike) -> Profile:
        logs = self._profile.logs
        given = np.asarray(powers)
        sizes = np.abs(given) if given.dtype.kind in "iuf" else np.array(np.nan)
        if not sizes.max(initial=0) * logs.reach <= _LONGEST_REACH:
            raise DataError(
                f"a power must be a number of size up to {_LONGEST_REACH / logs.reach:.3g}"
            )
        if sizes.max(initial=0) <= self._profile.limit:
            return self._profile
        return Profile.of(self.design, self.shift, logs, float(sizes.max()))

    def profile(self, powers: ArrayLike | None = None) -> pd.Series[float]:
        """The log-likelihood of y by power. The default is 201 powers around the interval."""
        import pandas as pd

        if powers is None:
            limit = self._profile.limit
            ends = self._estimate + 2.5 * (np.array(self.interval) - self._estimate)
            powers = np.linspace(max(ends[0], -limit), min(ends[1], limit), 201)
        profile, values = self._reaching(powers), np.asarray(powers, float).ravel()
        return pd.Series(profile.loglik(values), pd.Index(values, name="power"), name="loglik")

    def test(self, power: float) -> HypothesisTest:
        """The likelihood ratio test of a power: 1 is no transformation, and 0 the logarithm."""
        power = check_number("power", power)
        ratio = 2 * (self._profile.at(self._estimate) - self._reaching(power).at(power))
        ratio = max(ratio, 0)
        return HypothesisTest(
            f"Test of the power {power:g}", "LR", ratio, 1, self._profile.p_value(ratio)
        )

    @property
    def scale(self) -> float:
        """What y is divided by in `fit`: 1, or its geometric mean if digits would be lost."""
        return self._profile.logs.safe_scale(self.power)

    @cached_property
    def fit(self) -> LinearFit:
        """Least squares on ``((y / scale)**power - 1) / power``, taking the power as known."""
        name = shifted_name(self.design.schema.responses[0], self.shift)
        name += f" / {self.scale:.6g}" * (self.scale != 1)
        schema = self.design.schema.with_response_name(
            f"box_cox({name}, {self.power:.4g})", ShiftedPower(self.shift, self.scale, self.power)
        )
        change = partial(_transformed, self.shift, self.scale, self.power)
        note = "Standard errors take the power as known." * (self.power == self._estimate)
        return fit_design(self.design.map(change, schema=schema), notes=[note] if note else [])

    def inverse(self, values: ArrayLike) -> Floats:
        """From the scale of `fit`, as for the ends of its prediction intervals, back to y."""
        z, power = np.asarray(values, float), self.power
        with np.errstate(divide="ignore", over="ignore"):
            logs = np.log1p(np.maximum(power * z, -1)) / power if power else z
            return np.asarray(self.scale * np.exp(logs) - self.shift)

    def predict(
        self,
        new: object = None,
        *,
        kind: Literal["median", "mean"] = "median",
        weights: PerRow | None = None,
    ) -> Floats:
        """On the original scale. The mean averages over the residuals (Duan's smearing).

        Past the range of a positive power the response counts as 0. Past that of a negative one it
        has no value, and the prediction is NaN. The mean of a weighted fit depends on the new rows'
        `weights`.
        """
        check_choice("kind", kind, ("median", "mean"))
        if kind == "median" and weights is not None:
            raise DataError("weights= needs kind='mean'; the median does not depend on them")
        centres = self.fit.predict(new)
        if kind == "median":
            values = self.inverse(centres)
        else:
            values = self._smeared(centres, self.fit.weights_of(new, weights, len(centres)))
        if unbounded := np.count_nonzero(np.isinf(values)):
            warn(f"{unbounded:,} predictions of the {kind} are past the power's range, and so NaN")
        return np.where(np.isinf(values), np.nan, values)

    def _smeared(self, centres: Floats, weights: Floats) -> Floats:
        errors, spread = self.fit.residual_values * np.sqrt(self.design.weights()), weights**-0.5
        unbounded = np.isinf(self.inverse(centres + spread * errors.max()))
        shares = np.full(len(errors), 1 / len(errors))
        if len(centres) * len(errors) > _MOST_SMEARED:
            errors, shares = quadrature(errors)
        means = np.full(len(centres), np.inf)
        for rows in np.array_split(
            np.flatnonzero(~unbounded), 1 + len(centres) * len(errors) // 2**18
        ):
            means[rows] = self.inverse(centres[rows, None] + spread[rows, None] * errors) @ shares
        return means

    def _report(self) -> Report:
        import pandas as pd

        tests = {"logarithm (0)": self.test(0), "no transformation (1)": self.test(1)}
        rows = [(test.statistic, test.df, test.p) for test in tests.values()]
        table = pd.DataFrame(rows, list(tests), ["statistic", "df", "p"])
        facts = {"power": self._estimate, f"{self.level:.0%} interval": self.interval}
        facts |= {} if self.convenient is None else {"convenient": float(self.convenient)}
        used = f"The fit uses the power {self.power:g}." * (self.power != self._estimate)
        parts: list[Section] = [
            Facts(facts | {"n": self.design.n}),
            table,
            used,
            design_note(self.design),
        ]
        return Report(model_title("Box-Cox", self.design.schema), parts)
