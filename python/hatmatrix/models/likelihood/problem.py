"""A logit likelihood with its rows: what a fit, its restrictions and its profiles all maximise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.arrays import Floats
from hatmatrix.design import Design
from hatmatrix.inference.estimates import Estimates
from hatmatrix.inference.hypothesis import Equations
from hatmatrix.inference.restriction import restrict
from hatmatrix.models.likelihood.firth import Firth
from hatmatrix.models.likelihood.newton import Likelihood, Peak
from hatmatrix.models.likelihood.response import Tally

# The covariance is that of the point before the last step, which may move the log odds by about the
# root of this.
_LAST_STEP = 1e-14


@dataclass(frozen=True, eq=False)
class Problem:
    design: Design
    counts: Tally
    firth: bool
    sampling: float  # the offset that stands for case-control sampling
    space: Floats  # spans the unrestricted coefficients, with X times it about orthonormal

    def likelihood(self, unit_estimates: Estimates) -> Likelihood:
        design = self.design
        return Likelihood(
            design.schema.intercept,
            unit_estimates.coordinates.shift,
            design.threads,
            self.counts.weight,
        )

    def maximise(self, start: Estimates, root: Floats | None = None) -> Peak:
        return self.peaks(start, root)[0]

    def peaks(
        self,
        start: Estimates,
        root: Floats | None = None,
        *,
        known: Sequence[Floats] = (),
        search: bool = True,
    ) -> list[Peak]:
        """Highest first. Only Firth's likelihood has several, and takes `known` and `search`."""
        likelihood, coef, counts = self.likelihood(start), start.shifted_coef, self.counts
        if self.firth:
            firth = Firth(self.design, likelihood, coef, start.root, self.space)
            return firth.peaks(known, search=search)
        # The cap makes even one separated row among billions run on until it shows.
        tolerance = min(_LAST_STEP * counts.rows, 1e-7) * counts.weight / counts.rows
        return [likelihood.maximise(self.design, coef, start.root, tolerance, root)]

    def deviance(self, loss: float) -> float:
        return max(2 * (loss - self.counts.saturated_loss), 0.0)

    def null_deviance(self, unit_estimates: Estimates) -> float:
        schema, counts = self.design.schema, self.counts
        if schema.intercept and not schema.offsets:
            outcomes = (counts.events, counts.weight - counts.events)
            return self.deviance(-sum(k * math.log(k / counts.weight) for k in outcomes if k > 0))
        space = np.eye(len(unit_estimates.coef), int(schema.intercept))
        start = replace(
            unit_estimates, shifted_coef=space @ space.T @ unit_estimates.shifted_coef, root=space
        )
        return self.deviance(replace(self, firth=False).maximise(start).loss)

    def restricted_start(
        self, unit_estimates: Estimates, equations: Equations, values: ArrayLike | None = None
    ) -> Estimates:
        """A point that satisfies the equations, with the root that spans all such points."""
        if unit_estimates.unbounded or self.firth:
            # The fit may be far out, where the information is no guide.
            zeros = np.zeros_like(unit_estimates.coef)
            earlier = unit_estimates.restrictions
            unit_estimates = Estimates(
                unit_estimates.names,
                zeros,
                zeros,
                unit_estimates.coordinates,
                root=self.space,
                df=math.inf,
            )
            unit_estimates = (
                unit_estimates if earlier is None else restrict(unit_estimates, earlier).estimates
            )
        return restrict(unit_estimates, equations, values).estimates
