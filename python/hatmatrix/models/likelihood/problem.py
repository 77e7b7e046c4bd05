"""A likelihood with its rows: what a fit, its restrictions and its profiles all maximise."""

import math
import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.algebra.block import Block, stacked
from hatmatrix.algebra.solve import solve
from hatmatrix.algebra.triangle import Triangle, triangulate
from hatmatrix.arrays import Floats
from hatmatrix.design import Design
from hatmatrix.inference.estimates import Estimates, row_norms, unit_estimates_of
from hatmatrix.inference.hypothesis import Equations
from hatmatrix.inference.prediction import Predictor
from hatmatrix.inference.restriction import restrict
from hatmatrix.models.families import Family, response_of
from hatmatrix.models.likelihood.newton import Likelihood, Peak

# The covariance is that of the point before the last step, which may move the linear predictor by
# about the root of this.
_LAST_STEP = 1e-14
# A pilot fit takes between so many rows for each column, and at most one row in so many. It pays
# from this many rows times columns squared.
_PILOT_ROWS = (15, 1000)
_LEAST_STRIDE = 7
_WORTH_A_PILOT = 2e7
# With variance inflation factors that add up to less, cross products keep about ten digits.
_LITTLE_INFLATION = 1e4


class Tally(NamedTuple):
    """Sums over the rows that no coefficient changes. All but the counts are weighted."""

    rows: float
    response: float
    weight: float
    grouped_rows: float  # those whose response is the mean of unequal trials
    least_loss: float
    log_constant: float  # the part of the log-likelihood that the loss leaves out


class Pilot(NamedTuple):
    """A fit to a sample of the rows."""

    sample: Block
    likelihood: Likelihood
    peak: Peak
    start: Estimates  # for all the rows, with about their covariance


@dataclass(frozen=True, eq=False)
class Problem:
    penalised: ClassVar[bool] = False

    design: Design
    tally: Tally
    likelihood: Likelihood
    # Where to start. Its root spans the coefficients, with X times it about orthonormal.
    start: Estimates
    piloted: bool  # whether the start is a fit to a sample, with its covariance
    near: bool = False  # whether the start is thought to be the peak

    @classmethod
    def of(cls, design: Design, family: Family, tally: Tally) -> Self:
        """The problem, starting from a pilot fit where that pays and else from a rough guess."""
        return cls.after(fit_pilot(design, family, tally), design, family, tally)

    @classmethod
    def after(cls, pilot: Pilot | None, design: Design, family: Family, tally: Tally) -> Self:
        """As `of`, given what `fit_pilot` returned."""
        if pilot:
            likelihood = replace(pilot.likelihood, weight=tally.weight)
            return cls(design, tally, likelihood, pilot.start, True)
        rows = design.map(_with_log_counts) if family.is_of_counts else design
        start = _rough_start(design, family, tally, rows.triangle())
        shift, intercept = start.coordinates.shift, design.schema.intercept
        likelihood = Likelihood(family, intercept, shift, design.threads, tally.weight)
        return cls(design, tally, likelihood, start, False)

    def least_deviance(self) -> float:
        """It exists even if the outcomes are separated."""
        return self.deviance(self.peaks(self.start)[0].loss)

    def peaks(self, start: Estimates) -> list[Peak]:
        """The maxima within the span of the start's root, highest first. A likelihood has one."""
        design, coef = self.design, start.shifted_coef
        near = start is self.start and self.near
        # More passes with less arithmetic pay only if the rows need no reading or coding.
        if start is self.start and self.piloted and design.pass_cost == "arithmetic":
            coef, near = self.likelihood.approach(design, coef, start.root, self.tolerance), True
        return [self.likelihood.maximise(design, coef, start.root, self.tolerance, near=near)]

    def peak_near(self, start: Estimates, known: Floats) -> Peak:
        """Of those maxima, the one that is most like the coefficients `known`."""
        return self.peaks(start)[0]

    def best_peak(self, start: Estimates, known: list[Peak]) -> Peak:
        """The highest of those maxima, given some `known` under other restrictions."""
        return self.peaks(start)[0]

    @property
    def tolerance(self) -> float:
        """For a step's squared length in standard errors."""
        # The cap makes even one separated row among billions run on until it shows.
        return min(_LAST_STEP * self.tally.rows, 1e-7) * self.tally.weight / self.tally.rows

    def predictor(self, estimates: Estimates) -> Predictor:
        return Predictor(estimates, self.design.schema.intercept, self.design.threads)

    def deviance(self, loss: float) -> float:
        return max(2 * (loss - self.tally.least_loss), 0.0)

    def null_deviance(self, coef: Floats) -> float:
        """The deviance with only the intercept, which starts as in `coef`, and the offset."""
        schema, tally = self.design.schema, self.tally
        if schema.intercept and not schema.offsets and not self.likelihood.family.is_of_counts:
            # Every row has the mean response as its mean, and the loss is linear in the response.
            mean = np.array(tally.response / tally.weight)
            return self.deviance(tally.weight * float(self.likelihood.family.least_loss(mean)))
        space = np.eye(len(coef), int(schema.intercept))
        peak = self.likelihood.maximise(self.design, space @ (coef @ space), space, self.tolerance)
        return self.deviance(peak.loss)

    def restricted_start(
        self, unit_estimates: Estimates, equations: Equations, values: ArrayLike | None = None
    ) -> Estimates:
        """A point that satisfies the equations, with the root that spans all such points."""
        near = unit_estimates
        if unit_estimates.unbounded or self.penalised:
            # The fit may be far out, where the information is no guide.
            zeros = np.zeros_like(unit_estimates.coef)
            near = replace(self.start, coef=zeros, shifted_coef=zeros)
            if unit_estimates.restrictions is not None:
                near = restrict(near, unit_estimates.restrictions).estimates
        return restrict(near, equations, values).estimates


