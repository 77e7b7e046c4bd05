"""The power of the response that makes a regression most nearly normal, additive and even.

It maximises the profile likelihood, in a range that is widened until it holds the interval.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats
from hatmatrix.design import Data, Design, Missing, PerRow, Regressors, prepare
from hatmatrix.errors import DataError, check_fraction, check_number
from hatmatrix.formulas.powers import ShiftedPower
from hatmatrix.inference.estimates import Coefficients
from hatmatrix.inference.results import HypothesisTest
from hatmatrix.lazy import pd
from hatmatrix.models.fit import Fit
from hatmatrix.models.linear import LinearFit, fit_design
from hatmatrix.models.recipe import Recipe
from hatmatrix.models.smearing import Smearing
from hatmatrix.models.transformations.box_cox_model import BoxCoxModel
from hatmatrix.models.transformations.positive import logs_of, scaled_power, shifted_name
from hatmatrix.models.transformations.response_profile import PowerProfile, shifted_response

# Limits on power times half the range of log y: of the first search, and of any.
_FIRST_REACH = 4.0
_LONGEST_REACH = 64.0
# Up to here the whole range costs little, and is searched at once.
_FEW_ROWS = 20_000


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
        The confidence level of the interval for the power.
    intercept, weights, missing, threads, progress
        As in `ols`. The model must have an intercept, and no offset.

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
    return _at_the_best_power(shift, level, design)


def _at_the_best_power(shift: float, level: float, design: Design) -> BoxCox:
    with design:
        logs = logs_of(design, partial(shifted_response, shift), design.schema.responses[0], shift)
        first = _LONGEST_REACH if design.n <= _FEW_ROWS else _FIRST_REACH
        reach = min(max(first, 1.01 * logs.reach), _LONGEST_REACH)
        while True:
            profile = PowerProfile.of(design, shift, logs, reach / logs.reach)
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
    return BoxCox(design, profile, power, level)


def _at_the_power(power: float, shift: float, level: float, design: Design) -> BoxCox:
    logs = logs_of(design, partial(shifted_response, shift), design.schema.responses[0], shift)
    profile = PowerProfile.of(design, shift, logs, _FIRST_REACH / logs.reach)
    return BoxCox(design, profile, power, level, given=True)


def _transformed(shift: float, scale: float, power: float, block: Block) -> Block:
    return replace(block, y=(scaled_power(np.log(shifted_response(shift, block) / scale), power),))


class BoxCox(Fit, BoxCoxModel):
    """What `box_cox` found. `fitted` and `residuals` are those of `fit`, on its scale."""

    made_by = "hm.box_cox"
    _profile: PowerProfile
    _untransformed: Design

    # Not a dataclass of its own, since the fields that cost a pass are worked out on first use.
    def __init__(
        self,
        design: Design,
        profile: PowerProfile,
        power: float,
        level: float,
        *,
        given: bool = False,
    ) -> None:
        shift, scale = profile.shift, profile.logs.safe_scale(power)
        recipe = Recipe(design, partial(_at_the_best_power, shift, level), "the power")
        if given:
            recipe = Recipe(design, partial(_at_the_power, power, shift, level))
        vars(self).update(
            design=design.map(partial(_transformed, shift, scale, power)),
            recipe=recipe,
            power=power,
            best_power=float(profile.peaks[0]),
            interval=profile.interval(level),
            level=level,
            shift=shift,
            scale=scale,
            _profile=profile,
            _untransformed=design,
        )
        self.__post_init__()

    @property
    def cutoff(self) -> float:
        """The log-likelihood at the ends of the interval."""
        return self._profile.cutoff(self.level)

    def with_power(self, power: float) -> BoxCox:
        """The same result, with `fit` and `predict` at another power."""
        self._reaching(power := check_number("power", power))
        return BoxCox(self._untransformed, self._profile, power, self.level, given=True)

    def _reaching(self, powers: ArrayLike) -> PowerProfile:
        """A profile that holds at these powers, which takes a pass if they are far out."""
        logs = self._profile.logs
        given = np.asarray(powers)
        sizes = np.abs(given) if given.dtype.kind in "iuf" else np.array(np.nan)
        if not sizes.max(initial=0) * logs.reach <= _LONGEST_REACH:
            raise DataError(
                f"a power must be a number of size up to {_LONGEST_REACH / logs.reach:.3g}"
            )
        if sizes.max(initial=0) <= self._profile.limit:
            return self._profile
        return PowerProfile.of(self._untransformed, self.shift, logs, float(sizes.max()))

    def profile(self, powers: ArrayLike | None = None) -> pd.Series[float]:
        """The log-likelihood of y by power. The default is 201 powers around the interval."""
        if powers is None:
            limit = self._profile.limit
            ends = self.best_power + 2.5 * (np.array(self.interval) - self.best_power)
            powers = np.linspace(max(ends[0], -limit), min(ends[1], limit), 201)
        profile, values = self._reaching(powers), np.asarray(powers, float).ravel()
        return pd.Series(profile.loglik(values), pd.Index(values, name="power"), name="loglik")

    def test(self, power: float) -> HypothesisTest:
        """The likelihood ratio test of a power: 1 is no transformation, and 0 the logarithm."""
        power = check_number("power", power)
        ratio = 2 * (self._profile.at(self.best_power) - self._reaching(power).at(power))
        ratio, title = max(ratio, 0), f"Test of the power {power:g}"
        return HypothesisTest(title, "LR", ratio, 1, self._profile.p_value(ratio))

    @cached_property
    def fit(self) -> LinearFit:
        """Least squares on ``((y / scale)**power - 1) / power``, taking the power as known."""
        name = shifted_name(self.schema.responses[0], self.shift)
        if self.scale != 1:
            name += f" / {self.scale:.6g}"
        schema = self.schema.with_response_name(
            f"box_cox({name}, {self.power:.4g})", ShiftedPower(self.shift, self.scale, self.power)
        )
        change = partial(_transformed, self.shift, self.scale, self.power)
        known = "Standard errors take the power as known."
        notes = [known] if self.power == self.best_power else []
        fit = fit_design(self._untransformed.map(change, schema=schema), notes=notes)
        refusal = "each fold would choose its own scale; validate what hm.box_cox returned"
        return replace(fit, recipe=refusal) if notes else fit

    @cached_property
    def estimates(self) -> Coefficients:
        return self.fit.estimates

    @cached_property
    def smearing(self) -> Smearing:
        return Smearing.of(self.fit.residual_values * np.sqrt(self.design.weights()))

    @cached_property
    def tests(self) -> Floats:
        return np.array([(test.statistic, test.p) for test in map(self.test, (0, 1))])