def _typical_mean(tally: Tally) -> Floats:
    """The mean response, moved by half a row so that its link is finite."""
    return np.array((tally.response / tally.weight * tally.rows + 0.5) / (tally.rows + 1))


def _with_log_counts(block: Block) -> Block:
    return replace(block, y=(np.log(response_of(block) + 0.5),))


def _rough_start(design: Design, family: Family, tally: Tally, triangle: Triangle) -> Estimates:
    """The link of the mean, less as much of the offset as the columns can take up.

    For counts it is the least-squares fit, and the triangle is that of their logarithms.
    """
    start = unit_estimates_of(solve(triangle, None), triangle, design.schema.names, math.inf)
    if family.is_of_counts:
        return replace(start, refined_cov=None)
    # The triangle's response is y - offset, and y is small beside any offset that matters.
    coef = start.shifted_coef.copy() if design.schema.offsets else np.zeros(len(start.coef))
    if triangle.intercept:
        coef[0] += family.link(_typical_mean(tally))
    return replace(start, shifted_coef=coef, refined_cov=None)


def _every(stride: int, block: Block) -> list[Block]:
    return [block.take(np.arange(0, len(block), stride))]


def fit_pilot(design: Design, family: Family, tally: Tally) -> Pilot | None:
    """A fit to every so many rows, if it has full rank and a maximum. Then so do all the rows."""
    columns, intercept = design.schema.width + 1, design.schema.intercept
    stride = max(design.n // (_PILOT_ROWS[1] * columns), _LEAST_STRIDE)
    if design.n * columns**2 < _WORTH_A_PILOT or design.n < stride * _PILOT_ROWS[0] * columns:
        return None
    # An odd stride is less likely to fall in with a period in the data.
    sample = stacked(design.reduce(partial(_every, stride | 1), operator.add))
    rows = _with_log_counts(sample) if family.is_of_counts else sample
    triangle = triangulate(rows, intercept=intercept, threads=design.threads)
    start = _rough_start(design, family, tally, triangle)
    if len(start.coordinates.aliased):
        return None
    shift, weight = start.coordinates.shift, tally.weight / stride
    inflation = np.square(row_norms(triangle.r[:, :-1].T) * row_norms(start.root)).sum()
    likelihood = Likelihood(
        family,
        intercept,
        shift,
        design.threads,
        weight,
        well_conditioned=bool(inflation < _LITTLE_INFLATION),
    )
    # At the start every row has the information of the mean.
    mean = _typical_mean(tally)
    information = max(float(family.slope(family.link(mean)) ** 2 / family.variance(mean)), 1e-3)
    root, tolerance = start.root / math.sqrt(information), 1e-3 * tally.weight / tally.rows
    coef = likelihood.approach(sample, start.shifted_coef, root, tolerance)
    peak = likelihood.maximise(sample, coef, start.root, tolerance)
    if np.abs(likelihood.times(sample, peak.step)).max() > family.tail_step / 2:
        return None
    root = peak.root * math.sqrt(len(sample) / design.n)
    return Pilot(sample, likelihood, peak, replace(start, shifted_coef=peak.coef, root=root))
